from cpython.object cimport PyObject
from libc.stdint cimport INT64_MIN, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from tfcore._codec.wire cimport (
    Reader, copy_item, get_remaining, likely, read_varint, unaligned_int64, unlikely,
)
from tfcore._codec.example_format cimport BYTES_LIST, FLOAT_LIST


cdef enum:
    MIN_VIEW_BYTES = 4096  # shorter strings are copied
    MIN_OBJECT_VIEW_BYTES = 126  # the same, if a bytes object will be created
    MAX_VALUES_PER_POLL = 1 << 22  # maximum number of values appended between signal checks

cdef struct ViewedString:  # a long string that has not been copied out of its record
    const uint8_t* data
    Py_ssize_t size
    Py_ssize_t index  # among the column's strings
    Py_ssize_t offset  # in `values`, not counting other viewed strings

cdef struct Column:
    SpecFields fields
    const FeatureSlot* name
    PyObject* spec
    bint is_list  # whether it reads a FeatureList
    bint is_nullable  # whether a missing feature produces a null
    bint has_row_splits
    bint is_object_array  # whether strings are returned as an object array
    ColumnBuffer values  # numbers, or the bytes of strings
    ColumnBuffer string_offsets  # 0, then the end of each string
    ColumnBuffer views
    ColumnBuffer splits  # the end of each row from `first_row` on, in steps or values
    ColumnBuffer step_splits  # the end of each step, if their sizes vary
    ColumnBuffer null_rows  # the indices of the null rows
    int64_t total  # the last entry of `splits`
    int64_t step_total  # the last entry of `step_splits`
    int64_t string_total  # the last entry of `string_offsets`
    Py_ssize_t first_row, row_count  # rows outside this range are empty
    Py_ssize_t kind_row  # the row that determined the kind, if there is no spec
    Py_ssize_t max_steps  # the number of steps in each row after padding
    Py_ssize_t old_view_count  # views that were created for earlier batches

cdef int add_view(Column* column, Reader string, ParseState* state) except -1 nogil
cdef int convert_floats(Column* column, Reader span, ParseState* state) except -1 nogil
cdef Py_ssize_t add_int64s(Column* column, Reader span, ParseState* state) except -1 nogil
cdef Py_ssize_t add_narrowed(Column* column, Reader span, ParseState* state) except -1 nogil
cdef int add_defaults(Column* column, Py_ssize_t count, ParseState* state) except -1 nogil
cdef int copy_views(Column* column, Py_ssize_t retained_count, ParseState* state) except -1 nogil


cdef inline Py_ssize_t __fastcall get_view_count(const Column* column) noexcept nogil:
    return get_size(&column.views) // <Py_ssize_t>sizeof(ViewedString)


cdef inline Py_ssize_t __fastcall get_min_view_size(const Column* column) noexcept nogil:
    return MIN_OBJECT_VIEW_BYTES if column.is_object_array else MIN_VIEW_BYTES


cdef inline Py_ssize_t __fastcall add_span(
    Column* column, int kind, Reader span, const uint8_t* limit, ParseState* state
) except -1 nogil:
    """Append one string or one span of packed numbers, and return the number of values.

    The input is readable up to `limit`, which may be past the end of `span`.
    """
    if kind == BYTES_LIST:
        if (
            get_remaining(&span) >= MIN_OBJECT_VIEW_BYTES
            and get_remaining(&span) >= get_min_view_size(column)
        ):
            add_view(column, span, state)
        else:
            copy_string(append_bytes(&column.values, get_remaining(&span), state), span, limit)
            finish_string(column, get_remaining(&span), state)
        return 1
    if kind == FLOAT_LIST:
        return add_floats(column, span, state)
    return add_integers(column, span, state)


cdef inline int __fastcall finish_string(
    Column* column, Py_ssize_t size, ParseState* state
) except -1 nogil:
    if unlikely(column.string_offsets.pos == column.string_offsets.data):
        append_int64(&column.string_offsets, 0, state)
    column.string_total += size
    return append_int64(&column.string_offsets, column.string_total, state)


cdef inline Py_ssize_t __fastcall add_floats(
    Column* column, Reader span, ParseState* state
) except -1 nogil:
    cdef Py_ssize_t count = count_floats(&span)
    if unlikely(column.fields.item_size != 4):
        convert_floats(column, span, state)
    elif count == 1:
        memcpy(append_bytes(&column.values, 4, state), span.pos, 4)
    else:
        copy_item(append_bytes(&column.values, 4 * count, state), span.pos, 4 * count)
    return count


cdef inline Py_ssize_t __fastcall add_integers(
    Column* column, Reader span, ParseState* state
) except -1 nogil:
    cdef Reader rest = span
    cdef uint8_t* out
    cdef uint64_t number
    if 0 < get_remaining(&span) <= 10:
        read_varint(&rest, &number)
        if not get_remaining(&rest) and likely(
            column.fields.min_value <= <int64_t>number <= column.fields.max_value
        ):
            # This writes eight bytes; the next value overwrites the excess.
            out = append_bytes(&column.values, column.fields.item_size, state)
            (<unaligned_int64*>out)[0] = number
            return 1
    if column.fields.min_value == INT64_MIN:
        return add_int64s(column, span, state)
    return add_narrowed(column, span, state)
