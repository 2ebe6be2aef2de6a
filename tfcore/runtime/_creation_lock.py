"""A per-key lock with deadlock detection, which serializes the creation of each resource."""

import contextlib
import os
import threading
from collections.abc import Iterator

from tfcore.errors import InvalidArgumentError

__all__ = ["acquire_creation_lock"]

type _ResourceKey = tuple[object, ...]

# This state is global because a creator may request a resource from another ResourceMgr, so a
# deadlock can span managers.
_condition = threading.Condition()
_owner_by_key: dict[_ResourceKey, int] = {}
_awaited_key_by_thread: dict[int, _ResourceKey] = {}


@contextlib.contextmanager
def acquire_creation_lock(key: _ResourceKey, description: str) -> Iterator[None]:
    """Hold the lock for `key`, or raise `InvalidArgumentError` if waiting would deadlock."""
    thread_id, is_acquired = threading.get_ident(), False
    try:
        with _condition:
            while key in _owner_by_key:
                if _would_deadlock(key, thread_id):
                    raise InvalidArgumentError(
                        f"circular dependency: the creator of {description} requests that "
                        "resource, directly or through other creators"
                    )
                _awaited_key_by_thread[thread_id] = key
                try:
                    _condition.wait()
                finally:
                    del _awaited_key_by_thread[thread_id]
            is_acquired, _owner_by_key[key] = True, thread_id
        yield
    finally:
        if is_acquired:
            with _condition:
                _owner_by_key.pop(key, None)
                _condition.notify_all()


def _would_deadlock(key: _ResourceKey, thread_id: int) -> bool:
    """Return whether the owner of `key` is `thread_id`, or is transitively waiting for it."""
    owner = _owner_by_key.get(key)
    # The loop terminates: the wait-for graph is acyclic, since a wait that adds a cycle raises.
    while owner != thread_id and owner in _awaited_key_by_thread:
        owner = _owner_by_key.get(_awaited_key_by_thread[owner])
    return owner == thread_id


def _reset_after_fork() -> None:
    """Release the locks of the parent's other threads, which do not exist in the child."""
    global _condition
    _condition = threading.Condition()
    _awaited_key_by_thread.clear()
    for key in [key for key, owner in _owner_by_key.items() if owner != threading.get_ident()]:
        del _owner_by_key[key]


os.register_at_fork(after_in_child=_reset_after_fork)
