"""`write_examples`: streams tables and rows to a TFRecord file, or to a set of shards."""

import contextlib
import errno
import itertools
import operator
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tfcore._codec.string_list import StringList
from tfcore._convert.batches import is_in_memory_table, iter_tables
from tfcore._io import Location, PathOrUrl, locate
from tfcore._io.outputs import OutputGroup, make_directory
from tfcore._io.shards import SHARD_NAME, SHARD_SPEC, format_names, format_shard_name
from tfcore.errors import InvalidArgumentError
from tfcore.records._compressors import validate_compression_options
from tfcore.records._reader import read_records
from tfcore.records._table_encoder import TableEncoder
from tfcore.records._writer import RecordWriter

__all__ = ["ShardInfo", "write_examples"]

_FRAME_OVERHEAD_BYTES = 16  # A record's length and its two checksums.
_MAX_OPEN_SHARDS = 64  # Each open shard has buffers, and a file descriptor or an upload.
_MAX_SHARD_COUNT = 99_999  # Shard names have five digits.


class ShardInfo(NamedTuple):
    """One file that `write_examples` wrote.

    Args:
        path: The file's path or URL.
        record_count: The number of records in the file.

    >>> write_examples({"x": [1, 2, 3]}, "numbers.tfrecord")
    [ShardInfo(path='numbers.tfrecord', record_count=3)]
    """

    path: str
    record_count: int


def write_examples(
    data: Any,
    destination: PathOrUrl,
    features: Mapping[str, Any] | None = None,
    *,
    max_shard_bytes: int | None = None,
    compression_level: int | None = None,
    overwrite: bool = False,
    fsync: bool = True,
    threads: int | None = None,
) -> list[ShardInfo]:
    """Write an Example for each row of `data` to a TFRecord file, or to a set of shards.

    Memory use does not grow with the number of rows. The files get their names only after all of
    them have been written, so an exception leaves the destination unchanged.

    Args:
        data: A table that `serialize_examples` accepts, an Arrow stream such as a `Dataset`, or an
            iterable of tables or of row dicts. A dict inside an iterable is always one row.
        destination: A path or URL. A name that ends in `.gz` selects gzip. `train@64.gz` writes
            the 64 shards `train-00000-of-00064.gz` and so on, with no guaranteed row order.
            Missing directories are created.
        features: A feature spec or a dtype for any of the columns, as in `serialize_examples`.
        max_shard_bytes: Split the rows, in order, into as many shards as needed. This is the
            maximum size of a shard before compression; only a single larger record exceeds it.
        compression_level: The gzip level, from 0 to 9, with the same default as `RecordWriter`.
        overwrite: Whether to replace the existing file, or all existing shards of this name.
        fsync: Whether to make local files durable against a power failure.
        threads: The number of compression threads; by default one for each CPU. The output does
            not depend on it.

    Returns:
        The path and the record count of each file, in shard order.

    Raises:
        FileExistsError: If the file or a shard of this name exists, unless `overwrite` is set.
        InvalidArgumentError: If an option is invalid; as for `serialize_examples`; or if a
            column's kind changes during a stream.
        TypeError: If `data` or a value has an unsupported type.
        OSError: If the destination cannot be written.

    >>> rows = ({"id": index, "text": "word"} for index in range(5))
    >>> for shard in write_examples(rows, "data/train@2.gz"):
    ...     print(shard)
    ShardInfo(path='data/train-00000-of-00002.gz', record_count=3)
    ShardInfo(path='data/train-00001-of-00002.gz', record_count=2)
    """
    validate_compression_options(compression_level, threads)
    encoder = TableEncoder(features)
    names = _ShardNames(locate(destination), max_shard_bytes)
    names.find_replaced_files(overwrite)
    tables, row_count = iter_tables(data), None
    if is_in_memory_table(data):
        [table] = tables
        encoder.check_spec_names(table)
        tables, row_count = iter([table]), table.row_count
    with (
        contextlib.closing(encoder.encode_tables(tables)) as encoded,
        OutputGroup(fsync=fsync) as group,
    ):
        # Encode the first batch now, so that most invalid input fails before anything is created.
        batches = itertools.chain(list(itertools.islice(encoded, 1)), encoded)
        make_directory(names.directory, fsync=fsync)

        def open_shard(index: int) -> RecordWriter:
            location = names.locate_shard(index, names.shard_count or 0)
            output = group.open(location, is_name_final=max_shard_bytes is None)
            return RecordWriter(output, compression_level=compression_level, threads=threads)

        if max_shard_bytes is not None:
            counts = _write_by_size(batches, open_shard, max_shard_bytes)
        elif row_count is not None:
            counts = _write_by_count(batches, open_shard, row_count, names.shard_count or 1)
        elif (names.shard_count or 1) <= _MAX_OPEN_SHARDS:
            counts = _write_round_robin(batches, open_shard, names.shard_count or 1)
        else:
            counts = _write_through_spool(batches, open_shard, names)
        locations = [names.locate_shard(index, len(counts)) for index in range(len(counts))]
        final_locations = None if max_shard_bytes is None else locations
        # Another process may have written files of this name since the first check.
        group.commit(final_locations, obsolete=names.find_replaced_files(overwrite))
    return [ShardInfo(file.full_name, count) for file, count in zip(locations, counts, strict=True)]


class _ShardNames:
    """The file names that a destination denotes. `shard_count` is None unless it has `@N`."""

    def __init__(self, destination: Location, max_shard_bytes: int | None) -> None:
        self.directory, self._destination = destination.parent, destination
        self.shard_count: int | None = None
        self._stem = destination.basename.removesuffix(".gz")
        self._suffix = destination.basename.removeprefix(self._stem)
        if not self._stem or destination.full_name.endswith("/"):
            raise InvalidArgumentError(
                f"destination must end in a file name, got {destination.name!r}"
            )
        if spec := SHARD_SPEC.fullmatch(destination.basename):
            self._stem, self.shard_count, self._suffix = spec[1], int(spec[2]), spec[3]
        if (self.shard_count or 0) > _MAX_SHARD_COUNT or re.search(r"@0+(\.|$)", self._stem):
            raise InvalidArgumentError(
                f"destination's shard count must be in [1, {_MAX_SHARD_COUNT}], "
                f"got {destination.name!r}"
            )
        if max_shard_bytes is not None:
            _validate_max_shard_bytes(max_shard_bytes, destination, self.shard_count)
        self._is_sharded = self.shard_count is not None or max_shard_bytes is not None

    def locate_shard(self, index: int, shard_count: int) -> Location:
        """Return the location of one shard, or of the single file."""
        if not self._is_sharded:
            return self._destination
        return self.directory / format_shard_name(self._stem, index, shard_count, self._suffix)

    def find_replaced_files(self, overwrite: bool) -> list[Location]:
        """Return the existing files of this name. Unless `overwrite` is set, there must be none."""
        if overwrite and not self._is_sharded:  # The commit replaces it, so no lookup is needed.
            return []
        try:
            if self._is_sharded:
                files = self._list_shards()
            else:  # A pipe or a device is written directly, and so is not replaced.
                is_file = self._destination.is_rereadable and self._destination.exists()
                files = [self._destination] if is_file else []
        except PermissionError as error:
            error.add_note(
                f"finding the existing files of {self._destination.name} needs the permission to "
                "list its directory; a single file with overwrite=True does not"
            )
            raise
        if files and not overwrite:
            names = format_names(file.basename for file in files)
            reason = f"found existing files ({names}); pass overwrite=True to replace them"
            raise FileExistsError(errno.EEXIST, reason, self._destination.name)
        return files

    def _list_shards(self) -> list[Location]:
        try:
            entries = self.directory.list_entries()
        except FileNotFoundError:
            return []
        return [
            self.directory / name
            for name, is_dir in sorted(entries.items())
            if not is_dir
            and (shard := SHARD_NAME.fullmatch(name))
            and (shard[1], shard[4]) == (f"{self._stem}-", self._suffix)
        ]


def _validate_max_shard_bytes(value: Any, destination: Location, shard_count: int | None) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"max_shard_bytes must be an integer or None, got {value!r}")
    if operator.index(value) < 1:
        raise InvalidArgumentError(f"max_shard_bytes must be at least 1, got {value}")
    if shard_count is not None:
        raise InvalidArgumentError(
            f"max_shard_bytes cannot be combined with a shard count, got {destination.name!r}"
        )


type _OpenShard = Callable[[int], RecordWriter]


def _split_evenly(record_count: int, shard_count: int) -> list[int]:
    """Return the record count of each shard. The first shards get the remainder."""
    quotient, remainder = divmod(record_count, shard_count)
    return [quotient + (index < remainder) for index in range(shard_count)]


def _write_by_size(
    batches: Iterator[StringList], open_shard: _OpenShard, max_shard_bytes: int
) -> list[int]:
    """Fill one shard at a time, up to `max_shard_bytes`. Return the record counts."""
    counts: list[int] = []
    records = next(batches, StringList())
    while records or not counts:
        if len(counts) == _MAX_SHARD_COUNT:
            raise InvalidArgumentError(
                f"max_shard_bytes={max_shard_bytes} needs more than {_MAX_SHARD_COUNT} shards"
            )
        record_count, remaining_bytes = 0, min(int(max_shard_bytes), 2**62)
        with open_shard(len(counts)) as writer:
            while records:
                end_offsets = np.cumsum(np.diff(records.offsets) + _FRAME_OVERHEAD_BYTES)
                count = int(end_offsets.searchsorted(remaining_bytes, "right"))
                if not (count := count or int(record_count == 0)):
                    break
                writer.write_all(records[:count])
                record_count += count
                remaining_bytes -= int(end_offsets[count - 1])
                records = records[count:] or next(batches, StringList())
        counts.append(record_count)
    return counts


def _write_by_count(
    batches: Iterator[StringList], open_shard: _OpenShard, record_count: int, shard_count: int
) -> list[int]:
    """Write a known number of records to one shard at a time. Return the record counts."""
    counts, records = _split_evenly(record_count, shard_count), next(batches, StringList())
    for index, remaining_count in enumerate(counts):
        with open_shard(index) as writer:
            while remaining_count:
                writer.write_all(chunk := records[:remaining_count])
                remaining_count -= len(chunk)
                records = records[len(chunk) :] or next(batches, StringList())
    return counts


def _write_round_robin(
    batches: Iterator[StringList], open_shard: _OpenShard, shard_count: int
) -> list[int]:
    """Divide each batch among all shards, whose counts then differ by at most one."""
    record_count = 0
    with contextlib.ExitStack() as stack:
        writers = [stack.enter_context(open_shard(index)) for index in range(shard_count)]
        for records in batches:
            start = 0
            for index, count in enumerate(
                _split_evenly(len(records), min(shard_count, len(records)))
            ):
                writers[(record_count + index) % shard_count].write_all(
                    records[start : start + count]
                )
                start += count
            record_count += len(records)
    return _split_evenly(record_count, shard_count)


def _write_through_spool(
    batches: Iterator[StringList], open_shard: _OpenShard, names: _ShardNames
) -> list[int]:
    """Count the records in a temporary file, to write more shards than can be open at once."""
    directory = None if names.directory.is_remote else names.directory.path
    with tempfile.TemporaryFile(prefix=".", dir=directory) as spool:
        record_count = 0
        with RecordWriter(spool, fsync=False) as writer:
            for records in batches:
                writer.write_all(records)
                record_count += len(records)
        spool.seek(0)
        counts, spooled = _split_evenly(record_count, names.shard_count or 1), read_records(spool)
        for index, count in enumerate(counts):
            with open_shard(index) as writer:
                writer.write_all(itertools.islice(spooled, count))
    return counts
