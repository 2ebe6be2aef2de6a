# The shared bounds-checked writer. A codec computes its output size, allocates once, and fills the
# buffer exactly.
#
# Every write is checked against the remaining capacity, so an input that changes between the two
# passes raises an error instead of overflowing the buffer. Writing a varint may overwrite unused
# capacity after it, which the next write replaces.

from libc.stdint cimport uint8_t, uint32_t, uint64_t


cdef struct Writer:
    uint8_t* pos
    uint8_t* end

cdef int raise_input_changed() except -1 nogil
cdef int check_message_size(Py_ssize_t size) except -1


cdef inline Writer __fastcall make_writer(void* data, Py_ssize_t size) noexcept nogil:
    return Writer(<uint8_t*>data, <uint8_t*>data + size)


cdef inline Py_ssize_t __fastcall get_remaining_capacity(const Writer* w) noexcept nogil:
    return w.end - w.pos


cdef inline uint8_t* __fastcall reserve_bytes(Writer* w, Py_ssize_t size) except NULL nogil:
    """Advance by `size` bytes, and return their address for the caller to fill."""
    if unlikely(<size_t>size > <size_t>get_remaining_capacity(w)):
        raise_input_changed()
    w.pos += size
    return w.pos - size


cdef inline int __fastcall check_filled(const Writer* w) except -1 nogil:
    """Check that no byte was left unwritten."""
    return raise_input_changed() if unlikely(get_remaining_capacity(w) != 0) else 0


cdef inline Py_ssize_t __fastcall get_varint_size(uint64_t value) noexcept nogil:
    return (640 - 9 * count_leading_zeros(value | 1)) >> 6


cdef inline Py_ssize_t __fastcall get_tag_size(uint32_t field) noexcept nogil:
    """Return the size of a tag. The functions below need `field` only if it exceeds 15."""
    return get_varint_size(field << 3)


cdef inline Py_ssize_t __fastcall get_delimited_size(
    Py_ssize_t size, uint32_t field=1
) noexcept nogil:
    """Return the size of a length-delimited field with `size` bytes of content."""
    return get_tag_size(field) + get_varint_size(size) + size


cdef inline Py_ssize_t __fastcall get_optional_size(
    Py_ssize_t size, uint32_t field=1
) noexcept nogil:
    """Return the size of a string field, which is omitted when empty."""
    return get_delimited_size(size, field) if size else 0


cdef inline Py_ssize_t __fastcall get_number_size(uint64_t value, uint32_t field=1) noexcept nogil:
    """Return the size of an integer field, which is omitted when zero."""
    return get_tag_size(field) + get_varint_size(value) if value else 0


cdef inline int __fastcall put_bytes(Writer* w, const void* data, Py_ssize_t size) except -1 nogil:
    copy_item(reserve_bytes(w, size), <const uint8_t*>data, size)
    return 0


cdef inline int __fastcall put_fixed32(Writer* w, uint32_t value) except -1 nogil:
    (<unaligned_uint32*>reserve_bytes(w, 4))[0] = value
    return 0


cdef inline int __fastcall put_fixed64(Writer* w, uint64_t value) except -1 nogil:
    (<unaligned_uint64*>reserve_bytes(w, 8))[0] = value
    return 0


cdef inline uint64_t __fastcall expand_varint_bits(uint64_t value) noexcept nogil:
    """Split the low 56 bits of `value` into 7-bit groups, one in each byte."""
    value = value & 0x000000000FFFFFFFULL | (value & 0x00FFFFFFF0000000ULL) << 4
    value = value & 0x00003FFF00003FFFULL | (value & 0x0FFFC0000FFFC000ULL) << 2
    return value & 0x007F007F007F007FULL | (value & 0x3F803F803F803F80ULL) << 1


cdef inline int __fastcall put_wide_varint(Writer* w, uint64_t value) except -1 nogil:
    """Write a varint of any size, with no branch on that size."""
    cdef Py_ssize_t size = get_varint_size(value), i
    cdef uint8_t* p = w.pos
    if likely(get_remaining_capacity(w) >= 10):
        (<unaligned_uint64*>p)[0] = expand_varint_bits(value) | 0x8080808080808080ULL
        (<unaligned_uint16*>(p + 8))[0] = value >> 56 | 0x100
        w.pos += size
    else:
        reserve_bytes(w, size)
        for i in range(size):
            p[i] = value >> 7 * i | 0x80
    p[size - 1] &= 0x7F
    return 0


cdef inline int __fastcall put_varint(Writer* w, uint64_t value) except -1 nogil:
    """Write a varint that is likely to take one or two bytes."""
    cdef uint64_t has_second_byte = value >= 0x80
    if unlikely(value >= 0x4000 or get_remaining_capacity(w) < 2):
        return put_wide_varint(w, value)
    (<unaligned_uint16*>w.pos)[0] = value & 0x7F | has_second_byte << 7 | value >> 7 << 8
    w.pos += 1 + has_second_byte
    return 0


cdef inline int __fastcall put_tag(Writer* w, uint32_t field, uint32_t wire) except -1 nogil:
    return put_varint(w, field << 3 | wire)


cdef inline int __fastcall put_header(Writer* w, uint32_t field, Py_ssize_t size) except -1 nogil:
    """Write the tag and length of a field with `size` bytes of content."""
    put_tag(w, field, DELIMITED)
    return put_varint(w, size)


cdef inline int __fastcall put_optional(
    Writer* w, uint32_t field, const void* data, Py_ssize_t size
) except -1 nogil:
    if size:
        put_header(w, field, size)
        put_bytes(w, data, size)
    return 0


cdef inline int __fastcall put_number(
    Writer* w, uint32_t field, uint64_t value
) except -1 nogil:
    if value:
        put_tag(w, field, VARINT)
        put_varint(w, value)
    return 0
