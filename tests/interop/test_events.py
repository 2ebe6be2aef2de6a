"""Reads event files written by TensorFlow, Keras and PyTorch, and compares with TensorBoard."""

import numpy as np
import pandas
import polars
import tensorflow as tf
from tensorboard import data_compat
from tensorboard.backend.event_processing import event_accumulator
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import api as hp
from torch.utils.tensorboard import SummaryWriter

from tests.events import expected, write_golden
from tfcore.events import read_hparams, read_scalars, read_summaries


def test_new_files_match_golden_expectations(tmp_path):
    write_golden.write_all(tmp_path)
    expected.check_log_directory(tmp_path)


def test_read_scalars_matches_tensorboard(tmp_path):
    generator = np.random.default_rng(0)
    torch_writer, tf_writer = (
        SummaryWriter(tmp_path / "a"),
        tf.summary.create_file_writer(f"{tmp_path}/b"),
    )
    for step in generator.integers(0, 2**40, 300).tolist():
        tag, scalar = f"group/{generator.integers(9)}", generator.normal()
        torch_writer.add_scalar(tag, scalar, step, new_style=bool(step % 2))
        with tf_writer.as_default():
            tf.summary.scalar(tag, scalar, step)
    torch_writer.close()
    tf_writer.close()
    columns = read_scalars(tmp_path)
    assert len(columns["run"]) == 600
    for run in "ab":
        accumulator = EventAccumulator(str(tmp_path / run), {"tensors": 0}, {"scalars": 0}, False)
        assert len(accumulator.Reload().Tags()["tensors"]) == 9
        for tag in accumulator.Tags()["tensors"]:
            mask = (columns["run"] == run) & (columns["tag"] == tag)
            actual = zip(
                *(columns[name][mask] for name in ("wall_time", "step", "value")), strict=True
            )
            assert list(actual) == [
                (point.wall_time, point.step, tf.make_ndarray(point.tensor_proto))
                for point in accumulator.Tensors(tag)
            ]


def test_legacy_histograms_match_tensorboard_in_float32(tmp_path):
    generator = np.random.default_rng(0)
    with SummaryWriter(tmp_path) as writer:
        for size in 1, 2, 1000:
            for bins in "tensorflow", 7:
                writer.add_histogram("h", generator.normal(size=size), bins=bins)
    (path,) = tmp_path.iterdir()
    events = tf.compat.v1.train.summary_iterator(str(path))
    values = [value for event in events for value in event.summary.value]
    assert len(values) == 6
    for summary, value in zip(read_summaries(path), values, strict=True):
        stored = data_compat.summary_pb2.Summary.Value.FromString(value.SerializeToString())
        expected_rows = tf.make_ndarray(data_compat.migrate_value(stored).tensor)
        np.testing.assert_array_equal(summary.value.astype(np.float32), expected_rows)


def test_read_scalars_reads_file_that_is_being_written(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        for step in range(3):
            writer.add_scalar("loss", step, step)
            writer.flush()
            assert read_scalars(tmp_path)["value"].tolist() == list(range(step + 1))


def test_restarts_latest_matches_tensorboard_after_purge_step(tmp_path):
    with SummaryWriter(tmp_path, filename_suffix=".0") as writer:
        for step in range(0, 100, 10):
            writer.add_scalar("loss", step, step)
            if step % 40 == 0:
                writer.add_scalar("eval", step, step)
    with SummaryWriter(tmp_path, purge_step=50, filename_suffix=".1") as writer:
        writer.add_scalar("loss", -1, 50)
    # The generated names contain a counter, which does not sort numerically.
    for path in list(tmp_path.iterdir()):
        path.rename(tmp_path / f"events.out.tfevents{path.suffix}")
    columns = read_scalars(tmp_path, restarts="latest")
    accumulator = event_accumulator.EventAccumulator(str(tmp_path)).Reload()
    assert columns["step"][columns["tag"] == "eval"].tolist() == [0, 40]
    for tag in "loss", "eval":
        expected_values = [point.value for point in accumulator.Scalars(tag)]
        assert columns["value"][columns["tag"] == tag].tolist() == expected_values


def test_read_hparams_joins_to_pytorch_scalars(tmp_path):
    for index, rate in enumerate([0.5, 0.25]):
        with SummaryWriter(tmp_path / f"trial_{index}") as writer:
            writer.add_scalar("loss", rate, 0)
            writer.add_scalars("accuracy", {"train": rate}, 0)
            writer.add_hparams({"rate": rate, "optimizer": "adam"}, {"score": rate})
    scalars = polars.DataFrame(read_scalars(tmp_path))
    joined = scalars.join(polars.DataFrame(read_hparams(tmp_path)), on="run", validate="m:1")
    assert sorted(joined["tag"]) == sorted(["loss", "accuracy", "score"] * 2)
    assert joined["value"].to_list() == joined["rate"].to_list()
    assert set(joined["optimizer"]) == {"adam"}


def test_read_hparams_joins_to_keras_scalars(tmp_path):
    with tf.summary.create_file_writer(str(tmp_path)).as_default():
        hp.hparams_config([hp.HParam("rate")], [hp.Metric("epoch_loss")])
    ones = np.ones((1, 1), np.float32)
    for index, rate in enumerate([0.5, 0.25]):
        directory = str(tmp_path / f"trial_{index}")
        model = tf.keras.Sequential([tf.keras.Input([1]), tf.keras.layers.Dense(1)])
        model.compile(tf.keras.optimizers.SGD(rate), "mse")
        callbacks = [
            tf.keras.callbacks.TensorBoard(directory, write_graph=False),
            hp.KerasCallback(directory, {"rate": rate, "shuffle": True}),
        ]
        model.fit(ones, ones, validation_data=(ones, ones), callbacks=callbacks, verbose=0)
    hparams = pandas.DataFrame(read_hparams(tmp_path))
    assert hparams["run"].tolist() == [
        f"trial_{index}{suffix}" for index in range(2) for suffix in ("", "/train", "/validation")
    ]
    scalars = pandas.DataFrame(read_scalars(tmp_path))
    joined = scalars.merge(hparams, on="run", validate="m:1")
    assert len(joined) == len(scalars)
    rates = joined[joined["tag"] == "epoch_learning_rate"]
    assert rates["value"].tolist() == rates["rate"].tolist() == [0.5, 0.25]
    assert joined["shuffle"].all()
