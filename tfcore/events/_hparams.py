"""Reads the hyperparameters of each trial, and assigns them to the trial's runs.

The writers use different layouts. `*` marks the run that stores the hyperparameters:

    Keras                 trial*, trial/train, trial/validation
    PyTorch               trial, trial/TIMESTAMP*, and trial/GROUP_TAG from `add_scalars`
    Lightning, hp.hparams trial*
"""

import json
from collections import defaultdict
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfcore._codec.events import EventDecoder
from tfcore._io import Source
from tfcore._limits import MAX_BYTES
from tfcore.events._decoding import decode_batch, read_run_batches
from tfcore.events._runs import find_runs
from tfcore.records._reader import OnDamage
from tfcore.tensor import RESULT_CLASSES

__all__ = ["read_hparams"]

type _HParams = dict[str, Any]

_SESSION_START_TAG = "_hparams_/session_start_info"
_EXPERIMENT_TAG = "_hparams_/experiment"


def read_hparams(
    path: Source, *, on_damage: OnDamage | None = None, max_bytes: int = MAX_BYTES
) -> dict[str, NDArray[Any]]:
    """Read the hyperparameters in TensorBoard logs, as columns that join to `read_scalars`.

    A trial consists of the run that logged the hyperparameters and all runs below it, such as
    Keras's `train` and `validation`. PyTorch's `add_hparams` logs to a subdirectory of its writer's
    run; if that writer logged other values and only one set of hyperparameters, its run belongs to
    the trial too.

    >>> import tempfile
    >>> from tfcore import protos, records
    >>> start = {"hparams": {"learning_rate": {"number_value": 0.1}}}
    >>> content = protos.HParamsPluginData(session_start_info=start).SerializeToString()
    >>> metadata = {"plugin_data": {"plugin_name": "hparams", "content": content}}
    >>> value = {"tag": "_hparams_/session_start_info", "metadata": metadata}
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     with records.RecordWriter(f"{directory}/events.out.tfevents.0") as writer:
    ...         writer.write(protos.Event(summary={"value": [value]}))
    ...     read_hparams(directory)
    {'run': array(['.'], dtype=object), 'learning_rate': array([0.1])}

    Args:
        path: The logs, as for `read_scalars`.
        on_damage: Called with a `DecodeError` for each corrupt record or byte range; reading then
            continues. By default the error is raised.
        max_bytes: The maximum size of one record.

    Returns:
        NumPy columns with one row for each run of each trial: `run`, and then the hyperparameters,
        sorted by name. Numbers are float64, with NaN for a missing value. Booleans are bool, or
        float64 if a value is missing. Any other column is an object array of `str`, with `None`
        for a missing value and JSON for a value that is not a string. A hyperparameter named `run`
        is returned as `hparams/run`.

    Raises:
        FileNotFoundError: `path` contains no event file.
        DecodeError: A record is corrupt and `on_damage` is `None`, or exceeds `max_bytes`.
    """
    runs = find_runs(path)
    hparams_by_directory: dict[PurePosixPath, _HParams] = {}
    tags_by_directory: dict[PurePosixPath, set[str]] = {}
    for run_name, files in runs.items():
        directory = PurePosixPath(run_name)
        decoder = EventDecoder(run_name, {_SESSION_START_TAG}, RESULT_CLASSES, max_bytes)
        for batch in read_run_batches(decoder, files, on_damage, max_bytes):
            for summary in decode_batch(decoder, batch, on_damage, max_bytes):
                if summary.kind == "hparams":
                    hparams_by_directory[directory] = summary.value
        tags_by_directory[directory] = set(decoder.get_tag_plugins())
    trials = _find_pytorch_trials(hparams_by_directory, tags_by_directory) | hparams_by_directory

    rows: dict[str, _HParams] = {}
    for run_name in runs:
        directory = PurePosixPath(run_name)
        for ancestor in directory, *directory.parents:
            if ancestor in trials:
                rows[run_name] = trials[ancestor]
                break
    # Polars cannot infer a string type from an empty object array.
    columns = {"run": np.array(list(rows), object if rows else "U1")}
    for name in sorted({name for hparams in rows.values() for name in hparams}):
        values = [hparams.get(name) for hparams in rows.values()]
        columns["hparams/run" if name == "run" else name] = _make_column(values)
    return columns


def _find_pytorch_trials(
    hparams_by_directory: dict[PurePosixPath, _HParams],
    tags_by_directory: dict[PurePosixPath, set[str]],
) -> dict[PurePosixPath, _HParams]:
    """Return the runs whose writer called `add_hparams` with exactly one set of values."""
    children_by_parent = defaultdict(list)
    for directory in hparams_by_directory:
        children_by_parent[directory.parent].append(directory)
    return {
        parent: hparams_by_directory[children[0]]
        for parent, children in children_by_parent.items()
        # A parent with an experiment is the root of a sweep, not a trial.
        if (parent_tags := tags_by_directory.get(parent))
        and _EXPERIMENT_TAG not in parent_tags
        # `add_hparams` writes the experiment into the same run as the session; Keras does not.
        and all(_EXPERIMENT_TAG in tags_by_directory[child] for child in children)
        and all(
            hparams_by_directory[child] == hparams_by_directory[children[0]]
            for child in children[1:]
        )
    }


def _make_column(values: list[Any]) -> NDArray[Any]:
    if all(isinstance(value, bool) for value in values):
        return np.array(values, bool)
    if all(isinstance(value, bool | float | None) for value in values):
        return np.array(values, np.float64)  # None becomes NaN.
    strings = [value if isinstance(value, str | None) else json.dumps(value) for value in values]
    return np.array(strings, object)
