"""Valid tensors against live TensorFlow: every dtype, layout and kind of shape, both ways."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorflow.core.framework.tensor_pb2 import TensorProto

from tests import shim
from tests.codec.tensor import support as s
from tests.codec.tensor.support import assert_same_array, get_name
from tfcore import (
    DataType,
    ResourceHandle,
    Tensor,
    Variant,
    make_ndarray,
    make_tensor_proto,
    parse_tensor,
    serialize_tensor,
)

DTYPES = [*s.NUMBERS, DataType.STRING]
WITH_KERNELS = [dtype for dtype in DTYPES if dtype <= 23 and not dtype.name.startswith("Q")]


def make_reference_message(array, dtype):
    """Return a message with the exact bits of `array`, built without tfcore."""
    message = TensorProto(dtype=dtype, tensor_shape=tf.TensorShape(array.shape).as_proto())
    if dtype is DataType.STRING:
        message.string_val.extend(array.flat)
    else:
        message.tensor_content = array.tobytes()
    return message


def replace_nan(array):
    """Replace NaN, whose bits TensorFlow's Python code changes by passing it through a float."""
    with np.errstate(invalid="ignore"):
        return np.where(array != array, np.zeros_like(array), array).astype(array.dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=get_name)
@settings(max_examples=30)
@given(data=st.data())
def test_both_layouts_match_cpp(dtype, data):
    array = data.draw(s.arrays(dtype))
    source = make_reference_message(array, dtype).SerializeToString()
    for layout in s.LAYOUTS:
        actual = serialize_tensor(array, dtype, layout=layout)
        expected = shim.reencode_tensor(source, layout)
        assert actual == expected
        assert shim.reencode_tensor(actual, "fields") == shim.reencode_tensor(source, "fields")
        assert_same_array(parse_tensor(expected, dtype).numpy(), array)


@pytest.mark.parametrize("dtype", WITH_KERNELS, ids=get_name)
@settings(max_examples=30)
@given(data=st.data())
def test_serialize_and_parse_match_tensorflow(dtype, data):
    array = data.draw(s.arrays(dtype))
    for layout in s.LAYOUTS:
        expected = tf.io.parse_tensor(serialize_tensor(array, dtype, layout=layout), int(dtype))
        assert_same_array(np.asarray(expected.numpy(), array.dtype), array)
        assert serialize_tensor(array) == tf.io.serialize_tensor(expected).numpy()
        assert serialize_tensor(expected) == serialize_tensor(array)


@pytest.mark.parametrize("dtype", DTYPES, ids=get_name)
@settings(max_examples=30)
@given(data=st.data())
def test_make_tensor_proto_and_make_ndarray_match_tensorflow(dtype, data):
    array, tf_dtype = replace_nan(data.draw(s.arrays(dtype))), tf.as_dtype(int(dtype))
    values = array.view(tf_dtype.as_numpy_dtype)
    expected = tf.make_tensor_proto(values, tf_dtype)
    actual = make_tensor_proto(values, tf_dtype, into=TensorProto())
    assert actual.SerializeToString() == expected.SerializeToString()
    assert_same_array(make_ndarray(expected), array)
    assert_same_array(tf.make_ndarray(actual).view(array.dtype), array)


@pytest.mark.parametrize("dtype", DTYPES, ids=get_name)
@settings(max_examples=15)
@given(data=st.data(), extra=st.integers(1, 40))
def test_fill_rules_match_tensorflow(dtype, data, extra):
    array = data.draw(s.arrays(dtype)).ravel()
    typed = serialize_tensor(array, dtype, layout="fields")[
        len(s.encode_tensor(dtype, array.shape)) :
    ]
    partial_data = s.encode_tensor(dtype, [array.size + extra], typed)
    actual = serialize_tensor(parse_tensor(partial_data), layout="fields")
    assert actual == shim.reencode_tensor(partial_data, "fields")


@given(st.lists(st.builds(ResourceHandle, st.text(), st.text(), st.text(), st.integers(0, 2**63))))
def test_resource_tensors_match_tensorflow(handles):
    tensor = Tensor([*handles, s.HANDLE])  # TensorFlow leaks shapes into the handles that follow
    for source in s.LAYOUTS:
        for layout in s.LAYOUTS:
            expected = shim.reencode_tensor(serialize_tensor(tensor, layout=source), layout)
            assert expected == serialize_tensor(tensor, layout=layout)
            assert parse_tensor(expected) == tensor


@pytest.mark.parametrize("dtype", [DataType.FLOAT, DataType.INT64, DataType.STRING], ids=get_name)
def test_edited_tensor_list_loads_in_tensorflow(dtype):
    rows = np.array([[b"1", b"2"], [b"3", b"4"]]).astype(dtype.numpy_dtype)
    expected = tf.raw_ops.TensorListFromTensor(tensor=rows, element_shape=[2])
    data = tf.io.serialize_tensor(expected).numpy()
    variant = parse_tensor(data).numpy().item()
    assert variant.tensors == tuple(map(Tensor, rows))
    assert serialize_tensor(variant) == data
    reversed_list = Variant(variant.type_name, variant.metadata, variant.tensors[::-1])
    for layout in s.LAYOUTS:
        handle = tf.io.parse_tensor(serialize_tensor(reversed_list, layout=layout), tf.variant)
        stacked = tf.raw_ops.TensorListStack(
            input_handle=handle, element_shape=[2], element_dtype=int(dtype)
        )
        assert_same_array(stacked.numpy(), rows[::-1])


def test_differs_serialize_tensor_accepts_every_dtype():
    for dtype in set(DTYPES) - set(WITH_KERNELS):
        array = np.ones(2, dtype.numpy_dtype)
        source = make_reference_message(array, dtype).SerializeToString()
        assert serialize_tensor(array, dtype) == source
        tf_dtype = tf.as_dtype(int(dtype))
        with pytest.raises((tf.errors.OpError, TypeError, ValueError)):
            tf.io.serialize_tensor(tf.constant(array.view(tf_dtype.as_numpy_dtype), tf_dtype))


@pytest.mark.parametrize("name", ["strings", "handles", "variants"])
def test_differs_make_ndarray_reads_objects_in_content(name):
    tensor = s.make_sample_tensors()[name]
    message = TensorProto.FromString(serialize_tensor(tensor, layout="content"))
    assert_same_array(make_ndarray(message), tensor.numpy())
    with pytest.raises((KeyError, TypeError, ValueError)):
        tf.make_ndarray(message)


def test_differs_quantized_values_are_integers():
    message = tf.make_tensor_proto(np.array([1, 2]), tf.qint8)
    assert tf.make_ndarray(message).dtype.names == ("qint8",)
    assert_same_array(make_ndarray(message), np.array([1, 2], np.int8))
