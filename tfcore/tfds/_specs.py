"""Converts the leaves of a TFDS feature tree to feature specs."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfcore.dtypes import DataType, get_dtype_info
from tfcore.errors import InvalidArgumentError
from tfcore.ragged import Ragged
from tfcore.records._column_builder import MemoryBudget, RowError, Shape, make_object_array
from tfcore.records._decode import scatter_rows
from tfcore.records._images import decode_images
from tfcore.records._partitions import check_row_lengths, partition_rows, reshape_elements
from tfcore.records._spec_base import (
    DecodedFeature,
    FeatureSpec,
    validate_list_dtype,
    validate_partial_shape,
)
from tfcore.records._specs import FixedLenFeature, ImageFeature, RawFeature, VarLenFeature
from tfcore.records._tensors import decode_raw
from tfcore.tfds._features import Encoding, Leaf

__all__ = ["make_leaf_spec"]


def make_leaf_spec(leaf: Leaf) -> FeatureSpec:
    """Return the spec that parses `leaf`. Raises `InvalidArgumentError` if none can."""
    full_shape = validate_partial_shape(leaf.lengths + leaf.shape)
    if leaf.encoding == "image":
        ImageFeature(leaf.shape, leaf.dtype)
    elif leaf.encoding != "none":
        RawFeature([], leaf.dtype)
    else:
        validate_list_dtype(leaf.dtype)
        is_nested = len(leaf.lengths) > 1
        if None in leaf.shape if is_nested else full_shape.count(None) > 1:
            raise InvalidArgumentError(
                f"shape {list(full_shape)} has an unknown size that TFDS does not store unless "
                "the tensor has an encoding"
            )
        # The Cython parser handles the most common leaves alone.
        if not is_nested and leaf.dtype is not DataType.UINT64:
            if None not in full_shape:
                default = _get_fill_value(leaf.dtype) if leaf.is_optional else None
                return FixedLenFeature(full_shape, leaf.dtype, default)
            if full_shape == (None,):
                return VarLenFeature(leaf.dtype)
    return TfdsFeature(leaf.shape, leaf.dtype, leaf.encoding, leaf.lengths, leaf.is_optional)


def _get_fill_value(dtype: DataType) -> Any:
    """Return the value that TFDS's `as_dataset` uses for an absent optional feature."""
    match get_dtype_info(dtype).kind, dtype.numpy_dtype:
        case "string", _:
            return b""
        case "int", numpy_dtype:
            return np.iinfo(numpy_dtype).min
        case "float", np.float64:
            return -math.inf  # TFDS rounds the minimum to the stored float32
        case "float", numpy_dtype if numpy_dtype.kind == "f":
            return np.finfo(numpy_dtype).min.item()
        case _, numpy_dtype:
            return np.zeros((), numpy_dtype).item()


@dataclasses.dataclass(frozen=True, repr=False)
class TfdsFeature(DecodedFeature):
    """Elements of one shape and encoding, inside any number of sequences, as TFDS stores them."""

    shape: Shape  # of one element
    dtype: DataType
    encoding: Encoding
    lengths: Shape = ()  # of each enclosing sequence, outermost first
    is_optional: bool = False

    @property
    def _has_array_rows(self) -> bool:
        if self.encoding == "none":
            return len(self.lengths) < 2 and None in (self.lengths + self.shape)[1:]
        return None in self.shape[self.encoding != "image" :]

    @property
    def _stores_shapes(self) -> bool:
        return self.encoding in ("bytes", "zlib") and self.shape.count(None) > 1

    def _get_inputs(self, name: str) -> Sequence[tuple[str, DataType]]:
        dtype = self.dtype if self.encoding == "none" else DataType.STRING
        key = f"{name}/value" if self._stores_shapes else name
        suffix = "/ragged_flat_values" if len(self.lengths) > 1 else ""
        inputs = [(key + suffix, DataType.INT64 if dtype is DataType.UINT64 else dtype)]
        inputs += [(f"{key}/{length_key}", DataType.INT64) for length_key in self._length_keys]
        return inputs + [(f"{name}/shape{suffix}", DataType.INT64)] * self._stores_shapes

    @property
    def _length_keys(self) -> list[str]:
        return [f"ragged_row_lengths_{level}" for level in range(len(self.lengths) - 1)]

    def _decode_rows(self, inputs: Sequence[Ragged], budget: MemoryBudget) -> Any:
        rows, lengths, shape = inputs[0], self.lengths, self.shape
        if self.encoding != "none":
            rows = self._decode_elements(inputs, budget)
        else:
            if self.dtype is DataType.UINT64:  # stored with the same bits as int64
                rows = Ragged(rows.values.view(np.uint64), rows.row_splits)
            if len(lengths) < 2:  # a single sequence is stored exactly as an extra axis is
                lengths, shape = (), lengths + shape
            if None in shape:
                return _reshape_unknown_size(rows, shape, budget)
            rows = reshape_elements(rows, shape, budget)  # type: ignore[arg-type]
        if len(lengths) > 1:
            return partition_rows(rows, list(zip(self._length_keys, inputs[1:], strict=False)))
        if lengths:
            return _stack_fixed_length(rows, lengths[0])
        if self.is_optional and rows.row_lengths().max(initial=0) <= 1:
            return self._fill_absent_rows(rows, budget)
        check_row_lengths(rows, 1, "element")
        return rows.values

    def _decode_elements(self, inputs: Sequence[Ragged], budget: MemoryBudget) -> Ragged:
        """Decode each string of each row."""
        strings, row_splits = inputs[0]
        shapes = None
        if self._stores_shapes:
            shapes, shape_splits = reshape_elements(inputs[-1], (len(self.shape),), budget)
            if (is_different := shape_splits != row_splits).any():
                row = is_different.argmax() - 1
                expected, actual = np.diff(row_splits)[row], np.diff(shape_splits)[row]
                raise RowError(row, f"expected {expected} stored shapes, got {actual}")
        try:
            if self.encoding == "image":
                values = decode_images(strings, self.shape, self.dtype.numpy_dtype, budget)
            else:
                is_compressed = self.encoding == "zlib"
                values = decode_raw(strings, self.shape, self.dtype, is_compressed, budget, shapes)
        except RowError as error:
            raise error.to_outer_row(row_splits, "element" if self.lengths else "") from None
        return Ragged(values, row_splits)

    def _fill_absent_rows(self, rows: Ragged, budget: MemoryBudget) -> Any:
        fill_value = _get_fill_value(self.dtype)
        if self._has_array_rows:
            fill_value = np.empty([size or 0 for size in self.shape], self.dtype.numpy_dtype)
        return scatter_rows(rows.values, rows.row_splits, fill_value, budget)


def _reshape_unknown_size(rows: Ragged, shape: Shape, budget: MemoryBudget) -> Any:
    """Reshape each row of flat values to `shape`, which has exactly one unknown size."""
    known_sizes = tuple(size for size in shape if size is not None)
    if shape[0] is None:
        return reshape_elements(rows, known_sizes, budget)
    values, row_splits = reshape_elements(rows, (math.prod(known_sizes),), budget)
    arrays = np.split(values, row_splits[1:-1]) if rows.nrows() else []
    return make_object_array(
        [array.reshape([size or len(array) for size in shape]) for array in arrays]
    )


def _stack_fixed_length(rows: Ragged, length: int | None) -> Any:
    """Return `rows` as one array `[batch, length, ...]` if its shape allows, or else unchanged."""
    if length is None:
        return rows
    check_row_lengths(rows, length, "element")
    if isinstance(rows.values, Ragged):
        return rows
    return rows.values.reshape(rows.nrows(), length, *rows.values.shape[1:])
