"""Finds a prepared dataset's directory, and creates datasets and data sources for its splits."""

import errno
import os
import re
from collections.abc import Iterable
from typing import Any

from tfcore._io import Location, PathOrUrl, locate
from tfcore._limits import MAX_BYTES
from tfcore.errors import InvalidArgumentError
from tfcore.records._dataset import Dataset
from tfcore.records._index_cache import CacheDirectory
from tfcore.records._random_access import RecordRanges, RecordSequence
from tfcore.tfds._array_record import ArrayRecordSequence
from tfcore.tfds._data_source import DataSource
from tfcore.tfds._info import INFO_FILE_NAME, DatasetInfo, read_dataset_info
from tfcore.tfds._json import error_context, get_field, join_relative_path, parse_json
from tfcore.tfds._parser import NestedParser, select_leaves

__all__ = ["DatasetBuilder", "builder", "builder_from_directory"]

_NUMBER = "(?:0|[1-9][0-9]*)"
_VERSION = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}")
_FULL_NAME = re.compile(
    rf"(\w[\w.-]*)(?:/([\w+-][\w.+-]*))?(?::((?:{_NUMBER}|\*)(?:\.(?:{_NUMBER}|\*)){{2}}))?"
)


class DatasetBuilder:
    """A prepared dataset, as `builder` and `builder_from_directory` return. It is read-only.

    Attributes:
        info: The dataset's name, version, features and splits.
        data_dir: The directory that contains `dataset_info.json` and the shards.

    >>> from tfcore import tfds
    >>> dataset = tfds.builder("shapes").as_dataset("train", batch_size=8)
    >>> [batch["image"].shape for batch in dataset]
    [(8, 8, 8, 3), (8, 8, 8, 3), (4, 8, 8, 3)]
    """

    info: DatasetInfo
    data_dir: str

    def __init__(self, directory: Location) -> None:
        self.info, self.data_dir = read_dataset_info(directory), directory.name

    def __repr__(self) -> str:
        return f"<DatasetBuilder {self._get_full_name()} in {self.data_dir}>"

    def as_dataset(
        self,
        split: str,
        *,
        batch_size: int | None = None,
        decode_images: bool = True,
        **dataset_options: Any,
    ) -> Dataset:
        """Return a `Dataset` of nested dicts, in file order unless it is shuffled. It has a `len`.

        Args:
            split: A split or a slice, such as `"train"` or `"train[:90%]+test"`.
            batch_size: The number of examples in a batch, or `None` for single examples.
            decode_images: If false, images and video frames are returned as encoded bytes.
            **dataset_options: Arguments of `tfcore.records.Dataset`, such as `shuffle`, `shard`
                and `transform`. `columns` names leaves or subtrees, such as `"steps/action"`.

        Raises:
            InvalidArgumentError: If `split` is invalid or empty, if `columns` names no feature, or
                if the shards are not TFRecord files.
            FileNotFoundError: If a selected shard is missing; possibly only during iteration.
            DecodeError: During iteration, if a record is corrupt or does not match its features,
                or if a shard's record count differs from `shardLengths`.
        """
        if "sequence_features" in dataset_options:
            raise TypeError("as_dataset() got an unexpected keyword argument 'sequence_features'")
        ranges = self._select_ranges(split, "as_dataset", ["tfrecord"])
        columns = dataset_options.pop("columns", None)
        leaves = select_leaves(self.info.features, columns, decode_images)
        max_bytes = dataset_options.get("max_bytes", MAX_BYTES)
        # Dataset's public signature omits the private types that it also accepts.
        parser: Any = NestedParser(leaves, batch_size is not None, max_bytes)
        return Dataset(
            ranges,
            parser,
            batch_size=1 if batch_size is None else batch_size,
            **dataset_options,
        )

    def as_data_source(
        self,
        split: str,
        *,
        decode_images: bool = True,
        columns: Iterable[str] | None = None,
        index_cache: CacheDirectory = None,
        max_bytes: int = MAX_BYTES,
    ) -> DataSource:
        """Return a picklable sequence of nested dicts, in file order, for PyTorch and Grain.

        Args:
            split: A split or a slice, such as `"train"` or `"train[:90%]+test"`.
            decode_images: If false, images and video frames are returned as encoded bytes.
            columns: The leaves or subtrees to read, such as `"steps/action"`; by default all.
            index_cache: A directory in which the record offsets of TFRecord shards are cached.
            max_bytes: The maximum size of one record, and of one decoded example.

        Raises:
            InvalidArgumentError: If `split` is invalid or empty, if `columns` names no feature, or
                if the shards are neither TFRecord nor ArrayRecord files.
            FileNotFoundError: If a selected shard is missing.
            DecodeError: If a shard is corrupt, or its record count differs from `shardLengths`.
            ModuleNotFoundError: For ArrayRecord shards, if `array_record` is not installed.
        """
        ranges = self._select_ranges(split, "as_data_source", ["tfrecord", "array_record"])
        leaves = select_leaves(self.info.features, columns, decode_images)
        parser = NestedParser(leaves, False, max_bytes)
        records = (
            RecordSequence(ranges, index_cache=index_cache, max_bytes=max_bytes)
            if self.info.file_format == "tfrecord"
            else ArrayRecordSequence(ranges)
        )
        return DataSource(records, parser, f"{self._get_full_name()!r}, split={split!r}")

    def _get_full_name(self) -> str:
        config = "" if self.info.config_name is None else f"/{self.info.config_name}"
        return f"{self.info.name}{config}:{self.info.version}"

    def _select_ranges(self, split: str, method_name: str, file_formats: list[str]) -> Any:
        """Return the `RecordRanges` of `split`, if the shards have one of `file_formats`."""
        if (file_format := self.info.file_format) not in file_formats:
            remedy = "; use as_data_source, which reads ArrayRecord with the array_record package"
            raise InvalidArgumentError(
                f"{self.data_dir}: {method_name} requires the file format "
                f"{' or '.join(file_formats)}, got {file_format}"
                + (remedy if file_format == "array_record" else "")
            )
        if not (ranges := self.info.splits.select_ranges(split)):
            raise InvalidArgumentError(f"split {split!r} selects no examples of {self.data_dir}")
        return RecordRanges(ranges)


def builder_from_directory(path: PathOrUrl) -> DatasetBuilder:
    """Open the prepared dataset in one directory.

    Args:
        path: The path or URL of the directory that contains `dataset_info.json`.

    Returns:
        A builder. Only the JSON files have been read.

    Raises:
        FileNotFoundError: If `dataset_info.json` or `features.json` is missing.
        DecodeError: If a JSON file is malformed, or has an unknown feature class.

    >>> directory = builder("shapes").data_dir
    >>> builder_from_directory(directory).info.splits["test"].num_examples
    5
    """
    directory = locate(path)
    try:
        return DatasetBuilder(directory)
    except FileNotFoundError as error:
        if not (directory / INFO_FILE_NAME).exists():
            error.add_note(
                "path must be a version's directory, such as DATA_DIR/name/config/1.0.0; "
                "builder(name, data_dir=DATA_DIR) finds it"
            )
        raise


def builder(name: str, *, data_dir: PathOrUrl | None = None) -> DatasetBuilder:
    """Open a prepared dataset by name. Nothing is downloaded.

    Args:
        name: `name[/config][:version]`, where a part of the version may be `*`. The defaults are
            the dataset's default config and the highest version.
        data_dir: The path or URL of the directory that contains the datasets. The default is
            `$TFDS_DATA_DIR`, or else `~/tensorflow_datasets`.

    Returns:
        A builder. Only the JSON files have been read.

    Raises:
        InvalidArgumentError: If `name` is malformed.
        FileNotFoundError: If no prepared version matches. The message lists what exists.
        DecodeError: If a JSON file is malformed, or has an unknown feature class.

    >>> builder("shapes/small:1.*.*").info.version
    '1.0.0'
    """
    if not (match := _FULL_NAME.fullmatch(name)):
        raise InvalidArgumentError(
            "name must be name[/config][:version], such as 'glue/cola:2.*.*', "
            f"got {name!r}; for a path, use builder_from_directory"
        )
    if data_dir is None:
        data_dir = os.environ.get("TFDS_DATA_DIR") or os.path.expanduser("~/tensorflow_datasets")
    dataset_name, config_name, version_pattern = match.groups()
    directory = locate(data_dir) / dataset_name
    directory = directory / config_name if config_name else _find_default_config(directory)
    return DatasetBuilder(_find_version(directory, version_pattern or "*.*.*"))


def _find_default_config(directory: Location) -> Location:
    """Return the directory of the default config, or `directory` if there are no configs."""
    file = directory / ".config" / "metadata.json"
    if file.try_stat(ignore_forbidden=True) is None:
        return directory
    with error_context(file.name):
        config_name = get_field(parse_json(file.read_bytes()), "defaultConfigName", str, "")
        return join_relative_path(directory, config_name) if config_name else directory


def _find_version(directory: Location, pattern: str) -> Location:
    """Return the subdirectory with the highest version that matches `pattern`."""
    if "*" not in pattern and (directory / pattern / INFO_FILE_NAME).exists():
        return directory / pattern  # without listing, which HTTP servers may not allow
    names = [name for name, is_dir in directory.list_entries().items() if is_dir]
    regex = re.escape(pattern).replace(r"\*", "[0-9]+")
    versions = [name for name in names if _VERSION.fullmatch(name) and re.fullmatch(regex, name)]
    if not versions:
        existing = sorted(name for name in names if not name.startswith("."))
        reason = f"no version matches {pattern}; the configs or versions here are {existing}"
        raise FileNotFoundError(errno.ENOENT, reason, directory.name)
    return directory / max(versions, key=lambda version: [*map(int, version.split("."))])
