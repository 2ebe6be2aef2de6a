"""Decoded features and `Ragged.to_dense` return what TensorFlow's ops return."""

import zlib

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import golden
from tests.records.image_cases import compute_tensorflow_digests, make_pixels
from tfcore import Ragged
from tfcore.records import (
    ImageFeature,
    RawFeature,
    TensorFeature,
    parse_examples,
    serialize_example,
)

RowLengths, UniformRowLength = tf.io.RaggedFeature.RowLengths, tf.io.RaggedFeature.UniformRowLength


def parse_column(feature, *strings):
    return parse_examples([serialize_example({"x": data}) for data in strings], {"x": feature})["x"]


@pytest.mark.parametrize("row", golden.load_rows("images"), ids=lambda row: row.name)
def test_golden_images_are_current(row):
    assert compute_tensorflow_digests(tf, row.content) == row.digests


@pytest.mark.parametrize("size", [(1, 1), (37, 53), (224, 224)])
@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize("encode", [tf.io.encode_jpeg, tf.io.encode_png])
def test_image_feature_matches_decode_image(size, channel_count, encode):
    noise = make_pixels(channel_count, "uint8", 9, 9)
    data = encode(tf.cast(tf.image.resize(noise, size), tf.uint8)).numpy()
    for channels in 1, 3:
        actual = parse_column(ImageFeature([*size, channels]), data)[0]
        np.testing.assert_array_equal(actual, tf.io.decode_image(data, channels), strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64", "float16", "float64", "complex64"])
def test_raw_and_tensor_features_match_tensorflow(dtype):
    data = np.arange(6).astype(dtype).tobytes()
    expected = tf.reshape(tf.io.decode_raw(data, dtype), [2, 3])
    for feature, stored in [
        (RawFeature([2, 3], dtype), data),
        (RawFeature([2, 3], dtype, "zlib"), zlib.compress(data)),
        (TensorFeature([2, 3], dtype), tf.io.serialize_tensor(expected).numpy()),
    ]:
        np.testing.assert_array_equal(parse_column(feature, stored)[0], expected, strict=True)


@pytest.mark.parametrize(
    "partitions",
    [
        [RowLengths("n")],
        [UniformRowLength(2)],
        [UniformRowLength(3), UniformRowLength(2)],
        [UniformRowLength(2), RowLengths("n")],
        [RowLengths("m"), RowLengths("n")],
        [RowLengths("k"), UniformRowLength(3)],
    ],
    ids=str,
)
def test_ragged_feature_partitions_match_tensorflow(partitions):
    row = {"v": [1, 2, 3, 4, 5, 6], "n": [1, 0, 2, 3], "m": [3, 0, 1], "k": [0, 2]}
    records = [serialize_example(row), b"", serialize_example(row)]
    spec = {"x": tf.io.RaggedFeature(tf.int64, "v", partitions)}
    actual, expected = parse_examples(records, spec)["x"], tf.io.parse_example(records, spec)["x"]
    assert actual.tolist() == expected.to_list()
    np.testing.assert_array_equal(actual.to_dense(), expected.to_tensor())


@settings(max_examples=100)
@given(
    st.lists(st.lists(st.integers(0, 3), max_size=3), max_size=3),
    st.lists(st.none() | st.integers(0, 4), min_size=3, max_size=3).map(lambda s: [*s, None]),
)
def test_to_dense_matches_to_tensor(lengths, shape):
    outer_splits = np.cumsum([0, *map(len, lengths)])
    inner_splits = np.cumsum([0, *(length for row in lengths for length in row)])
    values = np.arange(2 * inner_splits[-1]).reshape(-1, 2)
    expected = tf.RaggedTensor.from_nested_row_splits(values, [outer_splits, inner_splits])
    actual = Ragged(Ragged(values, inner_splits), outer_splits).to_dense(-1, shape=shape)
    np.testing.assert_array_equal(actual, expected.to_tensor(-1, shape=shape), strict=True)
