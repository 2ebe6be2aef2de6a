"""The pipeline that every mode of Dataset shares: choose records, fetch, parse, transform."""

import contextlib
import dataclasses
import functools
import itertools
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

import numpy as np

from tfcore._codec.frames import Permutation, RecordBatch
from tfcore._parallel import PREFETCH_BYTES, Executor, get_default_thread_count
from tfcore.errors import DecodeError
from tfcore.records._batch_tasks import BatchRequest, BatchRunner, Fetch
from tfcore.records._dataset_source import DatasetSource
from tfcore.records._reader import OnDamage
from tfcore.records._sampling import (
    Segment,
    StepPlan,
    assign_round_robin,
    make_permutation,
    slice_segments,
    split_evenly,
)
from tfcore.records._streaming import RecordStream, StreamCursor, rebatch

__all__ = ["DEFAULT_CYCLE_LENGTH", "Pipeline", "Position", "Transform"]

type Transform = Callable[[Any, np.random.Generator], Any]

DEFAULT_CYCLE_LENGTH = 64
_PREFETCH_BYTES_PER_THREAD = 16 << 20
_METADATA_CHECK_INTERVAL_NS = 10**8  # how often an indexed file is checked for changes
_SKIPPED = object()  # the result for a record that a parser of single examples omits


@dataclasses.dataclass
class Position:
    """The position of an iterator within an epoch."""

    epoch: int = 0
    batches: int = 0  # delivered since `start_record`
    start_record: int = 0  # with `shuffle=True`, the records that a loaded state had consumed
    cursor: StreamCursor = dataclasses.field(default_factory=StreamCursor)
    cycle_length: int | None = None  # from a loaded state
    worker: tuple[int, int] = (0, 1)  # the index and count of DataLoader workers
    stream: RecordStream | None = None  # while it is being read, this supersedes `cursor`


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Pipeline:
    """The validated arguments of a Dataset. It has no position, so iterators can share it."""

    source: DatasetSource
    parse: Callable[[RecordBatch], Any]
    transform: Transform | None
    batch_size: int
    drop_remainder: bool
    is_global_shuffle: bool
    window: int
    cycle_length: int | None
    seed: int
    shard: tuple[int, int]
    is_balanced: bool
    threads: int | None
    prefetch_bytes: int | None
    on_damage: OnDamage | None
    max_bytes: int

    def __post_init__(self) -> None:
        if self.is_balanced:
            self.source.count_records(keeps_offsets=True)
            self.make_step_plan()

    @functools.cached_property
    def record_count(self) -> int:
        """The number of records in all shards. They are counted if necessary."""
        return self.source.count_records()

    def make_step_plan(self, start_record: int = 0) -> StepPlan:
        """Return the steps of balanced shards."""
        return StepPlan(
            self.record_count, self.shard[1], self.batch_size, self.drop_remainder, start_record
        )

    def count_batches(self) -> int:
        """Return the number of batches in this shard's epoch."""
        if self.is_balanced:
            return self.make_step_plan().step_count
        record_count = sum(segment.count_records() for segment in self.get_segments())
        batch_count, remainder = divmod(record_count, self.batch_size)
        return batch_count + bool(remainder and not self.drop_remainder)

    def get_segments(self, worker: tuple[int, int] = (0, 1)) -> list[Segment]:
        """Return the records that one worker of this shard streams in every epoch."""
        if not self.is_balanced:
            return assign_round_robin(self.source.segments, *self.shard)
        (worker_index, worker_count), plan = worker, self.make_step_plan()
        positions = split_evenly(0, self.record_count, *self.shard)
        sizes = [
            plan.count_records(range(index, plan.step_count, worker_count), self.shard[0])
            for index in range(worker_index + 1)
        ]
        stop = None if worker_index == worker_count - 1 else sum(sizes)
        return slice_segments(self.source.segments, positions[sum(sizes[:-1]) : stop])

    def get_cycle_length(self, position: Position) -> int:
        """Return the maximum number of files that are interleaved in the epoch of `position`."""
        return position.cycle_length or self.cycle_length or DEFAULT_CYCLE_LENGTH

    def count_streamed_records(self, position: Position) -> int:
        """Return the size of the delivered batches. An unbalanced last batch counts as full."""
        if not self.is_balanced:
            return position.batches * self.batch_size
        plan = self.make_step_plan()
        return plan.count_records(_get_steps(plan, position)[: position.batches], self.shard[0])

    def get_cursor(self, position: Position) -> StreamCursor:
        """Return the point from which the stream of `position` can restart."""
        if (stream := position.stream) is None:
            return position.cursor
        return stream.get_cursor(self.count_streamed_records(position))

    def iter_batches(self, position: Position) -> Generator[Any]:
        """Yield the batches that follow `position`, and advance it."""
        threads = self.threads or max(get_default_thread_count() // position.worker[1], 1)
        if self.source.begin_read():
            threads = 1  # A thread that is blocked on a pipe could not be stopped.
        executor = Executor(threads)
        prefetch_bytes = self.prefetch_bytes or max(
            PREFETCH_BYTES, threads * _PREFETCH_BYTES_PER_THREAD
        )
        if self.is_global_shuffle:
            requests, fetch = self._choose_from_permutation(position)
        else:
            requests, fetch = self._choose_from_stream(position, executor, threads), _get_records
        process = functools.partial(self._process_batch, position.epoch)
        runner = BatchRunner(fetch, process, self.on_damage, prefetch_bytes)
        try:
            with (
                contextlib.closing(requests),
                contextlib.closing(runner.run(requests, executor, threads)) as batches,
            ):
                for batch in batches:
                    position.batches += 1
                    if batch is not _SKIPPED:
                        yield batch
        finally:
            position.cursor, position.stream = self.get_cursor(position), None

    def _choose_from_permutation(self, position: Position) -> tuple[Generator[BatchRequest], Fetch]:
        assert self.source.sequence is not None
        plan, frame_size = (
            self.make_step_plan(position.start_record),
            self.source.sequence._get_mean_frame_size(),
        )
        steps = _get_steps(plan, position)[position.batches :]
        ranges = map(plan.get_positions, steps, itertools.repeat(self.shard[0]))
        requests = (BatchRequest(r.start, r, len(r) * frame_size) for r in ranges)
        permutation = make_permutation(self.record_count, self.seed, position.epoch)
        return requests, functools.partial(self._fetch_permuted, permutation, time.monotonic_ns())

    def _fetch_permuted(
        self, permutation: Permutation, start_time: int, requests: list[BatchRequest]
    ) -> Iterator[tuple[RecordBatch, Iterable[DecodeError]]]:
        sequence = self.source.sequence
        assert sequence is not None
        positions = sequence._get_positions(permutation.apply([r.records for r in requests]))
        now, start = time.monotonic_ns(), 0
        check_time = now - (now - start_time) % _METADATA_CHECK_INTERVAL_NS
        for request in requests:
            stop = start + len(request.records)
            yield sequence._index.read_batch(positions[start:stop], check_time)
            start = stop

    def _choose_from_stream(
        self, position: Position, executor: Executor, threads: int
    ) -> Generator[BatchRequest]:
        steps: Iterable[int] = itertools.count(position.batches)
        sizes: Iterator[int] = itertools.repeat(self.batch_size)
        last_step = None
        if self.is_balanced:
            plan = self.make_step_plan()
            last_step = plan.step_count - 1
            steps = _get_steps(plan, position)[position.batches :]
            sizes = (len(plan.get_positions(step, self.shard[0])) for step in steps)
        # Worker 0 adds no entropy, so that a single worker yields the order of the dataset itself.
        entropy = [position.epoch, self.shard[0], self.seed, *filter(None, position.worker[:1])]
        start, start_batches = self.count_streamed_records(position), position.batches
        position.stream = stream = RecordStream(
            self.get_segments(position.worker),
            self.window,
            self.get_cycle_length(position),
            entropy,
            position.cursor,
            start,
        )
        chunks = stream.read_chunks(executor, threads, self.max_bytes, self.on_damage)
        with contextlib.closing(chunks):
            for batch, step in zip(rebatch(chunks, sizes), steps, strict=False):
                # Before the last step, only the batch that it borrows from can be short.
                full_count = position.batches - start_batches - (step == last_step)
                stream.delivered_records = start + max(full_count, 0) * self.batch_size
                if len(batch) == self.batch_size or not self.drop_remainder:
                    yield BatchRequest(step, batch, batch.nbytes)

    def _process_batch(self, epoch: int, key: int, records: RecordBatch) -> Any:
        if (batch := self.parse(records)) is None:
            return _SKIPPED
        if self.transform is None:
            return batch
        spawn_key = (epoch, key) if self.is_global_shuffle else (epoch, self.shard[0], key)
        seed = np.random.SeedSequence(self.seed, spawn_key=spawn_key)
        return self.transform(batch, np.random.Generator(np.random.PCG64(seed)))


def _get_steps(plan: StepPlan, position: Position) -> range:
    return range(position.worker[0], plan.step_count, position.worker[1])


def _get_records(
    requests: list[BatchRequest],
) -> Iterator[tuple[RecordBatch, Iterable[DecodeError]]]:
    return ((request.records, ()) for request in requests)
