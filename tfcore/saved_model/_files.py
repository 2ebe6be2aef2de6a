"""Locates and parses graph files. The message type and the format are detected from the content."""

import re
from collections.abc import Iterable
from typing import Any

from tfcore import protos
from tfcore._codec.wire import MESSAGE_COST, exceeds_parse_limit
from tfcore._io import Location, describe_unsupported_file
from tfcore._limits import MAX_BYTES
from tfcore.errors import DecodeError, InvalidArgumentError, NotFoundError

__all__ = [
    "MODEL_FILENAMES",
    "find_model_file",
    "read_graph_message",
    "read_saved_model",
    "select_meta_graph",
]

MODEL_FILENAMES = ("saved_model.pb", "saved_model.pbtxt")

_MAX_MESSAGE_BYTES = 2**31 - 1
_MAX_LISTED_TAG_SETS = 20
_SAMPLED_NODE_COUNT = 8
# The first field name of a text-format file, after any byte order mark, whitespace and comments.
_FIRST_FIELD = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:#[^\n]*\n\s*)*(\w+)\s*[:{<]")


def find_model_file(path: Location) -> Location:
    """Return the graph file in the SavedModel directory `path`, or `path` if it is a file."""
    # Probe by name, because an HTTP server or a restricted role cannot list a directory.
    for filename in MODEL_FILENAMES:
        if (path / filename).try_stat(ignore_forbidden=True):
            return path / filename
    if not path.is_dir():
        return path
    entries = path.list_entries()
    for filename in MODEL_FILENAMES:
        if filename in entries:  # It is listed but forbidden, which reading it will report.
            return path / filename
    # TensorFlow Serving's base directory for a model has a subdirectory for each version.
    versions = [name for name in sorted(entries) if entries[name] and name.isdigit()]
    hint = f"; pass one of its version directories: {', '.join(versions)}" if versions else ""
    if "saved_model.cpb" in entries:
        hint = "; the chunked format saved_model.cpb is not supported"
    raise NotFoundError(f"{path.name} contains no {' or '.join(MODEL_FILENAMES)}{hint}")


def read_saved_model(file: Location, max_bytes: int = MAX_BYTES) -> protos.SavedModel:
    """Parse `file` as a `SavedModel` message that has at least one graph."""
    model: protos.SavedModel = _read_message(file, [protos.SavedModel], max_bytes)
    return model


def read_graph_message(
    file: Location, max_bytes: int = MAX_BYTES
) -> protos.SavedModel | protos.MetaGraphDef | protos.GraphDef:
    """Parse `file` as whichever of these three message types it contains."""
    message_classes = [protos.SavedModel, protos.MetaGraphDef, protos.GraphDef]
    message: protos.GraphDef = _read_message(file, message_classes, max_bytes)
    return message


def select_meta_graph(
    model: protos.SavedModel, tags: Iterable[str] | str | None, filename: str
) -> protos.MetaGraphDef:
    """Return the graph that has exactly `tags`, or the only graph if `tags` is None."""
    if tags is None and len(model.meta_graphs) == 1:
        return model.meta_graphs[0]
    tag_sets = [set(graph.meta_info_def.tags) for graph in model.meta_graphs]
    choices = ", ".join(str(sorted(tag_set)) for tag_set in tag_sets[:_MAX_LISTED_TAG_SETS])
    if tags is None:
        raise InvalidArgumentError(
            f"{filename} has {len(tag_sets)} graphs, so tags must be one of {choices}"
        )
    requested_tags = {tags} if isinstance(tags, str) else set(tags)
    if not all(isinstance(tag, str) for tag in requested_tags):
        raise TypeError(f"tags must be strings, got {tags!r}")
    if requested_tags not in tag_sets:
        raise NotFoundError(
            f"{filename}: tags must be one of {choices}, got {sorted(requested_tags)}"
        )
    return model.meta_graphs[tag_sets.index(requested_tags)]


def _read_message(file: Location, message_classes: list[Any], max_bytes: int) -> Any:
    from tfcore.protos._parsing import parse_binary, parse_text  # Deferred: imports protobuf.

    if (size := file.get_size()) > _MAX_MESSAGE_BYTES:
        raise DecodeError(
            f"{file.name} has {size} bytes, which exceeds protobuf's maximum of "
            f"{_MAX_MESSAGE_BYTES}"
        )
    data = file.read_bytes()
    first_field = match[1].decode() if (match := _FIRST_FIELD.match(data, 0, 1 << 16)) else None
    text_classes = [cls for cls in message_classes if first_field in cls.DESCRIPTOR.fields_by_name]
    for cls in text_classes or message_classes:
        if _exceeds_max_bytes(data, None if text_classes else cls, max_bytes):
            raise DecodeError(
                f"{file.name}: the parsed nodes and other messages would exceed "
                f"max_bytes={max_bytes}"
            )
        try:
            message = parse_text(cls, data) if text_classes else parse_binary(cls, data)
        except DecodeError as error:
            if text_classes:
                raise error.add_context(file.name) from None
        else:
            if _is_plausible(message):
                return message
    expected = " or a ".join(cls.DESCRIPTOR.name for cls in message_classes)
    details = [
        f"it starts with {data[:40]!r}" if data else "it is empty",
        describe_unsupported_file(data),
    ]
    raise DecodeError(
        f"{file.name} is corrupt, or is not a {expected}: {'; '.join(filter(None, details))}"
    )


def _exceeds_max_bytes(data: bytes, message_class: Any, max_bytes: int) -> bool:
    """Estimate whether parsing exceeds `max_bytes`. `message_class` is None for text format."""
    if len(data) // 2 * MESSAGE_COST <= max_bytes:  # A serialized message has at least two bytes.
        return False
    if message_class is None:
        return (data.count(b"{") + data.count(b"<")) * MESSAGE_COST > max_bytes
    return exceeds_parse_limit(data, _get_message_fields(message_class.DESCRIPTOR, {}), max_bytes)


def _get_message_fields(descriptor: Any, cache: dict[str, dict[int, Any]]) -> dict[int, Any]:
    """Map each message-typed field's number to the same map for its type, which may be cyclic."""
    if descriptor.full_name not in cache:
        fields = cache[descriptor.full_name] = {}
        for field in descriptor.fields:
            if field.message_type:
                fields[field.number] = _get_message_fields(field.message_type, cache)
    return cache[descriptor.full_name]


def _is_plausible(message: Any) -> bool:
    """Return whether `message` has the content of its type. Protobuf parses other types too."""
    if isinstance(message, protos.SavedModel):
        from google.protobuf.unknown_fields import UnknownFieldSet

        # Field 1 is an integer here. In the other two types it is a message, so it stays unknown.
        unknown_fields: Any = UnknownFieldSet(message)
        has_unexpected_field = any(field.field_number == 1 for field in unknown_fields)
        return len(message.meta_graphs) > 0 and not has_unexpected_field
    graph = message.graph_def if isinstance(message, protos.MetaGraphDef) else message
    has_content = len(graph.node) > 0 or graph.versions.producer > 0
    return has_content and all(node.name and node.op for node in graph.node[:_SAMPLED_NODE_COUNT])
