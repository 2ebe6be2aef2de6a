"""A Dataset under threads, signals, fork and interpreter exit, and the memory that it holds."""

import contextlib
import gc
import itertools
import os
import random
import signal
import threading
import time
import tracemalloc

import numpy as np
import pytest

from tests.records.datasets import ID_SPEC, make_records, read_ids, write_files, write_records
from tests.records.forks import call_in_fork
from tests.runtime.support import run_python
from tests.threads import run_in_threads
from tfcore import _parallel
from tfcore.records import Dataset, FixedLenFeature

STRING_SPEC = {"padding": FixedLenFeature([], "string")}
parametrize_shuffle = pytest.mark.parametrize("shuffle", [0, 500, True])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Three files of 6 MB."""
    return write_files(tmp_path_factory.mktemp("files"), [1500] * 3, padding=4000)


def count_open_files():
    return len(os.listdir("/dev/fd"))


def wait_until_pool_is_empty():
    deadline = time.monotonic() + 60
    while _parallel._threads.thread_ids:
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(autouse=True)
def check_no_file_stays_open(files):
    gc.collect()
    open_count = count_open_files()
    yield
    gc.collect()
    assert count_open_files() <= open_count


@contextlib.contextmanager
def trace_memory():
    tracemalloc.start()
    try:
        yield
    finally:
        tracemalloc.stop()


def measure_peak_of_slow_loop(dataset):
    with trace_memory():
        for step, _ in enumerate(dataset):
            time.sleep(0.02 if step < 5 else 0)
        return tracemalloc.get_traced_memory()[1]


@pytest.mark.parametrize("threads", [1, 2, 8])
@pytest.mark.parametrize("shuffle", [0, 500])
def test_leaving_loop_closes_files(files, threads, shuffle):
    open_count = count_open_files()
    for _ in Dataset(files, ID_SPEC, batch_size=1, threads=threads, shuffle=shuffle):
        assert count_open_files() > open_count
        break
    assert count_open_files() == open_count


def test_retained_exception_keeps_no_file_open(files):
    open_count = count_open_files()
    with pytest.raises(ValueError, match="'label'") as raised:
        list(Dataset(files, {"label": FixedLenFeature([], "int64")}, threads=3))
    assert count_open_files() == open_count, raised


def test_transform_runs_concurrently_on_worker_threads(files):
    barrier = threading.Barrier(3, timeout=60)
    dataset = Dataset(
        files[0], ID_SPEC, batch_size=500, threads=3, transform=lambda *_: barrier.wait()
    )
    assert sorted(dataset) == [0, 1, 2]


def test_transform_may_iterate_another_dataset(files):
    inner = Dataset(files[0], ID_SPEC, batch_size=100, threads=2, shuffle=True)
    outer = Dataset(files, ID_SPEC, threads=2, transform=lambda *_: len(list(inner)))
    assert list(outer) == [15] * 5


@parametrize_shuffle
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_keyboard_interrupt_at_random_times(files, shuffle):
    generator = random.Random(0)
    dataset = Dataset(files, ID_SPEC, batch_size=50, threads=8, shuffle=shuffle)
    expected, interrupts = read_ids(dataset), []

    def interrupt(*_):
        interrupts.append(True)
        raise KeyboardInterrupt

    previous_handler = signal.signal(signal.SIGALRM, interrupt)
    try:
        for _ in range(40):
            interrupts.clear()
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, generator.uniform(1e-5, 5e-3))
                while not interrupts:  # Python ignores an exception that a finalizer raises.
                    for _ in dataset:
                        pass
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)
    assert read_ids(dataset) == expected
    wait_until_pool_is_empty()


@pytest.mark.parametrize("threads", [1, 3])
@parametrize_shuffle
def test_iterator_continues_in_both_processes_after_fork(files, threads, shuffle):
    dataset = Dataset(files, ID_SPEC, batch_size=100, shuffle=shuffle, threads=threads)
    expected, batches = read_ids(dataset), iter(dataset)
    next(batches)
    assert call_in_fork(lambda: (read_ids(batches), read_ids(dataset))) == (expected[1:], expected)
    assert read_ids(batches) == expected[1:]


def test_dataset_works_after_main_thread_exits(files):
    program = f"""if True:
        import atexit, threading
        from tfcore.records import Dataset
        def make_dataset(shuffle):
            return Dataset({str(files[0])!r}, batch_size=9, threads=4, shuffle=shuffle)
        def print_count(shuffle):
            print(sum(len(batch["id"]) for batch in make_dataset(shuffle)))
        unfinished = iter(make_dataset(0))
        print(len(next(unfinished)["id"]))
        atexit.register(print_count, True)
        threading.Thread(target=lambda: (threading.main_thread().join(), print_count(0))).start()
    """
    assert run_python("-c", program).split() == ["9", "1500", "1500"]


def test_pipe_yields_batch_as_soon_as_it_arrives(tmp_path):
    read_descriptor, write_descriptor = os.pipe()
    with open(read_descriptor, "rb") as source, open(write_descriptor, "wb", 0) as sink:
        sink.write(write_records(tmp_path / "a", make_records(range(3))).read_bytes())
        assert next(iter(Dataset(source, ID_SPEC, batch_size=2)))["id"].tolist() == [0, 1]


@parametrize_shuffle
def test_concurrent_loops_over_one_dataset_agree(files, shuffle):
    dataset = Dataset(files, ID_SPEC, batch_size=64, shuffle=shuffle, shard=(1, 2), threads=8)

    def read_with_early_exits(index):
        for count in range(3):
            read_ids(itertools.islice(dataset, index + count))
        return read_ids(dataset)

    assert run_in_threads(read_with_early_exits, 6) == [read_ids(dataset)] * 6


@pytest.mark.parametrize(
    "options", [{}, {"shuffle": 300}, {"shuffle": 300, "shard": (0, 70)}, {"shuffle": True}]
)
def test_memory_is_independent_of_dataset_size(files, options):
    dataset = Dataset(files[:1] * 64, ID_SPEC, batch_size=100, threads=2, **options)  # 390 MB
    assert measure_peak_of_slow_loop(dataset) < 75e6


@pytest.mark.parametrize("shuffle", [0, True])
def test_prefetch_of_large_batches_is_bounded_in_bytes(files, shuffle):
    options = {"batch_size": 2500, "threads": 8, "shuffle": shuffle, "prefetch_bytes": 32 << 20}
    dataset = Dataset(files[:1] * 50, STRING_SPEC, **options)  # 300 MB, in batches of 10 MB
    assert measure_peak_of_slow_loop(dataset) < 130e6


def test_prefetch_counts_results_that_exceed_their_records(tmp_path):
    def expand_batch(batch, rng):
        return {"images": [np.empty(40 << 20, np.uint8)]}

    paths = write_files(tmp_path, [160])
    dataset = Dataset(paths, ID_SPEC, batch_size=4, threads=8, transform=expand_batch)
    assert measure_peak_of_slow_loop(dataset) < 7 * (40 << 20)


def test_shuffle_buffer_does_not_retain_buffers_of_tiny_files(tmp_path):
    [path] = write_files(tmp_path, [3], suffix=".gz")
    assert measure_peak_of_slow_loop(Dataset([path] * 1000, ID_SPEC, shuffle=10_000)) < 15e6


@parametrize_shuffle
def test_kept_batch_retains_at_most_twice_its_size(tmp_path, shuffle):
    paths = write_files(tmp_path, [1000, 1000], padding=10_000)
    dataset = Dataset(paths, STRING_SPEC, batch_size=8, shuffle=shuffle)
    with trace_memory():
        kept = list(itertools.islice(dataset, 0, None, 25))
        assert tracemalloc.get_traced_memory()[0] < 2 * len(kept) * 8 * 10_000 + 100_000
