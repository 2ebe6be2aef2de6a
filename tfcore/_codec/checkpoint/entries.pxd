cimport cython
from libc.stdint cimport int64_t, uint32_t

from tfcore._codec.tensor cimport ElementType, TensorCore
from tfcore._codec.wire cimport GrowableBuffer


@cython.final
cdef class Entry:
    cdef public str name  # For error messages. A slice is given the name of its tensor.
    cdef readonly object error_message  # Why the entry is invalid, or None.
    cdef ElementType element
    cdef readonly tuple shape
    cdef int64_t element_count
    cdef readonly int64_t shard_index, offset, size
    cdef uint32_t crc  # Masked, as stored.
    cdef readonly list slices  # None, or for each slice the (start, length) of each axis.


@cython.final
cdef class IndexWriter:
    cdef dict message_offsets  # By key: the offset of its length-prefixed entry in `messages`.
    cdef GrowableBuffer messages

    cdef int add(
        self, bytes key, TensorCore tensor, int64_t offset, int64_t size, uint32_t crc
    ) except -1
    cdef bytes to_bytes(self)
