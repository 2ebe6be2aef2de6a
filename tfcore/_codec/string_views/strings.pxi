"""Writes a sequence of strings, from any container, as a string list or a repeated field.

Each container is a subclass of `Strings` that returns views of its items in batches, so the same
loops serve all containers and allocate no object for an item.
"""

from libc.stdint cimport UINT32_MAX

from tfcore._codec.wire cimport (
    DELIMITED, RELEASE_GIL_MIN_BYTES, allocate_bytes, check_filled, get_remaining_capacity,
    get_utf8_size, get_varint_size, make_writer, poll_signals,
)

from tfcore.errors import InvalidArgumentError, make_element_error


cdef class Strings:
    """A sequence of byte strings that can be read twice: once to measure, once to write."""

    cdef Py_ssize_t fetch(self, StringBatch* batch) except -1 nogil:
        """Set views of one or more items from `batch.start`, and return their count.

        The views are valid until the next fetch or until Python code runs.
        """
        return self.raise_invalid_string(batch.start, "cannot be read")

    cdef int measure(self, EncodedSize* extent) except -1 nogil:
        """Add these strings' sizes to `extent`."""
        cdef StringBatch batch
        cdef Py_ssize_t count, previous_size, work = 0
        init_batch(&batch, 0, self.length)
        batch.sizes_only = True
        while batch.start < batch.stop:
            previous_size, count = extent.payload, self.fetch(&batch)
            add_sizes(self, extent, &batch, count)
            batch.start += count
            poll_signals(&work, estimate_work(count, extent.payload - previous_size))
        return 0

    cdef int write(self, Writer* lengths, Writer* payload, int field) except -1 nogil:
        """Write each length and each string. For a field, the two writers are the same one."""
        cdef StringBatch batch
        cdef Py_ssize_t count, previous_size, work = 0
        init_batch(&batch, 0, self.length)
        while batch.start < batch.stop:
            previous_size, count = get_remaining_capacity(payload), self.fetch(&batch)
            self.put(&batch, count, lengths, payload, field)
            batch.start += count
            poll_signals(
                &work, estimate_work(count, previous_size - get_remaining_capacity(payload))
            )
        return 0

    cdef int put(
        self, StringBatch* batch, Py_ssize_t count, Writer* lengths, Writer* payload, int field
    ) except -1 nogil:
        if field == AS_LIST:
            return put_list_items(lengths, payload, batch.items, count)
        cdef Writer payload_writer = payload[0]
        cdef Py_ssize_t i
        for i in range(count):
            reserve_bytes(&payload_writer, 1)[0] = field << 3 | DELIMITED
            put_varint(&payload_writer, batch.items[i].size)
            put_item(&payload_writer, &batch.items[i])
        payload[0] = payload_writer
        return 0

    cdef int raise_invalid_string(self, Py_ssize_t index, const char* reason) except -1 nogil:
        with gil:
            raise make_element_error(
                InvalidArgumentError, self.first + index, reason.decode(), "string"
            )

    cdef int set_text_view(
        self, StringView* item, Py_ssize_t index, const void* units, Py_ssize_t count, int width
    ) except -1 nogil:
        item[0] = StringView(
            <const uint8_t*>units, get_utf8_size(units, count, width), width, count
        )
        if item.size < 0:
            self.raise_invalid_string(index, "contains a lone surrogate or an invalid code point")
        return 0


cdef int add_sizes(
    Strings strings, EncodedSize* extent, const StringBatch* batch, Py_ssize_t count
) except -1 nogil:
    cdef Py_ssize_t bits = 0, total = 0, i
    for i in range(count):
        bits |= batch.items[i].size
        total += batch.items[i].size
    extent.payload += total
    total = count
    if bits >= 0x80:
        for i in range(count):
            if batch.items[i].size > UINT32_MAX:
                strings.raise_invalid_string(
                    batch.start + i, "exceeds the maximum size of 4 GiB - 1"
                )
            total += get_varint_size(batch.items[i].size) - 1
    extent.lengths += total
    return 0


cdef EncodedSize measure_strings(Strings strings) except *:
    cdef EncodedSize extent = EncodedSize(0, 0)
    if strings.needs_gil or strings.length < RELEASE_GIL_MIN_BYTES // 8:
        strings.measure(&extent)
    else:
        with nogil:
            strings.measure(&extent)
    return extent


cdef int write_strings(Strings strings, EncodedSize extent, Writer* w, int field) except -1:
    """Write measured strings AS_LIST, or as a repeated field whose number is under 16."""
    cdef Py_ssize_t size = extent.payload
    cdef Writer length_writer, payload_writer
    cdef Writer* lengths = &length_writer
    if field == AS_LIST:
        length_writer = make_writer(reserve_bytes(w, extent.lengths), extent.lengths)
    else:
        size += extent.lengths + strings.length
        lengths = &payload_writer
    payload_writer = make_writer(reserve_bytes(w, size), size)
    if strings.needs_gil or size < RELEASE_GIL_MIN_BYTES:
        strings.write(lengths, &payload_writer, field)
    else:
        with nogil:
            strings.write(lengths, &payload_writer, field)
    check_filled(lengths)
    return check_filled(&payload_writer)


cdef bytes encode_strings(Strings strings):
    cdef EncodedSize extent = measure_strings(strings)
    cdef Writer w
    result = allocate_bytes(extent.lengths + extent.payload, &w)
    write_strings(strings, extent, &w, AS_LIST)
    return result
