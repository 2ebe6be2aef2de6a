"""Exports parsed batches as an Arrow schema and a stream of record batches."""

import functools
from collections.abc import Iterator, Mapping

from tfcore._arrow_export import add_validity, make_column_node, set_field_name
from tfcore._codec.arrow import (
    ArrayNode,
    Field,
    export_schema,
    export_stream,
    make_export_error,
    read_requested_field,
)
from tfcore._codec.frames import RecordBatch
from tfcore.errors import InvalidArgumentError, add_context
from tfcore.records._decode import NullableColumn
from tfcore.records._parse import BatchParser
from tfcore.records._spec_base import DecodedFeature

__all__ = ["export_arrow_schema", "export_arrow_stream"]

type _Fields = list[tuple[str, Field | None]]


def export_arrow_schema(parser: BatchParser) -> object:
    """Return the capsule of the schema that `export_arrow_stream` has by default."""
    fields = _select_fields(parser, None)
    return export_schema(_make_batch_node(fields, parser.parse_nullable(RecordBatch())))


def export_arrow_stream(
    parser: BatchParser,
    batches: Iterator[Mapping[str, NullableColumn]],
    requested_schema: object | None = None,
) -> object:
    """Return the capsule of an Arrow stream of the results of `parser.parse_nullable`.

    `batches` is consumed lazily. Its `close` method, if any, is called when the stream ends, fails
    or is released. `requested_schema` may select columns and their types; one that cannot be
    satisfied raises `InvalidArgumentError`.
    """
    convert = functools.partial(_make_batch_node, _select_fields(parser, requested_schema))
    sample = convert(parser.parse_nullable(RecordBatch()))
    return export_stream(sample, map(convert, batches), getattr(batches, "close", None))


def _select_fields(parser: BatchParser, requested_schema: object | None) -> _Fields:
    features = {**parser.features, **parser.sequence_features}
    requested = read_requested_field(requested_schema)
    fields: _Fields = [(name, None) for name in features]
    if requested is not None:
        if requested.format != "+s":
            raise make_export_error("a table", requested)
        fields = [(field.name, field) for field in requested.children]
    for name, _ in fields:
        if name not in features:
            raise InvalidArgumentError(
                f"the requested Arrow schema has a field {name!r}, which is not a feature"
            )
        if isinstance(feature := features[name], DecodedFeature) and feature._has_array_rows:
            raise InvalidArgumentError(
                f"feature {name!r}: {feature} parses to an object array of arrays, which Arrow "
                "cannot represent; define its shape, or exclude it with columns="
            )
    return fields


def _make_batch_node(fields: _Fields, batch: Mapping[str, NullableColumn]) -> ArrayNode:
    row_count = next((column.row_count for column in batch.values()), 0)
    children = []
    for name, requested in fields:
        values, levels, validity, _ = batch[name]
        try:
            node = make_column_node(values, levels, row_count, requested)
            if validity is not None:
                node = add_validity(node, validity)
            children.append(set_field_name(node, name, requested))
        except InvalidArgumentError as error:
            raise add_context(error, f"feature {name!r}") from None
    return ArrayNode("+s", row_count, (None,), tuple(children))
