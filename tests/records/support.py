"""Reference encoders of record files and Examples, and file objects that inject I/O failures."""

import gzip
import io
import random
import struct
import zlib

import cramjam
import google_crc32c
import pytest
from google.protobuf.unknown_fields import UnknownFieldSet

from tests import golden, oracle
from tfcore import DecodeError, ResourceHandle, StringList, Tensor, Variant
from tfcore.records import RecordWriter, read_records

COMPRESS = {None: bytes, "gzip": lambda data: gzip.compress(data, mtime=0), "zlib": zlib.compress}
DECOMPRESS = {None: bytes, "gzip": gzip.decompress, "zlib": zlib.decompress}
RECORDS = [b"first", b"", bytes(range(40)), b"last"]

parametrize_compression = pytest.mark.parametrize("compression", COMPRESS)


def parametrize_golden(subject):
    return pytest.mark.parametrize("row", golden.load_rows(subject), ids=lambda row: row.name)


def make_golden_tensor(literal):
    convert = {
        20: lambda fields: ResourceHandle(*fields),
        21: lambda fields: Variant(*fields[:2], map(make_golden_tensor, fields[2])),
    }.get(literal[0], lambda element: element)
    return Tensor(golden.make_array(literal, convert), literal[0])


def make_golden_tensors(literals):
    return {name: make_golden_tensor(literal) for name, literal in literals.items()}


def make_random_bytes(size):
    return random.Random(size).randbytes(size)


def encode_checksum(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def encode_header(size):
    length = struct.pack("<Q", size)
    return length + encode_checksum(length)


def encode_records(records):
    return b"".join(
        encode_header(len(record)) + record + encode_checksum(record) for record in records
    )


def compress_snappy(data, block_size=1 << 18):
    starts = range(0, len(data), block_size)
    blocks = [bytes(cramjam.snappy.compress_raw(data[i : i + block_size])) for i in starts]
    return b"".join(struct.pack(">I", len(block)) + block for block in blocks)


def flip_bits(data, offset, mask=1):
    return data[:offset] + bytes([data[offset] ^ mask]) + data[offset + 1 :]


def write_to_bytes(records, compression=None):
    file = io.BytesIO()
    with RecordWriter(file, compression) as writer:
        for record in records:
            writer.write(record)
    return file.getvalue()


def read_until_error(source, **options):
    """Return the records of bytes, a path or a file, and the DecodeError after them or None."""
    records = []
    try:
        records.extend(
            read_records(io.BytesIO(source) if type(source) is bytes else source, **options)
        )
    except DecodeError as error:
        return records, error
    return records, None


class ShortIoFile(io.RawIOBase):
    """A file that transfers at most `step` bytes in each call."""

    def __init__(self, step, data=b""):
        self.step, self.inner = step, io.BytesIO(data)

    def read(self, size):
        return self.inner.read(min(size, self.step))

    def write(self, data):
        return self.inner.write(data[: self.step])


class FullDisk(io.BytesIO):
    """A file that fails when a write would exceed `capacity` bytes."""

    def __init__(self, capacity):
        self.capacity = capacity

    def write(self, data):
        if self.tell() + len(data) > self.capacity:
            raise OSError("the disk is full")
        return super().write(data)


def encode_entry(field, key, *values):
    """Return a map entry that has one value field for each of `values`."""
    return oracle.encode_message_field(
        field,
        oracle.encode_bytes_field(1, key),
        *(oracle.encode_message_field(2, v) for v in values),
    )


def encode_example(*entries):
    return oracle.encode_message_field(1, *(encode_entry(1, *fields) for fields in entries))


def encode_strings(*values):
    return oracle.encode_message_field(
        1, *(oracle.encode_bytes_field(1, value) for value in values)
    )


def encode_floats(*values):
    return oracle.encode_message_field(
        2, oracle.encode_optional_field(1, struct.pack(f"<{len(values)}f", *values))
    )


def encode_ints(*values):
    return oracle.encode_message_field(3, oracle.encode_packed_field(1, values) if values else b"")


def to_literal_values(values):
    """Return a parsed feature's kind and values, with numbers as text so that NaN == NaN."""
    if isinstance(values, StringList):
        return "bytes_list", values.tolist()
    kind = {"int64": "int64_list", "float32": "float_list"}[values.dtype.name]
    return kind, [repr(value) for value in values.tolist()]


def to_literal_features(features):
    return {name: to_literal_values(values) for name, values in features.items()}


def to_literal_example(message):
    """Return the expected `to_literal_features` for an Example message of any library."""
    return {
        name: (
            kind,
            list(map(bytes if kind == "bytes_list" else repr, getattr(feature, kind).value)),
        )
        for name, feature in message.features.feature.items()
        if (kind := feature.WhichOneof("kind"))
    }


def has_unknown_entries(message, field):
    """Return whether protobuf kept entries of this map as unknown fields.

    The upb backend does so if an entry has an unknown field. Other backends parse that entry.
    """
    return any(
        (unknown.field_number, unknown.wire_type) == (field, oracle.DELIMITED)
        for unknown in UnknownFieldSet(message)
    )
