"""Copies the strings of a column into the array of a RawFeature."""

cimport numpy as cnp

from tfcore._codec.string_list cimport StringList
from tfcore._codec.string_views cimport StringBatch, init_batch
from tfcore._codec.wire cimport Writer, check_filled, make_array, make_writer, put_bytes

import numpy as np

cdef object UINT8 = np.dtype(np.uint8)


def concatenate_strings(StringList strings not None):
    """Return all the strings as one new uint8 array. Viewed strings are copied only once."""
    cdef Py_ssize_t size = strings.offsets[strings.length], i, count
    cdef cnp.ndarray result = make_array(None, NULL, UINT8, (size,))
    cdef Writer w = make_writer(cnp.PyArray_DATA(result), size)
    cdef StringBatch batch
    init_batch(&batch, 0, strings.length)
    with nogil:
        while batch.start < batch.stop:
            count = strings.fetch(&batch)
            for i in range(count):
                put_bytes(&w, batch.items[i].data, batch.items[i].size)
            batch.start += count
        check_filled(&w)
    return result
