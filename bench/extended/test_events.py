"""Summaries of each type, and many short runs. The baselines extract the same values."""

import random
from functools import partial
from types import SimpleNamespace

import numpy as np

from bench.baselines import tf, wrap_tensorflow
from bench.extended.cases import Case, NewDirectory, make_table_test
from tfcore import make_tensor_proto, protos
from tfcore.events import read_hparams, read_scalars, read_summaries
from tfcore.records import RecordWriter

HISTOGRAM = np.arange(30.0)[:, None] + [0, 1, 1]
IMAGE = random.Random(0).randbytes(40_000)
SESSION_START_TAG = "_hparams_/session_start_info"


def write_events(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    with RecordWriter(path, fsync=False) as writer:
        for step, value in enumerate(values):
            writer.write(protos.Event(wall_time=1.7e9, step=step, summary={"value": [value]}))


def iter_summary_values(path):
    for event in tf.compat.v1.train.summary_iterator(str(path)):
        for value in event.summary.value:
            yield event.step, value


def make_plugin_value(plugin_name, content):
    metadata = {"plugin_data": {"plugin_name": plugin_name}}
    return {"tag": plugin_name, "tensor": make_tensor_proto(content), "metadata": metadata}


def make_summaries_case(workload):
    count, plugin_name, content, expected, decode_tensor = workload
    write_events(
        (directory := NewDirectory()).path / "tfevents",
        [make_plugin_value(plugin_name, content)] * count,
    )

    def iterate():
        values = iter_summary_values(directory / "tfevents")
        return ((step, decode_tensor(value.tensor)) for step, value in values)

    return Case(
        partial(read_summaries, directory),
        list(enumerate([expected] * count)),
        wrap_tensorflow("summary_iterator", iterate, list),
        lambda summaries: [(summary.step, summary.value) for summary in summaries],
        stream=True,
    )


def decode_array(tensor):
    return tf.make_ndarray(tensor)


test_summaries = make_table_test(
    {"read_summaries": make_summaries_case},
    {  # (count, plugin name, tensor, expected value, the baseline's decoder)
        "5k scalars": lambda: (5000, "scalars", 0.5, 0.5, lambda x: decode_array(x).item()),
        "2k histograms": lambda: (2000, "histograms", HISTOGRAM, HISTOGRAM, decode_array),
        "200 images": lambda: (
            *(200, "images", [b"128", b"128", IMAGE], [IMAGE]),
            lambda tensor: tensor.string_val[2:],
        ),
    },
)


def make_sweep(run_count, step_count):
    """Write runs that each have one hyperparameter, and then a scalar for each step."""
    directory = NewDirectory()
    for index in range(run_count):
        session = {"hparams": {"trial": {"number_value": index}}}
        content = protos.HParamsPluginData(session_start_info=session).SerializeToString()
        metadata = {"plugin_data": {"plugin_name": "hparams", "content": content}}
        values = [{"tag": SESSION_START_TAG, "metadata": metadata}]
        values += [{"tag": "loss", "simple_value": step} for step in range(step_count)]
        write_events(directory.path / f"trial_{index:03}" / "tfevents", values)
    return SimpleNamespace(directory=directory, run_count=run_count, step_count=step_count)


def iter_sweep_values(sweep, tag):
    for path in sorted(sweep.directory.path.rglob("*tfevents*")):
        yield from (value for _, value in iter_summary_values(path) if value.tag == tag)


def make_scalars_case(sweep):
    def read_losses():
        return [value.simple_value for value in iter_sweep_values(sweep, "loss")]

    return Case(
        lambda: read_scalars(sweep.directory)["value"],
        list(range(sweep.step_count)) * sweep.run_count,
        wrap_tensorflow("summary_iterator", read_losses, list),
        np.ndarray.tolist,
    )


def make_hparams_case(sweep):
    def read_trials():
        values = iter_sweep_values(sweep, SESSION_START_TAG)
        contents = (value.metadata.plugin_data.content for value in values)
        messages = map(protos.HParamsPluginData.FromString, contents)
        return [message.session_start_info.hparams["trial"].number_value for message in messages]

    return Case(
        lambda: read_hparams(sweep.directory)["trial"],
        list(range(sweep.run_count)),
        wrap_tensorflow("summary_iterator", read_trials, list),
        np.ndarray.tolist,
    )


SWEEPS = {
    "1 run of 10 steps": partial(make_sweep, 1, 10),
    "200 runs of 50 steps": partial(make_sweep, 200, 50),
    "2 runs of 10k steps": partial(make_sweep, 2, 10_000),
}

test_sweep = make_table_test(
    {"read_scalars": make_scalars_case, "read_hparams": make_hparams_case}, SWEEPS
)
