"""The cold paths of the reader in reader.pxd."""

from tfcore.errors import DecodeError


cdef int raise_decode_error(
    Py_ssize_t offset, const char* reason, int64_t a=0, int64_t b=0
) except -1 nogil:
    """Raise DecodeError at `offset`, formatting `reason` with `a` and `b`."""
    with gil:
        raise DecodeError(reason.decode().format(a, b), offset)


cdef int peek_varint(
    const uint8_t* pos, const uint8_t* end, const uint8_t* origin, int max_size, Varint* varint
) except -1 nogil:
    cdef Reader r = Reader(pos, end, origin, 0)
    cdef uint64_t value = 0, byte
    cdef int i, consumed = 0
    if max_size > 8 and get_remaining(&r) >= 8:
        byte = (<const unaligned_uint64*>r.pos)[0]
        if not ~byte & 0x8080808080808080ULL:  # a hash or a negative number
            value, consumed = compact_varint_bits(byte), 8
    for i in range(consumed, min(max_size, get_remaining(&r))):
        byte = r.pos[i]
        value |= (byte & 0x7F) << 7 * i
        if byte < 0x80:
            varint[0] = Varint(value, i + 1)
            return 0
    if get_remaining(&r) < max_size:
        return raise_decode_error(
            get_offset(&r), "a varint is truncated after {} bytes", get_remaining(&r)
        )
    return raise_decode_error(get_offset(&r), "a varint is longer than {} bytes", max_size)


cdef Py_ssize_t measure_field(
    const uint8_t* pos, const uint8_t* end, const uint8_t* origin, int depth, uint32_t tag
) except -1 nogil:
    """Return the size of the value that follows `tag`, which must not be length-delimited."""
    cdef Reader r = Reader(pos, end, origin, depth)
    cdef const uint8_t* start = r.pos
    cdef uint32_t wire = tag & 7, inner
    cdef uint64_t number
    cdef Reader part
    if wire == VARINT:
        read_varint(&r, &number)
    elif wire == FIXED32 or wire == FIXED64:
        read_raw_bytes(&r, 4 if wire == FIXED32 else 8, &part)
    elif wire == START_GROUP:
        enter_message(&r)
        inner = read_tag(&r)
        while inner != tag - START_GROUP + END_GROUP:
            if inner == 0:
                raise_decode_error(get_offset(&r), "group {} has no end tag", tag >> 3)
            skip_field(&r, inner)
            inner = read_tag(&r)
    elif wire == END_GROUP:
        raise_decode_error(get_offset(&r), "group {} has an end tag but no start tag", tag >> 3)
    else:
        raise_decode_error(get_offset(&r), "field {} has the unknown wire type {}", tag >> 3, wire)
    return r.pos - start
