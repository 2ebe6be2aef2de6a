"""Finalizes a column after its last row, and converts it to arrays and StringLists.

All expensive work is in `finish_column`, without the GIL. The rest only transfers memory.
"""

cimport numpy as cnp
from cpython.object cimport PyObject, PyObject_GenericSetAttr
from cpython.ref cimport Py_XINCREF
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy, memmove, memset

from tfcore._codec.string_views cimport StringView, set_bytes
from tfcore._codec.string_list cimport (
    StringList, make_noncontiguous_list, make_string_list, to_object_array,
)
from tfcore._codec.wire cimport (
    Budget, Span, allocate_span, consume_budget, make_array, make_span, poll_signals,
)
from tfcore._codec.example_format cimport BYTES_LIST, FLOAT_LIST

import numpy as np

cnp.import_array()

cdef object BOOL = np.dtype(bool), INT64 = np.dtype(np.int64), FLOAT32 = np.dtype(np.float32)
cdef object NEW_OBJECT = object.__new__

cdef enum:
    BYTES_OBJECT_OVERHEAD = 48  # memory for each bytes object in an array, excluding its content


cdef int finish_column(Column* column, Py_ssize_t row_count, ParseState* state) except -1 nogil:
    """Finalize a column. If padding exceeds the limit, `state.row` is the longest row."""
    state.expected_rows = 0  # disable preallocation: all sizes are now known
    if column.has_row_splits:
        if not column.row_count:
            column.first_row = column.row_count = row_count
        add_empty_rows(column, row_count, state)
        prepend_zeros(&column.splits, column.first_row + 1, state)
    column.row_count = row_count
    if column.is_list and column.fields.layout == RAGGED:
        prepend_zeros(&column.step_splits, 1, state)
    if column.fields.kind == BYTES_LIST:
        finish_strings(column, state)
    if column.fields.layout == STEPS and column.has_row_splits and not column.is_nullable:
        pad_rows(column, state)
    if column.is_nullable:
        shrink_to_fit(&column.null_rows, state)
    return shrink_to_fit(&column.values, state)


cdef int prepend_zeros(ColumnBuffer* splits, Py_ssize_t count, ParseState* state) except -1 nogil:
    cdef Py_ssize_t size = get_size(splits)
    poll_signals(&state.work, 8 * count + size)
    append_bytes(splits, 8 * count, state)
    memmove(splits.data + 8 * count, splits.data, size)
    memset(splits.data, 0, 8 * count)
    return shrink_to_fit(splits, state)


cdef int finish_strings(Column* column, ParseState* state) except -1 nogil:
    if not get_size(&column.string_offsets):
        append_int64(&column.string_offsets, 0, state)
    cdef Py_ssize_t count = get_string_count(column)
    if get_size(&column.views) and column.string_total < get_min_view_size(column) * count:
        copy_views(column, 0, state)  # too few of the strings are long to justify views
    if column.is_object_array:
        consume_budget(&state.budget, count, BYTES_OBJECT_OVERHEAD, 0)
        consume_budget(&state.budget, column.string_total, 1, 0)
    return shrink_to_fit(&column.string_offsets, state)


cdef inline Py_ssize_t get_string_count(const Column* column) noexcept nogil:
    return get_size(&column.string_offsets) // 8 - 1


cdef int pad_rows(Column* column, ParseState* state) except -1 nogil:
    """Pad numeric rows to the longest. For strings, only count the padding against the limit."""
    cdef const int64_t* splits = <const int64_t*>column.splits.data
    cdef Py_ssize_t step_bytes = column.fields.value_count * column.fields.item_size, row, size
    for row in range(column.row_count):
        if splits[row + 1] - splits[row] > column.max_steps:
            column.max_steps, state.row = splits[row + 1] - splits[row], row
    # Cannot overflow: the longest row is already in memory.
    cdef Py_ssize_t row_size = column.max_steps * step_bytes
    cdef Budget budget = state.budget
    budget.remaining += column.values.counted_bytes
    consume_budget(&budget, column.row_count, row_size, 0)  # checks limit and overflow on a copy
    if column.fields.kind == BYTES_LIST:
        return consume_budget(&state.budget, column.row_count, row_size, 0)
    cdef ColumnBuffer* values = &column.values
    cdef Py_ssize_t padded = column.row_count * row_size
    if get_size(values) == padded:
        return 0
    reserve_capacity(values, padded - get_size(values), state)
    # Backward, so that no row overwrites one not yet moved.
    for row in reversed(range(column.row_count)):
        size = (splits[row + 1] - splits[row]) * step_bytes
        poll_signals(&state.work, size)
        values.pos = values.data + row * row_size
        memmove(append_bytes(values, size, state), values.data + splits[row] * step_bytes, size)
        add_defaults(column, (row_size - size) // column.fields.item_size, state)
    values.pos = values.data + padded
    return 0


cdef void free_column(Column* column) noexcept nogil:
    free_buffer(&column.values)
    free_buffer(&column.string_offsets)
    free_buffer(&column.views)
    free_buffer(&column.splits)
    free_buffer(&column.step_splits)
    free_buffer(&column.null_rows)


cdef object make_batch_result(Column* column, object sources, object ragged_class):
    """Return an array, a StringList, or an instance of `ragged_class`."""
    cdef CompiledSpec spec = <CompiledSpec>column.spec
    if column.fields.layout == FIXED:
        return make_shaped_values(column, (column.row_count, *spec.shape), sources)
    if column.fields.layout != STEPS:
        values = make_flat_values(column, sources)
        if column.is_list:
            values = make_ragged(ragged_class, values, &column.step_splits)
        return make_ragged(ragged_class, values, &column.splits)
    if column.fields.kind != BYTES_LIST:
        return make_shaped_values(
            column, (column.row_count, column.max_steps, *spec.shape), sources
        )
    return make_padded_strings(column, sources)


cdef object make_padded_strings(Column* column, object sources):
    cdef CompiledSpec spec = <CompiledSpec>column.spec
    cdef cnp.ndarray items = make_shaped_values(column, (get_string_count(column),), sources)
    cdef cnp.ndarray padded = make_array(
        None, NULL, items.dtype, (column.row_count, column.max_steps, *spec.shape)
    )
    cdef const int64_t* splits = <const int64_t*>column.splits.data
    cdef PyObject** slots = <PyObject**>padded.data  # NumPy initializes these to NULL
    cdef Py_ssize_t size = column.fields.value_count, width = column.max_steps * size, work = 0
    cdef Py_ssize_t row, count, i
    padding = spec.defaults[0] if spec.defaults else b""
    for row in range(column.row_count):
        count = (splits[row + 1] - splits[row]) * size
        memcpy(slots, <PyObject**>items.data + splits[row] * size, count * sizeof(PyObject*))
        for i in range(count, width):
            slots[i] = <PyObject*>padding
        for i in range(width):
            Py_XINCREF(slots[i])
        slots += width
        poll_signals(&work, 8 * width)
    return padded


cdef object make_single_result(Column* column, object sources):
    """Return the only row of a column."""
    cdef tuple shape = (<CompiledSpec>column.spec).shape
    if column.fields.layout == STEPS:
        return make_shaped_values(column, (column.total, *shape), sources)
    if column.fields.layout != FIXED:
        return make_flat_values(column, sources)
    if column.fields.kind == BYTES_LIST and not shape:
        return make_strings(column, sources).get_item(0)
    return make_shaped_values(column, shape, sources)


cdef tuple make_nullable_result(Column* column, object sources):
    """Return the fields of a `NullableColumn`: flat values, levels, validity and row count."""
    cdef const int64_t* null_rows = <const int64_t*>column.null_rows.data
    cdef cnp.ndarray validity = None
    cdef Py_ssize_t i
    if get_size(&column.null_rows):
        validity = make_array(None, NULL, BOOL, (column.row_count,))
        memset(validity.data, True, column.row_count)
        for i in range(get_size(&column.null_rows) // 8):
            validity.data[null_rows[i]] = False
    cdef list levels = [detach_int64s(&column.splits)] if column.has_row_splits else []
    if column.is_list and column.fields.layout == RAGGED:
        levels.append(detach_int64s(&column.step_splits))
    levels.extend((<CompiledSpec>column.spec).shape)
    return make_flat_values(column, sources), levels, validity, column.row_count


cdef object make_step_counts(const Column* column):
    """Return the number of steps in each row. Must be called before the result is created."""
    cdef cnp.ndarray counts = make_array(None, NULL, INT64, (column.row_count,))
    cdef const int64_t* splits = <const int64_t*>column.splits.data
    cdef Py_ssize_t row
    for row in range(column.row_count):
        (<int64_t*>counts.data)[row] = splits[row + 1] - splits[row]
    return counts


cdef inline object detach_int64s(ColumnBuffer* buffer):
    return detach_array(buffer, INT64, (get_size(buffer) // 8,))


cdef object make_ragged(object cls, object values, ColumnBuffer* splits):
    """Create a `Ragged` without calling its Python constructor, which is several times slower."""
    ragged = NEW_OBJECT(cls)
    PyObject_GenericSetAttr(ragged, "values", values)
    PyObject_GenericSetAttr(ragged, "row_splits", detach_int64s(splits))
    return ragged


cdef object make_flat_values(Column* column, object sources):
    if column.fields.kind == BYTES_LIST:
        return make_strings(column, sources)
    return make_shaped_values(
        column, (get_size(&column.values) // column.fields.item_size,), sources
    )


cdef object make_shaped_values(Column* column, tuple shape, object sources):
    if column.is_object_array:
        return to_object_array(make_strings(column, sources), shape)
    if column.fields.kind == BYTES_LIST:
        return make_strings(column, sources)
    dtype = (<CompiledSpec>column.spec).dtype
    if dtype is None:
        dtype = FLOAT32 if column.fields.kind == FLOAT_LIST else INT64
    return detach_array(&column.values, dtype, shape)


cdef StringList make_strings(Column* column, object sources):
    """Return a column's strings. Long strings view their records, which `sources` keeps alive."""
    cdef const ViewedString* view = <const ViewedString*>column.views.data
    cdef const ViewedString* last_view = <const ViewedString*>column.views.pos
    cdef Py_ssize_t count = get_string_count(column), i
    cdef Span offsets = detach_span(&column.string_offsets)
    if view == last_view:
        return make_string_list(offsets, detach_span(&column.values))
    if count == 1:
        return make_string_list(offsets, make_span(sources, view.data, view.size, True))
    cdef Span copied = detach_span(&column.values)
    cdef Span items = allocate_span(count * sizeof(StringView))
    cdef const int64_t* string_offsets = <const int64_t*>offsets.data
    cdef const uint8_t* next_copied = copied.data
    for i in range(count):
        if view != last_view and view.index == i:
            set_bytes(<StringView*>items.data + i, view.data, view.size)
            view += 1
        else:
            set_bytes(
                <StringView*>items.data + i, next_copied, string_offsets[i + 1] - string_offsets[i]
            )
            next_copied += string_offsets[i + 1] - string_offsets[i]
    return make_noncontiguous_list(offsets, items, (sources, copied))
