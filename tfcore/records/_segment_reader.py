"""Reads one segment of a Dataset in chunks, from its start or from a saved cursor."""

import contextlib
import time
from collections.abc import Callable, Generator, Iterable
from typing import NamedTuple

import numpy as np

from tfcore._codec.frames import RecordBatch, scan_block, scan_separately
from tfcore._io import File, Input, SizeSnapshot
from tfcore._parallel import Executor, map_ordered
from tfcore.errors import DecodeError
from tfcore.records._file_index import check_record_count
from tfcore.records._random_access import RecordSequence
from tfcore.records._reader import read_batches
from tfcore.records._sampling import Segment

__all__ = ["FINISHED", "ChunkOrError", "ReadOptions", "SegmentCursor", "SegmentReader"]

type ChunkOrError = RecordBatch | DecodeError  # an error reports corruption that was skipped

_SEPARATE_BUFFER_MIN_BYTES = 32 << 10  # the mean record size
_MIN_BLOCK_BYTES = 2 << 20
_MAX_BLOCK_BYTES = 16 << 20
_MIN_BLOCK_RECORDS = 16  # on average, half a record is read twice at each block boundary


class SegmentCursor(NamedTuple):
    """The number of records consumed from a segment, and where to seek to continue."""

    consumed: int = 0
    offset: int = 0  # the end of the last consumed frame, or 0 to read from the start
    record_index: int = 0  # of the frame at `offset`


FINISHED = SegmentCursor(-1)


class ReadOptions(NamedTuple):
    """The settings that the readers of one iteration share."""

    max_bytes: int
    skips_corruption: bool
    size_snapshot: SizeSnapshot
    chunk_size: int
    executor: Executor
    concurrency: int  # the number of threads that may read one file
    is_shuffled: bool = False


class SegmentReader:
    """The chunks of one segment. The file is opened by the first `next(reader.chunks)`.

    `file` replaces the segment's own file, so that a prefetching proxy can be passed.
    """

    def __init__(
        self, segment: Segment, cursor: SegmentCursor, file: File | None, options: ReadOptions
    ) -> None:
        self._segment, self._options = segment, options
        self._first = segment.start + cursor.consumed * segment.step
        self.can_seek = False  # whether frame offsets are offsets in a seekable file
        self.is_parallel = False  # whether `chunks` prefetches on the pool by itself
        self.chunks: Generator[ChunkOrError]
        if isinstance(segment.origin, RecordSequence):
            self.is_parallel = options.concurrency > 1
            self.chunks = self._read_sequence(segment.origin)
        else:
            self.chunks = self._read_file(
                file or segment.origin, self.get_seek_target(segment, cursor)
            )

    @staticmethod
    def get_seek_target(segment: Segment, cursor: SegmentCursor) -> SegmentCursor:
        """Return `cursor`, with an offset from the file's index if it has none."""
        if cursor.offset or segment.file_index is None or cursor == FINISHED:
            return cursor
        index = min(segment.start + cursor.consumed * segment.step, len(segment.file_index.ends))
        return SegmentCursor(cursor.consumed, segment.file_index.get_offset(index), index)

    def _read_sequence(self, sequence: RecordSequence) -> Generator[ChunkOrError]:
        def read_chunk(indices: range) -> tuple[RecordBatch, list[DecodeError]]:
            positions = sequence._get_positions(
                np.arange(indices.start, indices.stop, indices.step)
            )
            return sequence._index.read_batch(positions, time.monotonic_ns())

        indices = range(self._first, self._segment.stop or 0, self._segment.step)
        length = sequence._get_records_per_read()
        parts = (indices[start : start + length] for start in range(0, len(indices), length))
        size = length * sequence._get_mean_frame_size()
        with contextlib.closing(self._map_in_order(read_chunk, parts, size)) as results:
            for chunk, errors in results:
                if errors and not self._options.skips_corruption:
                    yield chunk[: [*map(chunk.get_frame, range(len(chunk)))].index(None)]
                    raise errors[0]
                yield from errors
                yield chunk

    def _read_file(self, file: File, cursor: SegmentCursor) -> Generator[ChunkOrError]:
        _, _, stop, step, record_count, file_index = self._segment
        previous_end = self._first - step + 1  # the position after the last consumed record
        position = cursor.record_index if stop is not None else previous_end if cursor.offset else 0
        has_corruption, end_index = False, cursor.record_index

        def select_records(chunk: RecordBatch) -> RecordBatch:
            nonlocal position
            low = max(self._first - position, (self._first - position) % step)
            high = None if stop is None else max(stop - position, 0)
            position += len(chunk)
            return chunk[low:high:step].compact()

        with contextlib.closing(self._scan_file(file, cursor)) as items:
            for item in items:
                if isinstance(item, DecodeError):
                    has_corruption = True
                    was_reported = file_index and file_index.is_corrupt(position)
                    if position >= previous_end and not was_reported:
                        yield item
                    continue
                if stop is None or record_count is None:
                    end_index = _get_end(item)[0]
                    yield select_records(item)
                    continue
                if has_corruption and (frame := item.get_frame(0)) and frame[0] > position:
                    yield select_records(RecordBatch.make_placeholders(frame[0] - position))
                yield select_records(item)
                if position > record_count:
                    actual = position + sum(len(x) for x in items if isinstance(x, RecordBatch))
                    check_record_count(file.name, record_count, actual)
                if stop <= position and stop < record_count:
                    return
        if stop is not None and record_count is not None:
            if has_corruption:  # A corrupt range may have contained any number of records.
                yield select_records(RecordBatch.make_placeholders(record_count - position))
            check_record_count(file.name, record_count, position)
        elif record_count is not None and not has_corruption:
            check_record_count(file.name, record_count, end_index)

    def _scan_file(self, file: File, cursor: SegmentCursor) -> Generator[ChunkOrError]:
        """Yield every record from `cursor` on. Large local files are read by several threads."""
        _, offset, record_index = cursor
        with file.open() as opened:
            opened = opened.limit_to_snapshot(self._options.size_snapshot)
            with contextlib.closing(
                self._scan_serially(file, opened, offset, record_index)
            ) as items:
                for item in items:
                    if isinstance(item, RecordBatch) and (chunks := self._scan_rest(opened, item)):
                        break
                    yield item
                else:
                    return
            record_index, offset = _get_end(item)
            yield item
            del item
            with contextlib.closing(chunks):
                for chunk in chunks:
                    chunk.shift_indices(record_index)
                    record_index, offset = _get_end(chunk)
                    yield chunk
            if offset == opened.size:
                return
            # The serial scanner handles corruption and very long records.
            yield from self._scan_serially(file, opened, offset, record_index)

    def _scan_serially(
        self, file: File, opened: Input, offset: int, record_index: int
    ) -> Generator[ChunkOrError]:
        errors: list[DecodeError] = []
        chunks = read_batches(
            opened,
            self._options.max_bytes,
            errors.append if self._options.skips_corruption else None,
            {},
            offset=offset,
            record_index=record_index,
            chunk_size=self._options.chunk_size,
        )
        with contextlib.closing(chunks):
            for chunk in chunks:
                self.can_seek = file.is_rereadable and not (
                    chunks.compression or opened.size is None
                )
                yield from errors
                errors.clear()
                yield chunk
        yield from errors

    def _scan_rest(self, opened: Input, chunk: RecordBatch) -> Generator[RecordBatch] | None:
        """Return a faster reader of the valid records that follow `chunk`, if there is one."""
        if opened.descriptor is None or not self.can_seek:
            return None
        record_size, offset = chunk.nbytes // len(chunk), _get_end(chunk)[1]
        block_size = max(_MIN_BLOCK_RECORDS * record_size, _MIN_BLOCK_BYTES)
        max_block_size = min(_MAX_BLOCK_BYTES, ((opened.size or 0) - offset) // 2)
        if self._options.concurrency > 1 and block_size <= max_block_size:
            self.is_parallel = True  # Set now, so that a prefetch task does not start the blocks.
            return self._scan_blocks(opened, offset, block_size)
        if self._options.is_shuffled and record_size >= _SEPARATE_BUFFER_MIN_BYTES:
            return self._scan_separately(opened, offset)
        return None

    def _scan_separately(self, opened: Input, offset: int) -> Generator[RecordBatch]:
        """Yield records in buffers of their own, which a shuffled batch can keep without a copy."""
        descriptor, size, max_bytes = opened.descriptor, opened.size or 0, self._options.max_bytes
        assert descriptor is not None
        while chunk := scan_separately(
            descriptor, opened.name, offset, offset + self._options.chunk_size, size, max_bytes
        ):
            offset = _get_end(chunk)[1]
            yield chunk

    def _scan_blocks(self, opened: Input, offset: int, block_size: int) -> Generator[RecordBatch]:
        """Yield consecutive valid records from `offset`, reading fixed blocks in parallel.

        Each thread takes the first valid header in its block for a record boundary. A record can
        contain other records, so a block is read again unless it continues the previous one.
        """
        descriptor, size, max_bytes = opened.descriptor, opened.size, self._options.max_bytes
        assert descriptor is not None
        assert size is not None

        def read_block(start: int, stop: int, max_overhang: int) -> RecordBatch:
            return scan_block(descriptor, opened.name, start, stop, max_overhang, max_bytes)

        def starts_at_offset(chunk: RecordBatch) -> bool:
            return bool(chunk and (frame := chunk.get_frame(0)) and frame[1] == offset)

        starts = range(offset, size, block_size)
        blocks = self._map_in_order(
            lambda start: read_block(start, start + block_size, block_size // 8), starts, block_size
        )
        with contextlib.closing(blocks):
            for start, chunk in zip(starts, blocks, strict=True):
                while offset < min(start + block_size, size):
                    if not starts_at_offset(chunk):
                        chunk = read_block(offset, start + block_size, _MAX_BLOCK_BYTES).compact()
                        if not starts_at_offset(chunk):
                            return
                    offset = _get_end(chunk)[1]
                    yield chunk

    def _map_in_order[T, R](
        self, function: Callable[[T], R], items: Iterable[T], item_size: int
    ) -> Generator[R]:
        return map_ordered(
            function,
            items,
            concurrency=self._options.concurrency,
            get_size=lambda item: item_size,
            executor=self._options.executor,
        )


def _get_end(chunk: RecordBatch) -> tuple[int, int]:
    """Return the record index and the offset that follow the last record of `chunk`."""
    frame = chunk.get_frame(len(chunk) - 1)
    assert frame is not None
    return frame[0] + 1, frame[2]
