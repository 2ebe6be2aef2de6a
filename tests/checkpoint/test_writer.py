"""The inputs, memory use and argument errors of `save_checkpoint`."""

import os
import signal
import threading
from collections.abc import Mapping

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.checkpoint.cases import DATA_SUFFIX, GRAPH_KEY, VALUE_SUFFIX
from tests.checkpoint.support import assert_arrays_equal, encode_tensor_data, read_files
from tests.leaks import assert_no_leak, measure_peak_memory
from tfcore import (
    DataType,
    InvalidArgumentError,
    ResourceHandle,
    StringList,
    Tensor,
    parse_tensor,
    serialize_tensor,
)
from tfcore._codec.tensor import RelocatableArray, borrow_values
from tfcore.checkpoint import load_checkpoint, load_variable, save_checkpoint

MATRIX = np.arange(600_000, dtype=np.float32).reshape(3, 200_000)
WORDS = ["é", "", "x" * 300] * 100
VALUES = {
    "nested lists": [[1, 2], [3, 4]],
    "a bool": True,
    "text": "é",
    "a range": range(5),
    "transposed": MATRIX.T,
    "reversed": MATRIX[:, ::-1],
    "big-endian": MATRIX.astype(">f4"),
    "broadcast": np.broadcast_to(np.int16(3), (700, 800)),
    "a list of text": WORDS,
    "fixed-width text": np.array(WORDS).reshape(100, 3).T,
    "NumPy's strings": np.array(WORDS, "T"),
    "Arrow's strings": pa.array(WORDS),
    "Arrow's chunks": pa.chunked_array([WORDS, [], ["a"], WORDS[1:], WORDS[:128], ["b"]]),
    "Arrow's views": pa.chunked_array([WORDS, WORDS[1:]], pa.string_view()),
    "Arrow's dictionaries": pa.chunked_array([WORDS, WORDS[1:]]).dictionary_encode(),
    "a Series of text": pd.Series(WORDS),
    "a StringList": StringList(WORDS)[5:],
    "parsed strings": parse_tensor(serialize_tensor(WORDS)),
    "long strings": [bytes([n]) * 700_000 for n in range(9)],
    "a very long string": [b"a", MATRIX.tobytes() * 4, b"b"],
    "very long text": ["é" * 2_200_000, "a" * 4_200_000],
    "a very long field": parse_tensor(
        serialize_tensor([b"a", MATRIX.tobytes() * 2], layout="fields")
    ),
    "a Series": pd.Series([1.5, 2.5]),
}


@pytest.mark.parametrize("case_name", VALUES)
def test_save_checkpoint_accepts_every_tensor_input(tmp_path, case_name):
    save_checkpoint(tmp_path / "model", {"before": np.int8(1), "value": VALUES[case_name]})
    expected = Tensor(VALUES[case_name])
    assert (tmp_path / f"model{DATA_SUFFIX}").read_bytes() == b"\x01" + encode_tensor_data(
        expected.numpy()
    )[0]
    assert load_checkpoint(tmp_path)["value"] == expected


@pytest.mark.parametrize(
    "layout", [MATRIX, MATRIX.T, MATRIX[1:, 5::2], MATRIX[:0], MATRIX[1, 2, ...]]
)
def test_save_checkpoint_accepts_relocatable_storage(tmp_path, layout):
    storage, offset = MATRIX + 1, layout.ctypes.data - MATRIX.ctypes.data
    array = RelocatableArray(layout, offset, lambda: storage.ctypes.data, lambda: storage.nbytes)
    save_checkpoint(tmp_path / "model", {"a": borrow_values(DataType.FLOAT, array.shape, array)})
    assert load_checkpoint(tmp_path)["a"] == Tensor(layout + 1)


def test_save_checkpoint_creates_directories_for_empty_mapping(tmp_path):
    save_checkpoint(tmp_path / "a" / "b" / "model", {})
    assert load_checkpoint(tmp_path / "a" / "b").to_numpy() == {}


def test_save_checkpoint_writes_url(tmp_path):
    tensors = {"wide": MATRIX, "words": WORDS}
    save_checkpoint(tmp_path / "model", tensors)
    filesystem = fsspec.filesystem("memory")
    try:
        for values in {"old": 1}, tensors:
            save_checkpoint("memory://saved/model", values)
        actual = filesystem.cat(filesystem.find("/saved"))
        assert {os.path.basename(path): data for path, data in actual.items()} == read_files(
            tmp_path
        )
    finally:
        filesystem.rm("/saved", recursive=True)


def test_save_checkpoint_derives_graph_only_for_variable_keys(tmp_path):
    def save_and_get_graph(tensors, **options):
        save_checkpoint(tmp_path / "model", tensors, **options)
        return load_checkpoint(tmp_path).get(GRAPH_KEY)

    assert save_and_get_graph({"a" + VALUE_SUFFIX: 1, "b": 2}) is not None
    assert [variable.path for variable in load_checkpoint(tmp_path).variables] == ["a"]
    assert save_and_get_graph({"a" + VALUE_SUFFIX: 1}, object_graph=False) is None
    assert save_and_get_graph({"a": 1}) is None
    assert save_and_get_graph({"a" + VALUE_SUFFIX: 1, GRAPH_KEY: b"mine"}) == Tensor(b"mine")


class LazyTensors(Mapping):
    """Computes each value on access."""

    def __init__(self, count, make_value):
        self.count, self.make_value = count, make_value

    def __getitem__(self, name):
        return self.make_value(int(name))

    def __iter__(self):
        return map(str, range(self.count))

    def __len__(self):
        return self.count


STREAMED = {
    "numbers": lambda: {"a": np.ones(20_000_000, np.uint8)},
    "strided": lambda: {"a": np.broadcast_to(np.arange(2500), (1000, 2500))},
    "strings": lambda: {"a": [bytes(200_000)] * 150, "b": [b"a word"] * 500_000},
    "one string": lambda: {"a": bytes(40_000_000)},
    "made on demand": lambda: LazyTensors(5, lambda _: np.ones(5_000_000, np.uint8)),
}


@pytest.mark.parametrize("case_name", STREAMED)
def test_save_checkpoint_uses_bounded_memory(tmp_path, case_name):
    tensors = STREAMED[case_name]()
    assert measure_peak_memory(lambda: save_checkpoint(tmp_path / "model", tensors)) < 8_000_000
    assert os.path.getsize(tmp_path / f"model{DATA_SUFFIX}") >= 20_000_000


@pytest.fixture
def old_files(tmp_path):
    """The files of an earlier checkpoint named `model`."""
    save_checkpoint(tmp_path / "model", {"0": MATRIX})
    return read_files(tmp_path)


def test_save_checkpoint_overwrites_its_source(tmp_path, old_files):
    save_checkpoint(tmp_path / "model", load_checkpoint(tmp_path))
    assert read_files(tmp_path) == old_files


def interrupt_after_first(index):
    if index:
        signal.raise_signal(signal.SIGINT)
    return MATRIX + 1


FAILURES = {
    "tensor '': the name is empty": (InvalidArgumentError, {"a": MATRIX, "": 1}),
    "tensor 'a': duplicate tensor name": (InvalidArgumentError, {"a": 1, b"a": 2}),
    "lone surrogate": (InvalidArgumentError, {"\ud800": 1}),
    "must be valid UTF-8": (InvalidArgumentError, {"\udcff" + VALUE_SUFFIX: 1}),
    "name must be a str, got 1": (TypeError, {1: 1}),
    "tensors must be a mapping": (TypeError, [("a", 1)]),
    "tensor 'h': a checkpoint cannot hold": (InvalidArgumentError, {"h": [ResourceHandle()]}),
    "tensor 'ragged'": (InvalidArgumentError, {"a": MATRIX, "ragged": [[1], [2, 3]]}),
    "tensor 'nested'": (TypeError, {"nested": {"a": 1}}),
    "tensor 'null'": (InvalidArgumentError, {"null": ["a", None]}),
    None: (KeyboardInterrupt, LazyTensors(2, interrupt_after_first)),
}


@pytest.mark.parametrize("message", FAILURES)
@pytest.mark.parametrize("name", ["model", "new"])
def test_save_checkpoint_failure_leaves_files_unchanged(tmp_path, old_files, name, message):
    error, tensors = FAILURES[message]
    with pytest.raises(error, match=message):
        save_checkpoint(tmp_path / name, tensors)
    assert read_files(tmp_path) == old_files


def test_save_checkpoint_works_in_another_thread(tmp_path):
    thread = threading.Thread(target=save_checkpoint, args=(tmp_path / "model", {"a": 1}))
    thread.start()
    thread.join()
    assert load_variable(tmp_path, "a") == 1


def test_save_checkpoint_does_not_leak(tmp_path):
    tensors = {"a": MATRIX[:, :9], "b": WORDS[:3], "bad": ["a", None]}
    assert_no_leak(
        lambda: save_checkpoint(tmp_path / "model", tensors, fsync=False),
        raises=InvalidArgumentError,
        watch=[MATRIX, *tensors.values()],
    )


@pytest.mark.large
def test_save_checkpoint_writes_tensors_over_2_gib(tmp_path):
    row = np.arange(1001, dtype=np.int64)
    numbers = np.broadcast_to(row, (2**31 // row.nbytes + 1, len(row)))
    strings = [bytes([n % 256]) * 2**20 for n in range(3)] * 700
    tensors = {"numbers": numbers, "strings": strings, "after": 7}
    try:
        assert (
            measure_peak_memory(lambda: save_checkpoint(tmp_path / "model", tensors)) < 32_000_000
        )
        ckpt = load_checkpoint(tmp_path)
        assert min(ckpt.info("numbers").nbytes, ckpt.info("strings").nbytes) > 2**31
        assert ckpt.get_tensor("after") == 7
        assert np.array_equal(ckpt["numbers"], numbers)
        assert ckpt["strings"].strings == strings
    finally:
        (tmp_path / f"model{DATA_SUFFIX}").unlink(missing_ok=True)


class DeviceTensor:
    """Has the part of a PyTorch CUDA tensor's interface that `save_checkpoint` uses."""

    def __init__(self, fill_value):
        self._fill_value = fill_value

    def __array__(self, dtype=None, copy=None):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")

    def cpu(self):
        return np.full(10_000_000, self._fill_value, np.uint8)


def test_save_checkpoint_copies_device_tensors_to_host_one_at_a_time(tmp_path):
    tensors = {str(index): DeviceTensor(index) for index in range(4)}
    peak = measure_peak_memory(lambda: save_checkpoint(tmp_path / "model", tensors, fsync=False))
    assert peak < 15_000_000
    assert_arrays_equal(load_variable(tmp_path, "3"), tensors["3"].cpu())
