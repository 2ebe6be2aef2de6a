"""The JSON files, split expressions and records of TensorFlow Datasets directories."""

import functools
import json
import tempfile
from pathlib import Path

import tfcore
from tests.fuzz.targets.support import MAX_BYTES, register_target
from tests.tfds.support import DATA_DIR
from tfcore._io import locate
from tfcore.tfds._features import iter_leaves, parse_features
from tfcore.tfds._info import read_manifest
from tfcore.tfds._json import parse_json
from tfcore.tfds._parser import NestedParser

DIRECTORY = DATA_DIR / "all_features" / "1.0.0"


@functools.cache
def load_info():
    return tfcore.tfds.builder_from_directory(DIRECTORY).info


@functools.cache
def load_records():
    return list(tfcore.records.read_records(DIRECTORY / "*.tfrecord-*"))


@functools.cache
def make_parser():
    return NestedParser(list(iter_leaves(load_info().features)), False, MAX_BYTES)


def load_feature_seeds():
    """Return one small document for each feature, so that a mutation is likely to reach it."""
    root = json.loads((DIRECTORY / "features.json").read_text())
    return [
        json.dumps(root | {"featuresDict": {"features": {name: node}}}).encode()
        for name, node in root["featuresDict"]["features"].items()
    ]


@register_target(load_feature_seeds)
def fuzz_tfds_features(data):
    try:
        features = parse_features(parse_json(data), locate(DIRECTORY))
        assert features.shape.keys() == features.dtype.keys()
        NestedParser(list(iter_leaves(features)), False, MAX_BYTES).parse_record(load_records()[0])
    except tfcore.InvalidArgumentError:
        return False
    return True


@register_target(lambda: [path.read_bytes() for path in DATA_DIR.rglob("dataset_info.json")])
def fuzz_tfds_info(data):
    """Every shard is inside the dataset's directory."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "dataset_info.json").write_bytes(data)
        try:
            manifest = read_manifest(locate(directory))
        except tfcore.DecodeError:
            return False
    for shards in manifest.shards.values():
        assert all(
            Path(file.path).resolve().is_relative_to(Path(directory).resolve())
            for file, _ in shards
        )
    return True


@register_target(lambda: [b"train[:50%]+all", b"train[-2:1_0%]", b"train[0shard]", b"train[1:-1]"])
def fuzz_tfds_split(data):
    try:
        ranges = load_info().splits.select_ranges(data.decode(errors="replace"))
    except tfcore.InvalidArgumentError:
        return False
    assert all(0 <= start < stop <= count for _, start, stop, count in ranges)
    return True


@register_target(load_records)
def fuzz_tfds_record(data):
    try:
        example = make_parser().parse_record(data)
    except tfcore.DecodeError:
        return False
    assert example.keys() == load_info().features.keys()
    return True
