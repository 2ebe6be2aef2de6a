"""The options of make_tensor_proto, make_ndarray and serialize_tensor_into."""

import mmap

import numpy as np
import pytest

from tests.assertions import assert_raises_exactly
from tests.codec.tensor import support as s
from tests.codec.tensor.support import HANDLE, assert_same_array, encode_tensor
from tests.oracle import encode_bytes_field, encode_packed_field
from tfcore import (
    InvalidArgumentError,
    PartialTensorShape,
    Tensor,
    TensorProto,
    make_ndarray,
    make_tensor_proto,
    parse_tensor,
    serialize_tensor,
    serialize_tensor_into,
)

DATA = encode_tensor("UINT8", [2], encode_bytes_field(s.CONTENT, b"\1\2"))


@pytest.mark.parametrize("shape", [[3, 2], (3, 2), np.array([3, 2]), PartialTensorShape([3, 2])])
def test_make_tensor_proto_reshapes_in_row_major_order(shape):
    values = np.arange(6).reshape(3, 2).T
    assert_same_array(make_ndarray(make_tensor_proto(values, shape=shape)), values.reshape(3, 2))


def test_make_tensor_proto_fills_shape_with_single_value():
    assert make_tensor_proto([[7]], shape=[3]).SerializeToString() == encode_tensor(
        3, [3], encode_packed_field(7, [7])
    )
    assert make_tensor_proto("a", shape=[0]).SerializeToString() == encode_tensor(7, [0])


@pytest.mark.parametrize("values", [[], [1, 2], [1, 2, 3, 4], [HANDLE]])
def test_differs_make_tensor_proto_rejects_value_count_mismatch(values):
    with assert_raises_exactly(f"expected 3 values for shape [3], got {len(values)}"):
        make_tensor_proto(values, shape=[3])


def test_make_tensor_proto_verify_shape():
    assert make_tensor_proto([1], shape=[1], verify_shape=True).int_val == [1]
    with assert_raises_exactly("expected shape [2, 1], but the values have [2]"):
        make_tensor_proto([1, 2], shape=[2, 1], verify_shape=True)


def test_make_tensor_proto_rejects_unknown_size():
    with assert_raises_exactly("dimension 1 of shape [2, None] is negative or unknown"):
        make_tensor_proto(1, shape=[2, None])


def test_make_tensor_proto_overwrites_into_only_on_success():
    message = TensorProto(dtype=7, string_val=[b"old"], version_number=3)
    assert make_tensor_proto([1, 2], "uint8", into=message) is message
    with assert_raises_exactly(
        "element 0 is out of range for uint8: expected an integer in [0, 255], got 300"
    ):
        make_tensor_proto(300, "uint8", into=message)
    assert message.SerializeToString() == DATA


def test_make_tensor_proto_rejects_wrong_into_type():
    with assert_raises_exactly(
        "expected a TensorProto message, got ResourceHandleProto", TypeError
    ):
        make_tensor_proto(1, into=HANDLE.to_proto())


def test_message_is_accepted_as_value():
    message = TensorProto.FromString(DATA)
    assert serialize_tensor(message) == make_tensor_proto(message).SerializeToString() == DATA
    assert Tensor(message, "float32") == Tensor([1.0, 2.0])


@pytest.mark.parametrize("name", ["strings", "handles", "variants"])
def test_differs_make_ndarray_reads_objects_in_content(name):
    tensor = s.make_sample_tensors()[name]
    message = TensorProto.FromString(serialize_tensor(tensor, layout="content"))
    assert_same_array(make_ndarray(message), tensor.numpy())


@pytest.mark.parametrize("shape", [(), (2, 2)])
def test_make_ndarray_long_strings(shape):
    array = np.full(shape, b"a" * 300, object)
    assert_same_array(make_ndarray(make_tensor_proto(array)), array)
    assert_same_array(make_ndarray(make_tensor_proto(b"a" * 300, shape=shape)), array)


@pytest.mark.parametrize("dtype", s.NUMBERS, ids=s.get_name)
def test_make_ndarray_copies_typed_field(dtype):
    array = Tensor([[1, 0, 1], [0, 0, 1]], dtype).numpy()
    message = TensorProto.FromString(serialize_tensor(array, dtype, layout="fields"))
    make_ndarray(message)[...] = 0
    assert_same_array(make_ndarray(message), array)


@pytest.mark.parametrize("shape", [[-1, -2], [1], [2] + [1] * 64], ids=["negative", "few", "deep"])
def test_make_ndarray_validates_shape_of_typed_field(shape):
    message = TensorProto.FromString(
        encode_tensor("INT32", shape, encode_packed_field(s.INT_VAL, [1, 2]))
    )
    with pytest.raises(InvalidArgumentError, match=r"negative size|at most 1|NumPy's maximum"):
        make_ndarray(message)


def test_parse_tensor_accepts_scalar_string_array():
    assert parse_tensor(Tensor(DATA).numpy()) == parse_tensor(DATA)
    for other in Tensor([DATA]).numpy(), np.array("text", object), np.array(None):
        with assert_raises_exactly(
            "expected a bytes-like object, got an array of objects or text", TypeError
        ):
            parse_tensor(other)


def test_serialize_tensor_rejects_unknown_layout():
    with assert_raises_exactly("layout must be 'content', 'fields' or None, got 'packed'"):
        serialize_tensor(1, layout="packed")


@pytest.mark.parametrize("make", [bytearray, np.zeros, lambda size: mmap.mmap(-1, size)])
def test_serialize_tensor_into_preserves_trailing_bytes(make):
    buffer = make(40)
    assert serialize_tensor_into(buffer, [1, 2], "uint8") == len(DATA)
    assert bytes(buffer) == DATA.ljust(memoryview(buffer).nbytes, b"\0")


@pytest.mark.parametrize("size", [0, 11])
def test_serialize_tensor_into_rejects_small_buffer(size):
    buffer = bytearray(size)
    with assert_raises_exactly(f"buffer must have at least 12 bytes, got {size}"):
        serialize_tensor_into(buffer, [1, 2], "uint8")
    assert not any(buffer)


@pytest.mark.parametrize("buffer", [bytes(99), None, np.zeros(99)[::2], np.zeros(99, object)])
def test_serialize_tensor_into_rejects_unwritable_buffer(buffer):
    text = f"buffer must be writable and contiguous, got {type(buffer).__name__}"
    with assert_raises_exactly(text, TypeError):
        serialize_tensor_into(buffer, 1)


@pytest.mark.parametrize("layout", s.LAYOUTS)
@pytest.mark.parametrize("value", [np.arange(50), ["ab", "cd"] * 9], ids=["numbers", "strings"])
def test_serialize_tensor_into_accepts_overlapping_input(value, layout):
    data = serialize_tensor(value, layout="content")
    buffer = memoryview(bytearray(data + bytes(99)))
    tensor = parse_tensor(buffer[: len(data)], copy=False)
    size = serialize_tensor_into(buffer[5:], tensor, layout=layout)
    assert buffer[5 : 5 + size] == serialize_tensor(value, layout=layout)


@pytest.mark.parametrize("value", [np.arange(5000), np.full(3, b"a" * 9000, object)], ids=len)
def test_make_ndarray_large_content(value):
    message = TensorProto.FromString(serialize_tensor(value, layout="content"))
    assert_same_array(make_ndarray(message), value)
    message.tensor_shape.dim[0].size += 1
    with pytest.raises(InvalidArgumentError, match="tensor_content"):
        make_ndarray(message)


@pytest.mark.parametrize("dtype", s.NUMBERS, ids=s.get_name)
@pytest.mark.parametrize("size", [1999, 2000, 2001])
def test_make_ndarray_large_typed_field_matches_serialized_input(dtype, size):
    values = Tensor(np.arange(2000) % 2, dtype)
    message = TensorProto.FromString(serialize_tensor(values, layout="fields"))
    message.tensor_shape.dim[0].size = size
    if size < 2000:
        with pytest.raises(InvalidArgumentError, match="has 2000 values, but shape"):
            make_ndarray(message)
    else:
        make_ndarray(message)[...] = 1  # must not modify the message
        assert_same_array(make_ndarray(message)[:2000], values.numpy())
        assert_same_array(make_ndarray(message), make_ndarray(message.SerializeToString()))
