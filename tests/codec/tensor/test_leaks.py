"""Successful and failing calls release their memory and references."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

from tests.codec.tensor import support as s
from tests.codec.tensor.test_malformed import INVALID_HEADERS, INVALID_VALUES
from tests.leaks import assert_no_leak
from tfcore import (
    DecodeError,
    InvalidArgumentError,
    Tensor,
    Variant,
    make_ndarray,
    make_tensor_proto,
    parse_tensor,
    peek_tensor,
    serialize_tensor,
    serialize_tensor_into,
)

ARRAY, TEXT, LARGE_INT = np.arange(6.0).reshape(2, 3), "é" * 9, 2**40
WATCHED = [ARRAY, ARRAY.dtype, TEXT, LARGE_INT, s.HANDLE, Tensor, Variant]


@pytest.mark.parametrize("layout", s.LAYOUTS)
@pytest.mark.parametrize("name", s.make_sample_tensors())
def test_round_trip_does_not_leak(name, layout):
    data = serialize_tensor(s.make_sample_tensors()[name], layout=layout)
    buffer = bytearray(data)

    def call():
        tensor = parse_tensor(data)
        np.asarray(tensor), peek_tensor(buffer), make_ndarray(buffer), parse_tensor(buffer)
        serialize_tensor_into(buffer, tensor, layout=layout)
        make_ndarray(make_tensor_proto(tensor))
        pickle.loads(pickle.dumps(tensor, 5))

    assert_no_leak(call, watch=[data, buffer, *WATCHED])


@pytest.mark.parametrize("dtype", ["FLOAT", "STRING", "RESOURCE", "VARIANT"])
def test_fill_does_not_leak(dtype):
    data = bytearray(s.encode_tensor(dtype, [3, 300]))
    assert_no_leak(lambda: parse_tensor(data), watch=[data, *WATCHED])


@pytest.mark.parametrize("name", INVALID_HEADERS | INVALID_VALUES)
def test_malformed_input_does_not_leak(name):
    data = bytearray((INVALID_HEADERS | INVALID_VALUES)[name][0])
    assert_no_leak(lambda: parse_tensor(data), raises=DecodeError, watch=[data, *WATCHED])


VALID_INPUTS = {
    "array": lambda: ARRAY,
    "transposed": lambda: ARRAY.T,
    "nested": lambda: [[LARGE_INT, 1], (2, 3)],
    "mixed": lambda: [ARRAY[0], range(3), [np.float32(1), 2, LARGE_INT]],
    "strings": lambda: np.array([[TEXT], [b"a"]], object),
    "variants": lambda: [Variant(TEXT, b"", [ARRAY, s.HANDLE])] * 2,
    "column": lambda: pa.array([[1], [2]]),
}
INVALID_INPUTS = {
    "ragged": lambda: [[LARGE_INT], [TEXT, ARRAY]],
    "out of range": lambda: [LARGE_INT, -1, 2**63],
    "mixed types": lambda: [TEXT, LARGE_INT],
    "not a handle": lambda: [s.HANDLE, TEXT],
    "null": lambda: pa.array([1, None]),
    "too large": lambda: np.broadcast_to(ARRAY, (LARGE_INT, 2, 3)),
}


@pytest.mark.parametrize("name", VALID_INPUTS | INVALID_INPUTS)
def test_conversion_does_not_leak(name):
    def call():
        value = (VALID_INPUTS | INVALID_INPUTS)[name]()
        serialize_tensor(value, layout="fields")
        Tensor(value)

    raises = (InvalidArgumentError, TypeError) if name in INVALID_INPUTS else None
    assert_no_leak(call, raises=raises, watch=WATCHED, gauges=[pa.total_allocated_bytes])


def test_failed_output_does_not_leak():
    deep, buffer = parse_tensor(s.encode_tensor("STRING", [1] * 65)), bytearray(1)
    assert_no_leak(deep.numpy, raises=InvalidArgumentError, watch=[deep])
    assert_no_leak(
        lambda: serialize_tensor_into(buffer, ARRAY),
        raises=InvalidArgumentError,
        watch=[buffer, *WATCHED],
    )
