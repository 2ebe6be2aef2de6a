"""Applies a feature spec to one column, and produces the lists that an Example stores for it."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tfcore._codec.arrow import FlatColumn
from tfcore._convert.row_layout import (
    Level,
    check_no_inner_nulls,
    compose_row_splits,
    count_valid_rows,
    find_row_index,
    find_value_row,
    get_inner_size,
    make_row_error,
    nullify_empty_rows,
)
from tfcore._convert.tables import flatten_nested_mapping
from tfcore.dtypes import DataType, as_dtype
from tfcore.errors import InvalidArgumentError, add_context
from tfcore.records._array_encoder import encode_array_rows
from tfcore.records._specs import (
    Feature,
    FixedLenFeature,
    FixedLenSequenceFeature,
    ImageFeature,
    OptionalFeature,
    RawFeature,
    TensorFeature,
    VarLenFeature,
    as_spec,
    get_stored_dtype,
)

__all__ = [
    "StoredColumn",
    "WriteSpec",
    "check_unique_key",
    "encode_column",
    "locate_value_error",
    "normalize_write_spec",
]

type WriteSpec = dict[str, Feature | DataType]  # A bare dtype casts a column of any shape.


class StoredColumn(NamedTuple):
    """The list that each valid row of `flat` stores under `key`, before the cast to `dtype`."""

    key: str
    flat: FlatColumn
    dtype: DataType | None
    level: Level  # Partitions `flat.values` among the valid rows.
    inner_size: int = 0  # The value count of each item of a row, or 0 if unknown or unconstrained.


def normalize_write_spec(features: Mapping[str, Any] | None) -> WriteSpec:
    """Return the `features` argument of a writer as a flat dict of tfcore's specs and dtypes."""
    if features is not None and not isinstance(features, Mapping):
        raise TypeError(f"features must map names to specs, got {type(features).__name__}")
    spec: WriteSpec = {}
    for name, feature in flatten_nested_mapping(features or {}):
        is_dtype = isinstance(feature, (str, type, DataType, np.dtype))
        if not is_dtype and not hasattr(feature, "as_datatype_enum"):
            spec |= as_spec({name: feature})
            continue
        try:
            spec[name] = dtype = as_dtype(feature)
            get_stored_dtype(dtype)
        except (InvalidArgumentError, TypeError) as error:
            raise add_context(error, f"feature {name!r}") from None
    return spec


def check_unique_key(key: str, used_keys: set[str]) -> None:
    """Add `key` to `used_keys`, or raise if another column already uses it."""
    if key in used_keys:
        raise InvalidArgumentError(f"feature names must be unique, got {key!r} twice")
    used_keys.add(key)


def locate_value_error(error: Exception, flat: FlatColumn) -> Exception:
    """Convert an error about an element of `flat.values` to an error about its row."""
    if "index" not in (attributes := vars(error)):
        return error
    row_index = find_value_row(flat, attributes["index"])
    return make_row_error(row_index, f"a value {attributes['detail']}", type(error))


def encode_column(
    name: str, flat: FlatColumn, feature: Feature | DataType | None
) -> list[StoredColumn]:
    """Check `flat` against `feature`, and return the lists to store. Raises row errors."""
    if isinstance(feature, OptionalFeature):  # A parsed batch represents nulls as empty rows.
        flat = nullify_empty_rows(flat)
    check_no_inner_nulls(flat)
    if isinstance(feature, (RawFeature, TensorFeature)):
        try:
            return [StoredColumn(name, encode_array_rows(flat, feature), DataType.STRING, 1)]
        except (InvalidArgumentError, TypeError) as error:
            raise locate_value_error(error, flat) from None
    if isinstance(feature, ImageFeature):
        if isinstance(flat.values, np.ndarray) and flat.values.dtype.kind in "biuf":
            raise TypeError(
                "an ImageFeature needs encoded images, such as PNG or JPEG bytes, got an array of "
                f"{flat.values.dtype}; use a RawFeature to store pixels"
            )
        feature = FixedLenFeature([], DataType.STRING)
    if isinstance(feature, VarLenFeature):
        name = name if feature.value_key is None else feature.value_key
        if feature.partitions and len(flat.levels) > 1:
            return list(_encode_partitions(name, flat, feature))
    inner_size = get_inner_size(flat)
    level = flat.levels[0] if flat.levels else 1
    level = level if inner_size == 1 else level * inner_size
    if feature is not None and not isinstance(feature, DataType):
        _check_value_counts(flat, level, feature)
    dtype = feature if feature is None or isinstance(feature, DataType) else feature.dtype
    return [StoredColumn(name, flat, dtype, level, inner_size if len(flat.levels) > 1 else 0)]


def _check_value_counts(flat: FlatColumn, level: Level, feature: Feature) -> None:
    """Reject a valid row whose value count `feature` would reject when parsing."""
    counts = (
        np.full(min(count_valid_rows(flat), 1), level) if isinstance(level, int) else np.diff(level)
    )
    size = math.prod(getattr(feature, "shape", ()))
    if isinstance(feature, FixedLenFeature):
        is_invalid, expected = counts != size, str(size)
    elif isinstance(feature, (FixedLenSequenceFeature, VarLenFeature)):
        is_invalid, expected = counts % size != 0, f"a multiple of {size}"
    else:
        is_invalid, expected = counts > 1, "at most 1"
    if is_invalid.any():
        index = int(np.argmax(is_invalid))
        message = f"expected {expected} values for {feature}, got {counts[index]}"
        raise make_row_error(find_row_index(flat, 0, index), message)


def _encode_partitions(
    key: str, flat: FlatColumn, feature: VarLenFeature
) -> Iterator[StoredColumn]:
    """Yield the list lengths of each named partition, and then the values."""
    valid_count, levels = count_valid_rows(flat), list(flat.levels)
    if not len(flat.values):  # Empty Python lists omit the levels below them.
        levels += [0] * (1 + len(feature.partitions) - len(levels))
    if len(levels) <= len(feature.partitions):
        raise InvalidArgumentError(
            f"expected {1 + len(feature.partitions)} levels of lists for {feature}, "
            f"got {len(levels)}"
        )
    for depth, partition in enumerate(feature.partitions, 1):
        row_splits = compose_row_splits(levels[:depth], valid_count)
        lengths = np.diff(compose_row_splits([levels[depth]], int(row_splits[-1])))
        if isinstance(partition, str):
            lists = FlatColumn(flat.row_count, lengths, [row_splits], [flat.validity[0], None])
            yield StoredColumn(partition, lists, DataType.INT64, row_splits)
        elif (mismatches := lengths != partition).any():
            index = int(np.argmax(mismatches))
            raise make_row_error(
                find_row_index(flat, depth, index),
                f"expected inner lists of length {partition} for {feature}, got {lengths[index]}",
            )
    element_size = get_inner_size(flat, 1 + len(feature.partitions))
    if len(flat.values) and element_size != math.prod(feature.shape):
        raise InvalidArgumentError(
            f"expected elements of {math.prod(feature.shape)} values for {feature}, "
            f"got {element_size}"
        )
    yield StoredColumn(key, flat, feature.dtype, compose_row_splits(levels, valid_count))
