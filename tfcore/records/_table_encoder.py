"""Serializes the batches of one table, and checks the rules that apply to entire columns."""

import dataclasses
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any

import numpy as np

from tfcore._codec.arrow import FlatColumn
from tfcore._codec.example_writer import ExampleBatchWriter, FeatureColumn
from tfcore._codec.string_list import StringList
from tfcore._codec.tensor import TensorCore, borrow_values
from tfcore._convert.batches import BATCH_BYTES, SliceableTable
from tfcore._convert.casts import cast_array
from tfcore._convert.columns import flatten_column
from tfcore._convert.features import convert_column_values
from tfcore._convert.row_layout import (
    count_valid_rows,
    find_value_row,
    iter_leaf_columns,
    make_row_error,
)
from tfcore._convert.tables import SplitTable
from tfcore.dtypes import DataType
from tfcore.errors import InvalidArgumentError, add_context
from tfcore.records._column_encoder import (
    StoredColumn,
    check_unique_key,
    encode_column,
    locate_value_error,
    normalize_write_spec,
)
from tfcore.records._specs import get_stored_dtype

__all__ = ["TableEncoder"]

_SAMPLE_ROWS, _MAX_BATCH_ROWS = 16, 1 << 16


@dataclasses.dataclass(slots=True)
class _ColumnState:
    """What the batches so far have established about one stored feature."""

    stored_dtype: DataType | None = None
    inner_size: int = 0
    has_fraction: bool = False
    first_rounded: tuple[int, float] | None = None  # The row index and the value.


class TableEncoder:
    """Serializes consecutive batches of one table. Call `finish` after the last.

    Error messages call a column `column_noun` and a row `row_noun`.
    """

    def __init__(
        self, features: Mapping[str, Any] | None, column_noun: str = "column", row_noun: str = "row"
    ) -> None:
        self._spec = normalize_write_spec(features)
        self._column_noun, self._row_noun = column_noun, row_noun
        self._states: dict[str, _ColumnState] = {}
        self._column_names: set[str] = set()
        self._first_row_index = 0

    def encode_tables(self, tables: Iterable[SliceableTable]) -> Generator[StringList]:
        """Yield the Examples of `tables` in non-empty batches of about `BATCH_BYTES`."""
        batch_rows = 0
        for table in tables:
            start = 0
            if not batch_rows and table.row_count:
                # Encoding the sample separately lets the entire first batch determine the dtypes.
                sample = TableEncoder(self._spec).encode_batch(table.slice_rows(0, _SAMPLE_ROWS))
                batch_rows = _compute_batch_rows(sample)
            while start < table.row_count:
                records = self.encode_batch(table.slice_rows(start, start + batch_rows))
                start, batch_rows = start + len(records), _compute_batch_rows(records)
                yield records
        if self._first_row_index:
            self.finish()

    def encode_batch(self, table: SplitTable) -> StringList:
        """Return an Example for each row of `table`."""
        writer: ExampleBatchWriter | None = None
        used_keys: set[str] = set()
        for name, column in table.columns:
            flat = self._flatten(name, column)
            writer = writer or ExampleBatchWriter(flat.row_count, self._first_row_index)
            self._add_columns(name, flat, used_keys, writer.add_column)
        records = (writer or ExampleBatchWriter(table.row_count or 0)).write_examples()
        self._first_row_index += len(records)
        return records

    def encode_feature_lists(self, lists: Iterable[tuple[str, Any]]) -> list[FeatureColumn]:
        """Return each `(name, steps)` as measured columns for a SequenceExample."""
        columns: list[FeatureColumn] = []
        used_keys: set[str] = set()

        def add_feature_list(column: FeatureColumn) -> None:
            column.measure_feature_list()
            columns.append(column)

        for name, steps in lists:
            self._add_columns(name, self._flatten(name, steps), used_keys, add_feature_list)
        return columns

    def check_spec_names(self, table: SliceableTable) -> None:
        """Reject a spec that can match no column of `table`, before any row is encoded."""
        prefixes = tuple(f"{name}/" for name, _ in table.columns)
        self._reject_unknown_names(
            name for name in self._spec if not f"{name}/".startswith(prefixes)
        )

    def finish(self) -> None:
        """Reject unused specs, and all integer-valued float64 columns that float32 has changed."""
        self._reject_unknown_names(self._spec.keys() - self._column_names)
        rounded = {
            key: state.first_rounded
            for key, state in self._states.items()
            if state.first_rounded and not state.has_fraction
        }
        if rounded:
            raise InvalidArgumentError(self._format_rounding_error(rounded))

    def _reject_unknown_names(self, names: Iterable[str]) -> None:
        if unknown := sorted(names):
            raise InvalidArgumentError(f"features must name existing columns, got {unknown}")

    def _format_rounding_error(self, rounded: Mapping[str, tuple[int, float]]) -> str:
        changes = [
            f"{self._column_noun} {key!r}: {self._row_noun} {row_index}: "
            f"float32 would change {int(value)} to {int(np.float32(value))}"
            for key, (row_index, value) in rounded.items()
        ]
        message = f"{'; '.join(changes)}. All values are integral, so they may be ids: "
        if self._row_noun != "row":
            return message + "pass integers to preserve them, or a float32 array to round them"
        message += (
            f"pass features={dict.fromkeys(rounded, 'int64')} to preserve them, "
            "or 'float32' to round them"
        )
        if any(abs(value) > 2**53 for _, value in rounded.values()):
            message += ". float64 has already rounded integers above 2**53; load those as integers"
        return message

    def _flatten(self, name: str, column: Any) -> FlatColumn:
        try:
            return flatten_column(column)
        except (InvalidArgumentError, TypeError) as error:
            raise self._add_location(error, name) from None

    def _add_location(self, error: Exception, name: str) -> Exception:
        if (row_index := vars(error).get("row_index")) is not None:
            error = add_context(error, f"{self._row_noun} {self._first_row_index + row_index}")
        return add_context(error, f"{self._column_noun} {name!r}")

    def _add_columns(
        self,
        name: str,
        flat: FlatColumn,
        used_keys: set[str],
        add_column: Callable[[FeatureColumn], None],
    ) -> None:
        """Call `add_column` with each feature that the column `name` is stored as."""
        for leaf_name, leaf in iter_leaf_columns(name, flat):
            self._column_names.add(leaf_name)
            try:
                for stored in encode_column(leaf_name, leaf, self._spec.get(leaf_name)):
                    check_unique_key(stored.key, used_keys)
                    self._add_stored_column(stored, add_column)
            except (InvalidArgumentError, TypeError) as error:
                raise self._add_location(error, leaf_name) from None

    def _add_stored_column(
        self, stored: StoredColumn, add_column: Callable[[FeatureColumn], None]
    ) -> None:
        key, flat, dtype, level, inner_size = stored
        state = self._states.get(key) or self._states.setdefault(key, _ColumnState())
        if inner_size and state.inner_size not in (0, inner_size):
            raise make_row_error(
                find_value_row(flat, 0) if len(flat.values) else 0,
                f"each inner list has {inner_size} values, but {state.inner_size} in earlier rows",
            )
        state.inner_size = inner_size or state.inner_size
        try:
            tensor = _match_stored_dtype(convert_column_values(flat.values, dtype), state, stored)
            add_column(
                column := FeatureColumn(key, tensor, level, flat.validity[0], flat.row_count)
            )
        except (InvalidArgumentError, TypeError) as error:
            raise locate_value_error(error, flat) from None
        state.has_fraction |= column.has_fraction
        if column.first_rounded and not state.first_rounded:
            index, value = column.first_rounded
            state.first_rounded = self._first_row_index + find_value_row(flat, index), value


def _match_stored_dtype(
    tensor: TensorCore | None, state: _ColumnState, stored: StoredColumn
) -> TensorCore | None:
    """Cast a batch to the dtype of earlier batches, so that one spec can parse all records."""
    if tensor is None or not tensor.size:
        if state.stored_dtype is not None:
            return convert_column_values([], state.stored_dtype)
        if tensor is None or not count_valid_rows(stored.flat):  # No feature has a kind yet.
            return tensor
    dtype = get_stored_dtype(tensor.dtype)
    state.stored_dtype = state.stored_dtype or dtype
    if dtype is state.stored_dtype:
        return tensor
    if dtype is DataType.INT64 and state.stored_dtype is DataType.FLOAT:
        floats = cast_array(tensor._view_as_array(tensor.shape), DataType.FLOAT, exact=True)
        return borrow_values(DataType.FLOAT, tensor.shape, floats, True)
    raise make_row_error(
        find_value_row(stored.flat, 0),
        f"expected {state.stored_dtype} values, as in the earlier rows, got a batch of {dtype} "
        "values; specify the column's dtype in features",
    )


def _compute_batch_rows(records: StringList) -> int:
    """Return the number of rows like `records` that serialize to about `BATCH_BYTES`."""
    return max(1, min(_MAX_BATCH_ROWS, BATCH_BYTES * len(records) // len(records.data)))
