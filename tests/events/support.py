"""Encoders for Event messages, and a reference implementation of `restarts="latest"`."""

import io
import struct

from tests.oracle import (
    encode_bytes_field,
    encode_fixed32_field,
    encode_fixed64_field,
    encode_message_field,
    encode_varint_field,
)
from tests.records.support import encode_checksum
from tfcore import Tensor, serialize_tensor
from tfcore.events import read_scalars


def frame_record(record):
    length = struct.pack("<Q", len(record))
    return length + encode_checksum(length) + record + encode_checksum(record)


def frame_records(*records):
    return b"".join(map(frame_record, records))


def open_log(*records):
    return io.BytesIO(frame_records(*records))


def write_log(path, *records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(frame_records(*records))
    return path


def encode_event(step, *values, wall_time=1.5):
    return (
        encode_fixed64_field(1, wall_time)
        + encode_varint_field(2, step)
        + encode_message_field(5, *values)
    )


def encode_value(tag, *fields):
    return encode_message_field(1, encode_bytes_field(1, tag), *fields)


def encode_simple_value(tag, scalar):
    return encode_value(tag, encode_fixed32_field(2, scalar))


def encode_plugin(name, content=b""):
    return encode_message_field(
        9, encode_message_field(1, encode_bytes_field(1, name), encode_bytes_field(2, content))
    )


def encode_tensor_value(tag, content, name=None, dtype=None):
    """Encode a tensor value. `content` is a serialized TensorProto, or a value for `Tensor`."""
    data = content if isinstance(content, bytes) else serialize_tensor(Tensor(content, dtype))
    return encode_value(tag, encode_bytes_field(8, data), encode_plugin(name) if name else b"")


def read_rows(path, *names, **options):
    """Return the columns `names` of `read_scalars` as a list of rows."""
    columns = read_scalars(path, **options)
    names = names or ("tag", "step", "value")
    return list(zip(*(columns[name].tolist() for name in names), strict=True))


def encode_session_log(step, *statuses):
    """Encode an Event with one occurrence of `session_log` for each status. START is 1."""
    logs = [encode_message_field(7, encode_varint_field(1, status)) for status in statuses]
    return encode_varint_field(2, step) + b"".join(logs)


def apply_restarts(points):
    """Filter (tag, step, ...) points one at a time. A tag of None is a START event."""
    retained = []
    for point in points:
        tag, step = point[:2]
        retained = [old for old in retained if tag not in (None, old[0]) or old[1] < step]
        retained += [] if tag is None else [point]
    return retained
