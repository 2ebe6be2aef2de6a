cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t

from tfcore._codec.wire cimport Writer


cdef enum:
    HEADER_CACHE_SLOTS = 32
    MAX_CACHED_HEADER_BYTES = 64

cdef struct EntryHeader:  # the bytes of a map entry that precede a payload of `payload_size`
    Py_ssize_t payload_size  # -1 in an empty cache slot
    Py_ssize_t size
    uint8_t[MAX_CACHED_HEADER_BYTES] data  # unused if `size` exceeds the maximum


@cython.final
cdef class FeatureColumn(FeatureValues):
    cdef Py_ssize_t row_count
    cdef const uint8_t* validity  # one flag for each row, or NULL if no row is null
    cdef Py_ssize_t valid_count
    cdef const int64_t* row_splits  # for the valid rows, or NULL if each has `row_length` values
    cdef Py_ssize_t row_length
    cdef uint32_t* payload_sizes  # for the valid rows, or NULL if they are cheap to recompute
    cdef Py_ssize_t written_count  # the number of valid rows written so far
    cdef Py_ssize_t feature_list_size
    cdef EntryHeader[HEADER_CACHE_SLOTS] header_cache  # direct-mapped by payload size
    cdef list owners  # the objects that own the pointers' memory

    cdef int write_feature_list(self, Writer* writer) except -1
