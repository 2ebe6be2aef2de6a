"""The order of a Dataset without `shuffle=True`: files in sequence, or interleaved and shuffled.

Chunks have any length. Everything here counts records, so neither the order nor a cursor depends on
compression, read sizes or threads. Saved states depend on this order, so it must never change.
"""

import contextlib
import functools
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tfcore._codec.frames import RecordBatch
from tfcore._io import File, get_open_output_sizes, prefetch_files
from tfcore._parallel import Executor
from tfcore.errors import DecodeError
from tfcore.records._prefetch import PrefetchedSegment, SegmentPrefetcher
from tfcore.records._reader import OnDamage
from tfcore.records._sampling import Segment
from tfcore.records._segment_reader import FINISHED, ReadOptions, SegmentCursor, SegmentReader

__all__ = ["RecordStream", "StreamCursor", "rebatch"]

_MAX_BLOCK_LENGTH = 256  # consecutive records from one file
_MIN_CHUNK_BYTES, _MAX_CHUNK_BYTES = 128 << 10, 1 << 20
_CYCLE_BYTES = 16 << 20  # one chunk of each interleaved file
_MAX_YIELD_RECORDS, _MIN_YIELDS_PER_WINDOW = 4096, 4


class StreamCursor(NamedTuple):
    """A point from which a stream can restart. With a shuffle, it is the start of a window."""

    records: int = 0  # that precede it
    next_segment: int = 0  # the first unopened position in the epoch's file order
    open_segments: tuple[tuple[int, SegmentCursor], ...] = ()  # by position, in round-robin order
    random_state: int | None = None  # PCG64's state, followed by its 33 bits of buffered output


class RecordStream:
    """The records of `segments` from position `start` on. `cursor` must not be after it.

    With `window=0` the segments are read in order. Otherwise their order is shuffled,
    `cycle_length` of them are interleaved, and each window of that many records is permuted.
    """

    def __init__(
        self,
        segments: Sequence[Segment],
        window: int,
        cycle_length: int,
        entropy: list[int],
        cursor: StreamCursor,
        start: int,
    ) -> None:
        self._window, self._cursor, self._start = window, cursor, start
        self._cycle_length = max(1, min(len(segments), window, cycle_length))
        # Unlike a Generator, a RandomState returns the same values in every version of NumPy.
        self._bit_generator = np.random.PCG64(entropy)
        self._random = np.random.RandomState(self._bit_generator)
        if window:
            segments = [segments[index] for index in self._random.permutation(len(segments))]
        if cursor.random_state is not None:
            self._set_random_state(cursor.random_state)
        self._segments = segments
        self.delivered_records = start  # a lower bound, which lets old checkpoints be dropped
        # Each has a position, and a function from the number of later records to a cursor.
        self._checkpoints: deque[tuple[int, Callable[[int], StreamCursor]]] = deque()

    def get_cursor(self, position: int) -> StreamCursor:
        """Return the last cursor at or before `position`, up to which records were delivered."""
        for checkpoint_position, make_cursor in reversed(self._checkpoints.copy()):
            if checkpoint_position < position:
                return make_cursor(position - checkpoint_position)
        return self._cursor

    def read_chunks(
        self, executor: Executor, threads: int, max_bytes: int, on_damage: OnDamage | None
    ) -> Generator[RecordBatch]:
        """Yield the records in chunks. `on_damage` is called on the calling thread."""
        cycle_length, cursor = self._cycle_length, self._cursor
        chunk_size = min(max(_CYCLE_BYTES // cycle_length, _MIN_CHUNK_BYTES), _MAX_CHUNK_BYTES)
        options = ReadOptions(
            max_bytes,
            on_damage is not None,
            get_open_output_sizes(),
            chunk_size,
            executor,
            threads if cycle_length == 1 else 1,
            self._window > 0,
        )
        unread = [
            (self._segments[i], start) for i, start in cursor.open_segments if start != FINISHED
        ]
        unread += [(segment, SegmentCursor()) for segment in self._segments[cursor.next_segment :]]
        file_starts = [pair for pair in unread if isinstance(pair[0].origin, File)]
        files = [segment.origin for segment, _ in unread if isinstance(segment.origin, File)]
        offsets = [SegmentReader.get_seek_target(*pair).offset for pair in file_starts]
        with prefetch_files(files, cycle_length, offsets) as proxies:
            # A source consists either of files or of sequences.
            pairs = itertools.zip_longest(unread, proxies)
            readers = (SegmentReader(pair[0], pair[1], proxy, options) for pair, proxy in pairs)
            task_bytes = chunk_size // 2 if cycle_length > 1 else 2 * chunk_size
            with SegmentPrefetcher(
                readers, executor, threads, cycle_length, task_bytes
            ) as prefetcher:
                cycle = _Cycle(prefetcher, cursor, len(self._segments), cycle_length, on_damage)
                chunks = self._shuffle_windows(cycle) if self._window else self._concatenate(cycle)
                skip_count = self._start - cursor.records
                with contextlib.closing(chunks):
                    for chunk in chunks:
                        if skip_count < len(chunk):
                            yield chunk[skip_count:]
                        skip_count = max(skip_count - len(chunk), 0)

    def _add_checkpoint(self, position: int, make_cursor: Callable[[int], StreamCursor]) -> None:
        self._checkpoints.append((position, make_cursor))
        while len(self._checkpoints) > 1 and self._checkpoints[1][0] < self.delivered_records:
            self._checkpoints.popleft()

    def _concatenate(self, cycle: _Cycle) -> Generator[RecordBatch]:
        position = self._cursor.records
        while cycle.segments:
            segment = cycle.segments[0]
            while chunk := segment.read_chunk():
                self._add_checkpoint(
                    position,
                    functools.partial(
                        _make_cursor_in_chunk,
                        position,
                        segment.position,
                        segment.consumed,
                        chunk,
                        segment.can_seek,
                    ),
                )
                segment.consumed += len(chunk)
                position += len(chunk)
                yield chunk
            cycle.replace_first()

    def _shuffle_windows(self, cycle: _Cycle) -> Generator[RecordBatch]:
        """Yield one window while the next is read, so that no batch waits for an entire window."""
        block_length = min(self._window // self._cycle_length, _MAX_BLOCK_LENGTH)
        yield_length = min(self._window // _MIN_YIELDS_PER_WINDOW, _MAX_YIELD_RECORDS)
        cursor, output, yielded_count = self._cursor, RecordBatch(), 0
        parts: list[RecordBatch] = []
        read_count = 0
        # With one open file, consecutive blocks are contiguous, so several are read at once.
        max_block_count = max(yield_length // block_length, 1) if self._cycle_length == 1 else 1
        while True:
            block_count = min(max_block_count, -((read_count - self._window) // block_length))
            if not (count := cycle.read_block(block_count * block_length, parts)):
                break
            read_count += count
            if read_count >= self._window:
                yield output[yielded_count:]
                self._add_checkpoint(cursor.records, functools.partial(_get_first, cursor))
                output, parts = self._permute(parts), []
                cursor = cycle.make_cursor(cursor.records + read_count, self._get_random_state())
                read_count = yielded_count = 0
            elif read_count - yielded_count > yield_length:
                yield output[yielded_count:read_count]
                yielded_count = read_count
        yield output[yielded_count:read_count]
        yield self._permute([output[read_count:], *parts])

    def _permute(self, parts: list[RecordBatch]) -> RecordBatch:
        records = RecordBatch.join(parts)
        return records.take(self._random.permutation(len(records)))

    def _get_random_state(self) -> int:
        state = self._bit_generator.state
        return state["state"]["state"] << 33 | state["has_uint32"] << 32 | state["uinteger"]

    def _set_random_state(self, value: int) -> None:
        state = self._bit_generator.state
        state["state"]["state"] = value >> 33
        state["has_uint32"], state["uinteger"] = value >> 32 & 1, value & 0xFFFFFFFF
        self._bit_generator.state = state


class _OpenSegment:
    """A segment that is being read, at `position` in the epoch's file order."""

    def __init__(
        self,
        position: int,
        cursor: SegmentCursor,
        items: PrefetchedSegment | None,
        on_damage: OnDamage | None,
    ) -> None:
        self.position, self.items, self._on_damage = position, items, on_damage
        self._initial_cursor, self.consumed = cursor, cursor.consumed
        self._chunk, self._row = RecordBatch(), 0
        self._is_finished = items is None

    @property
    def can_seek(self) -> bool:
        return self.items is not None and self.items.reader.can_seek

    def read_chunk(self) -> RecordBatch:
        """Return the next non-empty chunk, or an empty one at the end."""
        for item in self.items or ():
            if isinstance(item, DecodeError):
                assert self._on_damage is not None
                self._on_damage(item)
            elif item:
                return item
        self._is_finished = True
        return RecordBatch()

    def read_records(self, count: int, parts: list[RecordBatch]) -> int:
        """Append `count` records to `parts`, or fewer at the end. Return their number."""
        missing_count = count
        while missing_count:
            if self._row == len(self._chunk):
                self._chunk, self._row = self.read_chunk(), 0
                if self._is_finished:
                    break
            parts.append(part := self._chunk[self._row : self._row + missing_count])
            self._row += len(part)
            missing_count -= len(part)
        self.consumed += count - missing_count
        return count - missing_count

    def get_cursor(self) -> SegmentCursor:
        if self._is_finished:
            return FINISHED
        if not self._row:
            return self._initial_cursor
        return _make_segment_cursor(self.consumed, self._chunk, self._row, self.can_seek)


class _Cycle:
    """The open segments, in round-robin order."""

    def __init__(
        self,
        prefetcher: SegmentPrefetcher,
        cursor: StreamCursor,
        segment_count: int,
        cycle_length: int,
        on_damage: OnDamage | None,
    ) -> None:
        self._prefetcher, self._on_damage = prefetcher, on_damage
        self._next_segment, self._segment_count = cursor.next_segment, segment_count
        self.segments = deque(itertools.starmap(self._open_segment, cursor.open_segments))
        for _ in range(cycle_length - len(self.segments)):
            self._append_segment()

    def read_block(self, length: int, parts: list[RecordBatch]) -> int:
        """Append up to `length` records of the next segment to `parts`. Return 0 at the end."""
        while self.segments:
            if count := self.segments[0].read_records(length, parts):
                self.segments.rotate(-1)
                return count
            self.replace_first()
        return 0

    def replace_first(self) -> None:
        if (items := self.segments.popleft().items) is not None:
            self._prefetcher.release(items)
        self._append_segment()

    def make_cursor(self, records: int, random_state: int) -> StreamCursor:
        cursors = tuple([(segment.position, segment.get_cursor()) for segment in self.segments])
        return StreamCursor(records, self._next_segment, cursors, random_state)

    def _append_segment(self) -> None:
        if self._next_segment < self._segment_count:
            self.segments.append(self._open_segment(self._next_segment, SegmentCursor()))
            self._next_segment += 1

    def _open_segment(self, position: int, cursor: SegmentCursor) -> _OpenSegment:
        items = None if cursor == FINISHED else self._prefetcher.open_next()
        return _OpenSegment(position, cursor, items, self._on_damage)


def _get_first(cursor: StreamCursor, _: int) -> StreamCursor:
    return cursor


def _make_segment_cursor(
    consumed: int, chunk: RecordBatch, row_count: int, can_seek: bool
) -> SegmentCursor:
    """Return the cursor that follows the first `row_count` records of `chunk`."""
    if can_seek and (frame := chunk.get_frame(row_count - 1)):
        return SegmentCursor(consumed, frame[2], frame[0] + 1)
    return SegmentCursor(consumed)


def _make_cursor_in_chunk(
    records: int, position: int, consumed: int, chunk: RecordBatch, can_seek: bool, row_count: int
) -> StreamCursor:
    row_count = min(row_count, len(chunk))
    cursor = _make_segment_cursor(consumed + row_count, chunk, row_count, can_seek)
    return StreamCursor(records + row_count, position + 1, ((position, cursor),))


def rebatch(chunks: Iterable[RecordBatch], sizes: Iterator[int]) -> Iterator[RecordBatch]:
    """Yield batches of `sizes` records; the last may be short. Read and drop any other records."""
    parts: list[RecordBatch] = []
    missing_count = next(sizes, 0)
    for chunk in chunks:
        start, length = 0, len(chunk)
        while 0 < missing_count <= length - start:
            part = chunk[start : start + missing_count]
            batch = RecordBatch.join([*parts, part]) if parts else part
            start, parts, missing_count = start + missing_count, [], next(sizes, 0)
            yield batch
        if missing_count and start < length:
            parts.append(chunk[start:])
            missing_count -= length - start
    if parts:
        yield RecordBatch.join(parts)
