from libc.stdint cimport uint8_t, uint64_t


cdef bint is_ascii(const uint8_t* data, Py_ssize_t size) noexcept nogil
cdef bint is_utf8(const uint8_t* data, Py_ssize_t size) noexcept nogil
cdef Py_ssize_t get_utf8_size(const void* units, Py_ssize_t count, int width) noexcept nogil
cdef bint encode_utf8(
    uint8_t* out, Py_ssize_t size, const void* units, Py_ssize_t count, int width
) noexcept nogil
cdef str decode_text(const Reader* r, str field)
cdef bytes encode_text(object text, str field)


cdef inline bint is_short_ascii(const uint8_t* data, Py_ssize_t size) noexcept nogil:
    """An inline variant of `is_ascii` for short strings."""
    cdef uint64_t bits = 0
    cdef Py_ssize_t i
    if size < 8:
        for i in range(size):
            bits |= data[i]
    else:
        bits = (<const unaligned_uint64*>(data + size - 8))[0]
        for i in range(size // 8):
            bits |= (<const unaligned_uint64*>data)[i]
    return not bits & 0x8080808080808080ULL


cdef inline int check_text(const Reader* r, str field) except -1:
    """Raise DecodeError if a string field is not UTF-8, without allocating a str."""
    if (
        unlikely(not is_short_ascii(r.pos, get_remaining(r)))
        and not is_utf8(r.pos, get_remaining(r))
    ):
        decode_text(r, field)
    return 0
