"""The object graph of a TensorFlow 2 checkpoint, which maps the saved objects to tensor keys.

A variable's key is its shortest path from the root, followed by `/.ATTRIBUTES/VARIABLE_VALUE`. A
path is a sequence of attribute names joined by `/`, with `.` escaped as `..` and `/` as `.S`. The
path of an optimizer slot is `VARIABLE_PATH/.OPTIMIZER_SLOT/OPTIMIZER_PATH/SLOT_NAME`.

TensorFlow restores by matching the graph's edges against the attributes of live objects. It ignores
a tensor that the graph does not reference, and a reference to a tensor that does not exist.
"""

import bisect
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import chain

from tfcore import protos
from tfcore.errors import DecodeError

__all__ = [
    "ATTRIBUTES_SEPARATOR",
    "OBJECT_GRAPH_KEY",
    "SLOT_SEPARATOR",
    "VALUE_SUFFIX",
    "ObjectGraph",
    "escape_name",
    "format_names",
    "read_checkpoint_keys",
    "split_path",
    "unescape_path",
]

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
ATTRIBUTES_SEPARATOR = "/.ATTRIBUTES/"
SLOT_SEPARATOR = "/.OPTIMIZER_SLOT/"
VALUE_SUFFIX = ATTRIBUTES_SEPARATOR + "VARIABLE_VALUE"

# The total length of all paths is quadratic in the depth of the graph, so it needs a limit.
_MAX_MEAN_PATH_LENGTH = 1 << 10
_MIN_TOTAL_PATH_LIMIT = 1 << 24
_MAX_LISTED_NAMES = 5


def escape_name(name: str) -> str:
    """Escape an attribute name for use as one component of a path."""
    return name.replace(".", "..").replace("/", ".S")


def unescape_path(path: str) -> str:
    """Reverse `escape_name` for a name or for all components of a path."""
    if "." not in path:
        return path
    return re.sub(r"\.[.S]", lambda match: "/" if match[0] == ".S" else ".", path)


def split_path(path: str) -> list[str]:
    """Return the attribute names in an escaped path."""
    names = path.split("/") if path else []
    return list(map(unescape_path, names)) if "." in path else names


def format_names(names: Sequence[str]) -> str:
    """Format the first few `names`, and the count of the others, for an error message."""
    text = ", ".join(map(repr, names[:_MAX_LISTED_NAMES]))
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text


def read_checkpoint_keys(data: bytes) -> set[str]:
    """Return the checkpoint keys that a serialized graph references."""
    nodes = _parse_message(data).nodes[:]
    return {attribute.checkpoint_key for node in nodes for attribute in node.attributes[:]}


def _parse_message(data: bytes) -> protos.TrackableObjectGraph:
    from tfcore.protos._parsing import parse_binary  # Deferred, because it imports protobuf.

    return parse_binary(protos.TrackableObjectGraph, data)


class ObjectGraph:
    """An editable `TrackableObjectGraph`. A node id is an index into `nodes` and `children`.

    Attributes:
        nodes: The node messages. Their edges are moved to `children` and `slots`.
        children: For each node, the node id of each child, by attribute name.
        slots: For each optimizer's node id, the (variable id, slot name, slot id) of its slots.
        root_id: The id of the object that was saved.
    """

    def __init__(self, data: bytes = b"") -> None:
        """Parse a serialized graph. The default is a graph with only a root."""
        self._message = _parse_message(data)
        self.nodes = self._message.nodes[:] or [self._message.nodes.add()]
        self._stored_node_count, self.root_id = len(self._message.nodes), 0
        self.children: list[dict[str, int]] = [{} for _ in self.nodes]
        self.slots: dict[int, list[tuple[int, str, int]]] = {}
        for node_id, node in enumerate(self.nodes):
            if edges := node.children:
                self.children[node_id] = {edge.local_name: edge.node_id for edge in edges[:]}
                self._check_ids(node_id, self.children[node_id].values())
                node.ClearField("children")
            if slots := node.slot_variables:
                self.slots[node_id] = [
                    (slot.original_variable_node_id, slot.slot_name, slot.slot_variable_node_id)
                    for slot in slots[:]
                ]
                self._check_ids(
                    node_id, chain.from_iterable(slot[::2] for slot in self.slots[node_id])
                )
                node.ClearField("slot_variables")

    def _check_ids(self, node_id: int, referenced_ids: Iterable[int]) -> None:
        for referenced_id in referenced_ids:
            if not 0 <= referenced_id < len(self.nodes):
                raise DecodeError(
                    f"node {node_id}: expected node ids in [0, {len(self.nodes)}), got "
                    f"{referenced_id}"
                )

    def add_node(self) -> int:
        """Add a node without edges, and return its id."""
        self.nodes.append(self._message.nodes.add())
        self.children.append({})
        return len(self.nodes) - 1

    def get_or_create_node(self, names: Iterable[str]) -> int:
        """Follow the attribute `names` from the root, adding missing nodes. Return the last id."""
        node_id = self.root_id
        for name in names:
            if name not in (children := self.children[node_id]):
                children[name] = self.add_node()
            node_id = children[name]
            if node_id < self._stored_node_count:
                # If this is false, TensorFlow does not restore descendants that are created later.
                self.nodes[node_id].ClearField("has_checkpoint_values")
        return node_id

    def compute_paths(self, excluded_ids: Container[int] = ()) -> dict[int, str]:
        """Return the shortest escaped path of each reachable node, in TensorFlow's node order.

        The search is breadth-first, and does not enter the nodes in `excluded_ids`. A slot is
        reachable if both its optimizer and its variable are.
        """
        paths, queue = {self.root_id: ""}, [self.root_id]
        remaining_length = _MIN_TOTAL_PATH_LIMIT + _MAX_MEAN_PATH_LENGTH * len(self.nodes)

        def add_path(node_id: int, path: str) -> None:
            nonlocal remaining_length
            paths[node_id], remaining_length = path, remaining_length - len(path)
            if remaining_length < 0:
                raise DecodeError(
                    f"the mean path length in the object graph exceeds the maximum of "
                    f"{_MAX_MEAN_PATH_LENGTH} characters"
                )

        for parent_id in queue:
            prefix = "" if parent_id == self.root_id else paths[parent_id] + "/"
            for name, child_id in self.children[parent_id].items():
                if child_id not in paths and child_id not in excluded_ids:
                    add_path(child_id, prefix + escape_name(name))
                    queue.append(child_id)
        for optimizer_id in queue:
            for variable_id, slot_name, slot_id in self.slots.get(optimizer_id, ()):
                if variable_id in paths and slot_id not in paths and slot_id not in excluded_ids:
                    suffix = f"{paths[optimizer_id]}/{escape_name(slot_name)}"
                    add_path(slot_id, paths[variable_id] + SLOT_SEPARATOR + suffix)
        return paths

    def iter_keys(self) -> Iterator[str]:
        """Yield the checkpoint key of each attribute of each node."""
        return (attribute.checkpoint_key for node in self.nodes for attribute in node.attributes[:])

    def match_tensors(self, names: Iterable[str]) -> dict[str, str]:
        """Return the checkpoint key that references each of the tensor `names`, if there is one.

        A key references the tensor of the same name. Otherwise it is a prefix of several names, as
        a hash table's key `.../table` is of `.../table-keys` and `.../table-values`.
        """
        keys = set(self.iter_keys())
        key_by_name, other_names = {}, []
        for name in names:
            if name in keys:
                key_by_name[name] = name
            elif name != OBJECT_GRAPH_KEY:
                other_names.append(name)
        other_names.sort()
        for key in sorted(keys - key_by_name.keys(), reverse=True):  # The longest prefix wins.
            start = end = bisect.bisect_left(other_names, key)
            while end < len(other_names) and other_names[end].startswith(key):
                key_by_name[other_names[end]] = key
                end += 1
            del other_names[start:end]
        return key_by_name

    def find_absent_keys(self, names: Iterable[str]) -> list[str]:
        """Return the checkpoint keys with which none of the tensor `names` starts."""
        name_set = set(names)
        prefixes = [key for key in self.iter_keys() if key not in name_set]
        sorted_names = sorted(name_set) if prefixes else []
        return [
            key
            for key in prefixes
            if (index := bisect.bisect_left(sorted_names, key)) == len(sorted_names)
            or not sorted_names[index].startswith(key)
        ]

    def serialize(self, node_ids: Iterable[int] | None = None) -> bytes:
        """Serialize the nodes `node_ids`, root first, or all nodes, and the edges among them."""
        message = protos.TrackableObjectGraph()
        if node_ids is None:
            new_ids = {node_id: node_id for node_id in range(len(self.nodes))}
            message.CopyFrom(self._message)
        else:
            new_ids = {node_id: new_id for new_id, node_id in enumerate(node_ids)}
            message.nodes.extend(self.nodes[node_id] for node_id in new_ids)
        for node_id, node in zip(new_ids, message.nodes, strict=True):
            for name, child_id in self.children[node_id].items():
                if child_id in new_ids:
                    node.children.add(node_id=new_ids[child_id], local_name=name)
            for variable_id, slot_name, slot_id in self.slots.get(node_id, ()):
                if variable_id in new_ids and slot_id in new_ids:
                    node.slot_variables.add(
                        original_variable_node_id=new_ids[variable_id],
                        slot_name=slot_name,
                        slot_variable_node_id=new_ids[slot_id],
                    )
        return message.SerializeToString()
