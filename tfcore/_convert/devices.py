"""Copies tensors from an accelerator to host memory."""

from typing import Any

from tfcore.errors import InvalidArgumentError

__all__ = ["copy_to_host"]


def copy_to_host(value: Any) -> Any:
    """Return a host copy of a PyTorch tensor that is on another device, or else `value` itself.

    TensorFlow and JAX need no special case, because their `__array__` methods make this copy.
    """
    if not hasattr(type(value), "cpu") or hasattr(getattr(value, "dtype", 0), "as_datatype_enum"):
        return value
    try:
        return value.cpu()
    except NotImplementedError as error:  # The "meta" device has no data.
        raise InvalidArgumentError(f"cannot copy from device {value.device}: {error}") from error
