"""Splits a table from any library into columns, so that each column retains its own dtype."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfcore._codec.arrow import has_class_attribute, import_column
from tfcore.errors import InvalidArgumentError

__all__ = [
    "SplitTable",
    "check_depth",
    "flatten_nested_mapping",
    "is_pandas",
    "is_uniform_numeric_frame",
    "split_feature_table",
    "split_frame",
    "split_table",
    "transpose_rows",
]

_MAX_DEPTH = 64


class SplitTable(NamedTuple):
    """The `(name, column)` pairs of a table. Names may be duplicated, and need not be strings."""

    columns: list[tuple[Any, Any]]
    row_count: int | None  # None for a mapping, whose column lengths have not been checked.


def is_pandas(value: object) -> bool:
    """Return whether `value` is a pandas DataFrame, Series, Index or extension array."""
    return has_class_attribute(type(value), "isna")


def is_uniform_numeric_frame(value: Any) -> bool:
    """Return whether `value` is a pandas DataFrame whose columns share one numeric NumPy dtype."""
    if not is_pandas(value) or value.ndim != 2 or len(dtypes := set(value.dtypes.tolist())) != 1:
        return False
    return isinstance(dtype := dtypes.pop(), np.dtype) and dtype.kind in "biufc"


def _get_named_index_levels(table: Any) -> list[tuple[Any, Any]]:
    """Return the `(name, values)` of each named pandas index level that is not also a column."""
    names = table.index.names if is_pandas(table) else ()
    return [
        (name, table.index.get_level_values(level))
        for level, name in enumerate(names)
        if name is not None and name not in table.columns
    ]


def split_frame(value: Any) -> SplitTable | None:
    """Return the native columns of a pandas, Polars or pyarrow table, or None for other values."""
    value_type = type(value)  # Inspect the type: pandas exposes column labels as attributes.
    if is_pandas(value):
        return SplitTable(list(value.items()), len(value)) if value.ndim == 2 else None
    if has_class_attribute(value_type, "get_columns"):
        return SplitTable([(column.name, column) for column in value.get_columns()], len(value))
    if has_class_attribute(value_type, "column_names") and has_class_attribute(
        value_type, "columns"
    ):
        return SplitTable(list(zip(value.column_names, value.columns, strict=True)), value.num_rows)
    return None


def split_table(value: Any) -> SplitTable | None:
    """Return the columns of a mapping, a data frame or an Arrow struct, or None for other values.

    An Arrow array or stream is split into `ArrowColumn`s, which consumes the entire stream.
    """
    if isinstance(value, Mapping):
        return SplitTable(list(value.items()), None)
    if (table := split_frame(value)) is not None:
        return table
    column = import_column(value)
    if column is None or column.format != "+s":
        return None
    return SplitTable([(field.name, field) for field in column.fields()], len(column))


def split_feature_table(value: Any) -> SplitTable | None:
    """Like `split_table`, but include a named pandas index, and flatten nested mappings."""
    if isinstance(value, Mapping):
        return SplitTable(list(flatten_nested_mapping(value)), None)
    if (table := split_table(value)) is None:
        return None
    return table._replace(columns=_get_named_index_levels(value) + table.columns)


def transpose_rows(rows: Sequence[Mapping[Any, Any]]) -> SplitTable:
    """Return row dicts as columns of lists, with None where a row is missing a key."""
    names = dict.fromkeys(itertools.chain.from_iterable(rows))
    return SplitTable([(name, [row.get(name) for row in rows]) for name in names], len(rows))


def check_depth(depth: int) -> None:
    """Reject lists or dicts that are nested too deeply, such as those that contain themselves."""
    if depth > _MAX_DEPTH:
        raise InvalidArgumentError(f"the nesting depth exceeds the maximum of {_MAX_DEPTH}")


def flatten_nested_mapping(
    mapping: Mapping[Any, Any], prefix: str = "", depth: int = 0
) -> Iterator[tuple[str, Any]]:
    """Yield the leaves of nested mappings, with their keys joined by "/"."""
    check_depth(depth)
    for key, value in mapping.items():
        if not isinstance(key, str):
            raise TypeError(f"a feature's name must be a str, got {type(key).__name__} {key!r}")
        if isinstance(value, Mapping):
            yield from flatten_nested_mapping(value, f"{prefix}{key}/", depth + 1)
        else:
            yield prefix + key, value
