"""Finds the artifacts that the command's paths contain."""

import errno
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field

from tfcore._cli.artifacts import (
    Artifact,
    CheckpointArtifact,
    GraphArtifact,
    LogsArtifact,
    RecordsArtifact,
)
from tfcore._cli.detect import FileType, detect_file_type, read_file_prefix
from tfcore._cli.directory_scan import MODEL_FILENAMES, DirectoryScan, get_checkpoint_path
from tfcore._io import File, Location, locate, resolve_source
from tfcore._io.formats import describe_unsupported_file
from tfcore._io.globs import glob
from tfcore.checkpoint._resolve import resolve_checkpoint
from tfcore.errors import DecodeError, Error
from tfcore.events._runs import is_event_name
from tfcore.saved_model._files import find_model_file

__all__ = ["Inventory", "discover_artifacts"]

# Hidden directories, and the uncommitted output of a Hadoop or Spark job.
_SKIPPED_DIRECTORY = re.compile(r"(^|/)(\.[^/]+|_temporary)(/|$)")


@dataclass
class Inventory:
    """The result of `discover_artifacts`."""

    artifacts: list[Artifact] = field(default_factory=list)
    unchecked: dict[str, str] = field(default_factory=dict)  # The reason, by path.
    errors: list[Exception] = field(default_factory=list)


def discover_artifacts(paths: Sequence[str], *, recursive: bool = False) -> Inventory:
    """Return the artifacts at `paths`. Record files that are not in a TFDS split are combined.

    A directory contributes its own artifacts, of which only the latest checkpoint, and the logs
    below it. With `recursive`, it contributes every artifact at any depth, and the remaining files
    are listed as unchecked.
    """
    discovery = _Discovery(recursive)
    for path in paths:
        try:
            discovery.add_path(locate("/dev/stdin" if path == "-" else path))
        except (Error, OSError) as error:
            discovery.inventory.errors.append(error)
    if files := discovery.record_files:
        name = files[0].name if len(files) == 1 else f"{files[0].name} to {files[-1].name}"
        name = locate(paths[0]).name if len(paths) == 1 else name
        discovery.add_artifact(RecordsArtifact(name, files))
    discovery.inventory.artifacts.sort(key=lambda artifact: not artifact.is_primary)
    return discovery.inventory


class _Discovery:
    def __init__(self, recursive: bool) -> None:
        self.inventory = Inventory()
        self.record_files: list[File] = []
        self._recursive = recursive
        self._artifact_keys: set[tuple[type, str]] = set()
        self._record_name_patterns: set[str] = set()

    def add_artifact(self, artifact: Artifact) -> None:
        """Add an artifact once, even if several paths refer to it."""
        if (key := (type(artifact), artifact.name)) not in self._artifact_keys:
            self._artifact_keys.add(key)
            self.inventory.artifacts.append(artifact)

    def add_path(self, path: Location) -> None:
        if path.is_dir():
            self._add_directory(path)
        elif path.exists():
            self._add_file(path, is_explicit=True)
        elif (path + ".index").exists():
            self.add_artifact(CheckpointArtifact(path.name, path))
        elif path.has_wildcards and (matches := glob(path, include_dirs=True)):
            files = {file.path for file in glob(path)}
            for directory in matches:
                if directory.path not in files:
                    self._add_directory(directory)
            if files:
                self._add_source(path)
        else:
            try:
                self._add_source(path)
            except FileNotFoundError as error:
                self._add_checkpoint_or_raise(path, error)

    def _add_source(self, source: Location) -> None:
        for file in resolve_source(source):
            assert isinstance(file, Location)
            self._add_file(file, is_explicit=not (self._recursive and source.has_wildcards))

    def _add_checkpoint_or_raise(self, path: Location, original_error: FileNotFoundError) -> None:
        """Resolve a nonexistent path as a checkpoint, whose error suggests other prefixes."""
        try:
            resolve_checkpoint(path)
        except FileNotFoundError as error:
            parent = path.parent
            names = parent.list_entries() if parent.is_dir() else ()
            has_checkpoints = any(name.endswith(".index") for name in names)
            raise error if has_checkpoints else original_error from None
        self.add_artifact(CheckpointArtifact(path.name, path))

    def _add_file(self, file: Location, *, is_explicit: bool) -> None:
        # Skip detection for pipes, which cannot be read twice, and for further shards of a set.
        name_pattern = re.sub(r"\d", "0", file.name)
        if not file.is_rereadable or name_pattern in self._record_name_patterns:
            self.record_files.append(file)
            return
        match detect_file_type(file, is_explicit=is_explicit):
            case FileType.RECORDS:
                self.record_files.append(file)
                if file.get_size():
                    self._record_name_patterns.add(name_pattern)
            case FileType.EVENTS:
                self.add_artifact(LogsArtifact(file.name, file, {".": [file]}))
            case FileType.GRAPH:
                self.add_artifact(GraphArtifact(file.name, file))
            case FileType.CHECKPOINT:
                path = get_checkpoint_path(file)
                self.add_artifact(CheckpointArtifact(path.name, path))
            case None if not is_explicit:
                self.inventory.unchecked[file.name] = "unknown file type"
            case None:
                prefix = read_file_prefix(file)
                detail = describe_unsupported_file(prefix) or f"it begins with {prefix[:48]!r}"
                raise DecodeError(
                    f"{file.name} is not a TFRecord file, a checkpoint or a model, or its header "
                    f"is corrupt; {detail}"
                )

    def _add_directory(self, root: Location) -> None:
        if not self._recursive and root.list_entries().keys() & MODEL_FILENAMES:
            self.add_artifact(GraphArtifact(root.name, find_model_file(root)))
            return
        listings = list(root.walk(on_error=self._skip_unlistable if self._recursive else None))
        artifacts: list[Artifact] = []
        runs: dict[str, list[File]] = {}
        names_by_directory = {
            name: {file.basename for file in files} for name, _, files in listings
        }
        # The shards of TFDS splits, which may be in subdirectories.
        tfds_shard_paths: set[str] = set()
        initial_count = len(self.inventory.unchecked) + len(self.inventory.errors)
        for relative_name, directory, files in listings:
            if event_files := [file for file in files if is_event_name(file.basename)]:
                runs[relative_name] = list(event_files)
            if relative_name != "." and not self._recursive:
                continue
            if skipped := _SKIPPED_DIRECTORY.search(relative_name):
                skipped_name = (root / relative_name[: skipped.end(2)]).name
                self.inventory.unchecked[skipped_name] = "hidden or temporary directory"
                continue
            parent_name, _, basename = relative_name.rpartition("/")
            if basename == "variables":
                files = self._exclude_model_variables(
                    directory, files, names_by_directory.get(parent_name or ".", set())
                )
            other_files = [
                file
                for file in files
                if not is_event_name(file.basename) and file.path not in tfds_shard_paths
            ]
            scan = DirectoryScan(directory, other_files, verify=self._recursive)
            for artifact in scan.artifacts:
                artifact.is_primary &= relative_name == "."
            artifacts += scan.artifacts
            tfds_shard_paths |= scan.shard_paths
            self.inventory.unchecked |= scan.unchecked
            self.inventory.errors += scan.errors
        if runs:
            artifacts.append(LogsArtifact(root.name, root, dict(sorted(runs.items()))))
        is_empty = len(self.inventory.unchecked) + len(self.inventory.errors) == initial_count
        has_only_records = all(isinstance(artifact, RecordsArtifact) for artifact in artifacts)
        if not self._recursive and is_empty and has_only_records:
            # Apply the rules of `Dataset`, which reject a directory that is ambiguous or empty.
            self._add_source(root)
        elif not artifacts and is_empty:
            raise FileNotFoundError(errno.ENOENT, "the directory contains no files", root.name)
        else:
            for artifact in artifacts:
                self.add_artifact(artifact)

    def _exclude_model_variables(
        self, directory: Location, files: list[Location], parent_filenames: set[str]
    ) -> list[Location]:
        """Remove the checkpoint that is verified with its SavedModel, which must exist."""
        other_files = [file for file in files if not file.basename.startswith("variables.")]
        if len(other_files) < len(files) and not parent_filenames & MODEL_FILENAMES:
            reason = f"{directory.name} contains a SavedModel's variables, but its graph is missing"
            model_name = (directory.parent / "saved_model.pb").name
            self.inventory.errors.append(FileNotFoundError(errno.ENOENT, reason, model_name))
        return other_files

    def _skip_unlistable(self, error: OSError) -> None:
        warnings.warn(f"skipped a directory that cannot be listed: {error}", stacklevel=1)
        self.inventory.unchecked[str(error.filename)] = f"cannot be listed: {error.strerror}"
