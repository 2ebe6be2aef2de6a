"""Reads TensorBoard logs: scalars and hyperparameters as columns, and summaries as an iterator."""

from tfcore._public import register_exports
from tfcore.events._hparams import read_hparams
from tfcore.events._reader import read_scalars, read_summaries
from tfcore.events._values import Summary

__all__ = ["Summary", "read_hparams", "read_scalars", "read_summaries"]

register_exports(globals())
