"""Groups the files of one directory into artifacts."""

import json
import re

from tfcore._cli.artifacts import (
    Artifact,
    CheckpointArtifact,
    GraphArtifact,
    LogsArtifact,
    RecordsArtifact,
    TfdsSplitArtifact,
)
from tfcore._cli.detect import FileType, detect_file_type, has_records_name, read_file_prefix
from tfcore._io import File, Location
from tfcore._io.directories import format_pattern, get_extension, group_names, is_temporary_name
from tfcore._io.formats import detect_unsupported_format
from tfcore.checkpoint._resolve import BUNDLE_FILENAME, resolve_checkpoint
from tfcore.checkpoint._state import STATE_FILENAME
from tfcore.errors import DecodeError, Error
from tfcore.saved_model._files import find_model_file
from tfcore.tfds._info import INFO_FILE_NAME, read_manifest

__all__ = ["MODEL_FILENAMES", "DirectoryScan", "get_checkpoint_path"]

MODEL_FILENAMES = frozenset({"saved_model.pb", "saved_model.pbtxt"})

_DATA_FILENAME = re.compile(r"(.*)\.data-\d{5,}-of-\d{5,}", re.DOTALL)
_TFDS_FILENAME = re.compile(r"features\.json|.*\.(tfrecord|array_record)-\d+-of-\d+", re.DOTALL)


def get_checkpoint_path(path: Location) -> Location:
    """Return the canonical path of a checkpoint: its prefix, or the first shard of a V1 one."""
    files = resolve_checkpoint(path)
    return files if isinstance(files, Location) else files[0]


class DirectoryScan:
    """The artifacts that `files`, which are all in `directory`, belong to.

    Without `verify`, the only checkpoint is the latest one, and other files are ignored. With it,
    every file is part of an artifact or is listed in `unchecked`.
    """

    def __init__(self, directory: Location, files: list[Location], *, verify: bool) -> None:
        self.artifacts: list[Artifact] = []
        self.unchecked: dict[str, str] = {}
        self.errors: list[Exception] = []
        self.shard_paths: set[str] = set()
        self._directory, self._verify = directory, verify
        self._pending = {file.basename: file for file in files}
        for name in [name for name in self._pending if name[0] == "." or is_temporary_name(name)]:
            self._skip_file(self._pending.pop(name), "hidden or temporary file")
        for add_artifacts in self._add_model, self._add_tfds_splits, self._add_detected_files:
            try:
                add_artifacts()
            except (Error, OSError) as error:
                self.errors.append(error)

    def _add_model(self) -> None:
        if self._pending.keys() & MODEL_FILENAMES:
            file = find_model_file(self._directory)
            self._pending.pop(file.basename, None)
            self.artifacts.append(GraphArtifact(self._directory.name, file))

    def _add_tfds_splits(self) -> None:
        if (info_file := self._pending.get(INFO_FILE_NAME)) is None:
            return
        # Hugging Face Datasets uses the same file name for other metadata.
        has_tfds_files = any(map(_TFDS_FILENAME.fullmatch, self._pending))
        if not has_tfds_files and b'"shardLengths"' not in info_file.read_bytes():
            return
        del self._pending[INFO_FILE_NAME]
        manifest = read_manifest(self._directory)
        dataset = (
            f"{'/'.join(filter(None, [manifest.name, manifest.config_name]))}:{manifest.version}"
        )
        if self._verify and (features_file := self._pending.pop("features.json", None)):
            self._check_json_syntax(features_file)
        is_primary = True
        for split, shards in manifest.shards.items():
            name = f"{self._directory.name} (split {split})"
            self.shard_paths.update(shard.file.path for shard in shards)
            listed_files = [self._pending.pop(shard.file.basename, None) for shard in shards]
            shards = [
                shard for shard in shards if shard.record_count
            ]  # An empty one need not exist.
            if shards and not (self._verify or any(listed_files) or shards[0].file.exists()):
                self.unchecked[name] = "no shard of this split exists"
                continue
            files: list[File] = [shard.file for shard in shards]
            shard_lengths = [shard.record_count for shard in shards]
            self.artifacts.append(
                TfdsSplitArtifact(
                    name,
                    dataset,
                    split,
                    manifest.file_format,
                    files,
                    shard_lengths,
                    is_primary=is_primary,
                )
            )
            is_primary = False
            if manifest.file_format != "tfrecord":
                for file in filter(None, listed_files):
                    self._skip_file(
                        file, f"{manifest.file_format} shard; only its presence is checked"
                    )

    def _check_json_syntax(self, file: Location) -> None:
        try:
            json.loads(file.read_bytes())
        except (ValueError, RecursionError) as error:
            self.errors.append(DecodeError(f"{file.name} is not valid JSON: {error}"))

    def _add_detected_files(self) -> None:
        # Data files have no signature, so they are recognized by name, as is the rest of a bundle.
        stems = {match[1] for name in self._pending if (match := _DATA_FILENAME.fullmatch(name))}
        checkpoint_paths = [self._directory / stem for stem in sorted(stems)]
        state_file = self._pending.pop(STATE_FILENAME) if self._has_state_file(stems) else None
        record_files: list[Location] = []
        unknown_files: list[Location] = []
        record_name_patterns: set[str] = set()
        for name, file in self._pending.items():
            file_type: FileType | None
            if (match := BUNDLE_FILENAME.fullmatch(name)) and match[1] in stems:
                if match[2] != "meta":
                    continue
                file_type = FileType.GRAPH
            elif _mask_digits(name) in record_name_patterns:
                file_type = FileType.RECORDS
            else:
                file_type = self._try_detect_file_type(file)
            match file_type:
                case FileType.RECORDS:
                    record_files.append(file)
                    record_name_patterns.add(_mask_digits(name))
                case FileType.CHECKPOINT:
                    checkpoint_paths.append(file)
                case FileType.EVENTS:
                    self.artifacts.append(LogsArtifact(file.name, file, {".": [file]}))
                case FileType.GRAPH:
                    self.artifacts.append(GraphArtifact(file.name, file, is_primary=False))
                case None:
                    unknown_files.append(file)
        for file in unknown_files:
            # A shard with a corrupt header has no detectable type, but is named like its siblings.
            if _mask_digits(file.basename) in record_name_patterns:
                record_files.append(file)
            elif self._verify:
                self._skip_file(file, _describe_unknown_file(file))
        if checkpoint_paths or state_file:
            self._add_checkpoints(checkpoint_paths, has_state_file=state_file is not None)
        self._add_records(sorted(file.basename for file in record_files))

    def _add_records(self, names: list[str]) -> None:
        """Add an artifact for each suffix, because `Dataset` does not combine different ones."""
        groups = group_names(names, get_extension).values()
        for group in groups:
            name = (
                self._directory.name
                if len(groups) == 1
                else format_pattern(self._directory, group)[1:-1]
            )
            files: list[File] = [self._directory / filename for filename in group]
            self.artifacts.append(RecordsArtifact(name, files, self._directory))

    def _has_state_file(self, bundle_stems: set[str]) -> bool:
        if (file := self._pending.get(STATE_FILENAME)) is None or not file.is_rereadable:
            return False
        return bool(bundle_stems) or b"model_checkpoint_path" in read_file_prefix(file)

    def _add_checkpoints(self, paths: list[Location], *, has_state_file: bool) -> None:
        if not self._verify:
            # Omit the .meta graph of each checkpoint.
            self.artifacts = [artifact for artifact in self.artifacts if artifact.is_primary]
            self.artifacts.insert(0, CheckpointArtifact(self._directory.name, self._directory))
            return
        checkpoints: dict[str, Artifact] = {}
        # The directory resolves to the latest checkpoint, which is the primary one.
        for path in [self._directory] * has_state_file + paths:
            try:
                prefix = get_checkpoint_path(path)
            except (Error, OSError) as error:
                self.errors.append(error)
                continue
            is_primary = path is self._directory or len(paths) == 1
            artifact = CheckpointArtifact(prefix.name, prefix, is_primary=is_primary)
            checkpoints.setdefault(prefix.get_real_path(), artifact)
        self.artifacts[:0] = checkpoints.values()

    def _try_detect_file_type(self, file: Location) -> FileType | None:
        if not file.is_rereadable:
            # A dangling symlink with a shard's name is a missing shard, which reading reports.
            is_missing_shard = has_records_name(file.basename, b"") and not file.exists()
            return FileType.RECORDS if is_missing_shard else None
        try:
            return detect_file_type(file, is_explicit=False)
        except PermissionError, FileNotFoundError:
            return None

    def _skip_file(self, file: Location, reason: str) -> None:
        if self._verify:
            self.unchecked[file.name] = reason


def _mask_digits(name: str) -> str:
    return re.sub(r"\d+", "0", name)


def _describe_unknown_file(file: Location) -> str:
    if not file.is_rereadable:
        return "not a regular file"
    try:
        format_name = detect_unsupported_format(read_file_prefix(file))
    except OSError as error:
        return f"cannot be read: {error.strerror}"
    if format_name:
        return f"unsupported format: {format_name}"
    return "asset without a checksum" if file.parent.basename == "assets" else "unknown file type"
