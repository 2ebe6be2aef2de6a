"""Buffers adjacent to an unreadable guard page, so that an out-of-bounds read crashes."""

import ctypes
import functools
import mmap

import numpy as np


@functools.cache
def _get_guarded_page():
    page = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, 3 * page), np.uint8)
    protect = ctypes.CDLL(None).mprotect
    for guard_offset in (0, 2 * page):
        address = ctypes.c_void_p(memory.ctypes.data + guard_offset)
        assert protect(address, ctypes.c_size_t(page), 0) == 0
    return memory[page : 2 * page]


def iter_guarded_buffers(data):
    """Yield a copy of `data` directly after a guard page, then one directly before a guard page."""
    page = _get_guarded_page()
    for view in (page[: len(data)], page[len(page) - len(data) :]):
        view[:] = np.frombuffer(data, np.uint8)
        yield view
