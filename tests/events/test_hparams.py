"""read_hparams: directory layouts and column types. tests/interop uses the real writers."""

import numpy as np
import pandas
import polars
import pytest

from tests.events import expected
from tests.events.support import (
    encode_event,
    encode_plugin,
    encode_simple_value,
    encode_value,
    write_log,
)
from tfcore import DecodeError, protos
from tfcore.events import read_hparams, read_scalars

SCALAR = encode_event(0, encode_simple_value("loss", 1))
EXPERIMENT = encode_event(0, encode_value("_hparams_/experiment", encode_plugin("hparams")))
FIELD_BY_TYPE = {float: "number_value", str: "string_value", bool: "bool_value", dict: "list_value"}


def encode_session(**hparams):
    values = {name: {FIELD_BY_TYPE[type(value)]: value} for name, value in hparams.items()}
    content = protos.HParamsPluginData(session_start_info={"hparams": values}).SerializeToString()
    return encode_event(
        0, encode_value("_hparams_/session_start_info", encode_plugin("hparams", content))
    )


def write_runs(root, events_by_run):
    for run, events in events_by_run.items():
        write_log(root / run / "tfevents", *events)
    return root


def test_read_hparams_reads_golden_files():
    columns = read_hparams(expected.DIRECTORY)
    assert list(columns) == ["run", *expected.HPARAMS]
    assert columns.pop("run").tolist() == ["torch", "torch/trial", "v2"]
    for name, column in columns.items():
        assert column.tolist() == [expected.HPARAMS[name]] * 3


ONE, TWO = encode_session(rate=1.0), encode_session(rate=2.0)
LAYOUTS = {
    "keras": (
        {
            ".": [EXPERIMENT],
            "a": [ONE],
            "a/train": [SCALAR],
            "ab": [SCALAR],
            "b": [TWO],
            "b/x/y": [],
        },
        {"a": 1, "a/train": 1, "b": 2, "b/x/y": 2},
    ),
    "one keras trial below a run": ({".": [SCALAR], "a": [ONE], "b": [SCALAR]}, {"a": 1}),
    "pytorch": (
        {"a": [SCALAR], "a/17.5": [EXPERIMENT, ONE], "a/group_x": [SCALAR], "b": [SCALAR]},
        {"a": 1, "a/17.5": 1, "a/group_x": 1},
    ),
    "pytorch, called twice": (
        {".": [SCALAR], "1": [EXPERIMENT, ONE], "2": [EXPERIMENT, ONE]},
        {".": 1, "1": 1, "2": 1},
    ),
    "pytorch sweep with one writer": (
        {".": [SCALAR], "1": [EXPERIMENT, ONE], "2": [EXPERIMENT, TWO]},
        {"1": 1, "2": 2},
    ),
    "pytorch writer without values": ({"a": [], "a/1": [EXPERIMENT, ONE]}, {"a/1": 1}),
    "nested trials": (
        {".": [ONE], "a": [EXPERIMENT, TWO], "a/b": [], "c": []},
        {".": 1, "a": 2, "a/b": 2, "c": 1},
    ),
    "restarted with new values": ({".": [ONE, TWO]}, {".": 2}),
}


@pytest.mark.parametrize(("events_by_run", "rate_by_run"), LAYOUTS.values(), ids=LAYOUTS)
def test_read_hparams_assigns_runs_to_trials(tmp_path, events_by_run, rate_by_run):
    columns = read_hparams(write_runs(tmp_path, events_by_run))
    assert list(zip(*columns.values(), strict=True)) == list(rate_by_run.items())


def test_read_hparams_fills_missing_and_mixed_values(tmp_path):
    first = encode_session(flag=True, rare_flag=True, mixed="auto", rate=0.5, run="x", text="a")
    second = encode_session(flag=False, mixed=2.0, sizes={"values": [{"number_value": 8}]})
    columns = read_hparams(write_runs(tmp_path, {"a": [first], "b": [second]}))
    expected_columns = {
        "run": np.array(["a", "b"], object),
        "flag": np.array([True, False]),
        "mixed": np.array(["auto", "2.0"], object),
        "rare_flag": np.array([1.0, np.nan]),
        "rate": np.array([0.5, np.nan]),
        "hparams/run": np.array(["x", None], object),
        "sizes": np.array([None, "[8.0]"], object),
        "text": np.array(["a", None], object),
    }
    assert list(columns) == list(expected_columns)
    for name, column in columns.items():
        np.testing.assert_array_equal(column, expected_columns[name], strict=True)
    assert polars.DataFrame(columns).shape == pandas.DataFrame(columns).shape == (2, 8)


def test_read_hparams_without_trials_returns_joinable_empty_column(tmp_path):
    write_runs(tmp_path, {"a": [SCALAR]})
    scalars, hparams = (polars.DataFrame(read(tmp_path)) for read in (read_scalars, read_hparams))
    assert scalars.join(hparams, on="run").height == 0


def test_read_hparams_reports_corrupt_records(tmp_path):
    write_runs(tmp_path, {"a": [b"\xff", ONE]})
    with pytest.raises(DecodeError, match="record 0"):
        read_hparams(tmp_path)
    errors = []
    assert read_hparams(tmp_path, on_damage=errors.append)["rate"].tolist() == [1]
    assert len(errors) == 1
