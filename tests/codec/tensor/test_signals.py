"""Long decoding calls poll for signals, so Ctrl-C interrupts them."""

import pytest

from tests.codec.tensor import support as s
from tests.codec.tensor.support import encode_tensor
from tests.oracle import encode_bytes_field, encode_message_field, encode_varint_field
from tests.signals import assert_interruptible
from tfcore import parse_tensor
from tfcore.serving import decode_predict_request

ITEM_COUNT = 2**21
EMPTY = encode_tensor("INT32", [0])
CALLS = {
    "unknown fields": (parse_tensor, lambda: EMPTY + encode_varint_field(30, 1) * 4 * ITEM_COUNT),
    "unpacked numbers": (
        parse_tensor,
        lambda: encode_tensor(3, [4 * ITEM_COUNT], encode_varint_field(7, 1) * 4 * ITEM_COUNT),
    ),
    "variants": (
        parse_tensor,
        lambda: encode_tensor(
            "VARIANT", [ITEM_COUNT], encode_message_field(s.VARIANT_VAL) * ITEM_COUNT
        ),
    ),
    "a variant's tensors": (
        parse_tensor,
        lambda: encode_tensor(
            "VARIANT",
            [],
            encode_message_field(s.VARIANT_VAL, encode_bytes_field(3, EMPTY) * (ITEM_COUNT // 4)),
        ),
    ),
    "a fill": (
        parse_tensor,
        lambda: encode_tensor("UINT8", [2**27], encode_varint_field(s.INT_VAL, 1)),
    ),
    "inputs": (
        decode_predict_request,
        lambda: encode_message_field(2, encode_bytes_field(2, EMPTY)) * (ITEM_COUNT // 4),
    ),
}


@pytest.mark.parametrize(("decode", "make"), CALLS.values(), ids=CALLS)
def test_signal_interrupts_decoding(decode, make):
    data = make()
    assert_interruptible(lambda: decode(data))
