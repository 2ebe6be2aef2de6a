"""Third-party objects that the codecs accept by protocol."""

import array
import ctypes
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tfcore import InvalidArgumentError, StringList, Tensor


class ArrowArrayProvider:
    def __arrow_array__(self, type=None):
        return pa.array(["a", "bc"])


def test_string_list_accepts_arrow_array_protocol():
    assert StringList(ArrowArrayProvider()) == [b"a", b"bc"]


@pytest.mark.parametrize("convert", [StringList, lambda column: Tensor(column).strings])
def test_conversion_distinguishes_objects_from_8_byte_strings(convert):
    items = [b"12345678", b"abcdefgh"]
    fixed_width = pa.array(items, pa.binary(8))
    assert convert(pl.Series(items, dtype=pl.Object)) == items
    assert convert(pa.chunked_array([fixed_width])) == items
    assert convert(pd.Series(pd.arrays.ArrowExtensionArray(fixed_width))) == items


def test_string_list_accepts_zero_width_binary_without_buffer():
    column = pa.Array.from_buffers(pa.binary(0), 2, [None, pa.py_buffer(b"")])
    capsules = column.__arrow_c_array__()
    get_function = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = get_function(("PyCapsule_GetPointer", ctypes.pythonapi))(capsules[1], b"arrow_array")
    buffers = ctypes.c_void_p.from_address(address + 40).value
    ctypes.c_void_p.from_address(buffers + 8).value = None

    class CapsuleProducer:
        def __arrow_c_array__(self, requested_schema=None):
            return capsules

    assert StringList(CapsuleProducer()) == [b"", b""]


@pytest.mark.parametrize(
    "null", [np.float32("nan"), np.datetime64("NaT", "s"), np.ma.masked, decimal.Decimal("sNaN")]
)
def test_string_list_treats_nan_like_scalars_as_null(null):
    with pytest.raises(InvalidArgumentError, match="string 1 is null"):
        StringList(["a", null])


@pytest.mark.parametrize(
    "item",
    [
        ctypes.c_char_p(b"text"),
        ctypes.c_wchar_p("text"),
        ctypes.c_void_p(8),
        ctypes.pointer(ctypes.c_int(1)),
        ctypes.create_unicode_buffer("text"),
        (ctypes.c_char_p * 2)(),
        ctypes.CFUNCTYPE(None)(),
        array.array("w", "text"),
    ],
    ids=lambda item: type(item).__name__,
)
def test_string_list_rejects_pointers_and_wide_characters(item):
    with pytest.raises(TypeError, match="string 1 must be bytes-like or str"):
        StringList([ctypes.create_string_buffer(b"valid"), item])
