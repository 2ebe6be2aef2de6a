"""Small inputs that expand to huge results. As a script, runs them all under resource limits."""

import resource

import numpy as np

from tests.codec.tensor.support import STRING_VAL, VARIANT_VAL, encode_tensor, encode_variant_tensor
from tests.oracle import encode_bytes_field, encode_message_field, encode_tag, encode_varint_field
from tfcore import (
    InvalidArgumentError,
    ResourceHandle,
    Tensor,
    Variant,
    make_ndarray,
    make_tensor_proto,
    parse_tensor,
    serialize_tensor,
)


def apply_repeatedly(step, value, times):
    for _ in range(times):
        value = step(value)
    return value


def make_broadcast_array(value, dtype, *shape):
    return np.broadcast_to(np.array(value, dtype), shape)


def make_cyclic_list():
    items = []
    items.append(items)
    return items


def serialize_as_fields(value, dtype=None):
    return serialize_tensor(value, dtype, layout="fields")


def make_wide_variant():
    return Variant("", b"", [Tensor([Variant("")] * 20_000)] * 100_000)


MAX_BYTES_ERROR, MESSAGE_SIZE_ERROR = "over max_bytes of 2147483648", "2 GiB"
GIB_OF_FLOATS = encode_tensor("FLOAT", [2**28])

# name: (error message pattern, function, argument factory)
AMPLIFICATION_CASES = {
    "huge shape": (
        MAX_BYTES_ERROR,
        parse_tensor,
        lambda: encode_tensor("FLOAT", [2**45], encode_varint_field(99, 1)),
    ),
    "size in bytes past int64": (
        MAX_BYTES_ERROR,
        make_ndarray,
        lambda: encode_tensor("DOUBLE", [2**62]),
    ),
    "empty strings": (MAX_BYTES_ERROR, parse_tensor, lambda: encode_tensor("STRING", [2**29])),
    "empty handles": (MAX_BYTES_ERROR, parse_tensor, lambda: encode_tensor("RESOURCE", [2**26])),
    "empty variants": (MAX_BYTES_ERROR, parse_tensor, lambda: encode_tensor("VARIANT", [2**26])),
    "long string repeated": (
        MAX_BYTES_ERROR,
        parse_tensor,
        lambda: encode_tensor("STRING", [2**20], encode_bytes_field(STRING_VAL, bytes(4096))),
    ),
    "sum of sibling tensors": (
        MAX_BYTES_ERROR,
        parse_tensor,
        lambda: encode_variant_tensor(*[GIB_OF_FLOATS] * 3),
    ),
    "tensors in an unused field": (
        MAX_BYTES_ERROR,
        parse_tensor,
        lambda: (
            encode_variant_tensor(*[GIB_OF_FLOATS] * 3)
            + encode_tensor("UINT8", [], encode_bytes_field(4, b"a"))
        ),
    ),
    "more strings than bytes": (
        "length prefix",
        parse_tensor,
        lambda: encode_tensor("STRING", [2**27], encode_bytes_field(4, b"a")),
    ),
    "nested variants": (
        "maximum depth of 100",
        parse_tensor,
        lambda: apply_repeatedly(encode_variant_tensor, b"", 1000),
    ),
    "nested variants in content": (
        "maximum depth of 100",
        parse_tensor,
        lambda: apply_repeatedly(wrap_in_variant_content, b"", 1000),
    ),
    "nested groups": (
        "maximum depth of 100",
        parse_tensor,
        lambda: encode_tag(VARIANT_VAL, 3) * 100_000,
    ),
    "cyclic list": ("maximum rank of 254", serialize_tensor, make_cyclic_list),
    "shared sublists": (
        "exceeds the maximum",
        Tensor,
        lambda: apply_repeatedly(lambda x: [x, x], 1, 60),
    ),
    "shared rows": (
        "exceeds the maximum",
        serialize_tensor,
        lambda: [[1] * 2**15] * 2**15,
    ),
    "shared empty lists": (
        "exceeds the maximum",
        Tensor,
        lambda: [[[[]] * 2**10] * 2**10] * 2**10,
    ),
    "shared arrays": (MESSAGE_SIZE_ERROR, serialize_tensor, lambda: [np.ones(2**15, "f4")] * 2**15),
    "shared strings": (MESSAGE_SIZE_ERROR, serialize_tensor, lambda: [bytes(2**16)] * 2**15),
    "long range": ("exceeds the maximum", serialize_tensor, lambda: range(2**30)),
    "shared variants": (
        MESSAGE_SIZE_ERROR,
        serialize_tensor,
        lambda: apply_repeatedly(lambda x: Variant("", b"", [x, x]), 1, 40),
    ),
    "shared tensors of variants": (MESSAGE_SIZE_ERROR, serialize_tensor, make_wide_variant),
    "deep variants": (
        "maximum depth of 100",
        serialize_tensor,
        lambda: apply_repeatedly(lambda x: Variant("", b"", [x]), 1, 20_000),
    ),
    "broadcast bytes": (
        MESSAGE_SIZE_ERROR,
        serialize_tensor,
        lambda: make_broadcast_array(1, "u1", 2**31 - 8),
    ),
    "broadcast floats": (
        MESSAGE_SIZE_ERROR,
        make_tensor_proto,
        lambda: make_broadcast_array(1, "f4", 2**20, 2**30),
    ),
    "broadcast varints": (
        MESSAGE_SIZE_ERROR,
        serialize_as_fields,
        lambda: make_broadcast_array([-1, 1], "i8", 2**28, 2),
    ),
    "broadcast and cast": (
        MESSAGE_SIZE_ERROR,
        lambda array: serialize_as_fields(array, "float32"),
        lambda: make_broadcast_array(1, "f8", 2**40),
    ),
    "broadcast number objects": (
        MESSAGE_SIZE_ERROR,
        serialize_tensor,
        lambda: make_broadcast_array(1, "O", 2**30),
    ),
    "broadcast strings": (
        MESSAGE_SIZE_ERROR,
        serialize_tensor,
        lambda: make_broadcast_array("a" * 64, "O", 2**26),
    ),
    "broadcast empty strings": (
        "exceeds the maximum",
        Tensor,
        lambda: make_broadcast_array("", "S1", 2**30),
    ),
    "broadcast handles": (
        "exceeds the maximum",
        Tensor,
        lambda: make_broadcast_array(ResourceHandle(), "O", 2**30),
    ),
    "broadcast objects in a list": (
        "exceeds the maximum",
        Tensor,
        lambda: [make_broadcast_array(1, "O", 2**30)],
    ),
}


def wrap_in_variant_content(tensor):
    variant = encode_message_field(3, tensor)
    return encode_tensor("VARIANT", [], encode_bytes_field(4, encode_bytes_field(1, variant)[1:]))


def main():
    with open("/proc/self/statm") as status:
        used = int(status.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**27, used + 2**27))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
    for name, (_, function, make) in AMPLIFICATION_CASES.items():
        try:
            function(make())
        except InvalidArgumentError:
            print(name, flush=True)


if __name__ == "__main__":
    main()
