"""TensorFlow's datasets, checkpoints, logs, tensors and messages, without TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

# Import NumPy at a shallow stack depth. From a nested import, its calls can cross a chunk boundary
# of the interpreter's frame stack, which maps and unmaps the chunk each time and adds 50%.
import numpy  # noqa: F401

from tfcore._codec.string_list import (
    StringList,
    StringListDecoder,
    StringListEncoder,
    decode_string_list,
    encode_string_list,
)
from tfcore.dtypes import DataType, as_dtype
from tfcore.errors import (
    AlreadyExistsError,
    DecodeError,
    Error,
    InvalidArgumentError,
    NotFoundError,
    TruncatedError,
)
from tfcore.shape import DtypeAndShape, PartialTensorShape

if TYPE_CHECKING:
    from tfcore import checkpoint, events, records, runtime, saved_model, serving, tfds  # noqa: F401
    from tfcore._codec.handle import (
        ResourceHandle,
        decode_resource_handle_list,
        encode_resource_handle_list,
    )
    from tfcore.protos import (
        AttrValue,
        DeviceAttributes,
        DeviceLocality,
        KernelDef,
        KernelList,
        ResourceHandleProto,
        TensorProto,
        TensorShapeProto,
        VariantTensorDataProto,
    )
    from tfcore.ragged import Ragged
    from tfcore.runtime import (
        AbstractTensorHandle,
        BaseKernelFallbackTensor,
        Device,
        DeviceName,
        EagerTensorHandle,
        GraphTensorHandle,
        Kernel,
        KernelDefBuilder,
        KernelFallbackTensor,
        KernelRegistry,
        ResourceMgr,
        TensorHandleKind,
        TfrtDType,
    )
    from tfcore.serialization import (
        TensorInfo,
        make_ndarray,
        make_tensor_proto,
        parse_tensor,
        peek_tensor,
        serialize_tensor,
        serialize_tensor_into,
        serialized_tensor_size,
    )
    from tfcore.tensor import Tensor, Variant

__version__ = "0.3.0"

__all__ = [
    "AbstractTensorHandle",
    "AlreadyExistsError",
    "AttrValue",
    "BaseKernelFallbackTensor",
    "DataType",
    "DecodeError",
    "Device",
    "DeviceAttributes",
    "DeviceLocality",
    "DeviceName",
    "DtypeAndShape",
    "EagerTensorHandle",
    "Error",
    "GraphTensorHandle",
    "InvalidArgumentError",
    "Kernel",
    "KernelDef",
    "KernelDefBuilder",
    "KernelFallbackTensor",
    "KernelList",
    "KernelRegistry",
    "NotFoundError",
    "PartialTensorShape",
    "Ragged",
    "ResourceHandle",
    "ResourceHandleProto",
    "ResourceMgr",
    "StringList",
    "StringListDecoder",
    "StringListEncoder",
    "Tensor",
    "TensorHandleKind",
    "TensorInfo",
    "TensorProto",
    "TensorShapeProto",
    "TfrtDType",
    "TruncatedError",
    "Variant",
    "VariantTensorDataProto",
    "as_dtype",
    "decode_resource_handle_list",
    "decode_string_list",
    "encode_resource_handle_list",
    "encode_string_list",
    "make_ndarray",
    "make_tensor_proto",
    "parse_tensor",
    "peek_tensor",
    "serialize_tensor",
    "serialize_tensor_into",
    "serialized_tensor_size",
]

_LAZY_MODULES = (
    "checkpoint",
    "events",
    "records",
    "runtime",
    "saved_model",
    "serialization",
    "serving",
    "tensor",
    "tfds",
)


def __getattr__(name: str) -> Any:
    # The layers above the string lists are imported on first use, to minimize import time.
    if name in _LAZY_MODULES:
        return importlib.import_module(f"tfcore.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'tfcore' has no attribute {name!r}")
    for module_name in "_codec.handle", "tensor", "serialization", "ragged", "runtime", "protos":
        module = importlib.import_module(f"tfcore.{module_name}")
        if name in vars(module).get("__all__", ()):
            break
    globals()[name] = value = getattr(module, name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_LAZY_MODULES})
