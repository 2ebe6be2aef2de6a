"""Corrupt tensors, compared with Tensor::FromProto. DIFFERENCES lists every allowed difference."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import oracle, shim
from tests.codec.tensor import support as s
from tests.codec.tensor.support import encode_float_field, encode_tensor, get_name
from tests.mutations import call_or_none, iter_single_mutations, mutated_bytes
from tests.oracle import encode_bytes_field, encode_message_field, encode_packed_field
from tfcore import (
    DataType,
    DecodeError,
    ResourceHandle,
    Tensor,
    Variant,
    parse_tensor,
    serialize_tensor,
)

MAX_BYTES = 2**16

# name: (tfcore's error pattern, a message that TensorFlow accepts, the values that it returns)
DIFFERENCES = {
    "too many values": (
        r"has \d+ values, but shape",
        encode_tensor("INT32", [1], encode_packed_field(s.INT_VAL, [1, 2])),
        [1],
    ),
    "half a complex number": (
        "must have an even number of values",
        encode_tensor("COMPLEX64", [2], encode_float_field(s.SCOMPLEX_VAL, [1, 2, 3])),
        [1 + 2j, 1 + 2j],
    ),
    "another dtype's field": (
        r"values in \w+, got them in",
        encode_tensor("HALF", [3], encode_float_field(s.FLOAT_VAL, [1, 2, 3])),
        [0, 0, 0],
    ),
    "integer too wide": (
        "does not fit in",
        encode_tensor("UINT8", [1], encode_packed_field(s.INT_VAL, [300])),
        [44],
    ),
    "content in an empty tensor": (
        r"requires 0,|follow 0 strings,",
        encode_tensor("UINT8", [0], encode_bytes_field(s.CONTENT, b"a")),
        [],
    ),
    "length beyond 32 bits": (
        "exceeds the maximum of 32 bits",
        encode_tensor(
            "STRING", [1], encode_bytes_field(s.CONTENT, oracle.encode_varint(2**32 + 1) + b"a")
        ),
        [b"a"],
    ),
    "another message as a handle": (
        "the message has no known field",
        encode_tensor(
            "RESOURCE", [1], encode_bytes_field(s.HANDLE_VAL, oracle.encode_varint_field(7, 1))
        ),
        [ResourceHandle()],
    ),
    "over max_bytes": (
        "over max_bytes",
        encode_tensor("UINT8", [MAX_BYTES + 1]),
        [0] * (MAX_BYTES + 1),
    ),
}


def reencode_with_tensorflow(data):
    return call_or_none(shim.RejectedError, shim.reencode_tensor, data, "fields")


def assert_matches_tensorflow(data):
    try:
        actual = parse_tensor(data, max_bytes=MAX_BYTES)
    except DecodeError as error:
        actual, reason = None, error.reason
    if actual is None:
        is_known_difference = any(re.search(text, reason) for text, *_ in DIFFERENCES.values())
        assert is_known_difference or reencode_with_tensorflow(data) is None, (data, reason)
    elif actual.dtype is not DataType.VARIANT:  # TensorFlow requires a registered variant type
        assert serialize_tensor(actual, layout="fields") == reencode_with_tensorflow(data), data


@pytest.mark.parametrize("name", DIFFERENCES)
def test_differs_rejects_input_that_tensorflow_misreads(name):
    text, data, values = DIFFERENCES[name]
    assert parse_tensor(reencode_with_tensorflow(data)).numpy().tolist() == values
    with pytest.raises(DecodeError) as caught:
        parse_tensor(data, max_bytes=MAX_BYTES)
    assert re.search(text, caught.value.reason)


def test_differs_rejects_invalid_tensor_in_unused_field():
    valid = encode_tensor("INT32", [], encode_packed_field(s.INT_VAL, [1]))
    data = valid + encode_message_field(
        s.VARIANT_VAL, encode_bytes_field(3, encode_tensor("INVALID", []))
    )
    assert reencode_with_tensorflow(data) == valid
    with pytest.raises(DecodeError, match="variant 0: tensor 0: the tensor has no dtype"):
        parse_tensor(data)


def test_differs_variant_accepts_any_type_name():
    data = encode_tensor(
        "VARIANT", [], encode_message_field(s.VARIANT_VAL, encode_bytes_field(1, "Unregistered"))
    )
    assert reencode_with_tensorflow(data) is None
    assert parse_tensor(data) == Tensor(Variant("Unregistered"))


@pytest.mark.parametrize("layout", s.LAYOUTS)
@pytest.mark.parametrize("dtype", s.DTYPES[:20] + s.DTYPES[21:], ids=get_name)
def test_single_mutations_match_tensorflow(dtype, layout):
    (row,) = (row for row in s.GOLDEN if row.tensor[0] == dtype and row.name.endswith("rank3"))
    for data in iter_single_mutations(row.encodings[layout]):
        assert_matches_tensorflow(data)


@settings(max_examples=1500)
@given(st.sampled_from(s.GOLDEN), st.sampled_from(s.LAYOUTS), st.data())
def test_mutated_input_matches_tensorflow(row, layout, data):
    assert_matches_tensorflow(data.draw(mutated_bytes(row.encodings[layout])))


_FIELD, _INTEGER = st.integers(3, 19), st.integers(0, 3) | st.integers(-(2**63), 2**64 - 1)
_FIELDS = st.one_of(
    st.builds(oracle.encode_varint_field, _FIELD, _INTEGER),
    st.builds(encode_packed_field, _FIELD, st.lists(_INTEGER, max_size=4)),
    st.builds(oracle.encode_fixed32_field, _FIELD, st.floats(width=32)),
    st.builds(oracle.encode_fixed64_field, _FIELD, st.floats()),
    st.builds(encode_float_field, _FIELD, st.lists(st.floats(width=32), max_size=4)),
    st.builds(oracle.encode_group_field, _FIELD),
)


@settings(max_examples=500)
@given(st.lists(st.integers(0, 3), max_size=2), st.lists(_FIELDS, max_size=4))
def test_arbitrary_fields_match_tensorflow(shape, fields):
    for dtype in s.DTYPES:
        assert_matches_tensorflow(encode_tensor(dtype, shape, *fields))


@pytest.mark.parametrize(
    "shape",
    [None, [-1], [-2], [1] * 254, [1] * 255, [0, 2**62, 2**62], [2**62, 2, 0], [2**62, 1, 0]],
    ids=lambda shape: str(shape)[:50],
)
def test_edge_case_shapes_match_tensorflow(shape):
    shim.run_in_child(assert_matches_tensorflow, encode_tensor("FLOAT", shape))
