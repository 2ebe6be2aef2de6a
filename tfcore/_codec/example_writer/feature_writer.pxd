# Writes Feature messages (see example_format.pxd). Each Feature is a range of a `FeatureValues`.
#
# A Feature's payload is its packed numbers, or its strings with their tags and lengths. Its other
# sizes are functions of the payload size, so a caller measures the payload only once.

from libc.stdint cimport int8_t, int64_t, uint8_t
from libc.string cimport memcpy

from tfcore._codec.string_views cimport (
    EncodedSize, StringBatch, StringView, Strings, init_batch, put_item,
)
from tfcore._codec.wire cimport (
    DELIMITED, NumericEncoding, Span, Writer, copy_item, get_delimited_size, get_optional_size,
    get_packed_size, get_remaining_capacity, get_varint_size, likely, put_bytes, put_fixed32,
    put_header, put_packed, put_wide_varint, raise_input_changed, reserve_bytes, unaligned_int16,
    unaligned_int32, unaligned_int64, unaligned_uint16, unaligned_uint32, unlikely,
)
from tfcore._codec.example_format cimport BYTES_LIST, FLOAT_LIST, INT64_LIST, NO_KIND


cdef struct StringCache:  # the most recently fetched string views
    Py_ssize_t count
    StringBatch batch


cdef class FeatureValues:
    cdef bytes key
    cdef int kind
    cdef Py_ssize_t count
    cdef Strings strings
    cdef const uint8_t* numbers  # points into `buffer`, or to one of the two scalars
    cdef NumericEncoding encoding
    cdef Span buffer
    cdef int64_t scalar_integer
    cdef float scalar_float
    cdef readonly bint has_fraction
    cdef readonly tuple first_rounded

    cdef bint try_borrow(self, object value, bint is_column) except -1


cdef inline bint __fastcall needs_gil(FeatureValues values) noexcept nogil:
    return values.kind == BYTES_LIST and values.strings.needs_gil


cdef inline void __fastcall reset_cache(StringCache* cache, Py_ssize_t stop) noexcept nogil:
    """Prepare to read strings before index `stop`. Running Python code invalidates the cache."""
    cache.count = 0
    init_batch(&cache.batch, 0, stop)


cdef inline const StringView* __fastcall get_string(
    FeatureValues values, StringCache* cache, Py_ssize_t index
) except NULL nogil:
    if unlikely(<size_t>(index - cache.batch.start) >= <size_t>cache.count):
        cache.batch.start = index
        cache.count = values.strings.fetch(&cache.batch)
    return &cache.batch.items[index - cache.batch.start]


cdef inline int64_t __fastcall load_integer(FeatureValues values, Py_ssize_t index) noexcept nogil:
    cdef const NumericEncoding* encoding = &values.encoding
    cdef const uint8_t* data = values.numbers + index * encoding.width
    if likely(encoding.width == 8):
        return (<const unaligned_int64*>data)[0]
    if encoding.width == 4 and encoding.is_signed:
        return (<const unaligned_int32*>data)[0]
    if encoding.width == 4:
        return (<const unaligned_uint32*>data)[0]
    if encoding.width == 2 and encoding.is_signed:
        return (<const unaligned_int16*>data)[0]
    if encoding.width == 2:
        return (<const unaligned_uint16*>data)[0]
    if encoding.wire_bits == 1:
        return data[0] != 0
    return <int64_t><int8_t>data[0] if encoding.is_signed else <int64_t>data[0]


cdef inline Py_ssize_t __fastcall measure_value(
    FeatureValues values, int kind, StringCache* cache, Py_ssize_t index
) except -1 nogil:
    """Return the encoded size of one value. Pass a constant `kind` to specialize a loop."""
    cdef Py_ssize_t length
    if kind == FLOAT_LIST:
        return 4
    if kind == INT64_LIST:
        return get_varint_size(load_integer(values, index))
    length = get_string(values, cache, index).size
    return length + 2 if likely(length < 0x80) else get_delimited_size(length)


cdef inline Py_ssize_t __fastcall measure_payload(
    FeatureValues values, StringCache* cache, Py_ssize_t start, Py_ssize_t stop
) except -1 nogil:
    cdef EncodedSize strings_size = EncodedSize(0, 0)
    cdef Py_ssize_t size = 0, i
    if values.kind == FLOAT_LIST:
        return 4 * (stop - start)
    if values.kind == BYTES_LIST and stop - start == values.count:
        values.strings.measure(&strings_size)
        return values.count + strings_size.lengths + strings_size.payload
    if values.kind == BYTES_LIST:
        for i in range(start, stop):
            size += measure_value(values, BYTES_LIST, cache, i)
        return size
    if stop - start == 1:
        return measure_value(values, INT64_LIST, cache, start)
    if start == stop:
        return 0
    return get_packed_size(
        values.numbers + start * values.encoding.width, stop - start, &values.encoding
    )


cdef inline Py_ssize_t __fastcall get_list_size(int kind, Py_ssize_t payload_size) noexcept nogil:
    return payload_size if kind == BYTES_LIST else get_optional_size(payload_size)


cdef inline Py_ssize_t __fastcall get_feature_size(
    int kind, Py_ssize_t payload_size
) noexcept nogil:
    return 0 if kind == NO_KIND else get_delimited_size(get_list_size(kind, payload_size))


cdef inline int __fastcall put_list_header(
    Writer* writer, int kind, Py_ssize_t payload_size
) except -1 nogil:
    """Write the part of a Feature that precedes its payload."""
    if kind != NO_KIND:
        put_header(writer, kind, get_list_size(kind, payload_size))
    if payload_size and kind != BYTES_LIST:
        put_header(writer, 1, payload_size)
    return 0


cdef inline int __fastcall put_string(Writer* writer, const StringView* view) except -1 nogil:
    cdef Py_ssize_t size = view.size
    cdef const uint8_t* data = view.data
    cdef uint8_t* output
    if <size_t>size >= 0x80 or view.width:
        put_header(writer, 1, size)
        return put_item(writer, view)
    output = reserve_bytes(writer, 2 + size)
    (<unaligned_uint16*>output)[0] = 1 << 3 | DELIMITED | size << 8
    if 8 <= size <= 16:
        memcpy(output + 2, data, 8)
        memcpy(output + 2 + size - 8, data + size - 8, 8)
    else:
        copy_item(output + 2, data, size)
    return 0


cdef inline int __fastcall put_value(
    Writer* writer, FeatureValues values, int kind, StringCache* cache, Py_ssize_t index
) except -1 nogil:
    """Write one value. Pass a constant `kind` to specialize a loop."""
    if kind == FLOAT_LIST:
        return put_fixed32(writer, (<const unaligned_uint32*>values.numbers)[index])
    if kind == INT64_LIST:
        return put_wide_varint(writer, load_integer(values, index))
    return put_string(writer, get_string(values, cache, index))


cdef inline int __fastcall put_payload(
    Writer* writer, FeatureValues values, StringCache* cache, Py_ssize_t start, Py_ssize_t stop,
    Py_ssize_t payload_size,
) except -1 nogil:
    cdef Py_ssize_t expected_capacity = get_remaining_capacity(writer) - payload_size, i
    cdef Writer copy  # Calls that are not inlined get a copy, so `writer` can stay in registers.
    if values.kind == FLOAT_LIST:
        put_bytes(writer, values.numbers + 4 * start, 4 * (stop - start))
    elif values.kind == BYTES_LIST and stop - start == values.count:
        copy = writer[0]
        values.strings.write(&copy, &copy, 1)
        writer[0] = copy
    elif values.kind == BYTES_LIST:
        for i in range(start, stop):
            put_value(writer, values, BYTES_LIST, cache, i)
    elif stop - start == 1:
        put_value(writer, values, INT64_LIST, cache, start)
    elif start < stop:
        copy = writer[0]
        put_packed(
            &copy, values.numbers + start * values.encoding.width, stop - start, &values.encoding
        )
        writer[0] = copy
    if unlikely(get_remaining_capacity(writer) != expected_capacity):
        raise_input_changed()
    return 0
