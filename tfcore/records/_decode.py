"""Compiles a spec for the Cython parser, and computes decoded features from the parser's output."""

import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfcore._arrow_export import Level
from tfcore._codec.example_parser import CompiledSpec
from tfcore._codec.string_list import StringList
from tfcore.dtypes import DataType
from tfcore.errors import DecodeError
from tfcore.ragged import Ragged, split_levels
from tfcore.records._column_builder import MemoryBudget, RowError, make_row_splits
from tfcore.records._spec_base import DecodedFeature
from tfcore.records._specs import as_spec

__all__ = [
    "NullableColumn",
    "ParsePlan",
    "compile_spec",
    "decode_column",
    "decode_features",
    "decode_nullable_column",
    "decode_single_row",
    "scatter_rows",
]


_NO_DECODED_FEATURES: Mapping[str, Any] = {}


class ParsePlan(NamedTuple):
    """What the Cython parser reads for a spec, and what is decoded afterwards."""

    # By feature name. The inputs of a decoded feature are under `(name, index)`.
    compiled: dict[Hashable, CompiledSpec] | None
    # Every name of the spec, in order, if any feature is decoded; otherwise empty.
    names: tuple[str, ...] = ()
    decoded: Mapping[str, tuple[DecodedFeature, int]] = _NO_DECODED_FEATURES  # with input counts


class NullableColumn(NamedTuple):
    """A feature of a batch in Arrow's layout, without padding."""

    values: NDArray[Any] | StringList  # flat; a null row of fixed size has placeholder values
    levels: list[Level]  # outermost first
    validity: NDArray[np.bool] | None  # whether each row is non-null; None if all are
    row_count: int


def compile_spec(features: Mapping[str, Any]) -> ParsePlan:
    """Return the plan for a spec of tfcore's or TensorFlow's features."""
    try:
        compiled: dict[Any, Any] = {name: feature._compiled for name, feature in features.items()}
    except AttributeError:  # TensorFlow's features, or an invalid spec
        features = as_spec(features)
        compiled = {name: feature._compiled for name, feature in features.items()}
    if all(compiled.values()):
        # The named tuple's own constructor would add a fifth to parsing one small record.
        return tuple.__new__(ParsePlan, (compiled, (), _NO_DECODED_FEATURES))
    decoded = {}
    for name, feature in as_spec(features).items():
        if isinstance(feature, DecodedFeature) and feature._compiled is None:
            del compiled[name]
            inputs = feature._get_inputs(name)
            decoded[name] = feature, len(inputs)
            for index, (key, dtype) in enumerate(inputs):
                compiled[name, index] = _compile_input(key, dtype)
    return ParsePlan(compiled, tuple(features), decoded)


@functools.lru_cache(maxsize=4096)
def _compile_input(key: str, dtype: DataType) -> CompiledSpec:
    return CompiledSpec("ragged", dtype.numpy_dtype, key=key)


def decode_features(
    plan: ParsePlan,
    columns: dict[Any, Any],
    decode: Callable[[DecodedFeature, list[Any], MemoryBudget], Any],
    budget: MemoryBudget,
    add_record_context: Callable[[int, DecodeError], DecodeError],
) -> dict[str, Any]:
    """Return the parser's `columns`, with each decoded feature replacing its inputs."""
    if not plan.decoded:
        return columns
    for name, (feature, input_count) in plan.decoded.items():
        inputs = [columns.pop((name, index)) for index in range(input_count)]
        try:
            columns[name] = decode(feature, inputs, budget)
        except RowError as error:
            reason = f"feature {name!r}: {error.reason}"
            raise add_record_context(error.index, DecodeError(reason)) from None
    return {name: columns[name] for name in plan.names}


def decode_column(feature: DecodedFeature, inputs: list[Ragged], budget: MemoryBudget) -> Any:
    """Decode a feature, or each step of a feature list."""
    if not isinstance(inputs[0].values, Ragged):
        return feature._decode_rows(inputs, budget)
    step_splits = inputs[0].row_splits
    for other in inputs[1:]:
        if (is_different := other.row_splits != step_splits).any():
            row = is_different.argmax() - 1
            expected, actual = inputs[0].row_lengths()[row], other.row_lengths()[row]
            raise RowError(row, f"expected {expected} steps of row lengths, got {actual}")
    try:
        return Ragged(feature._decode_rows([rows.values for rows in inputs], budget), step_splits)
    except RowError as error:
        raise error.to_outer_row(step_splits, "step") from None


def decode_nullable_column(
    feature: DecodedFeature, nullable_inputs: list[Any], budget: MemoryBudget
) -> NullableColumn:
    """Decode a feature or a feature list, with a null for each record in which it is missing."""
    inputs = [
        functools.reduce(Ragged, reversed(levels), values) for values, levels, *_ in nullable_inputs
    ]
    _, _, validity, row_count = nullable_inputs[0]
    if validity is None:
        column = decode_column(feature, inputs, budget)
    else:
        validity = np.any([validity, *(rows.row_lengths() for rows in inputs)], axis=0)
        valid_splits = make_row_splits(validity)
        is_split_kept = np.append(True, validity)
        inputs = [Ragged(rows.values, rows.row_splits[is_split_kept]) for rows in inputs]
        try:
            column = decode_column(feature, inputs, budget)
        except RowError as error:
            raise error.to_outer_row(valid_splits) from None
        column = scatter_rows(column, valid_splits, None, budget)
    return NullableColumn(*split_levels(column), validity, row_count)


def scatter_rows(
    column: Any, row_splits: NDArray[np.int64], fill_value: Any, budget: MemoryBudget
) -> Any:
    """Insert a row of `fill_value`, or an empty ragged row, for each empty row of `row_splits`.

    Every other row of `row_splits` has length 1, and receives the next row of `column`. If
    `fill_value` is None, it is 0 or an empty string.
    """
    if isinstance(column, Ragged):
        return Ragged(column.values, column.row_splits[row_splits])
    rows = np.asarray(column)
    result = budget.allocate_rows(len(row_splits) - 1, rows.shape[1:], rows.dtype)
    if fill_value is None:
        fill_value = b"" if rows.dtype == object else 0
    result.fill(fill_value)
    result[row_splits[1:] != row_splits[:-1]] = rows
    return result


def decode_single_row(feature: DecodedFeature, inputs: list[Any], budget: MemoryBudget) -> Any:
    """Decode a feature of one record, whose `inputs` are flat values without row splits."""
    rows = [Ragged(values, np.array([0, len(values)])) for values in inputs]
    column = feature._decode_rows(rows, budget)
    if isinstance(column, Ragged):
        return column.values
    return column[0] if isinstance(column, StringList) or column.dtype == object else column[0, ...]
