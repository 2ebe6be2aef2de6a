from tfcore._codec.string_views cimport Strings


cdef Strings wrap_handles(object handles)
