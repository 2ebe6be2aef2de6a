"""A device: its attributes, its resources, and the handles that refer to them."""

import itertools
import os
from collections.abc import Callable, Iterable
from typing import Self

import tfcore.protos as protos
from tfcore._codec.handle import ResourceHandle
from tfcore.dtypes import DTypeLike
from tfcore.errors import InvalidArgumentError
from tfcore.runtime._arguments import (
    INT64_RANGE,
    MessageOrBytes,
    copy_message,
    validate_integer,
    validate_string,
)
from tfcore.runtime._type_hash import get_type_name, hash_type_name
from tfcore.runtime.device_name import DeviceName
from tfcore.runtime.resource_mgr import ResourceMgr
from tfcore.shape import ShapeLike

__all__ = ["Device"]

_anonymous_ids = itertools.count()


class Device:
    """A named owner of resources. It does not execute ops.

    After `close`, the name and the attributes remain readable, and any access to resources raises
    `InvalidArgumentError`.

    >>> name = "/job:ps/replica:0/task:0/device:CPU:0"
    >>> with Device(Device.build_device_attributes(name, "CPU", 2**30)) as device:
    ...     handle = device.make_resource_handle(list, "losses")
    ...     device.create_resource(handle, [0.5])
    ...     handle.container, device.lookup_resource(handle, list)
    ('ps', [0.5])

    Args:
        attributes: A `DeviceAttributes` message from any library, or its serialized bytes.

    Raises:
        InvalidArgumentError: `attributes.name` is not a full device name. Fields may be unset.
        DecodeError: The bytes are not a valid `DeviceAttributes`.
    """

    def __init__(self, attributes: MessageOrBytes) -> None:
        self._attributes = copy_message(attributes, protos.DeviceAttributes)
        self._name = self._attributes.name
        self._parsed_name = DeviceName.parse(self._name)
        self._resource_manager = ResourceMgr(self._parsed_name.job or "")

    @staticmethod
    def build_device_attributes(
        name: str | DeviceName,
        device_type: str,
        memory_limit: int,
        *,
        locality: MessageOrBytes | None = None,
        physical_device_desc: str = "",
    ) -> protos.DeviceAttributes:
        """Create the attributes of a device.

        Args:
            name: The full device name.
            device_type: The device type, such as `"CPU"`.
            memory_limit: The device's memory, in bytes.
            locality: A `DeviceLocality` message from any library, or its serialized bytes.
            physical_device_desc: A description of the hardware.

        Returns:
            A `DeviceAttributes` message with a random, nonzero incarnation.

        Raises:
            InvalidArgumentError: `memory_limit` is out of range for int64.
        """
        incarnation = 0
        while not incarnation:  # Use os.urandom: forked processes would share a PRNG's state.
            incarnation = int.from_bytes(os.urandom(8), "little")
        return protos.DeviceAttributes(
            name=str(name) if isinstance(name, DeviceName) else validate_string(name, "name"),
            device_type=validate_string(device_type, "device_type"),
            memory_limit=validate_integer(memory_limit, "memory_limit", INT64_RANGE),
            locality=copy_message(b"" if locality is None else locality, protos.DeviceLocality),
            incarnation=incarnation,
            physical_device_desc=validate_string(physical_device_desc, "physical_device_desc"),
            xla_global_id=-1,
        )

    @property
    def name(self) -> str:
        """The name from the attributes, not canonicalized."""
        return self._name

    @property
    def parsed_name(self) -> DeviceName:
        """The name, parsed into its fields."""
        return self._parsed_name

    @property
    def device_type(self) -> str:
        """The device type from the attributes, which may differ from the type in the name."""
        return self._attributes.device_type

    @property
    def attributes(self) -> protos.DeviceAttributes:
        """A copy of the attributes."""
        return copy_message(self._attributes, protos.DeviceAttributes)

    @property
    def resource_manager(self) -> ResourceMgr:
        """The resource manager. Its default container is the job name, or `""` if that is unset."""
        self._check_open()
        return self._resource_manager

    @property
    def closed(self) -> bool:
        """Whether the resources have been released."""
        return self._resource_manager.closed

    def close(self) -> None:
        """Release the resources. This method is idempotent."""
        self._resource_manager.close()

    def make_resource_handle(
        self,
        type: type,
        name: str,
        *,
        container: str = "",
        dtypes_and_shapes: Iterable[tuple[DTypeLike, ShapeLike]] = (),
    ) -> ResourceHandle:
        """Create a handle for a resource on this device, without creating the resource.

        Args:
            type: The resource's class.
            name: The resource's name. `ResourceHandle.ANONYMOUS_NAME` is replaced by a name that
                is unique in this process.
            container: The container, or `""` for the default container.
            dtypes_and_shapes: The dtype and shape of each tensor in the resource.

        Returns:
            A handle with this device's name, and the name and hash of `type`.

        Raises:
            InvalidArgumentError: The device is closed.
        """
        default_container = self.resource_manager.default_container
        if validate_string(name, "name") == ResourceHandle.ANONYMOUS_NAME:
            name = f"_AnonymousVar{next(_anonymous_ids)}"
        type_name = get_type_name(type)
        return ResourceHandle(
            device=self._name,
            container=validate_string(container, "container") or default_container,
            name=name,
            hash_code=hash_type_name(type_name),
            maybe_type_name=type_name,
            dtypes_and_shapes=dtypes_and_shapes,
        )

    def create_resource(
        self, handle: ResourceHandle, resource: object, *, type: type | None = None
    ) -> None:
        """Store a resource under a handle.

        Args:
            handle: A handle for this device and the resource's class.
            resource: Any object.
            type: A base class to store the resource under. Defaults to its exact class.

        Raises:
            InvalidArgumentError: The handle is invalid, as for `lookup_resource`.
            AlreadyExistsError: The handle already refers to a resource.
        """
        self._check_handle(handle, resource.__class__ if type is None else type)
        self._resource_manager.create(handle.container, handle.name, resource, type=type)

    def lookup_resource[R](self, handle: ResourceHandle, type: type[R]) -> R:
        """Look up the resource that a handle refers to.

        Args:
            handle: A handle for this device and `type`.
            type: The class that the resource is stored under.

        Returns:
            The resource.

        Raises:
            InvalidArgumentError: `handle.device` is not the same string as `self.name`, the
                handle's type hash is not that of `type`, or the device is closed.
            NotFoundError: The resource does not exist.
        """
        self._check_handle(handle, type)
        return self._resource_manager.lookup(handle.container, handle.name, type)

    def lookup_or_create_resource[R](
        self, handle: ResourceHandle, type: type[R], creator: Callable[[], R]
    ) -> R:
        """Look up a resource, and create it if it does not exist.

        Args:
            handle: A handle for this device and `type`.
            type: The class that the resource is stored under.
            creator: Returns the new resource. See `ResourceMgr.lookup_or_create`.

        Returns:
            The existing or the new resource.

        Raises:
            InvalidArgumentError: The handle is invalid, as for `lookup_resource`, or creators
                have a circular dependency.
        """
        self._check_handle(handle, type)
        return self._resource_manager.lookup_or_create(handle.container, handle.name, type, creator)

    def delete_resource(self, handle: ResourceHandle, type: type) -> None:
        """Delete the resource that a handle refers to.

        Args:
            handle: A handle for this device and `type`.
            type: The class that the resource is stored under.

        Raises:
            InvalidArgumentError: The handle is invalid, as for `lookup_resource`.
            NotFoundError: The resource does not exist.
        """
        self._check_handle(handle, type)
        self._resource_manager.delete(handle.container, handle.name, type)

    def __enter__(self) -> Self:
        self._check_open()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[object, ...]:
        raise TypeError(
            "a Device is process-local and cannot be pickled; "
            "pickle its attributes or its resource handles instead"
        )

    def __repr__(self) -> str:
        return f"<Device {self._name!r}{', closed' if self.closed else ''}>"

    def _check_open(self) -> None:
        if self._resource_manager.closed:
            raise InvalidArgumentError(f"the device {self._name!r} is closed")

    def _check_handle(self, handle: ResourceHandle, cls: type) -> None:
        self._check_open()
        if not isinstance(handle, ResourceHandle):
            raise TypeError(f"handle must be a ResourceHandle, got {handle!r}")
        if handle.device != self._name:
            raise InvalidArgumentError(
                f"the handle of resource {handle.name!r} has device {handle.device!r}, "
                f"expected {self._name!r}"
            )
        expected_name = get_type_name(cls)
        expected_hash = hash_type_name(expected_name)
        if handle.hash_code != expected_hash:
            raise InvalidArgumentError(
                f"the handle of resource {handle.name!r} has type {handle.maybe_type_name!r} "
                f"(hash {handle.hash_code:#x}), expected {expected_name!r} "
                f"(hash {expected_hash:#x})"
            )
