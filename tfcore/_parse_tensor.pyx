"""`parse_tensor`, compiled because a Python function would add a third to a small tensor's time."""

from tfcore._codec.tensor cimport ResultClasses, decode_tensor

from tfcore._limits import MAX_BYTES
from tfcore.protos._interop import serialize_if_message
from tfcore.tensor import RESULT_CLASSES

cdef ResultClasses classes = RESULT_CLASSES


def parse_tensor(data, out_type=None, *, copy=None, max_bytes=MAX_BYTES):
    """Decode a `TensorProto`, like `tf.io.parse_tensor`.

    >>> parse_tensor(bytes.fromhex("0803 120412020802 3a020506"), "int32").numpy()
    array([5, 6], dtype=int32)

    Args:
        data: A serialized `TensorProto`, or such a message of any library.
        out_type: The expected dtype. By default any dtype is accepted.
        copy: `None` views `data` if it is immutable and copies it otherwise. `False` views it
            whenever the layout allows. `True` always copies.
        max_bytes: The maximum memory for the decoded values.

    Returns:
        A `Tensor`.

    Raises:
        DecodeError: `data` is malformed, its dtype is not `out_type`, or its values exceed
            `max_bytes`.
    """
    if type(data) is not bytes:
        data = serialize_if_message(data, "TensorProto")
    return decode_tensor(data, classes, copy, max_bytes, out_type)


parse_tensor.__module__ = "tfcore.serialization"  # the public module that stored pickles refer to
