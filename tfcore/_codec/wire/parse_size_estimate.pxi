"""Estimates the memory that protobuf would allocate to parse a message, before parsing it.

A nested message can be encoded in two bytes and occupy a hundred times that when parsed.
"""

from libc.stdint cimport int64_t, uint32_t

from tfcore.errors import DecodeError

cdef enum:  # approximate overhead in bytes, in addition to the content
    MESSAGE_OVERHEAD = 200
    STRING_OVERHEAD = 32

MESSAGE_COST = MESSAGE_OVERHEAD


def exceeds_parse_limit(data, dict nested not None, max_bytes):
    """Return whether parsing `data`, up to its first malformed field, would exceed `max_bytes`.

    `nested` maps the number of each message-typed field to the same kind of dict for that message.
    """
    source = as_span(data)
    cdef Reader r = make_span_reader(source)
    cdef int64_t remaining = as_limit(max_bytes)
    cdef Py_ssize_t work = 0
    try:
        subtract_parse_size(&r, nested, &remaining, &work)
    except DecodeError:
        return False  # protobuf stops there too, and its caller reports it
    return remaining < 0


cdef int subtract_parse_size(
    Reader* r, dict nested, int64_t* remaining, Py_ssize_t* work
) except -1:
    cdef Reader inner
    cdef uint32_t tag
    while remaining[0] >= 0 and (tag := read_tag(r)):
        poll_signals(work, STRING_OVERHEAD)
        if tag & 7 == DELIMITED and (tag >> 3) in nested:
            remaining[0] -= MESSAGE_OVERHEAD
            read_message(r, &inner)
            subtract_parse_size(&inner, nested[tag >> 3], remaining, work)
        else:
            remaining[0] -= STRING_OVERHEAD if tag & 7 == DELIMITED else 0
            skip_field(r, tag)
    return 0
