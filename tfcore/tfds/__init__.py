"""Reads prepared TensorFlow Datasets directories, without TensorFlow or `tensorflow_datasets`."""

from tfcore._public import register_exports
from tfcore.tfds._builder import DatasetBuilder, builder, builder_from_directory
from tfcore.tfds._data_source import DataSource
from tfcore.tfds._features import FeatureInfo
from tfcore.tfds._info import DatasetInfo
from tfcore.tfds._splits import SplitInfo

__all__ = [
    "DataSource",
    "DatasetBuilder",
    "DatasetInfo",
    "FeatureInfo",
    "SplitInfo",
    "builder",
    "builder_from_directory",
]

register_exports(globals())
