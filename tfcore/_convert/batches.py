"""Splits tables, Arrow streams and iterables of rows into batches of bounded size."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tfcore._codec.arrow import ArrowColumn, ArrowStreamReader, import_column
from tfcore._convert.columns import check_is_column, normalize_item, to_sequence
from tfcore._convert.external_arrays import is_array_like
from tfcore._convert.nested_lists import BUFFER_TYPES, get_length
from tfcore._convert.tables import (
    SplitTable,
    check_depth,
    is_pandas,
    split_feature_table,
    split_frame,
    transpose_rows,
)
from tfcore.errors import InvalidArgumentError, add_context
from tfcore.protos._interop import is_message
from tfcore.ragged import Ragged

__all__ = ["BATCH_BYTES", "SliceableTable", "is_in_memory_table", "iter_tables"]

BATCH_BYTES = 1 << 23
_OBJECT_BYTES = 32  # The estimated size of a Python number and the reference to it.
_NUMBER_TYPES = frozenset([bool, int, float, type(None)])


class SliceableTable:
    """A table with a known row count, whose row ranges can be taken without copying."""

    def __init__(self, table: SplitTable) -> None:
        self.columns: list[tuple[Any, Any]] = []
        row_count = table.row_count
        for name, column in table.columns:
            try:
                column = _make_sliceable(column)
                length = column.nrows() if hasattr(column, "row_splits") else get_length(column)
                if row_count not in (None, length):
                    raise InvalidArgumentError(f"expected {row_count} rows, got {length}")
            except (InvalidArgumentError, TypeError) as error:
                raise add_context(error, f"column {name!r}") from None
            self.columns.append((name, column))
            row_count = int(length)
        self.row_count = row_count or 0

    def slice_rows(self, start: int, stop: int) -> SplitTable:
        """Return the rows from `start` to `stop`, or to the end of the table."""
        stop = min(stop, self.row_count)
        if stop - start == self.row_count:
            return SplitTable(self.columns, self.row_count)
        columns = [(name, _slice_column(column, start, stop)) for name, column in self.columns]
        return SplitTable(columns, stop - start)


def _make_sliceable(column: Any) -> Any:
    check_is_column(column)
    if isinstance(column, (ArrowColumn, range)) or hasattr(column, "row_splits"):
        return column
    if is_array_like(column) and hasattr(column, "__getitem__"):
        return column
    if (arrow_column := import_column(column)) is not None:
        return arrow_column
    return np.asarray(normalize_item(column)) if is_array_like(column) else to_sequence(column)


def _slice_column(column: Any, start: int, stop: int) -> Any:
    if isinstance(column, ArrowColumn):
        return column.slice_rows(start, stop)
    if isinstance(column, Ragged):
        row_splits = np.asarray(column.row_splits[start : stop + 1])
        values = _slice_column(column.values, int(row_splits[0]), int(row_splits[-1]))
        return Ragged(values, row_splits - row_splits[0])
    return (column.iloc if is_pandas(column) and hasattr(column, "iloc") else column)[start:stop]


def is_in_memory_table(data: Any) -> bool:
    """Return whether `data` is a single table, as opposed to a stream or an iterable."""
    if isinstance(data, Mapping) or hasattr(data, "__arrow_c_array__"):
        return True
    return split_frame(data) is not None


def iter_tables(data: Any) -> Iterator[SliceableTable]:
    """Yield the tables of a table, an Arrow stream, or an iterable of tables or row dicts.

    Consecutive row dicts are collected into tables of about `BATCH_BYTES`.
    """
    if is_in_memory_table(data) or hasattr(data, "__arrow_c_stream__"):
        yield from _iter_stream(data, "data")
    elif isinstance(data, Iterable) and not isinstance(data, (str, bytes, *BUFFER_TYPES)):
        for is_row, items in itertools.groupby(data, lambda item: isinstance(item, Mapping)):
            if is_row:
                yield from _collect_rows(items)
                continue
            for item in items:
                yield from _iter_stream(item, "each item of data")
    else:
        raise TypeError(
            "data must be a table, an Arrow stream, or an iterable of tables or row dicts, "
            f"got {type(data).__name__}"
        )


def _iter_stream(source: Any, description: str) -> Iterator[SliceableTable]:
    is_stream = hasattr(source, "__arrow_c_stream__") and not is_in_memory_table(source)
    for batch in ArrowStreamReader(source.__arrow_c_stream__()) if is_stream else [source]:
        if (table := split_feature_table(batch)) is None:
            raise TypeError(f"{description} must be a table or a dict, got {type(source).__name__}")
        yield SliceableTable(table)


def _collect_rows(rows: Iterable[Mapping[str, Any]]) -> Iterator[SliceableTable]:
    batch, batch_bytes = [], 0
    for row in rows:
        snapshot, row_bytes = _snapshot_value(row, 0)
        batch.append(snapshot)
        if (batch_bytes := batch_bytes + row_bytes) >= BATCH_BYTES:
            yield SliceableTable(transpose_rows(batch))
            batch, batch_bytes = [], 0
    if batch:
        yield SliceableTable(transpose_rows(batch))


def _snapshot_value(value: Any, depth: int) -> tuple[Any, int]:
    """Return a deep copy of a row or of one of its values, and its estimated size in bytes.

    The copy is necessary because a generator may reuse one dict, list or array for every row.
    """
    check_depth(depth)
    if type(value) not in (dict, list, np.ndarray):
        value = value.SerializeToString() if is_message(value) else normalize_item(value)
    if isinstance(value, np.ndarray) and value.dtype.kind not in "OT":
        return value.copy(), 4 * _OBJECT_BYTES + value.nbytes
    if isinstance(value, (bytes, str, *BUFFER_TYPES)):
        string = bytes(value) if isinstance(value, BUFFER_TYPES) else value
        return string, _OBJECT_BYTES + len(string)
    if isinstance(value, np.ndarray):
        return _snapshot_value(value.tolist(), depth)
    if not isinstance(value, (Mapping, list, tuple)):
        return value, _OBJECT_BYTES
    copy: Any = dict(value) if isinstance(value, Mapping) else list(value)
    size = (2 + len(copy)) * _OBJECT_BYTES
    if type(copy) is list and copy and type(copy[0]) in (int, float):
        return copy, size
    for key, item in copy.items() if type(copy) is dict else enumerate(copy):
        if type(item) is bytes or type(item) is str:
            size += len(item)
        elif type(item) not in _NUMBER_TYPES:
            copy[key], item_size = _snapshot_value(item, depth + 1)
            size += item_size
    return copy, size
