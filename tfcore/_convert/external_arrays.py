"""Imports third-party tensors and columns by protocol, without importing their libraries."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfcore._codec.arrow import ArrowColumn, import_column
from tfcore._codec.tensor import RelocatableArray, import_array
from tfcore._convert.tables import is_pandas
from tfcore.dtypes import DataType, as_dtype
from tfcore.errors import InvalidArgumentError, make_element_error

__all__ = [
    "find_first_null",
    "get_tensor_dtype",
    "import_arrow_column",
    "import_external_array",
    "import_string_column",
    "is_array_like",
]

_ARRAY_PROTOCOLS = ("__array__", "__dlpack__", "__array_interface__", "__array_struct__")


def is_array_like(value: object) -> bool:
    """Return whether `import_external_array` accepts `value`."""
    return any(hasattr(value, name) for name in _ARRAY_PROTOCOLS)


def get_tensor_dtype(value: Any) -> DataType | None:
    """Return the dtype of a TensorFlow or tfcore tensor, or None for other values.

    The NumPy dtype is not sufficient: it does not distinguish qint8 from int8, for example.
    """
    dtype = getattr(value, "dtype", None)
    is_tensor_dtype = isinstance(dtype, DataType) or hasattr(dtype, "as_datatype_enum")
    return as_dtype(dtype).base if is_tensor_dtype else None  # type: ignore[arg-type]


def import_arrow_column(value: Any) -> ArrowColumn | None:
    """Return `value` as an `ArrowColumn` if it is Arrow-backed, and otherwise None."""
    if is_pandas(value) and getattr(getattr(value, "dtype", None), "storage", None) != "pyarrow":
        return None  # The Arrow export of pandas requires pyarrow, and converts NaN to null.
    return import_column(value)


def import_string_column(value: Any) -> ArrowColumn | None:
    """Return an Arrow string column, or None for other values. Rejects other columns' nulls."""
    column = import_arrow_column(value)
    if column is None or column.has_string_type:
        return column
    column.check_no_nulls("element")
    # The import consumed the stream, so the caller cannot fall back to iterating over it.
    if hasattr(value, "__arrow_c_stream__") and not is_array_like(value):
        raise TypeError(
            f"expected an Arrow stream of strings, got a {type(value).__name__} of the Arrow type "
            f"{column.format!r}"
        )
    return None


def _import_tensorflow_tensor(tensor: Any, dtype: DataType) -> NDArray[Any]:
    if dtype in (DataType.RESOURCE, DataType.VARIANT) and not isinstance(tensor.dtype, DataType):
        raise InvalidArgumentError(
            f"TensorFlow does not expose the values of a {dtype.proto_name} tensor; "
            "pass the result of tf.io.serialize_tensor to parse_tensor"
        )
    if (
        dtype is DataType.STRING
    ):  # A scalar would get the S dtype, which strips trailing zero bytes.
        return np.asarray(tensor.numpy(), object)
    if hasattr(tensor, "numpy") and tensor.shape == ():  # __array__ fails on a bfloat16 scalar.
        return np.asarray(tensor.numpy())
    return np.asarray(tensor)


def _import_dlpack_tensor(tensor: Any) -> NDArray[Any]:
    try:
        try:
            capsule = tensor.__dlpack__(max_version=(1, 1))
        except TypeError:  # Producers that predate DLPack 1.0 do not accept max_version.
            capsule = tensor.__dlpack__()
    except (BufferError, RuntimeError) as error:
        raise InvalidArgumentError(
            f"expected a dense tensor on the CPU, but the DLPack export failed: {error}"
        ) from error
    return import_array(capsule)


def _import_torch_tensor(tensor: Any) -> RelocatableArray:
    """Track the storage, which PyTorch can reallocate even while a DLPack capsule references it."""
    resolved = tensor.detach().resolve_conj().resolve_neg()  # Apply lazy conjugation and negation.
    array = _import_dlpack_tensor(resolved)
    storage = resolved.untyped_storage()
    byte_offset = resolved.storage_offset() * array.itemsize
    return RelocatableArray(array, byte_offset, storage.data_ptr, storage.nbytes)


def _get_pandas_storage_dtype(dtype: Any) -> np.dtype[Any] | None:
    """Return the NumPy dtype underlying a nullable or sparse dtype; `__array__` may change it."""
    storage_dtype = getattr(
        dtype, "subtype" if hasattr(dtype, "fill_value") else "numpy_dtype", None
    )
    return storage_dtype if isinstance(storage_dtype, np.dtype) else None


def _is_nullable(dtype: Any) -> bool:
    """Return whether a pandas dtype has a null value other than the NaN of a float dtype."""
    return hasattr(dtype, "na_value") and not (dtype.kind == "f" and type(dtype.na_value) is float)


def find_first_null(value: Any) -> int | None:
    """Return the first index that a validity mask marks as null. Ignores object elements."""
    if isinstance(value, np.ndarray):
        # The cast is for structured dtypes, such as the quantized ones, whose masks have fields.
        null_mask = None if type(value) is np.ndarray else np.ma.getmask(value).astype(bool)
    elif (column := import_arrow_column(value)) is not None:
        return column.find_first_null()
    else:
        is_nullable = is_pandas(value) and _is_nullable(getattr(value, "dtype", None))
        null_mask = np.asarray(value.isna()) if is_nullable else None
    return int(np.argmax(null_mask)) if null_mask is not None and null_mask.any() else None


def _check_no_nulls(value: Any, start_index: int) -> None:
    if (index := find_first_null(value)) is not None:
        raise make_element_error(InvalidArgumentError, start_index + index, "is null")


def import_external_array(value: Any, start_index: int = 0) -> NDArray[Any] | RelocatableArray:
    """Return `value` as an array, sharing its memory if the owner guarantees that it stays valid.

    Errors number the elements from `start_index`. Do not pass tables or Arrow columns: their
    `__array__` methods can lose precision.
    """
    if (dtype := get_tensor_dtype(value)) is not None:
        return _import_tensorflow_tensor(value, dtype)
    if hasattr(type(value), "resolve_conj"):
        return _import_torch_tensor(value)
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return _import_dlpack_tensor(value)
    if is_pandas(value):
        _check_no_nulls(value, start_index)
        return np.asarray(value, _get_pandas_storage_dtype(getattr(value, "dtype", None)))
    array = np.asanyarray(value)  # `__array__` may return a masked array, as in netCDF4.
    _check_no_nulls(array, start_index)
    return np.asarray(array)
