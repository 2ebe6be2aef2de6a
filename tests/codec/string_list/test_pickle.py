"""Pickles of a StringList."""

import copy
import pickle

import numpy as np
import pytest

from tests.assertions import assert_raises_exactly
from tests.codec.string_list.support import ITEMS
from tfcore import StringList, decode_string_list


@pytest.mark.parametrize("protocol", range(2, 6))
@pytest.mark.parametrize("rows", [slice(None), slice(2, 6), slice(0, 0)])
def test_pickle_round_trips_each_protocol(protocol, rows):
    restored = pickle.loads(pickle.dumps(StringList(ITEMS)[rows], protocol))
    assert (type(restored), restored.tolist()) == (StringList, ITEMS[rows])


def test_pickle_stores_only_slice_contents():
    assert len(pickle.dumps(StringList([bytes(10_000), b"a"])[1:])) < 200


def test_pickle_out_of_band_does_not_copy():
    strings, buffers = StringList([bytes(10_000), b"a"]), []
    data = pickle.dumps(strings, 5, buffer_callback=buffers.append)
    restored = pickle.loads(data, buffers=buffers)
    assert len(data) < 200
    assert restored == strings
    assert np.shares_memory(np.asarray(restored.data), np.asarray(strings.data))


def test_pickle_out_of_band_copies_mutable_buffers():
    buffers = []
    data = pickle.dumps(StringList(ITEMS), 5, buffer_callback=buffers.append)
    received = [memoryview(bytearray(b"-" + bytes(buffer)))[1:] for buffer in buffers]  # misaligned
    restored = pickle.loads(data, buffers=received)
    for buffer in received:
        buffer[:] = b"\xff" * len(buffer)
    assert restored == ITEMS


def test_pickle_rejects_truncated_buffer():
    buffers = []
    data = pickle.dumps(StringList([b"abc"]), 5, buffer_callback=buffers.append)
    with assert_raises_exactly("the last offset is 3, but the data has 2 bytes"):
        pickle.loads(data, buffers=[buffers[0], b"ab"])


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_copy_is_independent_of_viewed_buffer(duplicate):
    buffer = bytearray(b"\1a")
    strings = duplicate(decode_string_list(buffer, 1, copy=False))
    buffer[1:] = b"b"
    assert strings == [b"a"]
