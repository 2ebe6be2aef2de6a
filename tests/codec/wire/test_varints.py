"""Sequences of varints, in the size distributions that select each decoding path."""

import itertools
import random

import numpy as np
import pytest

from tests import oracle
from tests.assertions import assert_decode_error
from tests.guard_pages import iter_guarded_buffers
from tests.records.support import encode_example, encode_ints
from tfcore import DecodeError, decode_string_list, parse_tensor
from tfcore.records import serialize_example

SIZE_MIXES = [
    (1,),
    (2,),
    (3,),
    (4,),
    (1, 2),
    (1, 2, 3, 4),
    (*[1] * 40, 2),
    (*[3] * 20, 5),
    (1, 9, 10),
]
INT32, INT64 = (3, 7), (9, 10)  # the number of the dtype, and of its typed field


def encode_packed_tensor(packed, count, dtype_numbers=INT64):
    header = oracle.encode_varint_field(1, dtype_numbers[0]) + oracle.encode_message_field(
        2, oracle.encode_shape([count])
    )
    return header + oracle.encode_bytes_field(dtype_numbers[1], packed)


def make_random_values(sizes, count, seed):
    generator = random.Random(seed)
    value_sizes = generator.choices(sizes, k=count)
    return [generator.randrange(128 ** (size - 1), min(128**size, 2**64)) for size in value_sizes]


@pytest.mark.parametrize("sizes", SIZE_MIXES, ids=str)
def test_parse_tensor_decodes_packed_varints_of_each_count(sizes):
    for count in [*range(1, 100), 128, 300]:
        values = make_random_values(sizes, count, seed=count)
        for view in iter_guarded_buffers(
            encode_packed_tensor(b"".join(map(oracle.encode_varint, values)), count)
        ):
            assert parse_tensor(view, copy=False).numpy().view(np.uint64).tolist() == values


@pytest.mark.parametrize("dtype_numbers", [INT32, INT64], ids=["int32", "int64"])
def test_parse_tensor_decodes_packed_varints_across_blocks(dtype_numbers):
    values = make_random_values((1, 2, 3, 4), 70_000, seed=0)
    data = encode_packed_tensor(
        b"".join(map(oracle.encode_varint, values)), len(values), dtype_numbers
    )
    assert parse_tensor(data).numpy().tolist() == values


def test_parse_tensor_decodes_each_pattern_of_short_varints():
    sizes = itertools.chain.from_iterable(itertools.product((1, 2, 3, 4), repeat=6))
    values = [128**size - 1 - index % 100 for index, size in enumerate(sizes)]
    data = encode_packed_tensor(b"".join(map(oracle.encode_varint, values)), len(values))
    assert parse_tensor(data).numpy().tolist() == values


@pytest.mark.parametrize("sizes", SIZE_MIXES, ids=str)
def test_serialize_example_encodes_varints_of_each_count(sizes):
    for count in [*range(1, 40), 256, 259, 600]:
        values = make_random_values(sizes, count, seed=count)
        written = serialize_example({"x": np.array(values, np.uint64).view(np.int64)})
        assert written == encode_example(("x", encode_ints(*values)))


def test_serialize_example_encodes_boundary_values():
    for size in range(1, 6):
        values = [128**exponent - delta for exponent in range(size) for delta in (0, 1)]
        values = [*values, 128**size - 1] * 8
        assert serialize_example({"x": values}) == encode_example(("x", encode_ints(*values)))


def test_parse_tensor_rejects_overlong_varint_at_each_position():
    for position in range(100):
        data = encode_packed_tensor(
            b"\x81\1" * position + b"\x80" * 10 + bytes(100), position + 100
        )
        with pytest.raises(DecodeError, match="a varint is longer than 10 bytes") as caught:
            parse_tensor(data)
        assert caught.value.offset == len(data) - 110


@pytest.mark.parametrize("sizes", SIZE_MIXES[:-1], ids=str)
def test_decode_string_list_decodes_lengths_of_each_count(sizes):
    for count in [*range(100), 128, 300]:
        generator = random.Random(count)
        widths = generator.choices(sizes, k=count)
        lengths = [generator.randrange(128 if width == 1 else 700) for width in widths]
        data = b"".join(map(oracle.encode_varint, lengths, widths, strict=True)) + b"\xff" * sum(
            lengths
        )
        offsets = decode_string_list(data, count).offsets
        assert offsets.tolist() == [0, *itertools.accumulate(lengths)]


def test_decode_string_list_reports_largest_four_byte_length():
    data = oracle.encode_varint(2**28 - 1) * 100 + bytes(5)
    with assert_decode_error(f"string 0 needs {2**28 - 1} bytes, 5 remain", 400):
        decode_string_list(data, 100)


@pytest.mark.parametrize("prefix_size", [1, 2, 3])
def test_decode_string_list_rejects_truncated_last_length(prefix_size):
    for count in range(100):
        for view in iter_guarded_buffers(b"\x80\0" * count + b"\x80" * prefix_size):
            reason = (
                f"the length of string {count}: a varint is truncated after {prefix_size} bytes"
            )
            with assert_decode_error(reason, 2 * count):
                decode_string_list(view, count + 1, copy=False)
