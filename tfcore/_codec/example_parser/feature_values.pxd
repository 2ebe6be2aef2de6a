# Iterates over the values of a Feature and the steps of a FeatureList; see example_format.pxd.

from libc.stdint cimport uint8_t, uint32_t, uint64_t

from tfcore._codec.wire cimport (
    DELIMITED, FIXED32, VARINT, MapValue, Reader, compact_varint_bits, get_offset, get_remaining,
    likely, raise_decode_error, read_delimited, read_message, read_raw_bytes, read_tag,
    read_value_tag, read_varint, skip_field, unaligned_uint16, unaligned_uint32, unaligned_uint64,
    unlikely, wrap_map_value,
)
from tfcore._codec.example_format cimport FLOAT_LIST, INT64_LIST, NO_KIND


cdef struct ValueCounts:  # of one Feature, or of the steps of a FeatureList; zero-initialized
    int kinds  # bit mask of the kinds that occur
    Py_ssize_t steps
    Py_ssize_t min_values, max_values  # in one step

cdef str format_kind(int kind)
cdef Py_ssize_t count_values(Reader values, int kind, Py_ssize_t* work) except -1 nogil
cdef int count_feature(MapValue feature, ValueCounts* total, Py_ssize_t* work) except -1 nogil
cdef int count_steps(MapValue steps, ValueCounts* total, Py_ssize_t* work) except -1 nogil


cdef inline bint __fastcall try_short_span(Reader feature, int kind, Reader* span) noexcept nogil:
    """If a Feature under 130 bytes is a single string or packed field of `kind`, set `span`."""
    cdef size_t size = get_remaining(&feature) - 4
    if unlikely(size > 125):
        return False
    span[0] = Reader(feature.pos + 4, feature.end, feature.origin, feature.depth)
    return likely(
        (<const unaligned_uint32*>feature.pos)[0]
        == (kind << 3 | DELIMITED) | (size + 2) << 8 | (1 << 3 | DELIMITED) << 16 | size << 24
    )


cdef inline bint __fastcall try_single_span(
    Reader feature, int kind, Reader* span
) noexcept nogil:
    """Extend `try_short_span` to Features in which both length prefixes have two bytes."""
    cdef size_t size = get_remaining(&feature) - 6
    if not 128 <= size <= 16380:
        return try_short_span(feature, kind, span)
    span[0] = Reader(feature.pos + 6, feature.end, feature.origin, feature.depth)
    return has_header(feature.pos, kind, size + 3) and has_header(feature.pos + 3, 1, size)


cdef inline bint __fastcall has_header(const uint8_t* p, int field, size_t size) noexcept nogil:
    return likely(
        p[0] == field << 3 | DELIMITED
        and (<const unaligned_uint16*>(p + 1))[0] == size & 0x7F | 0x80 | size >> 7 << 8
    )


cdef inline bint __fastcall try_single_varint(Reader span, uint64_t* number) noexcept nogil:
    """If `span` is one varint of at most eight bytes, decode it without branching on its size.

    This loads the span's last byte and the seven before it. The headers of the span, its list, its
    Feature and the map entry occupy at least eight bytes, so the load stays within the record.
    """
    cdef size_t unused = 64 - 8 * get_remaining(&span)
    if unlikely(unused > 56):
        return False
    cdef uint64_t word = (<const unaligned_uint64*>(span.end - 8))[0] >> unused
    number[0] = compact_varint_bits(word)
    return likely(word & 0x8080808080808080ULL == 0x0080808080808080ULL >> unused)


cdef inline bint __fastcall try_read_short_item(Reader* r, Reader* item) noexcept nogil:
    """If the next step or string is shorter than 128 bytes, read it into `item`."""
    if unlikely(get_remaining(r) < 2 or r.pos[0] != 1 << 3 | DELIMITED):
        return False
    cdef Py_ssize_t size = r.pos[1]
    if unlikely(size > 127 or size > get_remaining(r) - 2):
        return False
    item[0] = Reader(r.pos + 2, r.pos + 2 + size, r.origin, r.depth + 1)
    r.pos = item.end
    return True


cdef inline bint __fastcall read_next_step(MapValue* steps, Reader* feature) except -1 nogil:
    """Read the next Feature of a FeatureList, and return whether there is one."""
    cdef uint32_t tag
    while tag := read_value_tag(steps):
        if likely(tag == 1 << 3 | DELIMITED):
            read_message(&steps.part, feature)
            return True
        skip_field(&steps.part, tag)
    return False


cdef inline int __fastcall read_next_list(MapValue* feature, Reader* values) except -1 nogil:
    """Read the next list of a Feature and return its kind, or return NO_KIND at the end."""
    cdef uint32_t tag
    while tag := read_value_tag(feature):
        if likely(tag & 7 == DELIMITED and tag >> 3 <= INT64_LIST):
            read_message(&feature.part, values)
            return tag >> 3
        skip_field(&feature.part, tag)
    return NO_KIND


cdef inline bint __fastcall read_next_span(Reader* values, int kind, Reader* span) except -1 nogil:
    """Read a list's next string, packed field or unpacked number; return whether there is one."""
    cdef uint32_t tag
    cdef uint64_t number
    while tag := read_tag(values):
        if likely(tag == 1 << 3 | DELIMITED):
            read_delimited(values, span)
        elif tag == 1 << 3 | FIXED32 and kind == FLOAT_LIST:
            read_raw_bytes(values, 4, span)
        elif tag == 1 << 3 | VARINT and kind == INT64_LIST:
            span[0] = values[0]
            read_varint(values, &number)
            span.end = values.pos
        else:
            skip_field(values, tag)
            continue
        return True
    return False


cdef inline int __fastcall find_final_kind(MapValue feature, const uint8_t** start) except -1 nogil:
    """Return a Feature's kind, and set `start` to the first list that is not overridden."""
    cdef Reader values
    cdef int kind, last = NO_KIND
    while kind := read_next_list(&feature, &values):
        if kind != last:
            last, start[0] = kind, values.pos
    return last


cdef inline Py_ssize_t __fastcall count_floats(const Reader* span) except -1 nogil:
    if unlikely(get_remaining(span) & 3):
        raise_decode_error(
            get_offset(span), "a packed field has {} bytes, which is not a multiple of 4",
            get_remaining(span)
        )
    return get_remaining(span) >> 2
