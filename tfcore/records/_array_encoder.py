"""Encodes each row of a column as one string, for `RawFeature` and `TensorFeature`."""

import itertools
import math

import numpy as np
from numpy.typing import NDArray

from tfcore._codec.arrow import FlatColumn
from tfcore._codec.string_list import StringList
from tfcore._convert.features import cast_column_values
from tfcore._convert.row_layout import (
    compose_row_splits,
    compute_row_shapes,
    find_row_index,
    make_row_error,
)
from tfcore.dtypes import DataType
from tfcore.records._specs import RawFeature, TensorFeature
from tfcore.serialization import serialize_tensor

__all__ = ["encode_array_rows"]


def encode_array_rows(flat: FlatColumn, feature: RawFeature | TensorFeature) -> FlatColumn:
    """Return a string column in which each valid row of `flat` is encoded as `feature` requires."""
    tensor = cast_column_values(flat.values, feature.dtype)
    if feature.dtype is DataType.STRING:
        values = tensor.strings.to_numpy()
    else:
        array = tensor._view_as_array(tensor.shape)
        values = np.ascontiguousarray(array, feature.dtype.numpy_dtype).reshape(-1)
    shapes = compute_row_shapes(flat)
    row_splits = compose_row_splits(flat.levels, len(shapes))
    shapes = _resolve_shapes(flat, shapes, np.diff(row_splits), feature)
    strings: StringList | list[bytes]
    if isinstance(feature, TensorFeature):
        ranges = itertools.pairwise(row_splits.tolist())
        strings = [
            serialize_tensor(values[start:stop].reshape(shape), feature.dtype)
            for (start, stop), shape in zip(ranges, shapes.tolist(), strict=True)
        ]
    else:
        data = values.view(np.uint8).data
        strings = StringList.from_buffers(row_splits * values.itemsize, data, copy=False)
        if feature.compression:
            from zlib_ng import zlib_ng

            strings = list(map(zlib_ng.compress, strings))
    return FlatColumn(flat.row_count, strings or StringList(), [], flat.validity[:1])


def _resolve_shapes(
    flat: FlatColumn,
    shapes: NDArray[np.int64],
    value_counts: NDArray[np.int64],
    feature: RawFeature | TensorFeature,
) -> NDArray[np.int64]:
    """Check each row's shape against the spec, and return the fully defined shapes."""
    expected = np.array([-1 if size is None else size for size in feature.shape], np.int64)
    rank, missing_rank = shapes.shape[1], len(expected) - shapes.shape[1]
    if missing_rank and rank <= 1 and feature.shape.count(None) <= 1:  # Reshape flat rows.
        known_size = math.prod(size for size in feature.shape if size is not None)
        resolved = np.where(expected < 0, (value_counts // known_size)[:, None], expected)
        is_valid = resolved.prod(1) == value_counts
    elif missing_rank >= 0:  # An empty list omits the sizes below it.
        resolved = np.pad(shapes, [(0, 0), (0, missing_rank)], constant_values=-1)
        resolved = np.where(resolved < 0, np.maximum(expected, 0), resolved)
        is_valid = ((resolved == expected) | (expected < 0)).all(1)
        is_valid &= (value_counts == 0) | (missing_rank == 0)
    else:
        resolved, is_valid = shapes, np.zeros(len(shapes), bool)
    if not is_valid.all():
        index = int(np.argmin(is_valid))
        actual = [size for size in shapes[index].tolist() if size >= 0]
        message = f"expected shape {list(feature.shape)} for {feature}, got {actual}"
        raise make_row_error(find_row_index(flat, 0, index), message)
    return resolved
