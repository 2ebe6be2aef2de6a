"""Record files: sequential reads, random access and writes."""

import io
import itertools
import os
import random
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from bench import baselines, workloads
from bench.baselines import tf, wrap_other, wrap_tensorflow
from bench.extended.cases import Case, NewDirectory, make_table_test
from tfcore.records import RecordSequence, RecordWriter, read_records


def make_workload(count, min_length, max_length):
    records, directory = (
        workloads.make_random_strings(count, min_length, max_length),
        NewDirectory(),
    )
    for compression in "", "gzip":
        with RecordWriter(directory / f"records{compression}", compression, fsync=False) as writer:
            writer.write_all(records)
    return SimpleNamespace(records=records, directory=directory, record_size=max_length)


def make_read_case(make_reader, workload, compression=""):
    path = workload.directory / f"records{compression}"
    readers = baselines.make_record_readers(path, workload.record_size, compression)
    return Case(make_reader(path), workload.records, readers, list, stream=True)


def make_path_reader(path):
    return partial(read_records, path)


def make_memory_reader(path):
    data = Path(path).read_bytes()
    return lambda: read_records(io.BytesIO(data))


def make_random_access_case(read, workload):
    """The baseline has the offsets, and verifies no checksum."""
    path, records = workload.directory / "records", workload.records
    indices = random.Random(0).choices(range(len(records)), k=min(len(records), 500))
    offsets = list(itertools.accumulate((len(record) + 16 for record in records), initial=12))
    ranges = [(len(records[index]), offsets[index]) for index in indices]

    def read_ranges():
        with open(path, "rb", buffering=0) as file:
            return [os.pread(file.fileno(), size, offset) for size, offset in ranges]

    call, expected = partial(read, RecordSequence(path), indices), [records[i] for i in indices]
    return Case(call, expected, wrap_other("os.pread", read_ranges))


def make_write_case(workload, compression="", flush_interval=None):
    def write_file(open_writer):
        path = baselines.NewFile(workload.directory.path)
        with open_writer(os.fspath(path)) as writer:
            for batch in itertools.batched(workload.records, flush_interval or 10**6, strict=False):
                for record in batch:
                    writer.write(record)
                if flush_interval:
                    writer.flush()
        return path

    return Case(
        partial(write_file, partial(RecordWriter, compression=compression, fsync=False)),
        workload.records,
        wrap_tensorflow(
            "writer", lambda: write_file(partial(tf.io.TFRecordWriter, options=compression.upper()))
        ),
        lambda path: list(read_records(path)),
    )


test_file = make_table_test(
    {
        "read_records(path)": partial(make_read_case, make_path_reader),
        "read_records(path, gzip)": partial(make_read_case, make_path_reader, compression="gzip"),
        "read_records(BytesIO)": partial(make_read_case, make_memory_reader),
        "iter(RecordSequence(path))": partial(
            make_read_case, lambda path: lambda: iter(RecordSequence(path))
        ),
        "RecordSequence.__getitems__": partial(
            make_random_access_case, lambda records, indices: records.__getitems__(indices)
        ),
        "list(RecordSequence.select)": partial(
            make_random_access_case, lambda records, indices: list(records.select(indices))
        ),
        "RecordWriter(fsync=False)": make_write_case,
        "RecordWriter(gzip, fsync=False)": partial(make_write_case, compression="gzip"),
        "RecordWriter.flush(fsync=False)": partial(make_write_case, flush_interval=10),
    },
    {
        "3 records": partial(make_workload, 3, 5, 90),
        "10k of up to 60 B": partial(make_workload, 10_000, 0, 60),
        "60 of 10 to 40 kB": partial(make_workload, 60, 10_000, 40_000),
    },
)
