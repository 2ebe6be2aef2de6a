"""End to end: from record files in the page cache to batches or to a table.

Both sides may use every core. tf.data keeps its results as tensors, which saves it a conversion.
"""

import functools
import os
import shutil
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

from bench import baselines, datasets, tfx
from bench.baselines import tf
from bench.datasets import WORKLOADS
from bench.harness import CPP, TENSORFLOW, Baseline, make_consuming_call, measure_memory
from bench.targets import Target
from tfcore import StringList
from tfcore.records import Dataset, RecordSequence, parse_examples, serialize_examples

SHUFFLE_BUFFER_SIZES = {"clicks": 10_000, "tokens": 10_000, "images": 500}
FILE_COUNTS = {"one file": 1, "four files": 4, "keys shuffled": 4, "200 files": 200}


def make_target(name, kind=TENSORFLOW, against=None, **options):
    return Target(name, against or kind, lambda row: row.get_speedup(kind), **options)


UNCOMPRESSED = make_target("Record files to batches", mean=5.5, each=2.5, goal=12, charted=True)
GZIP = make_target("gzip files to batches", mean=2.3, each=1.1, goal=5, charted=True)
GLOBAL_SHUFFLE = make_target(
    "Global shuffle, index included",
    against="tf.data's shuffle buffer",
    mean=3,
    each=2,
    goal=6,
    charted=True,
)
WINDOW_SHUFFLE = make_target(
    "Shuffle of non-overlapping windows", against="tf.data's sliding shuffle buffer", mean=3, goal=6
)
TABLE = make_target("Record files to an Arrow table", CPP, "tfx-bsl, from memory")
MEMORY = Target("Dataset's peak, ten times the file", "the short file's", each=1.2, cost=True)


class Files:
    """One workload, which is written in each layout on first use."""

    def __init__(self, name, directory):
        self.name, self.directory, self.batch_size = name, directory, WORKLOADS[name].batch_size
        self.columns = WORKLOADS[name].columns(WORKLOADS[name].count)
        self.spec = datasets.make_spec(self.columns)
        self.expected = compute_digest([self.columns])

    @functools.cache  # noqa: B019
    def get_paths(self, layout):
        if layout == "gzip":
            with ThreadPoolExecutor() as pool:
                return list(pool.map(datasets.write_gzip_copy, self.get_paths("four files")))
        is_shuffled = layout == "keys shuffled"
        serialize = datasets.serialize_with_shuffled_keys if is_shuffled else serialize_examples
        records = serialize(self.columns)
        return datasets.write_files(self.directory / layout, records, FILE_COUNTS[layout])

    def make_dataset(self, paths, **options):
        return Dataset(paths, self.spec, batch_size=self.batch_size, **options)

    @property
    def size(self):
        return sum(map(os.path.getsize, self.get_paths("four files")))


@pytest.fixture(scope="module", params=WORKLOADS)
def files(request, tmp_path_factory):
    workload_files = Files(request.param, tmp_path_factory.mktemp(request.param))
    yield workload_files
    shutil.rmtree(workload_files.directory)


def compute_digest(batches):
    """Return the sum of a hash of each row, which ignores the row order but not the alignment."""
    total = 0
    for batch in batches:
        hashes = np.uint64(0)
        for name in sorted(batch):
            values = batch[name].numpy() if hasattr(batch[name], "numpy") else batch[name]
            if isinstance(values, (StringList, list)) or values.dtype.kind in "OS":
                column = np.fromiter(map(zlib.crc32, list(values)), np.uint64)
            else:
                words = np.ascontiguousarray(values).view(np.uint32).reshape(len(values), -1)
                column = words.astype(np.uint64) @ np.arange(1, words.shape[1] + 1, dtype=np.uint64)
            hashes = (hashes ^ column) * np.uint64(0x9E3779B97F4A7C15)
            hashes ^= hashes >> np.uint64(29)
        total += int(hashes.sum())
    return total % 2**64


@baselines.require_tensorflow
def make_tf_data_baselines(files, paths, buffer_size=0):
    spec = {
        name: tf.io.FixedLenFeature(feature.shape, tf.as_dtype(int(feature.dtype)))
        for name, feature in files.spec.items()
    }
    compression, autotune = "GZIP" * paths[0].endswith(".gz"), tf.data.AUTOTUNE
    for name, parallel_reads, parallel_calls in (
        ("tf.data, serial", None, None),
        ("tf.data, parallel parsing", None, autotune),
        ("tf.data, parallel reads and parsing", min(len(paths), 4), autotune),
    ):
        records = tf.data.TFRecordDataset(paths, compression, num_parallel_reads=parallel_reads)
        batches = (records.shuffle(buffer_size) if buffer_size else records).batch(files.batch_size)
        parsed = batches.map(lambda batch: tf.io.parse_example(batch, spec), parallel_calls)
        parsed = parsed.prefetch(autotune) if parallel_calls else parsed
        yield Baseline(TENSORFLOW, name, parsed.__iter__)


def make_grain_baselines(files, paths):
    """Grain has no TFRecord source with random access, so it gets tfcore's index and parser."""
    if grain := baselines.import_optional("grain.python"):
        parse_batch = functools.partial(parse_examples, features=files.spec)

        def iterate_batches():
            records = grain.MapDataset.source(RecordSequence(paths)).shuffle(seed=0)
            batches = records.batch(files.batch_size, batch_fn=parse_batch)
            return iter(batches.to_iter_dataset(grain.ReadOptions(num_threads=0)))

        yield from baselines.wrap_other("Grain, on a RecordSequence", iterate_batches)


def measure_epoch(bench, files, layout, target, shuffle=0):
    paths = files.get_paths(layout)
    buffer_size = SHUFFLE_BUFFER_SIZES[files.name] if shuffle else 0
    has_grain = shuffle is True and layout == "one file"
    bench(
        f"Dataset, {shuffle=}" if shuffle else "Dataset",
        lambda: iter(files.make_dataset(paths, shuffle=shuffle)),
        files.expected,
        view=compute_digest,
        stream=True,
        baselines=[
            *make_tf_data_baselines(files, paths, buffer_size),
            *(make_grain_baselines(files, paths) if has_grain else ()),
        ],
        workload=f"{files.name}, {layout}",
        size=files.size,
        memcpy=False,
        targets=[target],
    )


@pytest.mark.parametrize("layout", ["four files", "keys shuffled", "one file"])
def test_uncompressed(bench, files, layout):
    measure_epoch(bench, files, layout, UNCOMPRESSED)


def test_gzip(bench, files):
    measure_epoch(bench, files, "gzip", GZIP)


@pytest.mark.parametrize("layout", ["one file", "200 files"])
def test_global_shuffle(bench, files, layout):
    measure_epoch(bench, files, layout, GLOBAL_SHUFFLE, shuffle=True)


def test_window_shuffle(bench, files):
    measure_epoch(bench, files, "200 files", WINDOW_SHUFFLE, SHUFFLE_BUFFER_SIZES[files.name])


def compute_table_digest(table):
    def to_array(column):
        is_nested = pa.types.is_nested(column.type)
        flat = (column.flatten() if is_nested else column).to_numpy(zero_copy_only=False)
        return flat.reshape(len(column), -1) if is_nested and flat.dtype != object else flat

    return compute_digest(
        {name: to_array(batch[name]) for name in batch.schema.names} for batch in table.to_batches()
    )


def test_arrow_table(bench, files):
    paths = files.get_paths("four files")
    dataset = files.make_dataset(paths)
    bench(
        "pyarrow.table(Dataset)",
        lambda: pa.table(dataset),
        files.expected,
        view=compute_table_digest,
        baselines=[tfx.make_decoder_baseline(paths, files.batch_size)] if tfx.PYTHON else [],
        size=files.size,
        memcpy=False,
        targets=[TABLE],
    )


def test_memory_is_independent_of_file_size(bench, files):
    [short_path] = files.get_paths("one file")
    long_path = files.directory / "long"
    with open(short_path, "rb") as source, open(long_path, "wb") as destination:
        destination.writelines([source.read()] * 10)
    row = bench(
        "Dataset",
        files.make_dataset(long_path).__iter__,
        10 * files.expected % 2**64,
        view=compute_digest,
        stream=True,
        workload=f"{files.name}, ten times the file",
        size=10 * files.size,
        memcpy=False,
    )
    # The peak depends on how far the threads prefetch, so read the short file as many times.
    read_short_file = make_consuming_call(files.make_dataset(short_path).__iter__)
    row.scores[MEMORY] = row.peak / max(measure_memory(read_short_file)[0] for _ in range(10))
    long_path.unlink()
