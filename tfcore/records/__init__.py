"""TFRecord files, the Examples that they usually contain, and datasets for training."""

from tfcore._public import register_exports
from tfcore.ragged import Ragged
from tfcore.records._dataset import Dataset
from tfcore.records._infer import infer_features, infer_sequence_features
from tfcore.records._parse import parse_example, parse_examples, parse_sequence_examples
from tfcore.records._random_access import RecordSequence
from tfcore.records._reader import read_records
from tfcore.records._serialize import (
    serialize_example,
    serialize_examples,
    serialize_sequence_example,
)
from tfcore.records._shard_writer import ShardInfo, write_examples
from tfcore.records._specs import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    ImageFeature,
    OptionalFeature,
    RawFeature,
    TensorFeature,
    VarLenFeature,
)
from tfcore.records._writer import RecordWriter

__all__ = [
    "Dataset",
    "FixedLenFeature",
    "FixedLenSequenceFeature",
    "ImageFeature",
    "OptionalFeature",
    "Ragged",
    "RawFeature",
    "RecordSequence",
    "RecordWriter",
    "ShardInfo",
    "TensorFeature",
    "VarLenFeature",
    "infer_features",
    "infer_sequence_features",
    "parse_example",
    "parse_examples",
    "parse_sequence_examples",
    "read_records",
    "serialize_example",
    "serialize_examples",
    "serialize_sequence_example",
    "write_examples",
]

register_exports(globals())
