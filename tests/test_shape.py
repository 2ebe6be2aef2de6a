"""PartialTensorShape, and validate_shape."""

import itertools
import pickle

import numpy as np
import pytest

from tests.assertions import assert_raises_exactly
from tfcore import DataType, DtypeAndShape, PartialTensorShape
from tfcore.shape import validate_shape


@pytest.mark.parametrize(
    ("sizes", "dims", "rank", "elements", "text"),
    [
        (None, None, None, None, "<unknown>"),
        ([], (), 0, 1, "[]"),
        ((2, 3), (2, 3), 2, 6, "[2,3]"),
        (range(2), (0, 1), 2, 0, "[0,1]"),
        ([0, None], (0, None), 2, None, "[0,?]"),
        (np.array([-1, 4, -7]), (None, 4, None), 3, None, "[?,4,?]"),
        ([2**63 - 1], (2**63 - 1,), 1, 2**63 - 1, f"[{2**63 - 1}]"),
    ],
)
def test_shape_properties(sizes, dims, rank, elements, text):
    shape = PartialTensorShape(sizes)
    assert (shape.dims, shape.rank, shape.num_elements, str(shape)) == (dims, rank, elements, text)
    assert (shape.is_fully_defined(), bool(shape)) == (elements is not None, rank is not None)
    for copied in (PartialTensorShape(shape), eval(repr(shape)), pickle.loads(pickle.dumps(shape))):
        assert (copied, copied.dims, hash(copied)) == (shape, dims, hash(shape))


def test_shape_of_known_rank_is_sequence():
    shape = PartialTensorShape([2, None])
    assert (list(shape), shape.as_list(), len(shape), shape[-2]) == ([2, None], [2, None], 2, 2)


@pytest.mark.parametrize(
    "operation", [iter, len, PartialTensorShape.as_list, lambda shape: shape[0]]
)
def test_shape_of_unknown_rank_rejects_sequence_operations(operation):
    with assert_raises_exactly("expected a shape of known rank, got <unknown>"):
        operation(PartialTensorShape(None))


def test_shape_equality():
    shape = PartialTensorShape([2, None])
    assert shape == [2, None]
    assert {(2, None): "found"}[shape] == "found"
    assert shape != PartialTensorShape([2, 3])
    assert shape != "[2,?]"
    assert PartialTensorShape(None) != PartialTensorShape([])


def test_shape_is_immutable():
    with pytest.raises(AttributeError):
        PartialTensorShape([1]).dims = (2,)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (None, [1], True),
        (None, None, True),
        ([2, None], [None, 3], True),
        ([2, None], [3, None], False),
        ([0], [1], False),
        ([None], [], False),
    ],
)
def test_is_compatible_with(first, second, expected):
    assert PartialTensorShape(first).is_compatible_with(second) is expected
    assert PartialTensorShape(second).is_compatible_with(PartialTensorShape(first)) is expected


parametrize_validators = pytest.mark.parametrize("check", [PartialTensorShape, validate_shape])


@parametrize_validators
def test_shape_rejects_rank_above_254(check):
    assert len(check([1] * 254)) == 254
    for sizes in ([1] * 255, itertools.repeat(1)):
        with assert_raises_exactly("the rank of shape exceeds the maximum of 254"):
            check(sizes)


@parametrize_validators
@pytest.mark.parametrize("sizes", [3, "12", b"\1", [1.0], ["1"], [[1]]])
def test_shape_rejects_non_integer_sizes(check, sizes):
    with pytest.raises(TypeError, match=r"shape must be a sequence|interpreted as an integer"):
        check(sizes)


@parametrize_validators
@pytest.mark.parametrize("sizes", [[2**63], [0, 2**63], [2**32, 2**31], [2**32, 2**31, 0]])
def test_shape_rejects_int64_overflow(check, sizes):
    with pytest.raises(ValueError, match=r"the size of shape \[.*\] overflows int64"):
        check(sizes)


def test_validate_shape_accepts_overflow_after_zero():
    assert validate_shape([0, 2**32, 2**31]) == (0, 2**32, 2**31)
    with assert_raises_exactly(f"the size of shape [0,{2**32},{2**31}] overflows int64"):
        PartialTensorShape([0, 2**32, 2**31])


def test_validate_shape_rejects_unknown_sizes():
    with assert_raises_exactly("a tensor's shape must have a known rank, got None"):
        validate_shape(None)
    for sizes in ([2, None], [2, -1]):
        with assert_raises_exactly(f"dimension 1 of shape {sizes} is negative or unknown"):
            validate_shape(sizes)


def test_dtype_and_shape_is_tuple():
    pair = DtypeAndShape(DataType.FLOAT, PartialTensorShape([2]))
    assert pickle.loads(pickle.dumps(pair)) == (pair.dtype, pair.shape) == (1, [2])
