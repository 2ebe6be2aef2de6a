cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t

from tfcore._codec.wire cimport GrowableBuffer


cdef enum:
    WRITE_CHUNK_BYTES = 1 << 20  # small enough to stay in the CPU cache until it is written


@cython.final
cdef class BufferedWriter:
    cdef object output
    cdef int descriptor  # -1 unless the output is a local file
    cdef GrowableBuffer buffer  # a caller may extend it, and must then call `flush_if_full`
    cdef GrowableBuffer flushed_buffer  # which `write_task` may still be reading
    cdef object executor, write_task
    cdef int64_t flushed_size

    cdef int64_t get_position(self) noexcept
    cdef uint32_t write(self, const uint8_t* data, Py_ssize_t size, uint32_t crc) except? 0
    cdef int flush_if_full(self) except -1
    cdef int flush(self, bint in_background=*) except -1
