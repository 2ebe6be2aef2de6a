"""Successful and failing calls release their memory and references."""

import pickle

import pytest

from tests import oracle
from tests.codec.handle.support import ALL_FIELDS, encode_handle_with_shape, get_fields
from tests.leaks import assert_no_leak
from tfcore import (
    DecodeError,
    InvalidArgumentError,
    ResourceHandle,
    StringListDecoder,
    StringListEncoder,
    decode_resource_handle_list,
    encode_resource_handle_list,
)

HANDLE, DATA = ResourceHandle(*ALL_FIELDS), oracle.encode_handle(*ALL_FIELDS)
LIST = oracle.encode_string_list([DATA] * 10)
BAD_LIST = oracle.encode_string_list([DATA] * 9 + [DATA + oracle.encode_bytes_field(3, b"\xff")])
WATCHED = [HANDLE, HANDLE.device, HANDLE.container, DATA, LIST, BAD_LIST]

SUCCESSES = {
    "construct": lambda: ResourceHandle(*ALL_FIELDS).serialize(),
    "parse": lambda: get_fields(ResourceHandle.parse(DATA)),
    "text": lambda: (str(HANDLE), repr(HANDLE)),
    "pickle": lambda: pickle.loads(pickle.dumps(HANDLE)),
    "encode": lambda: encode_resource_handle_list([HANDLE] * 10),
    "encoder": lambda: encode_resource_handle_list(iter([HANDLE]), StringListEncoder()),
    "decode": lambda: decode_resource_handle_list(bytearray(LIST), 10),
    "decoder": lambda: decode_resource_handle_list(StringListDecoder(LIST), 10),
}
FAILURES = {
    "construct": (
        InvalidArgumentError,
        lambda: ResourceHandle(*ALL_FIELDS[:5], [(1, []), ("x", [])]),
    ),
    "truncated": (DecodeError, lambda: ResourceHandle.parse(DATA[:-1])),
    "overflow": (
        DecodeError,
        lambda: ResourceHandle.parse(encode_handle_with_shape(oracle.encode_shape([2**40] * 2))),
    ),
    "encode": (TypeError, lambda: encode_resource_handle_list((HANDLE, DATA))),
    "decode": (DecodeError, lambda: decode_resource_handle_list(BAD_LIST, 10)),
    "decoder": (DecodeError, lambda: decode_resource_handle_list(StringListDecoder(BAD_LIST), 10)),
}


@pytest.mark.parametrize("case", SUCCESSES)
def test_successful_call_does_not_leak(case):
    assert_no_leak(SUCCESSES[case], watch=WATCHED)


@pytest.mark.parametrize("case", FAILURES)
def test_failing_call_does_not_leak(case):
    error, call = FAILURES[case]
    assert_no_leak(call, raises=error, watch=WATCHED)
