"""Collects statistics of the features of Examples and SequenceExamples, without their values."""

cimport cython
from cpython.mem cimport PyMem_RawFree
from libc.stdint cimport INT64_MAX, uint64_t

from tfcore._codec.wire cimport MapValue, Reader, consume_budget, get_remaining, init_budget
from tfcore._codec.frames cimport Record, RecordBatch
from tfcore._codec.example_format cimport BYTES_LIST, FLOAT_LIST, INT64_LIST

from tfcore.errors import DecodeError

cdef struct FeatureCounts:
    int kinds  # bit mask
    Py_ssize_t record_count  # records that have the feature with a kind, or have the list
    Py_ssize_t min_values, max_values  # in a record or a step
    Py_ssize_t min_steps, max_steps

cdef struct FeatureCountsTable:
    FeatureTable* names
    FeatureCounts* items  # indexed by feature id
    Py_ssize_t count, capacity


@cython.final
cdef class FeatureCounter:
    """Running statistics of the features in batches of records. Not thread-safe."""

    cdef EntryScanner scanner
    cdef FeatureCountsTable features, lists
    cdef RecordBatch batch  # the batch being counted, or None
    cdef Py_ssize_t batch_start, input_size
    cdef readonly Py_ssize_t record_count
    cdef readonly object conflict  # a DecodeError for the first feature whose kind changed

    def __cinit__(self, max_bytes):
        init_budget(&self.scanner.state.budget, max_bytes)
        self.scanner.reads_lists = True
        self.features.names, self.lists.names = &self.scanner.features, &self.scanner.lists
        init_feature_table(self.features.names, TILE_ROWS, True, False)
        init_feature_table(self.lists.names, TILE_ROWS, True, True)

    def __dealloc__(self):
        PyMem_RawFree(self.features.items)
        PyMem_RawFree(self.lists.items)
        free_arena(&self.scanner.state.arena)

    @property
    def has_seen_lists(self):
        """Whether any record had SequenceExample's `feature_lists` field."""
        return self.scanner.has_seen_lists

    def add_batch(self, RecordBatch batch not None):
        """Count a batch. Raises `DecodeError` for a record that is neither message type."""
        cdef Py_ssize_t start = 0
        cdef int row_count
        self.check_not_in_use()
        self.batch, self.batch_start = batch, self.record_count
        self.input_size += batch.nbytes
        try:
            with nogil:
                while start < batch.length:
                    self.scanner.first_row = self.record_count
                    row_count = scan_tile(
                        &self.scanner, batch.records + start, batch.length - start
                    )
                    self.count_tile(&self.features, batch.records + start, row_count)
                    self.count_tile(&self.lists, batch.records + start, row_count)
                    self.record_count += row_count
                    start += row_count
        except DecodeError as error:
            raise self.add_record_context(error) from None
        finally:
            self.batch = None

    def merge(self, FeatureCounter other not None):
        """Add the statistics of `other`, and return whether each of its features has one kind."""
        self.check_not_in_use()
        other.check_not_in_use()
        self.record_count += other.record_count
        self.input_size += other.input_size
        self.scanner.has_seen_lists |= other.scanner.has_seen_lists
        return (
            self.merge_table(&self.features, &other.features)
            & self.merge_table(&self.lists, &other.lists)
        )

    def check_feature_count(self):
        """Raise `DecodeError` if there are too many features for each to have a column."""
        try:
            check_column_count(
                self.features.count + self.lists.count, self.record_count, self.input_size
            )
        except DecodeError as error:
            raise DecodeError(error.reason) from None

    def get_stats(self, bint is_lists):
        """Return each feature's kinds, record count, and minimum and maximum values and steps."""
        cdef const FeatureCountsTable* stats_table = &self.lists if is_lists else &self.features
        cdef const FeatureCounts* stats
        cdef Py_ssize_t i
        self.check_not_in_use()
        result = {}
        for i in range(stats_table.count):
            stats = stats_table.items + i
            result[get_feature_name(stats_table.names.by_id[i])] = (
                [kind for kind in (BYTES_LIST, FLOAT_LIST, INT64_LIST) if stats.kinds >> kind & 1],
                stats.record_count,
                min(stats.min_values, stats.max_values), stats.max_values,
                min(stats.min_steps, stats.max_steps), stats.max_steps,
            )
        return result

    cdef int check_not_in_use(self) except -1:
        if self.batch is not None:
            raise RuntimeError("add_batch is already running on this FeatureCounter")
        return 0

    cdef object add_record_context(self, error):
        message = "SequenceExample" if self.scanner.has_seen_lists else "Example"
        row = self.scanner.state.row - self.batch_start
        return self.batch.add_location(row, add_feature_context(&self.scanner, error, message))

    cdef int add_new_stats(self, FeatureCountsTable* stats_table) except -1 nogil:
        """Add empty statistics for each feature that was inserted since the last call."""
        cdef Py_ssize_t capacity
        while stats_table.count < stats_table.names.count:
            consume_budget(&self.scanner.state.budget, 1, sizeof(FeatureCounts), 0)
            if stats_table.count == stats_table.capacity:
                capacity = 2 * stats_table.names.count
                stats_table.items = <FeatureCounts*>reallocate(
                    stats_table.items, capacity * sizeof(FeatureCounts)
                )
                stats_table.capacity = capacity
            stats_table.items[stats_table.count] = FeatureCounts(0, 0, INT64_MAX, 0, INT64_MAX, 0)
            stats_table.count += 1
        return 0

    cdef bint merge_table(
        self, FeatureCountsTable* stats_table, const FeatureCountsTable* other_table
    ) except -1:
        cdef const FeatureCounts* other
        cdef FeatureCounts* stats
        cdef FeatureSlot* name
        cdef Py_ssize_t i
        cdef bint is_consistent = True
        for i in range(other_table.count):
            name = add_feature(
                stats_table.names, &other_table.names.by_id[i].key, &self.scanner.state
            )
            self.add_new_stats(stats_table)
            stats, other = stats_table.items + name.id, other_table.items + i
            stats[0] = FeatureCounts(
                stats.kinds | other.kinds, stats.record_count + other.record_count,
                min(stats.min_values, other.min_values), max(stats.max_values, other.max_values),
                min(stats.min_steps, other.min_steps), max(stats.max_steps, other.max_steps),
            )
            is_consistent &= not stats.kinds & (stats.kinds - 1)
        return is_consistent

    cdef int count_tile(
        self, FeatureCountsTable* stats_table, const Record* records, int row_count
    ) except -1 nogil:
        cdef const FeatureSlot* name = stats_table.names.first_in_tile
        cdef const EntryRef* entry_ref
        cdef FeatureCounts* stats
        cdef int row
        self.add_new_stats(stats_table)
        while name:
            self.scanner.current_feature, self.scanner.is_in_list = name, stats_table.names.is_lists
            stats = stats_table.items + name.id
            for row in range(row_count):
                if name.row_mask >> row & 1:
                    entry_ref = get_entry_refs(name) + row
                    if not self.scanner.is_in_list and is_within_stats(stats, entry_ref):
                        stats.record_count += 1
                    else:
                        self.scanner.state.row = self.record_count + row
                        self.count_entry(stats, get_entry_value(entry_ref, records[row].data))
            name = name.next_in_tile
        return 0

    cdef int count_entry(self, FeatureCounts* stats, MapValue value) except -1 nogil:
        cdef ValueCounts counts = ValueCounts(0, 0, 0, 0)
        if self.scanner.is_in_list:
            count_steps(value, &counts, &self.scanner.state.work)
            stats.min_steps = min(stats.min_steps, counts.steps)
            stats.max_steps = max(stats.max_steps, counts.steps)
        else:
            count_feature(value, &counts, &self.scanner.state.work)
            if not counts.kinds:
                return 0
        stats.record_count += 1
        if counts.steps:
            stats.min_values = min(stats.min_values, counts.min_values)
            stats.max_values = max(stats.max_values, counts.max_values)
        if counts.kinds & ~stats.kinds:
            stats.kinds |= counts.kinds
            if stats.kinds & (stats.kinds - 1):
                self.record_kind_conflict(stats.kinds)
        return 0

    cdef int record_kind_conflict(self, int kinds) except -1 with gil:
        if self.conflict is None:
            actual = " and ".join([format_kind(kind) for kind in range(4) if kinds >> kind & 1])
            self.conflict = self.add_record_context(
                DecodeError(f"expected one kind of list, found {actual}")
            )
        return 0


cdef inline bint is_within_stats(
    const FeatureCounts* stats, const EntryRef* entry_ref
) noexcept nogil:
    """Fast path: return whether a Feature's kind and value count change no statistic."""
    cdef Reader feature = make_entry_reader(entry_ref, NULL), span
    cdef Py_ssize_t count = 1
    cdef uint64_t number
    cdef bint is_simple = False
    if entry_ref.is_entry:
        return False
    if stats.kinds == 1 << BYTES_LIST:
        is_simple = try_single_span(feature, BYTES_LIST, &span)
    elif stats.kinds == 1 << INT64_LIST:
        is_simple = try_short_span(feature, INT64_LIST, &span) and try_single_varint(span, &number)
    elif stats.kinds == 1 << FLOAT_LIST and try_single_span(feature, FLOAT_LIST, &span):
        is_simple, count = not get_remaining(&span) & 3, get_remaining(&span) >> 2
    return is_simple and stats.min_values <= count <= stats.max_values
