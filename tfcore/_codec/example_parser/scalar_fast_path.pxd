# Appends Features of one small value to a column. They dominate tabular data, so their loops make
# no calls and work in registers: each loads a cursor, writes values, and stores the cursor.

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from tfcore._codec.wire cimport Reader, copy_item, get_remaining, likely, unaligned_int64, unlikely
from tfcore._codec.example_format cimport BYTES_LIST, FLOAT_LIST


cdef struct ScalarCursor:
    uint8_t* out  # write position in the values buffer
    uint8_t* end  # end of its capacity
    uint8_t* string_offsets  # the same two pointers for the string offsets
    uint8_t* string_offsets_end
    int64_t total  # the last string offset
    uint64_t max_value
    Py_ssize_t item_size


cdef inline bint __fastcall put_scalar(
    ScalarCursor* cursor, int kind, Reader feature, const uint8_t* limit
) noexcept nogil:
    """Append a Feature and return true, unless it needs the slow path or more capacity."""
    cdef Reader span
    cdef uint64_t number
    if not try_short_span(feature, kind, &span):
        return False
    if kind == BYTES_LIST:
        return put_string(cursor, span, limit)
    cdef Py_ssize_t size = get_remaining(&span), capacity = cursor.end - cursor.out
    if kind == FLOAT_LIST:
        if unlikely(size != 4 or capacity < 4):
            return False
        memcpy(cursor.out, span.pos, 4)
    else:
        size = cursor.item_size
        if unlikely(
            not try_single_varint(span, &number) or number > cursor.max_value or size > capacity
        ):
            return False
        (<unaligned_int64*>cursor.out)[0] = number  # the next value overwrites the excess
    cursor.out += size
    return True


cdef inline bint __fastcall put_string(
    ScalarCursor* cursor, Reader string, const uint8_t* limit
) noexcept nogil:
    if unlikely(not (cursor.out and 0 <= get_remaining(&string) <= cursor.end - cursor.out)):
        return False
    if unlikely(cursor.string_offsets_end - cursor.string_offsets < 8):
        return False
    copy_string(cursor.out, string, limit)
    cursor.out += get_remaining(&string)
    cursor.total += get_remaining(&string)
    (<unaligned_int64*>cursor.string_offsets)[0] = cursor.total
    cursor.string_offsets += 8
    return True


cdef inline void __fastcall copy_string(
    uint8_t* out, Reader string, const uint8_t* limit
) noexcept nogil:
    """Copy into a column buffer. A short string is copied with one fixed-size move."""
    if likely(get_remaining(&string) <= BUFFER_PADDING_BYTES <= limit - string.pos):
        memcpy(out, string.pos, BUFFER_PADDING_BYTES)
    else:
        copy_item(out, string.pos, get_remaining(&string))
