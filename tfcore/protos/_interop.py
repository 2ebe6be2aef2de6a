"""Accepts protobuf messages of any library by duck typing, without importing protobuf."""

from typing import Any, Protocol

from tfcore import protos
from tfcore.errors import DecodeError

__all__ = [
    "MessageLike",
    "add_message_context",
    "check_message",
    "is_message",
    "parse_message",
    "prefix_article",
    "serialize_if_message",
]


class MessageLike(Protocol):
    """A protobuf message of any library."""

    def SerializeToString(self) -> bytes: ...  # noqa: N802


def is_message(value: object) -> bool:
    """Return whether `value` has protobuf's `SerializeToString` method."""
    return hasattr(value, "SerializeToString")


def check_message(message: object, name: str) -> None:
    """Raise `TypeError` unless `message` has the message type `name`, in any package."""
    descriptor = getattr(message, "DESCRIPTOR", None)
    if not is_message(message) or (descriptor is not None and descriptor.name != name):
        raise TypeError(f"expected a {name} message, got {type(message).__name__}")


def serialize_if_message(value: Any, name: str) -> Any:
    """Serialize `value` if it is a message, which must have type `name`; otherwise return it."""
    if not is_message(value):
        return value
    check_message(value, name)
    return value.SerializeToString()


def parse_message(name: str, data: bytes) -> Any:
    """Parse trusted `data` into the class `tfcore.protos.<name>`."""
    return getattr(protos, name).FromString(data)


def add_message_context(error: DecodeError, name: str) -> DecodeError:
    """Return a copy of `error` that also states the expected message type, `name`."""
    return type(error)(f"{error.reason}, reading {prefix_article(name)}", error.offset)


def prefix_article(name: str) -> str:
    """Return `name` prefixed with "a" or "an"."""
    return f"{'an' if name[0] in 'AEIOU' else 'a'} {name}"
