"""The values that write_golden.py logs, and the results expected from reading its files."""

import io
import wave
from pathlib import Path

import numpy as np

from tfcore import Tensor
from tfcore.events import read_scalars, read_summaries

DIRECTORY = Path(__file__).parents[1] / "data" / "events"
LOSSES = [4.0, 2.0, 0.0, 0.5]
SAMPLES = [1.0, 1.5, 4.0, 5.0]
HPARAMS = {"layers": 3, "optimizer": "adam", "rate": 0.1, "shuffle": True}

SCALARS = {  # {run: {tag: [(step, value)]}}
    "keras/train": {
        "epoch_loss": [(0, 1.0), (1, 0.25)],
        "epoch_learning_rate": [(0, 0.25), (1, 0.25)],
    },
    "keras/validation": {
        "evaluation_loss_vs_iterations": [(1, 0.25), (2, 0.0625)],
        "epoch_loss": [(0, 0.25), (1, 0.0625)],
    },
    "torch": {
        "loss": [*enumerate(LOSSES), (2, 9.0)],
        "new": [(1, 0.5)],
        "precise": [(1, 0.1)],
    },
    "torch/trial": {"score": [(0, 0.75)]},
    "v1": {
        "loss": [*enumerate(LOSSES)],
        "double/scalar_summary": [(step, 2 * loss) for step, loss in enumerate(LOSSES)],
    },
    "v2": {"loss": [*enumerate(LOSSES)], "größe": [(step, 10.0 * step) for step in range(4)]},
}

TWO_BUCKETS = [[1.0, 3.0, 2.0], [3.0, 5.0, 2.0]]
NON_SCALARS = [  # (run, tag, kind, result of `to_comparable`)
    ("torch", "weights", "histogram", TWO_BUCKETS),
    ("torch", "pictures", "image", [(2, 2)]),
    ("torch", "sound", "audio", [8]),
    ("torch", "note/text_summary", "text", ["née"]),
    ("torch/trial", "_hparams_/session_start_info", "hparams", HPARAMS),
    ("v1", "weights", "histogram", (1.0, 5.0, 4.0)),
    ("v1", "pictures/image/0", "image", [(2, 2)]),
    ("v1", "pictures/image/1", "image", [(2, 2)]),
    ("v1", "sound/audio/0", "audio", [8]),
    ("v1", "note", "text", "née"),
    ("v2", "weights", "histogram", TWO_BUCKETS),
    ("v2", "pictures", "image", [(2, 2), (2, 2)]),
    ("v2", "sound", "audio", [8]),
    ("v2", "note", "text", "née"),
    ("v2", "table", "text", [["a", "b"]]),
    ("v2", "raw", "tensor", Tensor([1, 2], "int32")),
    ("v2", "_hparams_/session_start_info", "hparams", HPARAMS),
]


def get_png_size(data):
    assert (data[:4], data[-8:-4]) == (b"\x89PNG", b"IEND")
    return tuple(np.frombuffer(data[16:24], ">u4"))


def to_comparable(summary):
    value = summary.value
    if summary.kind == "image":
        return list(map(get_png_size, value))
    if summary.kind == "audio":
        return [wave.Wave_read(io.BytesIO(clip)).getnframes() for clip in value]
    if summary.kind == "histogram" and summary.run == "v1":  # TensorFlow 1 chooses the buckets.
        assert (value[:, 0] <= value[:, 1]).all()
        return value[0, 0], value[-1, 1], value[:, 2].sum()
    return value.tolist() if isinstance(value, np.ndarray) else value


def check_log_directory(root):
    rows = list(zip(*read_scalars(root).values(), strict=True))
    series = {}
    for run, tag, step, wall_time, value in rows:
        assert 1e9 < wall_time < 1e10
        series.setdefault(run, {}).setdefault(tag, []).append((step, value))
    assert series == SCALARS
    assert list(series) == list(SCALARS)

    summaries = list(read_summaries(root))
    assert [
        (*summary[:4], summary.value) for summary in summaries if summary.kind == "scalar"
    ] == rows
    non_scalars = [summary for summary in summaries if summary.kind != "scalar"]
    assert [
        (summary.run, summary.tag, summary.kind, to_comparable(summary)) for summary in non_scalars
    ] == NON_SCALARS
