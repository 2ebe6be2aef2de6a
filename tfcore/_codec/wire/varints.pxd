from libc.stdint cimport int64_t


cdef Py_ssize_t read_int64s(Reader* r, int64_t* out, Py_ssize_t capacity) except -1 nogil
cdef Py_ssize_t read_lengths(Reader* r, int64_t* offsets, Py_ssize_t count) noexcept nogil
