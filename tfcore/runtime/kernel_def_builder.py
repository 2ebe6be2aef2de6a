"""A fluent builder for `KernelDef` messages."""

import warnings
from collections.abc import Iterable, Set
from typing import Any

import numpy as np

import tfcore.protos as protos
from tfcore.dtypes import DataType, DTypeLike, as_dtype
from tfcore.errors import InvalidArgumentError
from tfcore.runtime._arguments import INT32_RANGE, INT64_RANGE, validate_integer, validate_string

__all__ = ["KernelDefBuilder"]

_STRING_TYPES = (str, bytes, bytearray, memoryview)  # Iterable, but treated as single values.


class KernelDefBuilder:
    """Builds the definition of one kernel. Every method except `build` returns the builder.

    A call that raises leaves the builder unchanged. After `build`, every call raises
    `InvalidArgumentError`. A builder that is garbage-collected before `build` emits a
    `ResourceWarning`.

    >>> builder = KernelDefBuilder("MatMul").device("CPU").type_constraint("T", "float32")
    >>> kernel_def = builder.build()
    >>> kernel_def.op, kernel_def.device_type, kernel_def.constraint[0].name
    ('MatMul', 'CPU', 'T')

    Args:
        op: The name of the op that the kernel implements.

    Raises:
        InvalidArgumentError: `op` cannot be encoded as UTF-8.
    """

    _definition: protos.KernelDef | None = None

    def __init__(self, op: str) -> None:
        self._op = validate_string(op, "op")
        self._definition = protos.KernelDef(op=op)

    def device(self, device_type: str) -> KernelDefBuilder:
        """Set the device type that the kernel runs on, such as `"CPU"` or `"DEFAULT"`."""
        self._get_definition().device_type = validate_string(device_type, "device_type")
        return self

    def type_constraint(
        self, attr_name: str, allowed: DTypeLike | Iterable[DTypeLike]
    ) -> KernelDefBuilder:
        """Restrict a `type` or `list(type)` attr. All constraints on one attr must be satisfied.

        Args:
            attr_name: The attr to restrict.
            allowed: One dtype or an iterable of dtypes. A NumPy scalar type, such as
                `numpy.float32`, corresponds to the C++ template argument.

        Returns:
            The builder.

        Raises:
            InvalidArgumentError: A dtype is unknown.
        """
        values = [("type", as_dtype(dtype)) for dtype in _as_iterable(allowed)]
        return self._add_constraint(attr_name, values)

    def attr_constraint(
        self, attr_name: str, allowed: int | str | bytes | Iterable[int | str | bytes]
    ) -> KernelDefBuilder:
        """Restrict an `int`, `string` or `bool` attr.

        Args:
            attr_name: The attr to restrict.
            allowed: One value or an iterable of values.

        Returns:
            The builder.

        Raises:
            InvalidArgumentError: The values are of different kinds, or an integer is out of range
                for int64.
        """
        values = [_convert_allowed_value(value, attr_name) for value in _as_iterable(allowed)]
        if len({field for field, _ in values}) > 1:
            raise InvalidArgumentError(
                f"the allowed values for attr {attr_name!r} must be of one kind, got {allowed!r}"
            )
        return self._add_constraint(attr_name, values)

    def host_memory(self, arg_name: str) -> KernelDefBuilder:
        """Declare that the input or output `arg_name` is in host memory, not device memory."""
        self._get_definition().host_memory_arg.append(validate_string(arg_name, "arg_name"))
        return self

    def label(self, label: str) -> KernelDefBuilder:
        """Restrict the kernel to lookups that request a label.

        Args:
            label: The label.

        Returns:
            The builder.

        Raises:
            InvalidArgumentError: The kernel already has a label.
        """
        definition = self._get_definition()
        if definition.label:
            raise InvalidArgumentError(
                f"cannot set label {label!r}: "
                f"the kernel for op {self._op!r} already has label {definition.label!r}"
            )
        definition.label = validate_string(label, "label")
        return self

    def priority(self, priority: int) -> KernelDefBuilder:
        """Set the priority (default 0). A lookup selects the match with the highest priority."""
        self._get_definition().priority = validate_integer(priority, "priority", INT32_RANGE)
        return self

    def build(self) -> protos.KernelDef:
        """Return the definition, and invalidate the builder."""
        definition = self._get_definition()
        self._definition = None
        return definition

    def __reduce__(self) -> tuple[object, ...]:
        raise TypeError(
            "a KernelDefBuilder cannot be copied or pickled; use the KernelDef from build() instead"
        )

    def __del__(self) -> None:
        if self._definition is not None:
            message = f"the KernelDefBuilder for op {self._op!r} was destroyed before build()"
            warnings.warn(message, ResourceWarning, stacklevel=2, source=self)

    def _get_definition(self) -> protos.KernelDef:
        if self._definition is None:
            raise InvalidArgumentError(
                f"build() was already called on this KernelDefBuilder for op {self._op!r}"
            )
        return self._definition

    def _add_constraint(self, attr_name: str, values: list[tuple[str, Any]]) -> KernelDefBuilder:
        definition = self._get_definition()
        constraint = definition.constraint.add(name=validate_string(attr_name, "attr_name"))
        list_value = constraint.allowed_values.list
        list_value.SetInParent()
        for field, value in values:
            getattr(list_value, field).append(value)
        return self


def _as_iterable(allowed: Any) -> Iterable[Any]:
    if isinstance(allowed, _STRING_TYPES) or not isinstance(allowed, Iterable):
        return [allowed]
    # Sort sets: their iteration order varies between processes, and serialization must not.
    return sorted(allowed, key=repr) if isinstance(allowed, Set) else allowed


def _convert_allowed_value(value: object, attr_name: str) -> tuple[str, object]:
    """Return the `ListValue` field for `value`, and `value` converted to that field's type."""
    parameter = f"an allowed value for attr {attr_name!r}"
    if isinstance(value, (bool, np.bool_)):
        return "b", bool(value)
    if isinstance(value, str):
        return "s", validate_string(value, parameter).encode()
    if isinstance(value, (bytes, bytearray, memoryview)):
        return "s", bytes(value)
    if isinstance(value, (int, np.integer)) and not isinstance(value, DataType):
        return "i", validate_integer(value, parameter, INT64_RANGE)
    raise TypeError(
        f"{parameter} must be an int, a string or a bool (use type_constraint for dtypes), "
        f"got {value!r}"
    )
