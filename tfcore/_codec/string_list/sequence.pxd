cimport cython

from tfcore._codec.string_views cimport OffsetStrings, Strings
from tfcore._codec.wire cimport Reader, Span


@cython.final
cdef class StringList(OffsetStrings):
    cdef Span payload  # the memory at `base`; `owner` holds the validated offsets

    # Long strings may remain in their source buffers, with a StringView here for each. Such a list
    # has a `payload` and a `base` only after `make_contiguous`.
    cdef Span views
    cdef object sources

    cdef int make_contiguous(self) except -1
    cdef StringList make_slice(self, Py_ssize_t start, Py_ssize_t count)
    cdef Span get_payload_span(self)
    cdef bytes get_item(self, Py_ssize_t index)
    cdef int check_text(self) except -1


cdef StringList make_string_list(Span offsets, Span payload)
cdef StringList make_noncontiguous_list(Span offsets, Span items, object sources)
cdef StringList read_string_list(Span source, Reader* r, Py_ssize_t count, object copy)
cdef StringList as_string_list(object items, object copy)
cpdef Strings as_strings(object items)
