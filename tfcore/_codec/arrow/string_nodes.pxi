"""Exports strings as each of Arrow's binary and string types, without copying their bytes."""

from libc.stdint cimport INT32_MAX, int32_t, int64_t
from libc.string cimport memcpy

from tfcore._codec.wire cimport Span, allocate_span, make_span

cdef enum:
    MAX_INLINE_BYTES = 12  # a view stores a string of up to this size inline
    VIEW_OFFSET_BITS = 31  # of a view's offset into one of its array's buffers


cdef bint is_text_field(object requested) except -1:
    return requested is not None and requested.format in ("u", "U", "vu")


cdef ArrayNode make_string_node(OffsetStrings strings, object requested):
    """Return `strings` as the `requested` type, or as `large_binary` if that is None.

    Their offsets must be valid int64 values, and their bytes must be UTF-8 for a string type.
    """
    cdef const int64_t* offset_data = <const int64_t*>strings.offset_data
    cdef Py_ssize_t count = strings.length, i
    cdef str format = "Z" if requested is None else requested.format
    if format in ("Z", "U"):
        offsets = make_span(strings, offset_data, 8 * (count + 1), True)
        return ArrayNode(format, count, (None, offsets, get_payload_from(strings, 0)))
    if format in ("z", "u"):
        if strings.last_offset - strings.first_offset > INT32_MAX:
            raise make_export_error(
                f"strings of {strings.last_offset - strings.first_offset} bytes in total", requested
            )
        offsets = narrow_offsets(offset_data, count)
        return ArrayNode(
            format, count, (None, offsets, get_payload_from(strings, strings.first_offset))
        )
    if format in ("vz", "vu"):
        return ArrayNode(
            format, count, (None, make_views(strings, requested), *make_view_buffers(strings))
        )
    if not format.startswith("w:"):
        raise make_export_error("strings", requested)
    cdef int64_t width = int(format[2:])
    for i in range(count):
        if offset_data[i + 1] - offset_data[i] != width:
            raise make_export_error(
                f"string {i}, of {offset_data[i + 1] - offset_data[i]} bytes,", requested
            )
    return ArrayNode(format, count, (None, get_payload_from(strings, strings.first_offset)))


cdef Span get_payload_from(OffsetStrings strings, int64_t start):
    return make_span(strings, strings.base + start, strings.last_offset - start, True)


cdef Span narrow_offsets(const int64_t* offset_data, Py_ssize_t count):
    cdef Span offsets = allocate_span(4 * (count + 1))
    cdef int32_t* int32_offsets = <int32_t*>offsets.data
    cdef Py_ssize_t i
    for i in range(count + 1):
        int32_offsets[i] = <int32_t>(offset_data[i] - offset_data[0])
    return offsets


cdef Span make_views(OffsetStrings strings, object requested):
    """Return four int32 for each string: its size, then its bytes or a prefix, buffer, offset."""
    cdef const int64_t* offset_data = <const int64_t*>strings.offset_data
    cdef Span result = allocate_span(16 * strings.length, True)
    cdef int32_t* view = <int32_t*>result.data
    cdef int64_t size, start
    cdef Py_ssize_t i
    for i in range(strings.length):
        size, start = offset_data[i + 1] - offset_data[i], offset_data[i] - strings.first_offset
        if size > INT32_MAX:
            raise make_export_error(f"string {i}, of {size} bytes,", requested)
        view[0] = <int32_t>size
        if size <= MAX_INLINE_BYTES:
            memcpy(view + 1, strings.base + offset_data[i], size)
        else:
            memcpy(view + 1, strings.base + offset_data[i], 4)
            view[2], view[3] = <int32_t>(start >> VIEW_OFFSET_BITS), start & INT32_MAX
        view += 4
    return result


cdef list make_view_buffers(OffsetStrings strings):
    """Return the data buffers of the views, which start 2 GiB apart, and then their sizes."""
    cdef int64_t payload_size = strings.last_offset - strings.first_offset
    cdef Py_ssize_t count = (payload_size >> VIEW_OFFSET_BITS) + 1, i
    cdef Span sizes = allocate_span(8 * count), window
    buffers = []
    for i in range(count):
        window = get_payload_from(strings, strings.first_offset + (<int64_t>i << VIEW_OFFSET_BITS))
        # A string of the maximum size may start at the maximum offset.
        (<int64_t*>sizes.data)[i] = min(window.size, 2 * <int64_t>INT32_MAX)
        buffers.append(window)
    return [*buffers, sizes]
