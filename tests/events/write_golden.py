"""Writes tests/data/events with the real writers: `python -m tests.events.write_golden`.

Each writer logs the same values into a run that is named after it. tests/events/expected.py has
the expected results, and tests/interop/test_events.py also checks newly written files against them.
"""

import shutil

import numpy as np
import tensorflow as tf
import torch.utils.tensorboard
from tensorboard.plugins.hparams import api as hparams
from tensorboard.summary import v1 as tensor_summaries

from tests.events.expected import DIRECTORY, HPARAMS, LOSSES, SAMPLES

PIXELS = np.arange(24, dtype=np.uint8).reshape(2, 2, 2, 3)
SOUND = np.linspace(-1, 1, 8, dtype=np.float32)


def write_v2(directory):
    writer = tf.summary.create_file_writer(str(directory))
    with writer.as_default():
        for step, loss in enumerate(LOSSES):
            tf.summary.scalar("loss", loss, step)
            tf.summary.scalar("größe", 10 * step, step)
        tf.summary.histogram("weights", SAMPLES, 1, buckets=2)
        tf.summary.image("pictures", PIXELS, 1)
        tf.summary.audio("sound", SOUND.reshape(1, -1, 1), 8000, 1)
        tf.summary.text("note", "née", 1)
        tf.summary.text("table", [["a", "b"]], 1)
        tf.summary.write("raw", tf.constant([1, 2]), 1)
        hparams.hparams(HPARAMS)
    writer.close()


def write_v1(directory):
    """Write several values per event, with metadata only on a tag's first value."""
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph, v1.Session() as session:
        loss = v1.placeholder(tf.float32, [])
        scalars = [v1.summary.scalar("loss", loss), tensor_summaries.scalar("double", 2 * loss)]
        non_scalars = [
            v1.summary.histogram("weights", SAMPLES),
            v1.summary.image("pictures", PIXELS),
            v1.summary.audio("sound", SOUND[None], 8000),
            v1.summary.text("note", tf.constant("née")),
        ]
        scalars, non_scalars = v1.summary.merge(scalars), v1.summary.merge(non_scalars)
        with v1.summary.FileWriter(str(directory), graph) as writer:
            for step, value in enumerate(LOSSES):
                writer.add_summary(session.run(scalars, {loss: value}), step)
            writer.add_summary(session.run(non_scalars), 1)


def write_keras(directory):
    model = tf.keras.Sequential(
        [tf.keras.Input([1]), tf.keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")]
    )
    model.compile(tf.keras.optimizers.SGD(0.25), "mse")
    ones = np.ones((1, 1), np.float32)
    callback = tf.keras.callbacks.TensorBoard(str(directory), write_graph=False)
    model.fit(ones, ones, epochs=2, validation_data=(ones, ones), callbacks=[callback], verbose=0)


def write_torch(directory):
    """Write a run that restarts at step 2, in a second file."""
    with torch.utils.tensorboard.SummaryWriter(directory) as writer:
        for step, loss in enumerate(LOSSES):
            writer.add_scalar("loss", loss, step)
        writer.add_scalar("new", 0.5, 1, new_style=True)
        writer.add_scalar("precise", 0.1, 1, new_style=True, double_precision=True)
        writer.add_histogram("weights", np.array(SAMPLES), 1, bins=2)
        writer.add_image("pictures", PIXELS[0], 1, dataformats="HWC")
        writer.add_audio("sound", SOUND, 1, 8000)
        writer.add_text("note", "née", 1)
        writer.add_hparams(HPARAMS, {"score": 0.75}, run_name="trial")
    with torch.utils.tensorboard.SummaryWriter(directory, purge_step=2) as writer:
        writer.add_scalar("loss", 9.0, 2)


def write_all(root):
    """Write every run, and rename its files to remove the host name but preserve their order."""
    for write in write_v2, write_v1, write_keras, write_torch:
        write(root / write.__name__.removeprefix("write_"))
    for directory in {path.parent for path in root.rglob("*tfevents*")}:
        for index, path in enumerate(sorted(directory.glob("*tfevents*"))):
            path.rename(directory / f"events.out.tfevents.{index}")


if __name__ == "__main__":
    shutil.rmtree(DIRECTORY, ignore_errors=True)
    write_all(DIRECTORY)
