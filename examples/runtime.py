"""A small parameter server: variables stay on a device, and only their handles are transferred.

The server creates variables and sends their handles to a worker process as a resource tensor. The
worker filters the handles and returns the selected ones. For each, the server finds the kernel for
the variable's dtype, runs it on fallback tensors, and returns a tensor handle.

Run it with `python examples/runtime.py`.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import numpy as np

from tfcore import (
    Device,
    EagerTensorHandle,
    KernelDefBuilder,
    KernelFallbackTensor,
    KernelRegistry,
    ResourceHandle,
    Tensor,
    parse_tensor,
    serialize_tensor,
)

KERNELS = KernelRegistry()


@dataclass
class Variable:
    """Any class can be a resource."""

    value: Tensor


@KERNELS.register(
    KernelDefBuilder("Div").device("CPU").type_constraint("T", [np.float32, np.float64]).build()
)
def divide_floats(x: KernelFallbackTensor, y: KernelFallbackTensor) -> KernelFallbackTensor:
    """Compute `x / y` in floating point."""
    return KernelFallbackTensor(x.tensor.numpy() / y.tensor.numpy())


@KERNELS.register(KernelDefBuilder("Div").device("DEFAULT").type_constraint("T", np.int32).build())
def divide_integers(x: KernelFallbackTensor, y: KernelFallbackTensor) -> KernelFallbackTensor:
    """Compute `x // y`, on any device type."""
    return KernelFallbackTensor(x.tensor.numpy() // y.tensor.numpy())


def create_variable(device: Device, name: str, value: Tensor) -> ResourceHandle:
    """Store a variable on the device, and return a handle that records its dtype and shape."""
    handle = device.make_resource_handle(
        Variable, name, dtypes_and_shapes=[(value.dtype, value.shape)]
    )
    device.create_resource(handle, Variable(value))
    return handle


def select_vector_handles(message: bytes) -> bytes:
    """Select the handles of rank-1 variables. This runs in the worker, without their values."""
    handles = parse_tensor(message, "resource").numpy()
    selected = [handle for handle in handles if handle.dtypes_and_shapes[0].shape.rank == 1]
    return serialize_tensor(selected, "resource")


def halve_variable(device: Device, handle: ResourceHandle) -> EagerTensorHandle:
    """Divide a variable by two. The caller owns the result's only reference."""
    value = device.lookup_resource(handle, Variable).value
    kernel = KERNELS.find("Div", device.device_type, {"T": value.dtype})
    print(f"{handle.name}: {kernel}")
    result = kernel(KernelFallbackTensor(value), KernelFallbackTensor(Tensor(2, value.dtype)))
    return EagerTensorHandle(result.tensor, device)


def main() -> None:
    """Serve one request."""
    name = "/job:ps/replica:0/task:0/device:CPU:0"
    with Device(Device.build_device_attributes(name, "CPU", 256 << 20)) as device:
        handles = [
            create_variable(device, "weights", Tensor([1.0, 3.0, 5.0])),
            create_variable(device, "step", Tensor(100)),
            create_variable(device, "counts", Tensor([1, 3, 5])),
        ]
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
            reply = worker.submit(
                select_vector_handles, serialize_tensor(handles, "resource")
            ).result()
        for handle in parse_tensor(reply, "resource").numpy():
            with halve_variable(device, handle) as result:
                print(f"  {result} = {result.tensor.summarize(3)}")


if __name__ == "__main__":
    main()
