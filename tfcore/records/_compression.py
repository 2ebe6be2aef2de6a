"""Detects and decodes the compression of a record stream.

- gzip and zlib: one or more concatenated streams, each optionally followed by zero bytes.
- Snappy, as TensorFlow frames it: blocks of a big-endian uint32 size and that many bytes of raw
  Snappy, which start with the decompressed size as a varint. There is no magic number or checksum.
"""

import abc
import re
from typing import Any

from tfcore._codec.frames import HEADER_SIZE, find_gzip_magic, is_header
from tfcore._io import Input, detect_unsupported_format
from tfcore.errors import DecodeError, TruncatedError

__all__ = ["PREFIX_SIZE", "detect_compression", "make_decompressor", "read_prefix"]

PREFIX_SIZE = 48  # enough bytes to detect a file's format in an error message

_WINDOW_BITS = {"gzip": 31, "zlib": 15}
_GZIP_MAGIC = b"\x1f\x8b\x08"
_MAX_INPUT_BYTES, _MAX_OUTPUT_BYTES = 1 << 18, 1 << 19  # for one call of zlib
_MAX_MEMBER_HEADER_BYTES = 1 << 12  # of a gzip member, up to its first record's header
_MAX_TRIAL_BYTES = 1 << 22  # Decompressing misaligned input usually fails within 100 kB.
_SNAPPY_MAX_RATIO = 22  # At best, three bytes encode 64.
_SNAPPY_BLOCK_BYTES = 1 << 20  # allowed regardless of `max_bytes`, since a block has many records


def read_prefix(file: Input) -> bytes:
    """Return the first bytes of `file`: at least a record header, unless the file is shorter."""
    prefix = b""
    while len(prefix) < HEADER_SIZE and (data := file.read(PREFIX_SIZE - len(prefix))):
        prefix += data
    return prefix


def detect_compression(prefix: bytes) -> str:
    """Return "gzip", "zlib", "snappy" or "" for a file that starts with `prefix`."""
    # The length at the start of a record or a safetensors file can equal any magic number.
    if is_header(prefix) or detect_unsupported_format(prefix):
        return ""
    # The second case is a member that was truncated to one byte before another was appended.
    if prefix.startswith((_GZIP_MAGIC[:2], _GZIP_MAGIC[:1] + _GZIP_MAGIC)):
        return "gzip"
    # A zlib stream starts with its method and window size, in two bytes divisible by 31.
    if len(prefix) >= 2 and prefix[0] & 0x8F == 8 and int.from_bytes(prefix[:2]) % 31 == 0:
        return "zlib"
    stored_size, size = _parse_snappy_sizes(prefix[:9])
    return "snappy" if size and _are_snappy_sizes_plausible(stored_size, size) else ""


def make_decompressor(
    compression: str, file: Input, prefix: bytes, max_bytes: int, chunk_size: int
) -> Decompressor:
    """Return the decompressed stream of `file`, from which `prefix` has already been read."""
    read_size = min(chunk_size, _MAX_INPUT_BYTES)
    if compression == "snappy":
        return _SnappyDecompressor(file, prefix, read_size, max(max_bytes, _SNAPPY_BLOCK_BYTES))
    return _ZlibDecompressor(file, prefix, read_size, compression)


class Decompressor(abc.ABC):
    """Returns all bytes before any corruption, raises `DecodeError`, then resumes if possible."""

    size: int | None = None  # unknown without decompressing everything
    descriptor: int | None = None

    def __init__(self, file: Input, prefix: bytes, read_size: int) -> None:
        self._file, self._read_size = file, read_size
        self._input, self._output = memoryview(prefix), memoryview(b"")
        self._is_finished = False

    @abc.abstractmethod
    def _decompress(self, size_hint: int) -> Any:
        """Return the next bytes, possibly more than `size_hint`. Empty means end of stream."""

    def readinto(self, buffer: Any) -> int:
        """Fill the start of `buffer`. Return the byte count, which is 0 only at end of stream."""
        view = memoryview(buffer)
        if not self._output and not self._is_finished:
            self._output = memoryview(self._decompress(len(view)))
        data, self._output = self._output[: len(view)], self._output[len(view) :]
        view[: len(data)] = data
        return len(data)

    def _buffer_input(self, size: int) -> bool:
        """Read until `size` bytes of input are buffered. Return False if the file ends first."""
        parts: list[bytes | memoryview] = [self._input] if self._input else []
        total = len(self._input)
        while total < size and (data := self._file.read(self._read_size)):
            parts.append(data)
            total += len(data)
        if total > len(self._input):
            self._input = memoryview(b"".join(parts))
        return total >= size


class _ZlibDecompressor(Decompressor):
    """Decodes gzip or zlib.

    If a gzip member was appended to a truncated one, zlib would decode its bytes as a continuation,
    which loses its records and can repeat earlier ones. So each magic number inside a member is
    examined before zlib receives it.
    """

    def __init__(self, file: Input, prefix: bytes, read_size: int, compression: str) -> None:
        from zlib_ng import zlib_ng

        super().__init__(file, prefix, read_size)
        self._zlib: Any = zlib_ng
        self._compression = compression
        self._stream: Any = None  # None between streams
        self._is_stream_new = False  # If so, it is cheaper to recreate than to copy.
        self._is_after_error = False  # If so, the next stream has to be searched for.
        self._step_size = 0  # the maximum input of the next call
        self._examined_size = 0  # the bytes of `_input` that belong to the current stream

    def _decompress(self, size_hint: int) -> bytes:
        while self._stream or self._start_stream():
            if data := self._decompress_step(min(size_hint, _MAX_OUTPUT_BYTES)):
                return data
            if self._stream and not self._examined_size:
                self._examined_size = self._examine_input()
        return b""

    def _start_stream(self) -> bool:
        """Advance to the next stream, if any. After an error, only a gzip member can be found."""
        if self._is_after_error and self._compression != "gzip":
            return False
        pattern = _GZIP_MAGIC if self._is_after_error else b"[^\0]"
        while not (start := re.search(pattern, self._input)):
            self._input = self._input[1 - len(_GZIP_MAGIC) :]
            if not self._buffer_input(len(self._input) + 1):
                return False
        self._input, self._is_after_error = self._input[start.start() :], False
        self._stream, self._is_stream_new = self._make_stream(), True
        self._step_size = 256  # Otherwise each of many short streams would copy all the input.
        self._examined_size = 1 + self._find_magic(1)
        return True

    def _make_stream(self) -> Any:
        return self._zlib.decompressobj(_WINDOW_BITS[self._compression])

    def _find_magic(self, start: int) -> int:
        data = self._input[start:]
        return find_gzip_magic(data) if self._compression == "gzip" else len(data)

    def _decompress_step(self, max_size: int) -> bytes:
        stream = self._stream
        saved_stream = None if self._is_stream_new else stream.copy()
        step = self._input[: min(self._step_size, self._examined_size)]
        try:
            data: bytes = stream.decompress(step, max_size)
        except self._zlib.error as error:
            # zlib discards the output of a failing call, so bisect to the corrupt byte.
            if len(step) > 1:
                self._stream, self._step_size = saved_stream or self._make_stream(), len(step) // 2
                return b""
            self._stream, self._is_after_error = None, True
            self._input = self._input[len(step) :]
            detail = str(error).rpartition(": ")[2]
            raise DecodeError(f"the {self._compression} stream is corrupt: {detail}") from None
        consumed_size = len(step) - len(
            stream.unused_data if stream.eof else stream.unconsumed_tail
        )
        self._input = self._input[consumed_size:]
        self._examined_size -= consumed_size
        self._step_size = min(2 * self._step_size, _MAX_INPUT_BYTES)
        self._stream, self._is_stream_new = None if stream.eof else stream, False
        return data

    def _examine_input(self) -> int:
        """Return how many more bytes, at least one, belong to the current stream."""
        if not self._buffer_input(1):
            self._is_finished = True
            raise TruncatedError(f"the {self._compression} stream is truncated")
        if size := self._find_magic(0):
            return size
        if not self._is_member_start():
            return 1 + self._find_magic(1)
        # A record may itself contain a compressed TFRecord file, which deflate stores verbatim.
        if size := self._try_decompress(self._stream.copy()):
            return size
        size = self._try_decompress(member := self._make_stream())
        if member.eof and self._buffer_input(size + 1) and self._input[size] not in b"\0\x1f":
            return size  # Other data follows the member, so it was not appended.
        self._stream = None
        raise DecodeError("a gzip member is truncated, and another member follows it")

    def _is_member_start(self) -> bool:
        """Return whether the input starts a gzip member that is empty or starts with a record."""
        stream, output, offset = self._make_stream(), b"", 0
        while len(output) < HEADER_SIZE and not stream.eof:
            if offset >= _MAX_MEMBER_HEADER_BYTES or not self._buffer_input(offset + 1):
                return False
            step = self._input[offset:_MAX_MEMBER_HEADER_BYTES]
            try:
                output += stream.decompress(step, HEADER_SIZE - len(output))
            except self._zlib.error:
                return False
            offset += len(step)
        return not output or is_header(output)

    def _try_decompress(self, stream: Any) -> int:
        """Return how much input `stream` accepts in a trial, or 0 if it fails or is truncated."""
        offset = 0
        while offset < _MAX_TRIAL_BYTES and not stream.eof:
            self._buffer_input(2 * offset + 1)
            if not (step := self._input[offset : offset + _MAX_INPUT_BYTES]):
                return 0
            try:
                stream.decompress(step, _MAX_OUTPUT_BYTES)
            except self._zlib.error:
                return 0
            offset += len(step) - len(stream.unused_data if stream.eof else stream.unconsumed_tail)
        return offset


def _parse_snappy_sizes(prefix: bytes | memoryview) -> tuple[int, int | None]:
    """Return the stored and the decompressed size that a block's first nine bytes declare."""
    stored_size, size = int.from_bytes(prefix[:4]), 0
    for index, byte in enumerate(prefix[4:]):
        size |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return stored_size, size
    return stored_size, None


def _are_snappy_sizes_plausible(stored_size: int, size: int) -> bool:
    return size <= _SNAPPY_MAX_RATIO * stored_size and 0 < stored_size <= 32 + size + size // 6


class _SnappyDecompressor(Decompressor):
    def __init__(self, file: Input, prefix: bytes, read_size: int, max_block_size: int) -> None:
        super().__init__(file, prefix, read_size)
        self._max_block_size = max_block_size

    def _decompress(self, size_hint: int) -> Any:
        import cramjam

        while self._buffer_input(1):
            block = self._read_block()
            try:
                if data := memoryview(cramjam.snappy.decompress_raw(block)):
                    return data
            except cramjam.DecompressionError as error:
                raise DecodeError(f"the snappy stream is corrupt: {error}") from None
        return b""

    def _read_block(self) -> memoryview:
        """Return the next block. After an invalid size, no later block can be located."""
        self._is_finished = True
        self._require_input(5)
        self._require_input(4 + min(5, int.from_bytes(self._input[:4])))
        stored_size, size = _parse_snappy_sizes(self._input[:9])
        if size is None or not _are_snappy_sizes_plausible(stored_size, size):
            raise DecodeError(
                f"the snappy stream is corrupt: a block of {stored_size} bytes cannot decompress "
                f"to its declared size of {size}"
            )
        if size > self._max_block_size:
            raise DecodeError(
                f"a snappy block of {size} bytes exceeds max_bytes={self._max_block_size}"
            )
        self._require_input(4 + stored_size)
        block, self._input = self._input[4 : 4 + stored_size], self._input[4 + stored_size :]
        self._is_finished = False
        return block

    def _require_input(self, size: int) -> None:
        if not self._buffer_input(size):
            raise TruncatedError("the snappy stream is truncated")
