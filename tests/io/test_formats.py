"""An error for a file of another format names that format."""

import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tfcore import DecodeError, TruncatedError
from tfcore.checkpoint import load_checkpoint, save_checkpoint
from tfcore.events import read_scalars
from tfcore.records import RecordSequence, read_records


def capture_bytes(write):
    write(file := io.BytesIO())
    return file.getvalue()


def write_keras_archive(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("config.json", "{}")


def make_safetensors(header_size):
    header = b'{"w":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}'.ljust(header_size)
    return header_size.to_bytes(8, "little") + header + b"\0"


FILES = [
    ("ArrayRecord", bytes.fromhex("83af70d10d884a3f") + bytes(8) + b"\x40" + bytes(99)),
    ("Parquet", capture_bytes(lambda file: pq.write_table(pa.table({"a": [1]}), file))),
    (".keras", capture_bytes(write_keras_archive)),
    ("HDF5", b"\x89HDF\r\n\x1a\n" + bytes(99)),
    ("safetensors", make_safetensors(56)),
    ("safetensors", make_safetensors(0x178)),  # Its length is also a valid zlib header.
    ("safetensors", make_safetensors(0x8B1F)),  # Its length is also gzip's magic number.
    ("Git LFS pointer", b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64),
    ("NumPy", capture_bytes(lambda file: np.save(file, [1]))),
    ("HTML", b"<!DOCTYPE html>\n<html><head><title>Sign in</title></head></html>"),
    ("bzip2", bz2.compress(b"data")),
    ("xz", lzma.compress(b"data")),
]
parametrize_format = pytest.mark.parametrize(
    ("name", "data"), FILES, ids=[name for name, _ in FILES]
)


@parametrize_format
@pytest.mark.parametrize("read", [read_records, RecordSequence, read_scalars])
def test_record_readers_name_the_format(name, data, read):
    with pytest.raises(DecodeError, match=f"format is [^;]*{name}") as caught:
        list(read(io.BytesIO(data)))
    assert not isinstance(caught.value, TruncatedError)


@parametrize_format
def test_read_records_names_the_format_inside_gzip(name, data):
    with pytest.raises(DecodeError, match=f"format is [^;]*{name}"):
        list(read_records(io.BytesIO(gzip.compress(data))))


@parametrize_format
@pytest.mark.parametrize("file_name", ["model", "ckpt.index", "ckpt.data-00000-of-00001"])
def test_load_checkpoint_names_the_format(tmp_path, name, data, file_name):
    tensors = {"small": np.arange(2), "large": np.zeros(5000)}
    save_checkpoint(tmp_path / "ckpt", tensors, object_graph=False, fsync=False)
    (tmp_path / file_name).write_bytes(data)
    for key in tensors:
        with pytest.raises(DecodeError, match=f"format is [^;]*{name}"):
            load_checkpoint(tmp_path / file_name.partition(".")[0])[key]
