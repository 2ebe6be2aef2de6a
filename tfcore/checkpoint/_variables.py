"""Lists the variables of an object graph, and separates model weights from training state."""

from collections.abc import Iterator
from typing import NamedTuple

from tfcore.checkpoint._object_graph import VALUE_SUFFIX, ObjectGraph, unescape_path

__all__ = ["ITERATION_COUNTERS", "Variable", "iter_variables", "list_weights"]

# The attribute in which each generation of Keras optimizers counts its steps.
ITERATION_COUNTERS = ("iter", "iterations", "_iterations")
# The attributes in which a Keras 2 model lists its metrics.
_METRIC_LISTS = ("metrics", "layer_metrics", "_metrics")
# The state of Keras's built-in metrics, for a metric that is an ordinary attribute.
_MEAN_STATE = {"total", "count"}
_CONFUSION_STATE = {"true_positives", "true_negatives", "false_positives", "false_negatives"}
# The random state of a Keras 3 layer, which `keras.Model.weights` omits too.
_SEED_STATE_SUFFIX = "/seed_generator_state"


class Variable(NamedTuple):
    """A variable of a TensorFlow 2 checkpoint.

    Attributes:
        key: The name of its tensor in the checkpoint, which is unique.
        path: The shortest sequence of attributes from the saved object to the variable. If there
            is one that does not pass through an optimizer, that one is used.
        name: Its name in TensorFlow, which may be empty or equal to another variable's.

    >>> Variable("layer/kernel/.ATTRIBUTES/VARIABLE_VALUE", "layer/kernel", "dense/kernel").path
    'layer/kernel'
    """

    key: str
    path: str
    name: str


def iter_variables(graph: ObjectGraph) -> Iterator[tuple[int, Variable]]:
    """Yield the node id and description of each variable, in node order."""
    # Without an optimizer, each key already contains the shortest path.
    optimizer_ids = _find_optimizers(graph)
    paths = graph.compute_paths(optimizer_ids) if optimizer_ids else {}
    for node_id, node in enumerate(graph.nodes):
        for attribute in node.attributes[:]:
            if (key := attribute.checkpoint_key).endswith(VALUE_SUFFIX):
                path = paths.get(node_id, key.removesuffix(VALUE_SUFFIX))
                yield node_id, Variable(key, unescape_path(path), attribute.full_name)


def list_weights(graph: ObjectGraph) -> list[Variable]:
    """Return the variables other than optimizer state, metric state, seeds and `save_counter`."""
    excluded_ids = _find_optimizers(graph)
    excluded_ids |= {slot_id for slots in graph.slots.values() for _, _, slot_id in slots}
    for metric_id in _find_metrics(graph):
        # A layer's `variables` list is a second path to the state of its metrics.
        excluded_ids |= {metric_id, *_get_variable_children(graph, metric_id).values()}
    excluded_ids |= {edges["save_counter"] for edges in graph.children if "save_counter" in edges}
    model_ids = graph.compute_paths(excluded_ids)
    return [
        variable
        for node_id, variable in iter_variables(graph)
        if node_id in model_ids and not variable.name.endswith(_SEED_STATE_SUFFIX)
    ]


def _get_variable_children(graph: ObjectGraph, node_id: int) -> dict[str, int]:
    return {
        name: child_id
        for name, child_id in graph.children[node_id].items()
        if any(
            item.checkpoint_key.endswith(VALUE_SUFFIX) for item in graph.nodes[child_id].attributes
        )
    }


def _find_optimizers(graph: ObjectGraph) -> set[int]:
    """Return the ids of the nodes that have slots or an iteration counter."""
    return graph.slots.keys() | {
        node_id
        for node_id, edges in enumerate(graph.children)
        for name in ITERATION_COUNTERS
        if name in edges and graph.nodes[edges[name]].attributes
    }


def _find_metrics(graph: ObjectGraph) -> set[int]:
    metric_ids: set[int] = set()
    list_ids = {edges[name] for edges in graph.children for name in _METRIC_LISTS if name in edges}
    for list_id in list_ids:
        metric_ids.update(graph.children[list_id].values())
    state_names = _MEAN_STATE | _CONFUSION_STATE
    for node_id, edges in enumerate(graph.children):
        if state_names.isdisjoint(edges):
            continue
        names = _get_variable_children(graph, node_id).keys()
        if names == _MEAN_STATE or (names and names <= _CONFUSION_STATE):
            metric_ids.add(node_id)
    return metric_ids - {graph.root_id}
