"""Checks that a call releases the memory and the references that it acquires.

assert_no_leak(lambda: decode_string_list(data, 2), watch=[data])
assert_no_leak(lambda: decode_string_list(data, 9), raises=DecodeError)
"""

import ctypes
import gc
import sys
import tracemalloc

import numpy as np

CALLS_PER_ROUND = 100
WINDOW_ROUNDS = 4
MAX_ROUNDS = 14
MALLOC_TOLERANCE = 64  # bytes per call; tracemalloc's own tables add noise to this measurement


class _MallocInfo(ctypes.Structure):
    _fields_ = (("counters", ctypes.c_size_t * 10),)


def _measure_malloc_bytes():
    """Return the bytes in use in the C heap, or 0 without glibc."""
    if _mallinfo is None:
        return 0
    counters = _mallinfo().counters
    return counters[4] + counters[7]  # hblkhd + uordblks


if _mallinfo := getattr(ctypes.CDLL(None), "mallinfo2", None):
    _mallinfo.restype = _MallocInfo


def _run_round(call, raises):
    for _ in range(CALLS_PER_ROUND):
        try:
            call()
        except raises:
            continue
        assert not raises, f"the call did not raise {raises}"


def _measure_usage(watch, gauges):
    sys._clear_internal_caches()  # the type cache references attribute names
    gc.collect()
    return [
        tracemalloc.get_traced_memory()[0],
        _measure_malloc_bytes() // MALLOC_TOLERANCE,
        *map(sys.getrefcount, watch),
        *(gauge() for gauge in gauges),
    ]


def assert_no_leak(call, *, raises=(), watch=(), gauges=()):
    """Fail if repeating `call` retains memory, or changes the reference count of a watched object.

    The check passes once `WINDOW_ROUNDS` consecutive rounds each change every measurement by less
    than one unit per call. A cache eventually stops growing and allows that; a leak does not, even
    if an over-allocated buffer or a memory pool hides it in some rounds.

    Args:
        call: The function to repeat.
        raises: The exception class that every call must raise, if any.
        watch: Objects whose reference counts must not change.
        gauges: Functions that measure the memory of other allocators, such as
            `pyarrow.total_allocated_bytes`.
    """
    names = [
        "bytes",
        f"malloc bytes / {MALLOC_TOLERANCE}",
        *(f"references to watch[{index}]" for index in range(len(watch))),
        *(gauge.__name__ for gauge in gauges),
    ]
    usage = np.zeros((MAX_ROUNDS + 1, len(names)), np.int64)  # allocated before tracing starts
    stable_rounds = 0
    gc.freeze()  # so that each collection scans only the objects that the calls created
    tracemalloc.start()
    try:
        usage[0] = _measure_usage(watch, gauges)
        for index in range(1, MAX_ROUNDS + 1):
            _run_round(call, raises)
            usage[index] = _measure_usage(watch, gauges)
            is_stable = abs(usage[index] - usage[index - 1]).max() < CALLS_PER_ROUND
            stable_rounds = stable_rounds + 1 if is_stable else 0
            if stable_rounds == WINDOW_ROUNDS:
                return
    finally:
        tracemalloc.stop()
        gc.unfreeze()
    changes = {
        name: column.tolist()
        for name, column in zip(names, np.diff(usage, axis=0).T, strict=True)
        if abs(column).max() >= CALLS_PER_ROUND
    }
    raise AssertionError(f"changes in each round of {CALLS_PER_ROUND} calls: {changes}")


def measure_peak_memory(call):
    """Return the peak number of bytes in Python's and NumPy's allocators during `call`."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
