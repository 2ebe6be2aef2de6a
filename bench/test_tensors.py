"""Tensors, to and from bytes and messages.

TensorFlow has two implementations: "op" is `tf.io.serialize_tensor` or `tf.io.parse_tensor`, and
"proto" is `tf.make_tensor_proto` or `tf.make_ndarray` with protobuf's serializer or parser.
"""

import numpy as np
import pytest

from bench import baselines, targets
from bench.baselines import tf
from bench.workloads import PYTHON_VALUES, TENSORS
from tfcore import make_ndarray, make_tensor_proto, parse_tensor, serialize_tensor

parametrize_tensors = pytest.mark.parametrize(("make", "layout"), TENSORS.values(), ids=TENSORS)
parametrize_python_values = pytest.mark.parametrize(
    "make", PYTHON_VALUES.values(), ids=PYTHON_VALUES
)
TINY_ELEMENT_COUNT = 10


@parametrize_tensors
def test_serialize(bench, make, layout):
    """Every implementation writes the only layout that `tf.io.serialize_tensor` supports."""
    array = make()
    data = serialize_tensor(array)
    bench(
        "serialize_tensor",
        lambda: serialize_tensor(array),
        data,
        baselines=baselines.make_tensor_writers(array)
        + baselines.make_handwritten_tensor_writer(
            array, "fields" if array.dtype == object else "content"
        ),
        size=len(data),
        targets=[
            *targets.SERIALIZE,
            targets.TINY if array.size < TINY_ELEMENT_COUNT else targets.ENCODE_MEMORY,
        ],
    )


@pytest.mark.parametrize("name", ["100k float_val", "100k int64_val"])
def test_serialize_to_typed_fields(bench, name):
    array = TENSORS[name][0]()
    data = serialize_tensor(array, layout="fields")
    bench(
        "serialize_tensor(fields)",
        lambda: serialize_tensor(array, layout="fields"),
        data,
        baselines=baselines.make_handwritten_tensor_writer(array, "fields"),
        size=len(data),
        targets=[targets.ENCODE_MEMORY],
    )


@parametrize_tensors
def test_parse_to_array(bench, make, layout):
    """Every implementation returns a newly allocated, writable array."""
    array = make()
    data = serialize_tensor(array, layout=layout)
    bench(
        "parse_tensor.numpy",
        lambda: parse_tensor(data).numpy(),
        array,
        baselines=baselines.make_tensor_readers(data)
        + baselines.make_handwritten_tensor_reader(data, array, layout),
        size=len(data),
        targets=[*targets.PARSE] + [targets.TINY] * (array.size < TINY_ELEMENT_COUNT),
    )


@pytest.mark.parametrize("name", [name for name in TENSORS if TENSORS[name][1] == "content"])
def test_parse_to_view(bench, name):
    """No baseline returns a view, so these rows have no ratio."""
    array = TENSORS[name][0]()
    data = serialize_tensor(array)
    bench(
        "parse_tensor, a view",
        lambda: parse_tensor(data),
        array,
        view=np.asarray,
        targets=[targets.VIEW_MEMORY],
    )


def bench_make_tensor_proto(bench, operation, value):
    message = make_tensor_proto(value)
    bench(
        operation,
        lambda: make_tensor_proto(value),
        message,
        baselines=baselines.wrap_tensorflow("proto", lambda: tf.make_tensor_proto(value)),
        size=message.ByteSize(),
        targets=[targets.HELPERS],
    )


@parametrize_tensors
def test_make_tensor_proto(bench, make, layout):
    bench_make_tensor_proto(bench, "make_tensor_proto", make())


@parametrize_tensors
def test_make_ndarray(bench, make, layout):
    array = make()
    data = serialize_tensor(array, layout=layout)
    message = baselines.get_tensor_message_class().FromString(data)
    bench(
        "make_ndarray",
        lambda: make_ndarray(message),
        array,
        baselines=baselines.wrap_tensorflow("proto", lambda: tf.make_ndarray(message)),
        size=len(data),
        targets=[targets.HELPERS],
    )


@parametrize_python_values
def test_serialize_python_list(bench, make):
    value = make()
    data = serialize_tensor(value)
    bench(
        "serialize_tensor",
        lambda: serialize_tensor(value),
        data,
        baselines=baselines.make_tensor_writers(value),
        size=len(data),
        targets=[targets.HELPERS],
    )


@parametrize_python_values
def test_make_tensor_proto_from_python_list(bench, make):
    bench_make_tensor_proto(bench, "make_tensor_proto", make())
