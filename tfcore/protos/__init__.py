"""Message classes that match TensorFlow's on the wire and by full name.

They are defined in a private descriptor pool, so they do not conflict with TensorFlow's classes.
protobuf is imported on the first access to a class.

>>> from tfcore import protos
>>> protos.KernelDef(op="Add").SerializeToString()
b'\\n\\x03Add'
"""

import importlib


def _load_classes() -> dict[str, type]:
    classes: dict[str, type] = importlib.import_module("tfcore.protos._pool").CLASSES
    globals().update(classes)
    return classes


def __getattr__(name: str) -> type:
    if name[:1].isupper() and name in (classes := _load_classes()):
        return classes[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*_load_classes(), *globals()})
