"""String lists against TensorFlow's C++, on valid and corrupt input."""

import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import oracle, shim
from tests.assertions import assert_decode_error
from tests.codec.string_list.support import BYTES_CONTAINERS, ITEMS, item_lists, make_random_strings
from tests.mutations import call_or_none, iter_single_mutations, mutated_bytes
from tfcore import DecodeError, decode_string_list, encode_string_list


def assert_decoding_matches(data, count):
    expected = call_or_none(shim.RejectedError, shim.decode_string_list, data, count)
    try:
        assert decode_string_list(data, count) == expected
    except DecodeError as error:
        reason = error.reason
    else:
        return
    assert expected is None or reason.endswith("exceeds the maximum of 32 bits")


@settings(max_examples=300)
@given(item_lists, st.sampled_from(sorted(BYTES_CONTAINERS)))
def test_encode_string_list_matches_tensorflow(items, container):
    data = shim.encode_string_list(items)
    assert encode_string_list(BYTES_CONTAINERS[container](items)) == data
    assert decode_string_list(data, len(items)) == shim.decode_string_list(data, len(items))


def test_encode_string_list_matches_tensorflow_for_each_varint_size():
    items = make_random_strings([*range(300)] * 150 + [2**14, 2**21])
    data = shim.encode_string_list(items)
    assert encode_string_list(items) == data
    assert decode_string_list(data, len(items)) == items


def test_encode_string_list_accepts_string_tensor():
    assert encode_string_list(tf.constant([ITEMS, ITEMS])) == shim.encode_string_list(ITEMS * 2)


@pytest.mark.parametrize("width", range(1, 7))
def test_decode_string_list_matches_tensorflow_on_padded_lengths(width):
    assert_decoding_matches(oracle.encode_varint(1, width) * 80 + bytes(range(80)), 80)


@settings(max_examples=1000)
@given(item_lists, st.integers(-1, 1), st.data())
def test_decode_string_list_matches_tensorflow_on_corrupt_input(items, count_error, data):
    mutated = data.draw(mutated_bytes(oracle.encode_string_list(items)))
    assert_decoding_matches(mutated, max(len(items) + count_error, 0))


def test_decode_string_list_matches_tensorflow_on_single_mutations():
    items = make_random_strings([1, 0] * 35 + [130, 2])
    for mutated in iter_single_mutations(shim.encode_string_list(items)):
        for count in (len(items) - 1, len(items), len(items) + 1):
            assert_decoding_matches(mutated, count)


def test_decode_string_list_rejects_length_that_tensorflow_truncates():
    data = oracle.encode_varint(2**32 + 1) + b"a"
    assert shim.decode_string_list(data, 1) == [b"a"]
    with assert_decode_error(
        "the length of string 0: 4294967297 exceeds the maximum of 32 bits", 0
    ):
        decode_string_list(data, 1)


@pytest.mark.large
def test_encode_string_list_exceeds_tensorflow_size_limit():
    items = [bytes(2**20)] * 2049
    with pytest.raises(shim.AbortedError):
        shim.run_in_child(shim.encode_string_list, items)
    data = encode_string_list(items)
    assert len(data) == 2049 * (2**20 + 3)
    shim.decode_string_list.prepare(data, 2049).time(1)  # raises if TensorFlow rejects it
