"""StringList as a sequence, and its conversions."""

import gc
from collections.abc import Sequence

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import oracle
from tests.assertions import assert_decode_error, assert_raises_exactly
from tests.codec.string_list.support import BYTES_CONTAINERS, ITEMS, TEXTS
from tfcore import StringList, decode_string_list, encode_string_list


@pytest.fixture(params=["complete", "slice"])
def strings(request):
    return (
        StringList(ITEMS) if request.param == "complete" else StringList([b"<", *ITEMS, b">"])[1:-1]
    )


@pytest.mark.parametrize("container", BYTES_CONTAINERS)
def test_string_list_accepts_any_container(container):
    assert StringList(BYTES_CONTAINERS[container](ITEMS)).tolist() == ITEMS


@pytest.mark.parametrize("empty", [StringList(), StringList([]), StringList(ITEMS)[3:1]])
def test_string_list_supports_empty_list(empty):
    assert not empty
    assert (list(empty), empty.offsets.tolist(), bytes(empty.data)) == ([], [0], b"")
    assert empty[:] == empty.tolist(text=True) == []
    assert empty.to_numpy().shape == empty.to_numpy(text=True).shape == (0,)
    assert encode_string_list(empty) == b""


def test_string_list_rejects_none():
    with pytest.raises(TypeError, match="not iterable"):
        StringList(None)


def test_string_list_copies_view_of_mutable_buffer():
    buffer = bytearray(b"\1a")
    strings = StringList(decode_string_list(buffer, 1, copy=False))
    buffer[1:] = b"b"
    assert strings == [b"a"]


def test_string_list_is_sequence(strings):
    assert isinstance(strings, Sequence)
    assert (len(strings), list(strings), list(reversed(strings))) == (7, ITEMS, ITEMS[::-1])
    match strings:
        case [first, *_, last]:
            assert (first, last) == (ITEMS[0], ITEMS[-1])
        case _:
            pytest.fail("it did not match a sequence pattern")


def test_string_list_is_immutable(strings):
    with pytest.raises(TypeError):
        strings[0] = b"a"
    with pytest.raises(AttributeError):
        strings.data = b"a"
    with pytest.raises(TypeError, match="read-only"):
        strings.data[0] = 1
    with pytest.raises(ValueError, match="read-only"):
        strings.offsets[0] = 1


def test_offsets_cannot_be_made_writable():
    with pytest.raises(ValueError, match="WRITEABLE"):
        StringList(ITEMS).offsets.flags.writeable = True


def test_getitem_returns_bytes(strings):
    assert [strings[index] for index in range(-7, 7)] == ITEMS * 2
    assert strings[np.int8(-2)] == ITEMS[-2]
    assert type(strings[0]) is bytes


@pytest.mark.parametrize("index", [7, -8, 2**70, -(2**70)])
def test_getitem_rejects_out_of_range_index(strings, index):
    with assert_raises_exactly(f"index {index} is out of range for 7 strings", IndexError):
        strings[index]


@pytest.mark.parametrize("key", [1.0, "1", None, [1]])
def test_getitem_rejects_non_integer_index(strings, key):
    with pytest.raises(TypeError, match="integer"):
        strings[key]


@given(st.slices(9), st.slices(9))
def test_slice_matches_list_semantics(first, second):
    part, expected = StringList(ITEMS)[first][second], ITEMS[first][second]
    assert type(part) is StringList
    assert part.tolist() == expected
    assert encode_string_list(part) == oracle.encode_string_list(expected)


def test_slice_accepts_bounds_beyond_64_bits(strings):
    assert strings[-(2**70) : 2**70] == ITEMS
    assert strings[:: 2**70] == ITEMS[:1]
    assert strings[:: -(2**70)] == ITEMS[-1:]


def test_slice_is_view(strings):
    assert np.shares_memory(np.asarray(strings[2:4].data), np.asarray(strings.data))


def test_iterator_stays_exhausted(strings):
    for iterator in (iter(strings), reversed(strings)):
        assert len(list(iterator)) == 7
        assert list(iterator) == []


def test_search_methods_compare_bytes():
    strings = StringList([b"x", b"a", b"", b"ab", b"a", b"y"])[1:-1]
    assert [strings.count(value) for value in (b"a", b"", b"b", b"x", "a", 1)] == [2, 1, 0, 0, 0, 0]
    assert bytearray(b"ab") in strings
    assert memoryview(b"a-b")[::2] in strings
    assert "ab" not in strings
    assert [strings.index(b"a", start) for start in (0, 1, -1, -9)] == [0, 3, 3, 0]
    for bounds in ((1, 3), (4, 9), (3, 1)):
        with assert_raises_exactly("b'a' is not in the list", ValueError):
            strings.index(b"a", *bounds)


def test_eq_and_hash_match_tuple(strings):
    assert strings == StringList(ITEMS) == ITEMS
    assert tuple(ITEMS) == strings
    assert hash(strings) == hash(tuple(ITEMS))


@pytest.mark.parametrize("other", [[b"a", b"bc"], [b"ab", b"d"], [b"ab"], [b"ab", b"c", b""]])
def test_eq_compares_bytes_and_boundaries(other):
    assert StringList([b"ab", b"c"]) != other
    assert StringList([b"ab", b"c"]) != StringList(other)


@pytest.mark.parametrize("other", [["a"], b"a", None, {b"a"}])
def test_eq_is_false_for_other_types(other):
    assert StringList([b"a"]) != other


def test_repr_is_abbreviated():
    assert repr(StringList()) == "StringList([])"
    assert repr(StringList([b"a" * 40, b"b" * 41, b"", b"\0", b"e", b"f", b"g"])) == (
        f"StringList([b'{'a' * 40}', b'{'b' * 40}'..., b'', b'\\x00', b'e', ... 2 more])"
    )


def test_offsets_and_data_describe_items(strings):
    assert strings.offsets.dtype == np.int64
    assert strings.offsets.tolist() == [0, 4, 4, 6, 7, 9, 137, 150]
    assert strings.data == b"".join(ITEMS)


def test_views_outlive_list_and_input():
    strings = decode_string_list(bytearray(b"\2\0\1abc"), 3)
    offsets, data, part, iterator = strings.offsets, strings.data, strings[2:], iter(strings)
    del strings
    gc.collect()
    reuse = [decode_string_list(bytearray(b"\1\1\1xyz"), 3) for _ in range(20)]
    assert (offsets.tolist(), data, part, next(iterator)) == ([0, 2, 2, 3], b"abc", [b"c"], b"ab")
    del reuse


def test_to_numpy_preserves_zero_bytes(strings):
    for array in (strings.to_numpy(), np.asarray(strings), np.array(strings)):
        assert (array.dtype, array.tolist(), array.flags.writeable) == (object, ITEMS, True)


@pytest.mark.parametrize("texts", [TEXTS, ["ascii", "", "a\0"], ["a"] * 200 + TEXTS * 40])
def test_text_conversion_decodes_utf8(texts):
    strings = StringList([b"\xff", *texts, b"\xff"])[1:-1]
    assert strings.tolist(text=True) == texts
    for array in (strings.to_numpy(text=True), np.asarray(strings, np.dtypes.StringDType())):
        assert (array.dtype.kind, array.tolist()) == ("T", texts)


def test_asarray_supports_fixed_width_dtype():
    strings = StringList(["größe", "a"])
    assert np.asarray(strings, "U9").tolist() == strings.__array__(str).tolist() == ["größe", "a"]
    assert np.asarray(strings, "S").tolist() == strings.tolist()


def test_asarray_never_corrupts_text_for_unsized_dtype():
    """NumPy does not forward such a dtype to `__array__`, and decodes the bytes as ASCII."""
    assert np.asarray(StringList(["plain", "a"]), "U").tolist() == ["plain", "a"]
    with pytest.raises(UnicodeDecodeError):
        np.asarray(StringList(["é"]), "U")


def test_asarray_rejects_copy_false(strings):
    with assert_raises_exactly("copy=False is not supported: a StringList needs a copy"):
        np.asarray(strings, copy=False)


@pytest.mark.parametrize("convert", [StringList.tolist, StringList.to_numpy])
@pytest.mark.parametrize(
    ("items", "index", "offset"),
    [
        ([b"ab", b"c\xff"], 1, 2),
        ([b"", b"\xc3", b"\xa9"], 1, 0),
        ([b"\xed\xa0\x80"], 0, 0),
        (["é" * 1000] * 200 + [b"\xc0\x80"], 200, 400_000),
    ],
    ids=["stray byte", "character split between items", "surrogate", "large"],
)
def test_text_conversion_rejects_invalid_utf8(convert, items, index, offset):
    with assert_decode_error(f"string {index} is not UTF-8", offset):
        convert(StringList([b"skipped", *items])[1:], text=True)


@pytest.mark.parametrize("dtype", ["i1", ">i4", "u8", "i8"])
def test_from_buffers_accepts_any_integer_dtype(dtype):
    strings = StringList.from_buffers(np.array([1, 9, 3, 9, 3, 9, 4], dtype)[::2], b"-abc-")
    assert (strings, strings.offsets.tolist()) == ([b"ab", b"", b"c"], [0, 2, 2, 3])


@pytest.mark.parametrize(("copy", "expected"), [(None, b"a"), (False, b"b")])
def test_from_buffers_always_copies_offsets(copy, expected):
    offsets, data = np.array([0, 1]), bytearray(b"a")
    strings = StringList.from_buffers(offsets, data, copy=copy)
    offsets[1], data[:] = 10**9, b"b"
    assert strings == [expected]


@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        *(
            (offsets, f"offsets must be a flat sequence of one or more integers, got {actual}")
            for offsets, actual in [
                ([], "shape (0,) and dtype float64"),
                ([[0]], "shape (1, 1) and dtype int64"),
                ([0.0], "shape (1,) and dtype float64"),
                (0, "shape () and dtype int64"),
            ]
        ),
        ([0, 4], "the last offset is 4, but the data has 3 bytes"),
        ([-1, 1], "string 0 has offsets that are negative or out of order"),
        ([0, 2, 1, 3], "string 1 has offsets that are negative or out of order"),
        ([0, 9, 3], "string 0 has offsets that are negative or out of order"),
        (np.array([0, 2**63], "u8"), "string 0 has offsets that are negative or out of order"),
    ],
)
def test_from_buffers_rejects_invalid_offsets(offsets, message):
    with assert_raises_exactly(message):
        StringList.from_buffers(offsets, b"abc")
