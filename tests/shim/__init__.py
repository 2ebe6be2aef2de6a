"""TensorFlow's C++ codecs, called from Python. Importing this needs no TensorFlow; calling does.

    shim.encode_string_list([b"a", b"bc"])                  # TensorFlow's bytes
    shim.decode_string_list(b"\\x05", 1)                     # raises RejectedError
    shim.encode_string_list.prepare(items).time(100)        # seconds for 100 calls, timed in C++
    shim.run_in_child(shim.parse_handle, data)               # raises AbortedError if it aborts

A handle argument is any object with `Handle`'s attributes, such as a `tfcore.ResourceHandle`.
"""

import functools
from typing import NamedTuple

from tests.shim.fork import AbortedError, run_in_child
from tests.shim.library import Call, RejectedError

__all__ = ["AbortedError", "Call", "Handle", "RejectedError", "run_in_child"]


class Handle(NamedTuple):
    """A handle's fields in the order of `ResourceHandle`'s arguments. `None` is an unknown size."""

    device: str = ""
    container: str = ""
    name: str = ""
    hash_code: int = 0
    maybe_type_name: str = ""
    dtypes_and_shapes: tuple = ()  # of (dtype number, tuple of sizes or None for unknown rank)


def _encode_handles(*handles):
    for handle in handles:
        yield from (getattr(handle, field) for field in Handle._fields[:-1])
        yield len(handle.dtypes_and_shapes)
        for dtype, shape in handle.dtypes_and_shapes:
            dims = getattr(shape, "dims", shape)
            yield from (dtype, -1 if dims is None else len(dims))
            yield from (-1 if size is None else size for size in dims or ())


def _read_handles(words):
    words = iter(words)

    def read_text():
        return next(words).decode()

    def read_integer():
        return int(next(words))

    def read_shape():
        rank = read_integer()
        sizes = [read_integer() for _ in range(rank)]
        return None if rank < 0 else tuple(None if size < 0 else size for size in sizes)

    handles = []
    for device in words:
        fields = device.decode(), read_text(), read_text(), read_integer(), read_text()
        handles.append(
            Handle(*fields, tuple((read_integer(), read_shape()) for _ in range(read_integer())))
        )
    return handles


def _get_single_word(words):
    (word,) = words
    return word


def _decode_text(words):
    return _get_single_word(words).decode(errors="surrogateescape")


def _define_operation(read):
    """Convert a function that returns an operation's arguments into one that runs it."""

    def decorate(arguments):
        def prepare(*args, **kwargs):
            return Call(arguments.__name__, arguments(*args, **kwargs), read)

        @functools.wraps(arguments)
        def run(*args, **kwargs):
            return prepare(*args, **kwargs)()

        run.prepare = prepare
        return run

    return decorate


@_define_operation(_get_single_word)
def encode_string_list(items):
    """`port::EncodeStringList`, to bytes."""
    return items


@_define_operation(list)
def decode_string_list(data, count):
    """`port::DecodeStringList`, to a list of bytes."""
    return data, count


@_define_operation(list)
def view_string_list(data, count):
    """`StringListDecoder::ReadSizes`, then `Data` for each string, which copies nothing."""
    return data, count


@_define_operation(_get_single_word)
def encode_handle_list(handles):
    """`EncodeResourceHandleList`, which adds the shapes of all earlier handles to each one."""
    return _encode_handles(*handles)


@_define_operation(_read_handles)
def decode_handle_list(data, count):
    """Decode `count` handles from `data` with `DecodeResourceHandleList`."""
    return data, count


@_define_operation(_get_single_word)
def serialize_handle(handle):
    """`ResourceHandle::SerializeAsString`."""
    return _encode_handles(handle)


@_define_operation(lambda words: _get_single_word(_read_handles(words)))
def parse_handle(data):
    """`ResourceHandle::ParseFromString`, to a `Handle`."""
    return (data,)


@_define_operation(_decode_text)
def handle_debug_string(handle):
    """`ResourceHandle::DebugString`."""
    return _encode_handles(handle)


@_define_operation(_get_single_word)
def reencode_tensor(data, layout):
    """`Tensor::FromProto`, then `AsProtoTensorContent` ("content") or `AsProtoField` ("fields")."""
    return data, {"content": 1, "fields": 0}[layout]


@_define_operation(_decode_text)
def tensor_debug_string(data, max_values=3):
    """`Tensor::DebugString` of a serialized tensor."""
    return data, max_values


@_define_operation(list)
def find_kernels(queries):
    """`FindKernelDef` for each (device type, serialized NodeDef), to serialized KernelDefs."""
    return [word for query in queries for word in query]


@_define_operation(lambda words: [word.decode() for word in words])
def look_up_resources(container, names):
    """`ResourceMgr::Lookup` of each name in a manager that contains them all; returns the names."""
    return container, *names
