"""Selects the data files of a directory, and rejects a directory with several datasets."""

import collections
import errno
import itertools
import re
from collections.abc import Callable, Collection, Iterable

from tfcore._io.paths import Location
from tfcore._io.shards import SHARD_NAME, check_shard_names, format_names
from tfcore._io.traversal import walk_directories
from tfcore.errors import InvalidArgumentError

__all__ = [
    "format_pattern",
    "get_extension",
    "group_names",
    "is_data_file_name",
    "is_temporary_name",
    "list_data_files",
]

# Partial downloads, editors' backups and Hadoop's directory markers.
_TEMPORARY_SUFFIXES = (
    *(".gstmp", ".tmp", ".temp", ".partial", ".crdownload", ".incomplete", ".bak", "~"),
    "_$folder$",
)
_TEXT_METADATA_SUFFIXES = (
    *(".json", ".pbtxt", ".textproto", ".txtpb", ".yaml", ".yml", ".md5", ".sha256"),
    *(".txt", ".md", ".rst", ".html", "README", "LICENSE"),
)
_COMPRESSION_SUFFIX = re.compile(r"\.(gz|gzip|zlib|zz|z|deflate|snappy)$", re.IGNORECASE)
_EXTENSION = re.compile(r"\.[A-Za-z_]+$")
_PARTITION_NAME = re.compile(r"([^._=][^=]*)=(.*)", re.DOTALL)
_TRAIN_WORD = re.compile(r"(?<![a-z])train(ing)?(?![a-z])", re.IGNORECASE)


def is_temporary_name(name: str) -> bool:
    """Return whether `name` is that of a partial download, a backup or a directory marker."""
    return name.endswith(_TEMPORARY_SUFFIXES)


def is_data_file_name(name: str) -> bool:
    """Return whether a directory source includes a file of this name."""
    return not (
        name.startswith((".", "_"))
        or is_temporary_name(name)
        or name.endswith(_TEXT_METADATA_SUFFIXES)
    )


def list_data_files(root: Location) -> list[Location]:
    """Return the data files in `root` and in its `key=value` subdirectories, sorted by path.

    Raises:
        FileNotFoundError: There is no data file, or a shard is missing.
        InvalidArgumentError: The directory contains several splits, file types or shard sets.
        PermissionError: A partition cannot be listed.
    """
    listings = walk_directories([root], _PARTITION_NAME.fullmatch, on_error=_raise_error)
    files: list[Location] = []
    partitions: list[tuple[str, ...]] = []
    for parts, directory, entries in listings:
        if names := sorted(n for n in entries if not entries[n] and is_data_file_name(n)):
            _check_single_split(directory, names, "dataset_info.json" in entries)
            _check_single_file_type(directory, names)
            _check_single_layout(directory, names)
            check_shard_names(directory, names)
            files += [directory / name for name in names]
            partitions.append(parts)
    _check_partitions_are_not_splits(root, partitions)
    if not files:
        entries = listings[0][2]
        children = sorted(name for name in entries if entries[name] and name[0] not in "._")
        hint = f"; its subdirectories are {format_names(children)}" if children else ""
        raise FileNotFoundError(errno.ENOENT, f"the directory has no data files{hint}", root.name)
    return files


def _raise_error(error: OSError) -> None:
    raise error


def group_names(names: Iterable[str], get_key: Callable[[str], str]) -> dict[str, list[str]]:
    groups = collections.defaultdict(list)
    for name in names:
        groups[get_key(name)].append(name)
    return groups


def _get_stem(name: str) -> str:
    """Return `name` without its shard number and extensions."""
    stem = shard[1] if (shard := SHARD_NAME.fullmatch(name)) else name
    stem = _EXTENSION.sub("", _COMPRESSION_SUFFIX.sub("", stem.rstrip("-_.")))
    # Digits before a shard number belong to the stem, as in the TFDS splits "fold1" and "fold2".
    return stem if shard else stem.rstrip("0123456789-_.")


def get_extension(name: str) -> str:
    """Return the extension that remains without a shard number and a compression suffix."""
    if "tfevents" in name:  # An event file's name ends with a host name.
        return ".tfevents"
    name = _COMPRESSION_SUFFIX.sub("", name)
    if shard := SHARD_NAME.fullmatch(name):
        name = shard[4] or shard[1]
    extension = _EXTENSION.search(name.rstrip("0123456789-_."))
    return extension[0] if extension else ""


def _mixes_train_with_others(labels: Collection[str]) -> bool:
    return 0 < sum(bool(_TRAIN_WORD.search(label)) for label in labels) < len(labels)


def _find_common_prefix(names: list[str]) -> str:
    columns = itertools.takewhile(lambda chars: len(set(chars)) == 1, zip(*names, strict=False))
    return "".join(chars[0] for chars in columns)


def format_pattern(directory: Location, names: list[str]) -> str:
    """Return a quoted glob pattern that matches `names`, for an error message."""
    prefix = _find_common_prefix(names)
    reversed_tails = [name[len(prefix) :][::-1] for name in names]
    suffix = _find_common_prefix(reversed_tails)[::-1]
    pattern = f"{prefix.rstrip('0123456789')}*{suffix}" if len(names) > 1 else names[0]
    return repr((directory / pattern).name)


def _check_single_split(directory: Location, names: list[str], is_tfds: bool) -> None:
    if not is_tfds and "train" not in "/".join(names).lower():
        return
    splits = group_names(names, _get_stem)
    if len(splits) > 1 and (is_tfds or _mixes_train_with_others(splits)):
        example = next(filter(_TRAIN_WORD.search, splits), next(iter(splits)))
        tfds_hint = ", or call tfcore.tfds.builder_from_directory(path).as_dataset(split)"
        raise InvalidArgumentError(
            f"{directory.name} has {len(splits)} splits: {', '.join(splits)}; select one with a "
            f"pattern such as {format_pattern(directory, splits[example])}{tfds_hint * is_tfds}"
        )


def _check_single_file_type(directory: Location, names: list[str]) -> None:
    groups = group_names(names, get_extension)
    # A file next to its compressed copy would yield each record twice.
    if len(groups) == 1 and len({_COMPRESSION_SUFFIX.sub("", name) for name in names}) < len(names):
        groups = group_names(names, lambda name: "".join(_COMPRESSION_SUFFIX.findall(name)))
    if len(groups) > 1:
        raise InvalidArgumentError(
            f"{directory.name} has files with {len(groups)} different suffixes: "
            f"{format_names(group[0] for group in groups.values())}; pass a list of files, or a "
            f"pattern such as {format_pattern(directory, max(groups.values(), key=len))}"
        )


def _check_single_layout(directory: Location, names: list[str]) -> None:
    """Reject a shard set next to the same name unsharded, or with another compression suffix."""
    layouts: dict[str, dict[tuple[bool, str], list[str]]] = collections.defaultdict(dict)
    for name in names:
        shard = SHARD_NAME.fullmatch(name)
        unsharded_name = shard[1].removesuffix("-") + shard[4] if shard else name
        groups = layouts[_COMPRESSION_SUFFIX.sub("", unsharded_name)]
        groups.setdefault((bool(shard), unsharded_name), []).append(name)
    for dataset_name, groups in layouts.items():
        if len(groups) > 1:
            raise InvalidArgumentError(
                f"{directory.name} has {len(groups)} versions of {dataset_name!r}: "
                f"{format_names(group[0] for group in groups.values())}; delete the stale one, or "
                f"select one with a pattern such as "
                f"{format_pattern(directory, groups[max(groups)])}"
            )


def _check_partitions_are_not_splits(root: Location, partitions: list[tuple[str, ...]]) -> None:
    paths_by_key: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for parts in partitions:
        for depth, part in enumerate(parts):
            key, _, value = part.partition("=")
            paths_by_key[key][value] = "*/" * depth + part + "/**" * (depth > 0)
    for key, paths in paths_by_key.items():
        if len(paths) > 1 and (key.lower() == "split" or _mixes_train_with_others(paths)):
            example = next(filter(_TRAIN_WORD.search, paths), next(iter(paths)))
            raise InvalidArgumentError(
                f"{root.name} has {len(paths)} splits: "
                f"{', '.join(f'{key}={value}' for value in paths)}; select one, such as "
                f"{(root / paths[example]).name!r}"
            )
