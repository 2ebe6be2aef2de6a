"""TensorFlow restores exactly the expected values from checkpoints and models that tfcore edits."""

import runpy
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

from tests.checkpoint.cases import GRAPH_KEY, VALUE_SUFFIX
from tests.doc_pages import ROOT, run_code_blocks
from tests.saved_model.support import DIRECTORY
from tfcore import DecodeError, InvalidArgumentError, saved_model
from tfcore.checkpoint import load_checkpoint, rewrite_checkpoint, save_checkpoint

v1 = tf.compat.v1


def make_initial_values(seed, dtype):
    """Return a kernel and a bias of small integers, which every float dtype stores exactly."""
    generator = np.random.default_rng(seed)
    return [generator.integers(1, 100, shape).astype(dtype) for shape in [(20, 6), (6,)]]


class V1Case:
    """A `tf.compat.v1.train.Saver` checkpoint with a partitioned variable and Adam's slots."""

    optimizer_rules = ("*/Adam*", "beta?_power")
    is_sharded = False

    def _run(self, name, seed, dtype, has_optimizer, action):
        with tf.Graph().as_default(), v1.Session() as session:
            kernel_value, bias_value = make_initial_values(seed, dtype)
            # TensorFlow cannot restore slices of float16.
            partitioner = None if dtype == "float16" else v1.fixed_size_partitioner(2)
            kernel = v1.get_variable(
                f"{name}/kernel", initializer=tf.constant(kernel_value), partitioner=partitioner
            )
            bias = v1.get_variable(f"{name}/bias", initializer=bias_value)
            tensors = [tf.convert_to_tensor(kernel), tf.convert_to_tensor(bias)]
            if has_optimizer:
                optimizer = v1.train.AdamOptimizer(0.0)
                step = optimizer.minimize(tf.reduce_sum(tensors[0] * tensors[1]))
                tensors.append(optimizer.get_slot(bias, "m"))
            session.run(v1.global_variables_initializer())
            if has_optimizer:
                session.run(step)
            action(v1.train.Saver(), session)
            return session.run(tensors)

    def save(self, prefix, seed):
        return self._run("net", seed, "float32", True, lambda saver, s: saver.save(s, prefix))

    def restore(self, prefix, name="net", dtype="float32", has_optimizer=True):
        return self._run(name, 0, dtype, has_optimizer, lambda saver, s: saver.restore(s, prefix))


class ModuleCase:
    """A `tf.Module` with optimizer slots, whose kernel is restored only through an alias."""

    optimizer_rules = ("optimizer",)
    is_sharded = False

    def build(self, name, seed, dtype, has_optimizer, kernel_names):
        """Return the root object, and the kernel, the bias and one slot of the optimizer."""
        module = tf.Module()
        variables = [tf.Variable(value) for value in make_initial_values(seed, dtype)]
        module.bias = variables[1]
        for kernel_name in kernel_names:
            setattr(module, kernel_name, variables[0])
        root = tf.train.Checkpoint(**{name: module})
        if has_optimizer:
            root.optimizer = v1.train.AdamOptimizer(0.0)
            root.optimizer.apply_gradients([(variable * 1, variable) for variable in variables])
            variables.append(root.optimizer.get_slot(module.bias, "m"))
        return root, variables

    def save(self, prefix, seed):
        root, variables = self.build("net", seed, "float32", True, ["kernel", "tied"])
        policy = tf.train.experimental.MaxShardSizePolicy(200) if self.is_sharded else None
        root.write(prefix, tf.train.CheckpointOptions(experimental_sharding_callback=policy))
        return [variable.numpy() for variable in variables]

    def restore(self, prefix, name="net", dtype="float32", has_optimizer=True):
        root, variables = self.build(name, 0, dtype, has_optimizer, ["tied"])
        root.read(prefix).assert_consumed()
        return [variable.numpy() for variable in variables]


class ShardedCase(ModuleCase):
    """The same objects, with each large variable sliced across several data files."""

    is_sharded = True


class KerasCase(ModuleCase):
    """A compiled Keras 3 model, which stores its weights under the optimizer's path."""

    optimizer_rules = ("net/optimizer",)

    def build(self, name, seed, dtype, has_optimizer, kernel_names):
        model = keras.Sequential([keras.Input((20,)), keras.layers.Dense(6, dtype=dtype)])
        model.set_weights(make_initial_values(seed, dtype))
        variables = list(model.weights)
        if has_optimizer:
            model.compile(keras.optimizers.Adam(0.0), "mse")
            model.optimizer.apply([weight * 1 for weight in variables], variables)
            variables.append(model.optimizer._momentums[1])
        return tf.train.Checkpoint(**{name: model}), variables


@pytest.fixture(scope="module", params=[V1Case, ModuleCase, KerasCase, ShardedCase])
def case(request, tmp_path_factory):
    case, directory = request.param(), tmp_path_factory.mktemp("source")
    case.prefixes = [str(directory / f"ckpt-{seed}") for seed in (1, 2)]
    case.values = [case.save(prefix, seed) for seed, prefix in enumerate(case.prefixes, 1)]
    assert (len(list(directory.glob("ckpt-1.data-*"))) > 2) == case.is_sharded
    return case


@pytest.fixture
def prefix(tmp_path):
    return str(tmp_path / "edited")


def assert_restored(actual, expected):
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_array, expected_array, strict=True)


def test_tensorflow_restores_renamed_checkpoint(case, prefix):
    rewrite_checkpoint(case.prefixes[0], prefix, rename={"net": "model"})
    assert_restored(case.restore(prefix, name="model"), case.values[0])


def test_tensorflow_restores_checkpoint_without_optimizer(case, prefix):
    rewrite_checkpoint(case.prefixes[0], prefix, drop=case.optimizer_rules)
    assert len(load_checkpoint(prefix).keys() - {GRAPH_KEY}) == 2
    assert_restored(case.restore(prefix, has_optimizer=False), case.values[0][:2])


def test_tensorflow_restores_cast_checkpoint(case, prefix):
    rewrite_checkpoint(
        case.prefixes[0],
        prefix,
        drop=case.optimizer_rules,
        transform=lambda key, array: array.astype("float16"),
    )
    expected = [value.astype("float16") for value in case.values[0][:2]]
    assert_restored(case.restore(prefix, dtype="float16", has_optimizer=False), expected)


def test_tensorflow_restores_averaged_checkpoint(case, prefix):
    other = load_checkpoint(case.prefixes[1])

    def average(key, array):
        return (array + other.get_tensor(key)) / 2 if array.dtype.kind == "f" else array

    rewrite_checkpoint(case.prefixes[0], prefix, transform=average)
    expected = [(first + second) / 2 for first, second in zip(*case.values, strict=True)]
    assert_restored(case.restore(prefix), expected)


def test_tensorflow_restores_renamed_hash_table_and_iterator(tmp_path, prefix):
    def make_objects():
        table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
        return table, iter(tf.data.Dataset.range(5))

    table, iterator = make_objects()
    table.insert(["word"], tf.constant([7], tf.int64))
    next(iterator)
    source = tf.train.Checkpoint(table=table, iterator=iterator).write(str(tmp_path / "source"))
    rewrite_checkpoint(source, prefix, rename={"table": "vocabulary", "iterator": "input"})
    table, iterator = make_objects()
    tf.train.Checkpoint(vocabulary=table, input=iterator).read(prefix).assert_consumed()
    assert (int(table.lookup(tf.constant("word"))), int(next(iterator))) == (7, 1)


def test_tensorflow_defers_restoring_variable_moved_into_empty_object(tmp_path, prefix):
    root = tf.train.Checkpoint(weight=tf.Variable(7.0), head=tf.Module())
    rewrite_checkpoint(root.write(str(tmp_path / "source")), prefix, rename={"weight": "head/w"})
    root = tf.train.Checkpoint()
    status = root.read(prefix)
    root.head = tf.Module()
    root.head.w = tf.Variable(0.0)
    status.assert_consumed()
    assert float(root.head.w) == 7


def test_tensorflow_restores_wrapped_and_unwrapped_root(tmp_path, prefix):
    def make_module(value):
        module = tf.Module()
        module.w = tf.Variable(value)
        return module

    source = tf.train.Checkpoint(make_module(7.0)).write(str(tmp_path / "source"))
    rewrite_checkpoint(source, prefix, rename={"": "model"})
    tf.train.Checkpoint(model=(module := make_module(0.0))).read(prefix).assert_consumed()
    rewrite_checkpoint(prefix, prefix, rename={"model": ""})
    tf.train.Checkpoint(unwrapped := make_module(0.0)).read(prefix).assert_consumed()
    assert float(module.w) == float(unwrapped.w) == 7


def test_tensorflow_restores_variable_added_to_dict(tmp_path, prefix):
    source = tf.train.Checkpoint(old=tf.Variable(1.0)).write(str(tmp_path / "source"))
    save_checkpoint(prefix, load_checkpoint(source).to_numpy() | {"new" + VALUE_SUFFIX: 2.0})
    root = tf.train.Checkpoint(old=tf.Variable(0.0), new=tf.Variable(0.0))
    root.read(prefix).assert_consumed()
    assert (float(root.old), float(root.new)) == (1, 2)


def test_save_checkpoint_rejects_keras_weights_without_graph(tmp_path, prefix):
    KerasCase().save(str(tmp_path / "source"), 1)
    tensors = dict(load_checkpoint(tmp_path / "source"))
    del tensors[GRAPH_KEY]
    with pytest.raises(InvalidArgumentError, match=r"_trainable_variables/0.*rewrite_checkpoint"):
        save_checkpoint(prefix, tensors)


@pytest.mark.parametrize("has_state", [False, True])
def test_checkpoint_manager_finds_and_rotates_saved_checkpoints(tmp_path, has_state):
    root = tf.train.Checkpoint(step=tf.Variable(1))
    if has_state:
        tf.train.CheckpointManager(root, tmp_path, max_to_keep=2).save()
    else:
        save_checkpoint(tmp_path / "ckpt-1", {"step" + VALUE_SUFFIX: 1})
    rewrite_checkpoint(tmp_path, tmp_path / "ckpt-2", transform=lambda key, array: array + 1)
    manager = tf.train.CheckpointManager(root, tmp_path, max_to_keep=2)
    assert manager.restore_or_initialize() == str(tmp_path / "ckpt-2")
    assert (int(root.step), tf.train.latest_checkpoint(tmp_path)) == (2, manager.latest_checkpoint)
    if has_state:
        manager.save()
        assert [Path(path).name for path in manager.checkpoints] == ["ckpt-2", "ckpt-3"]


def test_save_checkpoint_rejects_tensor_without_data(prefix):
    with pytest.raises(InvalidArgumentError, match="'w': cannot copy from device meta"):
        save_checkpoint(prefix, {"w": torch.empty(2, device="meta")})


def build_image_model(dtype="float32"):
    model = keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            keras.layers.Conv2D(4, 3, activation="relu", name="conv", dtype=dtype),
            keras.layers.BatchNormalization(name="norm"),
            keras.layers.Dropout(0.5),
            keras.layers.Flatten(),
            keras.layers.Dense(3, name="dense", dtype=dtype),
        ],
        name="sequential",
    )
    generator = np.random.default_rng(0)
    # Multiples of 1/8 are exact in bfloat16.
    model.set_weights([generator.integers(1, 9, weight.shape) / 8 for weight in model.weights])
    return model


@pytest.fixture(scope="module")
def image_models(tmp_path_factory):
    """A float32 model, and a directory with its checkpoints and its export."""
    model, directory = build_image_model(), tmp_path_factory.mktemp("keras")
    model.compile("adam", "mse", metrics=["mae"])
    model.optimizer.build(model.trainable_variables)
    tf.train.Checkpoint(model=model).save(str(directory / "training" / "ckpt"))
    tf.train.Checkpoint(model=build_image_model("bfloat16")).save(str(directory / "bfloat16/ckpt"))
    model.export(directory / "export", verbose=False)
    return model, directory


IMAGES = np.random.default_rng(0).normal(size=(5, 8, 8, 1)).astype(np.float32)


@pytest.mark.parametrize("name", ["training", "export"])
def test_get_weights_matches_keras(image_models, name):
    model, directory = image_models
    expected = {weight.path: weight.numpy() for weight in model.weights}
    np.testing.assert_equal(load_checkpoint(directory / name).get_weights(), expected)


@pytest.mark.parametrize("name", ["training", "export", "bfloat16"])
def test_keras_to_torch_example_matches_keras(image_models, tmp_path, monkeypatch, name):
    model, directory = image_models
    np.save(tmp_path / "in.npy", IMAGES)
    example = str(ROOT / "examples" / "keras_to_torch.py")
    paths = directory / name, tmp_path / "in.npy", tmp_path / "out.npy"
    monkeypatch.setattr("sys.argv", [example, *map(str, paths)])
    runpy.run_path(example, run_name="__main__")
    np.testing.assert_allclose(np.load(paths[2]), model(IMAGES).numpy(), rtol=1e-4, atol=1e-4)


def test_keras_export_computes_with_replaced_variables(image_models, tmp_path):
    source = image_models[1] / "export"
    keys = {variable.name: variable.key for variable in load_checkpoint(source).variables}
    tensors = {
        keys["sequential/dense/kernel"]: torch.zeros(144, 3),
        keys["sequential/dense/bias"]: [1, 2, 3],
    }
    saved_model.replace_variables(source, tmp_path / "2", tensors)
    assert (source / "fingerprint.pb").exists()
    assert not (tmp_path / "2" / "fingerprint.pb").exists()
    assert tf.saved_model.load(tmp_path / "2").serve(IMAGES).numpy().tolist() == [[1, 2, 3]] * 5
    # TensorFlow Serving restores through the graph's saver, as this loader does.
    with tf.Graph().as_default(), v1.Session() as session:
        signature = v1.saved_model.load(session, ["serve"], str(tmp_path / "2")).signature_def
        [input_info] = signature["serve"].inputs.values()
        [output_info] = signature["serve"].outputs.values()
        assert session.run(output_info.name, {input_info.name: IMAGES}).tolist() == [[1, 2, 3]] * 5


def write_v1_model(directory, input_size):
    with tf.Graph().as_default(), v1.Session() as session:
        kernel = v1.get_variable(
            "kernel", [input_size, 1], partitioner=v1.fixed_size_partitioner(2)
        )
        bias = v1.get_variable("bias", [1], use_resource=False)
        x = v1.placeholder(tf.float32, [None, input_size])
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(directory), {"x": x}, {"y": x @ kernel + bias})


def test_v1_model_computes_with_replaced_variables(tmp_path):
    write_v1_model(tmp_path / "1", 2)
    tensors = {"kernel": np.float32([[2], [3]]), "bias": [100]}
    saved_model.replace_variables(tmp_path / "1", tmp_path / "2", tensors)
    saved_model.load(tmp_path / "2")._check_variables()
    predict = tf.saved_model.load(tmp_path / "2").signatures["serving_default"]
    assert predict(x=tf.constant([[1.0, 10.0]]))["y"].numpy().tolist() == [[132]]


def test_check_variables_rejects_v1_checkpoint_of_another_model(tmp_path):
    write_v1_model(tmp_path / "1", 2)
    write_v1_model(tmp_path / "2", 4)
    shutil.copytree(tmp_path / "2" / "variables", tmp_path / "1" / "variables", dirs_exist_ok=True)
    with pytest.raises(
        DecodeError, match=r"'kernel': expected float32\[2, 1\], got float32\[4, 1\]"
    ):
        saved_model.load(tmp_path / "1")._check_variables()


@pytest.mark.parametrize("page_name", ["checkpoints.md", "saved-models.md"])
def test_guide_code_blocks_run(image_models, tmp_path, monkeypatch, page_name):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(image_models[1] / "training", "keras_run")
    shutil.copytree(DIRECTORY / "ranker", "ranker/1")
    run_code_blocks(ROOT / "docs" / "guide" / page_name, "python", "pycon", "py")
