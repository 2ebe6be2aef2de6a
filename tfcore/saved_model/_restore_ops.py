"""Finds the tensors that a SavedModel's graph restores from its checkpoint when it is loaded."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tfcore import protos
from tfcore.dtypes import DTYPE_BY_NUMBER, DataType
from tfcore.errors import DecodeError
from tfcore.serialization import parse_tensor

__all__ = ["RestoredTensor", "list_restored_tensors"]

type _Nodes = Mapping[str, protos.NodeDef]

_ASSIGN_OPS = ("Assign", "AssignVariableOp")
_VARIABLE_OPS = ("VariableV2", "VarHandleOp")
_MAX_IDENTITY_CHAIN = 8


class RestoredTensor(NamedTuple):
    """A tensor that the graph expects in the checkpoint."""

    key: str
    dtype: DataType
    shape: tuple[int, ...] | None  # None if the graph does not fully define it.


def list_restored_tensors(meta_graph: protos.MetaGraphDef) -> list[RestoredTensor]:
    """Return the outputs of the `RestoreV2` nodes on which the saver's restore op depends.

    TensorFlow 1 has these nodes in the top-level graph. TensorFlow 2 has them in a function, whose
    arguments are the variables. Other `RestoreV2` nodes read other checkpoints, as in warm starts.
    """
    graph = meta_graph.graph_def
    graph_nodes = {node.name: node for node in graph.node}
    functions = {function.signature.name: function for function in graph.library.function}
    dependencies = _find_dependencies(graph_nodes, meta_graph.saver_def.restore_op_name)
    tensors = list(_iter_restored_tensors(dependencies, dependencies))
    for node in dependencies.values():
        if "f" in node.attr and (function := functions.pop(node.attr["f"].func.name, None)):
            arguments = {
                argument.name: graph_nodes[name]
                for argument, input_name in zip(
                    function.signature.input_arg, node.input, strict=False
                )
                if (name := _parse_input(input_name)[0]) in graph_nodes
            }
            body = {body_node.name: body_node for body_node in function.node_def}
            tensors += _iter_restored_tensors(body, arguments)
    return tensors


def _parse_input(input_name: str) -> tuple[str, int]:
    """Return the node and output index of `node`, `^node`, `node:1` or `node:output_name:1`."""
    node_name, _, suffix = input_name.removeprefix("^").partition(":")
    index = suffix.rpartition(":")[2]
    return node_name, int(index) if index.isdecimal() and len(index) < 10 else 0


def _find_dependencies(nodes: _Nodes, target: str) -> dict[str, protos.NodeDef]:
    dependencies, stack = {}, [target]
    while stack:
        name = _parse_input(stack.pop())[0]
        if name in nodes and name not in dependencies:
            dependencies[name] = nodes[name]
            stack += nodes[name].input
    return dependencies


def _iter_restored_tensors(nodes: _Nodes, variables: _Nodes) -> Iterator[RestoredTensor]:
    shapes = dict(_iter_assigned_shapes(nodes, variables))
    for node in nodes.values():
        if node.op != "RestoreV2" or len(node.input) < 3 or "dtypes" not in node.attr:
            continue
        dtypes = node.attr["dtypes"].list.type
        keys, slice_specs = (_read_strings(nodes, name, len(dtypes)) for name in node.input[1:3])
        for index, (key, slice_spec) in enumerate(zip(keys, slice_specs, strict=False)):
            # A slice spec is the full shape followed by the extents, as in "4 2 0,2:-".
            shape = _parse_dims(slice_spec) if slice_spec else shapes.get((node.name, index))
            yield RestoredTensor(key, DTYPE_BY_NUMBER.get(dtypes[index], DataType.INVALID), shape)


def _iter_assigned_shapes(
    nodes: _Nodes, variables: _Nodes
) -> Iterator[tuple[tuple[str, int], tuple[int, ...]]]:
    """Yield each output that is assigned to a variable of fully defined shape, with that shape."""
    for node in nodes.values():
        if node.op not in _ASSIGN_OPS or len(node.input) < 2:
            continue
        variable = variables.get(_parse_input(node.input[0])[0])
        if variable is None or variable.op not in _VARIABLE_OPS or "shape" not in variable.attr:
            continue
        source = _parse_input(node.input[1])
        for _ in range(_MAX_IDENTITY_CHAIN):
            producer = nodes.get(source[0])
            if producer is None or producer.op != "Identity" or not producer.input:
                break
            source = _parse_input(producer.input[0])
        shape = variable.attr["shape"].shape
        if not shape.unknown_rank and all(dim.size >= 0 for dim in shape.dim):
            yield source, tuple(dim.size for dim in shape.dim)


def _read_strings(nodes: _Nodes, input_name: str, count: int) -> list[str]:
    """Return the `count` strings of a `Const` input, or none if the input is computed."""
    node = nodes.get(_parse_input(input_name)[0])
    if node is None or node.op != "Const" or "value" not in node.attr:
        return []
    message = node.attr["value"].tensor
    if message.dtype != DataType.STRING or [dim.size for dim in message.tensor_shape.dim] != [
        count
    ]:
        raise DecodeError(f"node {node.name!r}: RestoreV2 expects a vector of {count} strings")
    return [value.decode("utf-8", "surrogateescape") for value in parse_tensor(message).strings]


def _parse_dims(slice_spec: str) -> tuple[int, ...] | None:
    try:
        return tuple(map(int, slice_spec.split()[:-1]))
    except ValueError:
        return None
