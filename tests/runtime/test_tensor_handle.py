import sys

import pytest

from tests.threads import run_in_threads
from tfcore.dtypes import DataType
from tfcore.errors import InvalidArgumentError
from tfcore.runtime import (
    AbstractTensorHandle,
    Device,
    EagerTensorHandle,
    GraphTensorHandle,
    TensorHandleKind,
)
from tfcore.shape import PartialTensorShape
from tfcore.tensor import Tensor


class RemoteHandle(AbstractTensorHandle):
    dtype = DataType.HALF
    release_count = 0

    @property
    def shape(self):
        raise ConnectionError

    def on_release(self):
        self.release_count += 1


def test_kind_values_match_tensorflow():
    names = ["GRAPH", "MLIR", "EAGER", "TFRT", "CUSTOM_DEVICE"]
    assert [RemoteHandle(value).kind.name for value in range(5)] == names
    assert EagerTensorHandle(1).kind is TensorHandleKind.EAGER
    assert GraphTensorHandle("int32").kind is TensorHandleKind.GRAPH
    with pytest.raises(InvalidArgumentError, match=r"kind must be in the range \[0, 4\], got 5"):
        RemoteHandle(5)
    with pytest.raises(TypeError, match="must be an integer, got True"):
        RemoteHandle(True)
    with pytest.raises(AttributeError):
        RemoteHandle(0).kind = TensorHandleKind.MLIR


def test_base_class_is_abstract():
    with pytest.raises(TypeError, match=r"dtype.*shape"):
        AbstractTensorHandle(TensorHandleKind.MLIR)


@pytest.mark.parametrize(
    ("handle", "shape", "dtype"),
    [
        (GraphTensorHandle("float32"), "<unknown>", "DT_FLOAT"),
        (GraphTensorHandle("string", []), "[]", "DT_STRING"),
        (GraphTensorHandle("int64", [2, None, 0]), "[2,?,0]", "DT_INT64"),
        (EagerTensorHandle([[1, 2]]), "[1,2]", "DT_INT32"),
        (RemoteHandle(TensorHandleKind.TFRT), "<error computing shape>", "DT_HALF"),
    ],
)
def test_debug_string_formats_shape_and_dtype(handle, shape, dtype):
    assert handle.debug_string() == str(handle) == f"TensorHandle(shape={shape}, dtype={dtype})"


def test_str_uses_overridden_debug_string():
    class NamedHandle(GraphTensorHandle):
        def debug_string(self):
            return self.name

    handle = NamedHandle("bool", name="less:0")
    assert (str(handle), repr(handle)) == ("less:0", "<NamedHandle: less:0>")


def test_last_unref_releases_handle():
    handle = RemoteHandle(TensorHandleKind.CUSTOM_DEVICE)
    assert handle.ref() is handle
    assert (handle.ref_count, handle.ref_count_is_one()) == (2, False)
    assert (handle.unref(), handle.release_count, handle.ref_count_is_one()) == (False, 0, True)
    assert (handle.unref(), handle.release_count, handle.released) == (True, 1, True)


def test_context_manager_owns_one_reference():
    handle = GraphTensorHandle("float32")
    with handle.ref():
        assert handle.ref_count == 2
    assert handle.ref_count == 1
    with pytest.raises(KeyError), handle:
        raise KeyError
    assert handle.released


@pytest.mark.parametrize(
    "make_handle", [lambda: EagerTensorHandle(1), lambda: GraphTensorHandle(1)]
)
@pytest.mark.parametrize(
    "member", ["dtype", "shape", "ref", "unref", "debug_string", "__enter__", "__reduce__"]
)
def test_released_handle_rejects_operations(make_handle, member):
    handle = make_handle()
    handle.unref()
    with pytest.raises(InvalidArgumentError, match="TensorHandle has been released"):
        getattr(handle, member)()
    assert handle.ref_count == 0
    assert str(handle).endswith(": released>")


def test_eager_handle_references_tensor_until_released():
    tensor = Tensor([1.0, 2.0])
    initial_ref_count = sys.getrefcount(tensor)
    with EagerTensorHandle(tensor) as handle:
        assert handle.tensor is tensor
        assert (handle.dtype, handle.shape) == (DataType.FLOAT, PartialTensorShape([2]))
    assert sys.getrefcount(tensor) == initial_ref_count
    with pytest.raises(InvalidArgumentError, match="released"):
        _ = handle.tensor


def test_eager_handle_canonicalizes_device():
    assert EagerTensorHandle(1).device == "/job:localhost/replica:0/task:0/device:CPU:0"
    assert EagerTensorHandle(1, "gpu:1").device == "/device:GPU:1"
    with Device(Device.build_device_attributes("/job:a/cpu:0", "CPU", 0)) as device:
        assert EagerTensorHandle(1, device).device == "/job:a/device:CPU:0"
    with pytest.raises(InvalidArgumentError, match="is closed"):
        EagerTensorHandle(1, device)
    with pytest.raises(InvalidArgumentError, match="'nowhere'"):
        EagerTensorHandle(1, "nowhere")


def test_concurrent_unref_releases_once():
    handle = RemoteHandle(TensorHandleKind.MLIR)
    for _ in range(7):
        handle.ref()

    def ref_and_unref(_):
        for _ in range(1000):
            handle.ref().unref()
        return handle.unref()

    assert (sum(run_in_threads(ref_and_unref, 8)), handle.release_count) == (1, 1)
