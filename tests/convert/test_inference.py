"""The dtype and shape of Python values. tests/interop compares these rules with TensorFlow's."""

import array
import collections
import enum

import numpy as np
import pytest

from tests.assertions import assert_raises_exactly
from tests.codec.tensor.support import HANDLE, assert_same_array
from tfcore import (
    InvalidArgumentError,
    StringList,
    Tensor,
    Variant,
    as_dtype,
    make_ndarray,
    make_tensor_proto,
    peek_tensor,
    serialize_tensor,
)

Level = enum.IntEnum("Level", ["LOW"])


def infer_dtypes(value):
    """Return the dtypes that serialize_tensor and make_tensor_proto infer."""
    assert peek_tensor(serialize_tensor(value)).dtype is Tensor(value).dtype
    return Tensor(value).dtype, make_tensor_proto(value).dtype


@pytest.mark.parametrize(
    ("value", "dtype_name"),
    [
        (True, "bool"),
        ([-(2**31), 2**31 - 1], "int32"),
        ([1, 2**31], "int64"),
        (-(2**31) - 1, "int64"),
        (2**63, "uint64"),
        ([True, 2], "int32"),
        (Level.LOW, "int32"),
        ([1, 0.5], "float32"),
        ([0.5, 1j], "complex128"),
        ([], "float32"),
        ([[], []], "float32"),
        (["a", b"b"], "string"),
        (np.str_("a"), "string"),
        (np.float64(1), "float64"),
        (np.int64(1), "int64"),
        (np.array([1, 2], object), "int32"),
        (np.empty(0, object), "string"),
        ([HANDLE], "resource"),
        (Variant("T"), "variant"),
    ],
    ids=str,
)
def test_inference_rules_agree(value, dtype_name):
    assert infer_dtypes(value) == (as_dtype(dtype_name),) * 2


@pytest.mark.parametrize(
    ("value", "serialize_tensor_dtype", "make_tensor_proto_dtype"),
    [
        ([np.float64(1)], "float64", "float32"),
        ([1.0, np.float64(1)], "float32", "float32"),
        ([np.int8(1)], "int32", "int8"),
        ([np.ones(2, np.uint8)] * 2, "int32", "uint8"),
        ([np.ones(2)], "float64", "float64"),
        ([np.ones(0, np.int8)], "float32", "int8"),
        ([Tensor(1, "int8"), np.array(1, np.int8)], "int8", "int8"),
        ([Tensor(1, "int64"), 2], "int64", "int32"),
    ],
    ids=str,
)
def test_inference_rules_differ_for_numpy_values_in_lists(
    value, serialize_tensor_dtype, make_tensor_proto_dtype
):
    assert infer_dtypes(value) == (
        as_dtype(serialize_tensor_dtype),
        as_dtype(make_tensor_proto_dtype),
    )


@pytest.mark.parametrize("value", [[2**63 + 1, 1], [np.uint64(2**63 + 1), np.int8(1)]])
def test_differs_inference_never_promotes_integers_to_float(value):
    assert_same_array(make_ndarray(make_tensor_proto(value)), np.array([2**63 + 1, 1], np.uint64))


@pytest.mark.parametrize("value", [2**64, -(2**63) - 1, [-1, 2**63], 1e300])
def test_inference_rejects_value_out_of_every_range(value):
    with pytest.raises(InvalidArgumentError, match="is out of range"):
        Tensor(value)


def test_differs_tensor_preserves_buffer_element_type():
    assert Tensor(bytearray(b"ab")) == Tensor(memoryview(b"ab")) == Tensor([97, 98], "uint8")
    assert Tensor(array.array("d", [1])) == Tensor([1], "float64")


def test_differs_tensor_treats_buffer_in_list_as_string():
    assert Tensor([bytearray(b"ab"), memoryview(b"c")]) == Tensor([b"ab", b"c"])
    assert Tensor(bytearray(b"ab"), "string") == Tensor(b"ab")


def test_tensor_accepts_any_ordered_iterable_as_dimension():
    rows = range(2), collections.deque([2, 3]), iter([4, 5]), np.array([6, 7]), (8, np.int8(9))
    assert_same_array(Tensor(row for row in rows).numpy(), np.arange(10, dtype="i4").reshape(5, 2))
    strings = [StringList(["a"]), np.array(["b"]), Tensor(["c"])]
    assert Tensor(strings).numpy().tolist() == [[b"a"], [b"b"], [b"c"]]


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ([[1, 2], [3]], "[1] has 1 items where the first has 2"),
        ([[[1]], [[]]], "[1][0] has 0 items where the first has 1"),
        ([np.ones(2), np.ones(3)], "[1] has 3 items where the first has 2"),
        ([1, [2]], "[1] is nested deeper than the first"),
        ([["a"], "b"], "[1] is nested less deeply than the first"),
        ([[], 1], "[1] is nested less deeply than the first"),
    ],
)
def test_tensor_rejects_ragged_lists(value, reason):
    with assert_raises_exactly(f"the values are not rectangular: item {reason}"):
        Tensor(value)


@pytest.mark.parametrize(
    ("value", "index"), [(None, 0), ([None, 1], 0), ([[1, 2], [3, None]], 3), (["a", None], 1)]
)
def test_tensor_reports_index_of_none(value, index):
    with pytest.raises(InvalidArgumentError, match=f" {index} is null"):
        Tensor(value)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([1, "a"], "element 1 must be a number, got str"),
        (["a", 1], "string 1 must be bytes-like or str, got int"),
        (["a", np.float32(1)], "expected strings, got numbers of float32"),
        ([["a"], np.ones(1)], "expected strings, got numbers of float64"),
        ([HANDLE, 1], "element 1 must be a ResourceHandle, got int"),
        ([Variant(""), HANDLE], "element 1 must be a Variant, got ResourceHandle"),
        ({1: 2}, "expected numbers or strings as elements, got dict"),
        ({1, 2}, "expected numbers or strings as elements, got set"),
        (object(), "expected numbers or strings as elements, got object"),
    ],
)
def test_tensor_rejects_mixed_element_types(value, message):
    with assert_raises_exactly(message, TypeError):
        Tensor(value)


@pytest.mark.parametrize(
    "numbers",
    [
        range(0),
        range(5, -5, -3),
        range(1 - 2**30, 2**30 - 1, 2**30 - 1),
        range(2**31 - 2, 2**31),
        range(2**31 - 1, 2**31 + 1),
        range(1, 2, 2**70),
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", [None, "int64", "float32"])
def test_tensor_converts_range_like_list(numbers, dtype):
    assert Tensor(numbers, dtype) == Tensor(list(numbers), dtype)
    assert make_tensor_proto(numbers, dtype) == make_tensor_proto(list(numbers), dtype)


@pytest.mark.parametrize("count", [2**29, 2**40, 2**64])
def test_tensor_rejects_range_above_object_limit(count):
    for value in range(count), [range(0, -3 * count, -3)]:
        with assert_raises_exactly(f"object count {count} exceeds the maximum of {2**28}"):
            Tensor(value)
