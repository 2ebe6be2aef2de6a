"""ResourceHandleProto, and its canonical form.

The fields are device 1, container 2, name 3, hash_code 4, maybe_type_name 5, and
dtypes_and_shapes 6, repeated, each {dtype 1, shape 2}. The canonical form is the one that
TensorFlow writes: the fields in order, with no default values, unknown fields or padding.
"""

from libc.stdint cimport uint8_t
from libc.string cimport memcmp

from tfcore._codec.wire cimport (
    DELIMITED, MAX_RANK, VARINT, Writer, check_partial_shape, check_text, clear_shape,
    enter_message, find_field, get_delimited_size, get_number_size, get_offset, get_optional_size,
    get_remaining, get_shape_size, is_short_ascii, make_reader, make_writer, put_header, put_number,
    put_optional, put_shape, raise_decode_error, read_delimited, read_message, read_raw_bytes,
    read_shape, read_tag, read_varint, skip_field,
)

cdef enum:
    MAX_PAIR_BYTES = 13 * MAX_RANK + 32

cdef tuple FIELD_NAMES = (
    "", "device", "container", "name", "hash_code", "maybe_type_name", "dtypes_and_shapes"
)


cdef str get_field_name(uint32_t field):
    return <str>FIELD_NAMES[field]


cdef inline bint is_string_field(uint32_t tag) noexcept:
    return tag & 7 == DELIMITED and tag >> 3 <= TYPE_NAME and tag >> 3 != HASH_CODE


cdef bint is_canonical(const Reader* message, int32_t* ends) except -1:
    """Return whether a message is valid and canonical. Some errors raise, as in check_handle.

    If so, set `ends` to the end offset of fields 1 to 5. An absent field has zero length.
    """
    # Copy each member: one wide load of the struct would stall on the caller's recent stores.
    cdef Reader r = Reader(message.pos, message.end, message.origin, message.depth), text
    cdef const uint8_t* start
    cdef int field
    for field in range(<int>DEVICE, <int>PAIRS):
        start = r.pos
        if field == HASH_CODE:
            if consume_tag(&r, HASH_CODE << 3 | VARINT) and not consume_canonical_varint(&r):
                return False
        elif consume_tag(&r, field << 3 | DELIMITED):
            read_delimited(&r, &text)
            if not is_short_ascii(text.pos, get_remaining(&text)):
                check_text(&text, get_field_name(field))
            if r.pos - start != get_optional_size(get_remaining(&text)):
                return False
        ends[field - 1] = <int32_t>(r.pos - message.pos)
    while get_remaining(&r):
        start = r.pos
        if not consume_tag(&r, PAIRS << 3 | DELIMITED) or not is_canonical_pair(&r, start):
            return False
    return True


cdef inline bint consume_tag(Reader* r, uint32_t tag) except -1:
    """Consume `tag` if it is the next byte, and return whether it was."""
    return get_remaining(r) > 0 and r.pos[0] == tag and read_tag(r) != 0


cdef inline bint consume_canonical_varint(Reader* r) except -1:
    """Consume a varint, and return whether it is nonzero, minimally encoded and within 64 bits."""
    cdef Reader number
    cdef Py_ssize_t last
    for last in range(min(get_remaining(r), 10)):
        if r.pos[last] < 0x80:
            read_raw_bytes(r, last + 1, &number)
            return 0 < number.pos[last] <= (1 if last == 9 else 0x7F)
    return False


cdef int check_handle(Reader r) except -1:
    """Reject a malformed message, or a non-empty one that has no known field."""
    cdef bint is_valid = get_remaining(&r) == 0
    cdef Py_ssize_t offset = get_offset(&r)
    cdef uint32_t tag
    cdef int32_t dtype
    cdef Shape shape
    cdef Reader text
    while tag := read_tag(&r):
        if is_string_field(tag):
            read_delimited(&r, &text)
            check_text(&text, get_field_name(tag >> 3))
        elif tag == PAIRS << 3 | DELIMITED:
            read_pair(&r, &dtype, &shape)
        else:
            skip_field(&r, tag)
            if tag != HASH_CODE << 3 | VARINT:
                continue
        is_valid = True
    return 0 if is_valid else raise_decode_error(offset, "the message has no known field")


cdef bint is_canonical_pair(Reader* r, const uint8_t* start) except -1:
    """Read the value of the field that begins at `start`, and return whether that is canonical."""
    cdef uint8_t[MAX_PAIR_BYTES] written
    cdef Writer w = make_writer(written, sizeof(written))
    cdef int32_t dtype
    cdef Shape shape
    read_pair(r, &dtype, &shape)
    put_pair(&w, dtype, &shape)
    return w.pos - written == r.pos - start and memcmp(written, start, r.pos - start) == 0


cdef int read_pair(Reader* r, int32_t* dtype, Shape* shape) except -1:
    cdef Reader pair, inner
    cdef uint64_t number = 0
    cdef uint32_t tag
    read_message(r, &pair)
    inner = pair
    enter_message(&inner)  # count the shape's depth even if absent: encoding always adds it
    clear_shape(shape)
    while tag := read_tag(&pair):
        if tag == 1 << 3 | VARINT:
            read_varint(&pair, &number)
        elif tag == 2 << 3 | DELIMITED:
            read_shape(&pair, shape)
        else:
            skip_field(&pair, tag)
    dtype[0] = <int32_t>number
    return check_partial_shape(shape, get_offset(&inner))


cdef int put_pair(Writer* w, int32_t dtype, const Shape* shape) except -1:
    put_header(w, PAIRS, get_number_size(dtype) + get_shape_size(shape))
    put_number(w, 1, dtype)
    return put_shape(w, shape)


cdef int add_handle(GrowableBuffer wire, Reader r) except -1:
    """Append the canonical form of the message in `r` to `wire`."""
    cdef Reader fields, text
    cdef uint64_t hash_code = 0
    cdef uint32_t field
    cdef int32_t dtype
    cdef Shape shape
    check_handle(r)
    for field in range(DEVICE, PAIRS + 1):
        fields, text = r, make_reader(r.pos, 0)
        while find_field(&fields, field << 3 | (VARINT if field == HASH_CODE else DELIMITED)):
            if field == HASH_CODE:
                read_varint(&fields, &hash_code)
            elif field == PAIRS:
                read_pair(&fields, &dtype, &shape)
                add_pair(wire, dtype, &shape)
            else:
                read_delimited(&fields, &text)
        if field == HASH_CODE:
            add_hash(wire, hash_code)
        else:
            add_text(wire, field, text.pos, get_remaining(&text))
    return 0


cdef int add_text(GrowableBuffer wire, uint32_t field, const void* data, Py_ssize_t size) except -1:
    cdef Writer w = wire.extend(get_optional_size(size))
    return put_optional(&w, field, data, size)


cdef int add_hash(GrowableBuffer wire, uint64_t value) except -1:
    cdef Writer w = wire.extend(get_number_size(value))
    return put_number(&w, HASH_CODE, value)


cdef int add_pair(GrowableBuffer wire, int32_t dtype, const Shape* shape) except -1:
    cdef Writer w = wire.extend(get_delimited_size(get_number_size(dtype) + get_shape_size(shape)))
    return put_pair(&w, dtype, shape)
