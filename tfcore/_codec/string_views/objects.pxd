from tfcore._codec.wire cimport Span, Writer


cdef class ObjectStrings(Strings):
    cdef object container
    cdef Py_ssize_t start_index  # the index in `container` of the first string
    cdef Span item_span  # the buffer of the most recent item that needed conversion

    cdef ObjectSlots get_slots(self, Py_ssize_t start) except *
    cdef ObjectStrings skip_first(self, Py_ssize_t count)
    cdef Py_ssize_t write_until_full(self, Writer* lengths, Writer* payload) except -1
    cdef int view_value(self, StringView* item, object value, Py_ssize_t index) except -1


cdef ObjectStrings wrap_object_strings(object container)
