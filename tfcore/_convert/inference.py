"""Infers a dtype for the leaves of nested lists, as TensorFlow does.

Python floats become float32, and Python ints become int32 if all are in its range. TensorFlow has
two rules for NumPy values inside a list, one in `tf.convert_to_tensor` and one in
`tf.make_tensor_proto`.

The dtype of a table depends only on the dtypes of its columns, never on their values.
"""

import functools
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tfcore._codec.handle import ResourceHandle
from tfcore._codec.tensor import VariantCore
from tfcore._convert.casts import get_dtype_category
from tfcore.dtypes import DataType, as_dtype
from tfcore.errors import InvalidArgumentError

__all__ = [
    "LeafTypes",
    "get_leaf_category",
    "get_leaf_dtype",
    "infer_array_column_dtype",
    "infer_candidate_dtypes",
    "infer_object_column_dtype",
    "infer_table_dtype",
]

type LeafType = type | np.dtype[Any]  # The class of a scalar, or the dtype of an array.
type LeafTypes = Mapping[LeafType, bool]  # The value is True for a third-party tensor's dtype.

_INTEGER_DTYPES = DataType.INT32, DataType.INT64, DataType.UINT64
_CATEGORY_BY_BASE_CLASS: dict[type, str] = {
    bool: "bool",
    numbers.Integral: "int",
    numbers.Real: "float",
    numbers.Complex: "complex",
    numbers.Number: "float",  # Decimal
    ResourceHandle: "resource",
    VariantCore: "variant",
}
_DEFAULT_DTYPES = {  # The numeric categories, widest first.
    "complex": (DataType.COMPLEX128,),
    "float": (DataType.FLOAT,),
    "int": _INTEGER_DTYPES,
    "uint": _INTEGER_DTYPES,
    "bool": (DataType.BOOL,),
}
_WIDEST_NUMPY_DTYPES = {"complex": "c16", "float": "f8", "int": "i8", "bool": "?"}
_NARROWER_DTYPES = {DataType.DOUBLE: (DataType.FLOAT,), DataType.INT64: _INTEGER_DTYPES}


def get_leaf_dtype(leaf_type: LeafType) -> np.dtype[Any] | None:
    """Return the dtype of an array or NumPy scalar leaf, or None for any other leaf type."""
    is_numpy = isinstance(leaf_type, np.dtype) or issubclass(leaf_type, np.generic)
    return np.dtype(leaf_type) if is_numpy else None


@functools.lru_cache(maxsize=256)
def get_leaf_category(leaf_type: LeafType) -> str:
    """Return the dtype category of a leaf type. An unrecognized type counts as "string"."""
    if (dtype := get_leaf_dtype(leaf_type)) is not None:
        return get_dtype_category(dtype)
    assert isinstance(leaf_type, type)
    for base_class, category in _CATEGORY_BY_BASE_CLASS.items():
        if issubclass(leaf_type, base_class):
            return category
    return "string"


def _promote_types(leaf_types: LeafTypes) -> DataType:
    try:
        return as_dtype(np.result_type(*(get_leaf_dtype(leaf) or leaf for leaf in leaf_types)))
    except TypeError as error:
        raise InvalidArgumentError(f"cannot infer a common dtype; specify dtype: {error}") from None


def infer_array_column_dtype(leaf_types: LeafTypes) -> DataType | None:
    """Return the promoted dtype of a column of arrays, or None if any leaf is not an array."""
    has_only_arrays = bool(leaf_types) and all(isinstance(leaf, np.dtype) for leaf in leaf_types)
    return _promote_types(leaf_types) if has_only_arrays else None


def infer_table_dtype(column_dtypes: Iterable[np.dtype[Any]]) -> DataType:
    """Return NumPy's promoted dtype, except that integer columns never promote to a float."""
    leaf_types: dict[LeafType, bool] = dict.fromkeys(column_dtypes, False)
    promoted = _promote_types(leaf_types)
    if promoted is DataType.DOUBLE and "float" not in map(get_leaf_category, leaf_types):
        return DataType.INT64  # uint64 mixed with a signed integer
    return promoted


def infer_object_column_dtype(leaf_types: LeafTypes) -> DataType:
    """Return the dtype of a table's object column, treating Python numbers as 64-bit."""
    categories = [get_leaf_category(leaf) for leaf in leaf_types] or ["float"]
    if categories[0] not in _DEFAULT_DTYPES:
        return as_dtype(categories[0])
    return infer_table_dtype(
        get_leaf_dtype(leaf) or np.dtype(_WIDEST_NUMPY_DTYPES.get(category, "?"))
        for leaf, category in zip(leaf_types or [float], categories, strict=True)
    )


def infer_candidate_dtypes(
    leaf_types: LeafTypes, promote: bool, is_empty: bool
) -> tuple[DataType, ...]:
    """Return the dtypes to try, in order. `promote` selects the rule of `tf.make_tensor_proto`."""
    return _infer_candidates_cached(tuple(leaf_types.items()), promote, is_empty)


@functools.lru_cache(maxsize=256)
def _infer_candidates_cached(
    leaf_items: tuple[tuple[LeafType, bool], ...], promote: bool, is_empty: bool
) -> tuple[DataType, ...]:
    leaf_types = dict(leaf_items)
    categories = [get_leaf_category(leaf) for leaf in leaf_types] or ["float"]
    if categories[0] not in _DEFAULT_DTYPES:
        return (as_dtype(categories[0]),)
    widest_category = next(category for category in _DEFAULT_DTYPES if category in categories)
    numpy_dtypes = [dtype for leaf in leaf_types if (dtype := get_leaf_dtype(leaf)) is not None]
    if not numpy_dtypes or not _DEFAULT_DTYPES.keys() >= set(categories):
        return _DEFAULT_DTYPES[widest_category]
    if promote:
        promoted = _promote_types(leaf_types)
        if promoted is DataType.DOUBLE and widest_category != "float":
            return _INTEGER_DTYPES  # uint64 mixed with a signed integer
        return _NARROWER_DTYPES.get(promoted, (promoted,))
    if tensor_types := {leaf: True for leaf, is_tensor in leaf_items if is_tensor}:
        return (_promote_types(tensor_types),)
    if is_empty:
        return _DEFAULT_DTYPES["float"]
    if widest_category == "float" == categories[0] and get_leaf_dtype(leaf_items[0][0]) is not None:
        return (as_dtype(numpy_dtypes[0]),)
    return _DEFAULT_DTYPES[widest_category]
