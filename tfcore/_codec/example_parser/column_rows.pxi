"""Reads a feature's entries into the rows of its column, and validates them against its spec."""

from libc.stdint cimport int64_t, uint8_t, uint64_t

from tfcore._codec.wire cimport (
    MapValue, Reader, count_trailing_zeros, get_offset, likely, poll_signals, unlikely,
    wrap_map_value,
)
from tfcore._codec.example_format cimport BYTES_LIST, FLOAT_LIST, INT64_LIST, NO_KIND

from tfcore.errors import DecodeError

cdef enum:  # sentinel values of a value count
    NO_LIST = -2
    MISSING = -3


cdef int read_tile(
    Column* column, const Record* records, Py_ssize_t first_row, int count, ParseState* state
) except -1 nogil:
    """Append the rows of one tile. On failure, `state.row` is the invalid row."""
    state.row = first_row + count - 1
    if column.has_row_splits:
        if not column.row_count:
            column.first_row = column.row_count = first_row
        add_empty_rows(column, first_row, state)
        reserve_capacity(&column.splits, 8 * (count + (column.row_count == 0)), state)
    if column.fields.kind == BYTES_LIST:
        reserve_capacity(&column.string_offsets, 8 * (count + (column.row_count == 0)), state)
    column.row_count = first_row + count
    # Each call passes a constant kind, so the compiler specializes the loop for each kind.
    if column.fields.kind == BYTES_LIST:
        return read_rows(column, BYTES_LIST, records, first_row, count, state)
    if column.fields.kind == FLOAT_LIST:
        return read_rows(column, FLOAT_LIST, records, first_row, count, state)
    if column.fields.kind == INT64_LIST:
        return read_rows(column, INT64_LIST, records, first_row, count, state)
    return read_rows(column, NO_KIND, records, first_row, count, state)


cdef inline int __fastcall read_rows(
    Column* column, int kind, const Record* records, Py_ssize_t first_row, int row_count,
    ParseState* state
) except -1 nogil:
    cdef const EntryRef* entry_refs = get_entry_refs(column.name)
    cdef uint64_t row_mask = column.name.row_mask
    cdef Py_ssize_t count
    cdef Py_ssize_t expected = column.fields.value_count if column.fields.layout == FIXED else -1
    cdef bint is_list = column.is_list
    cdef bint is_ragged = column.fields.layout == RAGGED and column.has_row_splits
    cdef bint use_fast_path = not is_list and has_scalar_fast_path(column, kind)
    cdef const uint8_t* record
    cdef const uint8_t* limit
    cdef Reader span
    cdef int row = -1, first
    while True:
        first = row = row + 1
        if use_fast_path:
            row = add_scalars(
                column, kind, records, row, row + count_trailing_zeros(~row_mask >> row)
            )
            if expected < 0:
                finish_scalar_rows(column, row - first, state)
        if row == row_count:
            return 0
        state.row = first_row + row
        record, limit = records[row].data, records[row].data + records[row].size
        if unlikely(not row_mask >> row & 1):
            count = MISSING
        elif unlikely(is_list):
            count = read_steps(
                column, kind, get_entry_value(entry_refs + row, record), limit, state
            )
        elif likely(
            kind != NO_KIND and not entry_refs[row].is_entry
            and try_single_span(make_entry_reader(entry_refs + row, record), kind, &span)
        ):
            count = add_span(column, kind, span, limit, state)
        else:
            count = read_feature(column, get_entry_value(entry_refs + row, record), limit, state)
        if count == expected:
            continue
        if is_ragged and count >= 0:
            column.total += count
            append_int64(&column.splits, column.total, state)
        else:
            finish_row(column, count, state)


cdef inline bint has_scalar_fast_path(const Column* column, int kind) noexcept nogil:
    """Return whether the scalar fast path applies: one value a row, with no float conversion."""
    if kind == NO_KIND or kind == FLOAT_LIST and column.fields.item_size != 4:
        return False
    return column.fields.value_count == 1


cdef inline ScalarCursor load_cursor(const Column* column) noexcept nogil:
    # The first string must also write the leading zero offset, so report no capacity before it.
    cdef const ColumnBuffer* offsets = &column.string_offsets
    cdef uint8_t* offsets_end = offsets.end if get_size(offsets) else offsets.pos
    return ScalarCursor(
        column.values.pos, column.values.end, offsets.pos, offsets_end, column.string_total,
        column.fields.max_value, column.fields.item_size,
    )


cdef inline void store_cursor(const ScalarCursor* cursor, Column* column) noexcept nogil:
    column.values.pos, column.string_offsets.pos = cursor.out, cursor.string_offsets
    column.string_total = cursor.total


cdef inline int add_scalars(
    Column* column, int kind, const Record* records, int row, int stop
) noexcept nogil:
    """Append rows of one small value while capacity remains, and return the next row's index."""
    cdef const EntryRef* entry_refs = get_entry_refs(column.name)
    cdef ScalarCursor cursor = load_cursor(column)
    while row < stop and not entry_refs[row].is_entry and put_scalar(
        &cursor, kind, make_entry_reader(entry_refs + row, NULL),
        records[row].data + records[row].size
    ):
        row += 1
    store_cursor(&cursor, column)
    return row


cdef inline Py_ssize_t add_short_items(
    Column* column, int kind, bint steps, Reader* items, const uint8_t* limit
) noexcept nogil:
    """Append a list's short steps or strings while capacity remains, and return their count."""
    cdef ScalarCursor cursor = load_cursor(column)
    cdef Reader r = items[0], item
    cdef const uint8_t* consumed_end = r.pos
    cdef Py_ssize_t count = 0
    while count < MAX_VALUES_PER_POLL and try_read_short_item(&r, &item) and (
        put_scalar(&cursor, kind, item, limit) if steps else put_string(&cursor, item, limit)
    ):
        consumed_end = r.pos
        count += 1
    items.pos = consumed_end
    store_cursor(&cursor, column)
    return count


cdef inline int finish_scalar_rows(
    Column* column, int row_count, ParseState* state
) except -1 nogil:
    cdef int64_t* splits
    cdef int row
    if column.has_row_splits:
        splits = <int64_t*>append_bytes(&column.splits, 8 * row_count, state)
        for row in range(row_count):
            splits[row] = column.total + row + 1
    column.total += row_count
    return 0


cdef int finish_row(Column* column, Py_ssize_t count, ParseState* state) except -1 nogil:
    """Validate and finish a row of `count` values or, in a feature list, `count` steps."""
    cdef const SpecFields* fields = &column.fields
    cdef bint is_missing = count < 0 or count == 0 and fields.layout == OPTIONAL
    if is_missing:
        if column.is_nullable and not (fields.layout == FIXED and fields.default_count):
            append_int64(&column.null_rows, state.row, state)
        elif fields.is_required:
            raise_missing_feature(column, count)
        if fields.layout == FIXED or fields.layout == OPTIONAL and column.is_nullable:
            return add_defaults(column, fields.value_count, state)
        count = 0
    elif fields.layout == FIXED:
        raise_count_mismatch(column, count, -1)
    elif fields.layout == OPTIONAL and count > 1:
        raise_count_mismatch(column, count, -1)
    elif fields.layout == STEPS and not column.is_list and fields.value_count > 1:
        if count % fields.value_count:
            raise_count_mismatch(column, count, -1)
        count //= fields.value_count
    column.total += count
    return append_int64(&column.splits, column.total, state) if column.has_row_splits else 0


cdef inline Py_ssize_t read_steps(
    Column* column, int kind, MapValue steps, const uint8_t* limit, ParseState* state
) except -1 nogil:
    """Append the values of a FeatureList, and return the number of steps."""
    cdef Py_ssize_t step = 0, count
    cdef Reader feature, span
    cdef bint use_fast_path = column.fields.layout == STEPS and has_scalar_fast_path(column, kind)
    while True:
        count = add_short_items(column, kind, True, &steps.part, limit) if use_fast_path else 0
        step += count
        poll_signals(&state.work, 16 + 16 * count)
        if not read_next_step(&steps, &feature):
            return step
        if likely(kind != NO_KIND and try_single_span(feature, kind, &span)):
            count = add_span(column, kind, span, limit, state)
        else:
            count = max(read_feature(column, wrap_map_value(feature), limit, state), 0)
        if column.fields.layout == RAGGED:
            column.step_total += count
            append_int64(&column.step_splits, column.step_total, state)
        elif unlikely(count != column.fields.value_count):
            raise_count_mismatch(column, count, step)
        step += 1


cdef Py_ssize_t read_feature(
    Column* column, MapValue feature, const uint8_t* limit, ParseState* state
) except -1 nogil:
    """Append the values of a Feature in any encoding, and return their count or NO_LIST."""
    cdef const uint8_t* start = NULL
    cdef int kind = find_final_kind(feature, &start), list_kind
    cdef Py_ssize_t count = 0, short_count
    cdef Reader values, span
    if kind == NO_KIND:
        return NO_LIST
    if unlikely(kind != column.fields.kind):
        if column.fields.kind != NO_KIND:
            raise_kind_mismatch(column, kind, get_offset(&feature.part))
        column.fields.kind, column.kind_row = kind, state.row
        column.fields.item_size = 4 if kind == FLOAT_LIST else 8
    while list_kind := read_next_list(&feature, &values):
        if unlikely(values.pos < start):  # overridden, but protobuf still validates it
            count_values(values, list_kind, &state.work)
            continue
        while read_next_span(&values, kind, &span):
            count += add_span(column, kind, span, limit, state)
            short_count = 0
            if kind == BYTES_LIST:
                short_count = add_short_items(column, kind, False, &values, limit)
            count += short_count
            poll_signals(&state.work, 16 + 16 * short_count)
    return count


cdef int add_empty_rows(Column* column, Py_ssize_t row_count, ParseState* state) except -1 nogil:
    """Extend the row splits until the column has `row_count` rows."""
    reserve_capacity(&column.splits, 8 * (row_count - column.row_count), state)
    while column.row_count < row_count:
        append_int64(&column.splits, column.total, state)
        column.row_count += 1
    return 0


cdef int raise_missing_feature(const Column* column, Py_ssize_t count) except -1 with gil:
    actual = "no such feature" if count == MISSING else "a feature with no list"
    remedy = "allow_missing is false" if column.is_list else "there is no default_value"
    raise DecodeError(f"expected {format_kind(column.fields.kind)}, found {actual}, and {remedy}")


cdef int raise_count_mismatch(
    const Column* column, Py_ssize_t count, Py_ssize_t step
) except -1 with gil:
    expected = f"{column.fields.value_count} value{'s' * (column.fields.value_count != 1)}"
    if column.is_list:
        expected += f" in step {step}"
    elif column.fields.layout != FIXED:
        expected = ("at most " if column.fields.layout == OPTIONAL else "a multiple of ") + expected
    raise DecodeError(f"expected {expected}, found {count}")


cdef int raise_kind_mismatch(const Column* column, int kind, Py_ssize_t offset) except -1 with gil:
    has_no_spec = (<CompiledSpec>column.spec).dtype is None
    origin = f", as in record {column.kind_row}" if has_no_spec else ""
    raise DecodeError(
        f"expected {format_kind(column.fields.kind)}{origin}, found {format_kind(kind)}", offset
    )
