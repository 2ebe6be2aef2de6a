"""Runs the command on a training directory that TensorFlow and Keras wrote."""

import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import tensorflow as tf

from tests.cli.support import get_document, get_error, truncate_file


@pytest.fixture
def trained_model(tmp_path):
    """Train a model, with its logs, two checkpoints and an export in `tmp_path`."""
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [tf.keras.Input([3]), layers.Dense(2, name="hidden"), layers.Dense(1, name="head")],
        name="net",
    )
    model.compile("adam", "mse")
    callback = tf.keras.callbacks.TensorBoard(str(tmp_path), write_graph=False)
    model.fit(np.ones((2, 3)), np.ones((2, 1)), callbacks=[callback], verbose=0)
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(model=model), tmp_path, 2)
    for _ in range(3):
        manager.save()
    model.export(str(tmp_path / "export"), verbose=False)
    return model


def test_command_verifies_names_and_converts_keras_weights(trained_model, tmp_path):
    document = get_document(tmp_path, "--verify")
    assert document["ok"]
    types = sorted(artifact["type"] for artifact in document["artifacts"])
    assert types == ["checkpoint", "checkpoint", "logs", "saved_model"]

    expected = {weight.path: weight.numpy() for weight in trained_model.weights}
    (checkpoint,) = get_document(tmp_path / "ckpt-3")["artifacts"]
    assert expected.keys() <= {tensor["name"] for tensor in checkpoint["tensors"]}
    values = get_document(tmp_path, "--tensor", "net/hidden/kernel")["values"]
    np.testing.assert_array_equal(np.float32(values), expected["net/hidden/kernel"])
    for source in tmp_path, tmp_path / "export":
        assert get_document(source, "--convert", tmp_path / "weights.safetensors")["ok"]
        converted = safetensors.torch.load_file(tmp_path / "weights.safetensors")
        assert converted.keys() == expected.keys()
        for name, array in expected.items():
            np.testing.assert_array_equal(converted[name].numpy(), array)

    truncate_file(tmp_path / "ckpt-2.data-00000-of-00001", -1)
    assert "ckpt-2.data" in get_error(tmp_path, "--verify")


def test_convert_writes_bfloat16_that_pytorch_loads(tmp_path):
    variable = tf.Variable(np.array([1.5, -2], ml_dtypes.bfloat16), name="scale")
    prefix = tf.train.Checkpoint(scale=variable).write(str(tmp_path / "model"))
    assert get_document(prefix, "--convert", tmp_path / "model.safetensors")["ok"]
    tensor = safetensors.torch.load_file(tmp_path / "model.safetensors")["scale"]
    assert (str(tensor.dtype), tensor.tolist()) == ("torch.bfloat16", [1.5, -2])
