"""Checkpoints, which stay in the page cache.

safetensors, the second baseline, has no checksums. Neither baseline calls `fsync`, so the writers
are compared with `fsync=False`, and the default has a separate row.
"""

import functools
import os
import shutil
import time

import numpy as np
import pytest
from zlib_ng import zlib_ng

from bench.baselines import import_optional, require_tensorflow, tf
from bench.harness import OTHER, TENSORFLOW, Baseline
from bench.targets import Target
from tfcore import checkpoint
from tfcore.checkpoint import load_checkpoint, rewrite_checkpoint, save_checkpoint

safetensors = import_optional("safetensors.numpy")


def make_speedup_target(name, kind=TENSORFLOW, **bounds):
    against = "safetensors" if kind == OTHER else kind
    return Target(name, against, lambda row: row.get_speedup(kind), **bounds)


READ = make_speedup_target("Read a checkpoint of 500 MB", each=2, goal=5, charted=True)
WRITE = make_speedup_target("Write a checkpoint of 500 MB, fsync=False", each=1.3, goal=3)
OVERWRITE = make_speedup_target("Overwrite a checkpoint of 500 MB, fsync=False", each=1.3, goal=3)
WRITE_DURABLE = make_speedup_target("Write a checkpoint with fsync, the default; SaveV2 has none")
READ_SMALL = make_speedup_target("Read 20,000 small tensors", each=2, goal=4)
WRITE_SMALL = make_speedup_target("Write 20,000 small tensors, fsync=False", each=2, goal=4)
READ_SEQUENTIAL = make_speedup_target("Read a checkpoint a tensor at a time")
READ_UNCHECKED = make_speedup_target("Read a checkpoint", OTHER)
WRITE_UNCHECKED = make_speedup_target("Write a checkpoint, fsync=False", OTHER)
TENSOR_OVERHEAD_BYTES = 600  # An index entry and an array object.
READ_MEMORY = Target("Peak when reading a checkpoint", "the arrays", each=1.05, cost=True)
WRITE_MEMORY = Target(
    "Peak when writing a checkpoint", "", lambda row: row.peak / 1e6, each=32, cost=True, unit=" MB"
)
REWRITE_MEMORY = Target(
    "Peak when rewriting a checkpoint", "the largest tensor", each=1.1, cost=True
)


def make_transformer_shapes():
    """Return the shapes of a text model of 125 million weights."""
    shapes = {"embeddings/words": (50_257, 768), "embeddings/positions": (2048, 768)}
    for layer in range(12):
        kernels = dict.fromkeys(["query", "key", "value", "output"], (768, 768))
        for name, shape in (kernels | {"up": (768, 3072), "down": (3072, 768)}).items():
            shapes[f"layer_{layer}/{name}/kernel"] = shape
            shapes[f"layer_{layer}/{name}/bias"] = shape[1:]
    return shapes


def make_small_shapes():
    sizes = np.random.default_rng(0).integers(1, 33, (20_000, 2)).tolist()
    return {f"tower_{n % 97}/unit_{n}/kernel": tuple(shape) for n, shape in enumerate(sizes)}


MODEL, HUGE, SMALL = "500 MB model", "500 MB tensor", "20,000 tensors"
SHAPES = {
    MODEL: make_transformer_shapes,
    HUGE: lambda: {"table": (1_953_125, 64)},
    SMALL: make_small_shapes,
}


class Workload:
    def __init__(self, name, directory):
        generator = np.random.default_rng(0)
        self.name, self.directory, self.prefix = name, directory, os.fspath(directory / "model")
        self.arrays = {
            name: generator.random(shape, np.float32) for name, shape in SHAPES[name]().items()
        }
        self.size = sum(array.nbytes for array in self.arrays.values())
        self.digest = compute_digest(self.arrays)
        save_checkpoint(self.prefix, self.arrays, fsync=False)


@pytest.fixture(scope="module", params=SHAPES)
def workload(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("checkpoint")
    yield Workload(request.param, directory)
    shutil.rmtree(directory)


def compute_digest(arrays):
    """Return each array's dtype, shape and CRC, to compare results without retaining a copy."""
    arrays = {name: np.asarray(array) for name, array in arrays.items()}
    return {name: (str(a.dtype), a.shape, zlib_ng.crc32(a)) for name, a in arrays.items()}


def get_tensors(load, prefix, names):
    reader = load(prefix)
    return {name: reader.get_tensor(name) for name in names}


@require_tensorflow
def make_tensorflow_readers(prefix, names):
    keys, slices = tf.constant(names), tf.constant([""] * len(names))

    def restore():
        tensors = tf.raw_ops.RestoreV2(
            prefix=prefix, tensor_names=keys, shape_and_slices=slices, dtypes=dtypes
        )
        return dict(zip(names, tensors, strict=True))  # NumPy views these without a copy.

    dtypes = [tf.float32] * len(names)
    yield Baseline(TENSORFLOW, "RestoreV2", restore)
    yield Baseline(
        TENSORFLOW, "get_tensor", lambda: get_tensors(tf.train.load_checkpoint, prefix, names)
    )


def test_read(bench, workload):
    row_baselines = make_tensorflow_readers(workload.prefix, list(workload.arrays))
    if safetensors:
        path = workload.directory / "model.safetensors"
        safetensors.save_file(workload.arrays, path)
        row_baselines.append(Baseline(OTHER, "safetensors", lambda: safetensors.load_file(path)))
    row = bench(
        "Checkpoint.to_numpy",
        lambda: load_checkpoint(workload.prefix).to_numpy(),
        workload.digest,
        view=compute_digest,
        baselines=row_baselines,
        size=workload.size,
        memcpy=False,
        targets=[READ_SMALL if workload.name == SMALL else READ, READ_UNCHECKED],
    )
    row.scores[READ_MEMORY] = row.peak / (
        workload.size + TENSOR_OVERHEAD_BYTES * len(workload.arrays)
    )


def index_tensors(prefix, names):
    reader = load_checkpoint(prefix)
    return {name: reader[name] for name in names}


@pytest.mark.parametrize("method", ["get_tensor", "ckpt[name]", "load_variable"])
def test_read_sequentially(bench, workload, method):
    """The baseline is the same loop in TensorFlow. `load_variable` reads the index each time."""
    prefix, names, expected = workload.prefix, list(workload.arrays), workload.digest
    if workload.name == HUGE and method != "get_tensor":
        pytest.skip("every method reads a single tensor in the same way")
    if method == "load_variable":
        names = names[:: len(names) // (3 if workload.name == SMALL else 25)]
        expected = {name: expected[name] for name in names}

    def make_read_loop(module):
        if method == "load_variable":
            return lambda: {name: module.load_variable(prefix, name) for name in names}
        return functools.partial(get_tensors, module.load_checkpoint, prefix, names)

    bench(
        method,
        (lambda: index_tensors(prefix, names))
        if method == "ckpt[name]"
        else make_read_loop(checkpoint),
        expected,
        view=compute_digest,
        baselines=[Baseline(TENSORFLOW, "tf.train", make_read_loop(tf.train))] if tf else [],
        workload=workload.name,
        size=sum(workload.arrays[name].nbytes for name in names),
        memcpy=False,
        targets=[READ_SEQUENTIAL],
    )


class TimedSave:
    """Times `save(prefix)`. Removing the previous files, unless it overwrites them, is untimed."""

    def __init__(self, directory, save, overwrite=False):
        self._directory, self._save, self._overwrite = directory / "saved", save, overwrite
        self._prefix = os.fspath(self._directory / "model")

    def __call__(self):
        self.time(1)
        return self._prefix

    def time(self, loops):
        seconds = 0
        for _ in range(loops):
            shutil.rmtree(self._directory, ignore_errors=True)
            self._directory.mkdir()
            if self._overwrite:
                self._save(self._prefix)
            start_time = time.perf_counter()
            self._save(self._prefix)
            seconds += time.perf_counter() - start_time
        return seconds


def read_digest(prefix):
    return compute_digest(load_checkpoint(prefix).to_numpy())


@require_tensorflow
def make_tensorflow_writers(directory, arrays, overwrite):
    keys, slices = tf.constant(list(arrays)), tf.constant([""] * len(arrays))
    tensors = list(map(tf.constant, arrays.values()))

    def save(prefix):
        tf.raw_ops.SaveV2(
            prefix=prefix, tensor_names=keys, shape_and_slices=slices, tensors=tensors
        )

    yield Baseline(TENSORFLOW, "SaveV2", TimedSave(directory, save, overwrite))


@pytest.mark.parametrize("mode", ["fsync=False", "fsync=False, overwrite", "fsync=True"])
def test_write(bench, workload, mode):
    directory, arrays = workload.directory, workload.arrays
    fsync, overwrite = mode == "fsync=True", "overwrite" in mode
    if (fsync or overwrite) and workload.name != MODEL:
        pytest.skip("the cost of committing does not depend on the tensor count")
    row_baselines = make_tensorflow_writers(directory, arrays, overwrite)
    if fsync or overwrite:
        targets = [WRITE_DURABLE if fsync else OVERWRITE]
    else:
        targets = [WRITE_SMALL if workload.name == SMALL else WRITE, WRITE_UNCHECKED, WRITE_MEMORY]
    if safetensors and WRITE_UNCHECKED in targets:
        row_baselines.append(
            Baseline(
                OTHER,
                "safetensors",
                TimedSave(directory, lambda path: safetensors.save_file(arrays, path)),
                lambda path: compute_digest(safetensors.load_file(path)),
            )
        )
    bench(
        f"save_checkpoint({mode})",
        TimedSave(directory, lambda path: save_checkpoint(path, arrays, fsync=fsync), overwrite),
        workload.digest,
        view=read_digest,
        baselines=row_baselines,
        workload=workload.name,
        size=workload.size,
        memcpy=False,
        targets=targets,
    )


def test_rewrite(bench, workload):
    if workload.name != MODEL:
        pytest.skip("streaming matters only for many large tensors")

    def rewrite(prefix):
        rewrite_checkpoint(workload.prefix, prefix, rename={"embeddings": "input"}, fsync=False)

    row = bench(
        "rewrite_checkpoint(fsync=False)",
        TimedSave(workload.directory, rewrite),
        {name.replace("embeddings", "input"): value for name, value in workload.digest.items()},
        view=read_digest,
        size=workload.size,
        memcpy=False,
    )
    row.scores[REWRITE_MEMORY] = row.peak / max(array.nbytes for array in workload.arrays.values())
