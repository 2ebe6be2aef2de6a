"""Allocates many large arrays in one memory mapping, so that huge pages can span them.

Page faults take longer than reading the data. NumPy requests huge pages only for arrays of at least
4 MB, and only for their aligned interior, so most of a model's arrays would get few or none. Here
the arrays share a mapping, and each unmaps its own pages when it is freed.
"""

cimport cython
from libc.stdint cimport uintptr_t
from posix.mman cimport MAP_ANON, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE, mmap, munmap

from tfcore._codec.wire cimport advise_huge_pages, make_array

from mmap import PAGESIZE

cdef extern from "Python.h":
    int PyTraceMalloc_Track(unsigned int domain, uintptr_t address, size_t size)
    int PyTraceMalloc_Untrack(unsigned int domain, uintptr_t address)

cdef enum:
    MIN_ARRAY_PAGES = 32  # Limits the fraction of an array that rounding up to a page wastes.
    MIN_MAPPING_BYTES = 1 << 25  # Below this, `malloc` often reuses resident memory.
    MAX_MAPPED_RANK = 32  # NumPy may reject a higher rank, which the caller reports with context.

cdef Py_ssize_t PAGE_BYTES = PAGESIZE


@cython.final
@cython.internal
cdef class MappedPages:
    """Owns a range of mapped pages, and unmaps it when freed."""

    cdef char* start
    cdef size_t size

    cdef MappedPages split_prefix(self, size_t size):
        """Transfer the first `size` bytes to a new owner."""
        cdef MappedPages pages = MappedPages.__new__(MappedPages)
        pages.start, pages.size = self.start, size
        self.start, self.size = self.start + size, self.size - size
        PyTraceMalloc_Track(0, <uintptr_t>pages.start, size)
        return pages

    def __dealloc__(self):
        if self.size:
            PyTraceMalloc_Untrack(0, <uintptr_t>self.start)
            munmap(self.start, self.size)


def allocate_adjacent_arrays(entries, dict arrays not None):
    """Store an uninitialized array in `arrays` for each large entry, if there are enough of them.

    The caller must have checked `entries` against the sizes of the data files.
    """
    cdef Entry entry
    cdef MappedPages mapping = MappedPages.__new__(MappedPages), pages
    cdef size_t total_size
    large_entries, sizes = [], []
    for entry in entries:
        if entry is None or entry.error_message is not None:
            raise TypeError("entries must contain only valid Entry objects")
        size = <object>entry.element_count * entry.element.itemsize
        if size >= MIN_ARRAY_PAGES * PAGE_BYTES and len(entry.shape) <= MAX_MAPPED_RANK:
            large_entries.append(entry)
            sizes.append((size + PAGE_BYTES - 1) & -PAGE_BYTES)
    total_size = sum(sizes)
    if len(large_entries) < 2 or total_size < MIN_MAPPING_BYTES:
        return
    cdef void* start = mmap(NULL, total_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0)
    if start == MAP_FAILED:
        raise MemoryError(f"cannot allocate {total_size} bytes for {len(large_entries)} tensors")
    mapping.start, mapping.size = <char*>start, total_size
    advise_huge_pages(start, total_size)
    for entry, size in zip(large_entries, sizes):
        pages = mapping.split_prefix(size)
        dtype = entry.element.get_numpy_dtype()
        arrays[entry.name] = make_array(pages, pages.start, dtype, entry.shape, True)
