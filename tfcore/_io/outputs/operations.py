"""File system operations for writers. Each accepts local paths and URLs, always as literals."""

import contextlib
import errno
import fcntl
import glob
import os
import re
import warnings
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from tfcore._io.paths import Location, Url
from tfcore._io.requests import call_with_retries
from tfcore._io.signals import call_uninterrupted

__all__ = [
    "call_with_directory_lock",
    "copy_or_rename",
    "get_protocols",
    "is_staging_name",
    "make_directory",
    "make_staging_path",
    "move_file",
    "remove_file",
    "sync_directory",
    "sync_file",
    "warn_on_failure",
]

# These have no directories, and their `makedirs` creates a missing bucket.
_BUCKET_PROTOCOLS = {"s3", "gs", "abfs", "oss", "oci", "tos"}
_UNSUPPORTED_ERRNOS = {errno.EINVAL, errno.ENOTSUP, errno.ENOSYS}
_MAX_STEM_LENGTH = 50  # characters of up to 4 bytes, within the usual maximum of 255 bytes


def make_staging_path(path: str) -> str:
    """Return a new hidden path in the same directory, which globs and directory sources skip."""
    directory, name = os.path.split(path)
    return os.path.join(directory, f"{_get_staging_stem(name)}.{os.urandom(6).hex()}.tmp")


def is_staging_name(name: str, final_name: str) -> bool:
    """Return whether `make_staging_path(final_name)` can return `name`."""
    return bool(re.fullmatch(rf"{re.escape(_get_staging_stem(final_name))}\.\w{{12}}\.tmp", name))


def _get_staging_stem(name: str) -> str:
    if len(name) > _MAX_STEM_LENGTH:
        return f".{name[:_MAX_STEM_LENGTH]}~{zlib.crc32(os.fsencode(name)):08x}"
    return f".{name}"


def get_protocols(filesystem: Any, *, include_wrapped: bool = False) -> set[str]:
    """Return an fsspec file system's protocols, optionally with those of the ones it wraps."""
    protocol = getattr(filesystem, "protocol", ())
    protocols = {protocol} if isinstance(protocol, str) else set(protocol)
    if include_wrapped and (wrapped := vars(filesystem).get("fs")) and hasattr(wrapped, "protocol"):
        protocols |= get_protocols(wrapped, include_wrapped=True)
    return protocols


def make_directory(directory: Location, *, fsync: bool = False) -> None:
    """Create a directory and its missing parents. On an object store, do nothing."""
    if isinstance(directory, Url):
        if not get_protocols(directory.filesystem, include_wrapped=True) & _BUCKET_PROTOCOLS:
            directory.filesystem.makedirs(directory.path, exist_ok=True)
        return
    existing_ancestor, parents = directory, []
    while existing_ancestor.path and not os.path.isdir(existing_ancestor.path):
        parents.append(existing_ancestor := existing_ancestor.parent)
    if parents:
        os.makedirs(directory.path, exist_ok=True)
    for parent in parents if fsync else ():
        sync_directory(parent)


def sync_file(descriptor: int) -> None:
    """Call `fsync`, unless the file type or the file system does not support it."""
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED_ERRNOS:
            raise


def sync_directory(directory: Location) -> None:
    """Make the renames in a local directory durable."""
    with _open_directory(directory) as descriptor:
        if descriptor is not None:
            sync_file(descriptor)


def call_with_directory_lock[T](directory: Location, function: Callable[[], T]) -> T:
    """Return `function()`, called uninterrupted under an exclusive lock on a local directory.

    A URL is not locked, and neither is a directory on a file system without `flock`. A signal
    handler may take the same lock, because the main thread never holds it.
    """

    def lock_and_call() -> T:
        with _open_directory(directory) as descriptor, contextlib.ExitStack() as stack:
            if descriptor is not None:
                with contextlib.suppress(OSError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
                    stack.callback(_unlock, descriptor)
            return function()

    return call_uninterrupted(lock_and_call)


def _unlock(descriptor: int) -> None:
    # Closing is not enough: a process that was forked during the call shares the lock.
    with contextlib.suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_UN)


@contextlib.contextmanager
def _open_directory(directory: Location) -> Iterator[int | None]:
    """Yield a descriptor, or None for a URL or for a directory that is writable but unreadable."""
    descriptor = None
    if not isinstance(directory, Url):
        with contextlib.suppress(PermissionError):
            descriptor = os.open(directory.path or "/", os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        if descriptor is not None:
            with contextlib.suppress(OSError):
                os.close(descriptor)


def remove_file(location: Location) -> None:
    """Remove a file or a symbolic link, if it exists."""
    with contextlib.suppress(FileNotFoundError):
        if isinstance(location, Url):
            call_with_retries(lambda: location.filesystem.rm_file(location.path), location.name)
        else:
            os.unlink(location.path)


def copy_or_rename(source: Location, target: Location) -> bool:
    """Replace `target` with `source`'s content. Return whether `source` still exists."""
    if not isinstance(source, Url):
        os.replace(source.path, target.path)
        return False
    from fsspec import AbstractFileSystem

    filesystem = source.filesystem
    filesystem.invalidate_cache(source.path)
    # The inherited `mv` is a copy and a delete, and expands both paths as patterns.
    has_native_rename = (
        type(filesystem).mv is not AbstractFileSystem.mv
        and not get_protocols(filesystem, include_wrapped=True) & _BUCKET_PROTOCOLS
    )
    if not has_native_rename or glob.has_magic(source.path + target.path):
        with contextlib.suppress(NotImplementedError):
            call_with_retries(lambda: filesystem.cp_file(source.path, target.path), target.name)
            return True
    filesystem.mv(source.path, target.path)
    return False


def move_file(source: Location, target: Location) -> None:
    """Move a file within one file system, replacing `target`."""
    if copy_or_rename(source, target):
        remove_file(source)


@contextlib.contextmanager
def warn_on_failure(message: str) -> Iterator[None]:
    """Turn an exception into a `RuntimeWarning`, for steps that follow a successful commit."""
    try:
        yield
    except Exception as error:  # Object store clients raise more than OSError.
        warnings.warn(f"{message}: {error}", RuntimeWarning, stacklevel=3)
