"""Reading a handle by protobuf's rules, which also exercises the shared reader."""

import mmap

import numpy as np
import pytest
from hypothesis import given

from tests import oracle
from tests.assertions import assert_decode_error, assert_raises_exactly
from tests.codec.handle.cases import ACCEPTED, REJECTED, WRONG_WIRE_TYPES
from tests.codec.handle.support import ALL_FIELDS, get_fields, messages
from tests.mutations import call_or_none, iter_single_mutations
from tfcore import DecodeError, ResourceHandle, decode_resource_handle_list

DATA = oracle.encode_handle(*ALL_FIELDS)


@pytest.mark.parametrize("case", ACCEPTED)
def test_parse_accepts_noncanonical_message(case):
    data, fields = ACCEPTED[case]
    assert ResourceHandle.parse(data).serialize() == oracle.encode_handle(**fields)


@pytest.mark.parametrize("case", REJECTED)
def test_parse_rejects_malformed_message(case):
    data, reason, offset = REJECTED[case]
    reason += ", reading a ResourceHandleProto"
    with assert_decode_error(reason, offset):
        ResourceHandle.parse(data)
    list_data = oracle.encode_string_list([DATA, data])
    with assert_decode_error(f"handle 1: {reason}", len(list_data) - len(data) + offset):
        decode_resource_handle_list(list_data, 2)


@pytest.mark.parametrize(
    "data",
    [
        oracle.encode_varint_field(7, 1),
        WRONG_WIRE_TYPES,
        oracle.encode_fixed64_field(1, 1.7e9) + oracle.encode_varint_field(2, 100),
    ],
    ids=["an unknown field", "wrong wire types", "an Event"],
)
def test_parse_rejects_message_without_known_field(data):
    reason = "the message has no known field, reading a ResourceHandleProto"
    with assert_decode_error(reason, 0):
        ResourceHandle.parse(data)
    with assert_decode_error(f"handle 1: {reason}", 2):
        decode_resource_handle_list(oracle.encode_string_list([b"", data]), 2)


def test_parse_rejects_truncation_inside_field():
    valid_prefixes = [oracle.encode_handle(*ALL_FIELDS[:count]) for count in range(6)]
    valid_prefixes += [
        oracle.encode_handle(*ALL_FIELDS[:5], ALL_FIELDS[5][:count]) for count in (1, 2)
    ]
    prefixes = [DATA[:size] for size in range(len(DATA))]
    assert [
        prefix for prefix in prefixes if call_or_none(DecodeError, ResourceHandle.parse, prefix)
    ] == valid_prefixes


def assert_rejected_or_round_trips(data):
    if handle := call_or_none(DecodeError, ResourceHandle.parse, data):
        assert handle.serialize() == oracle.encode_handle(*get_fields(handle))
        assert ResourceHandle.parse(handle.serialize()) == handle


def test_mutated_message_is_rejected_or_round_trips():
    for data in iter_single_mutations(DATA):
        assert_rejected_or_round_trips(data)


@given(messages)
def test_arbitrary_message_is_rejected_or_round_trips(data):
    assert_rejected_or_round_trips(data)


def test_parse_copies_mutable_buffers():
    with mmap.mmap(-1, len(DATA)) as mapped:
        mapped[:] = DATA
        strided = np.frombuffer(DATA, np.uint8).repeat(2)[::2]
        handles = list(map(ResourceHandle.parse, (mapped, bytearray(DATA), strided)))
    assert list(map(get_fields, handles)) == [ALL_FIELDS] * 3


def test_parse_rejects_str():
    with assert_raises_exactly("expected a bytes-like object, got str", TypeError):
        ResourceHandle.parse("")
