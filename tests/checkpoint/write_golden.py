"""Writes the golden checkpoints with real TensorFlow: `python -m tests.checkpoint.write_golden`."""

import hashlib
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

from tests.checkpoint import cases


def make_constant(dtype, array):
    """Return a tensor with exactly an array's bits."""
    dtype = tf.as_dtype(dtype)
    if dtype.is_quantized:
        return tf.bitcast(tf.constant(array), dtype)
    return tf.constant(array, dtype)


def save_v2(prefix, rows):
    """Call SaveV2 on rows of (name, slice spec or "", tensor)."""
    names, slice_specs, tensors = zip(*rows, strict=True)
    tf.raw_ops.SaveV2(
        prefix=str(prefix), tensor_names=names, shape_and_slices=slice_specs, tensors=tensors
    )


def save_v1(path, rows):
    names, slice_specs, tensors = zip(*rows, strict=True)
    tf.raw_ops.SaveSlices(
        filename=str(path), tensor_names=names, shapes_and_slices=slice_specs, data=tensors
    )


def save_sharded(prefix, shards):
    """Save lists of rows as the shards of one bundle."""
    with tempfile.TemporaryDirectory(dir=Path(prefix).parent) as directory:
        parts = [f"{directory}/{shard_index}" for shard_index in range(len(shards))]
        for part, rows in zip(parts, shards, strict=True):
            save_v2(part, rows)
        tf.raw_ops.MergeV2Checkpoints(
            checkpoint_prefixes=parts, destination_prefix=str(prefix), delete_old_dirs=False
        )


def make_unsliced_rows(tensors):
    return [(name, "", make_constant(*value)) for name, value in tensors.items()]


def make_partitioned_shards():
    rows = [
        (name, slice_spec, make_constant(dtype, array))
        for name, (dtype, _, _) in cases.PARTITIONED.items()
        for array, slice_spec in cases.iter_slices(name)
    ]
    return [[*rows[::2], ("first", "", 1)], [*rows[1::2], ("second", "", 2)]]


def make_variant_rows():
    elements = tf.constant([[1, 2], [3, 4]])
    items = tf.raw_ops.TensorListFromTensor(tensor=elements, element_shape=[2])
    rows = tf.raw_ops.RaggedTensorToVariant(
        rt_nested_splits=[tf.constant([0, 2, 3], tf.int64)],
        rt_dense_values=[0.5, 1.5, 2.5],
        batched_input=True,
    )
    return [("list", "", items), ("rows", "", rows)]


def make_trackable_root(scale=1.0):
    """Return a `tf.train.Checkpoint` with lists, escaped names, an optimizer slot and a table."""
    kernel = tf.Variable(scale * np.float32([[1, 2], [3, 4]]), name="dense/kernel")
    optimizer = tf.compat.v1.train.MomentumOptimizer(0.0, 0.5)
    optimizer.apply_gradients([(tf.fill([2, 2], scale), kernel)])
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, -1.0)
    table.insert(["word"] if scale else ["other"], [scale])
    return tf.train.Checkpoint(
        layer=tf.train.Checkpoint(kernel=kernel),
        stack=[tf.Variable(scale * 5, name="first")],
        named={"a.b/c": tf.Variable(scale * 6, name="odd")},
        optimizer=optimizer,
        table=table,
    )


def write_golden_files(directory):
    for name in "dtypes", "variants", "shards", "objects", "v1", "v1_shards":
        (directory / name).mkdir(parents=True)
    save_v2(directory / "dtypes" / "model", make_unsliced_rows(cases.make_all_dtype_cases()))
    save_v2(directory / "variants" / "model", make_variant_rows())
    save_sharded(directory / "shards" / "model", make_partitioned_shards())
    prefix = make_trackable_root().write(str(directory / "objects" / "ckpt-1"))
    tf.compat.v1.train.update_checkpoint_state(str(Path(prefix).parent), "ckpt-1")
    save_v1(
        directory / "v1" / "model.ckpt",
        make_unsliced_rows(cases.make_all_dtype_cases(cases.V1_DTYPES)),
    )
    for shard_index, rows in enumerate(make_partitioned_shards()):
        save_v1(directory / "v1_shards" / f"model.ckpt-{shard_index:05}-of-00002", rows)
    digests, one = {}, tf.constant(1)
    for name, keys in cases.make_large_key_sets().items():
        with tempfile.TemporaryDirectory() as temporary_directory:
            save_v2(f"{temporary_directory}/model", [(key, "", one) for key in keys])
            digests[name] = hashlib.sha256(
                Path(temporary_directory, "model.index").read_bytes()
            ).hexdigest()
    (directory / "index_digests.json").write_text(json.dumps(digests, indent=2) + "\n")


if __name__ == "__main__":
    shutil.rmtree(cases.GOLDEN_DIRECTORY, ignore_errors=True)
    write_golden_files(cases.GOLDEN_DIRECTORY)
