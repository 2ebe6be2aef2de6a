"""Tensors from each family of inputs, in each family of typed fields, and their methods."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pytest

from bench import baselines, workloads
from bench.baselines import tf, wrap_other, wrap_protobuf, wrap_tensorflow
from bench.extended.cases import Case, make_table_test
from bench.workloads import make_floats, make_integers, make_object_array
from tfcore import (
    Tensor,
    Variant,
    make_ndarray,
    make_tensor_proto,
    parse_tensor,
    protos,
    serialize_tensor,
)

SHAPES = {"3x4": lambda: (3, 4), "150x250": lambda: (150, 250)}


class TensorInput(NamedTuple):
    """A value, the `dtype` argument, and a baseline's conversion of the value to an array."""

    value: Any
    dtype: str | None = None
    to_numpy: Callable = np.asarray


def make_signed_integers(shape):
    return make_integers(-(2**30), 2**30, *shape)


def encode_texts(texts):
    return make_object_array(text.encode() for text in texts)


def make_torch_tensor(shape):
    return pytest.importorskip("torch").from_numpy(make_floats(*shape))


INPUTS = {
    "strided": lambda shape: TensorInput(make_floats(*shape).repeat(3, 1)[:, ::3]),
    "transposed uint8": lambda shape: TensorInput(
        make_integers(0, 256, *shape, 3, dtype=np.uint8).transpose(2, 0, 1)
    ),
    "float32 as bfloat16": lambda shape: TensorInput(make_floats(*shape), "bfloat16"),
    "int64 as int32": lambda shape: TensorInput(make_signed_integers(shape), "int32"),
    "list of ints as float64": lambda shape: TensorInput(
        make_signed_integers(shape).tolist(), "float64"
    ),
    "list of pairs": lambda shape: TensorInput(
        make_floats(*shape).reshape(-1, 2).tolist(), "float32"
    ),
    "list of arrays": lambda shape: TensorInput(list(make_floats(*shape))),
    "list of NumPy scalars": lambda shape: TensorInput(list(make_floats(*shape).flat)),
    "list of str": lambda shape: TensorInput(
        workloads.make_non_ascii_texts(shape[0] * shape[1] // 4), to_numpy=encode_texts
    ),
    "Arrow": lambda shape: TensorInput(pa.array(make_signed_integers(shape).ravel())),
    "PyTorch": lambda shape: TensorInput(
        make_torch_tensor(shape), to_numpy=lambda value: value.numpy()
    ),
    "PyTorch, transposed": lambda shape: TensorInput(
        make_torch_tensor(shape).T, to_numpy=lambda value: value.numpy()
    ),
    "JAX": lambda shape: TensorInput(pytest.importorskip("jax.numpy").asarray(make_floats(*shape))),
}


def make_input_case(make_input, shape):
    """The baseline converts with NumPy and fills a message, which is faster than TensorFlow."""
    value, dtype, to_numpy = make_input(shape)
    convert = partial(to_numpy, value, dtype) if dtype else partial(to_numpy, value)
    layout = "fields" if convert().dtype == object else "content"
    baseline = baselines.make_handwritten_tensor_writer(convert(), layout, convert)
    return Case(partial(serialize_tensor, value, dtype), baseline[0].call(), baseline)


def make_method_case(method, array_method, shape):
    array = make_signed_integers(shape)
    tensor = parse_tensor(serialize_tensor(array))  # A view of the message, so it is unaligned.
    baseline = wrap_other("NumPy", partial(array_method, array))
    return Case(partial(method, tensor), np.asarray(array_method(array)), baseline, np.asarray)


def make_proto_case(shape):
    array = make_floats(*shape)
    baseline = wrap_tensorflow("proto", lambda: tf.make_tensor_proto(array))
    return Case(partial(make_tensor_proto, array), array, baseline, make_ndarray)


METHODS = {  # name: (Tensor's method, NumPy's)
    "Tensor.numpy": (Tensor.numpy, np.ndarray.copy),
    "Tensor.tolist": (Tensor.tolist, np.ndarray.tolist),
    "Tensor[1]": (lambda tensor: tensor[1], lambda array: array[1].copy()),
    "Tensor[:, ::2]": (lambda tensor: tensor[:, ::2], lambda array: array[:, ::2].copy()),
    "Tensor ==": (lambda tensor: tensor == tensor[...], lambda array: (array == array[...]).all()),
    "numpy.from_dlpack(Tensor)": (np.from_dlpack, lambda array: np.from_dlpack(array.copy())),
}

test_values = make_table_test(
    {
        **{f"serialize_tensor({name})": partial(make_input_case, INPUTS[name]) for name in INPUTS},
        **{name: partial(make_method_case, *methods) for name, methods in METHODS.items()},
        "make_tensor_proto": make_proto_case,
    },
    SHAPES,
)


def make_skewed_integers(count):
    """Return varints of each length, in random order."""
    shifts = make_integers(0, 63, count, dtype=np.uint8)
    return make_integers(0, 2**63, count, dtype=np.uint64) >> shifts


def make_variants(count):
    return make_object_array(Variant("Pair", b"", [make_floats(8), [i]]) for i in range(count))


def make_write_fields_case(array):
    """The baseline starts from a filled message."""
    message = protos.TensorProto.FromString(serialize_tensor(array, layout="fields"))
    call = partial(serialize_tensor, array, layout="fields")
    return Case(call, array, wrap_protobuf(message.SerializeToString), make_ndarray)


def make_read_fields_case(array):
    data = serialize_tensor(array, layout="fields")
    if Tensor(array).dtype in ("resource", "variant"):  # TensorFlow has no arrays of these.
        readers = wrap_protobuf(partial(protos.TensorProto.FromString, data), make_ndarray)
    else:
        readers = baselines.make_tensor_readers(data)
    return Case(lambda: parse_tensor(data).numpy(), array, readers)


test_typed_fields = make_table_test(
    {
        "serialize_tensor(fields)": make_write_fields_case,
        "parse_tensor(fields).numpy": make_read_fields_case,
    },
    {
        "5 negative int32": partial(make_integers, -1000, 1000, 5, dtype=np.int32),
        "50k negative int32": partial(make_integers, -1000, 1000, 50_000, dtype=np.int32),
        "50k skewed uint64": partial(make_skewed_integers, 50_000),
        "50k bool": lambda: make_floats(50_000) < 0.3,
        "50k float16": lambda: make_floats(50_000).astype(np.float16),
        "50k skewed strings": lambda: encode_texts(workloads.make_skewed_texts(50_000)),
        "500 handles": lambda: make_object_array(workloads.make_handles(500, shapes=True)),
        "500 variants": partial(make_variants, 500),
    },
)
