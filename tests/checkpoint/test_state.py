"""Which saves update the `checkpoint` state file, and which prefixes are rejected."""

import time

import pytest
from google.protobuf import text_format

from tests.checkpoint.support import read_files
from tests.threads import run_in_threads
from tfcore import DecodeError, InvalidArgumentError, protos
from tfcore.checkpoint import latest_checkpoint, load_variable, save_checkpoint


def save_step(directory, name, **options):
    save_checkpoint(directory / name, {"name": name}, fsync=False, **options)


def read_state(directory):
    return text_format.Parse((directory / "checkpoint").read_text(), protos.CheckpointState())


def write_state(directory, **fields):
    text = text_format.MessageToString(protos.CheckpointState(**fields))
    (directory / "checkpoint").write_text(text)


@pytest.mark.parametrize(
    ("name", "update_state", "expected"),
    [
        ("ckpt-10", None, ["ckpt-1", "ckpt-9", "ckpt-10"]),
        ("ckpt-9", None, ["ckpt-1", "ckpt-9"]),
        ("ckpt-2", None, ["ckpt-1", "ckpt-9"]),
        ("best-10", None, ["ckpt-1", "ckpt-9"]),
        ("best", None, ["ckpt-1", "ckpt-9"]),
        ("ckpt-10", False, ["ckpt-1", "ckpt-9"]),
        ("ckpt-1", True, ["ckpt-9", "ckpt-1"]),
        ('é "best"', True, ["ckpt-1", "ckpt-9", 'é "best"']),
    ],
)
def test_save_checkpoint_records_successor(tmp_path, name, update_state, expected):
    for earlier_name in "ckpt-1", "ckpt-9":
        save_step(tmp_path, earlier_name)
    save_step(tmp_path, name, update_state=update_state)
    assert read_state(tmp_path) == protos.CheckpointState(
        model_checkpoint_path=expected[-1], all_model_checkpoint_paths=expected
    )
    assert load_variable(tmp_path, "name").decode() == expected[-1]


def test_save_checkpoint_writes_no_state_for_unnumbered_prefix(tmp_path):
    save_step(tmp_path, "model")
    assert not (tmp_path / "checkpoint").exists()


def test_save_checkpoint_preserves_entries_and_timestamps(tmp_path):
    write_state(
        tmp_path,
        model_checkpoint_path="/original/ckpt-2",
        all_model_checkpoint_paths=["/original/ckpt-1", "/original/ckpt-2"],
        all_model_checkpoint_timestamps=[10.5, 20.5],
        last_preserved_timestamp=5.5,
    )
    start_time = time.time()
    save_step(tmp_path, "ckpt-2")
    state = read_state(tmp_path)
    assert state.all_model_checkpoint_paths == ["/original/ckpt-1", "ckpt-2"]
    first_timestamp, new_timestamp = state.all_model_checkpoint_timestamps
    assert (first_timestamp, state.last_preserved_timestamp) == (10.5, 5.5)
    assert start_time <= new_timestamp <= time.time()


def test_save_checkpoint_preserves_latest_entry_that_is_not_listed(tmp_path):
    write_state(tmp_path, model_checkpoint_path="ckpt-1")
    save_step(tmp_path, "ckpt-2")
    assert read_state(tmp_path).all_model_checkpoint_paths == ["ckpt-1", "ckpt-2"]


def test_save_checkpoint_never_overwrites_invalid_state_file(tmp_path):
    (tmp_path / "checkpoint").write_bytes(b"PK\x03\x04")
    with pytest.warns(RuntimeWarning, match="ckpt-1 was saved, but .*checkpoint was not updated"):
        save_step(tmp_path, "ckpt-1")
    with pytest.raises(DecodeError, match="is not a CheckpointState"):
        save_step(tmp_path, "ckpt-2", update_state=True)
    assert (tmp_path / "checkpoint").read_bytes() == b"PK\x03\x04"
    assert load_variable(tmp_path / "ckpt-1", "name") == b"ckpt-1"


def test_concurrent_saves_lose_no_state_entry(tmp_path):
    names = [f"worker{index}" for index in range(8)]
    run_in_threads(lambda index: save_step(tmp_path, names[index], update_state=True), len(names))
    assert sorted(read_state(tmp_path).all_model_checkpoint_paths) == names


def test_latest_checkpoint_finds_checkpoint_saved_to_object_store(object_store):
    for step in 1, 2:
        save_checkpoint(f"{object_store.url}/run/ckpt-{step}", {"step": step})
    assert latest_checkpoint(f"{object_store.url}/run") == f"{object_store.url}/run/ckpt-2"
    assert load_variable(f"{object_store.url}/run", "step") == 2
    with pytest.raises(InvalidArgumentError, match="got the directory"):
        save_checkpoint(f"{object_store.url}/run", {"step": 3})


@pytest.mark.parametrize(
    "name", ["run", "run/", "run/.", "new/", "run/ckpt.index", "run/ckpt.data-00000-of-00001"]
)
def test_save_checkpoint_rejects_directory_or_file_as_prefix(tmp_path, name):
    save_step(tmp_path / "run", "ckpt")
    old_files = read_files(tmp_path)
    with pytest.raises(InvalidArgumentError, match=r"prefix must .*, got"):
        save_checkpoint(f"{tmp_path}/{name}", {"name": "edited"})
    assert read_files(tmp_path) == old_files
