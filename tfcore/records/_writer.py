"""`RecordWriter`: decides whether a record file is committed or aborted when its writer ends."""

import atexit
import contextlib
import functools
import os
import warnings
import weakref
from collections.abc import Buffer, Callable, Iterable
from typing import NoReturn, Self

from tfcore._codec.frames import FrameWriter, set_failure_exit_status
from tfcore._io import Destination, Location
from tfcore._io.outputs import Output, open_output
from tfcore._io.outputs.base import report_abort
from tfcore._io.outputs.local import LocalOutput
from tfcore._io.paths import Url
from tfcore.protos._interop import MessageLike
from tfcore.records._append import select_compression
from tfcore.records._compressors import (
    BlockCompressor,
    validate_compression,
    validate_compression_options,
)
from tfcore.records._failure_detector import make_failure_detector

__all__ = ["RecordWriter"]


class RecordWriter(FrameWriter):
    """Writes a TFRecord file. Threads may share a writer, but processes may not.

    A path or URL gets its content when `close` is called or the `with` block ends normally. After
    an exception or a kill it is unchanged, and the exception's note names the staging file that
    has the records so far. Records are buffered, so any later call can raise a write's `OSError`.

    Args:
        path_or_file: A path, an fsspec URL or `OpenFile`, or a binary file object. A file object
            is written directly from its current position, and left open.
        compression: "gzip", "zlib", or "" for none. The default is the compression of a file that
            is appended to, and otherwise gzip if the name ends in `.gz`.
        compression_level: From 0 (none) to 9 (smallest). The default is level 5, without the
            search for matches in blocks that have no repeats. An uncompressed file ignores it.
        fsync: Whether `close` makes a local file durable against a power failure.
        threads: The number of compression threads; by default one for each CPU. The output does
            not depend on it.

    Raises:
        InvalidArgumentError: An option is invalid, or appended records would be unreadable in
            this `compression`.
        TruncatedError: The uncompressed file that is appended to ends inside a record.
        OSError: The destination cannot be written.

    Example:
        >>> import io
        >>> from tfcore.records import read_records
        >>> file = io.BytesIO()
        >>> with RecordWriter(file, "gzip") as writer:
        ...     writer.write(b"first")
        ...     writer.write_all([b"second", b"third"])
        >>> list(read_records(io.BytesIO(file.getvalue())))
        [b'first', b'second', b'third']
    """

    _closed = True
    _has_warned_unpublished = _has_warned_unclosed = False

    def __init__(
        self,
        path_or_file: Destination | Location | Output,
        compression: str | None = None,
        *,
        compression_level: int | None = None,
        fsync: bool = True,
        threads: int | None = None,
    ) -> None:
        requested = None if compression is None else validate_compression(compression)
        validate_compression_options(compression_level, threads)
        self._output = output = open_output(path_or_file, fsync=fsync)
        try:
            compression = select_compression(output, requested)
            self._start(
                output,
                BlockCompressor(compression, compression_level, threads) if compression else None,
            )
            self._has_program_failed = make_failure_detector()
            self._is_remote = isinstance(output.destination, Url) or hasattr(output.file, "fs")
            _register_exit_hook(os.getpid(), self._is_remote)
            _OPEN_WRITERS.add(self)
            self._closed = False
        except BaseException:
            output.abort()
            raise

    @property
    def closed(self) -> bool:
        """Whether `close` has been called, or the `with` block has ended."""
        return self._closed

    def write_all(self, records: Iterable[Buffer | MessageLike]) -> None:
        """Add each record of an iterable, as `write` does. Records before an error are kept.

        Args:
            records: Bytes-like objects or protobuf messages.

        Raises:
            TypeError: A record has another type. The message includes its index.
        """
        # An exception's traceback retains this frame, so `RecordWriter(path).write_all(records)`
        # is not finalized by garbage collection while an uncaught exception ends the program.
        self._write_all(records)

    def flush(self) -> None:
        """Write the buffered records, and publish a local path that had no content.

        After that, readers see the records of every `flush`, as a log requires. Existing content
        is never replaced and an upload is never completed: the first such call warns.

        Raises:
            InvalidArgumentError: The writer is closed, or was opened by another process.
            OSError: This write or an earlier one failed.
        """
        self._flush()
        if self._output.is_staged and not self._has_warned_unpublished:
            self._has_warned_unpublished = not self._call_exclusively(self._publish)
            if self._has_warned_unpublished:
                message = (
                    f"flush() cannot publish {self._output.name}, which is not a new or empty "
                    "local file; the records become visible at close()"
                )
                warnings.warn(message, RuntimeWarning, stacklevel=2)

    def close(self) -> None:
        """Finish the file and commit it. A second call does nothing.

        Raises:
            OSError: This write or an earlier one failed. A path is then unchanged.
        """
        try:
            self._end(self._commit)
        except BaseException as error:
            report_abort(error, self._end(self._abort))
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if error is None:
            self.close()
        else:
            report_abort(error, self._end(self._abort))

    def __del__(self) -> None:
        self._finalize_unclosed()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a RecordWriter cannot be pickled; open one in each process")

    def _end[T](self, function: Callable[[], T]) -> T | None:
        return None if self._closed else self._call_exclusively(function)

    def _publish(self) -> bool:
        return self._closed or self._output.publish()  # Another thread may have closed it.

    def _commit(self) -> None:
        if not self._closed:
            self._finish()
            self._output.commit()
            self._closed = True

    def _abort(self) -> str:
        """Close without committing, and keep the records where possible. Return a note on them."""
        if self._closed:
            return ""
        output, notes = self._output, []
        try:
            if not self._has_failed and not (output.is_staged and self._is_remote):
                self._finish()
        except Exception as error:
            notes.append(f"the buffered records of {output.name} could not be written: {error}")
        finally:
            self._discard_buffers()
            self._closed = True
            if not output.is_deferred:  # Its group aborts it.
                notes.append(output.abort(keep_staging=self._has_records) or "")
        return "\n".join(filter(None, notes))

    def _finalize_unclosed(self) -> bool:
        """Finalize a writer that was never closed. Return whether its file was committed."""
        if self._closed or self._has_warned_unclosed or self._output.is_deferred:
            return False
        self._has_warned_unclosed = True
        output, message = self._output, f"{self._output.name} was never closed"
        try:
            is_unsafe = output.is_staged and (
                self._has_program_failed() or output.would_replace_content()
            )
        except OSError as error:  # A client may be unable to connect during interpreter shutdown.
            is_unsafe, message = True, f"{message}, and could not be finalized ({error})"
        if not is_unsafe and not self._has_failed:
            self.close()
            warnings.warn(message, ResourceWarning, stacklevel=1, source=self)
            return True
        if isinstance(output, LocalOutput) and not self._has_failed:
            self._call_exclusively(self._finish)  # A later exit hook may still call `close`.
            note = f"it is unchanged, and the records are in {output.staging_path}"
        else:
            note = self._end(self._abort) or "an earlier write failed"
        # Python hides a ResourceWarning by default, and these records would seem to be lost.
        warnings.warn(f"{message}: {note}", RuntimeWarning, stacklevel=1)
        return False


_OPEN_WRITERS: weakref.WeakSet[RecordWriter] = weakref.WeakSet()


@functools.cache
def _register_exit_hook(pid: int, is_remote: bool) -> None:
    """Register a hook once for each process, since `multiprocessing` clears inherited hooks.

    Hooks run in reverse order. The remote one is registered after fsspec has been imported, so it
    runs before fsspec stops its event loop.
    """
    atexit.register(_finalize_open_writers, is_remote)


def _finalize_open_writers(is_remote: bool) -> None:
    with contextlib.ExitStack() as stack:
        for writer in _OPEN_WRITERS:
            if writer._is_remote == is_remote and not writer.closed:
                stack.callback(_finalize_at_exit, writer)


def _finalize_at_exit(writer: RecordWriter) -> None:
    is_committed = False
    try:
        is_committed = writer._finalize_unclosed()
    finally:
        if writer._is_remote and not is_committed:
            set_failure_exit_status()  # An aborted upload has no staging file to recover.


def _invalidate_after_fork() -> None:
    for writer in _OPEN_WRITERS:
        writer._closed = True
        writer._invalidate_after_fork()


_register_exit_hook(os.getpid(), False)  # early, so that the program's own hooks run first
os.register_at_fork(after_in_child=_invalidate_after_fork)
