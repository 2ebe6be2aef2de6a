"""Flattens a column from any library into values, list levels and validity masks."""

import itertools
import numbers
import operator
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfcore._codec.arrow import (
    ArrowColumn,
    FlatColumn,
    apply_validity,
    flatten_arrow_column,
    import_column,
)
from tfcore._codec.example_writer import flatten_builtin_column
from tfcore._codec.string_list import StringList
from tfcore._codec.string_views import is_null
from tfcore._convert.arrow import reshape_fixed_shape_tensors
from tfcore._convert.external_arrays import import_external_array, is_array_like
from tfcore._convert.nested_lists import BUFFER_TYPES, check_object_count, get_length
from tfcore._convert.tables import check_depth, is_pandas, transpose_rows
from tfcore.errors import InvalidArgumentError, add_context
from tfcore.protos._interop import is_message
from tfcore.ragged import Ragged, flatten_ragged

__all__ = [
    "check_is_column",
    "flatten_column",
    "normalize_item",
    "to_sequence",
    "unwrap_arrow_scalar",
]

_STRING_TYPES = (bytes, str, *BUFFER_TYPES)
_SCALAR_TYPES = (*_STRING_TYPES, numbers.Number, np.generic, type(None))
_LIST_TYPES = frozenset([list, tuple, np.ndarray])
_COLUMN_ATTRIBUTES = ("__arrow_c_stream__", "__arrow_c_array__", "__arrow_array__", "row_splits")
_NON_NULLABLE_TYPES = (*_STRING_TYPES, *_LIST_TYPES, dict, int, np.bool)


def flatten_column(column: Any) -> FlatColumn:
    """Return `column` as a `FlatColumn`, whose values are a single container.

    For a column of structs or dicts, the values are a dict with a `FlatColumn` for each field.
    NaN is a null in a pandas column, and among strings, lists or dicts; elsewhere it is a float.
    """
    check_is_column(column)
    if type(column) is np.ndarray:
        return _flatten_array(column)
    if isinstance(column, StringList):
        return FlatColumn(len(column), column, [], [None])
    if isinstance(column, Ragged):
        values, nested_row_splits = flatten_ragged(column)
        flat = flatten_column(values)
        for row_splits in reversed(nested_row_splits):
            flat = _add_list_level(flat, row_splits)
        return flat
    if isinstance(column, np.ndarray) and np.ma.is_masked(column):
        return _flatten_objects(column.tolist(), 0)  # tolist() returns None for a masked value.
    if is_pandas(column) and column.ndim == 1 and getattr(column.dtype, "storage", "") != "pyarrow":
        return _flatten_pandas_array(getattr(column, "array", column))
    if (arrow_column := import_column(column)) is not None:
        return _reorder_tensors(arrow_column, flatten_arrow_column(arrow_column))
    if hasattr(column, "row_splits"):
        return flatten_column(_to_ragged(column))
    if is_array_like(column):
        return _flatten_array(np.asarray(import_external_array(column)))
    return _flatten_objects(to_sequence(column), 0)


def check_is_column(value: Any) -> None:
    """Reject a scalar, a mapping, a set, or another value that has no ordered rows."""
    if type(value) is np.ndarray and value.ndim:
        return
    if getattr(type(value), "ndim", None) is not None and value.ndim == 0:
        raise TypeError(f"expected a column of values, got a single {value.dtype} value")
    has_rows = (
        isinstance(value, (Iterable, ArrowColumn))
        or is_array_like(value)
        or any(hasattr(value, name) for name in _COLUMN_ATTRIBUTES)
    )
    if not has_rows or isinstance(value, (*_SCALAR_TYPES, Mapping, Set)):
        raise TypeError(f"expected a column of values, got a single {type(value).__name__}")


def unwrap_arrow_scalar(value: Any) -> Any:
    """Return a pyarrow scalar as a Python value, or a list scalar as its pyarrow array."""
    if not hasattr(value, "as_py"):
        return value
    return value.values if is_array_like(getattr(value, "values", None)) else value.as_py()


def _to_ragged(value: Any) -> Any:
    """Return a `tf.RaggedTensor` of any ragged rank as a `Ragged`, and other values unchanged."""
    if not hasattr(value, "row_splits"):
        return value
    return Ragged(_to_ragged(value.values), np.asarray(value.row_splits))


def _add_list_level(items: FlatColumn, row_splits: NDArray[np.int64]) -> FlatColumn:
    levels, validity = [row_splits, *items.levels], [None, *items.validity]
    return FlatColumn(len(row_splits) - 1, items.values, levels, validity)


def _flatten_array(array: NDArray[Any], depth: int = 0) -> FlatColumn:
    check_is_column(array)
    if array.dtype.kind in "mM":
        raise TypeError("expected numbers, strings or lists of them, got dates and times")
    if array.dtype.kind == "O" or hasattr(array.dtype, "na_object"):
        items = _flatten_objects(array.ravel().tolist(), depth)
    else:
        items = FlatColumn(array.size, array, [], [None])
    row_shape = array.shape[1:]
    levels, validity = [*row_shape, *items.levels], [None] * len(row_shape) + items.validity
    return FlatColumn(len(array), items.values, levels, validity)


def _flatten_pandas_array(array: Any) -> FlatColumn:
    is_object = array.dtype.type in (np.object_, str)
    if (
        is_object
        and (flat := flatten_builtin_column(np.ascontiguousarray(array), True)) is not None
    ):
        return flat
    is_valid = ~np.asarray(array.isna())
    if is_valid.all():
        return _flatten_array(np.asarray(import_external_array(array)))
    # Drop the nulls before the conversion, or pandas would cast integers to float64.
    return apply_validity(
        _flatten_array(np.asarray(import_external_array(array[is_valid]))), is_valid
    )


def _reorder_tensors(column: ArrowColumn, flat: FlatColumn) -> FlatColumn:
    """Reorder the values of permuted fixed-shape tensors from physical to logical order."""
    if isinstance(flat.values, dict):
        while column.format.startswith("+") and column.format != "+s":
            column = column.child(1 if column.format == "+r" else 0)
        if column.format != "+s":  # A dictionary-encoded struct.
            return flat
        fields = {
            name: _reorder_tensors(column.child(index), field)
            for index, (name, field) in enumerate(flat.values.items())
        }
        return flat._replace(values=fields)
    list_size = flat.levels[-1] if flat.levels else None
    if not isinstance(list_size, int) or not len(flat.values) or flat.validity[-1] is not None:
        return flat
    physical_order = np.arange(list_size)
    logical_order = reshape_fixed_shape_tensors(column, physical_order).ravel()
    if np.array_equal(logical_order, physical_order):
        return flat
    values = flat.values if isinstance(flat.values, (np.ndarray, list)) else StringList(flat.values)
    return flat._replace(values=np.reshape(values, (-1, list_size))[:, logical_order])


def to_sequence(items: Iterable[Any]) -> Sequence[Any]:
    """Return a list or tuple unchanged, and the items of any other iterable in a list."""
    if type(items) is list or type(items) is tuple:
        return items
    if isinstance(items, range):
        check_object_count(get_length(items))
    # An iterator may reuse one buffer for all of its items.
    return [bytes(item) if isinstance(item, BUFFER_TYPES) else item for item in items]


def normalize_item(item: Any) -> Any:
    """Return an item of a column as a list, a tuple, an array of rank 1 or more, or a scalar."""
    item = unwrap_arrow_scalar(item)
    if isinstance(item, (*_SCALAR_TYPES, Mapping, Set)) or is_message(item):
        return item
    if hasattr(item, "to_pylist"):  # The `__array__` of pyarrow and Polars converts nulls to NaN.
        return item.to_pylist()
    if hasattr(item, "to_list") or isinstance(item, (StringList, Ragged, np.ma.MaskedArray)):
        return item.to_list() if hasattr(item, "to_list") else item.tolist()
    if is_array_like(item):
        array = item if type(item) is np.ndarray else np.asarray(import_external_array(item))
        return array if array.ndim else array[()]
    return to_sequence(item) if isinstance(item, Iterable) else item


def _compute_validity(items: Sequence[Any], item_types: set[type]) -> NDArray[np.bool] | None:
    """Return the validity mask of `items`, or None if none is null."""
    nullable_types = {cls for cls in item_types if not issubclass(cls, _NON_NULLABLE_TYPES)}
    if not any(issubclass(cls, (*_STRING_TYPES, *_LIST_TYPES, Mapping)) for cls in item_types):
        nullable_types = {cls for cls in nullable_types if not issubclass(cls, (float, np.number))}
    if not nullable_types:
        return None
    flags: Iterable[bool] = map(operator.is_not_none, items)
    if nullable_types != {type(None)}:
        flags = (type(item) not in nullable_types or not is_null(item) for item in items)
    is_valid = np.frombuffer(bytes(flags), bool)
    return None if is_valid.all() else is_valid


def _flatten_objects(items: Sequence[Any], depth: int) -> FlatColumn:
    check_depth(depth)
    if (flat := flatten_builtin_column(items, False)) is not None:
        return flat
    item_types = set(map(type, items))
    if not all(
        cls in _LIST_TYPES or issubclass(cls, (*_SCALAR_TYPES, dict)) for cls in item_types
    ) or (
        np.ndarray in item_types
        and not all(item.ndim for item in items if type(item) is np.ndarray)
    ):
        items = list(map(normalize_item, items))
        item_types = set(map(type, items))
    if (is_valid := _compute_validity(items, item_types)) is not None:
        items = list(itertools.compress(items, is_valid.tobytes()))
        item_types = set(map(type, items))
    if item_types and all(issubclass(cls, Mapping) for cls in item_types):
        return apply_validity(_flatten_dicts(items, depth), is_valid)
    if not item_types & _LIST_TYPES:
        return apply_validity(FlatColumn(len(items), items, [], [None]), is_valid)
    if not item_types <= _LIST_TYPES:  # A scalar in a column of lists is a list of length 1.
        items = [item if type(item) in _LIST_TYPES else (item,) for item in items]
    lengths = np.fromiter(itertools.chain([0], map(len, items)), np.int64, len(items) + 1)
    row_splits = np.cumsum(lengths)
    check_object_count(int(row_splits[-1]))  # Lists that share sublists can expand exponentially.
    if item_types == {np.ndarray} and len({(item.dtype, item.shape[1:]) for item in items}) == 1:
        children = _flatten_array(np.concatenate(items), depth + 1)
    else:
        children = _flatten_objects(list(itertools.chain.from_iterable(items)), depth + 1)
    return apply_validity(_add_list_level(children, row_splits), is_valid)


def _flatten_dicts(items: Sequence[Mapping[Any, Any]], depth: int) -> FlatColumn:
    fields = {}
    for name, column in transpose_rows(items).columns:
        if not isinstance(name, str):
            raise TypeError(f"a field's name must be a str, got {type(name).__name__} {name!r}")
        try:
            fields[name] = _flatten_objects(column, depth + 1)
        except (InvalidArgumentError, TypeError) as error:
            raise error if depth else add_context(error, f"field {name!r}") from None
    return FlatColumn(len(items), fields, [], [None])
