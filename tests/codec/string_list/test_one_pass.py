"""Long lists of objects, whose output is sized from a sample that may be wrong."""

import random

import numpy as np
import pytest

from tests import oracle
from tests.assertions import assert_raises_exactly
from tests.codec.string_list.support import Message, make_random_strings, raise_key_error
from tests.leaks import assert_no_leak, measure_peak_memory
from tfcore import InvalidArgumentError, encode_string_list

COUNT = 20_000
SIZES = {
    "all empty": lambda i: 0,
    "all equal": lambda i: 36,
    "all the longest of one byte": lambda i: 127,
    "in a cycle": lambda i: i % 70,
    "short, then long": lambda i: 2 if i < COUNT // 2 else 100,
    "long, then short": lambda i: 100 if i < COUNT // 10 else 0,
    "long at each round index": lambda i: 0 if i % 32 else 127,
    "a few lengths of two bytes": lambda i: 5 if i % 97 else 300,
    "many lengths of two bytes": lambda i: 5 if i % 4 else 130,
    "one outlier first": lambda i: 5 if i else 2**20,
    "one outlier last": lambda i: 5 if i < COUNT - 1 else 2**20,
}


@pytest.mark.parametrize("sizes", SIZES)
def test_encode_output_and_peak_are_independent_of_sample(sizes):
    items = make_random_strings(map(SIZES[sizes], range(COUNT)))
    data = oracle.encode_string_list(items)
    assert all(encode_string_list(items) == data for _ in range(5))
    assert measure_peak_memory(lambda: encode_string_list(items)) < 1.1 * len(data)
    assert encode_string_list(np.array(items[::-1], object)[::-1]) == data


@pytest.mark.parametrize("common_size", [0, 5, 31, 40, 63, 100])
def test_encode_item_of_each_size_in_each_block_mode(common_size):
    """The sizes of the surrounding items determine how many chunks are copied per item."""
    for size in [*range(135), 200, 300]:
        items = make_random_strings([size, *[common_size] * 20, size, *[common_size] * 20, size])
        assert encode_string_list(items) == oracle.encode_string_list(items)


@pytest.mark.parametrize("fraction", [0.001, 0.3])
def test_encode_mixes_fast_and_slow_path_items(fraction):
    generator = random.Random(0)
    others = "größe", bytearray(b"abc"), memoryview(b"de"), np.frombuffer(b"fgh", np.uint8)
    items = [
        generator.choice(others)
        if generator.random() < fraction
        else generator.choice([b"ab", "cde"])
        for _ in range(COUNT)
    ]
    assert encode_string_list(items) == oracle.encode_string_list(items)


@pytest.mark.parametrize("index", [0, 130, COUNT // 2, COUNT - 1])
def test_encode_reports_invalid_item_index(index):
    items = make_random_strings(i % 20 for i in range(COUNT))
    items[index] = None
    with assert_raises_exactly(f"string {index} is null (None)"):
        encode_string_list(items)


@pytest.mark.parametrize("index", [100, COUNT - 2])
def test_encode_rejects_list_cleared_during_call(index):
    items = make_random_strings(i % 20 for i in range(COUNT))
    items[index] = Message(action=items.clear)
    with pytest.raises(InvalidArgumentError, match="changed"):
        encode_string_list(items)


def test_encode_sampled_path_does_not_leak():
    items = [b"a", b"bcd"] * 2500
    assert_no_leak(lambda: encode_string_list(items), watch=[items, items[1]])
    for index in (10, -1):
        failing = items.copy()
        failing[index] = Message(action=raise_key_error)
        assert_no_leak(lambda failing=failing: encode_string_list(failing), raises=KeyError)
