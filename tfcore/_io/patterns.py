"""Resolves a source, which is how a caller names input files, to those files."""

import errno
import os
from collections.abc import Iterable, Set

from tfcore._io.directories import is_temporary_name, list_data_files
from tfcore._io.globs import list_glob
from tfcore._io.paths import Destination, File, Location, as_file, map_files
from tfcore._io.shards import check_shard_names, expand_shard_spec
from tfcore.errors import InvalidArgumentError

__all__ = ["Source", "flatten_source", "resolve_source"]

type Source = Destination | File | Iterable[Source]


def resolve_source(source: Source) -> list[File]:
    """Return the files of a source. There is at least one.

    Args:
        source: A path, a glob pattern, a directory, `name@N`, an fsspec URL or `OpenFile`, a
            binary file object, or a list of these.

    Raises:
        FileNotFoundError: A part of the source names no file, or a shard is missing.
        InvalidArgumentError: A directory or a pattern is ambiguous, or a list is empty.
    """
    return [file for files in map_files(_resolve_part, flatten_source(source)) for file in files]


def flatten_source(source: object) -> list[File]:
    """Return the paths, patterns and file objects of a source, without accessing any."""
    is_single = isinstance(source, str | bytes | bytearray | memoryview | os.PathLike)
    if is_single or hasattr(source, "read") or not isinstance(source, Iterable):
        return [as_file(source)]
    parts = [part for item in source for part in flatten_source(item)]
    if not parts:
        raise InvalidArgumentError("source must name at least one file, got an empty list")
    # The iteration order of a set differs between processes.
    return sorted(parts, key=lambda part: part.name) if isinstance(source, Set) else parts


def _resolve_part(part: File) -> list[File]:
    if not isinstance(part, Location):
        return [part]
    if info := part.try_stat(ignore_forbidden=True):
        return list(list_data_files(part)) if info.is_dir else [part]
    if files := expand_shard_spec(part):
        return list(files)
    if part.has_wildcards:
        return list(_match_files(part))
    part.stat()  # Raises the reason, which may be a missing permission.
    return [part]


def _match_files(pattern: Location) -> list[Location]:
    files: list[Location] = []
    # A trailing wildcard also matches the suffix that a download tool appends to a shard's name.
    skip_temporary = pattern.basename.endswith("*")
    for directory, entries, is_match in list_glob(pattern):
        names = [
            name
            for name, is_dir in entries.items()
            if not is_dir and not (skip_temporary and is_temporary_name(name))
        ]
        check_shard_names(directory, names, is_match)
        files += [directory / name for name in names if is_match(name)]
    if not files:
        raise FileNotFoundError(errno.ENOENT, "no file matches the pattern", pattern.name)
    return sorted(files, key=lambda file: file.path)
