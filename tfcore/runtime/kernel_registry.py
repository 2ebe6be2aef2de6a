"""Stores kernels, and finds the one that matches an op, a device type and attrs."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, overload

import tfcore.protos as protos
from tfcore.runtime._arguments import MessageOrBytes, copy_message, validate_string
from tfcore.runtime._constraints import CACHEABLE_CLASSES, Attrs, make_cache_key, read_label
from tfcore.runtime._selector import KernelSelector
from tfcore.runtime.kernel import Kernel

__all__ = ["KernelRegistry"]

_LABEL_ATTR = "_kernel"
_MAX_CACHE_ENTRIES = 2**15  # Applies separately to the selector cache and the lookup cache.


class KernelRegistry:
    """A thread-safe collection of kernels, with TensorFlow's lookup rules.

    Iteration yields the kernels in registration order.

    >>> from tfcore.runtime import KernelDefBuilder
    >>> registry = KernelRegistry()
    >>> builder = KernelDefBuilder("Neg").device("CPU").type_constraint("T", "int32")
    >>> @registry.register(builder.build())
    ... def negate(x):
    ...     return -x
    >>> registry.find("Neg", "CPU", {"T": "int32"})(3)
    -3

    Args:
        kernels: The initial kernels.

    Raises:
        TypeError: An element of `kernels` is not a `Kernel`.
    """

    def __init__(self, kernels: Iterable[Kernel] = ()) -> None:
        self._lock = threading.RLock()
        self._kernels: list[Kernel] = []
        self._kernels_by_op: dict[str, list[Kernel]] = {}
        # A registration evicts its op's selectors. Lookup cache keys include the selector, so a
        # lookup that races with a registration cannot insert a stale entry that is reachable.
        self._selector_cache: dict[str, dict[tuple[str, str], KernelSelector]] = {}
        self._selector_count = 0
        self._lookup_cache: dict[tuple[object, ...], Kernel] = {}
        for kernel in kernels:
            if not isinstance(kernel, Kernel):
                raise TypeError(
                    f"kernels must contain Kernel objects (see from_kernel_list), got {kernel!r}"
                )
            self._add_kernel(kernel)

    @classmethod
    def from_kernel_list(cls, message_or_bytes: MessageOrBytes) -> KernelRegistry:
        """Load kernel definitions.

        Args:
            message_or_bytes: A `KernelList` message from any library, or its serialized bytes.

        Returns:
            A registry whose kernels have no functions.

        Raises:
            DecodeError: The bytes are not a valid `KernelList`.
        """
        return cls(map(Kernel, copy_message(message_or_bytes, protos.KernelList).kernel))

    def to_kernel_list(self) -> protos.KernelList:
        """Return every definition, in registration order."""
        return protos.KernelList(kernel=[kernel.definition for kernel in self])

    @overload
    def register[F: Callable[..., Any]](
        self, kernel_def: MessageOrBytes, *, function: None = None
    ) -> Callable[[F], F]: ...
    @overload
    def register[F: Callable[..., Any]](self, kernel_def: MessageOrBytes, *, function: F) -> F: ...
    def register(self, kernel_def: MessageOrBytes, *, function: Any = None) -> Any:
        """Add a kernel.

        Args:
            kernel_def: A `KernelDef` message from any library, or its serialized bytes.
            function: The implementation.

        Returns:
            `function`. If that is `None`, a decorator that sets the kernel's implementation.

        Raises:
            DecodeError: The bytes are not a valid `KernelDef`.
        """
        kernel = Kernel(kernel_def, function)
        self._add_kernel(kernel)

        def set_function[F: Callable[..., Any]](function: F) -> F:
            with self._lock:
                kernel._set_function(function)
            return function

        return set_function if function is None else function

    def find(
        self, op: str, device_type: str, attrs: Attrs = MappingProxyType({}), *, label: str = ""
    ) -> Kernel:
        """Find the kernel for a node.

        Args:
            op: The name of the op.
            device_type: The device type. If none of its kernels matches, the lookup falls back to
                the kernels for `DEFAULT`.
            attrs: Maps attr names to `AttrValue` messages or Python values.
            label: The kernel label. If it is empty, the `_kernel` attr is used.

        Returns:
            The highest-priority kernel whose constraints `attrs` satisfies.

        Raises:
            NotFoundError: No kernel matches. The message includes the reason for each kernel.
            InvalidArgumentError: Several matches have the highest priority, or `Kernel.matches`
                raises.
        """
        if type(attrs) is not dict or _LABEL_ATTR in attrs:
            if not isinstance(attrs, Mapping):
                raise TypeError(f"attrs must be a mapping, got {attrs!r}")
            label = label or read_label(attrs.get(_LABEL_ATTR))
        try:
            selector = self._selector_cache[op][device_type, label]
        except KeyError, TypeError:
            selector = None
        if selector is None:
            selector = self._create_selector(op, device_type, label)
        key: tuple[object, ...] = (selector,)
        for attr_name in selector.attr_names:
            value = attrs.get(attr_name)
            # The key includes the class: 1, True and DataType.FLOAT are equal but differ in kind.
            cls = type(value)
            key += cls, value if cls in CACHEABLE_CLASSES else make_cache_key(value)
        kernel = self._lookup_cache.get(key)
        if kernel is None:
            if len(self._lookup_cache) >= _MAX_CACHE_ENTRIES:
                self._lookup_cache.clear()
            kernel = self._lookup_cache[key] = selector.select_kernel(attrs)
        return kernel

    def ops(self) -> list[str]:
        """Return the sorted names of the ops that have a kernel."""
        with self._lock:
            return sorted(self._kernels_by_op)

    def kernels(self, op: str) -> list[Kernel]:
        """Return the kernels of `op`, in registration order."""
        with self._lock:
            return list(self._kernels_by_op.get(validate_string(op, "op"), ()))

    def device_types(self, op: str) -> list[str]:
        """Return the sorted device types for which `op` has kernels, including `DEFAULT`."""
        return sorted({kernel.device_type for kernel in self.kernels(op)})

    def __len__(self) -> int:
        return len(self._kernels)

    def __iter__(self) -> Iterator[Kernel]:
        with self._lock:
            return iter(self._kernels.copy())

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (list(self),)

    def __repr__(self) -> str:
        return f"<KernelRegistry of {len(self)} kernels>"

    def _add_kernel(self, kernel: Kernel) -> None:
        with self._lock:
            self._kernels.append(kernel)
            self._kernels_by_op.setdefault(kernel.op, []).append(kernel)
            self._selector_cache.pop(kernel.op, None)
            self._lookup_cache.clear()

    def _create_selector(self, op: str, device_type: str, label: str) -> KernelSelector:
        validate_string(device_type, "device_type")
        validate_string(label, "label")
        with self._lock:
            selector = KernelSelector(op, device_type, label, self.kernels(op))
            self._selector_count += 1
            if self._selector_count > _MAX_CACHE_ENTRIES:
                self._selector_cache, self._selector_count = {}, 1
            self._selector_cache.setdefault(op, {})[device_type, label] = selector
        return selector
