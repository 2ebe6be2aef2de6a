"""Converts Predict requests and responses to and from Python values.

This module is compiled because a small message takes under a microsecond, which Python's call,
loop and named tuple overhead would dominate.
"""

from tfcore._codec.predict cimport PredictWriter, read_predict
from tfcore._codec.tensor cimport AS_MADE, Layout, ResultClasses, TensorCore, as_layout, borrow_flat
from tfcore._codec.wire cimport encode_text

from collections.abc import Mapping

from tfcore._limits import MAX_BYTES
from tfcore.protos._interop import serialize_if_message
from tfcore.errors import InvalidArgumentError, add_context
from tfcore.saved_model import Signature
from tfcore.serving._types import ModelSpec, PredictRequest, PredictResponse
from tfcore.tensor import RESULT_CLASSES, borrow_promoted

include "_signature_validation.pxi"

cdef ResultClasses classes = RESULT_CLASSES
# Bypasses a named tuple's Python constructor, which takes as long as decoding a tensor.
cdef object new_tuple = tuple.__new__


def encode_predict_request(
    model,
    inputs,
    *,
    signature=None,
    version=None,
    version_label=None,
    output_filter=(),
    layout=None,
):
    """Encode a Predict request.

    >>> request = decode_predict_request(encode_predict_request("m", {"x": [1.5]}, version=2))
    >>> request.model_spec.version, request.inputs
    (2, {'x': Tensor<type: float shape: [1] values: 1.5>})

    Args:
        model: The name of the model.
        inputs: Maps each input name to any value that `Tensor` accepts.
        signature: A signature name, or a `Signature`, which validates the names and shapes of
            `inputs` and casts them to its dtypes.
        version: The model version. By default the server chooses.
        version_label: A version label, as an alternative to `version`.
        output_filter: The names of the outputs to return. By default all are returned.
        layout: `"content"`, `"fields"`, or a mapping from input names to these. `None` follows
            `tf.make_tensor_proto`.

    Returns:
        A serialized `PredictRequest`.

    Raises:
        InvalidArgumentError: `Tensor` rejects an input, `inputs` does not match `signature`, both
            `version` and `version_label` are set, or the message would be 2 GiB or larger.
        TypeError: An argument or an input has an unsupported type.
    """
    if isinstance(output_filter, (str, bytes)):
        raise TypeError(f"output_filter must be a collection of names, got {output_filter!r}")
    if signature is not None and isinstance(signature, Signature):
        inputs = validate_inputs(signature, inputs)
        signature, output_filter = signature.name, validate_output_filter(signature, output_filter)
    spec = model, version, signature, version_label
    return make_predict_writer(inputs, layout, "input").finish(True, spec, output_filter)


def encode_predict_response(outputs, *, model_spec=None, layout=None):
    """Encode a Predict response.

    >>> encode_predict_response({"y": 7}).hex()
    '0a0c0a01791207080312003a0107'

    Args:
        outputs: Maps each output name to any value that `Tensor` accepts.
        model_spec: The `ModelSpec` of the model that computed `outputs`.
        layout: As in `encode_predict_request`.

    Returns:
        A serialized `PredictResponse`.

    Raises:
        InvalidArgumentError: `Tensor` rejects an output, or the message would be 2 GiB or larger.
        TypeError: An argument or an output has an unsupported type.
    """
    if model_spec is not None and not (isinstance(model_spec, tuple) and len(model_spec) == 4):
        raise TypeError(f"model_spec must be a ModelSpec, got {type(model_spec).__name__}")
    return make_predict_writer(outputs, layout, "output").finish(False, <tuple>model_spec, ())


cdef PredictWriter make_predict_writer(object values, object layout, str role):
    """Convert each item of `values` to a tensor, and add it to a new writer."""
    cdef PredictWriter writer = PredictWriter.__new__(PredictWriter)
    cdef bint has_layout_mapping = layout is not None and type(layout) is not str and isinstance(
        layout, Mapping
    )
    cdef Layout tensor_layout = AS_MADE if has_layout_mapping else as_layout(layout, AS_MADE)
    cdef TensorCore tensor
    if type(values) is not dict and not hasattr(values, "items"):
        raise TypeError(f"{role}s must map names to values, got {type(values).__name__}")
    if has_layout_mapping:
        for name in layout:
            if name not in values:
                raise InvalidArgumentError(f"layout has the key {name!r}, which is not an {role}")
    for name, value in values.items():
        key = encode_text(name, "tensor name")
        try:
            tensor = borrow_flat(value)
            if tensor is None:
                tensor = borrow_promoted(value)
            if has_layout_mapping:
                tensor_layout = as_layout(layout.get(name), AS_MADE)
            writer.add(key, tensor, tensor_layout)
        except (InvalidArgumentError, TypeError) as error:
            raise add_context(error, f"{role} {name!r}") from None
    return writer


def decode_predict_request(data, *, copy=None, max_bytes=MAX_BYTES):
    """Decode a Predict request.

    >>> decode_predict_request(encode_predict_request("m", {"x": [1, 2]})).inputs["x"].numpy()
    array([1, 2], dtype=int32)

    Args:
        data: A serialized `PredictRequest`, or such a message of any library.
        copy: As in `parse_tensor`. With `None`, a tensor is also copied if it is under half of a
            message larger than 64 KiB, so that it does not retain the entire message.
        max_bytes: The maximum total memory for all tensors.

    Returns:
        A `PredictRequest`.

    Raises:
        DecodeError: `data` is malformed, has another message type, or exceeds `max_bytes`.
    """
    if type(data) is not bytes:
        data = serialize_if_message(data, "PredictRequest")
    spec, inputs, output_filter = read_predict(True, data, classes, copy, max_bytes)
    return new_tuple(PredictRequest, (spec and new_tuple(ModelSpec, spec), inputs, output_filter))


def decode_predict_response(data, *, copy=None, max_bytes=MAX_BYTES):
    """Decode a Predict response.

    >>> decode_predict_response(bytes.fromhex("0a0c0a01791207080312003a0107")).outputs
    {'y': Tensor<type: int32 shape: [] values: 7>}

    Args:
        data: A serialized `PredictResponse`, or such a message of any library.
        copy: As in `decode_predict_request`.
        max_bytes: The maximum total memory for all tensors.

    Returns:
        A `PredictResponse`.

    Raises:
        DecodeError: `data` is malformed, has another message type, or exceeds `max_bytes`.
    """
    if type(data) is not bytes:
        data = serialize_if_message(data, "PredictResponse")
    spec, outputs, _ = read_predict(False, data, classes, copy, max_bytes)
    return new_tuple(PredictResponse, (spec and new_tuple(ModelSpec, spec), outputs))
