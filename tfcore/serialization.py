"""TensorFlow's tensor serialization functions, with the same names and identical output."""

import contextlib
from collections.abc import Sized
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from tfcore import protos
from tfcore._codec.tensor import (
    decode_tensor,
    measure_tensor,
    read_header,
    reshape_tensor,
    write_as_make_tensor_proto,
    write_tensor,
    write_tensor_into,
)
from tfcore._limits import MAX_BYTES
from tfcore._parse_tensor import parse_tensor
from tfcore.dtypes import DTYPE_INFO, DataType, DTypeLike
from tfcore.errors import DecodeError, InvalidArgumentError
from tfcore.protos._interop import check_message, is_message, serialize_if_message
from tfcore.shape import ShapeLike, validate_shape
from tfcore.tensor import RESULT_CLASSES, borrow_tensor

if TYPE_CHECKING:
    from tfcore.protos import TensorProto

__all__ = [
    "Layout",
    "TensorInfo",
    "make_ndarray",
    "make_tensor_proto",
    "parse_tensor",
    "peek_tensor",
    "serialize_tensor",
    "serialize_tensor_into",
    "serialized_tensor_size",
]

type Layout = Literal["content", "fields"] | None
_NUMPY_MAX_RANK = 64
_MIN_BULK_VALUE_COUNT = 2**10  # below this, serializing the entire message is faster
# Typed fields whose values are the elements themselves: neither widened nor complex pairs.
_DIRECT_FIELD_DTYPES = {
    (dtype.value, info.field): dtype.numpy_dtype
    for dtype, info in DTYPE_INFO.items()
    if info.bits >= 32 and info.kind != "complex"
}


class TensorInfo(NamedTuple):
    """The dtype and shape of a serialized tensor.

    >>> dtype, shape = peek_tensor(serialize_tensor([1.5, 2.5]))
    >>> dtype.name, shape
    ('FLOAT', (2,))

    Args:
        dtype: The element type.
        shape: The dimension sizes.
    """

    dtype: DataType
    shape: tuple[int, ...]


def serialize_tensor(value: Any, dtype: DTypeLike | None = None, *, layout: Layout = None) -> bytes:
    """Serialize a tensor to the same bytes as `tf.io.serialize_tensor`.

    >>> serialize_tensor([1, 2], "uint8")
    b'\\x08\\x04\\x12\\x04\\x12\\x02\\x08\\x02"\\x02\\x01\\x02'

    Args:
        value: Any value that `Tensor` accepts.
        dtype: The element type. By default it is inferred from `value`.
        layout: `"content"` stores the elements in `tensor_content`, and `"fields"` in their typed
            field. `None` follows TensorFlow.

    Returns:
        A serialized `TensorProto`.

    Raises:
        InvalidArgumentError: `Tensor` rejects `value`, `layout` is invalid, or the message would
            be 2 GiB or larger.
        TypeError: `value` has an unsupported type, or cannot be converted to `dtype`.
    """
    data = write_tensor(value, layout) if dtype is None else None
    return data or write_tensor(borrow_tensor(value, dtype), layout)


def serialize_tensor_into(
    buffer: Any, value: Any, dtype: DTypeLike | None = None, *, layout: Layout = None
) -> int:
    """Serialize a tensor into the start of a writable buffer.

    >>> serialize_tensor_into(bytearray(100), [1, 2], "uint8")
    12

    Args:
        buffer: A writable, contiguous bytes-like object.
        value: Any value that `Tensor` accepts.
        dtype: As in `serialize_tensor`.
        layout: As in `serialize_tensor`.

    Returns:
        The number of bytes written.

    Raises:
        InvalidArgumentError: `buffer` is too small, in which case it is unchanged; or as in
            `serialize_tensor`.
        TypeError: `buffer` is not writable, or as in `serialize_tensor`.
    """
    return write_tensor_into(buffer, borrow_tensor(value, dtype), layout)


def serialized_tensor_size(
    value: Any, dtype: DTypeLike | None = None, *, layout: Layout = None
) -> int:
    """Compute the size of a serialized tensor without serializing it.

    >>> serialized_tensor_size([1, 2], "uint8")
    12

    Args:
        value: Any value that `Tensor` accepts.
        dtype: As in `serialize_tensor`.
        layout: As in `serialize_tensor`.

    Returns:
        The length of the bytes that `serialize_tensor` would return.

    Raises:
        InvalidArgumentError: As in `serialize_tensor`.
        TypeError: As in `serialize_tensor`.
    """
    return measure_tensor(borrow_tensor(value, dtype), layout)


def peek_tensor(data: Any) -> TensorInfo:
    """Read the dtype and shape of a serialized tensor without decoding its values.

    >>> peek_tensor(serialize_tensor([["a", "b"]]))
    TensorInfo(dtype=<DataType.STRING: 7>, shape=(1, 2))

    Args:
        data: A serialized `TensorProto`, or a `TensorProto` message of any library.

    Returns:
        The dtype and the shape.

    Raises:
        DecodeError: The message, its dtype or its shape is malformed.
    """
    return TensorInfo(*read_header(serialize_if_message(data, "TensorProto")))


@overload
def make_tensor_proto(
    values: Any,
    dtype: DTypeLike | None = None,
    shape: ShapeLike = None,
    *,
    verify_shape: bool = False,
    into: None = None,
) -> TensorProto: ...
@overload
def make_tensor_proto[M](
    values: Any,
    dtype: DTypeLike | None = None,
    shape: ShapeLike = None,
    *,
    verify_shape: bool = False,
    into: M,
) -> M: ...
def make_tensor_proto(
    values: Any,
    dtype: DTypeLike | None = None,
    shape: ShapeLike = None,
    *,
    verify_shape: bool = False,
    into: Any = None,
) -> Any:
    """Build the same message as `tf.make_tensor_proto`.

    >>> message = make_tensor_proto(7, shape=[100, 28])
    >>> list(message.int_val), make_ndarray(message).shape
    ([7], (100, 28))

    Args:
        values: Any value that `Tensor` accepts.
        dtype: The element type. By default it is inferred as `tf.make_tensor_proto` infers it.
        shape: The shape of the result. `values` is reshaped to it, and a single value fills it.
        verify_shape: Whether to require that `values` already has `shape`.
        into: A `TensorProto` of any library to overwrite, instead of creating a message.

    Returns:
        `into`, or a new `tfcore.TensorProto`.

    Raises:
        InvalidArgumentError: `Tensor` rejects `values`, or they do not match `shape`.
        TypeError: `values` has an unsupported type, or `into` is not a `TensorProto`.
    """
    tensor = borrow_tensor(values, dtype, True)
    if shape is not None and (dims := validate_shape(shape)) != tensor.shape:
        if verify_shape:
            raise InvalidArgumentError(
                f"expected shape {list(dims)}, but the values have {list(tensor.shape)}"
            )
        tensor = reshape_tensor(tensor, dims)
    if into is None:
        return protos.TensorProto.FromString(write_as_make_tensor_proto(tensor))
    check_message(into, "TensorProto")
    into.ParseFromString(write_as_make_tensor_proto(tensor))
    return into


def make_ndarray(message_or_bytes: Any, *, max_bytes: int = MAX_BYTES) -> NDArray[Any]:
    """Convert a `TensorProto` to a NumPy array, like `tf.make_ndarray`.

    >>> make_ndarray(make_tensor_proto(["a", "b"]))
    array([b'a', b'b'], dtype=object)

    Args:
        message_or_bytes: A `TensorProto` message of any library, or its serialized bytes.
        max_bytes: The maximum memory for the decoded values.

    Returns:
        A new, writable array. Strings, handles and variants are returned in an object array.

    Raises:
        DecodeError: The message is malformed, or its values exceed `max_bytes`.
    """
    if not is_message(message := message_or_bytes):
        tensor = parse_tensor(message_or_bytes, copy=False, max_bytes=max_bytes)
        if type(message_or_bytes) is not bytes and tensor.dtype is DataType.VARIANT:
            # The array retains the variants' tensors, which must not view the caller's buffer.
            tensor = parse_tensor(message_or_bytes, max_bytes=max_bytes)
        return tensor.numpy()
    check_message(message, "TensorProto")
    if (content := _extract_bulk_content(message)) is not None:
        # Serializing large values is slow, so pass `content` to the decoder separately.
        header = type(message)(dtype=message.dtype, tensor_shape=message.tensor_shape)
        data = header.SerializeToString()
        with contextlib.suppress(DecodeError):  # a short typed field is valid: fall through
            tensor = decode_tensor(data, RESULT_CLASSES, False, max_bytes, None, content)
            if isinstance(content, np.ndarray) and tensor.ndim <= _NUMPY_MAX_RANK:  # already a copy
                return content.view(tensor.dtype.numpy_dtype).reshape(tensor.shape)
            return tensor.numpy()
    return parse_tensor(message, max_bytes=max_bytes).numpy()


def _extract_bulk_content(message: Any) -> Any:
    """Return the values in `tensor_content` layout, if `message` has one large value field."""
    fields = message.ListFields() if hasattr(message, "ListFields") else []
    if (
        len(fields) != 3
        or not isinstance(values := fields[2][1], Sized)
        or len(values) < _MIN_BULK_VALUE_COUNT
    ):
        return None
    first, second, field = (descriptor.name for descriptor, _ in fields)
    if (first, second) != ("dtype", "tensor_shape"):
        return None
    if field == "tensor_content":
        return values
    # Only recent protobuf releases implement `__array__` on repeated numeric fields.
    if (message.dtype, field) in _DIRECT_FIELD_DTYPES and hasattr(values, "__array__"):
        return np.array(values, _DIRECT_FIELD_DTYPES[message.dtype, field]).view(np.uint8)
    return None
