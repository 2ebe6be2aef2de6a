"""A graph's nodes, functions and constants."""

from collections.abc import Iterable, Iterator, Sequence

from tfcore import protos
from tfcore._io import PathOrUrl, locate
from tfcore._limits import MAX_BYTES
from tfcore.errors import DecodeError
from tfcore.saved_model._files import find_model_file, read_graph_message, select_meta_graph
from tfcore.serialization import parse_tensor
from tfcore.tensor import Tensor

__all__ = ["Graph", "read_graph"]


class Graph:
    """The nodes of a graph and of its functions, as `NodeDef` messages.

    `read_graph` and `SavedModel.graph` create it.

    Attributes:
        nodes: The top-level nodes.
        functions: The nodes of each function, by function name.
        ops: The `OpDef` of each op that the graph uses, with its attr defaults, by op name. A
            frozen graph stores none.

    >>> import tempfile
    >>> value = "attr {key: 'value' value {tensor {dtype: DT_FLOAT float_val: 0.5}}}"
    >>> with tempfile.NamedTemporaryFile("w") as file:
    ...     print(f"node {{name: 'rate' op: 'Const' {value}}}", file=file, flush=True)
    ...     graph = read_graph(file.name)
    >>> graph.nodes[0].op, list(graph.constants())
    ('Const', [(None, 'rate', Tensor<type: float shape: [] values: 0.5>)])
    """

    def __init__(self, message: protos.GraphDef | protos.MetaGraphDef, name: str) -> None:
        self._message, self._name = message, name
        self.ops: dict[str, protos.OpDef] = {}
        if isinstance(message, protos.MetaGraphDef):
            self.ops = {op.name: op for op in message.meta_info_def.stripped_op_list.op}
            message = message.graph_def
        self.nodes: Sequence[protos.NodeDef] = list(message.node)
        self.functions: dict[str, Sequence[protos.NodeDef]] = {
            function.signature.name: list(function.node_def)
            for function in message.library.function
        }

    def all_nodes(self) -> Iterator[tuple[str | None, protos.NodeDef]]:
        """Yield (function name, node) for each node. The name is `None` for a top-level node."""
        for function, nodes in [(None, self.nodes), *self.functions.items()]:
            for node in nodes:
                yield function, node

    def constants(self, *, max_bytes: int = MAX_BYTES) -> Iterator[tuple[str | None, str, Tensor]]:
        """Iterate over the values of the `Const` nodes.

        Args:
            max_bytes: The limit on the decoded size of each value.

        Yields:
            The function name (`None` at the top level), the node name and the value.

        Raises:
            DecodeError: A value is malformed or exceeds `max_bytes`. The error names the node.
        """
        for function, node in self.all_nodes():
            if node.op != "Const":
                continue
            value = node.attr.get("value") or protos.AttrValue()
            if value.HasField("placeholder"):  # The function's caller supplies the value.
                continue
            try:
                if not value.HasField("tensor"):
                    raise DecodeError("a Const node must have a tensor in its attr 'value'")
                tensor = parse_tensor(value.tensor, max_bytes=max_bytes)
            except DecodeError as error:  # Its offset is not relative to the file, so omit it.
                function_context = "" if function is None else f"function {function!r}: "
                location = f"{self._name}: {function_context}node {node.name!r}"
                raise DecodeError(f"{location}: {error.reason}") from None
            yield function, node.name, tensor

    def __reduce__(self) -> tuple[object, ...]:
        return Graph, (self._message, self._name)

    def __repr__(self) -> str:
        return f"<Graph {self._name}: {len(self.nodes)} nodes, {len(self.functions)} functions>"


def read_graph(
    path: PathOrUrl, *, tags: Iterable[str] | str | None = None, max_bytes: int = MAX_BYTES
) -> Graph:
    """Read a frozen GraphDef, a `.meta` file or a SavedModel, in binary or text format.

    Args:
        path: A local path or an fsspec URL. The file type is detected from the content.
        tags: For a SavedModel, the graph to read, as for `load`.
        max_bytes: The memory limit for parsing, as for `load`.

    Returns:
        The graph's nodes and functions.

    Raises:
        DecodeError: The file is corrupt, has another format, or exceeds `max_bytes`.
        NotFoundError: The directory has no model, or no graph has `tags`.
        InvalidArgumentError: `tags` is omitted and the model has several graphs.
        OSError: `path` cannot be read.

    >>> import tempfile
    >>> with tempfile.NamedTemporaryFile("w") as file:
    ...     print("node {name: 'y' op: 'Neg' input: 'x'}", file=file, flush=True)
    ...     [(node.name, node.op, list(node.input)) for node in read_graph(file.name).nodes]
    [('y', 'Neg', ['x'])]
    """
    file = find_model_file(locate(path))
    message = read_graph_message(file, max_bytes)
    if isinstance(message, protos.SavedModel):
        message = select_meta_graph(message, tags, file.name)
    return Graph(message, file.name)
