from tfcore._codec.string_views cimport Strings
from tfcore._codec.wire cimport GrowableBuffer


cdef class StringListEncoder:
    cdef GrowableBuffer lengths, payload  # None once finalized
    cdef Py_ssize_t count

    cpdef append(self, item)
    cpdef bytes finalize(self)
    cdef int append_strings(self, Strings strings) except -1
    cdef int append_encoded(
        self, const void* lengths, Py_ssize_t lengths_size,
        const void* payload, Py_ssize_t payload_size, Py_ssize_t count,
    ) except -1
    cdef int check_open(self) except -1


cdef Strings wrap_strings(object items)
cdef StringListEncoder encode_iterable(object items)
