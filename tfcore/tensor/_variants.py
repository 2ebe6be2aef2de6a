"""Decodes the variant types that are built into TensorFlow.

| Type name                  | Metadata                 | Tensors                                  |
| tensorflow::TensorList     | see `tensor_list`        | the elements that are set, in order      |
| RaggedTensorVariant        | none                     | row splits, outermost first; then values |
| tensorflow::data::Optional | one byte: has_value      | the value's components, flattened        |
| tensorflow::Tensor         | none                     | the tensor                               |
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfcore._codec.tensor import TensorCore, VariantCore, expand_tensor_list
from tfcore.dtypes import DataType
from tfcore.errors import DecodeError, InvalidArgumentError
from tfcore.ragged import Ragged

__all__ = ["decode_variant_value"]


def decode_variant_value(variant: VariantCore) -> Any:
    """Implement `Variant.value`."""
    decode = _DECODERS.get(variant.type_name)
    if decode is None:
        raise InvalidArgumentError(
            f"cannot decode a variant with type_name {variant.type_name!r}; "
            f"expected one of {', '.join(_DECODERS)}"
        )
    try:
        return decode(variant)
    except DecodeError as error:
        raise error.add_context(variant.type_name) from None


def _decode_tensor_list(variant: VariantCore) -> list[Any]:
    try:
        return expand_tensor_list(variant.metadata, variant.tensors)
    except DecodeError as error:
        raise error.add_context("metadata") from None


def _decode_ragged(variant: VariantCore) -> Any:
    if not variant.tensors:
        raise DecodeError("expected a tensor of values, got no tensors")
    *nested_splits, flat_values = variant.tensors
    if nested_splits and not flat_values.shape:
        raise DecodeError("expected values of rank 1 or higher for row_splits, got a scalar")
    value = _get_flat_values(flat_values)
    for index, splits in reversed(list(enumerate(nested_splits))):
        if splits.dtype not in (DataType.INT32, DataType.INT64):
            raise DecodeError(
                f"tensor {index}: row_splits must be int32 or int64, got {splits.dtype}"
            )
        try:
            value = Ragged(value, splits.numpy().astype(np.int64, copy=False))
            value.row_lengths()  # validates `splits` against the number of values
        except InvalidArgumentError as error:
            raise DecodeError(f"tensor {index}: {error}") from None
    return value


def _get_flat_values(tensor: TensorCore) -> Any:
    if tensor.dtype is DataType.STRING and len(tensor.shape) == 1:
        return tensor.strings
    try:
        return tensor.numpy()
    except InvalidArgumentError as error:  # the shape exceeds NumPy's limits
        raise DecodeError(f"the values: {error}") from None


def _decode_optional(variant: VariantCore) -> tuple[TensorCore, ...] | None:
    if variant.metadata not in (b"\0", b"\1"):
        raise DecodeError(f"expected the byte 0 or 1 as metadata, got {variant.metadata[:16]!r}")
    return variant.tensors if variant.metadata[0] else None


def _decode_wrapped_tensor(variant: VariantCore) -> TensorCore:
    if len(variant.tensors) != 1:
        raise DecodeError(f"expected one tensor, got {len(variant.tensors)}")
    return variant.tensors[0]


_DECODERS: dict[str, Callable[[VariantCore], Any]] = {
    "tensorflow::TensorList": _decode_tensor_list,
    "RaggedTensorVariant": _decode_ragged,
    "tensorflow::data::Optional": _decode_optional,
    "tensorflow::Tensor": _decode_wrapped_tensor,
}
