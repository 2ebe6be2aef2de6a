"""Dtype inference never changes an integer, and every input type has the same nulls."""

import io
from decimal import Decimal
from fractions import Fraction

import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.assertions import assert_raises_exactly
from tests.codec.tensor.support import HANDLE
from tfcore import (
    InvalidArgumentError,
    Ragged,
    Tensor,
    decode_string_list,
    encode_string_list,
    make_tensor_proto,
    serialize_tensor,
)
from tfcore.records import RecordWriter, serialize_example

pytestmark = pytest.mark.filterwarnings("error")

INEXACT_INTEGER = 2**24 + 1  # The smallest positive integer that float32 cannot represent.


@pytest.mark.parametrize("convert", [Tensor, serialize_tensor, make_tensor_proto])
@pytest.mark.parametrize(
    "value",
    [
        [0.5, INEXACT_INTEGER],
        [[0.5], [-INEXACT_INTEGER]],
        [0.5, 2**63 - 1],
        [0.5, 2**70 + 1],
        [0.5, np.int64(INEXACT_INTEGER)],
        [0.5, np.uint64(2**64 - 1)],
        [[0.5], np.array([INEXACT_INTEGER])],
        [0.5, Decimal(123456789)],
        [0.5, Fraction(INEXACT_INTEGER)],
        [1j, 2**53 + 1],
        np.array([0.5, INEXACT_INTEGER], object),
    ],
    ids=str,
)
def test_inference_rejects_integer_that_would_be_rounded(convert, value):
    with pytest.raises(InvalidArgumentError, match=r"element 1 \(-?\d+\) has no exact"):
        convert(value)
    assert Tensor(value, "complex64").size == 2


def test_precision_error_recommends_a_dtype():
    with assert_raises_exactly(
        "element 0 (16777217) has no exact float32 representation; "
        "specify an integer dtype to preserve it, or a float dtype to round it"
    ):
        Tensor([INEXACT_INTEGER, 0.5])


@pytest.mark.parametrize("first_value", [np.float16(1), ml_dtypes.bfloat16(1)])
def test_inference_checks_precision_of_narrow_float(first_value):
    assert Tensor([first_value, 256]).numpy().tolist() == [1, 256]
    with pytest.raises(InvalidArgumentError, match=r"\(2049\) has no exact"):
        Tensor([first_value, 2049])


def test_inference_accepts_exact_integers_and_rounds_fractions():
    values = [0.5, 2**24, -(2**63), 2**100, np.int64(2**62), Decimal("1e3"), True]
    assert Tensor(values).numpy().tolist() == values
    rounded = [0.1, Decimal("123456789.5"), Fraction(1, 3), float(INEXACT_INTEGER), Decimal("nan")]
    assert Tensor(rounded) == Tensor(rounded, "float32")


def test_serialize_example_rejects_rounded_integral_decimal():
    with pytest.raises(InvalidArgumentError, match="123456789"):
        serialize_example({"id": Decimal(123456789)})


@pytest.mark.parametrize("variant", [list, np.array, lambda values: list(np.array(values))])
def test_range_error_reports_index_beyond_first_block(variant):
    values = [1] * 200_000 + [300]
    with assert_raises_exactly(
        "element 200000 is out of range for uint8: expected an integer in [0, 255], got 300"
    ):
        Tensor(variant(values), "uint8")
    assert Tensor(variant(values), "int16").numpy().tolist() == values


NULLS = [None, pd.NA, pd.NaT, np.ma.masked, pa.scalar(None, "int8"), pa.scalar(None, "string")]


@pytest.mark.parametrize("null", NULLS, ids=repr)
@pytest.mark.parametrize("valid_value", ["a", b"a", 1, 0.5, np.int8(1), HANDLE], ids=repr)
@pytest.mark.parametrize("index", [0, 1])
def test_tensor_reports_index_of_each_null_type(null, valid_value, index):
    values = [valid_value, valid_value]
    values[index] = null
    with pytest.raises(InvalidArgumentError, match=f" {index} is null"):
        Tensor(values)


@pytest.mark.parametrize("nan", [float("nan"), np.float32("nan")])
def test_tensor_treats_nan_as_null_only_among_strings(nan):
    for index, values in enumerate([[nan, "a"], ["a", nan]]):
        for variant in values, np.array(values, object), pd.Series(values, dtype=object):
            with pytest.raises(InvalidArgumentError, match=f" {index} is null"):
                Tensor(variant)
    with pytest.raises(InvalidArgumentError, match="element 1 is null"):
        Tensor([nan, None])


@pytest.mark.parametrize(
    "row",
    [
        [3, None],
        np.ma.array([3, 4], mask=[False, True]),
        pa.array([3, None]),
        pd.Series([3, None], dtype="Int8"),
    ],
    ids=["list", "masked", "Arrow", "pandas"],
)
def test_tensor_reports_flat_index_of_null_in_later_row(row):
    with pytest.raises(InvalidArgumentError, match="element 3 is null"):
        Tensor([np.array([1, 2]), row])


class MaskedArrayProvider:
    """Returns a masked array from `__array__`, as a netCDF4 variable does."""

    def __init__(self, *values):
        self.array = np.ma.array(values, mask=[False, True])

    def __array__(self, dtype=None, copy=None):
        return self.array


@pytest.mark.parametrize("convert", [Tensor, lambda value: serialize_example({"a": value})])
@pytest.mark.parametrize("values", [(1, 2), ("a", "b")])
def test_conversion_rejects_masked_value_from_array_protocol(convert, values):
    with pytest.raises(InvalidArgumentError, match=" 1 is null"):
        convert(MaskedArrayProvider(*values))


def test_encode_string_list_rejects_masked_value_from_array_protocol():
    with assert_raises_exactly("string 1 is null (masked)"):
        encode_string_list(MaskedArrayProvider("a", "b"))


def write_record_file(data):
    file = io.BytesIO()
    with RecordWriter(file) as writer:
        writer.write(data)
    return file.getvalue()


@pytest.mark.parametrize(
    "convert",
    [
        lambda data: encode_string_list([data]),
        lambda data: decode_string_list(data, 1),
        write_record_file,
    ],
)
def test_bytes_input_rejects_masked_array(convert):
    data = np.ma.array([1, 7], np.uint8, mask=False)
    assert convert(data) == convert(b"\x01\x07")
    data[1] = np.ma.masked
    with assert_raises_exactly("expected a bytes-like object, got an array with masked values"):
        convert(data)


def test_tensor_rejects_masked_quantized_value():
    numbers = np.ma.array(np.zeros(2, [("qint8", "i1")]), mask=[False, False])
    assert Tensor(numbers) == Tensor([0, 0], "qint8")
    numbers[1] = np.ma.masked
    with assert_raises_exactly("element 1 is null"):
        Tensor(numbers)


@pytest.mark.parametrize("row", [[3, None], None])
def test_tensor_reports_row_of_null_in_arrow_list(row):
    with assert_raises_exactly("row 1 is null or contains a null"):
        Tensor(pa.array([[1, 2], row]))


def test_tensor_expands_ragged_in_list_to_rows():
    rows = Ragged(np.array([7, 8]), np.array([0, 2]))
    assert Tensor([rows, rows]).numpy().tolist() == [[[7, 8]], [[7, 8]]]


def test_tensor_rejects_signaling_nan():
    with pytest.raises(InvalidArgumentError, match=r"^element 1 is out of range .* got sNaN"):
        Tensor([0.5, Decimal("sNaN")])


@pytest.mark.parametrize("row", [[0], np.zeros(1, int)], ids=["list", "array"])
def test_tensor_copies_row_reused_by_iterator(row):
    def generate_rows():
        for number in range(3):
            row[0] = number
            yield row

    assert Tensor(generate_rows()) == Tensor([[0], [1], [2]])
