"""Hypothesis strategies for handle fields and for arbitrary serialized messages."""

import math

from hypothesis import strategies as st

from tests import oracle

CPU = "/job:localhost/replica:0/task:0/device:CPU:0"
ALL_FIELDS = (CPU, "größe", "name", 2**64 - 1, "Table", ((1, (2, None, 0)), (9, None), (77, ())))

_texts = st.sampled_from(["", "a", CPU, CPU.replace("0", "1"), "é", "名前\U0001f600", "n" * 200])
_dims = st.lists(st.sampled_from([None, 0, 1, 127, 128, 2**40]), max_size=4).map(tuple)
_shapes = st.none() | _dims.filter(lambda dims: math.prod(filter(None, dims)) < 2**63)
_pairs = st.lists(st.tuples(st.integers(-1, 140), _shapes), max_size=3).map(tuple)

handle_fields = st.tuples(_texts, _texts, _texts, st.integers(0, 2**64 - 1), _texts, _pairs)

_fields = st.integers(1, 7)
_leaves = st.one_of(
    st.builds(
        oracle.encode_varint_field, _fields, st.sampled_from([0, 1, 300, 2**32 + 1, 2**62, -1, -2])
    ),
    st.builds(oracle.encode_bytes_field, _fields, st.sampled_from([b"", b"a", "é", b"\xff"])),
    st.builds(oracle.encode_fixed32_field, _fields, st.just(1.0)),
    st.builds(oracle.encode_fixed64_field, _fields, st.just(1.0)),
    st.builds(oracle.encode_group_field, _fields, st.just(oracle.encode_varint_field(1, 1))),
)


def _message_fields(field, inner):
    return st.lists(inner | _leaves, max_size=3).map(
        lambda parts: oracle.encode_message_field(field, *parts)
    )


# Known and unknown fields, of each wire type, repeated and in any order, at each level.
messages = st.lists(
    _leaves | _message_fields(6, _message_fields(2, _message_fields(2, _leaves))), max_size=5
).map(b"".join)


def get_fields(handle):
    """Return a handle's fields, as the golden files represent them."""
    pairs = tuple((dtype, shape.dims) for dtype, shape in handle.dtypes_and_shapes)
    return (
        handle.device,
        handle.container,
        handle.name,
        handle.hash_code,
        handle.maybe_type_name,
        pairs,
    )


def encode_handle_with_shape(*fields):
    """Return a serialized handle whose one shape has these fields."""
    return oracle.encode_message_field(6, oracle.encode_message_field(2, *fields))


def encode_nested_groups(depth):
    return (
        oracle.encode_tag(9, oracle.START_GROUP) * depth
        + oracle.encode_tag(9, oracle.END_GROUP) * depth
    )
