"""Compresses a stream of records to gzip or zlib, on several threads.

The input is split into blocks of a fixed size. Each is deflated independently, with the preceding
32 KiB as its dictionary, and ends on a byte boundary, so the results concatenate into one valid
stream. The output depends on the input and the flush positions, but not on the thread count.
"""

import operator
import struct
from collections import deque
from collections.abc import Buffer
from typing import Any

from tfcore._parallel import Executor, Task, get_default_thread_count, submit
from tfcore.errors import InvalidArgumentError

__all__ = ["BlockCompressor", "validate_compression", "validate_compression_options"]

# TensorFlow's headers: no name or time, and the default level, which is only informational.
_HEADERS = {"gzip": bytes.fromhex("1f8b0800000000000003"), "zlib": bytes.fromhex("789c")}
_RAW_WINDOW_BITS = -15
# zlib-ng's level 5 compresses about as well as zlib's level 6, which is TensorFlow's default.
_DEFAULT_LEVEL = 5
_MEMORY_LEVEL = 9  # TensorFlow's
_PROBE_PREFIX_BYTES, _MAX_REPETITIVE_RATIO = 1 << 14, 0.99
_BLOCK_BYTES, _DICTIONARY_BYTES = 1 << 18, 1 << 15
_PENDING_BLOCKS_PER_THREAD = 4


def validate_compression(compression: object) -> str:
    """Return a writable compression's name in lower case. TensorFlow's names are upper case."""
    if not isinstance(compression, str) or compression.lower() not in ("", *_HEADERS):
        raise InvalidArgumentError(
            f"compression must be None, 'gzip' or 'zlib', got {compression!r}"
        )
    return compression.lower()


def validate_compression_options(compression_level: int | None, threads: int | None) -> None:
    """Raise unless `compression_level` is None or in [-1, 9], and `threads` is None or positive."""
    for name, value in ("compression_level", compression_level), ("threads", threads):
        if value is not None and (isinstance(value, bool) or not hasattr(value, "__index__")):
            raise TypeError(f"{name} must be an integer or None, got {value!r}")
    if compression_level is not None and not -1 <= compression_level <= 9:
        raise InvalidArgumentError(
            f"compression_level must be from 0 to 9, or -1 for the default, got {compression_level}"
        )
    if threads is not None and threads < 1:
        raise InvalidArgumentError(f"threads must be at least 1, got {threads}")


class BlockCompressor:
    """Compresses one stream. Each method returns the output that is ready, which may be empty."""

    def __init__(self, compression: str, level: int | None, threads: int | None) -> None:
        from zlib_ng import zlib_ng

        self._zlib: Any = zlib_ng
        self._is_gzip = compression == "gzip"
        self._is_adaptive = level is None or level == -1
        self._level = _DEFAULT_LEVEL if level is None or level == -1 else operator.index(level)
        self._thread_count = get_default_thread_count() if threads is None else int(threads)
        self._submit = submit if threads is None else Executor(self._thread_count).submit
        self._update_checksum = zlib_ng.crc32 if self._is_gzip else zlib_ng.adler32
        self._checksum, self._input_size = self._update_checksum(b""), 0
        self._input, self._dictionary = bytearray(), b""
        self._stream: Any = None  # continued by consecutive flushes, until a block fills
        self._pending: deque[Task[bytes]] = deque()
        self._output = [_HEADERS[compression]]

    def compress(self, data: Buffer) -> bytes:
        """Add input. This blocks only while the maximum number of blocks is pending."""
        view = memoryview(data)
        while len(view) >= (remaining := _BLOCK_BYTES - len(self._input)):
            self._input += view[:remaining]
            view, self._stream = view[remaining:], None
            if self._thread_count == 1:
                self._output.append(self._deflate(*self._take_block()))
            else:
                self._pending.append(self._submit(self._deflate, *self._take_block()))
                self._collect(_PENDING_BLOCKS_PER_THREAD * self._thread_count)
        self._input += view
        return self._take_output()

    def flush(self, is_final: bool) -> bytes:
        """Return all remaining output. With `is_final`, it ends the stream."""
        last_block = b""
        if self._input or is_final:
            block, dictionary = self._take_block()
            self._stream = self._stream or self._make_stream(dictionary)
            last_block = self._stream.compress(block) + self._stream.flush(
                self._zlib.Z_FINISH if is_final else self._zlib.Z_SYNC_FLUSH
            )
        self._collect(0)
        self._output.append(last_block)
        if is_final and self._is_gzip:
            self._output.append(struct.pack("<II", self._checksum, self._input_size % 2**32))
        elif is_final:
            self._output.append(struct.pack(">I", self._checksum))
        return self._take_output()

    def _take_block(self) -> tuple[bytearray, bytes]:
        """Remove the buffered input, and return it with its dictionary."""
        block, dictionary = self._input, self._dictionary
        self._input = bytearray()
        self._dictionary = (dictionary + block[-_DICTIONARY_BYTES:])[-_DICTIONARY_BYTES:]
        self._checksum = self._update_checksum(block, self._checksum)
        self._input_size += len(block)
        return block, dictionary

    def _make_stream(self, dictionary: bytes, *, skip_matching: bool = False) -> Any:
        zlib = self._zlib
        strategy = zlib.Z_HUFFMAN_ONLY if skip_matching else zlib.Z_DEFAULT_STRATEGY
        return zlib.compressobj(
            self._level, zlib.DEFLATED, _RAW_WINDOW_BITS, _MEMORY_LEVEL, strategy, dictionary
        )

    def _deflate(self, block: bytearray, dictionary: bytes) -> bytes:
        skip_matching = self._is_adaptive and not _has_repeats(block)
        stream = self._make_stream(dictionary, skip_matching=skip_matching)
        output: bytes = stream.compress(block) + stream.flush(self._zlib.Z_SYNC_FLUSH)
        return output

    def _collect(self, max_pending: int) -> None:
        """Move finished blocks to the output, and wait until at most `max_pending` remain."""
        while self._pending and (len(self._pending) > max_pending or self._pending[0].done()):
            self._output.append(self._pending.popleft().result())

    def _take_output(self) -> bytes:
        output, self._output = self._output, []
        return b"".join(output)


def _has_repeats(block: bytearray) -> bool:
    """Return whether LZ4 finds repeated strings in `block`, at a small fraction of deflate's cost.

    Without any, as in JPEG files and most floats, deflate's search for matches only adds cost.
    """
    import cramjam

    return any(
        len(cramjam.lz4.compress_block(sample)) < _MAX_REPETITIVE_RATIO * len(sample)
        for sample in (block[:_PROBE_PREFIX_BYTES], block)
    )
