from tfcore._codec.string_views cimport OffsetStrings


cdef bint is_text_field(object requested) except -1
cdef ArrayNode make_string_node(OffsetStrings strings, object requested)
