"""Finds the nulls of an Arrow array, at any depth, which NumPy would turn into NaN."""

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport atoll

from tfcore.errors import InvalidArgumentError


cdef int check_range(const ArrowArray* array, Py_ssize_t start, Py_ssize_t stop) except -1:
    if array.offset < 0 or not 0 <= start <= stop <= array.length:
        raise InvalidArgumentError(
            f"invalid ArrowArray: range [{start}, {stop}) is out of range for "
            f"length={array.length}, offset={array.offset}"
        )
    return 0


cdef Py_ssize_t find_first_null(
    const ArrowSchema* schema, const ArrowArray* array, Py_ssize_t start, Py_ssize_t stop
) except -1:
    """Return the first index in [start, stop) that is or contains a null, or `stop`."""
    cdef Py_ssize_t index, child, null_index
    cdef bytes format = schema.format
    check_range(array, start, stop)
    PyErr_CheckSignals()
    if format == b"n":
        return start
    if array.null_count and array.n_buffers:
        for index in range(start, stop):
            if is_null(array, index):
                stop = index
                break
    if schema.dictionary and array.dictionary and array.n_buffers > 1 and array.buffers[1]:
        return find_null_in_dictionary(schema, array, start, stop)
    if start < stop and format in (b"+vl", b"+vL"):
        return find_null_in_list_views(schema, array, start, stop)
    if start < stop and format == b"+r":
        return find_null_in_runs(schema, array, start, stop)
    if start < stop and format.startswith((b"+s", b"+w:", b"+l", b"+L")):
        for child in range(min(schema.n_children, array.n_children)):
            null_index = find_first_null(
                schema.children[child], array.children[child],
                get_child_start(schema, array, start), get_child_start(schema, array, stop),
            )
            while stop > start and get_child_start(schema, array, stop) > null_index:
                stop -= 1
    return stop


cdef Py_ssize_t find_null_in_dictionary(
    const ArrowSchema* schema, const ArrowArray* array, Py_ssize_t start, Py_ssize_t stop
) except -1:
    """Return the first index in [start, stop) whose dictionary value is null, or `stop`."""
    cdef Py_ssize_t size = array.dictionary.length, index, value
    if find_first_null(schema.dictionary, array.dictionary, 0, size) == size:
        return stop
    for index in range(start, stop):
        value = read_integer(array.buffers[1], schema.format[0], array.offset + index)
        if 0 <= value < size:
            if find_first_null(schema.dictionary, array.dictionary, value, value + 1) == value:
                return index
    return stop


cdef Py_ssize_t find_null_in_list_views(
    const ArrowSchema* schema, const ArrowArray* array, Py_ssize_t start, Py_ssize_t stop
) except -1:
    """Return the first index in a range whose list view contains a null, or `stop`."""
    cdef char code = b"i" if schema.format[2] == b"l" else b"l"
    cdef Py_ssize_t index
    cdef uint64_t low, high
    for index in range(start, stop):
        low = read_integer(array.buffers[1], code, array.offset + index)
        high = low + read_integer(array.buffers[2], code, array.offset + index)
        if find_first_null(schema.children[0], array.children[0], low, high) < <Py_ssize_t>high:
            return index
    return stop


cdef Py_ssize_t find_null_in_runs(
    const ArrowSchema* schema, const ArrowArray* array, Py_ssize_t start, Py_ssize_t stop
) except -1:
    """Return the first index in a range whose run has a null as its value, or `stop`."""
    cdef const ArrowArray* ends = array.children[0]
    cdef Py_ssize_t run, end
    check_range(ends, 0, ends.length)
    for run in range(ends.length):
        end = read_integer(ends.buffers[1], schema.children[0].format[0], ends.offset + run)
        if end > array.offset + start:
            if find_first_null(schema.children[1], array.children[1], run, run + 1) == run:
                return start
            start = end - array.offset
            if start >= stop:
                break
    return stop


cdef int64_t get_child_start(
    const ArrowSchema* schema, const ArrowArray* array, Py_ssize_t index
) except? -1:
    """Return the index in the child arrays at which a struct or list element starts."""
    cdef char code = schema.format[1]
    index += array.offset
    if code == b"s":
        return index
    if code == b"w":
        return index * atoll(schema.format + 3)
    return read_integer(array.buffers[1], b"i" if code == b"l" else b"l", index)
