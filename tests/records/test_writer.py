"""`RecordWriter`'s arguments, output bytes, file objects and threads."""

import array
import contextlib
import ctypes
import errno
import gzip
import io
import os
import pickle
import tempfile
import threading
import zlib

import fsspec
import numpy as np
import pytest

from tests.assertions import assert_raises_exactly
from tests.leaks import measure_peak_memory
from tests.records.support import (
    DECOMPRESS,
    RECORDS,
    FullDisk,
    ShortIoFile,
    encode_records,
    make_random_bytes,
    parametrize_compression,
    parametrize_golden,
    read_until_error,
    write_to_bytes,
)
from tests.threads import run_in_threads
from tfcore import InvalidArgumentError, StringList, Tensor
from tfcore.protos import BytesList
from tfcore.records import RecordWriter, read_records

needs_dev_full = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")


@parametrize_golden("record_files")
def test_writer_matches_tensorflow(row):
    # The compressed bytes depend on the build of zlib; the header and the content do not.
    actual, decompress = write_to_bytes(row.records, row.compression), DECOMPRESS[row.compression]
    assert (actual[:2], decompress(actual)) == (row.data[:2], decompress(row.data))


@parametrize_compression
@pytest.mark.parametrize("threshold", [2**15, 2**18])
def test_write_handles_sizes_around_buffer_thresholds(compression, threshold):
    sizes = [1, *range(threshold - 18, threshold + 2), 0, 1]
    records = [make_random_bytes(9).ljust(size, b"x")[:size] for size in sizes]
    assert DECOMPRESS[compression](write_to_bytes(records, compression)) == encode_records(records)


@pytest.mark.parametrize(("name", "start"), [("GZIP", b"\x1f"), ("ZLIB", b"x"), ("", b"\5")])
def test_writer_accepts_tensorflow_compression_names(name, start):
    assert write_to_bytes(RECORDS, name).startswith(start)


@pytest.mark.parametrize("compression", ["zstd", 2, False])
def test_writer_rejects_unknown_compression_before_creating_file(tmp_path, compression):
    with assert_raises_exactly(f"compression must be None, 'gzip' or 'zlib', got {compression!r}"):
        RecordWriter(tmp_path / "file", compression)
    assert not list(tmp_path.iterdir())


def test_writer_overwrites_path(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(bytes(1000))
    with RecordWriter(path) as writer:
        writer.write(b"new")
    assert path.read_bytes() == encode_records([b"new"])


def test_writer_treats_path_with_write_method_as_path(tmpdir):
    with RecordWriter(tmpdir / "file") as writer:
        writer.write(b"a")
        writer.flush()
        writer.write(b"b")
    assert list(read_records(tmpdir / "file")) == [b"a", b"b"]


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_writer_uses_file_position_and_leaves_file_open(tmp_path, compression):
    for record in RECORDS:
        with open(tmp_path / "file", "ab") as file:
            with RecordWriter(file, compression) as writer:
                writer.write(record)
            assert (writer.closed, file.closed) == (True, False)
    assert list(read_records(tmp_path / "file")) == RECORDS


def test_write_accepts_buffers_and_messages():
    values = [bytearray(b"ab"), memoryview(b"a-b")[::2], np.frombuffer(b"ab", "u1")]
    assert write_to_bytes([*values, BytesList(value=[b"ab"])]) == encode_records(
        [b"ab"] * 3 + [b"\n\2ab"]
    )


@pytest.mark.parametrize("size", [3, 2**15])
def test_write_copies_mutable_buffer(size):
    def generate_records(buffer):
        for byte in range(3):
            buffer[:] = bytes([byte]) * size
            yield buffer

    assert write_to_bytes(generate_records(bytearray())) == encode_records(
        map(bytes, generate_records(bytearray()))
    )


@pytest.mark.parametrize("value", ["text", 5, None, [b"a"]], ids=repr)
def test_write_rejects_other_types_and_stays_usable(value):
    file = io.BytesIO()
    with RecordWriter(file) as writer:
        with assert_raises_exactly(
            f"expected a bytes-like object, got {type(value).__name__}", TypeError
        ):
            writer.write(value)
        writer.write(b"next")
    assert file.getvalue() == encode_records([b"next"])


@pytest.mark.parametrize(
    "value",
    [
        np.arange(2),
        np.float32(1),
        np.array([b"ab", b"c"]),
        np.array(["a"]),
        array.array("h", [1]),
        memoryview(bytes(4)).cast("I"),
        ctypes.c_char_p(b"ab"),
        ctypes.create_unicode_buffer("ab"),
        Tensor([1.5]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_write_rejects_multibyte_items(value):
    with pytest.raises(TypeError):
        write_to_bytes([value])


def test_write_accepts_scalar_string_array():
    assert write_to_bytes([np.array(b"ab", object), np.bytes_(b"ab")]) == encode_records(
        [b"ab"] * 2
    )


@pytest.mark.parametrize("container", [list, iter, StringList, lambda items: np.array(items, "O")])
def test_write_all_keeps_records_before_invalid_one(container):
    with RecordWriter(file := io.BytesIO()) as writer:
        writer.write_all(container(RECORDS))
        with assert_raises_exactly("record 1: expected a bytes-like object, got str", TypeError):
            writer.write_all([b"kept", "text", b"never"])
    assert file.getvalue() == encode_records([*RECORDS, b"kept"])


@pytest.mark.parametrize(
    ("open_file", "compression", "expected"),
    [
        (contextlib.nullcontext, None, "gzip"),
        (contextlib.nullcontext, "", None),
        (contextlib.nullcontext, "zlib", "zlib"),
        (lambda path: open(path, "ab"), None, "gzip"),  # noqa: SIM115
        (lambda path: fsspec.open(path, "wb"), None, "gzip"),
        (lambda path: gzip.open(path, "wb"), None, "gzip"),  # noqa: SIM115
        (lambda path: contextlib.nullcontext(fsspec.open(path, "wb", "gzip")), None, "gzip"),
    ],
)
def test_gz_suffix_compresses_once(tmp_path, open_file, compression, expected):
    with open_file(tmp_path / "x.gz") as file, RecordWriter(file, compression) as writer:
        writer.write_all(RECORDS)
    assert DECOMPRESS[expected]((tmp_path / "x.gz").read_bytes()) == encode_records(RECORDS)


def test_writer_preserves_order_with_caller_writes():
    with tempfile.TemporaryFile() as file:
        file.write(b"before")
        with RecordWriter(file) as writer:
            writer.write(b"a")
        file.write(b"after")
        assert file.tell() == 28
        file.seek(0)
        assert file.read() == b"before" + encode_records([b"a"]) + b"after"


def test_flush_ignores_unsupported_operation():
    class Upload(io.BytesIO):
        def flush(self):
            raise io.UnsupportedOperation

    with RecordWriter(file := Upload()) as writer:
        writer.write(b"a")
        writer.flush()
    assert file.getvalue() == encode_records([b"a"])


def test_writer_rejects_non_binary_file():
    with assert_raises_exactly(
        "expected a file opened in binary mode, got one in text mode", TypeError
    ):
        RecordWriter(io.StringIO())
    with assert_raises_exactly("expected a path or a file to write, got NoneType", TypeError):
        RecordWriter(None)


@parametrize_compression
@pytest.mark.parametrize("step", [1, 7, 5000])
def test_writer_continues_after_short_writes(compression, step):
    file, records = ShortIoFile(step), [*RECORDS, make_random_bytes(2**15)]
    with RecordWriter(file, compression) as writer:
        for record in records:
            writer.write(record)
    assert DECOMPRESS[compression](file.inner.getvalue()) == encode_records(records)


def test_writer_accepts_write_method_without_count():
    class WriteOnlyFile(list):
        write = list.append

    with RecordWriter(chunks := WriteOnlyFile()) as writer:
        writer.write(b"a")
    assert b"".join(chunks) == encode_records([b"a"])


def test_write_raises_if_pipe_would_block():
    read_fd, write_fd = os.pipe()
    os.set_blocking(write_fd, False)
    with (
        open(read_fd, "rb"),
        open(write_fd, "wb", 0) as file,
        pytest.raises(BlockingIOError),
        RecordWriter(file) as writer,
    ):
        writer.write(bytes(2**22))


@parametrize_compression
def test_flush_makes_written_records_readable(tmp_path, compression):
    with RecordWriter(tmp_path / "file", compression) as writer:
        for count, record in enumerate(RECORDS, 1):
            writer.write(record)
            writer.flush()
            writer.flush()
            records, error = read_until_error(tmp_path / "file")
            assert records == RECORDS[:count]
            assert error.reason.endswith("stream is truncated") if compression else not error
    assert read_until_error(tmp_path / "file") == (RECORDS, None)


@needs_dev_full
@parametrize_compression
def test_close_raises_write_error_and_releases_descriptor(compression):
    before = os.listdir("/dev/fd")
    writer = RecordWriter("/dev/full", compression)
    writer.write(b"buffered")
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        writer.close()
    writer.close()
    assert (writer.closed, os.listdir("/dev/fd")) == (True, before)


@needs_dev_full
@parametrize_compression
@pytest.mark.parametrize("size", [1, 2**18])
def test_with_block_raises_first_write_error(compression, size):
    with (
        pytest.raises(OSError, match=os.strerror(errno.ENOSPC)),
        RecordWriter("/dev/full", compression) as writer,
    ):
        writer.write(make_random_bytes(size))


@parametrize_compression
def test_failed_writer_rejects_further_calls(compression):
    file = FullDisk(1000)
    writer = RecordWriter(file, compression, threads=1)
    with assert_raises_exactly("the disk is full", OSError):
        writer.write(make_random_bytes(2**18))
    file.capacity, before = 2**30, file.getvalue()
    for call in lambda: writer.write(b"a"), writer.flush, writer.close:
        with assert_raises_exactly(
            "[Errno 5] an earlier write did not finish: '<FullDisk>'", OSError
        ):
            call()
    assert (writer.closed, file.getvalue()) == (True, before)


def test_reentrant_call_cannot_split_record():
    class ReentrantFile(io.BytesIO):
        def write(self, data):
            if not self.tell():  # as a signal handler might
                writer.write(bytes(2**18))
                for call in writer.flush, writer.close:
                    with pytest.raises(OSError, match="did not finish"):
                        call()
            return super().write(data)

    with RecordWriter(file := ReentrantFile()) as writer:
        writer.write(make_random_bytes(2**18))
    assert file.getvalue() == encode_records([make_random_bytes(2**18), bytes(2**18)])


@parametrize_compression
def test_exception_finalizes_file_object(compression):
    def write():
        with RecordWriter(file, compression) as writer:
            writer.write(b"kept")
            raise KeyError

    file = io.BytesIO()
    with pytest.raises(KeyError):
        write()
    assert read_until_error(file.getvalue()) == ([b"kept"], None)


def test_closed_writer_rejects_write_and_flush():
    writer = RecordWriter(io.BytesIO())
    writer.close()
    for call in lambda: writer.write(b"a"), writer.flush:
        with assert_raises_exactly("the record writer is closed"):
            call()


def test_writer_rejects_pickling():
    with (
        RecordWriter(io.BytesIO()) as writer,
        assert_raises_exactly(
            "a RecordWriter cannot be pickled; open one in each process", TypeError
        ),
    ):
        pickle.dumps(writer)


@parametrize_compression
def test_shared_writer_preserves_order_of_each_thread(tmp_path, compression):
    def make_records(thread):
        return [bytes([thread, n % 256]) * (200 if n % 50 else 20_000) for n in range(1000)]

    def write_records(thread):
        for index, record in enumerate(make_records(thread)):
            writer.write(record)
            if index % 333 == 0:
                writer.flush()

    with RecordWriter(tmp_path / "file", compression) as writer:
        run_in_threads(write_records)
    records = list(read_records(tmp_path / "file"))
    for thread in range(4):
        assert [record for record in records if record[0] == thread] == make_records(thread)


def test_write_concurrent_with_close_is_stored_or_rejected(tmp_path):
    def write_records(thread):
        for count in range(10**6):
            if (thread, count) == (0, 5000):
                writer.close()
            try:
                writer.write(bytes([thread]) * 300)
            except InvalidArgumentError:
                return count
        return None

    writer = RecordWriter(tmp_path / "file")
    counts = run_in_threads(write_records)
    thread_indices = [record[0] for record in read_records(tmp_path / "file")]
    assert counts == [thread_indices.count(thread) for thread in range(4)]


@pytest.mark.large
@parametrize_compression
def test_writer_streams_4_gb_in_constant_memory(tmp_path, compression):
    path, batch, repeats = tmp_path / "file", [bytes(150_000), bytes(20_000), b"short"], 26_000

    def write():
        with RecordWriter(path, compression, fsync=False, threads=2) as writer:
            for _ in range(repeats):
                for record in batch:
                    writer.write(record)

    def read():
        records = read_records(path)
        assert all(next(records) == record for _ in range(repeats) for record in batch)
        with pytest.raises(ValueError, match=f"record {3 * repeats}: ") as caught:
            next(records)
        assert caught.value.offset == repeats * len(encode_records(batch)) > 2**32

    try:
        assert measure_peak_memory(write) < 2**23
        with path.open("ab") as file:
            file.write(b"corrupt")
        assert measure_peak_memory(read) < 2**21
    finally:
        path.unlink()


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_compressed_bytes_do_not_depend_on_threads(compression):
    def compress(threads):
        with RecordWriter(file := io.BytesIO(), compression, threads=threads) as writer:
            for index, record in enumerate(records):
                writer.write(record)
                if index in (0, 1, 700):
                    writer.flush()
        return file.getvalue()

    records = [make_random_bytes(size % 50 * 40) for size in range(3000)] + [
        make_random_bytes(1000) * 1500
    ]
    [output] = {compress(threads) for threads in (1, 2, 5, None)}
    stream = zlib.decompressobj(wbits=47)  # It reads one stream, as TensorFlow does for zlib.
    assert (stream.decompress(output), stream.eof) == (encode_records(records), True)
    assert len(output) < 1.05 * len(zlib.compress(encode_records(records)))


def test_compression_level_controls_size():
    def compress(level):
        with RecordWriter(file := io.BytesIO(), "gzip", compression_level=level) as writer:
            writer.write_all(records)
        assert gzip.decompress(file.getvalue()) == encode_records(records)
        return len(file.getvalue())

    records = [b"%d squared is %d" % (index, index**2) for index in range(20_000)]
    assert compress(0) > len(encode_records(records)) > compress(1) > compress(np.int8(6))
    assert compress(None) == compress(-1) == compress(5)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"compression_level": 10}, InvalidArgumentError, "from 0 to 9, .* got 10"),
        ({"compression_level": "9"}, TypeError, "compression_level must be an integer"),
        ({"threads": 0}, InvalidArgumentError, "threads must be at least 1, got 0"),
        ({"threads": 1.5}, TypeError, "threads must be an integer or None, got 1.5"),
    ],
)
def test_writer_rejects_invalid_option_before_creating_file(tmp_path, options, error, message):
    with pytest.raises(error, match=message):
        RecordWriter(tmp_path / "file.gz", **options)
    assert not list(tmp_path.iterdir())


@parametrize_compression
def test_custom_file_object_is_written_on_calling_thread(compression):
    class ThreadLog(set):
        def write(self, data):
            self.add(threading.get_ident())

    with RecordWriter(thread_ids := ThreadLog(), compression) as writer:
        writer.write(make_random_bytes(2**20))
    assert thread_ids == {threading.get_ident()}


@pytest.mark.parametrize(
    "records",
    [
        [np.random.default_rng(0).normal(size=200_000).astype("f4").tobytes()],
        [make_random_bytes(10_000 + index // 2) for index in range(80)],
        [make_random_bytes(40_000 + index) + b"some text %d " % index * 400 for index in range(20)],
    ],
    ids=["floats", "pairs of duplicates", "random bytes with text"],
)
def test_default_compression_is_within_5_percent_of_zlib(records):
    output = write_to_bytes(records, "gzip")
    assert gzip.decompress(output) == encode_records(records)
    assert len(output) < 1.05 * len(zlib.compress(encode_records(records)))
