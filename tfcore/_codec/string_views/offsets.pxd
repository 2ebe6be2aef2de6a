from libc.stdint cimport int64_t, uint8_t


cdef class OffsetStrings(Strings):
    cdef const uint8_t* base
    cdef const void* offset_data  # length + 1 offsets from `base`
    cdef bint has_large_offsets  # int64 if true, otherwise int32
    cdef int64_t first_offset, last_offset
    cdef object owner

    cdef int set_buffers(
        self, object owner, const void* base, const void* offset_data, bint is_large,
        Py_ssize_t length,
    ) except -1
