"""Serializes one Example, one SequenceExample, or an Example for each row of a table."""

from collections.abc import Mapping
from typing import Any

from tfcore._codec.example_writer import ExampleWriter
from tfcore._codec.string_list import StringList
from tfcore._codec.tensor import reshape_tensor
from tfcore._convert.columns import flatten_column
from tfcore._convert.features import convert_column_values, convert_feature_value
from tfcore._convert.row_layout import count_valid_rows, iter_leaf_columns
from tfcore._convert.tables import flatten_nested_mapping, split_feature_table, transpose_rows
from tfcore.errors import InvalidArgumentError, add_context
from tfcore.records._column_encoder import (
    WriteSpec,
    check_unique_key,
    encode_column,
    normalize_write_spec,
)
from tfcore.records._table_encoder import TableEncoder

__all__ = ["serialize_example", "serialize_examples", "serialize_sequence_example"]


def serialize_example(
    values: Mapping[str, Any] | None = None, *, features: Mapping[str, Any] | None = None
) -> bytes:
    """Serialize one Example.

    Integers and bools are stored as int64, floats as float32, and `str` as UTF-8.

    Args:
        values: A scalar or a flat sequence for each feature name. Nested dicts are flattened,
            with their keys joined by `/`.
        features: A feature spec or a dtype for any of the names. Such a value may have any rank,
            or be `None`; it is cast to the dtype, checked against the shape, and encoded if the
            spec is a `RawFeature` or a `TensorFeature`. Without `values`, this is the values.

    Returns:
        The same bytes as `SerializeToString(deterministic=True)` of a `tf.train.Example`.

    Raises:
        InvalidArgumentError: If a value is null, is out of range or does not match its spec, or
            if a feature has only integral floats and float32 would change one.
        TypeError: If a value has an unsupported type.

    >>> from tfcore.records import parse_example
    >>> parse_example(serialize_example({"label": 7, "words": ["a", "b"]}))
    {'label': array([7]), 'words': StringList([b'a', b'b'])}
    >>> parse_example(serialize_example({"user": {"id": 7.0}}, features={"user/id": "int64"}))
    {'user/id': array([7])}
    """
    if values is None:
        values, features = features, None
    if features is not None:
        return _measure_with_spec(values, normalize_write_spec(features)).write_example()
    writer = ExampleWriter(values)  # type: ignore[arg-type]
    return (_add_unconverted(writer, values) if writer.unconverted else writer).write_example()


def serialize_sequence_example(
    context: Mapping[str, Any], feature_lists: Mapping[str, Any]
) -> bytes:
    """Serialize one SequenceExample.

    Args:
        context: The context features, as the `values` of `serialize_example`.
        feature_lists: The steps of each feature list, as any column that `serialize_examples`
            accepts. A null is stored as a step with no kind.

    Returns:
        The same bytes as `SerializeToString(deterministic=True)` of a `tf.train.SequenceExample`.

    Raises:
        InvalidArgumentError: As for `serialize_examples`. The message names the list and the step.
        TypeError: If a value has an unsupported type.

    >>> serialize_sequence_example({}, {"x": [[1, 2], [3]]}).hex()
    '0a0012160a140a0178120f0a061a040a0201020a051a030a0103'
    """
    writer = _add_unconverted(ExampleWriter(context), context)
    if not hasattr(feature_lists, "items"):
        raise TypeError(
            f"feature_lists must map names to steps, got {type(feature_lists).__name__}"
        )
    encoder = TableEncoder(None, "feature list", "step")
    columns = encoder.encode_feature_lists(flatten_nested_mapping(feature_lists))
    encoder.finish()
    return writer.write_sequence_example(columns)


def serialize_examples(table: Any, features: Mapping[str, Any] | None = None) -> StringList:
    """Serialize each row of a table as an Example, with a feature for each non-null column.

    A row of higher rank is stored flattened. Nested dicts and structs are flattened too, with
    their names joined by `/`. To stream a large table to files, use `write_examples`.

    Args:
        table: An Arrow, Polars or pandas table; a list of row dicts; or a dict of columns, each of
            which is one of those libraries' columns, an array, a list, a `Ragged` or a
            `StringList`.
        features: A feature spec or a dtype for any of the columns. The column is cast to the
            dtype, checked against the shape, and encoded if the spec is a `RawFeature` or a
            `TensorFeature`.

    Returns:
        The serialized Examples, in row order.

    Raises:
        InvalidArgumentError: If a value is out of range, a list contains a null, a row does not
            match its spec, or a float64 column has only integral values and float32 would change
            one. The message names the column and the row.
        TypeError: If `table` or a value has an unsupported type.

    >>> from tfcore.records import parse_example
    >>> records = serialize_examples({"id": [7, None], "tags": [["a", "b"], ["c"]]})
    >>> [parse_example(record) for record in records]
    [{'id': array([7]), 'tags': StringList([b'a', b'b'])}, {'tags': StringList([b'c'])}]
    """
    encoder = TableEncoder(features)
    if isinstance(table, (list, tuple)):
        for index, row in enumerate(table):
            if type(row) is not dict and not isinstance(row, Mapping):
                raise TypeError(f"row {index} must be a dict, got {type(row).__name__}")
        if not table:
            return StringList()
        columns = transpose_rows(table)
    elif (columns := split_feature_table(table)) is None:  # type: ignore[assignment]
        raise TypeError(
            "table must be an Arrow, Polars or pandas table, a dict of columns or a list of row "
            f"dicts, got {type(table).__name__}"
        )
    records = encoder.encode_batch(columns)
    encoder.finish()
    return records


def _is_nested(value: Any) -> bool:
    """Return whether `value` is a dict, or a list of dicts."""
    is_nonempty_list = isinstance(value, (list, tuple)) and len(value) > 0
    return isinstance(value[0] if is_nonempty_list else value, Mapping)


def _add_unconverted(writer: ExampleWriter, values: Any) -> ExampleWriter:
    """Convert the values that `writer` could not borrow, and return a writer with all features."""
    if any(_is_nested(value) for _, value in writer.unconverted):
        return _measure_with_spec(values, {})
    for name, value in writer.unconverted:
        try:
            writer.add_feature(name, convert_feature_value(value))
        except (InvalidArgumentError, TypeError) as error:
            raise add_context(error, f"feature {name!r}") from None
    return writer


def _measure_with_spec(values: Any, spec: WriteSpec) -> ExampleWriter:
    """Return a writer for nested `values`. A value that has a spec is a column of one row."""
    if not hasattr(values, "items"):
        raise TypeError(f"expected a mapping from names to values, got {type(values).__name__}")
    flat_values, column_values, used_keys = {}, [], set[str]()
    for name, value in flatten_nested_mapping(values):
        if name in spec or _is_nested(value):
            column_values.append((name, value))
        else:
            check_unique_key(name, used_keys)
            flat_values[name] = value
    writer = _add_unconverted(ExampleWriter(flat_values), flat_values)
    for name, value in column_values:
        leaf_name = name
        try:
            for leaf_name, leaf in iter_leaf_columns(name, flatten_column([value])):
                for key, flat, dtype, *_ in encode_column(leaf_name, leaf, spec.get(leaf_name)):
                    check_unique_key(key, used_keys)
                    if count_valid_rows(flat):
                        tensor = convert_column_values(flat.values, dtype)
                        writer.add_feature(key, tensor and reshape_tensor(tensor, (tensor.size,)))
        except (InvalidArgumentError, TypeError) as error:
            raise add_context(error, f"feature {leaf_name!r}") from None
    return writer
