"""Builds a tensor from the leaves of nested lists, which may be any mix of scalars and arrays."""

import itertools
import math
from collections.abc import Iterator, Sequence, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfcore._codec.string_views import is_null
from tfcore._codec.tensor import MAX_LEAVES, TensorCore, borrow_values
from tfcore._convert.casts import cast_array, cast_numbers
from tfcore._convert.inference import LeafTypes, get_leaf_category, get_leaf_dtype
from tfcore.dtypes import DataType, get_dtype_info
from tfcore.errors import InvalidArgumentError, make_element_error
from tfcore.protos._interop import is_message

__all__ = [
    "BUFFER_TYPES",
    "NON_NUMERIC_CATEGORIES",
    "check_expanded_size",
    "check_object_count",
    "convert_leaves",
    "get_length",
]

BUFFER_TYPES = (bytearray, memoryview)
NON_NUMERIC_CATEGORIES = ("string", "resource", "variant")

_PYTHON_NUMBER_TYPES = frozenset([bool, int, float, complex])
_PYTHON_SCALAR_TYPES = _PYTHON_NUMBER_TYPES | {bytes, str}
_MAX_GROUP_LEAVES = 2**16  # Bounds each NumPy call, so that signal handlers run promptly.


def get_length(values: Sized) -> int:
    """Return `len(values)`, including for a range that is longer than `sys.maxsize`."""
    return values.index(values[-1]) + 1 if isinstance(values, range) and values else len(values)


def check_object_count(count: int) -> None:
    """Reject an input that would expand to more than `MAX_LEAVES` Python objects."""
    if count > MAX_LEAVES:
        raise InvalidArgumentError(f"object count {count} exceeds the maximum of {MAX_LEAVES}")


def check_expanded_size(byte_count: int) -> None:
    """Reject an input whose shared or broadcast elements would expand to 2 GiB or more."""
    if byte_count >= 2**31:
        raise InvalidArgumentError(
            f"the expanded values must be under 2 GiB, got {byte_count} bytes"
        )


def convert_leaves(
    leaves: Sequence[Any],
    leaf_types: LeafTypes,
    shape: tuple[int, ...],
    candidate_dtypes: tuple[DataType, ...],
    exact: bool,
) -> TensorCore:
    """Return a tensor of the first candidate dtype that can represent all `leaves`.

    With `exact`, a cast must not round integers.
    """
    *narrow_dtypes, widest_dtype = candidate_dtypes
    try:
        if get_dtype_info(widest_dtype).kind in NON_NUMERIC_CATEGORIES:
            if widest_dtype is DataType.STRING and not leaf_types.keys() <= _PYTHON_SCALAR_TYPES:
                _check_string_leaves(leaves, leaf_types)
            return borrow_values(widest_dtype, shape, leaves)
        if not (has_only_builtins := leaf_types.keys() <= _PYTHON_NUMBER_TYPES):
            _check_numeric_leaves(leaves, leaf_types)
            # The leaves may all be references to one array.
            check_expanded_size(math.prod(shape) * widest_dtype.numpy_dtype.itemsize)
    except TypeError:
        _check_no_nulls(leaves, leaf_types, widest_dtype)
        raise
    cast_leaves = cast_numbers if has_only_builtins else _cast_mixed_leaves
    for dtype in narrow_dtypes:
        try:
            return borrow_values(dtype, shape, cast_leaves(leaves, dtype, 0, exact), True)
        except InvalidArgumentError:
            continue
    return borrow_values(widest_dtype, shape, cast_leaves(leaves, widest_dtype, 0, exact), True)


def _enumerate_scalars(leaves: Sequence[Any]) -> Iterator[tuple[int, Any]]:
    """Yield each scalar leaf with its flat element index, which counts array elements too."""
    index = 0
    for leaf in leaves:
        if type(leaf) is np.ndarray:
            index += leaf.size
        else:
            yield index, leaf
            index += 1


def _check_no_nulls(leaves: Sequence[Any], leaf_types: LeafTypes, dtype: DataType) -> None:
    """Raise for the first null leaf. NaN is a null among strings, but a value among numbers."""
    is_nan_null = get_dtype_info(dtype).kind in NON_NUMERIC_CATEGORIES or any(
        isinstance(leaf_type, type) and issubclass(leaf_type, (bytes, str))
        for leaf_type in leaf_types
    )
    for index, leaf in _enumerate_scalars(leaves):
        leaf_type: type = type(leaf)
        if (is_nan_null or get_leaf_category(leaf_type) in NON_NUMERIC_CATEGORIES) and is_null(
            leaf
        ):
            raise make_element_error(InvalidArgumentError, index, f"is null ({leaf!r})") from None


def _check_string_leaves(leaves: Sequence[Any], leaf_types: LeafTypes) -> None:
    """Reject NumPy numbers, which the string encoder would read as buffers, and unknown types."""
    for leaf_type in leaf_types:
        dtype = get_leaf_dtype(leaf_type)
        if dtype is not None and get_leaf_category(leaf_type) != "string":
            raise TypeError(f"expected strings, got numbers of {dtype}")
    first_leaf = leaves[0]
    if not (isinstance(first_leaf, (bytes, str, *BUFFER_TYPES)) or is_message(first_leaf)):
        raise TypeError(f"expected numbers or strings as elements, got {type(first_leaf).__name__}")


def _check_numeric_leaves(leaves: Sequence[Any], leaf_types: LeafTypes) -> None:
    invalid_types = {
        leaf for leaf in leaf_types if get_leaf_category(leaf) in NON_NUMERIC_CATEGORIES
    }
    for index, leaf in _enumerate_scalars(leaves) if invalid_types else ():
        if type(leaf) in invalid_types:
            detail = f"must be a number, got {type(leaf).__name__}"
            raise make_element_error(TypeError, index, detail)


def _group_leaves(leaves: Sequence[Any]) -> Iterator[NDArray[Any] | list[Any]]:
    """Group adjacent leaves by type: NumPy values into a 1-D array, Python numbers into a list."""
    for start in range(0, len(leaves), _MAX_GROUP_LEAVES):
        for leaf_type, group in itertools.groupby(leaves[start : start + _MAX_GROUP_LEAVES], type):
            members = list(group)
            if leaf_type is np.ndarray:
                for _, arrays in itertools.groupby(members, lambda array: array.dtype):
                    yield np.concatenate(list(arrays), axis=None)
            else:
                yield (
                    members
                    if get_leaf_dtype(leaf_type) is None
                    else np.fromiter(members, leaf_type)
                )


def _cast_mixed_leaves(
    leaves: Sequence[Any], dtype: DataType, start_index: int, exact: bool
) -> NDArray[Any]:
    arrays = []
    for group in _group_leaves(leaves):
        if isinstance(group, list):
            arrays.append(cast_numbers(group, dtype, start_index, exact))
        elif group.dtype == dtype.numpy_dtype:
            arrays.append(group)
        else:
            arrays.append(cast_array(group, dtype, start_index, exact))
        start_index += len(group)
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
