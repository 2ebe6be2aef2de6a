"""TensorFlow's rules for selecting one of an op's kernels, and the error for a failed lookup."""

from typing import Any

from tfcore.errors import InvalidArgumentError, NotFoundError
from tfcore.runtime._constraints import AttrReader, Attrs
from tfcore.runtime.kernel import Kernel

_DEFAULT_DEVICE_TYPE = "DEFAULT"
_DEVICE_TYPE_WITHOUT_FALLBACK = "XLA_CPU_JIT"


class _KernelIndex:
    """An inverted index from attr values to kernels. Sets of kernels are stored as bit masks."""

    __slots__ = ("_all_kernels_mask", "_attr_entries", "kernels")

    def __init__(self, kernels: list[Kernel]) -> None:
        self.kernels, self._all_kernels_mask = kernels, (1 << len(kernels)) - 1
        allowed_by_attr: dict[tuple[str, AttrReader], dict[int, frozenset[Any]]] = {}
        for kernel_index, kernel in enumerate(kernels):
            for constraint in kernel._constraints:
                attr_key = constraint.attr_name, constraint.read_attr
                allowed = constraint.allowed_values
                by_kernel = allowed_by_attr.setdefault(attr_key, {})
                by_kernel[kernel_index] = allowed & by_kernel.get(kernel_index, allowed)
        # Each entry has an attr's name and reader, the mask of the kernels that do not constrain
        # it, and the mask of the kernels that allow each listed value.
        self._attr_entries: list[tuple[str, AttrReader, int, dict[Any, int]]] = []
        for (attr_name, read_attr), by_kernel in allowed_by_attr.items():
            unconstrained_mask = self._all_kernels_mask - sum(1 << index for index in by_kernel)
            masks: dict[Any, int] = {}
            for kernel_index, values in by_kernel.items():
                for value in values:
                    masks[value] = masks.get(value, unconstrained_mask) | 1 << kernel_index
            self._attr_entries.append((attr_name, read_attr, unconstrained_mask, masks))

    def find_matches(self, attrs: Attrs) -> list[Kernel]:
        mask = self._all_kernels_mask
        for attr_name, read_attr, unconstrained_mask, masks in self._attr_entries:
            attr = attrs.get(attr_name)
            values = None if attr is None else read_attr(attr)
            if values is None:
                # A missing or invalid attr is an error only if a kernel's constraints reach it.
                return [kernel for kernel in self.kernels if kernel.matches(attrs)]
            for value in values:
                mask &= masks.get(value, unconstrained_mask)
        matches = []
        while mask:
            matches.append(self.kernels[(mask & -mask).bit_length() - 1])
            mask &= mask - 1
        return matches


class KernelSelector:
    """Selects a kernel for one op, device type and label, from a snapshot of the op's kernels.

    The result depends only on the attrs in `attr_names`.
    """

    __slots__ = (
        "_default_index",
        "_device_index",
        "_device_type",
        "_kernels",
        "_label",
        "_op",
        "attr_names",
    )

    def __init__(self, op: str, device_type: str, label: str, kernels: list[Kernel]) -> None:
        self._op = op
        self._device_type = device_type
        self._label = label
        self._kernels = kernels
        device_kernels = self._filter_kernels(device_type)
        has_fallback = device_type != _DEVICE_TYPE_WITHOUT_FALLBACK
        default_kernels = self._filter_kernels(_DEFAULT_DEVICE_TYPE) if has_fallback else []
        self._device_index = _KernelIndex(device_kernels)
        self._default_index = _KernelIndex(default_kernels)
        self.attr_names = tuple(
            {
                constraint.attr_name: None
                for kernel in device_kernels + default_kernels
                for constraint in kernel._constraints
            }
        )

    def select_kernel(self, attrs: Attrs) -> Kernel:
        """Evaluate every candidate, so that the result is independent of registration order."""
        matches = self._device_index.find_matches(attrs)
        if len(matches) == 1:
            return matches[0]
        if matches:
            max_priority = max(kernel.priority for kernel in matches)
            matches = [kernel for kernel in matches if kernel.priority == max_priority]
            tie_reason = f"with the same priority, {max_priority}"
        else:
            matches = self._default_index.find_matches(attrs)
            tie_reason = f"under {_DEFAULT_DEVICE_TYPE}, where priority is ignored"
        if len(matches) == 1:
            return matches[0]
        if matches:
            lines = "".join(f"\n  {kernel}" for kernel in matches)
            raise InvalidArgumentError(
                f"{len(matches)} kernels for {self} match {tie_reason}:{lines}"
            )
        raise NotFoundError(f"no kernel for {self}{self._format_mismatches(attrs)}")

    def __str__(self) -> str:
        label = f" with label {self._label!r}" if self._label else ""
        return f"op {self._op!r} on device type {self._device_type!r}{label}"

    def _filter_kernels(self, device_type: str) -> list[Kernel]:
        return [
            kernel
            for kernel in self._kernels
            if kernel.device_type == device_type and kernel.label == self._label
        ]

    def _format_mismatches(self, attrs: Attrs) -> str:
        """List each of the op's kernels with the reason for its mismatch, candidates first."""
        if not self._kernels:
            return ": the op has no kernels"
        candidate_ids = set(map(id, self._device_index.kernels + self._default_index.kernels))
        lines = []
        for kernel in sorted(self._kernels, key=lambda kernel: id(kernel) not in candidate_ids):
            if id(kernel) in candidate_ids and (
                violated := kernel._find_violated_constraint(attrs)
            ):
                reason = violated.format_violation(attrs)
            elif kernel.label != self._label:
                reason = "different label"
            else:
                reason = "different device type"
            lines.append(f"\n  {kernel}: {reason}")
        return f". Registered kernels, and why each does not match:{''.join(lines)}"
