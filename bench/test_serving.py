"""Predict requests and responses, from arrays to bytes and back."""

import pytest

from bench import baselines, targets
from bench.workloads import PREDICT_INPUTS, PREDICT_OUTPUTS
from tfcore.serving import (
    ModelSpec,
    decode_predict_request,
    decode_predict_response,
    encode_predict_request,
    encode_predict_response,
)

parametrize_requests = pytest.mark.parametrize("make", PREDICT_INPUTS.values(), ids=PREDICT_INPUTS)
parametrize_responses = pytest.mark.parametrize(
    "make", PREDICT_OUTPUTS.values(), ids=PREDICT_OUTPUTS
)
SPEC = ModelSpec("model", None, None, None)


def to_arrays(tensors):
    return {name: tensor.numpy() for name, tensor in tensors.items()}


@parametrize_requests
def test_encode_request(bench, make):
    arrays = make()
    bench(
        "encode_predict_request",
        lambda: encode_predict_request("model", arrays),
        arrays,
        view=lambda data: decode_predict_request(data).inputs,
        baselines=baselines.make_predict_writer("inputs", "model", arrays)
        + baselines.make_handwritten_predict_writer("inputs", "model", arrays),
        size=len(encode_predict_request("model", arrays)),
        targets=targets.PREDICT,
    )


@parametrize_requests
def test_decode_request(bench, make):
    arrays = make()
    data = encode_predict_request("model", arrays)
    bench(
        "decode_predict_request",
        lambda: to_arrays(decode_predict_request(data).inputs),
        arrays,
        baselines=baselines.make_predict_reader("inputs", data)
        + baselines.make_handwritten_predict_reader("inputs", data, arrays),
        size=len(data),
        targets=targets.PREDICT,
    )


@parametrize_responses
def test_encode_response(bench, make):
    arrays = make()
    bench(
        "encode_predict_response",
        lambda: encode_predict_response(arrays, model_spec=SPEC),
        arrays,
        view=lambda data: decode_predict_response(data).outputs,
        baselines=baselines.make_predict_writer("outputs", "model", arrays)
        + baselines.make_handwritten_predict_writer("outputs", "model", arrays),
        size=len(encode_predict_response(arrays, model_spec=SPEC)),
        targets=targets.PREDICT,
    )


@pytest.mark.parametrize("layout", ["content", "fields"])
@parametrize_responses
def test_decode_response(bench, make, layout):
    arrays = make()
    data = encode_predict_response(arrays, model_spec=SPEC, layout=layout)
    bench(
        "decode_predict_response",
        lambda: to_arrays(decode_predict_response(data).outputs),
        arrays,
        baselines=baselines.make_predict_reader("outputs", data)
        + baselines.make_handwritten_predict_reader("outputs", data, arrays),
        size=len(data),
        targets=targets.PREDICT,
    )
