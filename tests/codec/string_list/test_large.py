"""Lists that exceed TensorFlow's 32-bit sizes."""

import numpy as np
import pyarrow as pa
import pytest

from tests import oracle
from tests.assertions import assert_raises_exactly
from tfcore import StringList, StringListDecoder, decode_string_list, encode_string_list

pytestmark = pytest.mark.large


def test_round_trip_list_over_2_gib():
    items = [bytes([letter]) * 2**20 for letter in b"abc"] * 700 + [b"last"]
    data = encode_string_list(items)
    assert len(data) == 2100 * (2**20 + 3) + 5 > 2**31
    assert data.startswith(oracle.encode_varint(2**20) * 2100 + b"\4a")

    strings = decode_string_list(data, len(items))
    assert all(actual == expected for actual, expected in zip(strings, items, strict=True))
    assert encode_string_list(strings) == data

    column = pa.array(strings)
    assert column[-1].as_py() == b"last"
    assert encode_string_list(column) == data
    assert pa.array(strings[-1:], pa.string()).to_pylist() == ["last"]


def test_round_trip_item_of_maximum_size():
    item = np.zeros(2**32 - 1, np.uint8)
    item[-1] = 1
    data = encode_string_list([item, b"z"])
    assert (data[:7], data[-3:], len(data)) == (b"\xff\xff\xff\xff\x0f\1\0", b"\0\1z", 2**32 + 6)
    assert StringListDecoder(data).read_sizes(2) == [2**32 - 1, 1]
    strings = decode_string_list(data, 2)
    assert strings[1] == b"z"
    assert encode_string_list(strings) == data


def test_from_buffers_rejects_4_gib_item():
    with assert_raises_exactly("string 1 exceeds the maximum size of 4 GiB - 1"):
        StringList.from_buffers([0, 1, 2**32 + 1], np.zeros(2**32 + 1, np.uint8), copy=False)
