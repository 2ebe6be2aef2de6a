"""Leak checks for Examples, Predict requests and record files, on success and on failure."""

import io

import numpy as np
import pytest

from tests.leaks import assert_no_leak
from tests.oracle import encode_bytes_field, encode_message_field, encode_varint_field
from tests.records.support import (
    COMPRESS,
    RECORDS,
    FullDisk,
    encode_entry,
    encode_example,
    encode_floats,
    encode_ints,
    encode_records,
    encode_strings,
    parametrize_compression,
    write_to_bytes,
)
from tfcore import DecodeError, InvalidArgumentError
from tfcore.records import (
    RecordWriter,
    parse_example,
    parse_examples,
    read_records,
    serialize_example,
)
from tfcore.serving import decode_predict_request, encode_predict_request

ARRAY, WORDS = np.arange(300), ["a", b"b" * 300]
VALUES = {"array": ARRAY, "words": WORDS, "floats": [0.5], "cast": np.zeros(3)}
REQUEST = encode_predict_request("model", VALUES, version=2**40, output_filter=["scores"])
REQUEST += encode_entry(2, "merged", encode_varint_field(1, 7), encode_bytes_field(8, "text"))
EXAMPLE = serialize_example(VALUES) + encode_example(
    ("merged", encode_ints(1), encode_strings(bytes(5000)))
)
OVERLONG = encode_example(
    ("x", encode_message_field(3, encode_bytes_field(1, b"\x80" * 10 + b"\1")))
)

CALLS = {
    "encode": (lambda: encode_predict_request("model", VALUES, output_filter=["scores"]), ()),
    "encode, invalid value": (
        lambda: encode_predict_request("m", VALUES | {"z": object()}),
        TypeError,
    ),
    "decode": (lambda: decode_predict_request(REQUEST), ()),
    "decode a buffer": (lambda: decode_predict_request(bytearray(REQUEST)), ()),
    "decode, truncated": (lambda: decode_predict_request(REQUEST + b"\x12\5"), DecodeError),
    "decode, invalid merge": (
        lambda: decode_predict_request(encode_entry(2, "x", b"", b"\x08")),
        DecodeError,
    ),
    "decode, too large": (lambda: decode_predict_request(REQUEST, max_bytes=2500), DecodeError),
    "serialize": (lambda: serialize_example(VALUES), ()),
    "serialize, invalid value": (
        lambda: serialize_example(VALUES | {"z": 2**63}),
        InvalidArgumentError,
    ),
    "parse": (lambda: parse_example(EXAMPLE), ()),
    "parse, invalid value": (lambda: parse_example(EXAMPLE + OVERLONG), DecodeError),
    "batch": (lambda: parse_examples([EXAMPLE, bytearray(EXAMPLE)]), ()),
    "batch by name": (lambda: parse_examples([EXAMPLE], names=["words", "absent"]), ()),
    "batch, truncated": (lambda: parse_examples([EXAMPLE, EXAMPLE[:-1]]), DecodeError),
    "batch, two kinds": (
        lambda: parse_examples([EXAMPLE, encode_example(("words", encode_floats()))]),
        DecodeError,
    ),
    "batch, too large": (lambda: parse_examples([EXAMPLE], max_bytes=5000), DecodeError),
}


@pytest.mark.parametrize(("call", "raises"), CALLS.values(), ids=CALLS)
def test_message_codecs_do_not_leak(call, raises):
    assert_no_leak(call, raises=raises, watch=[ARRAY, WORDS, *WORDS, REQUEST, EXAMPLE])


@parametrize_compression
def test_read_records_does_not_leak(compression):
    data = COMPRESS[compression](encode_records([*RECORDS, bytes(2**15)]))
    assert_no_leak(lambda: list(read_records(io.BytesIO(data))), watch=[data])
    assert_no_leak(lambda: next(read_records(io.BytesIO(data))), watch=[data])
    assert_no_leak(lambda: list(read_records(io.BytesIO(data[:-1]))), raises=DecodeError)


@parametrize_compression
def test_record_writer_does_not_leak(compression):
    def write_to_full_disk():
        with RecordWriter(FullDisk(5), compression) as writer:
            writer.write(records[0])

    records = [b"short" * 9, bytearray(9), bytes(2**15)]
    assert_no_leak(lambda: write_to_bytes(records, compression), watch=records)
    assert_no_leak(write_to_full_disk, raises=OSError, watch=records)
