cimport cython
from libc.stdint cimport uint32_t

from tfcore._codec.wire cimport Reader, Span


@cython.final
cdef class FieldStrings(Strings):
    cdef Span source
    cdef Reader fields
    cdef uint32_t tag
    cdef Py_ssize_t value_count  # the number of stored values; `last` is repeated after them
    cdef StringView last
