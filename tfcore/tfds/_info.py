"""Reads `dataset_info.json`: the dataset's identity, and the files and sizes of its splits."""

import dataclasses
import re
from typing import NamedTuple

from tfcore._io import Location
from tfcore.errors import DecodeError
from tfcore.tfds._features import FeatureInfo, parse_features
from tfcore.tfds._json import (
    JsonObject,
    check_type,
    error_context,
    get_field,
    join_relative_path,
    parse_integer,
    parse_json,
)
from tfcore.tfds._splits import Shard, SplitDict

__all__ = ["INFO_FILE_NAME", "DatasetInfo", "Manifest", "read_dataset_info", "read_manifest"]

INFO_FILE_NAME = "dataset_info.json"

_DEFAULT_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_MAX_PATH_LENGTH = 4096


class Manifest(NamedTuple):
    """The part of `dataset_info.json` that identifies a dataset and its files."""

    name: str
    version: str
    config_name: str | None
    file_format: str
    shards: dict[str, list[Shard]]  # by split; a shard with no records may not exist
    document: JsonObject


@dataclasses.dataclass(frozen=True)
class DatasetInfo:
    """The metadata of a prepared dataset, as in `builder.info`.

    Attributes:
        name: The dataset's name.
        config_name: The name of its config, or `None`.
        version: A string such as `"1.0.0"`.
        file_format: The format of the shards, such as `"tfrecord"` or `"array_record"`.
        features: The tree of features.
        splits: Maps each split's name, and any split expression, to a `SplitInfo`.
        description: The dataset's description, or `""`.
        citation: Its BibTeX citation, or `""`.

    >>> from tfcore import tfds
    >>> info = tfds.builder("shapes").info
    >>> info.name, info.version, list(info.splits)
    ('shapes', '1.0.0', ['train', 'test'])
    """

    name: str
    config_name: str | None
    version: str
    file_format: str
    features: FeatureInfo
    splits: SplitDict
    description: str = dataclasses.field(repr=False)
    citation: str = dataclasses.field(repr=False)


def read_manifest(directory: Location) -> Manifest:
    """Read `dataset_info.json` in `directory`, and no other file."""
    file = directory / INFO_FILE_NAME
    with error_context(file.name):
        document = parse_json(file.read_bytes())
        name = get_field(document, "name", str)
        file_format = get_field(document, "fileFormat", str, "") or "tfrecord"
        shards: dict[str, list[Shard]] = {}
        for split in get_field(document, "splits", list, []):
            split_name = get_field(check_type(split, dict, "a split"), "name", str)
            if split_name in shards:
                raise DecodeError(f"two splits are named {split_name!r}")
            variables = {"DATASET": name, "SPLIT": split_name, "FILEFORMAT": file_format}
            with error_context(f"split {split_name!r}"):
                shards[split_name] = _list_shards(split, directory, variables)
        version = get_field(document, "version", str, "")
        config_name = get_field(document, "configName", str, "") or None
    return Manifest(name, version, config_name, file_format, shards, document)


def _list_shards(split: JsonObject, directory: Location, variables: dict[str, str]) -> list[Shard]:
    """Compute the shards' names, because all splits share a directory with unrelated files."""
    template = get_field(split, "filepathTemplate", str, "") or _DEFAULT_TEMPLATE
    if max(map(len, [template, *variables.values()])) > _MAX_PATH_LENGTH:
        raise DecodeError(f"a shard's path exceeds the maximum of {_MAX_PATH_LENGTH} characters")
    lengths = get_field(split, "shardLengths", list, [])
    shard_count = f"{len(lengths):05}"
    shards = {}
    for index, length in enumerate(lengths):
        shard_index = f"{index:0{len(shard_count)}}"
        variables["SHARD_INDEX"], variables["NUM_SHARDS"] = shard_index, shard_count
        variables["SHARD_X_OF_Y"] = f"{shard_index}-of-{shard_count}"
        path = _expand_template(template, variables)
        if path in shards:
            raise DecodeError(f"filepathTemplate {template!r} assigns {path!r} to several shards")
        record_count = parse_integer(length, "each of shardLengths")
        shards[path] = Shard(join_relative_path(directory, path), record_count)
    return list(shards.values())


def _expand_template(template: str, variables: dict[str, str]) -> str:
    """Substitute `{NAME}`. `str.format` would also evaluate attribute and index expressions."""

    def get_variable(match: re.Match[str]) -> str:
        if match[1] not in variables:
            raise DecodeError(
                f"filepathTemplate may use only {', '.join(variables)}, got {match[0]!r}"
            )
        return variables[match[1]]

    path = re.sub(r"\{([^{}]*)\}", get_variable, template)
    if len(path) > _MAX_PATH_LENGTH:
        raise DecodeError(f"a shard's path exceeds the maximum of {_MAX_PATH_LENGTH} characters")
    return path


def read_dataset_info(directory: Location) -> DatasetInfo:
    """Read `dataset_info.json` and `features.json` in `directory`."""
    manifest = read_manifest(directory)
    with error_context((directory / INFO_FILE_NAME).name):
        description = get_field(manifest.document, "description", str, "")
        citation = get_field(manifest.document, "citation", str, "")
        embedded_features = get_field(manifest.document, "features", dict, None)
    file = directory / "features.json"
    try:
        with error_context(file.name):
            features = parse_features(parse_json(file.read_bytes()), directory)
    except FileNotFoundError as error:
        if embedded_features is None:
            error.add_note(
                "tensorflow_datasets 3.2.1 and earlier wrote no features.json; "
                "tfcore.records.Dataset reads the shards of one split without it"
            )
            raise
        with error_context((directory / INFO_FILE_NAME).name):
            features = parse_features(embedded_features, directory)
    return DatasetInfo(
        manifest.name,
        manifest.config_name,
        manifest.version,
        manifest.file_format,
        features,
        SplitDict(manifest.shards),
        description,
        citation,
    )
