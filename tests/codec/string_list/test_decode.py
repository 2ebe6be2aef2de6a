"""decode_string_list: valid input, invalid input, and when it copies."""

import mmap

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import golden, oracle
from tests.assertions import assert_decode_error, assert_raises_exactly
from tests.codec.string_list.support import ITEMS, item_lists, make_random_strings
from tests.leaks import measure_peak_memory
from tests.mutations import call_or_none, iter_single_mutations, mutated_bytes
from tfcore import DecodeError, StringListDecoder, decode_string_list

DATA = b"\2\0\1abc"


def decode_incrementally(data, count, **options):
    decoder = StringListDecoder(data, **options)
    return [decoder.data(size) for size in decoder.read_sizes(count)]


def assert_matches_oracle(data, count):
    expected = call_or_none(ValueError, oracle.decode_string_list, data, count)
    assert call_or_none(DecodeError, decode_string_list, data, count) == expected


def make_read_only(array):
    array.flags.writeable = False
    return array


parametrize_decoders = pytest.mark.parametrize("read", [decode_string_list, decode_incrementally])


@parametrize_decoders
@pytest.mark.parametrize("row", golden.load_rows("string_lists"), ids=lambda row: row.name)
def test_decode_reads_golden_bytes(read, row):
    assert list(read(row.data, len(row.items))) == row.items


@given(item_lists, st.data())
def test_decode_accepts_padded_lengths(items, data):
    generator = data.draw(st.randoms(use_true_random=True))
    lengths = [
        oracle.encode_varint(len(item), generator.choice([1, 1, 2, 3, 4, 5])) for item in items
    ]
    assert decode_string_list(b"".join(lengths + items), len(items)) == items


@given(item_lists, st.integers(-1, 1), st.data())
def test_decode_matches_oracle_on_corrupt_input(items, count_error, data):
    mutated = data.draw(mutated_bytes(oracle.encode_string_list(items)))
    assert_matches_oracle(mutated, max(len(items) + count_error, 0))


def test_decode_matches_oracle_on_single_mutations():
    items = make_random_strings([1, 0] * 35 + [130, 2])
    for mutated in iter_single_mutations(oracle.encode_string_list(items)):
        assert_matches_oracle(mutated, len(items))


@parametrize_decoders
def test_decode_rejects_truncation_at_each_offset(read):
    data = oracle.encode_string_list(ITEMS * 12)
    for size in range(len(data)):
        with pytest.raises(DecodeError) as caught:
            read(data[:size], len(ITEMS) * 12)
        assert 0 <= caught.value.offset <= size


REJECTIONS = {
    "more strings than bytes": (b"\0\0", 3, "3 strings need at least 3 bytes, 2 remain", 0),
    "no bytes": (b"", 1, "1 strings need at least 1 bytes, 0 remain", 0),
    "count beyond 64 bits": (
        *(b"\0", 2**70),
        *(f"{2**70} strings need at least {2**70} bytes, 1 remain", 0),
    ),
    "short string": (b"\1\5abc", 2, "string 1 needs 5 bytes, 2 remain", 3),
    "string longer than the input": (b"\x7f\1\1ab", 3, "string 0 needs 127 bytes, 2 remain", 3),
    "largest length": (b"\xff\xff\xff\xff\x0f", 1, "string 0 needs 4294967295 bytes, 0 remain", 5),
    "lengths that wrap 32 bits": (
        *(oracle.encode_varint(2**32 - 1) + b"\2a", 2),
        *("string 0 needs 4294967295 bytes, 1 remain", 6),
    ),
    "trailing bytes": (b"\1abc", 1, "2 trailing bytes follow 1 strings", 2),
    "bytes but no strings": (b"\0", 0, "1 trailing bytes follow 0 strings", 0),
    "truncated length": (
        *(b"\0\x80\x80", 2),
        *("the length of string 1: a varint is truncated after 2 bytes", 1),
    ),
    "missing length": (
        *(b"\x80\0", 2),
        *("the length of string 1: a varint is truncated after 0 bytes", 2),
    ),
    "six-byte length": (
        *(b"\0" + oracle.encode_varint(0, 6), 2),
        *("the length of string 1: a varint is longer than 5 bytes", 1),
    ),
    "length beyond 32 bits": (
        *(b"\0" + oracle.encode_varint(2**32), 2),
        *("the length of string 1: 4294967296 exceeds the maximum of 32 bits", 1),
    ),
    "invalid length, read without the GIL": (
        *(bytes(40_000) + oracle.encode_varint(0, 6) + bytes(99), 40_100),
        *("the length of string 40000: a varint is longer than 5 bytes", 40_000),
    ),
}


@parametrize_decoders
@pytest.mark.parametrize("case", REJECTIONS)
def test_decode_rejects_malformed_input(read, case):
    data, count, reason, offset = REJECTIONS[case]
    with assert_decode_error(reason, offset):
        read(data, count)


@parametrize_decoders
def test_decode_validates_count(read):
    assert len(read(DATA, np.uint8(3))) == 3
    with assert_raises_exactly("count must not be negative, got -1"):
        read(DATA, -1)
    with pytest.raises(TypeError, match="integer"):
        read(DATA, 3.0)


@parametrize_decoders
@pytest.mark.parametrize(
    ("data", "actual"),
    [
        ("abc", "str"),
        (None, "NoneType"),
        ([0], "list"),
        (np.array([b"a"], object), "an array of objects or text"),
        (np.array(["a"]), "an array of objects or text"),
        (np.array(["a"], "T"), "an array of StringDType()"),
    ],
)
def test_decode_rejects_non_bytes_input(read, data, actual):
    with assert_raises_exactly(f"expected a bytes-like object, got {actual}", TypeError):
        read(data, 0)


@parametrize_decoders
@pytest.mark.parametrize("copy", [None, False, True])
@pytest.mark.parametrize(
    "data",
    [
        bytearray(DATA),
        memoryview(b"--" + DATA + b"--")[2:-2],
        memoryview(DATA[::-1])[::-1],
        np.frombuffer(DATA, np.uint8).repeat(2)[::2],
        np.frombuffer(DATA, ">u2"),
        np.asfortranarray(np.frombuffer(DATA, np.uint8).reshape(2, 3)),
        np.bytes_(DATA),
    ],
    ids=["bytearray", "slice", "reversed", "strided", "wide", "Fortran", "bytes subclass"],
)
def test_decode_accepts_any_buffer(read, data, copy):
    assert list(read(data, 3, copy=copy)) == [b"ab", b"", b"c"]


@parametrize_decoders
@pytest.mark.parametrize("data", [b"", bytearray(), memoryview(b"a")[:0], np.zeros((2, 0))])
def test_decode_accepts_empty_buffer(read, data):
    assert list(read(data, 0)) == []


def test_decode_pins_mmap_only_when_viewing(tmp_path):
    path = tmp_path / "strings"
    path.write_bytes(DATA)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        copied, viewed = decode_string_list(mapped, 3), decode_string_list(mapped, 3, copy=False)
        with pytest.raises(BufferError):
            mapped.close()
        assert viewed == copied
        del viewed
    assert copied == [b"ab", b"", b"c"]


@pytest.mark.parametrize("copy", [None, False, True])
@pytest.mark.parametrize(
    ("data", "is_immutable"),
    [
        (DATA, True),
        (memoryview(b"-" + DATA)[1:], True),
        (np.frombuffer(DATA, np.uint8)[:], False),  # like an unpickled array, which can change
        (decode_string_list(bytearray(b"\6" + DATA), 1).data, True),
        (bytearray(DATA), False),
        (memoryview(bytearray(DATA)).toreadonly(), False),
        (make_read_only(np.frombuffer(DATA, np.uint8).copy()), False),
        (make_read_only(np.frombuffer(bytearray(DATA), np.uint8)), False),
        (decode_string_list(bytearray(b"\6" + DATA), 1, copy=False).data, False),
    ],
    ids=lambda value: type(value).__name__,
)
def test_decode_views_only_immutable_input_by_default(data, is_immutable, copy):
    viewed = is_immutable if copy is None else not copy
    for view in (
        decode_string_list(data, 3, copy=copy).data,
        decode_incrementally(data, 3, copy=copy)[0],
    ):
        shared = np.shares_memory(np.frombuffer(view, np.uint8), np.frombuffer(data, np.uint8))
        assert (shared, view.readonly) == (viewed, True)


def test_decode_copies_bytearray():
    buffer = bytearray(DATA)
    strings = decode_string_list(buffer, 3)
    buffer[:] = b"something longer"
    assert strings == [b"ab", b"", b"c"]


def test_decode_view_retains_validated_lengths():
    buffer = bytearray(DATA)
    strings = decode_string_list(buffer, 3, copy=False)
    buffer[:] = b"\xff\xff\xffxyz"
    assert strings == [b"xy", b"", b"z"]
    with pytest.raises(BufferError):
        buffer.clear()


def test_decode_result_survives_memoryview_release():
    with memoryview(bytearray(DATA)) as view:
        strings = decode_string_list(view, 3, copy=False)
    assert strings == [b"ab", b"", b"c"]


def test_decode_allocates_only_offsets():
    data = oracle.encode_string_list([bytes(100)] * 10_000)
    assert measure_peak_memory(lambda: decode_string_list(data, 10_000)) < 1.1 * 8 * 10_000


def test_decode_validates_count_before_allocating():
    assert (
        measure_peak_memory(lambda: call_or_none(DecodeError, decode_string_list, DATA, 10**8))
        < 10_000
    )
