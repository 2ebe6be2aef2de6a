"""A thread-safe store of resources, keyed by container, class and name."""

import threading
from collections.abc import Callable
from typing import Any

from tfcore.errors import AlreadyExistsError, InvalidArgumentError, NotFoundError
from tfcore.runtime._arguments import validate_string
from tfcore.runtime._creation_lock import acquire_creation_lock
from tfcore.runtime._type_hash import get_type_name

__all__ = ["ResourceMgr"]


class ResourceMgr:
    """Stores arbitrary Python objects as resources, keyed by container, name and exact class.

    A lookup by a base class does not find a resource that is stored under a subclass. A removed
    resource stays alive while other references to it exist. After `close`, every other method
    raises `InvalidArgumentError`.

    >>> manager = ResourceMgr()
    >>> manager.create("queues", "jobs", [1, 2])
    >>> manager.lookup("queues", "jobs", list)
    [1, 2]

    Args:
        default_container: The container that `Device.make_resource_handle` substitutes for an
            empty container name. The manager's own methods never substitute it.

    Raises:
        InvalidArgumentError: `default_container` cannot be encoded as UTF-8.
    """

    # Mutations acquire the lock. `lookup` only reads dicts, which is atomic even without the GIL.
    # Removed resources stay referenced until the lock is released, because a finalizer can run
    # arbitrary code.

    def __init__(self, default_container: str = "localhost") -> None:
        self._default_container = validate_string(default_container, "default_container")
        self._containers: dict[str, dict[str, dict[type, Any]]] = {}
        self._closed = False
        self._lock = threading.RLock()

    @property
    def default_container(self) -> str:
        """The container for callers that do not specify one."""
        return self._default_container

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._closed

    def create(
        self, container: str, name: str, resource: object, *, type: type | None = None
    ) -> None:
        """Store a resource.

        Args:
            container: The container, which is created if necessary.
            name: The resource's name.
            resource: Any object.
            type: A base class to store the resource under. Defaults to its exact class.

        Raises:
            AlreadyExistsError: The container has a resource with that name and class.
        """
        cls = resource.__class__ if type is None else type
        _check_key(container, name, cls)
        _check_instance(resource, cls)
        with self._lock:
            resources_by_class = self._get_or_create_entry(container, name)
            if cls in resources_by_class:
                raise AlreadyExistsError(f"{_format_key(container, name, cls)} already exists")
            resources_by_class[cls] = resource

    def lookup[R](self, container: str, name: str, type: type[R]) -> R:
        """Look up a resource.

        Args:
            container: The container.
            name: The resource's name.
            type: The class that the resource is stored under.

        Returns:
            The resource.

        Raises:
            NotFoundError: The resource does not exist.
        """
        try:
            return self._containers[container][name][type]  # type: ignore[no-any-return]
        except KeyError, TypeError:
            pass
        raise self._make_not_found_error(container, name, type)

    def lookup_or_create[R](
        self, container: str, name: str, type: type[R], creator: Callable[[], R]
    ) -> R:
        """Look up a resource, and create it if it does not exist.

        Among concurrent calls with the same key, one calls its creator while the others wait. The
        manager is not locked during that call, so the creator may use it. If the creator raises,
        nothing is stored, and the next waiting thread calls its own creator.

        >>> ResourceMgr().lookup_or_create("tables", "ids", dict, lambda: {"a": 1})
        {'a': 1}

        Args:
            container: The container, which is created if necessary.
            name: The resource's name.
            type: The class that the resource is stored under.
            creator: Returns a new instance of `type`.

        Returns:
            The existing or the new resource.

        Raises:
            InvalidArgumentError: Creators have a circular dependency.
        """
        try:
            return self._containers[container][name][type]  # type: ignore[no-any-return]
        except KeyError, TypeError:
            pass
        _check_key(container, name, type)
        lock_key = id(self), container, name, type
        with acquire_creation_lock(lock_key, _format_key(container, name, type)):
            with self._lock:
                self._check_open()
                if type in self._containers.get(container, {}).get(name, ()):
                    return self.lookup(container, name, type)
            resource = creator()
            _check_instance(resource, type)
            with self._lock:  # `create` may have stored a resource while the creator ran.
                stored: R = self._get_or_create_entry(container, name).setdefault(type, resource)
            return stored

    def delete(self, container: str, name: str, type: type) -> None:
        """Remove a resource, but not its container.

        Args:
            container: The container.
            name: The resource's name.
            type: The class that the resource is stored under.

        Raises:
            NotFoundError: The resource does not exist.
        """
        with self._lock:
            removed: object = self.lookup(container, name, type)
            entries = self._containers[container]
            del entries[name][type]
            if not entries[name]:
                del entries[name]
        del removed

    def cleanup(self, container: str) -> None:
        """Remove `container` and its resources, if it exists."""
        validate_string(container, "container")
        with self._lock:
            self._check_open()
            removed = self._containers.pop(container, None)
        del removed

    def clear(self) -> None:
        """Remove every container."""
        with self._lock:
            self._check_open()
            removed, self._containers = self._containers, {}
        del removed

    def close(self) -> None:
        """Remove every container, and make later calls raise `InvalidArgumentError`."""
        with self._lock:
            self._closed = True
            removed, self._containers = self._containers, {}
        del removed

    def debug_string(self) -> str:
        """Return one line for each resource, sorted, ending in its `debug_string()` or `repr`."""
        with self._lock:
            self._check_open()
            snapshot = [
                (container, name, cls, resource)
                for container, entries in self._containers.items()
                for name, resources_by_class in entries.items()
                for cls, resource in resources_by_class.items()
            ]
        lines = [
            f"{container:20} | {get_type_name(cls):40} | {name:40} | {_format_resource(resource)}"
            for container, name, cls, resource in snapshot
        ]
        return "\n".join(sorted(lines))

    def __reduce__(self) -> tuple[object, ...]:
        raise TypeError(
            "a ResourceMgr is process-local and cannot be pickled; pickle resource handles instead"
        )

    def __repr__(self) -> str:
        state = ", closed" if self._closed else ""
        return f"<ResourceMgr with default container {self._default_container!r}{state}>"

    def _check_open(self) -> None:
        if self._closed:
            raise InvalidArgumentError("the ResourceMgr, or the Device that owns it, is closed")

    def _get_or_create_entry(self, container: str, name: str) -> dict[type, Any]:
        self._check_open()
        return self._containers.setdefault(container, {}).setdefault(name, {})

    def _make_not_found_error(self, container: str, name: str, cls: type) -> NotFoundError:
        _check_key(container, name, cls)
        with self._lock:
            self._check_open()
            entries = self._containers.get(container)
            other_classes = [other for other in (entries or {}).get(name, ()) if other is not cls]
        reason = ""
        if entries is None:
            reason = ": no such container"
        elif other_classes:
            type_names = " and ".join(sorted(map(get_type_name, other_classes)))
            reason = f": that name is stored with type {type_names}"
        return NotFoundError(f"{_format_key(container, name, cls)} does not exist{reason}")


def _check_key(container: str, name: str, cls: type) -> None:
    validate_string(container, "container")
    validate_string(name, "name")
    get_type_name(cls)


def _check_instance(resource: object, cls: type) -> None:
    if not isinstance(resource, cls):
        raise TypeError(f"resource must be an instance of {get_type_name(cls)}, got {resource!r}")


def _format_key(container: str, name: str, cls: type) -> str:
    return f"resource {name!r} of type {get_type_name(cls)} in container {container!r}"


def _format_resource(resource: Any) -> str:
    return str(resource.debug_string()) if hasattr(resource, "debug_string") else repr(resource)
