"""Reads a tensor bundle: `PREFIX.index` and the data shards `PREFIX.data-00000-of-0000N`."""

import errno
import io
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfcore._codec.checkpoint import (
    PARALLEL_MIN_BYTES,
    Entry,
    IndexReader,
    ShardReader,
    allocate_adjacent_arrays,
    coalesce_reads,
    is_small_numeric,
    partition_by_size,
    split_array,
)
from tfcore._codec.wire import combine_crcs, crc32c
from tfcore._io import Input, Location, describe_unsupported_file
from tfcore._io.inputs import ObjectInput
from tfcore._io.remote_inputs import RangeInput
from tfcore._parallel import run_all
from tfcore.checkpoint._base_reader import (
    CheckpointReader,
    MissingFileError,
    OpenFileCache,
    TensorInfo,
    decode_key,
    encode_name,
    wrap_array,
)
from tfcore.checkpoint._slices import (
    SliceBounds,
    check_disjoint,
    compute_slice_bounds,
    encode_slice_key,
    format_bounds,
    get_slice_shape,
    get_slice_view,
)
from tfcore.checkpoint._sstable import SSTable
from tfcore.errors import DecodeError
from tfcore.tensor import RESULT_CLASSES, Tensor

__all__ = ["BundleReader", "get_data_path"]

_LOCAL_READ_BYTES = 1 << 19  # Small enough to stay in the CPU cache until it is checksummed.
_REMOTE_READ_BYTES = 1 << 22  # The input splits each read into several range requests.
_REMOTE_CONCURRENCY = 32
_MAX_BUFFERED_INDEX_BYTES = 1 << 26
_MAX_RANGE_BYTES = 1 << 23  # The largest part of one tensor that is assigned to one thread.


def get_data_path(prefix: Location, shard_index: int, shard_count: int) -> Location:
    """Return the location of one of a bundle's data files."""
    return prefix + f".data-{shard_index:05}-of-{shard_count:05}"


def _download_index(file: Input) -> Input:
    """Return an in-memory copy of a remote index, since each block would take a request."""
    if file.size is None or file.size > _MAX_BUFFERED_INDEX_BYTES:
        return file
    return ObjectInput(io.BytesIO(file.read_at(0, file.size)), file.name)


class _ReadRange(NamedTuple):
    """A byte range of a numeric entry, which one thread reads."""

    entry: Entry
    offset: int  # Relative to the start of the entry's data.
    destination: NDArray[Any]


class BundleReader(CheckpointReader):
    """The constructor reads the complete index. Each data shard is opened on first use."""

    entries: dict[str, Entry]

    def __init__(
        self, prefix: Location, index_path: Location, thread_count: int, max_bytes: int
    ) -> None:
        self.name, self._prefix = f"{prefix.name}.index", prefix
        self._concurrency, self._max_bytes = thread_count, max_bytes
        self._shards: OpenFileCache[ShardReader] = OpenFileCache()
        index = IndexReader()
        with index_path.open() as file:
            file.measure()
            self.version, self.uses_range_requests = file.version, isinstance(file, RangeInput)
            source = _download_index(file) if file.is_remote else file
            table = SSTable(source)
            for block_index in range(len(table)):
                with table.open_block(source, block_index) as block:
                    index.read(block)
                    self.fingerprint = crc32c(block, self.fingerprint)
        if not index.shard_count:
            raise DecodeError(f"{self.name}: expected a BundleHeaderProto under the empty key")
        self._read_size = _REMOTE_READ_BYTES if index_path.is_remote else _LOCAL_READ_BYTES
        if index_path.is_remote:  # A stream, such as an archive member, is fastest in order.
            self._concurrency = _REMOTE_CONCURRENCY if self.uses_range_requests else 1
        self.entries = index.entries
        self._shard_count, self._is_big_endian = index.shard_count, index.is_big_endian
        self._slice_entries = {
            entry.name: self._pop_slice_entries(entry) for entry in index.partitioned_entries
        }

    def _pop_slice_entries(self, entry: Entry) -> list[Entry | None]:
        """Remove and return the entries of a tensor's slices, with None for each missing one."""
        keys = [
            encode_slice_key(encode_name(entry.name), extents) for extents in entry.slices or ()
        ]
        return [self.entries.pop(decode_key(key), None) for key in keys]

    def close(self) -> None:
        self._shards.clear()

    def describe_unsupported_data(self) -> str:
        for shard in self._shards.list_files():
            if description := describe_unsupported_file(shard.file):
                return f"{shard.file.name}: {description}"
        return ""

    def get_entry(self, name: str) -> Entry:
        entry = self.entries[name]
        if entry.error_message is not None:
            raise DecodeError(f"{self.name}: tensor {name!r}: {entry.error_message}")
        return entry

    def get_info(self, name: str) -> TensorInfo:
        entry = self.get_entry(name)
        if entry.slices is None:
            return TensorInfo(entry.dtype, entry.shape, entry.size)
        size = sum(slice_entry.size for slice_entry in self._slice_entries[name] if slice_entry)
        return TensorInfo(entry.dtype, entry.shape, size)

    def read_tensor(self, name: str) -> Tensor:
        entry = self.get_entry(name)
        if is_small_numeric(entry) or (not entry.itemsize and entry.slices is None):
            return self._read_entry(entry)
        return wrap_array(entry.dtype, self.read_array(name))

    def read_array(self, name: str) -> NDArray[Any]:
        entry = self.entries[name]
        if is_small_numeric(entry):
            return self._get_shard(entry).read_array(entry)
        return self.read_arrays([name])[name]

    def read_arrays(self, names: Sequence[str]) -> dict[str, NDArray[Any]]:
        arrays: dict[str, Any] = dict.fromkeys(names)
        small_by_shard, other_entries = partition_by_size(arrays, self.entries)
        layouts = [(entry, self._get_layout(entry.name)) for entry in other_entries]
        data_entries = [[data_entry] for _, layout in layouts for data_entry, _ in layout]
        total_size = self._validate_sizes([*small_by_shard.values(), *data_entries])
        allocate_adjacent_arrays(itertools.chain(other_entries, *small_by_shard.values()), arrays)

        max_range_size = min(_MAX_RANGE_BYTES, total_size // self._concurrency + 1)
        max_range_size = max(self._read_size, max_range_size)
        ranges: list[_ReadRange] = []
        tasks: list[Callable[[], Any]] = []
        for entry, layout in layouts:
            with self.add_tensor_context(entry.name):
                if (array := arrays[entry.name]) is None:
                    arrays[entry.name] = array = np.empty(entry.shape, entry.dtype.numpy_dtype)
                if len(layout) > 1:
                    check_disjoint([bounds for _, bounds in layout])
            for data_entry, bounds in layout:
                view = get_slice_view(array, bounds)
                if data_entry.itemsize:
                    ranges += self._split_entry(data_entry, view, max_range_size)
                else:
                    tasks.append(partial(self._read_objects, data_entry, view))

        tasks += [
            partial(self._read_coalesced, group, arrays)
            for shard_entries in small_by_shard.values()
            for group in coalesce_reads(shard_entries, self._read_size)
        ]
        is_parallel = self.uses_range_requests or total_size >= PARALLEL_MIN_BYTES
        tasks[:0] = [partial(self._read_range, read_range) for read_range in ranges]
        crcs = run_all(tasks, self._concurrency if is_parallel else 1)
        self._verify_checksums(ranges, crcs)
        return arrays

    def _get_layout(self, name: str) -> list[tuple[Entry, SliceBounds]]:
        """Return each entry that stores part of a tensor, with its bounds in the full tensor."""
        entry = self.get_entry(name)
        if entry.slices is None:
            return [(entry, ())]
        layout = []
        with self.add_tensor_context(name):
            all_bounds = compute_slice_bounds(entry.shape, entry.slices)
            for slice_entry, bounds in zip(self._slice_entries[name], all_bounds, strict=True):
                if slice_entry is None or slice_entry.slices is not None:
                    raise DecodeError(f"slice {format_bounds(bounds)} is missing from the index")
                if slice_entry.error_message is not None:
                    raise DecodeError(f"slice {format_bounds(bounds)}: {slice_entry.error_message}")
                expected_shape = get_slice_shape(bounds)
                if (slice_entry.dtype, slice_entry.shape) != (entry.dtype, expected_shape):
                    raise DecodeError(
                        f"slice {format_bounds(bounds)}: expected {entry.dtype.proto_name} of "
                        f"shape {list(expected_shape)}, got {slice_entry.dtype.proto_name} of "
                        f"shape {list(slice_entry.shape)}"
                    )
                slice_entry.name = name
                layout.append((slice_entry, bounds))
        return layout

    def _validate_sizes(self, groups: list[list[Entry]]) -> int:
        """Check each group of entries against the size of its shard. Return the total size."""
        if self.uses_range_requests:  # Opening a remote file takes a request.
            entries = {group[0].shard_index: group[0] for group in groups}.values()
            run_all([partial(self._get_shard, entry) for entry in entries], self._concurrency)
        shard_sizes, total_size = {}, 0
        for group in groups:
            shard = self._get_shard(group[0])
            shard_sizes[group[0].shard_index] = shard.size
            total_size += shard.get_total_size(group)
        # Entries may overlap, so their total size can exceed the size of the files.
        if total_size - (file_size := sum(shard_sizes.values())) > self._max_bytes:
            raise DecodeError(
                f"{self.name}: the tensors need {total_size} bytes, which exceeds the data files' "
                f"{file_size} bytes by more than max_bytes={self._max_bytes}"
            )
        return total_size

    def _get_shard(self, entry: Entry) -> ShardReader:
        try:
            return self._shards.get_or_open(entry.shard_index, self._open_shard)
        except FileNotFoundError:
            raise MissingFileError(
                errno.ENOENT,
                f"tensor {entry.name!r} is in shard {entry.shard_index} of {self._shard_count}, "
                "which is missing",
                get_data_path(self._prefix, entry.shard_index, self._shard_count).name,
            ) from None

    def _open_shard(self, shard_index: int) -> ShardReader:
        file = get_data_path(self._prefix, shard_index, self._shard_count).open()
        file.measure()
        return ShardReader(file, self._read_size, self._is_big_endian)

    def _read_entry(self, entry: Entry) -> Tensor:
        return self._get_shard(entry).read_tensor(entry, RESULT_CLASSES, self._max_bytes)

    def _read_objects(self, entry: Entry, destination: NDArray[Any]) -> None:
        destination[...] = self._read_entry(entry).numpy()

    def _read_coalesced(self, entries: list[Entry], arrays: dict[str, NDArray[Any]]) -> None:
        self._get_shard(entries[0]).read_coalesced(entries, arrays)

    def _split_entry(self, entry: Entry, array: NDArray[Any], size: int) -> Iterator[_ReadRange]:
        """Split an entry into ranges of at most `size` bytes, each with its view of `array`."""
        offset = 0
        for chunk in split_array(array, size if array.flags.c_contiguous else self._read_size):
            yield _ReadRange(entry, offset, chunk)
            offset += chunk.nbytes

    def _read_range(self, read_range: _ReadRange) -> int:
        """Fill the range's destination, and return the CRC of the bytes read."""
        entry, offset, destination = read_range
        if destination.flags.c_contiguous:
            return self._get_shard(entry).read_into(entry, offset, destination)
        buffer = np.empty(destination.shape, destination.dtype)
        crc = self._get_shard(entry).read_into(entry, offset, buffer)
        destination[...] = buffer
        return crc

    def _verify_checksums(self, ranges: list[_ReadRange], crcs: list[int]) -> None:
        """Combine the CRCs of each entry's ranges, and compare the result with the index."""
        entry_crc = 0
        for (entry, offset, destination), crc in zip(ranges, crcs, strict=False):
            entry_crc = combine_crcs(entry_crc, crc, destination.nbytes) if offset else crc
            if offset + destination.nbytes == entry.size:
                self._get_shard(entry).verify_checksum(entry, entry_crc)
