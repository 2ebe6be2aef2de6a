"""Converts a HistogramProto (PyTorch, TensorFlow 1) to the [k, 3] array of TensorFlow 2.

    min 1, max 2                doubles: the extremes of the data
    bucket_limit 6, bucket 7    repeated doubles: each bucket's right edge, and its count
"""

cimport numpy as cnp
from libc.stdint cimport uint32_t

from tfcore._codec.wire cimport (
    FIXED64, NumericEncoding, Reader, Span, Writer, allocate_span, as_span, count_numbers,
    make_array, make_span_reader, make_span_writer, raise_decode_error, read_numbers, read_tag,
    skip_field,
)

import numpy as np

cnp.import_array()

cdef enum:
    BUCKET_LIMIT_FIELD = 6
    BUCKET_FIELD = 7

cdef object FLOAT64 = np.dtype(np.float64)


def decode_histogram(bytes data not None):
    """Return rows of (left edge, right edge, count), without leading or trailing empty buckets.

    `min` and `max` replace the outer edges, because the stored ones can be -DBL_MAX and DBL_MAX.
    """
    cdef Reader message = make_span_reader(as_span(data)), r = message
    cdef Py_ssize_t limit_count = 0, bucket_count = 0
    cdef double min_value = 0, max_value = 0
    cdef uint32_t tag
    while tag := read_tag(&r):
        if tag == 1 << 3 | FIXED64:
            min_value = read_double(&r)
        elif tag == 2 << 3 | FIXED64:
            max_value = read_double(&r)
        elif tag >> 3 == BUCKET_LIMIT_FIELD:
            limit_count += count_numbers(&r, tag, FIXED64)
        elif tag >> 3 == BUCKET_FIELD:
            bucket_count += count_numbers(&r, tag, FIXED64)
        else:
            skip_field(&r, tag)
    if limit_count != bucket_count:
        raise_decode_error(
            0, "HistogramProto.bucket_limit has {} values, expected {} to match bucket",
            limit_count, bucket_count,
        )
    cdef Span buffer = allocate_span(2 * bucket_count * sizeof(double))
    cdef Writer w = make_span_writer(buffer)
    cdef NumericEncoding encoding = NumericEncoding(BUCKET_LIMIT_FIELD, FIXED64, 64, 8, 64, True)
    read_numbers(message, &encoding, &w)
    encoding.field = BUCKET_FIELD
    read_numbers(message, &encoding, &w)
    cdef const double* limits = <const double*>buffer.data
    return make_bucket_rows(limits, limits + bucket_count, bucket_count, min_value, max_value)


cdef object make_bucket_rows(
    const double* limits, const double* counts, Py_ssize_t bucket_count, double min_value,
    double max_value,
):
    cdef Py_ssize_t start = 0, stop = bucket_count, index
    while stop and counts[stop - 1] == 0:
        stop -= 1
    while start < stop and counts[start] == 0:
        start += 1
    rows = make_array(None, NULL, FLOAT64, (stop - start, 3))
    cdef double* row = <double*>cnp.PyArray_DATA(rows)
    for index in range(start, stop):
        row[0] = min_value if index == start else limits[index - 1]
        row[1] = max_value if index == stop - 1 else limits[index]
        row[2] = counts[index]
        row += 3
    return rows
