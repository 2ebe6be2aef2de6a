"""Reads record files sequentially: one record at a time, or one chunk of records at a time."""

import contextlib
import operator
from collections.abc import Callable, Generator, Iterator

from tfcore._codec.frames import RecordBatch, Scanner, is_header
from tfcore._io import (
    File,
    FileReplacedError,
    Input,
    SizeSnapshot,
    Source,
    describe_unsupported_file,
    get_open_output_sizes,
    prefetch_files,
    resolve_source,
)
from tfcore._io.inputs import ObjectInput
from tfcore._limits import MAX_BYTES
from tfcore.errors import DecodeError, InvalidArgumentError, TruncatedError
from tfcore.records._compression import (
    PREFIX_SIZE,
    detect_compression,
    make_decompressor,
    read_prefix,
)

__all__ = ["BatchIterator", "OnDamage", "format_header_hint", "read_batches", "read_records"]

type OnDamage = Callable[[DecodeError], object]

_RECORD_CHUNK_BYTES = 1 << 18  # Records that are copied out one by one stay in the CPU cache.
_BATCH_CHUNK_BYTES = 1 << 20
_MAX_LOG_REOPEN_COUNT = 5


def read_records(
    source: Source, *, on_damage: OnDamage | None = None, max_bytes: int = MAX_BYTES
) -> Generator[bytes]:
    """Iterate over the records of a source, verifying their checksums.

    gzip, zlib and Snappy compression are detected from each file's content.

    >>> import io
    >>> from tfcore.records import RecordWriter
    >>> file = io.BytesIO()
    >>> with RecordWriter(file) as writer:
    ...     writer.write_all([b"first", b"second"])
    >>> list(read_records(io.BytesIO(file.getvalue())))
    [b'first', b'second']
    >>> corrupt = io.BytesIO(file.getvalue().replace(b"first", b"worst"))
    >>> list(read_records(corrupt, on_damage=print))
    <BytesIO>: record 0: the data does not match its checksum; skipped 21 bytes (at offset 0)
    [b'second']

    Args:
        source: A path, a glob pattern, a directory, `name@N`, an fsspec URL, a binary file object,
            or a list of these. A file object is read from its current position, and left open.
        on_damage: Called with a `DecodeError` for each corrupt byte range; reading then continues.
            By default the error is raised, after the records that precede it.
        max_bytes: The maximum size of one record.

    Returns:
        A generator of `bytes`. Closing it closes the current file.

    Raises:
        FileNotFoundError: `source` names no file, or a shard is missing. Raised by the call.
        InvalidArgumentError: A directory or a pattern is ambiguous. Raised by the call.
        DecodeError: A record is corrupt, or exceeds `max_bytes` (even with `on_damage`). The error
            has the file's name, the record's index and its offset.
        TruncatedError: A file ends inside a record.
    """
    _validate_options(max_bytes, on_damage)
    records = _iter_records(resolve_source(source), max_bytes, on_damage)
    next(records)
    return records


def _iter_records(
    files: list[File], max_bytes: int, on_damage: OnDamage | None
) -> Generator[bytes]:
    with prefetch_files(files) as prefetched_files:
        for index, file in enumerate(prefetched_files):
            with file.open() as opened:
                if index == 0:
                    yield b""  # From here on, closing the generator closes the file.
                    size_snapshot = get_open_output_sizes()
                reader = _FileReader(opened, size_snapshot, max_bytes, _RECORD_CHUNK_BYTES)
                while True:
                    try:
                        yield from reader.scanner
                        break
                    except DecodeError as error:
                        reader.recover(error, on_damage)


def read_batches(
    file: File | Input,
    max_bytes: int = MAX_BYTES,
    on_damage: OnDamage | None = None,
    size_snapshot: SizeSnapshot | None = None,
    *,
    offset: int = 0,
    record_index: int = 0,
    chunk_size: int | None = None,
    is_log: bool = False,
) -> BatchIterator:
    """Iterate over the verified records of one file, in chunks. Errors are as for `read_records`.

    Args:
        file: Opened by the first `next`. An `Input` is used as it is, and left open.
        max_bytes: As for `read_records`.
        on_damage: As for `read_records`.
        size_snapshot: Limits the files that this process is writing. Defaults to their sizes now.
        offset: The offset of a record in an uncompressed file, at which to start.
        record_index: The index of that record, for error messages.
        chunk_size: The bytes to read at a time, unless a record is larger.
        is_log: Whether a writer may still be appending. A truncated last record then ends the
            iteration without an error, unless valid records were appended to it.
    """
    _validate_options(max_bytes, on_damage)
    snapshot = get_open_output_sizes() if size_snapshot is None else size_snapshot

    def iter_batches(
        offset: int, record_index: int, prefix: bytes = b"", reopen_count: int = 0
    ) -> Generator[_FileReader | RecordBatch]:
        with contextlib.ExitStack() as stack:
            opened = file
            if isinstance(opened, File):
                [prefetched] = stack.enter_context(prefetch_files([opened], offsets=[offset]))
                opened = stack.enter_context(prefetched.open())
            size = chunk_size or _BATCH_CHUNK_BYTES
            yield (reader := _FileReader(opened, snapshot, max_bytes, size, offset, record_index))
            try:
                yield from reader.iter_batches(on_damage, is_log)
                return
            except FileReplacedError:
                # On an object store, each flush of a log replaces it with a longer copy.
                prefix = prefix or reader.prefix
                can_reopen = (
                    is_log and not reader.compression and reopen_count < _MAX_LOG_REOPEN_COUNT
                )
                if not (can_reopen and isinstance(file, File) and _has_grown(file, opened, prefix)):
                    raise
        scanner = reader.scanner
        yield from iter_batches(scanner.offset, scanner.record_index, prefix, reopen_count + 1)

    return BatchIterator(iter_batches(offset, record_index), record_index)


def _has_grown(file: File, opened: Input, prefix: bytes) -> bool:
    """Return whether `file` is larger than `opened`, with the same timestamped first record."""
    with file.open() as current:
        is_larger = (current.size or 0) > (opened.size or 0)
        return is_larger and current.read_at(0, len(prefix)) == prefix


class BatchIterator(Iterator[RecordBatch]):
    """The batches of one file, which is open from the first `next` until the end or `close`.

    Attributes:
        compression: "", "gzip", "zlib" or "snappy", after the first `next`.
        consumed: The position in the file, before decompression.
        record_index: The index of the next record. A corrupt byte range counts as one record.
    """

    def __init__(self, items: Generator[_FileReader | RecordBatch], record_index: int) -> None:
        self._items, self.record_index = items, record_index  # A reader precedes its batches.
        self._reader: _FileReader | None = None
        self.compression, self.consumed = "", 0

    def __next__(self) -> RecordBatch:
        try:
            while isinstance(item := next(self._items), _FileReader):
                self._reader, self.compression = item, item.compression
            return item
        except BaseException:
            self.close()
            raise
        finally:
            self._update_position()

    def close(self) -> None:
        """Close the file, and release its buffers."""
        self._items.close()
        self._update_position()
        self._reader = None

    def _update_position(self) -> None:
        if reader := self._reader:
            self.consumed, self.record_index = reader.file.position, reader.scanner.record_index


def format_header_hint(file_prefix: bytes) -> str:
    """Return an error-message suffix if `file_prefix` is not a valid TFRecord header."""
    if is_header(file_prefix):
        return ""
    if description := describe_unsupported_file(file_prefix):
        return f"; this is not a TFRecord file: {description}"
    return f"; it starts with {file_prefix!r}; this is not a TFRecord file, or its start is corrupt"


def _validate_options(max_bytes: int, on_damage: OnDamage | None) -> None:
    if operator.index(max_bytes) < 0:
        raise InvalidArgumentError(f"max_bytes must be non-negative, got {max_bytes}")
    if on_damage is not None and not callable(on_damage):
        raise TypeError(f"on_damage must be callable, got {type(on_damage).__name__}")


class _FileReader:
    """The scanner of one open file, and the handling of its errors."""

    def __init__(
        self,
        file: Input,
        size_snapshot: SizeSnapshot,
        max_bytes: int,
        chunk_size: int,
        offset: int = 0,
        record_index: int = 0,
    ) -> None:
        if offset or file.is_remote:  # It may have been prefetched from another offset.
            file.seek(offset)
        # Without the snapshot, appending a file's records to itself would never terminate.
        self._unlimited_file, self.file = file, file.limit_to_snapshot(size_snapshot)
        self.prefix = b"" if offset else read_prefix(self.file)
        self._name, self.compression = file.name, detect_compression(self.prefix)
        if self.compression:
            self._name = f"{file.name} ({self.compression})"
            stream = make_decompressor(
                self.compression, self.file, self.prefix, max_bytes, chunk_size
            )
            self.scanner = Scanner(stream, b"", self._name, max_bytes, chunk_size)
        else:
            self.scanner = Scanner(
                self.file, self.prefix, self._name, max_bytes, chunk_size, offset, record_index
            )

    def iter_batches(self, on_damage: OnDamage | None, is_log: bool) -> Iterator[RecordBatch]:
        """Yield the remaining records, one chunk at a time."""
        while True:
            try:
                yield from iter(self.scanner.read_batch, None)
                return
            except DecodeError as error:
                self.recover(error, on_damage, is_log)

    def recover(self, error: DecodeError, on_damage: OnDamage | None, is_log: bool = False) -> None:
        """Raise `error` with its location, or skip the corrupt range and call `on_damage`."""
        if self.file.is_remote:  # Ranges of two versions of an object look like corruption.
            self.file.check_version()
        scanner = self.scanner
        error_type, offset = type(error), scanner.offset
        reason = f"{self._name}: record {scanner.record_index}: {error.reason}"
        if offset == 0:
            reason += format_header_hint(scanner.peek_bytes(PREFIX_SIZE) or self.prefix)
        is_truncated = isinstance(error, TruncatedError)
        can_skip = on_damage is not None or (is_log and is_truncated)
        is_skipped = can_skip and scanner.skip_corrupt_range(not is_log)
        if is_truncated and is_skipped and scanner.peek_bytes(1):
            error_type, reason = DecodeError, f"{reason}, but valid records follow it"
        elif is_truncated:
            # The caller's next read of the file object then starts at the incomplete record.
            if isinstance(self._unlimited_file, ObjectInput) and not self.compression:
                self._unlimited_file.try_seek(offset)
            if is_log:
                return
        if on_damage is None or not is_skipped:
            raise error_type(reason, offset) from None
        if skipped_size := scanner.offset - offset:
            reason += f"; skipped {skipped_size} bytes"
        on_damage(error_type(reason, offset))
