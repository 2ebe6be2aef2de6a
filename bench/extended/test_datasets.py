"""Each mode of Dataset, TFDS splits, and write_examples.

A row's time includes constructing the Dataset. The tf.data pipelines are constructed in advance,
end with tensors, and shuffle only within a buffer.
"""

import itertools
import json
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from bench import baselines, workloads
from bench.baselines import tf, wrap_tensorflow
from bench.extended.cases import Case, NewDirectory, make_table_test, make_writing_call
from bench.test_sequence_examples import convert_spec
from tfcore import tfds
from tfcore.records import (
    Dataset,
    FixedLenFeature,
    RecordSequence,
    read_records,
    serialize_examples,
    write_examples,
)

BATCH_SIZE = 96


def make_workload(record_count, width, file_count):
    """Write a TFDS directory with one split."""
    columns = {"id": np.arange(record_count), "x": workloads.make_floats(record_count, width)}
    spec = {name: FixedLenFeature(array.shape[1:], array.dtype) for name, array in columns.items()}
    directory, records = NewDirectory(), serialize_examples(columns).tolist()
    paths, shard_length = [], record_count // file_count
    for index in range(file_count):
        rows = slice(index * shard_length, (index + 1) * shard_length)
        paths.append(directory / f"numbers-train.tfrecord-{index:05}-of-{file_count:05}")
        write_examples({name: columns[name][rows] for name in columns}, paths[-1], fsync=False)
    write_tfds_metadata(directory.path, spec, [shard_length] * file_count)
    return SimpleNamespace(
        columns=columns, spec=spec, records=records, directory=directory, paths=paths
    )


def write_tfds_metadata(directory, spec, shard_lengths):
    package = "tensorflow_datasets.core.features"
    leaves = {
        name: {
            "pythonClassName": f"{package}.tensor_feature.Tensor",
            "tensor": {
                "shape": {"dimensions": list(feature.shape)},
                "dtype": str(feature.dtype),
                "encoding": "none",
            },
        }
        for name, feature in spec.items()
    }
    features = {
        "pythonClassName": f"{package}.features_dict.FeaturesDict",
        "featuresDict": {"features": leaves},
    }
    splits = [{"name": "train", "shardLengths": shard_lengths, "numBytes": 1}]
    info = {"name": "numbers", "version": "1.0.0", "fileFormat": "tfrecord", "splits": splits}
    (directory / "features.json").write_text(json.dumps(features))
    (directory / "dataset_info.json").write_text(json.dumps(info))


def sort_rows(batches):
    """Concatenate the batches, in the order of their `id` column."""
    batches = list(batches)
    columns = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    return {name: column[np.argsort(columns["id"])] for name, column in columns.items()}


@baselines.require_tensorflow
def make_pipelines(workload, batch_size=BATCH_SIZE, shuffle=0, columns=("id", "x"), skip=0):
    spec = convert_spec({name: workload.spec[name] for name in columns})
    records = tf.data.TFRecordDataset(workload.paths).skip(skip)
    batches = (records.shuffle(1000) if shuffle else records).batch(batch_size)
    parse, autotune = partial(tf.io.parse_example, features=spec), tf.data.AUTOTUNE
    yield from wrap_tensorflow("tf.data, serial", batches.map(parse).__iter__)
    yield from wrap_tensorflow("tf.data", batches.map(parse, autotune).prefetch(autotune).__iter__)


def open_dataset(workload, **options):
    defaults = {"source": workload.paths, "features": workload.spec, "batch_size": BATCH_SIZE}
    return Dataset(**defaults | options)


def make_epoch_case(workload, iterate=iter, **options):
    """Time `iterate(dataset)`, for a Dataset with `options`."""
    common = {name: options[name] for name in options.keys() & {"batch_size", "shuffle", "columns"}}
    return Case(
        lambda: iterate(open_dataset(workload, **options)),
        {name: workload.columns[name] for name in options.get("columns", workload.columns)},
        make_pipelines(workload, **common),
        sort_rows,
        stream=True,
    )


def make_shards_case(workload, **options):
    """Read three shards in sequence, against one pass over the files."""
    return make_epoch_case(workload, **options)._replace(
        call=lambda: itertools.chain.from_iterable(
            open_dataset(workload, shard=(index, 3), **options) for index in range(3)
        )
    )


def make_selection_case(workload):
    def iterate_reversed():
        source = RecordSequence(workload.paths).select(slice(None, None, -1))
        return iter(open_dataset(workload, source=source))

    return make_epoch_case(workload)._replace(call=iterate_reversed)


def make_resume_case(workload):
    """Resume after two of three batches."""
    batch_size = len(workload.records) // 3
    iterator = iter(open_dataset(workload, batch_size=batch_size))
    skipped_count = sum(len(next(iterator)["id"]) for _ in range(2))
    state = iterator.state_dict()

    def resume():
        dataset = open_dataset(workload, batch_size=batch_size)
        dataset.load_state_dict(state)
        return iter(dataset)

    expected = {name: column[skipped_count:] for name, column in workload.columns.items()}
    pipelines = make_pipelines(workload, batch_size, skip=skipped_count)
    return Case(resume, expected, pipelines, sort_rows, stream=True)


def make_count_case(workload):
    batches = tf and tf.data.TFRecordDataset(workload.paths).batch(4096)
    baseline = wrap_tensorflow("tf.data", lambda: sum(map(len, batches)))
    return Case(lambda: open_dataset(workload).count_records(), len(workload.records), baseline)


def iterate_data_loader(dataset):
    data = pytest.importorskip("torch.utils.data")
    return iter(data.DataLoader(dataset.to_torch(), batch_size=None))


def make_tfds_dataset_case(workload, batch_size):
    """The baseline is a hand-written tf.data pipeline, which is faster than TFDS's."""

    def iterate():
        builder = tfds.builder_from_directory(workload.directory)
        return iter(builder.as_dataset("train", batch_size=batch_size))

    case = make_epoch_case(workload)._replace(call=iterate)
    if batch_size:
        return case
    return Case(iterate, workload.columns, case.baselines, stack_rows, stream=True)


def stack_rows(rows_or_batches):
    return sort_rows(
        row if np.ndim(row["id"]) else {name: value[None] for name, value in row.items()}
        for row in rows_or_batches
    )


def make_data_source_case(workload, read):
    """The baseline calls tf.io.parse_single_example on records in memory."""
    source = tfds.builder_from_directory(workload.directory).as_data_source("train")
    indices = sorted(set(workloads.make_integers(0, len(source), 64).tolist()))
    parse = tf and tf.function(
        partial(tf.io.parse_single_example, features=convert_spec(workload.spec)), autograph=False
    )
    records = tf and [tf.constant(workload.records[index]) for index in indices]
    return Case(
        partial(read, source, indices),
        {name: column[indices] for name, column in workload.columns.items()},
        wrap_tensorflow("tf.function", lambda: list(map(parse, records))),
        stack_rows,
    )


WORKLOADS = {
    "12 records": partial(make_workload, 12, 3, 1),
    "12k of 70 B, 3 files": partial(make_workload, 12_000, 7, 3),
    "1,500 of 70 B, 100 files": partial(make_workload, 1500, 7, 100),
    "450 of 20 kB, 1 file": partial(make_workload, 450, 5000, 1),
}

test_read = make_table_test(
    {
        "Dataset": make_epoch_case,
        "Dataset(inferred spec)": partial(make_epoch_case, features=None),
        "Dataset(batch_size=8)": partial(make_epoch_case, batch_size=8),
        "Dataset(columns)": partial(make_epoch_case, columns=["id"]),
        "Dataset(transform)": partial(make_epoch_case, transform=lambda batch, rng: batch),
        "Dataset(shuffle=1000)": partial(make_epoch_case, shuffle=1000),
        "Dataset(shuffle=True)": partial(make_epoch_case, shuffle=True),
        "Dataset(shuffle=True, index_cache)": lambda workload: make_epoch_case(
            workload, shuffle=True, index_cache=NewDirectory()
        ),
        "Dataset(shuffle=True), 3 shards": partial(make_shards_case, shuffle=True),
        "Dataset(balance_shards), 3 shards": partial(make_shards_case, balance_shards=True),
        "Dataset(RecordSequence.select)": make_selection_case,
        "Dataset.load_state_dict": make_resume_case,
        "Dataset.count_records": make_count_case,
        "Dataset.to_torch": partial(make_epoch_case, iterate=iterate_data_loader, shuffle=True),
        "tfds as_dataset": partial(make_tfds_dataset_case, batch_size=BATCH_SIZE),
        "tfds as_dataset(batch_size=None)": partial(make_tfds_dataset_case, batch_size=None),
        "tfds as_data_source[i]": partial(
            make_data_source_case, read=lambda source, indices: [source[i] for i in indices]
        ),
        "tfds as_data_source.__getitems__": partial(
            make_data_source_case, read=lambda source, indices: source.__getitems__(indices)
        ),
    },
    WORKLOADS,
)


def make_write_case(make_data, workload, name="data", **options):
    """The baseline writes serialized records to one file."""
    data = make_data(workload)

    def write_records(directory):
        with tf.io.TFRecordWriter(directory / "data", "GZIP" * name.endswith(".gz")) as writer:
            for record in workload.records:
                writer.write(record)

    return Case(
        make_writing_call(
            lambda directory: write_examples(data, directory / name, fsync=False, **options)
        ),
        sorted(workload.records),
        wrap_tensorflow("writer", make_writing_call(write_records)),
        lambda directory: sorted(read_records(directory)),
    )


def get_columns(workload):
    return workload.columns


def make_rows(workload):
    return [{"id": index, "x": row} for index, row in enumerate(workload.columns["x"])]


def make_arrow_batches(workload):
    return pa.table(open_dataset(workload)).to_batches()


test_write = make_table_test(
    {
        "write_examples(arrays)": partial(make_write_case, get_columns),
        "write_examples(arrays, @8)": partial(make_write_case, get_columns, name="data@8"),
        "write_examples(arrays, gzip)": partial(make_write_case, get_columns, name="data.gz"),
        "write_examples(max_shard_bytes)": partial(
            make_write_case, get_columns, max_shard_bytes=2**20
        ),
        "write_examples(row dicts)": partial(make_write_case, make_rows),
        "write_examples(pandas)": partial(
            make_write_case, lambda workload: pd.DataFrame(make_rows(workload))
        ),
        "write_examples(Arrow batches)": partial(make_write_case, make_arrow_batches),
        "write_examples(Dataset)": partial(make_write_case, open_dataset),
    },
    {
        "12 records": WORKLOADS["12 records"],
        "12k of 70 B": partial(make_workload, 12_000, 7, 1),
        "150 of 20 kB": partial(make_workload, 150, 5000, 1),
    },
)
