"""Long calls poll for signals, so Ctrl-C interrupts them."""

from functools import partial

import numpy as np
import pytest

from tests.signals import assert_interruptible
from tfcore import (
    ResourceHandle,
    StringList,
    decode_resource_handle_list,
    decode_string_list,
    encode_resource_handle_list,
    encode_string_list,
    parse_tensor,
    serialize_tensor,
)

OBJECT_COUNT, NUMBER_COUNT = 2**21, 2**24  # enough for several polling intervals


def make_empty_strings(count):
    return decode_string_list(bytes(count), count)


CALLS = {
    "decode": lambda: partial(decode_string_list, bytes(NUMBER_COUNT), NUMBER_COUNT),
    "tolist": lambda: make_empty_strings(OBJECT_COUNT).tolist,
    "tolist of text": lambda: partial(
        StringList.tolist, make_empty_strings(OBJECT_COUNT), text=True
    ),
    "encode a list": lambda: partial(encode_string_list, [b"a"] * OBJECT_COUNT),
    "encode an array": lambda: partial(encode_string_list, np.zeros(OBJECT_COUNT, "S1")),
    "encode an iterator": lambda: partial(encode_string_list, iter([b"a"] * OBJECT_COUNT)),
    "encode handles": lambda: partial(
        encode_resource_handle_list, [ResourceHandle()] * OBJECT_COUNT
    ),
    "decode handles": lambda: partial(
        decode_resource_handle_list, bytes(OBJECT_COUNT), OBJECT_COUNT
    ),
    "packed numbers": lambda: partial(
        parse_tensor, serialize_tensor(np.arange(NUMBER_COUNT, dtype=np.int8) & 1, layout="fields")
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_long_call_is_interruptible(name):
    assert_interruptible(CALLS[name]())
