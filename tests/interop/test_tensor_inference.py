"""Inferred dtypes against tf.io.serialize_tensor and tf.make_tensor_proto, whose rules differ."""

import array
import itertools

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorflow.python.eager import context

from tests.mutations import call_or_none
from tfcore import (
    DataType,
    InvalidArgumentError,
    Tensor,
    make_tensor_proto,
    parse_tensor,
    peek_tensor,
    serialize_tensor,
)

pytestmark = pytest.mark.filterwarnings("ignore")  # TensorFlow's casts warn

IMPLEMENTATIONS = {
    "serialize_tensor": (serialize_tensor, lambda value: tf.io.serialize_tensor(value).numpy()),
    "make_tensor_proto": (
        lambda value: make_tensor_proto(value).SerializeToString(),
        lambda value: tf.make_tensor_proto(value).SerializeToString(),
    ),
}
NAMES = ["bool", "int8", "uint8", "int32", "int64", "float16", "float32", "float64", "complex64"]
SCALARS = [
    *(True, 1, 1.5, 1j, ml_dtypes.bfloat16(1)),
    *(np.dtype(name).type(1) for name in NAMES),
    *(make(1, name) for make in (np.array, tf.constant) for name in NAMES[1:]),
]
ROWS = [
    *([1], [1.5], (True,), range(1)),
    *(make(1, name) for make in (np.ones, tf.ones) for name in NAMES),
]


def compare_with_tensorflow(api, values):
    """Compare each value that TensorFlow accepts, and return the number accepted."""
    encode, encode_with_tensorflow = IMPLEMENTATIONS[api]
    accepted_count = 0
    for value in values:
        if type(value) is float and value == 0:
            # TensorFlow's scalar cache returns whichever of 0.0 and -0.0 it converted first.
            context.context()._clear_caches()
        expected = call_or_none(
            (TypeError, ValueError, tf.errors.OpError), encode_with_tensorflow, value
        )
        if expected is not None:
            assert encode(value) == expected, value
            accepted_count += 1
    return accepted_count


@pytest.mark.parametrize("api", IMPLEMENTATIONS)
@pytest.mark.parametrize("items", [SCALARS, ROWS], ids=["scalars", "rows"])
def test_inference_matches_for_single_values_and_pairs(api, items):
    values = [*items, *([item] for item in items), *map(list, itertools.product(items, items))]
    assert compare_with_tensorflow(api, values) > 2 * len(items)


@pytest.mark.parametrize("api", IMPLEMENTATIONS)
def test_inference_matches_for_integer_boundaries_and_empty_lists(api):
    edges = [2**31 - 1, 2**31, -(2**31), -(2**31) - 1, 2**63 - 1, -(2**63)]
    values = [*edges, *([1, edge] for edge in edges), *([np.int64(edge)] for edge in edges)]
    values += [[], [[]], [(), ()], np.array([b"a\0"], object), ["a", np.str_("b")]]
    values.append([np.ones(0, np.int8)] if api == "serialize_tensor" else 2**63)
    assert compare_with_tensorflow(api, values) == len(values)


@pytest.mark.parametrize("api", IMPLEMENTATIONS)
def test_differs_rejects_rounding_integer_mixed_with_float(api):
    encode, encode_with_tensorflow = IMPLEMENTATIONS[api]
    assert parse_tensor(encode_with_tensorflow([2**24 + 1, 0.5])).numpy().tolist() == [2**24, 0.5]
    with pytest.raises(InvalidArgumentError, match="has no exact float32 representation"):
        encode([2**24 + 1, 0.5])


_LEAVES = [
    st.booleans(),
    st.integers(-(2**31) - 9, 2**31 + 9),
    st.integers(-(2**63), 2**63 - 1),
    st.integers(-(2**24), 2**24) | st.floats(-1e38, 1e38),
    st.floats(width=32, allow_nan=False),
    st.complex_numbers(allow_nan=False),
    st.text(),
    st.binary(),
]


@st.composite
def nested_values(draw):
    values = draw(st.sampled_from(_LEAVES))
    for size in draw(st.lists(st.integers(1, 3), max_size=3)):
        values = st.lists(values, min_size=size, max_size=size)
    return draw(values)


@pytest.mark.parametrize("api", IMPLEMENTATIONS)
def test_inference_preserves_sign_of_zero(api):
    assert compare_with_tensorflow(api, [0.0, -0.0, 0.0]) == 3


@pytest.mark.parametrize("api", IMPLEMENTATIONS)
@settings(max_examples=300)
@given(value=nested_values())
def test_inference_matches_for_nested_python_values(api, value):
    assert compare_with_tensorflow(api, [value]) == 1


@pytest.mark.parametrize(
    "dtype", ["float16", "bfloat16", "float32", "float8_e4m3fn", "float8_e5m2"]
)
@given(values=st.lists(st.floats(-400, 400), min_size=1))
def test_float_rounding_matches_tensorflow(dtype, values):
    tensorflow_result = tf.make_tensor_proto(values, dtype).SerializeToString()
    assert make_tensor_proto(values, dtype).SerializeToString() == tensorflow_result


@pytest.mark.parametrize(
    ("value", "dtype", "tensorflow_result"), [(300, "uint8", 44), (1e300, "float32", np.inf)]
)
def test_differs_rejects_out_of_range_value(value, dtype, tensorflow_result):
    assert tf.make_ndarray(tf.make_tensor_proto(np.array(value), dtype)) == tensorflow_result
    with pytest.raises(InvalidArgumentError, match=r"out of range|no exact"):
        make_tensor_proto(np.array(value), dtype)


def test_differs_rejects_numpy_number_among_strings():
    assert tf.make_tensor_proto(["a", np.int8(1)]).string_val == [b"a", b"\1"]
    with pytest.raises(TypeError, match="expected strings, got numbers of int8"):
        make_tensor_proto(["a", np.int8(1)])


def test_differs_make_tensor_proto_accepts_list_of_arrays():
    rows = [np.ones(2)] * 2
    with pytest.raises(ValueError, match="dense tensor"):
        tf.make_tensor_proto(rows)
    tensorflow_result = tf.make_tensor_proto(np.stack(rows))
    assert make_tensor_proto(rows).SerializeToString() == tensorflow_result.SerializeToString()


def test_differs_rejects_too_few_values_for_shape():
    assert tf.make_ndarray(tf.make_tensor_proto([1, 2], shape=[3])).tolist() == [1, 2, 2]
    with pytest.raises(InvalidArgumentError, match="expected 3 values"):
        make_tensor_proto([1, 2], shape=[3])


def test_differs_integers_never_infer_as_floats():
    assert tf.make_tensor_proto([2**63 + 1, 1]).dtype == DataType.FLOAT
    assert make_tensor_proto([2**63 + 1, 1]).dtype == DataType.UINT64


@pytest.mark.parametrize(
    ("value", "tfcore_result", "tensorflow_result"),
    [
        (bytearray(b"a"), "UINT8", "INT32"),
        (array.array("d", [1]), "DOUBLE", "FLOAT"),
        ([bytearray(b"a")], "STRING", "INT32"),
    ],
    ids=str,
)
def test_differs_buffer_is_array_or_string_in_list(value, tfcore_result, tensorflow_result):
    assert peek_tensor(tf.io.serialize_tensor(value).numpy()).dtype.name == tensorflow_result
    assert peek_tensor(serialize_tensor(value)).dtype.name == tfcore_result


@pytest.mark.parametrize(("value", "dtype"), [(2.0, "int32"), (1, "bool")])
def test_differs_accepts_exact_cast_between_number_types(value, dtype):
    with pytest.raises(TypeError):
        tf.make_tensor_proto(value, dtype)
    assert parse_tensor(make_tensor_proto(value, dtype)) == Tensor(np.array(value, dtype))
