"""A simple reference codec to compare tfcore's with, and encoders for single protobuf fields.

It shares no code with tfcore. Its decoders raise ValueError for input that tfcore must reject.

    encode_varint_field(1, 7) + encode_message_field(2, encode_shape([2, 3]))  # a message
"""

import struct

VARINT, FIXED64, DELIMITED, START_GROUP, END_GROUP, FIXED32 = range(6)


def encode_varint(value, size=1):
    """Return a varint, padded to at least `size` bytes. A negative value takes ten."""
    if value < 0:
        value += 2**64
    digits = []
    while value or len(digits) < size:
        value, digit = divmod(value, 128)
        digits.append(digit)
    return bytes([digit + 128 for digit in digits[:-1]] + digits[-1:])


def read_varint(data, offset, max_size=10):
    """Return the varint at an offset, and the offset that follows it."""
    value = 0
    for index, byte in enumerate(data[offset : offset + max_size]):
        value += byte % 128 * 128**index
        if byte < 128:
            return value, offset + index + 1
    raise ValueError(f"no varint at offset {offset}")


def as_bytes(item):
    return item.encode() if isinstance(item, str) else bytes(item)


def encode_string_list(items):
    items = [as_bytes(item) for item in items]
    return b"".join(encode_varint(len(item)) for item in items) + b"".join(items)


def decode_string_list(data, count):
    sizes, items, offset = [], [], 0
    for _ in range(count):
        size, offset = read_varint(data, offset, max_size=5)
        sizes.append(size)
    if offset + sum(sizes) != len(data) or any(size >= 2**32 for size in sizes):
        raise ValueError("the lengths do not add up to the bytes that follow")
    for size in sizes:
        items.append(bytes(data[offset : offset + size]))
        offset += size
    return items


# Each of these encodes one field, even if its value is the default.


def encode_tag(field, wire_type):
    return encode_varint(field * 8 + wire_type)


def encode_varint_field(field, value):
    return encode_tag(field, VARINT) + encode_varint(value)


def encode_fixed32_field(field, value, code="f"):
    return encode_tag(field, FIXED32) + struct.pack(f"<{code}", value)


def encode_fixed64_field(field, value, code="d"):
    return encode_tag(field, FIXED64) + struct.pack(f"<{code}", value)


def encode_bytes_field(field, value):
    value = as_bytes(value)
    return encode_tag(field, DELIMITED) + encode_varint(len(value)) + value


def encode_message_field(field, *fields):
    return encode_bytes_field(field, b"".join(fields))


def encode_packed_field(field, values):
    return encode_message_field(field, *map(encode_varint, values))


def encode_group_field(field, *fields):
    return encode_tag(field, START_GROUP) + b"".join(fields) + encode_tag(field, END_GROUP)


# These encode as protobuf does, omitting fields that have their default value.


def encode_optional_field(field, value):
    if not value:
        return b""
    return (
        encode_varint_field(field, value)
        if isinstance(value, int)
        else encode_bytes_field(field, value)
    )


def encode_shape(dims):
    """Return a TensorShapeProto. None is an unknown size or rank."""
    if dims is None:
        return encode_varint_field(3, 1)
    return b"".join(
        encode_message_field(2, encode_optional_field(1, -1 if size is None else size))
        for size in dims
    )


def encode_handle(
    device="", container="", name="", hash_code=0, maybe_type_name="", dtypes_and_shapes=()
):
    """Return a ResourceHandleProto."""
    scalars = device, container, name, hash_code, maybe_type_name
    fields = [encode_optional_field(field, value) for field, value in enumerate(scalars, 1)]
    for dtype, dims in dtypes_and_shapes:
        fields.append(
            encode_message_field(
                6, encode_optional_field(1, dtype), encode_message_field(2, encode_shape(dims))
            )
        )
    return b"".join(fields)
