"""The requests for one remote path, with the differences between fsspec's file systems removed.

Each method of a client is one attempt. `Client.call` adds the retries.
"""

import contextlib
import errno
import functools
import io
import os
import posixpath
import threading
from collections.abc import Callable
from typing import Any

from tfcore._io.inputs import FileInfo, check_same_version
from tfcore._io.requests import call_with_retries

__all__ = ["ArrowClient", "Client", "GcsClient", "MemoryClient", "S3Client", "get_protocols"]

# The keys of `AbstractFileSystem.info` that change with a file's content, in order of preference.
_VERSION_KEYS = "generation", "ETag", "etag", "blob_id", "sha", "mtime", "last_modified", "created"
# Range requests would bypass or race on the local cache of these wrappers.
_CACHE_PROTOCOLS = {"blockcache", "cached", "filecache", "simplecache"}
# These share one connection or file position between all their files.
_SINGLE_THREADED_PROTOCOLS = {"ftp", "libarchive", "tar"}

_locks_by_pid: dict[int, threading.RLock] = {}
_has_buffered_files: dict[type, bool] = {}  # by file system class


def get_protocols(filesystem: Any) -> set[str]:
    """Return the URL schemes of a file system."""
    protocol = filesystem.protocol
    return {protocol} if isinstance(protocol, str) else set(protocol)


class Client:
    """One path on any fsspec file system, valid in the process that created the client."""

    checks_version = False  # whether `read_range` itself detects a replaced file

    def __init__(self, filesystem: Any, path: str, name: str) -> None:
        self.filesystem, self.path, self.name = filesystem, path, name
        self._protocols = get_protocols(filesystem)

    def call[T](self, method: Callable[..., T], *args: Any) -> T:
        """Return `method(*args)`, with retries, and serialized if the file system requires it."""
        lock: contextlib.AbstractContextManager[Any] = contextlib.nullcontext()
        if self._protocols & _SINGLE_THREADED_PROTOCOLS:
            lock = _locks_by_pid.setdefault(os.getpid(), threading.RLock())
        with lock:
            return call_with_retries(functools.partial(method, *args), self.name)

    def stat(self) -> FileInfo:
        """Return the current metadata."""
        self._invalidate_listing_cache()
        details = self.filesystem.info(self.path)
        if details["type"] == "directory":
            return FileInfo(is_dir=True)
        tag = next((details[key] for key in _VERSION_KEYS if details.get(key)), "")
        # GCS decompresses such an object in transit, ignores ranges, and reports the stored size.
        size = None if details.get("contentEncoding") == "gzip" else details.get("size")
        return FileInfo(False, size, f"{size}:{tag}")

    def list_entries(self) -> dict[str, bool]:
        """Return the current names in the directory, each with whether it is a directory."""
        self._invalidate_listing_cache()
        try:
            listing = self.filesystem.ls(self.path, detail=True)
        finally:
            self._invalidate_listing_cache()  # The application may use the same instance.
        entries: dict[str, bool] = {}
        for details in listing:
            if (path := details["name"].rstrip("/")) != self.path.rstrip("/"):
                # An object with the same key as a prefix is a directory marker.
                name = posixpath.basename(path)
                entries[name] = entries.get(name, False) or details["type"] == "directory"
        return entries

    def has_children(self) -> bool:
        """Return whether the path is the prefix of other objects."""
        return bool(self.list_entries())

    def is_directory_marker(self, info: FileInfo) -> bool:
        """Return whether the file is an empty object whose key is also the prefix of others."""
        if info.size != 0:
            return False
        try:
            return self.call(self.has_children)
        except FileNotFoundError, NotADirectoryError, PermissionError:
            return False

    def supports_ranges(self, info: FileInfo) -> bool:
        """Return whether `read_range` transfers only the requested bytes, from any thread."""
        from fsspec.spec import AbstractBufferedFile

        if info.size is None or self._protocols & _CACHE_PROTOCOLS:
            return False
        if self._implements_cat_file():
            return True
        if (cls := type(self.filesystem)) not in _has_buffered_files:
            _has_buffered_files[cls] = isinstance(self._file, AbstractBufferedFile)
        return _has_buffered_files[cls]

    def read_range(self, start: int, end: int, version: str) -> bytes:
        """Return the bytes in `[start, end)` of the file, which should have this `version`."""
        if self._implements_cat_file():
            return bytes(self.filesystem.cat_file(self.path, start=start, end=end))
        # The inherited `cat_file` reopens the file and fills its read-ahead cache on each call.
        return bytes(self._file._fetch_range(start, end))

    def open_stream(self, info: FileInfo) -> Any:
        """Return a new binary file object at offset 0."""
        if info.size is None and self._implements_cat_file():
            return io.BytesIO(self.filesystem.cat_file(self.path))
        file = self.filesystem.open(self.path, "rb")
        # Some in-memory file systems return the same object to every reader.
        return io.BytesIO(file.getvalue()) if isinstance(file, io.BytesIO) else file

    def stat_file(self) -> FileInfo:
        """Return the metadata of a file that is about to be opened, with retries."""
        info = self.call(self.stat)
        if info.is_dir:
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), self.name)
        return info

    def check_version(self, version: str) -> None:
        """Raise `FileReplacedError` unless the file still has this `version`, with retries."""
        check_same_version(self.name, version, self.call(self.stat).version)

    @functools.cached_property
    def _file(self) -> Any:
        return self.filesystem.open(self.path, "rb")

    def _implements_cat_file(self) -> bool:
        from fsspec import AbstractFileSystem

        cls = type(self.filesystem)
        return bool(cls.async_impl or cls.cat_file is not AbstractFileSystem.cat_file)

    def _invalidate_listing_cache(self) -> None:
        self.filesystem.invalidate_cache(self.path)
        if hasattr(wrapped := vars(self.filesystem).get("fs"), "invalidate_cache"):
            wrapped.invalidate_cache()


class ArrowClient(Client):
    """A file on a pyarrow file system, such as HDFS, whose `cat_file` cannot seek."""

    def read_range(self, start: int, end: int, version: str) -> bytes:
        with self.filesystem.open(self.path, "rb", seekable=True) as file:
            file.seek(start)
            return bytes(file.read(end - start))


class MemoryClient(Client):
    """A file on "memory://", whose `info` does not reflect an overwrite."""

    checks_version = True

    def stat(self) -> FileInfo:
        if (info := super().stat()).is_dir:
            return info
        return info._replace(version=f"{info.size}:{self.filesystem.modified(self.path)}")

    def read_range(self, start: int, end: int, version: str) -> bytes:
        data = super().read_range(start, end, version)
        modified = self.filesystem.modified(self.path)
        check_same_version(self.name, version, f"{version.partition(':')[0]}:{modified}")
        return data


class GcsClient(Client):
    """An object on gcsfs. Range requests name its generation, so versions are never mixed."""

    def read_range(self, start: int, end: int, version: str) -> bytes:
        generation = version.partition(":")[2]
        options = {"generation": generation} if generation.isdigit() else {}
        return bytes(self.filesystem.cat_file(self.path, start=start, end=end, **options))


class S3Client(Client):
    """An object on s3fs. The ETag of each range response is compared with the expected one."""

    checks_version = True

    def has_children(self) -> bool:
        # For a key without children, `ls` would also list the entire parent directory.
        bucket, key, _ = self.filesystem.split_path(self.path)
        response = self.filesystem.call_s3(
            "list_objects_v2", Bucket=bucket, Prefix=f"{key}/", MaxKeys=1, **self.filesystem.req_kw
        )
        return bool(response.get("Contents"))

    def read_range(self, start: int, end: int, version: str) -> bytes:
        from fsspec.asyn import sync

        bucket, key, version_id = self.filesystem.split_path(self.path)
        response = self.filesystem.call_s3(
            "get_object",
            Bucket=bucket,
            Key=key,
            Range=f"bytes={start}-{end - 1}",
            **self.filesystem.req_kw,
            **({"VersionId": version_id} if version_id else {}),
        )

        async def read_body() -> bytes:
            try:
                size = response.get("ContentRange", "").rpartition("/")[2]
                if size and (etag := response.get("ETag")):
                    check_same_version(self.name, version, f"{size}:{etag}")
                return bytes(await response["Body"].read())
            finally:
                response["Body"].close()

        data: bytes = sync(self.filesystem.loop, read_body)
        return data
