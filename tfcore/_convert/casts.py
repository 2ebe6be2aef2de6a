"""Casts numbers to a dtype, and rejects values that are out of range for it.

The only permitted loss is rounding to a float dtype. An `exact` cast, which is used when the dtype
was inferred, must not round integers either. `start_index` is the index that error messages report
for the first element.
"""

import cmath
import functools
import importlib
import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfcore._codec.tensor import pack_numbers
from tfcore.dtypes import DTYPE_INFO, DataType, as_dtype
from tfcore.errors import InvalidArgumentError, make_element_error

__all__ = ["cast_array", "cast_into", "cast_numbers", "get_dtype_category"]

_CATEGORY_BY_NUMPY_KIND = {"b": "bool", "i": "int", "u": "uint", "f": "float", "c": "complex"}
_INTEGRAL_CATEGORIES = ("bool", "int", "uint")
_INT64, _FLOAT64 = np.dtype(np.int64), np.dtype(np.float64)
_BLOCK_ELEMENTS = 2**17  # A block stays in the CPU cache between its range check and its cast.


def _is_numpy_numeric(dtype: np.dtype[Any]) -> bool:
    """Check the module too, because third-party dtypes reuse NumPy's `kind` codes."""
    return dtype.kind in _CATEGORY_BY_NUMPY_KIND and dtype.type.__module__ == "numpy"


def get_dtype_category(dtype: np.dtype[Any]) -> str:
    """Return the category of a NumPy dtype, such as "int" or "float", as in `DTYPE_INFO`."""
    if _is_numpy_numeric(dtype):
        return _CATEGORY_BY_NUMPY_KIND[dtype.kind]
    return DTYPE_INFO[as_dtype(dtype)].kind


@functools.cache
def _get_integer_range(dtype: DataType) -> tuple[int, int]:
    """Return the inclusive lower bound and the exclusive upper bound of an integer dtype."""
    info = DTYPE_INFO[dtype]
    value_count = 2 if info.kind == "bool" else 2**info.bits
    return (-value_count // 2, value_count // 2) if info.kind == "int" else (0, value_count)


@functools.cache
def _get_float_limits(dtype: DataType) -> tuple[float, float]:
    """Return the maximum finite value, and the threshold from which rounding overflows."""
    module = importlib.import_module(DTYPE_INFO[dtype].array.partition(".")[0])
    info = module.finfo(dtype.numpy_dtype)
    maximum = float(info.max)
    return maximum, maximum + float(info.eps) * 2.0 ** (info.maxexp - 2)


def _make_range_error(value: object, index: int, dtype: DataType) -> Exception:
    info = DTYPE_INFO[dtype]
    if isinstance(value, int) and value.bit_length() > 200:
        value = f"an integer of {value.bit_length()} bits"
    if info.kind in _INTEGRAL_CATEGORIES:
        low, high = _get_integer_range(dtype)
        expected = f"an integer in [{low}, {high - 1}]"
    else:
        maximum, _ = _get_float_limits(dtype)
        noun = "components" if info.kind == "complex" else "a real number"
        expected = f"{noun} in [{-maximum:g}, {maximum:g}]"
    detail = f"is out of range for {info.name}: expected {expected}, got {value!s}"
    return make_element_error(InvalidArgumentError, index, detail)


def _make_precision_error(value: object, index: int, dtype: DataType) -> Exception:
    detail = (
        f"({value!s}) has no exact {DTYPE_INFO[dtype].name} representation; "
        "specify an integer dtype to preserve it, or a float dtype to round it"
    )
    return make_element_error(InvalidArgumentError, index, detail)


def _reject_out_of_range(
    array: NDArray[Any], is_out_of_range: Any, dtype: DataType, start_index: int
) -> None:
    if is_out_of_range.any():
        index = int(np.argmax(is_out_of_range))
        raise _make_range_error(array.flat[index], start_index + index, dtype)


def _check_integer_range(array: NDArray[Any], dtype: DataType, start_index: int) -> None:
    low, high = _get_integer_range(dtype)
    if array.dtype.kind == "f":  # The bounds are powers of two, so float comparisons are exact.
        is_in_range = (array >= np.float64(low)) & (array < np.float64(high))
        _reject_out_of_range(array, ~is_in_range | (array != np.trunc(array)), dtype, start_index)
    elif not low <= int(array.min()) <= int(array.max()) < high:
        _reject_out_of_range(array, (array < low) | (array >= high), dtype, start_index)


def _check_float_range(array: NDArray[Any], dtype: DataType, start_index: int) -> None:
    maximum, overflow_threshold = _get_float_limits(dtype)
    if -maximum <= float(array.min()) and float(array.max()) <= maximum:
        return
    # Some float8 and float4 dtypes have no infinity or NaN, and map those to other values.
    with np.errstate(all="ignore"):
        result = array.astype(dtype.numpy_dtype).astype(np.complex128).real
    widened = array.astype(np.promote_types(array.dtype, np.float64))
    is_preserved = (result == widened) | (np.isnan(result) & np.isnan(widened))
    is_in_range = np.isfinite(result) & (np.abs(widened) < overflow_threshold)
    _reject_out_of_range(array, ~(is_preserved | is_in_range), dtype, start_index)


def _check_array_not_rounded(
    integers: NDArray[Any], result: NDArray[Any], dtype: DataType, start_index: int
) -> None:
    """Raise if casting `integers` to a float dtype, which produced `result`, rounded any."""
    floats = result.real.astype(np.float64)
    is_rounded = floats != integers  # NumPy compares as float64, which is exact below 2**53.
    if integers.dtype.itemsize == 8 and np.abs(floats).max() >= 2**53:
        # float() rounds the dtype's maximum up to a power of two, which is out of range.
        overflows = floats >= float(np.iinfo(integers.dtype).max)
        is_rounded |= overflows | (
            np.where(overflows, 0, floats).astype(integers.dtype) != integers
        )
    if is_rounded.any():
        index = int(np.argmax(is_rounded))
        raise _make_precision_error(integers.flat[index], start_index + index, dtype)


def _cast_array_block(
    output: NDArray[Any], array: NDArray[Any], dtype: DataType, start_index: int, exact: bool
) -> None:
    source_category, target_category = get_dtype_category(array.dtype), DTYPE_INFO[dtype].kind
    is_integral_target = target_category in _INTEGRAL_CATEGORIES
    if not _is_numpy_numeric(array.dtype):
        array = array.astype(np.float32 if source_category == "float" else np.int8)
    if source_category == "complex" and target_category != "complex":
        _reject_out_of_range(array, array.imag != 0, dtype, start_index)
        array = array.real
    if array.size and source_category != "bool":
        if is_integral_target:
            _check_integer_range(array, dtype, start_index)
        elif not np.can_cast(array.dtype, output.dtype) or output.itemsize < 4:
            for component in (array.real, array.imag) if array.dtype.kind == "c" else (array,):
                _check_float_range(component, dtype, start_index)
    with np.errstate(all="ignore"):
        np.copyto(output, array, "unsafe")
    if exact and array.size and source_category in ("int", "uint") and not is_integral_target:
        _check_array_not_rounded(array, output, dtype, start_index)


def cast_into(
    output: NDArray[Any],
    array: NDArray[Any],
    dtype: DataType,
    start_index: int = 0,
    exact: bool = False,
) -> None:
    """Cast `array` into `output`, a C-contiguous array of `dtype` with the same shape."""
    if array.size <= _BLOCK_ELEMENTS:
        _cast_array_block(output, array, dtype, start_index, exact)
        return
    remaining = output.reshape(-1)
    blocks: Any = np.nditer(
        array, ["buffered", "external_loop"], order="C", buffersize=_BLOCK_ELEMENTS
    )
    for block in blocks:
        _cast_array_block(remaining[: block.size], block, dtype, start_index, exact)
        remaining, start_index = remaining[block.size :], start_index + block.size


def cast_array(
    array: NDArray[Any], dtype: DataType, start_index: int = 0, exact: bool = False
) -> NDArray[Any]:
    """Return `array` as a new C-contiguous array of `dtype`."""
    output = np.empty(array.shape, dtype.numpy_dtype)
    cast_into(output, array, dtype, start_index, exact)
    return output


def _to_exact_integers(values: Sequence[Any], dtype: DataType, start_index: int) -> list[int]:
    low, high = _get_integer_range(dtype)
    for index, value in enumerate(values, start_index):
        real = value.real  # Test for NaN before the range: ordering a Decimal NaN raises.
        if value.imag or real != real or not low <= real < high or real != int(real):
            raise _make_range_error(value, index, dtype)
    return [int(value.real) for value in values]


def _round_to_doubles(values: Sequence[Any], dtype: DataType, start_index: int) -> NDArray[Any]:
    is_real = not any(isinstance(value, complex) for value in values)
    doubles = []
    for index, value in enumerate(values, start_index):
        try:
            doubles.append(float(value) if is_real else complex(value))
        except OverflowError, ValueError:  # A signaling Decimal NaN raises ValueError.
            raise _make_range_error(value, index, dtype) from None
        # A Decimal overflows to infinity without raising.
        if cmath.isinf(doubles[-1]) and not isinstance(value, complex) and doubles[-1] != value:
            raise _make_range_error(value, index, dtype)
    return np.array(doubles)


def _check_numbers_not_rounded(
    values: Sequence[Any], result: NDArray[Any], dtype: DataType, start_index: int
) -> None:
    """Raise if the cast to `result` rounded an int, or an integral Decimal or Fraction."""
    floats = result.real.astype(np.float64).tolist()
    for index, (value, cast_value) in enumerate(zip(values, floats, strict=True), start_index):
        if isinstance(value, (float, complex)) or not math.isfinite(cast_value):
            continue
        if cast_value != value == int(value):
            raise _make_precision_error(value, index, dtype)


def _cast_number_block(
    values: Sequence[Any], dtype: DataType, start_index: int, exact: bool
) -> NDArray[Any]:
    is_integral = DTYPE_INFO[dtype].kind in _INTEGRAL_CATEGORIES
    if (array := pack_numbers(values, _INT64 if is_integral else _FLOAT64)) is not None:
        array = cast_array(array, dtype, start_index)
    elif is_integral:  # A conversion through float64 would drop the low bits of large integers.
        array = np.array(_to_exact_integers(values, dtype, start_index), dtype.numpy_dtype)
    else:
        array = cast_array(_round_to_doubles(values, dtype, start_index), dtype, start_index)
    if exact and not is_integral and not set(map(type, values)) <= {float, complex}:
        _check_numbers_not_rounded(values, array, dtype, start_index)
    return array


def cast_numbers(
    values: Sequence[numbers.Number], dtype: DataType, start_index: int = 0, exact: bool = False
) -> NDArray[Any]:
    """Return a list or tuple of Python numbers as a 1-D array of `dtype`."""
    if (array := pack_numbers(values, dtype.numpy_dtype, exact)) is not None:
        return array
    blocks = [
        _cast_number_block(
            values[start : start + _BLOCK_ELEMENTS], dtype, start_index + start, exact
        )
        for start in range(0, len(values) or 1, _BLOCK_ELEMENTS)
    ]
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
