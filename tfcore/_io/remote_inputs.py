"""Open remote files: exact, coalesced and concurrent range requests, or one sequential stream."""

import dataclasses
import errno
import io
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tfcore._io.clients import Client
from tfcore._io.forks import retain_after_fork
from tfcore._io.inputs import FileInfo, Input, as_byte_view
from tfcore._parallel import MAX_CONCURRENT_REQUESTS, Task, submit_request

__all__ = ["MAX_REQUEST_BYTES", "MIN_REQUEST_BYTES", "RangeInput", "StreamInput", "read_ranges"]

# A read is split into requests within these bounds. At 30 ms and 20 MB/s for each connection, the
# largest spends a quarter of its time on latency, and 64 of them hold 128 MiB.
MIN_REQUEST_BYTES, MAX_REQUEST_BYTES = 256 << 10, 2 << 20
# Two ranges are coalesced if the gap between them is at most this fraction of the second one.
_MAX_GAP_FRACTION = 1 / 16


class _RemoteInput(Input):
    """A remote file at one version. A forked process creates its own client."""

    is_remote = True

    def __init__(self, make_client: Callable[[], Client], client: Client, info: FileInfo) -> None:
        self._make_client, self._clients_by_pid = make_client, {os.getpid(): client}
        self.name, self.version = client.name, info.version

    @property
    def client(self) -> Client:
        if (pid := os.getpid()) not in self._clients_by_pid:
            self._clients_by_pid[pid] = self._make_client()
        return self._clients_by_pid[pid]


class RangeInput(_RemoteInput):
    """A file on a server that supports range requests. It fetches only the requested bytes."""

    size: int

    def __init__(self, make_client: Callable[[], Client], client: Client, info: FileInfo) -> None:
        super().__init__(make_client, client, info)
        self.size = info.size or 0

    def read_at(self, offset: int, size: int) -> bytes:
        return bytes(read_ranges([(self, offset, size)])[0])

    def readinto_at(self, offset: int, buffer: Any) -> int:
        view = as_byte_view(buffer)[: max(self.size - offset, 0)]
        _fill_buffers([(self, offset, view)])
        return len(view)

    def fetch_range(self, start: int, end: int) -> bytes:
        """Return `[start, end)` from one request. Follow a series with `verify_fetched_ranges`."""
        client = self.client

        def request_range() -> bytes:
            data = client.read_range(start, end, self.version)
            if len(data) == end - start:
                return data
            client.check_version(self.version)
            reason = f"requested {end - start} bytes at offset {start}, received {len(data)}"
            if len(data) < end - start:
                raise ConnectionError(reason)
            raise OSError(errno.ESPIPE, f"the server ignored the range: {reason}", self.name)

        try:
            return client.call(request_range)
        except OSError as error:
            # A replaced object can also appear as a missing generation or an unsatisfiable range.
            if error.errno == errno.ENOENT or getattr(error, "status", None) == 416:
                client.check_version(self.version)
            raise

    def verify_fetched_ranges(self) -> None:
        """Raise `FileReplacedError` if earlier responses may have come from another version."""
        if not self.client.checks_version:
            self.client.check_version(self.version)


@dataclasses.dataclass(slots=True)
class _Span:
    """Ranges of one file that are fetched together, as (result index, start, end)."""

    file: RangeInput
    start: int
    end: int
    ranges: list[tuple[int, int, int]]


def read_ranges(ranges: Sequence[tuple[Input, int, int]]) -> list[memoryview]:
    """Return the bytes of each `(file, offset, size)`, or fewer at end of file.

    Adjacent ranges of a remote file are coalesced, and all requests are concurrent.
    """
    results = [memoryview(b"")] * len(ranges)
    spans: list[_Span] = []
    for index in sorted(range(len(ranges)), key=lambda i: (id(ranges[i][0]), ranges[i][1])):
        file, start, size = ranges[index]
        if not isinstance(file, RangeInput):
            results[index] = memoryview(file.read_at(start, size))
        elif (end := min(start + size, file.size)) > start:
            max_gap = (end - start) * _MAX_GAP_FRACTION
            if not (spans and spans[-1].file is file and start - spans[-1].end <= max_gap):
                spans.append(_Span(file, start, end, []))
            spans[-1].end = max(spans[-1].end, end)
            spans[-1].ranges.append((index, start, end))
    buffers = [memoryview(bytearray(span.end - span.start)) for span in spans]
    _fill_buffers([(span.file, span.start, buffers[index]) for index, span in enumerate(spans)])
    for span, buffer in zip(spans, buffers, strict=True):
        for index, start, end in span.ranges:
            results[index] = buffer[start - span.start : end - span.start]
    return results


def _fill_buffers(reads: list[tuple[RangeInput, int, memoryview]]) -> None:
    """Fill each `(file, offset, buffer)`, splitting large buffers between several requests."""

    def fill_buffer(file: RangeInput, offset: int, buffer: memoryview) -> None:
        buffer[:] = file.fetch_range(offset, offset + len(buffer))

    request_size = sum(len(buffer) for _, _, buffer in reads) // (MAX_CONCURRENT_REQUESTS // 2) + 1
    request_size = min(max(request_size, 2 * MIN_REQUEST_BYTES), MAX_REQUEST_BYTES)
    requests = [
        (file, offset + start, buffer[start : start + request_size])
        for file, offset, buffer in reads
        for start in range(0, len(buffer), request_size)
    ]
    _run_requests(fill_buffer, requests)
    unverified = {file: None for file, _, _ in requests if not file.client.checks_version}
    _run_requests(RangeInput.verify_fetched_ranges, [(file,) for file in unverified])


def _run_requests(function: Callable[..., None], arguments: Iterable[tuple[Any, ...]]) -> None:
    """Call `function` with each tuple: the first on this thread, and the others on the pool."""
    tasks: list[Task[None]] = []
    if (first := next(iterator := iter(arguments), None)) is None:
        return
    try:
        tasks.extend(submit_request(function, *args) for args in iterator)
        function(*first)
        for task in tasks:
            task.result()
    finally:
        for task in tasks:  # Waiting for a stalled request would delay Ctrl-C.
            task.cancel()


class StreamInput(_RemoteInput):
    """A file read through a file object: an archive member, or a response without ranges.

    After a transient error or a fork, the stream is reopened and advanced to the same offset.
    """

    def __init__(
        self,
        make_client: Callable[[], Client],
        client: Client,
        info: FileInfo,
        compression: str | None,
    ) -> None:
        self._streams_by_pid: dict[int, _Stream] = {}
        self._download: io.FileIO | None = None
        super().__init__(make_client, client, info)
        self._info, self._compression = info, compression
        stream = self._streams_by_pid[os.getpid()] = _Stream()
        client.call(self._open, stream)
        if stream.is_seekable:  # A cache may hold another version than `info` describes.
            self.size = client.call(stream.get_size, info.size)

    def read(self, size: int) -> bytes:
        data = self._read_once_at(self.position, size)
        self.position += len(data)
        return data

    def read_at(self, offset: int, size: int) -> bytes:
        parts: list[bytes] = []
        while size and (part := self._read_once_at(offset, size)):
            parts.append(part)
            offset, size = offset + len(part), size - len(part)
        return b"".join(parts)

    def measure(self) -> None:
        """Download an unseekable file to an anonymous temporary file."""
        if self.size is None and not self._compression:
            download = tempfile.TemporaryFile()  # noqa: SIM115
            with io.BufferedWriter(download.detach()) as writer:
                while data := self._read_once_at(writer.tell(), MAX_REQUEST_BYTES):
                    writer.write(data)
                self.size, self._download = writer.tell(), io.FileIO(os.dup(writer.fileno()))

    def close(self) -> None:
        if stream := self._streams_by_pid.pop(os.getpid(), None):
            stream.close()
        if self._download:
            self._download.close()

    __del__ = close

    def _open(self, stream: _Stream) -> None:
        stream.files.append(file := retain_after_fork(self.client.open_stream(self._info)))
        stream.is_seekable = not self._compression and file.seekable()
        if self._compression:
            from fsspec.compression import compr

            stream.files.append(compr[self._compression](file, mode="r"))

    def _read_once_at(self, offset: int, size: int) -> bytes:
        if self._download:
            return os.pread(self._download.fileno(), size, offset)
        if (stream := self._streams_by_pid.get(os.getpid())) is None:
            stream = self._streams_by_pid.setdefault(os.getpid(), _Stream())
        with stream.lock:
            return self.client.call(self._attempt_read, stream, offset, size)

    def _attempt_read(self, stream: _Stream, offset: int, size: int) -> bytes:
        try:
            if offset < stream.position and not stream.is_seekable:
                stream.close()
            if not stream.files:
                self._open(stream)
                self.client.check_version(self.version)
            return stream.read_at(offset, size)
        except BaseException:
            stream.close()
            raise


class _Stream:
    """One process's file object, followed by its decompressor if it has one."""

    def __init__(self) -> None:
        self.files: list[Any] = []
        self.lock, self.position, self.is_seekable = threading.Lock(), 0, False

    def get_size(self, reported_size: int | None) -> int:
        # Seeking to the end of an archive member would decompress all of it.
        if reported_size is None or isinstance(self.files[-1], io.BufferedReader):
            self.position = int(self.files[-1].seek(0, os.SEEK_END))
            return self.position
        return reported_size

    def read_at(self, offset: int, size: int) -> bytes:
        file = self.files[-1]
        if self.is_seekable and offset != self.position:
            file.seek(offset)
            self.position = offset
        while self.position < offset:
            if not (skipped := file.read(min(offset - self.position, MAX_REQUEST_BYTES))):
                return b""
            self.position += len(skipped)
        data = bytes(file.read(size))
        self.position += len(data)
        return data

    def close(self) -> None:
        self.position = 0
        while self.files:
            self.files.pop().close()
