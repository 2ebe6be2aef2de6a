"""Reads and updates the `checkpoint` state file, which names a directory's latest checkpoint."""

import re
import time
import warnings

from tfcore import protos
from tfcore._io import Location
from tfcore._io.outputs import call_with_directory_lock, open_output
from tfcore.errors import DecodeError

__all__ = ["STATE_FILENAME", "get_candidate_prefixes", "read_state", "update_state_file"]

STATE_FILENAME = "checkpoint"

_MAX_STATE_BYTES = 1 << 26
_NUMBERED_NAME = re.compile(r"(.+)-([0-9]{1,100})", re.DOTALL)
# A POSIX or Windows absolute path, or a URL.
_ABSOLUTE_PATH = re.compile(r"[/\\]|[A-Za-z]:[/\\]|.*://", re.DOTALL)


def read_state(file: Location, ignore_forbidden: bool = False) -> protos.CheckpointState | None:
    """Parse a state file. Return None if it does not exist, as `Location.try_stat` decides."""
    info = file.try_stat(ignore_forbidden)
    if info is None or info.is_dir:
        return None
    from google.protobuf import text_format

    try:
        if (size := info.size or 0) > _MAX_STATE_BYTES:
            raise ValueError(f"its size of {size} bytes exceeds the maximum of {_MAX_STATE_BYTES}")
        state = text_format.Merge(file.read_bytes().decode("utf-8-sig"), protos.CheckpointState())
        for path in state.model_checkpoint_path, *state.all_model_checkpoint_paths:
            if "\0" in path:
                raise ValueError(f"the path {path!r} contains a null byte")
    except (text_format.ParseError, ValueError) as error:
        raise DecodeError(
            f"{file.name} is not a CheckpointState in text format: {str(error)[:200]}"
        ) from None
    return state


def get_candidate_prefixes(directory: Location, path: str) -> list[Location]:
    """Return the prefixes that an entry of the state file in `directory` may mean, in priority.

    An absolute path is stale once the directory has been moved or copied, so a checkpoint of the
    same name in `directory` takes precedence.
    """
    sibling = directory / ("" if path == "." else _get_basename(path))  # "." is "DIRECTORY/".
    if not _ABSOLUTE_PATH.match(path):
        return [directory / path, sibling]
    # The file's content must not redirect the reader to another file system.
    is_same_filesystem = path.startswith("/") and "://" not in path and not directory.is_remote
    return [sibling, directory / path] if is_same_filesystem else [sibling]


def update_state_file(prefix: Location, *, force: bool, fsync: bool) -> None:
    """Record `prefix` as the latest checkpoint in its directory.

    Unless `force` is set, this only records a prefix `NAME-N`, and only if there is no state file
    or its latest entry is `NAME-M` with M <= N.
    """
    name, file = prefix.basename, prefix.parent / STATE_FILENAME
    if not force and not _NUMBERED_NAME.fullmatch(name):
        return
    from google.protobuf import text_format

    def read_and_update() -> None:
        # A role that cannot list the bucket receives status 403 for a missing file.
        state = read_state(file, ignore_forbidden=True) or protos.CheckpointState()
        latest_path = state.model_checkpoint_path
        if force or not latest_path or _is_successor(name, _get_basename(latest_path)):
            _append_entry(state, name)
            with open_output(file, fsync=fsync, follow_symlinks=False) as output:
                output.write(text_format.MessageToString(state, as_utf8=True).encode())

    try:
        call_with_directory_lock(prefix.parent, read_and_update)
    except (DecodeError, OSError, UnicodeError) as error:
        message = f"{prefix.name} was saved, but {file.name} was not updated"
        # By default, a file that can never be updated does not make every save fail.
        is_permanent = isinstance(error, ValueError | IsADirectoryError | PermissionError)
        if force or not is_permanent:
            error.add_note(message)
            raise
        warnings.warn(f"{message}: {error}", RuntimeWarning, stacklevel=4)


def _get_basename(path: str) -> str:
    return re.split(r"[/\\]", path)[-1]


def _is_successor(name: str, latest_name: str) -> bool:
    new, latest = _NUMBERED_NAME.fullmatch(name), _NUMBERED_NAME.fullmatch(latest_name)
    return bool(new and latest and new[1] == latest[1] and int(new[2]) >= int(latest[2]))


def _append_entry(state: protos.CheckpointState, name: str) -> None:
    """Make `name` the latest entry of `state`, replacing any earlier entry for that checkpoint."""
    paths, timestamps = state.all_model_checkpoint_paths, state.all_model_checkpoint_timestamps
    if state.model_checkpoint_path and not paths:
        paths.append(state.model_checkpoint_path)
    if len(timestamps) != len(paths):
        del timestamps[:]  # TensorFlow requires a timestamp for every path or for none.
    has_timestamps = bool(timestamps)
    for index, path in reversed(list(enumerate(paths))):
        if path == name or (_ABSOLUTE_PATH.match(path) and _get_basename(path) == name):
            del paths[index], timestamps[index : index + 1]
    state.model_checkpoint_path = name
    paths.append(name)
    if has_timestamps:
        timestamps.append(time.time())
