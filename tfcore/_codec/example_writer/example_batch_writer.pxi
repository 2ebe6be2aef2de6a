"""Writes feature columns as one Example for each row, or as the steps of a FeatureList.

The first pass measures one column at a time, which yields the size of each row. The second pass
writes a block of rows at a time, column by column, with one writer for each row. Each inner loop
therefore handles a single kind, and the block's output stays in the CPU cache.

A `valid_index` counts only the rows that are not null.
"""

cimport cython
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport INT32_MAX
from libc.string cimport memcpy

from tfcore._codec.string_list cimport make_string_list
from tfcore._codec.wire cimport (
    allocate_span, as_span, check_filled, check_message_size, encode_text, get_entry_size,
    make_writer, poll_signals, put_entry,
)

import numpy as np

from tfcore.errors import InvalidArgumentError, add_context

cdef enum:
    MAX_BLOCK_ROWS = 128  # A row's offset within its block fits in a uint8.
    MAX_BLOCK_BYTES = 1 << 17

cdef struct ValueRange:
    Py_ssize_t start
    Py_ssize_t stop

cdef struct ValidRows:  # the rows of one block that are not null in one column
    Py_ssize_t count
    uint8_t[MAX_BLOCK_ROWS] offsets  # relative to the block's first row


@cython.no_gc
cdef class FeatureColumn(FeatureValues):
    """The values of one feature in `row_count` rows.

    `tensor` contains all values, or is None for features with no kind. `validity` is a bool array
    with one flag for each row, or None if no row is null. `level` partitions the values among the
    valid rows: it is either their common length, or contiguous int64 row splits.
    """

    def __cinit__(self, key, tensor, level, validity, Py_ssize_t row_count):
        cdef const int64_t[::1] row_splits
        cdef Span span
        cdef Py_ssize_t slot
        self.key, self.owners = encode_text(key, "a feature's name"), []
        self.row_count = self.valid_count = row_count
        if tensor is not None and not self.try_borrow(tensor, True):
            raise TypeError(f"tensor must have a writable dtype, got {tensor!r}")
        if validity is not None:
            validity = np.array(validity, bool)  # A private copy cannot change between the passes.
            span = as_span(validity.view(np.uint8))
            if span.size != row_count:
                raise InvalidArgumentError(f"validity must have {row_count} flags, got {span.size}")
            self.owners.append(span)
            self.validity, self.valid_count = span.data, np.count_nonzero(validity)
        if isinstance(level, int):
            self.row_length = level
            is_consistent = level >= 0 and level * self.valid_count == self.count
        else:
            row_splits = level
            self.owners.append(row_splits)
            self.row_splits = &row_splits[0]
            is_consistent = row_splits.shape[0] == self.valid_count + 1
        if not is_consistent:
            raise InvalidArgumentError(
                f"level does not partition {self.count} values into {self.valid_count} rows"
            )
        if self.kind not in (NO_KIND, FLOAT_LIST) and self.count > self.valid_count:
            span = allocate_span(4 * self.valid_count)
            self.owners.append(span)
            self.payload_sizes = <uint32_t*>span.data
        for slot in range(HEADER_CACHE_SLOTS):
            self.header_cache[slot].payload_size = -1

    def measure_feature_list(self):
        """Measure the rows as the steps of a FeatureList, in which a null has no kind."""
        cdef Py_ssize_t size = get_delimited_size(0) * (self.row_count - self.valid_count)
        cdef Py_ssize_t work = 0, valid_index, payload_size
        cdef StringCache cache
        reset_cache(&cache, self.count)
        for valid_index in range(self.valid_count):
            payload_size = measure_row_payload(self, &cache, valid_index)
            size += get_delimited_size(get_feature_size(self.kind, payload_size))
            poll_signals(&work, 8 + payload_size)
            if not work:  # A signal handler may have run Python code.
                reset_cache(&cache, self.count)
        self.feature_list_size = size

    cdef int write_feature_list(self, Writer* writer) except -1:
        cdef Py_ssize_t row_index, payload_size, valid_index = 0, work = 0
        cdef StringCache cache
        cdef ValueRange row
        reset_cache(&cache, self.count)
        for row_index in range(self.row_count):
            if self.validity and not self.validity[row_index]:
                put_header(writer, 1, 0)
                continue
            get_value_range(self, valid_index, &row)
            payload_size = get_row_payload_size(self, &cache, valid_index, row)
            put_header(writer, 1, get_feature_size(self.kind, payload_size))
            put_list_header(writer, self.kind, payload_size)
            put_payload(writer, self, &cache, row.start, row.stop, payload_size)
            valid_index += 1
            poll_signals(&work, 8 + payload_size)
            if not work:
                reset_cache(&cache, self.count)
        return 0


cdef inline int __fastcall get_value_range(
    FeatureColumn column, Py_ssize_t valid_index, ValueRange* row
) except -1 nogil:
    if not column.row_splits:
        row[0] = ValueRange(valid_index * column.row_length, (valid_index + 1) * column.row_length)
        return 0
    row[0] = ValueRange(column.row_splits[valid_index], column.row_splits[valid_index + 1])
    return 0 if likely(0 <= row.start <= row.stop <= column.count) else raise_input_changed()


cdef inline Py_ssize_t __fastcall measure_row_payload(
    FeatureColumn column, StringCache* cache, Py_ssize_t valid_index
) except -1 nogil:
    cdef ValueRange row
    get_value_range(column, valid_index, &row)
    cdef Py_ssize_t payload_size = measure_payload(column, cache, row.start, row.stop)
    if column.payload_sizes:  # A size that overflows uint32 fails the 2 GiB check before any use.
        column.payload_sizes[valid_index] = <uint32_t>payload_size
    return payload_size


cdef inline Py_ssize_t __fastcall get_row_payload_size(
    FeatureColumn column, StringCache* cache, Py_ssize_t valid_index, ValueRange row
) except -1 nogil:
    if column.payload_sizes:
        return column.payload_sizes[valid_index]
    return measure_payload(column, cache, row.start, row.stop)


cdef inline const EntryHeader* __fastcall get_entry_header(
    FeatureColumn column, Py_ssize_t payload_size
) except NULL nogil:
    cdef EntryHeader* header = &column.header_cache[payload_size & (HEADER_CACHE_SLOTS - 1)]
    if unlikely(header.payload_size != payload_size):
        fill_entry_header(header, column, payload_size)
    return header


cdef int fill_entry_header(
    EntryHeader* header, FeatureColumn column, Py_ssize_t payload_size
) except -1 nogil:
    cdef Py_ssize_t feature_size = get_feature_size(column.kind, payload_size)
    header.payload_size = payload_size
    header.size = get_delimited_size(get_entry_size(column.key, feature_size)) - payload_size
    if header.size <= MAX_CACHED_HEADER_BYTES:
        encode_entry_header(make_writer(header.data, sizeof(header.data)), column, payload_size)
    return 0


cdef int encode_entry_header(
    Writer writer, FeatureColumn column, Py_ssize_t payload_size
) except -1 nogil:
    put_entry(&writer, 1, column.key, get_feature_size(column.kind, payload_size))
    return put_list_header(&writer, column.kind, payload_size)


cdef inline int __fastcall put_entry_header(
    Writer* writer, FeatureColumn column, Py_ssize_t payload_size
) except -1 nogil:
    """Write a cached header, with a fixed-size copy where the writer has the capacity for one."""
    cdef const EntryHeader* header = get_entry_header(column, payload_size)
    cdef Py_ssize_t size = header.size, capacity = get_remaining_capacity(writer)
    cdef uint8_t* output = reserve_bytes(writer, size)
    if likely(size <= 32 <= capacity):
        memcpy(output, header.data, 32)
    elif size <= MAX_CACHED_HEADER_BYTES:
        copy_item(output, header.data, size)
    else:
        encode_entry_header(make_writer(output, size), column, payload_size)
    return 0


@cython.final
cdef class ExampleBatchWriter:
    """Collects columns of `row_count` rows, and then writes one Example for each row, once.

    Error messages number the rows from `first_row_index`.
    """

    cdef Py_ssize_t row_count, first_row_index
    cdef list columns
    cdef Span features_sizes  # the size of each row's Features message, as int64
    cdef bint needs_gil

    def __cinit__(self, Py_ssize_t row_count, Py_ssize_t first_row_index=0):
        if not 0 <= row_count < 2LL**56:
            raise InvalidArgumentError(f"row_count must be in [0, 2**56), got {row_count}")
        self.row_count, self.first_row_index, self.columns = row_count, first_row_index, []
        self.features_sizes = allocate_span(8 * (row_count + 1), True)

    def add_column(self, FeatureColumn column not None):
        """Add a column and measure it."""
        cdef int64_t* features_sizes = <int64_t*>self.features_sizes.data
        if column.row_count != self.row_count:
            raise InvalidArgumentError(f"expected {self.row_count} rows, got {column.row_count}")
        self.columns.append(column)
        if needs_gil(column):
            self.needs_gil = True
            measure_column(column, features_sizes)
        else:
            with nogil:
                measure_column(column, features_sizes)

    def write_examples(self):
        """Return the serialized Examples as a StringList."""
        cdef Span offsets_span = allocate_span(8 * (self.row_count + 1))
        cdef int64_t* offsets = <int64_t*>offsets_span.data
        cdef const int64_t* features_sizes = <const int64_t*>self.features_sizes.data
        cdef Py_ssize_t row_index, example_size
        offsets[0] = 0
        for row_index in range(self.row_count):
            example_size = get_delimited_size(features_sizes[row_index])
            if example_size > INT32_MAX:
                raise_row_too_large(self.first_row_index + row_index, example_size)
            offsets[row_index + 1] = offsets[row_index] + example_size
        cdef Span output = allocate_span(offsets[self.row_count])
        cdef BatchLayout layout = BatchLayout(
            self.row_count, features_sizes, offsets, <uint8_t*>output.data
        )
        write_all_blocks(sorted(self.columns), self.needs_gil, &layout)
        return make_string_list(offsets_span, output)


cdef struct BatchLayout:
    Py_ssize_t row_count
    const int64_t* features_sizes
    const int64_t* offsets  # of each Example in `output`
    uint8_t* output


cdef int raise_row_too_large(Py_ssize_t row_index, Py_ssize_t example_size) except -1:
    try:
        return check_message_size(example_size)
    except InvalidArgumentError as error:
        raise add_context(error, f"row {row_index}") from None


cdef inline void find_valid_rows(
    FeatureColumn column, Py_ssize_t start, Py_ssize_t stop, ValidRows* rows
) noexcept nogil:
    cdef const uint8_t* validity = column.validity
    cdef Py_ssize_t count = 0, i
    if validity == NULL:
        count = stop - start
        for i in range(count):
            rows.offsets[i] = <uint8_t>i
    else:
        for i in range(stop - start):  # Branchless, because nulls are unpredictable.
            rows.offsets[count] = <uint8_t>i
            count += validity[start + i] != 0
    rows.count = count


cdef inline int get_scalar_kind(FeatureColumn column) noexcept nogil:
    """Return the column's kind if every valid row has exactly one value, and otherwise NO_KIND."""
    return column.kind if column.row_length == 1 else NO_KIND


cdef int measure_column(FeatureColumn column, int64_t* features_sizes) except -1 nogil:
    """Add the size of each of a column's map entries to the size of its row."""
    cdef Py_ssize_t start = 0, valid_index = 0, work = 0, size
    cdef int scalar_kind = get_scalar_kind(column)
    cdef int64_t* sizes
    cdef ValidRows rows
    while start < column.row_count:
        find_valid_rows(column, start, min(start + MAX_BLOCK_ROWS, column.row_count), &rows)
        sizes = features_sizes + start
        if scalar_kind == FLOAT_LIST:
            size = measure_entries(column, FLOAT_LIST, &rows, valid_index, sizes)
        elif scalar_kind == INT64_LIST:
            size = measure_entries(column, INT64_LIST, &rows, valid_index, sizes)
        elif scalar_kind == BYTES_LIST:
            size = measure_entries(column, BYTES_LIST, &rows, valid_index, sizes)
        else:
            size = measure_entries(column, NO_KIND, &rows, valid_index, sizes)
        start, valid_index = start + MAX_BLOCK_ROWS, valid_index + rows.count
        poll_signals(&work, size)
    return 0


cdef inline Py_ssize_t __fastcall measure_entries(
    FeatureColumn column, int scalar_kind, const ValidRows* rows, Py_ssize_t valid_index,
    int64_t* features_sizes,
) except -1 nogil:
    """Measure one block of a column, and return its total size. Inlined for each `scalar_kind`."""
    cdef Py_ssize_t total_size = 0, payload_size, entry_size, i
    cdef StringCache cache
    reset_cache(&cache, valid_index + rows.count if scalar_kind != NO_KIND else column.count)
    for i in range(rows.count):
        if scalar_kind != NO_KIND:
            payload_size = measure_value(column, scalar_kind, &cache, valid_index + i)
        else:
            payload_size = measure_row_payload(column, &cache, valid_index + i)
        entry_size = get_entry_header(column, payload_size).size + payload_size
        features_sizes[rows.offsets[i]] += entry_size
        total_size += entry_size
    return total_size


cdef int write_all_blocks(list columns, bint hold_gil, const BatchLayout* layout) except -1:
    cdef Py_ssize_t start, stop = 0, work = 0, column_count = len(columns)
    cdef void** column_pointers = <void**>PySequence_Fast_ITEMS(columns)
    if not hold_gil:
        with nogil:
            while stop < layout.row_count:
                start, stop = stop, write_block(column_pointers, column_count, stop, layout)
                poll_signals(&work, layout.offsets[stop] - layout.offsets[start])
    while stop < layout.row_count:
        start, stop = stop, write_block(column_pointers, column_count, stop, layout)
        poll_signals(&work, layout.offsets[stop] - layout.offsets[start])
        if not work:
            with nogil:  # Release the GIL briefly, so that other threads can run.
                pass
    return 0


cdef Py_ssize_t write_block(
    void** columns, Py_ssize_t column_count, Py_ssize_t start, const BatchLayout* layout
) except -1 nogil:
    """Write a block of rows that begins at `start`, and return the index of the next row."""
    cdef Writer[MAX_BLOCK_ROWS] writers
    cdef const int64_t* offsets = layout.offsets
    cdef Py_ssize_t max_stop = min(start + MAX_BLOCK_ROWS, layout.row_count), stop = start, i
    while stop < max_stop and offsets[stop] - offsets[start] < MAX_BLOCK_BYTES:
        i = stop - start
        writers[i] = make_writer(layout.output + offsets[stop], offsets[stop + 1] - offsets[stop])
        put_header(&writers[i], 1, layout.features_sizes[stop])
        stop += 1
    for i in range(column_count):
        write_column_block(<FeatureColumn>columns[i], start, stop, writers)
    for i in range(stop - start):
        check_filled(&writers[i])
    return stop


cdef int write_column_block(
    FeatureColumn column, Py_ssize_t start, Py_ssize_t stop, Writer* writers
) except -1 nogil:
    cdef int scalar_kind = get_scalar_kind(column)
    cdef ValidRows rows
    find_valid_rows(column, start, stop, &rows)
    if scalar_kind == FLOAT_LIST:
        write_entries(column, FLOAT_LIST, &rows, writers)
    elif scalar_kind == INT64_LIST:
        write_entries(column, INT64_LIST, &rows, writers)
    elif scalar_kind == BYTES_LIST:
        write_entries(column, BYTES_LIST, &rows, writers)
    else:
        write_entries(column, NO_KIND, &rows, writers)
    column.written_count += rows.count
    return 0


cdef inline int __fastcall write_entries(
    FeatureColumn column, int scalar_kind, const ValidRows* rows, Writer* writers
) except -1 nogil:
    """Append a column's map entries to one block of rows. Inlined for each `scalar_kind`."""
    cdef Py_ssize_t valid_index = column.written_count, payload_size, expected_capacity, i
    cdef StringCache cache
    cdef Writer* row_writer
    cdef Writer writer
    cdef ValueRange row
    reset_cache(&cache, valid_index + rows.count if scalar_kind != NO_KIND else column.count)
    for i in range(rows.count):
        row_writer = &writers[rows.offsets[i]]
        writer = row_writer[0]
        if scalar_kind != NO_KIND:
            payload_size = measure_value(column, scalar_kind, &cache, valid_index + i)
            put_entry_header(&writer, column, payload_size)
            expected_capacity = get_remaining_capacity(&writer) - payload_size
            put_value(&writer, column, scalar_kind, &cache, valid_index + i)
            if unlikely(get_remaining_capacity(&writer) != expected_capacity):
                raise_input_changed()
        else:
            get_value_range(column, valid_index + i, &row)
            payload_size = get_row_payload_size(column, &cache, valid_index + i, row)
            put_entry_header(&writer, column, payload_size)
            put_payload(&writer, column, &cache, row.start, row.stop, payload_size)
        row_writer.pos = writer.pos
    return 0
