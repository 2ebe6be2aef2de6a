from libc.stdint cimport int32_t, uint8_t

from tfcore._codec.wire cimport Reader


cdef class ResourceHandle:
    cdef const uint8_t* wire  # the canonical message, in immutable memory
    cdef object owner
    cdef int32_t size
    cdef int32_t[5] ends  # end offsets of fields 1 to 5 in `wire`

    cdef ResourceHandle make_copy(self)
    cdef bint has_shapes(self) except -1


cdef ResourceHandle read_handle(object owner, Reader* message, bint view)
