"""Copies from storage that its owner may move or free whenever Python code runs.

A reference does not keep such memory in place, so it must never be viewed. The address is looked up
again for each chunk of a copy, and the GIL is held until that chunk is complete.
"""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport uintptr_t
from libc.string cimport memcpy

from tfcore._codec.wire cimport MAX_RANK

import math

import numpy as np

from tfcore.errors import InvalidArgumentError

cnp.import_array()

cdef enum:
    CHUNK_ELEMENTS = 1 << 23


@cython.final
cdef class RelocatableArray:
    """An array at byte `offset` in a relocatable storage, with the shape and strides of `layout`.

    The memory of `layout` is never read. `get_address` and `get_size` return the storage's current
    location. They must be compiled functions that do not release the GIL, because another thread
    could otherwise move the storage.
    """

    def __cinit__(self, cnp.ndarray layout not None, Py_ssize_t offset, get_address, get_size):
        self.shape, self.strides = (<object>layout).shape, (<object>layout).strides
        self.dtype, self.size = layout.dtype, layout.size
        self.layout, self.nbytes = layout, layout.nbytes
        if offset < 0 or min(self.strides, default=0) < 0 or layout.dtype.hasobject:
            raise InvalidArgumentError(
                "expected a numeric dtype and a non-negative offset and strides, "
                f"got dtype={self.dtype}, offset={offset}, strides={self.strides}"
            )
        last = sum([(size - 1) * stride for size, stride in zip(self.shape, self.strides)])
        self.offset, self.end = offset, offset + last + layout.itemsize
        self.get_address, self.get_size = get_address, get_size

    def __getitem__(self, rows):
        """Return one row or a slice of the rows, without copying."""
        cdef cnp.ndarray parent = self.layout, selection = self.layout[rows, ...]
        offset = self.offset + (selection.data - parent.data)
        return RelocatableArray(selection, offset, self.get_address, self.get_size)

    def __array__(self, dtype=None, copy=None):
        """Return a copy that preserves the storage's axis order and its broadcast axes."""
        if copy is False:
            raise InvalidArgumentError("copy=False, but a relocatable array requires a copy")
        order = sorted(range(len(self.shape)), key=self.strides.__getitem__, reverse=True)
        axes = [(self.shape[axis], self.strides[axis]) for axis in order]
        axes = [(size if stride else min(size, 1), stride) for size, stride in axes]
        cdef cnp.ndarray copied = np.empty([size for size, _ in axes], self.dtype)
        self.gather(<uint8_t*>copied.data, axes)
        array = copied.transpose([order.index(axis) for axis in range(len(order))])
        return array if array.size == self.size else np.broadcast_to(array, self.shape)

    cdef int copy_to(self, uint8_t* out) except -1:
        """Write all the numbers, in row-major order."""
        return self.gather(out, list(zip(self.shape, self.strides)))

    cdef int gather(self, uint8_t* out, list axes) except -1:
        """Copy the elements along `axes`, a list of (size, stride) pairs, in row-major order."""
        cdef Py_ssize_t[MAX_RANK] sizes, strides, path
        cdef Py_ssize_t itemsize = self.dtype.itemsize, length, step
        cdef Py_ssize_t remaining = math.prod([size for size, _ in axes])
        cdef Py_ssize_t position = 0, row_position = 0, stop, count
        cdef const uint8_t* first
        cdef int rank, axis
        # Merge the trailing axes that are equivalent to one axis with stride `step`.
        axes = [pair for pair in axes if pair[0] != 1]
        length, step = axes.pop() if axes else (1, 0)
        while axes and axes[len(axes) - 1][1] == length * step:
            length *= axes.pop()[0]
        rank = len(axes)
        for axis in range(rank):
            sizes[axis], strides[axis] = axes[axis]
            path[axis] = 0
        while remaining:
            PyErr_CheckSignals()
            first = self.get_data_pointer()
            stop = max(remaining - CHUNK_ELEMENTS, 0)
            while remaining > stop:
                count = min(length - row_position, remaining - stop)
                copy_row(out, first + position + row_position * step, count, itemsize, step)
                out += count * itemsize
                remaining, row_position = remaining - count, row_position + count
                if row_position < length:
                    break
                row_position = 0
                for axis in range(rank - 1, -1, -1):
                    path[axis] += 1
                    position += strides[axis]
                    if path[axis] < sizes[axis]:
                        break
                    position -= sizes[axis] * strides[axis]
                    path[axis] = 0
        return 0

    cdef const uint8_t* get_data_pointer(self) except NULL:
        """Return the address of the first element, which is valid until Python code runs."""
        cdef Py_ssize_t size = self.get_size()
        cdef uintptr_t address = self.get_address()
        if size < self.end or not address:
            raise InvalidArgumentError(
                f"the tensor's storage must have at least {self.end} bytes, got {size}"
            )
        return <const uint8_t*>address + self.offset


cdef void copy_row(
    uint8_t* out, const uint8_t* row, Py_ssize_t count, Py_ssize_t itemsize, Py_ssize_t step
) noexcept:
    if step == itemsize:
        memcpy(out, row, count * itemsize)
    elif itemsize == 1:  # with a constant size, each memcpy is one instruction
        copy_strided(out, row, count, 1, step)
    elif itemsize == 2:
        copy_strided(out, row, count, 2, step)
    elif itemsize == 4:
        copy_strided(out, row, count, 4, step)
    else:
        copy_strided(out, row, count, itemsize, step)


cdef inline void copy_strided(
    uint8_t* out, const uint8_t* row, Py_ssize_t count, Py_ssize_t itemsize, Py_ssize_t step
) noexcept:
    cdef Py_ssize_t i
    for i in range(count):
        memcpy(out + i * itemsize, row + i * step, itemsize)
