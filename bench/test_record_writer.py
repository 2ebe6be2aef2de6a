"""Ready records to a file. TensorFlow never calls `fsync`, so the targets use `fsync=False`."""

import functools
import os

import pytest

from bench import baselines, datasets, targets
from bench.baselines import write_file
from bench.harness import TENSORFLOW
from bench.workloads import RECORDS
from tfcore.records import RecordWriter, read_records, serialize_examples

GZIP_SPEED = targets.Target(
    "Records to a gzip file",
    "tf.io.TFRecordWriter",
    lambda row: row.get_speedup(TENSORFLOW),
    each=3,
    goal=2 * os.process_cpu_count(),
)
GZIP_SIZE = targets.Target(
    "Size of a gzip file", "tf.io.TFRecordWriter", each=1.05, goal=1, cost=True, end_to_end=False
)
GZIP_RECORD_COUNTS = {"clicks": 15_000, "tokens": 15_000, "images": 120}


def measure_writer(
    bench, directory, records, operation, row_targets, compression=None, fsync=False
):
    open_writer = functools.partial(RecordWriter, compression=compression, fsync=fsync)
    return bench(
        operation,
        lambda: write_file(open_writer, directory, records),
        records,
        view=lambda path: list(read_records(path)),
        baselines=baselines.make_record_writer(directory, records, compression),
        size=sum(len(record) + 16 for record in records),
        memcpy=False,
        targets=row_targets,
    )


@pytest.mark.parametrize("make_records", RECORDS.values(), ids=RECORDS)
def test_write(bench, tmp_path, make_records):
    measure_writer(bench, tmp_path, make_records(), "RecordWriter(fsync=False)", [targets.RECORDS])


@pytest.mark.parametrize("make_records", RECORDS.values(), ids=RECORDS)
def test_write_with_fsync(bench, tmp_path, make_records):
    measure_writer(bench, tmp_path, make_records(), "RecordWriter(fsync=True)", [], fsync=True)


@pytest.mark.parametrize("name", GZIP_RECORD_COUNTS)
def test_write_gzip(bench, tmp_path, name):
    columns = datasets.WORKLOADS[name].columns(GZIP_RECORD_COUNTS[name])
    records = serialize_examples(columns).tolist()
    operation = "RecordWriter(gzip, fsync=False)"
    row = measure_writer(bench, tmp_path, records, operation, [GZIP_SPEED], "gzip")
    for baseline in baselines.make_record_writer(tmp_path, records, "gzip"):
        path = write_file(functools.partial(RecordWriter, compression="gzip"), tmp_path, records)
        row.scores[GZIP_SIZE] = os.path.getsize(path) / os.path.getsize(baseline.call())
