"""Keeps a forked process from using or closing the network connections of its parent.

The finalizer of a file system or a response removes its sockets from an epoll instance that both
processes share, which stalls the parent's next request. So a child never frees these objects.
"""

import copy
import os
import weakref
from typing import Any

__all__ = ["get_process_filesystem", "retain_after_fork"]

# These are keyed by `id`, since distinct file systems can compare equal.
_registered: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_collected: dict[int, Any] = {}  # strong references, during a fork
_inherited: dict[int, Any] = {}
_replacements: dict[int, Any] = {}


def retain_after_fork[T](connection_owner: T) -> T:
    """Return `connection_owner`, which child processes will never garbage-collect."""
    _registered[id(connection_owner)] = connection_owner
    return connection_owner


def get_process_filesystem(filesystem: Any) -> Any:
    """Return a registered file system, or this process's own copy if it was inherited."""
    key = id(filesystem)
    if key not in _inherited:
        return filesystem
    if key not in _replacements:
        _replacements[key] = retain_after_fork(copy.copy(filesystem))
    return _replacements[key]


def _collect_before_fork() -> None:
    for reference in _registered.valuerefs():
        if (owner := reference()) is not None:
            # fsspec clears each class's instance cache in the child, which would also finalize the
            # instances that the application uses directly.
            cached = list(getattr(type(owner), "_cache", {}).values())
            _collected.update({id(instance): instance for instance in (owner, *cached)})


def _retain_in_child() -> None:
    _inherited.update(_collected)
    _replacements.clear()


os.register_at_fork(
    before=_collect_before_fork, after_in_parent=_collected.clear, after_in_child=_retain_in_child
)
