"""Prefetches remote files for sequential readers, across files, within one byte budget.

The budget is allotted in file order. Each file gets at most `1 / cycle_length` of it, and no more
than it has left to read; the rest goes to the files that follow. An allotment therefore never has
to be revoked, and the files that are being read are never starved by later ones.
"""

import contextlib
import os
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from tfcore._io.inputs import FileInfo, FileReplacedError, Input, as_byte_view, check_same_version
from tfcore._io.paths import File, Url
from tfcore._io.remote_inputs import MAX_REQUEST_BYTES, MIN_REQUEST_BYTES, RangeInput
from tfcore._parallel import MAX_CONCURRENT_REQUESTS, PREFETCH_BYTES, Task, submit_request

__all__ = ["prefetch_files"]

_MAX_UPCOMING_FILES = MAX_CONCURRENT_REQUESTS  # whose metadata is requested before they are opened


@contextlib.contextmanager
def prefetch_files(
    files: Sequence[File], cycle_length: int = 1, offsets: Sequence[int] | None = None
) -> Iterator[list[File]]:
    """Return `files` with each URL replaced by a proxy that is prefetched once any is opened.

    Args:
        files: In the order in which they will be opened.
        cycle_length: The number of files that will be read at the same time.
        offsets: The offset to which each file's reader will `seek` first. Defaults to 0.
    """
    scheduler = _Scheduler(max(cycle_length, 1))
    try:
        yield [
            _PrefetchedFile(file, scheduler, offsets[index] if offsets else 0)
            if isinstance(file, Url)
            else file
            for index, file in enumerate(files)
        ]
    finally:
        scheduler.close()


class _Scheduler:
    """Decides which metadata and range requests to submit. Any thread may call it."""

    def __init__(self, cycle_length: int) -> None:
        self.cycle_length = cycle_length
        self._waiting: deque[_PrefetchedInput] = deque()
        self._started: list[_PrefetchedInput] = []
        self._requested_bytes = self._delivered_bytes = 0
        self._pid, self._lock = os.getpid(), threading.RLock()

    @property
    def lock(self) -> threading.RLock:
        """The lock on all requests. A forked process first discards those of its parent."""
        if self._pid != os.getpid():
            self._pid, self._lock = os.getpid(), threading.RLock()
            for file in self._started:
                file.reset_after_fork()
        return self._lock

    def add_file(self, url: Url, offset: int) -> _PrefetchedInput:
        self._waiting.append(file := _PrefetchedInput(self, url, offset))
        return file

    def start_file(self, file: _PrefetchedInput) -> None:
        """Start `file`, the files that precede it, and a bounded number that follow it."""
        with self.lock:
            file.is_opened = True
            while self._waiting and not file.is_started:
                self._start_next_file()
            upcoming_count = sum(not other.is_opened for other in self._started)
            for _ in range(min(_MAX_UPCOMING_FILES - upcoming_count, len(self._waiting))):
                self._start_next_file()

    def submit_requests(self, delivered_bytes: int = 0) -> None:
        """Fill each file's allotment, after a reader has taken `delivered_bytes` more."""
        with self.lock:
            self._delivered_bytes += delivered_bytes
            self._started = [file for file in self._started if not file.is_closed]
            window = max(PREFETCH_BYTES // self.cycle_length, MIN_REQUEST_BYTES // 4)
            max_request_size = min(window // 2, MAX_REQUEST_BYTES)
            # A caller that reads only the first records should not download the entire budget.
            if self._delivered_bytes <= MIN_REQUEST_BYTES:
                window = max_request_size = min(max_request_size, MIN_REQUEST_BYTES)
            free_bytes = min(window * self.cycle_length, PREFETCH_BYTES)
            for file in self._started:
                if (allotment := min(window, free_bytes, file.get_unread_size(window))) > 0:
                    free_bytes -= allotment
                    self._fill_allotment(file, allotment, max_request_size)

    def close(self) -> None:
        """Cancel the requests that have not started. The others finish in the background."""
        with self.lock:
            self._waiting.clear()
            for file in self._started:
                file.close()
            self._started = []

    def _start_next_file(self) -> None:
        self._started.append(file := self._waiting.popleft())
        file.request_metadata()

    def _fill_allotment(self, file: _PrefetchedInput, allotment: int, max_size: int) -> None:
        while True:
            # Sizes grow gradually, so that the first bytes arrive first on a slow connection.
            size = min(max(self._requested_bytes // 8, MIN_REQUEST_BYTES), max_size)
            if not (size := file.request_range(size, allotment)):
                return
            self._requested_bytes += size


class _PrefetchedInput(Input):
    """The sequential reader of one file, and its queue of range requests."""

    is_remote = True

    def __init__(self, scheduler: _Scheduler, url: Url, offset: int) -> None:
        self._scheduler, self._url, self.name = scheduler, url, url.name
        self.is_started = self.is_opened = self.is_closed = False
        self.position = self._request_offset = offset
        self._metadata_task: Task[None] | None = None
        self._source: RangeInput | None = None
        self._requests: deque[tuple[Task[bytes], int]] = deque()  # with their sizes
        self._chunk = memoryview(b"")

    def open(self, version: str | None) -> Input:
        """Return this input once its first bytes have arrived, or a stream if it has no ranges."""
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self.close)
            self._scheduler.start_file(self)
            if self._metadata_task is not None:
                self._metadata_task.result()
            if self._source is None:
                return self._url.open(version)
            check_same_version(self.name, version or self.version, self.version)
            self._refill_chunk()
            cleanup.pop_all()
        return self

    def request_metadata(self) -> None:
        self.is_started = True
        self._metadata_task = submit_request(self._fetch_metadata)

    def get_unread_size(self, default: int) -> int:
        """Return the bytes left to read, or `default` while the metadata request is pending."""
        if self._source is not None:
            return self._source.size - self.position
        return 0 if self._metadata_task is None or self._metadata_task.done() else default

    def request_range(self, size: int, allotment: int) -> int:
        """Request up to `size` more bytes if `allotment` allows it. Return the requested size."""
        if self._source is None or self.is_closed:
            return 0
        start, buffered_size = self._request_offset, self._request_offset - self.position
        size = min(size, self._source.size - start)
        if size <= 0 or buffered_size + size > allotment:
            return 0
        self._requests.append((submit_request(_fetch_range, self._source, start, size), size))
        self._request_offset += size
        return size

    def reset_after_fork(self) -> None:
        self._requests.clear()
        self._request_offset = self.position + len(self._chunk)
        if self._source is None:
            self.request_metadata()

    def read(self, size: int) -> bytes:
        return bytes(self._take_bytes(size))

    def readinto(self, buffer: Any) -> int:
        view = as_byte_view(buffer)
        data = self._take_bytes(len(view))
        view[: len(data)] = data
        return len(data)

    def read_at(self, offset: int, size: int) -> bytes:
        assert self._source is not None
        return self._source.read_at(offset, size)

    def check_version(self) -> None:
        if self._source is not None:
            self._source.verify_fetched_ranges()

    def seek(self, offset: int) -> None:
        if offset != self.position:
            with self._scheduler.lock:
                self._discard_requests()
                self.position = self._request_offset = offset

    def close(self) -> None:
        with self._scheduler.lock:
            self.is_closed = True
            self._discard_requests()
            if self._metadata_task is not None:
                self._metadata_task.cancel()
                self._metadata_task = None

    def _fetch_metadata(self) -> None:
        if (source := self._url.open_ranges()) is not None:
            self.size, self.version, self._source = source.size, source.version, source
            self._scheduler.submit_requests()

    def _discard_requests(self) -> None:
        self._chunk = memoryview(b"")
        while self._requests:
            self._requests.pop()[0].cancel()

    def _take_bytes(self, size: int) -> memoryview:
        if not self._chunk:
            self._refill_chunk()
        data, self._chunk = self._chunk[:size], self._chunk[size:]
        self.position += len(data)
        return data

    def _refill_chunk(self) -> None:
        with self._scheduler.lock:
            if self.is_closed:
                raise ValueError(f"cannot read {self.name}: the file is closed")
            if not self._requests:  # A reader makes progress even without an allotment.
                self.request_range(MIN_REQUEST_BYTES, MIN_REQUEST_BYTES)
            if not self._requests:
                return
            task, size = self._requests.popleft()
            self._scheduler.submit_requests(size)
        try:
            self._chunk = memoryview(task.result())
        except BaseException:
            self.close()  # Another read would skip the failed range.
            raise


def _fetch_range(source: RangeInput, start: int, size: int) -> bytes:
    data = source.fetch_range(start, start + size)
    if start + size == source.size:
        source.verify_fetched_ranges()
    return data


class _PrefetchedFile(File):
    """A URL whose first `open` returns the input that has been prefetching."""

    is_remote = True

    def __init__(self, url: Url, scheduler: _Scheduler, offset: int) -> None:
        self.name, self._url, self._offset = url.name, url, offset
        self._prefetched = scheduler.add_file(url, offset)
        self._cycle_length = scheduler.cycle_length

    @property
    def is_rereadable(self) -> bool:
        return True

    def stat(self) -> FileInfo:
        return self._url.stat()

    def open(self, version: str | None = None) -> Input:
        if not self._prefetched.is_opened:
            # The file may have been replaced between the prefetch and this call.
            with contextlib.suppress(FileReplacedError):
                return self._prefetched.open(version)
        return _Scheduler(self._cycle_length).add_file(self._url, self._offset).open(version)
