"""The thread pool for prefetching, parsing, checkpoint reads, compression and remote requests.

An `Executor` is a task queue with a concurrency limit. All executors borrow their threads from one
cache, which starts them on demand and ends them when they are idle.

`concurrent.futures` is not used because it rejects tasks after the main thread has exited, and
because a `KeyboardInterrupt` inside `threading.Condition` or `Thread.start` can leave a lock held.
Here the submitting thread holds no lock: each change to shared state is one atomic call on a
built-in container, and any prefix of those changes leaves the pool usable.
"""

import _thread
import contextlib
import contextvars
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any

__all__ = [
    "MAX_CONCURRENT_REQUESTS",
    "PREFETCH_BYTES",
    "Executor",
    "Task",
    "cancel_and_wait",
    "get_default_thread_count",
    "map_ordered",
    "run_all",
    "submit",
    "submit_request",
]

MAX_CONCURRENT_REQUESTS = 64
PREFETCH_BYTES = 64 << 20

_IDLE_TIMEOUT_SECONDS = 0.2
# A thread outside the pool runs a task itself if no worker has started it within this time.
_START_TIMEOUT_SECONDS = 1.0


def get_default_thread_count() -> int:
    """Return the default concurrency of CPU-bound work: the CPUs that this process may use."""
    return os.process_cpu_count() or 1


class _Mailbox:
    """Passes one job to one idle thread. Only the first `offer` succeeds; None ends the thread."""

    def __init__(self, exit_lock: _thread.LockType) -> None:
        self.exit_lock = exit_lock
        self._slot: dict[None, Callable[[], None] | None] = {}
        self._wake_lock = threading.Lock()
        self._wake_lock.acquire()

    def offer(self, job: Callable[[], None] | None) -> bool:
        if self._slot.setdefault(None, job) is not job:
            return False
        self._wake_lock.release()
        return True

    def receive(self) -> Callable[[], None] | None:
        self._wake_lock.acquire(timeout=_IDLE_TIMEOUT_SECONDS)
        return self._slot.setdefault(None, None)


class _ThreadCache:
    """The daemon threads of one process. A forked child gets a new instance."""

    def __init__(self) -> None:
        self.thread_ids: set[int] = set()
        self._idle: dict[_Mailbox, None] = {}

    def start_job(self, job: Callable[[], None]) -> None:
        """Run `job` on the most recently idle thread, or on a new one."""
        while mailbox := self._pop_idle():
            if mailbox.offer(job):
                return
        _thread.start_new_thread(self._run_jobs, ([job],))

    def stop_idle_threads(self) -> None:
        """End the idle threads, so that `os.fork` does not warn about them."""
        while mailbox := self._pop_idle():
            mailbox.offer(None)
            mailbox.exit_lock.acquire(timeout=_START_TIMEOUT_SECONDS)

    def _pop_idle(self) -> _Mailbox | None:
        try:
            return self._idle.popitem()[0]
        except KeyError:
            return None

    def _run_jobs(self, first_job: list[Callable[[], None]]) -> None:
        job: Callable[[], None] | None = first_job.pop()
        self.thread_ids.add(threading.get_ident())
        with (exit_lock := threading.Lock()):
            while job is not None:
                job()
                mailbox = _Mailbox(exit_lock)
                self._idle[mailbox] = None
                job = mailbox.receive()
                self._idle.pop(mailbox, None)
            self.thread_ids.discard(threading.get_ident())


_threads = _ThreadCache()


def _reset_after_fork() -> None:
    global _threads
    _threads = _ThreadCache()


os.register_at_fork(before=lambda: _threads.stop_idle_threads(), after_in_child=_reset_after_fork)


class Task[T]:
    """One call, which runs at most once, in a copy of the submitter's `contextvars` context."""

    __slots__ = ("_call", "_done", "_done_lock", "_error", "_executor", "_owner", "_result")
    _result: T

    def __init__(self, executor: Executor, function: Callable[..., T], *args: Any) -> None:
        self._executor = executor
        self._call: tuple[Any, ...] = (contextvars.copy_context(), function, *args)
        # The thread that runs or cancels the task acquires it with `setdefault`.
        self._owner: dict[None, tuple[_ThreadCache, int]] = {}
        self._error: BaseException | None = None
        self._done = False
        self._done_lock = threading.Lock()
        self._done_lock.acquire()

    def done(self) -> bool:
        """Return whether the task has returned, raised or been cancelled."""
        return self._done

    def has_failed(self) -> bool:
        """Return whether the task has raised or been cancelled."""
        return self._error is not None

    def cancel(self) -> bool:
        """Prevent the task from running. Return False if it has already started."""
        if not self._try_acquire():
            return False
        self._error = RuntimeError("the task was cancelled before it started")
        self._finish()
        return True

    def wait(self) -> None:
        """Block until the task is done, or is known never to finish.

        A pool thread runs the task itself if it has not started, so tasks can wait for tasks.
        """
        if not self._owner:
            if threading.get_ident() not in _threads.thread_ids and self._executor.has_workers():
                self._wait_with_timeout()
            self._run()
        while not self._done and self._can_finish():
            self._wait_with_timeout()

    def result(self) -> T:
        """Wait for the task, and return its result or raise its exception.

        Raises:
            RuntimeError: The task was cancelled, or its thread was lost to `fork` or to
                interpreter finalization.
        """
        self.wait()
        if not self._done:
            raise RuntimeError(
                "the task cannot finish: it was interrupted, or its thread did not survive a fork "
                "or interpreter finalization"
            )
        if self._error is None:
            return self._result
        try:
            raise self._error
        finally:
            del self  # Break the cycle between the exception and this frame.

    def _try_acquire(self) -> bool:
        owner = (_threads, threading.get_ident())
        return self._owner.setdefault(None, owner) is owner

    def _can_finish(self) -> bool:
        threads, thread_id = self._owner[None]
        is_other_thread = threads is _threads and thread_id != threading.get_ident()
        return is_other_thread and not sys.is_finalizing()

    def _wait_with_timeout(self) -> None:
        if self._done_lock.acquire(timeout=_START_TIMEOUT_SECONDS):
            self._done_lock.release()

    def _run(self) -> None:
        if not self._try_acquire():
            return
        try:
            self._result = self._call[0].run(*self._call[1:])
        except BaseException as error:
            self._error = error
            # Ctrl-C must reach a caller that only waits, and never requests the result.
            if not isinstance(error, Exception) and self._owner[None][1] not in _threads.thread_ids:
                raise
        finally:
            self._finish()
            del self  # Break the cycle between the exception and this frame.

    def _finish(self) -> None:
        self._call, self._done = (), True
        self._done_lock.release()


class Executor:
    """Starts tasks in submission order on up to `max_workers` pool threads. Needs no shutdown.

    `max_workers=None` follows `get_default_thread_count()`. With 0, a task runs when it is awaited.
    """

    def __init__(self, max_workers: int | None = None) -> None:
        self._max_workers = max_workers
        self._reset()

    def submit[T](self, function: Callable[..., T], /, *args: Any) -> Task[T]:
        """Schedule `function(*args)`."""
        task = Task(self, function, *args)
        self.enqueue(task)
        return task

    def enqueue(self, task: Task[Any]) -> None:
        """Schedule a task that the caller has already stored, and so can cancel after Ctrl-C."""
        if self._threads is not _threads:
            self._reset()
        if self._max_workers == 0 or sys.is_finalizing():
            return
        self._queue.append(task)
        token = object()
        try:
            if self._acquire_slot(token):
                _threads.start_job(lambda: self._drain_queue(token))
        except BaseException as error:
            self._release_slot(token)
            # RuntimeError means that no thread can be started. `Task.wait` then runs the task.
            if not isinstance(error, RuntimeError):
                raise
            if not self._slots:
                self._queue.clear()

    def has_workers(self) -> bool:
        """Return whether a thread is taking tasks from the queue."""
        return bool(self._slots) and self._threads is _threads and not sys.is_finalizing()

    def _reset(self) -> None:
        self._queue: deque[Task[Any]] = deque()
        self._slots: dict[int, object] = {}  # The token of each active worker, by slot index.
        self._threads = _threads

    def _acquire_slot(self, token: object) -> bool:
        slot_count = self._max_workers or get_default_thread_count()
        for index in range(slot_count if len(self._slots) < slot_count else 0):
            if self._slots.setdefault(index, token) is token:
                return True
        return False

    def _release_slot(self, token: object) -> None:
        for index, owner in self._slots.copy().items():
            if owner is token:
                self._slots.pop(index, None)

    def _drain_queue(self, token: object) -> None:
        while True:
            with contextlib.suppress(IndexError):
                while True:
                    self._queue.popleft()._run()
            self._release_slot(token)
            # A task may have been enqueued while every slot was still taken.
            if not (self._queue and self._acquire_slot(token)):
                return


submit = Executor().submit
submit_request = Executor(MAX_CONCURRENT_REQUESTS).submit


def cancel_and_wait(tasks: Iterable[Task[Any]]) -> None:
    """Cancel the tasks that have not started, and wait for the others. Ignore their exceptions."""
    for task in [task for task in tasks if not task.cancel()]:
        task.wait()


def map_ordered[T, R](
    function: Callable[[T], R],
    items: Iterable[T],
    *,
    concurrency: int | None = None,
    get_size: Callable[[T], int] = lambda item: 0,
    max_bytes: int = PREFETCH_BYTES,
    executor: Executor | None = None,
) -> Generator[R]:
    """Yield `function(item)` for each item, in order, computing later results in advance.

    An exception from `function` or `items` is raised after the results that precede it. Closing the
    generator cancels the calls that have not started and waits for the others.

    Args:
        function: Called on pool threads, or on the calling thread if `concurrency` is 1.
        items: Iterated lazily, on the calling thread.
        concurrency: The maximum number of simultaneous calls. At most twice as many are pending.
            Defaults to the CPU count; pass `MAX_CONCURRENT_REQUESTS` for network requests.
        get_size: Returns the bytes that an item and its result occupy until the result is yielded.
        max_bytes: No item is taken while the pending ones total at least this size.
        executor: Runs the calls, so that several stages can share one concurrency limit.
    """
    concurrency = concurrency or get_default_thread_count()
    if concurrency == 1:
        yield from map(function, items)
        return
    executor, iterator = executor or Executor(concurrency), iter(items)
    pending: deque[tuple[Task[R], int]] = deque()
    pending_bytes, is_exhausted = 0, False
    errors: list[Exception] = []
    try:
        while True:
            for taken_count in range(2 * concurrency - len(pending)):
                if is_exhausted or (pending and pending_bytes >= max_bytes):
                    break
                # If `items` is slow, fill the queue gradually instead of delaying a ready result.
                if taken_count >= 2 and pending[0][0].done():
                    break
                try:
                    item = next(iterator)
                except StopIteration:
                    is_exhausted = True
                except Exception as error:
                    is_exhausted = True
                    errors.append(error)
                else:
                    pending.append((Task(executor, function, item), get_size(item)))
                    del item
                    pending_bytes += pending[-1][1]
                    executor.enqueue(pending[-1][0])
            if not pending:
                break
            pending[0][0].wait()
            pending_bytes -= pending[0][1]
            yield pending.popleft()[0].result()
        if errors:
            raise errors.pop()
    finally:
        errors.clear()
        cancel_and_wait([task for task, _ in pending])


def run_all[T](functions: Sequence[Callable[[], T]], concurrency: int | None = None) -> list[T]:
    """Call all `functions`, `concurrency` at a time, and return their results in order.

    The calling thread is one of the workers, and there is no `Task` for each function, so this
    suits many short calls. No call is still running when this returns or raises.

    Raises:
        Exception: That of the first function in `functions` that fails.
    """
    concurrency = min(concurrency or get_default_thread_count(), len(functions))
    if concurrency < 2:
        return [function() for function in functions]
    queue = deque(enumerate(functions))
    results: dict[int, T] = {}
    errors: dict[int, Exception] = {}

    def drain_queue() -> None:
        while not errors:
            try:
                index, function = queue.popleft()
            except IndexError:
                return
            try:
                results[index] = function()
            except Exception as error:
                errors[index] = error

    executor = Executor(concurrency - 1)
    tasks = [Task(executor, drain_queue) for _ in range(concurrency - 1)]
    try:
        for task in tasks:
            executor.enqueue(task)
        drain_queue()
        for task in tasks:
            if not task.cancel():
                task.result()
        if errors:
            raise errors[min(errors)]
        return [results[index] for index in range(len(functions))]
    finally:
        queue.clear()
        cancel_and_wait(tasks)
        errors.clear()  # Their tracebacks would retain `results` in a reference cycle.
