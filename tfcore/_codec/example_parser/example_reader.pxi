"""Reads Examples and SequenceExamples into one column for each feature.

It makes one pass over a batch, without the GIL. feature_table.pxd describes the algorithm, and
example_format.pxd the format.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_GET_SIZE
from cpython.object cimport PyObject, PyObject_LengthHint
from libc.stdint cimport uint8_t
from libc.string cimport memcpy, memset

from tfcore._codec.string_list cimport StringList, as_string_list
from tfcore._codec.wire cimport (
    Budget, Reader, Span, consume_budget, encode_text, init_budget, make_reader, poll_signals,
)
from tfcore._codec.frames cimport (
    Chunk, Record, RecordBatch, as_record_buffer, collect_records, collect_strings,
)
from tfcore._codec.example_format cimport NO_KIND

from tfcore.errors import DecodeError, InvalidArgumentError

cdef CompiledSpec ANY_KIND_SPEC = CompiledSpec("ragged", None)

cdef enum:
    PARSE_NOGIL_MIN_BYTES = 1 << 15

cdef enum ParseMode:
    SINGLE  # one row, without a batch axis
    BATCH
    NULLABLE  # Arrow's layout

cdef struct Columns:
    FeatureTable* names
    Column* items
    Py_ssize_t count, capacity
    bint is_indexed_by_id  # without a spec, each feature's id is its column's index


def read_example(data, dict specs, max_bytes):
    """Return the values of each feature, and the unused part of `max_bytes`.

    If `specs` is None, every feature that has a kind is read.
    """
    cdef Parser parser = Parser.__new__(Parser)
    parser.initialize(specs, {}, False, SINGLE, 1, max_bytes)
    owner = as_record_buffer(data, "Example")
    cdef Record record
    if type(owner) is bytes:
        record.data, record.size = <uint8_t*>PyBytes_AS_STRING(owner), PyBytes_GET_SIZE(owner)
    else:
        record.data, record.size = (<Span>owner).data, (<Span>owner).size
    try:
        parser.add_records(&record, 1, owner, 0, True)
    except DecodeError as error:
        raise add_feature_context(&parser.scanner, error, "Example") from None
    results = parser.make_results(&parser.features, specs, None, None)
    return results, parser.scanner.state.budget.remaining


def read_examples(
    records, dict specs, dict list_specs, bint reads_lists, bint is_nullable, ragged_class,
    max_bytes
):
    """Return the features, the feature lists, the padded lists' lengths and the unused budget.

    `records` is a RecordBatch, a StringList or any iterable. `specs` and `list_specs` map names to
    a `CompiledSpec`, or are None to read everything. Lists are read only if `reads_lists` is true.
    """
    cdef Parser parser = Parser.__new__(Parser)
    cdef Py_ssize_t expected_rows = PyObject_LengthHint(records, 0)
    cdef RecordBatch batch
    cdef bint in_memory = type(records) in (list, tuple, StringList), is_last = False
    cdef str message = "SequenceExample" if reads_lists else "Example"
    parser.initialize(
        specs, list_specs, reads_lists, NULLABLE if is_nullable else BATCH, expected_rows, max_bytes
    )
    if type(records) is RecordBatch:
        parser.add_batch(records, True, message)
    else:
        source = as_string_list(records, None) if type(records) is StringList else iter(records)
        while not is_last:
            if type(source) is StringList:
                batch = collect_strings(source, parser.row_count)
            else:
                batch = collect_records(source, parser.row_count, in_memory, message)
            is_last = not batch.length or (
                in_memory and parser.row_count + batch.length == len(records)
            )
            parser.add_batch(batch, is_last, message)
    lengths = {}
    return (
        parser.make_results(&parser.features, specs, ragged_class, None),
        parser.make_results(&parser.lists, list_specs, ragged_class, lengths),
        lengths,
        parser.scanner.state.budget.remaining,
    )


@cython.final
@cython.no_gc
@cython.internal
cdef class Parser:
    """The columns of one call, to which batches of records are appended."""

    cdef EntryScanner scanner
    cdef Columns features, lists
    cdef ParseMode mode
    cdef Py_ssize_t row_count, input_size
    cdef list sources  # the owners of the records that long strings view

    def __dealloc__(self):
        free_columns(&self.features)
        free_columns(&self.lists)
        free_arena(&self.scanner.state.arena)

    cdef int initialize(
        self, dict specs, dict list_specs, bint reads_lists, ParseMode mode,
        Py_ssize_t expected_rows, max_bytes
    ) except -1:
        cdef int tile_rows = 1 if mode == SINGLE else TILE_ROWS
        init_budget(&self.scanner.state.budget, max_bytes)
        self.mode, self.scanner.reads_lists = mode, reads_lists
        self.scanner.state.expected_rows = expected_rows
        self.features.names, self.lists.names = &self.scanner.features, &self.scanner.lists
        init_feature_table(self.features.names, tile_rows, specs is None, False)
        init_feature_table(self.lists.names, tile_rows, list_specs is None, True)
        self.add_specs(&self.features, specs)
        return self.add_specs(&self.lists, list_specs)

    cdef int add_specs(self, Columns* columns, dict specs) except -1:
        """Add a column for each spec. The caller must keep `specs` alive."""
        cdef CompiledSpec spec
        cdef bytes text
        cdef Reader r
        cdef Key key
        columns.is_indexed_by_id = True
        if not specs:
            return 0
        self.reserve_columns(columns, len(specs))
        for name, spec in specs.items():
            text = encode_text(name if spec.key is None else spec.key, "a feature's name")
            check_spec(name, &spec.fields, columns.names.is_lists)
            r = make_reader(text, len(text))
            key = make_key(&r)
            self.add_column(columns, add_feature(columns.names, &key, &self.scanner.state), spec)
            columns.is_indexed_by_id &= spec.dtype is None
        return 0

    cdef int reserve_columns(self, Columns* columns, Py_ssize_t capacity) except -1 nogil:
        cdef Column* items = <Column*>arena_alloc(
            &self.scanner.state.arena, capacity * sizeof(Column)
        )
        if columns.count:
            memcpy(items, columns.items, columns.count * sizeof(Column))
        columns.items, columns.capacity = items, capacity
        return 0

    cdef int add_column(
        self, Columns* columns, const FeatureSlot* name, CompiledSpec spec
    ) except -1 nogil:
        consume_budget(&self.scanner.state.budget, 1, sizeof(Column), 0)
        if columns.count == columns.capacity:
            self.reserve_columns(columns, max(columns.names.count, 2 * columns.count))
        cdef Column* column = columns.items + columns.count
        cdef int layout = spec.fields.layout
        columns.count += 1
        memset(column, 0, sizeof(Column))
        column.fields, column.name, column.spec = spec.fields, name, <PyObject*>spec
        column.is_list, column.is_nullable = columns.names.is_lists, self.mode == NULLABLE
        column.has_row_splits = not (
            self.mode == SINGLE or layout == FIXED or layout == OPTIONAL and column.is_nullable
        )
        column.is_object_array = spec.is_object_array and not column.is_nullable
        return 0

    cdef int add_batch(self, RecordBatch batch, bint is_last, str message) except -1:
        cdef Py_ssize_t first = self.row_count, row
        try:
            return self.add_records(
                batch.records, batch.length, batch.chunks, get_chunk_bytes(batch), is_last
            )
        except DecodeError as error:
            error = add_feature_context(&self.scanner, error, message)
            row = self.scanner.state.row
            if row < 0:
                raise DecodeError(error.reason) from None
            if row < first:
                raise DecodeError(f"record {row}: {error.reason}") from None
            raise batch.add_location(row - first, error) from None

    cdef int add_records(
        self, const Record* records, Py_ssize_t count, owner, Py_ssize_t owner_size, bint is_last
    ) except -1:
        cdef Py_ssize_t size = 0, i
        cdef bint is_viewed
        for i in range(count):
            size += records[i].size
        self.input_size += size
        self.scanner.state.prealloc_bytes += 8 * size + 16 * count * (1 + self.features.count)
        if (self.input_size if is_last else size) < PARSE_NOGIL_MIN_BYTES:
            is_viewed = self.read_records(records, count, max(size, owner_size), is_last)
        else:
            with nogil:
                is_viewed = self.read_records(records, count, max(size, owner_size), is_last)
        if is_viewed:
            if self.sources is None:
                self.sources = []
            self.sources.append(owner)
        return 0

    cdef bint read_records(
        self, const Record* records, Py_ssize_t count, Py_ssize_t owner_size, bint is_last
    ) except -1 nogil:
        """Parse records, and return whether any column retains a view of them."""
        cdef int tile_rows
        cdef Py_ssize_t stop = self.row_count + count
        while self.row_count < stop:
            self.scanner.first_row = self.row_count
            tile_rows = scan_tile(&self.scanner, records, stop - self.row_count)
            self.read_columns(&self.features, records, tile_rows)
            self.read_columns(&self.lists, records, tile_rows)
            self.row_count += tile_rows
            records += tile_rows
        # A view keeps its entire batch alive, so retain views only if they cover at least half of
        # it.
        cdef Py_ssize_t viewed_bytes = (
            get_new_view_size(&self.features) + get_new_view_size(&self.lists)
        )
        cdef bint is_viewed = viewed_bytes and 2 * viewed_bytes >= owner_size
        if viewed_bytes:
            self.retain_or_copy_views(&self.features, is_viewed)
            self.retain_or_copy_views(&self.lists, is_viewed)
        if is_last:
            self.finish_columns(&self.features)
            self.finish_columns(&self.lists)
        return is_viewed

    cdef int read_columns(
        self, Columns* columns, const Record* records, int row_count
    ) except -1 nogil:
        cdef const FeatureSlot* name = columns.names.first_in_tile
        cdef Py_ssize_t i
        if not columns.is_indexed_by_id:
            for i in range(columns.count):
                self.read_column(columns.items + i, records, row_count)
            return 0
        if columns.names.is_extensible:
            self.scanner.current_feature = NULL
            while columns.count < columns.names.count:
                self.add_column(columns, columns.names.by_id[columns.count], ANY_KIND_SPEC)
            self.scanner.state.row = -1
            check_column_count(columns.count, self.row_count + row_count, self.input_size)
        while name:  # other columns get their empty rows when they next have an entry
            self.read_column(columns.items + name.id, records, row_count)
            name = name.next_in_tile
        return 0

    cdef int read_column(
        self, Column* column, const Record* records, int row_count
    ) except -1 nogil:
        self.scanner.current_feature, self.scanner.is_in_list = column.name, column.is_list
        poll_signals(&self.scanner.state.work, 8 * row_count)
        return read_tile(column, records, self.row_count, row_count, &self.scanner.state)

    cdef int retain_or_copy_views(self, Columns* columns, bint is_viewed) except -1 nogil:
        cdef Column* column
        cdef Py_ssize_t i
        for i in range(columns.count):
            column = columns.items + i
            if not is_viewed and get_view_count(column):
                self.scanner.current_feature, self.scanner.is_in_list = column.name, column.is_list
                copy_views(column, column.old_view_count, &self.scanner.state)
            column.old_view_count = get_view_count(column)
        return 0

    cdef int finish_columns(self, Columns* columns) except -1 nogil:
        cdef Column* column
        cdef Py_ssize_t i
        if columns.is_indexed_by_id and self.mode != SINGLE:
            self.check_splits(columns)
        for i in range(columns.count):
            column = columns.items + i
            self.scanner.current_feature, self.scanner.is_in_list = column.name, column.is_list
            self.scanner.state.row = -1
            if column.fields.kind != NO_KIND:
                finish_column(column, self.row_count, &self.scanner.state)
        return 0

    cdef int check_splits(self, const Columns* columns) except -1 nogil:
        """Raise before allocating any row splits if their total would exceed the memory limit."""
        cdef Budget budget = self.scanner.state.budget
        cdef Py_ssize_t i
        self.scanner.current_feature, self.scanner.state.row = NULL, -1
        for i in range(columns.count):
            if columns.items[i].fields.kind != NO_KIND:
                consume_budget(
                    &budget,
                    max(8 * (self.row_count + 1) - columns.items[i].splits.counted_bytes, 0), 1, 0
                )
        return 0

    cdef dict make_results(self, Columns* columns, dict specs, object ragged_class, dict lengths):
        cdef dict results = {}
        cdef list names = None if specs is None else list(specs)
        cdef Column* column
        cdef Py_ssize_t i
        for i in range(columns.count):
            column = columns.items + i
            if column.fields.kind == NO_KIND:
                continue
            name = get_feature_name(column.name) if names is None else names[i]
            if self.mode == SINGLE:
                results[name] = make_single_result(column, self.sources)
            elif self.mode == NULLABLE:
                results[name] = make_nullable_result(column, self.sources)
            else:
                if column.is_list and column.fields.layout == STEPS:
                    lengths[name] = make_step_counts(column)
                results[name] = make_batch_result(column, self.sources, ragged_class)
        return results


cdef int check_spec(object name, const SpecFields* fields, bint is_list) except -1:
    if is_list and fields.layout != STEPS and fields.layout != RAGGED:
        raise InvalidArgumentError(
            f"feature list {name!r}: expected a FixedLenSequenceFeature or a VarLenFeature, got "
            f"{'a FixedLenFeature' if fields.layout == FIXED else 'an OptionalFeature'}"
        )
    if not is_list and fields.layout == STEPS and fields.is_required:
        raise InvalidArgumentError(
            f"feature {name!r}: a FixedLenSequenceFeature needs allow_missing=True, "
            "except as a feature list of a SequenceExample"
        )
    return 0


cdef Py_ssize_t get_chunk_bytes(RecordBatch batch) except -1:
    """Return the size of the memory that a view of `batch` would keep alive."""
    cdef Py_ssize_t size = 0
    cdef Span previous = None
    cdef Chunk chunk
    for chunk in batch.chunks:
        if chunk.memory is not None and chunk.memory is not previous:  # chunks may share memory
            size += chunk.memory.size
            previous = chunk.memory
    return size


cdef Py_ssize_t get_new_view_size(const Columns* columns) noexcept nogil:
    """Return the total size of the strings viewed in the latest batch."""
    cdef Py_ssize_t size = 0, i, view
    cdef const Column* column
    for i in range(columns.count):
        column = columns.items + i
        for view in range(column.old_view_count, get_view_count(column)):
            size += (<const ViewedString*>column.views.data)[view].size
    return size


cdef void free_columns(Columns* columns) noexcept:
    cdef Py_ssize_t i
    for i in range(columns.count):
        free_column(columns.items + i)
