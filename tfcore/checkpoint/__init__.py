"""Reads, writes and edits TensorFlow's checkpoints: bundles, their object graphs, and V1 files."""

from tfcore._public import register_exports
from tfcore.checkpoint._base_reader import TensorInfo
from tfcore.checkpoint._reader import Checkpoint, list_variables, load_checkpoint, load_variable
from tfcore.checkpoint._resolve import latest_checkpoint
from tfcore.checkpoint._rewrite import rewrite_checkpoint
from tfcore.checkpoint._variables import Variable
from tfcore.checkpoint._writer import save_checkpoint

__all__ = [
    "Checkpoint",
    "TensorInfo",
    "Variable",
    "latest_checkpoint",
    "list_variables",
    "load_checkpoint",
    "load_variable",
    "rewrite_checkpoint",
    "save_checkpoint",
]

register_exports(globals())
