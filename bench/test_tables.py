"""A table to Examples against tfx-bsl's C++ encoder, and to gzip shards against TensorFlow."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from bench import tfx
from bench.baselines import tf
from bench.datasets import WORKLOADS
from bench.harness import CPP, OTHER, TENSORFLOW, Baseline
from bench.targets import Target
from bench.workloads import make_generator, make_random_strings
from tfcore import protos
from tfcore.records import read_records, serialize_examples, write_examples

TO_EXAMPLES = Target(
    "A table to Examples",
    "tfx-bsl",
    lambda row: row.get_speedup(CPP),
    each=3,
    goal=12,
    charted=True,
)
TO_GZIP_SHARDS = Target(
    "A table to gzip shards, fsync=False",
    "TFRecordWriter",
    lambda row: row.get_speedup(TENSORFLOW),
    each=3,
    goal=2 * os.process_cpu_count(),
)
GZIP_SIZE = Target("Size of the gzip shards", "TFRecordWriter's", each=1.05, cost=True)
SHARD_COUNT = 4
GZIP_ROW_COUNTS = {"clicks": 20_000, "tokens": 20_000, "images": 200}
ROW_COUNTS = {"clicks": 10_000, "tokens": 4000, "images": 200, "trips": 20_000}
TABLE_CONVERTERS = {
    "pyarrow": lambda table: table,
    "Polars": pl.DataFrame,
    "pandas": lambda table: table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get),
    "lists": pa.Table.to_pydict,
}


def make_trip_columns(row_count):
    """Return float64, integer, text and word-list columns in which 20% of the rows are null."""
    rng, words = make_generator(), [word.decode() for word in make_random_strings(1000, 3, 20)]
    columns = {
        **{f"fare_{i}": (100 * rng.random(row_count)).tolist() for i in range(4)},
        **{f"id_{i}": rng.integers(0, 10 ** (2 * i + 2), row_count).tolist() for i in range(4)},
        "company": [words[i] for i in rng.integers(0, 1000, row_count)],
        "tags": [words[i : i + i % 6] for i in rng.integers(0, 990, row_count)],
    }
    return {
        name: pa.array(rows, mask=rng.random(row_count) < 0.2) for name, rows in columns.items()
    }


def make_table(workload_name, row_count):
    is_trips = workload_name == "trips"
    columns = (make_trip_columns if is_trips else WORKLOADS[workload_name].columns)(row_count)
    return pa.table(
        {
            name: list(column) if isinstance(column, np.ndarray) and column.ndim > 1 else column
            for name, column in columns.items()
        }
    )


def serialize_with_protobuf(table):
    """Return the expected Examples, built by the protobuf runtime."""
    records = []
    for row in table.to_pylist():
        example = protos.Example()
        for field in table.schema:
            if (values := row[field.name]) is None:
                continue
            feature, value_type = example.features.feature[field.name], field.type
            if pa.types.is_nested(field.type):
                value_type = field.type.value_type
            else:
                values = [values]
            if pa.types.is_integer(value_type):
                feature.int64_list.value.extend(values)
            elif pa.types.is_floating(value_type):
                feature.float_list.value.extend(values)
            else:
                strings = [value.encode() if isinstance(value, str) else value for value in values]
                feature.bytes_list.value.extend(strings)
        records.append(example.SerializeToString(deterministic=True))
    return records


@functools.lru_cache(maxsize=1)
def make_table_and_records(workload_name):
    table = make_table(workload_name, ROW_COUNTS[workload_name])
    return table, serialize_with_protobuf(table)


@tfx.requires_tfx_bsl
@pytest.mark.parametrize("library", TABLE_CONVERTERS)
@pytest.mark.parametrize("workload_name", ROW_COUNTS)
def test_serialize_examples(bench, workload_name, library):
    arrow_table, expected = make_table_and_records(workload_name)
    table = TABLE_CONVERTERS[library](arrow_table)
    to_arrow = None if table is arrow_table else functools.partial(pa.table, table)
    bench(
        "serialize_examples",
        lambda: serialize_examples(table),
        expected,
        baselines=[tfx.make_encoder_baseline(arrow_table, to_arrow)],
        workload=f"{workload_name}, from {library}",
        size=sum(map(len, expected)),
        targets=[TO_EXAMPLES],
    )


def write_with_tensorflow(records, directory, thread_count):
    """Write serialized records to gzip shards, one shard on each thread at a time."""
    shard_length = len(records) // SHARD_COUNT

    def write_shard(index):
        path = str(directory / f"tensorflow-{index}.gz")
        with tf.io.TFRecordWriter(path, "GZIP") as writer:
            for record in records[index * shard_length : (index + 1) * shard_length]:
                writer.write(record)
        return path

    with ThreadPoolExecutor(thread_count) as pool:
        return list(pool.map(write_shard, range(SHARD_COUNT)))


@pytest.mark.skipif(tf is None, reason="TensorFlow is not installed")
@pytest.mark.parametrize("fsync", [False, True])
@pytest.mark.parametrize("workload_name", GZIP_ROW_COUNTS)
def test_write_examples(bench, workload_name, fsync, tmp_path):
    """TensorFlow starts from serialized records, and never calls fsync."""
    table = make_table(workload_name, GZIP_ROW_COUNTS[workload_name])
    records, destination = serialize_with_protobuf(table), tmp_path / f"tfcore@{SHARD_COUNT}.gz"
    write_baseline = functools.partial(write_with_tensorflow, records, tmp_path)
    baselines = [
        Baseline(TENSORFLOW, "TFRecordWriter", lambda: write_baseline(1)),
        Baseline(
            OTHER, "TFRecordWriter on each core", lambda: write_baseline(os.process_cpu_count())
        ),
    ]
    row = bench(
        "write_examples",
        lambda: [
            shard.path for shard in write_examples(table, destination, overwrite=True, fsync=fsync)
        ],
        records,
        baselines=baselines[:1] if fsync else baselines,
        view=lambda paths: list(read_records(paths)),
        workload=f"{workload_name}, gzip, {fsync=}",
        size=sum(map(len, records)),
        memcpy=False,
        targets=[] if fsync else [TO_GZIP_SHARDS],
    )
    if not fsync:
        tfcore_bytes, tensorflow_bytes = (
            sum(map(os.path.getsize, tmp_path.glob(pattern)))
            for pattern in ("tfcore*", "tensorflow*")
        )
        row.scores[GZIP_SIZE] = tfcore_bytes / tensorflow_bytes
