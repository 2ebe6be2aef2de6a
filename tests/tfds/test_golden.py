"""Reads the directories that tensorflow_datasets wrote, and compares with its own values."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from tests.io.http_server import serve
from tests.tfds.support import DATA_DIR, load_expected, to_lists, to_literal
from tfcore import InvalidArgumentError, Ragged, StringList, tfds

each_dataset = pytest.mark.parametrize("name", ["shapes", "episodes", "all_features"])


def read_ids(dataset):
    return [label for batch in dataset for label in np.atleast_1d(batch["id"]).tolist()]


def get_row(batch, index):
    if isinstance(batch, dict):
        return {name: get_row(column, index) for name, column in batch.items()}
    return batch[index]


@each_dataset
def test_examples_match_tfds(name):
    builder, expected = tfds.builder(name), load_expected(name)
    for examples in builder.as_dataset("train"), builder.as_data_source("train"):
        assert len(examples) == len(expected)
        assert list(map(to_literal, examples)) == expected
        assert list(map(to_literal, pickle.loads(pickle.dumps(examples)))) == expected


@each_dataset
@pytest.mark.parametrize("decode_images", [True, False])
def test_batches_contain_the_examples(name, decode_images):
    builder = tfds.builder(name)
    [batch] = builder.as_dataset("train", batch_size=100, decode_images=decode_images)
    for index, example in enumerate(builder.as_dataset("train", decode_images=decode_images)):
        assert get_row(to_lists(batch), index) == to_lists(example)


def test_batch_column_types():
    [batch] = tfds.builder("all_features").as_dataset("train", batch_size=3)
    for name in "first_unknown", "audio", "video", "images", "zlib_bool", "nested_images":
        assert type(batch[name]) is Ragged, name
    for name in "middle_unknown", "zlib_last", "stored_shape", "jpeg":
        assert (batch[name].dtype, batch[name].shape) == (object, (3,)), name
    assert (batch["fixed_video"].shape, batch["uint64"].dtype) == ((3, 2, 4, 5, 3), np.uint64)
    assert type(batch["text"]) is StringList


def test_decode_images_false_returns_files():
    episode = tfds.builder("episodes").as_data_source("train", decode_images=False)[0]
    assert {file[:2] for file in episode["steps"]["observation"]["image"]} == {b"\xff\xd8"}


def test_info_describes_dataset():
    info = tfds.builder("shapes").info
    assert (info.name, info.config_name, info.version) == ("shapes", "small", "1.0.0")
    assert {name: split.num_examples for name, split in info.splits.items()} == {
        "train": 20,
        "test": 5,
    }
    assert (info.splits["train"].num_shards, info.splits.total_num_examples) == (3, 25)
    assert ("val" in info.splits, info.splits.get("val")) == (False, None)


def test_features_describe_leaves():
    features = tfds.builder("all_features").info.features
    label = features["label"]
    assert (label.names, label.num_classes, label.dtype) == (["cat", "dog", "é"], 3, "int64")
    assert (label.int2str(1), label.str2int("é")) == ("dog", 2)
    assert features["x/y"]["z.w"].names == label.names
    assert features["unnamed_label"].names == ["0", "1", "2", "3"]
    assert features["mask"].names == ["sky", "sea"]
    assert features["objects"].shape == {"box": (None, 4), "ids": (None, None), "name": (None,)}
    assert (features["objects"]["box"].shape, features["video"].shape) == ((4,), (None, 4, 5, 3))
    assert repr(features["fixed_texts"]) == "Sequence(Text(shape=(), dtype=string), length=2)"
    assert not hasattr(features["text"], "names")
    with pytest.raises(InvalidArgumentError, match=r"label must be in \[0, 3\), got -1"):
        label.int2str(-1)


def test_columns_selects_leaves_and_subtrees():
    builder = tfds.builder("episodes")
    columns = ["steps/observation", "steps/action"]
    for read in builder.as_dataset, builder.as_data_source:
        episode = next(iter(read("train", columns=columns)))
        assert (list(episode), list(episode["steps"])) == (["steps"], ["observation", "action"])
    with pytest.raises(InvalidArgumentError, match="columns has 'steps/act', which is not a feat"):
        builder.as_dataset("train", columns=["steps/act"])


@pytest.mark.parametrize("batch_size", [None, 3])
@pytest.mark.parametrize("shuffle", [0, 5, True])
def test_dataset_shards_and_resumes_a_slice(batch_size, shuffle):
    builder, split = tfds.builder("shapes"), "train[10%:-3]+test[:3]"
    options = {"batch_size": batch_size, "shuffle": shuffle, "balance_shards": True}
    shards = [builder.as_dataset(split, shard=(index, 2), **options) for index in range(2)]
    assert len(shards[0]) == len(shards[1]) == len(list(shards[0]))
    expected = read_ids(builder.as_data_source(split))
    assert sorted(read_ids(shards[0]) + read_ids(shards[1])) == sorted(expected)
    epoch, batches = read_ids(shards[0]), iter(shards[0])
    consumed = read_ids([next(batches), next(batches)])
    resumed = builder.as_dataset(split, shard=(0, 2), **options)
    resumed.load_state_dict(shards[0].state_dict())
    assert consumed + read_ids(resumed) == epoch


def test_transform_receives_nested_batch():
    dataset = tfds.builder("episodes").as_dataset(
        "train", transform=lambda episode, rng: len(episode["steps"]["action"])
    )
    assert sorted(dataset) == [3, 5]


def test_arrow_export_has_flat_keys():
    dataset = tfds.builder("episodes").as_dataset("train", batch_size=2)
    table = pa.table(dataset)
    assert pa.schema(dataset) == table.schema
    assert table["steps/action"].to_pylist() == next(iter(dataset))["steps"]["action"].tolist()


def test_data_source_indexing():
    source = tfds.builder("shapes").as_data_source("train[5:9]")
    ids = read_ids(tfds.builder("shapes").as_dataset("train"))[5:9]
    assert read_ids([source[-1], source[np.int64(0)]]) == [ids[3], ids[0]]
    assert read_ids(source[1::2]) == read_ids(source.__getitems__([1, 3])) == ids[1::2]
    assert repr(source) == "DataSource('shapes/small:1.0.0', split='train[5:9]')"
    with pytest.raises(IndexError, match="index 4 is out of range for 4 examples"):
        source[4]


def test_builder_reads_over_http():
    with serve(DATA_DIR) as server:
        builder = tfds.builder("shapes:1.0.0", data_dir=server.url)
        assert builder.info.features["label"].names == ["circle", "square"]
        for examples in builder.as_dataset("train"), builder.as_data_source("train"):
            assert list(map(to_literal, examples)) == load_expected("shapes")


def test_builder_reads_from_object_store(object_store):
    for path in (DATA_DIR / "shapes").rglob("*"):
        if path.is_file():
            object_store.put(f"data/{path.relative_to(DATA_DIR)}", path.read_bytes())
    builder = tfds.builder("shapes", data_dir=f"{object_store.url}/data")
    assert list(map(to_literal, builder.as_dataset("train"))) == load_expected("shapes")
    assert sorted(read_ids(builder.as_dataset("train", shuffle=True))) == list(range(20))


def test_robot_episodes_example_needs_no_spec_or_tensorflow():
    example = Path(__file__).parents[2] / "examples" / "robot_episodes.py"
    command = [sys.executable, "-X", "importtime", example, DATA_DIR / "episodes" / "1.0.0"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "tensorflow" not in result.stderr
    assert "  action: float32 (5, 7)" in result.stdout.splitlines()
    assert "  observation/image: uint8 (3, 16, 16, 3)" in result.stdout.splitlines()
