"""--verify checks every artifact under a path, and lists the files that it cannot check."""

import gzip
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.cli.support import (
    CHECKPOINTS,
    DATA,
    LOGS,
    MODELS,
    flip_bit,
    get_document,
    get_error,
    get_output,
    run_command,
    truncate_file,
    write_records,
    write_tfds_dataset,
)
from tests.leaks import measure_peak_memory
from tfcore.checkpoint import load_checkpoint, save_checkpoint

MODEL = "job/export/1"
VARIABLES = f"{MODEL}/variables/variables"
SHARD = "job/data/train-00001-of-00003"
TFDS_SHARD = "job/toy/toy-test.tfrecord-00001-of-00002"
OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"


@pytest.fixture
def job():
    """Create a valid directory with an artifact of every type."""
    shutil.copytree(LOGS / "keras", "job")
    shutil.copytree(MODELS / "ranker", MODEL)
    shutil.copytree(CHECKPOINTS / "v1_shards", "job/v1_shards")
    shutil.copytree(CHECKPOINTS / "v1", "job/v1")
    shutil.copy(MODELS / "frozen.pb", "job")
    for step in 1, 2:
        save_checkpoint(f"job/ckpt-{step}", {"kernel": np.ones(50)}, fsync=False)
    shutil.copy(MODELS / "model.meta", "job/ckpt-1.meta")
    for index in range(3):
        write_records(f"job/data/train-{index:05}-of-00003")
    write_records("job/data/sample.rec.gz", compression="gzip")
    write_tfds_dataset("job/toy", {"train": [2], "test": [1, 2]})


def test_verify_checks_every_artifact(job):
    document = get_document("job", "--verify")
    assert document["ok"]
    assert all(artifact["verified"] for artifact in document["artifacts"])
    assert sorted((artifact["path"], artifact["type"]) for artifact in document["artifacts"]) == [
        ("job", "logs"),
        ("job/ckpt-1", "checkpoint"),
        ("job/ckpt-1.meta", "graph"),
        ("job/ckpt-2", "checkpoint"),
        ("job/data/sample.rec.gz", "records"),
        ("job/data/train-*-of-00003", "records"),
        (MODEL, "saved_model"),
        ("job/frozen.pb", "graph"),
        ("job/toy (split test)", "tfds_split"),
        ("job/toy (split train)", "tfds_split"),
        ("job/v1/model.ckpt", "checkpoint"),
        ("job/v1_shards/model.ckpt-00000-of-00002", "checkpoint"),
    ]
    assert [file["path"] for file in document["unchecked"]] == [f"{MODEL}/assets/vocabulary.txt"]
    text = get_output("job", "--verify")
    assert text.startswith("job/ckpt-2: checkpoint")
    assert text.endswith("\nOK: 12 artifacts verified, 1 path not checked\n")
    assert "\nVerified:\n  job/ckpt-1: checkpoint, 1 tensor, 50 numbers, 400 B\n" in text


def test_verify_accepts_all_files_that_tensorflow_and_tfds_wrote():
    document = get_document(CHECKPOINTS, LOGS, MODELS / "ranker", DATA / "tfds", "--verify")
    assert document["ok"]
    types = {artifact["type"] for artifact in document["artifacts"]}
    assert types == {"checkpoint", "logs", "saved_model", "tfds_split"}


def remove_bundle(prefix):
    for path in Path().glob(f"{prefix}.*"):
        path.unlink()


def replace_with_other_variables():
    remove_bundle(VARIABLES)
    save_checkpoint(VARIABLES, {"other": 1.0})


def reshape_variables():
    with load_checkpoint(VARIABLES) as checkpoint:
        arrays = checkpoint.to_numpy()
    save_checkpoint(
        VARIABLES,
        {key: array if key == OBJECT_GRAPH_KEY else array[None] for key, array in arrays.items()},
    )


def save_stale_object_graph():
    """Bypass the validation with which `save_checkpoint` rejects a stale graph."""
    with load_checkpoint(CHECKPOINTS / "objects") as checkpoint:
        tensors = {OBJECT_GRAPH_KEY: checkpoint[OBJECT_GRAPH_KEY], "renamed": 1.0}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tfcore.checkpoint._object_graph.ObjectGraph.find_absent_keys", lambda *_: [])
        save_checkpoint("job/edited/model", tensors)


def write_lfs_pointer(path):
    Path(path).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")


FAULTS = {  # The function that injects the corruption, and a part of the expected error.
    "truncated model": (lambda: truncate_file(f"{MODEL}/saved_model.pb", 500), "saved_model.pb"),
    "missing model file": (lambda: os.remove(f"{MODEL}/saved_model.pb"), "its graph is missing"),
    "truncated variables": (
        lambda: truncate_file(f"{VARIABLES}.data-00000-of-00001", 9),
        VARIABLES,
    ),
    "missing variables": (lambda: shutil.rmtree(f"{MODEL}/variables"), "variables.index"),
    "missing asset": (lambda: shutil.rmtree(f"{MODEL}/assets"), "vocabulary.txt"),
    "another model's variables": (replace_with_other_variables, "got no such tensor"),
    "variables of other shapes": (reshape_variables, "does not match"),
    "stale object graph": (save_stale_object_graph, "the object graph references keys"),
    "truncated older checkpoint": (
        lambda: truncate_file("job/ckpt-1.data-00000-of-00001", 99),
        "ckpt-1.data",
    ),
    "truncated older index": (lambda: truncate_file("job/ckpt-1.index", 99), "ckpt-1.index"),
    "missing older index": (lambda: os.remove("job/ckpt-1.index"), "ckpt-1.index"),
    "missing older data": (lambda: os.remove("job/ckpt-1.data-00000-of-00001"), "ckpt-1.data"),
    "missing latest checkpoint": (
        lambda: remove_bundle("job/ckpt-2"),
        "names a checkpoint that is missing",
    ),
    "corrupt state file": (lambda: Path("job/checkpoint").write_text("?"), "CheckpointState"),
    "truncated .meta": (lambda: truncate_file("job/ckpt-1.meta", 99), "ckpt-1.meta"),
    "truncated frozen graph": (lambda: truncate_file("job/frozen.pb", 40), "frozen.pb"),
    "truncated V1 checkpoint": (lambda: truncate_file("job/v1/model.ckpt", -9), "v1/model.ckpt"),
    "missing V1 shard": (
        lambda: os.remove("job/v1_shards/model.ckpt-00001-of-00002"),
        "00001-of-00002",
    ),
    "missing shard": (lambda: os.remove(SHARD), SHARD),
    "stale shard set": (lambda: write_records("job/data/train-00000-of-00001"), "2 shard sets"),
    "truncated shard": (lambda: truncate_file(SHARD, -1), SHARD),
    "corrupt header of first shard": (
        lambda: flip_bit("job/data/train-00000-of-00003", 0),
        "00000-of-00003",
    ),
    "corrupt header of only file": (
        lambda: flip_bit(write_records("job/a/x.tfrecord"), 0),
        "x.tfrecord",
    ),
    "truncated gzip": (lambda: truncate_file("job/data/sample.rec.gz", 15), "sample.rec.gz"),
    "LFS pointer": (lambda: write_lfs_pointer("job/x-00000-of-00001"), "Git LFS"),
    "dangling symlink": (lambda: os.symlink("absent", "job/x.tfrecord"), "x.tfrecord"),
    "corrupt log": (lambda: flip_bit("job/train/events.out.tfevents.0", -1), "job/train/events"),
    "missing TFDS shard": (lambda: os.remove(TFDS_SHARD), TFDS_SHARD),
    "missing TFDS split": (
        lambda: os.remove("job/toy/toy-train.tfrecord-00000-of-00001"),
        "toy-train",
    ),
    "short TFDS shard": (
        lambda: write_records(TFDS_SHARD, [{"x": 1}]),
        "has 1 records, expected 2",
    ),
    "corrupt features.json": (
        lambda: Path("job/toy/features.json").write_text("{"),
        "features.json",
    ),
    "corrupt TFDS metadata": (
        lambda: truncate_file("job/toy/dataset_info.json", 20),
        "dataset_info.json",
    ),
}


@pytest.mark.parametrize(("plant_fault", "message"), FAULTS.values(), ids=FAULTS)
def test_verify_fails_on_fault(job, plant_fault, message):
    plant_fault()
    result = run_command("job", "--verify")
    assert result.status == 1
    assert message in result.stderr
    assert result.stdout.splitlines()[-1].startswith("FAILED with ")


def test_verify_reports_every_corrupt_file(job):
    paths = [SHARD, "job/data/sample.rec.gz", "job/ckpt-1.index", TFDS_SHARD]
    paths += [f"job/{run}/events.out.tfevents.0" for run in ("train", "validation")]
    for path in paths:
        flip_bit(path, 30)
    errors = get_document("job", "--verify")["errors"]
    assert [sum(path in error for error in errors) for path in paths] == [1] * len(paths)


def test_verify_lists_unknown_files_and_succeeds():
    write_records("data/train.tfrecord")
    contents = {
        ".train.tfrecord.crc": (b"crc", "hidden or temporary file"),
        "_SUCCESS": (b"", "unknown file type"),
        "checkpoint": (b"\x80\x02 a pickle", "unknown file type"),
        "dataset_info.json": (b"[]", "unknown file type"),
        "last.ckpt": (b"PK\x03\x04", "unsupported format: ZIP archive (.keras, .npz or PyTorch)"),
        "out-00000-of-00002": (b"a,line,of,text\n", "unknown file type"),
        "part-00000-of-00002": (b"PAR1", "unsupported format: Parquet"),
        "schema.pbtxt": (b"feature { name: 'x' }", "unknown file type"),
        "stats.pb": (b"\x0a\x02\x10\x05", "unknown file type"),
        "table.csv.gz": (gzip.compress(b"a,b\n" * 9), "unknown file type"),
        "train.index": (b"0 57\n57 40\n", "unknown file type"),
        "train.tfrecord.tmp": (b"\x09", "hidden or temporary file"),
    }
    for name, (content, _) in contents.items():
        Path("data", name).write_bytes(content)
    truncate_file(write_records("data/_temporary/0/part-0"), -1)
    os.mkfifo("data/pipe.tfrecord")
    os.symlink("loop", "data/loop")
    document = get_document("data", "--verify")
    assert document["ok"]
    assert {file["path"]: file["reason"] for file in document["unchecked"]} == {
        **{f"data/{name}": reason for name, (_, reason) in contents.items()},
        "data/_temporary": "hidden or temporary directory",
        "data/pipe.tfrecord": "not a regular file",
        "data/loop": "not a regular file",
    }
    assert "\nNot checked:\n  data/.train.tfrecord.crc  " in get_output("data", "--verify")
    assert "is not a TFRecord file" in get_error("data/last.ckpt", "--verify")


def test_verify_lists_unreadable_directory_and_checks_the_rest(job, monkeypatch):
    scandir = os.scandir

    def deny_export(path):
        if os.path.basename(path) == "export":
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", deny_export)
    result = run_command("job", "--verify")
    assert result.status == 0
    assert "job: TensorBoard logs" in result.stdout
    assert "job/export  cannot be listed: Permission denied\n" in result.stdout
    assert result.stderr.startswith("tfcore: warning: ")


def test_verify_checks_only_presence_of_array_record_shards():
    write_tfds_dataset("toy", {"train": [2]}, "array_record")
    document = get_document("toy", "--verify")
    assert [(split["verified"], split["record_count"]) for split in document["artifacts"]] == [
        (False, 2)
    ]
    (shard,) = document["unchecked"]
    os.remove(shard["path"])
    assert "No such file" in get_error("toy", "--verify")


def test_verify_rejects_empty_directory():
    os.makedirs("empty/nested")
    assert get_error("empty", "--verify") == "empty: the directory contains no files"


def test_verify_checks_shard_set_of_glob_but_not_of_explicit_list(job):
    os.remove(SHARD)
    assert SHARD in get_error("job/data/train-*", "--verify")
    assert "6 records" in get_output(*Path("job/data").glob("train-*"), "--verify")


def test_verify_reads_one_tensor_at_a_time():
    tensor_bytes = 4 << 20
    save_checkpoint("m", {name: np.ones(tensor_bytes, np.uint8) for name in "abcdef"}, fsync=False)
    get_output("m", "--verify")  # Import the modules before measuring.
    assert (
        tensor_bytes
        <= measure_peak_memory(lambda: get_output("m", "--verify"))
        < 1.5 * tensor_bytes
    )


def test_verify_reads_object_store(job, s3):
    for path in Path("job").rglob("*"):
        if path.is_file():
            s3.put(str(path), path.read_bytes())
    local, remote = get_output("job", "--verify"), get_output(f"{s3.url}/job", "--verify")
    assert remote.replace(f"{s3.url}/", "") == local
    s3.put(SHARD, b"corrupt")
    assert f"{s3.url}/{SHARD}" in get_error(f"{s3.url}/job", "--verify")
