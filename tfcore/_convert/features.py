"""Converts a value, or the values of a column, to a tensor that the Example writers accept."""

import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfcore._codec.arrow import SelectedStrings
from tfcore._codec.example_writer import WRITABLE_DTYPES
from tfcore._codec.tensor import TensorCore, borrow_flat, borrow_values
from tfcore._convert.columns import unwrap_arrow_scalar
from tfcore._convert.external_arrays import is_array_like
from tfcore._convert.to_tensor import convert_to_tensor
from tfcore.dtypes import DTYPE_INFO, DataType
from tfcore.errors import InvalidArgumentError

__all__ = ["cast_column_values", "convert_column_values", "convert_feature_value"]


def convert_feature_value(value: Any) -> TensorCore | None:
    """Return a scalar or a flat sequence as a writable tensor, or None if its kind is unknown."""
    value = unwrap_arrow_scalar(value)
    if isinstance(value, (bytearray, memoryview)):
        return convert_to_tensor(value, DataType.STRING, True)
    tensor = _infer_writable_tensor(list(value) if isinstance(value, Iterator) else value)
    if tensor is not None and len(tensor.shape) > 1:
        raise InvalidArgumentError(
            f"expected a scalar or a flat sequence, got shape {list(tensor.shape)}; "
            "flatten it, or specify a FixedLenFeature, RawFeature or TensorFeature in features"
        )
    return tensor


def cast_column_values(values: Any, dtype: DataType) -> TensorCore:
    """Return the values of a `FlatColumn` as a tensor of `dtype`."""
    if not isinstance(values, SelectedStrings):
        return convert_to_tensor(values, dtype, True)
    if dtype is DataType.STRING:
        return borrow_values(dtype, (len(values),), values)
    if len(values):
        raise TypeError(f"expected {DTYPE_INFO[dtype].name} values, got strings")
    return convert_to_tensor([], dtype, True)


def convert_column_values(values: Any, dtype: DataType | None) -> TensorCore | None:
    """Return the values of a `FlatColumn` as a writable tensor, or None if their kind is unknown.

    Floats are rounded only if `dtype` requires it, so that the writer can inspect float64 values.
    """
    if dtype is None and not isinstance(values, SelectedStrings):
        return _infer_writable_tensor(values)
    return _widen_to_writable(cast_column_values(values, dtype or DataType.STRING))


def _infer_writable_tensor(value: Any) -> TensorCore | None:
    is_nonempty_list = isinstance(value, (list, tuple)) and len(value) > 0
    if is_nonempty_list and (tensor := _try_convert_uniform_list(value)) is not None:
        return tensor
    tensor = convert_to_tensor(value, None, True)
    is_float32_array = isinstance(value, np.ndarray) and value.dtype == np.float32
    if tensor.dtype is DataType.FLOAT and not is_float32_array:
        # Inference yields float32 for Python floats, and also for an empty list.
        if not (tensor.size or is_array_like(value)):
            return None if len(tensor.shape) <= 1 else tensor
        return convert_to_tensor(value, DataType.DOUBLE, True)
    return _widen_to_writable(tensor, value if type(value) is np.ndarray else None)


def _widen_to_writable(tensor: TensorCore, source_array: Any = None) -> TensorCore:
    """Cast a dtype that the writers do not read, such as uint64 or float16, to int64 or float32.

    Casting `source_array` instead of the tensor avoids expanding a broadcast array.
    """
    if tensor.dtype in WRITABLE_DTYPES:
        return tensor
    info = DTYPE_INFO[tensor.dtype]
    if info.kind not in ("int", "uint", "float"):
        raise TypeError(f"expected integers, floats or strings, got {info.name}")
    array = tensor._view_as_array(tensor.shape) if source_array is None else source_array
    return convert_to_tensor(
        array, DataType.FLOAT if info.kind == "float" else DataType.INT64, True
    )


def _try_convert_uniform_list(values: list[Any] | tuple[Any, ...]) -> TensorCore | None:
    """Convert a list of only strings, only integers or only non-integer numbers; or return None."""
    if type(values[0]) in (bytes, str, int) and (tensor := borrow_flat(values)) is not None:
        return tensor
    value_types = set(map(type, values))
    if all(issubclass(cls, float) for cls in value_types):
        return convert_to_tensor(values, DataType.DOUBLE, True)
    # NumPy would promote uint64 mixed with a signed integer to float64.
    if all(issubclass(cls, numbers.Integral) for cls in value_types):
        return convert_to_tensor(values, DataType.INT64, True)
    # Decimal is the Number that is not a Complex. Round Decimals if any has a fractional part.
    if all(
        issubclass(cls, numbers.Number) and not issubclass(cls, numbers.Complex)
        for cls in value_types
    ):
        tensor = convert_to_tensor(values, DataType.DOUBLE, True)
        if np.modf(tensor.numpy())[0].any():
            return tensor
    return None
