"""Pickles instances by their class's public name, so that private modules can be renamed.

Stored pickles refer to `restore_instance`: its location and parameters must not change.
"""

import copyreg
import importlib
import pickle
from typing import Any

__all__ = ["Unpickler", "register_reducer", "restore_instance"]

_NEW_OBJECT = copyreg.__newobj__  # type: ignore[attr-defined]


def register_reducer(cls: type, package: str, name: str) -> None:
    """Make pickles of `cls` instances refer to `package.name` instead of `cls.__module__`."""

    def reduce_instance(instance: Any) -> Any:
        constructor, arguments, *state = reduction = instance.__reduce_ex__(4)
        if constructor is cls:
            method = None
        elif constructor is _NEW_OBJECT:
            method, arguments = "__new__", arguments[1:]
        elif getattr(constructor, "__self__", None) is cls:
            method = constructor.__name__
        else:
            return reduction
        return restore_instance, (package, name, method, *arguments), *state

    copyreg.pickle(cls, reduce_instance)


def restore_instance(package: str, name: str, method: str | None, *arguments: Any) -> Any:
    """Call the class `package.name`, or its constructor `method`, with `arguments`."""
    cls = getattr(importlib.import_module(package), name)
    if method == "__new__":
        return cls.__new__(cls, *arguments)
    return (getattr(cls, method) if method else cls)(*arguments)


class Unpickler(pickle.Unpickler):
    """Migrates a `Ragged` that 0.2.0, where it was a tuple, pickled with protocol 0 or 1."""

    def find_class(self, module: str, name: str, /) -> Any:
        """Return the global `module.name`, or a replacement for `copyreg._reconstructor`."""
        value = super().find_class(module, name)
        if name != "_reconstructor":
            return value

        def reconstruct(cls: type, base: type, state: Any) -> Any:
            return value(cls, base, state) if issubclass(cls, base) else cls(*state)

        return reconstruct
