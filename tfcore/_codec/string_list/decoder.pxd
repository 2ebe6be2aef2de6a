from tfcore._codec.wire cimport Reader, Span


cdef class StringListDecoder:
    cdef Span source
    cdef object view  # a memoryview of `source`, created by the first call of `data`
    cdef Reader reader
    cdef bint has_read_sizes

    cdef Span read_all_offsets(self, object count)


cdef Span read_offsets(Reader* r, Py_ssize_t count)
cdef Py_ssize_t as_count(object count, Py_ssize_t size) except -1
