"""When a result shares memory with its input, and when it owns a copy."""

import gc
import mmap
import pickle

import numpy as np
import pytest

from tests.assertions import assert_raises_exactly
from tests.codec.tensor import support as s
from tests.leaks import measure_peak_memory
from tfcore import (
    ResourceHandle,
    Tensor,
    Variant,
    decode_string_list,
    make_ndarray,
    parse_tensor,
    serialize_tensor,
)
from tfcore.records import parse_example, serialize_example

VALUES = np.arange(4, dtype=np.float32)


def shares_memory(tensor, source):
    memory = tensor.strings.data if tensor.dtype.name == "STRING" else tensor
    return np.shares_memory(np.asarray(memory), np.frombuffer(source, np.uint8))


def make_read_only(array):
    array.flags.writeable = False
    return array


def make_mmap(data):
    memory = mmap.mmap(-1, len(data))
    memory.write(data)
    return memory


SOURCES = {  # name: (factory, whether the result is known to be immutable)
    "bytes": (bytes, True),
    "view of bytes": (lambda data: memoryview(b"x" + data)[1:], True),
    "array on a view of bytes": (lambda data: np.frombuffer(memoryview(data), np.uint8), True),
    "array on bytes": (lambda data: np.frombuffer(data, np.uint8), False),
    "bytearray": (bytearray, False),
    "read-only view of a bytearray": (lambda data: memoryview(bytearray(data)).toreadonly(), False),
    "read-only array": (lambda data: make_read_only(np.frombuffer(data, np.uint8).copy()), False),
    "mmap": (make_mmap, False),
}


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize(
    ("value", "layout"), [(VALUES, "content"), (VALUES, "fields"), (["ab", "c"], "content")]
)
def test_parse_tensor_views_immutable_input_by_default(name, value, layout):
    make, is_immutable = SOURCES[name]
    source = make(serialize_tensor(value, layout=layout))
    for copy, expected in ((None, is_immutable), (False, True), (True, False)):
        tensor = parse_tensor(source, copy=copy)
        assert (tensor, shares_memory(tensor, source)) == (Tensor(value), expected)


@pytest.mark.parametrize("name", SOURCES)
def test_tensor_views_immutable_input_by_default(name):
    make, is_immutable = SOURCES[name]
    source = make(VALUES.tobytes())
    array = np.frombuffer(memoryview(source), np.float32)
    for copy, expected in ((None, is_immutable), (False, True), (True, False)):
        assert shares_memory(Tensor(array, copy=copy), source) == expected
        assert shares_memory(Tensor(Tensor(array, copy=False), copy=copy), source) == expected


@pytest.mark.parametrize("wrap", [np.asarray, memoryview])
def test_tensor_copies_unpickled_read_only_array(wrap):
    array = pickle.loads(pickle.dumps(np.zeros(2000, np.uint8), 4))
    earlier = array[:]
    tensor = Tensor(wrap(make_read_only(array)))
    earlier[:] = 1
    assert not tensor.numpy().any()


def test_unpickled_tensor_views_pickle_bytes():
    data = pickle.dumps(Tensor(np.zeros(2**20, np.uint8)), 4)
    assert measure_peak_memory(lambda: pickle.loads(data)) < 1.1 * len(data)


def test_parse_tensor_accepts_strided_buffer():
    doubled = np.frombuffer(serialize_tensor(VALUES), np.uint8).repeat(2)
    assert parse_tensor(memoryview(doubled)[::2], copy=False) == Tensor(VALUES)


@pytest.mark.parametrize("layout", s.LAYOUTS)
@pytest.mark.parametrize("name", s.make_sample_tensors())
def test_results_are_independent_of_reused_buffer(name, layout):
    tensor = s.make_sample_tensors()[name]
    buffer = bytearray(serialize_tensor(tensor, layout=layout))
    results = parse_tensor(buffer), make_ndarray(buffer)
    buffer[:] = bytes(len(buffer))
    buffer.clear()  # raises BufferError if a view still exists
    assert results[0] == Tensor(results[1], tensor.dtype) == tensor


def test_make_ndarray_copies_nested_tensors():
    buffer = bytearray(s.encode_variant_tensor(serialize_tensor(VALUES)))
    variant = make_ndarray(buffer).item()
    buffer[:] = bytes(len(buffer))
    assert variant.tensors == (Tensor(VALUES),)


@pytest.mark.parametrize("layout", s.LAYOUTS)
@pytest.mark.parametrize("name", s.make_sample_tensors())
def test_view_retains_source(name, layout):
    tensor = s.make_sample_tensors()[name]
    size = len(serialize_tensor(tensor, layout=layout))
    array = np.asarray(parse_tensor(bytearray(serialize_tensor(tensor, layout=layout)), copy=False))
    overwriting_buffers = [bytearray(b"\xff" * size) for _ in range(20)]
    assert Tensor(array, tensor.dtype) == tensor
    del overwriting_buffers


def test_view_prevents_buffer_resize():
    buffer = bytearray(serialize_tensor(VALUES))
    tensor = parse_tensor(buffer, copy=False)
    with pytest.raises(BufferError):
        buffer.clear()
    del tensor
    gc.collect()
    buffer.clear()


def test_parse_tensor_content_allocates_constant_memory():
    data = serialize_tensor(np.zeros(2**20, np.uint8))
    assert measure_peak_memory(lambda: np.asarray(parse_tensor(data))) < 2**12


def test_numpy_returns_new_aligned_writable_array():
    tensor = parse_tensor(b"\x18\1" + serialize_tensor(VALUES) + b"\x18\x81\0")
    for array in (tensor.numpy(), np.array(tensor), make_ndarray(serialize_tensor(tensor))):
        assert (array.flags.aligned, array.flags.owndata) == (True, True)
        array[:] = 9
    assert tensor == Tensor(VALUES)


@pytest.mark.parametrize("copy", [None, False, True])
def test_asarray_cannot_be_made_writable(copy):
    view = np.asarray(Tensor(VALUES.copy(), copy=copy))
    with pytest.raises(ValueError, match="WRITEABLE"):
        view.flags.writeable = True
    assert memoryview(view.base).readonly


def test_asarray_rejects_conversion_with_copy_false():
    assert np.asarray(Tensor(VALUES), np.float64).dtype == np.float64
    for tensor, dtype in ((Tensor(VALUES), np.float64), (Tensor("a"), None)):
        with pytest.raises(ValueError, match=f"^copy=False, but converting a {tensor.dtype} "):
            np.asarray(tensor, dtype, copy=False)


def test_tensor_copies_handles():
    handle = ResourceHandle(name="a")
    tensor = Tensor([handle])
    handle.name = tensor.numpy()[0].name = np.asarray(tensor)[0].name = "changed"
    assert tensor.numpy()[0].name == "a"


def test_scalar_string_tensor_is_bytes_like():
    data = serialize_tensor(VALUES)
    assert parse_tensor(Tensor(data)) == Tensor(make_ndarray(Tensor(data))) == Tensor(VALUES)
    assert decode_string_list(Tensor(b"\1a"), 1) == [b"a"]
    assert parse_example(Tensor(serialize_example({"n": 7})))["n"].tolist() == [7]
    assert Variant("T", Tensor(b"ab")).metadata == b"ab"
    for other in Tensor([data]), Tensor(1):
        with assert_raises_exactly("expected a bytes-like object, got Tensor", TypeError):
            parse_tensor(other)


def test_variant_metadata_accepts_scalar_object_array():
    assert Variant("T", np.array(b"ab", object)).metadata == b"ab"
