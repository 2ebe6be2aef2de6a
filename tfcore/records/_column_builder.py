"""Allocates the columns of decoded features, within the memory limit of one batch."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfcore._codec.string_list import StringList
from tfcore.errors import DecodeError
from tfcore.ragged import Ragged

__all__ = [
    "ColumnBuilder",
    "MemoryBudget",
    "RowError",
    "Shape",
    "make_object_array",
    "make_row_splits",
]

type Shape = tuple[int | None, ...]

_ARRAY_OVERHEAD_BYTES = 128  # an ndarray object and its slot in an object array


class RowError(Exception):
    """One row of a column is invalid. The parser converts this to a `DecodeError`."""

    def __init__(self, index: int | np.integer, reason: str) -> None:
        super().__init__(index, reason)
        self.index, self.reason = int(index), reason

    def to_outer_row(self, row_splits: NDArray[np.int64], item_name: str = "") -> RowError:
        """Return this error with the index of the enclosing row, which `row_splits` defines.

        If `item_name` is given, the reason also states the item's index within that row.
        """
        row = np.searchsorted(row_splits, self.index, side="right") - 1
        prefix = f"{item_name} {self.index - row_splits[row]}: " if item_name else ""
        return RowError(row, prefix + self.reason)


class MemoryBudget:
    """The part of `max_bytes` that the decoded features of one batch may still allocate."""

    def __init__(self, max_bytes: int, remaining_bytes: int) -> None:
        self.max_bytes, self.remaining_bytes = max_bytes, remaining_bytes

    def consume(self, byte_count: int, row_index: int) -> None:
        """Count `byte_count` against the limit, or raise a `RowError` for `row_index`."""
        if byte_count > self.remaining_bytes:
            total = self.max_bytes - self.remaining_bytes + byte_count
            raise RowError(
                row_index,
                f"the decoded values need at least {total} bytes, "
                f"which exceeds max_bytes of {self.max_bytes}",
            )
        self.remaining_bytes -= byte_count

    def allocate_rows(
        self, row_count: int, row_shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> NDArray[Any]:
        """Return an uninitialized array `[row_count, *row_shape]`, counted against the limit."""
        row_bytes = math.prod(row_shape) * dtype.itemsize
        self.consume(row_count * row_bytes, self.remaining_bytes // max(row_bytes, 1))
        return np.empty((row_count, *row_shape), dtype)


class ColumnBuilder:
    """Provides the destination of each decoded row, after checking its shape and its size.

    A fully defined `shape` produces one array, into which rows are decoded directly. If only the
    first size is unknown and `allow_ragged` is true, the result is a `Ragged`. Otherwise it is an
    object array of arrays.
    """

    def __init__(
        self,
        shape: Shape,
        dtype: np.dtype[Any],
        row_count: int,
        budget: MemoryBudget,
        *,
        allow_ragged: bool = True,
    ) -> None:
        self.shape, self.dtype, self.budget, self.row_index = shape, dtype, budget, 0
        self._is_ragged = allow_ragged and None not in shape[1:]
        self._rows: list[NDArray[Any]] = []
        self._dense = None
        if None not in shape:
            self._dense = budget.allocate_rows(row_count, shape, dtype)  # type: ignore[arg-type]

    @property
    def max_row_bytes(self) -> int:
        """The size above which `allocate_row` rejects any row."""
        return self.budget.remaining_bytes if self._dense is None else self._dense[:1].nbytes

    def allocate_row(self, row_shape: tuple[int, ...]) -> NDArray[Any]:
        """Return the uninitialized, contiguous destination of the current row."""
        if row_shape != self.shape and not (
            len(row_shape) == len(self.shape)
            and all(
                expected in (None, actual)
                for expected, actual in zip(self.shape, row_shape, strict=True)
            )
        ):
            raise DecodeError(f"expected shape {list(self.shape)}, got {list(row_shape)}")
        if self._dense is not None:
            return self._dense[self.row_index, ...]
        byte_count = math.prod(row_shape) * self.dtype.itemsize
        self.budget.consume(byte_count + _ARRAY_OVERHEAD_BYTES, self.row_index)
        try:
            self._rows.append(np.empty(row_shape, self.dtype))
        except ValueError:  # no elements, but the product of the other sizes overflows
            raise DecodeError(f"shape {list(row_shape)} is too large for NumPy") from None
        return self._rows[-1]

    def build(self, strings: StringList, decode_row: Callable[[bytes, ColumnBuilder], None]) -> Any:
        """Return the column. `decode_row` must call `allocate_row` once, and fill the result."""
        try:
            for self.row_index, data in enumerate(strings):
                decode_row(data, self)
        except DecodeError as error:
            raise RowError(self.row_index, error.reason) from None
        if self._dense is not None:
            return self._dense
        if not self._is_ragged:
            return make_object_array(self._rows)
        empty: NDArray[Any] = np.empty((0, *self.shape[1:]), self.dtype)  # type: ignore[type-var]
        row_splits = make_row_splits([len(row) for row in self._rows])
        return Ragged(np.concatenate([empty, *self._rows]), row_splits)


def make_object_array(items: list[Any]) -> NDArray[np.object_]:
    """Return a 1-D object array of `items`, even if they are arrays of equal shape."""
    return np.fromiter(items, object, len(items))


def make_row_splits(row_lengths: Any) -> NDArray[np.int64]:
    """Return 0 followed by the cumulative sum of `row_lengths`."""
    row_splits = np.zeros(len(row_lengths) + 1, np.int64)
    np.add.accumulate(row_lengths, out=row_splits[1:], dtype=np.int64)
    return row_splits
