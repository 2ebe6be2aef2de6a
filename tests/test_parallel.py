"""The thread pool: ordering, limits, nested tasks, interpreter exit, fork and Ctrl-C."""

import _thread
import contextvars
import functools
import gc
import itertools
import os
import subprocess
import sys
import textwrap
import threading
import time
import weakref

import pytest

from tfcore import _parallel
from tfcore._parallel import Executor, map_ordered, run_all, submit, submit_request

TIMEOUT = 60


def run_program(source):
    source = "from tfcore._parallel import *\n" + textwrap.dedent(source)
    command = [sys.executable, "-W", "always", "-c", source]
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, check=True)
    assert result.stderr == ""
    return result.stdout.split()


def wait_until(predicate):
    deadline = time.monotonic() + TIMEOUT
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_submit_returns_result_or_raises():
    assert submit(pow, 2, 5).result() == 32
    with pytest.raises(ZeroDivisionError):
        submit(divmod, 1, 0).result()


def test_submit_copies_context():
    variable = contextvars.ContextVar("variable")
    variable.set(7)
    assert submit(variable.get).result() == 7


def test_submit_request_concurrency_ignores_cpu_count(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 1)
    barrier = threading.Barrier(32, timeout=TIMEOUT)
    tasks = [submit_request(barrier.wait) for _ in range(32)]
    assert sorted(task.result() for task in tasks) == list(range(32))


def test_executor_limits_concurrency_to_cpu_count(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 3)
    executor, release, started = Executor(), threading.Event(), []
    tasks = [executor.submit(lambda: (started.append(1), release.wait(TIMEOUT))) for _ in range(9)]
    wait_until(lambda: len(started) >= 3)
    assert [task.cancel() for task in tasks] == [False] * 3 + [True] * 6
    release.set()
    with pytest.raises(RuntimeError, match="cancelled"):
        tasks[-1].result()


def test_task_waits_for_nested_tasks_without_deadlock():
    executor = Executor(1)

    def count_leaves(depth):
        tasks = [executor.submit(count_leaves, depth - 1) for _ in range(3 if depth else 0)]
        return sum(task.result() for task in tasks) or 1

    assert executor.submit(count_leaves, 4).result() == 81


def test_task_runs_on_caller_if_no_thread_can_start(monkeypatch):
    def fail_to_start(*args):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(_parallel, "_threads", _parallel._ThreadCache())
    monkeypatch.setattr(_thread, "start_new_thread", fail_to_start)
    thread_ids = map_ordered(lambda _: threading.get_ident(), range(9), concurrency=4)
    assert set(thread_ids) == {threading.get_ident()}


def test_idle_threads_exit():
    run_all([functools.partial(time.sleep, 0.001)] * 8, 8)
    wait_until(lambda: not _parallel._threads.thread_ids)


@pytest.mark.parametrize("concurrency", [1, 2, 8])
@pytest.mark.parametrize("failing_stage", ["function", "items"])
def test_map_ordered_raises_after_earlier_results(concurrency, failing_stage):
    def check_item(stage, item):
        if stage == failing_stage and item == 20:
            raise KeyError(item)
        return item

    items = (check_item("items", item) for item in range(50))
    results = map_ordered(functools.partial(check_item, "function"), items, concurrency=concurrency)
    assert list(itertools.islice(results, 20)) == list(range(20))
    with pytest.raises(KeyError):
        next(results)


@pytest.mark.parametrize(("item_size", "expected_count"), [(0, 16), (30, 4), (1000, 1)])
def test_map_ordered_bounds_pending_bytes(item_size, expected_count):
    items = itertools.count()
    results = map_ordered(abs, items, concurrency=8, get_size=lambda _: item_size, max_bytes=100)
    assert list(itertools.islice(results, 20)) == list(range(20))
    assert next(items) == 19 + expected_count


def test_map_ordered_close_waits_for_running_calls():
    running = set()

    def sleep_briefly(item):
        running.add(item)
        time.sleep(0.01 * item)
        running.remove(item)

    results = map_ordered(sleep_briefly, range(100), concurrency=4)
    next(results)
    results.close()
    assert not running


def test_map_ordered_does_not_retain_yielded_results():
    class Result:
        pass

    results = map_ordered(lambda _: Result(), range(100), concurrency=2)
    reference = weakref.ref(next(results))
    wait_until(lambda: reference() is None)


def test_run_all_raises_first_error_in_order():
    def fail_from_five(index):
        if index >= 5:
            time.sleep(0.02 if index == 5 else 0)
            raise KeyError(index)
        return index

    functions = [functools.partial(fail_from_five, index) for index in range(20)]
    assert run_all(functions[:5], 4) == [0, 1, 2, 3, 4]
    with pytest.raises(KeyError, match="5"):
        run_all(functions, 4)


def test_pool_works_after_main_thread_exits():
    output = run_program("""
        import atexit, threading
        def print_sum():
            print(sum(map_ordered(abs, range(100), concurrency=4)))
        class Finalized:
            def __del__(self, submit=submit, print=print):
                print(submit(abs, -1).result())
        finalized = Finalized()
        atexit.register(print_sum)
        threading.Thread(target=lambda: (threading.main_thread().join(), print_sum())).start()
    """)
    assert output == ["4950", "4950", "1"]


def test_pool_works_after_fork():
    output = run_program("""
        import os, threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        executor, started, release = Executor(1), threading.Event(), threading.Event()
        running = executor.submit(lambda: (started.set(), release.wait()))
        queued = executor.submit(abs, -2)
        started.wait()
        if not os.fork():
            print(queued.result(), executor.submit(abs, -3).result())
            try:
                running.result()
            except RuntimeError:
                print("lost", flush=True)
            os._exit(0)
        os.wait()
        release.set()
        print(queued.result())
    """)
    assert output == ["2", "3", "lost", "2"]


@pytest.mark.parametrize(
    "compute",
    [
        lambda: list(map_ordered(abs, range(4), concurrency=2)),
        lambda: run_all([functools.partial(abs, index) for index in range(4)], 3),
        lambda: [task.result() for task in [submit(abs, index) for index in range(4)]],
    ],
    ids=["map_ordered", "run_all", "submit"],
)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_pool_survives_keyboard_interrupt_at_every_call(compute):
    def interrupt(frame, event, argument):
        # CPython runs signal handlers on entering a function and after a call returns.
        is_checked = event in ("call", "c_return") and frame.f_globals is vars(_parallel)
        if is_checked and next(event_counter) == interrupt_index:
            raise KeyboardInterrupt

    gc.collect()
    for interrupt_index in itertools.count():
        event_counter = itertools.count()
        try:
            sys.setprofile(interrupt)
            compute()
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        assert compute() == [0, 1, 2, 3]
        if next(event_counter) <= interrupt_index:
            break
    assert interrupt_index > 10
    wait_until(lambda: not _parallel._threads.thread_ids)
    assert not submit.__self__.has_workers()
