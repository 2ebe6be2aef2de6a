from libc.stdint cimport int32_t, uint32_t, uint64_t

from tfcore._codec.wire cimport GrowableBuffer, Reader, Shape


cdef enum:  # ResourceHandleProto field numbers
    DEVICE = 1
    CONTAINER = 2
    NAME = 3
    HASH_CODE = 4
    TYPE_NAME = 5
    PAIRS = 6

cdef bint is_canonical(const Reader* message, int32_t* ends) except -1
cdef int add_handle(GrowableBuffer wire, Reader r) except -1
cdef int add_text(GrowableBuffer wire, uint32_t field, const void* data, Py_ssize_t size) except -1
cdef int add_hash(GrowableBuffer wire, uint64_t value) except -1
cdef int add_pair(GrowableBuffer wire, int32_t dtype, const Shape* shape) except -1
cdef int read_pair(Reader* r, int32_t* dtype, Shape* shape) except -1
cdef str get_field_name(uint32_t field)
