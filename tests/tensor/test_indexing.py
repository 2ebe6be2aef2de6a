"""`Tensor.tolist`, `item`, `len`, iteration and indexing, compared with NumPy."""

import numpy as np
import pytest

from tests.assertions import assert_raises_exactly
from tfcore import ResourceHandle, Tensor, Variant, encode_string_list, serialize_tensor
from tfcore.records import serialize_example

NUMBERS = np.arange(6).reshape(3, 2)
TENSORS = {
    **{dtype: Tensor(NUMBERS, dtype) for dtype in ("int64", "bfloat16", "qint8", "int4")},
    "bool": Tensor(NUMBERS > 2),
    "string": Tensor([["a\0", "b"], ["", "c"], ["d", "e"]]),
    "resource": Tensor([[ResourceHandle(name=str(n)) for n in row] for row in NUMBERS]),
    "variant": Tensor([[Variant(str(n)) for n in row] for row in NUMBERS]),
}
KEYS = np.s_[
    0, -1, np.int8(1), (2, 1), 1:, ::-1, 3:, ..., None, True, (), [2, 0], (..., 0), NUMBERS > 3
]


@pytest.mark.parametrize("name", TENSORS)
def test_getitem_matches_numpy(name):
    tensor = TENSORS[name]
    elements = tensor.numpy().ravel()
    for key in KEYS:
        indices = NUMBERS[key]
        result = tensor[key]
        assert (type(result), result.dtype, result.shape) == (Tensor, name, indices.shape)
        assert result.numpy().ravel().tolist() == elements[indices.ravel()].tolist()


@pytest.mark.parametrize("name", TENSORS)
def test_iteration_yields_rows(name):
    tensor = TENSORS[name]
    assert len(tensor) == 3
    assert [row.tolist() for row in tensor] == tensor.tolist() == tensor.numpy().tolist()
    assert [[element.item() for element in row] for row in tensor] == tensor.tolist()


@pytest.mark.parametrize("key", [3, -4, (0, 2), (0, 0, 0), "a", 1.0])
def test_getitem_rejects_invalid_index(key):
    with pytest.raises(IndexError):
        TENSORS["int64"][key]


def test_getitem_does_not_retain_source():
    array = np.frombuffer(bytes(100), np.uint8)
    assert not np.shares_memory(np.asarray(Tensor(array, copy=False)[:2]), array)


def test_iteration_of_empty_tensors():
    assert list(Tensor(np.zeros((0, 2)))) == []
    assert [row.shape for row in Tensor(np.zeros((2, 0)))] == [(0,), (0,)]


@pytest.mark.parametrize("operation", [len, iter])
def test_scalar_is_not_sized_or_iterable(operation):
    with assert_raises_exactly("expected a tensor of rank 1 or higher, got a scalar", TypeError):
        operation(Tensor(1))


@pytest.mark.parametrize("value", [7, 0.5, True, 1j, b"a\0"])
def test_item_and_tolist_return_python_scalars(value):
    for result in Tensor([[value]]).item(), Tensor(value).tolist(), Tensor(value)[()].item():
        assert (type(result), result) == (type(value), value)


def test_item_rejects_other_sizes():
    with assert_raises_exactly("expected a tensor with 1 element, got shape [3, 2]"):
        TENSORS["int64"].item()


def test_float_and_int_convert_single_element():
    assert (float(TENSORS["bfloat16"][1, 1]), int(TENSORS["qint8"][2, 0])) == (3.0, 4)


def test_indexed_tensors_are_valid_inputs():
    numbers, strings = TENSORS["int64"], TENSORS["string"]
    assert Tensor(list(numbers)) == numbers
    assert Tensor(list(numbers[0])) == numbers[0]
    assert serialize_tensor(list(strings)) == serialize_tensor(strings)
    assert encode_string_list(strings[1]) == encode_string_list(["", "c"])
    assert serialize_example({"x": numbers[1]}) == serialize_example({"x": [2, 3]})
