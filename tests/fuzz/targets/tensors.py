"""Tensors, and the Predict messages that contain them."""

import numpy as np

import tfcore
from tests import golden
from tests.fuzz.targets.support import (
    MAX_BYTES,
    REENCODE_MAX_BYTES,
    load_golden_seeds,
    register_target,
    try_decode,
)
from tfcore import InvalidArgumentError, serving


def make_tensor_seeds():
    values = np.arange(-150, 150) ** 3  # long enough for the SIMD loops
    arrays = [values, values.astype(np.int32), values.astype(np.uint16), values % 3 == 0]
    golden_data = [data for row in golden.load_rows("tensors") for data in row.encodings.values()]
    return [*golden_data, *(tfcore.serialize_tensor(array, layout="fields") for array in arrays)]


@register_target(make_tensor_seeds)
def fuzz_tensor(data):
    value = try_decode(
        lambda source: tfcore.parse_tensor(source, copy=False, max_bytes=MAX_BYTES), data
    )
    if value is None:
        return False
    assert tfcore.peek_tensor(data) == (value.dtype, value.shape)
    assert repr(value).startswith("Tensor<")
    for layout in "content", "fields":
        reencoded = tfcore.serialize_tensor(value, layout=layout)
        assert tfcore.parse_tensor(reencoded, max_bytes=REENCODE_MAX_BYTES) == value
    try:
        array = value.numpy()
    except InvalidArgumentError:  # NumPy's limits are lower than TensorFlow's
        assert value.ndim > 64 or value.size == 0
    else:
        assert tfcore.Tensor(array, value.dtype) == value
    return True


@register_target(lambda: load_golden_seeds("predict_requests", "predict_responses"))
def fuzz_predict(data):
    options = {"copy": False, "max_bytes": MAX_BYTES}
    request = try_decode(lambda source: serving.decode_predict_request(source, **options), data)
    response = try_decode(lambda source: serving.decode_predict_response(source, **options), data)
    if request:
        spec = request.model_spec or serving.ModelSpec("")
        reencoded = serving.encode_predict_request(
            spec.name,
            request.inputs,
            signature=spec.signature_name,
            version=spec.version,
            version_label=spec.version_label,
            output_filter=request.output_filter,
        )
        assert serving.decode_predict_request(reencoded, max_bytes=REENCODE_MAX_BYTES) == (
            spec,
            *request[1:],
        )
    if response:
        reencoded = serving.encode_predict_response(
            response.outputs, model_spec=response.model_spec
        )
        assert serving.decode_predict_response(reencoded, max_bytes=REENCODE_MAX_BYTES) == response
    return bool(request or response)
