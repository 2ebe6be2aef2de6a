"""Appends values to a column in its dtype. The most common cases are inline, in the .pxd."""

from libc.stdint cimport int32_t, uint32_t
from libc.string cimport memmove, memset

from tfcore._codec.string_views cimport StringView
from tfcore._codec.wire cimport (
    consume_budget, count_varints, get_offset, poll_signals, read_int64s, unaligned_uint16,
    unaligned_uint32,
)

import numpy as np

from tfcore.errors import DecodeError

cdef enum:
    CAST_BLOCK = 512  # integers decoded at a time before narrowing


cdef int add_view(Column* column, Reader string, ParseState* state) except -1 nogil:
    consume_budget(&state.budget, get_remaining(&string), 1, get_offset(&string))
    finish_string(column, get_remaining(&string), state)
    (<ViewedString*>append_bytes(&column.views, sizeof(ViewedString), state))[0] = ViewedString(
        string.pos, get_remaining(&string), get_size(&column.string_offsets) // 8 - 2,
        get_size(&column.values)
    )
    return 0


cdef int copy_views(Column* column, Py_ssize_t retained_count, ParseState* state) except -1 nogil:
    """Copy all viewed strings except the first `retained_count` into the values buffer."""
    cdef const ViewedString* views = <const ViewedString*>column.views.data
    cdef Py_ssize_t count = get_view_count(column), shift = 0, i
    cdef Py_ssize_t end = get_size(&column.values)
    for i in range(retained_count, count):
        shift += views[i].size
    column.values.counted_bytes += shift  # `add_view` has already counted them
    append_bytes(&column.values, shift, state)
    cdef uint8_t* data = column.values.data
    for i in reversed(range(retained_count, count)):
        poll_signals(&state.work, views[i].size + end - views[i].offset)
        memmove(data + views[i].offset + shift, data + views[i].offset, end - views[i].offset)
        shift -= views[i].size
        end = views[i].offset
        memcpy(data + end + shift, views[i].data, views[i].size)
        column.views.pos -= sizeof(ViewedString)
    return 0


cdef int convert_floats(Column* column, Reader span, ParseState* state) except -1 nogil:
    cdef Py_ssize_t count = count_floats(&span), i
    cdef uint8_t* out = append_bytes(&column.values, count * column.fields.item_size, state)
    cdef float number
    cdef uint32_t bits
    cdef int32_t code
    for i in range(count):
        memcpy(&number, span.pos + 4 * i, 4)
        if column.fields.item_size == 8:
            (<double*>out)[i] = number
            continue
        bits = (<const unaligned_uint32*>span.pos)[i] if number == number else 0x7FC00000
        code = column.fields.codes[bits >> LOW_MANTISSA_BITS]
        if code < 0 or bits % (1 << LOW_MANTISSA_BITS):
            raise_inexact_float(column, number, get_offset(&span) + 4 * i)
        (<unaligned_uint16*>(out + i * column.fields.item_size))[0] = code
    return 0


cdef Py_ssize_t add_int64s(Column* column, Reader span, ParseState* state) except -1 nogil:
    cdef ColumnBuffer* values = &column.values
    cdef Py_ssize_t total = 0, count
    if values.end - values.pos < 8 * get_remaining(&span):  # capacity may be insufficient
        reserve_capacity(values, 8 * count_varints(&span), state)
    while get_remaining(&span):
        reserve_capacity(values, 8, state)
        count = min((values.end - values.pos) >> 3, <Py_ssize_t>MAX_VALUES_PER_POLL)
        count = read_int64s(&span, <int64_t*>values.pos, count)
        values.pos += 8 * count
        total += count
        poll_signals(&state.work, 8 * count)
    return total


cdef Py_ssize_t add_narrowed(Column* column, Reader span, ParseState* state) except -1 nogil:
    cdef int64_t[CAST_BLOCK] block
    cdef Py_ssize_t total = 0, count, start = get_offset(&span), i
    cdef int item_size = column.fields.item_size
    cdef int64_t min_value = column.fields.min_value
    # The range's size is a power of two, so `value - min_value` has one of these bits set exactly
    # when the value is out of range.
    cdef uint64_t out_of_range_mask = ~<uint64_t>(column.fields.max_value - min_value), bits
    cdef uint8_t* out
    while get_remaining(&span):
        count = read_int64s(&span, block, CAST_BLOCK)
        bits = 0
        for i in range(count):
            bits |= <uint64_t>block[i] - <uint64_t>min_value
        if unlikely(bits & out_of_range_mask):
            raise_integer_out_of_range(column, block, start)
        out = append_bytes(&column.values, count * item_size, state)
        if item_size == 8:
            memcpy(out, block, 8 * count)
        elif item_size == 4:
            for i in range(count):
                (<unaligned_uint32*>out)[i] = <uint32_t>block[i]
        elif item_size == 2:
            for i in range(count):
                (<unaligned_uint16*>out)[i] = <unaligned_uint16>block[i]
        else:
            for i in range(count):
                out[i] = <uint8_t>block[i]
        total += count
        poll_signals(&state.work, 8 * count)
    return total


cdef int add_defaults(Column* column, Py_ssize_t count, ParseState* state) except -1 nogil:
    """Append `count` values: the repeated default, or else zeros or empty strings."""
    cdef const SpecFields* fields = &column.fields
    cdef const StringView* default = fields.defaults
    cdef Py_ssize_t size = count * fields.item_size, filled_size
    poll_signals(&state.work, size)
    if fields.kind == BYTES_LIST:
        reserve_capacity(&column.string_offsets, 8 * count, state)
        for _ in range(count):
            if fields.default_count:
                copy_item(
                    append_bytes(&column.values, default.size, state), default.data, default.size
                )
                finish_string(column, default.size, state)
                default += fields.default_count > 1
            else:
                finish_string(column, 0, state)
        return 0
    if not size:
        return 0
    cdef uint8_t* out = append_bytes(&column.values, size, state)
    if not fields.default_count:
        memset(out, 0, size)
        return 0
    copy_item(out, default.data, default.size)
    filled_size = default.size
    while filled_size < size:
        memcpy(out + filled_size, out, min(filled_size, size - filled_size))
        filled_size *= 2
    return 0


cdef int raise_integer_out_of_range(
    const Column* column, const int64_t* numbers, Py_ssize_t offset
) except -1 with gil:
    while column.fields.min_value <= numbers[0] <= column.fields.max_value:
        numbers += 1
    dtype = (<CompiledSpec>column.spec).dtype
    raise DecodeError(f"{numbers[0]} is out of range for {dtype}", offset)


cdef int raise_inexact_float(
    const Column* column, float number, Py_ssize_t offset
) except -1 with gil:
    dtype = (<CompiledSpec>column.spec).dtype
    raise DecodeError(f"{np.float32(number)!s} is not exactly representable as {dtype}", offset)
