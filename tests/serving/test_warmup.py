"""Warm-up files."""

import itertools

import pytest

from tests.assertions import assert_raises_exactly
from tests.oracle import encode_bytes_field, encode_message_field
from tests.serving.test_predict import REQUEST
from tfcore import DecodeError
from tfcore.records import RecordWriter, read_records, serialize_example
from tfcore.serving import (
    decode_predict_request,
    decode_predict_response,
    encode_predict_request,
    encode_predict_response,
    read_warmup,
    write_warmup,
)

LOG = encode_message_field(6, encode_bytes_field(1, REQUEST))


@pytest.mark.parametrize("relative_path", ["", "assets.extra/tf_serving_warmup_requests"])
def test_write_warmup_writes_logs_to_standard_path(relative_path, tmp_path):
    write_warmup(tmp_path / relative_path, iter([REQUEST, bytearray(REQUEST)]))
    assert list(read_records(tmp_path / "assets.extra" / "tf_serving_warmup_requests")) == [LOG] * 2
    for path in tmp_path / relative_path, tmp_path / "assets.extra":
        assert list(read_warmup(path)) == [decode_predict_request(REQUEST)] * 2


@pytest.mark.parametrize(
    "data",
    [
        encode_message_field(1, encode_message_field(1, encode_bytes_field(1, "m"))) + LOG,
        serialize_example({"x": [1]}),
    ],
)
def test_decode_request_rejects_log_and_example(data):
    with pytest.raises(DecodeError, match=r"message in ModelSpec.name, reading a PredictRequ"):
        decode_predict_request(data)


@pytest.mark.parametrize("value", [1.5, [1.5], [], "text"])
def test_decode_distinguishes_request_from_response(value, tmp_path):
    with pytest.raises(DecodeError, match=r"^request 0: expected an integer in ModelSpec.version"):
        write_warmup(tmp_path, [encode_predict_response({"y": value})])
    with pytest.raises(DecodeError, match=r"got a tensor, reading a PredictResponse"):
        decode_predict_response(encode_predict_request("m", {"x": value}, version=1))


def test_write_warmup_never_compresses(tmp_path):
    write_warmup(tmp_path / "requests.gz", [REQUEST])
    assert LOG in (tmp_path / "requests.gz").read_bytes()


def test_write_warmup_preserves_file_on_invalid_requests(tmp_path):
    write_warmup(tmp_path, [REQUEST] * 1000)
    with assert_raises_exactly("len(requests) exceeds Serving's maximum of 1000"):
        write_warmup(tmp_path, itertools.repeat(REQUEST))
    with pytest.raises(DecodeError, match=r"^request 1: found no known field.* a PredictRequest"):
        write_warmup(tmp_path, [REQUEST, LOG])
    with assert_raises_exactly("requests must be a collection of requests, got bytes", TypeError):
        write_warmup(tmp_path, REQUEST)
    with assert_raises_exactly("request 0: expected a bytes-like object, got dict", TypeError):
        write_warmup(tmp_path, [{"x": 1}])
    assert len(list(read_warmup(tmp_path))) == 1000


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (encode_message_field(3), "expected a PredictionLog with a predict_log, got regress_log"),
        (b"", "expected a PredictionLog with a predict_log, got no log"),
        (b"text", "the input is corrupt, or not a PredictionLog: .* b'text'"),
        (
            encode_message_field(6, encode_bytes_field(1, REQUEST[:-1])),
            "a truncated value needs .* reading a PredictRequest",
        ),
    ],
)
def test_read_warmup_rejects_other_record_types(record, reason, tmp_path):
    with RecordWriter(tmp_path / "requests") as writer:
        writer.write(LOG)
        writer.write(record)
    requests = read_warmup(tmp_path / "requests")
    assert next(requests).model_spec.name == "m"
    with pytest.raises(DecodeError, match=f"requests: record 1: {reason}$"):
        next(requests)
