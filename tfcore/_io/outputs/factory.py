"""Chooses the output for a destination."""

import contextlib
import errno
import fcntl
import io
import os
import re
import stat
from typing import Any

from tfcore._io.open_outputs import get_open_output_sizes
from tfcore._io.outputs.base import Output
from tfcore._io.outputs.file_object import FileObjectOutput
from tfcore._io.outputs.local import LocalOutput
from tfcore._io.outputs.operations import get_protocols
from tfcore._io.outputs.remote import (
    StagedUrlOutput,
    UploadOutput,
    get_content_size,
    supports_uploads,
)
from tfcore._io.paths import (
    Destination,
    LocalPath,
    Location,
    Url,
    is_location,
    is_open_file,
    locate,
)

__all__ = ["open_output"]

_DESCRIPTOR_PATH = re.compile(r"/dev/(std|fd/)|/proc/")


def open_output(
    destination: Destination | Location | Output,
    *,
    fsync: bool = True,
    follow_symlinks: bool = True,
) -> Output:
    """Open a path, a URL, an fsspec `OpenFile` or a file object for writing.

    Args:
        destination: An `OpenFile` may have the mode "ab" or "xb". An `Output` is returned as is.
        fsync: Whether a commit syncs a local file and its directory.
        follow_symlinks: If false, a symbolic link is replaced and its target is unchanged.
    """
    if isinstance(destination, Output):
        return destination
    given: Any = destination
    if not is_location(given):
        return FileObjectOutput(given)
    location = locate(given)
    mode = f"{given.mode[0]}b" if is_open_file(given) and given.mode[0] in "ax" else "wb"
    if not isinstance(location, Url):
        return _open_local(location, mode, fsync, follow_symlinks, None)
    if "local" in get_protocols(location.filesystem):  # with a compression that fsspec applies
        local_path = LocalPath(location.path)
        return _open_local(local_path, mode, fsync, follow_symlinks, location.compression)
    try:
        return _open_url(location, mode)
    except NotImplementedError as error:  # fsspec raises it without a message.
        raise io.UnsupportedOperation(
            f"cannot write to {location.name}: {type(location.filesystem).__name__} does not "
            f"support the mode {mode!r}"
        ) from error


def _open_local(
    location: Location, mode: str, fsync: bool, follow_symlinks: bool, compression: str | None
) -> Output:
    path, name = location.path, location.name
    try:
        status: os.stat_result | None = os.lstat(path)
    except FileNotFoundError:
        if not os.path.basename(path):
            raise
        status = None
    if status and mode == "xb":
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), name)
    if status and stat.S_ISLNK(status.st_mode):
        status = None
        if follow_symlinks:
            with contextlib.suppress(FileNotFoundError):
                status = os.stat(path)
            path = os.path.realpath(path)
    if status and stat.S_ISREG(status.st_mode) and _is_read_only(location.path, status):
        raise PermissionError(errno.EACCES, "the file is read-only", name)
    if mode != "ab" and not (status and _is_written_directly(location.path, status)):
        return LocalOutput(
            path, name, status, fsync=fsync, is_exclusive=mode == "xb", compression=compression
        )
    fsync = fsync and (not status or stat.S_ISREG(status.st_mode))
    output = Output(io.FileIO(location.path, mode), name, fsync=fsync, compression=compression)
    output.destination, output.is_append_mode = LocalPath(path), mode == "ab"
    if mode == "ab" and status and status.st_size and not compression:
        output.existing_content = location
    return output


def _is_read_only(path: str, status: os.stat_result) -> bool:
    # The mode is checked too, because the superuser has access to every file.
    return not status.st_mode & 0o222 or not os.access(path, os.W_OK, effective_ids=True)


def _is_written_directly(path: str, status: os.stat_result) -> bool:
    """Return whether a rename would hide the data from a reader of the existing file."""
    if not stat.S_ISREG(status.st_mode) or _DESCRIPTOR_PATH.match(path):
        return True
    return not status.st_size and _is_open_for_update(status)


def _is_open_for_update(status: os.stat_result) -> bool:
    """Return whether the caller has this file open, as with `tempfile.NamedTemporaryFile`."""
    if (status.st_dev, status.st_ino) in get_open_output_sizes() or not os.path.isdir("/dev/fd"):
        return False
    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):  # closed since the listing
            is_same_file = os.path.samestat(status, os.fstat(descriptor))
            if is_same_file and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_RDWR:
                return True
    return False


def _is_archive(url: Url) -> bool:
    """Return whether `url` is in an archive, whose members can be neither renamed nor removed."""
    from fsspec.archive import AbstractArchiveFileSystem

    return isinstance(url.filesystem, AbstractArchiveFileSystem)


def _open_url(url: Url, mode: str) -> Output:
    size = None if mode == "wb" else get_content_size(url)
    if mode == "xb" and size is not None:
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), url.name)
    if mode == "ab" and "gs" in get_protocols(url.filesystem, include_wrapped=True):
        if size:  # gcsfs would overwrite the object.
            raise io.UnsupportedOperation(
                f"cannot append to {url.name} ({size} bytes): Google Cloud Storage objects are "
                "immutable; write the new records to another object"
            )
        mode = "wb"
    output: Output
    if supports_uploads(url):
        output = UploadOutput(url, mode)
    elif mode == "ab" or _is_archive(url):
        output = Output(url.filesystem.open(url.path, mode), url.name, compression=url.compression)
        output.destination, output.is_append_mode = url, mode == "ab"
    else:
        output = StagedUrlOutput(url)
    if size and not url.compression:
        output.existing_content = url
    return output
