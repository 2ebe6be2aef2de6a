"""The baselines. Those that need TensorFlow are omitted if it is not installed.

Each function returns a list of baselines with the same input and result as tfcore. The one
exception favors the baseline: the C++ input and output are in TensorFlow's own types.
"""

import functools
import importlib
import importlib.util
import itertools
import os

import numpy as np

import tfcore
from bench.harness import CPP, OTHER, PROTOBUF, TENSORFLOW, Baseline
from tfcore import protos
from tfcore.dtypes import DTYPE_INFO

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")


def import_optional(name):
    """Return a module, or None if its package is not installed."""
    return importlib.util.find_spec(name.partition(".")[0]) and importlib.import_module(name)


tf = import_optional("tensorflow")
predict_pb2 = tf and import_optional("tensorflow_serving.apis.predict_pb2")


def require_tensorflow(function):
    """Decorate a generator of baselines to return a list, which is empty without TensorFlow."""

    @functools.wraps(function)
    def collect_baselines(*args, **kwargs):
        return list(function(*args, **kwargs)) if tf else []

    return collect_baselines


def wrap_other(name, call, view=None):
    return [Baseline(OTHER, name, call, view)]


def wrap_protobuf(call, view=None):
    return [Baseline(PROTOBUF, "protobuf", call, view)]


@require_tensorflow
def wrap_tensorflow(name, call, view=None):
    yield Baseline(TENSORFLOW, name, call, view)


@require_tensorflow
def wrap_cpp(operation, *args, view=None):
    """Time one of the shim's operations inside C++."""
    yield Baseline(CPP, operation.__name__, operation.prepare(*args), view)


def convert_repeated_bytes(data):
    return tfcore.encode_string_list(protos.TensorProto.FromString(data).string_val[:])


def make_repeated_bytes_writer(items):
    """Write a repeated bytes field, which is protobuf's form of a string list."""
    message = protos.TensorProto
    return wrap_protobuf(
        lambda: message(string_val=items).SerializeToString(), convert_repeated_bytes
    )


def make_repeated_bytes_reader(items):
    data = protos.TensorProto(string_val=items).SerializeToString()
    parse = protos.TensorProto.FromString
    return wrap_protobuf(lambda: parse(data).string_val[:]) + wrap_protobuf(
        lambda: list(parse(data).string_val)
    )


def to_default_layout(data):
    return tfcore.serialize_tensor(tfcore.parse_tensor(data))


@require_tensorflow
def make_tensor_writers(value, dtype=None, *, op=True, proto=True):
    """Yield TensorFlow's serializers. `op` or `proto` excludes one that rejects `value`."""
    serialize, convert, make = tf.io.serialize_tensor, tf.convert_to_tensor, tf.make_tensor_proto
    dtype = dtype and tf.as_dtype(dtype)
    if op and dtype:
        yield from wrap_tensorflow("op", lambda: serialize(convert(value, dtype)).numpy())
    elif op:
        yield from wrap_tensorflow("op", lambda: serialize(value).numpy())
    if proto:
        yield from wrap_tensorflow(
            "proto", lambda: make(value, dtype).SerializeToString(), to_default_layout
        )


@require_tensorflow
def make_tensor_readers(data, *, op=True, proto=True):
    """Yield TensorFlow's two ways to parse `data` into an array."""
    dtype = tf.as_dtype(int(tfcore.peek_tensor(data).dtype))
    parse, make, message = tf.io.parse_tensor, tf.make_ndarray, get_tensor_message_class()
    if op:
        yield from wrap_tensorflow("op", lambda: parse(data, dtype).numpy())
    if proto:
        yield from wrap_tensorflow("proto", lambda: make(message.FromString(data)))


def get_tensor_message_class():
    """Return TensorFlow's TensorProto class if it is installed, and otherwise tfcore's."""
    return type(tf.make_tensor_proto(0)) if tf else protos.TensorProto


def _get_field_name(array, layout):
    return (
        "tensor_content" if layout == "content" else DTYPE_INFO[tfcore.as_dtype(array.dtype)].field
    )


def make_handwritten_tensor_writer(array, layout, convert=None):
    """Return a baseline that fills a message for a known dtype, without validation.

    `convert`, if given, creates the array from the row's input, and is included in the time.
    """
    field, dtype, message = (
        _get_field_name(array, layout),
        tfcore.as_dtype(array.dtype),
        protos.TensorProto,
    )

    def write():
        source = convert() if convert else array
        values = source.tobytes() if layout == "content" else source.ravel().tolist()
        shape = {"dim": [{"size": size} for size in source.shape]}
        return message(dtype=dtype, tensor_shape=shape, **{field: values}).SerializeToString()

    return wrap_protobuf(write)


def _to_array(message, field, dtype):
    values = getattr(message, field)
    content = field == "tensor_content"
    flat = np.frombuffer(values, dtype).copy() if content else np.array(values, dtype)
    return flat.reshape([dim.size for dim in message.tensor_shape.dim])


def make_handwritten_tensor_reader(data, array, layout):
    field, dtype, parse = _get_field_name(array, layout), array.dtype, protos.TensorProto.FromString
    return wrap_protobuf(lambda: _to_array(parse(data), field, dtype))


def wrap_stubs(call):
    """Return a call through TensorFlow Serving's generated stubs, if those are installed."""
    return wrap_tensorflow("stubs", call) if predict_pb2 else []


def build_predict_message(side, model, values):
    """Fill the "inputs" of a request or the "outputs" of a response."""
    message = predict_pb2.PredictRequest() if side == "inputs" else predict_pb2.PredictResponse()
    message.model_spec.name = model
    tensors, make = getattr(message, side), tf.make_tensor_proto
    for name, value in values.items():
        tensors[name].CopyFrom(make(value))
    return message


def extract_predict_arrays(side, message):
    make = tf.make_ndarray
    return {name: make(tensor) for name, tensor in getattr(message, side).items()}


def make_predict_writer(side, model, values):
    return wrap_stubs(lambda: build_predict_message(side, model, values).SerializeToString())


def make_predict_reader(side, data):
    cls = predict_pb2 and type(build_predict_message(side, "", {}))
    return wrap_stubs(lambda: extract_predict_arrays(side, cls.FromString(data)))


def make_handwritten_predict_writer(side, model, arrays):
    """Return a baseline that fills the stubs' message for known dtypes, without validation."""
    if not predict_pb2:
        return []
    cls = type(build_predict_message(side, "", {}))
    string = int(tfcore.DataType.STRING)
    dtypes = {name: int(tfcore.as_dtype(array.dtype)) for name, array in arrays.items()}

    def write():
        message = cls()
        message.model_spec.name = model
        tensors = getattr(message, side)
        for name, array in arrays.items():
            tensor = tensors[name]
            tensor.dtype = dtypes[name]
            for size in array.shape:
                tensor.tensor_shape.dim.add(size=size)
            if dtypes[name] != string:
                tensor.tensor_content = array.tobytes()
            else:
                tensor.string_val.extend(array.ravel().tolist())
        return message.SerializeToString()

    return wrap_protobuf(write)


def make_handwritten_predict_reader(side, data, arrays):
    if not predict_pb2:
        return []
    parse = type(build_predict_message(side, "", {})).FromString
    fields = {
        name: _get_field_name(arrays[name], "content" if tensor.tensor_content else "fields")
        for name, tensor in getattr(parse(data), side).items()
    }

    def read():
        tensors = getattr(parse(data), side)
        return {name: _to_array(tensors[name], fields[name], arrays[name].dtype) for name in fields}

    return wrap_protobuf(read)


@require_tensorflow
def make_record_readers(path, record_size, compression=None, view=list):
    path, compression = str(path), (compression or "").upper()
    iterate = tf.compat.v1.io.tf_record_iterator
    yield from wrap_tensorflow("iterator", lambda: iterate(path, compression), view)
    dataset = tf.data.TFRecordDataset(path, compression, buffer_size=2**20)
    batches = dataset.batch(min(4096, 2**21 // record_size + 1)).prefetch(2)
    chain = itertools.chain.from_iterable
    yield from wrap_tensorflow(
        "tf.data", batches.as_numpy_iterator, lambda parts: view(chain(parts))
    )


class NewFile(os.PathLike):
    """An unused path, deleted with this object. Overwriting a file would force writeback."""

    _numbers = itertools.count()

    def __init__(self, directory):
        self._path = directory / f"new-{next(self._numbers)}"

    def __fspath__(self):
        return str(self._path)

    def __del__(self):
        self._path.unlink(missing_ok=True)


def write_file(open_writer, directory, items):
    """Write records through any library's writer, and return the file."""
    path = NewFile(directory)
    with open_writer(os.fspath(path)) as writer:
        write = writer.write
        for item in items:
            write(item)
    return path


@require_tensorflow
def make_record_writer(directory, items, compression=None):
    open_writer = functools.partial(tf.io.TFRecordWriter, options=(compression or "").upper())
    return wrap_tensorflow("writer", lambda: write_file(open_writer, directory, items))


@require_tensorflow
def make_example_parsers(serialized, columns):
    """Parse to `columns`, by TensorFlow's faster dense features wherever the lengths allow."""
    spec = {}
    for name, (values, splits) in columns.items():
        dtype, lengths = tf.as_dtype(values.dtype), set(np.diff(splits).tolist())
        spec[name] = (
            tf.io.FixedLenFeature(list(lengths), dtype)
            if len(lengths) == 1
            else tf.io.RaggedFeature(dtype, row_splits_dtype=tf.int64)
        )

    def to_numpy(parsed):
        return {
            name: (value.values.numpy(), value.row_splits.numpy())
            if isinstance(value, tf.RaggedTensor)
            else value.numpy()
            for name, value in parsed.items()
        }

    def as_columns(arrays):
        return {
            name: value
            if isinstance(value, tuple)
            else (value.ravel(), np.arange(len(value) + 1) * value.shape[1])
            for name, value in arrays.items()
        }

    def parse(batch):
        return tf.io.parse_example(batch, spec)

    for name, parse_function in (
        ("eager", parse),
        ("tf.function", tf.function(parse, autograph=False)),
    ):
        yield from wrap_tensorflow(
            name,
            lambda parse_function=parse_function: to_numpy(parse_function(tf.constant(serialized))),
            as_columns,
        )
