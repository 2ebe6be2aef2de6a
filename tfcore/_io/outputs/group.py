"""Commits a set of files, such as the shards of a dataset, so that old and new are never mixed."""

import functools
import os
import stat
from collections.abc import Callable, Iterable, Sequence
from typing import Self

from tfcore._io.outputs.base import Output, report_abort
from tfcore._io.outputs.factory import open_output
from tfcore._io.outputs.operations import (
    make_staging_path,
    move_file,
    remove_file,
    sync_directory,
    warn_on_failure,
)
from tfcore._io.outputs.remote import StagedUrlOutput, UploadOutput, supports_uploads
from tfcore._io.paths import Location, Url
from tfcore._io.signals import call_uninterrupted
from tfcore._parallel import run_all

__all__ = ["OutputGroup"]

# Every open upload buffers one block. S3's maximum of 10,000 parts then allows 80 GiB a file.
_UPLOAD_BLOCK_BYTES = 8 << 20
_REQUEST_CONCURRENCY = 16


class OutputGroup:
    """Outputs that get their final names together, after all of them have been written.

    Committing one of the outputs only finishes it. Leaving the `with` block without `commit`
    aborts them all; after an exception, local staging files are kept and its note names them.
    """

    def __init__(self, *, fsync: bool = True) -> None:
        self._fsync = fsync
        self._outputs: list[Output] = []

    def open(self, location: Location, *, is_name_final: bool = True) -> Output:
        """Add an output. Unless `is_name_final`, `commit` must be given its final location."""
        output: Output
        if not isinstance(location, Url) or not supports_uploads(location):
            output = open_output(location, fsync=self._fsync, follow_symlinks=is_name_final)
        elif is_name_final:
            output = UploadOutput(location, block_size=_UPLOAD_BLOCK_BYTES)
        else:
            output = StagedUrlOutput(location, block_size=_UPLOAD_BLOCK_BYTES)
        output.is_deferred = True
        self._outputs.append(output)
        return output

    def commit(
        self, locations: Sequence[Location] | None = None, *, obsolete: Iterable[Location] = ()
    ) -> None:
        """Install all outputs. After an exception, the previous files have been restored.

        The previous files first move to hidden names, so a kill leaves an incomplete set, which
        readers reject, and never a complete set that mixes old and new files.

        Args:
            locations: The final location of each output, in the order of the `open` calls.
            obsolete: Files of the previous set that the new one may not replace by name.
        """
        if locations is not None:
            for output, location in zip(self._outputs, locations, strict=True):
                output.destination, output.name = location, location.name
        for output in self._outputs:
            output.finish()
        call_uninterrupted(functools.partial(self._replace_files, list(obsolete)))

    def _replace_files(self, obsolete: list[Location]) -> None:
        outputs = [output for output in self._outputs if output.is_staged]
        targets = [output.destination for output in outputs if output.destination]
        previous = list({location.path: location for location in obsolete + targets}.values())
        if len(previous) == 1 == len(targets):
            outputs[0].install()  # A single file is replaced atomically.
            backups = []
        else:
            backups = _install_all(outputs, targets, previous)
        with warn_on_failure("the new files were written, but the cleanup failed"):
            directories = {target.parent.path: target.parent for target in targets}
            for directory in directories.values() if self._fsync else ():
                sync_directory(directory)
            _apply(remove_file, backups)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        notes = [output.abort(keep_staging=error is not None) for output in self._outputs]
        report_abort(error, "\n".join(filter(None, notes)))


def _install_all(
    outputs: list[Output], targets: list[Location], previous: list[Location]
) -> list[Location]:
    """Install `outputs` at `targets`, replacing `previous`. Return the backups to remove."""
    backups = {
        location: location.parent / os.path.basename(make_staging_path(location.path))
        for location, is_file in zip(previous, _apply(_is_file, previous), strict=True)
        if is_file
    }
    replaced: list[Location] = []

    def restore(location: Location) -> None:
        if _is_file(backups[location]):
            move_file(backups[location], location)

    try:
        _apply(lambda location: move_file(location, backups[location]), list(backups))
        replaced = targets
        outputs_by_target = dict(zip(targets, outputs, strict=True))
        _apply(lambda target: outputs_by_target[target].install(), targets)
    except BaseException as error:
        try:
            _apply(remove_file, replaced)
            _apply(restore, list(backups))
        except Exception as restore_error:
            names = ", ".join(backup.name for backup in backups.values())
            error.add_note(f"the rollback failed ({restore_error}); previous files: [{names}]")
        raise
    return list(backups.values())


def _is_file(location: Location) -> bool:
    if isinstance(location, Url):
        info = location.try_stat(ignore_forbidden=True)
        return info is not None and not info.is_dir
    try:
        return not stat.S_ISDIR(os.lstat(location.path).st_mode)
    except FileNotFoundError:
        return False


def _apply[T](function: Callable[[Location], T], locations: list[Location]) -> list[T]:
    """Call `function` on each location; concurrently for URLs."""
    concurrency = _REQUEST_CONCURRENCY if locations and isinstance(locations[0], Url) else 1
    return run_all([functools.partial(function, location) for location in locations], concurrency)
