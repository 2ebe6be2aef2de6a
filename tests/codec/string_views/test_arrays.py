"""Encoding NumPy arrays of each dtype, order, stride and byte order."""

import numpy as np
import pytest
from numpy.dtypes import StringDType

from tests import oracle
from tests.assertions import assert_raises_exactly
from tests.codec.string_list.support import TEXTS
from tfcore import encode_string_list

LAYOUTS = {
    "contiguous": lambda array: array,
    "reversed": lambda array: array[::-1],
    "strided": lambda array: array[1::3],
    "matrix": lambda array: array.reshape(6, -1),
    "transposed": lambda array: array.reshape(6, -1).T,
    "Fortran": lambda array: np.asfortranarray(array.reshape(2, 3, -1)),
    "column": lambda array: array.reshape(-1, 2)[:, 1:],
    "broadcast": lambda array: np.broadcast_to(array[4:5], (300,)),
    "scalar": lambda array: array[4:5].reshape(()),
    "empty": lambda array: array.reshape(6, -1)[:, :0],
    "masked, with nothing masked": np.ma.array,
}


def encode_with_oracle(array):
    return oracle.encode_string_list(np.asarray(array).ravel().tolist())


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["O", "S200", "<U200", ">U200", "T"])
def test_encode_string_list_writes_row_major_order(dtype, layout):
    texts = [text.encode() for text in TEXTS] if dtype == "S200" else TEXTS
    array = LAYOUTS[layout](np.array(texts * 30, dtype))
    assert encode_string_list(array) == encode_with_oracle(array)


@pytest.mark.parametrize("dtype", ["O", "S3", "U3"])
def test_encode_string_list_accepts_misaligned_field(dtype):
    records = np.zeros(3, [("pad", "u1"), ("text", dtype)])
    records["text"] = ["a", "", "bcd"]
    assert encode_string_list(records["text"]) == b"\1\0\3abcd"


@pytest.mark.parametrize("kind", "SU")
def test_encode_string_list_strips_only_trailing_zeros(kind):
    for width in range(1, 135):
        texts = [""] + ["\0" * size + "a" for size in range(width)]
        data = encode_string_list(np.array(texts, f"{kind}{width}"))
        assert data == oracle.encode_string_list(texts), width


def test_encode_string_list_preserves_code_point_with_zero_low_bytes():
    texts = ["a\u0100", "a\U00010000"]
    assert encode_string_list(np.array(texts, "U5")) == oracle.encode_string_list(texts)


def test_encode_string_list_preserves_string_dtype_trailing_zeros():
    assert encode_string_list(np.array(["\0\0", "a\0"], "T")) == b"\2\2\0\0a\0"


def test_encode_string_list_grows_scratch_buffer():
    texts = [chr(97 + size % 26) * size for size in (16_000, 384, 385, 16_385, 1, 40_000, 0, 9)]
    assert encode_string_list(np.array(texts, "T")) == oracle.encode_string_list(texts)


def test_encode_string_list_treats_uninitialized_string_dtype_as_empty():
    assert encode_string_list(np.empty(2, "T")) == b"\0\0"


@pytest.mark.parametrize("null", [None, np.nan])
def test_encode_string_list_rejects_string_dtype_null_and_releases_lock(null):
    array = np.array(["a"] * 130 + [null], StringDType(na_object=null))
    with assert_raises_exactly("string 130 is null"):
        encode_string_list(array)
    array[130] = "b"
    assert encode_string_list(array) == encode_with_oracle(array)


def test_encode_string_list_writes_string_na_object():
    array = np.array(["a", "n/a"], StringDType(na_object="n/a"))
    assert encode_string_list(array) == b"\1\3an/a"


def test_encode_string_list_rejects_uninitialized_object_array():
    with assert_raises_exactly("string 0 is null (None)"):
        encode_string_list(np.empty(2, object))


def test_encode_string_list_rejects_masked_element():
    with assert_raises_exactly("string 2 is null (masked)"):
        encode_string_list(np.ma.array([["a", "b"], ["c", "d"]], mask=[[0, 0], [1, 0]]))


@pytest.mark.parametrize("dtype", ["uint8", "float64", "|V2"])
def test_encode_string_list_rejects_non_string_dtype(dtype):
    with assert_raises_exactly(f"expected an array of strings, got dtype {dtype}", TypeError):
        encode_string_list(np.zeros(2, dtype))


def test_encode_string_list_accepts_empty_array_of_any_dtype():
    assert encode_string_list(np.array([])) == b""
