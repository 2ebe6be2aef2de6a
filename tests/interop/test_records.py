"""TensorFlow and tfcore read each other's record files and Examples."""

import gzip
import zlib

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.records.support import (
    COMPRESS,
    RECORDS,
    encode_example,
    encode_ints,
    encode_records,
    make_random_bytes,
    parametrize_compression,
    read_until_error,
    to_literal_example,
    to_literal_features,
    write_to_bytes,
)
from tfcore import Tensor, make_ndarray, parse_tensor, serialize_tensor
from tfcore.records import parse_example, parse_examples, read_records, serialize_example

MIXED_SIZE_RECORDS = [
    *RECORDS,
    *map(make_random_bytes, range(300)),
    make_random_bytes(2**15),
    bytes(2**20),
    make_random_bytes(300_000),
    b"end",
]
UNCOMPRESSED = encode_records(RECORDS)
DTYPES = {"int64_list": tf.int64, "float_list": tf.float32, "bytes_list": tf.string}

ELEMENTS = {
    "int64_list": st.integers(-(2**63), 2**63 - 1),
    "float_list": st.floats(width=32, allow_nan=False),
    "bytes_list": st.binary(max_size=200),
}
feature_lists = st.one_of(
    st.tuples(st.just(kind), st.lists(elements, max_size=20)) for kind, elements in ELEMENTS.items()
)


@pytest.fixture
def read_with_tensorflow(tmp_path):
    """Return a function that reads `data` and returns `(records, raised_data_loss_error)`."""

    def read(data, compression=None):
        path, records = tmp_path / "file", []
        path.write_bytes(data)
        try:
            for record in tf.data.TFRecordDataset(str(path), (compression or "").upper()):
                records.append(record.numpy())
        except tf.errors.DataLossError:
            return records, True
        return records, False

    return read


def write_with_tensorflow(path, records, compression):
    with tf.io.TFRecordWriter(str(path), (compression or "").upper()) as writer:
        for record in records:
            writer.write(record)
    return path


def as_message(features):
    feature = {name: {kind: {"value": values}} for name, (kind, values) in features.items()}
    return tf.train.Example(features={"feature": feature})


def as_arrays(features):
    return {
        name: np.array(values, DTYPES[kind].as_numpy_dtype)
        for name, (kind, values) in features.items()
    }


@parametrize_compression
@pytest.mark.parametrize("records", [[], MIXED_SIZE_RECORDS], ids=["empty", "mixed"])
def test_record_files_are_mutually_readable(tmp_path, read_with_tensorflow, compression, records):
    path = write_with_tensorflow(tmp_path / "tensorflow", records, compression)
    data = write_to_bytes(records, compression)
    assert read_until_error(path) == (records, None)
    assert read_with_tensorflow(data, compression) == (records, False)
    assert compression or data == path.read_bytes()


@parametrize_compression
def test_examples_with_serialized_tensors_are_mutually_readable(tmp_path, compression):
    images = np.arange(5 * 12, dtype="f4").reshape(5, 3, 4)
    rows = [
        as_message({"image": ("bytes_list", [tf.io.serialize_tensor(image).numpy()])})
        for image in images
    ]
    path = write_with_tensorflow(
        tmp_path / "tensorflow", [row.SerializeToString() for row in rows], compression
    )
    values, _ = parse_examples(read_records(path))["image"]
    assert list(map(parse_tensor, values)) == list(map(Tensor, images))

    records = [serialize_example({"image": serialize_tensor(image)}) for image in images]
    path.write_bytes(write_to_bytes(records, compression))
    batch = next(iter(tf.data.TFRecordDataset(str(path), (compression or "").upper()).batch(5)))
    values = tf.io.parse_example(batch, {"image": tf.io.FixedLenFeature([], tf.string)})["image"]
    assert np.array_equal([tf.io.parse_tensor(value, tf.float32) for value in values], images)
    assert parse_examples(batch)["image"][0] == values.numpy().tolist()


def test_read_records_matches_tensorflow_for_concatenated_gzip(read_with_tensorflow):
    data = gzip.compress(UNCOMPRESSED) * 3
    assert read_until_error(data)[0] == read_with_tensorflow(data, "gzip")[0] == RECORDS * 3


def test_read_records_matches_summary_iterator(tmp_path):
    with tf.summary.create_file_writer(str(tmp_path)).as_default() as writer:
        for step in range(20):
            tf.summary.write("loss", [1 / 2**step, step], step)
            tf.summary.write("note", f"step {step}", step)
        writer.close()
    (path,) = tmp_path.iterdir()
    events = list(map(tf.compat.v1.Event.FromString, read_records(path)))
    assert events == list(tf.compat.v1.train.summary_iterator(str(path)))
    assert [make_ndarray(event.summary.value[0].tensor).tolist() for event in events[1:]] == [
        value for step in range(20) for value in ([1 / 2**step, step], b"step %d" % step)
    ]


@settings(max_examples=300)
@given(st.dictionaries(st.text("ab/\0é名", max_size=3), feature_lists, max_size=6))
@example(
    dict.fromkeys(["", "image", "image/height", "image/h", "images", "z"], ("int64_list", [1]))
)
def test_serialize_example_matches_deterministic_protobuf(features):
    message = as_message(features)
    assert serialize_example(as_arrays(features)) == message.SerializeToString(deterministic=True)
    assert to_literal_features(parse_example(message.SerializeToString())) == to_literal_example(
        message
    )


@given(
    st.lists(
        st.fixed_dictionaries(
            {},
            optional={
                kind: st.tuples(st.just(kind), st.lists(elements, max_size=5))
                for kind, elements in ELEMENTS.items()
            },
        ),
        min_size=1,
    )
)
def test_parse_examples_matches_ragged_feature(rows):
    records = [as_message(row).SerializeToString() for row in rows]
    spec = {
        name: tf.io.RaggedFeature(dtype, row_splits_dtype=tf.int64)
        for name, dtype in DTYPES.items()
    }
    expected = tf.io.parse_example(tf.constant(np.array(records, object)), spec)
    for name, (values, splits) in parse_examples(records, names=DTYPES).items():
        assert values.tolist() == expected[name].values.numpy().tolist()
        assert splits.tolist() == expected[name].row_splits.numpy().tolist()


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_differs_read_records_detects_compression(read_with_tensorflow, compression):
    data = COMPRESS[compression](UNCOMPRESSED)
    assert read_with_tensorflow(data) == ([], True)
    assert read_until_error(data) == (RECORDS, None)


def test_differs_read_records_rejects_truncated_header(read_with_tensorflow):
    assert read_with_tensorflow(UNCOMPRESSED + UNCOMPRESSED[:3]) == (RECORDS, False)
    assert "truncated" in read_until_error(UNCOMPRESSED + UNCOMPRESSED[:3])[1].reason


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_differs_read_records_rejects_truncated_stream(read_with_tensorflow, compression):
    data = COMPRESS[compression](UNCOMPRESSED)[:-2]
    assert read_with_tensorflow(data, compression) == (RECORDS, False)
    assert "truncated" in read_until_error(data)[1].reason


def test_differs_read_records_yields_records_before_corrupt_trailer(read_with_tensorflow):
    data = gzip.compress(UNCOMPRESSED)[:-8] + bytes(8)
    assert read_with_tensorflow(data, "gzip") == ([], True)
    records, error = read_until_error(data)
    assert (records, error.reason.endswith("incorrect data check")) == (RECORDS, True)


def test_differs_read_records_reads_concatenated_zlib_streams(read_with_tensorflow):
    data = zlib.compress(UNCOMPRESSED) * 2
    assert read_with_tensorflow(data, "zlib") == (RECORDS, False)
    assert read_until_error(data) == (RECORDS * 2, None)


def test_differs_serialize_example_rejects_float32_overflow():
    assert tf.train.FloatList(value=[1e300]).value == [np.inf]
    with pytest.raises(ValueError, match="out of range for float32"):
        serialize_example({"x": 1e300})


def test_differs_parse_example_concatenates_repeated_lists():
    data = encode_example(("x", encode_ints(1) + encode_ints(2)))
    assert tf.train.Example.FromString(data).features.feature["x"].int64_list.value == [1, 2]
    assert parse_example(data)["x"].tolist() == [1, 2]
    tensorflow_result = tf.io.parse_single_example(data, {"x": tf.io.RaggedFeature(tf.int64)})["x"]
    assert tensorflow_result.numpy().tolist() == [1]


def test_bytes_parameters_accept_scalar_string_tensor(tmp_path):
    serialized = tf.io.serialize_tensor([1, 0])  # The serialized tensor ends in zero bytes.
    assert parse_tensor(serialized) == Tensor([1, 0])
    assert write_to_bytes([serialized]) == encode_records([serialized.numpy()])
    path = tmp_path / "examples"
    path.write_bytes(encode_records([serialize_example({"n": number}) for number in (1, 0)]))
    records = tf.data.TFRecordDataset(str(path))
    assert [parse_example(record)["n"][0] for record in records] == [1, 0]
    assert parse_examples(records)["n"][0].tolist() == [1, 0]
