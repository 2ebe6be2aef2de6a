"""A disposable directory of values that are derived from files: offsets, counts and specs.

An entry is one file: a SHA-256 digest of its key and of the source files' versions, the CRC32C of
the data (4 bytes, little-endian), and the data. It is written by an atomic rename, so processes can
share the directory without locks.
"""

import contextlib
import hashlib
import os
import warnings
from collections.abc import Sequence
from typing import Any

from tfcore._codec.wire import crc32c
from tfcore._io import File, Location, locate, stat_files
from tfcore._io.paths import LocalPath
from tfcore.errors import InvalidArgumentError

__all__ = ["CacheDirectory", "IndexCache"]

type CacheDirectory = str | bytes | os.PathLike[Any] | None

_FORMAT_VERSION = 1


class IndexCache:
    """Loads and stores entries. With `directory=None`, or for file objects, it does nothing.

    An entry is identified by its `kind`, its source `files`, and the `parameters` that affect it.
    """

    def __init__(self, directory: CacheDirectory) -> None:
        location = None if directory is None else locate(directory)
        if location is not None and not isinstance(location, LocalPath):
            raise InvalidArgumentError(
                f"index_cache must be a local directory, got {location.name}"
            )
        self._directory = None if location is None else location.path
        # Versions are read before a value is computed, so a concurrent change makes it stale.
        self._missed_digests: dict[str, bytes] = {}
        self._is_writable = True

    def load(
        self, kind: str, files: Sequence[File], parameters: tuple[object, ...] = ()
    ) -> bytes | None:
        """Return an entry's data, or None if it is absent, stale or corrupt."""
        if (path := self._get_entry_path(kind, files, parameters)) is None:
            return None
        versions = [info.version for info in stat_files(files)]
        # Unlike the modification time, the change time cannot be restored after a write.
        change_times = [os.stat(f.path).st_ctime_ns for f in files if isinstance(f, LocalPath)]
        digest = _compute_digest(os.path.basename(path), versions, change_times)
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as entry:
            if entry.read(len(digest)) == digest:
                checksum, data = entry.read(4), entry.readall()
                if checksum == _compute_checksum(data):
                    return data
        self._missed_digests[path] = digest
        return None

    def store(
        self,
        kind: str,
        files: Sequence[File],
        data: bytes | bytearray,
        parameters: tuple[object, ...] = (),
    ) -> None:
        """Write an entry for which `load` returned None. If that fails, warn once."""
        path = self._get_entry_path(kind, files, parameters)
        if path is None or not (digest := self._missed_digests.pop(path, None)):
            return
        temporary_path = f"{path}.{os.urandom(8).hex()}.tmp"
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(temporary_path, "xb") as entry:
                entry.writelines([digest, _compute_checksum(data), data])
            os.replace(temporary_path, path)
        except OSError as error:
            if self._is_writable:
                self._is_writable = False
                warnings.warn(f"cannot write to index_cache: {error}", RuntimeWarning, stacklevel=1)
        finally:
            with contextlib.suppress(OSError):
                os.unlink(temporary_path)

    def _get_entry_path(
        self, kind: str, files: Sequence[File], parameters: tuple[object, ...]
    ) -> str | None:
        paths = [file.path for file in files if isinstance(file, Location)]
        if self._directory is None or len(paths) < len(files):
            return None
        key = _compute_digest(_FORMAT_VERSION, paths, parameters).hex()[:32]
        # Sources skip names that start with "_", so the data directory itself can be the cache.
        return os.path.join(self._directory, f"_{kind}-{key}")


def _compute_digest(*values: object) -> bytes:
    return hashlib.sha256(ascii(values).encode()).digest()


def _compute_checksum(data: bytes | bytearray) -> bytes:
    return crc32c(data).to_bytes(4, "little")
