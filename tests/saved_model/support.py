"""Converts tfcore's results to the built-in values that write_golden.py stores from TensorFlow."""

import ast
from pathlib import Path

from tfcore import serialize_tensor
from tfcore.saved_model import load

DIRECTORY = Path(__file__).parents[1] / "data" / "saved_models"
MODELS = ("ranker", "two_graphs", "two_graphs_text")
GRAPHS = ("frozen.pb", "frozen.pbtxt", "model.meta", "model.metatxt")


def load_expected(directory=DIRECTORY):
    return ast.literal_eval((directory / "expected.txt").read_text())


def describe_spec(spec):
    names = [part.name for part in spec.components or [spec]]
    return spec.kind, spec.dtype, spec.shape.dims, names


def describe_signatures(signatures):
    return {
        name: (
            {key: describe_spec(spec) for key, spec in inputs.items()},
            {key: describe_spec(spec) for key, spec in outputs.items()},
            method_name,
            [key for key, spec in inputs.items() if spec.has_default],
        )
        for name, inputs, outputs, method_name in signatures.values()
    }


def describe_graph(graph):
    nodes = [
        (function, node.name, node.op, list(node.input)) for function, node in graph.all_nodes()
    ]
    constants = [(*location, serialize_tensor(tensor)) for *location, tensor in graph.constants()]
    return {"nodes": nodes, "constants": constants}


def describe_model(directory, tags):
    model = load(directory, tags)
    return describe_graph(model.graph) | {
        "tags": sorted(model.tags),
        "signatures": describe_signatures(model.signatures),
        "assets": list(model.assets),
    }


def to_builtin_value(value):
    """Return the value of a variant as built-in lists, tuples and scalars."""
    if type(value) in (list, tuple):
        return type(value)(map(to_builtin_value, value))
    if value is None:
        return None
    return value.tolist() if hasattr(value, "tolist") else value.numpy().tolist()
