"""The arithmetic of shards and steps. It depends only on record counts, never on threads."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from tfcore._codec.frames import Permutation
from tfcore._io import File
from tfcore._io.paths import LocalPath
from tfcore.errors import InvalidArgumentError
from tfcore.records._file_index import FileIndex
from tfcore.records._random_access import RecordSequence

__all__ = [
    "Segment",
    "StepPlan",
    "assign_round_robin",
    "make_permutation",
    "slice_segments",
    "split_evenly",
]

_EMPTY_GZIP_BYTES = 20


class Segment(NamedTuple):
    """Records `start:stop:step` of a file, or of a sequence of scattered records.

    If `stop` is None, the positions count only valid records, up to the end of the file. Otherwise
    a corrupt record keeps its position, and the file must have `record_count` positions.
    """

    origin: File | RecordSequence
    start: int = 0
    stop: int | None = None
    step: int = 1
    record_count: int | None = None
    file_index: FileIndex | None = None  # allows seeking to `start`

    def count_records(self) -> int:
        """Return the number of positions. `stop` or `record_count` must be known."""
        stop = self.record_count if self.stop is None else self.stop
        assert stop is not None
        return len(range(self.start, stop, self.step))


def assign_round_robin(segments: Sequence[Segment], index: int, count: int) -> list[Segment]:
    """Return shard `index` of `count`, without counting records.

    Empty local files are assigned separately, so that no shard gets only those.
    """
    groups: tuple[list[Segment], list[Segment]] = [], []
    for segment in segments:
        file = segment.origin
        is_empty = (
            count > 1 and isinstance(file, LocalPath) and file.get_size() <= _EMPTY_GZIP_BYTES
        )
        groups[is_empty].append(segment)
    return [segment for group in groups for segment in _assign_group(group, index, count)]


def _assign_group(segments: list[Segment], index: int, count: int) -> list[Segment]:
    """Assign complete segments, and split each remaining one by record among some shards."""
    split_count = len(segments) % count
    unsplit_count = len(segments) - split_count
    assigned = segments[index:unsplit_count:count]
    if split_count:
        first_record, split_index = divmod(index, split_count)
        segment = segments[unsplit_count + split_index]
        stride = len(range(split_index, count, split_count))
        assigned.append(segment._replace(start=segment.start + first_record, step=stride))
    return assigned


def slice_segments(segments: Sequence[Segment], positions: range) -> list[Segment]:
    """Return the contiguous `positions` of the concatenation of counted `segments`."""
    selected, offset = [], 0
    for segment in segments:
        length = segment.count_records()
        low, high = max(positions.start - offset, 0), min(positions.stop - offset, length)
        # Empty files are kept, because the file order of a shuffle depends on their number.
        if low < high or (not length and positions.start <= offset <= positions.stop):
            selected.append(segment._replace(start=segment.start + low, stop=segment.start + high))
        offset += length
    return selected


def split_evenly(start: int, stop: int, index: int, count: int) -> range:
    """Return part `index` of `count` contiguous parts. The first parts are longer by one."""
    length, longer_count = divmod(stop - start, count)
    start += index * length + min(index, longer_count)
    return range(start, start + length + (index < longer_count))


def make_permutation(record_count: int, seed: int, epoch: int) -> Permutation:
    """Return the order of an epoch with `shuffle=True`."""
    return Permutation(record_count, hashlib.sha512(f"{seed},{epoch}".encode()).digest())


class StepPlan:
    """Divides the positions from `start` to `record_count` into steps of one batch for each shard.

    Raises:
        InvalidArgumentError: Some shard would get an empty batch.
    """

    def __init__(
        self,
        record_count: int,
        shard_count: int,
        batch_size: int,
        drop_remainder: bool,
        start: int = 0,
    ) -> None:
        self._shard_count, self._batch_size, self._start = shard_count, batch_size, start
        self._step_size = shard_count * batch_size
        self.step_count, remainder = divmod(record_count - start, self._step_size)
        self._stop = record_count - remainder if drop_remainder else record_count
        self.step_count += bool(remainder and not drop_remainder)
        if self._stop - start < self.step_count * shard_count:
            raise InvalidArgumentError(
                f"cannot divide {record_count - start} {'remaining ' if start else ''}records "
                f"among {shard_count} shards in equal numbers of non-empty batches with "
                f"batch_size={batch_size}; pass drop_remainder=True to drop the last {remainder}"
            )

    def get_step_start(self, step: int) -> int:
        """Return the number of positions that all shards consume before `step`."""
        if step >= self.step_count:
            return self._stop
        # A last step of fewer records than shards borrows from the previous step.
        return min(self._start + step * self._step_size, self._stop - self._shard_count)

    def get_positions(self, step: int, shard_index: int) -> range:
        """Return the positions of one shard's batch."""
        if step < self.step_count - 2:
            start = self._start + step * self._step_size + shard_index * self._batch_size
            return range(start, start + self._batch_size)
        start, stop = self.get_step_start(step), self.get_step_start(step + 1)
        return split_evenly(start, stop, shard_index, self._shard_count)

    def count_records(self, steps: range, shard_index: int) -> int:
        """Return the total size of one shard's batches in `steps`."""
        last_sizes = [len(self.get_positions(step, shard_index)) for step in steps[-2:]]
        return len(steps[:-2]) * self._batch_size + sum(last_sizes)
