"""Examples, singly and in batches: parsing by each kind of feature, and serializing."""

import io
import zlib
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from PIL import Image

from bench import baselines, workloads
from bench.baselines import tf, wrap_other, wrap_protobuf, wrap_tensorflow
from bench.extended.cases import Case, make_table_test
from bench.test_sequence_examples import convert_column, convert_spec
from bench.workloads import make_floats, make_integers, make_object_array
from tfcore import Ragged, protos, serialize_tensor
from tfcore.records import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    ImageFeature,
    RawFeature,
    TensorFeature,
    VarLenFeature,
    parse_example,
    parse_examples,
    serialize_example,
    serialize_examples,
)

FIELD_BY_TYPE = {int: "int64_list", float: "float_list", bytes: "bytes_list"}
DTYPE_BY_FIELD = {"int64_list": np.int64, "float_list": np.float32, "bytes_list": object}


def serialize_with_protobuf(row):
    """Serialize a dict of non-empty lists."""
    message = protos.Example()
    for name, values in row.items():
        getattr(message.features.feature[name], FIELD_BY_TYPE[type(values[0])]).value.extend(values)
    return message.SerializeToString()


def parse_with_protobuf(record):
    arrays = {}
    for name, feature in protos.Example.FromString(record).features.feature.items():
        field = feature.WhichOneof("kind")
        arrays[name] = np.array(getattr(feature, field).value, DTYPE_BY_FIELD[field])
    return arrays


def convert_to_lists(features):
    return {name: values.tolist() for name, values in features.items()}


def make_row(feature_count, length):
    lists = (
        make_integers(-(2**40), 2**40, length).tolist(),
        make_floats(length).tolist(),
        workloads.make_random_strings(length, 1, 20),
    )
    return {f"feature_{index}": lists[index % 3] for index in range(feature_count)}


def make_serialize_row_case(row):
    baseline = wrap_protobuf(partial(serialize_with_protobuf, row))
    return Case(
        partial(serialize_example, row),
        row,
        baseline,
        lambda record: convert_to_lists(parse_example(record)),
    )


def make_parse_row_case(row, use_spec=False):
    arrays = parse_with_protobuf(record := serialize_example(row))
    spec = {
        name: FixedLenFeature(array.shape, bytes if array.dtype == object else array.dtype)
        for name, array in arrays.items()
    }
    call = partial(parse_example, record, spec if use_spec else None)
    return Case(call, row, wrap_protobuf(partial(parse_with_protobuf, record)), convert_to_lists)


test_example = make_table_test(
    {
        "serialize_example": make_serialize_row_case,
        "parse_example": make_parse_row_case,
        "parse_example(spec)": partial(make_parse_row_case, use_spec=True),
    },
    {
        "3 features": partial(make_row, 3, 1),
        "300 features": partial(make_row, 300, 2),
        "3 lists of 5,000": partial(make_row, 3, 5000),
    },
)


@baselines.require_tensorflow
def make_tensorflow_parser(records, feature, decode=None):
    """Start from a tensor, and end with one. `decode` converts the parsed column."""
    spec, batch = convert_spec({"x": feature}), tf.constant(records)

    @tf.function(autograph=False)
    def parse(serialized):
        column = tf.io.parse_example(serialized, spec)["x"]
        return decode(column) if decode else column

    return wrap_tensorflow("tf.function", lambda: parse(batch))


def make_parse_case(records, feature, expected, parsers=None):
    spec = {"x": feature}
    parsers = make_tensorflow_parser(records, feature) if parsers is None else parsers
    return Case(lambda: parse_examples(records, spec)["x"], expected, parsers, convert_column)


def make_ragged_workload(row_count):
    """Most rows have a few pairs of values, and some have up to 50."""
    lengths = 2 * np.minimum(workloads.make_generator().pareto(1, row_count) + 1, 50).astype(int)
    splits = np.cumsum([0, *lengths])
    column = Ragged(make_integers(-(2**40), 2**40, splits[-1]), splits)
    records = serialize_examples({"x": column}).tolist()
    return SimpleNamespace(column=column, rows=column.tolist(), records=records)


def make_pairs_case(workload):
    def split_pairs(column):
        pairs = tf.reshape(column.values, [-1, 2])
        return tf.RaggedTensor.from_row_splits(pairs, column.row_splits // 2, validate=False)

    expected = [np.reshape(row, (-1, 2)).tolist() for row in workload.rows]
    parsers = make_tensorflow_parser(workload.records, VarLenFeature("int64"), split_pairs)
    return make_parse_case(workload.records, VarLenFeature("int64", shape=[2]), expected, parsers)


def make_to_dense_case(workload):
    column, expected = workload.column, np.array([(row + [-1] * 8)[:8] for row in workload.rows])
    ragged = tf and tf.RaggedTensor.from_row_splits(column.values, column.row_splits)
    baseline = wrap_tensorflow("to_tensor", lambda: ragged.to_tensor(-1, shape=[None, 8]))
    return Case(partial(column.to_dense, -1, shape=(None, 8)), expected, baseline, np.asarray)


def make_serialize_table_case(make_table, workload):
    baseline = wrap_protobuf(lambda: [serialize_with_protobuf({"x": x}) for x in workload.rows])
    return Case(partial(serialize_examples, make_table(workload)), workload.records, baseline)


TABLES = {
    "lists": lambda workload: {"x": workload.rows},
    "row dicts": lambda workload: [{"x": row} for row in workload.rows],
    "Arrow": lambda workload: pa.table({"x": workload.rows}),
    "Polars": lambda workload: pl.DataFrame({"x": workload.rows}),
    "pandas": lambda workload: pd.DataFrame({"x": list(map(np.array, workload.rows))}),
}

test_ragged = make_table_test(
    {
        "parse_examples(VarLenFeature)": lambda workload: make_parse_case(
            workload.records, VarLenFeature("int64"), workload.rows
        ),
        "parse_examples(VarLenFeature(shape))": make_pairs_case,
        "parse_examples(padded)": lambda workload: make_parse_case(
            workload.records, FixedLenSequenceFeature([], "int64", True), workload.column.to_dense()
        ),
        "Ragged.to_dense(shape)": make_to_dense_case,
        **{
            f"serialize_examples({name})": partial(make_serialize_table_case, make_table)
            for name, make_table in TABLES.items()
        },
    },
    {"4 rows": partial(make_ragged_workload, 4), "5k rows": partial(make_ragged_workload, 5000)},
)


def encode_png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def make_decode_case(feature_class, encode, decode, arrays, **options):
    """`decode(strings, shape)` is TensorFlow's decoder for a batch."""
    records = serialize_examples({"x": make_object_array(map(encode, arrays))}).tolist()
    parsers = make_tensorflow_parser(
        records, FixedLenFeature([], "string"), lambda strings: decode(strings, arrays.shape)
    )
    feature = feature_class(arrays.shape[1:], "uint8", **options)
    return make_parse_case(records, feature, arrays, parsers)


def decode_raw(strings, shape):
    return tf.reshape(tf.io.decode_raw(strings, tf.uint8), shape)


def decode_each(decode, strings):
    return tf.map_fn(decode, strings, fn_output_signature=tf.uint8, parallel_iterations=16)


def make_encode_case(feature_class, encode, arrays):
    """The baseline encodes each array in Python, and then uses tfcore for the Examples."""
    spec = {"x": feature_class(arrays.shape[1:], "uint8")}
    baseline = wrap_other("loop", lambda: serialize_examples({"x": list(map(encode, arrays))}))
    return Case(partial(serialize_examples, {"x": arrays}, spec), baseline[0].call(), baseline)


test_encoded_arrays = make_table_test(
    {
        "parse_examples(RawFeature)": partial(make_decode_case, RawFeature, bytes, decode_raw),
        "parse_examples(RawFeature, zlib)": partial(
            make_decode_case,
            RawFeature,
            zlib.compress,
            lambda strings, shape: decode_raw(tf.io.decode_compressed(strings, "ZLIB"), shape),
            compression="zlib",
        ),
        "parse_examples(TensorFeature)": partial(
            make_decode_case,
            TensorFeature,
            serialize_tensor,
            lambda strings, _: decode_each(partial(tf.io.parse_tensor, out_type="uint8"), strings),
        ),
        "parse_examples(ImageFeature, PNG)": partial(
            make_decode_case,
            ImageFeature,
            encode_png,
            lambda strings, _: decode_each(tf.io.decode_png, strings),
        ),
        "serialize_examples(RawFeature)": partial(make_encode_case, RawFeature, np.ndarray.tobytes),
        "serialize_examples(TensorFeature)": partial(
            make_encode_case, TensorFeature, serialize_tensor
        ),
    },
    {
        "2 of 5x7x3": partial(make_integers, 0, 9, 2, 5, 7, 3, dtype=np.uint8),
        "1,500 of 5x7x3": partial(make_integers, 0, 9, 1500, 5, 7, 3, dtype=np.uint8),
        "24 of 150x170x3": partial(make_integers, 0, 9, 24, 150, 170, 3, dtype=np.uint8),
    },
)
