"""Converts any supported input to a tensor, which borrows the input's memory where possible.

Lists may contain tables, whose columns may contain lists, so the functions are mutually recursive.
"""

import array as array_module
import copy
import math
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfcore._codec.arrow import ArrowColumn
from tfcore._codec.string_list import StringList
from tfcore._codec.string_views import is_null
from tfcore._codec.tensor import (
    NestedWalker,
    RelocatableArray,
    TensorCore,
    borrow_array,
    borrow_values,
    collapse_broadcast_axes,
)
from tfcore._convert.arrow import to_dense_array
from tfcore._convert.casts import cast_array, cast_into, cast_numbers
from tfcore._convert.external_arrays import (
    find_first_null,
    get_tensor_dtype,
    import_arrow_column,
    import_external_array,
    is_array_like,
)
from tfcore._convert.inference import (
    infer_array_column_dtype,
    infer_candidate_dtypes,
    infer_object_column_dtype,
    infer_table_dtype,
)
from tfcore._convert.nested_lists import (
    BUFFER_TYPES,
    NON_NUMERIC_CATEGORIES,
    check_expanded_size,
    check_object_count,
    convert_leaves,
    get_length,
)
from tfcore._convert.tables import SplitTable, is_uniform_numeric_frame, split_frame, split_table
from tfcore.dtypes import DTYPE_INFO, DataType, as_dtype, get_dtype_info
from tfcore.errors import InvalidArgumentError, add_context, make_element_error
from tfcore.protos._interop import is_message

__all__ = ["convert_to_tensor"]

_SCALAR_TYPES = frozenset([bool, int, float, complex, bytes, str])
_BUILTIN_TYPES = _SCALAR_TYPES | {list, tuple}
_BROADCAST_CHECK_MIN_SIZE = 2**16  # Arrays up to this element count are expanded unconditionally.


def convert_to_tensor(value: Any, dtype: DataType | None, promote: bool) -> TensorCore:
    """Return `value` as a tensor of `dtype`, or of an inferred dtype if that is None.

    `promote` selects the inference rule of `tf.make_tensor_proto`.
    """
    if type(value) in _BUILTIN_TYPES:
        return _convert_nested(value, dtype, promote)
    if type(value) is np.ndarray:
        return _convert_array(value, dtype, promote)
    if type(value) is range and (array := _try_convert_range(value)) is not None:
        return _convert_array(array, dtype, promote)
    if isinstance(value, (bytes, str)):  # np.bytes_ and np.str_ are also array-like.
        return _convert_nested([value], dtype, promote, ())
    external = value if isinstance(value, StringList) else _wrap_external(value)
    if isinstance(external, StringList) or (
        isinstance(external, ArrowColumn) and external.has_string_type
    ):
        if dtype not in (None, DataType.STRING):
            raise TypeError(f"expected {get_dtype_info(dtype).name} values, got strings")
        return borrow_values(DataType.STRING, (len(external),), external)
    if external is not None:
        dtype = get_tensor_dtype(value) if dtype is None else dtype
        values = _read_external(external, dtype, 0)
        if isinstance(values, RelocatableArray) and dtype in (None, as_dtype(values.dtype)):
            return borrow_values(as_dtype(values.dtype), values.shape, values)
        return _convert_array(np.asarray(values), dtype, promote)
    if isinstance(value, (*BUFFER_TYPES, array_module.array)) and dtype is not DataType.STRING:
        return _convert_array(np.asarray(value), dtype, promote)
    return _convert_nested(value, dtype, promote)


def _wrap_external(value: Any) -> Any:
    """Return a third-party value as a `SplitTable`, an `ArrowColumn` or an array-like; or None."""
    if isinstance(value, ArrowColumn):
        return split_table(value) if value.format == "+s" else value
    if is_uniform_numeric_frame(value):  # pandas performs no lossy promotion on such a frame.
        return np.asarray(value)
    if (table := split_frame(value)) is not None:
        return table
    if (column := import_arrow_column(value)) is not None:
        return _wrap_external(column)
    return value if is_array_like(value) else None


def _read_external(
    external: Any, dtype: DataType | None, start_index: int
) -> NDArray[Any] | RelocatableArray:
    """Return a result of `_wrap_external` as an array. Errors number elements from `start_index`.

    Values that have no native NumPy dtype are cast to `dtype`, if it is specified.
    """
    if isinstance(external, SplitTable):
        return _stack_columns(external, dtype, start_index)
    if not isinstance(external, ArrowColumn):
        return import_external_array(external, start_index)
    array = to_dense_array(external, start_index)
    if array.dtype.kind != "O" or _is_string_array(array):
        return array
    exact = dtype is None or get_dtype_info(dtype).kind in NON_NUMERIC_CATEGORIES
    cast_dtype = DataType.DOUBLE if dtype is None or exact else dtype
    return cast_numbers(array.ravel().tolist(), cast_dtype, start_index, exact).reshape(array.shape)


def _convert_column(column: Any, dtype: DataType | None) -> TensorCore:
    """Convert one table column to `dtype`, or to an inferred dtype that preserves its integers."""
    array = np.asarray(_read_external(_wrap_external(column), dtype, 0))
    if dtype is None and (tensor := borrow_array(array)) is not None:
        return tensor
    if dtype is None and array.dtype.kind == "O" and not _is_string_array(array):
        nested = _flatten_nested(array.ravel().tolist(), None)
        shape, dtype = array.shape + nested.shape[1:], infer_object_column_dtype(nested.leaf_types)
        return convert_leaves(nested.leaves, nested.leaf_types, shape, (dtype,), True)
    tensor = _convert_array(array, dtype, False)
    if tensor.dtype is DataType.STRING:
        _ = tensor.strings  # Validate the strings now, so that an error can name the column.
    return tensor


def _stack_columns(table: SplitTable, dtype: DataType | None, start_index: int) -> NDArray[Any]:
    """Stack the columns along axis 1, casting each one directly to the common dtype."""
    if not table.columns:
        return np.empty((table.row_count or 0, 0))
    tensors = []
    for column_index, (name, column) in enumerate(table.columns):
        try:
            tensors.append(_convert_column(column, dtype))
        except (TypeError, InvalidArgumentError) as error:
            if (row_index := find_first_null(column)) is None:
                raise add_context(error, f"column {name!r}") from None
            index = start_index + row_index * len(table.columns) + column_index
            detail = f"is null (row {row_index} of column {name!r})"
            raise make_element_error(InvalidArgumentError, index, detail) from None
        _check_columns_compatible(table.columns[0][0], tensors[0], name, tensors[-1])
    if not DTYPE_INFO[tensors[0].dtype].bits:
        return np.stack([tensor.numpy() for tensor in tensors], 1)
    common_dtype = dtype or infer_table_dtype(tensor.dtype.numpy_dtype for tensor in tensors)
    stacked = np.empty((len(tensors), *tensors[0].shape), common_dtype.numpy_dtype)
    for (name, _), tensor, output in zip(table.columns, tensors, stacked, strict=True):
        values = tensor._view_as_array(tensor.shape)
        if tensor.dtype is common_dtype:
            output[...] = values
            continue
        try:
            cast_into(output, values, common_dtype, exact=True)
        except InvalidArgumentError as error:
            raise add_context(error, f"column {name!r}") from None
    return stacked.swapaxes(0, 1)


def _check_columns_compatible(
    first_name: object, first_column: TensorCore, name: object, column: TensorCore
) -> None:
    first_info, info = DTYPE_INFO[first_column.dtype], DTYPE_INFO[column.dtype]
    if first_info is not info and not (first_info.bits and info.bits):
        raise TypeError(
            f"the columns must have a common dtype, but column {first_name!r} is "
            f"{first_info.name} and column {name!r} is {info.name}"
        )
    if column.shape != first_column.shape:
        raise InvalidArgumentError(
            f"the values are not rectangular: column {name!r} has shape {list(column.shape)}, "
            f"expected {list(first_column.shape)}"
        )


def _try_convert_range(values: range) -> NDArray[Any] | None:
    """Return a non-empty range as an int32 array, or None if it might need a wider dtype."""
    if not values or max(map(abs, (values.start, values.stop, values.step))) >= 2**30:
        return None
    check_object_count(len(values))
    return np.arange(values.start, values.stop, values.step, dtype=np.int32)


def _unwrap_quantized(array: NDArray[Any]) -> NDArray[Any]:
    """Return the integer field of a quantized structured array, or any other array unchanged."""
    if array.dtype.names is None:
        return array
    as_dtype(array.dtype)  # Raises for a structured dtype that is not a quantized one.
    field: NDArray[Any] = array[array.dtype.names[0]]
    return field


def _is_string_array(array: NDArray[Any]) -> bool:
    """Return whether a non-numeric array contains strings, checking only the first object."""
    return array.dtype.kind != "O" or not array.size or isinstance(array.item(0), (bytes, str))


def _convert_array(array: NDArray[Any], dtype: DataType | None, promote: bool) -> TensorCore:
    if (
        array.size <= _BROADCAST_CHECK_MIN_SIZE
        or (base_array := collapse_broadcast_axes(array)).size == array.size
    ):
        return _convert_elements(array, dtype, promote)
    # A broadcast array can be far larger than its memory, so convert each stored element once.
    try:
        tensor = _convert_elements(base_array, dtype, promote)
    except (TypeError, InvalidArgumentError) as error:
        raise add_context(error, "the array before broadcasting") from None
    shape = array.shape + tensor.shape[array.ndim :]
    if DTYPE_INFO[tensor.dtype].bits:
        numbers = np.broadcast_to(tensor._view_as_array(tensor.shape), shape)
        return borrow_values(tensor.dtype, shape, numbers)
    check_object_count(math.prod(shape))
    if tensor.dtype is DataType.STRING:
        check_expanded_size(array.size // base_array.size * len(tensor.strings.data))
    return _convert_elements(array, dtype, promote)


def _convert_elements(array: NDArray[Any], dtype: DataType | None, promote: bool) -> TensorCore:
    if array.dtype.kind in "OSUT":
        if _is_string_array(array) and (dtype is None or dtype is DataType.STRING):
            return borrow_values(DataType.STRING, array.shape, array)
        return _convert_nested(array.ravel().tolist(), dtype, promote, array.shape)
    dtype = as_dtype(array.dtype) if dtype is None else dtype
    array = _unwrap_quantized(array)
    if get_dtype_info(dtype).kind in NON_NUMERIC_CATEGORIES:
        if array.size:
            raise TypeError(
                f"expected {DTYPE_INFO[dtype].name} values, got an array of {array.dtype}"
            )
        return borrow_values(dtype, array.shape, ())
    if (array.dtype if array.dtype.isnative else array.dtype.newbyteorder()) == dtype.numpy_dtype:
        return borrow_values(dtype, array.shape, array)
    return borrow_values(dtype, array.shape, cast_array(array, dtype), True)


def _normalize_item(item: Any, dtype: DataType | None, start_index: int) -> Any:
    """Return an item of a nested list as a numeric array, a list or a scalar."""
    if isinstance(item, (bytes, str, np.generic, Mapping, Set, *BUFFER_TYPES)):
        return item
    if isinstance(item, StringList):
        return item.tolist()
    if (external := item if type(item) is np.ndarray else _wrap_external(item)) is not None:
        array = np.asarray(_read_external(external, dtype, start_index))
        if array.dtype.kind not in "OSUT":
            return _unwrap_quantized(array)
        check_object_count(array.size)
        return array.tolist()
    if not isinstance(item, Iterable) or is_message(item) or is_null(item):
        return item
    if isinstance(item, Sequence):
        check_object_count(get_length(item))
    return [child if type(child) in _SCALAR_TYPES else _copy_if_mutable(child) for child in item]


def _copy_if_mutable(item: Any) -> Any:
    """Copy a mutable item, because an iterator may reuse one object for all of its items."""
    if isinstance(item, BUFFER_TYPES):
        return bytes(item)
    is_mutable = isinstance(item, list) or (isinstance(item, np.ndarray) and item.flags.writeable)
    return copy.copy(item) if is_mutable else item


def _flatten_nested(value: Any, dtype: DataType | None) -> NestedWalker:
    nested = NestedWalker(value)
    for unconverted in nested:
        nested.add(_normalize_item(unconverted, dtype, nested.position))
    return nested


def _convert_nested(
    value: Any, dtype: DataType | None, promote: bool, outer_shape: tuple[int, ...] | None = None
) -> TensorCore:
    """Convert a scalar or nested sequences. `outer_shape` replaces the first dimension."""
    nested = _flatten_nested(value, dtype)
    shape, leaves, leaf_types = nested.shape, nested.leaves, nested.leaf_types
    if outer_shape is not None:
        shape = outer_shape + shape[1:]
    if dtype is not None:
        return convert_leaves(leaves, leaf_types, shape, (dtype,), False)
    # TensorFlow defines no dtype for a column of arrays, or for a list of arrays in
    # make_tensor_proto, so these retain the dtype of the arrays.
    if outer_shape is not None or (promote and _is_first_leaf_array(leaves)):
        dtype = infer_array_column_dtype(leaf_types)
    dtypes = infer_candidate_dtypes(leaf_types, promote, 0 in shape) if dtype is None else (dtype,)
    return convert_leaves(leaves, leaf_types, shape, dtypes, True)


def _is_first_leaf_array(leaves: Sequence[Any]) -> bool:
    return len(leaves) > 0 and type(leaves[0]) is np.ndarray and leaves[0].ndim > 0
