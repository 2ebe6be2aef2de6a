"""Finding a dataset, the older forms of its JSON files, and invalid directories."""

import json
import re
import sys
import zlib

import numpy as np
import pytest

from tests.records.image_cases import encode_png, make_pixels
from tests.tfds.support import (
    make_dict_node,
    make_node,
    make_sequence_node,
    make_tensor_node,
    to_lists,
    write_directory,
)
from tfcore import DecodeError, InvalidArgumentError, tfds

SCALAR = make_tensor_node([], "int64")
FEATURES = make_dict_node(x=SCALAR)
IMAGE = make_node("Image", image={"shape": {"dimensions": ["-1", "-1", "3"]}, "dtype": "uint8"})
SHARD_NAME = "d-train.tfrecord-00000-of-00001"


def open_dataset(directory, features=FEATURES, rows=({"x": 1},), **info_fields):
    return tfds.builder_from_directory(write_directory(directory, features, rows, **info_fields))


def make_splits(**fields):
    return [{"name": "train", "shardLengths": ["1"], **fields}]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("d", "b/1.10.0"),
        ("d:1.9.*", "b/1.9.0"),
        ("d/a", "a/2.0.0"),
        ("d/a:1.*.*", "a/1.0.0"),
        ("d/a:1.0.0", "a/1.0.0"),
    ],
)
def test_builder_selects_config_and_version(tmp_path, name, expected):
    for path in "a/1.0.0", "a/2.0.0", "b/1.9.0", "b/1.10.0", "b/incomplete.3.0.0", "b/03.0.0":
        write_directory(tmp_path / "d" / path, FEATURES)
    (tmp_path / "d/.config").mkdir()
    (tmp_path / "d/.config/metadata.json").write_text('{"default_config_name": "b"}')
    assert tfds.builder(name, data_dir=tmp_path).data_dir == str(tmp_path / "d" / expected)


def test_builder_errors_list_what_exists(tmp_path):
    write_directory(tmp_path / "d/a/1.0.0", FEATURES)
    for name, text in ("d", "['a']"), ("d/a:2.0.0", "['1.0.0']"), ("other", "other"):
        with pytest.raises(FileNotFoundError, match=re.escape(text)):
            tfds.builder(name, data_dir=tmp_path)
    for name in "../d", "d/..", "d:1.0", "d/a/1.0.0":
        with pytest.raises(InvalidArgumentError, match=r"name must be name\[/config\]"):
            tfds.builder(name, data_dir=tmp_path)
    with pytest.raises(FileNotFoundError, match=r"(?s)dataset_info.json.*a version's directory"):
        tfds.builder_from_directory(tmp_path / "d")


def make_old_node(class_name, content, **fields):
    return {"type": f"tensorflow_datasets.core.features.{class_name}", "content": content, **fields}


OLD_TENSOR = make_old_node("feature.Tensor", {"shape": [None, 2], "dtype": "int32"})
PIXELS = make_pixels(3, height=1, width=2)
PNG = encode_png(PIXELS)
NODES = {  # a node, the stored features, and the example's value
    "old Tensor": (OLD_TENSOR, {"x": [1, 2]}, [[1, 2]]),
    "old Text": (make_old_node("Text", {}), {"x": "a"}, b"a"),
    "old ClassLabel": (make_old_node("ClassLabel", {"num_classes": None}), {"x": -1}, -1),
    "old BBoxFeature": (make_old_node("BBoxFeature", {}), {"x": [0.5] * 4}, [0.5] * 4),
    "old Image": (
        make_old_node("Image", {"shape": [None, 2, 3], "dtype": "uint8", "encoding_format": None}),
        {"x": PNG},
        PIXELS.tolist(),
    ),
    "old Video": (
        make_old_node("Video", {"shape": [None, 1, 2, 3], "encoding_format": "png"}),
        {"x": [PNG]},
        [PIXELS.tolist()],
    ),
    "old Audio": (make_old_node("Audio", {"shape": [None], "dtype": "int64"}), {"x": 7}, [7]),
    "old Translation": (
        make_old_node("Translation", {"languages": ["a"]}),
        {"x/a": "b"},
        {"a": b"b"},
    ),
    "old Dataset of a dict with a key named features": (
        make_old_node(
            "Dataset",
            {"feature": make_old_node("FeaturesDict", {"features": SCALAR}), "length": None},
        ),
        {"x/features": [1, 2]},
        {"features": [1, 2]},
    ),
    "proto object": (
        make_old_node("FeaturesDict", FEATURES["featuresDict"], proto_cls="FeaturesDict"),
        {"x/x": 1},
        {"x": 1},
    ),
    "proto string": (
        make_old_node("Tensor", json.dumps(SCALAR["tensor"]), proto_cls="TensorFeature"),
        {"x": 1},
        1,
    ),
    "jsonFeature": (
        make_node("Text", jsonFeature={"json": '{"use_encoder": true}'}),
        {"x": [4, 5]},
        [4, 5],
    ),
    "compressed Audio": (
        make_node(
            "Audio", audio={"shape": {"dimensions": [-1]}, "dtype": "int8", "encoding": "ZLIB"}
        ),
        {"x": zlib.compress(b"\1\2")},
        [1, 2],
    ),
    "lazy Audio": (make_node("Audio", audio={"lazyDecode": True}), {"x": b"RIFF"}, b"RIFF"),
    "absent optional bytes": (
        make_tensor_node([2], "int8", encoding="bytes", optional=True),
        {},
        [-128, -128],
    ),
    "absent optional of unknown size": (
        make_tensor_node([2, None], "int8", encoding="bytes", optional=True),
        {},
        [[], []],
    ),
    "nested fixed length": (
        make_sequence_node(make_sequence_node(SCALAR, 2)),
        {"x/ragged_flat_values": [1, 2], "x/ragged_row_lengths_0": 2},
        [[1, 2]],
    ),
}


@pytest.mark.parametrize(("node", "row", "expected"), NODES.values(), ids=NODES)
def test_feature_node_is_read(tmp_path, node, row, expected):
    builder = open_dataset(tmp_path, make_old_node("FeaturesDict", {"x": node}), [row])
    assert to_lists(builder.as_data_source("train")[0]) == {"x": expected}


def test_elements_of_unequal_shape_are_an_object_array(tmp_path):
    images = make_sequence_node(IMAGE)
    vectors = make_sequence_node(make_tensor_node([None], "uint8", encoding="bytes"))
    row = {"images": [PNG, encode_png(make_pixels(3))], "vectors": [b"a", b"bc"]}
    [example] = open_dataset(
        tmp_path, make_dict_node(images=images, vectors=vectors), [row]
    ).as_dataset("train")
    assert example["images"].dtype == example["vectors"].dtype == object
    assert [image.shape for image in example["images"]] == [(1, 2, 3), (9, 11, 3)]
    assert to_lists(example["vectors"]) == [[97], [98, 99]]


def test_root_may_be_a_sequence_embedded_in_dataset_info(tmp_path):
    write_directory(tmp_path, None, [{"x": [1, 2]}])
    with pytest.raises(FileNotFoundError, match=r"features\.json"):
        tfds.builder_from_directory(tmp_path)
    info = json.loads((tmp_path / "dataset_info.json").read_text())
    info["features"] = make_sequence_node(FEATURES)
    (tmp_path / "dataset_info.json").write_text(json.dumps(info))
    assert to_lists(tfds.builder_from_directory(tmp_path).as_data_source("train")[0]) == {
        "x": [1, 2]
    }


def test_template_and_snake_case_fields_are_supported(tmp_path):
    template = "{SPLIT}/{SHARD_INDEX}_{NUM_SHARDS}"
    splits = [
        {"name": "train", "shard_lengths": [0, 1], "filepath_template": template, "numShards": 9}
    ]
    builder = open_dataset(tmp_path, splits=splits, unknownField=1)
    (tmp_path / "train").mkdir()
    (tmp_path / SHARD_NAME).rename(tmp_path / "train/00001_00002")
    assert list(builder.as_dataset("train")) == [{"x": 1}]


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"name": None}, "the field name is missing"),
        ({"splits": {}}, "splits must be an array, got {}"),
        ({"splits": make_splits() * 2}, "two splits are named 'train'"),
        ({"splits": make_splits(shardLengths=["-1"])}, "integer of at least 0, got -1"),
        ({"splits": make_splits(shardLengths=[1.5])}, "integer of at least 0, got 1.5"),
        ({"splits": make_splits(filepathTemplate="{SPLIT.__class__}")}, "got '{SPLIT.__class__}'"),
        ({"splits": make_splits(filepathTemplate="a", shardLengths=[1, 1])}, "to several shards"),
        ({"name": "../d"}, "inside the dataset's directory, got '../d-train"),
        *(
            ({"splits": make_splits(filepathTemplate=path)}, "inside the dataset's directory")
            for path in ["/a", "a/../../b", "%2e%2e/a", "..\\a", "file://a", "a::b", "a\0"]
        ),
    ],
)
def test_invalid_dataset_info_is_rejected(tmp_path, fields, text):
    with pytest.raises(DecodeError, match=rf"dataset_info\.json: .*{re.escape(text)}"):
        open_dataset(tmp_path, **fields)


def test_default_config_must_be_inside_the_directory(tmp_path):
    (tmp_path / "d/.config").mkdir(parents=True)
    (tmp_path / "d/.config/metadata.json").write_text('{"default_config_name": "../e"}')
    with pytest.raises(DecodeError, match=r"metadata\.json: expected a relative path"):
        tfds.builder("d", data_dir=tmp_path)


@pytest.mark.parametrize("name", ["dataset_info.json", "features.json"])
@pytest.mark.parametrize("content", [b"", b'{"a": ', b"[]", b"\xff", b"[" * 10**5], ids=range(5))
def test_malformed_json_is_rejected(tmp_path, name, content):
    (write_directory(tmp_path, FEATURES) / name).write_bytes(content)
    with pytest.raises(DecodeError, match=f"{name}: (invalid JSON|the document must be)"):
        tfds.builder_from_directory(tmp_path)


def nest_sequences(depth):
    return make_sequence_node(nest_sequences(depth - 1)) if depth else SCALAR


@pytest.mark.parametrize(
    ("node", "text"),
    [
        ({"pythonClassName": "this.Custom"}, "feature 'a/x': unknown feature class 'this.Custom'"),
        (make_node("Tensor"), "feature 'a/x': the field tensor is missing"),
        (make_tensor_node([], "float"), "got 'float'"),
        (make_tensor_node([-2], "int8"), "a size in shape must be"),
        (make_tensor_node([], "int8", encoding="gzip"), "none, bytes or zlib, got 'gzip'"),
        (nest_sequences(40), "nesting depth exceeds the maximum of 32"),
        (make_dict_node(**{"x/x": SCALAR}, x=FEATURES), "two features have the key 'a/x/x/x'"),
    ],
)
def test_invalid_features_are_rejected(tmp_path, node, text):
    with pytest.raises(DecodeError, match=rf"features\.json: .*{re.escape(text)}"):
        open_dataset(tmp_path, make_dict_node(a=make_dict_node(x=node)))
    assert "this" not in sys.modules


def test_unreadable_feature_can_be_excluded(tmp_path):
    lost_lengths = make_sequence_node(make_tensor_node([None], "int64"))
    builder = open_dataset(tmp_path, make_dict_node(x=SCALAR, y=lost_lengths))
    with pytest.raises(InvalidArgumentError, match=r"feature 'y' cannot be read: .* columns="):
        builder.as_dataset("train")
    assert list(builder.as_dataset("train", columns=["x"])) == [{"x": 1}]


READERS = {
    "examples": lambda builder, **options: list(builder.as_dataset("train", **options)),
    "batches": lambda builder, **options: list(
        builder.as_dataset("train", batch_size=9, **options)
    ),
    "shuffled": lambda builder, **options: list(
        builder.as_dataset("train", shuffle=True, **options)
    ),
    "source": lambda builder, **options: list(builder.as_data_source("train", **options)),
}
each_reader = pytest.mark.parametrize("read", READERS.values(), ids=READERS)


@each_reader
@pytest.mark.parametrize("declared", [1, 3])
def test_shard_length_mismatch_is_rejected(tmp_path, read, declared):
    builder = open_dataset(
        tmp_path, rows=[{"x": 1}] * 2, splits=make_splits(shardLengths=[declared])
    )
    with pytest.raises(DecodeError, match=rf"{SHARD_NAME}.* {declared}\b"):
        read(builder)


@each_reader
def test_missing_shard_fails_only_its_split(tmp_path, read):
    builder = open_dataset(tmp_path, splits=[*make_splits(), *make_splits(name="val")])
    assert len(read(builder)) == 1
    (tmp_path / SHARD_NAME).unlink()
    with pytest.raises(FileNotFoundError, match=SHARD_NAME):
        read(builder)


@each_reader
@pytest.mark.parametrize(
    ("node", "invalid_row", "text"),
    [
        (make_sequence_node(IMAGE), {"x": [PNG, PNG[:-20]]}, "element 1: truncated PNG"),
        (make_sequence_node(IMAGE, 2), {"x": [PNG]}, "expected 2 elements, got 1"),
        (make_sequence_node(IMAGE), {"x": encode_png(PIXELS, size=(999, 999))}, ".* max_bytes"),
    ],
)
def test_record_error_names_file_record_and_feature(tmp_path, read, node, invalid_row, text):
    builder = open_dataset(tmp_path, make_dict_node(x=node), [{"x": [PNG] * 2}, invalid_row])
    with pytest.raises(DecodeError, match=f"{SHARD_NAME}: record 1: feature 'x': {text}"):
        read(builder, max_bytes=10**6)


@pytest.mark.parametrize("shape", [[1, 3], [-1, -2], [2**62, 4], [2], []])
def test_stored_shape_must_match_the_bytes(tmp_path, shape):
    features = make_dict_node(x=make_tensor_node([None, None], "uint8", encoding="bytes"))
    row = {"x/value": b"ab", "x/shape": np.array(shape, np.int64)}
    with pytest.raises(DecodeError, match="record 0: feature 'x': expected"):
        open_dataset(tmp_path, features, [row]).as_data_source("train")[0]


@pytest.mark.parametrize("shuffle", [True])
def test_on_damage_skips_a_corrupt_example(tmp_path, shuffle):
    builder = open_dataset(tmp_path, rows=[{"x": 1}, {"x": 2}, {"x": 3}])
    data = bytearray((tmp_path / SHARD_NAME).read_bytes())
    data[len(data) // 2] ^= 1
    (tmp_path / SHARD_NAME).write_bytes(data)
    errors = []
    examples = builder.as_dataset("train", shuffle=shuffle, on_damage=errors.append)
    assert (sorted(example["x"] for example in examples), len(errors)) == ([1, 3], 1)


def test_label_file_must_match_num_classes(tmp_path):
    label = make_node("ClassLabel", classLabel={"numClasses": "2"})
    builder = open_dataset(tmp_path, make_dict_node(x=label, y=label))
    (tmp_path / "x.labels.txt").write_text(" a b \r\n\nc\n")
    (tmp_path / "y.labels.txt").write_text("a\n")
    assert builder.info.features["x"].names == ["a b", "c"]
    with pytest.raises(DecodeError, match=r"y\.labels\.txt: expected 2 class names, got 1"):
        builder.info.features["y"].int2str(0)


def test_other_file_formats_are_named(tmp_path, monkeypatch):
    with pytest.raises(InvalidArgumentError, match="tfrecord or array_record, got parquet"):
        open_dataset(tmp_path, fileFormat="parquet").as_data_source("train")
    monkeypatch.setitem(sys.modules, "array_record.python.array_record_module", None)
    with pytest.raises(ModuleNotFoundError, match=r"ArrayRecord.*pip install array_record"):
        open_dataset(tmp_path, fileFormat="array_record").as_data_source("train")
