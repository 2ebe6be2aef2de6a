"""Each limit is checked before allocation, and input at the limit is accepted."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.assertions import assert_decode_error, assert_raises_exactly
from tests.codec.tensor import support as s
from tests.codec.tensor.amplification_cases import (
    AMPLIFICATION_CASES,
    apply_repeatedly,
    make_broadcast_array,
)
from tests.codec.tensor.support import encode_tensor, encode_variant_tensor
from tests.leaks import measure_peak_memory
from tests.oracle import encode_bytes_field, encode_packed_field
from tfcore import (
    DecodeError,
    InvalidArgumentError,
    Tensor,
    TensorProto,
    Variant,
    make_ndarray,
    make_tensor_proto,
    parse_tensor,
    serialize_tensor,
    serialized_tensor_size,
)


@pytest.mark.parametrize("name", AMPLIFICATION_CASES)
def test_amplification_is_rejected_before_allocation(name):
    text, function, make = AMPLIFICATION_CASES[name]
    argument = make()

    def call():
        with pytest.raises(InvalidArgumentError, match=text):
            function(argument)

    assert measure_peak_memory(call) < 2**23


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and /proc")
def test_amplification_is_rejected_under_resource_limits():
    command = [sys.executable, "-m", "tests.codec.tensor.amplification_cases"]
    process = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert (process.returncode, process.stdout.splitlines()) == (0, list(AMPLIFICATION_CASES)), (
        process.stderr
    )


@pytest.mark.parametrize(
    ("data", "cost"),
    [
        (encode_tensor("INT64", [10], encode_packed_field(s.INT64_VAL, [1])), 80),
        (encode_tensor("UINT8", [3], encode_bytes_field(s.CONTENT, b"abc")), 3),
        (
            encode_tensor("STRING", [10], encode_bytes_field(s.STRING_VAL, bytes(300))),
            10 * (8 + 300),
        ),
        (encode_tensor("STRING", [1], encode_bytes_field(s.STRING_VAL, bytes(300))), 8 + 300),
    ],
    ids=["filled", "content", "repeated string", "long string"],
)
def test_max_bytes_is_exact(data, cost):
    for read in (parse_tensor, make_ndarray):
        for source in (data, TensorProto.FromString(data)):
            assert read(source, max_bytes=cost).shape == parse_tensor(data).shape
            with pytest.raises(
                DecodeError, match=f"least {cost} bytes, over max_bytes of {cost - 1}"
            ):
                read(source, max_bytes=cost - 1)


def test_max_bytes_accepts_huge_and_rejects_negative_values():
    assert parse_tensor(encode_tensor("FLOAT", []), max_bytes=10**30) == Tensor(0.0)
    with assert_raises_exactly("max_bytes must not be negative, got -1"):
        parse_tensor(encode_tensor("FLOAT", []), max_bytes=-1)


def test_decoding_and_encoding_share_depth_limit():
    deepest = apply_repeatedly(lambda x: Tensor(Variant("", b"", [x])), Tensor([1]), 49)
    data = apply_repeatedly(
        encode_variant_tensor, encode_tensor("INT32", [1], encode_packed_field(s.INT_VAL, [1])), 49
    )
    assert serialize_tensor(deepest, layout="fields") == data
    assert parse_tensor(data) == parse_tensor(TensorProto.FromString(data)) == deepest
    with pytest.raises(DecodeError, match="nesting exceeds the maximum depth of 100"):
        parse_tensor(encode_variant_tensor(data))
    with assert_raises_exactly("message nesting exceeds the maximum depth of 100"):
        serialize_tensor(Variant("", b"", [deepest]))


def test_max_rank_is_254():
    nested, data = (
        apply_repeatedly(lambda x: [x], 7, 254),
        encode_tensor("INT32", [1] * 254, encode_packed_field(s.INT_VAL, [7])),
    )
    assert serialize_tensor(nested, layout="fields") == data
    assert parse_tensor(data) == Tensor(nested)
    with assert_raises_exactly("nesting depth exceeds the maximum rank of 254"):
        Tensor([nested])
    with pytest.raises(InvalidArgumentError, match="rank of shape exceeds the maximum of 254"):
        make_tensor_proto(7, shape=[1] * 255)


@pytest.mark.parametrize("dtype", ["FLOAT", "STRING", "VARIANT"])
@pytest.mark.parametrize("convert", [Tensor.numpy, np.asarray])
def test_numpy_conversion_enforces_numpy_limits(dtype, convert):
    assert convert(parse_tensor(encode_tensor(dtype, [1] * 64))).ndim == 64
    with assert_raises_exactly("rank 65 exceeds NumPy's maximum of 64"):
        convert(parse_tensor(encode_tensor(dtype, [1] * 65)))
    empty = parse_tensor(encode_tensor(dtype, [0, 2**62, 2**62]))
    assert serialize_tensor(empty) == encode_tensor(dtype, empty.shape)
    with assert_raises_exactly(f"shape {list(empty.shape)} is too large for NumPy"):
        convert(empty)


def test_max_message_size_is_one_byte_under_2_gib():
    assert serialized_tensor_size(make_broadcast_array(1, "u1", 2**31 - 19)) == 2**31 - 1
    with pytest.raises(InvalidArgumentError, match="2147483648 bytes"):
        serialized_tensor_size(make_broadcast_array(1, "u1", 2**31 - 18))


def test_parse_tensor_rejects_2_gib_input_before_reading():
    with assert_decode_error(
        "the message has 2147483648 bytes; protobuf's limit is under 2 GiB", 0
    ):
        parse_tensor(np.empty(2**31, np.uint8))  # its pages are never accessed


def test_make_tensor_proto_does_not_expand_fill_value():
    expected = encode_tensor("INT32", [2**30, 2**30], encode_packed_field(s.INT_VAL, [7]))
    assert make_tensor_proto(7, shape=[2**30, 2**30]).SerializeToString() == expected
