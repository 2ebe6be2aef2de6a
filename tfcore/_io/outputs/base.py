"""The life cycle that all outputs share: write, finish, install; or abort."""

import contextlib
import errno
import functools
import io
import os
import types
import warnings
from collections.abc import Buffer
from typing import Any, Self

from tfcore._io.inputs import get_raw_file
from tfcore._io.open_outputs import OPEN_OUTPUTS
from tfcore._io.outputs.operations import sync_directory, sync_file, warn_on_failure
from tfcore._io.paths import File, Location

__all__ = ["Output", "report_abort"]


class Output:
    """A binary file that is being written. It belongs to the process that opened it.

    A `with` block commits it, or after an exception aborts it and removes its staging file.
    """

    destination: Location | None = None  # None for a caller's file object
    existing_content: File | None = None  # what precedes the written bytes, if it can be read
    is_append_mode = False
    is_staged = False  # whether the bytes are invisible until `install`
    is_deferred = False  # whether an `OutputGroup` installs it
    is_truncatable = False  # whether this output created the file, and can read and truncate it
    allows_any_thread = True  # whether a thread other than the caller's may write to `file`
    closed = False

    def __init__(
        self, file: Any, name: str, *, fsync: bool = False, compression: str | None = None
    ) -> None:
        """Wrap `file`. `compression` is the name of an fsspec codec to apply to the bytes."""
        self.file = self._raw_file = file
        self.name, self._fsync, self._pid, self._position = name, fsync, os.getpid(), 0
        self.is_verbatim = not compression  # whether the bytes are stored unchanged
        if compression:
            from fsspec.compression import compr

            # The codec must not close `file`, and would ignore a short write to it.
            raw_writer = types.SimpleNamespace(
                write=functools.partial(_write_fully, file, name), flush=file.flush
            )
            self.file = compr[compression](raw_writer, mode="w")
        self.has_descriptor = get_raw_file(self.file) is not None  # which may be written directly
        OPEN_OUTPUTS[id(self)] = self

    def write(self, data: Buffer) -> int:
        """Write all of a contiguous buffer, without buffering. Return its size in bytes."""
        self._check_process()
        size = _write_fully(self.file, self.name, data)
        self._position += size
        return size

    def tell(self) -> int:
        """Return the number of bytes passed to `write`."""
        return self._position

    def flush(self) -> None:
        """Flush the underlying file object, if it supports that. Staged bytes stay invisible."""
        self._check_process()
        with contextlib.suppress(io.UnsupportedOperation):
            getattr(self.file, "flush", bool)()

    def has_content(self) -> bool:
        """Return whether bytes are known to precede those that will be written."""
        return self.existing_content is not None

    def would_replace_content(self) -> bool:
        """Return whether a commit would replace a file that is not empty."""
        return False

    def publish(self) -> bool:
        """Make the bytes so far visible and stay open. Return False if that is not possible."""
        return not self.is_staged

    def sync(self) -> None:
        """Write a local file's bytes to the disk, unless the output has `fsync=False`."""
        if self._fsync and not self.closed:
            sync_file(self._raw_file.fileno())

    def finish(self) -> None:
        """Make the bytes durable and close the file. A staged file stays invisible."""
        self._check_process()
        if not self.closed:
            self._close_codec()
            self.sync()
            self._close_file()
            self.closed = True
            OPEN_OUTPUTS.pop(id(self), None)

    def install(self) -> None:
        """Finish the file if necessary, and atomically make it visible at `destination`."""
        self.finish()
        if self.is_staged:
            self._make_visible()
            self.is_staged = False

    def commit(self) -> None:
        """Install the file, and make its name durable. After a failure, call `abort`."""
        if self.is_deferred:
            self.finish()
        else:
            self.install()
            self._sync_name()

    def abort(self, *, keep_staging: bool = False) -> str | None:
        """Close the file without committing it. Return a note on where its bytes are, if needed."""
        OPEN_OUTPUTS.pop(id(self), None)
        if os.getpid() != self._pid:
            return None
        if not self.closed:
            self.closed = True
            for close in self._close_codec, self._abandon_file:
                with contextlib.suppress(Exception):  # The first failure is the one to report.
                    close()
        note = self._discard(keep_staging) if self.is_staged else None
        self.is_staged = False
        return note

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if error is None:
            try:
                self.commit()
            except BaseException as commit_error:
                report_abort(commit_error, self.abort())
                raise
        else:
            report_abort(error, self.abort())

    def _make_visible(self) -> None:
        """Publish the staged bytes under the destination name."""

    def _close_file(self) -> None:
        self._raw_file.close()

    def _abandon_file(self) -> None:
        self._close_file()

    def _discard(self, keep_staging: bool) -> str | None:
        """Remove or keep the staged bytes, and return the note for `abort`."""
        return None

    def _close_codec(self) -> None:
        if self.file is not self._raw_file:
            self.file.close()

    def _sync_name(self) -> None:
        if self._fsync and self.destination:
            with warn_on_failure(f"{self.name} was written, but syncing its directory failed"):
                sync_directory(self.destination.parent)

    def _check_process(self) -> None:
        if os.getpid() != self._pid:
            raise OSError(errno.EBADF, f"the file was opened by process {self._pid}", self.name)


def _write_fully(file: Any, name: str, data: Any) -> int:
    size = remaining = memoryview(data).nbytes
    while remaining:
        written: int | None = file.write(data)
        if written is None and not isinstance(file, io.RawIOBase):
            break  # A file object that returns no count has consumed everything.
        if not written:
            raise BlockingIOError(errno.EAGAIN, f"the file accepted 0 of {remaining} bytes", name)
        remaining -= min(written, remaining)
        data = memoryview(data).cast("B")[written:]
    return size


def report_abort(error: BaseException | None, note: str | None) -> None:
    """Add `note` to the exception that aborted a write, or warn if it prints no traceback."""
    if note and isinstance(error, SystemExit | GeneratorExit):
        message = f"writing was interrupted by {type(error).__name__}: {note}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    elif note and error is not None:
        error.add_note(note)
