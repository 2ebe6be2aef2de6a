"""Reverses the scanline filters of a non-interlaced PNG image."""

cimport numpy as cnp
from libc.stdint cimport uint8_t
from libc.stdlib cimport abs as c_abs
from libc.string cimport memcpy

from tfcore._codec.wire cimport Span, allocate_span

from tfcore.errors import DecodeError

cdef enum:
    FILTER_NONE, FILTER_SUB, FILTER_UP, FILTER_AVERAGE, FILTER_PAETH

cdef enum:
    UNFILTER_NOGIL_MIN_BYTES = 1 << 13


def unfilter_png(bytes scanlines not None, cnp.ndarray destination not None):
    """Write the unfiltered bytes of `scanlines` into `destination`, `[height, width, channels]`.

    Each scanline is a filter type followed by one row. Bytes after the last one are ignored.
    """
    if cnp.PyArray_NDIM(destination) != 3 or not cnp.PyArray_ISCARRAY(destination) or (
        destination.dtype.kind != "u" or not cnp.PyArray_SIZE(destination)
    ):
        raise ValueError("destination must be a non-empty, contiguous 3-D unsigned integer array")
    cdef Py_ssize_t height = cnp.PyArray_DIM(destination, 0)
    cdef Py_ssize_t pixel_size = cnp.PyArray_DIM(destination, 2) * cnp.PyArray_ITEMSIZE(destination)
    cdef Py_ssize_t row_size = cnp.PyArray_DIM(destination, 1) * pixel_size
    cdef Py_ssize_t expected_size = height * (row_size + 1)
    if len(scanlines) < expected_size:
        raise DecodeError(
            f"truncated PNG: expected {expected_size} bytes of scanlines, got {len(scanlines)}"
        )
    cdef Span zero_row = allocate_span(row_size, True)
    cdef const uint8_t* source = <const uint8_t*><const char*>scanlines
    cdef uint8_t* pixels = <uint8_t*>cnp.PyArray_DATA(destination)
    cdef Py_ssize_t row_count
    if expected_size < UNFILTER_NOGIL_MIN_BYTES:
        row_count = unfilter_rows(source, pixels, zero_row.data, height, row_size, pixel_size)
    else:
        with nogil:
            row_count = unfilter_rows(source, pixels, zero_row.data, height, row_size, pixel_size)
    if row_count < height:
        raise DecodeError(
            f"corrupt PNG: expected a filter type from 0 to 4 in scanline {row_count}, "
            f"got {source[row_count * (row_size + 1)]}"
        )


cdef Py_ssize_t unfilter_rows(
    const uint8_t* source, uint8_t* row, const uint8_t* above,
    Py_ssize_t height, Py_ssize_t row_size, Py_ssize_t pixel_size,
) noexcept nogil:
    """Return the number of rows written, which is less than `height` if a filter is unknown."""
    cdef Py_ssize_t row_index, i
    cdef uint8_t filter_type
    for row_index in range(height):
        filter_type = source[0]
        source += 1
        if filter_type == FILTER_NONE:
            memcpy(row, source, row_size)
        elif filter_type == FILTER_SUB:
            memcpy(row, source, pixel_size)
            for i in range(pixel_size, row_size):
                row[i] = source[i] + row[i - pixel_size]
        elif filter_type == FILTER_UP:
            for i in range(row_size):
                row[i] = source[i] + above[i]
        elif filter_type == FILTER_AVERAGE:
            for i in range(pixel_size):
                row[i] = source[i] + (above[i] >> 1)
            for i in range(pixel_size, row_size):
                row[i] = source[i] + ((row[i - pixel_size] + above[i]) >> 1)
        elif filter_type == FILTER_PAETH:
            for i in range(pixel_size):
                row[i] = source[i] + above[i]
            for i in range(pixel_size, row_size):
                row[i] = source[i] + predict_paeth(
                    row[i - pixel_size], above[i], above[i - pixel_size]
                )
        else:
            return row_index
        above = row
        source += row_size
        row += row_size
    return height


cdef inline int __fastcall predict_paeth(int left, int above, int corner) noexcept nogil:
    """Return the neighbor closest to `left + above - corner`. Masks avoid branches."""
    cdef int left_distance = c_abs(above - corner), above_distance = c_abs(left - corner)
    cdef int corner_distance = c_abs(left + above - 2 * corner)
    cdef int other = above ^ ((above ^ corner) & -<int>(corner_distance < above_distance))
    return left ^ ((left ^ other) & -<int>(min(above_distance, corner_distance) < left_distance))
