cimport cython

from .buffers cimport Span
from .offset_strings cimport OffsetStrings
from .reader cimport Reader
from .strings cimport Strings


@cython.final
cdef class StringList(OffsetStrings):
    cdef Span payload  # what `base` points at; `owner` holds the offsets, which are valid

    cdef Span span(self)
    cdef bytes item(self, Py_ssize_t index)
    cdef int check_text(self) except -1


cdef StringList string_list_over(Span offsets, Span payload)
cdef StringList read_string_list(Span source, Reader* r, Py_ssize_t count, object copy)
cdef StringList as_string_list(object items, object copy)
cpdef Strings as_strings(object items)
