"""Drives an `EventDecoder` over the files of one run."""

import contextlib
import weakref
from collections.abc import Iterator

from tfcore._codec.events import EventDecoder
from tfcore._codec.frames import HEADER_SIZE, RecordBatch
from tfcore._io import File
from tfcore._io.paths import FileObject
from tfcore._limits import MAX_BYTES
from tfcore.errors import DecodeError
from tfcore.events._values import Summary, decode_message_value, decode_tensor_value
from tfcore.records._reader import OnDamage, read_batches

__all__ = ["FRAME_OVERHEAD", "decode_batch", "read_run_batches"]

FRAME_OVERHEAD = HEADER_SIZE + 4  # The bytes around a record: the header and the data's checksum.

# TensorFlow 1 stores a tag's plugin only with its first value, so a second read of an open file
# needs the plugins from the first read to classify the remaining values.
_plugins_by_open_file: weakref.WeakKeyDictionary[object, dict[str, int]] = (
    weakref.WeakKeyDictionary()
)


def read_run_batches(
    decoder: EventDecoder, files: list[File], on_damage: OnDamage | None, max_bytes: int
) -> Iterator[RecordBatch]:
    """Yield the complete records of `files`, for `decoder`. A truncated last record is no error."""
    for file in files:
        open_file = file.file if isinstance(file, FileObject) else None
        with contextlib.suppress(KeyError, TypeError):  # TypeError: not weakly referenceable.
            decoder.set_tag_plugins(_plugins_by_open_file[open_file])
        yield from read_batches(file, max_bytes, on_damage, is_log=True)
        if open_file is not None:
            with contextlib.suppress(TypeError):
                _plugins_by_open_file[open_file] = decoder.get_tag_plugins()


def decode_batch(
    decoder: EventDecoder,
    batch: RecordBatch,
    on_damage: OnDamage | None = None,
    max_bytes: int = MAX_BYTES,
) -> Iterator[Summary]:
    """Decode the next records of a run, and yield the values that `decoder` returns."""
    run_name, row, last_row = decoder.run_name, -1, len(batch) - 1
    while row < last_row:
        try:
            values = decoder.decode(batch, row + 1)
        except DecodeError as error:
            _report_error(error, on_damage)
            values = []
        row = decoder.row
        for tag, step, wall_time, kind, is_tensor, value in values:
            try:
                if is_tensor:
                    kind, value = decode_tensor_value(kind, value, max_bytes)
                elif kind != "scalar":
                    value = decode_message_value(kind, value)
            except DecodeError as error:
                # `error.offset` is relative to the value, so report the record's offset instead.
                value_error = DecodeError(f"tag {tag!r}: {error.reason}")
                _report_error(batch.add_location(row, value_error), on_damage)
                continue
            if value is not None:
                yield tuple.__new__(Summary, (run_name, tag, step, wall_time, kind, value))


def _report_error(error: DecodeError, on_damage: OnDamage | None) -> None:
    if on_damage is None:
        raise error from None
    on_damage(error)
