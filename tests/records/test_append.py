"""Appending records to a file that has content."""

import contextlib
import gzip
import io
import itertools

import fsspec
import pytest

from tests.records.support import (
    DECOMPRESS,
    encode_records,
    make_random_bytes,
    read_until_error,
    write_to_bytes,
)
from tfcore import InvalidArgumentError, TruncatedError
from tfcore.records import Dataset, RecordWriter, read_records, serialize_examples


@contextlib.contextmanager
def open_at_end(path):
    with open(path, "r+b") as file:
        file.seek(0, io.SEEK_END)
        yield file


APPEND_OPENERS = {
    "open": lambda path: open(path, "ab"),  # noqa: SIM115
    "fsspec file": lambda path: fsspec.open(path, "ab"),
    "OpenFile": lambda path: contextlib.nullcontext(fsspec.open(path, "ab")),
    "seek to end": open_at_end,
}
each_opener = pytest.mark.parametrize("open_file", APPEND_OPENERS.values(), ids=APPEND_OPENERS)


@each_opener
@pytest.mark.parametrize(("name", "existing"), [("x", "gzip"), ("x.gz", None)])
def test_append_uses_existing_compression_and_rejects_another(tmp_path, open_file, name, existing):
    (tmp_path / name).write_bytes(write_to_bytes([b"old"], existing))
    with open_file(tmp_path / name) as file:
        with pytest.raises(InvalidArgumentError, match=f"holds {existing or 'uncompressed'}"):
            RecordWriter(file, "" if existing else "gzip")
        with RecordWriter(file) as writer:
            writer.write(b"new")
    assert DECOMPRESS[existing]((tmp_path / name).read_bytes()) == encode_records([b"old", b"new"])


def test_append_rejects_zlib(tmp_path):
    with open(tmp_path / "file", "ab") as file, RecordWriter(file, "zlib") as writer:
        writer.write(b"old")
    for compression in "zlib", None:
        with open(tmp_path / "file", "ab") as file, pytest.raises(ValueError, match="zlib"):
            RecordWriter(file, compression)
    assert read_until_error(tmp_path / "file") == ([b"old"], None)


@each_opener
def test_append_rejects_file_that_ends_inside_record(tmp_path, open_file):
    # The second record contains a complete frame, so checking only the suffix is insufficient.
    content, path = encode_records([b"old", encode_records([b"inner"])]), tmp_path / "file"
    # Without append mode, less than a header may be the caller's own prefix.
    first_size = 12 if open_file is open_at_end else 1
    for size in set(range(first_size, len(content))) - {len(encode_records([b"old"]))}:
        path.write_bytes(content[:size])
        with open_file(path) as file, pytest.raises(TruncatedError, match="cannot append"):
            RecordWriter(file)
        assert path.read_bytes() == content[:size]


def test_append_rejects_truncated_bytes_io():
    (file := io.BytesIO()).write(encode_records([b"old"])[:-1])
    with pytest.raises(TruncatedError, match="cannot append"):
        RecordWriter(file)


def test_append_accepts_corruption_before_complete_last_record(tmp_path):
    (path := tmp_path / "file").write_bytes(
        encode_records([b"bad", b"old"]).replace(b"bad", b"BAD")
    )
    with open(path, "ab") as file, RecordWriter(file) as writer:
        writer.write(b"new")
    assert list(read_records(path, on_damage=id)) == [b"old", b"new"]


@pytest.mark.parametrize("protocol", ["", "memory://"])
@pytest.mark.parametrize(("compression", "codec"), [("", None), ("gzip", None), (None, "gzip")])
def test_writer_obeys_open_file_mode(tmp_path, protocol, compression, codec):
    def make_open_file(mode):
        return fsspec.open(f"{protocol}{tmp_path}/file", mode, compression=codec)

    with RecordWriter(make_open_file("xb"), compression) as writer:
        writer.write(b"old")
    with RecordWriter(make_open_file("ab")) as writer:
        writer.write(b"new")
    with pytest.raises(FileExistsError):
        RecordWriter(make_open_file("xb"))
    assert list(read_records(f"{protocol}{tmp_path}/file")) == [b"old", b"new"]


def test_exclusive_mode_rejects_file_created_while_writing(tmp_path):
    writer = RecordWriter(fsspec.open(tmp_path / "file", "xb"))
    (tmp_path / "file").write_bytes(b"other")
    with pytest.raises(FileExistsError):
        writer.close()
    assert (tmp_path / "file").read_bytes() == b"other"


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("open_file", [open, fsspec.open])
@pytest.mark.parametrize("read_by_path", [True, False])
def test_append_of_file_to_itself_terminates(tmp_path, compress, open_file, read_by_path):
    records = [make_random_bytes(50_000 + index) for index in range(50)]
    (path := tmp_path / "file").write_bytes(compress(encode_records(records)))
    with open_file(path, "ab") as file, open(path, "rb") as source:
        reader = read_records(path if read_by_path else source)
        with RecordWriter(file) as writer:
            writer.write_all(itertools.islice(reader, 999))
    assert read_until_error(path) == (records * 2, None)


def test_append_of_dataset_to_its_file_terminates(tmp_path):
    records = list(
        serialize_examples({"id": range(300), "padding": [make_random_bytes(50_000)] * 300})
    )
    (path := tmp_path / "file").write_bytes(encode_records(records))
    with open(path, "ab") as file, RecordWriter(file) as writer:
        for batch in itertools.islice(Dataset(path, batch_size=10, threads=1), 99):
            writer.write_all(serialize_examples(batch))
    assert read_until_error(path) == (records * 2, None)


def test_reader_returns_appended_records_after_writer_closes(tmp_path):
    with open(tmp_path / "file", "ab", buffering=0) as file:
        with RecordWriter(file) as writer:
            writer.write(b"first")
        reader = read_records(tmp_path / "file")
        assert next(reader) == b"first"
        file.write(encode_records([b"second"]))
        assert list(reader) == [b"second"]
