"""Resolves a prefix, a file, a directory, a glob or a SavedModel to the files of one checkpoint."""

import errno
import re
from collections.abc import Iterable

from tfcore._io import Location, PathOrUrl, glob, locate
from tfcore._suggestions import format_suggestions
from tfcore.checkpoint._base_reader import MissingFileError
from tfcore.checkpoint._object_graph import format_names
from tfcore.checkpoint._sstable import has_sstable_footer
from tfcore.checkpoint._state import STATE_FILENAME, get_candidate_prefixes, read_state
from tfcore.errors import InvalidArgumentError

__all__ = [
    "BUNDLE_FILENAME",
    "CheckpointFiles",
    "is_sstable",
    "latest_checkpoint",
    "resolve_checkpoint",
]

type CheckpointFiles = Location | list[Location]  # A bundle's prefix, or a V1 checkpoint's shards.

BUNDLE_FILENAME = re.compile(r"(.*)\.(index|meta|data-\d{5,}-of-\d{5,})", re.DOTALL)
# Any shard of a V1 checkpoint identifies it, as does a pattern with `?????` for the shard index.
_V1_SHARD_FILENAME = re.compile(r"(.+)-(?:\d{5}|\?{5})-of-(\d{5})", re.DOTALL)
# An HTTP server cannot list a directory, but either of these files identifies one.
_DIRECTORY_MARKERS = STATE_FILENAME, "variables/variables.index"
_DIRECTORY_METADATA = STATE_FILENAME, "saved_model.pb", "saved_model.pbtxt"


def resolve_checkpoint(path: PathOrUrl | Location) -> CheckpointFiles:
    """Return the files of the checkpoint that `path` identifies."""
    location = locate(path)
    if _is_readable(location + ".index"):
        return location
    if location.is_dir() or any(_is_readable(location / name) for name in _DIRECTORY_MARKERS):
        return _resolve_directory(location)
    if location.basename in _DIRECTORY_METADATA and location.exists():
        return _resolve_directory(location.parent)
    if match := BUNDLE_FILENAME.fullmatch(location.basename):
        location = location.parent / match[1]
        if files := _resolve_prefix(location):
            return files
    elif files := _resolve_prefix(location):
        return files
    elif location.name.startswith(("http://", "https://")):
        raise _make_missing_error(
            f"expected a checkpoint prefix, or a directory with {' or '.join(_DIRECTORY_MARKERS)}",
            location,
        )
    elif location.exists():
        return [location]  # The V1 reader reports what the file contains instead of an SSTable.
    elif location.has_wildcards and (matches := glob(location)):
        return _select_only_checkpoint(matches, location)
    message = f"checkpoint index not found{_format_prefix_hint(location)}"
    raise _make_missing_error(message, location + ".index")


def latest_checkpoint(folder: PathOrUrl, latest_filename: str | None = None) -> str | None:
    """Return the prefix of the latest checkpoint, according to a directory's state file.

    If the state file has an absolute path, a checkpoint of the same name in `folder` takes
    precedence, so a directory that was moved or copied refers to its own files.

    Args:
        folder: The directory, as a local path or an fsspec URL.
        latest_filename: The name of the state file. The default is `checkpoint`.

    Returns:
        The prefix, or `None` if the state file or the checkpoint that it names does not exist.

    Raises:
        DecodeError: The state file is malformed.
        OSError: The storage failed for any reason other than a missing file.

    >>> import tempfile
    >>> from tfcore.checkpoint import save_checkpoint
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     save_checkpoint(f"{directory}/ckpt-7", {"step": 7})
    ...     latest_checkpoint(directory) == f"{directory}/ckpt-7"
    True
    """
    prefixes = _read_latest_prefixes(locate(folder), latest_filename or STATE_FILENAME)
    return next((prefix.full_name for prefix in prefixes if _resolve_prefix(prefix)), None)


def is_sstable(location: Location) -> bool:
    """Return whether `location` is a seekable file that ends with an SSTable footer."""
    if not location.is_rereadable:
        return False
    try:
        with location.open() as file:
            file.measure()
            return has_sstable_footer(file)
    except OSError as error:
        if error.errno != errno.ESPIPE:  # An HTTP directory listing does not support ranges.
            raise
        return False


def _is_readable(location: Location) -> bool:
    """Probe for a file that distinguishes a prefix from a directory. Status 403 means absent."""
    return location.try_stat(ignore_forbidden=True) is not None


def _resolve_prefix(prefix: Location) -> CheckpointFiles | None:
    """Return the bundle or V1 checkpoint that has exactly this name, if there is one."""
    if (prefix + ".index").exists():
        return prefix
    if BUNDLE_FILENAME.fullmatch(prefix.basename) or prefix.is_dir():
        return None
    if match := _V1_SHARD_FILENAME.fullmatch(prefix.basename):
        return _resolve_v1_shards(prefix.parent / match[1], int(match[2]))
    return [prefix] if prefix.exists() and is_sstable(prefix) else None


def _resolve_v1_shards(stem: Location, shard_count: int) -> list[Location] | None:
    filenames = set(stem.parent.list_entries()) if stem.parent.is_dir() else set()
    suffixes = [f"-{index:05}-of-{shard_count:05}" for index in range(shard_count)]
    missing = [suffix for suffix in suffixes if stem.basename + suffix not in filenames]
    if 0 < len(missing) < shard_count:
        message = f"expected {shard_count} V1 checkpoint shards, but {len(missing)} not found"
        raise _make_missing_error(message, stem + missing[0])
    return None if missing else [stem + suffix for suffix in suffixes]


def _resolve_directory(directory: Location) -> CheckpointFiles:
    variables_prefix = directory / "variables" / "variables"  # In a SavedModel.
    if not _is_readable(directory / STATE_FILENAME) and _is_readable(variables_prefix + ".index"):
        return variables_prefix
    if prefixes := _read_latest_prefixes(directory, STATE_FILENAME):
        for prefix in prefixes:
            if files := _resolve_prefix(prefix):
                return files
        state_name = (directory / STATE_FILENAME).name
        message = (
            f"{state_name} names a checkpoint that is missing{_format_prefix_hint(prefixes[0])}"
        )
        raise _make_missing_error(message, prefixes[0])
    if files := _resolve_prefix(variables_prefix):
        return files
    entries = sorted(directory.list_entries().items())
    candidates = [directory / name for name, is_dir in entries if not is_dir]
    return _select_only_checkpoint(candidates, directory)


def _find_bundle_prefixes(files: Iterable[Location]) -> list[Location]:
    return [
        file.parent / file.basename.removesuffix(".index")
        for file in files
        # macOS adds an AppleDouble file `._NAME` for each file in an archive.
        if file.basename.endswith(".index") and not file.basename.startswith("._")
    ]


def _select_only_checkpoint(files: list[Location], source: Location) -> CheckpointFiles:
    """Return the checkpoint that `files`, the contents or matches of `source`, belong to."""
    prefixes = {prefix.name: prefix for prefix in _find_bundle_prefixes(files)} or {
        _V1_SHARD_FILENAME.sub(r"\1-?????-of-\2", file.name): file
        for file in filter(is_sstable, files)
    }
    if len(prefixes) > 1:
        raise InvalidArgumentError(
            f"{source.name} has {len(prefixes)} checkpoints; pass one of their prefixes: "
            f"{format_names(list(prefixes))}"
        )
    if prefixes and (checkpoint_files := _resolve_prefix(*prefixes.values())):
        return checkpoint_files
    raise _make_missing_error("checkpoint not found", source)


def _read_latest_prefixes(directory: Location, state_filename: str) -> list[Location]:
    state = read_state(directory / state_filename)
    if state is None or not state.model_checkpoint_path:
        return []
    return get_candidate_prefixes(directory, state.model_checkpoint_path)


def _format_prefix_hint(prefix: Location) -> str:
    """Return an error-message suffix with the most similar prefixes in the same directory."""
    try:
        siblings = _find_bundle_prefixes(
            prefix.parent / name for name in prefix.parent.list_entries()
        )
    except OSError:
        return ""
    hint = format_suggestions(prefix.basename, [sibling.basename for sibling in siblings])
    return f" ({hint.removeprefix('; ')})" if hint else ""  # OSError appends ": FILENAME".


def _make_missing_error(message: str, location: Location) -> MissingFileError:
    return MissingFileError(errno.ENOENT, message, location.name)
