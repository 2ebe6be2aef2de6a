# The shared bounds-checked reader. Each failure raises DecodeError.
#
# A varint stores seven bits in each byte, least significant first; the top bit marks a
# continuation. A protobuf message is a sequence of fields, each a varint tag (number << 3 | wire
# type) followed by a value.

from libc.stdint cimport INT32_MAX, int64_t, uint8_t, uint32_t, uint64_t, uintptr_t


cdef enum:  # wire types
    VARINT = 0
    FIXED64 = 1
    DELIMITED = 2
    START_GROUP = 3
    END_GROUP = 4
    FIXED32 = 5

cdef enum:
    MAX_DEPTH = 100  # of nested messages and groups, as in protobuf

cdef struct Reader:
    const uint8_t* pos
    const uint8_t* end
    const uint8_t* origin  # the address that error offsets are relative to
    int depth

cdef struct Varint:
    uint64_t value
    int size

# The cold paths take the reader's fields, so that a hot loop can keep them in registers. Passing
# the struct by value would copy it through the stack, which stalls store forwarding.
cdef int raise_decode_error(
    Py_ssize_t offset, const char* reason, int64_t a=*, int64_t b=*
) except -1 nogil
cdef int peek_varint(
    const uint8_t* pos, const uint8_t* end, const uint8_t* origin, int max_size, Varint* varint
) except -1 nogil
cdef Py_ssize_t measure_field(
    const uint8_t* pos, const uint8_t* end, const uint8_t* origin, int depth, uint32_t tag
) except -1 nogil


cdef inline Reader __fastcall make_reader(const uint8_t* data, Py_ssize_t size) noexcept nogil:
    return Reader(data, data + size, data, 0)


cdef inline Py_ssize_t __fastcall get_remaining(const Reader* r) noexcept nogil:
    return r.end - r.pos


cdef inline Py_ssize_t __fastcall get_offset(const Reader* r) noexcept nogil:
    return <uintptr_t>r.pos - <uintptr_t>r.origin


cdef inline void __fastcall set_offset(Reader* r, Py_ssize_t offset) noexcept nogil:
    """Make error offsets report `offset` for the current position, for a copied subrange."""
    r.origin = <const uint8_t*>(<uintptr_t>r.pos - offset)


cdef inline int __fastcall read_bounded_varint(
    Reader* r, int max_size, uint64_t* value
) except -1 nogil:
    cdef Varint varint
    cdef uint64_t first, second
    if likely(get_remaining(r) > 0):
        first = r.pos[0]
        if likely(first < 0x80):
            value[0] = first
            r.pos += 1
            return 0
        second = r.pos[1] if get_remaining(r) > 1 else 0x80
        if second < 0x80:
            value[0] = first & 0x7F | second << 7
            r.pos += 2
            return 0
    peek_varint(r.pos, r.end, r.origin, max_size, &varint)
    value[0] = varint.value
    r.pos += varint.size
    return 0


cdef inline int __fastcall read_varint(Reader* r, uint64_t* value) except -1 nogil:
    return read_bounded_varint(r, 10, value)


cdef inline int64_t __fastcall read_tag(Reader* r) except -1 nogil:
    """Return the next tag, or 0 at the end of the message."""
    cdef uint64_t tag
    if get_remaining(r) == 0:
        return 0
    read_bounded_varint(r, 5, &tag)
    if unlikely(<uint32_t>tag < 8):
        raise_decode_error(get_offset(r) - 1, "expected a field number of at least 1, got 0")
    return <uint32_t>tag


cdef inline int __fastcall read_raw_bytes(Reader* r, uint64_t size, Reader* part) except -1 nogil:
    """Advance by `size` bytes, and set `part` to a reader of those bytes."""
    if unlikely(size > <uint64_t>get_remaining(r)):
        raise_decode_error(
            get_offset(r), "a truncated value needs {} bytes, {} remain", size, get_remaining(r)
        )
    part[0] = Reader(r.pos, r.pos + size, r.origin, r.depth)
    r.pos += size
    return 0


cdef inline int __fastcall read_fixed32(Reader* r, uint32_t* value) except -1 nogil:
    cdef Reader part
    read_raw_bytes(r, 4, &part)
    value[0] = (<const unaligned_uint32*>part.pos)[0]
    return 0


cdef inline int __fastcall read_fixed64(Reader* r, uint64_t* value) except -1 nogil:
    cdef Reader part
    read_raw_bytes(r, 8, &part)
    value[0] = (<const unaligned_uint64*>part.pos)[0]
    return 0


cdef inline int __fastcall read_delimited(Reader* r, Reader* part) except -1 nogil:
    cdef uint64_t size
    read_bounded_varint(r, 5, &size)
    return read_raw_bytes(r, size, part)


cdef inline int __fastcall enter_message(Reader* r) except -1 nogil:
    r.depth += 1
    if unlikely(r.depth > MAX_DEPTH):
        raise_decode_error(
            get_offset(r), "message nesting exceeds the maximum depth of {}", MAX_DEPTH
        )
    return 0


cdef inline int __fastcall read_message(Reader* r, Reader* message) except -1 nogil:
    read_delimited(r, message)
    return enter_message(message)


cdef inline int __fastcall skip_field(Reader* r, uint32_t tag) except -1 nogil:
    cdef Reader value
    if likely(tag & 7 == DELIMITED):
        return read_delimited(r, &value)
    r.pos += measure_field(r.pos, r.end, r.origin, r.depth, tag)
    return 0


cdef inline bint __fastcall find_field(Reader* r, uint32_t target_tag) except -1 nogil:
    """Advance to the value of the next field with `target_tag`; return whether one exists."""
    cdef uint32_t tag = read_tag(r)
    while tag and tag != target_tag:
        skip_field(r, tag)
        tag = read_tag(r)
    return tag != 0


cdef inline uint64_t __fastcall compact_varint_bits(uint64_t word) noexcept nogil:
    """Concatenate the low seven bits of each of the eight bytes in `word`."""
    word = word & 0x007F007F007F007FULL | (word & 0x7F007F007F007F00ULL) >> 1
    word = word & 0x00003FFF00003FFFULL | (word & 0x3FFF00003FFF0000ULL) >> 2
    return word & 0x000000000FFFFFFFULL | (word & 0x0FFFFFFF00000000ULL) >> 4


cdef inline int __fastcall check_input_size(Py_ssize_t size) except -1 nogil:
    if unlikely(size > INT32_MAX):
        raise_decode_error(0, "the message has {} bytes; protobuf's limit is under 2 GiB", size)
    return 0


cdef inline Py_ssize_t __fastcall count_varints(const Reader* r) except -1 nogil:
    """Return the number of varints in the remaining bytes."""
    cdef const uint8_t* p = r.pos
    cdef Py_ssize_t size = get_remaining(r), count = size, i
    cdef uint8_t continuation_count
    if size and p[size - 1] >= 0x80:
        raise_decode_error(get_offset(r) + size, "a packed field ends inside a varint")
    while size:
        continuation_count = 0  # a byte-wide sum vectorizes best
        for i in range(min(size, 240)):
            continuation_count += p[i] >> 7
        count -= continuation_count
        p += min(size, 240)
        size -= min(size, 240)
    return count
