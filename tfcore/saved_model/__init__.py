"""Reads a SavedModel without executing anything from it, and replaces its variables."""

from tfcore._public import register_exports
from tfcore.saved_model._graph import Graph, read_graph
from tfcore.saved_model._model import SavedModel, load
from tfcore.saved_model._replace import replace_variables
from tfcore.saved_model._signatures import Signature, TensorSpec

__all__ = [
    "Graph",
    "SavedModel",
    "Signature",
    "TensorSpec",
    "load",
    "read_graph",
    "replace_variables",
]

register_exports(globals())
