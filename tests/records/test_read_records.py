"""Reading valid files, from all types of source."""

import gzip
import io
import os
import subprocess
import sys
import threading
import warnings
import zipfile

import fsspec
import pytest

from tests.assertions import assert_raises_exactly
from tests.records.forks import call_in_fork
from tests.records.support import (
    COMPRESS,
    RECORDS,
    ShortIoFile,
    encode_records,
    make_random_bytes,
    parametrize_compression,
    parametrize_golden,
    read_until_error,
)
from tfcore._codec.frames import RecordBatch
from tfcore._io import locate
from tfcore.records import RecordWriter, read_records
from tfcore.records._reader import read_batches

# The scanner's chunk sizes, and the decompressor's input and output sizes.
BUFFER_SIZES = [2**16, 2**18, 2**19, 2**20]


@parametrize_golden("record_files")
def test_read_records_reads_tensorflow_files(row):
    assert read_until_error(row.data) == (row.records, None)


@parametrize_compression
@pytest.mark.parametrize("convert_path", [lambda path: path, str, os.fsencode])
def test_read_records_accepts_any_path_type(tmp_path, compression, convert_path):
    path = tmp_path / "données.txt"
    path.write_bytes(COMPRESS[compression](encode_records(RECORDS)))
    assert list(read_records(convert_path(path))) == RECORDS


@pytest.mark.parametrize("size", [0x8B1F, 0x9C78, 0x0178])
def test_uncompressed_file_may_start_with_magic_number(size):
    assert read_until_error(encode_records([bytes(size)])) == ([bytes(size)], None)


@parametrize_compression
def test_empty_file_has_no_records(compression):
    assert read_until_error(COMPRESS[compression](b"")) == ([], None)


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_concatenated_streams_may_split_a_record(compression):
    data, compress = encode_records(RECORDS), COMPRESS[compression]
    for split_offset in range(len(data) + 1):
        joined = compress(data[:split_offset]) + compress(b"") + compress(data[split_offset:])
        assert read_until_error(joined) == (RECORDS, None)


def test_read_records_reads_many_gzip_members():
    records = [make_random_bytes(size) for size in range(300)] * 4
    data = b"".join(gzip.compress(encode_records([record])) for record in records)
    assert read_until_error(data) == (records, None)


def test_gzip_header_may_have_file_name(tmp_path):
    with gzip.open(tmp_path / ("long" * 50), "wb") as file:
        file.write(encode_records(RECORDS))
    assert read_until_error(file.name) == (RECORDS, None)


@parametrize_compression
@pytest.mark.parametrize("buffer_size", BUFFER_SIZES)
def test_read_records_handles_sizes_near_buffer_sizes(tmp_path, compression, buffer_size):
    records = []
    for delta in (-17, -16, -15, -12, -4, -1, 0, 1):
        records += [make_random_bytes(100).ljust(buffer_size + delta, b"x"), b"short"][
            : 1 + delta % 2
        ]
    path = tmp_path / "file"
    path.write_bytes(COMPRESS[compression](encode_records(records)))
    assert read_until_error(path) == read_until_error(path.read_bytes()) == (records, None)


def test_chunk_may_end_at_any_offset_in_record():
    for shift in range(100):
        records = [bytes(2**16 - 50 + shift), *RECORDS]
        assert read_until_error(ShortIoFile(2**30, encode_records(records))) == (records, None)


@parametrize_compression
@pytest.mark.parametrize("step", [1, 5, 13, 4096])
def test_read_records_handles_short_reads(compression, step):
    records = [*RECORDS, make_random_bytes(2**15 + 1), b"after"]
    assert read_until_error(ShortIoFile(step, COMPRESS[compression](encode_records(records)))) == (
        records,
        None,
    )


@parametrize_compression
def test_file_object_may_reuse_its_buffer(compression):
    class BufferReusingFile(ShortIoFile):
        buffer = bytearray(7)

        def read(self, size):
            return memoryview(self.buffer)[: self.inner.readinto(memoryview(self.buffer)[:size])]

    records, error = read_until_error(
        BufferReusingFile(7, COMPRESS[compression](encode_records(RECORDS)))
    )
    assert (records, set(map(type, records)), error) == (RECORDS, {bytes}, None)


def test_overridden_read_method_is_called():
    class XorFile(io.BytesIO):
        def read(self, size):
            return bytes(byte ^ 1 for byte in super().read(size))

    assert read_until_error(XorFile(bytes(byte ^ 1 for byte in encode_records(RECORDS)))) == (
        RECORDS,
        None,
    )


def test_file_object_is_read_from_current_position_and_left_open():
    file = io.BytesIO(b"skip" + encode_records(RECORDS))
    file.seek(4)
    assert list(read_records(file)) == RECORDS
    assert not file.closed


def test_read_records_reads_zip_member(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("records", encode_records(RECORDS))
    with zipfile.ZipFile(tmp_path / "a.zip") as archive, archive.open("records") as file:
        assert list(read_records(file)) == RECORDS


@parametrize_compression
@pytest.mark.parametrize("protocol", ["memory", "file"])
def test_read_records_reads_fsspec_file_object(tmp_path, compression, protocol):
    url, records = f"{protocol}://{tmp_path}/records", [*RECORDS, make_random_bytes(2**17)]
    with fsspec.open(url, "wb") as file, RecordWriter(file, compression) as writer:
        for record in records:
            writer.write(record)
    with fsspec.open(url) as file:
        assert list(read_records(file)) == records
        file.seek(1)
        assert read_until_error(file)[1].reason.startswith(f"{tmp_path}/records: record 0")


@parametrize_compression
@pytest.mark.parametrize(
    "open_end",
    [
        lambda end: open(end, "rb"),  # noqa: SIM115
        lambda end: open(end, "rb", buffering=0),  # noqa: SIM115
        lambda end: io.BufferedRWPair(io.FileIO(end), io.BytesIO()),
    ],
    ids=["buffered", "raw", "pair"],
)
def test_pipe_yields_each_record_without_waiting_for_more(compression, open_end):
    source, write_descriptor = os.pipe()
    sent, received = (
        [*RECORDS, make_random_bytes(2**15), make_random_bytes(2**17), b""],
        threading.Semaphore(0),
    )
    timed_out = []

    def send_records():
        with open(write_descriptor, "wb") as file, RecordWriter(file, compression) as writer:
            for record in sent:
                writer.write(record)
                writer.flush()
                if not timed_out and not received.acquire(timeout=20):
                    timed_out.append(record)

    sender = threading.Thread(target=send_records)
    sender.start()
    records = []
    with open_end(source) as file:
        for record in read_records(file):
            records.append(record)
            received.release()
    sender.join()
    assert (records, timed_out) == (sent, [])


def test_read_records_reads_pipe_by_path():
    program = "from tfcore.records import *; print(list(read_records('/dev/stdin')))"
    output = subprocess.check_output([sys.executable, "-c", program], input=encode_records(RECORDS))
    assert output.decode().strip() == repr(RECORDS)


@pytest.mark.parametrize("buffering", [0, -1])
def test_empty_nonblocking_pipe_raises_blocking_io_error(buffering):
    source, write_descriptor = os.pipe()
    os.set_blocking(source, False)
    with open(source, "rb", buffering) as file, open(write_descriptor, "wb", 0) as other:
        other.write(encode_records([b"only"]))
        records = read_records(file)
        assert next(records) == b"only"
        with pytest.raises(BlockingIOError):
            next(records)


@parametrize_compression
@pytest.mark.parametrize("error", [OSError("lost"), EOFError("lost")], ids=repr)
def test_file_object_error_propagates_unchanged(compression, error):
    class FailingFile(ShortIoFile):
        def read(self, size):
            if data := super().read(size):
                return data
            raise error

    records = read_records(FailingFile(9, COMPRESS[compression](encode_records(RECORDS))))
    assert [next(records) for _ in RECORDS] == RECORDS
    with pytest.raises(type(error)) as caught:
        next(records)
    assert caught.value is error


@pytest.mark.parametrize("read_count", [0, 1, 9])
@pytest.mark.parametrize("close", [True, False])
def test_closing_iterator_closes_file(tmp_path, read_count, close):
    path = tmp_path / "file"
    path.write_bytes(encode_records(RECORDS) + b"extra!")
    descriptors = os.listdir("/dev/fd")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        records = read_records(path)
        assert len(os.listdir("/dev/fd")) == len(descriptors) + 1
        if read_count > len(RECORDS):
            with pytest.raises(ValueError, match="truncated"):
                list(records)
        else:
            assert [next(records) for _ in range(read_count)] == RECORDS[:read_count]
        if close:
            records.close()
        else:
            del records
        assert (os.listdir("/dev/fd"), caught) == (descriptors, [])


def test_read_records_validates_arguments_eagerly(tmp_path):
    with pytest.raises(FileNotFoundError):
        read_records(tmp_path / "missing")
    with assert_raises_exactly(
        "expected a file opened in binary mode, got one in text mode", TypeError
    ):
        read_records(io.StringIO())
    with assert_raises_exactly("expected a path or a file to read, got int", TypeError):
        read_records(3)
    with assert_raises_exactly(
        "a path must not contain a NUL byte; pass a file's content as an io.BytesIO"
    ):
        read_records(bytes(12))
    with assert_raises_exactly("max_bytes must be non-negative, got -1"):
        read_records(io.BytesIO(), max_bytes=-1)
    with assert_raises_exactly("on_damage must be callable, got str", TypeError):
        read_records(io.BytesIO(), on_damage="skip")


def test_source_may_mix_compressions(tmp_path):
    for index, compress in enumerate(COMPRESS.values()):
        (tmp_path / f"x-0000{index}-of-00003").write_bytes(
            compress(encode_records([b"%d" % index]))
        )
    for source in tmp_path, tmp_path / "x-*", tmp_path / "x@3", f"file://{tmp_path}/x@3":
        assert list(read_records(source)) == [b"0", b"1", b"2"]
    mixed = [io.BytesIO(encode_records([b"a"])), fsspec.open(tmp_path / "x-00001-of-00003")]
    assert list(read_records(mixed)) == [b"a", b"1"]


def test_open_file_compression_is_decoded_by_fsspec(tmp_path):
    url = f"memory://{tmp_path}/x.bz2"
    with RecordWriter(fsspec.open(url, "wb", compression="infer")) as writer:
        writer.write_all(RECORDS)
    assert list(read_records(fsspec.open(url, compression="infer"))) == RECORDS
    assert "format is bzip2" in read_until_error(url)[1].reason


def test_read_records_reads_long_records_of_growing_file(tmp_path):
    records = [make_random_bytes(size) for size in (2**15, 2**15 - 1, 3, 2**19, 2**16, 0, 2**16)]
    (tmp_path / "file").write_bytes(encode_records(records))
    iterator = read_records(tmp_path / "file")
    assert next(iterator) == records[0]
    with open(tmp_path / "file", "ab") as file:
        file.write(encode_records(records))
    assert list(iterator) == records[1:] + records


@parametrize_compression
def test_batches_retain_their_chunks(tmp_path, compression):
    records = [
        make_random_bytes(99).ljust(size, b"%c" % (size % 251)) for size in range(99, 300_000, 7001)
    ]
    (tmp_path / "file").write_bytes(data := COMPRESS[compression](encode_records(records)))
    batches = read_batches(locate(tmp_path / "file"))
    all_batches = list(batches)
    assert (batches.compression, batches.consumed) == (compression or "", len(data))
    assert len(all_batches) > 4
    assert list(RecordBatch.join(all_batches)) == records
    assert (
        all_batches[-1]
        .format_location(len(all_batches[-1]) - 1)
        .endswith(f"record {len(records) - 1}")
    )
    retained = all_batches[::2]
    expected = list(RecordBatch.join(retained))
    del all_batches
    assert list(RecordBatch.join(list(read_batches(locate(tmp_path / "file"))))) == records
    assert list(RecordBatch.join(retained)) == expected


@parametrize_compression
@pytest.mark.parametrize("source_type", ["path", "open file", "BytesIO", "URL"])
def test_forked_process_continues_from_its_own_position(tmp_path, compression, source_type):
    records, path = [make_random_bytes(size) for size in range(1200)], tmp_path / "file"
    path.write_bytes(data := COMPRESS[compression](encode_records(records)))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(path, "file")
    with path.open("rb") as file:
        sources = {"open file": file, "BytesIO": io.BytesIO(data), "path": path}
        iterator = read_records(sources.get(source_type, f"zip://file::{tmp_path}/a.zip"))
        assert next(iterator) == records[0]
        for _ in range(2):
            assert call_in_fork(lambda: list(iterator) == records[1:]) is True
        assert list(iterator) == records[1:]


def test_forked_process_does_not_consume_parents_file_object(tmp_path):
    (tmp_path / "file").write_bytes(encode_records(RECORDS))
    with open(tmp_path / "file", "rb") as file:
        iterator = read_records([io.BytesIO(), file])
        assert call_in_fork(lambda: list(iterator)) == list(iterator) == RECORDS


def test_forked_process_cannot_read_shared_stream(tmp_path):
    (tmp_path / "file").write_bytes(gzip.compress(encode_records(RECORDS)))
    with gzip.open(tmp_path / "file") as file:
        iterator = read_records(file)
        assert "a forked process cannot read a stream" in str(call_in_fork(lambda: list(iterator)))
        assert list(iterator) == RECORDS
