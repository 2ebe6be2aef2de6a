"""Saving and loading the position of a Dataset."""

import copy
import itertools
import json
import pickle
import shutil

import fsspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.io.http_server import serve
from tests.records import write_dataset_states
from tests.records.datasets import (
    ID_SPEC,
    copy_as_json,
    corrupt_data,
    make_records,
    read_flat_ids,
    read_ids,
    write_files,
    write_records,
)
from tfcore import InvalidArgumentError
from tfcore.records import Dataset, RecordSequence

parametrize_shuffle = pytest.mark.parametrize("shuffle", [0, 20, True])


@pytest.fixture
def files(tmp_path):
    (tmp_path / "data").mkdir()
    return write_files(tmp_path / "data", [30, 0, 45, 25])


def add_random_number(batch, rng):
    return batch["id"].tolist(), rng.random()


def get_state_after(dataset, batch_count):
    iterator = iter(dataset)
    for _ in range(batch_count):
        next(iterator)
    return dataset.state_dict()


@settings(max_examples=100)
@given(
    record_counts=st.lists(st.integers(0, 25), min_size=1, max_size=7),
    suffix=st.sampled_from(["", ".gz"]),
    shard_count=st.integers(1, 3),
    has_corruption=st.booleans(),
    options=st.fixed_dictionaries(
        {
            "batch_size": st.integers(2, 9),
            "shuffle": st.sampled_from([0, 1, 4, 17, 200]),
            "cycle_length": st.sampled_from([None, 1, 2, 3]),
            "balance_shards": st.booleans(),
            "drop_remainder": st.booleans(),
        }
    ),
)
def test_streaming_resumes_exactly_at_every_batch(
    tmp_path_factory, record_counts, suffix, shard_count, has_corruption, options
):
    paths = write_files(tmp_path_factory.mktemp("data"), [*record_counts, 3], suffix=suffix)
    options = options | {"shard": (shard_count - 1, shard_count), "transform": add_random_number}
    if has_corruption and record_counts[0] and not suffix:
        corrupt_data(paths[0], record_counts[0] // 2)
        options["on_damage"] = repr
    dataset = Dataset(paths, ID_SPEC, threads=3, **options)
    dataset.set_epoch(3)
    states, batches = [dataset.state_dict()], []
    for batch in dataset:
        batches.append(batch)
        states.append(dataset.state_dict())
    for index, state in enumerate(states):
        resumed = Dataset(paths, ID_SPEC, threads=1 + index % 2, **options)
        resumed.load_state_dict(copy_as_json(state))
        assert resumed.state_dict() == state
        actual = [(batch, resumed.state_dict()) for batch in resumed]
        assert actual == list(zip(batches[index:], states[index + 1 :], strict=True))


@parametrize_shuffle
@pytest.mark.parametrize("key", [slice(10, 90), slice(None, None, -1)])
def test_record_sequence_source_resumes_exactly(files, shuffle, key):
    options = {"batch_size": 7, "shuffle": shuffle, "shard": (1, 2), "transform": add_random_number}
    dataset = Dataset(RecordSequence(files).select(key), ID_SPEC, **options)
    expected = list(dataset)
    for count in range(len(expected) + 1):
        dataset.load_state_dict(get_state_after(dataset, count))
        assert list(pickle.loads(pickle.dumps(dataset))) == list(dataset) == expected[count:]


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("shuffle", [0, 100])
def test_streaming_resume_skips_finished_files_and_seeks(tmp_path, shuffle, suffix):
    paths = write_files(tmp_path, [1000] * (12 if suffix else 2), padding=200, suffix=suffix)
    options = {"batch_size": 50, "shuffle": shuffle, "cycle_length": 2}
    dataset = Dataset(paths, ID_SPEC, **options)
    expected = read_ids(dataset)
    count = len(expected) * 95 // 100
    state = get_state_after(dataset, count)
    with serve(tmp_path) as server:
        resumed = Dataset([f"{server.url}/{path.name}" for path in paths], ID_SPEC, **options)
        resumed.load_state_dict(state)
        assert read_ids(resumed) == expected[count:]
        assert server.requested_bytes < sum(path.stat().st_size for path in paths) * 0.2


def test_global_shuffle_resume_downloads_only_remaining_records(tmp_path):
    [path] = write_files(tmp_path, [200], padding=1000)
    options = {"batch_size": 10, "shuffle": True, "index_cache": tmp_path / "cache"}
    expected = read_ids(dataset := Dataset(path, ID_SPEC, **options))
    state = get_state_after(dataset, 19)
    with serve(tmp_path) as server:
        Dataset(f"{server.url}/{path.name}", ID_SPEC, **options)
        server.requests.clear()
        resumed = Dataset(f"{server.url}/{path.name}", ID_SPEC, **options)
        resumed.load_state_dict(state)
        assert read_ids(resumed) == expected[19:]
        assert server.requested_bytes < path.stat().st_size * 0.06


@parametrize_shuffle
def test_state_loads_in_other_directory_and_with_renewed_signature(files, tmp_path, shuffle):
    options = {"batch_size": 10, "shuffle": shuffle}
    expected = read_ids(dataset := Dataset(files, ID_SPEC, **options))
    state = get_state_after(dataset, 4)
    with serve(shutil.move(tmp_path / "data", tmp_path / "moved")) as server:
        signed = [[f"{server.url}/{path.name}?sig={sig}" for path in files] for sig in "ab"]
        for source in tmp_path / "moved", *signed:
            resumed = Dataset(source, ID_SPEC, **options)
            resumed.load_state_dict(state)
            state = resumed.state_dict()
            assert read_ids(resumed) == expected[4:]


@parametrize_shuffle
@pytest.mark.parametrize("record_count", [20, 56])
def test_load_state_dict_rejects_rewritten_file(files, shuffle, record_count):
    state = get_state_after(Dataset(files, ID_SPEC, batch_size=10, shuffle=shuffle), 4)
    write_records(files[0], make_records(range(record_count)))
    with pytest.raises(InvalidArgumentError, match="file_sizes"):
        Dataset(files, ID_SPEC, batch_size=10, shuffle=shuffle).load_state_dict(state)


@pytest.mark.parametrize(
    ("saved", "loading", "name"),
    [
        ({"seed": 1}, {}, "seed"),
        ({"shard": (1, 2)}, {}, "shard"),
        ({"batch_size": 5}, {}, "batch_size"),
        ({"shuffle": 9}, {}, "shuffle"),
        ({"shuffle": 1}, {"shuffle": True}, "shuffle"),
        ({"shuffle": True}, {"shuffle": 1}, "shuffle"),
        ({"shuffle": True, "seed": 1}, {"shuffle": True}, "seed"),
        ({"shuffle": 9}, {"shuffle": 9, "cycle_length": 2}, "cycle_length"),
        ({"shard": (0, 2)}, {"shard": (0, 2), "balance_shards": True}, "balance_shards"),
    ],
)
def test_load_state_dict_names_incompatible_argument(files, saved, loading, name):
    state = Dataset(files, ID_SPEC, **saved).state_dict()
    with pytest.raises(InvalidArgumentError, match=f"the state is from a dataset with {name} "):
        Dataset(files, ID_SPEC, **loading).load_state_dict(state)


def test_load_state_dict_rejects_other_files_and_malformed_states(files):
    dataset = Dataset(files, ID_SPEC, batch_size=10, shuffle=20)
    state = get_state_after(dataset, 5)
    with pytest.raises(InvalidArgumentError, match="with files "):
        Dataset(files[::-1], ID_SPEC, batch_size=10, shuffle=20).load_state_dict(state)
    for name in state.keys() - {"version"}:
        with pytest.raises(InvalidArgumentError, match=f"it has no '{name}'"):
            dataset.load_state_dict({key: state[key] for key in state if key != name})
    for name, value in itertools.product(state["cursor"], [-1, 10**30, "z", [[9, 0, 0, 0]]]):
        with pytest.raises(InvalidArgumentError, match="invalid cursor"):
            dataset.load_state_dict(state | {"cursor": state["cursor"] | {name: value}})
    with pytest.raises(InvalidArgumentError, match="version 2"):
        dataset.load_state_dict(state | {"version": 2})
    assert dataset.state_dict() == state


def test_state_cycle_length_applies_to_its_epoch_only(files):
    saving, loading, default = (
        Dataset(files, ID_SPEC, batch_size=10, shuffle=20, cycle_length=length)
        for length in (2, None, None)
    )
    loading.load_state_dict(get_state_after(saving, 3))
    assert read_ids(loading) == read_ids(saving)[3:]
    assert read_ids(loading) == read_ids(saving) != read_ids(default)
    for dataset in loading, default:
        dataset.set_epoch(1)
    assert read_ids(loading) == read_ids(default)


@parametrize_shuffle
def test_state_dict_ignores_nested_iterations(files, shuffle):
    dataset = Dataset(files, ID_SPEC, batch_size=10, shuffle=shuffle)
    expected, training = read_ids(dataset), iter(dataset)
    for _ in range(4):
        next(training)
    next(iter(dataset))
    assert read_ids(dataset) == expected
    resumed = copy.copy(dataset)
    resumed.load_state_dict(dataset.state_dict())
    assert read_ids(resumed) == read_ids(training) == expected[4:]


def test_state_dict_raises_with_two_unfinished_iterators(files):
    dataset = Dataset(files, ID_SPEC, batch_size=10)
    first, second = iter(dataset), iter(dataset)
    next(first), next(first), next(second)
    with pytest.raises(RuntimeError, match="2 unfinished iterators"):
        dataset.state_dict()
    assert (first.state_dict()["batches"], second.state_dict()["batches"]) == (2, 1)
    second.close()
    assert dataset.state_dict()["batches"] == 2
    del first
    assert dataset.state_dict()["batches"] == 2


def test_set_epoch_and_load_state_dict_supersede_iterators(files):
    dataset = Dataset(files, ID_SPEC, batch_size=40)
    older = iter(dataset)
    next(older)
    dataset.load_state_dict(state := dataset.state_dict())
    next(older)
    dataset.set_epoch(0)
    assert dataset.state_dict() == state
    assert [len(read_ids(dataset)) for _ in range(2)] == [2, 3]
    dataset.load_state_dict(state)
    dataset.set_epoch(1)
    del older
    assert (dataset.state_dict()["batches"], len(read_ids(dataset))) == (0, 3)


def test_dataset_pickles_during_iteration(files):
    dataset = Dataset(files, ID_SPEC, batch_size=10, shuffle=20)
    iterator = iter(dataset)
    next(iterator)
    restored = pickle.loads(pickle.dumps(dataset))
    assert restored.state_dict() == dataset.state_dict()
    assert len(read_flat_ids(restored)) == 100


@pytest.mark.parametrize(
    "path", sorted(write_dataset_states.DIRECTORY.iterdir()), ids=lambda p: p.stem
)
def test_states_of_each_release_resume_exactly(path, request):
    urls, cases = write_dataset_states.write_memory_files(), json.loads(path.read_text())
    request.addfinalizer(lambda: fsspec.filesystem("memory").rm("/dataset-states", recursive=True))
    for case in cases:
        for index, state in enumerate(case["states"]):
            dataset = Dataset(urls, ID_SPEC, **case["options"])
            dataset.load_state_dict(state)
            # Stop once more, to resume from a state that was derived from the stored one.
            batches = read_ids(itertools.islice(dataset, 2))
            resumed = Dataset(urls, ID_SPEC, **case["options"])
            resumed.load_state_dict(dataset.state_dict())
            assert batches + read_ids(resumed) == case["batches"][index:]
        if "version" not in state:
            dataset = Dataset(urls, ID_SPEC, cycle_length=8, **case["options"])
            dataset.set_epoch(2)
            assert read_ids(dataset) == case["batches"]
            with pytest.raises(InvalidArgumentError, match="with files "):
                Dataset(urls[::-1], ID_SPEC, **case["options"]).load_state_dict(state)
