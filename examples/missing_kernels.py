"""Reports the nodes of a SavedModel that have no kernel for a device type.

    python examples/missing_kernels.py MODEL KERNELS [--device GPU] [--tags serve]

KERNELS is a file with the serialized KernelList of the TensorFlow build that will run the model:
call `tensorflow.python.framework.kernels.get_all_registered_kernels().SerializeToString()`.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

from tfcore import DeviceName, Error, KernelRegistry, NotFoundError, saved_model


def find_missing_kernels(
    graph: saved_model.Graph, registry: KernelRegistry, device_type: str
) -> Iterator[tuple[str | None, str, Error]]:
    """Yield the function, the name and the error of each node for which the lookup fails.

    `NotFoundError` means that there is no kernel. Any other error is inconclusive: usually an attr
    was added to the op after the model was exported, so the model does not store its default.
    """
    # TensorFlow strips attrs that equal the op's default, but a lookup requires every attr.
    defaults = {
        name: {attr.name: attr.default_value for attr in op.attr if attr.HasField("default_value")}
        for name, op in graph.ops.items()
    }
    for function, node in graph.all_nodes():
        if node.op in graph.functions:  # A function call; all_nodes() also yields the body.
            continue
        # An explicit placement on the node overrides `device_type`.
        requested_type = DeviceName.coerce(node.device).type or device_type
        try:
            registry.find(node.op, requested_type, {**defaults.get(node.op, {}), **node.attr})
        except Error as error:
            yield function, node.name, error


def main() -> None:
    """Print each node whose lookup fails, and then the totals."""
    parser = argparse.ArgumentParser(description="List the nodes that have no kernel.")
    parser.add_argument("model")
    parser.add_argument("kernels", type=Path)
    parser.add_argument("--device", default="GPU", help="the device type for unplaced nodes")
    parser.add_argument("--tags", nargs="*", help="required if the model has several graphs")
    arguments = parser.parse_args()

    graph = saved_model.load(arguments.model, arguments.tags).graph
    registry = KernelRegistry.from_kernel_list(arguments.kernels.read_bytes())
    failures = list(find_missing_kernels(graph, registry, arguments.device))
    for function, name, error in failures:
        print(f"{function or '(graph)'}: {name}: {str(error).split('. ')[0]}")
    missing_count = sum(isinstance(error, NotFoundError) for _, _, error in failures)
    node_count = len(list(graph.all_nodes()))
    undecided_count = len(failures) - missing_count
    print(f"{node_count} nodes: {missing_count} with no kernel, {undecided_count} undecided")


if __name__ == "__main__":
    main()
