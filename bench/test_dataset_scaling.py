"""What limits a Dataset on many cores and many records: serial time, resuming, and index memory.

`TFCORE_BENCH_RECORDS=50000000` runs the resume and memory rows on that many records.
"""

import collections
import itertools
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bench.harness import measure_memory
from bench.targets import Target
from bench.test_datasets import SHUFFLE_BUFFER_SIZES, compute_digest, files  # noqa: F401
from tfcore.records import Dataset, FixedLenFeature, write_examples

RECORD_COUNT = int(os.environ.get("TFCORE_BENCH_RECORDS", "2000000"))
FILE_COUNT, BATCH_SIZE, WINDOW = 100, 1000, 10_000
ID_SPEC = {"id": FixedLenFeature([], "int64")}
PY_SPY = shutil.which("py-spy", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
SAMPLES_PER_SECOND, SAMPLED_SECONDS = 500, 1.5

SERIAL_FRACTION = Target(
    "Dataset's serial CPU time", "all CPU time", each=10, goal=3, cost=True, unit="%"
)
RESUME_SECONDS = Target("Resume at 95% of an epoch", "one second", each=1, cost=True, unit=" s")
INDEX_MEMORY = Target(
    "Index memory of shuffle=True", "one record", each=9, goal=8, cost=True, unit=" bytes"
)

# Prints the CPU seconds of the calling thread and of the process.
EPOCH_LOOP = """
import pickle, sys, time
dataset = pickle.load(open(sys.argv[1], "rb"))
def read_epochs(seconds):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        for batch in dataset:
            pass
clocks = time.thread_time, time.process_time
starts = [clock() for clock in clocks]
read_epochs(float(sys.argv[2]))
print("CPU", *[clock() - start for clock, start in zip(clocks, starts)])
"""


def measure_serial_percentage(dataset, directory):
    """Return the calling thread's CPU time plus the workers' GIL time, as a share of CPU time."""
    (directory / "dataset").write_bytes(pickle.dumps(dataset))
    options = ["--gil", "--nonblocking", "--format=raw", f"--rate={SAMPLES_PER_SECOND}"]
    program = [sys.executable, "-c", EPOCH_LOOP, directory / "dataset", str(SAMPLED_SECONDS)]
    command = [PY_SPY, "record", *options, "--output", directory / "samples", "--", *program]
    output = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    if "CPU " not in output:
        pytest.skip("py-spy cannot attach to its child process")
    caller_seconds, total_seconds = map(float, output.partition("CPU ")[2].split()[:2])
    stacks = [line.rpartition(" ") for line in (directory / "samples").read_text().splitlines()]
    worker_samples = sum(int(count) for stack, _, count in stacks if "_run_jobs" in stack)
    return 100 * (caller_seconds + worker_samples / SAMPLES_PER_SECOND) / total_seconds


@pytest.mark.skipif(PY_SPY is None, reason="py-spy is not installed")
@pytest.mark.parametrize("mode", ["in order", "shuffle buffer", "shuffle=True"])
def test_serial_fraction(bench, files, mode, tmp_path):  # noqa: F811
    shuffle = {"shuffle buffer": SHUFFLE_BUFFER_SIZES[files.name], "shuffle=True": True}.get(
        mode, 0
    )
    dataset = files.make_dataset(files.get_paths("one file"), shuffle=shuffle, threads=2)
    row = bench(
        f"Dataset, {mode}",
        dataset.__iter__,
        files.expected,
        view=compute_digest,
        stream=True,
        workload=f"{files.name}, one file",
        memcpy=False,
    )
    row.scores[SERIAL_FRACTION] = measure_serial_percentage(dataset, tmp_path)


@pytest.fixture(scope="module")
def id_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ids")
    for index, ids in enumerate(np.array_split(np.arange(RECORD_COUNT), FILE_COUNT)):
        write_examples({"id": ids}, directory / "data" / f"part-{index:03}", fsync=False)
    yield directory
    shutil.rmtree(directory)


def make_id_dataset(directory, shuffle):
    options = {"batch_size": BATCH_SIZE, "shuffle": shuffle, "index_cache": directory / "cache"}
    return Dataset(directory / "data", ID_SPEC, **options)


@pytest.mark.parametrize("shuffle", [0, WINDOW, True])
def test_resume(bench, id_directory, shuffle):
    """Time the constructor, `load_state_dict` and the first batch."""
    batches = iter(make_id_dataset(id_directory, shuffle))
    collections.deque(itertools.islice(batches, RECORD_COUNT * 95 // 100 // BATCH_SIZE), maxlen=0)
    state, expected = batches.state_dict(), next(batches)
    batches.close()

    def read_first_batch():
        dataset = make_id_dataset(id_directory, shuffle)
        dataset.load_state_dict(state)
        return next(iter(dataset))

    workload = f"{RECORD_COUNT:,} records in {FILE_COUNT} files"
    row = bench(f"Dataset, {shuffle=}, resumed", read_first_batch, expected, workload=workload)
    row.scores[RESUME_SECONDS] = row.seconds


def test_index_memory(bench, id_directory):
    def build_index():
        return Dataset(id_directory / "data", ID_SPEC, shuffle=True)

    workload = f"{RECORD_COUNT:,} records in {FILE_COUNT} files"
    row = bench(
        "Indexing", build_index, RECORD_COUNT, view=Dataset.count_records, workload=workload
    )
    row.scores[INDEX_MEMORY] = measure_memory(build_index)[1] / RECORD_COUNT
