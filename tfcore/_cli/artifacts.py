"""The kinds of artifact that the command reports on."""

from dataclasses import KW_ONLY, dataclass

from tfcore._io import File, Location

__all__ = [
    "Artifact",
    "CheckpointArtifact",
    "GraphArtifact",
    "LogsArtifact",
    "RecordsArtifact",
    "TfdsSplitArtifact",
]


@dataclass
class Artifact:
    """A set of files that is read as a unit. Only a primary artifact gets a full text report."""

    name: str
    _: KW_ONLY
    is_primary: bool = True


@dataclass
class RecordsArtifact(Artifact):
    """Record files. `directory` is set if they were selected from it by their content."""

    files: list[File]
    directory: Location | None = None


@dataclass
class TfdsSplitArtifact(Artifact):
    """One split of a TFDS dataset, with each shard's record count from `dataset_info.json`."""

    dataset: str
    split: str
    file_format: str
    files: list[File]
    shard_lengths: list[int]


@dataclass
class LogsArtifact(Artifact):
    """A log directory or one event file, at `path`."""

    path: Location
    runs: dict[str, list[File]]


@dataclass
class CheckpointArtifact(Artifact):
    """A checkpoint. `path` is anything that `load_checkpoint` accepts."""

    path: Location


@dataclass
class GraphArtifact(Artifact):
    """The protobuf file of a SavedModel, a MetaGraphDef or a GraphDef."""

    path: Location
