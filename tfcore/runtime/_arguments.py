"""Validates arguments that are stored in protobuf fields, so that errors name the parameter."""

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from tfcore.errors import InvalidArgumentError
from tfcore.protos._interop import MessageLike, serialize_if_message

if TYPE_CHECKING:
    from google.protobuf.message import Message

type MessageOrBytes = MessageLike | bytes | bytearray | memoryview

INT32_RANGE = range(-(2**31), 2**31)
INT64_RANGE = range(-(2**63), 2**63)


def validate_string(value: object, parameter: str) -> str:
    """Return `value` if it is a `str` that can be encoded as UTF-8."""
    if not isinstance(value, str):
        raise TypeError(f"{parameter} must be a str, got {value!r}")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise InvalidArgumentError(
            f"{parameter} must be encodable as UTF-8, got {value!r}"
        ) from None
    return value


def validate_integer(value: object, parameter: str, valid_range: range) -> int:
    """Return a Python or NumPy integer in `valid_range` as an `int`. Booleans are rejected."""
    if isinstance(value, bool) or not isinstance(value, (int, np.integer)):
        raise TypeError(f"{parameter} must be an integer, got {value!r}")
    integer = operator.index(value)
    if integer not in valid_range:
        raise InvalidArgumentError(
            f"{parameter} must be in the range [{valid_range[0]}, {valid_range[-1]}], got {integer}"
        )
    return integer


def copy_message[M: Message](value: Any, message_class: type[M]) -> M:
    """Return a new `message_class` instance from any library's message or its serialized bytes."""
    from tfcore.protos._parsing import parse_binary  # Deferred: imports protobuf.

    message_name = message_class.DESCRIPTOR.name
    serialized = serialize_if_message(value, message_name)
    if not isinstance(serialized, (bytes, bytearray, memoryview)):
        raise TypeError(
            f"expected a {message_name} message or its serialized bytes, got {type(value).__name__}"
        )
    return parse_binary(message_class, bytes(serialized))
