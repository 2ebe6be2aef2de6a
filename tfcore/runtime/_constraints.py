"""Evaluates one kernel constraint against a node's attr.

An attr is an `AttrValue` message from any library, or a Python value that is interpreted according
to the constraint's kind: `"float32"` is a dtype for a type constraint and a string for a string
constraint.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import tfcore.protos as protos
from tfcore.dtypes import DTYPE_INFO, DataType, as_dtype
from tfcore.errors import InvalidArgumentError
from tfcore.protos._interop import check_message, is_message

type Attrs = Mapping[str, Any]
# Returns the attr's values, which must all be allowed, or None if the attr is of another kind.
type AttrReader = Callable[[Any], list[Any] | None]

_DTYPE_NAMES = {dtype.value: dtype.proto_name for dtype in DataType}
_NON_TYPE_LIST_FIELDS = ("s", "i", "f", "b", "shape", "tensor", "func")

# Instances of these exact classes are immutable, and equal instances are interpreted identically,
# so they can be used in a cache key without `make_cache_key`.
CACHEABLE_CLASSES = frozenset(
    {str, bytes, int, bool, type, type(None), DataType}
    | {type(np.dtype(code)) for code in np.typecodes["All"]}
)
_IMMUTABLE_BASE_CLASSES = (str, bytes, int, type, np.dtype, np.integer, np.bool_)


def _is_attr_value(value: object) -> bool:
    """Return whether `value` is an `AttrValue`. Any other protobuf message raises `TypeError`."""
    if is_message(value):
        check_message(value, "AttrValue")
        return True
    return False


def _read_dtypes(value: Any) -> list[int] | None:
    dtypes: list[int]
    if type(value) is DataType:
        return [value] if value else None
    if _is_attr_value(value):
        if dtype_enum := value.type:
            return [dtype_enum]
        # TensorFlow treats an AttrValue with no field set as an empty list.
        if value.WhichOneof("value") not in ("list", None):
            return None
        if any(getattr(value.list, field) for field in _NON_TYPE_LIST_FIELDS):
            return None
        dtypes = list(value.list.type)
    else:
        try:
            if isinstance(value, str) or not isinstance(value, Sequence):
                dtype = as_dtype(value)
                return None if dtype is DataType.INVALID else [dtype]
            # A byte string is a sequence of integers, but not a list of DataType enum values.
            if isinstance(value, (bytes, bytearray, memoryview)):
                return None
            dtypes = [as_dtype(element) for element in value]
        except TypeError, InvalidArgumentError:
            return None
    return dtypes if all(dtype in DTYPE_INFO for dtype in dtypes) else None


def _read_string(value: Any) -> list[bytes] | None:
    if isinstance(value, str):
        return [value.encode(errors="surrogatepass")]
    return [value] if isinstance(value, bytes) else _read_field(value, "s")


def _read_int(value: Any) -> list[int] | None:
    if isinstance(value, (int, np.integer)) and not isinstance(value, (bool, DataType)):
        return [int(value)]
    return _read_field(value, "i")


def _read_bool(value: Any) -> list[bool] | None:
    return [bool(value)] if isinstance(value, (bool, np.bool_)) else _read_field(value, "b")


def _reject_attr(value: Any) -> None:
    """Reject every attr. This is the `AttrReader` of a malformed constraint."""


def _read_field(value: Any, field: str) -> list[Any] | None:
    return [getattr(value, field)] if _is_attr_value(value) and value.HasField(field) else None


def _format_dtype(dtype_enum: int) -> str:
    return _DTYPE_NAMES.get(dtype_enum, str(dtype_enum))


def _format_string(value: bytes) -> str:
    return repr(value.decode(errors="backslashreplace"))


class _AttrKind(NamedTuple):
    read_attr: AttrReader
    format_value: Callable[[Any], str]
    description: str


# Keyed by the ListValue field that stores a constraint's allowed values.
_ATTR_KINDS = {
    "type": _AttrKind(_read_dtypes, _format_dtype, "a dtype or a list of tensor dtypes"),
    "s": _AttrKind(_read_string, _format_string, "a string"),
    "i": _AttrKind(_read_int, str, "an int"),
    "b": _AttrKind(_read_bool, str, "a bool"),
}


class Constraint:
    """One `KernelDef.AttrConstraint`.

    As in TensorFlow, a malformed constraint raises when it is evaluated, not when it is loaded.
    """

    __slots__ = ("_kinds", "_values_by_kind", "allowed_values", "attr_name", "read_attr")

    def __init__(self, message: protos.KernelDef.AttrConstraint) -> None:
        list_value = message.allowed_values.list
        self._values_by_kind = {
            kind: values[:]
            for field, kind in _ATTR_KINDS.items()
            if (values := getattr(list_value, field))
        }
        self._kinds = list(self._values_by_kind)
        self.attr_name = message.name
        self.allowed_values: frozenset[Any] = frozenset().union(*self._values_by_kind.values())
        self.read_attr: AttrReader = (
            self._kinds[0].read_attr if len(self._kinds) == 1 else _reject_attr
        )

    def is_satisfied_by(self, attrs: Attrs) -> bool:
        """Return whether the attr's values are allowed.

        Raises:
            InvalidArgumentError: The constraint is malformed, or the attr is missing or invalid.
        """
        return self.allowed_values.issuperset(self._get_attr_values(attrs))

    def format_violation(self, attrs: Attrs) -> str:
        """Describe the first attr value that violates this constraint. There must be one."""
        invalid_value = next(
            value for value in self._get_attr_values(attrs) if value not in self.allowed_values
        )
        return f"{self.attr_name}={self._kinds[0].format_value(invalid_value)} violates {self}"

    def __str__(self) -> str:
        formatted_values = [
            kind.format_value(value)
            for kind, values in self._values_by_kind.items()
            for value in values
        ]
        return f"{self.attr_name} in [{', '.join(formatted_values)}]"

    def _get_attr_values(self, attrs: Attrs) -> list[Any]:
        if len(self._kinds) != 1:
            raise InvalidArgumentError(
                f"the constraint on attr {self.attr_name!r} must allow values of exactly one kind "
                f"(type, string, int or bool), got {len(self._kinds)} kinds"
            )
        # Use get(): indexing a protobuf map inserts the missing key.
        attr = attrs.get(self.attr_name)
        if attr is None:
            raise InvalidArgumentError(f"attr {self.attr_name!r} is missing")
        values = self.read_attr(attr)
        if values is None:
            actual = f"AttrValue({' '.join(str(attr).split())})" if is_message(attr) else repr(attr)
            raise InvalidArgumentError(
                f"attr {self.attr_name!r} must be {self._kinds[0].description}, got {actual}"
            )
        return values


def read_label(value: object) -> str:
    """Return the label that a `_kernel` attr requests, or `""` if the attr is not a string."""
    strings = _read_string(value)
    return strings[0].decode(errors="surrogateescape") if strings else ""


def make_cache_key(value: Any) -> object:
    """Return a hashable snapshot that, with `type(value)`, determines every `AttrReader`'s result.

    The snapshot must distinguish all values that a reader accepts. Other values may share a key,
    because every reader rejects them.
    """
    if is_message(value):
        return value.SerializeToString()
    if isinstance(value, _IMMUTABLE_BASE_CLASSES):
        return value
    if isinstance(value, (list, Sequence)):  # Testing `list` first skips the slow ABC check.
        return tuple([(type(element), make_cache_key(element)) for element in value])
    return getattr(value, "as_datatype_enum", None)
