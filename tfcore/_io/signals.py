"""Protects a call from signal handlers without replacing or blocking any handler."""

import threading
from collections.abc import Callable

from tfcore._parallel import Executor, Task, cancel_and_wait

__all__ = ["call_uninterrupted"]


def call_uninterrupted[T](function: Callable[[], T]) -> T:
    """Return `function()`, called on a thread where no Python signal handler can run.

    Handlers run only on the main thread, so that thread waits while a pool thread makes the call.
    An exception from a handler, such as `KeyboardInterrupt`, is raised after the call has ended.
    A second exception is raised immediately, so a call that hangs can still be interrupted.
    """
    if threading.get_ident() != threading.main_thread().ident:
        return function()
    executor = Executor(1)
    task = Task(executor, function)
    try:
        executor.enqueue(task)
        return task.result()
    except BaseException:
        cancel_and_wait([task])
        raise
    finally:
        del task  # Break the cycle between the task's exception and this frame.
