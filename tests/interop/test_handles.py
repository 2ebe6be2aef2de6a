"""Resource handles against TensorFlow's C++, on valid and corrupt input."""

import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorflow.core.framework.resource_handle_pb2 import ResourceHandleProto
from tensorflow.python.eager import context

from tests import oracle, shim
from tests.codec.handle.cases import ACCEPTED, REJECTED
from tests.codec.handle.support import ALL_FIELDS, get_fields, handle_fields, messages
from tests.mutations import call_or_none, iter_single_mutations, mutated_bytes
from tfcore import (
    DecodeError,
    ResourceHandle,
    decode_resource_handle_list,
    encode_resource_handle_list,
)


def is_rejected_as_other_type(read, *arguments):
    """Return whether tfcore rejects the input for having no known field; TensorFlow accepts it."""
    try:
        read(*arguments)
    except DecodeError as error:
        return "the message has no known field" in error.reason
    return False


def assert_matches_tensorflow(data):
    actual = call_or_none(DecodeError, ResourceHandle.parse, data)
    expected = call_or_none(shim.RejectedError, shim.parse_handle, data)
    if is_rejected_as_other_type(ResourceHandle.parse, data):
        assert expected == shim.Handle(), data
    else:
        assert (actual and get_fields(actual)) == expected, data
    assert actual is None or actual.serialize() == shim.serialize_handle(actual), data


@settings(max_examples=300)
@given(handle_fields)
def test_bytes_and_debug_string_match_tensorflow(fields):
    handle = ResourceHandle(*fields)
    assert handle.serialize() == shim.serialize_handle(shim.Handle(*fields))
    assert shim.parse_handle(handle.serialize()) == fields
    handle.maybe_type_name = "Table"  # not a mangled name, so TensorFlow prints it unchanged
    assert handle.debug_string() == shim.handle_debug_string(handle)


@given(st.lists(handle_fields, max_size=12))
def test_list_without_shapes_matches_tensorflow(rows):
    handles = [ResourceHandle(*fields[:-1]) for fields in rows]
    assert encode_resource_handle_list(handles) == shim.encode_handle_list(handles)


@given(st.lists(handle_fields, max_size=12))
def test_lists_are_mutually_readable(rows):
    handles = [ResourceHandle(*fields) for fields in rows]
    assert shim.decode_handle_list(encode_resource_handle_list(handles), len(rows)) == rows
    expected = shim.encode_handle_list(handles)
    actual = decode_resource_handle_list(expected, len(rows))
    assert list(map(get_fields, actual)) == shim.decode_handle_list(expected, len(rows))


@pytest.mark.parametrize("case", [*ACCEPTED, *REJECTED])
def test_edge_cases_match_tensorflow(case):
    assert_matches_tensorflow((ACCEPTED | REJECTED)[case][0])


@settings(max_examples=500)
@given(messages, st.data())
def test_arbitrary_and_mutated_messages_match_tensorflow(message, data):
    assert_matches_tensorflow(message)
    assert_matches_tensorflow(data.draw(mutated_bytes(message)))


def test_single_mutations_match_tensorflow():
    for data in iter_single_mutations(oracle.encode_handle(*ALL_FIELDS)):
        assert_matches_tensorflow(data)


def test_single_mutations_of_list_match_tensorflow():
    for data in iter_single_mutations(
        encode_resource_handle_list([ResourceHandle(*ALL_FIELDS)] * 2)
    ):
        actual = call_or_none(DecodeError, decode_resource_handle_list, data, 2)
        expected = call_or_none(shim.RejectedError, shim.decode_handle_list, data, 2)
        if is_rejected_as_other_type(decode_resource_handle_list, data, 2):
            assert expected is None or shim.Handle() in expected, data
        else:
            assert (actual and list(map(get_fields, actual))) == expected, data


def test_handle_accepts_tensorflow_message_dtype_and_shape():
    message = ResourceHandleProto.FromString(oracle.encode_handle(*ALL_FIELDS))
    assert get_fields(ResourceHandle.from_proto(message)) == ALL_FIELDS
    pairs = [(tf.float32, tf.TensorShape([2, None])), (tf.int64, tf.TensorShape(None))]
    assert get_fields(ResourceHandle(dtypes_and_shapes=pairs))[-1] == ((1, (2, None)), (9, None))


def test_anonymous_name_matches_tensorflow():
    assert context.anonymous_name() == ResourceHandle.ANONYMOUS_NAME


def test_differs_list_does_not_accumulate_shapes():
    handles = [ResourceHandle(dtypes_and_shapes=[(1, [size])]) for size in range(3)]

    def count_shapes(data):
        return [len(handle.dtypes_and_shapes) for handle in shim.decode_handle_list(data, 3)]

    assert count_shapes(shim.encode_handle_list(handles)) == [1, 2, 3]
    assert count_shapes(encode_resource_handle_list(handles)) == [1, 1, 1]


def test_differs_type_name_is_not_demangled():
    handle = ResourceHandle(maybe_type_name="N10tensorflow3VarE")
    assert "maybe_type_name tensorflow::Var," in shim.handle_debug_string(handle)
    assert "maybe_type_name N10tensorflow3VarE," in handle.debug_string()
