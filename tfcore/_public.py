"""Keeps the names of private modules out of the pickles of a package's exports."""

from typing import Any

from tfcore.pickling import register_reducer


def register_exports(namespace: dict[str, Any]) -> None:
    """Register the public path of each name in `__all__` that a private module defines.

    Args:
        namespace: The `globals()` of the package.
    """
    package = namespace["__name__"]
    for name in namespace["__all__"]:
        value = namespace[name]
        if not callable(value) or "._" not in value.__module__:
            continue
        if isinstance(value, type):
            # `inspect` and `typing` locate a class's source and globals through `__module__`.
            register_reducer(value, package, name)
        else:
            value.__module__ = package
