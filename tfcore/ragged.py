"""Rows of different lengths, stored as flat values and row offsets."""

import itertools
import operator
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from tfcore._arrow_export import Level, make_column_node
from tfcore._codec.arrow import export_array, read_requested_field
from tfcore._codec.string_list import StringList
from tfcore.errors import InvalidArgumentError

__all__ = ["Ragged"]


class Ragged:
    """Rows of different lengths: row `i` is `values[row_splits[i]:row_splits[i + 1]]`.

    It is an immutable pair, so it unpacks and its `len` is 2; `nrows()` counts the rows. It is not
    a tuple, so that Arrow and Polars read its rows instead of its two fields.

    Args:
        values: An array, a `StringList`, or a `Ragged` whose rows are the items of these rows.
        row_splits: Non-decreasing offsets from 0 to the number of values. Methods raise
            `InvalidArgumentError` if they are not.

    >>> ragged = Ragged(np.array([1, 2, 3]), np.array([0, 2, 2, 3]))
    >>> ragged.tolist()
    [[1, 2], [], [3]]
    >>> ragged.to_dense(-1).tolist()
    [[1, 2], [-1, -1], [3, -1]]
    """

    __slots__ = ("row_splits", "values")
    __match_args__ = ("values", "row_splits")

    values: Any
    row_splits: NDArray[np.int64]

    def __new__(cls, values: Any, row_splits: NDArray[np.int64]) -> Self:
        """Set the fields here, because the pickles of 0.2.0 do not call `__init__`."""
        self = object.__new__(cls)
        _set_values(self, values)
        _set_row_splits(self, row_splits)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.values, self.row_splits)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"Ragged is immutable: cannot set {name!r}")

    def __iter__(self) -> Iterator[Any]:
        return iter((self.values, self.row_splits))

    def __len__(self) -> int:
        return 2

    def __getitem__(self, index: int) -> Any:
        return (self.values, self.row_splits)[index]

    def __repr__(self) -> str:
        return f"Ragged(values={self.values!r}, row_splits={self.row_splits!r})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Ragged):
            return NotImplemented
        return np.array_equal(self.row_splits, other.row_splits) and _has_equal_values(
            self.values, other.values
        )

    __hash__ = None  # type: ignore[assignment]
    __array_ufunc__ = None

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        """Raise, because NumPy and pandas would otherwise read the two fields as two rows."""
        raise TypeError(
            "a Ragged is not an array: use to_dense(), tolist() or pyarrow.array(ragged); "
            "for a batch in pandas, use pyarrow.table(batch).to_pandas()"
        )

    def nrows(self) -> int:
        """Return the number of rows."""
        return len(self.row_splits) - 1

    def row_lengths(self) -> NDArray[np.int64]:
        """Return the number of items in each row."""
        return np.diff(_validate_row_splits(self))

    def tolist(self) -> list[Any]:
        """Return a list for each row."""
        bounds = itertools.pairwise(_validate_row_splits(self).tolist())
        items = self.values.tolist() if hasattr(self.values, "tolist") else list(self.values)
        return [items[start:stop] for start, stop in bounds]

    def to_dense(
        self, padding: Any = None, shape: Iterable[int | None] | None = None
    ) -> NDArray[Any]:
        """Return the rows as a new rectangular array, as `tf.RaggedTensor.to_tensor` does.

        Args:
            padding: The value that fills short rows; by default 0, or `b""` for strings.
            shape: The size of each axis of the result, to which that axis is truncated or padded.
                `None`, for one size or for all, is the smallest size that truncates nothing.

        Returns:
            An array of the values' dtype, or an object array of `bytes` for strings.

        Raises:
            InvalidArgumentError: If `padding` is out of range for the dtype, or if `shape` has the
                wrong rank or a negative size.

        >>> Ragged(np.array([1, 2, 3, 4]), np.array([0, 3, 4])).to_dense(shape=(None, 2)).tolist()
        [[1, 2], [4, 0]]
        """
        values, levels = flatten_ragged(self)
        dense = _as_array(values)
        if dense.dtype == object and dense.size and isinstance(dense.flat[0], np.ndarray):
            raise InvalidArgumentError(
                "to_dense needs elements of one shape, but values is an object array of arrays"
            )
        sizes = _validate_dense_shape(shape, len(levels) + dense.ndim)
        fill_value = _convert_padding(padding, dense.dtype)
        dense = _resize_axes(dense, [None, *sizes[len(levels) + 1 :]], fill_value)
        for row_splits, width in reversed(list(zip(levels, sizes[1:], strict=False))):
            dense = _pad_rows(dense, row_splits, width, fill_value)
        return _resize_axes(dense, sizes[:1], fill_value)

    def __arrow_c_array__(self, requested_schema: object | None = None) -> tuple[object, object]:
        """Export as a `large_list` that views the values, or as the requested type.

        Raises:
            InvalidArgumentError: If the requested type cannot represent the values exactly.
        """
        values, levels = split_levels(self)
        # The consumer trusts the offsets, so export copies that the caller cannot modify.
        levels = [level if isinstance(level, int) else level.copy() for level in levels]
        requested = read_requested_field(requested_schema)
        return export_array(make_column_node(values, levels, self.nrows(), requested))


_set_values = vars(Ragged)["values"].__set__
_set_row_splits = vars(Ragged)["row_splits"].__set__


def flatten_ragged(ragged: Any) -> tuple[Any, list[NDArray[np.int64]]]:
    """Return the innermost values, and the validated row splits of each level, outermost first."""
    values, levels = ragged, []
    while isinstance(values, Ragged):
        levels.append(_validate_row_splits(values))
        values = values.values
    return values, levels


def split_levels(column: Any) -> tuple[NDArray[Any] | StringList, list[Level]]:
    """Return the flat values of a `Ragged` or an array, and its levels of Arrow lists."""
    values, levels = flatten_ragged(column)
    if isinstance(values, StringList):
        return values, [*levels]
    array = _as_array(values)
    return array.reshape(-1), [*levels, *array.shape[1:]]


def _validate_row_splits(ragged: Ragged) -> NDArray[np.int64]:
    """Return the row splits as a contiguous int64 array."""
    values, row_splits = ragged.values, np.asarray(ragged.row_splits)
    value_count = values.nrows() if isinstance(values, Ragged) else len(values)
    if row_splits.ndim != 1 or not row_splits.size or row_splits.dtype.kind not in "iu":
        raise InvalidArgumentError(
            "row_splits must be a non-empty 1-D array of integers, "
            f"got shape {list(row_splits.shape)} of {row_splits.dtype}"
        )
    if row_splits[0] != 0 or row_splits[-1] != value_count:
        raise InvalidArgumentError(
            f"row_splits must start at 0 and end at {value_count}, the number of values, "
            f"got {row_splits[0]} and {row_splits[-1]}"
        )
    if (is_decreasing := row_splits[1:] < row_splits[:-1]).any():
        row = np.argmax(is_decreasing)
        raise InvalidArgumentError(
            f"row_splits must be non-decreasing, but row {row} starts at {row_splits[row]} "
            f"and ends at {row_splits[row + 1]}"
        )
    return np.ascontiguousarray(row_splits, np.int64)


def _has_equal_values(first: Any, second: Any) -> bool:
    if isinstance(first, Ragged) or isinstance(second, Ragged):
        return isinstance(first, Ragged) and isinstance(second, Ragged) and first == second
    first, second = _as_array(first), _as_array(second)
    if first.dtype == object and first.size and isinstance(first.flat[0], np.ndarray):
        return first.shape == second.shape and all(
            map(np.array_equal, first.flat, second.flat, strict=True)
        )
    return np.array_equal(first, second)


def _as_array(values: Any) -> NDArray[Any]:
    """Return an array. Strings in a list become objects, since `S` dtypes strip trailing zeros."""
    is_strings = isinstance(values, (list, tuple)) and values and isinstance(values[0], bytes | str)
    return np.asarray(values, object if is_strings else None)


def _validate_dense_shape(shape: Iterable[int | None] | None, rank: int) -> list[int | None]:
    if shape is None:
        return [None] * rank
    try:
        sizes = [None if size is None else operator.index(size) for size in shape]
    except TypeError:
        raise TypeError(f"shape must be a sequence of integers or None, got {shape!r}") from None
    if len(sizes) != rank or any(size is not None and size < 0 for size in sizes):
        raise InvalidArgumentError(
            f"shape must have {rank} sizes, each non-negative or None, got {sizes}"
        )
    return sizes


def _resize_axes(array: NDArray[Any], sizes: list[int | None], fill_value: Any) -> NDArray[Any]:
    """Truncate or pad the leading axes to `sizes`. Return `array` itself if no size changes."""
    shape = tuple(old if new is None else new for old, new in zip(array.shape, sizes, strict=False))
    if shape == array.shape[: len(shape)]:
        return array
    resized = np.full(shape + array.shape[len(shape) :], fill_value)
    overlap = tuple(slice(min(old, new)) for old, new in zip(array.shape, shape, strict=False))
    resized[overlap] = array[overlap]
    return resized


def _pad_rows(
    items: NDArray[Any], row_splits: NDArray[np.int64], width: int | None, fill_value: Any
) -> NDArray[Any]:
    """Return a new array `[row_count, width, ...]` with the first `width` items of each row."""
    lengths = np.diff(row_splits)
    max_length = int(lengths.max(initial=0))
    columns = np.arange(max_length if width is None else width)
    is_value = columns < lengths[:, None]
    if len(columns) < max_length:
        items = items[(row_splits[:-1, None] + columns)[is_value]]
    dense = np.full(is_value.shape + items.shape[1:], fill_value)
    dense[is_value] = items
    return dense


def _convert_padding(padding: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return `padding` as a 0-D array of `dtype`. Only a float may be rounded."""
    is_string = isinstance(padding, (bytes, str))
    if dtype.kind == "O" and not is_string and padding is not None:
        raise InvalidArgumentError(f"padding must be bytes or str for strings, got {padding!r}")
    if dtype.kind == "O":
        return np.array(padding.encode() if isinstance(padding, str) else padding or b"", dtype)
    if padding is None:
        return np.zeros((), dtype)
    try:
        with np.errstate(all="raise", under="ignore"):
            scalar = np.array(padding, dtype)
        is_valid = scalar.ndim == 0 and (
            scalar == padding or not (is_string or dtype.kind in "biu")
        )
    except ArithmeticError, TypeError, ValueError:
        is_valid = False
    if not is_valid:
        raise InvalidArgumentError(f"padding must be representable as {dtype}, got {padding!r}")
    return scalar
