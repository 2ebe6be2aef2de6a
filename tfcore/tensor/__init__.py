"""The immutable `Tensor` class, and `Variant`, the element type that contains other tensors."""

import math
from collections.abc import Iterable, Iterator
from pickle import PickleBuffer
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike as NumPyDTypeLike
from numpy.typing import NDArray

from tfcore._codec.tensor import (
    ResultClasses,
    TensorCore,
    VariantCore,
    borrow_array,
    borrow_flat,
    borrow_values,
    decode_tensor,
    export_tensor,
    make_owned_tensor,
    make_variant,
)
from tfcore._convert.to_tensor import convert_to_tensor
from tfcore._limits import MAX_BYTES
from tfcore.dtypes import DTYPE_INFO, DataType, DTypeLike, as_dtype
from tfcore.errors import InvalidArgumentError
from tfcore.protos._interop import is_message, serialize_if_message
from tfcore.tensor import _format
from tfcore.tensor._variants import decode_variant_value

__all__ = ["Tensor", "Variant"]

_CPU_DEVICE = (1, 0)  # DLPack's (device_type, device_id)


class Tensor(TensorCore):
    """An immutable tensor. Tensors are equal if their dtypes, shapes and bits are equal.

    `len`, iteration and indexing follow NumPy. Indexing returns a `Tensor` that owns a copy of the
    selected elements.

    >>> tensor = Tensor([[1, 2], [3, 4]], "uint8")
    >>> tensor.dtype, tensor.shape, tensor.tolist()
    (<DataType.UINT8: 4>, (2, 2), [[1, 2], [3, 4]])
    >>> len(tensor), tensor[:, 0]
    (2, Tensor<type: uint8 shape: [2] values: 1 3>)

    Args:
        value: A Python scalar or nested lists, an array or CPU tensor of any library, a column or
            table, or a `TensorProto` message.
        dtype: The element type. By default it is inferred from `value`.
        copy: `None` views `value` if it is immutable and copies it otherwise. `False` views it
            whenever its layout and owner allow. `True` always copies.

    Raises:
        InvalidArgumentError: `value` has ragged lists, a null, or an element that is out of range
            for `dtype`; or the inferred dtype would change an integer.
        TypeError: `value` has an unsupported type, or cannot be converted to `dtype`.
    """

    __slots__ = ()

    def __new__(
        cls, value: Any, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> Tensor:
        """Initialize in `__new__`, so that calling `__init__` again cannot mutate the tensor."""
        return make_owned_tensor(cls, borrow_tensor(value, dtype), copy)

    @property
    def ndim(self) -> int:
        """The number of dimensions.

        >>> Tensor([[1, 2]]).ndim
        2
        """
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        """The size in bytes of the numeric or string data; 0 for handles and variants.

        >>> Tensor([1, 2]).nbytes, Tensor(["ab", "c"]).nbytes
        (8, 3)
        """
        if self.dtype is DataType.STRING:
            return len(self.strings.data)
        return self.size * math.ceil(DTYPE_INFO[self.dtype].bits / 8)

    def tolist(self) -> Any:
        """Return the elements as nested lists of Python values, or as one value for a scalar.

        >>> Tensor([["a"], ["b"]]).tolist()
        [[b'a'], [b'b']]

        Raises:
            InvalidArgumentError: The rank exceeds NumPy's maximum of 64.
        """
        return self.__array__().tolist()

    def item(self) -> Any:
        """Return the only element as a Python value.

        >>> Tensor([[1.5]]).item()
        1.5

        Raises:
            InvalidArgumentError: `size` is not 1.
        """
        if self.size != 1:
            raise InvalidArgumentError(
                f"expected a tensor with 1 element, got shape {list(self.shape)}"
            )
        elements = self._get_elements()
        return elements.item() if DTYPE_INFO[self.dtype].bits else elements[0]

    def summarize(self, max_entries: int = 3) -> str:
        """Format the first elements as TensorFlow's `SummarizeValue` does.

        >>> Tensor([1, 2, 3, 4]).summarize(2)
        '1 2...'

        Args:
            max_entries: The maximum number of elements to include; negative for all.

        Returns:
            The elements in row-major order, followed by `...` if any are omitted.
        """
        return _format.format_values(self.dtype, self.shape, self._get_elements(), max_entries)

    def debug_string(self, max_entries: int = 3) -> str:
        """Format the tensor as TensorFlow's `DebugString` does.

        >>> Tensor([1.5, 2, 3, 4]).debug_string()
        'Tensor<type: float shape: [4] values: 1.5 2 3...>'

        Args:
            max_entries: The maximum number of elements to include; negative for all.

        Returns:
            The dtype, the shape and the first elements.
        """
        return _format.format_debug_string(
            self.dtype, self.shape, self._get_elements(), max_entries
        )

    def __repr__(self) -> str:
        text = self.debug_string()
        return text if len(text) <= 300 else f"{text[:296]}...>"

    def __bool__(self) -> bool:
        """Return the truth value of the only element. As in NumPy, any other size is an error."""
        if self.size != 1:
            raise InvalidArgumentError(
                f"the truth value of a tensor with {self.size} elements is ambiguous"
            )
        return bool(self._get_elements()[0])

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("expected a tensor of rank 1 or higher, got a scalar")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self._get_row, range(len(self)))

    def __getitem__(self, key: Any) -> Tensor:
        if isinstance(key, (int, np.integer)) and not isinstance(key, bool) and self.shape:
            if not -len(self) <= (index := int(key)) < len(self):
                raise IndexError(f"index {index} is out of bounds for axis 0 with size {len(self)}")
            return self._get_row(index % len(self))
        array = self.__array__()
        array = np.asarray(array[key], array.dtype)  # 0-d if `key` selects a single element
        return self._copy_elements(array.shape, array.ravel())

    def _get_row(self, index: int) -> Tensor:
        """Return `self[index]` in time proportional to the row's size, for any dtype."""
        size = self.size // len(self)
        return self._copy_elements(
            self.shape[1:], self._get_elements()[index * size : (index + 1) * size]
        )

    def _copy_elements(self, shape: tuple[int, ...], elements: Any) -> Tensor:
        return make_owned_tensor(Tensor, borrow_values(self.dtype, shape, elements), True)

    def __array__(
        self, dtype: NumPyDTypeLike | None = None, copy: bool | None = None
    ) -> NDArray[Any]:
        """Return a read-only view of numeric data, or a new object array for other dtypes."""
        is_numeric = DTYPE_INFO[self.dtype].bits > 0
        needs_cast = dtype is not None and np.dtype(dtype) != self.dtype.numpy_dtype
        if copy is False and (needs_cast or not is_numeric):
            raise InvalidArgumentError(
                f"copy=False, but converting a {self.dtype} tensor to an array of "
                f"{np.dtype(object if dtype is None else dtype)} requires a copy"
            )
        array = (
            self._view_as_array(self.shape)
            if is_numeric and (needs_cast or not copy)
            else self.numpy()
        )
        return array.astype(dtype) if needs_cast else array

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Export an aligned copy by default, since a consumer may ignore the read-only flag.

        `copy=False` exports the tensor's own memory, and raises `BufferError` if it is not 64-byte
        aligned. A non-CPU `dl_device` or any `stream` also raises `BufferError`.
        """
        if stream is not None:
            raise BufferError(f"stream must be None for a CPU tensor, got {stream!r}")
        if dl_device is not None and tuple(dl_device) != _CPU_DEVICE:
            raise BufferError(f"dl_device must be the CPU, {_CPU_DEVICE}, got {dl_device}")
        return export_tensor(self, max_version is not None and max_version[0] >= 1, copy is False)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CPU_DEVICE

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Tensor):
            return NotImplemented
        if self.dtype is not other.dtype or self.shape != other.shape:
            return False
        info, left, right = DTYPE_INFO[self.dtype], self._get_elements(), other._get_elements()
        if not info.bits:
            return bool(left == right)
        if info.kind in ("float", "complex"):
            left, right = left.view(np.uint8), right.view(np.uint8)
        return bool((left == right).all())

    __hash__ = None  # type: ignore[assignment]

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        values = self._get_elements()
        if DTYPE_INFO[self.dtype].bits:
            data = values.view(np.uint8).data
            values = PickleBuffer(data) if int(protocol) >= 5 else data.tobytes()
        return type(self)._restore, (int(self.dtype), self.shape, values)

    @classmethod
    def _restore(cls, number: int, shape: tuple[int, ...], values: Any) -> Tensor:
        # Stored pickles refer to this method.
        dtype = DataType(number)
        if DTYPE_INFO[dtype].bits:
            values = np.frombuffer(memoryview(values), dtype.numpy_dtype)
        return make_owned_tensor(cls, borrow_values(dtype, shape, values), None)


class Variant(VariantCore):
    """An immutable element of a variant tensor: a serialized object, such as a TensorList.

    >>> variant = Variant("Pair", b"v1", [[1, 2], 0.5])
    >>> variant.tensors[0], Tensor([variant]).dtype
    (Tensor<type: int32 shape: [2] values: 1 2>, <DataType.VARIANT: 21>)

    Args:
        type_name: The name under which TensorFlow registers the object's type.
        metadata: Bytes whose format depends on `type_name`.
        tensors: The object's tensors, each in any form that `Tensor` accepts.

    Raises:
        TypeError: `metadata` is not bytes-like, or an item of `tensors` has an unsupported type.
        InvalidArgumentError: An item of `tensors` cannot be converted to a `Tensor`.
    """

    __slots__ = ()

    def __new__(cls, type_name: str, metadata: Any = b"", tensors: Iterable[Any] = ()) -> Variant:
        """Initialize in `__new__`, so that calling `__init__` again cannot mutate the variant."""
        if isinstance(tensors, (str, bytes, Tensor)):
            raise TypeError(
                f"tensors must be a collection of tensors, got {type(tensors).__name__}"
            )
        converted = tuple(item if isinstance(item, Tensor) else Tensor(item) for item in tensors)
        return make_variant(cls, type_name, metadata, converted)

    def value(self) -> Any:
        """Decode a variant of one of TensorFlow's built-in types.

        >>> Variant("RaggedTensorVariant", b"", [[0, 2, 3], [7, 8, 9]]).value().tolist()
        [[7, 8], [9]]

        Returns:
            For a TensorList, a list of tensors with `None` for each unset element. For a ragged
            tensor, a `Ragged`, or only its values if it has no ragged dimension. For an Optional,
            a tuple of tensors or `None`. For a wrapped tensor, that `Tensor`.

        Raises:
            InvalidArgumentError: `type_name` is not one of these types.
            DecodeError: `metadata` and `tensors` are inconsistent.
        """
        return decode_variant_value(self)

    def debug_string(self) -> str:
        """Return the type name and the number of tensors, without their values.

        >>> Variant("Pair", b"", [1, 2]).debug_string()
        'Variant<type: Pair tensors: 2>'
        """
        return f"Variant<type: {self.type_name} tensors: {len(self.tensors)}>"

    def __repr__(self) -> str:
        descriptions = [
            f"{tensor.dtype.proto_name}{list(tensor.shape)}" for tensor in self.tensors[:5]
        ]
        tensors = ", ".join(descriptions + ["..."] * (len(self.tensors) > 5))
        return f"<Variant {self.type_name!r}: {len(self.metadata)} bytes of metadata, [{tensors}]>"

    def _get_fields(self) -> tuple[str, bytes, tuple[Tensor, ...]]:
        return self.type_name, self.metadata, self.tensors

    def __eq__(self, other: object) -> bool:
        return (
            self._get_fields() == other._get_fields()
            if isinstance(other, Variant)
            else NotImplemented
        )

    __hash__ = None  # type: ignore[assignment]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._get_fields()


RESULT_CLASSES = ResultClasses(Tensor, Variant)  # the classes that decoders instantiate


def borrow_tensor(value: Any, dtype: DTypeLike | None = None, promote: bool = False) -> TensorCore:
    """Convert `value` to a temporary tensor, which shares its memory where possible."""
    tensor = borrow_flat(value) if dtype is None else borrow_array(value)
    if tensor is None and is_message(value):
        data = serialize_if_message(value, "TensorProto")
        value = tensor = decode_tensor(data, RESULT_CLASSES, None, MAX_BYTES)
    requested_dtype = None if dtype is None else as_dtype(dtype)
    if tensor is not None and (requested_dtype is None or requested_dtype is tensor.dtype):
        return tensor
    return convert_to_tensor(value, requested_dtype, promote)


def borrow_promoted(value: Any) -> TensorCore:
    """Borrow `value` with the dtype that `tf.make_tensor_proto` infers for it."""
    return borrow_tensor(value, None, True)
