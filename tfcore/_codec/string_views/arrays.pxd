cdef Strings wrap_numpy_strings(object array)
cdef object to_string_dtype(Strings strings)
