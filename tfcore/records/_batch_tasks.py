"""Fetches, parses and transforms batches on the thread pool, and yields the results in order."""

import contextlib
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tfcore._codec.frames import RecordBatch
from tfcore._parallel import Executor, map_ordered
from tfcore.errors import DecodeError
from tfcore.ragged import Ragged
from tfcore.records._reader import OnDamage

__all__ = ["BatchRequest", "BatchRunner", "Fetch"]

# Submitting a task costs tens of microseconds, so consecutive small batches share one.
_TASK_SECONDS, _TASK_BYTES, _MAX_TASK_BATCHES = 0.004, 4 << 20, 64
_MAX_UNMEASURED_TASKS = 4  # that may be pending before the size of a result is known


class BatchRequest(NamedTuple):
    """One batch that has been chosen."""

    key: int  # seeds the batch's random generator
    records: Any  # what `Fetch` accepts
    size: int  # of the serialized records; may be an estimate


# Yields the records of each request, with the errors of the corrupt ones.
type Fetch = Callable[[list[BatchRequest]], Iterator[tuple[RecordBatch, Iterable[DecodeError]]]]


class _TaskError(NamedTuple):
    """An exception to raise, or corruption to report, at its position among the results."""

    error: BaseException
    is_fatal: bool


class BatchRunner:
    """Computes `process(key, records)` for each batch, within `prefetch_bytes` of pending work."""

    def __init__(
        self,
        fetch: Fetch,
        process: Callable[[int, RecordBatch], Any],
        on_damage: OnDamage | None,
        prefetch_bytes: int,
    ) -> None:
        self._fetch, self._process, self._on_damage = fetch, process, on_damage
        self._prefetch_bytes = prefetch_bytes
        # Both adapt to earlier tasks, since padding, defaults, decoding and `transform` can make a
        # result far larger than its records.
        self._batches_per_task = 1
        self._result_bytes: int | None = None

    def run(
        self, requests: Iterator[BatchRequest], executor: Executor, threads: int
    ) -> Generator[Any]:
        """Yield each batch's result. With one thread, nothing is read in advance."""
        tasks = map_ordered(
            self._run_task,
            self._group_requests(requests) if threads > 1 else ([request] for request in requests),
            concurrency=threads,
            get_size=self._estimate_task_bytes,
            max_bytes=self._prefetch_bytes,
            executor=executor,
        )
        with contextlib.closing(tasks):
            for results in tasks:
                while results:
                    if type(results[0]) is not _TaskError:
                        yield results.popleft()
                    elif results[0].is_fatal or self._on_damage is None:
                        raise results.popleft().error
                    else:
                        self._on_damage(results.popleft().error)

    def _group_requests(self, requests: Iterator[BatchRequest]) -> Iterator[list[BatchRequest]]:
        group: list[BatchRequest] = []
        size, max_size = 0, min(_TASK_BYTES, self._prefetch_bytes // 4)
        try:
            for request in requests:
                group.append(request)
                size += max(request.size, self._result_bytes or 0)
                if len(group) >= self._batches_per_task or size >= max_size:
                    yield group
                    group, size = [], 0
        except Exception:
            if group:
                yield group
            raise
        if group:
            yield group

    def _estimate_task_bytes(self, group: list[BatchRequest]) -> int:
        size = sum([request.size for request in group])
        if self._result_bytes is None:
            size = max(size, self._prefetch_bytes // _MAX_UNMEASURED_TASKS)
        else:
            size += len(group) * self._result_bytes
        # However large batches are, one is prepared while the loop uses another.
        return min(size, self._prefetch_bytes - 1)

    def _run_task(self, group: list[BatchRequest]) -> deque[Any]:
        results: deque[Any] = deque()
        start_time = time.perf_counter()
        try:
            for request, (records, errors) in zip(group, self._fetch(group), strict=True):
                for error in errors:
                    results.append(_TaskError(error, is_fatal=False))
                    if self._on_damage is None:
                        return results
                results.append(self._process(request.key, records.drop_placeholders()))
        except BaseException as error:
            results.append(_TaskError(error, is_fatal=True))
            return results
        batch_seconds = (time.perf_counter() - start_time) / len(group)
        self._batches_per_task = int(
            _TASK_SECONDS / max(batch_seconds, _TASK_SECONDS / _MAX_TASK_BATCHES)
        )
        self._result_bytes = max(_count_bytes(results[-1]), (self._result_bytes or 0) // 2)
        return results


def _count_bytes(value: Any, depth: int = 8) -> int:
    """Return the size of a result's arrays. String columns are counted with their records."""
    if type(value) is np.ndarray and value.dtype.kind != "O":
        return value.nbytes
    if isinstance(value, dict):
        items: Iterable[Any] = value.values()
    elif isinstance(value, (list, tuple, Ragged)):
        items = value
    elif isinstance(value, np.ndarray) and value.dtype.kind == "O":
        items = value.flat
    else:
        size = len(value) if isinstance(value, bytes) else getattr(value, "nbytes", 0)
        return size if type(size) is int else 0
    return sum([_count_bytes(item, depth - 1) for item in items]) if depth else 0
