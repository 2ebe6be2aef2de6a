"""Reads the JSON files of a dataset, which are untrusted, with a type check for each field."""

import contextlib
import json
import re
import reprlib
import urllib.parse
from collections.abc import Iterator
from typing import Any

from tfcore._io import Location
from tfcore.errors import DecodeError

__all__ = [
    "JsonObject",
    "check_type",
    "error_context",
    "get_field",
    "join_relative_path",
    "parse_integer",
    "parse_json",
]

type JsonObject = dict[str, Any]

_TYPE_NAMES: dict[type, str] = {
    dict: "an object",
    list: "an array",
    str: "a string",
    bool: "a bool",
}
_REQUIRED: Any = object()


@contextlib.contextmanager
def error_context(location: str) -> Iterator[None]:
    """Prefix the message of a `DecodeError` in the block with `location`."""
    try:
        yield
    except DecodeError as error:
        raise error.add_context(location) from None


def parse_json(text: bytes | str) -> JsonObject:
    """Return the JSON object in `text`."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DecodeError(f"invalid JSON: {error}") from None
    return check_type(document, dict, "the document")


def check_type[T](value: object, expected_type: type[T], name: str) -> T:
    """Return `value`, which must be an `expected_type`."""
    if not isinstance(value, expected_type):
        raise DecodeError(f"{name} must be {_TYPE_NAMES[expected_type]}, got {reprlib.repr(value)}")
    return value


def get_field[T](
    parent: JsonObject, name: str, expected_type: type[T], default: Any = _REQUIRED
) -> T:
    """Return the field with the camelCase `name` or its snake_case form. Null means absent."""
    value = parent.get(name)
    if value is None:
        value = parent.get(re.sub("[A-Z]", r"_\g<0>", name).lower())
    if value is not None:
        return check_type(value, expected_type, name)
    if default is _REQUIRED:
        raise DecodeError(f"the field {name} is missing")
    return default  # type: ignore[no-any-return]


def parse_integer(value: object, name: str, minimum: int = 0) -> int:
    """Return a 64-bit integer, which protobuf's JSON format stores as a number or a string."""
    if isinstance(value, str) and re.fullmatch("-?[0-9]{1,19}", value):
        value = int(value)
    if type(value) is not int or not minimum <= value < 2**63:
        raise DecodeError(
            f"{name} must be a 64-bit integer of at least {minimum}, got {reprlib.repr(value)}"
        )
    return value


def join_relative_path(directory: Location, path: str) -> Location:
    """Return `directory / path`, for a `path` that comes from JSON and must not lead outside."""
    # An HTTP client or server decodes %2e%2e to "..".
    components = re.split(r"[/\\]", urllib.parse.unquote(path))
    if {"", ".."} & set(components) or re.search("[\0\ud800-\udfff]|::", path):
        raise DecodeError(f"expected a relative path inside the dataset's directory, got {path!r}")
    return directory / path
