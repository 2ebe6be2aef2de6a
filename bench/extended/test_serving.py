"""Predict messages with many tensors, large tensors, and values that need conversion."""

from functools import partial
from types import SimpleNamespace

import numpy as np

from bench import baselines, workloads
from bench.extended.cases import Case, make_table_test
from bench.workloads import make_floats, make_integers
from tfcore import PartialTensorShape, Tensor
from tfcore.saved_model import Signature, TensorSpec
from tfcore.serving import (
    PredictionClient,
    decode_predict_request,
    decode_predict_response,
    encode_predict_request,
    encode_predict_response,
)

service = baselines.predict_pb2 and baselines.import_optional(
    "tensorflow_serving.apis.prediction_service_pb2_grpc"
)


def make_workload(values):
    tensors = {name: Tensor(value) for name, value in values.items()}
    specs = {
        name: TensorSpec(tensor.dtype, PartialTensorShape([None] * tensor.ndim))
        for name, tensor in tensors.items()
    }
    return SimpleNamespace(
        values=values, arrays=to_arrays(tensors), signature=Signature("serve", specs, {}, "")
    )


def to_arrays(tensors):
    return {name: tensor.numpy() for name, tensor in tensors.items()}


def make_encode_case(workload, use_signature=False):
    signature = workload.signature if use_signature else None
    return Case(
        partial(encode_predict_request, "model", workload.values, signature=signature),
        workload.arrays,
        baselines.make_predict_writer("inputs", "model", workload.values),
        lambda data: decode_predict_request(data).inputs,
    )


def make_decode_case(workload, layout=None, copy=None):
    data = encode_predict_response(workload.values, layout=layout)
    return Case(
        lambda: to_arrays(decode_predict_response(data, copy=copy).outputs),
        workload.arrays,
        baselines.make_predict_reader("outputs", data),
    )


class FixedResponseChannel:
    """Returns `response` from each call, so that only the client is timed."""

    def __init__(self, response):
        self._response = response

    def unary_unary(self, method, request_serializer=bytes, response_deserializer=bytes, **_):
        def call(request, **options):
            request_serializer(request)
            return response_deserializer(self._response)

        return call

    unary_stream = unary_unary


def make_client_case(workload):
    channel = FixedResponseChannel(encode_predict_response(workload.values))
    client, stub = PredictionClient(channel), service and service.PredictionServiceStub(channel)

    def call_stub():
        request = baselines.build_predict_message("inputs", "model", workload.values)
        return baselines.extract_predict_arrays("outputs", stub.Predict(request))

    return Case(
        lambda: to_arrays(client.predict("model", workload.values).outputs),
        workload.arrays,
        baselines.wrap_stubs(call_stub),
    )


def make_mixed_features(count):
    strings = workloads.make_object_array([b"a", b"word"] * 8)
    arrays = make_floats(16, 1), make_integers(-99, 99, 16, 4), strings
    return {f"feature/größe_{index}": arrays[index % 3] for index in range(count)}


test_predict = make_table_test(
    {
        "encode_predict_request": make_encode_case,
        "encode_predict_request(Signature)": partial(make_encode_case, use_signature=True),
        "decode_predict_response": make_decode_case,
        "decode_predict_response(copy=False)": partial(make_decode_case, copy=False),
        "decode_predict_response(fields)": partial(make_decode_case, layout="fields"),
        "PredictionClient.predict": make_client_case,
    },
    {
        "3 Python scalars": lambda: make_workload({"id": -7, "price": 0.25, "city": "Zürich"}),
        "200 features": lambda: make_workload(make_mixed_features(200)),
        # By default the decoder copies each of these, since it is under half of the message.
        "4 tensors of 400 kB": lambda: make_workload(
            {f"head_{index}": make_floats(100, 1000) + np.float32(index) for index in range(4)}
        ),
    },
)
