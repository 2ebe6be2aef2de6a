"""Parses untrusted binary or text input into tfcore's message classes."""

import re
from typing import Any

from google.protobuf import message, text_format

from tfcore.errors import DecodeError
from tfcore.protos._interop import prefix_article
from tfcore.protos._pool import POOL

__all__ = ["parse_binary", "parse_text"]

# Messages that tfcore defines only in part. In text format, all their unknown fields are skipped.
PARTIAL_MESSAGES = {
    "ArgDef",
    "AttrDef",
    "CollectionDef",
    "Empty",
    "MetaGraphDef",
    "MetaInfoDef",
    "OpDef",
    "SaverDef",
    "StructuredValue",
    "TypeSpecProto",
}
# The only fields that tfcore omits from the other messages of a model.
OMITTED_FIELDS = {
    "FunctionDef": {"arg_attr", "resource_arg_unique_id"},
    "FunctionDefLibrary": {"gradient", "registered_gradients"},
    "GraphDef": {"debug_info", "version"},
    "NodeDef": {"experimental_debug_info", "experimental_type"},
}
_TEXT_TOKEN = re.compile(
    r"""
    \#.*                        # comment
    | "(?:[^"\\\n]++|\\.)*+"    # string
    | '(?:[^'\\\n]++|\\.)*+'
    | (?P<word>[\w.+-]+)
    | (?P<symbol>[:{}<>\[\]])
    """,
    re.VERBOSE,
)


def parse_binary[M: message.Message](cls: type[M], data: bytes) -> M:
    """Parse a serialized `cls`. Non-empty `data` must contain at least one known field."""
    try:
        parsed = cls.FromString(data)
    except message.DecodeError, UnicodeDecodeError, RecursionError:
        raise _make_decode_error(cls, "invalid protobuf wire format", data) from None
    if data and not parsed.ListFields():
        raise _make_decode_error(cls, "it has no known field", data)
    return parsed


def parse_text[M: message.Message](cls: type[M], data: bytes) -> M:
    """Parse a `cls` in protobuf text format, skipping only the fields that tfcore omits."""
    pool: Any = _AnyTypeResolver()
    parsed = cls()
    try:
        text = data.decode("utf-8-sig")
        text_format.Parse(text, parsed, descriptor_pool=pool, allow_unknown_field=True)
        _check_field_names(cls.DESCRIPTOR, text)
    except (text_format.Error, ValueError, RecursionError) as error:
        reason = f"its text is malformed ({str(error)[:200]!r})"
        raise _make_decode_error(cls, reason, data) from None
    return parsed


def _make_decode_error(cls: type[message.Message], reason: str, data: bytes) -> DecodeError:
    expected = prefix_article(cls.DESCRIPTOR.name)
    return DecodeError(
        f"the input is corrupt, or not {expected}: {reason}; it starts with {data[:40]!r}"
    )


def _check_field_names(descriptor: Any, text: str) -> None:
    """Raise `ValueError` for an unknown field in `text`, which must be syntactically valid.

    Protobuf skips either all unknown fields or none, and skipping a misspelled `float_val` would
    silently produce a tensor of zeros. `descriptor` is `None` inside a skipped field.
    """
    stack: list[tuple[Any, Any]] = []
    field_type = word = None
    for token in _TEXT_TOKEN.finditer(text):
        symbol = token["symbol"]
        if symbol is None:
            word = token["word"] or word
            continue
        if word and descriptor is not None:
            if symbol in ":{<[":  # `word` is a field name
                field = descriptor.fields_by_name.get(word)
                if field is None and not _is_omitted_field(descriptor.name, word):
                    line_number = text.count("\n", 0, token.start()) + 1
                    raise ValueError(
                        f'line {line_number}: {descriptor.full_name} has no field named "{word}"'
                    )
                field_type = field and field.message_type
            elif symbol == "]" and descriptor.full_name == "google.protobuf.Any":
                field_type = _AnyTypeResolver().FindMessageTypeByName(word)
        word = None
        if symbol in "{<":
            stack.append((descriptor, field_type))
            descriptor, field_type = field_type, None
        elif symbol in "}>" and stack:
            descriptor, field_type = stack.pop()


def _is_omitted_field(message_name: str, field_name: str) -> bool:
    return message_name in PARTIAL_MESSAGES or field_name in OMITTED_FIELDS.get(message_name, ())


class _AnyTypeResolver:
    """A descriptor pool for expanded `Any` messages, which resolves unknown types to `Empty`."""

    def FindMessageTypeByName(self, name: str) -> Any:  # noqa: N802
        try:
            return POOL.FindMessageTypeByName(name)
        except KeyError:
            return POOL.FindMessageTypeByName("google.protobuf.Empty")
