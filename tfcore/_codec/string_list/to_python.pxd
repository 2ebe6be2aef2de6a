from tfcore._codec.string_views cimport Strings


cdef list to_list(Strings strings, bint text)
cdef object to_object_array(Strings strings, tuple shape)
