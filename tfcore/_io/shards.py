"""Recognizes shard names such as `train-00003-of-00008.gz`, and checks that sets are complete."""

import collections
import errno
import itertools
import re
from collections.abc import Callable, Collection, Iterable

from tfcore._io.paths import Location, map_files
from tfcore._parallel import MAX_CONCURRENT_REQUESTS
from tfcore.errors import InvalidArgumentError

__all__ = [
    "SHARD_NAME",
    "SHARD_SPEC",
    "check_shard_names",
    "check_shard_sets",
    "expand_shard_spec",
    "format_names",
    "format_shard_name",
]

# The groups are the stem, including its separator, the index, the count and the suffix.
SHARD_NAME = re.compile(r"(.*\D|)([0-9]{1,12})-of-([0-9]{1,12})(\D.*|)", re.DOTALL)
SHARD_SPEC = re.compile(r"(.*)@([1-9][0-9]{0,8})(\D.*|)", re.DOTALL)
_MAX_LISTED_NAMES = 5


def format_names(names: Iterable[str]) -> str:
    """Return the first few `names`, separated by commas."""
    listed = list(itertools.islice(names, _MAX_LISTED_NAMES + 1))
    return ", ".join([*listed[:_MAX_LISTED_NAMES], *["..."] * (len(listed) > _MAX_LISTED_NAMES)])


def format_shard_name(stem: str, index: int, count: int, suffix: str) -> str:
    """Return the name of shard `index` of `{stem}@{count}{suffix}`."""
    return f"{stem}-{index:05}-of-{count:05}{suffix}"


def expand_shard_spec(location: Location) -> list[Location] | None:
    """Return the shards of `name@N`, or None if `location` does not have that form.

    Raises:
        FileNotFoundError: A shard is missing.
    """
    if not (spec := SHARD_SPEC.fullmatch(location.basename)):
        return None
    directory, count = location.parent, int(spec[2])

    def locate_shard(index: int) -> Location:
        return directory / format_shard_name(spec[1], index, count, spec[3])

    listed = _try_list_bucket(directory) if count > MAX_CONCURRENT_REQUESTS else {}

    def shard_exists(shard: Location) -> bool:
        return shard.basename in listed or shard.exists()

    shards: list[Location] = []
    start = 0
    while len(shards) < count:  # In batches, so that a mistyped count fails early.
        stop = min(len(shards) + 16 * MAX_CONCURRENT_REQUESTS, count)
        batch = [locate_shard(start + index) for index in range(len(shards), stop)]
        is_present = map_files(shard_exists, batch)
        if all(is_present):
            shards += batch
        elif not (shards or start or is_present[0]) and shard_exists(locate_shard(count)):
            start = 1
        else:
            index = is_present.index(False)
            reason = f"shard {start + len(shards) + index} of {location.name} is missing"
            raise FileNotFoundError(errno.ENOENT, reason, batch[index].name)
    return shards


def _try_list_bucket(directory: Location) -> dict[str, bool]:
    """Return a listing if it can replace a metadata request for each shard, otherwise nothing."""
    if not directory.is_remote or directory.path.startswith(("http://", "https://")):
        return {}
    try:
        return directory.list_entries()
    except FileNotFoundError, PermissionError:
        return {}


def check_shard_sets(files: Iterable[Location]) -> None:
    """Check that `files` contain one complete shard set for each directory, stem and suffix.

    Raises:
        FileNotFoundError: A shard is missing.
        InvalidArgumentError: Two sets differ only in their shard count.
    """
    by_directory: dict[str, list[Location]] = collections.defaultdict(list)
    for file in files:
        by_directory[file.parent.path].append(file)
    for siblings in by_directory.values():
        check_shard_names(siblings[0].parent, [file.basename for file in siblings])


def check_shard_names(
    directory: Location,
    names: Collection[str],
    is_selected: Callable[[str], bool] = lambda name: True,
) -> None:
    """Check the shard sets among the `names` in `directory` that a pattern selects.

    A missing shard is an error only if `is_selected` accepts its name. Raises the same errors as
    `check_shard_sets`.
    """
    sets: dict[tuple[str, str], dict[str, list[str]]] = collections.defaultdict(dict)
    for name in sorted(names):
        if (shard := SHARD_NAME.fullmatch(name)) and is_selected(name):
            stem, index, count, suffix = shard.groups()
            sets[stem, suffix].setdefault(count, []).append(index)
    for (stem, suffix), indices_by_count in sets.items():
        if len(indices_by_count) > 1:
            patterns = [f"{stem}*-of-{count}{suffix}" for count in indices_by_count]
            raise InvalidArgumentError(
                f"{directory.name} has {len(patterns)} shard sets with the same stem: "
                f"{format_names(patterns)}; delete the stale one, or select one with a pattern "
                f"such as {(directory / patterns[-1]).name!r}"
            )
        [(count, indices)] = indices_by_count.items()
        name_parts = stem, min(map(len, indices)), f"-of-{count}{suffix}"
        _check_complete(directory, name_parts, int(count), names, is_selected)


def _check_complete(
    directory: Location,
    name_parts: tuple[str, int, str],
    count: int,
    names: Collection[str],
    is_selected: Callable[[str], bool],
) -> None:
    stem, width, tail = name_parts
    existing = set(names)

    def format_name(index: int) -> str:
        return f"{stem}{index:0{width}}{tail}"

    start = int(format_name(0) not in existing and format_name(count) in existing)
    # A file name controls `count`, so the search is bounded by the size of the listing.
    expected = map(format_name, range(start, start + min(count, len(existing) + 100_000)))
    missing = (name for name in expected if name not in existing and is_selected(name))
    if first_missing := next(missing, None):
        raise FileNotFoundError(
            errno.ENOENT,
            f"the set of {count} shards is missing "
            f"{format_names(itertools.chain([first_missing], missing))}; to read a subset, pass a "
            "list of files or a pattern that excludes the missing names",
            (directory / first_missing).name,
        )
