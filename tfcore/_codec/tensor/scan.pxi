"""The first pass over a TensorProto: reads its dtype and shape, and locates its values.

The fields may come in any order. A missing shape is a scalar, and `unknown_rank` is ignored.
"""

from libc.stdint cimport int32_t, uint64_t

from tfcore._codec.wire cimport (
    DELIMITED, VARINT, Span, as_span, check_full_shape, clear_shape, count_numbers, enter_message,
    get_dims, get_offset, get_remaining, make_reader, make_span_reader, poll_signals,
    raise_decode_error, read_delimited, read_shape, read_tag, read_varint, skip_field,
)

from tfcore.protos._interop import add_message_context
from tfcore.dtypes import DTYPE_BY_NUMBER
from tfcore.errors import DecodeError

cdef enum:
    FIELD_WORK = 16  # skipping one field takes about as long as copying this many bytes


def read_header(data):
    """Return the dtype and the shape of a serialized tensor."""
    cdef Span source = as_span(data)
    cdef Reader r = make_span_reader(source)
    cdef TensorScan scan
    try:
        return scan_tensor(&r, &scan).dtype, get_dims(&scan.shape)
    except DecodeError as error:
        raise add_message_context(error, "TensorProto") from None


cdef int check_has_known_field(Reader message, uint32_t last) except -1:
    """Reject a non-empty `message` that has no length-delimited field numbered 1 to `last`."""
    cdef uint32_t first_tag = read_tag(&message), tag = first_tag
    cdef Py_ssize_t work = 0
    while tag:
        if tag & 7 == DELIMITED and tag >> 3 <= last:
            return 0
        poll_signals(&work, FIELD_WORK)
        skip_field(&message, tag)
        tag = read_tag(&message)
    if first_tag:
        raise_decode_error(
            0, "found no known field; the first is {}, of wire type {}",
            first_tag >> 3, first_tag & 7
        )
    return 0


cdef ElementType scan_tensor(Reader* message, TensorScan* scan):
    cdef Reader r = message[0], field_start = r
    cdef uint64_t number = 0
    cdef uint32_t tag
    cdef Py_ssize_t work = 0
    enter_message(&field_start)  # count the shape's depth even if absent: encoding always adds it
    field_start = r
    scan.offset, scan.present_mask, scan.content = get_offset(&r), 0, make_reader(r.pos, 0)
    clear_shape(&scan.shape)
    while tag := read_tag(&r):
        poll_signals(&work, FIELD_WORK)
        if tag == 1 << 3 | VARINT:
            read_varint(&r, &number)
        elif tag == 2 << 3 | DELIMITED:
            read_shape(&r, &scan.shape)
        elif tag == CONTENT << 3 | DELIMITED:
            read_delimited(&r, &scan.content)
        elif FIRST_TYPED <= tag >> 3 <= LAST_TYPED:
            scan_values(&r, tag, scan, &field_start)
        else:
            skip_field(&r, tag)
        field_start = r
    scan.dtype = <int32_t>number
    cdef ElementType element = get_element_type(scan.dtype)
    if element is None:
        dtype = DTYPE_BY_NUMBER.get(scan.dtype)
        name = scan.dtype if dtype is None else dtype.proto_name
        raise DecodeError(
            f"no tensor has the dtype {name}" if scan.dtype else "the tensor has no dtype",
            scan.offset,
        )
    scan.size = check_full_shape(&scan.shape, scan.offset)
    return element


cdef int scan_values(
    Reader* source, uint32_t tag, TensorScan* scan, const Reader* field_start
) except -1:
    """Count the values of a typed field, including its consecutive occurrences."""
    cdef uint32_t field = tag >> 3, wire = get_field_encoding(field).wire
    cdef TypedFieldSpan* span = &scan.typed_fields[field]
    cdef Reader r = source[0], value
    cdef Py_ssize_t count = 0, payload = 0
    cdef Py_ssize_t work = 0
    if not scan.present_mask & 1U << field:
        scan.present_mask |= 1U << field
        init_field_span(span, field_start)
    value = span.last
    while True:
        poll_signals(&work, FIELD_WORK)
        if wire != DELIMITED:
            count += count_numbers(&r, tag, wire)
        elif tag & 7 == DELIMITED:
            read_delimited(&r, &value)
            count += 1
            payload += get_remaining(&value)
        else:
            skip_field(&r, tag)
        source.pos = r.pos
        if read_tag(&r) != tag:
            break
    span.fields.end, span.last = source.pos, value
    span.payload += payload
    # float8_val is one bytes field, not a repeated one, so the last occurrence is used.
    span.count = get_remaining(&value) if field == FLOAT8_VAL else span.count + count
    return 0
