"""Parses records into the nested dicts that a TFDS feature tree describes."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfcore._codec.frames import RecordBatch
from tfcore._codec.string_list import StringList
from tfcore.dtypes import DataType
from tfcore.errors import DecodeError, InvalidArgumentError
from tfcore.ragged import Ragged
from tfcore.records._column_builder import make_object_array
from tfcore.records._parse import BatchParser
from tfcore.tfds._features import FeatureInfo, Leaf, iter_leaves
from tfcore.tfds._specs import make_leaf_spec

__all__ = ["NestedParser", "select_leaves"]


def select_leaves(
    features: FeatureInfo, columns: Iterable[str] | None, decode_images: bool
) -> list[Leaf]:
    """Return the leaves that `columns` names, directly or through an ancestor."""
    leaves = list(iter_leaves(features))
    if not decode_images:
        leaves = [
            dataclasses.replace(leaf, shape=(), dtype=DataType.STRING, encoding="none")
            if leaf.encoding == "image"
            else leaf
            for leaf in leaves
        ]
    if columns is None:
        return leaves
    if isinstance(columns, (str, bytes)):
        raise TypeError(f"columns must be a collection of names, got {columns!r}")
    selected: dict[Leaf, None] = {}
    for column in columns:
        matches = [leaf for leaf in leaves if column in itertools.accumulate(leaf.path, _join_key)]
        if not matches:
            raise InvalidArgumentError(
                f"columns has {column!r}, which is not a feature; "
                f"the features are {[leaf.key for leaf in leaves]}"
            )
        selected |= dict.fromkeys(matches)
    return list(selected)


def _join_key(parent: str, name: str) -> str:
    return f"{parent}/{name}"


class NestedParser(BatchParser):
    """Returns nested dicts: of columns if `is_batched`, or else of one record's values."""

    def __init__(self, leaves: Sequence[Leaf], is_batched: bool, max_bytes: int) -> None:
        spec = {}
        for leaf in leaves:
            try:
                spec[leaf.key] = make_leaf_spec(leaf)
            except InvalidArgumentError as error:
                raise InvalidArgumentError(
                    f"feature {leaf.key!r} cannot be read: {error}; select the others with columns="
                ) from None
        super().__init__(spec, None, max_bytes)
        self._leaves, self._is_batched = leaves, is_batched
        self._paths = [(leaf.path[:-1], leaf.path[-1]) for leaf in leaves]

    def __reduce__(self) -> tuple[Any, ...]:
        return NestedParser, (self._leaves, self._is_batched, self.max_bytes)

    def __call__(self, batch: RecordBatch) -> Any:
        """Parse a batch. If not `is_batched`, return its only example, or None if it is empty."""
        if self._is_batched:
            return self._nest_values(super().__call__(batch).values())
        return self.parse_row(batch, 0) if len(batch) else None

    def parse_row(self, batch: RecordBatch, row: int) -> dict[str, Any]:
        """Return one example of `batch`. An error names the record's file and index."""
        try:
            return self.parse_record(batch[row])
        except DecodeError as error:
            raise batch.add_location(row, error) from None

    def parse_record(self, data: bytes) -> dict[str, Any]:
        """Return one example with the shapes and types that TFDS returns."""
        rows = super().parse_record(data).values()
        return self._nest_values(map(_convert_row, rows, self._leaves, strict=True))

    def _nest_values(self, values: Iterable[Any]) -> dict[str, Any]:
        root: dict[str, Any] = {}
        for (parent_names, name), value in zip(self._paths, values, strict=True):
            parent = root
            for parent_name in parent_names:
                parent = parent.setdefault(parent_name, {})
            parent[name] = value
        return root


def _convert_row(row: Any, leaf: Leaf) -> Any:
    if type(row) is np.ndarray and not row.ndim:
        return row[()]
    if leaf.encoding != "none" and leaf.lengths and None in leaf.shape:
        return _stack_elements(row, leaf, len(leaf.lengths))
    return row.to_numpy() if type(row) is StringList else row


def _stack_elements(values: Any, leaf: Leaf, level_count: int) -> Ragged | NDArray[Any]:
    """Return the innermost elements as one array if their shapes are equal, or as objects."""
    if level_count > 1:
        return Ragged(_stack_elements(values.values, leaf, level_count - 1), values.row_splits)
    if isinstance(values, Ragged):
        bounds = itertools.pairwise(values.row_splits)
        values = make_object_array([values.values[start:stop] for start, stop in bounds])
    if not len(values):
        return np.empty([0, *(size or 0 for size in leaf.shape)], leaf.dtype.numpy_dtype)
    is_uniform = len({element.shape for element in values}) == 1
    return np.stack(list(values)) if is_uniform else values
