"""Random access to the records of uncompressed files."""

import copy
import hashlib
import operator
import resource
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self, SupportsIndex, overload

import numpy as np
from numpy.typing import NDArray

from tfcore._codec.frames import RecordBatch, RecordIndex
from tfcore._io import File, Input, Source, read_ranges, resolve_source
from tfcore._io.paths import map_files
from tfcore._limits import MAX_BYTES
from tfcore.errors import DecodeError, InvalidArgumentError
from tfcore.records._file_index import FileIndex, Indexer, check_record_count
from tfcore.records._index_cache import CacheDirectory, IndexCache

__all__ = ["RecordRange", "RecordRanges", "RecordSequence", "resolve_ranges"]

_MAX_OPEN_FILES = 4096
_OPEN_FILE_LIMIT_DIVISOR = 8  # one sequence uses at most this fraction of RLIMIT_NOFILE
_READ_BYTES = 1 << 20  # the approximate size of one read during iteration


class RecordRange(NamedTuple):
    """Records `start` to `stop` of a file that must have `record_count` records."""

    file: File
    start: int
    stop: int
    record_count: int


class RecordRanges(list[RecordRange]):
    """A source whose record counts are declared in advance. A file may appear several times."""


def resolve_ranges(source: Source | RecordRanges) -> tuple[list[File], RecordRanges | None]:
    """Return the files of `source`, and its ranges if it declares any."""
    if isinstance(source, RecordRanges):
        return [record_range.file for record_range in source], source
    return resolve_source(source), None


class RecordSequence(Sequence[bytes]):
    """The records of uncompressed files by index: a map-style dataset for PyTorch and Grain.

    The constructor reads every record header and keeps 8 bytes for each. Threads and forked
    processes may share a sequence, and it pickles with its index. A slice is a list.

    Args:
        source: A path, glob, directory, `name@N`, URL or seekable file object, or a list of them.
        max_bytes: The maximum size of one record.
        index_cache: A local directory that keeps the offsets between runs.

    Raises:
        InvalidArgumentError: A file is compressed or is a stream.
        DecodeError: A header is corrupt, a file is truncated, or a record exceeds `max_bytes`.
            Corrupt data raises it when that record is read.
        OSError: On reading, a file no longer contains the records that were indexed.

    >>> import io
    >>> from tfcore.records import RecordWriter
    >>> file = io.BytesIO()
    >>> with RecordWriter(file) as writer:
    ...     writer.write_all([b"a", b"b", b"c"])
    >>> records = RecordSequence(io.BytesIO(file.getvalue()))
    >>> len(records), records[-1], records[:2]
    (3, b'c', [b'a', b'b'])
    """

    _files: list[FileIndex]
    _bounds: list[tuple[int, int]]  # the range of records of each file
    _selection: range | NDArray[np.int64]  # positions in the concatenation of those ranges
    _is_selected = False  # whether `_selection` may differ from the identity

    def __init__(
        self, source: Source, *, max_bytes: int = MAX_BYTES, index_cache: CacheDirectory = None
    ) -> None:
        if operator.index(max_bytes) < 0:
            raise InvalidArgumentError(f"max_bytes must be at least 0, got {max_bytes}")
        files, ranges = resolve_ranges(source)
        indexer = Indexer(max_bytes, IndexCache(index_cache))
        alternative = "use read_records or Dataset, or write an uncompressed copy"
        self._set_files(indexer.index_files(files, alternative), ranges)

    @classmethod
    def _from_indexes(cls, files: list[FileIndex], ranges: RecordRanges | None) -> Self:
        self = cls.__new__(cls)
        self._set_files(files, ranges)
        return self

    def __len__(self) -> int:
        return len(self._selection)

    @overload
    def __getitem__(self, key: SupportsIndex) -> bytes: ...
    @overload
    def __getitem__(self, key: slice) -> list[bytes]: ...
    def __getitem__(self, key: SupportsIndex | slice) -> bytes | list[bytes]:
        if type(key) is slice:
            return list(RecordSequence.__iter__(self.select(key)))
        try:
            position = operator.index(key)
            if self._is_selected or position < 0:
                position = self._selection[position]
        except IndexError, OverflowError:
            raise IndexError(f"index {key} is out of range for {len(self)} records") from None
        record = self._index.read_record(position)
        return self._read_batch([key])[0] if record is None else record

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[bytes]:
        """Return the records at `indices`, read in one call without the GIL.

        PyTorch's `DataLoader` calls this for each batch.
        """
        if type(self).__getitem__ is not RecordSequence.__getitem__:
            return [self[index] for index in indices]  # A subclass transforms its records.
        return list(self._read_batch(indices))  # type: ignore[call-overload, no-any-return]

    def __iter__(self) -> Iterator[bytes]:
        step = self._get_records_per_read()
        for start in range(0, len(self), step):
            indices = range(start, min(start + step, len(self)))
            try:
                yield from self.__getitems__(indices)
            except DecodeError:
                yield from map(self.__getitem__, indices)  # Raises after the valid records.

    def select(self, indices: slice | Iterable[SupportsIndex]) -> Self:
        """Return a sequence of some of the records, without reading any.

        Args:
            indices: A slice, or integers in any order, which may be negative or repeat.

        Returns:
            A sequence that shares this one's index and open files.

        Raises:
            IndexError: An index is out of range.
            TypeError: `indices` has a value that is not an integer, such as a bool.

        >>> import io
        >>> from tfcore.records import RecordWriter
        >>> file = io.BytesIO()
        >>> with RecordWriter(file) as writer:
        ...     writer.write_all([b"a", b"b", b"c"])
        >>> records = RecordSequence(io.BytesIO(file.getvalue()))
        >>> list(records.select(slice(1, None))), list(records.select([2, 0]))
        ([b'b', b'c'], [b'c', b'a'])
        """
        selected = object.__new__(type(self))
        vars(selected).update(vars(self), _is_selected=True)
        if isinstance(indices, slice):
            selected._selection = copy.copy(self._selection[indices])
        else:
            selected._selection = self._get_positions(self._validate_indices(indices))
        return selected

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_index"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open_index()

    def __repr__(self) -> str:
        # Grain compares this with the one in a saved iterator state, so it must be reproducible.
        text = f"{type(self).__name__}({[file.name for file in self._files]})"
        return text if (selection := self._describe_selection()) is None else f"{text}[{selection}]"

    def _set_files(self, files: list[FileIndex], ranges: RecordRanges | None) -> None:
        self._files, self._bounds = files, [(0, len(file.ends)) for file in files]
        for file_id, (_, start, stop, record_count) in enumerate(ranges or ()):
            check_record_count(files[file_id].name, record_count, len(files[file_id].ends))
            self._bounds[file_id] = start, stop
        self._open_index()
        self._selection = range(len(self._index))

    def _open_index(self) -> None:
        soft_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0] % 2**64
        max_open_files = min(soft_limit // _OPEN_FILE_LIMIT_DIVISOR, _MAX_OPEN_FILES)
        segments = [(file_id, *bounds) for file_id, bounds in enumerate(self._bounds)]
        read = _NonlocalReader(self._files).read_ranges
        self._index = RecordIndex(self._files, segments, read, max_open_files)

    def _validate_indices(self, indices: Any) -> NDArray[np.int64]:
        """Return `indices` as a new array of values in `range(len(self))`."""
        array = np.asarray(indices if hasattr(indices, "__array__") else list(indices))
        if array.dtype == object:  # which NumPy uses for integers beyond 64 bits
            array = np.array([min(max(operator.index(i), -(2**63)), 2**63 - 1) for i in array])
        if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
            raise TypeError(
                f"indices must be a flat sequence of integers, got {array.dtype} values of shape "
                f"{array.shape}"
            )
        length = len(self)
        if array.size and not -length <= int(array.min()) <= int(array.max()) < length:
            index = next(i for i in array.tolist() if not -length <= i < length)
            raise IndexError(f"index {index} is out of range for {length} records")
        return array.astype(np.int64) % max(length, 1)

    def _get_positions(self, indices: NDArray[np.int64]) -> NDArray[np.int64]:
        """Map valid, non-negative `indices` to positions in `_index`."""
        selection = self._selection
        if not isinstance(selection, range):
            return selection[indices]
        if selection.start == 0 and selection.step == 1:
            return indices
        return selection.start + indices * (selection.step if len(selection) > 1 else 0)

    def _read_batch(self, indices: Iterable[SupportsIndex]) -> RecordBatch:
        """Return the records at `indices`, which keep their locations for error messages."""
        positions = self._get_positions(self._validate_indices(indices))
        batch, errors = self._index.read_batch(positions, time.monotonic_ns())
        if errors:
            raise errors[0]
        return batch

    def _get_mean_frame_size(self) -> int:
        record_count = sum(len(file.ends) for file in self._files)
        return max(sum(file.size for file in self._files) // max(record_count, 1), 1)

    def _get_records_per_read(self) -> int:
        return max(_READ_BYTES // self._get_mean_frame_size(), 1)

    def _get_ranges(self) -> list[tuple[FileIndex, int, int]] | None:
        """Return the selected records as a range of each file, or None if they are scattered."""
        selection = self._selection
        if not isinstance(selection, range) or selection.step != 1:
            return None
        ranges, position, is_complete = [], 0, len(selection) == len(self._index)
        for file, (start, stop) in zip(self._files, self._bounds, strict=True):
            low, high = (max(bound - position, 0) for bound in (selection.start, selection.stop))
            if (selected := range(start, stop)[low:high]) or is_complete:
                ranges.append((file, selected.start, selected.stop))
            position += stop - start
        return ranges

    def _describe_selection(self) -> str | None:
        """Return a digest of which records are selected, or None if all are, in order."""
        selection = self._selection
        if (ranges := self._get_ranges()) is not None:
            lengths = [len(file.ends) for file in self._files]
            if [(start, stop) for _, start, stop in ranges] == [(0, length) for length in lengths]:
                return None
        data = repr(selection).encode() if isinstance(selection, range) else selection.tobytes()
        digest = hashlib.sha256(repr(self._bounds).encode() + data).hexdigest()[:16]
        return f"{len(selection)} records, digest {digest}"


class _NonlocalReader:
    """Reads byte ranges of the URLs and file objects in `files`, and opens each on first use."""

    def __init__(self, files: list[FileIndex]) -> None:
        self._files = files
        self._inputs: dict[File, Input] = {}
        self._versions = {index.file: index.version for index in files}

    def read_ranges(self, ranges: list[tuple[int, int, int]]) -> list[memoryview]:
        files = [self._files[file_id].file for file_id, _, _ in ranges]
        map_files(self._open_file, [file for file in set(files) if file not in self._inputs])
        inputs = map(self._inputs.__getitem__, files)
        return read_ranges([(next(inputs), offset, size) for _, offset, size in ranges])

    def _open_file(self, file: File) -> None:
        opened = file.open(self._versions[file])
        opened.measure()
        self._inputs.setdefault(file, opened)
