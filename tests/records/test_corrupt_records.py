"""A corrupt file yields the records before the corruption, then an error with its location."""

import gzip
import itertools
import zlib

import pytest

from tests.assertions import assert_decode_error
from tests.leaks import measure_peak_memory
from tests.records.support import (
    COMPRESS,
    RECORDS,
    ShortIoFile,
    encode_header,
    encode_records,
    flip_bits,
    make_random_bytes,
    parametrize_compression,
    read_until_error,
)
from tfcore import DecodeError, TruncatedError
from tfcore.records import read_records

UNCOMPRESSED = encode_records(RECORDS)
RECORD_OFFSETS = [0, *itertools.accumulate(len(record) + 16 for record in RECORDS)]
NOT_TFRECORD_HINT = "; this is not a TFRecord file, or its start is corrupt"
WINDOW_BITS = {"gzip": 31, "zlib": 15}

parametrize_deflate_format = pytest.mark.parametrize("compression", WINDOW_BITS)


def count_complete_records(size):
    """Return the number of records within the first `size` bytes of the uncompressed file."""
    return sum(end <= size for end in RECORD_OFFSETS[1:])


def assert_stops_after(count, data):
    for source, name in (data, "<BytesIO>"), (ShortIoFile(3, data), "<ShortIoFile>"):
        records, error = read_until_error(source)
        assert records == RECORDS[:count]
        assert error.reason.startswith(name)
        assert f": record {count}: " in error.reason
        assert error.offset == RECORD_OFFSETS[count]


def decompress_bytewise(data, compression):
    """Return zlib's output for one input byte at a time, and whether the stream is finished."""
    stream, output = zlib.decompressobj(WINDOW_BITS[compression]), b""
    try:
        for byte in data:
            output += stream.decompress(bytes([byte]))
    except zlib.error:
        return output, False
    return output, stream.eof and not stream.unused_data


@parametrize_compression
@pytest.mark.parametrize("mask", [0x01, 0x80, 0xFF])
def test_read_records_stops_at_corrupt_byte_in_records(compression, mask):
    for offset in range(len(UNCOMPRESSED)):
        data = COMPRESS[compression](flip_bits(UNCOMPRESSED, offset, mask))
        assert_stops_after(count_complete_records(offset), data)


@parametrize_compression
def test_read_records_stops_at_truncation_in_records(compression):
    for size in range(len(UNCOMPRESSED)):
        data = COMPRESS[compression](UNCOMPRESSED[:size])
        if size in RECORD_OFFSETS:  # This is indistinguishable from a shorter file.
            assert read_until_error(data) == (RECORDS[: count_complete_records(size)], None)
        else:
            assert_stops_after(count_complete_records(size), data)


@parametrize_deflate_format
def test_read_records_stops_at_truncation_in_compressed_stream(compression):
    data = COMPRESS[compression](UNCOMPRESSED)
    for size in range(1, len(data)):
        output, _ = decompress_bytewise(data[:size], compression)
        assert_stops_after(count_complete_records(len(output)), data[:size])


@parametrize_deflate_format
@pytest.mark.parametrize("mask", [0x01, 0x10, 0xFF])
def test_read_records_stops_at_corrupt_byte_in_compressed_stream(compression, mask):
    valid = COMPRESS[compression](UNCOMPRESSED)
    for offset in range(len(valid)):
        data = flip_bits(valid, offset, mask)
        output, is_complete = decompress_bytewise(data, compression)
        if is_complete:  # The byte is not checksummed, like gzip's timestamp.
            assert read_until_error(data) == (RECORDS, None)
        else:
            assert_stops_after(
                sum(output[:end] == UNCOMPRESSED[:end] for end in RECORD_OFFSETS[1:]), data
            )


@parametrize_deflate_format
def test_read_records_yields_all_records_before_corrupt_deflate_block(compression):
    records = [make_random_bytes(size) for size in range(900)]
    stream = zlib.compressobj(wbits=WINDOW_BITS[compression])
    data = (
        stream.compress(encode_records(records)) + stream.flush(zlib.Z_SYNC_FLUSH) + b"\xff" * 1000
    )
    actual, error = read_until_error(data)
    assert actual == records
    assert (error.reason, error.offset) == (
        f"<BytesIO> ({compression}): record 900: the {compression} stream is corrupt: "
        "invalid block type",
        len(encode_records(records)),
    )


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (UNCOMPRESSED[:26], "truncated: the header needs 12 bytes, 5 remain"),
        (
            UNCOMPRESSED[:21] + encode_header(9) + b"abc",
            "truncated: the data needs 9 bytes, 3 remain",
        ),
        (UNCOMPRESSED[:34], "truncated: the checksum needs 4 bytes, 1 remain"),
        (flip_bits(UNCOMPRESSED, 21, 1), "the length does not match its checksum"),
        (flip_bits(UNCOMPRESSED, 33, 1), "the data does not match its checksum"),
        (UNCOMPRESSED[:21] + bytes(100), "the length does not match its checksum"),
        (
            UNCOMPRESSED[:21] + encode_header(2**64 - 1),
            f"the length of {2**64 - 1} bytes exceeds max_bytes={2**31}",
        ),
    ],
    ids=[
        "header",
        "data",
        "checksum",
        "length's crc",
        "data's crc",
        "zero bytes",
        "maximum length",
    ],
)
def test_decode_error_has_file_name_record_index_and_offset(tmp_path, data, reason):
    path = tmp_path / "shard"
    path.write_bytes(data)
    with assert_decode_error(f"{path}: record 1: {reason}", 21):
        list(read_records(path))
    with path.open("rb") as file, assert_decode_error(f"{path}: record 1: {reason}", 21):
        list(read_records(file))


@parametrize_deflate_format
@pytest.mark.parametrize("padding_size", [1, 512, 2**19])
def test_read_records_accepts_only_zero_padding_after_compressed_stream(compression, padding_size):
    padded = COMPRESS[compression](UNCOMPRESSED) + bytes(padding_size)
    assert read_until_error(padded) == (RECORDS, None)
    assert read_until_error(padded * 2) == (RECORDS * 2, None)
    records, error = read_until_error(padded + b"other bytes")
    assert records == RECORDS
    assert f"record 4: the {compression} stream is corrupt" in error.reason


@pytest.mark.parametrize(
    "data",
    [
        b"x",
        b"name,age\nAda,36\n",
        b"80,90,100\n110,120,130\n",  # also a valid zlib header
        b"\x89PNG\r\n\x1a\n" + bytes(50),
        bytes(100),
        gzip.compress(b"name,age\nAda,36\n"),
        gzip.compress(gzip.compress(UNCOMPRESSED)),
    ],
    ids=["byte", "csv", "numbers", "png", "zero bytes", "gzip of csv", "gzip twice"],
)
def test_decode_error_reports_non_tfrecord_file(data):
    records, error = read_until_error(data)
    assert (records, error.offset) == ([], 0)
    assert error.reason.endswith(NOT_TFRECORD_HINT)


@parametrize_compression
def test_decode_error_shows_prefix_of_unknown_format(compression):
    data = bytes(4096)
    assert (
        f"it starts with {data[:16]!r}"[:-1]
        in read_until_error(COMPRESS[compression](data))[1].reason
    )


@parametrize_compression
def test_truncated_error_is_raised_only_for_truncation(compression):
    data = COMPRESS[compression](UNCOMPRESSED)
    for removed_size in 1, 5, 15:
        assert type(read_until_error(data[:-removed_size])[1]) is TruncatedError
    assert (
        type(read_until_error(COMPRESS[compression](flip_bits(UNCOMPRESSED, 33)))[1]) is DecodeError
    )


def test_decode_error_has_no_format_hint_after_valid_header():
    with assert_decode_error("<ShortIoFile>: record 0: the data does not match its checksum", 0):
        list(read_records(ShortIoFile(99, flip_bits(UNCOMPRESSED, 12, 1))))


@parametrize_compression
def test_max_bytes_limits_each_record(compression):
    data = COMPRESS[compression](UNCOMPRESSED)
    assert (
        read_until_error(data, max_bytes=40)
        == read_until_error(data, max_bytes=2**70)
        == (RECORDS, None)
    )
    records, error = read_until_error(data, max_bytes=39)
    assert records == RECORDS[:2]
    assert error.reason.endswith("record 2: the length of 40 bytes exceeds max_bytes=39")


@parametrize_compression
@pytest.mark.parametrize("size", [2**31 - 1, 2**62, 2**63 - 1])
@pytest.mark.parametrize("use_file_object", [False, True])
def test_read_records_does_not_allocate_for_declared_length(
    tmp_path, compression, size, use_file_object
):
    path = tmp_path / "file"
    path.write_bytes(COMPRESS[compression](UNCOMPRESSED + encode_header(size) + b"abc"))

    def read_all():
        with path.open("rb") as file:
            records, error = read_until_error(file if use_file_object else path, max_bytes=2**64)
        assert records == RECORDS
        assert error.reason.endswith(f"the data needs {size} bytes, 3 remain")

    assert measure_peak_memory(read_all) < 2**21


@parametrize_deflate_format
def test_read_records_streams_highly_compressed_file_in_constant_memory(compression):
    data = COMPRESS[compression](encode_records([bytes(10_000)] * 3000))

    def read_all():
        assert sum(map(len, read_records(ShortIoFile(2**30, data)))) == 30_000_000

    assert measure_peak_memory(read_all) < 2**21


@parametrize_deflate_format
@pytest.mark.parametrize("start", [b"", encode_header(2**25)], ids=["no record", "one record"])
def test_read_records_rejects_oversized_record_before_decompressing(compression, start):
    data = COMPRESS[compression](start + bytes(2**25))

    def read_all():
        with pytest.raises(DecodeError, match="exceeds max_bytes" if start else "not a TFRecord"):
            list(read_records(ShortIoFile(2**30, data), max_bytes=2**20))

    assert measure_peak_memory(read_all) < 2**21
