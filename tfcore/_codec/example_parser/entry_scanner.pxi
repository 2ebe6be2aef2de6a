"""Locates each feature's entry in a tile of Examples or SequenceExamples."""

from libc.stdint cimport uint8_t, uint32_t

from tfcore._codec.wire cimport (
    DELIMITED, Reader, check_input_size, decode_text, find_field, get_offset, get_remaining,
    is_short_ascii, likely, make_reader, poll_signals, prefetch, raise_decode_error, read_message,
    read_short_entry, read_tag, skip_field, split_entry, unlikely,
)

from tfcore.protos._interop import add_message_context
from tfcore.errors import DecodeError

cdef enum:
    ENTRY_TAG = 1 << 3 | DELIMITED
    FEATURES_TAG = 1 << 3 | DELIMITED
    FEATURE_LISTS_TAG = 2 << 3 | DELIMITED
    ENTRY_WORK = 32  # the cost of one entry for `poll_signals`, in bytes
    MAX_BYTES_PER_POLL = 1 << 20  # maximum bytes of entries scanned between signal checks
    MAX_MISPREDICTIONS = 4  # average for each row above which key prediction is disabled
    PREFETCH_RECORDS = 8
    PREFETCH_BYTES = 2048
    # Without a spec, feature count times record count is limited to a constant plus a multiple of
    # the input size.
    BASE_CELL_LIMIT = 1 << 22
    CELLS_PER_BYTE = 16


cdef int scan_tile(EntryScanner* scanner, const Record* records, Py_ssize_t length) except -1 nogil:
    """Locate the entries in the first tile of `records`, and return the tile's row count.

    On failure, `state.row` is the invalid row.
    """
    cdef int count = min(length, <Py_ssize_t>TILE_ROWS), row
    reset_tile(&scanner.features)
    reset_tile(&scanner.lists)
    scanner.current_feature = NULL
    poll_signals(&scanner.state.work, ENTRY_WORK * count)
    for row in range(count):
        if row + PREFETCH_RECORDS < length:
            prefetch_record(records + row + PREFETCH_RECORDS)
        scanner.state.row = scanner.first_row + row
        scan_record(scanner, make_reader(records[row].data, records[row].size), row)
    return count


cdef inline void prefetch_record(const Record* record) noexcept nogil:
    """Prefetch a record. Each entry's offset depends on the previous one, so otherwise the cache
    misses would be sequential.
    """
    cdef Py_ssize_t position
    for position in range(0, min(record.size, <Py_ssize_t>PREFETCH_BYTES), 64):
        prefetch(record.data + position)


cdef inline void reset_tile(FeatureTable* names) noexcept nogil:
    names.misprediction_count = 0
    while names.first_in_tile:
        names.first_in_tile.row_mask = 0
        names.first_in_tile = names.first_in_tile.next_in_tile


cdef inline int scan_record(EntryScanner* scanner, Reader record, int row) except -1 nogil:
    cdef Reader r = record, entries
    cdef uint32_t tag
    cdef bint has_known_field = False, has_unknown_field = False, has_lists = False
    check_input_size(get_remaining(&r))
    while tag := read_tag(&r):
        poll_signals(&scanner.state.work, ENTRY_WORK)
        if likely(tag == FEATURES_TAG):
            read_message(&r, &entries)
            scan_entries(scanner, &scanner.features, entries, row)
            has_known_field = True
        elif tag == FEATURE_LISTS_TAG:
            read_message(&r, &entries)
            if scanner.reads_lists:
                scan_entries(scanner, &scanner.lists, entries, row)
            # An empty field 2 is too common in other messages to identify a SequenceExample.
            has_known_field |= get_remaining(&entries) != 0
            scanner.has_seen_lists = has_lists = True
        else:
            skip_field(&r, tag)
            has_unknown_field = True
    if unlikely(has_unknown_field and not has_known_field):
        raise_wrong_message_type(record)
    if unlikely(has_lists) and not scanner.reads_lists:
        check_lists_not_requested(scanner, record, row)
    return 0


cdef int scan_entries(
    EntryScanner* scanner, FeatureTable* names, Reader r, int row
) except -1 nogil:
    """Record the location of each entry of a Features or a FeatureLists message."""
    cdef Reader message_start = r, text, value, entry
    cdef FeatureSlot* name
    cdef Key key
    cdef EntryRef entry_ref
    cdef uint32_t tag
    cdef const uint8_t* start
    cdef bint has_known_field = not get_remaining(&r)
    names.previous = &names.start
    while get_remaining(&r):
        start = r.pos
        r.pos = scan_short_entries(
            names, start, min(get_remaining(&r), <Py_ssize_t>MAX_BYTES_PER_POLL), row
        )
        has_known_field |= r.pos != start
        poll_signals(&scanner.state.work, ENTRY_WORK + (r.pos - start))
        tag = read_tag(&r)
        if tag != ENTRY_TAG:
            if tag:
                skip_field(&r, tag)
            continue
        has_known_field = True
        read_message(&r, &entry)
        if likely(split_entry(entry, &text, &value)):
            entry_ref = EntryRef(value.pos, get_remaining(&value), False)
        else:
            entry_ref = EntryRef(entry.pos, get_remaining(&entry), True)
        key = make_key(&text)
        name = find_feature(names, names.previous, &key)
        if not name and not names.is_extensible:
            continue
        if not name:
            name = discover_feature(scanner, names, text)
        if unlikely(name.row_mask >> row & 1):
            check_overridden_entry(scanner, names, name, r, row)
        record_entry(names, name, row, entry_ref)
        names.previous = name
    return 0 if likely(has_known_field) else raise_wrong_message_type(message_start)


cdef const uint8_t* scan_short_entries(
    FeatureTable* names, const uint8_t* start, Py_ssize_t size, int row
) noexcept nogil:
    """Record entries until one needs the slow path, and return that entry's address.

    This loop makes no calls, so all of its variables stay in registers.
    """
    cdef Reader r = make_reader(start, size), text, value
    cdef FeatureSlot* last = names.previous
    cdef FeatureSlot* name
    cdef Key key
    cdef bint is_predicting = names.misprediction_count <= MAX_MISPREDICTIONS * row
    while read_short_entry(&r, &text, &value):
        key = make_padded_key(&text)
        name = find_feature(names, last, &key) if is_predicting else find_slot(names, &key)[0]
        if name:
            if unlikely(name.row_mask >> row & 1):
                break
            record_entry(names, name, row, EntryRef(value.pos, get_remaining(&value), False))
            last = name
        elif unlikely(names.is_extensible):
            break
        start = r.pos
    names.previous = last
    return start


cdef inline FeatureSlot* find_feature(
    FeatureTable* names, FeatureSlot* last, const Key* key
) noexcept nogil:
    """Look up `key`. Most writers use a fixed key order, so try the predicted feature first."""
    cdef FeatureSlot* name = last.predicted_next
    if not is_same_key(key, &name.key):
        names.misprediction_count += 1
        name = find_slot(names, key)[0]
        if name:
            last.predicted_next = name
    return name


cdef inline void record_entry(
    FeatureTable* names, FeatureSlot* name, int row, EntryRef entry_ref
) noexcept nogil:
    if unlikely(not name.row_mask):
        name.next_in_tile, names.first_in_tile = names.first_in_tile, name
    name.row_mask |= 1U << row
    get_entry_refs(name)[row] = entry_ref


cdef FeatureSlot* discover_feature(
    EntryScanner* scanner, FeatureTable* names, Reader text
) except NULL nogil:
    cdef Key key = make_key(&text)
    if unlikely(not is_short_ascii(key.data, key.size)):
        check_name(text)
    return add_feature(names, &key, &scanner.state)


cdef int check_name(Reader text) except -1 with gil:
    decode_text(&text, "a feature's name")
    return 0


cdef int check_overridden_entry(
    EntryScanner* scanner, const FeatureTable* names, const FeatureSlot* name, Reader r, int row
) except -1 nogil:
    """Validate an entry that a later entry with the same key overrides, as protobuf does."""
    cdef ValueCounts counts = ValueCounts(0, 0, 0, 0)
    cdef const EntryRef* entry_ref = get_entry_refs(name) + row
    scanner.current_feature, scanner.is_in_list = name, names.is_lists
    if names.is_lists:
        count_steps(get_entry_value(entry_ref, r.origin), &counts, &scanner.state.work)
    else:
        count_feature(get_entry_value(entry_ref, r.origin), &counts, &scanner.state.work)
    scanner.current_feature = NULL
    return 0


cdef int raise_wrong_message_type(Reader message) except -1 nogil:
    cdef Py_ssize_t start = get_offset(&message)
    cdef uint32_t tag = read_tag(&message)
    return raise_decode_error(
        start, "found another message, which begins with field {} of wire type {}",
        tag >> 3, tag & 7,
    )


cdef int check_lists_not_requested(EntryScanner* scanner, Reader r, int row) except -1 nogil:
    """Reject a SequenceExample that is read as an Example, if a requested list would be lost."""
    cdef Reader entries, message_start, entry, text, value
    cdef const FeatureSlot* name
    cdef Key key
    while find_field(&r, FEATURE_LISTS_TAG):
        read_message(&r, &entries)
        message_start = entries
        if get_remaining(&entries) and not find_field(&entries, ENTRY_TAG):
            raise_wrong_message_type(message_start)
        while find_field(&message_start, ENTRY_TAG):
            poll_signals(&scanner.state.work, ENTRY_WORK)
            read_message(&message_start, &entry)
            split_entry(entry, &text, &value)
            key = make_key(&text)
            name = find_slot(&scanner.features, &key)[0]
            if scanner.features.is_extensible or name and not name.row_mask >> row & 1:
                raise_unread_list(text)
    return 0


cdef int raise_unread_list(Reader text) except -1 with gil:
    name = (<const char*>text.pos)[:min(get_remaining(&text), 200)].decode(errors="replace")
    raise DecodeError(
        f"found a SequenceExample with the feature list {name!r} (which needs "
        "parse_sequence_examples, or a Dataset's sequence_features)",
        get_offset(&text),
    )


cdef int check_column_count(
    Py_ssize_t names, Py_ssize_t row_count, Py_ssize_t size
) except -1 nogil:
    """Raise `DecodeError` if a column for every feature would be far larger than the input."""
    if <double>names * row_count <= BASE_CELL_LIMIT + CELLS_PER_BYTE * size:
        return 0
    return raise_decode_error(
        0, "{} feature names in {} records would produce mostly empty columns "
        "(select the features with names= or features=)", names, row_count,
    )


cdef object add_feature_context(EntryScanner* scanner, object error, str message):
    """Return `error` with the expected message type and the current feature's name added."""
    if scanner.current_feature:
        name = get_feature_name(scanner.current_feature)
        error = error.add_context(f"feature{' list' * scanner.is_in_list} {name!r}")
    return add_message_context(error, message)
