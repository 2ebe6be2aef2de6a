"""The Serving client and a server, over real gRPC on loopback."""

import asyncio
import contextlib
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.saved_model import loader_impl
from tensorflow_serving.apis import (
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_service_pb2_grpc,
    predict_pb2,
)
from tensorflow_serving.apis import prediction_service_pb2_grpc as service

from tests import shim
from tests.doc_pages import find_code_blocks
from tests.interop.test_serving_messages import get_model_spec
from tests.runtime.support import run_python
from tests.saved_model.support import DIRECTORY
from tfcore import DecodeError, Tensor
from tfcore.saved_model import load
from tfcore.serving import (
    ModelSpec,
    ModelState,
    PredictionClient,
    decode_predict_request,
    encode_predict_response,
)

EXAMPLE = Path(__file__).parents[2] / "examples" / "serving_client.py"
GUIDE = Path(__file__).parents[2] / "docs" / "guide" / "serving.md"
NO_PROXY = [("grpc.enable_http_proxy", 0)]
INPUTS = {"x": [[1.0, 2.0], [5.0, -4.0]], "words": [b"\0\xff", "naïve"]}
OUTPUTS = {
    "y": Tensor([[2.5, 3], [4.5, 0]]),
    "positive": Tensor([[True, True], [True, False]]),
    "marked": Tensor([b"\0\xff!", "naïve!"]),
    "sizes": Tensor([2, 6], "int64"),
}


class ScalingModel(tf.Module):
    def __init__(self):
        self.scale = tf.Variable(0.5)

    @tf.function(input_signature=[tf.TensorSpec(None), tf.TensorSpec([None], tf.string)])
    def serve(self, x, words):
        sizes = tf.cast(tf.strings.length(words), tf.int64)
        return {"y": x * self.scale + 2, "positive": x > 0, "marked": words + "!", "sizes": sizes}


def encode_with_tensorflow(tensor, layout):
    """Serialize `tensor` in `layout` with TensorFlow's C++."""
    return shim.reencode_tensor(tf.io.serialize_tensor(tensor).numpy(), layout)


class Servicer(service.PredictionServiceServicer):
    """Runs a SavedModel without using tfcore. The model name selects the reply's layout."""

    def __init__(self, model):
        self.model, self.metadata, self.time_remaining = model, None, None
        self.stalled, self.released = threading.Event(), threading.Event()

    def Predict(self, request, context):  # noqa: N802
        self.metadata, self.time_remaining = (
            dict(context.invocation_metadata()),
            context.time_remaining(),
        )
        spec = request.model_spec
        if spec.name == "stalled":
            context.add_callback(self.released.set)
            self.stalled.set()
            self.released.wait(60)
        if spec.name not in ("content", "fields"):
            context.abort(grpc.StatusCode.NOT_FOUND, f"no model {spec.name}")
        inputs = {name: tf.constant(tf.make_ndarray(t)) for name, t in request.inputs.items()}
        outputs = self.model.signatures[spec.signature_name or "serving_default"](**inputs)
        response = predict_pb2.PredictResponse(model_spec=spec)
        for name in request.output_filter or outputs:
            response.outputs[name].ParseFromString(encode_with_tensorflow(outputs[name], spec.name))
        return response


@contextlib.contextmanager
def run_server(register, credentials=None):
    """Run a server on a free port of the loopback interface, and yield its address."""
    with ThreadPoolExecutor(2) as pool:
        server = grpc.server(pool, options=[("grpc.max_receive_message_length", -1)])
        register(server)
        if credentials:
            port = server.add_secure_port("127.0.0.1:0", credentials)
        else:
            port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield f"127.0.0.1:{port}"
        finally:
            server.stop(None).wait()


def make_servicer_registrar(servicer):
    return lambda server: service.add_PredictionServiceServicer_to_server(servicer, server)


def make_handler_registrar(predict):
    handlers = {"Predict": grpc.unary_unary_rpc_method_handler(predict)}
    handler = grpc.method_handlers_generic_handler("tensorflow.serving.PredictionService", handlers)
    return lambda server: server.add_generic_rpc_handlers([handler])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory, module = str(tmp_path_factory.mktemp("model")), ScalingModel()
    signatures = {"serving_default": module.serve, "other": module.serve}
    tf.saved_model.save(module, directory, signatures)
    return tf.saved_model.load(directory)


@pytest.fixture
def servicer(model):
    return Servicer(model)


@pytest.fixture
def address(servicer):
    with run_server(make_servicer_registrar(servicer)) as address:
        yield address


@pytest.fixture(params=["grpc", "grpc.aio"])
def predict(request):
    """Return a function that makes one call on a new channel of each kind."""

    def connect(module, address, options, secure):
        if secure:
            return module.secure_channel(address, secure, [*NO_PROXY, *options])
        return module.insecure_channel(address, [*NO_PROXY, *options])

    def call(address, model, inputs=INPUTS, *, options=(), secure=None, **arguments):
        async def call_async():
            async with connect(grpc.aio, address, options, secure) as channel:
                return await PredictionClient(channel).predict(model, inputs, **arguments)

        if request.param == "grpc.aio":
            return asyncio.run(call_async())
        with connect(grpc, address, options, secure) as channel:
            return PredictionClient(channel).predict(model, inputs, **arguments)

    return call


@contextlib.contextmanager
def assert_rpc_error(code):
    with pytest.raises(grpc.RpcError) as caught:
        yield caught
    assert caught.value.code() is code


@pytest.mark.parametrize("layout", ["content", "fields"])
def test_predict_calls_saved_model(predict, address, layout):
    assert predict(address, layout) == (ModelSpec(layout), OUTPUTS)


@pytest.mark.parametrize("choice", [{"version": 0}, {"version_label": "canary"}])
def test_predict_sends_model_spec_and_output_filter(predict, address, choice):
    response = predict(
        address, "fields", signature="other", output_filter=["y"], layout="fields", **choice
    )
    assert response == (ModelSpec("fields", signature_name="other", **choice), {"y": OUTPUTS["y"]})


def test_predict_sends_timeout_and_metadata(predict, address, servicer):
    predict(address, "fields", timeout=1000, metadata=[("tenant", "a")], wait_for_ready=True)
    assert servicer.metadata["tenant"] == "a"
    assert 500 < servicer.time_remaining < 1500


def test_predict_sends_credentials(predict, servicer):
    with run_server(make_servicer_registrar(servicer), grpc.local_server_credentials()) as address:
        token = grpc.access_token_call_credentials("token")
        predict(address, "fields", secure=grpc.local_channel_credentials(), credentials=token)
    assert servicer.metadata["authorization"] == "Bearer token"


def test_predict_propagates_server_error(predict, address):
    with assert_rpc_error(grpc.StatusCode.NOT_FOUND) as caught:
        predict(address, "absent")
    assert caught.value.details() == "no model absent"


def test_predict_propagates_deadline_exceeded(predict, address):
    with assert_rpc_error(grpc.StatusCode.DEADLINE_EXCEEDED):
        predict(address, "stalled", timeout=0.1)


def test_cancelling_task_cancels_rpc(address, servicer):
    async def cancel():
        async with grpc.aio.insecure_channel(address, NO_PROXY) as channel:
            task = asyncio.create_task(PredictionClient(channel).predict("stalled", {}))
            assert await asyncio.to_thread(servicer.stalled.wait, 30)
            task.cancel()
            return await asyncio.to_thread(servicer.released.wait, 30)

    assert asyncio.run(cancel())


def test_reply_over_4_mb_requires_channel_option(predict, address):
    inputs = {"x": np.full(2**20 + 1, 2, "f4"), "words": ["a"]}
    with assert_rpc_error(grpc.StatusCode.RESOURCE_EXHAUSTED):
        predict(address, "content", inputs, output_filter=["y"])
    options = [("grpc.max_receive_message_length", 2**30)]
    response = predict(address, "content", inputs, output_filter=["y"], options=options)
    assert response.outputs == {"y": Tensor(inputs["x"] + 1)}


def test_predict_rejects_malformed_reply_and_accepts_empty_reply(predict):
    replies = iter([b"\n\5", b""])
    with run_server(make_handler_registrar(lambda *_: next(replies))) as address:
        with pytest.raises(DecodeError, match="5 bytes"):
            predict(address, "m")
        assert predict(address, "m") == (None, {})


def test_official_stub_calls_tfcore_server():
    def predict(data, _):
        spec, inputs, output_names = decode_predict_request(data)
        outputs = {name: inputs[name].numpy()[::-1] for name in output_names}
        return encode_predict_response(outputs, model_spec=spec._replace(version=7))

    request = predict_pb2.PredictRequest(model_spec={"name": "m"}, output_filter=OUTPUTS)
    for name, tensor in OUTPUTS.items():
        request.inputs[name].CopyFrom(tf.make_tensor_proto(tensor.numpy()))
    with (
        run_server(make_handler_registrar(predict)) as address,
        grpc.insecure_channel(address, NO_PROXY) as channel,
    ):
        response = service.PredictionServiceStub(channel).Predict(request)
    assert (response.model_spec.name, response.model_spec.version.value) == ("m", 7)
    assert dict(response.outputs) == {
        name: tf.make_tensor_proto(tensor.numpy()[::-1]) for name, tensor in OUTPUTS.items()
    }


class RankerServicer(
    service.PredictionServiceServicer, model_service_pb2_grpc.ModelServiceServicer
):
    """Serves the golden model, applying its default inputs and, like Serving, no casts."""

    def __init__(self):
        self.directory, self.specs = str(DIRECTORY / "ranker"), []
        self.model = tf.saved_model.load(self.directory)
        self.signatures = loader_impl.parse_saved_model(self.directory).meta_graphs[0].signature_def

    def register(self, server):
        service.add_PredictionServiceServicer_to_server(self, server)
        model_service_pb2_grpc.add_ModelServiceServicer_to_server(self, server)

    def Predict(self, request, context):  # noqa: N802
        input_protos = {
            **self.signatures[request.model_spec.signature_name].defaults,
            **request.inputs,
        }
        inputs = {name: tf.constant(tf.make_ndarray(t)) for name, t in input_protos.items()}
        function = self.model.signatures[request.model_spec.signature_name]
        if any(function.structured_input_signature[1][n].dtype != inputs[n].dtype for n in inputs):
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "an input has another dtype")
        outputs = {name: tf.make_tensor_proto(t) for name, t in function(**inputs).items()}
        return predict_pb2.PredictResponse(outputs=outputs)

    def GetModelMetadata(self, request, context):  # noqa: N802
        self.specs.append(get_model_spec(request))
        if request.metadata_field != ["signature_def"]:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "unknown metadata")
        response = get_model_metadata_pb2.GetModelMetadataResponse(model_spec=request.model_spec)
        signatures = get_model_metadata_pb2.SignatureDefMap(signature_def=self.signatures)
        response.metadata["signature_def"].Pack(signatures)
        return response

    def GetModelStatus(self, request, context):  # noqa: N802
        self.specs.append(get_model_spec(request))
        failure = {"error_code": "NOT_FOUND", "error_message": "no variables"}
        versions = [
            {"version": 2, "state": "AVAILABLE", "status": {}},
            {"version": 1, "state": "END", "status": failure},
        ]
        return get_model_status_pb2.GetModelStatusResponse(model_version_status=versions)


@pytest.fixture(params=["grpc", "grpc.aio"])
def call(request):
    """Return a function that calls one method of a client on a new channel of each kind."""

    def call(address, method, *arguments, **options):
        async def call_async():
            async with grpc.aio.insecure_channel(address, NO_PROXY) as channel:
                return await getattr(PredictionClient(channel), method)(*arguments, **options)

        if request.param == "grpc.aio":
            return asyncio.run(call_async())
        with grpc.insecure_channel(address, NO_PROXY) as channel:
            return getattr(PredictionClient(channel), method)(*arguments, **options)

    return call


def test_fetched_signature_casts_python_ints_to_int64(call):
    ranker, inputs = RankerServicer(), {"ids": [[0, 2]]}
    with run_server(ranker.register) as address:
        signatures = call(address, "signatures", "m", version_label="stable", timeout=30)
        with assert_rpc_error(grpc.StatusCode.INVALID_ARGUMENT):
            call(address, "predict", "m", inputs, signature="serving_default")
        response = call(address, "predict", "m", inputs, signature=signatures["serving_default"])
    assert signatures == load(ranker.directory).signatures
    assert ranker.specs == [("m", None, None, "stable")]
    assert response.outputs["scores"] == Tensor([10.0])


def test_serving_client_example(monkeypatch):
    monkeypatch.setenv("no_grpc_proxy", "127.0.0.1")
    with run_server(RankerServicer().register) as address:
        assert run_python(EXAMPLE, address, "m", '{"ids": [[0, 2]]}').splitlines() == [
            "labels string [b'10.000000!']",
            "scores float32 [10.0]",
        ]
        with pytest.raises(subprocess.CalledProcessError):
            run_python(EXAMPLE, address, "m", '{"ids": [0, 2]}')


def test_guide_examples_call_real_servers(tmp_path, monkeypatch):
    monkeypatch.setenv("no_grpc_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    guide = {}
    for _, code in find_code_blocks(GUIDE, "python"):
        exec(code, guide)
    with run_server(RankerServicer().register) as address:
        assert guide["fetch_scores"](address, [[0, 2]]).tolist() == [10]
    server, port = guide["start_server"]("127.0.0.1:0")
    try:
        assert asyncio.run(guide["fetch_doubled"](f"127.0.0.1:{port}", [1.5])) == [3]
    finally:
        server.stop(None).wait()


def test_status_returns_versions(call):
    ranker = RankerServicer()
    with run_server(ranker.register) as address:
        versions = call(address, "status", "m")
        call(address, "status", "m", version=0)
    assert versions == [(2, ModelState.AVAILABLE, None), (1, ModelState.END, "no variables")]
    assert ranker.specs == [("m", None, None, None), ("m", 0, None, None)]


def test_model_state_matches_serving_enum():
    expected = dict(get_model_status_pb2.ModelVersionStatus.State.items())
    assert {state.name: state for state in ModelState} == expected


def test_predict_rejects_ok_status_without_message(call):
    handlers = {"Predict": grpc.unary_stream_rpc_method_handler(lambda *_: iter(()))}
    handler = grpc.method_handlers_generic_handler("tensorflow.serving.PredictionService", handlers)
    empty_reply_server = run_server(lambda server: server.add_generic_rpc_handlers([handler]))
    with empty_reply_server as address, pytest.raises(DecodeError, match="OK, but sent no message"):
        call(address, "predict", "m", {})
