"""Variant.value, and the codec of a standalone VariantTensorDataProto."""

import pytest

from tests.assertions import assert_decode_error, assert_raises_exactly
from tests.oracle import encode_bytes_field, encode_varint, encode_varint_field
from tfcore import DecodeError, StringList, Tensor, Variant, protos, serialize_tensor
from tfcore._codec.tensor import decode_variant, write_variant
from tfcore.ragged import Ragged
from tfcore.tensor import RESULT_CLASSES

LIST, RAGGED = "tensorflow::TensorList", "RaggedTensorVariant"
OPTIONAL = "tensorflow::data::Optional"


def encode_list_metadata(*slots):
    return b"".join(map(encode_varint, [len(slots), *slots, 3, -1]))


def test_value_returns_none_for_unset_list_elements():
    assert Variant(LIST, encode_list_metadata(3, 0), [1, 2]).value() == [
        None,
        Tensor(1),
        Tensor(2),
        None,
    ]


def test_value_returns_ragged_strings_with_int64_splits():
    value = Variant(RAGGED, b"", [[0, 1, 2], ["a", "b"]]).value()
    assert (type(value), type(value.values)) == (Ragged, StringList)
    assert (value.row_splits.dtype, value.tolist()) == ("int64", [[b"a"], [b"b"]])


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ((LIST, b""), "metadata: a varint is truncated"),
        (
            (LIST, encode_varint(2**40)),
            f"metadata: expected {2**40} unset indices, but only 0 bytes",
        ),
        (
            (LIST, encode_list_metadata(2), [1]),
            "metadata: unset index 2 is out of range for length 2",
        ),
        ((LIST, encode_list_metadata(1, 1)), "metadata: duplicate unset index 1"),
        ((RAGGED,), "expected a tensor of values, got no tensors"),
        ((RAGGED, b"", [[0, 1], 5]), "expected values of rank 1 or higher"),
        (
            (RAGGED, b"", [[0.0, 1.0], [5]]),
            "tensor 0: row_splits must be int32 or int64, got float32",
        ),
        ((RAGGED, b"", [[0, 1], [0, 2], [5]]), "tensor 1: row_splits must start at 0"),
        ((RAGGED, b"", [[0, 2, 1], [5]]), "tensor 0: row_splits must be non-decreasing"),
        ((OPTIONAL, b""), "expected the byte 0 or 1 as metadata, got b''"),
        (("tensorflow::Tensor",), "expected one tensor, got 0"),
    ],
)
def test_value_rejects_inconsistent_fields(fields, reason):
    with pytest.raises(DecodeError, match=f"^{fields[0]}: {reason}"):
        Variant(*fields).value()


def test_value_rejects_unknown_type_name():
    known = f"{LIST}, {RAGGED}, {OPTIONAL}, tensorflow::Tensor"
    with assert_raises_exactly(
        f"cannot decode a variant with type_name 'Mine'; expected one of {known}"
    ):
        Variant("Mine").value()


def test_standalone_variant_matches_variant_val():
    variant = Variant("T", b"m", [[1, 2], Variant("U")])
    tensor = protos.TensorProto.FromString(serialize_tensor(variant, layout="fields"))
    data = tensor.variant_val[0].SerializeToString()
    assert write_variant(variant) == data
    assert decode_variant(data, RESULT_CLASSES, None, 2**20) == variant


def test_decode_variant_rejects_other_message_type():
    reason = "found no known field; the first is 1, of wire type 0"
    with assert_decode_error(f"{reason}, reading a VariantTensorDataProto", 0):
        decode_variant(
            encode_varint_field(1, 3) + encode_bytes_field(4, b"abcd"), RESULT_CLASSES, None, 2**20
        )
