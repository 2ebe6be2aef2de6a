"""Validates and counts the values of a Feature or a FeatureList, without storing them."""

from libc.stdint cimport int64_t

from tfcore._codec.wire cimport poll_signals, read_int64s
from tfcore._codec.example_format cimport BYTES_LIST

cdef enum:
    VARINT_BLOCK_LENGTH = 512


cdef str format_kind(int kind):
    return ("no list", "a bytes_list", "a float_list", "an int64_list")[kind]


cdef Py_ssize_t count_values(Reader values, int kind, Py_ssize_t* work) except -1 nogil:
    """Return the number of values in one list."""
    cdef int64_t[VARINT_BLOCK_LENGTH] block
    cdef Py_ssize_t count = 0
    cdef Reader span
    poll_signals(work, 32)
    while read_next_span(&values, kind, &span):
        poll_signals(work, 32)
        if kind == BYTES_LIST:
            count += 1
        elif kind == FLOAT_LIST:
            count += count_floats(&span)
        else:
            while get_remaining(&span):
                poll_signals(work, min(get_remaining(&span), <Py_ssize_t>VARINT_BLOCK_LENGTH))
                count += read_int64s(&span, block, VARINT_BLOCK_LENGTH)
    return count


cdef int count_feature(MapValue feature, ValueCounts* total, Py_ssize_t* work) except -1 nogil:
    """Add a Feature to `total` as one step."""
    cdef Reader values
    cdef Py_ssize_t count = 0
    cdef int kind, last = NO_KIND
    while kind := read_next_list(&feature, &values):
        count = count_values(values, kind, work) + (count if kind == last else 0)
        last = kind
    total.kinds |= 0 if last == NO_KIND else 1 << last
    total.min_values = min(total.min_values, count) if total.steps else count
    total.max_values = max(total.max_values, count)
    total.steps += 1
    return 0


cdef int count_steps(MapValue steps, ValueCounts* total, Py_ssize_t* work) except -1 nogil:
    cdef Reader feature
    while read_next_step(&steps, &feature):
        poll_signals(work, 32)
        count_feature(wrap_map_value(feature), total, work)
    return 0
