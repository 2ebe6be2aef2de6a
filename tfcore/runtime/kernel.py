"""A kernel: its definition, and the function that implements it."""

import functools
from collections.abc import Callable
from typing import Any

import tfcore.protos as protos
from tfcore.errors import AlreadyExistsError, InvalidArgumentError, NotFoundError
from tfcore.runtime._arguments import MessageOrBytes, copy_message
from tfcore.runtime._constraints import Attrs, Constraint

__all__ = ["Kernel"]


class Kernel:
    """A `KernelDef` with an optional implementation. Calling the kernel calls the implementation.

    >>> kernel = Kernel(protos.KernelDef(op="Abs", device_type="CPU"), abs)
    >>> kernel.op, kernel.matches({}), kernel(-2)
    ('Abs', True, 2)

    Args:
        definition: A `KernelDef` message from any library, or its serialized bytes. It is copied.
        function: The implementation.

    Raises:
        DecodeError: The bytes are not a valid `KernelDef`.
    """

    def __init__(
        self, definition: MessageOrBytes, function: Callable[..., Any] | None = None
    ) -> None:
        message = copy_message(definition, protos.KernelDef)
        self._serialized = message.SerializeToString()
        self._op = message.op
        self._device_type = message.device_type
        self._label = message.label
        self._priority = message.priority
        self._function: Callable[..., Any] | None = None
        if function is not None:
            self._set_function(function)

    @property
    def definition(self) -> protos.KernelDef:
        """A copy of the definition."""
        return protos.KernelDef.FromString(self._serialized)

    @property
    def function(self) -> Callable[..., Any] | None:
        """The implementation. It is `None` for a kernel loaded from a `KernelList`."""
        return self._function

    @property
    def op(self) -> str:
        """The name of the op."""
        return self._op

    @property
    def device_type(self) -> str:
        """The device type that the kernel runs on."""
        return self._device_type

    @property
    def label(self) -> str:
        """The label that a lookup must request. It is usually empty."""
        return self._label

    @property
    def priority(self) -> int:
        """The priority. A lookup selects the matching kernel with the highest value."""
        return self._priority

    def matches(self, attrs: Attrs) -> bool:
        """Evaluate the constraints in order, stopping at the first violation.

        Args:
            attrs: Maps attr names to `AttrValue` messages or Python values.

        Returns:
            Whether `attrs` satisfies every constraint.

        Raises:
            InvalidArgumentError: An evaluated constraint is malformed, or its attr is missing or
                of the wrong kind.
        """
        return self._find_violated_constraint(attrs) is None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call `function`, or raise `NotFoundError` if it is `None`."""
        if self._function is None:
            raise NotFoundError(f"the kernel {self} has a definition but no function")
        return self._function(*args, **kwargs)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Kernel):
            return NotImplemented
        return self._serialized == other._serialized and self._function == other._function

    def __hash__(self) -> int:
        return hash(self._serialized)

    def __reduce__(self) -> tuple[object, ...]:
        return Kernel, (self._serialized, self._function)

    def __str__(self) -> str:
        parts = [f"{self._op} on {self._device_type}", *map(str, self._constraints)]
        if self._label:
            parts.append(f"label {self._label!r}")
        if self._priority:
            parts.append(f"priority {self._priority}")
        return ", ".join(parts)

    def __repr__(self) -> str:
        return f"<Kernel {self}>"

    # KernelRegistry and KernelSelector also use the members below.

    @functools.cached_property
    def _constraints(self) -> tuple[Constraint, ...]:
        # Parsed lazily: a program evaluates few of the thousands of kernels in TensorFlow's list.
        return tuple(map(Constraint, self.definition.constraint))

    def _find_violated_constraint(self, attrs: Attrs) -> Constraint | None:
        try:
            for constraint in self._constraints:
                if not constraint.is_satisfied_by(attrs):
                    return constraint
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{error}, for the kernel {self}") from None
        return None

    def _set_function(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"function must be callable, got {function!r}")
        if self._function is not None:
            raise AlreadyExistsError(
                f"the kernel {self} already has the function {self._function!r}"
            )
        self._function = function
