"""Reference-counted handles to tensors, which may be concrete or symbolic."""

import abc
import enum
import threading
from typing import Any, Self

from tfcore.dtypes import DataType, DTypeLike, as_dtype
from tfcore.errors import InvalidArgumentError
from tfcore.runtime._arguments import validate_integer, validate_string
from tfcore.runtime.device import Device
from tfcore.runtime.device_name import DeviceName, DeviceNameLike
from tfcore.shape import PartialTensorShape, ShapeLike
from tfcore.tensor import Tensor

__all__ = ["AbstractTensorHandle", "EagerTensorHandle", "GraphTensorHandle", "TensorHandleKind"]

_HOST_DEVICE_NAME = "/job:localhost/replica:0/task:0/device:CPU:0"


class TensorHandleKind(enum.IntEnum):
    """The implementation of a tensor handle. The enum values are TensorFlow's.

    >>> GraphTensorHandle("float32").kind
    <TensorHandleKind.GRAPH: 0>
    """

    GRAPH = 0
    MLIR = 1
    EAGER = 2
    TFRT = 3
    CUSTOM_DEVICE = 4


class AbstractTensorHandle(abc.ABC):
    """The base class of tensor handles. Subclasses define `dtype` and `shape`.

    A new handle has a reference count of 1. A `with` block owns one reference and calls `unref` on
    exit; use `with handle.ref():` for a handle that has another owner. When the count reaches 0,
    `on_release` is called, and any further use raises `InvalidArgumentError`.

    >>> with GraphTensorHandle("float32", [2, None]) as handle:
    ...     print(handle)
    TensorHandle(shape=[2,?], dtype=DT_FLOAT)
    >>> handle.released
    True

    Args:
        kind: The handle's kind.

    Raises:
        InvalidArgumentError: `kind` is not a `TensorHandleKind` value.
    """

    def __init__(self, kind: TensorHandleKind | int) -> None:
        self.__kind = TensorHandleKind(validate_integer(kind, "kind", range(len(TensorHandleKind))))
        self.__ref_count = 1
        self.__lock = threading.Lock()

    @property
    @abc.abstractmethod
    def dtype(self) -> DataType:
        """The tensor's dtype."""

    @property
    @abc.abstractmethod
    def shape(self) -> PartialTensorShape:
        """The tensor's shape, which may be partially known."""

    @property
    def kind(self) -> TensorHandleKind:
        """The kind, which is fixed at construction."""
        return self.__kind

    @property
    def ref_count(self) -> int:
        """The reference count, which is 0 after release."""
        return self.__ref_count

    @property
    def released(self) -> bool:
        """Whether the reference count has reached 0."""
        return self.__ref_count == 0

    def ref_count_is_one(self) -> bool:
        """Return whether the caller is the only owner."""
        return self.__ref_count == 1

    def ref(self) -> Self:
        """Increment the reference count, and return the handle."""
        with self.__lock:
            self.check_alive()
            self.__ref_count += 1
        return self

    def unref(self) -> bool:
        """Decrement the reference count, and return whether it reached 0."""
        with self.__lock:
            self.check_alive()
            self.__ref_count -= 1
            is_last_reference = self.__ref_count == 0
        if is_last_reference:
            self.on_release()
        return is_last_reference

    def check_alive(self) -> None:
        """Raise `InvalidArgumentError` if the handle has been released."""
        if self.__ref_count == 0:
            raise InvalidArgumentError(f"this {type(self).__name__} has been released")

    def on_release(self) -> None:  # noqa: B027
        """Free the handle's resources. Subclasses override this; the last `unref` calls it once."""

    def debug_string(self) -> str:
        """Format the shape and the dtype. `str` calls this, and subclasses may override it."""
        self.check_alive()
        try:
            shape = str(PartialTensorShape(self.shape))
        except Exception:  # A subclass's `shape` may raise anything, and formatting must not.
            shape = "<error computing shape>"
        return f"TensorHandle(shape={shape}, dtype={as_dtype(self.dtype).proto_name})"

    def __enter__(self) -> Self:
        self.check_alive()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.unref()

    def __str__(self) -> str:
        return repr(self) if self.released else self.debug_string()

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {'released' if self.released else self.debug_string()}>"


class EagerTensorHandle(AbstractTensorHandle):
    """A handle to a concrete `Tensor` on a device.

    Copying or unpickling creates a new handle with a reference count of 1.

    >>> with EagerTensorHandle([[1, 2]], "cpu:0") as handle:
    ...     handle.device, handle.tensor.numpy().tolist()
    ('/device:CPU:0', [[1, 2]])

    Args:
        tensor: A `Tensor`, which is not copied, or any value that `Tensor` converts.
        device: A `Device`, or any value that `DeviceName.coerce` accepts.

    Raises:
        InvalidArgumentError: `device` is closed, or is not a valid device name.
    """

    def __init__(self, tensor: Any, device: Device | DeviceNameLike = _HOST_DEVICE_NAME) -> None:
        super().__init__(TensorHandleKind.EAGER)
        if isinstance(device, Device):
            device._check_open()
            device = device.parsed_name
        self._device = DeviceName.coerce(device)
        self._tensor: Tensor | None = tensor if isinstance(tensor, Tensor) else Tensor(tensor)

    @property
    def tensor(self) -> Tensor:
        """The tensor, which stays valid after the handle is released."""
        tensor = self._tensor
        self.check_alive()
        assert tensor is not None  # `on_release` clears it only after the count reaches 0.
        return tensor

    @property
    def device(self) -> str:
        """The canonical name of the device."""
        self.check_alive()
        return str(self._device)

    @property
    def dtype(self) -> DataType:
        """The tensor's dtype."""
        return self.tensor.dtype

    @property
    def shape(self) -> PartialTensorShape:
        """The tensor's shape, which is fully defined."""
        return PartialTensorShape(self.tensor.shape)

    def on_release(self) -> None:
        """Release the reference to the tensor."""
        self._tensor = None

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.tensor, self._device)


class GraphTensorHandle(AbstractTensorHandle):
    """A handle to a symbolic tensor in a graph.

    Copying or unpickling creates a new handle with a reference count of 1.

    >>> with GraphTensorHandle("int64", [None, 3], "ids:0") as handle:
    ...     handle.name, handle.shape.dims
    ('ids:0', (None, 3))

    Args:
        dtype: The tensor's dtype.
        shape: The tensor's partial shape. `None` means that the rank is unknown.
        name: The name of the node output, such as `"add:0"`.

    Raises:
        InvalidArgumentError: `dtype` or `shape` is invalid.
    """

    def __init__(self, dtype: DTypeLike, shape: ShapeLike = None, name: str = "") -> None:
        super().__init__(TensorHandleKind.GRAPH)
        self._dtype = as_dtype(dtype)
        self._shape = PartialTensorShape(shape)
        self._name = validate_string(name, "name")

    @property
    def name(self) -> str:
        """The name of the node output that this handle refers to."""
        self.check_alive()
        return self._name

    @property
    def dtype(self) -> DataType:
        """The tensor's dtype."""
        self.check_alive()
        return self._dtype

    @property
    def shape(self) -> PartialTensorShape:
        """The tensor's shape, which may be partially known."""
        self.check_alive()
        return self._shape

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (int(self.dtype), self.shape.dims, self.name)
