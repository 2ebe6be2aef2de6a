"""Neither successful nor failing calls leak memory or references."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

from tests import oracle
from tests.codec.string_list.support import (
    ITEMS,
    TEXT_CONTAINERS,
    TEXTS,
    Message,
    raise_key_error,
    yield_then_raise,
)
from tests.leaks import assert_no_leak
from tfcore import (
    DecodeError,
    InvalidArgumentError,
    StringList,
    StringListDecoder,
    StringListEncoder,
    decode_string_list,
    encode_string_list,
)

ARROW = [pa.total_allocated_bytes]
BINARY, TEXT = oracle.encode_string_list(ITEMS), oracle.encode_string_list(TEXTS)


def decode_binary():
    return decode_string_list(BINARY, len(ITEMS))


def decode_text():
    return decode_string_list(TEXT, len(TEXTS))


def encode_incrementally():
    encoder, decoder = StringListEncoder(), StringListDecoder(BINARY)
    encoder.extend(decoder.data(size) for size in decoder.read_sizes(len(ITEMS)))
    encoder.extend(TEXTS)
    return encoder


@pytest.mark.parametrize("container", [name for name in TEXT_CONTAINERS if "pandas" not in name])
def test_encode_does_not_leak(container):
    def encode_items():
        encode_string_list(TEXT_CONTAINERS[container](TEXTS))

    assert_no_leak(encode_items, watch=TEXTS[2:], gauges=ARROW)


def test_encode_does_not_leak_converted_items():
    items = [b"x" * 600_000, "é" * 9, bytearray(3), memoryview(b"abc"), np.ones(3)[::2], Message()]
    assert_no_leak(lambda: encode_string_list(items), watch=items)
    assert_no_leak(lambda: encode_string_list(items[:2]), watch=items)


SUCCESSES = {
    "copy": lambda: decode_string_list(memoryview(BINARY), len(ITEMS), copy=True),
    "items": lambda: (
        decode_binary()[0],
        decode_binary()[1:],
        decode_binary()[::2],
        list(reversed(decode_binary())),
    ),
    "views": lambda: (decode_binary().data, decode_binary().offsets, decode_binary()[2:].offsets),
    "comparison": lambda: (
        decode_binary() == ITEMS,
        hash(decode_binary()),
        decode_binary().count(BINARY),
        repr(decode_text()),
    ),
    "bytes": lambda: (
        decode_binary().tolist(),
        decode_binary().to_numpy(),
        StringList(["", ""]).tolist(),
    ),
    "text": lambda: (decode_text().tolist(text=True), decode_text()[:4].tolist(text=True)),
    "StringDType": lambda: decode_text().to_numpy(text=True),
    "unconsumed capsules": lambda: decode_binary().__arrow_c_array__(),
    "consumed capsules": lambda: (pa.array(decode_binary()), pa.array(decode_text(), pa.string())),
    "pickle": lambda: [
        pickle.loads(pickle.dumps(decode_binary(), protocol)) for protocol in (4, 5)
    ],
    "finalized encoder": lambda: encode_incrementally().finalize(),
    "abandoned encoder": encode_incrementally,
}


@pytest.mark.parametrize("case", SUCCESSES)
def test_successful_call_does_not_leak(case):
    assert_no_leak(SUCCESSES[case], watch=[BINARY, TEXT, np.dtype(np.int64)], gauges=ARROW)


FAILURES = {
    "truncated list": (DecodeError, lambda: decode_string_list(BINARY, len(ITEMS) + 1)),
    "bad length": (DecodeError, lambda: decode_string_list(bytearray(b"\x80" * 9), 9)),
    "not text, to a list": (DecodeError, lambda: decode_binary().tolist(text=True)),
    "not text, to NumPy": (DecodeError, lambda: decode_binary().to_numpy(text=True)),
    "not text, to Arrow": (DecodeError, lambda: pa.array(decode_binary(), pa.string())),
    "bad offsets": (InvalidArgumentError, lambda: StringList.from_buffers([0, 2, 1], BINARY)),
    "wrong item": (TypeError, lambda: encode_string_list([BINARY, Message(TEXT), 1])),
    "surrogate": (InvalidArgumentError, lambda: encode_string_list(np.array(["a", "\ud800"]))),
    "item that raises": (
        KeyError,
        lambda: encode_string_list([BINARY, Message(action=raise_key_error)]),
    ),
    "iterator that raises": (KeyError, lambda: encode_string_list(yield_then_raise(BINARY))),
    "null in an array": (InvalidArgumentError, lambda: encode_string_list(pa.array(["a", None]))),
    "null in a stream": (
        InvalidArgumentError,
        lambda: encode_string_list(pa.chunked_array([["a"], ["b", None]])),
    ),
    "wrong Arrow type": (TypeError, lambda: encode_string_list(pa.chunked_array([[1], [2]]))),
}


@pytest.mark.parametrize("case", FAILURES)
def test_failing_call_does_not_leak(case):
    error, call = FAILURES[case]
    assert_no_leak(call, raises=error, watch=[BINARY, TEXT], gauges=ARROW)


def test_decode_releases_buffer_on_error():
    buffer = bytearray(b"\5a")
    with pytest.raises(DecodeError) as caught:
        decode_string_list(buffer, 1, copy=False)
    buffer.clear()  # a BufferError if the traceback, which is still alive, held a view
    assert caught.value.offset == 1
