"""--convert writes Parquet and safetensors files, or nothing if it fails."""

import os
import shutil
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors
from safetensors.numpy import load_file

from tests.cli.support import (
    CHECKPOINTS,
    EXAMPLES,
    LOGS,
    MODELS,
    flip_bit,
    get_document,
    get_error,
    get_output,
    run_command,
    save_named_variables,
    write_records,
    write_tfds_dataset,
)
from tfcore._cli import convert
from tfcore.checkpoint import load_checkpoint, save_checkpoint
from tfcore.events import read_scalars
from tfcore.records import serialize_sequence_example


def test_convert_writes_utf8_features_as_strings_and_others_as_binary():
    assert (
        get_output(write_records("a"), "--convert", "new/a.parquet")
        == "Wrote 3 rows to new/a.parquet\n"
    )
    table = pq.read_table("new/a.parquet")
    assert table.to_pydict() == {
        "id": [1, 2, 3],
        "rare": [b"\xff", None, None],
        "words": [["a", "b"], ["é"], ["c"]],
        "xy": [np.float32(example["xy"]).tolist() for example in EXAMPLES],
    }
    assert table.schema.field("words").type.value_type == pa.large_string()


def test_convert_restarts_if_later_row_group_is_not_utf8(monkeypatch):
    monkeypatch.setattr(convert, "_MAX_ROW_GROUP_ROWS", 2)
    rows = [{"early": b"a", "late": [b"b", b"c"], "text": "é"} for _ in range(7)]
    rows[2]["early"], rows[6]["late"][1] = b"\xff", b"\xc3"
    assert get_document(write_records("a", rows), "--convert", "a.parquet")["row_count"] == 7
    assert pq.read_table("a.parquet").to_pylist() == rows
    assert pq.read_metadata("a.parquet").num_row_groups == 4
    assert sorted(os.listdir()) == ["a", "a.parquet"]


def test_convert_writes_sequence_examples():
    steps = [[["a"], ["b", "c"]], [["d"]]]
    write_records("a", [serialize_sequence_example({"id": 1}, {"words": words}) for words in steps])
    get_output("a", "--convert", "a.parquet")
    assert pq.read_table("a.parquet").to_pydict() == {"id": [1, 1], "words": steps}


@pytest.mark.parametrize("paths", [[LOGS], [LOGS / "keras", LOGS / "v2"]])
def test_convert_writes_scalars(paths):
    get_output(*paths, "--convert", "scalars.parquet")
    columns = read_scalars(paths)
    assert pq.read_table("scalars.parquet").to_pydict() == {
        name: column.tolist() for name, column in columns.items()
    }


def test_convert_rejects_several_splits_and_suggests_pattern():
    write_tfds_dataset("toy", {"train": [2, 1], "test": [1]})
    error = get_error("toy", "--convert", "a.parquet")
    assert "toy (split train), records in toy (split test)" in error
    get_output(error.split("'")[-2], "--convert", "a.parquet")
    assert pq.read_table("a.parquet").to_pydict() == {"split": ["train"] * 3}


def test_convert_rejects_several_splits_next_to_checkpoint():
    save_checkpoint("job/m", {"a": 1})
    for split in "train", "test":
        write_records(f"job/{split}.tfrecord")
    assert "such as 'job/train.tfrecord'" in get_error("job", "--convert", "a.parquet")


@pytest.mark.parametrize(
    ("path", "by"),
    [
        (MODELS / "ranker", "name"),
        (CHECKPOINTS / "objects", "path"),
        (CHECKPOINTS / "shards", "name"),
    ],
)
def test_convert_writes_keys_of_get_weights(path, by):
    document = get_document(path, "--convert", "m.safetensors", "--by", by)
    weights, converted = load_checkpoint(path).get_weights(by), load_file("m.safetensors")
    assert {*converted, *document["omitted"]} == weights.keys()
    assert document["tensor_count"] == len(converted) > 0
    for name, array in converted.items():
        np.testing.assert_array_equal(array, weights[name], strict=True)


def test_convert_preserves_bfloat16_and_lists_omitted_strings():
    kernel = np.array([[1.5, -2]], ml_dtypes.bfloat16)
    save_checkpoint("m", {"kernel": kernel, "vocabulary": [b"a"]})
    assert get_output("m", "--convert", "m.safetensors").endswith("not numeric:\n  vocabulary\n")
    assert safetensors.deserialize(Path("m.safetensors").read_bytes()) == [
        ("kernel", {"dtype": "BF16", "shape": [1, 2], "data": kernel.tobytes()})
    ]


def test_convert_suggests_by_path_for_duplicate_names():
    assert get_error(
        save_named_variables("m", a="x", b="x"), "--convert", "m.safetensors"
    ).endswith("--by path")


def write_corrupt_checkpoint():
    save_checkpoint("source/m", {"a": [1.0]})
    flip_bit("source/m.data-00000-of-00001", 0)


INVALID_SOURCES = {  # The function that creates "source", the suffix, and a part of the error.
    "corrupt records": (lambda: flip_bit(write_records("source"), -1), "parquet", "record 2"),
    "other messages": (lambda: write_records("source", [b"\xff"]), "parquet", "requires Examples"),
    "no records": (lambda: write_records("source", []), "parquet", "no features"),
    "conflicting kinds": (
        lambda: write_records("source", [{"x": 1}, {"x": "a"}]),
        "parquet",
        "'x'",
    ),
    "weights": (lambda: save_checkpoint("source", {"a": 1}), "parquet", "to .safetensors"),
    "records": (lambda: write_records("source"), "safetensors", "found 0"),
    "frozen graph": (
        lambda: shutil.copy(MODELS / "frozen.pb", "source"),
        "safetensors",
        "no variables",
    ),
    "corrupt checkpoint": (write_corrupt_checkpoint, "safetensors", "checksum"),
    "unsupported dtype": (
        lambda: save_checkpoint("source", {"z": 1j}),
        "safetensors",
        "'z' has dtype complex128",
    ),
}


@pytest.mark.parametrize(
    ("create_source", "suffix", "message"), INVALID_SOURCES.values(), ids=INVALID_SOURCES
)
def test_convert_of_invalid_source_leaves_no_file(create_source, suffix, message):
    create_source()
    names = sorted(os.listdir())
    assert message in get_error("source", "--convert", f"output.{suffix}")
    assert sorted(os.listdir()) == names


@pytest.mark.parametrize(
    ("error", "status"), [(OSError(28, "No space"), 1), (KeyboardInterrupt(), 130)]
)
@pytest.mark.parametrize("old_content", [None, b"old"])
def test_convert_failure_while_writing_leaves_destination_unchanged(
    monkeypatch, error, status, old_content
):
    write_batch = pq.ParquetWriter.write_batch

    def write_batch_and_fail(writer, batch):
        write_batch(writer, batch)
        raise error

    monkeypatch.setattr(pq.ParquetWriter, "write_batch", write_batch_and_fail)
    os.mkdir("output")
    if old_content:
        Path("output/a.parquet").write_bytes(old_content)
    assert run_command(write_records("a"), "--convert", "output/a.parquet").status == status
    assert [path.read_bytes() for path in Path("output").iterdir()] == [old_content] * bool(
        old_content
    )


@pytest.mark.parametrize(
    ("module", "extra"), [("pyarrow.parquet", "parquet"), ("safetensors.numpy", "safetensors")]
)
def test_convert_names_missing_extra(monkeypatch, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    error = get_error(write_records("a"), "--convert", f"a.{extra}")
    assert error.endswith(f"pip install 'tfcore[{extra}]'")


def test_convert_with_verify_requires_valid_path():
    shutil.copytree(MODELS / "ranker", "m")
    shutil.rmtree("m/assets")
    assert "vocabulary.txt" in get_error("m", "--verify", "--convert", "m.safetensors")
    assert os.listdir() == ["m"]


def test_convert_writes_to_object_store(s3):
    get_output(write_records("a"), "--convert", f"{s3.url}/a.parquet")
    assert pq.read_table(pa.BufferReader(s3.get_objects()["a.parquet"])).num_rows == 3


@pytest.mark.parametrize(
    "options",
    [
        ["--convert", "a.csv"],
        ["--convert", "a.parquet", "--by", "path"],
        ["--convert", "a.parquet", "--head", 1],
    ],
)
def test_convert_rejects_invalid_options(options):
    assert run_command(write_records("a"), *options).status == 2
