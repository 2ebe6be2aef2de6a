"""The wrapper that TFRT uses for a `Tensor` when it falls back to a TensorFlow kernel."""

import enum
from typing import Any, TextIO, final

from tfcore.dtypes import DTYPE_INFO, DataType, DTypeLike, as_dtype
from tfcore.errors import InvalidArgumentError
from tfcore.shape import ShapeLike, validate_shape
from tfcore.tensor import Tensor

__all__ = ["BaseKernelFallbackTensor", "KernelFallbackTensor", "TfrtDType"]


class TfrtDType(enum.Enum):
    """TFRT's element types. The enum values are TFRT's, and differ from TensorFlow's.

    >>> TfrtDType.from_dtype("float32"), TfrtDType.I1.to_dtype()
    (<TfrtDType.F32: 10>, <DataType.BOOL: 10>)
    """

    # Not an IntEnum: `as_dtype` would then interpret F32 (10) as DT_BOOL (10).
    INVALID = 0
    UI8, UI16, UI32, UI64 = 1, 2, 3, 4
    I1, I8, I16, I32, I64 = 5, 6, 7, 8, 9
    F32, F64 = 10, 11
    COMPLEX64, COMPLEX128 = 12, 13
    F16, BF16 = 14, 15
    STRING, RESOURCE, VARIANT = 16, 17, 18
    QUI8, QUI16, QI8, QI16, QI32 = 19, 20, 21, 22, 23
    UNSUPPORTED = 24

    @staticmethod
    def from_dtype(dtype: DTypeLike) -> TfrtDType:
        """Return the equivalent of a TensorFlow dtype, or `UNSUPPORTED` if it has none."""
        return _TO_TFRT.get(as_dtype(dtype), TfrtDType.UNSUPPORTED)

    def to_dtype(self) -> DataType:
        """Return the TensorFlow dtype. It is `INVALID` for `UNSUPPORTED`, and for `RESOURCE`."""
        return _FROM_TFRT.get(self, DataType.INVALID)


_TO_TFRT = {DataType.INVALID: TfrtDType.INVALID} | {
    dtype: TfrtDType[info.tfrt] for dtype, info in DTYPE_INFO.items() if info.tfrt
}
# TensorFlow converts DT_RESOURCE to RESOURCE, but does not convert it back.
_FROM_TFRT = {tfrt: dtype for dtype, tfrt in _TO_TFRT.items() if dtype is not DataType.RESOURCE}


class BaseKernelFallbackTensor:
    """An immutable wrapper that adds TFRT's metadata to a `Tensor`.

    >>> wrapper = BaseKernelFallbackTensor([[1, 2]], [1, 2], TfrtDType.I32)
    >>> wrapper.is_valid_type, wrapper.tensor.dtype.name
    (True, 'INT32')

    Args:
        tensor: A `Tensor`, which is not copied, or any value that `Tensor` converts.
        shape: The expected shape. Defaults to the tensor's shape.
        dtype: The expected `TfrtDType` or TensorFlow dtype. Defaults to the tensor's dtype.

    Raises:
        InvalidArgumentError: `shape` or `dtype` does not match the tensor.
    """

    def __init__(
        self, tensor: Any, shape: ShapeLike = None, dtype: TfrtDType | DTypeLike | None = None
    ) -> None:
        self._tensor = tensor if isinstance(tensor, Tensor) else Tensor(tensor)
        if shape is not None and (dims := validate_shape(shape)) != self.shape:
            raise InvalidArgumentError(
                f"shape must match the tensor's shape {list(self.shape)}, got {list(dims)}"
            )
        if dtype is not None:
            expected_dtype = dtype if isinstance(dtype, TfrtDType) else as_dtype(dtype)
            if expected_dtype not in (self.dtype, self._tensor.dtype):
                raise InvalidArgumentError(
                    f"dtype must match the tensor's dtype {self._tensor.dtype.proto_name} "
                    f"({self.dtype}), got {dtype!r}"
                )

    @property
    def tensor(self) -> Tensor:
        """The wrapped tensor, not a copy."""
        return self._tensor

    @property
    def shape(self) -> tuple[int, ...]:
        """The tensor's shape."""
        return self._tensor.shape

    @property
    def dtype(self) -> TfrtDType:
        """The TFRT dtype. `tensor.dtype` is the TensorFlow dtype."""
        return TfrtDType.from_dtype(self._tensor.dtype)

    @property
    def is_valid_type(self) -> bool:
        """Whether the tensor's dtype has a TFRT equivalent."""
        return self.dtype is not TfrtDType.UNSUPPORTED

    def print(self, *, file: TextIO | None = None) -> None:
        """Write the tensor's debug string, with no newline, to `file` or standard output."""
        print(self, end="", file=file)

    def __str__(self) -> str:
        return self._tensor.debug_string()

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self}>"


@final
class KernelFallbackTensor(BaseKernelFallbackTensor):
    """The tensor type that TFRT registers as `KernelFallback`.

    >>> fallback = KernelFallbackTensor.create(Tensor([1.5, 2.0]))
    >>> fallback.dtype.name, fallback.shape, str(fallback)
    ('F32', (2,), 'Tensor<type: float shape: [2] values: 1.5 2>')

    Args:
        tensor: A `Tensor`, which is not copied, or any value that `Tensor` converts.
        shape: The expected shape. Defaults to the tensor's shape.
        dtype: The expected `TfrtDType` or TensorFlow dtype. Defaults to the tensor's dtype.

    Raises:
        InvalidArgumentError: `shape` or `dtype` does not match the tensor.
    """

    @staticmethod
    def create(tensor: Any) -> KernelFallbackTensor:
        """Wrap a tensor, as the constructor does."""
        return KernelFallbackTensor(tensor)

    @staticmethod
    def name() -> str:
        """Return the name of this tensor type in TFRT."""
        return "KernelFallback"

    def __reduce__(self) -> tuple[object, ...]:
        return KernelFallbackTensor, (self.tensor,)
