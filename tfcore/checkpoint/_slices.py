"""Partitioned variables: the index key of each slice, and validation that slices tile the tensor.

A slice has an extent `(start, length)` for each axis, where `(0, -1)` is the full axis. Its key is
a zero byte, the escaped tensor name, `00 01`, the rank and the extents, in TensorFlow's
order-preserving OrderedCode encoding.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfcore.errors import DecodeError

__all__ = [
    "Extents",
    "SliceBounds",
    "check_disjoint",
    "compute_slice_bounds",
    "encode_slice_key",
    "format_bounds",
    "get_slice_shape",
    "get_slice_view",
]

type Extents = tuple[tuple[int, int], ...]  # The stored (start, length) of each axis.
type SliceBounds = tuple[slice, ...]  # A NumPy index into the full tensor.


def encode_slice_key(name: bytes, extents: Extents) -> bytes:
    """Return the index key of the slice `extents` of the tensor `name`."""
    escaped_name = b"\xff\0".join(part.replace(b"\0", b"\0\xff") for part in name.split(b"\xff"))
    rank = len(extents).to_bytes((len(extents).bit_length() + 7) // 8)
    encoded_extents = map(_encode_ordered_integer, itertools.chain.from_iterable(extents))
    return b"".join([b"\0", escaped_name, b"\0\1", bytes([len(rank)]), rank, *encoded_extents])


def _encode_ordered_integer(value: int) -> bytes:
    """Encode `value` in n big-endian bytes, with the top n bits inverted to store n."""
    byte_count = (~value if value < 0 else value).bit_length() // 7 + 1
    length_mask = (1 << byte_count) - 1 << 7 * byte_count
    return (value % (1 << 8 * byte_count) ^ length_mask).to_bytes(byte_count)


def get_slice_shape(bounds: SliceBounds) -> tuple[int, ...]:
    """Return the shape of the slice that `bounds` selects."""
    return tuple(interval.stop - interval.start for interval in bounds)


def get_slice_view(array: NDArray[Any], bounds: SliceBounds) -> NDArray[Any]:
    """Return `array[bounds]`, as a view even at rank 0."""
    return array[bounds] if bounds else array


def format_bounds(bounds: SliceBounds) -> str:
    """Format `bounds` as a NumPy index, such as `[0:2, 0:3]`."""
    return f"[{', '.join(f'{interval.start}:{interval.stop}' for interval in bounds)}]"


def compute_slice_bounds(shape: tuple[int, ...], slices: Sequence[Extents]) -> list[SliceBounds]:
    """Return the bounds of each slice, after checking their total element count against `shape`."""
    all_bounds = [_resolve_extents(shape, extents) for extents in slices]
    actual_count = sum(math.prod(get_slice_shape(bounds)) for bounds in all_bounds)
    if actual_count != (expected_count := math.prod(shape)):
        raise DecodeError(
            f"the slices {'leave a gap' if actual_count < expected_count else 'overlap'}: expected "
            f"{expected_count} elements for shape {list(shape)}, got {actual_count} in "
            f"{len(all_bounds)} slices"
        )
    return all_bounds


def _resolve_extents(shape: tuple[int, ...], extents: Extents) -> SliceBounds:
    bounds = tuple(
        slice(start, size if (start, length) == (0, -1) else start + length)
        for size, (start, length) in zip(shape, extents, strict=False)
    )
    if len(extents) != len(shape) or not all(
        0 <= interval.start <= interval.stop <= size
        for interval, size in zip(bounds, shape, strict=True)
    ):
        raise DecodeError(
            f"the slice with (start, length) {list(extents)} is out of bounds for shape "
            f"{list(shape)}"
        )
    return bounds


def check_disjoint(all_bounds: Sequence[SliceBounds]) -> None:
    """Raise `DecodeError` if two slices overlap. Time and memory are at most linear in elements.

    The slice boundaries divide the tensor into a grid, in which each slice marks its cells.
    """
    all_bounds = [bounds for bounds in all_bounds if all(get_slice_shape(bounds))]
    axis_boundaries = [
        sorted({offset for interval in intervals for offset in (interval.start, interval.stop)})
        for intervals in zip(*all_bounds, strict=True)
    ]
    grid_indices = [
        {offset: index for index, offset in enumerate(boundaries)} for boundaries in axis_boundaries
    ]
    is_covered = np.zeros([len(boundaries) - 1 for boundaries in axis_boundaries], bool)
    for bounds in all_bounds:
        grid_bounds = tuple(
            slice(indices[interval.start], indices[interval.stop])
            for indices, interval in zip(grid_indices, bounds, strict=True)
        )
        cells = get_slice_view(is_covered, grid_bounds)
        if cells.any():
            raise DecodeError(f"slice {format_bounds(bounds)} overlaps another slice")
        cells[...] = True
