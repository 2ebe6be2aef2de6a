"""Checkpoints, against live TensorFlow in both directions."""

import itertools
import tempfile

import numpy as np
import pytest
import tensorflow as tf
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tests.checkpoint import cases, write_golden
from tests.checkpoint.cases import GRAPH_KEY, VALUE_SUFFIX
from tests.checkpoint.support import BundleBuilder, assert_arrays_equal, read_files
from tests.checkpoint.write_golden import (
    make_constant,
    make_trackable_root,
    save_sharded,
    save_v1,
    save_v2,
)
from tests.leaks import measure_peak_memory
from tfcore import Tensor, checkpoint
from tfcore.checkpoint import load_checkpoint, save_checkpoint

SHAPES = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)
NAMES = st.binary(min_size=1, max_size=6) | st.text("ab/é\0", min_size=1).map(str.encode)
NAMES = NAMES.filter(lambda name: name[0])  # A leading zero byte denotes a slice key.


@st.composite
def tensor_values(draw, dtypes=cases.DTYPES):
    """Draw a dtype, and an array of arbitrary valid bit patterns."""
    dtype, shape = draw(st.sampled_from(dtypes)), draw(SHAPES)
    count, numpy_dtype = int(np.prod(shape)), cases.get_numpy_dtype(dtype)
    if dtype == "string":
        strings = st.binary() | st.integers(120, 20_000).map(bytes)
        items = draw(st.lists(strings, min_size=count, max_size=count))
        return dtype, np.array(items, object).reshape(shape)
    if dtype in ("bool", "int2", "uint2", "int4", "uint4", "float4_e2m1fn"):
        return dtype, cases.make_array(dtype, shape)
    data = draw(st.randoms(use_true_random=True)).randbytes(count * numpy_dtype.itemsize)
    return dtype, np.frombuffer(data, numpy_dtype).reshape(shape)


def decode_key(key):
    return key.decode(errors="surrogateescape")


def test_golden_files_are_current(tmp_path):
    write_golden.write_golden_files(tmp_path)
    assert read_files(tmp_path) == read_files(cases.GOLDEN_DIRECTORY)


@given(st.dictionaries(NAMES, tensor_values(), min_size=1, max_size=20))
def test_save_checkpoint_matches_savev2(tensors):
    with tempfile.TemporaryDirectory() as tfcore_path, tempfile.TemporaryDirectory() as tf_path:
        save_v2(f"{tf_path}/model", write_golden.make_unsliced_rows(tensors))
        save_checkpoint(
            f"{tfcore_path}/model",
            {k: Tensor(a, dtype) for k, (dtype, a) in tensors.items()},
            fsync=False,
        )
        assert read_files(tfcore_path) == read_files(tf_path)
        expected = {decode_key(key): array for key, (_, array) in tensors.items()}
        assert_arrays_equal(load_checkpoint(tf_path).to_numpy(), expected)


@st.composite
def slice_tilings(draw, extents, depth=3):
    """Draw slices that tile `extents`, by recursive bisection."""
    axis = draw(st.integers(0, len(extents) - 1))
    start, length = extents[axis]
    if length < 2 or not depth:
        return [extents]
    split_index = draw(st.integers(1, length - 1))
    axis_extents = (start, split_index), (start + split_index, length - split_index)
    halves = [(*extents[:axis], extent, *extents[axis + 1 :]) for extent in axis_extents]
    return [leaf for half in halves for leaf in draw(slice_tilings(half, depth - 1))]


@given(st.data(), NAMES, st.sampled_from(cases.V1_DTYPES), st.booleans(), st.booleans())
def test_load_checkpoint_joins_slices_across_shards(data, name, dtype, is_v1, uses_full_axis_spec):
    shape = data.draw(arrays.array_shapes(max_dims=3, max_side=5) | st.just((9000,)))
    array = cases.make_array(dtype, shape)
    slices = data.draw(slice_tilings(tuple((0, size) for size in shape)).flatmap(st.permutations))
    rows = []
    for extents in slices:
        axis_extents = [
            "-" if uses_full_axis_spec and length == size else f"{start},{length}"
            for (start, length), size in zip(extents, shape, strict=True)
        ]
        part = array[tuple(slice(start, start + length) for start, length in extents)]
        rows.append(
            (
                name,
                f"{' '.join(map(str, shape))} {':'.join(axis_extents)}",
                make_constant(dtype, part),
            )
        )
    shards = [part for part in (rows[::2], rows[1::2]) if part]
    with tempfile.TemporaryDirectory() as directory:
        if is_v1:
            for shard_index, part in enumerate(shards):
                save_v1(f"{directory}/model-{shard_index:05}-of-{len(shards):05}", part)
        else:
            save_sharded(f"{directory}/model", shards)
        assert_arrays_equal(load_checkpoint(directory).to_numpy(), {decode_key(name): array})


def test_load_checkpoint_reads_multi_block_v1_file(tmp_path):
    expected = {f"v{n}": cases.make_array("float32", (n * 20_000,)) for n in range(9)}
    save_v1(tmp_path / "model.ckpt", [(name, "", array) for name, array in expected.items()])
    assert_arrays_equal(load_checkpoint(tmp_path / "model.ckpt").to_numpy(), expected)


@pytest.mark.parametrize("order", "<>")
def test_tensorflow_reads_reference_snappy_and_big_endian_bundles(tmp_path, order):
    dtypes = "float32", "int16", "complex128", "string", "bfloat16"
    expected, builder = (
        {dtype: cases.make_array(dtype, (2, 3)) for dtype in dtypes},
        BundleBuilder(order),
    )
    for name, array in expected.items():
        builder.add(name.encode(), array)
    reader = tf.train.load_checkpoint(
        builder.save(tmp_path, entries_per_block=2, is_compressed=bool)
    )
    assert_arrays_equal({name: reader.get_tensor(name) for name in expected}, expected)


def test_functions_match_tf_train(tmp_path):
    manager = tf.train.CheckpointManager(make_trackable_root(), tmp_path, max_to_keep=2)
    for _ in range(3):
        manager.save()

    def describe_checkpoint(train):
        reader, names = train.load_checkpoint(str(tmp_path)), train.list_variables(str(tmp_path))
        loaded_values = [train.load_variable(str(tmp_path), f"{name}:0") for name, _ in names]
        return (
            train.latest_checkpoint(str(tmp_path)),
            names,
            [(type(value), np.asarray(value).tolist()) for value in loaded_values],
            reader.get_variable_to_shape_map(),
            {n: dtype.as_numpy_dtype for n, dtype in reader.get_variable_to_dtype_map().items()},
            (reader.has_tensor(GRAPH_KEY), reader.has_tensor("absent")),
            reader.debug_string(),
        )

    assert describe_checkpoint(checkpoint) == describe_checkpoint(tf.train)


def test_load_checkpoint_reads_max_shard_size_policy(tmp_path):
    matrix = cases.make_array("float32", (20, 30))
    policy = tf.train.experimental.MaxShardSizePolicy(max_shard_size=500)
    options = tf.train.CheckpointOptions(experimental_sharding_callback=policy)
    tf.train.Checkpoint(m=tf.Variable(matrix)).write(str(tmp_path / "model"), options)
    assert len(list(tmp_path.glob("*.data-*"))) > 4
    assert_arrays_equal(load_checkpoint(tmp_path).get_tensor("m" + VALUE_SUFFIX), matrix)


def test_save_checkpoint_preserves_iterator_state(tmp_path):
    first, second = (iter(tf.data.Dataset.range(9).shuffle(4, seed=1)) for _ in range(2))
    next(first)
    tf_path = tf.train.Checkpoint(it=first).write(str(tmp_path / "tensorflow"))
    save_checkpoint(tmp_path / "tfcore", load_checkpoint(tf_path))
    tf.train.Checkpoint(it=second).read(str(tmp_path / "tfcore")).assert_consumed()
    assert list(map(int, second)) == list(map(int, first))


def test_derived_graph_restores_variables_slots_and_tables(tmp_path):
    tensors = load_checkpoint(cases.GOLDEN_DIRECTORY / "objects").to_numpy()
    del tensors[GRAPH_KEY]
    save_checkpoint(tmp_path / "tfcore", tensors)
    root = make_trackable_root(0.0)
    root.read(str(tmp_path / "tfcore")).assert_consumed()
    restored = load_checkpoint(root.write(str(tmp_path / "tensorflow"))).to_numpy(tensors)
    assert_arrays_equal(restored, tensors)


TREES = st.recursive(
    st.none(),
    lambda trees: (
        st.lists(trees, min_size=1, max_size=3)
        | st.dictionaries(st.text("aS./é", min_size=1, max_size=3), trees, min_size=1, max_size=3)
    ),
    max_leaves=6,
)


@given(TREES)
def test_derived_graph_restores_any_nested_structure(tree):
    def make_variables(numbers):
        return tf.nest.map_structure(lambda _: tf.Variable(next(numbers)), tree)

    saved, restored = make_variables(itertools.count(1)), make_variables(itertools.repeat(0))
    with tempfile.TemporaryDirectory() as directory:
        tensors = dict(
            load_checkpoint(tf.train.Checkpoint(tree=saved).write(f"{directory}/tensorflow"))
        )
        del tensors[GRAPH_KEY]
        save_checkpoint(f"{directory}/tfcore", tensors)
        tf.train.Checkpoint(tree=restored).read(f"{directory}/tfcore").assert_consumed()
    assert list(map(int, tf.nest.flatten(restored))) == list(map(int, tf.nest.flatten(saved)))


def test_save_checkpoint_streams_framework_tensors(tmp_path):
    weight = torch.arange(6_000_000, dtype=torch.float32).reshape(2000, 3000)
    tensors = {"weight": torch.nn.Parameter(weight), "transposed": weight.T}
    tensors |= {"half": weight[0].bfloat16(), "variable": tf.Variable([1, 2])}
    assert measure_peak_memory(lambda: save_checkpoint(tmp_path / "model", tensors)) < 8_000_000
    reader = tf.train.load_checkpoint(str(tmp_path / "model"))
    for name, tensor in tensors.items():
        assert Tensor(reader.get_tensor(name)) == Tensor(tensor)


@pytest.mark.large
def test_tensor_over_2_gib_matches_tensorflow(tmp_path):
    array = np.arange(2**28 + 1, dtype=np.int64)
    save_checkpoint(tmp_path / "tfcore", {"large": array, "after": 1})
    save_v2(tmp_path / "tensorflow", [("large", "", array), ("after", "", 1)])
    assert (tmp_path / "tfcore.index").read_bytes() == (tmp_path / "tensorflow.index").read_bytes()
    assert np.array_equal(load_checkpoint(tmp_path / "tensorflow")["large"], array)
    assert np.array_equal(tf.train.load_variable(str(tmp_path / "tfcore"), "large"), array)
    for path in tmp_path.iterdir():
        path.unlink()
