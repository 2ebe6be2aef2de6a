"""Builds the offset index of an uncompressed file, and counts the records of a compressed one."""

import contextlib
import dataclasses
import errno
import os
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tfcore._codec.frames import scan_headers
from tfcore._io import File, FileReplacedError, Input, stat_files
from tfcore._io.paths import LocalPath
from tfcore._parallel import MAX_CONCURRENT_REQUESTS, map_ordered
from tfcore._progress import Progress
from tfcore.errors import DecodeError, InvalidArgumentError
from tfcore.records._compression import PREFIX_SIZE, detect_compression
from tfcore.records._index_cache import IndexCache
from tfcore.records._reader import OnDamage, format_header_hint, read_batches

__all__ = ["FileIndex", "Indexer", "check_record_count"]

_BLOCK_BYTES = 8 << 20  # of a non-local file, which is downloaded to find its headers
_FOOTER_BYTES = 4
_MAX_COPIED_BYTES = 16 << 20
_PARALLEL_MIN_BYTES = 128 << 10  # the mean file size


@dataclasses.dataclass(frozen=True, eq=False)
class FileIndex:
    """The frame offsets of one uncompressed file."""

    file: File
    # The end offset of each frame. A corrupt byte range counts as one record, and stores `~end`.
    ends: NDArray[np.int64]
    fingerprint: int  # a hash of the records' stored checksums
    size: int
    version: str
    identity: tuple[int, int, int] | None  # a local file's inode, size and modification time

    @property
    def name(self) -> str:
        """The file's name, for error messages."""
        return self.file.name

    @property
    def local_path(self) -> bytes | None:
        """The path to open for positional reads, or None if the file is not local."""
        is_local = self.identity and isinstance(self.file, LocalPath)
        return os.fsencode(self.file.path) if is_local else None  # type: ignore[attr-defined]

    def get_offset(self, record_index: int) -> int:
        """Return the offset at which a record's frame starts."""
        end = int(self.ends[record_index - 1]) if record_index else 0
        return max(end, ~end)

    def is_corrupt(self, record_index: int) -> bool:
        """Return whether a position stands for a corrupt range that indexing has reported."""
        return record_index < len(self.ends) and bool(self.ends[record_index] < 0)

    def verify(self) -> None:
        """Raise `FileReplacedError` unless the file still starts with the indexed records.

        So a file may be touched, copied or appended to, and corruption is reported as such.
        """
        with self.file.open() as opened:
            opened.measure()
            data = _scan_file(opened, self.size, 2**63 - 1, lambda error: None, lambda size: None)
        ends, fingerprint = _split_index_data(data)
        if fingerprint != self.fingerprint or not np.array_equal(
            np.maximum(ends, ~ends), np.maximum(self.ends, ~self.ends)
        ):
            reason = "the file was replaced or has changed since it was indexed; index it again"
            raise FileReplacedError(errno.ESTALE, reason, self.name)


def check_record_count(name: str, expected: int, actual: int | str) -> None:
    """Raise `DecodeError` if the file `name` does not have the declared or counted records."""
    if actual != expected:
        raise DecodeError(f"{name}: expected {expected} records, but the file has {actual}")


@dataclasses.dataclass(frozen=True)
class Indexer:
    """Indexes or counts files in parallel. The calling thread calls `on_damage`, in order."""

    max_bytes: int
    cache: IndexCache
    on_damage: OnDamage | None = None
    threads: int | None = None

    def index_files(self, files: Sequence[File], alternative: str) -> list[FileIndex]:
        """Return each file's index. If there can be none, the error recommends `alternative`."""

        def reject_file(file: File, description: str, _: _Scan) -> FileIndex:
            raise InvalidArgumentError(
                f"{file.name} is {description}, but random access needs uncompressed, seekable "
                f"files; {alternative}"
            )

        return list(self._map_files("Indexing records", files, reject_file))

    def count_files(self, files: Sequence[File]) -> Iterator[FileIndex | int]:
        """Yield each file's index or, if it cannot be indexed, its record count."""
        return self._map_files("Counting records", files, self._count_sequentially)

    def _map_files[T](
        self, title: str, files: Sequence[File], fallback: Callable[[File, str, _Scan], T]
    ) -> Iterator[FileIndex | T]:
        sizes = [info.size or 0 for info in stat_files(files)]
        is_remote = any(file.is_remote for file in files)
        # Threads would only contend for the GIL on small files.
        threads = self.threads if sum(sizes) >= len(sizes) * _PARALLEL_MIN_BYTES else 1
        with Progress(title, sum(sizes)) as progress:
            scans = [_Scan(file, size, progress) for file, size in zip(files, sizes, strict=True)]
            results = map_ordered(
                lambda scan: self._index_file(scan, fallback),
                scans,
                concurrency=MAX_CONCURRENT_REQUESTS if is_remote else threads,
                get_size=lambda scan: min(scan.size, _BLOCK_BYTES) if is_remote else 0,
            )
            with contextlib.closing(results):
                try:
                    for scan in scans:
                        yield next(results)
                        for error in scan.errors if self.on_damage else ():
                            self.on_damage(error)  # type: ignore[misc]
                finally:
                    for scan in scans:
                        scan.is_cancelled = True

    def _index_file[T](
        self, scan: _Scan, fallback: Callable[[File, str, _Scan], T]
    ) -> FileIndex | T:
        file, parameters = scan.file, (self.max_bytes,)
        data: bytes | bytearray | None = self.cache.load("offsets", [file], parameters)
        with file.open() as opened:
            opened.measure()
            if opened.size is None:
                return fallback(file, "a stream", scan)
            if data is None:
                if compression := detect_compression(opened.read_at(0, PREFIX_SIZE)):
                    return fallback(file, f"compressed ({compression})", scan)
                on_damage = scan.errors.append if self.on_damage else None
                data = _scan_file(opened, opened.size, self.max_bytes, on_damage, scan.advance_to)
                if not scan.errors:
                    self.cache.store("offsets", [file], data, parameters)
            scan.advance_to(opened.size)
            identity = _get_identity(opened)
            return FileIndex(file, *_split_index_data(data), opened.size, opened.version, identity)

    def _count_sequentially(self, file: File, description: str, scan: _Scan) -> int:
        if (data := self.cache.load("count", [file], (self.max_bytes,))) is not None:
            scan.advance_to(scan.size)
            return int.from_bytes(data, "little")
        errors: list[DecodeError] = []  # These are reported when the records are read.
        batches = read_batches(file, self.max_bytes, errors.append if self.on_damage else None)
        with contextlib.closing(batches):
            for _ in batches:
                scan.advance_to(batches.consumed)
            count = batches.record_index
        if not errors:
            self.cache.store("count", [file], count.to_bytes(8, "little"), (self.max_bytes,))
        return count


@dataclasses.dataclass
class _Scan:
    """The progress and the errors of one file."""

    file: File
    size: int
    progress: Progress
    errors: list[DecodeError] = dataclasses.field(default_factory=list)
    offset: int = 0
    is_cancelled: bool = False

    def advance_to(self, offset: int) -> None:
        if self.is_cancelled:
            raise InterruptedError(f"indexing {self.file.name} was cancelled")
        self.progress.update(offset - self.offset)
        self.offset = offset


def _get_identity(opened: Input) -> tuple[int, int, int] | None:
    if opened.descriptor is None:
        return None
    size, mtime_ns, inode = map(int, opened.version.split(":"))
    return inode, size, mtime_ns % 2**64


def _split_index_data(data: bytes | bytearray) -> tuple[NDArray[np.int64], int]:
    values = np.frombuffer(data, np.int64)
    return values[:-1], int(values[-1])


def _scan_file(
    opened: Input,
    size: int,
    max_bytes: int,
    on_damage: OnDamage | None,
    on_progress: Callable[[int], object],
) -> bytes | bytearray:
    """Return `FileIndex.ends` and then the fingerprint of the first `size` bytes, as int64s."""
    data, offset, fingerprint, is_finished = bytearray(), 0, 0, False
    block_size = _BLOCK_BYTES
    while not is_finished:
        source: int | bytes | None = opened.descriptor
        if source is None:
            source = opened.read_at(max(offset - _FOOTER_BYTES, 0), min(block_size, size))
        ends, partial_fingerprint, is_finished, error = scan_headers(
            source, offset, size, max_bytes
        )
        data += ends
        fingerprint += partial_fingerprint
        if ends:
            previous_offset, offset = offset, int.from_bytes(ends[-8:], "little")
            has_long_record = len(ends) == 8 and offset - previous_offset > _BLOCK_BYTES // 8
            block_size = _FOOTER_BYTES + PREFIX_SIZE if has_long_record else _BLOCK_BYTES
        if error is not None:
            record_index = len(data) // 8
            if on_damage is None:
                hint = "" if offset else format_header_hint(opened.read_at(0, PREFIX_SIZE))
                reason = f"{opened.name}: record {record_index}: {error.reason}{hint}"
                raise type(error)(reason, offset)
            offset = min(
                _skip_corrupt_range(opened, offset, record_index, max_bytes, on_damage), size
            )
            data += (~offset).to_bytes(8, "little", signed=True)
            is_finished = offset == size
        on_progress(offset)
    data += (fingerprint % 2**64).to_bytes(8, "little")
    # A copy drops the spare capacity. In a large index it would double the peak memory instead.
    return bytes(data) if len(data) <= _MAX_COPIED_BYTES else data


def _skip_corrupt_range(
    opened: Input, offset: int, record_index: int, max_bytes: int, on_damage: OnDamage
) -> int:
    """Report the corruption at `offset`, and return the offset of the next valid record."""
    batches = read_batches(opened, max_bytes, on_damage, offset=offset, record_index=record_index)
    with contextlib.closing(batches):
        batch = next(batches, None)
    frame = batch.get_frame(0) if batch else None
    return 2**63 if frame is None else frame[1]
