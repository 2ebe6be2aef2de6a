"""`Dataset.to_torch()` under each DataLoader configuration, and the training examples."""

import collections
import copy
import itertools
import os
import signal
import subprocess
import sys
import time

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset
from torchdata.stateful_dataloader import StatefulDataLoader

from tests.doc_pages import ROOT, run_code_blocks
from tests.records.datasets import ID_SPEC, flatten, read_flat_ids, read_ids, write_files
from tests.runtime.support import run_python
from tfcore import InvalidArgumentError
from tfcore.records import Dataset, Ragged, RecordSequence, VarLenFeature

pytestmark = pytest.mark.filterwarnings(
    "ignore:This DataLoader will create", "ignore:.*fork:DeprecationWarning", "ignore:.*set_vital"
)
parametrize_shuffle = pytest.mark.parametrize("shuffle", [10, True])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("files"), [30, 0, 46, 21])


def make_loader(dataset, worker_count=0, loader_class=DataLoader, context="fork", **options):
    if worker_count:
        options["multiprocessing_context"] = context
    return loader_class(dataset, batch_size=None, num_workers=worker_count, **options)


def make_dataset(files, shuffle, **options):
    return Dataset(files, ID_SPEC, batch_size=8, shuffle=shuffle, **options).to_torch()


def read_epoch(dataset, epoch, loader=None):
    dataset.set_epoch(epoch)
    return read_ids(dataset if loader is None else loader)


def test_data_loader_error_recommends_to_torch(files):
    for shuffle, batch_size in itertools.product([0, True], [1, None]):
        with pytest.raises(TypeError, match=r"to_torch\(\)"):
            next(iter(DataLoader(Dataset(files, ID_SPEC, shuffle=shuffle), batch_size)))


def test_data_loader_batches_record_sequence(files):
    records = RecordSequence(files)
    assert flatten(DataLoader(records, batch_size=10, collate_fn=list)) == list(records)


def test_to_torch_converts_results_of_transform(files):
    def restructure(batch, rng):
        ids = batch["id"].values
        assert isinstance(ids, np.ndarray)
        nested = {
            "reversed": ids[::-1],
            "scalar": ids[0],
            "bfloat16": ids.astype(ml_dtypes.bfloat16),
        }
        return batch | {"nested": nested, "read_only": np.broadcast_to(ids, (2, 3))}

    spec = {"id": VarLenFeature("int64"), "padding": VarLenFeature("string")}
    dataset = Dataset(files, spec, batch_size=3, transform=restructure).to_torch()
    assert isinstance(dataset, IterableDataset)
    for worker_count in 0, 1:
        batch = next(iter(make_loader(dataset, worker_count)))
        assert isinstance(batch["id"], Ragged)
        assert all(isinstance(field, torch.Tensor) for field in batch["id"])
        assert (batch["id"].tolist(), batch["padding"].tolist()) == ([[0], [1], [2]], [[b""]] * 3)
        assert batch["nested"]["reversed"].tolist() == [2, 1, 0]
        assert batch["nested"]["scalar"].shape == ()
        assert batch["nested"]["bfloat16"].dtype == torch.bfloat16
        assert batch["read_only"].tolist() == [[0, 1, 2]] * 2


@pytest.mark.parametrize("shuffle", [0, 10, True])
@pytest.mark.parametrize(("worker_count", "drop_remainder"), [(0, False), (2, True), (3, False)])
def test_ranks_take_equal_steps_and_deliver_each_record_once(
    files, shuffle, worker_count, drop_remainder
):
    options = {"drop_remainder": drop_remainder}
    ranks = [make_dataset(files, shuffle, shard=(rank, 2), **options) for rank in range(2)]
    batches = [read_ids(make_loader(dataset, worker_count)) for dataset in ranks]
    assert {*map(len, batches), *map(len, ranks)} == {6 if drop_remainder else 7}
    ids = flatten(flatten(batches))
    assert len(set(ids)) == len(ids) == (96 if drop_remainder else 97)
    if shuffle is True:
        assert batches == list(map(read_ids, ranks))


@pytest.mark.parametrize(
    ("context", "is_persistent", "shuffle"),
    [("fork", False, 10), ("fork", True, 10), ("fork", True, True), ("forkserver", True, True)],
)
def test_set_epoch_reaches_workers(files, context, is_persistent, shuffle):
    torch.multiprocessing.set_forkserver_preload(["torch"])
    dataset = copy.deepcopy(make_dataset(files, shuffle))
    loader = make_loader(dataset, 2, context=context, persistent_workers=is_persistent)
    epochs = [read_epoch(dataset, epoch, loader) for epoch in (0, 1, 0)]
    assert epochs[0] == epochs[2] != epochs[1]
    assert sorted(flatten(epochs[1])) == list(range(97))
    with pytest.raises(RuntimeError, match="StatefulDataLoader"):
        dataset.state_dict()


@parametrize_shuffle
def test_loaded_state_applies_to_one_iteration_of_its_epoch(files, shuffle):
    dataset = make_dataset(files, shuffle)
    expected = [read_epoch(dataset, epoch) for epoch in range(3)]
    dataset.set_epoch(1)
    read_ids(itertools.islice(make_loader(dataset), 5))
    state = dataset.state_dict()
    for epoch, first_batches in (None, expected[1][5:]), (1, expected[1][5:]), (2, expected[2]):
        for is_set_first in False, True:
            resumed = make_dataset(files, shuffle)
            calls = [lambda: resumed.load_state_dict(state), lambda: resumed.set_epoch(epoch)]  # noqa: B023
            for call in calls[:1] if epoch is None else calls[:: -1 if is_set_first else 1]:
                call()
            assert read_ids(make_loader(resumed)) == first_batches
            assert read_ids(make_loader(resumed)) == expected[epoch or 1]
    original = Dataset(files, ID_SPEC, batch_size=8, shuffle=shuffle)
    original.load_state_dict(state)
    resumed = original.to_torch()
    assert read_ids(resumed) == expected[1][5:]
    resumed.load_state_dict(state)
    with pytest.raises(InvalidArgumentError, match="needs num_workers=0"):
        list(make_loader(resumed, 1))


def test_global_shuffle_resumes_on_more_ranks(files):
    dataset = make_dataset(files, True, shard=(0, 2))
    read_ids(itertools.islice(make_loader(dataset), 2))
    ranks = [make_dataset(files, True, shard=(rank, 3)) for rank in range(3)]
    for rank in ranks:
        rank.load_state_dict(dataset.state_dict())
    steps = zip(*[read_ids(make_loader(rank)) for rank in ranks], strict=True)
    assert flatten(flatten(steps)) == read_flat_ids(make_dataset(files, True))[32:]


@parametrize_shuffle
@pytest.mark.parametrize(("worker_count", "is_persistent"), [(0, False), (2, False), (2, True)])
def test_stateful_data_loader_resumes_exactly(files, shuffle, worker_count, is_persistent):
    def make_pair():
        dataset = make_dataset(files, shuffle, shard=(1, 2))
        options = {"persistent_workers": is_persistent}
        return dataset, make_loader(dataset, worker_count, StatefulDataLoader, **options)

    dataset, loader = make_pair()
    dataset.set_epoch(1)
    batches, states = zip(*[(b["id"].tolist(), loader.state_dict()) for b in loader], strict=True)
    next_epoch = read_epoch(dataset, 2, loader)
    for index, calls_set_epoch in (2, True), (3, False), (6, True):
        dataset, loader = make_pair()
        loader.load_state_dict(states[index])
        if calls_set_epoch:
            dataset.set_epoch(1)
        assert tuple(read_ids(loader)) == batches[index + 1 :]
        assert read_epoch(dataset, 2, loader) == next_epoch
    dataset, loader = make_pair()
    loader.load_state_dict(states[-1])
    assert sorted(read_epoch(dataset, 2, loader)) == sorted(next_epoch)


def test_training_example_is_killed_on_two_ranks_and_resumes_on_three(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    command = [ROOT / "examples" / "torch_training.py", tmp_path]
    with subprocess.Popen(
        [sys.executable, *command, "--ranks=2", "--delay=0.2"],
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        while not (tmp_path / "checkpoint.pt").exists():
            assert process.poll() is None
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGKILL)
        first_output = process.stdout.read()
    second_output = run_python(*command, "--ranks=3", "--delay=0")
    # Steps after the checkpoint are repeated, so the second run replaces them.
    steps = {}
    for output in first_output, second_output:
        rows = collections.defaultdict(list)
        for line in output.splitlines():
            if line.startswith("epoch="):
                row = dict(field.split("=") for field in line.split())
                rows[int(row["step"])].append(row)
        steps |= rows
    assert min(rows) > 5
    assert (len(steps[1]), len(steps[max(steps)])) == (2, 3)
    reference = Dataset(tmp_path / "data", ID_SPEC, batch_size=48, shuffle=True)
    expected = read_epoch(reference, 0) + read_epoch(reference, 1)
    for step, expected_ids in zip(sorted(steps), expected, strict=True):
        rows = sorted(steps[step], key=lambda row: row["rank"])
        assert [int(id_) for row in rows for id_ in row["ids"].split(",")] == expected_ids
    assert all(float(row["loss"]) < 0.4 for row in rows)


def test_grain_example_mixes_two_sources():
    assert run_python(ROOT / "examples" / "jax_grain_mixture.py").splitlines() == [
        "records of each source: [1200, 400]",
        "weights: [1.0, -2.0, 3.0]",
    ]


def test_training_tutorial_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_code_blocks(ROOT / "docs" / "guide" / "training.md", "python", "pycon", "py")
