"""Parses device names into their five fields.

A full name is the empty string, a single `/`, or a sequence of these segments in any order:

    /job:WORD  /replica:NUMBER  /task:NUMBER  /device:WORD  /device:WORD:NUMBER
    /cpu:NUMBER  /CPU:NUMBER  /gpu:NUMBER  /GPU:NUMBER

Any WORD or NUMBER may be `*`, which unsets its field. A later segment overrides an earlier one, and
every device segment sets both the type and the id. Only the four legacy segments in the second row
are converted to upper case. A local name is `WORD:NUMBER`.
"""

import re

from tfcore.errors import InvalidArgumentError

type NameFields = tuple[str | None, int | None, int | None, str | None, int | None]

INDEX_RANGE = range(2**31)

_IDENTIFIER = "[A-Za-z][A-Za-z0-9_]*"
match_identifier = re.compile(_IDENTIFIER).fullmatch
match_local_name = re.compile(f"({_IDENTIFIER}):([0-9]+)").fullmatch
# A repeated group captures its last match, so later segments override earlier ones. The id group
# matches in every device segment, possibly as an empty string, so it overrides any earlier id.
_FULL_NAME_TEMPLATE = (
    r"(?:/(?:job:({word}|\*)|replica:({number}|\*)|task:({number}|\*)"
    r"|(device:(?:{word}|\*)|(?:cpu|gpu|CPU|GPU)(?=:))(:{number}|:\*|)))*"
)
_match_full_name = re.compile(
    _FULL_NAME_TEMPLATE.format(word=_IDENTIFIER, number="[0-9]+")
).fullmatch
# Fast path: a number of at most nine digits is always in INDEX_RANGE.
_match_full_name_in_range = re.compile(
    _FULL_NAME_TEMPLATE.format(word=_IDENTIFIER, number="[0-9]{1,9}")
).fullmatch
_LONG_NUMBER = re.compile(":([0-9]{10,})")
# The additional device segments that `tf.device` accepts.
_DEVICE_ALIAS = re.compile("(?:((?i:cpu|gpu|tpu|epu|custom))|device:(cpu|gpu))(:.*)?", re.ASCII)
_SEGMENT_KEYWORDS = "job", "replica", "task", "device"


def parse_full_name(segments: str, original_name: str) -> NameFields:
    """Parse a sequence of segments. Error messages quote `original_name`."""
    match = _match_full_name_in_range(segments) or _match_full_name(
        _LONG_NUMBER.sub(lambda number: f":{_parse_index(number[1], original_name)}", segments)
    )
    if match is None:
        if not segments.startswith("/"):
            raise _make_name_error(
                original_name, "expected a leading '/' (DeviceName.coerce accepts short forms)"
            )
        invalid_segment = next(
            segment for segment in segments[1:].split("/") if not _match_full_name(f"/{segment}")
        )
        raise _make_name_error(
            original_name,
            f"expected job:NAME, replica:N, task:N or device:TYPE:N, got {invalid_segment!r}",
        )
    job, replica, task, device, device_id = match.groups("*")
    # `device` is "device:TYPE", or the type of a legacy segment.
    device_type = device[7:] or device.upper()
    return (
        None if job == "*" else job,
        None if replica == "*" else int(replica),
        None if task == "*" else int(task),
        None if device_type == "*" else device_type,
        None if device_id in ("*", ":*", "") else int(device_id[1:]),
    )


def parse_local_name(name: str) -> NameFields:
    """Parse `TYPE:N`, preserving the case of the type."""
    match = match_local_name(name)
    if match is None:
        raise _make_name_error(name, "expected a local name of the form TYPE:N")
    return None, None, None, match[1], _parse_index(match[2], name)


def parse_lenient_name(name: str) -> NameFields:
    """Parse a full name, a local name, or any other form that `tf.device` accepts."""
    segments = [_normalize_segment(segment) for segment in name.strip().split("/") if segment]
    # A local name must be the entire string, so that the typo "/tsak:1" is not parsed as a type.
    match = match_local_name(name.strip())
    if match and segments == [match[0]] and match[1] not in _SEGMENT_KEYWORDS:
        return parse_local_name(match[0])
    return parse_full_name("".join([f"/{segment}" for segment in segments]), name)


def _normalize_segment(segment: str) -> str:
    if segment.startswith("physical_device:"):
        segment = segment.removeprefix("physical_")
    match = _DEVICE_ALIAS.fullmatch(segment)
    return f"device:{(match[1] or match[2]).upper()}{match[3] or ''}" if match else segment


def _parse_index(digits: str, original_name: str) -> int:
    # Strip leading zeros first, because int() rejects strings of more than 4,300 digits.
    significant_digits = digits.lstrip("0") or "0"
    if len(significant_digits) > 10 or int(significant_digits) not in INDEX_RANGE:
        raise _make_name_error(original_name, f"{digits} exceeds the maximum of {INDEX_RANGE[-1]}")
    return int(significant_digits)


def _make_name_error(name: str, reason: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"invalid device name {name!r}: {reason}")
