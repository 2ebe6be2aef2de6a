"""Finds the runs in log directories. A run is a directory that directly contains event files."""

import collections
import errno
import itertools
import os
from collections.abc import Callable

from tfcore._io import File, Location, Source, map_files
from tfcore._io.directories import is_temporary_name
from tfcore._io.globs import list_glob
from tfcore._io.patterns import flatten_source
from tfcore._io.traversal import walk_directories

__all__ = ["find_runs", "is_event_name"]

type _Match = tuple[File, bool]  # with whether it is a directory


def is_event_name(name: str) -> bool:
    """Return whether a file of this name in a log directory is an event file.

    Hidden files are the side files and partial copies that macOS, Hadoop and rsync create.
    """
    is_excluded = name.startswith(".") or name.endswith(".profile-empty") or is_temporary_name(name)
    return "tfevents" in name and not is_excluded


def find_runs(
    source: Source, on_error: Callable[[OSError], object] | None = None
) -> dict[str, list[File]]:
    """Return the event files of each run. Runs and files are sorted by name.

    The runs of one directory are named relative to it, and a single file is the run ".". The runs
    of a glob pattern or of several paths are named relative to the common parent of the matches.

    Args:
        source: An event file, a log directory, a glob pattern of either, or a list of these.
        on_error: Called for a subdirectory that cannot be listed. The default is a warning.

    Raises:
        FileNotFoundError: A part of `source` has no event file.
    """
    parts = flatten_source(source)
    matches_by_part = map_files(_match_part, parts)
    if matches_by_part == [[(parts[0], True)]]:
        roots = parts
    else:
        matches = [match for part_matches in matches_by_part for match, _ in part_matches]
        roots = [match.parent for match in matches if isinstance(match, Location)]
    root = _get_common_components([root for root in roots if isinstance(root, Location)])
    files_by_real_path: dict[object, File] = {}
    for part, part_matches in zip(parts, matches_by_part, strict=True):
        if not (files := _list_event_files(part_matches, on_error)):
            reason = 'no file in or below this path has "tfevents" in its name'
            raise FileNotFoundError(errno.ENOENT, reason, part.name)
        for file in files:
            files_by_real_path.setdefault(_get_file_key(file), file)
    runs = collections.defaultdict(list)
    for file in sorted(files_by_real_path.values(), key=lambda file: getattr(file, "basename", "")):
        components = _split_location(file.parent) if isinstance(file, Location) else root
        runs["/".join(components[len(root) :]) or "."].append(file)
    return dict(sorted(runs.items()))


def _match_part(part: File) -> list[_Match]:
    if not isinstance(part, Location):
        return [(part, False)]
    if (info := part.try_stat(ignore_forbidden=True)) or not part.has_wildcards:
        return [(part, (info or part.stat()).is_dir)]
    return [
        (directory / name, is_dir)
        for directory, entries, is_match in list_glob(part)
        for name, is_dir in sorted(entries.items())
        if is_match(name) and (is_dir or is_event_name(name))
    ]


def _list_event_files(
    matches: list[_Match], on_error: Callable[[OSError], object] | None
) -> list[File]:
    directories = [match for match, is_dir in matches if is_dir and isinstance(match, Location)]
    return [match for match, is_dir in matches if not is_dir] + [
        directory / name
        for _, directory, entries in walk_directories(directories, on_error=on_error)
        for name, is_dir in entries.items()
        if not is_dir and is_event_name(name)
    ]


def _get_origin(location: Location) -> str:
    """Return the URL scheme, which distinguishes equal paths on different file systems."""
    return f"{location.name.partition('://')[0]}:" if location.is_remote else ""


def _get_file_key(file: File) -> object:
    if not isinstance(file, Location):
        return file
    return _get_origin(file), file.parent.get_real_path(), file.basename


def _split_location(location: Location) -> list[str]:
    components = os.path.normpath(location.path).split("/")
    return [_get_origin(location), *(name for name in components if name not in ("", "."))]


def _get_common_components(locations: list[Location]) -> list[str]:
    columns = zip(*map(_split_location, locations), strict=False)
    return [names[0] for names in itertools.takewhile(lambda names: len(set(names)) == 1, columns)]
