cimport cython

from tfcore._codec.wire cimport GrowableBuffer, Reader, Span


@cython.final
cdef class BlockReader:
    cdef Span block
    cdef Reader entries
    cdef Py_ssize_t remaining_key_bytes  # The limit on the decoded size of this block's keys.
    cdef bint has_previous_key
    cdef GrowableBuffer key
    cdef Reader value

    cpdef open(self, block)
    cdef bint advance(self) except -1


@cython.final
cdef class BlockWriter:
    cdef GrowableBuffer entries, restarts
    cdef Py_ssize_t count, restart_interval
    cdef bytes last_key

    cdef int add(self, bytes key, const void* value, Py_ssize_t size) except -1
    cdef bytes flush_to(self, GrowableBuffer file)


@cython.final
cdef class SSTableWriter:
    cdef GrowableBuffer file
    cdef BlockWriter block, index
    cdef bytes pending_handle  # A written block whose index key depends on the next key.

    cdef int add_raw(self, bytes key, const void* value, Py_ssize_t size) except -1
