"""Lists directory trees one level at a time, with concurrent requests for remote ones."""

import os
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol, Self

from tfcore._parallel import MAX_CONCURRENT_REQUESTS, run_all

__all__ = ["walk_directories"]

_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__))


class Directory(Protocol):
    """The methods of `Location` that a traversal calls."""

    is_remote: bool

    def list_entries(self) -> dict[str, bool]: ...
    def is_symlink(self) -> bool: ...
    def get_real_path(self) -> str: ...
    def __truediv__(self, name: str) -> Self: ...


def walk_directories[D: Directory](
    roots: Sequence[D],
    should_enter: Callable[[str], object] = lambda name: True,
    on_error: Callable[[OSError], object] | None = None,
) -> list[tuple[tuple[str, ...], D, dict[str, bool]]]:
    """Return (components below its root, directory, entries) for each real directory, sorted.

    Symlinks are followed only after all other paths, so a directory keeps its own name.

    Args:
        roots: The directories to start from. A failure to list the only root is raised.
        should_enter: Returns whether to descend into a subdirectory of this name.
        on_error: Called with the `PermissionError` of a directory that cannot be listed; the
            default is a warning. A directory that no longer exists is skipped.
    """
    pending: list[tuple[int, tuple[str, ...], D]] = [
        (index, (), root) for index, root in enumerate(roots)
    ]
    results: list[tuple[int, tuple[str, ...], D, dict[str, bool]]] = []
    symlinks: list[tuple[int, tuple[str, ...], D]] = []
    visited: set[str] = set()
    while pending or symlinks:
        level: list[tuple[int, tuple[str, ...], D]] = []
        for item in pending:
            (symlinks if item[2].is_symlink() else level).append(item)
        if not level:
            level, symlinks = symlinks, []
        unvisited = []
        for item in level:
            if (real_path := item[2].get_real_path()) not in visited:
                visited.add(real_path)
                unvisited.append(item)
        listings = run_all(
            [partial(_try_list_entries, directory) for _, _, directory in unvisited],
            MAX_CONCURRENT_REQUESTS if roots[0].is_remote else 1,
        )
        pending = []
        for (root_index, parts, directory), entries in zip(unvisited, listings, strict=True):
            if not isinstance(entries, OSError):
                results.append((root_index, parts, directory, entries))
                pending += [
                    (root_index, (*parts, name), directory / name)
                    for name in sorted(entries)
                    if entries[name] and should_enter(name)
                ]
            elif len(roots) == 1 and not parts:
                raise entries
            elif isinstance(entries, PermissionError):
                (on_error or _warn_unlistable)(entries)
    return [result[1:] for result in sorted(results, key=lambda result: result[:2])]


def _try_list_entries(directory: Directory) -> dict[str, bool] | OSError:
    try:
        return directory.list_entries()
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        if getattr(error, "status", None) == 401:  # Expired credentials affect every directory.
            raise
        return error


def _warn_unlistable(error: OSError) -> None:
    message = f"skipped a directory that cannot be listed: {error}"
    warnings.warn(message, RuntimeWarning, skip_file_prefixes=(_PACKAGE_DIRECTORY,))
