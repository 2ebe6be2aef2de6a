"""Locates and reads the blocks of an SSTable file. `_codec/checkpoint` documents the format."""

import bisect
import contextlib
from collections.abc import Iterator

from tfcore._codec.checkpoint import (
    FOOTER_SIZE,
    MAGIC,
    TRAILER_SIZE,
    BlockReader,
    read_handles,
    read_snappy_size,
    verify_block,
)
from tfcore._io import Input, describe_unsupported_file
from tfcore.errors import DecodeError

__all__ = ["MAX_COMPRESSION_RATIO", "SSTable", "has_sstable_footer"]

MAX_COMPRESSION_RATIO = 22  # A Snappy copy instruction expands 3 bytes to at most 64.


def has_sstable_footer(file: Input) -> bool:
    """Return whether `file` ends with the SSTable magic number."""
    size = file.size or 0
    return size >= FOOTER_SIZE and file.read_at(size - len(MAGIC), len(MAGIC)) == MAGIC


class SSTable:
    """The block index of an SSTable. It retains no reference to the file."""

    def __init__(self, file: Input) -> None:
        self._name, self._footer_offset = file.name, (file.size or 0) - FOOTER_SIZE
        if not has_sstable_footer(file):
            prefix = file.read_at(0, 48) if file.size else b""
            hint = describe_unsupported_file(file) if file.size else ""
            raise DecodeError(
                f"{file.name} is truncated or is not a checkpoint: expected an SSTable footer, got "
                f"{file.size} bytes that start with {prefix!r}{hint and f'; {hint}'}"
            )
        with self._add_context("the footer", self._footer_offset):
            footer = file.read_at(self._footer_offset, FOOTER_SIZE - len(MAGIC))
            metaindex_handle, index_handle = read_handles(footer, 2)
        with self._add_context("the metaindex block", metaindex_handle[0]):
            self._read_block(file, *metaindex_handle)
        self._keys: list[bytes] = []
        self._handles: list[tuple[int, int]] = []
        with self._add_context("the index block", index_handle[0]):
            reader, previous_end = BlockReader(), 0
            reader.open(self._read_block(file, *index_handle))
            for key, value in reader:
                [(offset, size)] = read_handles(value, 1)
                if offset < previous_end:
                    raise DecodeError(
                        f"blocks overlap: expected an offset >= {previous_end}, got {offset}"
                    )
                previous_end = offset + size + TRAILER_SIZE
                self._keys.append(key)
                self._handles.append((offset, size))

    def __len__(self) -> int:
        return len(self._handles)

    def find_block(self, key: bytes) -> int | None:
        """Return the index of the only data block that can contain `key`."""
        block_index = bisect.bisect_left(self._keys, key)
        return block_index if block_index < len(self) else None

    @contextlib.contextmanager
    def open_block(self, file: Input, block_index: int) -> Iterator[bytes | memoryview]:
        """Yield a verified, decompressed data block, and add its location to any `DecodeError`."""
        offset, size = self._handles[block_index]
        with self._add_context(f"block {block_index} of {len(self)}", offset):
            yield self._read_block(file, offset, size)

    @contextlib.contextmanager
    def _add_context(self, section: str, offset: int) -> Iterator[None]:
        try:
            yield
        except DecodeError as error:
            raise DecodeError(f"{self._name}: {section}: {error.reason}", offset) from None

    def _read_block(self, file: Input, offset: int, size: int) -> bytes | memoryview:
        if (end := offset + size + TRAILER_SIZE) > self._footer_offset:
            raise DecodeError(
                f"the block ends at offset {end}, beyond the footer at {self._footer_offset}"
            )
        block_with_trailer = file.read_at(offset, size + TRAILER_SIZE)
        block = memoryview(block_with_trailer)[:-TRAILER_SIZE]
        is_compressed = verify_block(block_with_trailer)
        return _decompress_snappy(block) if is_compressed else block


def _decompress_snappy(block: memoryview) -> bytes:
    import cramjam

    if (declared_size := read_snappy_size(block)) > MAX_COMPRESSION_RATIO * len(block):
        raise DecodeError(
            f"the declared uncompressed size {declared_size} exceeds the maximum of "
            f"{MAX_COMPRESSION_RATIO * len(block)} for {len(block)} bytes of Snappy data"
        )
    try:
        return bytes(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError as error:
        raise DecodeError(f"the Snappy data is malformed: {error}") from None
