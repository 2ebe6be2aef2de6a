"""Which artifacts the command finds at a path."""

import shutil
from pathlib import Path

import pytest

from tests.cli.support import LOGS, MODELS, get_error, write_records
from tests.events.support import encode_event, encode_simple_value
from tfcore import serialize_tensor
from tfcore._cli.discovery import discover_artifacts
from tfcore.checkpoint import save_checkpoint


def list_artifacts(*paths):
    inventory = discover_artifacts(paths)
    assert inventory.errors == []
    return [
        (type(artifact).__name__.removesuffix("Artifact"), artifact.name)
        for artifact in inventory.artifacts
    ]


def list_record_files(*paths):
    artifacts = discover_artifacts(paths).artifacts
    return [file.name for artifact in artifacts for file in getattr(artifact, "files", ())]


@pytest.mark.parametrize(
    ("original", "artifact_type"),
    [
        (LOGS / "v1" / "events.out.tfevents.0", "Logs"),
        (MODELS / "frozen.pb", "Graph"),
        (MODELS / "frozen.pbtxt", "Graph"),
        (MODELS / "ranker" / "saved_model.pb", "Graph"),
    ],
)
def test_file_type_is_detected_from_content(original, artifact_type):
    shutil.copy(original, "data.tfrecord")
    assert list_artifacts("data.tfrecord") == [(artifact_type, "data.tfrecord")]


@pytest.mark.parametrize("name", ["a.pb", "a.index", "checkpoint", "a.tfevents", "a.gz", "*"])
@pytest.mark.parametrize("compression", ["", "gzip", "zlib"])
def test_records_may_have_any_name(name, compression):
    assert list_artifacts(write_records(name, compression=compression)) == [("Records", name)]


def test_event_is_distinguished_from_message_with_same_field_numbers():
    assert list_artifacts(write_records("a", [encode_event(1, encode_simple_value("a", 1))])) == [
        ("Logs", "a")
    ]
    assert list_artifacts(write_records("b", [serialize_tensor([1.5, 2.5])])) == [("Records", "b")]


def test_event_file_without_complete_record_is_detected_by_name():
    for content in b"", (LOGS / "v2" / "events.out.tfevents.0").read_bytes()[:20]:
        Path("x.tfevents").write_bytes(content)
        assert list_artifacts("x.tfevents") == [("Logs", "x.tfevents")]


def test_checkpoint_is_found_once_by_any_path():
    save_checkpoint("job/m", {"a": 1})
    Path("job/checkpoint").write_text('model_checkpoint_path: "m"')
    paths = ["job/m", "job/m.index", "job/m.data-00000-of-00001", "job/checkpoint", "job/m.*"]
    for path in paths:
        assert list_artifacts(path) == [("Checkpoint", "job/m")]
    assert list_artifacts(*paths) == [("Checkpoint", "job/m")]


def test_record_files_form_one_dataset():
    shards = [write_records(f"data/x-0000{index}-of-00002") for index in range(2)]
    Path("data/info.json").write_text("{}")
    for paths in ["data"], ["data/x-*"], ["data/x@2"], shards:
        assert list_record_files(*paths) == shards
    assert list_artifacts(*shards) == [("Records", f"{shards[0]} to {shards[1]}")]


def test_training_directory_has_several_artifacts():
    save_checkpoint("job/m", {"a": 1})
    shutil.copytree(LOGS / "v2", "job/train")
    shutil.copy(LOGS / "v1" / "events.out.tfevents.0", "job")
    Path("job/flags.txt").write_text("--steps 1000 --rate 0.5")
    assert list_artifacts("job") == [("Checkpoint", "job"), ("Logs", "job")]
    write_records("job/sample")
    assert list_record_files("job") == ["job/sample"]


def test_model_directory_is_one_artifact():
    assert list_artifacts(str(MODELS / "ranker")) == [("Graph", str(MODELS / "ranker"))]


def test_directory_without_files_lists_subdirectories():
    write_records("sets/train/a")
    assert "its subdirectories are train" in get_error("sets")


def test_unknown_file_error_shows_format_or_prefix():
    write_records("data/a")
    Path("data/b").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "data/b is not a TFRecord file" in get_error("data")
    assert "Git LFS pointer" in get_error("data/b")
    Path("notes").write_text("some text of no format")
    assert get_error("notes").endswith("it begins with b'some text of no format'")


def test_directory_with_several_splits_is_ambiguous():
    for split in "train", "test":
        write_records(f"data/{split}.tfrecord")
    assert "data has 2 splits" in get_error("data")


def test_glob_matches_directories():
    for run in "ab":
        shutil.copytree(LOGS / "v2", f"runs/{run}")
    assert list_artifacts("runs/*") == [("Logs", "runs/a"), ("Logs", "runs/b")]
