"""Parses serialized Examples and SequenceExamples into columns."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfcore._codec.example_parser import CompiledSpec, read_example, read_examples
from tfcore._codec.frames import RecordBatch
from tfcore._codec.string_list import StringList
from tfcore._convert.external_arrays import import_string_column, is_array_like
from tfcore._limits import MAX_BYTES
from tfcore.errors import DecodeError, InvalidArgumentError
from tfcore.ragged import Ragged
from tfcore.records._column_builder import MemoryBudget
from tfcore.records._decode import (
    NullableColumn,
    ParsePlan,
    compile_spec,
    decode_column,
    decode_features,
    decode_nullable_column,
    decode_single_row,
)
from tfcore.records._specs import as_spec

__all__ = ["BatchParser", "parse_example", "parse_examples", "parse_sequence_examples"]

type Spec = Mapping[str, Any]

_ANY_KIND = CompiledSpec("ragged", None)
_ALL_FEATURES, _NO_FEATURES = ParsePlan(None), ParsePlan({})


def parse_example(
    data: Any, features: Spec | None = None, *, max_bytes: int = MAX_BYTES
) -> dict[str, Any]:
    """Parse one Example.

    Args:
        data: A serialized Example, or an Example message of any library.
        features: Maps names to feature specs. By default, every feature that has a kind is read.
        max_bytes: The maximum memory for the result.

    Returns:
        Without a spec, an int64 array, a float32 array or a `StringList` for each feature. With
        one, the record's row of what `parse_examples` returns: an array of the spec's shape,
        `bytes` for a single string, or the values of a `Ragged` row.

    Raises:
        DecodeError: As for `parse_examples`.

    >>> from tfcore.records import FixedLenFeature, serialize_example
    >>> record = serialize_example({"box": [1, 2, 3, 4], "name": "cat"})
    >>> parse_example(record)
    {'box': array([1, 2, 3, 4]), 'name': StringList([b'cat'])}
    >>> parse_example(record, {"box": FixedLenFeature([2, 2], "uint8")})["box"].tolist()
    [[1, 2], [3, 4]]
    """
    if features is None:
        return read_example(data, None, max_bytes)[0]
    return _parse_record(data, compile_spec(features), max_bytes)


def _parse_record(data: Any, plan: ParsePlan, max_bytes: int) -> dict[str, Any]:
    values, remaining_bytes = read_example(data, plan.compiled, max_bytes)
    if not plan.decoded:
        return values
    budget = MemoryBudget(max_bytes, remaining_bytes)
    return decode_features(plan, values, decode_single_row, budget, lambda _, error: error)


def parse_examples(
    records: Any,
    features: Spec | None = None,
    *,
    names: Iterable[str] | None = None,
    max_bytes: int = MAX_BYTES,
) -> dict[str, Any]:
    """Parse a batch of Examples into one column for each feature.

    Args:
        records: Any iterable of serialized Examples or messages, or a column or tensor of strings.
        features: Maps names to feature specs, tfcore's or TensorFlow's. Other features are skipped
            without validation. By default, each feature that any record has is read as a `Ragged`.
        names: The features to read if `features` is not given.
        max_bytes: The maximum memory for the result, including decoded tensors and images.

    Returns:
        A dict with an array, a `StringList` or a `Ragged` for each feature.

    Raises:
        DecodeError: If a record is malformed or is another message type, if a feature does not
            match its spec or changes its kind, or if `max_bytes` is exceeded. The message names
            the record and the feature.
        InvalidArgumentError: If the spec is invalid, or both `features` and `names` are given.

    >>> from tfcore.records import FixedLenFeature, serialize_example
    >>> records = [serialize_example({"ids": [1, 2], "y": 0.5}), serialize_example({"ids": 3})]
    >>> parse_examples(records, {"y": FixedLenFeature([], "float32", default_value=0)})
    {'y': array([0.5, 0. ], dtype=float32)}
    >>> parse_examples(records, names=["ids"])
    {'ids': Ragged(values=array([1, 2, 3]), row_splits=array([0, 2, 3]))}
    """
    if names is None:
        plan = _ALL_FEATURES if features is None else compile_spec(features)
    elif features is not None:
        raise InvalidArgumentError("features and names are mutually exclusive, got both")
    elif isinstance(names, (str, bytes)):
        raise TypeError(f"names must be a collection of names, got {names!r}")
    else:
        plan = ParsePlan(dict.fromkeys(names, _ANY_KIND))
    return _parse_records(_as_records(records), plan, None, max_bytes)[0]


def parse_sequence_examples(
    records: Any,
    context_features: Spec | None = None,
    sequence_features: Spec | None = None,
    *,
    max_bytes: int = MAX_BYTES,
) -> tuple[dict[str, Any], dict[str, Any], dict[str, NDArray[np.int64]]]:
    """Parse a batch of SequenceExamples.

    If neither spec is given, every feature and feature list is read as if by a `VarLenFeature`.

    Args:
        records: As for `parse_examples`.
        context_features: The spec of the context, which is read as an Example is.
        sequence_features: The spec of the feature lists. A `FixedLenSequenceFeature` pads a list to
            `[batch, steps, *shape]`. Any other spec applies to each step, and the result is a
            `Ragged` of steps.
        max_bytes: The maximum memory for the result.

    Returns:
        `(context, lists, lengths)`. `lengths` has each record's number of steps in each padded
        list.

    Raises:
        DecodeError: As for `parse_examples`.
        InvalidArgumentError: If a spec is invalid.

    >>> from tfcore.records import FixedLenSequenceFeature, serialize_sequence_example
    >>> records = [serialize_sequence_example({}, {"ids": ids}) for ids in ([1, 2], [3])]
    >>> spec = {"ids": FixedLenSequenceFeature([], "int64")}
    >>> context, lists, lengths = parse_sequence_examples(records, sequence_features=spec)
    >>> lists["ids"].tolist(), lengths["ids"].tolist()
    ([[1, 2], [3, 0]], [2, 1])
    """
    plan = list_plan = _ALL_FEATURES
    if context_features is not None or sequence_features is not None:
        plan = _NO_FEATURES if context_features is None else compile_spec(context_features)
        list_plan = _NO_FEATURES if sequence_features is None else compile_spec(sequence_features)
    return _parse_records(_as_records(records), plan, list_plan, max_bytes)


class BatchParser:
    """Parses batches with one spec. It is thread-safe and picklable.

    The records are read as SequenceExamples if `sequence_features` is not empty.
    """

    def __init__(
        self,
        features: Spec | None,
        sequence_features: Spec | None = None,
        max_bytes: int = MAX_BYTES,
    ) -> None:
        self.features = as_spec({} if features is None else features)
        self.sequence_features = as_spec({} if sequence_features is None else sequence_features)
        self.max_bytes = max_bytes
        if shared_names := self.features.keys() & self.sequence_features.keys():
            raise InvalidArgumentError(
                f"{min(shared_names)!r} is in both features and sequence_features, which share a "
                "batch's dict; rename one with VarLenFeature's value_key, or use "
                "parse_sequence_examples"
            )
        self._plan = compile_spec(self.features)
        self._list_plan = compile_spec(self.sequence_features) if self.sequence_features else None
        _parse_records((), self._plan, self._list_plan, MAX_BYTES)  # rejects an invalid spec now

    def __reduce__(self) -> tuple[Any, ...]:
        return BatchParser, (self.features, self.sequence_features, self.max_bytes)

    def __call__(self, batch: RecordBatch) -> Any:
        """Return the features and the feature lists in one dict."""
        features, lists, _ = _parse_records(batch, self._plan, self._list_plan, self.max_bytes)
        features.update(lists)
        return features

    def parse_record(self, data: bytes) -> dict[str, Any]:
        """Parse one Example, as `parse_example` does."""
        return _parse_record(data, self._plan, self.max_bytes)

    def parse_nullable(self, batch: RecordBatch) -> dict[str, NullableColumn]:
        """Return columns in which a missing feature without a default is null."""
        features, lists, _ = _parse_records(
            batch, self._plan, self._list_plan, self.max_bytes, is_nullable=True
        )
        return {name: NullableColumn(*fields) for name, fields in (features | lists).items()}


def _as_records(records: Any) -> Any:
    if isinstance(records, (list, tuple, np.ndarray, StringList, RecordBatch)):
        return records
    if isinstance(records, (bytes, bytearray, memoryview, str)):
        raise TypeError(f"expected a collection of records, got one {type(records).__name__}")
    # Iterating over another library's column would yield its scalar objects, which may be null.
    if (column := import_string_column(records)) is not None:
        return StringList(column)
    return StringList(records) if is_array_like(records) else records


def _parse_records(
    records: Any,
    plan: ParsePlan,
    list_plan: ParsePlan | None,
    max_bytes: int,
    is_nullable: bool = False,
) -> tuple[dict[str, Any], dict[str, Any], dict[str, NDArray[np.int64]]]:
    """Return the features, lists and list lengths. If `list_plan` is None, read Examples."""
    reads_lists, list_plan = list_plan is not None, list_plan or _NO_FEATURES
    try:
        features, lists, lengths, remaining_bytes = read_examples(
            records, plan.compiled, list_plan.compiled, reads_lists, is_nullable, Ragged, max_bytes
        )
    except DecodeError as error:
        if not _has_fixed_width_strings(records):
            raise
        raise DecodeError(
            f"{error.reason}; the records come from a NumPy array of dtype S, which strips "
            "trailing zero bytes: pass a list or an object array instead (in Grain, use "
            "batch(..., batch_fn=list))",
            error.offset,
        ) from None
    if plan.decoded or list_plan.decoded:
        budget = MemoryBudget(max_bytes, remaining_bytes)
        decode = decode_nullable_column if is_nullable else decode_column
        add_record_context = functools.partial(_add_record_context, records)
        features = decode_features(plan, features, decode, budget, add_record_context)
        lists = decode_features(list_plan, lists, decode, budget, add_record_context)
    return features, lists, lengths


def _has_fixed_width_strings(records: Any) -> bool:
    if isinstance(records, np.ndarray):
        return bool(records.dtype.kind == "S")
    return isinstance(records, (list, tuple)) and np.bytes_ in map(type, records)


def _add_record_context(records: Any, row: int, error: DecodeError) -> DecodeError:
    if isinstance(records, RecordBatch):
        return records.add_location(row, error)
    return error.add_context(f"record {row}")
