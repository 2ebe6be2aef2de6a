"""Makes the object graph of a checkpoint that is being saved consistent with its tensors."""

import re
from collections.abc import Sequence
from typing import Any

from tfcore.checkpoint._object_graph import (
    ATTRIBUTES_SEPARATOR,
    OBJECT_GRAPH_KEY,
    SLOT_SEPARATOR,
    VALUE_SUFFIX,
    ObjectGraph,
    format_names,
    read_checkpoint_keys,
    split_path,
    unescape_path,
)
from tfcore.checkpoint._variables import ITERATION_COUNTERS
from tfcore.dtypes import DataType
from tfcore.errors import DecodeError, InvalidArgumentError
from tfcore.tensor import Tensor

__all__ = ["derive_object_graph", "parse_object_graph", "reconcile_object_graph"]

_OPTIMIZER_ALIAS = re.compile(rf"(.+)/_trainable_variables/\d+{re.escape(VALUE_SUFFIX)}")
_REWRITE_HINT = "use rewrite_checkpoint to rename or drop objects"


def parse_object_graph(tensor: Tensor) -> ObjectGraph:
    """Parse the tensor that is stored under `OBJECT_GRAPH_KEY`."""
    return ObjectGraph(_get_graph_data(tensor))


def _get_graph_data(tensor: Tensor) -> bytes:
    if tensor.dtype is not DataType.STRING or tensor.size != 1:
        raise DecodeError(f"expected one string, got {tensor.dtype} of shape {list(tensor.shape)}")
    return tensor.strings[0]


def derive_object_graph(names: Sequence[str]) -> bytes | None:
    """Return a serialized graph that references the tensors `names`, if any is a variable key."""
    if not any(name.endswith(VALUE_SUFFIX) for name in names):
        return None
    return _add_keys(ObjectGraph(), names, names)


def reconcile_object_graph(value: Any, names: Sequence[str], add_new_keys: bool) -> Any:
    """Validate the caller's graph `value` against the tensor `names`, and return the one to store.

    With `add_new_keys`, variables that the graph does not reference are added to it.
    """
    try:
        data = _get_graph_data(Tensor(value))
        if read_checkpoint_keys(data) | {OBJECT_GRAPH_KEY} == set(names):
            return value  # The usual case needs no edges, which are slow to read.
        graph = ObjectGraph(data)
    except DecodeError:
        return value  # TensorFlow raises an error for a malformed graph, so it is not a hazard.
    if absent_keys := graph.find_absent_keys(names):
        raise InvalidArgumentError(
            f"the object graph references keys that are not in tensors, which TensorFlow would "
            f"silently skip: {format_names(absent_keys)}; {_REWRITE_HINT}"
        )
    key_by_name = graph.match_tensors(names)
    new_names = [name for name in names if name not in key_by_name]
    if add_new_keys and any(name.endswith(VALUE_SUFFIX) for name in new_names):
        return _add_keys(graph, new_names, names)
    return value


def _add_keys(graph: ObjectGraph, new_names: Sequence[str], all_names: Sequence[str]) -> bytes:
    """Add a path to `graph` for each of `new_names` that is an attribute key, and serialize it."""
    _check_no_optimizer_aliases(new_names, set(all_names))
    slot_ids: dict[str, int] = {}
    for key in new_names:
        path, separator, attribute_name = key.rpartition(ATTRIBUTES_SEPARATOR)
        # A hash table's two tensors share one attribute, whose key is their common prefix.
        if not separator or attribute_name == "table-values":
            continue
        if attribute_name == "table-keys":
            attribute_name, key = "table", key.removesuffix("-keys")
        try:
            key.encode()
        except UnicodeError:
            raise InvalidArgumentError(
                f"tensor {key!r}: a key in an object graph must be valid UTF-8"
            ) from None
        if SLOT_SEPARATOR not in path:
            node_id = graph.get_or_create_node(split_path(path))
        else:
            node_id = slot_ids[path] = slot_ids.get(path) or _add_slot(graph, path)
        attributes, attribute_name = graph.nodes[node_id].attributes, unescape_path(attribute_name)
        for attribute in attributes[:]:
            if attribute.name == attribute_name:
                raise InvalidArgumentError(
                    f"tensor {key!r} would not be restored, because the object graph stores that "
                    f"object under the key {attribute.checkpoint_key!r}"
                )
        attributes.add(name=attribute_name, checkpoint_key=key)
    return graph.serialize()


def _add_slot(graph: ObjectGraph, path: str) -> int:
    variable_path, _, slot_path = path.partition(SLOT_SEPARATOR)
    optimizer_path, _, slot_name = slot_path.rpartition("/")
    variable_id = graph.get_or_create_node(split_path(variable_path))
    optimizer_id = graph.get_or_create_node(split_path(optimizer_path))
    slot_id = graph.add_node()
    graph.slots.setdefault(optimizer_id, []).append(
        (variable_id, unescape_path(slot_name), slot_id)
    )
    return slot_id


def _check_no_optimizer_aliases(new_names: Sequence[str], all_names: set[str]) -> None:
    """Reject the keys under which a compiled Keras 3 model stores its layers' weights.

    Their shortest path passes through the optimizer. A graph with only that path restores no
    weights into a model whose optimizer is absent or not yet built.
    """
    aliases = [
        name
        for name in new_names
        if "/_trainable_variables/" in name
        and (match := _OPTIMIZER_ALIAS.fullmatch(name))
        and (
            "opt" in match[1].rpartition("/")[2].lower()
            or any(
                f"{match[1]}/{counter}{VALUE_SUFFIX}" in all_names for counter in ITERATION_COUNTERS
            )
        )
    ]
    if aliases:
        raise InvalidArgumentError(
            f"cannot derive an object graph from keys that lead through an optimizer, because "
            f"TensorFlow would silently not restore them into the model's layers: "
            f"{format_names(aliases)}; keep the original {OBJECT_GRAPH_KEY} in tensors, or "
            f"{_REWRITE_HINT}"
        )
