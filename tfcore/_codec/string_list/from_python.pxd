from tfcore._codec.string_views cimport ObjectStrings


cdef bytes encode_small_list(object container)
cdef bytes encode_objects(ObjectStrings strings)
