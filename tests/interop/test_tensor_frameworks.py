"""Real PyTorch, JAX, TensorFlow and tensorboard objects as inputs and outputs."""

import itertools
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
import torch

from tests.codec.tensor.support import NUMBERS, assert_same_array, get_name
from tests.leaks import measure_peak_memory
from tests.threads import run_concurrently
from tfcore import (
    DataType,
    InvalidArgumentError,
    Tensor,
    make_tensor_proto,
    parse_tensor,
    serialize_tensor,
)

UNQUANTIZED_DTYPES = [dtype for dtype in NUMBERS if not dtype.name.startswith("Q")]
SUB_BYTE = ("INT4", "INT2", "FLOAT4")
BYTE_ALIGNED_DTYPES = [
    dtype for dtype in UNQUANTIZED_DTYPES if not any(name in dtype.name for name in SUB_BYTE)
]
TORCH_DTYPES = [dtype for dtype in BYTE_ALIGNED_DTYPES if hasattr(torch, dtype.numpy_dtype.name)]
JAX_DTYPES = [
    dtype
    for dtype in UNQUANTIZED_DTYPES
    if dtype.name not in ("DOUBLE", "INT64", "UINT64", "COMPLEX128")
]
VALUES = np.array([[0, 1, 1], [1, 0, 0]], np.float32)


@pytest.mark.parametrize("dtype", TORCH_DTYPES, ids=get_name)
def test_pytorch_round_trip(dtype):
    array = VALUES.astype(dtype.numpy_dtype)
    external = torch.tensor(VALUES).to(getattr(torch, array.dtype.name))
    assert Tensor(VALUES, external.dtype).dtype is dtype
    for select in (
        lambda x: x,
        lambda x: x.T,
        lambda x: x[1:, ::2],
        lambda x: x[0, 1],
        lambda x: x[:0],
    ):
        data = serialize_tensor(select(external))
        assert data == serialize_tensor(select(array))
        restored = torch.from_dlpack(parse_tensor(data))
        assert (restored.dtype, restored.tolist()) == (external.dtype, select(external).tolist())


def test_pytorch_writes_do_not_modify_source_bytes():
    data = serialize_tensor(VALUES)
    tensor = parse_tensor(data)
    assert torch.from_dlpack(tensor).add_(1).tolist() == (VALUES + 1).tolist()
    assert (data, tensor) == (serialize_tensor(VALUES), Tensor(VALUES))


@pytest.mark.parametrize("copy", [None, False])
def test_pytorch_tensor_is_copied_and_stays_resizable(copy):
    external = torch.ones(2**18)
    tensor = Tensor(external, copy=copy)
    external.resize_(2**19).share_memory_().zero_()
    assert tensor == Tensor(np.ones(2**18, np.float32))


@pytest.mark.parametrize("select", [lambda x: x, lambda x: x[1::2]], ids=["contiguous", "strided"])
@pytest.mark.parametrize("dtype", [None, "float64"])
def test_serialize_tolerates_concurrent_pytorch_storage_resize(select, dtype):
    external = torch.ones(2**18)
    storage, source = external.untyped_storage(), select(external)
    sizes = itertools.cycle([2**20, 2**25])  # each resize reallocates the storage
    with run_concurrently(lambda _: storage.resize_(next(sizes))):
        for _ in range(20):
            assert (parse_tensor(serialize_tensor(source, dtype)).numpy() == 1).all()


def test_serialize_rejects_undersized_pytorch_storage():
    external = torch.ones(100)
    external.untyped_storage().resize_(8)
    with pytest.raises(InvalidArgumentError, match="storage must have at least 400 bytes"):
        serialize_tensor(external)


def test_serialize_copies_pytorch_tensor_once():
    external = torch.ones(2**20)
    assert measure_peak_memory(lambda: serialize_tensor(external)) < 1.1 * external.nbytes


def test_tensor_resolves_pytorch_conjugate_negative_and_grad():
    number = torch.tensor([1 + 2j])
    assert Tensor(number.conj()) == Tensor([1 - 2j], "complex64")
    assert Tensor(number.conj().imag) == Tensor([-2.0])
    assert Tensor(torch.ones(2, requires_grad=True) * 2) == Tensor([2.0, 2.0])
    assert Tensor(torch.nn.Parameter(torch.ones(1)).expand(2)) == Tensor([1.0, 1.0])
    assert Tensor([torch.ones(1, dtype=torch.float64)] * 2) == Tensor([[1], [1]], "float64")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: torch.ones(2).to_sparse(), "dense tensor on the CPU"),
        (lambda: torch.ones(2, device="meta"), "dense tensor on the CPU"),
        (lambda: torch.nested.nested_tensor([[1], [2, 3]]), "dense tensor on the CPU"),
        (lambda: torch.ones(2, dtype=torch.complex32), "TensorFlow has no dtype"),
        (lambda: torch.ones(1).expand(2**40), "2 GiB"),
    ],
    ids=["sparse", "meta", "nested", "complex32", "expanded"],
)
def test_serialize_rejects_unsupported_pytorch_tensors(make, text):
    with pytest.raises(InvalidArgumentError, match=text):
        serialize_tensor(make())


@pytest.mark.parametrize("dtype", JAX_DTYPES, ids=get_name)
def test_jax_round_trip(dtype):
    array = VALUES.astype(dtype.numpy_dtype)
    assert serialize_tensor(jnp.asarray(array)) == serialize_tensor(array)
    assert_same_array(np.asarray(jnp.asarray(Tensor(array))), array)
    if dtype in BYTE_ALIGNED_DTYPES:
        assert_same_array(np.asarray(jnp.from_dlpack(Tensor(array))), array)
    if (
        dtype in BYTE_ALIGNED_DTYPES or dtype is DataType.FLOAT4_E2M1FN
    ):  # JAX exports float4 but cannot import it
        external = SimpleNamespace(__dlpack__=jnp.asarray(array).__dlpack__)
        assert Tensor(external) == Tensor(array)


@pytest.mark.parametrize("dtype", NUMBERS, ids=get_name)
def test_tensorflow_round_trip(dtype):
    tensor = Tensor(VALUES, dtype)
    external = tf.io.parse_tensor(serialize_tensor(tensor), int(dtype))
    assert Tensor(external) == tensor
    if dtype in UNQUANTIZED_DTYPES:
        assert_same_array(tf.constant(np.asarray(tensor)).numpy(), tensor.numpy())


def test_tensorflow_imports_dlpack_capsule():
    external = tf.experimental.dlpack.from_dlpack(Tensor(VALUES, "bfloat16").__dlpack__())
    assert_same_array(external.numpy(), VALUES.astype(DataType.BFLOAT16.numpy_dtype))


@pytest.mark.parametrize("make", [tf.constant, tf.Variable])
@pytest.mark.parametrize("value", [b"a\0", [[b"a\0"], [b""]], 1.5, [[1, 2]]], ids=str)
def test_serialize_accepts_tensorflow_constants_and_variables(make, value):
    assert serialize_tensor(make(value)) == tf.io.serialize_tensor(value).numpy()


def test_tensor_rejects_sparse_ragged_and_resource_tensors():
    for value in (tf.sparse.from_dense([1]), tf.ragged.constant([[1], []])):
        with pytest.raises(TypeError, match=f"got {type(value).__name__}"):
            Tensor(value)
    with pytest.raises(InvalidArgumentError, match="does not expose the values of a DT_RESOURCE"):
        Tensor(tf.Variable(1).handle)


def test_make_tensor_proto_fills_nested_tensorflow_message():
    node = tf.compat.v1.NodeDef()
    make_tensor_proto(VALUES, into=node.attr["value"].tensor)
    assert_same_array(tf.make_ndarray(node.attr["value"].tensor), VALUES)


IMPORTS = {
    "tfcore": "import tfcore; tfcore.TensorProto()",
    "tensorflow": "from tensorflow.core.framework import tensor_pb2 as tensorflow",
    "tensorboard": "from tensorboard.compat.proto import tensor_pb2 as tensorboard",
}
EXCHANGE = """
for cls in (tensorflow.TensorProto, tensorboard.TensorProto):
    for values in ([1.5, 2.0], [b"a" * 300]):
        message = tfcore.make_tensor_proto(values, into=cls())
        assert type(message) is cls
        assert tfcore.make_ndarray(message).tolist() == values
        assert tfcore.parse_tensor(message) == tfcore.Tensor(message) == tfcore.Tensor(values)
"""


@pytest.mark.parametrize("order", [list(IMPORTS), list(IMPORTS)[::-1]], ids=" ".join)
def test_messages_interoperate_in_either_import_order(order):
    script = "\n".join(itertools.chain(map(IMPORTS.get, order), [EXCHANGE]))
    process = subprocess.run(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
