import copy
import pickle

import pytest

from tfcore import protos
from tfcore.runtime import (
    Device,
    DeviceName,
    EagerTensorHandle,
    GraphTensorHandle,
    Kernel,
    KernelFallbackTensor,
    KernelRegistry,
    ResourceMgr,
)

ABS_KERNEL = Kernel(protos.KernelDef(op="Abs", device_type="CPU"), abs)

# Each case has a value, a comparison key function, and a pickle that later versions must load.
PICKLE_CASES = [
    (
        DeviceName("w", None, 1, None, 2),
        lambda name: name,
        b"\x80\x05\x95<\x00\x00\x00\x00\x00\x00\x00\x8c\x1atfcore.runtime.device_name\x94\x8c\nDe"
        b"viceName\x94\x93\x94(\x8c\x01w\x94NK\x01NK\x02t\x94R\x94.",
    ),
    (
        ABS_KERNEL,
        lambda kernel: kernel,
        b"\x80\x05\x95H\x00\x00\x00\x00\x00\x00\x00\x8c\x15tfcore.runtime.kernel\x94\x8c\x06Kerne"
        b"l\x94\x93\x94C\n\n\x03Abs\x12\x03CPU\x94\x8c\x08builtins\x94\x8c\x03abs\x94\x93\x94\x86"
        b"\x94R\x94.",
    ),
    (
        KernelRegistry([ABS_KERNEL]),
        list,
        b"\x80\x05\x95\x83\x00\x00\x00\x00\x00\x00\x00\x8c\x1etfcore.runtime.kernel_registry\x94"
        b"\x8c\x0eKernelRegistry\x94\x93\x94]\x94\x8c\x15tfcore.runtime.kernel\x94\x8c\x06Kernel"
        b"\x94\x93\x94C\n\n\x03Abs\x12\x03CPU\x94\x8c\x08builtins\x94\x8c\x03abs\x94\x93\x94\x86"
        b"\x94R\x94a\x85\x94R\x94.",
    ),
    (
        GraphTensorHandle("int64", [2, None], "x:0"),
        lambda handle: (str(handle), handle.name),
        b"\x80\x05\x95G\x00\x00\x00\x00\x00\x00\x00\x8c\x1ctfcore.runtime.tensor_handle\x94\x8c"
        b"\x11GraphTensorHandle\x94\x93\x94K\tK\x02N\x86\x94\x8c\x03x:0\x94\x87\x94R\x94.",
    ),
]


@pytest.mark.parametrize(
    ("value", "get_state", "pickled"), PICKLE_CASES, ids=lambda value: type(value).__name__
)
def test_pickle_format_is_stable(value, get_state, pickled):
    assert get_state(pickle.loads(pickled)) == get_state(value)
    assert pickle.dumps(value, protocol=5) == pickled


def test_copied_registry_is_independent():
    registry = KernelRegistry([ABS_KERNEL])
    registry.find("Abs", "CPU")
    for other in pickle.loads(pickle.dumps(registry)), copy.copy(registry):
        assert other.find("Abs", "CPU")(-3) == 3
        other.register(protos.KernelDef(op="Neg"))
    assert registry.ops() == ["Abs"]


@pytest.mark.parametrize("copy_value", [copy.copy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copied_handle_has_ref_count_of_one(copy_value):
    handle = EagerTensorHandle([1, 2], "gpu:0").ref()
    with copy_value(handle) as other:
        assert (other.device, other.tensor.numpy().tolist()) == ("/device:GPU:0", [1, 2])
    assert (other.ref_count, handle.ref_count) == (0, 2)


def test_fallback_tensor_round_trips():
    fallback = pickle.loads(pickle.dumps(KernelFallbackTensor([b"a"])))
    assert type(fallback) is KernelFallbackTensor
    assert fallback.tensor.numpy().tolist() == [b"a"]


@pytest.mark.parametrize("owner", [Device(b""), ResourceMgr()])
def test_device_and_resource_mgr_reject_pickle(owner):
    with pytest.raises(TypeError, match="is process-local and cannot be pickled"):
        pickle.dumps(owner)
