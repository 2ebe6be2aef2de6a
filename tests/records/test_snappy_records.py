"""Records in TensorFlow's framing of Snappy."""

import struct

import pytest

from tests.leaks import measure_peak_memory
from tests.oracle import encode_varint
from tests.records.support import (
    RECORDS,
    ShortIoFile,
    compress_snappy,
    encode_records,
    make_random_bytes,
    parametrize_golden,
    read_until_error,
)
from tfcore import TruncatedError

UNCOMPRESSED = encode_records(RECORDS)


@parametrize_golden("snappy_files")
def test_snappy_reads_tensorflow_files(row):
    assert (
        read_until_error(row.data)
        == read_until_error(ShortIoFile(1, row.data))
        == (row.records, None)
    )


@pytest.mark.parametrize("block_size", [1, 7, 2**18, 2**22])
def test_snappy_block_boundary_may_be_at_any_offset(block_size):
    records = [*RECORDS, make_random_bytes(min(2**21, 8 * block_size)), b"after"]
    assert read_until_error(compress_snappy(encode_records(records), block_size)) == (records, None)


def test_snappy_truncation_at_any_offset_raises():
    block = compress_snappy(UNCOMPRESSED)
    for size in range(1, len(block)):
        records, error = read_until_error(block + block[:size])
        assert (records, type(error), error.offset) == (RECORDS, TruncatedError, len(UNCOMPRESSED))
        assert error.reason == "<BytesIO> (snappy): record 4: the snappy stream is truncated"


@pytest.mark.parametrize(
    ("block", "reason"),
    [
        (
            struct.pack(">I", 9) + encode_varint(2**31) + bytes(4),
            "9 bytes cannot decompress to its declared size",
        ),
        (
            struct.pack(">I", 2**31) + encode_varint(9) + bytes(4),
            "cannot decompress to its declared size",
        ),
        (struct.pack(">I", 9) + b"\xff" * 9, "cannot decompress to its declared size"),
        (struct.pack(">I", 2**30) + encode_varint(2**30) + bytes(9), "truncated"),
        (struct.pack(">I", 2**30) + encode_varint(2**32 - 1), "4294967295 bytes exceeds max_bytes"),
        (struct.pack(">I", 3) + encode_varint(4) + b"\1\7", "the snappy stream is corrupt"),
        (bytes(64), "0 bytes cannot decompress"),
    ],
)
def test_snappy_validates_sizes_before_decompressing(block, reason):
    def read_all():
        records, error = read_until_error(compress_snappy(UNCOMPRESSED) + block)
        assert records == RECORDS
        assert reason in error.reason

    assert measure_peak_memory(read_all) < 2**20


def test_snappy_resumes_after_corrupt_block():
    data, errors = (
        compress_snappy(UNCOMPRESSED)
        + struct.pack(">I", 3)
        + b"\4\1\7"
        + compress_snappy(UNCOMPRESSED),
        [],
    )
    assert read_until_error(data, on_damage=errors.append) == (RECORDS * 2, None)
    assert len(errors) == 1
