"""Verifies that tfcore and its baselines return the same result, then times them identically.

The implementations are interleaved: each runs one batch of calls in each round, and reports its
fastest round. A call is timed until its result has been freed. The garbage collector stays enabled,
but preexisting objects are frozen, since TensorFlow alone has a million.
"""

import collections
import gc
import math
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

import tfcore

CPP, TENSORFLOW, PROTOBUF, MEMCPY, OTHER = KINDS = (
    "TF C++",
    "TF Python",
    "protobuf",
    "memcpy",
    "other",
)
BATCH_SECONDS = 0.004
WARM_UP_BELOW_SECONDS = 0.05
MIN_ROUNDS, MAX_ROUNDS = 3, 15
MIN_MEMCPY_BYTES = 10_000  # a smaller copy would time Python's call


@dataclass(frozen=True)
class Baseline:
    """An implementation of a row's operation that does not use tfcore.

    A `call` with a `time(loops)` method times itself. `view`, which is not timed, overrides the
    row's conversion of the result to the form of the expected value.
    """

    kind: str
    name: str
    call: Callable
    view: Callable | None = None


@dataclass
class Row:
    """What one benchmark measured."""

    topic: str
    operation: str
    workload: str
    seconds: float
    size: int | None  # the bytes that one call reads or writes
    peak: int
    output: int
    baselines: dict  # kind -> (seconds, name) of its fastest implementation
    scores: dict = field(default_factory=dict)  # target -> value

    def get_speedup(self, *kinds):
        """Return the time of the fastest baseline of `kinds` divided by tfcore's, or None."""
        times = [self.baselines[kind][0] for kind in kinds if kind in self.baselines]
        return min(times) / self.seconds if times else None


def normalize_result(value):
    """Convert a result from any library to a value that `==` compares exactly."""
    if isinstance(value, tfcore.StringList):
        return value.tolist()
    if isinstance(value, tfcore.Ragged):
        return normalize_result(tuple(value))
    if isinstance(value, tfcore.Tensor):
        return normalize_result(value.numpy())
    if isinstance(value, (np.ndarray, np.generic)):
        value = np.asarray(value)
        elements = value.tolist() if value.dtype.kind in "OT" else value.tobytes()
        return value.dtype, value.shape, elements
    if isinstance(value, dict):
        return {key: normalize_result(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return (
            list(value) if value and type(value[0]) is bytes else list(map(normalize_result, value))
        )
    if hasattr(value, "SerializeToString"):
        return value.SerializeToString(deterministic=True)
    return value


def measure_memory(call):
    """Return the peak memory of `call` and the size of its result, in bytes.

    This traces Python's and NumPy's allocators, which tfcore's codecs use.
    """
    tracemalloc.start()
    try:
        result = call()
        retained_bytes, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    return peak, len(result) if isinstance(result, bytes) else retained_bytes


def make_consuming_call(call):
    """Return a function that exhausts the iterator that `call` returns."""
    return lambda: collections.deque(call(), maxlen=0)


def _make_timer(call):
    def time_loops(loops):
        start = time.perf_counter()
        for _ in range(loops):
            call()
        return time.perf_counter() - start

    return getattr(call, "time", time_loops)


class _Implementation:
    def __init__(self, call, quick):
        self._run = _make_timer(call)
        self.loops, self.rounds = 1, []
        self.batch = self._run(1)
        while not quick and self.batch < BATCH_SECONDS:
            self.loops = math.ceil(self.loops * min(100, 1.3 * BATCH_SECONDS / self.batch))
            self.batch = self._run(self.loops)

    def warm_up(self):
        """Warm the caches, and absorb allocator work deferred by the previous implementation."""
        if self.batch < WARM_UP_BELOW_SECONDS:
            self._run(1)

    def run_round(self):
        self.warm_up()
        self.rounds.append(self._run(self.loops))

    @property
    def seconds(self):
        return min(self.rounds, default=self.batch) / self.loops


def _make_memcpy_baselines(size):
    """Copy into newly allocated memory, as any call that returns a new object must."""
    source = np.ones(size, np.uint8)
    return [Baseline(MEMCPY, "bytes", source.tobytes), Baseline(MEMCPY, "array", source.copy)]


class Bench:
    """Measures one row. The `bench` fixture makes one for each test."""

    def __init__(self, benchmark, topic, workload, budget, rows):
        self._benchmark, self._topic, self._workload = benchmark, topic, workload
        self._budget, self._rows = budget, rows

    def __call__(
        self,
        operation,
        call,
        expected,
        *,
        baselines=(),
        view=lambda result: result,
        workload=None,
        size=None,
        memcpy=True,
        output=None,
        per=1,
        stream=False,
        targets=(),
    ):
        """Verify `view(call())` and each baseline against `expected`, time them, and return a Row.

        `output` is the size that the peak is compared with, by default that of the result. `per` is
        the number of operations in one call. With `stream`, the calls return iterators.
        """
        expected = normalize_result(expected)
        for baseline in Baseline("", "tfcore", call), *baselines:
            if normalize_result((baseline.view or view)(baseline.call())) != expected:
                raise AssertionError(f"{operation}: {baseline.name} returned an unexpected result")
        del expected

        calls = [call, *(baseline.call for baseline in baselines)]
        call, *calls = map(make_consuming_call, calls) if stream else calls
        copies = _make_memcpy_baselines(size) if memcpy and (size or 0) >= MIN_MEMCPY_BYTES else []
        peak, result_size = measure_memory(call)
        seconds, times = self._measure_interleaved(
            call, [*calls, *(baseline.call for baseline in copies)]
        )

        fastest = {}
        for baseline, baseline_seconds in zip([*baselines, *copies], times, strict=True):
            entry = baseline_seconds / per, baseline.name
            fastest[baseline.kind] = min(fastest.get(baseline.kind, entry), entry)
        output = 0 if stream else output or result_size
        workload = workload or self._workload
        row = Row(self._topic, operation, workload, seconds / per, size, peak, output, fastest)
        row.scores = {target: target.measure(row) for target in targets}
        self._benchmark.extra_info.update(operations=per, peak=peak, baselines=fastest)
        self._rows.append(row)
        return row

    def _measure_interleaved(self, call, baseline_calls):
        """Return the seconds for one `call`, and for each of `baseline_calls`."""
        quick = self._benchmark.disabled
        gc.freeze()
        try:
            # A disabled fixture calls its argument once, and warns if it is never used.
            subject = (
                self._benchmark(_Implementation, call, quick)
                if quick
                else _Implementation(call, quick)
            )
            baseline_timers = [
                _Implementation(baseline_call, quick) for baseline_call in baseline_calls
            ]
            if not quick:
                self._run_rounds(call, subject, [subject, *baseline_timers])
        finally:
            gc.unfreeze()
        return subject.seconds, [other.seconds for other in baseline_timers]

    def _run_rounds(self, call, subject, implementations):
        """Time tfcore with pytest-benchmark, and run the baselines between its rounds."""
        rounds = int(
            self._budget / sum(implementation.batch for implementation in implementations) / 2
        )
        rounds = max(MIN_ROUNDS, min(MAX_ROUNDS, rounds))
        self_timed = hasattr(call, "time")
        untimed = implementations if self_timed else implementations[1:]

        def run_baseline_rounds():
            for implementation in untimed:
                if len(implementation.rounds) < rounds:
                    implementation.run_round()
            subject.warm_up()

        def call_and_discard():  # pytest-benchmark excludes freeing a single call's result
            call()

        subject.warm_up()
        target = call if subject.loops > 1 else call_and_discard
        self._benchmark.pedantic(
            target, teardown=run_baseline_rounds, rounds=rounds, iterations=subject.loops
        )
        if not self_timed:
            subject.rounds = [self._benchmark.stats.stats.min * subject.loops]
