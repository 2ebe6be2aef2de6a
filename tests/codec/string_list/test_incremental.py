"""StringListEncoder and StringListDecoder, including out-of-order calls."""

import gc

import pyarrow as pa
import pytest

from tests import golden, oracle
from tests.assertions import assert_decode_error, assert_raises_exactly
from tests.codec.string_list.support import (
    TEXT_CONTAINERS,
    TEXTS,
    Message,
    raise_key_error,
    yield_then_raise,
)
from tfcore import InvalidArgumentError, StringListDecoder, StringListEncoder, protos


@pytest.mark.parametrize("row", golden.load_rows("string_lists"), ids=lambda row: row.name)
def test_append_matches_golden_bytes(row):
    encoder = StringListEncoder()
    for item in row.items:
        encoder.append(item)
    assert (len(encoder), encoder.finalize()) == (len(row.items), row.data)


def test_append_accepts_bytes_text_and_messages():
    encoder = StringListEncoder()
    for item in (bytearray(b"a"), "é", protos.KernelDef(op="Add"), Message(b"other")):
        encoder.append(item)
    assert encoder.finalize() == oracle.encode_string_list([b"a", "é", b"\n\3Add", b"other"])


@pytest.mark.parametrize("container", TEXT_CONTAINERS)
def test_extend_accepts_any_container(container):
    encoder = StringListEncoder()
    encoder.append("first")
    encoder.extend(TEXT_CONTAINERS[container](TEXTS))
    encoder.append("last")
    assert len(encoder) == len(TEXTS) + 2
    assert encoder.finalize() == oracle.encode_string_list(["first", *TEXTS, "last"])


def test_extend_accepts_empty_input():
    encoder = StringListEncoder()
    encoder.extend([])
    encoder.extend(iter([]))
    assert encoder.finalize() == b""


def test_append_copies_item():
    encoder, buffer = StringListEncoder(), bytearray(b"a")
    encoder.append(buffer)
    buffer[:] = b"changed"
    assert encoder.finalize() == b"\1a"


@pytest.mark.parametrize(
    ("method", "argument", "error", "message"),
    [
        ("append", 1, TypeError, "string 1 must be bytes-like or str, got int"),
        ("append", None, InvalidArgumentError, "string 1 is null"),
        ("append", "b\ud800", InvalidArgumentError, "string 1 contains a lone surrogate"),
        ("append", Message(action=raise_key_error), KeyError, "caller's code"),
        ("append", Message(5), TypeError, "got int"),
        ("extend", "abc", TypeError, "got a single str"),
        ("extend", ["b", "c", 1], TypeError, "string 2 must be"),
        ("extend", yield_then_raise("b", "c"), KeyError, "caller's code"),
        ("extend", pa.array(["b", None]), InvalidArgumentError, "string 1 is null"),
    ],
)
def test_encoder_is_unchanged_after_error(method, argument, error, message):
    encoder = StringListEncoder()
    encoder.append("a")
    with pytest.raises(error, match=message):
        getattr(encoder, method)(argument)
    encoder.append("z")
    assert (len(encoder), encoder.finalize()) == (2, b"\1\1az")


@pytest.mark.parametrize(
    "call",
    [
        lambda encoder: encoder.append(b"a"),
        lambda encoder: encoder.extend([]),
        lambda encoder: encoder.finalize(),
    ],
    ids=["append", "extend", "finalize"],
)
def test_encoder_rejects_calls_after_finalize(call):
    encoder = StringListEncoder()
    encoder.finalize()
    with assert_raises_exactly("the encoder was already finalized"):
        call(encoder)


def test_append_rejects_reentrant_finalize():
    encoder = StringListEncoder()
    with assert_raises_exactly("the encoder was already finalized"):
        encoder.append(Message(action=encoder.finalize))


def test_extend_rejects_reentrant_finalize():
    encoder = StringListEncoder()
    with assert_raises_exactly("the encoder was already finalized"):
        encoder.extend(encoder.finalize() for _ in range(1))


def test_append_is_reentrant():
    encoder, long_item = StringListEncoder(), b"x" * 10_000
    encoder.append(Message(b"outer", lambda: encoder.append(long_item)))
    assert encoder.finalize() == oracle.encode_string_list([long_item, b"outer"])


def test_encoder_rejects_constructor_arguments():
    with pytest.raises(TypeError, match="argument"):
        StringListEncoder([b"a"])


def test_data_reads_chunks_of_any_size():
    decoder = StringListDecoder(b"\2\1abc")
    assert decoder.read_sizes(2) == [2, 1]
    assert [decoder.data(size) for size in (1, 0, 2, 0)] == [b"a", b"", b"bc", b""]


def test_data_outlives_decoder_and_input():
    decoder = StringListDecoder(bytearray(b"\3abc"))
    view = decoder.data(*decoder.read_sizes(1))
    del decoder
    gc.collect()
    reuse = [StringListDecoder(bytearray(b"\3xyz")) for _ in range(20)]
    assert (type(view), view) == (memoryview, b"abc")
    del reuse


def test_decoder_rejects_out_of_order_calls():
    decoder = StringListDecoder(b"\2\1abc")
    with assert_raises_exactly("read_sizes must be called before data"):
        decoder.data(0)
    assert decoder.read_sizes(2) == [2, 1]
    assert decoder.data(2) == b"ab"
    with assert_raises_exactly("read_sizes was already called"):
        decoder.read_sizes(2)
    assert decoder.data(1) == b"c"


def test_read_sizes_can_be_retried():
    decoder = StringListDecoder(b"\2\1abc")
    with assert_decode_error("2 trailing bytes follow 1 strings", 3):
        decoder.read_sizes(1)
    assert decoder.read_sizes(2) == [2, 1]


def test_data_rejects_invalid_size_without_consuming():
    decoder = StringListDecoder(b"\3abc")
    decoder.read_sizes(1)
    for size in (4, 2**70):
        with assert_decode_error(f"{size} bytes were requested, 3 remain", 1):
            decoder.data(size)
    with assert_raises_exactly("size must not be negative, got -1"):
        decoder.data(-1)
    with pytest.raises(TypeError, match="integer"):
        decoder.data(1.0)
    assert decoder.data(3) == b"abc"
