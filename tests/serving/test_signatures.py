"""Request validation against a signature, and the metadata and status RPCs."""

import asyncio

import numpy as np
import pytest

from tests.assertions import assert_raises_exactly
from tests.mutations import call_or_none
from tests.oracle import encode_bytes_field, encode_message_field, encode_varint_field
from tests.records.support import encode_entry
from tests.saved_model.support import DIRECTORY
from tests.serving.test_predict import FakeChannel
from tfcore import DecodeError, InvalidArgumentError, PartialTensorShape, Tensor, as_dtype, protos
from tfcore.saved_model import Signature, TensorSpec, load
from tfcore.serving import (
    ModelState,
    PredictionClient,
    decode_predict_request,
    encode_predict_request,
)

SIGNATURES = load(DIRECTORY / "ranker").signatures
SCORE = SIGNATURES["serving_default"]


def round_trip_request(inputs, signature=SCORE, **options):
    data = encode_predict_request("m", inputs, signature=signature, **options)
    return decode_predict_request(data)


@pytest.mark.parametrize("ids", [[[1, 2]], np.array([[1, 2]], "u1"), Tensor([[1, 2]])])
def test_signature_casts_inputs(ids):
    request = round_trip_request({"ids": ids, "bias": 1}, output_filter=iter(["scores"]))
    assert request.inputs == {"ids": Tensor([[1, 2]], "int64"), "bias": Tensor(1, "float16")}
    assert request.model_spec.signature_name == "serving_default"
    assert request.output_filter == ("scores",)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "qint32", "string"])
@pytest.mark.parametrize("value", [1, 0.1, [1, True], [0.5, 2**24 + 1], [2**40], ["a", b"b"], []])
def test_signature_cast_matches_tensor(value, dtype):
    spec = TensorSpec(as_dtype(dtype), PartialTensorShape())
    errors = InvalidArgumentError, TypeError
    request = call_or_none(
        errors, round_trip_request, {"x": value}, Signature("s", {"x": spec}, {}, "")
    )
    assert (request and request.inputs["x"]) == call_or_none(errors, Tensor, value, dtype)


def test_signature_allows_omitting_input_with_default():
    assert list(round_trip_request({"ids": [[1, 2]]}).inputs) == ["ids"]


def test_signature_casts_empty_list_to_string():
    assert round_trip_request({"words": []}, SIGNATURES["lookup"]).inputs == {
        "words": Tensor([], "string")
    }


@pytest.mark.parametrize(
    ("inputs", "reason"),
    [
        ({"bias": 1}, "missing inputs of signature 'serving_default': 'ids' (int64[?,2])"),
        (
            {"id": 1},
            "signature 'serving_default' has no input 'id'; expected one of ['bias', 'ids']",
        ),
        ({"ids": [1, 2]}, "input 'ids': expected shape [?,2], got [2]"),
        ({"ids": [[1, 2, 3]]}, "input 'ids': expected shape [?,2], got [1, 3]"),
    ],
)
def test_signature_rejects_mismatched_inputs(inputs, reason):
    with assert_raises_exactly(reason):
        round_trip_request(inputs)


@pytest.mark.parametrize("ids", [[[1.5, 2]], [[2**63, 1]], [["a", "b"]]])
def test_signature_rejects_lossy_integer_cast(ids):
    with pytest.raises((InvalidArgumentError, TypeError), match=r"^input 'ids': "):
        round_trip_request({"ids": ids})


def test_signature_rejects_unknown_output():
    with assert_raises_exactly(
        "signature 'serving_default' has no output 'y'; expected one of ['labels', 'scores']"
    ):
        round_trip_request({"ids": [[1, 2]]}, output_filter=["y"])


def test_signature_rejects_sparse_input():
    mixed = load(DIRECTORY / "two_graphs", ["serve", "cpu"]).signatures["mixed"]
    reason = "Predict supports only dense inputs, got sparse float32[?,5]"
    with assert_raises_exactly(f"input 'sparse': {reason}"):
        round_trip_request({"anything": [[[1]]], "sparse": [[1.0] * 5]}, mixed)


def encode_metadata_reply(type_name, value):
    packed = encode_bytes_field(1, f"type.googleapis.com/{type_name}") + encode_bytes_field(
        2, value
    )
    return encode_entry(2, "signature_def", packed)


def test_client_signatures_match_saved_model():
    model = protos.SavedModel.FromString((DIRECTORY / "ranker" / "saved_model.pb").read_bytes())
    value = protos.SignatureDefMap(signature_def=model.meta_graphs[0].signature_def)
    channel = FakeChannel(
        lambda: encode_metadata_reply(value.DESCRIPTOR.full_name, value.SerializeToString())
    )
    assert PredictionClient(channel).signatures("m", version=0, timeout=2) == SIGNATURES
    request = encode_message_field(
        1, encode_bytes_field(1, "m"), encode_message_field(2)
    ) + encode_bytes_field(2, "signature_def")
    method = "/tensorflow.serving.PredictionService/GetModelMetadata"
    assert channel.calls == [(method, request, {"timeout": 2})]


def test_client_status_decodes_versions():
    failure = encode_message_field(
        3, encode_varint_field(1, 5), encode_bytes_field(2, "no such file")
    )
    reply = encode_message_field(
        1, encode_varint_field(1, 2), encode_varint_field(2, 30), encode_message_field(3)
    ) + encode_message_field(1, encode_varint_field(2, 50), failure)
    reply += encode_message_field(
        1, encode_varint_field(2, 60), encode_message_field(3, encode_varint_field(1, 13))
    )
    statuses = PredictionClient(FakeChannel(lambda: reply)).status("m")
    assert statuses == [(2, 30, None), (0, 50, "no such file"), (0, 60, "error code 13")]
    assert statuses[0].state is ModelState.AVAILABLE


@pytest.mark.parametrize(
    ("call", "reply", "reason"),
    [
        ("signatures", b"", "expected a SignatureDefMap as the reply's metadata, got nothing"),
        ("signatures", encode_metadata_reply("Other", b""), "got 'type.googleapis.com/Other'"),
        ("signatures", b"\n\5", "not a GetModelMetadataResponse: invalid protobuf"),
        (
            "signatures",
            encode_metadata_reply("tensorflow.serving.SignatureDefMap", b"\n"),
            "a SignatureDefMap",
        ),
        (
            "status",
            encode_varint_field(1, 1),
            "not a GetModelStatusResponse: it has no known field",
        ),
    ],
)
def test_client_rejects_malformed_reply(call, reply, reason):
    with pytest.raises(DecodeError, match=reason):
        getattr(PredictionClient(FakeChannel(lambda: reply)), call)("m")


@pytest.mark.parametrize("call", [("predict", "m", {}), ("signatures", "m"), ("status", "m")])
def test_client_rejects_missing_reply(call):
    name, *arguments = call
    with pytest.raises(DecodeError, match="status OK, but sent no message"):
        getattr(PredictionClient(FakeChannel(lambda: None)), name)(*arguments)
    coroutine = getattr(PredictionClient(FakeChannel(lambda: asyncio.sleep(0))), name)(*arguments)
    with pytest.raises(DecodeError, match="status OK, but sent no message"):
        asyncio.run(coroutine)


def test_client_rejects_invalid_version():
    client = PredictionClient(FakeChannel(None))
    with assert_raises_exactly("pass version=1 or version_label='a', not both"):
        client.signatures("m", version=1, version_label="a")
    with assert_raises_exactly(f"version {2**63} is out of range for int64"):
        client.status("m", version=2**63)
