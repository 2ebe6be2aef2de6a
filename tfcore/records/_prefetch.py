"""Reads the open segments of a Dataset, and the next few, ahead of the loop.

Each segment has at most one read task, which the consumer replaces when it takes the result. So no
task waits for the consumer, and a loop that stops leaves no thread busy.
"""

import contextlib
import itertools
import os
from collections import deque
from collections.abc import Iterator
from typing import Self

from tfcore._codec.frames import RecordBatch
from tfcore._parallel import Executor, Task, cancel_and_wait
from tfcore.records._segment_reader import ChunkOrError, SegmentReader

__all__ = ["PrefetchedSegment", "SegmentPrefetcher"]

_MAX_UPCOMING_SEGMENTS = 8
# Only one thread can decompress a file, so other threads help only by reading the next files.
_UPCOMING_BYTES = 40 << 20


class PrefetchedSegment:
    """An iterator over the chunks of a reader, which reads about `task_bytes` in advance."""

    def __init__(self, reader: SegmentReader, executor: Executor | None, task_bytes: int) -> None:
        self.reader, self._executor, self._task_bytes = reader, executor, task_bytes
        self._items: deque[ChunkOrError] = deque()
        self._task: Task[bool] | None = None
        self._max_task_bytes = task_bytes
        self._task_items: deque[ChunkOrError] = deque()

    def start(self, max_bytes: int) -> None:
        """Read up to `max_bytes` in the background, or less if the consumer arrives first."""
        if self._executor is not None and not self.reader.is_parallel:
            self._max_task_bytes, self._task_items = max_bytes, deque()
            self._task = Task(self._executor, self._read_chunks, self._task_items)
            self._executor.enqueue(self._task)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> ChunkOrError:
        while not self._items:
            if self._task is None:
                return next(self.reader.chunks)
            self._max_task_bytes = min(self._max_task_bytes, self._task_bytes)
            self._task.wait()
            self._items = self._task_items
            if self._items and self._task.has_failed():
                break  # The error is raised after these items.
            has_more, self._task = self._task.result(), None
            if has_more:
                self.start(self._task_bytes)
        return self._items.popleft()

    def stop(self) -> list[Task[bool]]:
        """Make the read task end after its current chunk, and return it if there is one."""
        self._max_task_bytes = 0
        return [] if self._task is None else [self._task]

    def close(self) -> None:
        """Close the file, unless a finalizer calls this from within the segment's own task."""
        if self._task is None or self._task.done():
            self.reader.chunks.close()
        self._task = None
        self._items.clear()

    def _read_chunks(self, items: deque[ChunkOrError]) -> bool:
        """Append to `items`, and return whether the reader may have more."""
        size = 0
        for item in self.reader.chunks:
            items.append(item)
            size += item.retained_bytes if isinstance(item, RecordBatch) else 0
            if size >= self._max_task_bytes or self.reader.is_parallel:
                return True
        return False


class SegmentPrefetcher(contextlib.AbstractContextManager["SegmentPrefetcher"]):
    """Opens `readers` in order. With `threads=1`, the calling thread does all the reading."""

    def __init__(
        self,
        readers: Iterator[SegmentReader],
        executor: Executor,
        threads: int,
        cycle_length: int,
        task_bytes: int,
    ) -> None:
        self._readers, self._executor = readers, executor if threads > 1 else None
        self._upcoming_count = min(threads - 1, _MAX_UPCOMING_SEGMENTS)
        self._task_bytes = self._upcoming_bytes = task_bytes
        if cycle_length == 1 and threads > 1:
            self._upcoming_bytes = _UPCOMING_BYTES // self._upcoming_count
        self._upcoming: deque[PrefetchedSegment] = deque()
        self._open_segments: set[PrefetchedSegment] = set()
        self._pid = os.getpid()

    def open_next(self) -> PrefetchedSegment:
        """Return the next segment, which must exist."""
        missing_count = self._upcoming_count + 1 - len(self._upcoming)
        for reader in itertools.islice(self._readers, missing_count):
            segment = PrefetchedSegment(reader, self._executor, self._task_bytes)
            self._open_segments.add(segment)
            segment.start(self._upcoming_bytes if self._upcoming else self._task_bytes)
            self._upcoming.append(segment)
        return self._upcoming.popleft()

    def release(self, segment: PrefetchedSegment) -> None:
        """Stop tracking an exhausted segment."""
        self._open_segments.discard(segment)

    def __exit__(self, *_: object) -> None:
        if self._pid == os.getpid():  # After a fork, the readers may be in any state.
            cancel_and_wait([task for segment in self._open_segments for task in segment.stop()])
            while self._open_segments:
                self._open_segments.pop().close()
