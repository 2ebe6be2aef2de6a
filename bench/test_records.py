"""Reading TFRecord files from the page cache, and parsing batches of Examples."""

import functools
import itertools
import operator
import os
import random
import zlib

import pytest

from bench import baselines, targets, workloads
from bench.baselines import write_file
from bench.harness import OTHER, Baseline, make_consuming_call, measure_memory
from bench.workloads import EXAMPLES, RECORDS
from tfcore import StringList
from tfcore.records import (
    RecordSequence,
    RecordWriter,
    parse_examples,
    read_records,
    serialize_example,
)

BY_INDEX = targets.Target(
    "One record by index",
    "os.pread",
    lambda row: 1 / row.get_speedup(OTHER),
    each=3,
    goal=1.5,
    cost=True,
    end_to_end=False,
)

open_writer = functools.partial(RecordWriter, fsync=False)
parametrize_records = pytest.mark.parametrize("make_records", RECORDS.values(), ids=RECORDS)


@parametrize_records
def test_read_records(bench, tmp_path, make_records):
    records = make_records()
    path = write_file(open_writer, tmp_path, records)
    bench(
        "read_records",
        lambda: read_records(path),
        records,
        view=list,
        stream=True,
        baselines=baselines.make_record_readers(os.fspath(path), len(records[0])),
        size=os.path.getsize(path),
        memcpy=False,
        targets=[targets.RECORDS],
    )


@parametrize_records
def test_record_sequence_getitem(bench, tmp_path, make_records):
    records = make_records()
    path = write_file(open_writer, tmp_path, records)
    sequence = RecordSequence(path)
    record_offsets = list(
        itertools.accumulate((len(record) + 16 for record in records), initial=12)
    )
    indices = random.Random(0).choices(range(len(records)), k=1000)
    sizes, offsets = [len(records[i]) for i in indices], [record_offsets[i] for i in indices]
    with open(path, "rb") as file:
        sequences, descriptors = [sequence] * len(indices), [file.fileno()] * len(indices)
        bench(
            "RecordSequence[i]",
            lambda: map(operator.getitem, sequences, indices, strict=True),
            [records[i] for i in indices],
            view=list,
            stream=True,
            baselines=[
                Baseline(
                    OTHER,
                    "os.pread",
                    lambda: map(os.pread, descriptors, sizes, offsets, strict=True),
                )
            ],
            per=len(indices),
            targets=[BY_INDEX],
        )


def convert_strings_to_arrays(columns):
    """Convert each StringList to an object array, which is what TensorFlow returns."""
    return {
        name: (values.to_numpy() if isinstance(values, StringList) else values, splits)
        for name, (values, splits) in columns.items()
    }


@pytest.mark.parametrize("make_examples", EXAMPLES.values(), ids=EXAMPLES)
def test_parse_examples(bench, make_examples):
    examples = make_examples()
    serialized = list(map(serialize_example, examples))
    columns = workloads.as_columns(examples)
    bench(
        "parse_examples",
        lambda: convert_strings_to_arrays(parse_examples(serialized)),
        columns,
        baselines=baselines.make_example_parsers(serialized, columns),
        size=sum(map(len, serialized)),
        targets=[targets.RECORDS],
    )


def compute_checksum(records):
    checksum = 0
    for record in records:
        checksum = zlib.crc32(record, checksum)
    return checksum


def test_read_records_uses_constant_memory(bench, tmp_path, pytestconfig):
    """Compare the peak memory for a large file (`--stream` GB, or 0.2) and a small one."""
    records = workloads.make_random_strings(2000, 100, 20_000)
    small_file = write_file(open_writer, tmp_path, records)
    repeat_count = max(
        1, round((pytestconfig.option.stream or 0.2) * 1e9 / os.path.getsize(small_file))
    )

    def iter_records():
        return itertools.chain.from_iterable([records] * repeat_count)

    large_file = write_file(open_writer, tmp_path, iter_records())
    size = os.path.getsize(large_file)
    row = bench(
        "read_records",
        lambda: read_records(large_file),
        compute_checksum(iter_records()),
        view=compute_checksum,
        stream=True,
        baselines=baselines.make_record_readers(
            os.fspath(large_file), 10_000, view=compute_checksum
        ),
        workload=f"a file of {size / 1e9:.1f} GB",
        size=size,
        memcpy=False,
    )
    row.scores[targets.STREAM_MEMORY] = (
        row.peak / measure_memory(make_consuming_call(lambda: read_records(small_file)))[0]
    )
