"""Flattens a column of built-in Python objects: the fast path of `flatten_column`.

The rows must be all scalars, all lists and tuples of scalars, or all 1-D arrays of one dtype, with
None for a null. The scalars must be all int, all float, or all bytes and str.

Lists of integers, such as token ids, are copied to the narrowest dtype that represents them. As
int64 they would need several times the memory of their Examples, and page faults would dominate.
"""

cimport numpy as cnp
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.object cimport PyObject
from cpython.ref cimport Py_XDECREF, Py_XINCREF
from cpython.sequence cimport PySequence_Fast_GET_SIZE, PySequence_Fast_ITEMS
from libc.math cimport isnan
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from tfcore._codec.wire cimport make_array

import numpy as np

from tfcore._codec.arrow import FlatColumn
from tfcore._codec.tensor import MAX_LEAVES

cnp.import_array()

cdef Py_ssize_t MAX_VALUE_COUNT = MAX_LEAVES
cdef object BOOL = np.dtype(bool), INT64 = np.dtype(np.int64), FLOAT64 = np.dtype(np.float64)
cdef tuple INTEGER_DTYPES = (np.dtype(np.int8), np.dtype(np.int16), np.dtype(np.int32), INT64)

cdef enum:
    PADDING_ELEMENTS = 7  # `store_integer` writes up to seven bytes past the last element.

cdef struct ColumnLayout:  # recorded by the first pass over the rows
    Py_ssize_t row_count
    const uint8_t* validity
    const int64_t* row_splits  # for the valid rows
    Py_ssize_t value_count
    bint has_lists

cdef struct OutputArray:
    char* data
    Py_ssize_t itemsize
    uint64_t magnitude_bits  # the bitwise OR of the magnitudes of the integers stored so far


def flatten_builtin_column(rows, bint is_nan_null):
    """Return a list, tuple or object array as a `FlatColumn`, or None if it needs the slow path."""
    cdef Py_ssize_t row_count = len(rows), valid_count = 0, list_count = 0, length, i
    cdef cnp.ndarray validity_array = make_array(None, NULL, BOOL, (row_count,))
    cdef cnp.ndarray splits_array = make_array(None, NULL, INT64, (row_count + 1,))
    cdef uint8_t* validity = <uint8_t*>validity_array.data
    cdef int64_t* row_splits = <int64_t*>splits_array.data
    cdef PyObject** objects
    if get_objects(rows, &objects) != row_count:
        return None
    first_nonempty_row = None
    row_splits[0] = 0
    for i in range(row_count):
        row = <object>objects[i] if objects[i] else None
        validity[i] = row is not None and not (
            is_nan_null and type(row) is float and isnan(PyFloat_AS_DOUBLE(row))
        )
        if not validity[i]:
            continue
        length = 1
        if type(row) is list or type(row) is tuple:
            length, list_count = PySequence_Fast_GET_SIZE(row), list_count + 1
        elif type(row) is cnp.ndarray:
            length, list_count = cnp.PyArray_SIZE(<cnp.ndarray>row), list_count + 1
        if length > MAX_VALUE_COUNT - row_splits[valid_count]:
            return None
        if length and first_nonempty_row is None:
            first_nonempty_row = row
        row_splits[valid_count + 1] = row_splits[valid_count] + length
        valid_count += 1
    if first_nonempty_row is None or 0 < list_count < valid_count:
        return None
    cdef ColumnLayout layout = ColumnLayout(
        row_count, validity, row_splits, row_splits[valid_count], list_count > 0
    )
    try:
        values = concatenate_rows(rows, layout, first_nonempty_row)
    except OverflowError:
        return None
    if values is None:
        return None
    row_validity = validity_array if valid_count < row_count else None
    if list_count:
        return FlatColumn(row_count, values, [splits_array[:valid_count + 1]], [row_validity, None])
    return FlatColumn(row_count, values, [], [row_validity])


cdef object concatenate_rows(object rows, ColumnLayout layout, object first_row):
    """Return all values in one array, or None unless they have the type of those in `first_row`."""
    cdef PyObject** items
    cdef cnp.ndarray array
    cdef OutputArray output
    if type(first_row) is cnp.ndarray and cnp.PyArray_ISNUMBER(<cnp.ndarray>first_row):
        value_type = widest_dtype = first_row.dtype
    else:
        is_list = get_objects(first_row, &items) > 0 and items[0] != NULL
        value_type = type(<object>items[0] if is_list else first_row)
        widest_dtype = INT64 if value_type is int else FLOAT64 if value_type is float else object
    for dtype in INTEGER_DTYPES if widest_dtype is INT64 and layout.has_lists else (widest_dtype,):
        array = np.empty(layout.value_count + PADDING_ELEMENTS, dtype)
        output = OutputArray(array.data, cnp.PyArray_ITEMSIZE(array), 0)
        if copy_rows(&output, rows, layout, value_type):
            return array[:layout.value_count]
        if not has_overflowed(&output):  # The failure was a type mismatch.
            return None


cdef bint copy_rows(
    OutputArray* output, object rows, ColumnLayout layout, object value_type
) except -1:
    """Copy the rows, and return whether all matched `value_type`: a class, or an array's dtype."""
    cdef const int64_t* split = layout.row_splits
    cdef bint has_arrays = isinstance(value_type, cnp.dtype), is_copied
    cdef PyObject** objects
    cdef PyObject** items
    cdef Py_ssize_t i, length
    # Allocating the output may have run Python code, so check every length again.
    if get_objects(rows, &objects) != layout.row_count:
        return False
    for i in range(layout.row_count):
        if not layout.validity[i]:
            continue
        length = split[1] - split[0]
        if not objects[i]:
            return False
        if has_arrays:
            is_copied = copy_array(output, split[0], <object>objects[i], length, value_type)
        elif layout.has_lists:
            is_copied = (
                get_objects(<object>objects[i], &items) == length
                and copy_objects(output, split[0], items, length, value_type)
            )
        else:
            is_copied = copy_objects(output, split[0], objects + i, 1, value_type)
        if not is_copied or has_overflowed(output):
            return False
        split += 1
    return True


cdef inline bint is_contiguous_vector(object value) noexcept:
    return (
        type(value) is cnp.ndarray and cnp.PyArray_NDIM(<cnp.ndarray>value) == 1
        and cnp.PyArray_ISCARRAY_RO(<cnp.ndarray>value)
    )


cdef inline Py_ssize_t get_objects(object container, PyObject*** objects) noexcept:
    """Set `objects` to the items of a list, tuple or 1-D object array. Return the count, or -1."""
    objects[0] = NULL
    if type(container) is list or type(container) is tuple:
        objects[0] = PySequence_Fast_ITEMS(container)
        return PySequence_Fast_GET_SIZE(container)
    if not is_contiguous_vector(container):
        return -1
    if cnp.PyArray_TYPE(<cnp.ndarray>container) != cnp.NPY_OBJECT:
        return -1
    objects[0] = <PyObject**>cnp.PyArray_DATA(<cnp.ndarray>container)
    return cnp.PyArray_DIM(<cnp.ndarray>container, 0)


cdef inline bint copy_array(
    OutputArray* output, Py_ssize_t start, object row, Py_ssize_t length, object dtype
) noexcept:
    """Copy an array to index `start`, and return whether it had the expected length and dtype."""
    if not is_contiguous_vector(row) or cnp.PyArray_DIM(<cnp.ndarray>row, 0) != length:
        return False
    if <void*>cnp.PyArray_DESCR(<cnp.ndarray>row) != <void*>dtype:
        return False
    cdef const void* numbers = cnp.PyArray_DATA(<cnp.ndarray>row)
    cdef OutputArray local = output[0]  # A local copy can stay in registers.
    cdef Py_ssize_t i
    if local.itemsize == cnp.PyArray_ITEMSIZE(<cnp.ndarray>row):
        memcpy(local.data + start * local.itemsize, numbers, length * local.itemsize)
    else:
        for i in range(length):
            store_integer(&local, start + i, (<const int64_t*>numbers)[i])
    output.magnitude_bits = local.magnitude_bits
    return True


cdef inline bint copy_objects(
    OutputArray* output, Py_ssize_t start, PyObject** items, Py_ssize_t count, object value_type
) except -1:
    """Copy objects to index `start`, and return whether all matched `value_type`."""
    cdef OutputArray local = output[0]
    cdef Py_ssize_t i
    if value_type is int:
        for i in range(count):
            if not has_exact_type(items[i], int):
                return False
            store_integer(&local, start + i, <object>items[i])  # This may raise OverflowError.
    elif value_type is float:
        for i in range(count):
            if not has_exact_type(items[i], float):
                return False
            (<double*>local.data)[start + i] = PyFloat_AS_DOUBLE(<object>items[i])
    else:
        for i in range(count):
            if not (has_exact_type(items[i], bytes) or has_exact_type(items[i], str)):
                return False
            Py_XINCREF(items[i])
            Py_XDECREF((<PyObject**>local.data)[start + i])  # np.empty filled the array with None.
            (<PyObject**>local.data)[start + i] = items[i]
    output.magnitude_bits = local.magnitude_bits
    return True


cdef inline void store_integer(OutputArray* output, Py_ssize_t index, int64_t value) noexcept:
    """Store eight bytes regardless of the item size. Later elements overwrite the excess."""
    (<unaligned_int64*>(output.data + index * output.itemsize))[0] = value
    output.magnitude_bits |= value ^ value >> 63


cdef inline bint has_overflowed(const OutputArray* output) noexcept:
    return output.itemsize < 8 and output.magnitude_bits >> 8 * output.itemsize - 1 != 0


cdef inline bint has_exact_type(PyObject* item, object expected_type) noexcept:
    """Test the type without a reference count update. `item` is NULL in an uninitialized array."""
    return item != NULL and <void*>item.ob_type == <void*>expected_type
