"""Accumulates scalar points directly in NumPy columns.

A series is the points of one tag in one run. Page faults cost about as much as decoding, so each
point is written once, and only its series index is expanded afterwards, to the run and the tag.
"""

cimport cython
cimport numpy as cnp
from cpython.list cimport PyList_GET_ITEM
from cpython.object cimport PyObject
from cpython.ref cimport Py_XINCREF
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t

from tfcore._codec.wire cimport make_array, unlikely

import numpy as np

cnp.import_array()

cdef enum:
    MIN_CAPACITY = 256

cdef enum:  # Approximate memory in bytes, counted against `max_bytes`.
    BYTES_PER_POINT = 40
    BYTES_PER_SERIES = 256

cdef enum:  # Series indices of the points that produce no row.
    SUPERSEDED = -1
    RUN_MARKER = -2  # The following points belong to another run.
    RESTART_MARKER = -3  # A SessionLog.START event at the point's step.


@cython.final
cdef class ScalarColumnBuilder:
    """Collects the scalars of consecutive runs, in insertion order.

    With `keep_latest`, `build_columns` drops each point that is followed, at the same or a lower
    step, by a point of its series or by a restart of its run.
    """

    cdef bint keep_latest
    cdef list run_names, tag_names  # Indexed by series.
    cdef list arrays  # The owners of the four pointers below.
    cdef int32_t* series_indices
    cdef int64_t* steps
    cdef double* wall_times
    cdef double* values
    cdef Py_ssize_t capacity
    cdef readonly Py_ssize_t point_count

    def __cinit__(self, bint keep_latest=False):
        self.keep_latest, self.run_names, self.tag_names = keep_latest, [], []
        self.reallocate(0)

    @property
    def nbytes(self):
        """The approximate size of the columns."""
        return self.point_count * BYTES_PER_POINT + len(self.tag_names) * BYTES_PER_SERIES

    def reserve(self, Py_ssize_t point_count, max_bytes):
        """Preallocate for `point_count` points in total, or for as many as `max_bytes` allows."""
        cdef Py_ssize_t capacity = min(point_count, max_bytes // BYTES_PER_POINT)
        if capacity > self.capacity:
            self.reallocate(capacity)

    def build_columns(self):
        """Return the columns, and remove all points. Series indices remain valid."""
        if self.keep_latest:
            self.mark_superseded_points()
            self.remove_marked_points()
        cdef Py_ssize_t row_count = self.point_count
        runs = gather_names(self.run_names, self.series_indices, row_count)
        tags = gather_names(self.tag_names, self.series_indices, row_count)
        _, steps, wall_times, values = self.arrays
        self.point_count = 0
        self.reallocate(0)
        for array in steps, wall_times, values:
            array.resize(row_count, refcheck=False)
        return {"run": runs, "tag": tags, "step": steps, "wall_time": wall_times, "value": values}

    cdef int32_t add_series(self, str run_name, str tag_name) except -1:
        if len(self.tag_names) == INT32_MAX:
            raise MemoryError(f"the number of series exceeds the maximum of {INT32_MAX}")
        self.run_names.append(run_name)
        self.tag_names.append(tag_name)
        return len(self.tag_names) - 1

    cdef inline int __fastcall add_point(
        self, int32_t series_index, int64_t step, double wall_time, double value
    ) except -1:
        if unlikely(self.point_count == self.capacity):
            self.reallocate(max(2 * self.capacity, MIN_CAPACITY))
        self.set_point(self.point_count, series_index, step, wall_time, value)
        self.point_count += 1
        return 0

    cdef int add_marker(self, int32_t marker, int64_t step) except -1:
        return self.add_point(marker, step, 0, 0) if self.keep_latest else 0

    cdef inline void __fastcall set_point(
        self, Py_ssize_t row, int32_t series_index, int64_t step, double wall_time, double value
    ) noexcept:
        self.series_indices[row], self.steps[row] = series_index, step
        self.wall_times[row], self.values[row] = wall_time, value

    cdef int reallocate(self, Py_ssize_t capacity) except -1:
        arrays = [np.empty(capacity, dtype) for dtype in (np.int32, np.int64, float, float)]
        for array, old_array in zip(arrays, self.arrays or ()):
            array[:self.point_count] = old_array[:self.point_count]
        self.arrays, self.capacity = arrays, capacity
        self.series_indices = <int32_t*>cnp.PyArray_DATA(arrays[0])
        self.steps = <int64_t*>cnp.PyArray_DATA(arrays[1])
        self.wall_times = <double*>cnp.PyArray_DATA(arrays[2])
        self.values = <double*>cnp.PyArray_DATA(arrays[3])
        return 0

    cdef int mark_superseded_points(self) except -1:
        """Scan in reverse, tracking the minimum later step of each series and of the restarts."""
        cdef uint8_t[::1] has_later_point = np.zeros(len(self.tag_names), np.uint8)
        cdef int64_t[::1] min_later_step = np.zeros(len(self.tag_names), np.int64)
        cdef bint has_later_restart = False
        cdef int64_t min_restart_step = 0, step
        cdef Py_ssize_t row, series_index
        for row in range(self.point_count - 1, -1, -1):
            series_index, step = self.series_indices[row], self.steps[row]
            if series_index == RUN_MARKER:
                has_later_restart = False
            elif has_later_restart and step >= min_restart_step:
                self.series_indices[row] = SUPERSEDED
            elif series_index == RESTART_MARKER:
                has_later_restart, min_restart_step = True, step
            elif series_index < 0 or (
                has_later_point[series_index] and step >= min_later_step[series_index]
            ):
                self.series_indices[row] = SUPERSEDED
            else:
                has_later_point[series_index], min_later_step[series_index] = True, step
        return 0

    cdef void remove_marked_points(self) noexcept:
        cdef Py_ssize_t row, retained_count = 0
        for row in range(self.point_count):
            if self.series_indices[row] >= 0:
                self.set_point(
                    retained_count, self.series_indices[row], self.steps[row],
                    self.wall_times[row], self.values[row],
                )
                retained_count += 1
        self.point_count = retained_count


cdef object gather_names(list names, const int32_t* indices, Py_ssize_t count):
    """Return the object array `names[indices]`."""
    column = make_array(None, NULL, np.dtype(object), (count,))
    cdef PyObject** elements = <PyObject**>cnp.PyArray_DATA(column)
    cdef Py_ssize_t row
    for row in range(count):
        elements[row] = PyList_GET_ITEM(names, indices[row])
        Py_XINCREF(elements[row])
    return column
