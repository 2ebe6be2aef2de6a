"""Selects the one artifact, or the one tensor, that an option applies to."""

from collections.abc import Sequence

from tfcore._cli.artifacts import Artifact, CheckpointArtifact, GraphArtifact
from tfcore._cli.reports import load_graphs
from tfcore._io.shards import format_names
from tfcore._suggestions import format_suggestions
from tfcore.checkpoint import Checkpoint, load_checkpoint
from tfcore.errors import InvalidArgumentError, NotFoundError
from tfcore.saved_model import Graph
from tfcore.tensor import Tensor

__all__ = ["find_tensor", "open_weights"]


def open_weights(artifacts: Sequence[Artifact], option: str) -> Checkpoint | Graph:
    """Open the only checkpoint or model. A model without variables is returned as its graph."""
    candidates = [
        artifact
        for artifact in artifacts
        if isinstance(artifact, CheckpointArtifact | GraphArtifact)
    ]
    if len(candidates) != 1:
        names = format_names(artifact.name for artifact in candidates or artifacts)
        raise InvalidArgumentError(
            f"{option} requires exactly one checkpoint or model, found {len(candidates)} in {names}"
        )
    if isinstance(artifact := candidates[0], CheckpointArtifact):
        return load_checkpoint(artifact.path)
    models = load_graphs(artifact)
    if isinstance(models, Graph):
        return models
    return models[0].graph if models[0].variables is None else models[0].variables


def find_tensor(artifacts: Sequence[Artifact], name: str) -> Tensor:
    """Read the tensor whose key, variable path, variable name or Const node name is `name`."""
    source = open_weights(artifacts, "--tensor")
    if isinstance(source, Graph):
        return _find_constant(source, name)
    with source as checkpoint:
        try:
            return checkpoint[_find_key(checkpoint, name)]
        except KeyError as error:
            # Format the message now: its suggestions read the object graph of the open checkpoint.
            raise NotFoundError(str(error)) from None


def _find_key(checkpoint: Checkpoint, name: str) -> str:
    """Return the key that `name` refers to, or `name` itself, whose lookup then suggests others."""
    label = name if name in checkpoint else name.removesuffix(":0")
    if label in checkpoint:
        return label
    variables = checkpoint.variables
    matches = [variable for variable in variables if variable.name == label and label]
    if len(matches) != 1:
        matches = [variable for variable in variables if variable.path == label] or matches
    if len(matches) > 1:
        raise InvalidArgumentError(
            f"{len(matches)} variables have the name {label!r}; pass one of their paths: "
            f"{format_names(variable.path for variable in matches)}"
        )
    return matches[0].key if matches else name


def _find_constant(graph: Graph, name: str) -> Tensor:
    constant_names = [node.name for node in graph.nodes if node.op == "Const"]
    if (node_name := name.removesuffix(":0")) in constant_names:
        for function, constant_name, tensor in graph.constants():
            if (function, constant_name) == (None, node_name):
                return tensor
    raise NotFoundError(
        f"the graph has no variables and no Const node {name!r}"
        f"{format_suggestions(node_name, constant_names)}"
    )
