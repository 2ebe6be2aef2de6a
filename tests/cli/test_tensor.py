"""--tensor prints one tensor's values."""

import shutil

import ml_dtypes
import numpy as np
import pytest

from tests.cli.support import (
    CHECKPOINTS,
    LOGS,
    MODELS,
    get_document,
    get_error,
    get_output,
    save_named_variables,
)
from tfcore.checkpoint import load_checkpoint, save_checkpoint
from tfcore.saved_model import read_graph


def test_tensor_prints_exact_values():
    save_checkpoint("m", {"kernel": np.array([[0.1, 1 / 3], [-2, 4]], np.float32)})
    assert get_output("m", "--tensor", "kernel:0").splitlines() == [
        "kernel:0: float32[2, 2]",
        "[[ 0.1         0.33333334]",
        " [-2.          4.        ]]",
    ]


def test_tensor_prints_all_values_if_redirected():
    save_checkpoint("m", {"ids": np.arange(5000)})
    values = get_output("m", "--tensor", "ids").partition("\n")[2].strip("[]\n").split()
    assert list(map(int, values)) == list(range(5000))


@pytest.mark.parametrize(
    ("array", "dtype", "values"),
    [
        (np.array([0.1, np.inf], np.float32), "float32", [0.1, "Infinity"]),
        (np.array(2**62 + 1), "int64", 2**62 + 1),
        (np.array([[1.5]], ml_dtypes.bfloat16), "bfloat16", [[1.5]]),
        (np.array([b"a", b"\xff"], object), "string", ["a", {"base64": "/w=="}]),
    ],
)
def test_tensor_json_has_dtype_shape_and_values(array, dtype, values):
    save_checkpoint("m", {"x": array})
    document = get_document("m", "--tensor", "x")
    assert (document["dtype"], document["shape"], document["values"]) == (
        dtype,
        list(array.shape),
        values,
    )


def test_tensor_prints_every_dtype():
    for path in CHECKPOINTS / "dtypes", CHECKPOINTS / "variants":
        for key in load_checkpoint(path):
            assert get_output(path, "--tensor", key).startswith(f"{key}: ")
            assert get_document(path, "--tensor", key)["ok"]


@pytest.mark.parametrize(
    "label", ["dense/kernel", "dense/kernel:0", "b", "b/.ATTRIBUTES/VARIABLE_VALUE"]
)
def test_tensor_accepts_variable_name_path_or_key(label):
    save_named_variables("m", a="dense/bias", b="dense/kernel")
    assert get_document("m", "--tensor", label)["values"] == 1


def test_tensor_rejects_duplicate_variable_name():
    save_named_variables("m", a="x", b="x")
    assert get_error("m", "--tensor", "x").endswith("pass one of their paths: a, b")


def test_tensor_suggests_nearest_names():
    save_checkpoint("m", {"dense/kernel": 1.0, "step": 2})
    assert get_error("m", "--tensor", "dense/kernal").endswith("did you mean 'dense/kernel'?")


def test_tensor_suggests_key_of_nearest_variable_name():
    save_named_variables("m", a="dense/kernel")
    assert "did you mean 'a/.ATTRIBUTES/VARIABLE_VALUE'?" in get_error(
        "m", "--tensor", "dense/kernal"
    )


def test_tensor_reads_constant_of_frozen_graph():
    _, name, tensor = next(read_graph(MODELS / "frozen.pb").constants())
    assert get_document(MODELS / "frozen.pb", "--tensor", name)["values"] == tensor.tolist()
    assert f"did you mean {name!r}?" in get_error(MODELS / "frozen.pb", "--tensor", f"{name}_")


def test_tensor_requires_exactly_one_checkpoint():
    assert "found 0" in get_error(LOGS, "--tensor", "x")
    shutil.copytree(LOGS / "v2", "job")
    for step in 1, 2:
        save_checkpoint(f"job/ckpt-{step}", {"step": step})
    assert get_document("job", "--tensor", "step")["values"] == 2
    assert "found 2" in get_error("job/ckpt-1", "job/ckpt-2", "--tensor", "step")
