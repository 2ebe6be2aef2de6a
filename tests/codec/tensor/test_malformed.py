"""Every error that decoding a TensorProto can raise."""

import numpy as np
import pytest

from tests import assertions
from tests.codec.tensor import support as s
from tests.codec.tensor.support import encode_float_field, encode_tensor, encode_variant_tensor
from tests.mutations import call_or_none, iter_single_mutations
from tests.oracle import (
    encode_bytes_field,
    encode_fixed32_field,
    encode_message_field,
    encode_packed_field,
    encode_tag,
    encode_varint,
    encode_varint_field,
)
from tfcore import (
    DecodeError,
    ResourceHandle,
    Tensor,
    TensorProto,
    make_ndarray,
    parse_tensor,
    peek_tensor,
    serialize_tensor,
)


def assert_tensor_decode_error(reason, offset):
    return assertions.assert_decode_error(f"{reason}, reading a TensorProto", offset)


INVALID_HEADERS = {
    "empty input": (b"", "the tensor has no dtype"),
    "dtype 0": (encode_tensor(0, []), "the tensor has no dtype"),
    "reference dtype": (encode_tensor(101, []), "no tensor has the dtype DT_FLOAT_REF"),
    "unknown dtype": (encode_tensor(34, []), "no tensor has the dtype 34"),
    "negative dtype": (encode_tensor(-1, []), "no tensor has the dtype -1"),
    "negative size": (encode_tensor(1, [2, -1]), "dimension 1 has the negative size -1"),
    "rank 255": (encode_tensor(1, [1] * 255), "rank 255 exceeds the maximum of 254"),
    "overflow before a zero": (
        encode_tensor(1, [2**62, 2, 0]),
        f"the size of shape [{2**62}, 2, 0] overflows int64",
    ),
}

INVALID_VALUES = {
    "short content": (
        encode_tensor("FLOAT", [2], encode_bytes_field(s.CONTENT, bytes(7))),
        "tensor_content has 7 bytes, but DT_FLOAT of shape [2] requires 8",
        10,
    ),
    "content in an empty tensor": (
        encode_tensor("UINT8", [0], encode_bytes_field(s.CONTENT, b"a")),
        "tensor_content has 1 bytes, but DT_UINT8 of shape [0] requires 0",
        8,
    ),
    "bool above 1": (
        encode_tensor("BOOL", [3], encode_bytes_field(s.CONTENT, b"\1\0\2")),
        "bool element 2 must be 0 or 1, got 2",
        12,
    ),
    "truncated float": (
        encode_tensor("FLOAT", [2], encode_bytes_field(s.FLOAT_VAL, bytes(5))),
        "a packed field has 5 bytes, which is not a multiple of 4",
        10,
    ),
    "truncated varint": (
        encode_tensor("INT32", [2], encode_bytes_field(s.INT_VAL, b"\1\x80")),
        "a packed field ends inside a varint",
        12,
    ),
    "long varint among many": (
        encode_tensor(
            "INT32", [99], encode_message_field(s.INT_VAL, b"\1", encode_varint(1, 11), bytes(97))
        ),
        "a varint is longer than 10 bytes",
        11,
    ),
    "long varint in an unused field": (
        encode_tensor(
            "FLOAT",
            [],
            encode_fixed32_field(s.FLOAT_VAL, 1),
            encode_bytes_field(s.INT_VAL, encode_varint(1, 11)),
        ),
        "a varint is longer than 10 bytes",
        11,
    ),
    "unknown wire type": (
        encode_tensor("FLOAT", [], encode_tag(5, 7)),
        "field 5 has the unknown wire type 7",
        5,
    ),
    "error in a nested tensor": (
        encode_variant_tensor(encode_tensor(1, []), encode_tensor(0, [])),
        "variant 0: tensor 1: the tensor has no dtype",
        14,
    ),
}


@pytest.mark.parametrize("read", [parse_tensor, peek_tensor, make_ndarray])
@pytest.mark.parametrize("name", INVALID_HEADERS)
def test_decode_rejects_invalid_header(name, read):
    data, reason = INVALID_HEADERS[name]
    with assert_tensor_decode_error(reason, 0):
        read(data)


@pytest.mark.parametrize("name", INVALID_VALUES)
def test_parse_tensor_rejects_invalid_values(name):
    data, reason, offset = INVALID_VALUES[name]
    with assert_tensor_decode_error(reason, offset):
        parse_tensor(data)


def test_out_type_mismatch_reports_both_dtypes():
    with assert_tensor_decode_error("expected dtype float32 (out_type), got int64", 0):
        parse_tensor(encode_tensor("INT64", []), "float32")


def test_raw_jpeg_in_string_content_reports_missing_length_prefix():
    with pytest.raises(DecodeError, match="expected to begin with a length prefix"):
        parse_tensor(
            encode_tensor(
                "STRING", [1], encode_bytes_field(s.CONTENT, b"\xff\xd8\xff\xe0\0\x10JFIF")
            )
        )


@pytest.mark.parametrize(("dtype", "field"), [("RESOURCE", 14), ("VARIANT", 15)])
def test_parse_tensor_rejects_invalid_utf8_name(dtype, field):
    with pytest.raises(DecodeError, match=r"(handle|variant) 1: .*UTF-8"):
        parse_tensor(
            encode_tensor(
                dtype,
                [2],
                encode_message_field(field),
                encode_message_field(field, encode_bytes_field(1, b"\xff")),
            )
        )


@pytest.mark.parametrize("size", [0, 1])
@pytest.mark.parametrize(
    ("dtype", "name", "values"),
    [
        ("INT32", "int_val", encode_packed_field(s.INT_VAL, [1, 2])),
        ("STRING", "string_val", encode_bytes_field(s.STRING_VAL, b"") * 2),
        ("COMPLEX64", "scomplex_val", encode_float_field(s.SCOMPLEX_VAL, [1, 2, 3, 4])),
        ("FLOAT8_E5M2", "float8_val", encode_bytes_field(s.FLOAT8_VAL, b"ab")),
        ("VARIANT", "variant_val", encode_message_field(s.VARIANT_VAL) * 2),
    ],
)
def test_differs_rejects_more_values_than_shape(dtype, name, values, size):
    header = encode_tensor(dtype, [size])
    with assert_tensor_decode_error(
        f"{name} has 2 values, but shape [{size}] allows at most {size}", len(header)
    ):
        parse_tensor(header + values)


def test_differs_rejects_odd_complex_value_count():
    with assert_tensor_decode_error("scomplex_val must have an even number of values, got 3", 8):
        parse_tensor(encode_tensor("COMPLEX64", [2], encode_float_field(s.SCOMPLEX_VAL, [1, 2, 3])))


def test_differs_rejects_values_in_wrong_typed_field():
    with assert_tensor_decode_error(
        "expected DT_HALF values in half_val, got them in float_val", 8
    ):
        parse_tensor(encode_tensor("HALF", [3], encode_float_field(s.FLOAT_VAL, [1, 2, 3])))


@pytest.mark.parametrize("before", [0, 100, 300])
@pytest.mark.parametrize(
    ("dtype", "field", "bits"),
    [("UINT2", 7, 2), ("INT4", 7, 4), ("UINT8", 7, 8), ("HALF", 13, 16), ("UINT32", 16, 32)],
)
def test_differs_rejects_integer_out_of_signed_and_unsigned_range(dtype, field, bits, before):
    for value in (2**bits, -(2 ** (bits - 1)) - 1, 2**40):
        data = encode_tensor(
            dtype, [before + 1], encode_packed_field(field, [1] * before + [value])
        )
        offset = len(data) - len(encode_varint(value))
        with assert_tensor_decode_error(f"the value {value} does not fit in {bits} bits", offset):
            parse_tensor(data)


@pytest.mark.parametrize("read", [parse_tensor, peek_tensor, make_ndarray])
@pytest.mark.parametrize(
    "data", ["text", None, 5, ResourceHandle().to_proto(), np.array([b"a"], "O")]
)
def test_decode_rejects_wrong_input_type(read, data):
    with pytest.raises(TypeError, match="expected a"):
        read(data)


@pytest.mark.parametrize("layout", s.LAYOUTS)
@pytest.mark.parametrize("name", s.make_sample_tensors())
def test_parse_tensor_rejects_truncated_field(name, layout):
    data = serialize_tensor(s.make_sample_tensors()[name], layout=layout)
    for end in range(1, len(data)):
        between_fields = call_or_none(Exception, TensorProto.FromString, data[:end]) is not None
        exact = np.frombuffer(data[:end], np.uint8).copy()  # so that a sanitizer sees an over-read
        assert (call_or_none(DecodeError, parse_tensor, exact) is not None) == between_fields


@pytest.mark.parametrize("layout", s.LAYOUTS)
@pytest.mark.parametrize("name", s.make_sample_tensors())
def test_mutated_input_is_rejected_or_round_trips(name, layout):
    for data in iter_single_mutations(
        serialize_tensor(s.make_sample_tensors()[name], layout=layout)
    ):
        tensor = call_or_none(DecodeError, lambda data: parse_tensor(data, max_bytes=2**16), data)
        if isinstance(tensor, Tensor):
            assert parse_tensor(serialize_tensor(tensor, layout=layout)) == tensor


def test_make_ndarray_validates_message():
    for data in (
        INVALID_VALUES["short content"][0],
        encode_tensor(7, [1], encode_bytes_field(8, bytes(300)) * 2),
    ):
        with pytest.raises(DecodeError, match="shape"):
            make_ndarray(TensorProto.FromString(data))
    with pytest.raises(DecodeError, match="negative size"):
        make_ndarray(
            TensorProto.FromString(encode_tensor(7, [-1, -1], encode_bytes_field(8, bytes(300))))
        )


def test_peek_tensor_ignores_values():
    assert peek_tensor(encode_tensor("UINT8", [2**40], encode_varint_field(s.INT_VAL, 300))) == (
        4,
        (2**40,),
    )


@pytest.mark.parametrize("values", [{"float_val": [1] * 2**14}, {"tensor_content": bytes(2**16)}])
def test_make_ndarray_validates_unused_fields_of_large_message(values):
    shape = {"dim": [{"size": 2**14}]}
    message = TensorProto(dtype=1, tensor_shape=shape, variant_val=[{"tensors": [{}]}], **values)
    for source in message, message.SerializeToString():
        with pytest.raises(DecodeError, match="variant 0: tensor 0: the tensor has no dtype"):
            make_ndarray(source)


@pytest.mark.parametrize("read", [parse_tensor, peek_tensor, make_ndarray])
def test_decode_rejects_other_formats(read):
    with assert_tensor_decode_error("group 12 has an end tag but no start tag", 1):
        read(b"data")
    with assert_tensor_decode_error("the tensor has no dtype", 0):
        read(
            encode_message_field(
                1, encode_message_field(1, encode_bytes_field(1, "an Example's feature"))
            )
        )
