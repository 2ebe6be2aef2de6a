"""The location of a file: a local path, an fsspec URL, or a caller's file object."""

import abc
import errno
import io
import os
import re
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import IO, Any, NoReturn, Protocol, Self

from tfcore._io.clients import ArrowClient, Client, GcsClient, MemoryClient, S3Client, get_protocols
from tfcore._io.forks import get_process_filesystem, retain_after_fork
from tfcore._io.http import HttpClient
from tfcore._io.inputs import DescriptorInput, FileInfo, Input, ObjectInput, check_same_version
from tfcore._io.remote_inputs import RangeInput, StreamInput
from tfcore._io.requests import get_http_status, redact_secrets
from tfcore._io.traversal import walk_directories
from tfcore._parallel import MAX_CONCURRENT_REQUESTS, run_all
from tfcore.errors import InvalidArgumentError

__all__ = [
    "Destination",
    "File",
    "FileObject",
    "LocalPath",
    "Location",
    "PathOrUrl",
    "Url",
    "as_file",
    "get_file_object_name",
    "is_location",
    "is_open_file",
    "locate",
    "map_files",
    "stat_files",
]


class OpenFile(Protocol):
    """The lazy file description that `fsspec.open` returns."""

    fs: Any
    path: str


type PathOrUrl = str | bytes | os.PathLike[Any] | OpenFile
type Destination = PathOrUrl | IO[bytes] | io.IOBase

_PATH_TYPES = str, bytes, os.PathLike
_URL = re.compile(r"(\w+::)*[a-zA-Z][\w+.-]+://")
_CHAINED_URL = re.compile(rf"({_URL.pattern}).*?(::.+)")  # The path belongs to the first link.
_HTTP_QUERY = re.compile(r"https?://[^?]*(\?.*)", re.DOTALL)
_HTTP_ORIGIN = re.compile(r"https?://[^/]*")
_WILDCARD = re.compile(r"[*?[]")
_CLIENT_CLASSES: dict[str, type[Client]] = {
    "ArrowFSWrapper": ArrowClient,
    "HTTPFileSystem": HttpClient,
    "GCSFileSystem": GcsClient,
    "MemoryFileSystem": MemoryClient,
    "S3FileSystem": S3Client,
}


class File(abc.ABC):
    """A path, URL or file object that can be opened for reading."""

    name: str  # for messages: as the caller wrote it, without a URL's query or password
    is_remote = False

    @property
    @abc.abstractmethod
    def is_rereadable(self) -> bool:
        """Whether each `open` returns the same bytes. A pipe returns them only once."""

    @abc.abstractmethod
    def stat(self) -> FileInfo:
        """Return the current metadata, never a cached copy."""

    @abc.abstractmethod
    def open(self, version: str | None = None) -> Input:
        """Open the file. Raise `FileReplacedError` if `version` is given and no longer current."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


class Location(File):
    """A picklable path or URL of a file or directory, which need not exist.

    `location / "name"` is a child, and `location + ".index"` appends a suffix.
    """

    path: str  # absolute; for a URL, the path on its file system, without a query

    @abc.abstractmethod
    def list_entries(self) -> dict[str, bool]:
        """Return the current names in this directory, each with whether it is a directory."""

    @property
    def full_name(self) -> str:
        """The string that `locate` maps to this location. It may contain secrets."""
        return self.name

    @property
    def has_wildcards(self) -> bool:
        """Whether the location, as the caller wrote it, could be a glob pattern."""
        return bool(_WILDCARD.search(self.name))

    @property
    def basename(self) -> str:
        """The last component of the path."""
        return os.path.basename(self.path.rstrip("/"))

    @property
    def parent(self) -> Self:
        """The directory that contains this location."""
        path = os.path.dirname(self.path.rstrip("/"))
        return self._with_path(path, self.name.rstrip("/").removesuffix(self.basename) or ".")

    def __truediv__(self, name: str) -> Self:
        display_name = name if self.name == "." else _join_path(self.name, name)
        return self._with_path(_join_path(self.path, name), display_name)

    def __add__(self, suffix: str) -> Self:
        return self._with_path(self.path + suffix, self.name + suffix)

    def try_stat(self, ignore_forbidden: bool = False) -> FileInfo | None:
        """Return the metadata, or None if nothing exists here. Any other failure is raised.

        With `ignore_forbidden`, HTTP status 403 also means absent: a role that cannot list a
        bucket receives it for every missing key.
        """
        try:
            return self.stat()
        except OSError as error:
            is_absent = error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG)
            is_forbidden = self.is_remote and isinstance(error, PermissionError)
            if is_absent or (ignore_forbidden and is_forbidden and get_http_status(error) != 401):
                return None
            raise

    def exists(self) -> bool:
        """Return whether a file or a directory exists here."""
        return self.try_stat() is not None

    def is_dir(self) -> bool:
        """Return whether this is a directory, or a symlink to one."""
        return (info := self.try_stat(ignore_forbidden=True)) is not None and info.is_dir

    def is_symlink(self) -> bool:
        """Return whether the last component is a symbolic link."""
        return False

    def get_size(self) -> int:
        """Return the file's size in bytes, or 0 if it is unknown, as for a pipe."""
        return self.stat().size or 0

    def get_real_path(self) -> str:
        """Return a string that is equal for all paths to the same directory."""
        return self.path.rstrip("/")

    def walk(
        self, on_error: Callable[[OSError], object] | None = None
    ) -> Iterator[tuple[str, Self, list[Self]]]:
        """Yield (relative name, directory, files) for this directory (".") and each below it.

        Each real directory is visited once, by a path without symlinks if it has one. The results
        are in depth-first order, sorted by name. A subdirectory that cannot be listed is passed to
        `on_error`, or else reported with a warning.
        """
        for parts, directory, entries in walk_directories([self], on_error=on_error):
            files = [directory / name for name in sorted(entries) if not entries[name]]
            yield "/".join(parts) or ".", directory, files

    def read_bytes(self) -> bytes:
        """Return the file's content."""
        with self.open() as file:
            return b"".join(iter(partial(file.read, max(file.size or 0, 1 << 16)), b""))

    def _with_path(self, path: str, name: str) -> Self:
        location = object.__new__(type(self))
        vars(location).update(vars(self), path=path, name=name)
        return location


class LocalPath(Location):
    """A local path. Changing the working directory does not affect it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.path = os.path.join(os.getcwd(), name) if name and name[0] != "/" else name

    @property
    def is_rereadable(self) -> bool:
        return os.path.isfile(self.path)

    def stat(self) -> FileInfo:
        return FileInfo.from_stat(os.stat(self.path))

    def open(self, version: str | None = None) -> Input:
        file = io.FileIO(self.path)
        if not stat.S_ISREG((status := os.fstat(file.fileno())).st_mode):
            return ObjectInput(file, self.name, owned=True)
        return _require_version(DescriptorInput(file, self.name, status), version)

    def list_entries(self) -> dict[str, bool]:
        with os.scandir(self.path) as entries:
            # Unlike `DirEntry.is_dir`, `isdir` does not raise for a symlink loop.
            return {
                entry.name: os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
                for entry in entries
            }

    def is_symlink(self) -> bool:
        return os.path.islink(self.path)

    def get_real_path(self) -> str:
        return os.path.realpath(self.path)


class Url(Location):
    """A path on an fsspec file system, with the `compression` that fsspec should decode."""

    is_remote = True

    def __init__(
        self, filesystem: Any, path: str, name: str, compression: str | None = None
    ) -> None:
        self._filesystem, self.compression = retain_after_fork(filesystem), compression
        self._query = match[1] if (match := _HTTP_QUERY.search(name)) else ""
        self.path = path.removesuffix(self._query)
        name = name.removesuffix(self._query)
        self.name = redact_secrets(name)
        self._userinfo = "" if self.name == name else name[self.name.index(":***@") :].split("@")[0]

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        retain_after_fork(self._filesystem)

    @property
    def filesystem(self) -> Any:
        """The file system. Connections cannot cross a fork, so each process has its own."""
        return get_process_filesystem(self._filesystem)

    @property
    def full_name(self) -> str:
        name = self.name.replace(":***@", f"{self._userinfo}@", 1) if self._userinfo else self.name
        return name + self._query

    @property
    def has_wildcards(self) -> bool:
        return bool(_WILDCARD.search(_HTTP_ORIGIN.sub("", self.path)))  # An IPv6 host has "[".

    @property
    def is_rereadable(self) -> bool:
        return True

    def stat(self) -> FileInfo:
        client = self._make_client()
        info = client.call(client.stat)
        return FileInfo(is_dir=True) if client.is_directory_marker(info) else info

    def list_entries(self) -> dict[str, bool]:
        client = self._make_client()
        return client.call(client.list_entries)

    def open(self, version: str | None = None) -> Input:
        client, info, use_ranges = self._prepare_open()
        if use_ranges:
            return _require_version(RangeInput(self._make_client, client, info), version)
        file = StreamInput(self._make_client, client, info, self.compression)
        return _require_version(file, version)

    def open_ranges(self) -> RangeInput | None:
        """Open the file if it can be read by range requests. This downloads none of it."""
        client, info, use_ranges = self._prepare_open()
        return RangeInput(self._make_client, client, info) if use_ranges else None

    def _prepare_open(self) -> tuple[Client, FileInfo, bool]:
        client = self._make_client()
        info = client.stat_file()
        return client, info, not self.compression and client.call(client.supports_ranges, info)

    def _make_client(self) -> Client:
        class_names = (cls.__name__ for cls in type(self.filesystem).__mro__)
        client_class = next(filter(None, map(_CLIENT_CLASSES.get, class_names)), Client)
        query = self._query if _HTTP_ORIGIN.match(self.path) else ""
        return client_class(self.filesystem, self.path + query, self.name)

    def _with_path(self, path: str, name: str) -> Self:
        if chain := _CHAINED_URL.fullmatch(self.name):
            name = f"{chain[1]}{path}{chain[3]}"
        return super()._with_path(path, name)


class FileObject(File):
    """A caller's open file. It is read once, from its current position, and left open."""

    def __init__(self, file: Any) -> None:
        self.file, self.name = file, get_file_object_name(file, "read")
        self._input = ObjectInput(file, self.name)  # Created now, to detect a later fork.

    @property
    def is_rereadable(self) -> bool:
        return False

    def stat(self) -> FileInfo:
        return FileInfo(False, self._input.size)

    def open(self, version: str | None = None) -> Input:
        """Return the same input each time. Its offsets are relative to the initial position."""
        return self._input

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"the open file {self.name} cannot be pickled; pass a path or a URL")


def _join_path(parent: str, name: str) -> str:
    """Return `os.path.join(parent, name)`, which would dominate the time to resolve many files."""
    if not parent or name.startswith("/"):
        return name
    return parent + name if parent.endswith("/") else f"{parent}/{name}"


def _require_version(file: Input, version: str | None) -> Input:
    if version and version != file.version:
        file.close()
        check_same_version(file.name, version, file.version)
    return file


def map_files[F: File, R](function: Callable[[F], R], files: Sequence[F]) -> list[R]:
    """Return `function(file)` for each file, concurrently if any file is remote."""
    concurrency = MAX_CONCURRENT_REQUESTS if any(file.is_remote for file in files) else 1
    return run_all([partial(function, file) for file in files], concurrency)


def stat_files(files: Sequence[File]) -> list[FileInfo]:
    """Return the current metadata of each file."""
    return map_files(lambda file: file.stat(), files)


def get_file_object_name(file: Any, method: str) -> str:
    """Return the name of a binary file object. Raise `TypeError` unless it has `method`."""
    if isinstance(file, io.TextIOBase):
        raise TypeError("expected a file opened in binary mode, got one in text mode")
    if not hasattr(file, method):
        raise TypeError(f"expected a path or a file to {method}, got {type(file).__name__}")
    name = getattr(file, "name", None) or getattr(file, "path", None)
    if not isinstance(name, _PATH_TYPES):
        return f"<{type(file).__name__}>"
    return redact_secrets(os.fsdecode(name))


def is_open_file(value: Any) -> bool:
    """Return whether `value` is an fsspec `OpenFile`, without importing fsspec."""
    return isinstance(value, getattr(sys.modules.get("fsspec.core"), "OpenFile", ()))


def is_location(value: Any) -> bool:
    """Return whether `locate` accepts `value`, as opposed to a file object."""
    # Some path classes have `read` and `write`, and some file objects implement `__fspath__`.
    is_path = isinstance(value, _PATH_TYPES) and not hasattr(value, "closed")
    return is_path or isinstance(value, Location) or is_open_file(value)


def locate(path: PathOrUrl | Location) -> Location:
    """Return the location of a path, a URL or an fsspec `OpenFile`. Wildcards are literal."""
    value: Any = path
    if isinstance(path, Location):
        return path
    if is_open_file(value):
        return _make_location(value.fs, value.path, value.full_name, value.compression)
    if not is_location(value):
        raise TypeError(f"expected a path or a URL, got {type(value).__name__}")
    name = str(os.fsdecode(value))  # `os` functions misread the subclass `numpy.str_` as bytes.
    if "\0" in name:
        raise InvalidArgumentError(
            "a path must not contain a NUL byte; pass a file's content as an io.BytesIO"
        )
    if not _URL.match(name):
        return LocalPath(name)
    try:
        from fsspec.core import url_to_fs
    except ImportError as error:
        reason = f"{redact_secrets(name)} is a URL, which requires `pip install tfcore[fsspec]`"
        raise ImportError(reason) from error
    filesystem, inner_path = url_to_fs(name)
    return _make_location(_enlarge_connection_pool(filesystem), inner_path, name, None)


def _enlarge_connection_pool(filesystem: Any) -> Any:
    """Return an equivalent of an s3fs instance, which by default allows only 10 connections."""
    config = getattr(filesystem, "config_kwargs", {})
    if type(filesystem).__module__ != "s3fs.core" or "max_pool_connections" in config:
        return filesystem
    config = config | {"max_pool_connections": MAX_CONCURRENT_REQUESTS}
    options = filesystem.storage_options | {"config_kwargs": config}
    return type(filesystem)(*filesystem.storage_args, **options)


def _make_location(filesystem: Any, path: str, name: str, compression: str | None) -> Location:
    if get_protocols(filesystem) >= {"file", "local"} and not compression:
        return LocalPath(path)
    return Url(filesystem, path, name, compression)


def as_file(value: Any) -> File:
    """Return the single file that a path, a URL or a file object denotes."""
    if isinstance(value, File):
        return value
    return locate(value) if is_location(value) else FileObject(value)
