"""Input that is mutated during a call yields a result or an error, never a crash."""

import itertools
import time

import numpy as np
import pytest

from tests.assertions import assert_raises_exactly
from tests.codec.tensor import support as s
from tests.mutations import call_or_none
from tests.threads import run_concurrently, run_in_threads
from tfcore import InvalidArgumentError, Tensor, parse_tensor, serialize_tensor

SIZE = 2**16  # enough for the codecs to release the GIL
LARGE_VALUES = {
    "varints": np.arange(SIZE) ** 2,
    "bools": np.ones(4 * SIZE, bool),
    "strings": [b"%d" % index for index in range(SIZE)],
}


class CallbackRow:
    """A row that calls a function when it is read."""

    def __init__(self, action):
        self.action = action

    def __iter__(self):
        self.action()
        return iter([1, 2])


class InconsistentList(list):
    def __iter__(self):
        return iter([1] * 100)


@pytest.mark.parametrize("change", [list.clear, list.pop, lambda rows: rows.extend([[1, 2]] * 99)])
def test_tensor_rejects_list_resized_during_conversion(change):
    rows = [[1, 2], CallbackRow(lambda: change(rows)), [3, 4]]
    with assert_raises_exactly("the input changed during the call"):
        Tensor(rows)


def test_tensor_ignores_mutation_of_converted_rows():
    rows = [[1000, 2000], CallbackRow(lambda: rows[0].clear())]
    assert Tensor(rows) == Tensor([[1000, 2000], [1, 2]])


@pytest.mark.parametrize("change", [list.clear, lambda items: items.append(1.0)])
def test_tensor_tolerates_element_that_mutates_list(change):
    class Number(float):
        def __float__(self):
            change(items)
            return 1.0

    items = [Number(), 2.0, 3.0]
    assert Tensor(items) == Tensor([1.0, 2.0, 3.0])


def test_tensor_rejects_array_resized_during_conversion():
    array = np.ones(2)
    with pytest.raises(InvalidArgumentError, match=r"expected 4 values for shape .*, got 3"):
        Tensor([array, CallbackRow(lambda: array.resize(1, refcheck=False))])


def test_tensor_rejects_list_subclass_with_inconsistent_length():
    with assert_raises_exactly("expected 2 values for shape [2], got 100"):
        Tensor(InconsistentList([1, 2]))


def test_tensor_propagates_iterator_error():
    with pytest.raises(ZeroDivisionError):
        Tensor([[1, 2], CallbackRow(lambda: 1 / 0)])


def test_tensor_copies_reused_buffer():
    def reuse_buffer(buffer):
        for byte in b"ab":
            buffer[0] = byte
            yield buffer

    assert Tensor(reuse_buffer(bytearray(1))) == Tensor(["a", "b"])


@pytest.mark.parametrize("layout", s.LAYOUTS)
@pytest.mark.parametrize("name", LARGE_VALUES)
def test_parse_tensor_tolerates_concurrent_mutation(name, layout):
    data = serialize_tensor(LARGE_VALUES[name], layout=layout)
    buffer = bytearray(data)

    def toggle_bit(generator):
        index = generator.randrange(20, len(data))
        buffer[index] ^= 0x80
        time.sleep(0)  # so that the parser runs while the byte is corrupt
        buffer[index] = data[index]

    with run_concurrently(toggle_bit):
        tensors = [call_or_none(InvalidArgumentError, parse_tensor, buffer) for _ in range(15)]
    for tensor in [*(tensor for tensor in tensors if tensor is not None), parse_tensor(buffer)]:
        assert tensor.shape == (len(LARGE_VALUES[name]),)
        assert parse_tensor(serialize_tensor(tensor)) == tensor


def test_serialize_tensor_tolerates_concurrent_mutation():
    array, values = np.zeros(SIZE, np.int64), itertools.cycle([-1, 0])
    with run_concurrently(lambda _: array.fill(next(values))):
        results = [
            call_or_none(InvalidArgumentError, lambda: serialize_tensor(array, layout="fields"))
            for _ in range(30)
        ]
    for data in [*filter(None, results), serialize_tensor(array, layout="fields")]:
        assert np.isin(parse_tensor(data), [-1, 0]).all()


@pytest.mark.parametrize("layout", s.LAYOUTS)
def test_tensors_are_thread_safe(layout):
    messages = [
        serialize_tensor(x, layout=layout)
        for x in (*LARGE_VALUES.values(), *s.make_sample_tensors().values())
    ]
    tensors = list(map(parse_tensor, messages))

    def reserialize(index):
        for tensor in tensors[index::2]:
            repr(tensor)  # converts the tensor's string storage to a StringList
        reparsed = [Tensor(tensor.numpy(), tensor.dtype) for tensor in map(parse_tensor, messages)]
        return [serialize_tensor(tensor, layout=layout) for tensor in tensors + reparsed]

    assert run_in_threads(reserialize) == [messages * 2] * 4
