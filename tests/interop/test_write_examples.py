"""tf.data reads the files and the encodings that `write_examples` writes."""

import numpy as np
import pytest
import tensorflow as tf
import torch

from tfcore.records import RawFeature, TensorFeature, VarLenFeature, _table_encoder, write_examples

ROW_COUNT = 3000
TOKENS = np.random.default_rng(0).integers(0, 30_000, (ROW_COUNT, 200))  # Several gzip blocks.


def read_with_tf_data(pattern, spec, compression=""):
    records = tf.data.TFRecordDataset(sorted(tf.io.gfile.glob(str(pattern))), compression)
    return tf.io.parse_example(next(iter(records.batch(10 * ROW_COUNT))), spec)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("train", {}),
        ("train.gz", {"compression_level": 1}),
        ("train@3", {}),
        ("train@3.gz", {}),
        ("train@70.gz", {"threads": 1}),
        ("train.gz", {"max_shard_bytes": 400_000}),
    ],
)
def test_tf_data_reads_all_shards(tmp_path, name, options):
    rows = ({"id": index, "text": {"tokens": row}} for index, row in enumerate(TOKENS))
    write_examples(rows, tmp_path / name, fsync=False, **options)
    spec = {
        "id": tf.io.FixedLenFeature([], tf.int64),
        "text/tokens": tf.io.FixedLenFeature([200], tf.int64),
    }
    parsed = read_with_tf_data(tmp_path / "*", spec, "GZIP" if name.endswith(".gz") else "")
    assert np.array_equal(np.sort(parsed["id"]), np.arange(ROW_COUNT))
    assert np.array_equal(parsed["text/tokens"], TOKENS[parsed["id"].numpy()])


def test_tf_data_reads_empty_gzip_shards(tmp_path):
    write_examples({"id": [7]}, tmp_path / "train@3.gz")
    parsed = read_with_tf_data(tmp_path / "*", {"id": tf.io.FixedLenFeature([], tf.int64)}, "GZIP")
    assert parsed["id"].numpy().tolist() == [7]


@pytest.mark.parametrize("dtype", [tf.uint8, tf.int16, tf.float16, tf.float64, tf.bool])
def test_tensorflow_decodes_raw_and_tensor_features(tmp_path, dtype):
    arrays = [TOKENS[:length, :3].astype(dtype.as_numpy_dtype) for length in (2, 0, 5)]
    features = {
        "raw": RawFeature([None, 3], dtype),
        "zlib": RawFeature([None, 3], dtype, "zlib"),
        "tensor": TensorFeature([None, 3], dtype),
    }
    write_examples(dict.fromkeys(features, arrays), tmp_path / "out", features)
    spec = dict.fromkeys(features, tf.io.FixedLenFeature([], tf.string))
    parsed = read_with_tf_data(tmp_path / "out", spec)
    for index, array in enumerate(arrays):
        for data in parsed["raw"][index], tf.io.decode_compressed(parsed["zlib"][index], "ZLIB"):
            assert np.array_equal(tf.io.decode_raw(data, dtype), array.ravel())
        assert parsed["tensor"][index].numpy() == tf.io.serialize_tensor(array).numpy()


def test_tensorflow_parses_partitioned_feature(tmp_path):
    rows = [[[[1, 2]], [], [[3, 4], [5, 6]]], []]
    partitions = [tf.io.RaggedFeature.RowLengths("n"), tf.io.RaggedFeature.UniformRowLength(2)]
    spec = {"x": tf.io.RaggedFeature(tf.int64, "values", partitions)}
    for features in spec, {"x": VarLenFeature(int, "values", shape=[2], partitions=["n"])}:
        write_examples({"x": rows}, tmp_path / "out", features, overwrite=True)
        assert read_with_tf_data(tmp_path / "out", spec)["x"].to_list() == rows


def test_write_examples_slices_framework_tensors(tmp_path, monkeypatch):
    monkeypatch.setattr(_table_encoder, "BATCH_BYTES", 100_000)
    columns = {
        "tf": tf.constant(TOKENS),
        "ragged": tf.RaggedTensor.from_tensor(TOKENS),
        "torch": torch.tensor(TOKENS),
    }
    write_examples(columns, tmp_path / "out", {"tf": tf.int32})
    spec = dict.fromkeys(columns, tf.io.FixedLenFeature([200], tf.int64))
    for column in read_with_tf_data(tmp_path / "out", spec).values():
        assert np.array_equal(column, TOKENS)


def test_write_examples_copies_torch_tensor_reused_by_generator(tmp_path):
    counter = torch.zeros(1, dtype=torch.int64)
    write_examples(({"n": counter.add_(1)} for _ in range(3)), tmp_path / "out")
    parsed = read_with_tf_data(tmp_path / "out", {"n": tf.io.FixedLenFeature([], tf.int64)})
    assert parsed["n"].numpy().tolist() == [1, 2, 3]
