"""Open local files and file objects. Each input has its own position, also after `fork`."""

import abc
import errno
import io
import os
import stat
import threading
from typing import Any, NamedTuple, Self

from tfcore.errors import Error

__all__ = [
    "DescriptorInput",
    "FileInfo",
    "FileReplacedError",
    "Input",
    "ObjectInput",
    "SizeSnapshot",
    "as_byte_view",
    "check_same_version",
    "get_raw_file",
]

type SizeSnapshot = dict[tuple[int, int], int]  # sizes of local files, by device and inode


class FileInfo(NamedTuple):
    """The metadata of a file or directory."""

    is_dir: bool
    size: int | None = None  # None for a directory, a pipe, or a response of unknown length
    version: str = ""  # changes when the content does: the size, and a timestamp or an ETag

    @classmethod
    def from_stat(cls, status: os.stat_result) -> Self:
        """Convert the result of `os.stat`."""
        if not stat.S_ISREG(status.st_mode):
            return cls(stat.S_ISDIR(status.st_mode))
        return cls(False, status.st_size, _format_local_version(status))


def _format_local_version(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ino}"


class FileReplacedError(OSError, Error):  # The first base class sets `errno`.
    """A file was replaced or modified after a reader opened or indexed it."""


def check_same_version(name: str, expected: str, actual: str) -> None:
    """Raise `FileReplacedError` if two versions of the file `name` differ."""
    if actual != expected:
        raise FileReplacedError(
            errno.ESTALE,
            f"the file was replaced or modified after it was opened (expected version {expected}, "
            f"got {actual}); open it again",
            name,
        )


class Input(abc.ABC):
    """A file that is open for reading. A `buffer` is any writable, contiguous buffer.

    `read` and `readinto` are sequential, for one thread at a time. If `size` is known, `seek`,
    `read_at` and `readinto_at` are also available; the last two are thread-safe.
    """

    name: str
    size: int | None = None  # when it was opened; None for a pipe or another stream
    version = ""  # as in `FileInfo`, when it was opened; empty for a file object
    descriptor: int | None = None  # of a local regular file, for positional reads only
    is_remote = False
    position = 0  # the offset of the next sequential read

    def read(self, size: int) -> bytes:
        """Return up to `size` available bytes. The result is empty only at end of file."""
        data = self.read_at(self.position, size)
        self.position += len(data)
        return data

    @abc.abstractmethod
    def read_at(self, offset: int, size: int) -> bytes:
        """Return `size` bytes from `offset`, or fewer at end of file."""

    def readinto(self, buffer: Any) -> int:
        """Like `read`, but fill the start of `buffer` and return the byte count."""
        view = as_byte_view(buffer)
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)

    def readinto_at(self, offset: int, buffer: Any) -> int:
        """Like `read_at`, but fill `buffer` and return the byte count."""
        view = as_byte_view(buffer)
        data = self.read_at(offset, len(view))
        view[: len(data)] = data
        return len(data)

    def seek(self, offset: int) -> None:
        """Set the position of the next sequential read."""
        self.position = offset

    def measure(self) -> None:  # noqa: B027
        """Determine a stream's `size` for random access, if possible. This may read all of it."""

    def check_version(self) -> None:  # noqa: B027
        """Raise `FileReplacedError` if reads would no longer return the content that was opened."""

    def limit_to_snapshot(self, snapshot: SizeSnapshot) -> Input:
        """Return an input that ends at this file's size in `snapshot`, if it has an entry."""
        return self

    def close(self) -> None:  # noqa: B027
        """Release the input's resources. A caller's file object stays open."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def as_byte_view(buffer: Any) -> memoryview:
    """Return a one-dimensional view of the bytes of a contiguous buffer of any dtype."""
    view = memoryview(buffer)
    return view.cast("B") if view.nbytes else memoryview(bytearray())


def get_raw_file(file: Any) -> io.FileIO | None:
    """Return the underlying `FileIO` if `file` adds only buffering to it, otherwise None."""
    if type(file) in (io.BufferedReader, io.BufferedWriter, io.BufferedRandom):
        file = file.raw
    return file if type(file) is io.FileIO else None


class _PrefixInput(Input):
    """The first `size` bytes of an input. With `advance`, reading moves its position too."""

    size: int

    def __init__(self, source: Input, size: int, advance: bool) -> None:
        self._source, self.name, self.size = source, source.name, max(size, 0)
        self.position, self._advance = source.position, advance

    def read(self, size: int) -> bytes:
        data = super().read(size)
        if self._advance:
            self._source.seek(self.position)
        return data

    def read_at(self, offset: int, size: int) -> bytes:
        return self._source.read_at(offset, max(min(size, self.size - offset), 0))

    def close(self) -> None:
        self._source.close()


def _apply_snapshot(source: Input, file: Any, start: int, snapshot: SizeSnapshot) -> Input:
    status = os.fstat(file.fileno())
    end = snapshot.get((status.st_dev, status.st_ino))
    # A writable file object may be the output itself, whose position must not move.
    return source if end is None else _PrefixInput(source, end - start, not file.writable())


class DescriptorInput(Input):
    """A local regular file. It never uses the descriptor's offset, which forked processes share."""

    def __init__(self, file: io.FileIO, name: str, status: os.stat_result) -> None:
        self._file, self.name, self.descriptor = file, name, file.fileno()
        self.size, self.version = status.st_size, _format_local_version(status)

    def check_version(self) -> None:
        # A rename over the path leaves this inode unchanged, so only an in-place write raises.
        version = _format_local_version(os.fstat(self._file.fileno()))
        check_same_version(self.name, self.version, version)

    def limit_to_snapshot(self, snapshot: SizeSnapshot) -> Input:
        return _apply_snapshot(self, self._file, 0, snapshot) if snapshot else self

    def read(self, size: int) -> bytes:
        data = os.pread(self._file.fileno(), size, self.position)
        self.position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        byte_count = os.preadv(self._file.fileno(), [buffer], self.position)
        self.position += byte_count
        return byte_count

    def read_at(self, offset: int, size: int) -> bytes:
        data = os.pread(self._file.fileno(), size, offset)
        if 0 < len(data) < size:  # One system call reads at most 2 GiB.
            return data + self.read_at(offset + len(data), size - len(data))
        return data

    def readinto_at(self, offset: int, buffer: Any) -> int:
        view, total = as_byte_view(buffer), 0
        while total < len(view) and (
            byte_count := os.preadv(self._file.fileno(), [view[total:]], offset + total)
        ):
            total += byte_count
        return total

    def close(self) -> None:
        self.descriptor = None
        self._file.close()

    __del__ = close


class ObjectInput(Input):
    """A binary file object, from its current position. Only its `read` method is required."""

    def __init__(self, file: Any, name: str, *, owned: bool = False) -> None:
        self._file, self.name, self._owned = file, name, owned
        self._pid, self._lock = os.getpid(), threading.Lock()
        # A buffered `read` blocks until it has all the requested bytes, and `read1` does not.
        # But `read1` would bypass a `read` that a subclass or a wrapper overrides.
        read_owner = next((cls for cls in type(file).__mro__ if "read" in vars(cls)), object)
        self._use_read1 = read_owner is not io.BufferedIOBase and "read1" in vars(read_owner)
        raw, self._start = get_raw_file(file), 0
        self._is_regular = raw is not None and stat.S_ISREG(os.fstat(raw.fileno()).st_mode)
        self._is_builtin = self._is_regular or type(file) is io.BytesIO
        if self._is_builtin:
            self.measure()

    def measure(self) -> None:
        if self.size is None and self._is_seekable():
            self._start = self._file.tell() - self.position
            self._file.seek(0, os.SEEK_END)
            self.size = max(0, self._file.tell() - self._start)
            self._file.seek(self._start + self.position)

    def seek(self, offset: int) -> None:
        if not (self._is_regular and os.getpid() != self._pid):
            self._check_process()
            self._file.seek(self._file.tell() + offset - self.position)
        self.position = offset

    def try_seek(self, offset: int) -> None:
        """Seek to `offset`, unless the file object is a stream that cannot seek."""
        if self._is_seekable():
            self.seek(offset)

    def limit_to_snapshot(self, snapshot: SizeSnapshot) -> Input:
        if not self._is_regular:
            return self
        return _apply_snapshot(self, self._file, self._start, snapshot)

    def read(self, size: int) -> bytes:
        if self._is_regular and os.getpid() != self._pid:
            return super().read(size)
        data = self._read_once(size)
        self.position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        if not self._is_builtin or os.getpid() != self._pid:
            return super().readinto(buffer)
        byte_count: int = self._file.readinto(buffer)
        self.position += byte_count
        return byte_count

    def read_at(self, offset: int, size: int) -> bytes:
        parts: list[bytes] = []
        while size and (part := self._read_once_at(self._start + offset, size)):
            parts.append(part)
            offset, size = offset + len(part), size - len(part)
        return b"".join(parts)

    def _is_seekable(self) -> bool:
        return bool(getattr(self._file, "seekable", bool)())

    def _read_once_at(self, offset: int, size: int) -> bytes:
        if self._is_regular:
            return os.pread(self._file.fileno(), size, offset)
        if type(self._file) is io.BytesIO:
            return self._file.getvalue()[offset : offset + size]
        self._check_process()
        with self._lock:
            self._file.seek(offset)
            data = self._read_once(size)
            self._file.seek(self._start + self.position)
        return data

    def _read_once(self, size: int) -> bytes:
        self._check_process()
        # `read1` also returns b"" if it would block; `read` distinguishes that from end of file.
        data = (self._use_read1 and self._file.read1(size)) or self._file.read(size)
        if data is None:
            raise BlockingIOError(
                errno.EAGAIN, "the file is non-blocking and has no bytes available", self.name
            )
        return data if type(data) is bytes else bytes(memoryview(data))

    def _check_process(self) -> None:
        if os.getpid() != self._pid and not isinstance(self._file, io.BytesIO):
            raise OSError(
                errno.ESPIPE,
                "a forked process cannot read a stream whose position it shares with its parent; "
                "pass a path, or open the file in each process",
                self.name,
            )

    def close(self) -> None:
        if self._owned:
            self._file.close()

    __del__ = close
