"""Builds the message classes from the committed descriptors."""

import copyreg
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import Message

from tfcore.protos._help import format_docstring

POOL = descriptor_pool.DescriptorPool()


def restore(full_name: str, data: bytes) -> Message:
    """Unpickle a message. Pickles written by 0.1.0 refer to this function."""
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(full_name)).FromString(data)


def _reduce_message(message: Message) -> tuple[Any, ...]:
    return type(message), (), message.__getstate__()


def _build_class(descriptor: Any) -> type[Message]:
    cls = message_factory.GetMessageClass(descriptor)
    cls.__module__, cls.__doc__ = "tfcore.protos", format_docstring(descriptor)
    cls.__qualname__ = descriptor.full_name.removeprefix(f"{descriptor.file.package}.")
    # protobuf's default reducer would look up a nested message in the default pool.
    copyreg.pickle(cls, _reduce_message)
    # The pure-Python backend does not attach nested classes itself.
    for nested in descriptor.nested_types:
        setattr(cls, nested.name, _build_class(nested))
    return cls


def _build_classes() -> dict[str, type[Message]]:
    data = Path(__file__).with_name("descriptors.pb").read_bytes()
    classes = {}
    for file in descriptor_pb2.FileDescriptorSet.FromString(data).file:
        POOL.AddSerializedFile(file.SerializeToString())
        for name, descriptor in POOL.FindFileByName(file.name).message_types_by_name.items():
            classes[name] = _build_class(descriptor)
    return classes


CLASSES = _build_classes()
