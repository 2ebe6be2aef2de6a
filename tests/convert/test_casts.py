"""Every cast rejects a value that is out of range for the dtype. Rounding a float is allowed."""

import math
import re
from decimal import Decimal
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tests.assertions import assert_raises_exactly
from tests.codec.tensor.support import (
    COMPLEX,
    FLOATS,
    INTEGERS,
    NUMBERS,
    assert_same_array,
    get_integer_range,
    get_name,
)
from tests.mutations import call_or_none
from tfcore import DataType, InvalidArgumentError, Tensor, make_tensor_proto, serialize_tensor

pytestmark = pytest.mark.filterwarnings("error")

FINITE_FLOATS = [dtype for dtype in FLOATS if "FN" in dtype.name]


def try_cast(value, dtype):
    """Return the cast scalar, or None if the cast raises."""
    tensor = call_or_none(InvalidArgumentError, Tensor, value, dtype)
    return None if tensor is None else tensor.numpy().item()


def make_boundary_values(dtype):
    """Return the values of `dtype` that may be out of range for other dtypes."""
    if dtype is DataType.BOOL:
        return np.array([False, True])
    if dtype in INTEGERS:
        return np.array([0, 1, *get_integer_range(dtype)], dtype.numpy_dtype)
    info = ml_dtypes.finfo(dtype.numpy_dtype)
    values = [0, 1, -1, 1.5, float(info.max), float(info.min), math.inf, math.nan]
    return np.array(values + [1j] * (dtype in COMPLEX)).astype(dtype.numpy_dtype)


def is_in_range(dtype, value):
    """Check the range in exact arithmetic. A float overflows at its maximum plus half an ULP."""
    if dtype in COMPLEX:
        component_dtype = DataType.FLOAT if dtype is DataType.COMPLEX64 else DataType.DOUBLE
        return is_in_range(component_dtype, value.real) and is_in_range(component_dtype, value.imag)
    if value.imag:
        return False
    value = value.real
    if dtype not in FLOATS:
        low, high = (0, 1) if dtype is DataType.BOOL else get_integer_range(dtype)
        return low <= value <= high and value == int(value)
    if not math.isfinite(value):
        return dtype not in FINITE_FLOATS or (math.isnan(value) and "FLOAT4" not in dtype.name)
    return abs(value) < get_overflow_threshold(dtype)


def get_overflow_threshold(dtype):
    info = ml_dtypes.finfo(dtype.numpy_dtype)
    step = Fraction(2) ** (math.frexp(float(info.max))[1] - 1 - int(info.nmant))
    return Fraction(float(info.max)) + step / 2


@pytest.mark.parametrize("source", NUMBERS, ids=get_name)
def test_cast_checks_range_for_every_dtype_pair(source):
    for scalar in make_boundary_values(source):
        value = scalar.item()
        for target in NUMBERS:
            for variant in (value, scalar, [scalar], np.array([scalar])):
                result = try_cast(variant, target)
                assert (result is not None) == is_in_range(target, value), (variant, target)
                if result is not None and result != value:  # rounded, or NaN
                    assert target in FLOATS + COMPLEX
                    assert result == pytest.approx(value, rel=0.25, nan_ok=True)


@pytest.mark.parametrize("dtype", INTEGERS, ids=get_name)
def test_cast_checks_integer_bounds(dtype):
    low, high = get_integer_range(dtype)
    assert Tensor([low, high], dtype).numpy().tolist() == [low, high]
    for value in (low - 1, high + 1, float(high + 1), -(2**70), 2**70, 0.5, math.nan, math.inf):
        with pytest.raises(InvalidArgumentError, match=r"^element 1 is out of range"):
            Tensor([0, value], dtype)


@pytest.mark.parametrize("dtype", [d for d in FLOATS if d is not DataType.DOUBLE], ids=get_name)
def test_cast_checks_float_overflow_threshold(dtype):
    maximum, threshold = (
        float(ml_dtypes.finfo(dtype.numpy_dtype).max),
        float(get_overflow_threshold(dtype)),
    )
    for sign in (1, -1):
        for variant in (float, np.float64):
            assert try_cast(variant(sign * (maximum + threshold) / 2), dtype) == sign * maximum
            assert try_cast(variant(sign * threshold), dtype) is None
            assert try_cast(variant(sign * 1e-300), dtype) == 0


@pytest.mark.parametrize("convert", [Tensor, serialize_tensor, make_tensor_proto])
@pytest.mark.parametrize(
    ("value", "dtype"), [(300, "uint8"), (1.5, "int32"), (1e300, "float32"), (2, "bool")]
)
def test_differs_cast_rejects_out_of_range_value(convert, value, dtype):
    for variant in (
        [[1, 1], [value, 1]],
        np.array([[1, value], [1, 1]]).T,
        [np.ones(2), (value, 1)],
    ):
        message = (
            f"element 2 is out of range for {dtype}: expected .*, got {re.escape(str(value))}$"
        )
        with pytest.raises(InvalidArgumentError, match=message):
            convert(variant, dtype)


def test_range_error_reports_bit_length_of_huge_integer():
    for dtype in ("int64", "float64", "complex128"):
        with pytest.raises(InvalidArgumentError, match=r"got an integer of 20001 bits$"):
            Tensor(2**20_000, dtype)


def test_cast_rounds_integer_above_64_bits_to_float():
    assert try_cast(2**100 + 1, "float32") == 2.0**100
    assert try_cast(2**130, "float32") is None


def test_cast_preserves_large_integer_mixed_with_float():
    assert Tensor([2**62 + 1, 2.0], "int64").numpy().tolist() == [2**62 + 1, 2]
    assert Tensor([2**64 - 1, np.int8(1), 3 + 0j], "uint64").numpy().tolist() == [2**64 - 1, 1, 3]


def test_cast_accepts_decimals_and_fractions():
    assert Tensor([Decimal("1.5"), Fraction(1, 4)]) == Tensor([1.5, 0.25])
    assert try_cast(Decimal(7), "int8") == 7
    assert try_cast(Decimal("inf"), "float32") == math.inf
    for value, dtype in [("1e400", "float64"), ("nan", "int32"), ("inf", "int32"), ("0.5", "int8")]:
        assert try_cast(Decimal(value), dtype) is None


def test_cast_checks_range_of_long_double():
    assert try_cast(np.longdouble(1.5), "float32") == 1.5
    assert try_cast(np.array([1e300], np.longdouble), "float32") is None


def test_cast_checks_range_of_broadcast_array():
    array = np.broadcast_to(np.array([[1], [300]]), (2, 2**16))
    assert_same_array(Tensor(array, "int16").numpy(), array.astype(np.int16))
    with assert_raises_exactly(
        "the array before broadcasting: "
        "element 1 is out of range for int8: expected an integer in [-128, 127], got 300"
    ):
        Tensor(array, "int8")


def test_cast_checks_range_of_tensor():
    assert Tensor(Tensor([1, 2], "qint8"), "bfloat16") == Tensor([1, 2], "bfloat16")
    assert try_cast(Tensor(-1), "uint8") is None


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (["1"], "int32"),
        (np.array(["1"]), "float32"),
        ([1], "string"),
        ([np.float32(1)], "string"),
        (np.ones(1), "string"),
        (Tensor("a"), "int32"),
        (Tensor("a").strings, "int32"),
        ([1], "resource"),
        (["a"], "variant"),
    ],
)
def test_cast_rejects_conversion_between_numbers_and_strings(value, dtype):
    with pytest.raises(TypeError):
        Tensor(value, dtype)


@pytest.mark.parametrize("value", [1, [], np.ones(1), "a"])
@pytest.mark.parametrize("dtype", [DataType.INVALID, DataType.FLOAT_REF])
def test_cast_rejects_invalid_and_ref_dtypes(value, dtype):
    with assert_raises_exactly(f"no tensor has the dtype {dtype.proto_name}"):
        Tensor(value, dtype)
