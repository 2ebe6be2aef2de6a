"""Random access to ArrayRecord shards, through the `array_record` package."""

import bisect
import functools
import importlib
import itertools
import os
import threading
from collections.abc import Sequence
from typing import Any, cast

from tfcore._io import Location
from tfcore.errors import DecodeError, InvalidArgumentError
from tfcore.records._random_access import RecordRange

__all__ = ["ArrayRecordSequence"]

_MAX_OPEN_FILES = 64
# One record is read at a time, so read-ahead and a thread pool would only add cost.
_READER_OPTIONS = "readahead_buffer_size:0,max_parallelism:0"


def _import_reader_class() -> Any:
    try:
        module = importlib.import_module("array_record.python.array_record_module")
    except ImportError as error:
        raise ModuleNotFoundError(
            "the dataset's file format is array_record (ArrayRecord), which requires the "
            f"array_record package; run `pip install array_record` ({error})",
            name="array_record",
        ) from None
    return module.ArrayRecordReader


class ArrayRecordSequence:
    """The records in some ranges of ArrayRecord files. It is thread-safe and picklable."""

    def __init__(self, ranges: Sequence[RecordRange]) -> None:
        _import_reader_class()
        self._ranges = ranges
        self._starts = [0, *itertools.accumulate(part.stop - part.start for part in ranges)]
        self._process_id = 0
        for part in ranges:
            if part.file.is_remote:
                raise InvalidArgumentError(
                    f"the array_record package reads only local files, got {part.file.name}"
                )
            part.file.stat()  # raises FileNotFoundError for a missing shard

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayRecordSequence, (self._ranges,)

    def __len__(self) -> int:
        return self._starts[-1]

    def read_record(self, index: int) -> tuple[bytes, str]:
        """Return record `index`, which must be in range, and its location for error messages."""
        if self._process_id != os.getpid():  # a forked child must not share readers or locks
            self._get_reader = functools.lru_cache(_MAX_OPEN_FILES)(self._open_reader)
            self._process_id = os.getpid()
        range_index = bisect.bisect_right(self._starts, index) - 1
        part = self._ranges[range_index]
        record_index = part.start + index - self._starts[range_index]
        location = f"{part.file.name}: record {record_index}"
        try:
            reader, lock = self._get_reader(range_index)
            with lock:
                return reader.read([record_index])[0], location
        except RuntimeError as error:
            raise DecodeError(f"{location}: invalid ArrayRecord file: {error}") from None

    def _open_reader(self, range_index: int) -> tuple[Any, threading.Lock]:
        file, _, _, expected_count = self._ranges[range_index]
        reader = _import_reader_class()(cast(Location, file).path, _READER_OPTIONS)
        if not reader.ok():
            reader.close()  # raises RuntimeError with the cause
        if reader.num_records() != expected_count:
            raise DecodeError(
                f"{file.name}: expected {expected_count} records, as shardLengths declares, "
                f"got {reader.num_records()}"
            )
        return reader, threading.Lock()
