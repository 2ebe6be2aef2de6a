"""Matches glob patterns against listings, with the same rules for local paths and URLs."""

import fnmatch
import re
from collections.abc import Callable
from typing import NamedTuple

from tfcore._io.paths import Location
from tfcore._io.traversal import walk_directories

__all__ = ["GlobListing", "glob", "list_glob"]

_WILDCARD = re.compile(r"[*?[]")
_NEGATED_CLASS = re.compile(r"\[\^(\]?[^\]]*\])|\[!?\]?[^\]]*\]")


class GlobListing(NamedTuple):
    """A directory in which the last component of a pattern applies."""

    directory: Location
    entries: dict[str, bool]  # all of its names, each with whether it is a directory
    is_match: Callable[[str], bool]


def glob(pattern: Location, include_dirs: bool = False) -> list[Location]:
    """Return the files that match `pattern`, and optionally the directories, sorted by path.

    `*`, `?`, `[a-z]` and `[^a-z]` or `[!a-z]` match within one component, and `**` matches any
    number of directories. A wildcard matches no leading `.`, and enters no directory whose name
    starts with `.` or `_`. Each real directory is searched once.
    """
    matches = [
        directory / name
        for directory, entries, is_match in list_glob(pattern)
        for name, is_dir in entries.items()
        if (include_dirs or not is_dir) and is_match(name)
    ]
    return sorted(matches, key=lambda location: location.path)


def list_glob(pattern: Location) -> list[GlobListing]:
    """Return the listing of each directory that matches all but the last component of `pattern`."""
    components, root = [pattern.basename], pattern.parent
    # An existing directory is a literal, even if it has a name such as "layers=[64,32]".
    while root.has_wildcards and root.basename and not root.is_dir():
        components.insert(0, root.basename)
        root = root.parent
    if components[-1] == "**":
        components.append("*")
    directories, listings = [root], None
    try:
        for component in components[:-1]:
            if component == "**":
                listings = walk_directories(directories, _compile_component("*", "._"))
                directories = [directory for _, directory, _ in listings]
            elif not _WILDCARD.search(component):
                directories, listings = [directory / component for directory in directories], None
            else:
                is_match = _compile_component(component, "._")
                listings = listings or walk_directories(directories, lambda name: False)
                directories = [
                    directory / name
                    for _, directory, entries in listings
                    for name in sorted(entries)
                    if entries[name] and is_match(name)
                ]
                listings = None
        listings = listings or walk_directories(directories, lambda name: False)
    except FileNotFoundError, NotADirectoryError:
        return []
    is_match = _compile_component(components[-1], ".")
    return [GlobListing(directory, entries, is_match) for _, directory, entries in listings]


def _compile_component(component: str, hidden_prefixes: str) -> Callable[[str], bool]:
    """Return a predicate on names. A character of `hidden_prefixes` must be matched literally."""
    # TensorFlow negates a character class with "^", and fnmatch only with "!".
    normalized = _NEGATED_CLASS.sub(lambda m: f"[!{m[1]}" if m[1] else m[0], component)
    regex = re.compile(fnmatch.translate(normalized))
    hidden = tuple(prefix for prefix in hidden_prefixes if not component.startswith(prefix))
    return lambda name: bool(regex.match(name)) and not name.startswith(hidden)
