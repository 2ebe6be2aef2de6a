"""With `on_damage`, each corrupt range is reported once, and every intact record is read."""

import gzip
import io
import itertools
import random
import zlib

import pytest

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
from tfcore._io import resolve_source
from tfcore.records import read_records
from tfcore.records._reader import read_batches

UNCOMPRESSED = encode_records(RECORDS)


def compute_record_offsets(records):
    return [0, *itertools.accumulate(len(record) + 16 for record in records)]


def read_with_recovery(data, **options):
    """Return the records and the errors, which must not depend on how the file is read."""
    errors, batch_errors = [], []
    records = list(read_records(io.BytesIO(data), on_damage=errors.append, **options))
    batches = read_batches(
        resolve_source(io.BytesIO(data))[0], on_damage=batch_errors.append, **options
    )
    assert [record for batch in batches for record in batch] == records
    assert [(type(e), e.offset) for e in batch_errors] == [(type(e), e.offset) for e in errors]
    return records, errors


@parametrize_compression
def test_corrupt_byte_at_any_offset_loses_one_record(compression):
    for lost_index, (start, end) in enumerate(itertools.pairwise(compute_record_offsets(RECORDS))):
        for offset in range(start, end):
            records, [error] = read_with_recovery(
                COMPRESS[compression](flip_bits(UNCOMPRESSED, offset))
            )
            assert (records, error.offset) == (
                RECORDS[:lost_index] + RECORDS[lost_index + 1 :],
                start,
            )
            assert f"record {lost_index}: " in error.reason
            assert error.reason.endswith(f"; skipped {end - start} bytes")


@pytest.mark.parametrize("seed", range(12))
def test_random_corruption_loses_only_overlapping_records(tmp_path, seed):
    generator = random.Random(seed)
    max_record_size = generator.choice([50, 3000, 200_000])
    records = [
        generator.randbytes(generator.randrange(max_record_size))
        for _ in range(2**18 // max_record_size + 9)
    ]
    original = encode_records(records)
    data = bytearray(original)
    for _ in range(4):
        size = generator.choice([1, 30, 4096])
        start = generator.randrange(len(data) - size)
        data[start : start + size] = generator.choice([bytes, generator.randbytes])(size)
    intact_flags = [
        data[a:b] == original[a:b] for a, b in itertools.pairwise(compute_record_offsets(records))
    ]
    expected = list(itertools.compress(records, intact_flags))
    actual, errors = read_with_recovery(bytes(data))
    assert actual == expected
    assert len(errors) == sum(not is_intact for is_intact, _ in itertools.groupby(intact_flags))
    (tmp_path / "file").write_bytes(data)
    for source in tmp_path / "file", ShortIoFile(999, data), gzip.compress(data, 0):
        assert read_until_error(source, on_damage=id) == (expected, None)


def test_records_nested_in_corrupt_or_truncated_record_are_skipped():
    nested = encode_records([b"a", b"x" + UNCOMPRESSED, b"y" + UNCOMPRESSED, b"z"])
    corrupt = flip_bits(flip_bits(nested, 29), 46 + len(UNCOMPRESSED))
    assert read_with_recovery(corrupt)[0] == [b"a", b"z"]
    records, [error] = read_with_recovery(nested[: 30 + len(UNCOMPRESSED)])
    assert (records, type(error)) == ([b"a"], TruncatedError)


def test_on_damage_is_called_in_file_order():
    items = []
    for record in read_records(io.BytesIO(flip_bits(UNCOMPRESSED, 21)), on_damage=items.append):
        items.append(record)
    assert list(map(type, items)) == [bytes, DecodeError, bytes, bytes]


def test_on_damage_exception_stops_reading():
    def raise_error(error):
        raise error

    records, error = read_until_error(
        flip_bits(UNCOMPRESSED, 21) + flip_bits(UNCOMPRESSED, 21), on_damage=raise_error
    )
    assert (records, error.offset) == (RECORDS[:1], 21)


@parametrize_compression
def test_truncated_file_is_reported_and_next_file_is_read(compression):
    data, errors = COMPRESS[compression](UNCOMPRESSED), []
    source = [io.BytesIO(data[:-3]), io.BytesIO(data)]
    assert list(read_records(source, on_damage=errors.append))[-5:] == [
        RECORDS[3 if compression else 2],
        *RECORDS,
    ]
    assert list(map(type, errors)) == [TruncatedError]


def test_gzip_members_after_corrupt_member_are_read():
    member = gzip.compress(UNCOMPRESSED)
    records, errors = read_with_recovery(member + member[:10] + b"\xff\x1f\x8b" * 99_999 + member)
    assert (records, len(errors)) == (RECORDS * 2, 1)


def test_record_exceeding_max_bytes_is_raised_despite_on_damage():
    records, error = read_until_error(UNCOMPRESSED, on_damage=id, max_bytes=39)
    assert (records, error.reason[-29:]) == (RECORDS[:2], "40 bytes exceeds max_bytes=39")


def test_length_exceeding_file_size_is_corruption():
    records, [error] = read_with_recovery(UNCOMPRESSED + encode_header(2**62) + UNCOMPRESSED)
    assert (records, error.offset) == (RECORDS * 2, len(UNCOMPRESSED))


@pytest.mark.parametrize("length", [2**22, 2**30], ids=["inside the file", "beyond it"])
def test_search_through_false_headers_takes_linear_time(length):
    """Checksumming every declared length would process 400 GB."""
    last = make_random_bytes(2**22)
    data = (
        b"junk" * 3
        + encode_header(length) * 100_000
        + UNCOMPRESSED
        + bytes(2**17)
        + encode_records([last])
    )
    records, errors = read_with_recovery(data)
    assert (records, len(errors)) == ([*RECORDS, last], 2)


def make_text_records(label, count):
    return [b"%s %d" % (label, index * 7919 % 1000) for index in range(count)]


def compress_without_finishing(data, level=6):
    """Return what a gzip writer has stored when it is killed after a flush."""
    stream = zlib.compressobj(level, wbits=31)
    return stream.compress(data) + stream.flush(zlib.Z_SYNC_FLUSH)


def test_gzip_member_appended_after_flush_and_kill_is_read():
    first, second = make_text_records(b"first", 100), make_text_records(b"second", 1000)
    data = compress_without_finishing(encode_records(first)) + gzip.compress(encode_records(second))
    records, [error] = read_with_recovery(data)
    assert (records, type(error)) == (first + second, DecodeError)
    assert error.reason.endswith("a gzip member is truncated, and another member follows it")
    assert read_until_error(data)[0] == first


@pytest.mark.parametrize("level", [0, 1, 9])
def test_gzip_member_appended_after_truncation_at_any_offset_is_read(level):
    first, second = make_text_records(b"first", 25), make_text_records(b"second", 1000)
    member = gzip.compress(encode_records(first), level, mtime=0)
    appended = gzip.compress(encode_records(second), level, mtime=0)
    for size in range(1, len(member)):
        output = zlib.decompressobj(31).decompress(member[:size])
        count = sum(offset <= len(output) for offset in compute_record_offsets(first)[1:])
        records, errors = read_with_recovery(member[:size] + appended)
        assert (records, len(errors)) == (first[:count] + second, 1), size


@pytest.mark.parametrize("step", [1, 2, 4096])
def test_gzip_members_after_repeated_kills_are_read(step):
    parts = [make_text_records(b"%d" % index, count) for index, count in enumerate([9, 300, 50])]
    data = b"".join(compress_without_finishing(encode_records(part)) for part in parts[:2])
    data += gzip.compress(b"") + compress_without_finishing(encode_records(parts[2]))
    errors = []
    assert read_until_error(ShortIoFile(step, data), on_damage=errors.append) == (
        list(itertools.chain(*parts)),
        None,
    )
    assert list(map(type, errors)) == [DecodeError, DecodeError, TruncatedError]


@pytest.mark.parametrize("padding_size", [0, 5 << 20])
def test_gzip_file_stored_in_record_is_not_an_appended_member(padding_size):
    inner_files = [gzip.compress(UNCOMPRESSED), gzip.compress(b""), b"\x1f\x8b\x08" * 9]
    records = [*inner_files, bytes(padding_size), *inner_files, b"last"]
    assert read_until_error(gzip.compress(encode_records(records), 0)) == (records, None)
    actual, error = read_until_error(compress_without_finishing(encode_records(records), 0))
    assert (actual, type(error)) == (records, TruncatedError)


@pytest.mark.parametrize("on_damage", [None, id])
def test_file_object_is_left_at_truncated_record(tmp_path, on_damage):
    (tmp_path / "file").write_bytes(b"skip" + UNCOMPRESSED[:50])
    with open(tmp_path / "file", "rb") as file, open(tmp_path / "file", "ab", 0) as output:
        file.seek(4)
        assert read_until_error(file, on_damage=on_damage)[0] == RECORDS[:2]
        output.write(UNCOMPRESSED[50:])
        assert read_until_error(file) == (RECORDS[2:], None)
