"""Inputs on both sides of each threshold in the vector loops and batches."""

import itertools

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import oracle
from tests.assertions import assert_decode_error
from tests.codec.string_list.support import BYTES_CONTAINERS, make_random_strings
from tests.guard_pages import iter_guarded_buffers
from tests.mutations import call_or_none
from tfcore import DecodeError, StringList, decode_string_list, encode_string_list

COUNTS = [count + step for count in (16, 32, 64, 72, 128, 512, 1024) for step in (-1, 0, 1)]
CODE_POINTS = "\0\x7f\x80\xff\u0100\u07ff\u0800\ud7ff\ue000\uffff\U00010000\U0010ffff"
EDGE_BYTES = bytes.fromhex("00 7f 80 8f 90 9f a0 bf c0 c1 c2 df e0 e1 ed ee ef f0 f1 f4 f5 ff")


def assert_round_trip(items):
    data = oracle.encode_string_list(items)
    strings = decode_string_list(data, len(items))
    assert strings.tolist() == items
    for source in (items, strings, pa.array(items, pa.binary())):
        assert encode_string_list(source) == data


def is_valid_utf8(items):
    return call_or_none(DecodeError, lambda: StringList(items).to_numpy(text=True)) is not None


@pytest.mark.parametrize("size", [0, 1, 127, 128])
def test_round_trip_counts_around_block_sizes(size):
    for count in COUNTS:
        assert_round_trip(make_random_strings([size] * count))


@pytest.mark.parametrize("size", [128, 2**14])
def test_round_trip_long_length_at_each_position(size):
    for position in [*range(140), 510, 511, 512, 513]:
        sizes = [index % 3 for index in range(max(position + 3, 140))]
        sizes[position] = size
        assert_round_trip(make_random_strings(sizes))


@pytest.mark.parametrize("width", [2, 3, 4, 5])
def test_decode_accepts_padded_length_at_each_position(width):
    items = make_random_strings([1] * 150)
    for position in range(len(items)):
        lengths = (
            b"\1" * position + oracle.encode_varint(1, width) + b"\1" * (len(items) - position - 1)
        )
        assert decode_string_list(lengths + b"".join(items), len(items)) == items


def test_decode_rejects_overlong_length_at_each_position():
    for position in range(150):
        reason = f"the length of string {position}: a varint is longer than 5 bytes"
        with assert_decode_error(reason, position):
            decode_string_list(bytes(position) + b"\x80" * 70 + bytes(150), 150)


def test_round_trip_items_of_each_size():
    assert_round_trip(make_random_strings(range(300)))
    texts = [("abcdefghijklmnopqrstuvw" * 14)[:size] for size in range(300)]
    assert StringList(texts).tolist(text=True) == texts


@pytest.mark.parametrize("suffix_length", [0, 1, 15, 16, 200])
def test_encode_short_item_with_each_remaining_capacity(suffix_length):
    for size in range(18):
        texts = ["abcdefghijklmnopq"[:size], *"z" * suffix_length]
        data = oracle.encode_string_list(texts)
        assert encode_string_list(texts) == encode_string_list(list(map(str.encode, texts))) == data


@pytest.mark.parametrize("last", ["é", bytearray(b"b"), bytes(2**18)], ids=type)
def test_encode_short_list_with_slow_path_last_item(last):
    assert encode_string_list((b"a", "b", last)) == oracle.encode_string_list([b"a", "b", last])


def test_encode_wide_character_at_block_boundaries():
    texts = [
        "a" * prefix_length + char + "b" * suffix_length
        for char in CODE_POINTS[2:]
        for prefix_length in (0, 1, 62, 63, 64, 127, 128)
        for suffix_length in range(5)
    ]
    for source in texts, np.array(texts):
        assert encode_string_list(source) == oracle.encode_string_list(texts)


@pytest.mark.parametrize(
    "container", ["object array", "arrow binary, chunked", "arrow binary_view"]
)
def test_round_trip_counts_around_gil_release_threshold(container):
    items = make_random_strings([7, 0, 9] * 11_000)
    for count in (2**15 - 1, 2**15):
        data = encode_string_list(BYTES_CONTAINERS[container](items[:count]))
        assert data == bytes(map(len, items[:count])) + b"".join(items[:count])
        assert decode_string_list(data, count) == items[:count]


def test_encode_code_point_widths_in_each_order():
    texts = ["".join(chars) for chars in itertools.product(CODE_POINTS, repeat=3)]
    texts += [char * count for char in CODE_POINTS for count in (239, 240, 241, 16_384, 16_385)]
    assert encode_string_list(texts) == oracle.encode_string_list(texts)


def test_round_trip_every_code_point():
    text = np.r_[:0xD800, 0xE000:0x110000].astype("<u4").tobytes().decode("utf-32-le")
    strings = StringList([text])
    assert strings[0] == text.encode()
    assert strings.to_numpy(text=True)[0] == text


def test_utf8_validation_matches_python_on_edge_sequences():
    for first, second in itertools.product(EDGE_BYTES, repeat=2):
        for rest in (b"", b"\x80", b"\xbf\x80", b"\x80\xc0", b"a"):
            item = bytes([first, second]) + rest
            assert is_valid_utf8([item]) == (
                call_or_none(UnicodeDecodeError, item.decode) is not None
            ), item


@given(st.lists(st.lists(st.sampled_from(EDGE_BYTES), max_size=4).map(bytes), max_size=3))
def test_utf8_validation_matches_python_on_random_items(items):
    assert is_valid_utf8(items) == all(
        call_or_none(ValueError, item.decode) is not None for item in items
    )


def test_utf8_validation_checks_each_position():
    for position in [*range(140), *range(4090, 4100), 8191, 8192]:
        for tail in (b"", b"a" * 130):
            assert is_valid_utf8([b"a" * position + "€".encode() + tail])
            assert not is_valid_utf8([b"a" * position + b"\x80" + tail])
            assert not is_valid_utf8([b"a" * position + b"\xe2\x82" + tail])
    assert not is_valid_utf8([b"a" * 63 + b"\xc3" + b"a" * 64 + b"\xa9"])


def test_decode_does_not_read_past_lengths():
    for count, width in itertools.product(range(150), (1, 2, 4)):
        for view in iter_guarded_buffers(oracle.encode_varint(0, width) * count):
            assert decode_string_list(view, count, copy=False) == [b""] * count


def test_codecs_do_not_read_past_items():
    for size in range(1, 150):
        data = oracle.encode_string_list([b"a" * size])
        for view in iter_guarded_buffers(b"a" * size):
            assert encode_string_list([view.data]) == data
            assert encode_string_list(view.view(f"S{size}")) == data
            strings = StringList.from_buffers([0, size], view, copy=False)
            assert strings.tolist() == [b"a" * size]
            assert pa.array(strings, pa.string()).to_pylist() == ["a" * size]
        for view in iter_guarded_buffers(bytes(size)):
            assert encode_string_list(view.view(f"S{size}")) == b"\0"
