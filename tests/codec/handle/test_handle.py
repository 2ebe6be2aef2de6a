"""ResourceHandle as a value: attributes, serialization, formatting and pickling."""

import copy
import pickle
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import golden, oracle
from tests.assertions import assert_raises_exactly
from tests.codec.handle.support import ALL_FIELDS, get_fields, handle_fields
from tfcore import (
    DataType,
    DtypeAndShape,
    InvalidArgumentError,
    PartialTensorShape,
    ResourceHandle,
    protos,
)

TEXT_FIELDS = ["device", "container", "name", "maybe_type_name"]

parametrize_golden = pytest.mark.parametrize(
    "row", golden.load_rows("handles"), ids=lambda row: row.name
)


class LabeledHandle(ResourceHandle):
    def __init__(self, label):
        super().__init__(name="n")
        self.label = label


@parametrize_golden
def test_serialization_matches_tensorflow(row):
    assert ResourceHandle(*row.handle).serialize() == row.data
    assert get_fields(ResourceHandle.parse(row.data)) == row.handle


@parametrize_golden
def test_debug_string_matches_tensorflow(row):
    handle = ResourceHandle(*row.handle)
    expected = row.debug_string.replace("tensorflow::Var", "N10tensorflow3VarE")  # not demangled
    assert handle.debug_string() == str(handle) == expected


@given(handle_fields)
def test_serialization_matches_oracle(fields):
    handle, data = ResourceHandle(*fields), oracle.encode_handle(*fields)
    assert handle.serialize() == handle.to_proto().SerializeToString() == data
    assert get_fields(ResourceHandle.parse(data)) == get_fields(handle) == fields


def test_default_fields_are_empty():
    assert get_fields(ResourceHandle()) == ("", "", "", 0, "", ())


def test_anonymous_name_matches_tensorflow():
    assert ResourceHandle.ANONYMOUS_NAME == "cd2c89b7-88b7-44c8-ad83-06c2a9158347"


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *((field, "é") for field in TEXT_FIELDS),
        ("hash_code", 5),
        ("dtypes_and_shapes", ((1, (3,)),)),
    ],
)
def test_assignment_updates_bytes_and_equality(field, value):
    handle = ResourceHandle()
    setattr(handle, field, value)
    assert getattr(handle, field) == value
    assert handle.serialize() == oracle.encode_handle(**{field: value})
    assert handle == ResourceHandle(**{field: value}) != ResourceHandle()


def test_attributes_are_normalized_to_builtin_types():
    pairs = iter([["float32", np.array([2, -1])], (np.int64, PartialTensorShape(None)), (77, ())])
    handle = ResourceHandle(name=np.str_("n"), hash_code=np.uint64(3), dtypes_and_shapes=pairs)
    assert (type(handle.name), type(handle.hash_code)) == (str, int)
    assert get_fields(handle)[-1] == ((1, (2, None)), (9, None), (77, ()))
    assert [tuple(map(type, (pair, *pair))) for pair in handle.dtypes_and_shapes] == [
        (DtypeAndShape, dtype, PartialTensorShape) for dtype in (DataType, DataType, int)
    ]


@pytest.mark.parametrize(
    ("field", "value", "error", "message"),
    [
        *((field, b"a", TypeError, f"{field} must be a str, got bytes") for field in TEXT_FIELDS),
        ("name", None, TypeError, "name must be a str, got NoneType"),
        ("name", "\ud800", InvalidArgumentError, "name '\\ud800' contains a lone surrogate"),
        *(
            ("hash_code", n, InvalidArgumentError, f"hash_code {n} is out of range for uint64")
            for n in (-1, 2**64)
        ),
        ("hash_code", 1.0, TypeError, "cannot be interpreted as an integer"),
        ("dtypes_and_shapes", None, TypeError, "not iterable"),
        ("dtypes_and_shapes", (1, [2]), TypeError, "must contain (dtype, shape) pairs, got 1"),
        ("dtypes_and_shapes", [(1, [], 2)], TypeError, "pairs, got (1, [], 2)"),
        ("dtypes_and_shapes", [(1, []), ("x", [])], InvalidArgumentError, "'x' is not a Tensor"),
        ("dtypes_and_shapes", [(2**31, [])], InvalidArgumentError, "is not a TensorFlow dtype"),
        ("dtypes_and_shapes", [(1, 3)], TypeError, "shape must be a sequence of integers"),
        ("dtypes_and_shapes", [(1, [1] * 255)], InvalidArgumentError, "exceeds the maximum of 254"),
        ("dtypes_and_shapes", [(1, [0, 2**32, 2**31])], InvalidArgumentError, "overflows int64"),
    ],
)
def test_invalid_value_is_rejected_without_mutation(field, value, error, message):
    handle = ResourceHandle(*ALL_FIELDS)
    for attempt in (
        lambda: setattr(handle, field, value),
        lambda: ResourceHandle(**{field: value}),
    ):
        with pytest.raises(error) as caught:
            attempt()
        assert message in str(caught.value)
    assert get_fields(handle) == ALL_FIELDS


def test_unknown_attribute_is_rejected():
    with pytest.raises(AttributeError):
        ResourceHandle().devise = "d"


def test_handle_equals_only_handles_and_is_unhashable():
    assert ResourceHandle() != b""
    assert ResourceHandle(name="n") == LabeledHandle("any")
    with pytest.raises(TypeError, match="unhashable"):
        hash(ResourceHandle())


def test_repr_omits_default_fields():
    assert repr(ResourceHandle()) == "ResourceHandle()"
    assert repr(ResourceHandle("d", hash_code=7)) == "ResourceHandle(device='d', hash_code=7)"


def test_to_proto_and_from_proto_round_trip():
    message = ResourceHandle(*ALL_FIELDS).to_proto()
    assert type(message) is protos.ResourceHandleProto
    assert (message.container, message.dtypes_and_shapes[0].shape.dim[1].size) == ("größe", -1)
    assert get_fields(ResourceHandle.from_proto(message)) == ALL_FIELDS


@pytest.mark.parametrize("message", [b"", protos.KernelDef()])
def test_from_proto_rejects_other_message_type(message):
    with assert_raises_exactly(
        f"expected a ResourceHandleProto message, got {type(message).__name__}", TypeError
    ):
        ResourceHandle.from_proto(message)


@pytest.mark.parametrize("protocol", range(2, 6))
def test_pickle_round_trips(protocol):
    assert (
        get_fields(pickle.loads(pickle.dumps(ResourceHandle(*ALL_FIELDS), protocol))) == ALL_FIELDS
    )
    restored = pickle.loads(pickle.dumps(LabeledHandle("mine"), protocol))
    assert (type(restored), restored.name, restored.label) == (LabeledHandle, "n", "mine")


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_copy_is_independent(duplicate):
    handle = ResourceHandle(*ALL_FIELDS)
    other = duplicate(handle)
    assert other == handle
    other.name, other.dtypes_and_shapes = "other", ()
    assert get_fields(handle) == ALL_FIELDS


def test_parse_does_not_call_subclass_init():
    class HandleWithRequiredArgument(ResourceHandle):
        def __new__(cls, required):
            return super().__new__(cls)

    assert type(HandleWithRequiredArgument.parse(b"")) is HandleWithRequiredArgument


@pytest.mark.skipif(sys.version_info < (3, 11), reason="needs object.__getstate__")
def test_copy_preserves_subclass_slots():
    class SlottedHandle(ResourceHandle):
        __slots__ = ("label",)

    handle = SlottedHandle(name="n")
    handle.label = "mine"
    assert (copy.copy(handle).name, copy.copy(handle).label) == ("n", "mine")


def test_copy_uses_subclass_getstate():
    class CustomStateHandle(LabeledHandle):
        def __getstate__(self):
            return self.label

        def __setstate__(self, label):
            self.label = label

    assert copy.copy(CustomStateHandle("mine")).label == "mine"


def test_assignment_and_copy_release_parsed_input():
    data = oracle.encode_handle(*ALL_FIELDS)
    initial_refcount = sys.getrefcount(data)
    handle = ResourceHandle.parse(data)
    assert sys.getrefcount(data) > initial_refcount
    other, handle.name = copy.copy(handle), "other"
    assert sys.getrefcount(data) == initial_refcount
    assert get_fields(other) == ALL_FIELDS


@given(handle_fields, handle_fields, st.permutations(range(6)))
def test_assignments_keep_message_canonical(old, new, order):
    names = "device", "container", "name", "hash_code", "maybe_type_name", "dtypes_and_shapes"
    handle, fields = ResourceHandle.parse(oracle.encode_handle(*old)), list(old)
    for index in order:
        setattr(handle, names[index], new[index])
        fields[index] = new[index]
        assert handle.serialize() == oracle.encode_handle(*fields)
