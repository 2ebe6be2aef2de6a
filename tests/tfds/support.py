"""The golden TFDS directories, and a literal form in which examples are stored and compared."""

import ast
import hashlib
import json
from pathlib import Path

import numpy as np

from tfcore import Ragged, StringList
from tfcore.records import RecordWriter, serialize_example

DATA_DIR = Path(__file__).parents[1] / "data" / "tfds"
EXPECTED_PATH = DATA_DIR / "expected.txt"


def to_literal(value):
    """Return the type, dtype, shape and values of an example. Large arrays become a digest."""
    if isinstance(value, dict):
        return {name: to_literal(item) for name, item in value.items()}
    if hasattr(value, "row_splits"):  # tfcore's or TensorFlow's ragged type
        values = value.values if hasattr(value.values, "row_splits") else np.asarray(value.values)
        return "ragged", np.asarray(value.row_splits).tolist(), to_literal(values)
    if type(value) is bytes:
        return value
    assert isinstance(value, np.generic) or (type(value) is np.ndarray and value.ndim)
    content = repr(value.tolist())
    if len(content) > 100:
        content = hashlib.sha256(content.encode()).hexdigest()[:12]
    return value.dtype.name, value.shape, content


def load_expected(dataset_name):
    """Return the literal form of the train examples that TFDS read from a golden dataset."""
    rows = map(ast.literal_eval, EXPECTED_PATH.read_text("ascii").splitlines())
    return [example for name, example in rows if name == dataset_name]


def to_lists(value):
    """Return an example, a batch or a column as nested lists."""
    if isinstance(value, dict):
        return {name: to_lists(item) for name, item in value.items()}
    if isinstance(value, (Ragged, StringList, np.ndarray, np.generic)):
        value = value.tolist()
    return list(map(to_lists, value)) if isinstance(value, list) else value


def make_node(class_name, **fields):
    return {"pythonClassName": f"tensorflow_datasets.core.features.{class_name}", **fields}


def make_dict_node(**features):
    return make_node("FeaturesDict", featuresDict={"features": features})


def make_tensor_node(shape, dtype, **fields):
    dimensions = [str(-1 if size is None else size) for size in shape]
    return make_node(
        "Tensor", tensor={"shape": {"dimensions": dimensions}, "dtype": dtype, **fields}
    )


def make_sequence_node(feature, length=-1):
    return make_node("Sequence", sequence={"feature": feature, "length": str(length)})


def write_directory(directory, features, rows=({},), **info_fields):
    """Write a dataset with one train shard, for cases that TFDS itself cannot write or read."""
    directory.mkdir(parents=True, exist_ok=True)
    info = {
        "name": "d",
        "version": "1.0.0",
        "splits": [{"name": "train", "shardLengths": [len(rows)]}],
    }
    (directory / "dataset_info.json").write_text(json.dumps(info | info_fields))
    if features is not None:
        (directory / "features.json").write_text(json.dumps(features))
    with RecordWriter(directory / "d-train.tfrecord-00000-of-00001", fsync=False) as writer:
        writer.write_all(map(serialize_example, rows))
    return directory
