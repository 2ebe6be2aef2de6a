"""Devices, resources, tensor handles and kernel definitions, in pure Python.

protobuf is imported only when the first device or kernel definition is created.
"""

from tfcore.runtime.device import Device
from tfcore.runtime.device_name import DeviceName
from tfcore.runtime.fallback_tensor import (
    BaseKernelFallbackTensor,
    KernelFallbackTensor,
    TfrtDType,
)
from tfcore.runtime.kernel import Kernel
from tfcore.runtime.kernel_def_builder import KernelDefBuilder
from tfcore.runtime.kernel_registry import KernelRegistry
from tfcore.runtime.resource_mgr import ResourceMgr
from tfcore.runtime.tensor_handle import (
    AbstractTensorHandle,
    EagerTensorHandle,
    GraphTensorHandle,
    TensorHandleKind,
)

__all__ = [
    "AbstractTensorHandle",
    "BaseKernelFallbackTensor",
    "Device",
    "DeviceName",
    "EagerTensorHandle",
    "GraphTensorHandle",
    "Kernel",
    "KernelDefBuilder",
    "KernelFallbackTensor",
    "KernelRegistry",
    "ResourceMgr",
    "TensorHandleKind",
    "TfrtDType",
]
