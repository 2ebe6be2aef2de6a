"""Serialized handles for protobuf's edge cases. tests/interop also checks them in TensorFlow."""

from tests import oracle
from tests.codec.handle.support import encode_handle_with_shape, encode_nested_groups
from tests.oracle import (
    encode_bytes_field,
    encode_fixed32_field,
    encode_fixed64_field,
    encode_group_field,
    encode_message_field,
    encode_tag,
    encode_varint,
    encode_varint_field,
)


def make_shape_fields(dims, dtype=0):
    return {"dtypes_and_shapes": [(dtype, dims)]}


NAME = encode_bytes_field(3, "n")
WRONG_WIRE_TYPES = (
    encode_varint_field(1, 1)
    + encode_fixed32_field(3, 1)
    + encode_bytes_field(4, "a")
    + encode_group_field(6)
)

# name: (serialized handle, expected fields)
ACCEPTED = {
    "any order": (
        encode_varint_field(4, 7) + encode_bytes_field(3, "n") + encode_bytes_field(1, "d"),
        {"device": "d", "name": "n", "hash_code": 7},
    ),
    "last scalar takes precedence": (
        encode_bytes_field(3, "a")
        + encode_varint_field(4, 1)
        + encode_bytes_field(3, "b")
        + encode_varint_field(4, 0),
        {"name": "b"},
    ),
    "padded tag and length": (
        encode_varint(3 * 8 + 2, 5) + encode_varint(1, 5) + b"n",
        {"name": "n"},
    ),
    "padded number": (encode_tag(4, 0) + encode_varint(1, 10), {"hash_code": 1}),
    "bits beyond 64": (encode_tag(4, 0) + b"\xff" * 9 + b"\x7f", {"hash_code": 2**64 - 1}),
    "unknown fields": (
        encode_varint_field(7, -1)
        + encode_fixed32_field(8, 1)
        + encode_fixed64_field(99, 1)
        + encode_bytes_field(2**29 - 1, b"\xff")
        + NAME,
        {"name": "n"},
    ),
    "groups": (
        encode_group_field(9, encode_bytes_field(3, "inner"), encode_group_field(9))
        + encode_bytes_field(1, "d"),
        {"device": "d"},
    ),
    "groups 100 deep": (encode_nested_groups(100) + NAME, {"name": "n"}),
    "wrong wire types": (NAME + WRONG_WIRE_TYPES, {"name": "n"}),
    "missing shape": (encode_message_field(6), make_shape_fields([])),
    "shapes merge": (
        encode_message_field(
            6,
            encode_message_field(2, oracle.encode_shape([1])),
            encode_message_field(2, oracle.encode_shape([2])),
        ),
        make_shape_fields([1, 2]),
    ),
    "unknown dtype": (
        encode_message_field(6, encode_varint_field(1, -5)),
        make_shape_fields([], -5),
    ),
    "dtype beyond 32 bits": (
        encode_message_field(6, encode_varint_field(1, 2**32 + 1)),
        make_shape_fields([], 1),
    ),
    "negative size": (
        encode_handle_with_shape(oracle.encode_shape([-7, 2])),
        make_shape_fields([None, 2]),
    ),
    "last size takes precedence": (
        encode_handle_with_shape(
            encode_message_field(2, encode_varint_field(1, 1), encode_varint_field(1, 2))
        ),
        make_shape_fields([2]),
    ),
    "dimension names": (
        encode_handle_with_shape(
            encode_message_field(2, encode_varint_field(1, 3), encode_bytes_field(2, "é"))
        ),
        make_shape_fields([3]),
    ),
    "unknown rank takes precedence": (
        encode_handle_with_shape(encode_varint_field(3, 2), oracle.encode_shape([1])),
        make_shape_fields(None),
    ),
    "unknown rank reset": (
        encode_handle_with_shape(
            encode_varint_field(3, 1), oracle.encode_shape([1]), encode_varint_field(3, 0)
        ),
        make_shape_fields([1]),
    ),
    "largest size": (
        encode_handle_with_shape(oracle.encode_shape([2**63 - 1, None, 0])),
        make_shape_fields([2**63 - 1, None, 0]),
    ),
    "unknown fields in a shape": (
        encode_handle_with_shape(
            encode_varint_field(9, 1), encode_message_field(2, encode_fixed32_field(1, 1))
        ),
        make_shape_fields([0]),
    ),
}

# name: (serialized handle, expected reason, expected offset)
REJECTED = {
    "field 0": (
        encode_varint_field(4, 1) + encode_varint_field(0, 1),
        "expected a field number of at least 1, got 0",
        2,
    ),
    "wire type 6": (encode_tag(1, 6), "field 1 has the unknown wire type 6", 1),
    "wire type 7": (encode_tag(9, 7), "field 9 has the unknown wire type 7", 1),
    "truncated tag": (b"\x80", "a varint is truncated after 1 bytes", 0),
    "long tag": (encode_varint(8, 6) + b"\0", "a varint is longer than 5 bytes", 0),
    "missing number": (encode_tag(4, 0), "a varint is truncated after 0 bytes", 1),
    "long number": (encode_tag(4, 0) + encode_varint(1, 11), "a varint is longer than 10 bytes", 1),
    "long length": (encode_tag(3, 2) + encode_varint(0, 6), "a varint is longer than 5 bytes", 1),
    "truncated string": (
        encode_bytes_field(3, "abc")[:-1],
        "a truncated value needs 3 bytes, 2 remain",
        2,
    ),
    "huge string": (
        encode_tag(3, 2) + encode_varint(2**35 - 1),
        f"a truncated value needs {2**35 - 1} bytes, 0 remain",
        6,
    ),
    "truncated fixed32": (
        encode_fixed32_field(9, 1)[:-1],
        "a truncated value needs 4 bytes, 3 remain",
        1,
    ),
    "truncated fixed64": (
        encode_fixed64_field(9, 1)[:-1],
        "a truncated value needs 8 bytes, 7 remain",
        1,
    ),
    "value past the end of its message": (
        encode_message_field(6, encode_tag(2, 2), b"\2") + encode_varint_field(4, 1),
        "a truncated value needs 2 bytes, 0 remain",
        4,
    ),
    "unterminated group": (
        encode_tag(9, 3) + encode_varint_field(1, 1),
        "group 9 has no end tag",
        3,
    ),
    "unmatched end of group": (encode_tag(9, 4), "group 9 has an end tag but no start tag", 1),
    "end of another group": (
        encode_tag(9, 3) + encode_tag(8, 4),
        "group 8 has an end tag but no start tag",
        2,
    ),
    "groups 101 deep": (
        encode_nested_groups(101),
        "message nesting exceeds the maximum depth of 100",
        101,
    ),
    "groups a million deep": (
        encode_nested_groups(10**6),
        "message nesting exceeds the maximum depth of 100",
        101,
    ),
    "messages count as depth": (
        encode_message_field(6, encode_nested_groups(100)),
        "message nesting exceeds the maximum depth of 100",
        103,
    ),
    "device not UTF-8": (encode_bytes_field(1, b"ab\xff"), "device is not UTF-8", 4),
    "container not UTF-8": (encode_bytes_field(2, b"\xc0\x80"), "container is not UTF-8", 2),
    "name not UTF-8": (encode_bytes_field(3, b"\xed\xa0\x80"), "name is not UTF-8", 2),
    "type name not UTF-8": (
        encode_bytes_field(5, b"12345678\xc3"),
        "maybe_type_name is not UTF-8",
        10,
    ),
    "overwritten name not UTF-8": (
        encode_bytes_field(3, b"\xff") + encode_bytes_field(3, "a"),
        "name is not UTF-8",
        2,
    ),
    "dimension name not UTF-8": (
        encode_handle_with_shape(encode_message_field(2, encode_bytes_field(2, b"\xff"))),
        "a dimension's name is not UTF-8",
        8,
    ),
    "rank 255": (
        encode_handle_with_shape(oracle.encode_shape([1] * 255)),
        "rank 255 exceeds the maximum of 254",
        3,
    ),
    "overflow after a zero": (
        encode_handle_with_shape(oracle.encode_shape([0, 2**32, 2**31])),
        f"the size of shape [0, {2**32}, {2**31}] overflows int64",
        2,
    ),
}
