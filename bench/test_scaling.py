"""How tfcore scales: to two threads, to ten times the input, and at import."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pytest

import tfcore
from bench import baselines, targets, workloads
from bench.harness import measure_memory, normalize_result
from tfcore import records

# Each job takes an item count, and returns a call and its expected result.


def decode_strings(count):
    items = workloads.make_random_strings(count, 1, 200)
    data = tfcore.encode_string_list(items)
    return lambda: tfcore.decode_string_list(data, count), items


def encode_arrow(count):
    items = workloads.make_random_strings(count, 1, 200)
    column = pa.array(items)
    return lambda: tfcore.encode_string_list(column), tfcore.encode_string_list(items)


def encode_list(count):
    items = workloads.make_random_strings(count, 1, 40)
    return lambda: tfcore.encode_string_list(items), tfcore.encode_string_list(pa.array(items))


def decode_handles(count):
    handles = workloads.make_handles(count)
    data = tfcore.encode_resource_handle_list(handles)
    return lambda: tfcore.decode_resource_handle_list(data, count), handles


def make_serialize_job(array, layout):
    (baseline,) = baselines.make_handwritten_tensor_writer(array, layout)
    return lambda: tfcore.serialize_tensor(array, layout=layout), baseline.call()


def make_parse_job(array, layout):
    data = tfcore.serialize_tensor(array, layout=layout)
    return lambda: tfcore.parse_tensor(data).numpy(), array


def serialize_floats(count):
    return make_serialize_job(workloads.make_floats(count), "content")


def parse_floats(count):
    return make_parse_job(workloads.make_floats(count), "content")


def serialize_int64_val(count):
    return make_serialize_job(workloads.make_integers(0, 50_000, count), "fields")


def parse_int64_val(count):
    return make_parse_job(workloads.make_integers(0, 50_000, count), "fields")


def parse_string_val(count):
    return make_parse_job(
        workloads.make_object_array(workloads.make_random_strings(count, 1, 40)), "fields"
    )


def parse_examples(count):
    examples = workloads.make_tabular_examples(count)
    serialized = list(map(records.serialize_example, examples))
    columns = workloads.as_columns(examples)
    columns["query"] = columns["query"][0].tolist(), columns["query"][1]
    return lambda: records.parse_examples(serialized), columns


def parametrize_jobs(**counts):
    jobs = [pytest.param(globals()[name], count, id=name) for name, count in counts.items()]
    return pytest.mark.parametrize(("job", "count"), jobs)


@parametrize_jobs(
    decode_strings=500_000,
    encode_arrow=200_000,
    serialize_floats=5_000_000,
    parse_floats=5_000_000,
    serialize_int64_val=1_000_000,
    parse_int64_val=1_000_000,
    parse_examples=10_000,
)
def test_scaling_to_two_threads(bench, job, count):
    call, expected = job(count)

    def run_calls(_):
        for _ in range(3):
            call()
        return call()

    with ThreadPoolExecutor(2) as two, ThreadPoolExecutor(1) as one:
        bench(
            "two threads, 4 calls each",
            lambda: list(two.map(run_calls, range(2))),
            [expected] * 2,
            baselines=baselines.wrap_other(
                "one thread", lambda: list(one.map(run_calls, range(2)))
            ),
            workload=f"{job.__name__} {count:,}",
            targets=[targets.THREADS],
        )


@parametrize_jobs(
    decode_strings=50_000,
    encode_arrow=20_000,
    encode_list=50_000,
    decode_handles=10_000,
    parse_int64_val=200_000,
    parse_string_val=30_000,
    parse_examples=2000,
)
def test_scaling_to_tenfold_input(bench, job, count):
    """The baseline makes ten small calls on separate inputs, so it touches as much memory."""
    call, expected = job(10 * count)
    small_jobs = [job(count) for _ in range(10)]

    def verify_small_results(results):
        """Verify the small results, and return the expected large result."""
        assert normalize_result(results) == normalize_result([result for _, result in small_jobs])
        return expected

    row = bench(
        "ten times the input",
        call,
        expected,
        baselines=baselines.wrap_other(
            "ten small calls", lambda: [small() for small, _ in small_jobs], verify_small_results
        ),
        workload=f"{job.__name__} {10 * count:,}",
        targets=[targets.TIME_GROWTH],
    )
    row.scores[targets.MEMORY_GROWTH] = row.peak / (10 * measure_memory(small_jobs[0][0])[0])


class ImportTimer:
    """Imports a module in a new interpreter, whose start is not timed.

    Both sides get compiled bytecode, as they would from an installer.
    """

    def __init__(self, module, cache):
        self._environment = {**os.environ, "PYTHONPYCACHEPREFIX": str(cache)}
        self._environment.pop("PYTHONDONTWRITEBYTECODE", None)
        self._code = (
            f"import sys, time; start = time.perf_counter(); import {module};"
            " print(time.perf_counter() - start, 'numpy' in sys.modules)"
        )

    def _run(self):
        root = Path(tfcore.__file__).parents[1]
        command = [sys.executable, "-c", self._code]
        return subprocess.check_output(command, cwd=root, env=self._environment).split()

    def __call__(self):
        return self._run()[1]

    def time(self, loops):
        return sum(float(self._run()[0]) for _ in range(loops))


@pytest.mark.parametrize("module", ["tfcore", "tfcore.serving"])
def test_import(bench, tmp_path, module):
    """`tfcore.serving` loads the tensors too, which `tfcore` leaves until they are used."""
    bench(
        f"import {module}",
        ImportTimer(module, tmp_path),
        b"True",
        baselines=baselines.wrap_other("import numpy", ImportTimer("numpy", tmp_path)),
        workload="a new process",
        targets=[targets.IMPORT] * (module == "tfcore"),
    )
