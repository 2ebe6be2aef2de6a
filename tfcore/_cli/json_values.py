"""Converts records, summaries and tensors to JSON-compatible values.

JSON has neither bytes nor NaN. Bytes that are not UTF-8, and records of an unknown message type,
become {"base64": ...}. Non-finite floats become "NaN", "Infinity" and "-Infinity".
"""

import base64
import contextlib
import itertools
import json
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tfcore._codec.string_list import StringList
from tfcore._io import File
from tfcore.errors import DecodeError
from tfcore.events import Summary
from tfcore.ragged import Ragged
from tfcore.records import parse_sequence_examples, read_records
from tfcore.tensor import Tensor

__all__ = ["read_records_as_json", "summary_to_json", "to_json_value"]

_MAX_SUMMARY_ELEMENTS, _MAX_SUMMARY_RANK = 1_000_000, 32


def read_records_as_json(files: Iterable[File]) -> Iterator[Any]:
    """Yield each record as an Example's features, a SequenceExample's two parts, or base64."""
    # A SequenceExample without feature lists has the same bytes as an Example.
    has_feature_lists = False
    with contextlib.closing(read_records(files)) as records:
        for record in records:
            try:
                context_columns, list_columns, _ = parse_sequence_examples([record])
            except DecodeError:
                yield _encode_base64(record)
                continue
            has_feature_lists |= bool(list_columns)
            context = _convert_single_row(context_columns)
            if has_feature_lists:
                yield {"context": context, "feature_lists": _convert_single_row(list_columns)}
            else:
                yield context


def summary_to_json(summary: Summary) -> dict[str, Any]:
    """Convert a summary. An array that exceeds the size limits is replaced by its shape."""
    shape = getattr(summary.value, "shape", ())
    if math.prod(filter(None, shape)) > _MAX_SUMMARY_ELEMENTS or len(shape) > _MAX_SUMMARY_RANK:
        summary = summary._replace(value={"shape": list(shape)})
    return {name: to_json_value(value) for name, value in summary._asdict().items()}


def to_json_value(value: Any) -> Any:
    """Convert arrays to nested lists, and replace the values that JSON cannot represent."""
    match value:
        case None | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else json.dumps(value)
        case Ragged():
            values, splits = to_json_value(value.values), value.row_splits.tolist()
            return [values[start:stop] for start, stop in itertools.pairwise(splits)]
        case Tensor():
            return to_json_value(value.numpy())
        case np.ndarray() if value.dtype == np.float32:
            # Convert through the shortest repr, so that 0.1 does not become 0.10000000149011612.
            return to_json_value(value.astype(str).astype(float))
        case np.ndarray() | StringList():
            return to_json_value(value.tolist())
        case list():
            return list(map(to_json_value, value))
        case dict():
            return {name: to_json_value(item) for name, item in value.items()}
        case bytes():
            try:
                return value.decode()
            except UnicodeDecodeError:
                return _encode_base64(value)
    return repr(value)  # A complex number, a resource handle or a variant.


def _convert_single_row(columns: dict[str, Ragged]) -> dict[str, Any]:
    return {name: to_json_value(columns[name].values) for name in sorted(columns)}


def _encode_base64(data: bytes) -> dict[str, str]:
    return {"base64": base64.b64encode(data).decode()}
