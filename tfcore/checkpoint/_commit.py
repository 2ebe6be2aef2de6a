"""Commits a bundle's two files as one unit, and recovers from an interrupted commit.

A saver stages the data and then, under the directory's lock, commits in this order:

1. The new index, under a fixed hidden name: the pending index.
2. The data.
3. The index. The pending index is then removed.

Between steps 2 and 3 only the pending index describes the data, and at any other time the index
does. So a reader that finds a pending index uses the one that matches the data's checksums.
"""

import contextlib
import fcntl
import os
import re
import sys
from collections.abc import Iterator

from tfcore._codec.checkpoint import BundleWriter
from tfcore._io import Location
from tfcore._io.outputs import (
    Output,
    call_with_directory_lock,
    make_directory,
    open_output,
    remove_file,
    sync_directory,
    warn_on_failure,
)
from tfcore._io.outputs.base import report_abort
from tfcore._io.outputs.operations import is_staging_name
from tfcore._io.paths import LocalPath
from tfcore.checkpoint._bundle import BundleReader, get_data_path
from tfcore.errors import DecodeError

__all__ = ["select_index", "write_bundle"]


@contextlib.contextmanager
def write_bundle(prefix: Location, *, fsync: bool) -> Iterator[BundleWriter]:
    """Yield a writer for a bundle of one shard, and commit it if the block ends normally.

    Missing directories are created, and symbolic links are replaced rather than followed.
    """
    make_directory(prefix.parent, fsync=fsync)
    with contextlib.ExitStack() as stack:
        # The lock keeps other savers' cleanup away until the staging file has its own lock.
        data = call_with_directory_lock(
            prefix.parent, lambda: _open_replacement(get_data_path(prefix, 0, 1), fsync, stack)
        )
        writer = stack.enter_context(contextlib.closing(BundleWriter(data)))
        yield writer
        index_bytes = writer.finish()
        data.sync()  # The slow step, which can be interrupted and needs no lock.
        if isinstance(data.destination, LocalPath):
            # Freeing the old data takes long. Delay it until both files have been renamed.
            with contextlib.suppress(OSError):
                flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
                stack.callback(_close_quietly, os.open(data.destination.path, flags))
        call_with_directory_lock(prefix.parent, lambda: _commit(prefix, data, index_bytes, fsync))


def select_index(prefix: Location) -> Location:
    """Return the index that describes the data at `prefix`. It may not exist. Never writes."""
    index, pending = prefix + ".index", _get_pending_index_path(prefix)
    # Without an index, the previous state is "no checkpoint", and that needs no recovery.
    if not _is_present(pending) or not _is_present(index):
        return index
    if _is_same_content(index, pending) or _matches_data(prefix, index):
        return index
    # A running save may have completed while the data was being verified.
    return pending if _matches_data(prefix, pending) and _is_present(pending) else index


def _get_pending_index_path(prefix: Location) -> Location:
    index = prefix + ".index"
    return index.parent / f".{index.basename}.pending"


def _is_present(location: Location) -> bool:
    return location.try_stat(ignore_forbidden=True) is not None


def _is_same_content(index: Location, pending: Location) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return index.read_bytes() == pending.read_bytes()
    return False


def _matches_data(prefix: Location, index: Location) -> bool:
    """Return whether every tensor in `index` can be read, with a valid checksum."""
    try:
        with contextlib.closing(BundleReader(prefix, index, 1, sys.maxsize)) as reader:
            for name in reader.entries:
                reader.read_tensor(name)
    except DecodeError, FileNotFoundError:
        return False
    return True


def _open_replacement(location: Location, fsync: bool, stack: contextlib.ExitStack) -> Output:
    output = open_output(location, fsync=fsync, follow_symlinks=False)
    stack.push(lambda _type, error, _traceback: report_abort(error, output.abort()))
    return output


def _commit(prefix: Location, data: Output, index_bytes: bytes, fsync: bool) -> None:
    index_path, pending_path = prefix + ".index", _get_pending_index_path(prefix)
    with contextlib.ExitStack() as stack:

        def stage(location: Location, content: bytes) -> Output:
            output = _open_replacement(location, fsync, stack)
            output.write(content)
            output.sync()
            return output

        def install(output: Output) -> None:
            output.install()
            if fsync:  # A power failure must not reorder the steps.
                sync_directory(prefix.parent)

        data.finish()
        if select_index(prefix).path == pending_path.path:  # Complete an interrupted commit.
            install(stage(index_path, pending_path.read_bytes()))
        index = stage(index_path, index_bytes)
        install(stage(pending_path, index_bytes))
        install(data)
        index.install()
    with warn_on_failure(f"{prefix.name} was saved, but the cleanup failed"):
        if fsync:
            sync_directory(prefix.parent)
        remove_file(pending_path)
        _remove_obsolete_files(prefix)


def _remove_obsolete_files(prefix: Location) -> None:
    """Remove the previous checkpoint's other shards, and the staging files of killed savers."""
    data = get_data_path(prefix, 0, 1)
    outputs = data, prefix + ".index", _get_pending_index_path(prefix)
    final_names = [*(location.basename for location in outputs), "checkpoint"]
    shard_pattern = re.compile(rf"{re.escape(prefix.basename)}\.data-\d{{5,}}-of-\d{{5,}}")
    for name in prefix.parent.list_entries():
        is_old_shard = shard_pattern.fullmatch(name) and name != data.basename
        is_staging = name[0] == "." and any(is_staging_name(name, final) for final in final_names)
        if is_old_shard or (is_staging and not _may_be_in_use(prefix.parent / name)):
            remove_file(prefix.parent / name)


def _may_be_in_use(staging: Location) -> bool:
    """Return True unless the writer's lock on a staging file is known to have been released."""
    if not isinstance(staging, LocalPath):
        return False  # Concurrent savers are unsupported.
    try:
        with open(staging.path, "r+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return True
    return False


def _close_quietly(descriptor: int) -> None:
    with contextlib.suppress(OSError):
        os.close(descriptor)
