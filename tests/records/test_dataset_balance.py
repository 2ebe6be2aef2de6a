"""`shuffle=True` and balanced shards: exactly-once delivery in equal numbers of steps."""

import collections
import gzip
import itertools

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.records.datasets import (
    ID_SPEC,
    copy_as_json,
    corrupt_data,
    corrupt_header,
    flatten,
    get_frame_offset,
    make_records,
    read_flat_ids,
    read_ids,
    write_files,
    write_records,
)
from tfcore import DecodeError, InvalidArgumentError
from tfcore._io import locate
from tfcore.records import Dataset, RecordSequence, serialize_example
from tfcore.records._random_access import RecordRange, RecordRanges
from tfcore.records._sampling import make_permutation

RECORD_COUNTS = st.lists(st.integers(0, 30), min_size=1, max_size=6)


def make_shards(source, count, **options):
    return [Dataset(source, ID_SPEC, shard=(index, count), **options) for index in range(count)]


def can_balance(record_count, shard_count, batch_size):
    return -(-record_count // (shard_count * batch_size)) * shard_count <= record_count


@pytest.mark.parametrize("size", [0, 1, 2, 255, 256, 257, 5000])
def test_permutation_is_bijection(size):
    assert sorted(make_permutation(size, 0, 0).apply([range(size)])) == list(range(size))


def test_permutation_order_is_stable():
    assert make_permutation(10, 0, 0).apply([range(10)]).tolist() == [7, 3, 2, 8, 1, 9, 6, 0, 5, 4]
    assert make_permutation(10**12, 2**70, 3).apply([range(5, 7)]).tolist() == [
        434921390869,
        224675124789,
    ]


def test_permutation_is_uniform():
    orders = [tuple(make_permutation(4, 0, epoch).apply([range(4)])) for epoch in range(4800)]
    counts = np.array(list(collections.Counter(orders).values()))
    assert len(counts) == 24
    assert ((counts - 200) ** 2 / 200).sum() < 50  # the 0.999 quantile of chi-squared with 23 d.f.
    # 1,000 sorted classes: a uniform batch of 256 has 226 of them on average.
    batches = make_permutation(1_024_000, 0, 0).apply([range(256 * 200)]).reshape(200, 256) // 1024
    assert 224 < np.mean([len(set(batch)) for batch in batches]) < 228


@settings(max_examples=120)
@given(
    record_counts=RECORD_COUNTS,
    shard_count=st.integers(1, 5),
    batch_size=st.integers(1, 7),
    shuffle=st.sampled_from([True, 0, 6]),
    drop_remainder=st.booleans(),
    threads=st.integers(1, 3),
)
@example([13], 4, 3, True, False, 1)  # The last step borrows from the previous one.
@example([3], 4, 3, True, False, 1)
def test_balanced_shards_deliver_each_record_once_in_equal_steps(
    tmp_path_factory, record_counts, shard_count, batch_size, shuffle, drop_remainder, threads
):
    suffix = ".gz" if shuffle is not True and threads == 2 else ""
    paths = write_files(tmp_path_factory.mktemp("data"), record_counts, suffix=suffix)
    total, step_size = sum(record_counts), shard_count * batch_size
    options = {"batch_size": batch_size, "shuffle": shuffle, "drop_remainder": drop_remainder}
    if not (drop_remainder or can_balance(total, shard_count, batch_size)):
        with pytest.raises(InvalidArgumentError, match="drop_remainder=True"):
            make_shards(paths, shard_count, balance_shards=True, **options)
        return
    shards = make_shards(paths, shard_count, balance_shards=True, threads=threads, **options)
    steps = list(zip(*map(read_ids, shards), strict=True))
    assert {len(shard) for shard in shards} == {len(steps)}
    ids = flatten(flatten(steps))
    assert len(set(ids)) == len(ids) == total - total % step_size * drop_remainder
    for index, step in enumerate(steps):
        sizes = set(map(len, step))
        assert 1 <= min(sizes) >= max(sizes) - 1
        assert sizes == {batch_size} or (not drop_remainder and index >= len(steps) - 2)
    if shuffle is True:
        assert ids == read_flat_ids(Dataset(paths, ID_SPEC, shuffle=True))[: len(ids)]


@settings(max_examples=60)
@given(
    record_counts=RECORD_COUNTS,
    phases=st.lists(st.tuples(st.integers(1, 4), st.integers(1, 5), st.integers(0, 6)), max_size=3),
)
def test_global_shuffle_resumes_with_any_shard_count_and_batch_size(
    tmp_path_factory, record_counts, phases
):
    paths = write_files(tmp_path_factory.mktemp("data"), record_counts)
    reference = Dataset(paths, ID_SPEC, shuffle=True, seed=7)
    reference.set_epoch(2)
    state, ids, total = reference.state_dict(), [], sum(record_counts)
    for shard_count, batch_size, step_count in [*phases, (1, 4, None)]:
        if not can_balance(total, shard_count, batch_size):
            continue
        shards = make_shards(paths, shard_count, batch_size=batch_size, shuffle=True, seed=7)
        if not can_balance(total - len(ids), shard_count, batch_size):
            with pytest.raises(InvalidArgumentError, match=r"remaining.*drop_remainder=True"):
                shards[0].load_state_dict(state)
            continue
        for shard in shards:
            shard.load_state_dict(copy_as_json(state))
        batches = [read_ids(itertools.islice(shard, step_count)) for shard in shards]
        ids += flatten(flatten(zip(*batches, strict=True)))
        state = shards[0].state_dict()
        assert all(shard.state_dict() == state for shard in shards)
        assert state["records"] == len(ids)
    assert ids == read_flat_ids(reference)


def test_global_shuffle_order_depends_on_seed_and_epoch_but_not_on_files(tmp_path):
    def read_order(source, seed=0, epoch=0):
        dataset = Dataset(source, ID_SPEC, shuffle=True, seed=seed)
        dataset.set_epoch(epoch)
        return tuple(read_flat_ids(dataset))

    paths = write_files(tmp_path, [20, 0, 80])
    assert read_order(paths) == read_order(write_records(tmp_path / "x", make_records(range(100))))
    assert len({read_order(paths), read_order(paths, seed=1), read_order(paths, epoch=1)}) == 3


def test_global_shuffle_rejects_compressed_files(tmp_path):
    with pytest.raises(InvalidArgumentError, match=r"compressed \(gzip\).*shuffle=10_000"):
        Dataset(write_files(tmp_path, [3], suffix=".gz"), ID_SPEC, shuffle=True)


@pytest.mark.parametrize("threads", [1, 3])
def test_global_shuffle_raises_at_corrupt_record(tmp_path, threads):
    paths = write_files(tmp_path, [50, 50])
    dataset = Dataset(paths, ID_SPEC, batch_size=1, shuffle=True, threads=threads)
    order, ids = read_flat_ids(dataset), []
    corrupt_data(paths[1], 10)
    with pytest.raises(DecodeError, match="part-0001: record 10: ") as raised:
        ids.extend(batch["id"].item() for batch in dataset)
    assert ids == order[: order.index(60)]
    assert raised.value.offset == get_frame_offset(paths[1], 10)


def test_global_shuffle_error_names_file_record_and_offset(tmp_path):
    paths = write_files(tmp_path, [20])
    paths.append(
        write_records(tmp_path / "bad", [*make_records([1]), serialize_example({"id": "x"})])
    )
    errors = []
    for shuffle in 0, True:
        with pytest.raises(DecodeError, match="bad: record 1: feature 'id'") as raised:
            list(Dataset(paths, ID_SPEC, shuffle=shuffle))
        errors.append(str(raised.value))
    assert errors[0] == errors[1]


@pytest.mark.parametrize("corrupt", [corrupt_data, corrupt_header])
@pytest.mark.parametrize(("shuffle", "is_compressed"), [(True, 0), (0, 0), (9, 0), (0, 1), (9, 1)])
@pytest.mark.parametrize("record_index", [0, 10, 29])
def test_corrupt_record_keeps_its_position(tmp_path, corrupt, shuffle, is_compressed, record_index):
    paths = write_files(tmp_path, [10, 30, 20])
    options = {"batch_size": 2, "shuffle": shuffle, "balance_shards": True}
    expected = [
        [[id_ for id_ in batch if id_ != 10 + record_index] for batch in read_ids(shard)]
        for shard in make_shards(paths, 3, **options)
    ]
    corrupt(paths[1], record_index)
    if is_compressed:
        paths[1].write_bytes(gzip.compress(paths[1].read_bytes()))
    errors = []
    shards = make_shards(paths, 3, on_damage=errors.append, **options)
    is_reported_by_index = corrupt is corrupt_header and not is_compressed
    assert len(errors) == 3 * is_reported_by_index
    assert list(map(read_ids, shards)) == expected
    assert len(errors) == (3 if is_reported_by_index else 1)
    assert f"record {record_index}: " in errors[0].reason


@pytest.mark.parametrize("shuffle", [0, 5, True])
def test_record_ranges_have_length_and_are_checked(tmp_path, shuffle):
    first, second = map(locate, write_files(tmp_path, [10, 20]))

    def make_dataset(*ranges):
        source = RecordRanges(itertools.starmap(RecordRange, ranges))
        return Dataset(source, ID_SPEC, batch_size=4, shuffle=shuffle)

    dataset = make_dataset((second, 5, 8, 20), (first, 0, 10, 10), (second, 18, 20, 20))
    assert (len(dataset), dataset.count_records()) == (4, 15)
    assert sorted(read_flat_ids(dataset)) == [*range(10), 15, 16, 17, 28, 29]
    for count in 9, 11:
        with pytest.raises(DecodeError, match=f"expected {count} records, but the file has 10"):
            list(make_dataset((first, 0, count, count)))
    state = make_dataset((first, 0, 5, 10)).state_dict()
    with pytest.raises(InvalidArgumentError, match="selection"):
        make_dataset((first, 5, 10, 10)).load_state_dict(state)


@pytest.mark.parametrize("shuffle", [0, True])
def test_balanced_dataset_raises_if_counted_file_changes(tmp_path, shuffle):
    [path] = write_files(tmp_path, [10])
    dataset = Dataset(path, ID_SPEC, shuffle=shuffle, balance_shards=True)
    write_records(path, make_records(range(20, 28)))
    with pytest.raises((DecodeError, OSError), match=r"expected 10 records|was replaced"):
        list(dataset)


@pytest.mark.parametrize("record_count", [0, 8, 12])
def test_unbalanced_dataset_raises_if_counted_file_changes(tmp_path, record_count):
    dataset = Dataset(write_files(tmp_path, [10]), ID_SPEC)
    dataset.count_records()
    write_files(tmp_path, [record_count])
    with pytest.raises(DecodeError, match=f"expected 10 records, but the file has {record_count}"):
        list(dataset)


def test_selected_sequence_raises_or_skips_corrupt_record(tmp_path):
    [path] = write_files(tmp_path, [10])
    corrupt_data(path, 4)
    records, errors = RecordSequence(path).select([8, 6, 4, 2]), []
    batches = iter(Dataset(records, ID_SPEC, batch_size=2))
    assert next(batches)["id"].tolist() == [8, 6]
    with pytest.raises(DecodeError, match="record 4: "):
        next(batches)
    dataset = Dataset(records, ID_SPEC, batch_size=1, on_damage=errors.append)
    assert (read_ids(dataset), len(errors)) == ([[8], [6], [], [2]], 1)
