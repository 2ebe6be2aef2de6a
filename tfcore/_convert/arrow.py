"""Converts an Arrow column from any library to a dense NumPy array."""

import json
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfcore._codec.arrow import ArrowColumn, flatten_arrow_column
from tfcore._codec.string_list import StringList
from tfcore.errors import InvalidArgumentError, make_element_error

__all__ = ["reshape_fixed_shape_tensors", "to_dense_array"]

_LIST_FORMATS = ("+l", "+L", "+vl", "+vL", "+w:")


def to_dense_array(column: ArrowColumn, start_index: int) -> NDArray[Any]:
    """Return `column` as an array with one dimension for each list level.

    Numeric values are a view where possible. Strings, and decimals with more digits than float64
    has, are returned in an object array. Errors number the elements from `start_index`.
    """
    if (row_index := column.find_first_null()) is not None:
        if column.format.startswith(_LIST_FORMATS):
            raise InvalidArgumentError(f"row {row_index} is null or contains a null")
        raise make_element_error(InvalidArgumentError, start_index + row_index, "is null")
    try:
        row_count, values, levels, _ = flatten_arrow_column(column)
    except TypeError as error:
        raise InvalidArgumentError(
            f"the column's type is not a TensorFlow dtype: {error}"
        ) from None
    if isinstance(values, dict):
        raise InvalidArgumentError("the column's type is not a TensorFlow dtype: it has structs")
    shape = [row_count]
    for level in levels:
        shape.append(level if isinstance(level, int) else _get_uniform_length(level, shape))
    if isinstance(values, list):
        values = np.array(values, object)
    elif not isinstance(values, np.ndarray):
        values = StringList(values).to_numpy()
    return reshape_fixed_shape_tensors(column, values.reshape(shape))


def _get_uniform_length(row_splits: NDArray[Any], outer_shape: list[int]) -> int:
    """Return the length that all lists of one level share, or raise if the level is ragged."""
    lengths = np.diff(row_splits)
    if (mismatches := lengths != lengths[:1]).any():
        flat_index = np.argmax(mismatches)
        subscripts = "".join(f"[{index}]" for index in np.unravel_index(flat_index, outer_shape))
        raise InvalidArgumentError(
            f"the values are not rectangular: item {subscripts} has length {lengths[flat_index]}, "
            f"expected {lengths[0]}"
        )
    return int(lengths[0]) if lengths.size else 0


def reshape_fixed_shape_tensors(column: ArrowColumn, array: NDArray[Any]) -> NDArray[Any]:
    """Expand the last axis of `array` if the innermost lists are `arrow.fixed_shape_tensor`s.

    That extension type stores each tensor flattened, in row-major order of its "shape". Logical
    axis i is physical axis "permutation"[i].
    """
    while (metadata := column.metadata).get(b"ARROW:extension:name") != b"arrow.fixed_shape_tensor":
        if not column.format.startswith(_LIST_FORMATS):
            return array
        column = column.child(0)
    layout_json, outer_rank = metadata.get(b"ARROW:extension:metadata", b""), array.ndim - 1
    try:
        layout = json.loads(layout_json)
        shape = layout["shape"]
        axes = layout.get("permutation") or range(len(shape))
        if math.prod(shape) == array.shape[-1] and sorted(axes) == list(range(len(shape))):
            physical = array.reshape(*array.shape[:-1], *shape)
            return physical.transpose(*range(outer_rank), *(outer_rank + axis for axis in axes))
    except KeyError, TypeError, ValueError:
        pass
    raise InvalidArgumentError(
        f"invalid arrow.fixed_shape_tensor metadata: expected a shape of {array.shape[-1]} "
        f"elements and an optional permutation of its axes, got {layout_json[:200]!r}"
    )
