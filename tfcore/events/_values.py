"""Converts stored histograms, images, audio, text and hyperparameters to Python values.

Histograms, images and audio each have two encodings: a dedicated message (PyTorch, TensorFlow 1)
and a tensor (TensorFlow 2).
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfcore import protos
from tfcore._codec.events import decode_histogram
from tfcore.dtypes import DTYPE_INFO, DataType
from tfcore.errors import DecodeError
from tfcore.serialization import parse_tensor
from tfcore.tensor import Tensor

__all__ = ["Summary", "decode_message_value", "decode_tensor_value"]

_MAX_BYTES_PER_ELEMENT = 64  # Approximate, after conversion to a Python object.


class Summary(NamedTuple):
    """One logged value, as yielded by `read_summaries`.

    >>> Summary("train", "loss", 7, 1.7e9, "scalar", 0.5).value
    0.5

    Args:
        run: The name of the run.
        tag: The name under which the value was logged.
        step: The training step.
        wall_time: Seconds since the Unix epoch.
        kind: `"scalar"`, `"histogram"`, `"image"`, `"audio"`, `"text"`, `"hparams"` or `"tensor"`.
        value: For those kinds respectively: a `float`; a float64 array `[k, 3]` of left edges,
            right edges and counts; a list of encoded images; a list of encoded clips; a `str` or
            an object array of them; a dict; a `Tensor`.
    """

    run: str
    tag: str
    step: int
    wall_time: float
    kind: str
    value: Any


def decode_tensor_value(kind: str, data: bytes, max_bytes: int) -> tuple[str, Any]:
    """Return the kind and the value of a serialized TensorProto.

    The kind becomes `"tensor"` if the dtype or the shape is invalid for `kind`.
    """
    tensor = parse_tensor(data, max_bytes=max_bytes)
    shape = tensor.shape
    # A small TensorProto can declare a huge shape, because its last value is repeated to fill it.
    if kind != "tensor" and (count := math.prod(shape)) * _MAX_BYTES_PER_ELEMENT > max_bytes:
        raise DecodeError(f"converting {count} elements would exceed max_bytes={max_bytes}")
    if tensor.dtype is not DataType.STRING:
        if kind == "histogram" and shape[1:] == (3,) and DTYPE_INFO[tensor.dtype].kind == "float":
            return kind, np.array(tensor, np.float64)
    elif kind == "image" and len(shape) == 1 and shape[0] >= 2:
        return kind, tensor.strings.tolist()[2:]  # The first two are the width and the height.
    elif kind == "audio" and shape[1:] == (2,):
        return kind, tensor.strings.tolist()[::2]  # Each row is a clip and its label.
    elif kind == "text" and (text := _try_decode_text(tensor)) is not None:
        return kind, text
    return "tensor", tensor


def decode_message_value(kind: str, data: bytes) -> Any:
    """Return the value in the dedicated message of `kind`, or None if it has no value to report."""
    if kind == "histogram":
        return decode_histogram(data)
    from tfcore.protos._parsing import parse_binary  # Deferred: imports protobuf.

    if kind == "image":
        return [parse_binary(protos.Summary.Image, data).encoded_image_string]
    if kind == "audio":
        return [parse_binary(protos.Summary.Audio, data).encoded_audio_string]
    plugin_data = parse_binary(protos.HParamsPluginData, data)
    if not plugin_data.HasField("session_start_info"):
        return None  # `experiment` (the dashboard's configuration) or `session_end_info`.
    return _convert_value_map(plugin_data.session_start_info.hparams)


def _try_decode_text(tensor: Tensor) -> str | NDArray[np.object_] | None:
    try:
        strings = [string.decode() for string in tensor.strings]
        return np.array(strings, object).reshape(tensor.shape) if tensor.shape else strings[0]
    except ValueError:  # Invalid UTF-8, or a shape that NumPy does not support.
        return None


def _convert_value_map(values: Any) -> dict[str, Any]:
    return {name: _convert_value(values[name]) for name in sorted(values)}


def _convert_value(value: Any) -> Any:
    """Convert a `google.protobuf.Value` to the equivalent JSON-compatible Python value."""
    match value.WhichOneof("kind"):
        case None | "null_value":
            return None
        case "struct_value":
            return _convert_value_map(value.struct_value.fields)
        case "list_value":
            return list(map(_convert_value, value.list_value.values))
        case field:
            return getattr(value, field)
