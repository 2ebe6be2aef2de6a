"""`write_examples`: input types, sharding, bounded memory, and the commit of a shard set."""

import gzip
import itertools
import os
import threading
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.io.object_stores import Failure
from tests.leaks import measure_peak_memory
from tests.records.table_strategies import make_expected_examples
from tests.records.table_variants import LARGE_ID, TABLE_CONVERTERS
from tfcore import DecodeError, InvalidArgumentError, Ragged, StringList, Tensor
from tfcore._convert import batches
from tfcore.records import (
    Dataset,
    RawFeature,
    ShardInfo,
    _shard_writer,
    _table_encoder,
    parse_examples,
    read_records,
    serialize_examples,
    write_examples,
)

COLUMNS = {
    "id": list(range(300)),
    "text": [None if index % 7 == 0 else "w" * (index % 40) for index in range(300)],
    "tokens": [list(range(index % 5)) for index in range(300)],
    "user": [{"score": index / 4} for index in range(300)],
}
TABLE = pa.table(COLUMNS)
EXAMPLES = make_expected_examples(
    {name: COLUMNS[name] for name in ("id", "text", "tokens")}
    | {"user/score": [user["score"] for user in COLUMNS["user"]]}
)
STREAM_FACTORIES = {
    "record batch reader": lambda: TABLE.to_reader(max_chunksize=70),
    "DuckDB": lambda: duckdb.from_arrow(TABLE),
    "record batches": lambda: TABLE.to_batches(70),
    "data frames": lambda: pl.DataFrame(TABLE).iter_slices(70),
    "row list": TABLE.to_pylist,
    "row generator": lambda: iter(TABLE.to_pylist()),
    "mixed": lambda: [*TABLE[:9].to_pylist(), TABLE[9:99].to_reader(), TABLE[:0], TABLE[99:]],
}


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small_batches(monkeypatch):
    """Reduce the batch size, so that the small inputs here span many batches."""
    monkeypatch.setattr(batches, "BATCH_BYTES", 2000)
    monkeypatch.setattr(_table_encoder, "BATCH_BYTES", 2000)


def read_shards(shards):
    """Return each shard's records, after checking their count against its `ShardInfo`."""
    records = [list(read_records([shard.path])) for shard in shards]
    assert list(map(len, records)) == [shard.record_count for shard in shards]
    return records


def read_all(shards):
    return list(itertools.chain.from_iterable(read_shards(shards)))


def read_visible_files(directory="."):
    return {path.name: path.read_bytes() for path in Path(directory).glob("[!.]*")}


def generate_rows_then_raise(row_count=200):
    yield from TABLE[:row_count].to_pylist()
    raise RuntimeError("the source failed")


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("source", [*TABLE_CONVERTERS, *STREAM_FACTORIES])
def test_write_examples_preserves_order_in_single_file(source):
    data = (
        STREAM_FACTORIES[source]()
        if source in STREAM_FACTORIES
        else TABLE_CONVERTERS[source](TABLE)
    )
    shards = write_examples(data, "train.tfrecord", fsync=False)
    assert shards == [ShardInfo("train.tfrecord", 300)]
    assert read_all(shards) == EXAMPLES
    assert os.listdir() == ["train.tfrecord"]


@pytest.mark.usefixtures("small_batches")
def test_write_examples_slices_each_column_type():
    numbers = np.arange(200)
    columns = {
        "range": range(200),
        "array": numbers.reshape(-1, 1) * 0.5,
        "masked": np.ma.array(numbers, mask=numbers % 3 == 0),
        "tensor": Tensor(numbers),
        "strings": StringList(map(str, numbers)),
        "ragged": Ragged(Ragged(np.arange(400), np.arange(201) * 2), np.arange(201)),
        "series": pd.Series(numbers, index=numbers[::-1] / 2),
        "index": pd.Index(numbers),
        "nested": {"polars": pl.Series(numbers), "tuple": tuple(range(200))},
    }
    expected = serialize_examples(columns | {"iterator": range(200)})
    assert read_all(write_examples(columns | {"iterator": iter(range(200))}, "out")) == expected


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("shard_count", [1, 7, 65, 301])
@pytest.mark.parametrize("is_stream", [False, True])
def test_write_examples_balances_numbered_shards(shard_count, is_stream):
    data = TABLE.to_batches(11) if is_stream else TABLE
    shards = write_examples(data, f"a/b/train@{shard_count}.gz", fsync=False)
    names = [f"train-{index:05}-of-{shard_count:05}.gz" for index in range(shard_count)]
    assert [shard.path for shard in shards] == [f"a/b/{name}" for name in names]
    assert sorted(os.listdir("a/b")) == names
    assert sorted(read_all(shards)) == sorted(EXAMPLES)
    assert np.ptp([shard.record_count for shard in shards]) <= 1
    assert all(data.startswith(b"\x1f\x8b") for data in read_visible_files("a/b").values())


def test_write_examples_bounds_open_files(monkeypatch):
    open_counts, open_writer = [], _shard_writer.RecordWriter

    def count_open_files(*args, **kwargs):
        open_counts.append(len(os.listdir("/dev/fd")))
        return open_writer(*args, **kwargs)

    monkeypatch.setattr(_shard_writer, "RecordWriter", count_open_files)
    write_examples(TABLE.to_reader(), "train@200", fsync=False)
    assert max(open_counts) - min(open_counts) < 10


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("max_shard_bytes", [50, 1000, 5000, 2**70])
@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_write_examples_fills_shards_to_size(max_shard_bytes, suffix):
    shards = write_examples(TABLE, f"v1.2{suffix}", max_shard_bytes=max_shard_bytes, fsync=False)
    expected, size = [[]], 0
    for record in EXAMPLES:
        if expected[-1] and size + len(record) + 16 > max_shard_bytes:
            expected.append([])
            size = 0
        expected[-1].append(record)
        size += len(record) + 16
    assert read_shards(shards) == expected
    names = [f"v1.2-{index:05}-of-{len(expected):05}{suffix}" for index in range(len(expected))]
    assert sorted(os.listdir()) == names
    assert Path(names[0]).read_bytes().startswith(b"\x1f\x8b") == bool(suffix)


def test_write_examples_allows_shard_of_exactly_max_size():
    record_bytes = len(serialize_examples({"x": [1]})[0]) + 16
    shards = write_examples({"x": [1] * 6}, "train", max_shard_bytes=3 * record_bytes)
    assert [os.path.getsize(shard.path) for shard in shards] == [3 * record_bytes] * 2


@pytest.mark.parametrize("data", [[], {}, TABLE[:0], pd.DataFrame()], ids=type)
def test_write_examples_writes_empty_shards_for_empty_data(data):
    assert read_shards(write_examples(data, "a.gz")) == [[]]
    assert read_shards(write_examples(data, "b@2")) == [[], []]
    assert write_examples(data, "c", max_shard_bytes=9) == [("c-00000-of-00001", 0)]


def test_write_examples_treats_dict_in_iterable_as_one_row():
    assert read_all(write_examples([{"x": [1, 2]}], "out")) == make_expected_examples(
        {"x": [[1, 2]]}
    )


def test_write_examples_copies_objects_reused_by_generator():
    def generate_rows():
        row = {"array": np.zeros(1, int), "nested": {"lists": [[0]]}, "buffer": bytearray(1)}
        for index in range(3):
            row["array"][0] = row["nested"]["lists"][0][0] = row["buffer"][0] = row["id"] = index
            yield row

    columns = dict.fromkeys(["array", "nested/lists", "id"], (0, 1, 2))
    expected = make_expected_examples(columns | {"buffer": [b"\0", b"\1", b"\2"]})
    assert read_all(write_examples(generate_rows(), "out")) == expected


def test_write_examples_reshards_dataset_in_place():
    write_examples(TABLE, "train@3.gz")
    shards = write_examples(Dataset("train@3.gz", batch_size=64), "train@2.gz", overwrite=True)
    assert sorted(read_all(shards)) == sorted(EXAMPLES)
    assert sorted(os.listdir()) == [shard.path for shard in shards]


def test_write_examples_propagates_dataset_exception():
    write_examples(TABLE, "input")
    dataset = Dataset("input", {"id": RawFeature([], "int64")})
    with pytest.raises(DecodeError, match="'id'"):
        write_examples(dataset, "output")


def test_write_examples_applies_specs_to_streams():
    images = np.arange(5 * 12, dtype=np.uint8).reshape(5, 2, 2, 3)
    spec = {"image": RawFeature([2, 2, 3], "uint8")}
    records = read_all(write_examples(({"image": image} for image in images), "out", spec))
    assert np.array_equal(parse_examples(records, spec)["image"], images)


def test_write_examples_output_depends_on_level_but_not_threads():
    table = {"x": np.random.default_rng(0).integers(0, 50, (20_000, 20))}
    for name, options in {
        "a": {"threads": 1},
        "b": {"threads": 3},
        "c": {"compression_level": 0},
    }.items():
        write_examples(table, f"{name}.gz", fsync=False, **options)
    files = read_visible_files()
    assert files["a.gz"] == files["b.gz"]
    assert gzip.decompress(files["c.gz"]) == gzip.decompress(files["a.gz"])
    assert len(files["c.gz"]) > 1.5 * len(files["a.gz"])


@pytest.mark.parametrize("fsync", [False, True])
def test_write_examples_syncs_only_if_requested(fsync, monkeypatch):
    descriptors = []
    monkeypatch.setattr(os, "fsync", descriptors.append)
    write_examples(TABLE, "new/train@2", fsync=fsync)
    assert len(descriptors) >= 3 if fsync else not descriptors


ROW = np.zeros(1 << 16, np.uint8)
LARGE_INPUT_FACTORIES = {
    "table": lambda count: {"x": np.broadcast_to(ROW, (count, len(ROW)))},
    "rows": lambda count: ({"x": ROW} for _ in range(count)),
    "tables": lambda count: (pd.DataFrame({"x": [ROW] * 10}) for _ in range(count // 10)),
}


@pytest.mark.parametrize("source", LARGE_INPUT_FACTORIES)
def test_write_examples_memory_is_independent_of_row_count(source, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_BYTES", 1 << 19)
    monkeypatch.setattr(_table_encoder, "BATCH_BYTES", 1 << 19)
    data = LARGE_INPUT_FACTORIES[source](500)  # 33 MB
    peak_bytes = measure_peak_memory(
        lambda: write_examples(data, "out@2.gz", fsync=False, threads=1)
    )
    assert peak_bytes < 8 << 20


def test_write_examples_releases_each_arrow_batch():
    allocated_bytes = []

    def generate_batches():
        for _ in range(20):
            allocated_bytes.append(pa.total_allocated_bytes())
            yield pa.record_batch({"x": [bytes(100_000)]})

    stream = pa.RecordBatchReader.from_batches(pa.schema({"x": pa.binary()}), generate_batches())
    write_examples(stream, os.devnull)
    assert np.ptp(allocated_bytes) < 500_000


@pytest.mark.parametrize("fraction_index", [0, 2])
def test_write_examples_checks_float64_column_over_entire_stream(fraction_index):
    values = [1.0, float(LARGE_ID), 2.0]
    with pytest.raises(InvalidArgumentError, match=r"^column 'x': row 1: float32 would change"):
        write_examples((pa.table({"x": [value]}) for value in values), "train@2")
    assert not read_visible_files()
    values[fraction_index] = 0.5
    shards = write_examples((pa.table({"x": [value]}) for value in values), "train")
    assert read_all(shards) == make_expected_examples({"x": values})


def make_tables(*columns):
    return [pd.DataFrame({"x": pd.Series(column, dtype=object)}) for column in columns]


def test_write_examples_casts_later_batches_to_first_kind():
    shards = write_examples(make_tables([None], [[0.5]], [[1]], [[]]), "out")
    assert read_all(shards) == make_expected_examples({"x": [None, [0.5], [1.0], []]})
    late_float = {"x": [1] * 100 + [0.5]}
    assert read_all(write_examples(late_float, "table")) == serialize_examples(late_float)
    shards = write_examples(make_tables([1], [0.5]), "cast", {"x": "float32"})
    assert read_all(shards) == make_expected_examples({"x": [1.0, 0.5]})


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (1, 0.5, "expected int64 values, as in the earlier rows, got a batch of float32"),
        ("a", 1, "expected string values, as in the earlier rows, got a batch of int64"),
        (0.5, 2**24 + 1, r"a value \(16777217\) has no exact float32 representation"),
        ([[1, 2]], [[1, 2, 3]], "each inner list has 3 values, but 2 in earlier rows"),
        ([1], [1, None], "a list contains a null"),
    ],
)
def test_write_examples_error_names_row_in_stream(first, second, message):
    with pytest.raises(InvalidArgumentError, match=f"^column 'x': row 3: {message}"):
        write_examples(make_tables([first] * 2, [None, second]), "train@2")
    assert not read_visible_files()


@pytest.mark.parametrize(
    ("data", "destination", "options", "error", "message"),
    [
        (TABLE, "a@0.gz", {}, InvalidArgumentError, r"shard count must be in \[1, 99999\]"),
        (TABLE, "a@100000", {}, InvalidArgumentError, r"shard count must be in \[1, 99999\]"),
        (TABLE, "a/", {}, InvalidArgumentError, "must end in a file name"),
        (TABLE, "a@2", {"max_shard_bytes": 9}, InvalidArgumentError, "cannot be combined"),
        (TABLE, "a", {"max_shard_bytes": 0}, InvalidArgumentError, "must be at least 1, got 0"),
        (TABLE, "a", {"max_shard_bytes": "1GB"}, TypeError, "must be an integer"),
        (TABLE, "a.gz", {"compression_level": 10}, InvalidArgumentError, "compression_level"),
        (TABLE, "a", {"threads": 0}, InvalidArgumentError, "threads"),
        (TABLE, "a", {"features": {"idd": "int8"}}, InvalidArgumentError, r"got \['idd'\]"),
        ({"x": [1], "y": [1, 2]}, "a", {}, InvalidArgumentError, "'y': expected 1 rows, got 2"),
        ({"x": 1}, "a", {}, TypeError, "column 'x': expected a column of values"),
        ("file.csv", "a", {}, TypeError, "data must be a table, .* got str"),
        ([b"record"], "a", {}, TypeError, "each item of data must be a table or a dict, got bytes"),
        (pa.chunked_array([[1]]), "a", {}, TypeError, "data must be a table or a dict"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_write_examples_rejects_invalid_arguments(data, destination, options, error, message):
    with pytest.raises(error, match=message):
        write_examples(data, f"new/{destination}", **options)
    assert not os.listdir()


def test_write_examples_rejects_spec_for_absent_feature():
    with pytest.raises(InvalidArgumentError, match=r"must name existing columns, got \['y'\]"):
        write_examples([{"x": 1}], "train", {"y": "int64"})
    assert not read_visible_files()


DESTINATIONS = {
    "file": ("train.gz", {}),
    "count": ("train@3.gz", {}),
    "size": ("train.gz", {"max_shard_bytes": 8000}),
}
each_destination = pytest.mark.parametrize(
    ("name", "options"), DESTINATIONS.values(), ids=list(DESTINATIONS)
)


@each_destination
def test_write_examples_rejects_existing_files_before_reading_data(name, options):
    write_examples({"x": [1]}, "train.gz" if name == "train.gz" and not options else "train@5.gz")
    files, rows = read_visible_files(), iter(TABLE.to_pylist())
    with pytest.raises(FileExistsError, match=r"train.*overwrite=True"):
        write_examples(rows, name, **options)
    assert (read_visible_files(), len(list(rows))) == (files, 300)


def test_write_examples_rejects_shards_created_during_the_write():
    def generate_rows():
        yield {"x": 1}
        write_examples({"x": [2]}, "train@1")

    with pytest.raises(FileExistsError):
        write_examples(generate_rows(), "train@2")
    assert list(read_visible_files()) == ["train-00000-of-00001"]


@pytest.mark.parametrize("old_count", [1, 3, 9])
def test_write_examples_overwrite_replaces_only_that_set(old_count):
    for name in "train@2", "train-extra@2.gz", "pretrain@2.gz", "train.gz":
        write_examples({"x": [0]}, name, fsync=False)
    unrelated = read_visible_files()
    write_examples({"x": [1]}, f"train@{old_count}.gz", fsync=False)
    shards = write_examples(TABLE, "train@3.gz", overwrite=True)
    assert set(os.listdir()) == {*unrelated, *(shard.path for shard in shards)}
    assert unrelated.items() <= read_visible_files().items()
    assert read_all(shards) == EXAMPLES


@pytest.mark.usefixtures("small_batches")
@each_destination
def test_write_examples_leaves_destination_unchanged_after_exception(name, options):
    write_examples(TABLE, name, **options)
    files = read_visible_files()
    with pytest.raises(RuntimeError, match="the source failed") as caught:
        write_examples(generate_rows_then_raise(), name, overwrite=True, **options)
    assert read_visible_files() == files
    staging_names = set(os.listdir()) - set(files)
    notes = "\n".join(caught.value.__notes__)
    assert staging_names
    assert all(notes.count(name) == 1 for name in staging_names)


@pytest.mark.usefixtures("small_batches")
@each_destination
def test_write_examples_publishes_no_file_before_commit(name, options):
    def generate_tables():
        for batch in TABLE.to_batches(50):
            yield batch
            assert not read_visible_files()

    assert sorted(read_all(write_examples(generate_tables(), name, **options))) == sorted(EXAMPLES)


def test_write_examples_writes_pipe_directly():
    os.mkfifo("pipe")
    received = []
    reader = threading.Thread(target=lambda: received.extend(read_records("pipe")), daemon=True)
    reader.start()
    write_examples(TABLE, Path("pipe"))
    reader.join()
    assert received == EXAMPLES


@each_destination
def test_write_examples_replaces_shards_in_object_store(object_store, name, options):
    url = f"{object_store.url}/layers=[6,3]/{name}"
    write_examples({"x": [1]}, url.replace("@3", "@2"), **options)
    with pytest.raises(FileExistsError):
        write_examples(TABLE, url, **options)
    shards = write_examples(TABLE.to_reader(), url, overwrite=True, **options)
    objects = object_store.get_objects()
    assert [shard.path for shard in shards] == [f"{object_store.url}/{key}" for key in objects]
    assert sorted(read_all(shards)) == sorted(EXAMPLES)


@pytest.mark.usefixtures("small_batches")
@each_destination
def test_write_examples_leaves_object_store_empty_after_exception(object_store, name, options):
    with pytest.raises(RuntimeError, match=r"the source failed\nthe incomplete upload .* aborted"):
        write_examples(generate_rows_then_raise(), f"{object_store.url}/{name}", **options)
    assert (object_store.get_objects(), object_store.count_uploads()) == ({}, 0)


def test_write_examples_restores_previous_shards_after_failed_upload(s3):
    write_examples({"x": [1, 2]}, f"{s3.url}/train@2")
    objects = s3.get_objects()
    s3.inject = lambda request: (
        Failure(400) if request.method == "PUT" and "00002-of-00003" in request.path else None
    )
    with pytest.raises(OSError, match="injected"):
        write_examples(TABLE, f"{s3.url}/train@3", overwrite=True)
    assert s3.get_objects() == objects


def test_write_examples_overwrites_single_object_without_list_permission(object_store):
    object_store.inject = lambda request: Failure(403) if object_store.is_listing(request) else None
    url = f"{object_store.url}/data/train"
    with pytest.raises(PermissionError, match="a single file with overwrite=True"):
        write_examples(TABLE, url)
    assert read_all(write_examples(TABLE, url, overwrite=True)) == EXAMPLES


def test_write_examples_does_not_create_bucket(s3):
    with pytest.raises(FileNotFoundError):
        write_examples(TABLE, "s3://misspelled/train@2")
    assert "misspelled" not in s3.get_bucket_names()
