"""The cold paths of the map entries in maps.pxd."""


cdef int check_key(const Reader* key) except -1 nogil:
    """Validate a key that a later key overrides, as protobuf does."""
    with gil:
        decode_text(key, "a name")
    return 0


cdef Span merge_values(Reader entry, Reader* value):
    """Set `value` to the concatenation of an entry's values, which merges them."""
    cdef Span merged = allocate_span(get_remaining(&entry))
    cdef Writer w = make_span_writer(merged)
    cdef Py_ssize_t start = get_offset(&entry)
    cdef Reader part
    cdef uint32_t tag
    while find_field(&entry, 2 << 3 | DELIMITED):
        read_message(&entry, &part)
        put_bytes(&w, part.pos, get_remaining(&part))
        while tag := read_tag(&part):  # a field must not span two parts
            skip_field(&part, tag)
    merged.size = w.pos - merged.data
    value[0] = make_span_reader(merged)
    value.depth = entry.depth + 1
    set_offset(value, start)  # so that the offset in an error falls inside the entry
    return merged
