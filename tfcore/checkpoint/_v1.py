"""Reads a V1 checkpoint: one or more SSTables, each with tensor metadata and tensor values.

Every tensor is stored as one or more slices. The block checksums are the only checksums.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfcore import protos
from tfcore._codec.checkpoint import BlockReader, read_saved_slice
from tfcore._codec.wire import crc32c
from tfcore._io import Input, Location
from tfcore.checkpoint._base_reader import (
    CheckpointReader,
    OpenFileCache,
    TensorInfo,
    decode_key,
    encode_name,
    wrap_array,
)
from tfcore.checkpoint._slices import (
    Extents,
    SliceBounds,
    check_disjoint,
    compute_slice_bounds,
    encode_slice_key,
    format_bounds,
    get_slice_shape,
    get_slice_view,
)
from tfcore.checkpoint._sstable import MAX_COMPRESSION_RATIO, SSTable
from tfcore.dtypes import DTYPE_BY_NUMBER, DTYPE_INFO, DataType
from tfcore.errors import DecodeError
from tfcore.shape import validate_shape
from tfcore.tensor import RESULT_CLASSES, Tensor

__all__ = ["V1Reader"]

_MAX_CACHED_BLOCK_BYTES = 1 << 20
_EMPTY_CACHE: tuple[tuple[int, int], dict[bytes, bytes]] = (-1, -1), {}


class _V1Entry(NamedTuple):
    dtype: DataType
    shape: tuple[int, ...]
    slices: list[tuple[int, Extents]]  # The shard index and extents of each slice.


class V1Reader(CheckpointReader):
    """The constructor reads each shard's block index and tensor metadata."""

    entries: dict[str, _V1Entry]

    def __init__(self, locations: Sequence[Location]) -> None:
        self.name, self._locations = locations[0].name, locations
        self._files: OpenFileCache[Input] = OpenFileCache()
        self._tables: list[SSTable] = []
        self._versions: list[str] = []
        self._total_size = 0
        self._block_cache = _EMPTY_CACHE  # (shard index, block index), and that block's entries.
        entries: dict[str, _V1Entry] = {}
        for shard_index, location in enumerate(locations):
            file = self._files.get_or_open(shard_index, self._open_shard)
            self._versions.append(file.version)
            self._tables.append(SSTable(file))
            self._total_size += file.size or 0
            metadata = self._read_value(shard_index, b"") or b""
            self.fingerprint = crc32c(metadata, self.fingerprint)
            try:
                for name, entry in _parse_metadata(metadata, shard_index):
                    merged = entries.setdefault(name, entry._replace(slices=[]))
                    if merged[:2] != entry[:2]:
                        raise DecodeError(
                            f"tensor {name!r}: expected {merged.dtype} of shape "
                            f"{list(merged.shape)}, as declared earlier, got {entry.dtype} of "
                            f"shape {list(entry.shape)}"
                        )
                    merged.slices.extend(entry.slices)
            except DecodeError as error:
                raise error.add_context(location.name) from None
        self.version = self._versions[0]
        self.entries = {name: entries[name] for name in sorted(entries, key=encode_name)}

    def close(self) -> None:
        self._files.clear()
        self._block_cache = _EMPTY_CACHE

    def get_info(self, name: str) -> TensorInfo:
        dtype, shape, _ = self.entries[name]
        return TensorInfo(dtype, shape, math.prod(shape) * math.ceil(DTYPE_INFO[dtype].bits / 8))

    def read_tensor(self, name: str) -> Tensor:
        return wrap_array(self.entries[name].dtype, self.read_array(name))

    def read_array(self, name: str) -> NDArray[Any]:
        dtype, shape, slices = self.entries[name]
        with self.add_tensor_context(name):
            all_bounds = compute_slice_bounds(shape, [extents for _, extents in slices])
            if math.prod(shape) > MAX_COMPRESSION_RATIO * self._total_size:
                raise DecodeError(
                    f"shape {list(shape)} is too large for files of {self._total_size} bytes"
                )
            array = np.empty(shape, dtype.numpy_dtype)
            check_disjoint(all_bounds)
        for (shard_index, extents), bounds in zip(slices, all_bounds, strict=True):
            try:
                values = self._read_slice(name, shard_index, extents, bounds)
            except DecodeError as error:
                raise error.add_context(f"tensor {name!r}: slice {format_bounds(bounds)}") from None
            get_slice_view(array, bounds)[...] = values.__array__()
        return array

    def read_arrays(self, names: Sequence[str]) -> dict[str, NDArray[Any]]:
        arrays: dict[str, Any] = dict.fromkeys(names)
        for name in sorted(arrays, key=encode_name):  # In key order, each block is read once.
            arrays[name] = self.read_array(name)
        return arrays

    def _open_shard(self, shard_index: int) -> Input:
        is_reopened = shard_index < len(self._versions)
        file = self._locations[shard_index].open(
            self._versions[shard_index] if is_reopened else None
        )
        file.measure()
        return file

    def _read_slice(
        self, name: str, shard_index: int, extents: Extents, bounds: SliceBounds
    ) -> Tensor:
        value = self._read_value(shard_index, encode_slice_key(encode_name(name), extents))
        try:
            if value is None:
                raise DecodeError("the slice key is missing from the SSTable")
            dtype = self.entries[name].dtype
            return read_saved_slice(value, dtype, get_slice_shape(bounds), RESULT_CLASSES)
        except DecodeError as error:
            raise DecodeError(f"{self._locations[shard_index].name}: {error.reason}") from None

    def _read_value(self, shard_index: int, key: bytes) -> bytes | None:
        """Look up `key` in one shard. A small block is cached, as it often has the next key."""
        table = self._tables[shard_index]
        if (block_index := table.find_block(key)) is None:
            return None
        cache_key, values = self._block_cache
        if cache_key != (shard_index, block_index):
            file = self._files.get_or_open(shard_index, self._open_shard)
            with table.open_block(file, block_index) as block:
                reader = BlockReader()
                reader.open(block)
                values = dict(reader)
            if len(block) < _MAX_CACHED_BLOCK_BYTES:
                self._block_cache = (shard_index, block_index), values
        return values.get(key)


def _parse_metadata(metadata: bytes, shard_index: int) -> Iterator[tuple[str, _V1Entry]]:
    from tfcore.protos._parsing import parse_binary  # Deferred, because it imports protobuf.

    message = parse_binary(protos.SavedTensorSlices, metadata)
    if not message.HasField("meta"):
        raise DecodeError("expected a SavedTensorSlices with a 'meta' field under the empty key")
    for tensor in message.meta.tensor:
        name, dtype = decode_key(tensor.name), DTYPE_BY_NUMBER.get(tensor.type)
        try:
            if dtype not in DTYPE_INFO or dtype in (DataType.RESOURCE, DataType.VARIANT):
                raise DecodeError(f"dtype {tensor.type} is not valid in a checkpoint")
            shape = validate_shape([dim.size for dim in tensor.shape.dim])
        except ValueError as error:
            raise DecodeError(f"tensor {name!r}: {error}") from None
        slices = [(shard_index, _get_extents(slice_proto)) for slice_proto in tensor.slice]
        yield name, _V1Entry(dtype, shape, slices)


def _get_extents(slice_proto: protos.TensorSliceProto) -> Extents:
    return tuple(
        (extent.start, extent.length if extent.HasField("length") else -1)
        for extent in slice_proto.extent
    )
