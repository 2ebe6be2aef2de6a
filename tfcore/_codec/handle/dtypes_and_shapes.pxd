from tfcore._codec.wire cimport GrowableBuffer, Reader


cdef tuple read_pairs(Reader r)
cdef int add_pairs(GrowableBuffer wire, object pairs) except -1
