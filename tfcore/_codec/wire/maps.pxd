# A map with string keys is a repeated field of entries, each {key 1, value 2}. The last entry for a
# key takes precedence. Within an entry, the last key takes precedence and repeated values are
# merged.

from libc.stdint cimport int64_t, uint8_t, uint32_t


cdef enum:
    KEY_TAG = 1 << 3 | DELIMITED
    VALUE_TAG = 2 << 3 | DELIMITED

cdef struct MapValue:  # iterates over the fields of a value that may be split into several parts
    Reader part
    Reader rest  # the remainder of the entry

cdef int check_key(const Reader* key) except -1 nogil
cdef Span merge_values(Reader entry, Reader* value)


cdef inline bint __fastcall read_short_entry(Reader* r, Reader* key, Reader* value) noexcept nogil:
    """Read the next entry if it is field 1, under 128 bytes, and exactly a key and a value.

    This is the common case. On success, eight bytes from the start of `key` are readable.
    """
    cdef const uint8_t* p = r.pos
    if unlikely(
        get_remaining(r) < 12
        or (<const unaligned_uint32*>p)[0] & 0x80FF80FFU != KEY_TAG << 16 | KEY_TAG
    ):
        return False
    cdef Py_ssize_t size = 2 + p[1], key_end = 4 + p[3]
    if unlikely(size > get_remaining(r) or key_end + 2 > size):
        return False
    if unlikely(
        (<const unaligned_uint16*>(p + key_end))[0] != (size - key_end - 2) << 8 | VALUE_TAG
    ):
        return False
    key[0] = Reader(p + 4, p + key_end, r.origin, r.depth + 1)
    value[0] = Reader(p + key_end + 2, p + size, r.origin, r.depth + 2)
    r.pos += size
    return True


cdef inline bint __fastcall split_entry(Reader entry, Reader* key, Reader* value) except -1 nogil:
    """Find an entry's key and its value. Return false if the value has several parts."""
    cdef uint32_t tag
    cdef int parts = 0
    key[0] = value[0] = Reader(entry.pos, entry.pos, entry.origin, entry.depth + 1)
    while tag := read_tag(&entry):
        if tag == KEY_TAG:
            if unlikely(get_remaining(key)):
                check_key(key)
            read_delimited(&entry, key)
        elif tag == VALUE_TAG:
            read_message(&entry, value)
            parts += 1
        else:
            skip_field(&entry, tag)
    return parts <= 1


cdef inline Span __fastcall read_entry(Reader* r, Reader* key, Reader* value):
    """Read an entry. Return the buffer that holds a merged `value`, or None if it is in `r`."""
    cdef Reader entry
    read_message(r, &entry)
    return None if split_entry(entry, key, value) else merge_values(entry, value)


cdef inline MapValue __fastcall wrap_map_value(Reader message) noexcept nogil:
    cdef MapValue value
    value.part = value.rest = message
    value.rest.pos = message.end
    return value


cdef inline MapValue __fastcall init_map_value(Reader entry) noexcept nogil:
    cdef MapValue value
    value.part = value.rest = entry
    value.part.end = entry.pos
    return value


cdef inline int64_t __fastcall read_value_tag(MapValue* value) except -1 nogil:
    """Return the next tag, whose field follows in `value.part`, or 0 after the last part."""
    while not get_remaining(&value.part):
        if not find_field(&value.rest, VALUE_TAG):
            return 0
        read_message(&value.rest, &value.part)
    return read_tag(&value.part)


cdef extern from "Python.h" nogil:  # a bytes object cannot change, so these need no GIL
    const char* get_key_data "PyBytes_AS_STRING" (bytes key)
    Py_ssize_t get_key_size "PyBytes_GET_SIZE" (bytes key)


cdef inline Py_ssize_t __fastcall get_entry_size(bytes key, Py_ssize_t value_size) noexcept nogil:
    return get_delimited_size(get_key_size(key)) + get_delimited_size(value_size)


cdef inline int __fastcall put_entry(
    Writer* w, uint32_t field, bytes key, Py_ssize_t value_size
) except -1 nogil:
    """Write an entry up to the start of its value's content."""
    put_header(w, field, get_entry_size(key, value_size))
    put_header(w, 1, get_key_size(key))
    put_bytes(w, get_key_data(key), get_key_size(key))
    return put_header(w, 2, value_size)
