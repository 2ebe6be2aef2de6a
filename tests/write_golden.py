"""Writes tests/data/golden from the installed TensorFlow, or with --check compares against it.

The inputs are defined here, and tfcore is not used. tests/golden.py describes the files.
"""

import argparse
import itertools
import math
import random
import sys
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np

from tests import golden, shim

STRING, RESOURCE, VARIANT = 7, 20, 21
LAYOUTS = ("content", "fields")
SHAPES = {"scalar": (), "empty": (2, 0), "one": (1, 1), "vector": (9,), "rank3": (2, 1, 3)}
STRINGS = [b"\0\0\0\0", b"", "naïve 名前".encode(), b"\xff\xfe", b"a\0", b"x" * 128, b"a b"]

CPU = "/job:localhost/replica:0/task:0/device:CPU:0"
HANDLES = {
    "empty": ("", "", "", 0, "", ()),
    "name only": ("", "", "n", 0, "", ()),
    "hash only": ("", "", "", 2**64 - 1, "", ()),
    "variable": (CPU, "localhost", "dense/kernel", 0xF23C5122FE0979E5, "N10tensorflow3VarE", ()),
    "non-ASCII": ("/device:GPU:1", "größe", "名前\U0001f600", 127, "Tåble", ()),
    "long name": (CPU, "c", "n" * 200, 128, "Queue", ()),
    "scalar": (CPU, "c", "a", 1, "Table", ((1, ()),)),
    "unknown rank": (CPU, "c", "b", 2, "Table", ((9, None),)),
    "partial": (CPU, "c", "c", 3, "Table", ((7, (None, 0, 2**40)), (19, (3,)), (0, (None,)))),
    "unknown dtype": (CPU, "c", "d", 4, "Table", ((77, (1,)), (101, (2,)))),
    "rank 254": ("", "", "e", 5, "", ((1, (1,) * 254),)),
}
# In a list TensorFlow leaks each handle's shapes into the later ones, so only the last has any.
SHAPELESS = [handle for handle in HANDLES.values() if not handle[-1]]


def generate_string_lists(tf):
    generator = random.Random(0)
    lists = {
        "no items": [],
        "one empty": [b""],
        "all empty": [b""] * 40,
        "mixed": STRINGS,
        "every byte": [bytes([byte]) for byte in range(256)],
        "two-byte lengths": [b"a" * 127, b"b" * 128, b"c" * 129, b"d" * 255, b"e" * 256],
        "three-byte lengths": [b"a" * 16383, b"b" * 16384, b"c"],
        "tokens": [b"%d" % generator.getrandbits(4 + index % 30) for index in range(200)],
        "long among short": [
            b"y" * (130 if index % 17 == 16 else index % 5) for index in range(70)
        ],
    }
    for name, items in lists.items():
        yield {"name": name, "items": items, "data": shim.encode_string_list(items)}


def generate_handles(tf):
    for name, fields in HANDLES.items():
        handle = shim.Handle(*fields)
        data, text = shim.serialize_handle(handle), shim.handle_debug_string(handle)
        yield {"name": name, "handle": fields, "data": data, "debug_string": text}


def generate_handle_lists(tf):
    lists = {
        "no handles": [],
        "empty handles": [HANDLES["empty"]] * 3,
        "shapeless": SHAPELESS,
        "shapes last": [*SHAPELESS, HANDLES["partial"]],
        "shapes leak": [HANDLES["scalar"], HANDLES["unknown rank"], HANDLES["name only"]],
    }
    for name, fields in lists.items():
        shim_handles = [shim.Handle(*handle) for handle in fields]
        data = shim.encode_handle_list(shim_handles)
        yield {
            "name": name,
            "handles": fields,
            "data": data,
            "read_back": list(map(tuple, shim.decode_handle_list(data, len(shim_handles)))),
            "one_by_one": shim.encode_string_list(map(shim.serialize_handle, shim_handles)),
        }


def _get_boundary_values(dtype):
    """Return the boundary and special values of `dtype`."""
    if dtype.kind == "b":
        return [True, False, False, True]
    if "int" in dtype.name:
        limits = ml_dtypes.iinfo(dtype)
        low, high = int(limits.min), int(limits.max)
        inner = [1, -1, 127, 128, -129, 16384, 2**31, high // 2]
        return [low or high, 0, high, *(value for value in inner if low <= value <= high)]
    if dtype.kind == "c":
        return [1.5 - 2j, 0j, complex(-0.0, math.inf), complex(math.nan, 0.1), 1e30j]
    limits = ml_dtypes.finfo(dtype)
    return [-1.5, 0, -0.0, limits.max, limits.min, limits.smallest_subnormal, math.inf, math.nan, 1]


def _make_tensor_literal(tf, dtype, shape):
    """Return a tensor literal, as tests/golden.py defines it, of any dtype and shape."""
    dtype = tf.as_dtype(dtype)
    number, count = dtype.as_datatype_enum, math.prod(shape)

    def cycle_values(pool):
        return list(itertools.islice(itertools.cycle(pool), count))

    if number == RESOURCE:
        return number, "object", shape, [*cycle_values(SHAPELESS)[1:], HANDLES["partial"]][:count]
    if number in (STRING, VARIANT):
        return (
            number,
            "object",
            shape,
            cycle_values(STRINGS if number == STRING else _make_tensor_lists(tf)),
        )
    array_dtype = np.dtype(dtype.as_numpy_dtype)
    array_dtype = array_dtype[0] if dtype.is_quantized else array_dtype
    elements = cycle_values(_get_boundary_values(array_dtype))
    if "float" in array_dtype.name or array_dtype.kind == "c":
        elements = np.array(elements, array_dtype).tobytes()
    return number, array_dtype.name, shape, elements


def _make_tensor_lists(tf):
    """Return TensorLists as variant literals, with TensorFlow's metadata."""
    from tensorflow.core.framework.tensor_pb2 import TensorProto

    variants = []
    for dtype, shapes in (("float32", [(2,), (3,)]), ("int64", []), ("string", [(2, 1), ()])):
        tensors = [_make_tensor_literal(tf, dtype, shape) for shape in shapes]
        handle = tf.raw_ops.EmptyTensorList(
            element_shape=-1, max_num_elements=-1, element_dtype=dtype
        )
        for tensor in tensors:
            element = tf.constant(golden.make_array(tensor), dtype)
            handle = tf.raw_ops.TensorListPushBack(input_handle=handle, tensor=element)
        data = shim.reencode_tensor(tf.io.serialize_tensor(handle).numpy(), "fields")
        (variant,) = TensorProto.FromString(data).variant_val
        variants.append((variant.type_name, variant.metadata, tensors))
    return variants


def _make_tensor_message(tf, tensor):
    """Return a TensorProto for passing a tensor literal to TensorFlow's C++."""
    from tensorflow.core.framework.tensor_pb2 import TensorProto

    dtype, _, shape, elements = tensor
    message = TensorProto(dtype=dtype, tensor_shape=tf.TensorShape(shape).as_proto())
    if dtype == STRING:
        message.string_val.extend(elements)
    elif dtype == RESOURCE:
        for fields in elements:
            data = shim.serialize_handle(shim.Handle(*fields))
            message.resource_handle_val.add().ParseFromString(data)
    elif dtype == VARIANT:
        for type_name, metadata, tensors in elements:
            nested = [_make_tensor_message(tf, tensor_literal) for tensor_literal in tensors]
            message.variant_val.add(type_name=type_name, metadata=metadata, tensors=nested)
    else:
        message.tensor_content = golden.make_array(tensor).tobytes()
    return message


def _encode_each_way(tf, tensor):
    """Return a tensor's bytes from each TensorFlow API that can encode it."""
    dtype = tf.as_dtype(tensor[0])
    data = _make_tensor_message(tf, tensor).SerializeToString()
    encodings = {layout: shim.reencode_tensor(data, layout) for layout in LAYOUTS}
    if tensor[0] not in (RESOURCE, VARIANT):
        values = golden.make_array(tensor).view(dtype.as_numpy_dtype)
        encodings["make_tensor_proto"] = tf.make_tensor_proto(values, dtype).SerializeToString()
    has_kernel = not dtype.is_quantized and tensor[0] <= tf.uint64.as_datatype_enum
    if has_kernel and tensor[0] != RESOURCE:  # an op would run on the device that a handle names
        encodings["serialize_tensor"] = tf.io.serialize_tensor(
            tf.io.parse_tensor(data, dtype)
        ).numpy()
    return encodings


def generate_tensors(tf):
    for number, (kind, shape) in itertools.product(range(1, 34), SHAPES.items()):
        tensor = _make_tensor_literal(tf, number, shape)
        name = f"{tf.as_dtype(number).name} {kind}"
        yield {"name": name, "tensor": tensor, "encodings": _encode_each_way(tf, tensor)}


def generate_python_values(tf):
    for value, options in (
        *((value, {}) for value in (1, -(2**31), 2**31, 0.1, True, 1 - 2j, "é", b"\0", [])),
        *((value, {}) for value in ([1, 2**40], [[1, 2], [3, 4]], [1, 2.5], [True, False], [[]])),
        ([["a", "b"], ["c", ""]], {}),
        (((1.0,), (2.0,)), {}),
        ([1, 2], {"dtype": "float64"}),
        ([1, 255], {"dtype": "uint8"}),
        ([0.1, 3], {"dtype": "bfloat16"}),
        ([], {"dtype": "string"}),
        ([1, 2, 3, 4], {"shape": [2, 2]}),
        (7, {"shape": [100, 28]}),
        ("s", {"shape": [3]}),
    ):
        data = tf.make_tensor_proto(value, **options).SerializeToString()
        yield {"name": f"{value!a} {options}", "value": value, "options": options, "data": data}


def _make_predict_row(tf, message_class, field, name, tensors, layout, spec, **extra):
    model, version, signature, label = spec or (None,) * 4
    message = message_class(**extra)
    if spec:
        message.model_spec.MergeFrom(
            type(message.model_spec)(
                name=model,
                version=None if version is None else {"value": version},
                signature_name=signature,
                version_label=label,
            )
        )
    literals = {key: _make_tensor_literal(tf, *tensor) for key, tensor in tensors.items()}
    for key, tensor in literals.items():
        getattr(message, field)[key].ParseFromString(_encode_each_way(tf, tensor)[layout])
    data = message.SerializeToString(deterministic=True)
    in_order = dict(sorted(literals.items(), key=lambda item: data.index(item[0].encode())))
    return dict(
        name=f"{name}, {layout}", spec=spec, tensors=in_order, layout=layout, **extra, data=data
    )


PREDICT_CASES = {  # name: (tensors, (model, version, signature, version label))
    "no tensors": ({}, ("m", None, None, None)),
    "version 0": ({"input": ("float32", (2, 2))}, ("m", 0, None, None)),
    "label": ({"größe": ("int64", ())}, ("modèle", None, "scores", "stable")),
    "several": (
        {"ids": ("int64", (9,)), "mask": ("bool", (2, 3)), "text": ("string", (7,))},
        ("ranker", 2**40, "serving_default", None),
    ),
    "empty and half": ({"none": ("int32", (0,)), "half": ("float16", (9,))}, ("m", 3, None, None)),
}


def generate_predict_requests(tf):
    from tensorflow_serving.apis.predict_pb2 import PredictRequest

    for (name, (tensors, spec)), layout in itertools.product(PREDICT_CASES.items(), LAYOUTS):
        output_names = ["scores", "classes"][: len(tensors)]
        yield _make_predict_row(
            tf, PredictRequest, "inputs", name, tensors, layout, spec, output_filter=output_names
        )


def generate_predict_responses(tf):
    from tensorflow_serving.apis.predict_pb2 import PredictResponse

    cases = {**PREDICT_CASES, "no model": ({"scores": ("float64", (3,))}, None)}
    for (name, (tensors, spec)), layout in itertools.product(cases.items(), LAYOUTS):
        yield _make_predict_row(tf, PredictResponse, "outputs", name, tensors, layout, spec)


def generate_examples(tf):
    kinds = {"int64": "int64_list", "float32": "float_list", "string": "bytes_list"}
    for name, counts in {
        "no features": {},
        "one of each": {
            "label": ("int64", 1),
            "score": ("float32", 1),
            "text": ("string", 1),
        },
        "lists": {"label": ("int64", 9), "score": ("float32", 9), "text": ("string", 7)},
        "empty lists": {"label": ("int64", 0), "score": ("float32", 0), "text": ("string", 0)},
        "long": {"label": ("int64", 40), "größe": ("float32", 40)},
    }.items():
        literals = {
            key: _make_tensor_literal(tf, dtype, (count,)) for key, (dtype, count) in counts.items()
        }
        feature = {
            key: {kinds[dtype]: {"value": golden.make_array(literals[key]).tolist()}}
            for key, (dtype, _) in counts.items()
        }
        data = tf.train.Example(features={"feature": feature}).SerializeToString(deterministic=True)
        in_order = dict(sorted(literals.items(), key=lambda item: data.index(item[0].encode())))
        yield {"name": name, "features": in_order, "data": data}


def generate_record_files(tf):
    contents = {
        "no records": [],
        "mixed": [*STRINGS, bytes(range(256))],
        "starts like zlib": [b"z" * 0x0178, b"next"],  # its length is zlib's magic number
    }
    for (name, records), compression in itertools.product(contents.items(), (None, "gzip", "zlib")):
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "records")
            with tf.io.TFRecordWriter(str(path), (compression or "").upper()) as writer:
                for record in records:
                    writer.write(record)
            data = path.read_bytes()
        yield {
            "name": f"{name}, {compression}",
            "records": records,
            "compression": compression,
            "data": data,
        }


GENERATORS = (
    *(
        generate_string_lists,
        generate_handles,
        generate_handle_lists,
        generate_tensors,
        generate_python_values,
    ),
    *(
        generate_predict_requests,
        generate_predict_responses,
        generate_examples,
        generate_record_files,
    ),
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing; fail on a difference")
    check = parser.parse_args().check
    import tensorflow as tf  # deferred, so that this module imports without TensorFlow

    stale = []
    for generate_rows in GENERATORS:
        path = golden.DIRECTORY / f"{generate_rows.__name__.removeprefix('generate_')}.txt"
        text = "".join(f"{row!a}\n" for row in generate_rows(tf))
        if not check:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "ascii")
        elif not path.exists() or path.read_text("ascii") != text:
            stale.append(path.name)
    if stale:
        sys.exit(f"TensorFlow {tf.__version__} produces different results for {', '.join(stale)}")


if __name__ == "__main__":
    main()
