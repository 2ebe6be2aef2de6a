"""The iterators of a Dataset, and which of them `Dataset.state_dict` describes."""

import dataclasses
import gc
import os
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tfcore.records._dataset_state import decode_state, describe_order, encode_state
from tfcore.records._pipeline import Pipeline, Position

__all__ = ["DatasetIterator", "IteratorTracker"]


class _Iteration:
    """The position of one iteration, which outlives its iterator."""

    def __init__(self, pipeline: Pipeline, position: Position) -> None:
        self.pipeline, self.position = pipeline, position
        self._order: dict[str, Any] | None = None

    def get_state(self) -> dict[str, Any]:
        if self._order is None:  # It needs the files' sizes, so it is computed only once.
            self._order = describe_order(self.pipeline, self.position.worker)
        return encode_state(self.pipeline, self.position, self._order)

    def copy_position(self) -> Position:
        cursor = self.pipeline.get_cursor(self.position)
        return dataclasses.replace(self.position, cursor=cursor, stream=None)


class DatasetIterator(Iterator[Any]):
    """One pass over a dataset. Dropping or closing it stops its tasks and closes its files."""

    def __init__(self, iteration: _Iteration, convert: Callable[[Any], Any] | None) -> None:
        self._iteration, self._convert = iteration, convert
        self._batches = iteration.pipeline.iter_batches(iteration.position)
        self._pid, self._is_finished = os.getpid(), False
        self._on_finish: Callable[[], object] = lambda: None

    def __next__(self) -> Any:
        if self._pid != os.getpid() and not self._is_finished:
            # A forked child has none of the parent's tasks, so it resumes from the position.
            self._batches.close()
            self._batches = self._iteration.pipeline.iter_batches(self._iteration.position)
            self._pid = os.getpid()
        try:
            batch = next(self._batches)
            return batch if self._convert is None else self._convert(batch)
        except BaseException:
            if not self._batches.gi_running:  # type: ignore[attr-defined]
                self.close()
            raise

    def state_dict(self) -> dict[str, Any]:
        """Return this iterator's position, for the dataset's `load_state_dict`."""
        return self._iteration.get_state()

    def close(self) -> None:
        """End the iteration."""
        self._is_finished = True
        self._on_finish()
        self._batches.close()


class IteratorTracker:
    """Starts the iterations of one dataset, and tracks its epoch and its current position."""

    def __init__(self, pipeline: Pipeline, start: Position) -> None:
        self.pipeline, self.start = pipeline, start  # `start` is where the next iterator begins
        self._unfinished: dict[weakref.ref[DatasetIterator], _Iteration] = {}
        self._finished: deque[weakref.ref[DatasetIterator]] = deque()
        self._last: _Iteration | None = None

    def make_iterator(self, convert: Callable[[Any], Any] | None = None) -> DatasetIterator:
        """Return an iterator from `start`, which then moves to the beginning of the epoch."""
        self._collect_finished()
        position, self.start = self.start, self.make_epoch_start()
        iterator = DatasetIterator(iteration := _Iteration(self.pipeline, position), convert)
        # The callback is a built-in method, so no KeyboardInterrupt can be raised and lost in it.
        reference = weakref.ref(iterator, append := self._finished.append)
        iterator._on_finish = lambda: append(reference)
        self._unfinished[reference] = iteration
        return iterator

    def make_epoch_start(self) -> Position:
        """Return the beginning of the current epoch."""
        start = self.start
        return Position(start.epoch, cycle_length=start.cycle_length, worker=start.worker)

    def restart_at(self, start: Position) -> None:
        """Set where the next iterator begins, and supersede the existing ones."""
        self.start, self._unfinished, self._last = start, {}, None

    def set_epoch(self, epoch: int) -> None:
        """Select `epoch`. An unused loaded state of that epoch is kept."""
        start = self.start
        self.restart_at(start if epoch == start.epoch else Position(epoch, worker=start.worker))

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Make the next iterator resume from `state`."""
        self.restart_at(decode_state(self.pipeline, state, self.start.worker))

    def get_state(self) -> dict[str, Any]:
        """Return the state of the unfinished iterator, or else of the last one that ended."""
        self._collect_finished()
        if len(self._unfinished) > 1:
            gc.collect()  # An iterator may have been dropped inside a reference cycle.
            self._collect_finished()
        if (count := len(self._unfinished)) > 1:
            raise RuntimeError(
                f"state_dict() is ambiguous, because the dataset has {count} unfinished iterators; "
                "call state_dict() on one of them, or close() the others"
            )
        return (self._get_current() or _Iteration(self.pipeline, self.start)).get_state()

    def __reduce__(self) -> tuple[Any, ...]:
        self._collect_finished()
        current = self._get_current()
        last = current and _Iteration(self.pipeline, current.copy_position())
        return IteratorTracker, (self.pipeline, dataclasses.replace(self.start)), {"_last": last}

    def _get_current(self) -> _Iteration | None:
        return next(iter(self._unfinished.copy().values()), self._last)

    def _collect_finished(self) -> None:
        while True:
            try:
                reference = self._finished.popleft()
            except IndexError:
                return
            self._last = self._unfinished.pop(reference, self._last)
