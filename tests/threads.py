"""Runs code in several threads, with a short switch interval to expose races."""

import contextlib
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


@contextlib.contextmanager
def _open_pool(size):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(size) as pool:
            yield pool
    finally:
        sys.setswitchinterval(interval)


def run_in_threads(function, count=4):
    """Return `function(index)` from each of several threads that start together."""
    barrier = threading.Barrier(count)

    def run(index):
        barrier.wait()
        return function(index)

    with _open_pool(count) as pool:
        return list(pool.map(run, range(count)))


@contextlib.contextmanager
def run_concurrently(change):
    """Call `change(random_generator)` repeatedly in another thread until the block exits."""
    done = threading.Event()

    def run():
        generator = random.Random(0)
        while not done.is_set():
            change(generator)

    with _open_pool(1) as pool:
        future = pool.submit(run)
        try:
            yield
        finally:
            done.set()
        future.result()


def wait_until_threads_idle():
    """On Linux, wait up to one second for all other threads to exit or block."""

    def is_runnable(task):
        try:
            return (task / "stat").read_text().rpartition(") ")[2][0] != "S"
        except OSError:  # the thread just exited, and may have woken another
            return True

    deadline, own_id = time.monotonic() + 1, str(threading.get_native_id())
    while time.monotonic() < deadline and any(
        is_runnable(task) for task in Path("/proc/self/task").iterdir() if task.name != own_id
    ):
        time.sleep(0.001)
