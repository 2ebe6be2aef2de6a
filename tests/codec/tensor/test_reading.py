"""The alternative encodings of a valid TensorProto, and the rules for omitted values."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import oracle
from tests.codec.tensor import support as s
from tests.codec.tensor.support import (
    HANDLE,
    assert_same_array,
    encode_float_field,
    encode_tensor,
    get_name,
)
from tests.oracle import (
    encode_bytes_field,
    encode_fixed32_field,
    encode_fixed64_field,
    encode_group_field,
    encode_message_field,
    encode_packed_field,
    encode_varint,
    encode_varint_field,
)
from tfcore import DataType, ResourceHandle, Tensor, Variant, parse_tensor, serialize_tensor

VARINT_FIELDS = {"INT64": s.INT64_VAL, "UINT32": s.UINT32_VAL, "UINT64": s.UINT64_VAL}


def parse_values(data):
    return parse_tensor(data).numpy().tolist()


@pytest.mark.parametrize(
    ("dtype", "encode_unpacked", "encode_packed"),
    [
        (
            "FLOAT",
            lambda v: encode_fixed32_field(s.FLOAT_VAL, v),
            lambda v: encode_float_field(s.FLOAT_VAL, v),
        ),
        (
            "DOUBLE",
            lambda v: encode_fixed64_field(s.DOUBLE_VAL, v),
            lambda v: encode_float_field(s.DOUBLE_VAL, v, "<f8"),
        ),
        (
            "INT16",
            lambda v: encode_varint_field(s.INT_VAL, v),
            lambda v: encode_packed_field(s.INT_VAL, v),
        ),
        (
            "INT64",
            lambda v: encode_varint_field(s.INT64_VAL, v),
            lambda v: encode_packed_field(s.INT64_VAL, v),
        ),
    ],
    ids=["float", "double", "int16", "int64"],
)
def test_packed_and_unpacked_fields_are_concatenated(dtype, encode_unpacked, encode_packed):
    for fields in (
        [encode_packed([1, -2, 300, 4])],
        [encode_unpacked(1), encode_unpacked(-2), encode_unpacked(300), encode_unpacked(4)],
        [encode_packed([1, -2]), encode_packed([]), encode_packed([300, 4])],
        [encode_packed([]), encode_packed([1, -2, 300, 4])],
        [
            encode_unpacked(1),
            encode_varint_field(99, 5),
            encode_packed([-2, 300]),
            encode_group_field(50, encode_unpacked(9)),
            encode_unpacked(4),
        ],
    ):
        assert parse_values(encode_tensor(dtype, [4], *fields)) == [1, -2, 300, 4]


def test_complex_value_may_span_two_fields():
    fields = encode_float_field(s.SCOMPLEX_VAL, [1, 2, 3]), encode_fixed32_field(s.SCOMPLEX_VAL, 4)
    assert parse_values(encode_tensor("COMPLEX64", [2], *fields)) == [1 + 2j, 3 + 4j]


@pytest.mark.parametrize(
    ("dtype", "values", "expected"),
    [
        (3, encode_packed_field(s.INT_VAL, [1, 2]), [1, 2]),
        (4, encode_bytes_field(s.CONTENT, b"ab"), [97, 98]),
        (7, encode_bytes_field(s.STRING_VAL, b"a"), [b"a", b"a"]),
    ],
)
def test_field_order_is_ignored(dtype, values, expected):
    fields = (
        encode_varint_field(1, dtype),
        encode_message_field(2, oracle.encode_shape([2])),
        values,
        encode_varint_field(3, 9),
        encode_fixed64_field(77, 1),
    )
    for order in itertools.permutations(fields):
        assert parse_values(b"".join(order)) == expected


def test_last_dtype_and_content_override_and_shapes_merge():
    first = encode_tensor("FLOAT", [1], encode_bytes_field(s.CONTENT, b"abcd"))
    assert parse_values(
        first + encode_tensor("UINT8", [2], encode_bytes_field(s.CONTENT, b"\1\2"))
    ) == [[1, 2]]


def test_last_float8_val_overrides():
    fields = encode_bytes_field(s.FLOAT8_VAL, b"\0\0\0"), encode_bytes_field(s.FLOAT8_VAL, b"\x3c")
    assert parse_values(encode_tensor("FLOAT8_E4M3FN", [2], *fields)) == [1.5, 1.5]


def test_nonempty_content_overrides_typed_field():
    typed = encode_packed_field(s.INT_VAL, [7])
    assert parse_values(
        encode_tensor("UINT8", [1], typed, encode_bytes_field(s.CONTENT, b"\1"))
    ) == [1]
    assert parse_values(encode_tensor("UINT8", [1], typed, encode_bytes_field(s.CONTENT, b""))) == [
        7
    ]


def test_other_typed_field_is_ignored_if_expected_one_has_values():
    assert (
        parse_values(
            encode_tensor(
                "INT32",
                [],
                encode_float_field(s.FLOAT_VAL, [1, 2]),
                encode_varint_field(s.INT_VAL, 3),
            )
        )
        == 3
    )


def test_fields_with_wrong_wire_type_are_skipped():
    wrong = (
        encode_fixed32_field(1, 1),
        encode_varint_field(2, 1),
        encode_varint_field(s.CONTENT, 1),
        encode_fixed64_field(s.STRING_VAL, 1),
    )
    assert (
        parse_values(encode_tensor("STRING", [], encode_bytes_field(s.STRING_VAL, b"a"), *wrong))
        == b"a"
    )
    assert (
        parse_values(
            encode_tensor(
                "FLOAT",
                [],
                encode_varint_field(s.FLOAT_VAL, 1),
                encode_fixed32_field(s.FLOAT_VAL, 2),
            )
        )
        == 2
    )


def test_missing_shape_is_scalar_and_unknown_rank_is_ignored():
    assert parse_tensor(encode_varint_field(1, 3)).shape == ()
    assert parse_tensor(encode_tensor("INT32", None)).shape == ()
    assert parse_tensor(
        encode_tensor("INT32", [2], encode_message_field(2, encode_varint_field(3, 1)))
    ).shape == (2,)


def test_single_float_fills_shape():
    data = encode_tensor("FLOAT", [100, 28], encode_fixed32_field(s.FLOAT_VAL, 1.5))
    assert_same_array(parse_tensor(data).numpy(), np.full((100, 28), 1.5, np.float32))


@pytest.mark.parametrize("dtype", s.NUMBERS, ids=get_name)
def test_missing_numbers_repeat_last_or_are_zero(dtype):
    stored = np.array([0, 1]).astype(dtype.numpy_dtype)
    typed = serialize_tensor(stored, dtype, layout="fields").removeprefix(encode_tensor(dtype, [2]))
    for size in (3, 2**14 + 2, 40_001):
        expected = np.pad(stored, (0, size - 2), "edge")
        assert_same_array(parse_tensor(encode_tensor(dtype, [size], typed)).numpy(), expected)
    assert_same_array(
        parse_tensor(encode_tensor(dtype, [3])).numpy(), np.zeros(3, dtype.numpy_dtype)
    )


@pytest.mark.parametrize("container", [bytes, bytearray])
def test_missing_strings_repeat_last_or_are_empty(container):
    fields = encode_bytes_field(s.STRING_VAL, b"a"), encode_bytes_field(s.STRING_VAL, b"bc")
    data = container(encode_tensor("STRING", [300], *fields))
    assert parse_values(data) == parse_tensor(data).strings == [b"a"] + [b"bc"] * 299
    assert parse_values(container(encode_tensor("STRING", [2]))) == [b"", b""]


def test_missing_handles_and_variants_are_empty():
    handles = parse_values(
        encode_tensor("RESOURCE", [3], encode_bytes_field(s.HANDLE_VAL, HANDLE.serialize()))
    )
    assert handles == [HANDLE, ResourceHandle(), ResourceHandle()]
    assert handles[1] is not handles[2]
    variants = parse_values(
        encode_tensor(
            "VARIANT", [2], encode_message_field(s.VARIANT_VAL, encode_bytes_field(1, "T"))
        )
    )
    assert variants == [Variant("T"), Variant("")]


def test_differs_variant_accepts_any_type_name():
    nested = encode_tensor("INT32", [2], encode_varint_field(s.INT_VAL, 5))
    variant = encode_message_field(
        s.VARIANT_VAL,
        encode_bytes_field(3, nested),
        encode_bytes_field(2, b"\xff"),
        encode_bytes_field(1, "é"),
    )
    assert parse_values(encode_tensor("VARIANT", [], variant)) == Variant("é", b"\xff", [[5, 5]])


def test_tensor_list_decodes_to_variant():
    (row,) = (row for row in s.GOLDEN if row.name == "variant scalar")
    variant = parse_values(row.encodings["serialize_tensor"])
    assert variant.type_name == "tensorflow::TensorList"
    assert [(tensor.dtype, tensor.shape) for tensor in variant.tensors] == [(1, (2,)), (1, (3,))]


@pytest.mark.parametrize(
    ("dtype", "field", "wire", "expected"),
    [
        ("INT8", s.INT_VAL, [255, -128], [-1, -128]),
        ("UINT8", s.INT_VAL, [-1, 255], [255, 255]),
        ("INT4", s.INT_VAL, [15, -8], [-1, -8]),
        ("INT32", s.INT_VAL, [2**32 - 1, -(2**31)], [-1, -(2**31)]),
        ("HALF", s.HALF_VAL, [0xBC00, 0xBC00 - 2**16], [-1, -1]),
        ("BOOL", s.BOOL_VAL, [2, 2**40], [True, True]),
    ],
)
def test_integer_may_be_signed_or_unsigned(dtype, field, wire, expected):
    assert parse_tensor(encode_tensor(dtype, [2], encode_packed_field(field, wire))) == Tensor(
        expected, dtype
    )


@pytest.mark.parametrize("size", range(1, 11))
def test_varint_of_each_size_at_each_simd_offset(size):
    for value in (2 ** (7 * size - 7), min(2 ** (7 * size), 2**64) - 1):
        for index in [*range(75), 139, *range(250, 260)]:
            values = [1] * index + [value] + [2] * (index * 7 % 90)
            data = encode_tensor("UINT64", [len(values)], encode_packed_field(s.UINT64_VAL, values))
            assert parse_values(data) == values
            assert serialize_tensor(values, "uint64", layout="fields") == data


@pytest.mark.parametrize("size", range(2, 11))
def test_padded_varints_are_accepted(size):
    data = encode_tensor(
        "INT32",
        [100],
        encode_message_field(s.INT_VAL, *(encode_varint(n, size) for n in range(100))),
    )
    assert parse_values(data) == list(range(100))


@pytest.mark.parametrize("value", [1, 200, 2**20, -1])
def test_counts_at_block_and_gil_release_boundaries(value):
    for count in (63, 64, 65, 71, 72, 73, 239, 240, 241, 255, 256, 257, 320, 2**15 - 1, 2**18):
        data = encode_tensor(
            "INT64", [count], encode_bytes_field(s.INT64_VAL, encode_varint(value) * count)
        )
        assert_same_array(parse_tensor(data).numpy(), np.full(count, value))
        assert serialize_tensor(np.full(count, value), layout="fields") == data


@given(st.sampled_from(s.INTEGERS), st.data())
def test_integers_match_oracle(dtype, data):
    array = data.draw(s.arrays(dtype))
    field, values = VARINT_FIELDS.get(dtype.name, s.INT_VAL), map(int, array.flat)
    expected = encode_tensor(
        dtype, array.shape, encode_packed_field(field, values) if array.size else b""
    )
    assert serialize_tensor(array, dtype, layout="fields") == expected
    assert_same_array(parse_tensor(expected).numpy(), array)


def test_out_type_accepts_any_dtype_specifier():
    data = encode_tensor("INT64", [], encode_varint_field(s.INT64_VAL, 7))
    for out_type in (None, "int64", np.int64, 9, DataType.INT64):
        assert parse_tensor(data, out_type) == Tensor(np.int64(7))


@pytest.mark.parametrize("value", [1, 2**7, 2**14, 2**56, 2**63])
def test_packed_field_shorter_than_simd_window(value):
    for count in range(1, 80):
        values = [0] * (count % 3) + [value] * count
        data = encode_tensor("UINT64", [len(values)], encode_packed_field(s.UINT64_VAL, values))
        assert parse_tensor(data).numpy().tolist() == values
