"""Dataset compared with tf.data."""

import numpy as np
import pytest
import tensorflow as tf

from tfcore.records import Dataset, serialize_example

FEATURES = {
    "id": tf.io.FixedLenFeature([], tf.int64),
    "box": tf.io.FixedLenFeature([2, 2], tf.float32, [[0, 0], [1, 1]]),
    "words": tf.io.RaggedFeature(tf.string),
    "tokens": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True, default_value=-1),
}


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_dataset_batches_equal_tf_data(tmp_path, compression):
    random, paths = np.random.default_rng(0), [str(tmp_path / name) for name in "abc"]
    for path in paths:
        with tf.io.TFRecordWriter(path, compression) as writer:
            for number in random.integers(-(2**62), 2**62, 700):
                features = {
                    "box": random.random(4, np.float32),
                    "words": np.array([random.bytes(number % 5000)] * (number % 3), object),
                    "tokens": random.integers(0, 50_000, number % 40),
                }
                present = {name: value for name, value in features.items() if random.random() < 0.8}
                writer.write(serialize_example({"id": number, **present}))
    tf_dataset = tf.data.TFRecordDataset(paths, compression).batch(256)
    tf_dataset = tf_dataset.map(lambda batch: tf.io.parse_example(batch, FEATURES))
    for batch, expected in zip(
        Dataset(tmp_path, FEATURES, batch_size=256), tf_dataset, strict=True
    ):
        assert batch.pop("words").tolist() == expected.pop("words").to_list()
        assert batch.keys() == expected.keys()
        for name, values in expected.items():
            np.testing.assert_array_equal(batch[name], values.numpy(), strict=True)
