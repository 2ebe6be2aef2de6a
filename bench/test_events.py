"""Reads one million scalars from an event file in the page cache."""

import contextlib
import importlib.util
import os
import random
import subprocess

import numpy as np
import pytest

from bench.baselines import tf
from bench.harness import OTHER, TENSORFLOW, Baseline, make_consuming_call
from bench.targets import Target
from tfcore import protos
from tfcore.events import read_scalars
from tfcore.records import RecordWriter

POINT_COUNT = 1_000_000
TAGS = [f"{stage}/{name}" for stage in ("train", "eval") for name in ("loss", "top_1", "top_5")]
TAGS += [f"gradients/block_{index}/norm" for index in range(14)]

SCALARS = Target(
    "Scalars from event files",
    "summary_iterator, extracting nothing",
    lambda row: row.get_speedup(TENSORFLOW),
    each=12,
    goal=30,
    charted=True,
)


def make_simple_value(tag, value):
    """Return a scalar as PyTorch and TensorFlow 1 write it."""
    return {"tag": tag, "simple_value": value}


def make_tensor_value(tag, value):
    """Return a scalar as tf.summary and Keras write it."""
    tensor = {"dtype": 1, "tensor_shape": {}, "tensor_content": np.float32(value).tobytes()}
    return {"tag": tag, "tensor": tensor, "metadata": {"plugin_data": {"plugin_name": "scalars"}}}


def write_log(path, make_value):
    """Write one point per event, omitting 5% of the tags, and return the expected columns."""
    generator, rows = random.Random(0), []
    points = [(tag, float(np.float32(generator.random()))) for _ in range(50) for tag in TAGS]
    points = [point for point in points if generator.random() < 0.95]
    summaries = [
        protos.Event(summary={"value": [make_value(*point)]}).SerializeToString()
        for point in points
    ]
    with RecordWriter(path, fsync=False) as writer:
        for index in range(POINT_COUNT):
            if index % len(TAGS) == 0:
                step, wall_time = index // len(TAGS), 1.7e9 + index / 64
                header = protos.Event(wall_time=wall_time, step=step).SerializeToString()
            tag, value = points[index % len(points)]
            writer.write(header + summaries[index % len(points)])
            rows.append((".", tag, step, wall_time, value))
    dtypes = {"run": object, "tag": object, "step": np.int64, "wall_time": float, "value": float}
    table = np.array(rows, list(dtypes.items()))
    return {name: table[name] for name in dtypes}


@contextlib.contextmanager
def load_with_data_server(directory):
    """Start TensorBoard's Rust loader on loopback, and yield its port once it has read the logs."""
    import tensorboard_data_server

    command = [tensorboard_data_server.server_binary(), f"--logdir={directory}", "--verbose"]
    command += ["--host=127.0.0.1", "--port=0", f"--port-file={directory}/port", "--reload=once"]
    command += ["--checksum", "--samples-per-plugin=scalars=all"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            if not any("Finished load cycle" in line for line in server.stderr):
                raise RuntimeError(f"the data server exited with status {server.wait()}")
            yield int((directory / "port").read_text())
        finally:
            server.kill()


def make_data_server_baseline(directory, columns):
    """Time only the load, which favors the server: fetching the points over gRPC is excluded."""

    def load_logs():
        with load_with_data_server(directory):
            pass

    def check_last_step(_):
        import grpc
        from tensorboard.data import grpc_provider

        with (
            load_with_data_server(directory) as port,
            grpc.insecure_channel(f"127.0.0.1:{port}") as channel,
        ):
            provider = grpc_provider.GrpcDataProvider("", grpc_provider.make_stub(channel))
            series = provider.list_scalars(None, experiment_id="", plugin_name="scalars")["."]
        last_step = max(item.max_step for item in series.values())
        return columns if (set(series), last_step) == (set(TAGS), columns["step"][-1]) else None

    return Baseline(OTHER, "TensorBoard's Rust loader", load_logs, check_last_step)


@pytest.mark.parametrize(
    "make_value", [make_simple_value, make_tensor_value], ids=["simple_value", "tensor"]
)
def test_read_scalars(bench, tmp_path, make_value):
    path = os.fspath(tmp_path / "events.out.tfevents.0")
    columns = write_log(path, make_value)

    def iter_events():
        return tf.compat.v1.train.summary_iterator(path)

    def check_event_count(_):
        """Check only that the baseline reads every event. It builds no columns, which favors it."""
        return columns if sum(1 for _ in iter_events()) == POINT_COUNT else None

    baselines = []
    if tf:
        call = make_consuming_call(iter_events)
        baselines.append(Baseline(TENSORFLOW, "summary_iterator", call, check_event_count))
    if importlib.util.find_spec("tensorboard_data_server"):
        baselines.append(make_data_server_baseline(tmp_path, columns))
    bench(
        "read_scalars",
        lambda: read_scalars(path),
        columns,
        baselines=baselines,
        size=os.path.getsize(path),
        memcpy=False,
        targets=[SCALARS],
    )
