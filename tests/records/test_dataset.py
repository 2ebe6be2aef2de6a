"""The batches of a Dataset without `shuffle=True`: order, shards, counts, columns and errors."""

import gzip
import io

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.records.datasets import (
    ID_SPEC,
    corrupt_data,
    corrupt_header,
    flatten,
    make_records,
    read_flat_ids,
    read_ids,
    write_files,
    write_records,
)
from tfcore import DecodeError, InvalidArgumentError, TruncatedError
from tfcore.records import (
    Dataset,
    FixedLenFeature,
    FixedLenSequenceFeature,
    OptionalFeature,
    RecordSequence,
    RecordWriter,
    VarLenFeature,
    _segment_reader,
    serialize_example,
    serialize_sequence_example,
)

parametrize_threads = pytest.mark.parametrize("threads", [1, 2, 5])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """1,000 records in uneven files, of which one is empty and one has several chunks."""
    return write_files(tmp_path_factory.mktemp("files"), [7, 0, 593, 190, 210], padding=4000)


def read_until_error(dataset, error_type, match):
    batches = []
    with pytest.raises(error_type, match=match):
        batches.extend(batch["id"].tolist() for batch in dataset)
    return flatten(batches)


@parametrize_threads
@pytest.mark.parametrize("size", [1, 7, 300, 1000, 1001])
def test_dataset_batches_span_files_in_order(files, size, threads):
    expected = [list(range(start, min(start + size, 1000))) for start in range(0, 1000, size)]
    assert read_ids(Dataset(files, ID_SPEC, batch_size=size, threads=threads)) == expected
    full = Dataset(files, ID_SPEC, batch_size=size, threads=threads, drop_remainder=True)
    assert read_ids(full) == expected[: 1000 // size]


def test_dataset_accepts_every_source_type(tmp_path):
    first = write_records(tmp_path / "a-00000-of-00002.gz", make_records([0, 1]))
    write_records(tmp_path / "a-00001-of-00002.gz", make_records([2]))
    (tmp_path / "dataset_info.json").write_text("{}")
    for source in tmp_path, f"{tmp_path}/a@2.gz", f"{tmp_path}/a-*", f"file://{tmp_path}/a-*":
        assert read_ids(Dataset(source, ID_SPEC)) == [[0, 1, 2]]
    assert read_ids(Dataset([first, io.BytesIO(first.read_bytes())], ID_SPEC)) == [[0, 1, 0, 1]]


def test_dataset_reads_file_object_once(files):
    data = files[0].read_bytes()
    dataset = Dataset(io.BytesIO(data), ID_SPEC)
    assert read_ids(dataset) == [list(range(7))]
    with pytest.raises(InvalidArgumentError, match="<BytesIO> can be read only once"):
        list(dataset)
    with pytest.raises(InvalidArgumentError, match="features cannot be inferred"):
        Dataset(io.BytesIO(data))
    with pytest.raises(InvalidArgumentError, match="records cannot be counted"):
        Dataset(io.BytesIO(data), ID_SPEC, balance_shards=True)


@parametrize_threads
@pytest.mark.parametrize("key", [slice(None), slice(5, 700), slice(None, None, -3), [9, 9, 0, 800]])
def test_dataset_accepts_record_sequence(files, key, threads):
    expected = np.arange(1000)[key].tolist()
    records = RecordSequence(files).select(key)
    dataset = Dataset(records, ID_SPEC, batch_size=64, threads=threads)
    assert (read_flat_ids(dataset), len(dataset)) == (expected, -(-len(expected) // 64))
    for shuffle in True, 50:
        shards = [Dataset(records, ID_SPEC, shuffle=shuffle, shard=(i, 3)) for i in range(3)]
        assert sorted(flatten(map(read_flat_ids, shards))) == sorted(expected)


@pytest.mark.parametrize("shuffle", [0, True])
def test_dataset_rereads_record_sequence_of_file_object(files, shuffle):
    dataset = Dataset(RecordSequence(io.BytesIO(files[0].read_bytes())), shuffle=shuffle)
    assert sorted(read_flat_ids(dataset)) == sorted(read_flat_ids(dataset)) == list(range(7))


def test_dataset_infers_same_features_in_every_shard(tmp_path):
    write_records(tmp_path / "a", [serialize_example({"id": 1, "words": ["a"]})])
    write_records(tmp_path / "b", [serialize_example({"id": 2, "words": ["b", "c"], "score": 0.5})])
    dataset = Dataset(tmp_path, shard=(0, 2))
    assert dataset.features == {
        "id": FixedLenFeature([], "int64"),
        "score": OptionalFeature("float32"),
        "words": VarLenFeature("string"),
    }
    [batch] = dataset
    assert (batch["score"].tolist(), batch["score"].values.dtype) == ([[]], np.float32)


def test_dataset_merges_feature_lists_with_context(tmp_path):
    steps = [[[1, 2], [3, 4]], [[5, 6]]]
    records = [serialize_sequence_example({"id": 7}, {"xy": xy}) for xy in steps]
    write_records(tmp_path / "a", records)
    lists = {"xy": FixedLenSequenceFeature([2], "int8")}
    [batch] = Dataset(tmp_path, ID_SPEC, sequence_features=lists)
    assert batch["id"].tolist() == [7, 7]
    assert batch["xy"].tolist() == [[[1, 2], [3, 4]], [[5, 6], [0, 0]]]
    [batch] = Dataset(tmp_path, sequence_features={"xy": VarLenFeature("int64")})
    assert {name: value.tolist() for name, value in batch.items()} == {"xy": steps}
    for columns in ["id", "xy"], ["id"], ["xy"]:
        assert list(next(iter(Dataset(tmp_path, columns=columns)))) == columns


def test_columns_selects_from_given_or_inferred_spec(files):
    spec = ID_SPEC | {"absent": FixedLenFeature([], "int64")}
    for dataset in Dataset(files, columns=["id"]), Dataset(files, spec, columns=["id"]):
        assert dataset.features == ID_SPEC
        assert list(next(iter(dataset))) == pa.schema(dataset).names == ["id"]
    with pytest.raises(InvalidArgumentError, match=r"columns has 'paddin'.*\['padding'\]"):
        Dataset(files, columns=["paddin"])


@settings(max_examples=25)
@given(st.integers(1, 5), st.integers(1, 12), st.sampled_from([0, 3, 50]))
def test_shards_contain_each_record_once_with_any_seeds(files, file_count, count, shuffle):
    source = [files[0], files[3], files[1], files[4], files[0]][:file_count]
    shards = [
        Dataset(source, ID_SPEC, shard=(i, count), shuffle=shuffle, seed=i) for i in range(count)
    ]
    expected = sorted(read_flat_ids(Dataset(source, ID_SPEC)))
    assert sorted(flatten(map(read_flat_ids, shards))) == expected


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_shards_are_not_made_of_empty_files_only(tmp_path, suffix):
    write_files(tmp_path, [10, 0, 10, 0, 10, 0], suffix=suffix)
    shards = [read_flat_ids(Dataset(tmp_path, ID_SPEC, shard=(i, 2))) for i in range(2)]
    assert list(map(len, shards)) == [15, 15]
    assert sorted(flatten(shards)) == list(range(30))


@pytest.mark.parametrize(("file_count", "count"), [(1, 8), (3, 2), (4, 3), (2, 6), (5, 4)])
def test_shards_of_equal_files_are_equal(tmp_path, file_count, count):
    write_files(tmp_path, [24] * file_count)
    shards = [Dataset(tmp_path, ID_SPEC, shard=(i, count)) for i in range(count)]
    assert {len(read_flat_ids(shard)) for shard in shards} == {24 * file_count // count}


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_balance_shards_equalizes_steps_of_seven_files_on_four_ranks(tmp_path, suffix):
    write_files(tmp_path, [96] * 7, suffix=suffix)

    def count_steps(**options):
        shards = [
            Dataset(tmp_path, ID_SPEC, batch_size=1, shard=(i, 4), **options) for i in range(4)
        ]
        return {len(list(shard)) for shard in shards}

    assert count_steps() == {144, 192}
    assert count_steps(balance_shards=True) == {168}


@pytest.mark.parametrize("shuffle", [0, 30])
@pytest.mark.parametrize("balance_shards", [False, True])
def test_shard_records_do_not_depend_on_index(files, tmp_path, shuffle, balance_shards):
    options = {"shard": (2, 3), "shuffle": shuffle, "balance_shards": balance_shards}
    expected = read_ids(Dataset(files, ID_SPEC, batch_size=40, **options))
    for source in files, files, RecordSequence(files):
        dataset = Dataset(source, ID_SPEC, batch_size=40, index_cache=tmp_path, **options)
        assert dataset.count_records() == 1000
        assert (read_ids(dataset), len(dataset)) == (expected, len(expected))


def test_len_requires_counted_records(files):
    dataset = Dataset(files, ID_SPEC, batch_size=300)
    with pytest.raises(TypeError, match=r"count_records\(\).*to_torch\(\)"):
        len(dataset)
    with pytest.raises(TypeError, match=r"to_torch\(\)"):
        dataset[0]
    assert dataset
    assert (dataset.count_records(), len(dataset)) == (1000, 4)
    empty = Dataset(files[1], ID_SPEC, shuffle=True)
    assert (len(empty), bool(empty), list(empty)) == (0, True, [])


def test_dataset_reads_open_output_only_up_to_its_initial_size(tmp_path):
    paths = [write_records(tmp_path / "a", make_records(range(50), 50_000)), tmp_path / "out"]
    with RecordWriter(paths[1], fsync=False) as writer:
        writer.flush()
        for batch in Dataset(paths, ID_SPEC, batch_size=1, threads=1):
            writer.write_all(make_records(batch["id"], 50_000))
    assert read_flat_ids(Dataset(paths[1], ID_SPEC)) == list(range(50))


@pytest.mark.parametrize("window", [1, 2, 10, 250, 10_000])
def test_shuffle_buffer_order_depends_only_on_seed_and_epoch(files, tmp_path, window):
    def read_order(source=files, epoch=0, **options):
        dataset = Dataset(source, ID_SPEC, shuffle=window, **options)
        dataset.set_epoch(epoch)
        return read_flat_ids(dataset)

    order = read_order()
    assert sorted(order) == list(range(1000)) != order
    assert read_order(threads=1) == read_order(threads=4, batch_size=33) == order
    # Shorter records and compression move every chunk boundary.
    assert read_order(write_files(tmp_path, [7, 0, 593, 190, 210], suffix=".gz")) == order
    assert len({tuple(each) for each in (order, read_order(seed=1), read_order(epoch=1))}) == 3


def test_shuffle_buffer_permutes_nearby_records(files):
    order = read_flat_ids(Dataset(files[2], ID_SPEC, shuffle=50))
    distances = np.abs(np.array(order) - np.arange(7, 600))
    assert 10 < distances.mean() < 25
    assert distances.max() < 100


def test_cycle_length_sets_number_of_interleaved_files(tmp_path):
    write_files(tmp_path, [160] * 80)

    def count_files_in_first_batch(**options):
        dataset = Dataset(tmp_path, ID_SPEC, batch_size=256, **options)
        return len(set(next(iter(dataset))["id"] // 160))

    assert 56 <= count_files_in_first_batch(shuffle=10_000) <= 66
    assert count_files_in_first_batch(shuffle=1000, cycle_length=8) == 8
    assert count_files_in_first_batch(shuffle=True) > 70


@pytest.mark.parametrize("options", [{}, {"shuffle": 20}, {"shuffle": True}])
@parametrize_threads
def test_transform_results_and_exception_arrive_in_order(files, options, threads):
    expected = read_ids(Dataset(files, ID_SPEC, batch_size=10, **options))

    def fail_at_batch_70(batch, rng):
        if batch["id"].tolist() == expected[70]:
            raise ZeroDivisionError
        return batch["id"].tolist()

    options = options | {"transform": fail_at_batch_70, "threads": threads}
    results = []
    with pytest.raises(ZeroDivisionError) as raised:
        results.extend(Dataset(files, ID_SPEC, batch_size=10, **options))
    assert results == expected[:70]
    assert raised.traceback[-1].name == "fail_at_batch_70"


@pytest.mark.parametrize("shuffle", [0, True])
def test_transform_generator_differs_by_seed_epoch_shard_and_batch(files, shuffle):
    def draw_numbers(seed=0, epoch=0, index=0, threads=None):
        options = {"shuffle": shuffle, "seed": seed, "shard": (index, 2), "threads": threads}
        dataset = Dataset(
            files, ID_SPEC, batch_size=50, transform=lambda _, r: r.random(), **options
        )
        dataset.set_epoch(epoch)
        return list(dataset)

    assert draw_numbers(threads=1) == draw_numbers(threads=4)
    numbers = draw_numbers() + draw_numbers(seed=1) + draw_numbers(epoch=1) + draw_numbers(index=1)
    assert len(set(numbers)) == len(numbers)


def test_transform_may_return_none_and_prevents_arrow_export(files):
    dataset = Dataset(files, ID_SPEC, batch_size=500, transform=lambda batch, rng: None)
    assert list(dataset) == [None, None]
    for export in pa.schema, pa.table:
        with pytest.raises(InvalidArgumentError, match="transform"):
            export(dataset)


@parametrize_threads
def test_dataset_raises_feature_error_after_preceding_batches(files, tmp_path, threads):
    bad = write_records(
        tmp_path / "bad", [*make_records(range(25)), serialize_example({"id": "x"})]
    )
    dataset = Dataset([*files, bad, *files], ID_SPEC, batch_size=10, threads=threads)
    match = "bad: record 25: feature 'id'.*int64"
    assert read_until_error(dataset, DecodeError, match) == [*range(1000), *range(20)]
    assert dataset.state_dict()["batches"] == 102


@parametrize_threads
def test_dataset_raises_file_error_after_preceding_batches(files, tmp_path, threads):
    short = tmp_path / "short"
    short.write_bytes(files[2].read_bytes()[:-1])
    dataset = Dataset([files[0], short, *files], ID_SPEC, batch_size=100, threads=threads)
    assert read_until_error(dataset, TruncatedError, "short: record 592") == list(range(500))
    dataset = Dataset([files[0], short], ID_SPEC, batch_size=7, threads=threads)
    short.unlink()
    assert read_until_error(dataset, FileNotFoundError, "short") == list(range(7))


@parametrize_threads
@pytest.mark.parametrize("features", [ID_SPEC, None])
def test_on_damage_is_called_once_and_in_order(tmp_path, threads, features):
    paths = write_files(tmp_path, [100, 100])
    corrupt_data(paths[0], 99)
    corrupt_data(paths[1], 40)
    errors = []
    dataset = Dataset(paths, features, batch_size=8, threads=threads, on_damage=errors.append)
    assert read_flat_ids(dataset) == [i for i in range(200) if i not in (99, 140)]
    assert [error.reason.split(": ")[:2] for error in errors] == [
        [str(paths[0]), "record 99"],
        [str(paths[1]), "record 40"],
    ]


@parametrize_threads
def test_on_damage_exception_arrives_in_order(tmp_path, threads):
    def abort(error):
        raise RuntimeError("aborted")

    [path] = write_files(tmp_path, [100])
    corrupt_data(path, 50)
    dataset = Dataset(path, ID_SPEC, batch_size=10, threads=threads, on_damage=abort)
    assert read_until_error(dataset, RuntimeError, "aborted") == list(range(50))


class TestParallelBlocks:
    """One large uncompressed file is read in fixed blocks, on several threads."""

    @pytest.fixture(autouse=True)
    def block_starts(self, monkeypatch):
        starts, scan_block = [], _segment_reader.scan_block
        monkeypatch.setattr(_segment_reader, "_MIN_BLOCK_BYTES", 10_000)
        monkeypatch.setattr(
            _segment_reader, "scan_block", lambda *args: starts.append(args[2]) or scan_block(*args)
        )
        yield
        assert len(starts) > 2

    def test_records_of_any_size_and_nested_records_are_read_once(self, tmp_path):
        nested = write_records(tmp_path / "nested", make_records(range(300))).read_bytes()
        random = np.random.default_rng(0)
        paddings = [b"x" * 1000] * 1100 + [
            nested if random.random() < 0.3 else bytes(int(random.pareto(1) * 300) % 99_999)
            for _ in range(600)
        ]
        records = [serialize_example({"id": i, "padding": x}) for i, x in enumerate(paddings)]
        dataset = Dataset(write_records(tmp_path / "a", records), batch_size=100, threads=3)
        batches = list(dataset)
        assert read_flat_ids(batches) == list(range(1700))
        assert flatten(batch["padding"] for batch in batches) == paddings

    @pytest.mark.parametrize("corrupt", [corrupt_data, corrupt_header])
    def test_errors_equal_those_of_one_thread(self, tmp_path, corrupt):
        [path] = write_files(tmp_path, [2000], padding=1000)
        corrupt(path, 1500)
        results = []
        for threads in 1, 3:
            errors = []
            dataset = Dataset(path, ID_SPEC, threads=threads, on_damage=errors.append)
            results.append((read_ids(dataset), list(map(str, errors)), dataset.state_dict()))
            dataset = Dataset(path, ID_SPEC, batch_size=7, threads=threads)
            assert read_until_error(dataset, DecodeError, "record 1500: ") == list(range(1498))
        assert results[0] == results[1]


@pytest.mark.parametrize("corrupt", [None, corrupt_data, corrupt_header])
def test_shuffle_buffer_reads_long_records_as_from_compressed_files(tmp_path, corrupt):
    paths = write_files(tmp_path, [90, 50], padding=40_000)
    if corrupt:
        corrupt(paths[0], 70)
    results = []
    for _ in range(2):
        errors = []
        dataset = Dataset(paths, batch_size=9, shuffle=20, on_damage=errors.append)
        batches = [(b["id"].tolist(), b["padding"].tolist()) for b in dataset]
        results.append((batches, [error.offset for error in errors]))
        for path in paths:
            path.write_bytes(gzip.compress(path.read_bytes(), 1))
    assert results[0] == results[1]


def test_max_bytes_limits_batch(files):
    with pytest.raises(DecodeError, match=r"max_bytes.*100000"):
        list(Dataset(files, {"padding": FixedLenFeature([], "string")}, max_bytes=100_000))


@pytest.mark.parametrize(
    ("options", "error_type", "match"),
    [
        ({"batch_size": 0}, InvalidArgumentError, "batch_size must be at least 1, got 0"),
        ({"batch_size": 2.0}, TypeError, "batch_size must be an integer, got float"),
        ({"shuffle": -1}, InvalidArgumentError, "shuffle must be at least 0"),
        ({"seed": None}, TypeError, "seed must be an integer"),
        ({"threads": 0}, InvalidArgumentError, "threads must be at least 1"),
        ({"cycle_length": 0}, InvalidArgumentError, "cycle_length must be at least 1"),
        ({"prefetch_bytes": 0}, InvalidArgumentError, "prefetch_bytes must be at least 1"),
        ({"shard": (2, 2)}, InvalidArgumentError, r"index < count, got \(2, 2\)"),
        ({"shard": 1}, TypeError, "shard must be a pair"),
        ({"columns": "id"}, TypeError, "columns must be a collection of names"),
        ({"transform": 1}, TypeError, "transform must be callable"),
        ({"on_damage": "skip"}, TypeError, "on_damage must be callable"),
        ({"index_cache": "memory://cache"}, InvalidArgumentError, "must be a local directory"),
    ],
)
def test_dataset_rejects_invalid_argument(files, options, error_type, match):
    with pytest.raises(error_type, match=match):
        Dataset(files, ID_SPEC, **options)
