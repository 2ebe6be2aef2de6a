"""Divides the flat values of each row into nested lists and fixed-size elements."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfcore._codec.string_list import StringList
from tfcore.ragged import Ragged
from tfcore.records._column_builder import MemoryBudget, RowError, make_row_splits

__all__ = ["check_row_lengths", "partition_rows", "reshape_elements", "reshape_values"]

_BYTES_OBJECT_OVERHEAD = 48  # the same estimate as in the Cython parser


def check_row_lengths(rows: Ragged, expected: int, item_name: str) -> None:
    """Raise `RowError` unless every row has `expected` items."""
    lengths = rows.row_splits[1:] - rows.row_splits[:-1]
    if (is_invalid := lengths != expected).any():
        row = is_invalid.argmax()
        actual = lengths[row] or "none: the feature is missing or empty"
        raise RowError(row, f"expected {expected} {item_name}{'s' * (expected != 1)}, got {actual}")


def reshape_values(values: Any, shape: tuple[int, ...], budget: MemoryBudget) -> NDArray[Any]:
    """Return `values` as an array `[-1, *shape]`. A `StringList` becomes an object array."""
    if isinstance(values, StringList):
        budget.consume(int(values.offsets[-1]) + _BYTES_OBJECT_OVERHEAD * len(values), 0)
        values = values.to_numpy()
    return values.reshape(len(values) // math.prod(shape), *shape)  # type: ignore[no-any-return]


def reshape_elements(rows: Ragged, shape: tuple[int, ...], budget: MemoryBudget) -> Ragged:
    """Return `rows` of flat values as rows of elements, each of which has `shape`."""
    if not shape:
        return rows
    row_splits = _divide_splits(rows.row_splits, math.prod(shape))
    return Ragged(reshape_values(rows.values, shape, budget), row_splits)


def partition_rows(rows: Ragged, partitions: Sequence[tuple[str, Ragged] | int]) -> Ragged:
    """Return `rows` with one more level of lists for each partition, outermost first.

    A partition is a uniform row length, or the key and the rows of a feature of row lengths.
    """
    values, row_splits = rows
    for partition in reversed(partitions):
        if isinstance(partition, int):
            row_splits = _divide_splits(row_splits, partition)
            inner_splits = np.arange(row_splits[-1] + 1) * partition
        else:
            key, lengths = partition
            inner_splits = _accumulate_lengths(key, lengths, row_splits)
            row_splits = lengths.row_splits
        values = Ragged(values, inner_splits)
    return Ragged(values, row_splits)


def _divide_splits(row_splits: NDArray[np.int64], divisor: int) -> NDArray[np.int64]:
    quotients, remainders = np.divmod(row_splits, divisor)
    if np.count_nonzero(remainders):
        row = np.flatnonzero(remainders)[0] - 1
        actual = row_splits[row + 1] - row_splits[row]
        raise RowError(row, f"expected a multiple of {divisor} values, got {actual}")
    return quotients


def _accumulate_lengths(
    key: str, lengths: Ragged, row_splits: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Return the row splits that `lengths` define, if they cover each row of `row_splits`."""
    # Bounding each length by the total also prevents an undetected overflow.
    total = row_splits[-1]
    if (is_invalid := (lengths.values < 0) | (lengths.values > total)).any():
        index = is_invalid.argmax()
        reason = f"row length {lengths.values[index]} in {key!r} is negative or exceeds the values"
        raise RowError(index, reason).to_outer_row(lengths.row_splits)
    inner_splits = make_row_splits(lengths.values)
    sums = inner_splits[lengths.row_splits]
    if (is_invalid := sums != row_splits).any():
        row = is_invalid.argmax() - 1
        raise RowError(
            row,
            f"expected the row lengths in {key!r} to sum to "
            f"{row_splits[row + 1] - row_splits[row]}, got {sums[row + 1] - sums[row]}",
        )
    return inner_splits
