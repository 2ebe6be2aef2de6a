import asyncio
import pickle
import sys
from types import MappingProxyType

import numpy as np
import pytest

from tests import oracle
from tests.assertions import assert_decode_error, assert_raises_exactly
from tests.leaks import measure_peak_memory
from tests.mutations import call_or_none, iter_single_mutations
from tests.oracle import (
    encode_bytes_field,
    encode_fixed32_field,
    encode_group_field,
    encode_message_field,
    encode_packed_field,
    encode_varint_field,
)
from tests.records.support import encode_entry, make_golden_tensors, parametrize_golden
from tests.threads import run_concurrently, run_in_threads
from tfcore import (
    DecodeError,
    InvalidArgumentError,
    ResourceHandle,
    Tensor,
    TensorProto,
    Variant,
    parse_tensor,
    serialize_tensor,
)
from tfcore.serving import (
    ModelSpec,
    PredictionClient,
    decode_predict_request,
    decode_predict_response,
    encode_predict_request,
    encode_predict_response,
)

UNKNOWN_FIELDS = (
    encode_varint_field(9, 1)
    + encode_fixed32_field(9, 1)
    + encode_group_field(9, encode_bytes_field(1, b"x"))
    + encode_bytes_field(9, b"\xff")
)
TENSORS = {"x": Tensor([1.5, 2]), "words": Tensor([b"a", b""]), "n": Tensor(-7)}
REQUEST = encode_predict_request("m", TENSORS, signature="s", version=3, output_filter=["y"])


def encode_int32_tensor(shape, *values):
    return (
        encode_varint_field(1, 3)
        + encode_message_field(2, oracle.encode_shape(shape))
        + (encode_packed_field(7, values) if values else b"")
    )


def encode_version(value):
    return encode_message_field(2, encode_varint_field(1, value))


@parametrize_golden("predict_requests")
def test_predict_request_matches_official_stubs(row):
    spec, tensors = ModelSpec(*row.spec), make_golden_tensors(row.tensors)
    data = encode_predict_request(
        spec.name,
        tensors,
        signature=spec.signature_name,
        version=spec.version,
        version_label=spec.version_label,
        output_filter=row.output_filter,
        layout=row.layout,
    )
    request = decode_predict_request(row.data)
    assert data == row.data
    assert (request.model_spec.name, request.inputs) == (spec.name, tensors)
    assert request == (spec, tensors, tuple(row.output_filter))


@parametrize_golden("predict_responses")
def test_predict_response_matches_official_stubs(row):
    spec, tensors = row.spec and ModelSpec(*row.spec), make_golden_tensors(row.tensors)
    assert encode_predict_response(tensors, model_spec=spec, layout=row.layout) == row.data
    response = decode_predict_response(row.data)
    assert (response.model_spec, response.outputs) == (spec, tensors)


def test_encode_request_accepts_any_mapping():
    values = {"x": np.array([1.5, 0, 2], ">f4")[::2], "words": ["a", ""]}
    values["n"] = TensorProto.FromString(encode_int32_tensor([], -7))
    data = encode_predict_request(
        "m", MappingProxyType(values), signature="s", version=np.int8(3), output_filter=iter("y")
    )
    assert data == REQUEST


def test_encode_copies_once_and_decode_does_not_copy():
    inputs = {"x": np.zeros(2**20, "f4")}
    data = encode_predict_request("m", inputs)
    assert measure_peak_memory(lambda: encode_predict_request("m", inputs)) < 1.01 * len(data)
    assert measure_peak_memory(lambda: decode_predict_request(data)) < 2**14


@pytest.mark.parametrize(
    ("options", "error", "reason"),
    [
        ({"model": b"m"}, TypeError, "model name must be a str, got bytes"),
        ({"signature": 1}, TypeError, "signature_name must be a str, got int"),
        ({"version": "1"}, TypeError, "'str' object cannot be interpreted as an integer"),
        ({"version_label": 1}, TypeError, "version_label must be a str, got int"),
        ({"inputs": [1]}, TypeError, "inputs must map names to values, got list"),
        ({"inputs": {1: 1}}, TypeError, "tensor name must be a str, got int"),
        ({"inputs": {"x": [1, "a"]}}, TypeError, "input 'x': "),
        ({"output_filter": "y"}, TypeError, "output_filter must be a collection of names"),
        ({"output_filter": [1]}, TypeError, "a name in output_filter must be a str, got int"),
        ({"model": "\ud800"}, InvalidArgumentError, "model name .* contains a lone surrogate"),
        ({"version": 2**63}, InvalidArgumentError, f"version {2**63} is out of range"),
        (
            {"version": 0, "version_label": "a"},
            InvalidArgumentError,
            "pass version=0 or version_label='a'",
        ),
        ({"inputs": {"x": [[1], []]}}, InvalidArgumentError, "input 'x': .* not rectangular"),
        ({"layout": "rows"}, InvalidArgumentError, "layout must be"),
    ],
)
def test_encode_request_rejects_invalid_arguments(options, error, reason):
    with pytest.raises(error, match=f"^{reason}"):
        encode_predict_request(**{"model": "m", "inputs": {}} | options)


@pytest.mark.parametrize("spec", ["name", ("m",)])
def test_encode_response_rejects_invalid_model_spec(spec):
    with assert_raises_exactly(
        f"model_spec must be a ModelSpec, got {type(spec).__name__}", TypeError
    ):
        encode_predict_response({}, model_spec=spec)


def test_encode_rejects_2_gib_before_copying():
    half = np.broadcast_to(np.uint8(1), 2**30)

    def encode():
        with pytest.raises(InvalidArgumentError, match="limit is under 2 GiB"):
            encode_predict_response({"a": half, "b": half})

    assert measure_peak_memory(encode) < 2**20


def test_encode_rejects_input_mutated_during_call():
    def mutate_words():
        words[0] = "longer"
        yield 1

    words = np.array(["a"], object)
    with assert_raises_exactly("the input changed during the call"):
        encode_predict_request("m", {"words": words, "later": mutate_words()})


SPECS = {
    "none": (b"", None),
    "empty": (encode_message_field(1), ("", None, None, None)),
    "parts merge": (
        encode_message_field(1, encode_bytes_field(1, "a"), encode_bytes_field(3, "s"))
        + encode_message_field(1, encode_bytes_field(1, "b")),
        ("b", None, "s", None),
    ),
    "an empty version is zero": (
        encode_message_field(1, encode_message_field(2)),
        ("", 0, None, None),
    ),
    "versions merge": (
        encode_message_field(1, encode_version(-5), encode_message_field(2)),
        ("", -5, None, None),
    ),
    "a label replaces a version": (
        encode_message_field(1, encode_version(5), encode_bytes_field(4, "")),
        ("", None, None, ""),
    ),
    "a version replaces a label": (
        encode_message_field(
            1, encode_version(5), encode_bytes_field(4, "l"), encode_message_field(2)
        ),
        ("", 0, None, None),
    ),
    "unknown fields": (
        UNKNOWN_FIELDS
        + encode_varint_field(1, 1)
        + encode_message_field(
            1, UNKNOWN_FIELDS, encode_varint_field(2, 1), encode_message_field(2, UNKNOWN_FIELDS)
        ),
        ("", 0, None, None),
    ),
}


@pytest.mark.parametrize(("data", "spec"), SPECS.values(), ids=SPECS)
def test_decode_merges_model_spec_like_protobuf(data, spec):
    assert decode_predict_request(data) == (spec, {}, ())


@pytest.mark.parametrize("wrap", [bytes, bytearray])
@pytest.mark.parametrize(
    "parts",
    [
        [encode_int32_tensor([2], 1), encode_int32_tensor([2], 2)],
        [encode_packed_field(7, [1]), b"", encode_varint_field(1, 3)],
        [encode_int32_tensor([1]) + encode_bytes_field(4, b"aaaa"), encode_bytes_field(4, b"bbbb")],
        [
            encode_int32_tensor([3]),
            encode_varint_field(1, 7) + encode_bytes_field(8, "a"),
            encode_bytes_field(8, "b"),
        ],
    ],
    ids=[
        "shapes and values are concatenated",
        "the dtype comes last",
        "last content takes precedence",
        "strings",
    ],
)
def test_decode_merges_entry_values_like_protobuf(parts, wrap):
    merged = TensorProto()
    for part in parts:
        merged.MergeFromString(part)
    data = wrap(encode_entry(1, "x", *parts) + encode_entry(1, "after", encode_int32_tensor([], 4)))
    assert decode_predict_response(data).outputs == {
        "x": parse_tensor(merged.SerializeToString()),
        "after": Tensor(4),
    }


def test_decode_applies_protobuf_map_rules():
    data = encode_entry(2, "x", encode_int32_tensor([2], 1)) + encode_entry(
        2, "x", encode_int32_tensor([], 2)
    )
    data += encode_message_field(
        2,
        encode_bytes_field(1, "a"),
        encode_message_field(2, encode_int32_tensor([], 3)),
        UNKNOWN_FIELDS,
        encode_bytes_field(1, "b"),
    )
    data += (
        encode_bytes_field(3, "y")
        + encode_message_field(2, encode_message_field(2, encode_int32_tensor([], 4)))
        + encode_bytes_field(3, "y")
    )
    tensors = {"x": Tensor(2), "b": Tensor(3), "": Tensor(4)}
    assert decode_predict_request(data) == (None, tensors, ("y", "y"))


def test_decode_response_ignores_output_filter_field():
    assert (
        decode_predict_response(encode_bytes_field(3, b"\xff") + encode_message_field(2))[1] == {}
    )


@pytest.mark.parametrize(
    ("data", "reason", "offset"),
    [
        (b"\x12\5ab", "a truncated value needs 5 bytes, 2 remain", 2),
        (
            encode_message_field(1, encode_bytes_field(1, b"\xff")),
            "model name is not UTF-8",
            4,
        ),
        (encode_message_field(1, encode_bytes_field(3, b"\xff")), "signature_name is not UTF-8", 4),
        (encode_message_field(1, encode_bytes_field(4, b"\xff")), "version_label is not UTF-8", 4),
        (encode_entry(2, b"\xff", encode_int32_tensor([])), "tensor name is not UTF-8", 4),
        (encode_bytes_field(3, b"\xff"), "a name in output_filter is not UTF-8", 2),
        (
            encode_entry(2, "x", encode_int32_tensor([], 1, 2)),
            "input 'x': int_val has 2 values, but shape [] allows at most 1",
            11,
        ),
        (
            encode_entry(2, "x", encode_int32_tensor([]) + b"\x38", b"\x08\3"),
            "a varint is truncated after 0 bytes",
            12,
        ),
    ],
)
def test_decode_request_rejects_malformed_input(data, reason, offset):
    with assert_decode_error(f"{reason}, reading a PredictRequest", offset):
        decode_predict_request(data)


@pytest.mark.parametrize(
    ("decode", "name"),
    [(decode_predict_request, "PredictRequest"), (decode_predict_response, "PredictResponse")],
)
def test_decode_rejects_other_message_type(decode, name):
    prediction_log = encode_message_field(6, encode_message_field(1, REQUEST))
    with assert_decode_error(
        f"found no known field; the first is 6, of wire type 2, reading a {name}", 0
    ):
        decode(prediction_log)
    with assert_decode_error(
        f"found no known field; the first is 1, of wire type 0, reading a {name}", 0
    ):
        decode(encode_varint_field(1, 3) + encode_varint_field(2, 1))
    assert decode(b"")[:2] == (None, {})


@pytest.mark.parametrize(
    "make",
    [
        lambda: b"".join(
            encode_entry(2, str(index), encode_int32_tensor([0])) for index in range(20_000)
        ),
        lambda: encode_bytes_field(3, "ab") * 200_000,
        lambda: encode_entry(2, "x" * 2**22, encode_int32_tensor([0])),
        lambda: b"".join(
            encode_entry(2, str(index), encode_int32_tensor([0] + [999] * 200))
            for index in range(500)
        ),
    ],
    ids=["empty tensors", "output filter", "a long name", "long shapes"],
)
def test_max_bytes_counts_metadata(make):
    data = make()

    def assert_rejected():
        with pytest.raises(DecodeError, match="over max_bytes of 100000"):
            decode_predict_request(data, max_bytes=100_000)

    assert measure_peak_memory(assert_rejected) < 250_000
    assert decode_predict_request(data).model_spec is None


def test_encode_accepts_layout_per_input():
    inputs = {"words": ["a", "b"], "ids": [1, 2], "x": [1.5, 2]}
    layouts = {"words": "content", "ids": "fields"}
    assert encode_predict_request("m", inputs, layout=layouts) == encode_message_field(
        1, encode_bytes_field(1, "m")
    ) + b"".join(
        encode_entry(2, name, serialize_tensor(value, layout=layouts.get(name)))
        for name, value in inputs.items()
    )
    with assert_raises_exactly("layout has the key 'word', which is not an input"):
        encode_predict_request("m", inputs, layout={"word": "content"})
    with assert_raises_exactly("input 'x': layout must be 'content', 'fields' or None, got 'rows'"):
        encode_predict_request("m", inputs, layout={"x": "rows"})


def test_decode_rejects_entry_without_tensor():
    with pytest.raises(DecodeError, match=r"^output 'y': .*dtype"):
        decode_predict_response(encode_entry(1, "y"))


def test_decode_rejects_wrong_argument_type():
    with assert_raises_exactly("expected a bytes-like object, got str", TypeError):
        decode_predict_request("text")
    with pytest.raises(TypeError, match="PredictResponse message, got TensorProto"):
        decode_predict_response(TensorProto())


def test_decode_mutated_request_raises_or_round_trips():
    for data in iter_single_mutations(REQUEST):
        if request := call_or_none(DecodeError, decode_predict_request, data):
            reencoded = encode_predict_response(request.inputs, model_spec=request.model_spec)
            assert decode_predict_response(reencoded) == request[:2]


@pytest.mark.parametrize(
    ("decode", "field"), [(decode_predict_request, 2), (decode_predict_response, 1)]
)
def test_max_bytes_counts_all_tensors_before_filling(decode, field):
    data = b"".join(encode_entry(field, name, encode_int32_tensor([10**6], 1)) for name in "abc")

    def assert_rejected():
        with pytest.raises(DecodeError, match=r"put 'c': .* 12000000 bytes, over max_bytes"):
            decode(data, max_bytes=12 * 10**6 - 1)

    assert measure_peak_memory(assert_rejected) < 2**16
    assert decode(data, max_bytes=12 * 10**6)[1]["c"] == Tensor(np.ones(10**6, "i4"))


@pytest.mark.parametrize("layout", ["content", "fields"])
@pytest.mark.parametrize("copy", [None, True])
def test_decode_result_is_independent_of_mutable_buffer(layout, copy):
    buffer = bytearray(encode_predict_response(TENSORS, layout=layout))
    response = decode_predict_response(buffer, copy=copy)
    buffer[:] = bytes(len(buffer))
    buffer.clear()
    assert response.outputs == TENSORS


@pytest.mark.parametrize(
    ("wrap", "copy", "shares_memory"),
    [(bytes, None, True), (bytes, True, False), (bytearray, False, True)],
)
def test_decode_copy_option(wrap, copy, shares_memory):
    data = wrap(REQUEST)
    array = np.asarray(decode_predict_request(data, copy=copy).inputs["x"])
    assert np.shares_memory(array, np.frombuffer(data, "u1")) == shares_memory


@pytest.mark.parametrize("layout", ["content", "fields"])
@pytest.mark.parametrize(
    "value",
    [np.ones(40, "f4"), ["a", "b"], [ResourceHandle(name="v")], Variant("T", b"", [[1.5, 2.5]])],
    ids=["numbers", "strings", "handles", "variant"],
)
def test_small_output_does_not_retain_large_response(value, layout):
    data = encode_predict_response({"large": np.zeros(2**16, "f4"), "small": value}, layout=layout)
    initial_refcount = sys.getrefcount(data)
    outputs = decode_predict_response(data).outputs
    assert np.shares_memory(np.asarray(outputs["large"]), np.frombuffer(data, "u1"))
    del outputs["large"]
    assert outputs == {"small": Tensor(value)}
    assert sys.getrefcount(data) == initial_refcount


def test_copy_false_views_small_output_of_large_response():
    data = encode_predict_response({"large": np.zeros(2**16, "f4"), "small": np.ones(40, "f4")})
    output = decode_predict_response(data, copy=False).outputs["small"]
    assert np.shares_memory(np.asarray(output), np.frombuffer(data, "u1"))


def test_decode_tolerates_concurrent_buffer_mutation():
    original = REQUEST + encode_entry(
        2, "merged", encode_int32_tensor([2], 1), encode_int32_tensor([2], 2)
    )
    buffer = bytearray(original)

    def change(random):
        offset = random.randrange(len(buffer))
        buffer[offset] = random.choice([original[offset]] * 50 + [random.randrange(256)])

    with run_concurrently(change):
        for _ in range(2000):
            request = call_or_none(
                DecodeError, lambda: decode_predict_request(buffer, max_bytes=9999)
            )
            assert not request or all(tensor == tensor for tensor in request.inputs.values())


def test_encode_and_decode_are_thread_safe():
    def round_trip(index):
        inputs = {"x": Tensor(np.arange(index, 50_000))}
        messages = (encode_predict_request("m", inputs, layout="fields") for _ in range(10))
        return all(decode_predict_request(data).inputs == inputs for data in messages)

    assert run_in_threads(round_trip) == [True] * 4


@pytest.mark.parametrize("protocol", [4, 5])
def test_decoded_messages_pickle(protocol):
    response = encode_predict_response(TENSORS, model_spec=ModelSpec("m"))
    for result in decode_predict_request(REQUEST), decode_predict_response(response):
        restored = pickle.loads(pickle.dumps(result, protocol))
        assert (restored, type(restored)) == (result, type(result))
        assert restored.model_spec.name == "m"


class FakeChannel:
    """A fake gRPC channel that records each call and returns `reply()`."""

    def __init__(self, reply):
        self.reply, self.calls = reply, []

    def unary_unary(self, method):
        def call(request, **options):
            self.calls.append((method, request, options))
            return self.reply()

        return call


def test_client_forwards_call_options():
    channel = FakeChannel(lambda: encode_entry(1, "y", encode_int32_tensor([], 4)))
    response = PredictionClient(channel).predict(
        "m",
        TENSORS,
        signature="s",
        version=3,
        output_filter=["y"],
        timeout=2,
        metadata=[("k", "v")],
    )
    assert response.outputs == {"y": Tensor(4)}
    options = {"timeout": 2, "metadata": [("k", "v")]}
    assert channel.calls == [("/tensorflow.serving.PredictionService/Predict", REQUEST, options)]


def test_client_awaits_asynchronous_reply():
    client = PredictionClient(
        FakeChannel(lambda: asyncio.sleep(0, encode_entry(1, "y", encode_int32_tensor([], 4))))
    )
    assert asyncio.run(client.predict("m", {})).outputs == {"y": Tensor(4)}


def test_client_enforces_max_bytes():
    client = PredictionClient(
        FakeChannel(lambda: encode_entry(1, "y", encode_int32_tensor([26]))), max_bytes=100
    )
    with pytest.raises(DecodeError, match="over max_bytes of 100"):
        client.predict("m", {})


@pytest.mark.parametrize(("copy", "shares_memory"), [(None, False), (False, True)])
def test_client_copy_option(copy, shares_memory):
    data = encode_predict_response({"large": np.zeros(2**16, "f4"), "small": np.ones(40, "f4")})
    output = (
        PredictionClient(FakeChannel(lambda: data), copy=copy).predict("m", {}).outputs["small"]
    )
    assert np.shares_memory(np.asarray(output), np.frombuffer(data, "u1")) == shares_memory


def test_client_rejects_address_string():
    with assert_raises_exactly("channel must be a gRPC channel, got str", TypeError):
        PredictionClient("localhost:8500")


def test_predict_rejects_signature_name_keyword():
    channel = FakeChannel(None)
    with pytest.raises(TypeError, match=r"argument 'signature_name'; pass signature='rank'$"):
        PredictionClient(channel).predict("m", {}, signature_name="rank")
    assert channel.calls == []
