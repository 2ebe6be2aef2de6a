"""Predict's messages and warm-up files, against the official stubs."""

import pytest
import tensorflow as tf
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError as ProtobufError
from google.protobuf.unknown_fields import UnknownFieldSet
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from tensorflow_serving.apis import (
    predict_pb2,
    prediction_log_pb2,
)

from tests.mutations import call_or_none, iter_single_mutations, mutated_bytes
from tests.records.support import encode_entry, has_unknown_entries
from tests.serving.test_predict import REQUEST, SPECS, TENSORS, encode_int32_tensor
from tfcore import DecodeError, Tensor, parse_tensor
from tfcore.serving import (
    ModelSpec,
    decode_predict_request,
    decode_predict_response,
    encode_predict_request,
    encode_predict_response,
    read_warmup,
    write_warmup,
)


def test_warmup_files_are_mutually_readable(tmp_path):
    request, path = predict_pb2.PredictRequest.FromString(REQUEST), str(tmp_path / "requests")
    log = prediction_log_pb2.PredictionLog(predict_log={"request": request})
    write_warmup(path, [REQUEST, request])
    records = tf.data.TFRecordDataset(path).as_numpy_iterator()
    assert list(map(log.FromString, records)) == [log, log]
    with pytest.raises(DecodeError, match="reading a PredictRequest"):
        decode_predict_request(log.SerializeToString())
    log.log_metadata.model_spec.name = "m"
    with tf.io.TFRecordWriter(path) as writer:
        writer.write(log.SerializeToString())
    assert list(read_warmup(path)) == [decode_predict_request(REQUEST)]


names = st.text(max_size=3)
values = st.lists(st.binary(max_size=3), min_size=1, max_size=3) | arrays.arrays(
    st.sampled_from(["?", "i1", "u2", "i4", "i8", "u8", "f2", "f4", "f8", "c8"]),
    arrays.array_shapes(min_dims=0, min_side=0, max_side=3),
    elements={"allow_nan": False},
)
signatures = st.none() | names.filter(bool)
specs = st.one_of(
    st.tuples(names, st.none() | st.integers(-(2**63), 2**63 - 1), signatures, st.none()),
    st.tuples(names, st.none(), signatures, names),
).map(ModelSpec._make)


@settings(max_examples=200)
@given(specs, st.dictionaries(names, values, max_size=3), st.lists(names, max_size=2))
def test_predict_messages_match_official_stubs(spec, tensors, output_names):
    version = None if spec.version is None else {"value": spec.version}
    fields = spec._asdict() | {"version": version}
    protos = {name: tf.make_tensor_proto(value) for name, value in tensors.items()}
    request = predict_pb2.PredictRequest(
        model_spec=fields, inputs=protos, output_filter=output_names
    )
    response = predict_pb2.PredictResponse(model_spec=fields, outputs=protos)
    # Deterministic protobuf sorts map keys, with a prefix after the keys that extend it.
    tensors = dict(sorted(tensors.items(), key=lambda item: item[0].encode() + b"\xff"))
    assert request.SerializeToString(deterministic=True) == encode_predict_request(
        spec.name,
        tensors,
        signature=spec.signature_name,
        version=spec.version,
        version_label=spec.version_label,
        output_filter=output_names,
    )
    data = encode_predict_response(tensors, model_spec=spec)
    assert data == response.SerializeToString(deterministic=True)
    decoded = {name: Tensor(value) for name, value in tensors.items()}
    assert decode_predict_request(request) == (spec, decoded, tuple(output_names))
    assert decode_predict_response(response) == (spec, decoded)


def get_model_spec(message):
    if not message.HasField("model_spec"):
        return None
    spec = message.model_spec
    version = spec.version.value if spec.HasField("version") else None
    label = spec.version_label if spec.HasField("version_label") else None
    return spec.name, version, spec.signature_name or None, label


def assert_matches_protobuf(data):
    """Compare with protobuf for the message, and with `parse_tensor` for each tensor."""
    for cls, decode, field in [
        (predict_pb2.PredictRequest, decode_predict_request, "inputs"),
        (predict_pb2.PredictResponse, decode_predict_response, "outputs"),
    ]:
        expected = call_or_none(ProtobufError, cls.FromString, data)
        try:
            actual = decode(data, max_bytes=2**20)
        except DecodeError as error:
            actual, reason = None, error.reason
        if actual is None:
            # If protobuf accepts `data`, only an invalid tensor or message type may be rejected.
            if expected is not None and reason.startswith("expected an integer in ModelSpec"):
                assert has_field_path(
                    data, cls.DESCRIPTOR.fields_by_name["model_spec"].number, 2, 2
                )
            elif expected is not None and not reason.startswith(field[:-1]):
                assert reason.startswith("found no known field")
                assert all(known.number > 3 for known, _ in expected.ListFields())
        elif expected is None:
            # Only a field that tfcore skips may contain undetected corruption.
            assert has_skipped_fields(data, cls)
        elif not has_unknown_entries(expected, cls.DESCRIPTOR.fields_by_name[field].number):
            protos = getattr(expected, field)
            assert actual[1] == {
                name: parse_tensor(protos[name].SerializeToString()) for name in protos
            }
            assert actual.model_spec == get_model_spec(expected)
            assert actual[2:] == ((tuple(expected.output_filter),) if field == "inputs" else ())


def has_field_path(data, *numbers):
    """Return whether `data` has a length-delimited field at the nested path `numbers`."""
    return not numbers or any(
        has_field_path(field.data, *numbers[1:])
        for field in UnknownFieldSet(Empty.FromString(data))
        if (field.field_number, field.wire_type) == (numbers[0], 2)
    )


def has_skipped_fields(data, cls):
    others = {field.number for field in cls.DESCRIPTOR.fields} - {1, 2, 3}
    return any(field.field_number in others for field in UnknownFieldSet(Empty.FromString(data)))


MESSAGES = [
    REQUEST,
    encode_predict_response(TENSORS, model_spec=ModelSpec("m", version_label="l"), layout="fields"),
    encode_entry(2, "x", encode_int32_tensor([2], 1), encode_int32_tensor([2], 2))
    + encode_entry(2, "y", encode_int32_tensor([])) * 2,
    *(data for data, _ in SPECS.values()),
]


@pytest.mark.parametrize("data", MESSAGES, ids=range(len(MESSAGES)))
def test_single_mutations_match_protobuf(data):
    for mutated in data, *iter_single_mutations(data):
        assert_matches_protobuf(mutated)


@settings(max_examples=1000)
@given(st.sampled_from(MESSAGES).flatmap(mutated_bytes))
def test_mutated_messages_match_protobuf(data):
    assert_matches_protobuf(data)


def test_differs_rejects_invalid_tensor_that_later_entry_replaces():
    data = encode_entry(2, "x") + encode_entry(2, "x", encode_int32_tensor([], 4))
    assert tf.make_ndarray(predict_pb2.PredictRequest.FromString(data).inputs["x"]) == 4
    with pytest.raises(DecodeError, match="input 'x'"):
        decode_predict_request(data)
