"""Device names, and how they are compared, merged and sorted."""

import functools
from typing import Any, Protocol

from tfcore.errors import InvalidArgumentError
from tfcore.runtime._arguments import validate_integer, validate_string
from tfcore.runtime._device_grammar import (
    INDEX_RANGE,
    NameFields,
    match_identifier,
    match_local_name,
    parse_full_name,
    parse_lenient_name,
    parse_local_name,
)

__all__ = ["DeviceName", "DeviceNameLike"]


class _DeviceSpec(Protocol):
    def to_string(self) -> str: ...


class _NamedDevice(Protocol):
    @property
    def name(self) -> str: ...


type DeviceNameLike = DeviceName | str | _DeviceSpec | _NamedDevice

_FIELD_NAMES = ("job", "replica", "task", "type", "id")
_ADDRESS_FIELD_COUNT = 3  # job, replica and task identify a process.
_allocate_instance = object.__new__


@functools.total_ordering
class DeviceName:
    """An immutable device name with five fields, each of which is `None` if unset.

    Names sort field by field, with unset fields first. Methods that accept another name convert
    it with `coerce`.

    >>> name = DeviceName.parse("/job:worker/task:1/gpu:0")
    >>> name.job, name.replica, name.task, name.type, name.id
    ('worker', None, 1, 'GPU', 0)
    >>> str(name.merge("/replica:0"))
    '/job:worker/replica:0/task:1/device:GPU:0'

    Args:
        job: The job name, such as `"worker"`.
        replica: The replica index within the job.
        task: The task index within the replica.
        type: The device type, such as `"GPU"`.
        id: The device index among the devices of that type.

    Raises:
        InvalidArgumentError: `job` or `type` is not an identifier, or an index is negative or
            exceeds 2**31 - 1.
    """

    __slots__ = ("_fields",)
    __match_args__ = ("job", "replica", "task", "type", "id")
    _fields: NameFields

    def __init__(
        self,
        job: str | None = None,
        replica: int | None = None,
        task: int | None = None,
        type: str | None = None,
        id: int | None = None,
    ) -> None:
        self._fields = (
            _validate_identifier(job, "job"),
            None if replica is None else validate_integer(replica, "replica", INDEX_RANGE),
            None if task is None else validate_integer(task, "task", INDEX_RANGE),
            _validate_identifier(type, "type"),
            None if id is None else validate_integer(id, "id", INDEX_RANGE),
        )

    @staticmethod
    def parse(text: str) -> DeviceName:
        """Parse a full name with the grammar of TensorFlow's runtime.

        >>> DeviceName.parse("/task:1/device:GPU:*")
        DeviceName(task=1, type='GPU')

        Args:
            text: A full name.

        Returns:
            The parsed name.

        Raises:
            InvalidArgumentError: `text` is not a full name, or an index exceeds 2**31 - 1.
        """
        if not isinstance(text, str):
            raise TypeError(f"text must be a str, got {text!r}")
        name = _allocate_instance(DeviceName)  # Skip __init__: the parser validates the fields.
        name._fields = parse_full_name("" if text == "/" else text, text)
        return name

    @staticmethod
    def parse_local(text: str) -> DeviceName:
        """Parse a local name, preserving the case of its type.

        Args:
            text: A name of the form `TYPE:ID`.

        Returns:
            A name in which only `type` and `id` are set.

        Raises:
            InvalidArgumentError: `text` has another form, or the id exceeds 2**31 - 1.
        """
        return DeviceName(*parse_local_name(validate_string(text, "text")))

    @staticmethod
    def coerce(value: DeviceNameLike) -> DeviceName:
        """Convert any common representation of a device to a name.

        Unlike `parse`, this accepts local names, ignores redundant slashes and surrounding
        whitespace, and converts the same types to upper case as `tf.device`.

        >>> aliases = "gpu:0", "/device:gpu:0", "/physical_device:GPU:0"
        >>> {str(DeviceName.coerce(alias)) for alias in aliases}
        {'/device:GPU:0'}

        Args:
            value: A `DeviceName`, a string, a `tf.DeviceSpec`, or an object with a `name`.

        Returns:
            The parsed name.

        Raises:
            InvalidArgumentError: The string is not a device name.
        """
        if isinstance(value, DeviceName):
            return value
        text = value.to_string() if hasattr(value, "to_string") else getattr(value, "name", value)
        if not isinstance(text, str):
            raise TypeError(f"value must be a device or a device name, got {value!r}")
        return DeviceName(*parse_lenient_name(text))

    @staticmethod
    def canonicalize(name: str, base: str) -> str:
        """Complete a name with the fields of another, and format it canonically.

        >>> DeviceName.canonicalize("GPU:1", "/job:a/replica:0/task:0/device:CPU:0")
        '/job:a/replica:0/task:0/device:GPU:1'

        Args:
            name: A full or local name.
            base: A fully defined name, which supplies the fields that `name` leaves unset.

        Returns:
            The canonical string.

        Raises:
            InvalidArgumentError: Either name is invalid, or `base` has an unset field.
        """
        base_name = DeviceName.parse(base)
        if not base_name.is_fully_defined():
            raise InvalidArgumentError(f"base must set all five fields, got {base!r}")
        is_local = match_local_name(validate_string(name, "name"))
        parsed_name = DeviceName.parse_local(name) if is_local else DeviceName.parse(name)
        pairs = parsed_name._zip_fields(base_name)
        return str(DeviceName(*[default if value is None else value for value, default in pairs]))

    @property
    def job(self) -> str | None:
        """The job name, such as `worker`."""
        return self._fields[0]

    @property
    def replica(self) -> int | None:
        """The replica index within the job."""
        return self._fields[1]

    @property
    def task(self) -> int | None:
        """The task index within the replica."""
        return self._fields[2]

    @property
    def type(self) -> str | None:
        """The device type, such as `GPU`."""
        return self._fields[3]

    @property
    def id(self) -> int | None:
        """The device index among the devices of its type."""
        return self._fields[4]

    def replace(self, **fields: str | int | None) -> DeviceName:
        """Return a copy with the given fields replaced. `None` unsets a field."""
        current_fields: dict[str, Any] = dict(zip(_FIELD_NAMES, self._fields, strict=True))
        current_fields.update(fields)
        return DeviceName(**current_fields)

    def is_fully_defined(self) -> bool:
        """Return whether all five fields are set."""
        return None not in self._fields

    def is_specification_of(self, other: DeviceNameLike) -> bool:
        """Return whether every field that is set in this name has the same value in `other`."""
        return all(left is None or left == right for left, right in self._zip_fields(other))

    def is_compatible_with(self, other: DeviceNameLike) -> bool:
        """Return whether no field is set to different values in this name and `other`."""
        return not any(_is_conflict(left, right) for left, right in self._zip_fields(other))

    def is_same_address_space(self, other: DeviceNameLike) -> bool:
        """Return whether job, replica and task are set and equal in this name and `other`."""
        pairs = self._zip_fields(other)[:_ADDRESS_FIELD_COUNT]
        return all(left is not None and left == right for left, right in pairs)

    def is_different_address_space(self, other: DeviceNameLike) -> bool:
        """Return whether job, replica or task is set to different values in the two names."""
        pairs = self._zip_fields(other)[:_ADDRESS_FIELD_COUNT]
        return any(_is_conflict(left, right) for left, right in pairs)

    def merge(self, other: DeviceNameLike, *, allow_soft_placement: bool = False) -> DeviceName:
        """Combine the fields of two names.

        Args:
            other: The name to merge with.
            allow_soft_placement: If true, conflicting types unset `type` and `id`, and conflicting
                ids unset `id`, instead of raising.

        Returns:
            A name with every field that is set in either name.

        Raises:
            InvalidArgumentError: A field is set to different values.
        """
        other = DeviceName.coerce(other)
        merged_fields = []
        for field_index, (left, right) in enumerate(self._zip_fields(other)):
            if _is_conflict(left, right):
                if allow_soft_placement and field_index >= _ADDRESS_FIELD_COUNT:
                    break
                raise InvalidArgumentError(
                    f"cannot merge {str(self)!r} with {str(other)!r}: "
                    f"conflicting values for {_FIELD_NAMES[field_index]}, {left!r} and {right!r}"
                )
            merged_fields.append(right if left is None else left)
        return DeviceName(*merged_fields)

    def _zip_fields(self, other: DeviceNameLike) -> list[tuple[Any, Any]]:
        return list(zip(self._fields, DeviceName.coerce(other)._fields, strict=True))

    def __eq__(self, other: object) -> bool:
        return self._fields == other._fields if isinstance(other, DeviceName) else NotImplemented

    def __lt__(self, other: DeviceName) -> bool:
        if not isinstance(other, DeviceName):
            return NotImplemented
        for left, right in zip(self._fields, other._fields, strict=True):
            if left != right:
                return right is not None and (left is None or left < right)  # type: ignore[operator]
        return False

    def __hash__(self) -> int:
        return hash(self._fields)

    def __reduce__(self) -> tuple[object, ...]:
        return DeviceName, self._fields

    def __str__(self) -> str:
        """Return the canonical string. As in TensorFlow, the id is omitted if the type is unset."""
        address = zip(_FIELD_NAMES, self._fields[:_ADDRESS_FIELD_COUNT], strict=False)
        text = "".join([f"/{field}:{value}" for field, value in address if value is not None])
        if self.type is None:
            return text
        return f"{text}/device:{self.type}:{'*' if self.id is None else self.id}"

    def __repr__(self) -> str:
        fields = zip(_FIELD_NAMES, self._fields, strict=True)
        arguments = ", ".join(f"{field}={value!r}" for field, value in fields if value is not None)
        return f"DeviceName({arguments})"


def _validate_identifier(value: str | None, parameter: str) -> str | None:
    if value is not None and not match_identifier(validate_string(value, parameter)):
        raise InvalidArgumentError(
            f"{parameter} must be a letter followed by letters, digits or underscores, "
            f"got {value!r}"
        )
    return value


def _is_conflict(left: object, right: object) -> bool:
    return left is not None and right is not None and left != right
