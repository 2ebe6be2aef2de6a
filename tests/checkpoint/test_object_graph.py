"""Validation of the object graph on saving, `Variable.path` and `get_weights`."""

import numpy as np
import pytest

from tests.checkpoint.cases import GOLDEN_DIRECTORY, GRAPH_KEY, VALUE_SUFFIX
from tests.checkpoint.support import BundleBuilder, make_keras_tensors, make_object_tensors
from tfcore import DecodeError, InvalidArgumentError, NotFoundError
from tfcore.checkpoint import load_checkpoint, save_checkpoint

KERNEL_KEY = "layer/kernel" + VALUE_SUFFIX


@pytest.fixture
def tensors():
    return load_checkpoint(GOLDEN_DIRECTORY / "objects").to_numpy()


@pytest.fixture
def save_and_load(tmp_path):
    def save_and_load(tensors, **options):
        save_checkpoint(tmp_path / "model", tensors, fsync=False, **options)
        return load_checkpoint(tmp_path / "model")

    return save_and_load


def get_weight_values(ckpt, **options):
    return {label: array.tolist() for label, array in ckpt.get_weights(**options).items()}


@pytest.mark.parametrize("new_key", [None, "dense/kernel" + VALUE_SUFFIX])
@pytest.mark.parametrize("object_graph", [True, False])
def test_save_checkpoint_rejects_graph_with_absent_key(tmp_path, tensors, new_key, object_graph):
    kernel = tensors.pop(KERNEL_KEY)
    if new_key:
        tensors[new_key] = kernel
    with pytest.raises(InvalidArgumentError, match=rf"'{KERNEL_KEY}'; use rewrite_checkpoint"):
        save_checkpoint(tmp_path / "ckpt-1", tensors, object_graph=object_graph)
    assert not list(tmp_path.iterdir())


def test_save_checkpoint_stores_consistent_graph_unchanged(save_and_load, tensors):
    assert any(name.endswith("table-keys") for name in tensors)  # Referenced by a prefix.
    assert save_and_load(tensors | {"step": 7}).get_tensor(GRAPH_KEY) == tensors[GRAPH_KEY]


def test_save_checkpoint_adds_new_variable_to_graph(save_and_load, tensors):
    old_variables = save_and_load(tensors).variables
    tensors["layer/bias" + VALUE_SUFFIX] = np.float32([1])
    *variables, new_variable = save_and_load(tensors).variables
    assert (variables, new_variable.path) == (old_variables, "layer/bias")
    assert save_and_load(tensors, object_graph=False).variables == old_variables


def test_save_checkpoint_rejects_second_key_for_one_variable(save_and_load):
    alias = "model/_functional/_operations/1/_kernel" + VALUE_SUFFIX
    with pytest.raises(InvalidArgumentError, match="stores that object under the key 'model/opt"):
        save_and_load(make_keras_tensors() | {alias: 1.0})


@pytest.mark.parametrize(
    "paths",
    [
        ["optimizer/_trainable_variables/0"],
        ["model/optimizer/_trainable_variables/12"],
        ["adam/_trainable_variables/0", "adam/_iterations"],
    ],
)
def test_save_checkpoint_rejects_deriving_graph_through_optimizer(save_and_load, paths):
    tensors = {path + VALUE_SUFFIX: 1.0 for path in paths}
    with pytest.raises(InvalidArgumentError, match=rf"'{paths[0]}.*rewrite_checkpoint"):
        save_and_load(tensors)
    assert sorted(save_and_load(tensors, object_graph=False)) == sorted(tensors)


def test_save_checkpoint_derives_graph_for_module_with_variable_list(save_and_load):
    ckpt = save_and_load({"policy/_trainable_variables/0" + VALUE_SUFFIX: 1.0})
    assert list(ckpt.get_weights(by="path")) == ["policy/_trainable_variables/0"]


def test_variable_path_avoids_optimizer(save_and_load):
    ckpt = save_and_load(make_keras_tensors())
    assert {variable.name: variable.path for variable in ckpt.variables} == {
        "save_counter": "save_counter",
        "adam/iteration": "model/optimizer/_iterations",
        "sequential/dense/kernel": "model/_functional/_operations/1/_kernel",
    }
    assert get_weight_values(ckpt) == {"sequential/dense/kernel": [9]}
    assert get_weight_values(ckpt, by="path") == {"model/_functional/_operations/1/_kernel": [9]}


def test_get_weights_omits_slots_and_tables():
    ckpt = load_checkpoint(GOLDEN_DIRECTORY / "objects")
    assert get_weight_values(ckpt) == {"dense/kernel": [[1, 2], [3, 4]], "odd": 6, "first": 5}
    assert set(ckpt.get_weights(by="path")) == {"layer/kernel", "named/a.b/c", "stack/0"}


def test_get_weights_omits_metrics_and_seeds(save_and_load):
    nodes = [
        {"metrics": 1, "tracker": 2, "normalization": 3, "variables": 4, "iterations": 5},
        {"0": 6},
        {"total": 7, "count": 8},
        {"mean": 9, "count": 10},
        {"0": 7, "1": 11},
        ("iterations", "iterations"),
        {"accumulator": 12},
        ("tracker/total", "total"),
        ("tracker/count", "count"),
        ("normalization/mean", "normalization/mean"),
        ("normalization/count", "normalization/count"),
        ("variables/1", "seed_generator/seed_generator_state"),
        ("metrics/0/accumulator", "accumulator"),
    ]
    ckpt = save_and_load(make_object_tensors(nodes))
    assert list(ckpt.get_weights()) == ["iterations", "normalization/mean", "normalization/count"]


def test_get_weights_returns_every_tensor_without_graph(save_and_load):
    ckpt = save_and_load({"w": [1], "w/Adam": [2]})
    assert (
        get_weight_values(ckpt) == get_weight_values(ckpt, by="path") == {"w": [1], "w/Adam": [2]}
    )
    with pytest.raises(InvalidArgumentError, match="by must be 'name' or 'path', got 'key'"):
        ckpt.get_weights(by="key")


@pytest.mark.parametrize(("name", "reason"), [("Variable", "duplicate name"), ("", "empty name")])
def test_get_weights_rejects_ambiguous_name(save_and_load, name, reason):
    ckpt = save_and_load(make_object_tensors([{"a": 1, "b": 2}, ("a", name), ("b", name)]))
    with pytest.raises(InvalidArgumentError, match=rf'{reason}.*by="path"'):
        ckpt.get_weights()
    assert get_weight_values(ckpt, by="path") == {"a": [1], "b": [2]}


@pytest.mark.parametrize(
    "name", ["sequential/dense/kernel:0", "sequential/dense/kernal", "model/_functional/_kernel"]
)
def test_unknown_name_suggests_key_of_nearest_variable(save_and_load, name):
    ckpt = save_and_load(make_keras_tensors())
    with (
        pytest.raises(NotFoundError, match="did you mean 'model/optimizer/_trainable_variables/0"),
        ckpt,
    ):
        ckpt[name]


def test_unknown_name_suggests_nearest_tensors(save_and_load):
    ckpt = save_and_load({f"layer_{index}/kernel": 1 for index in range(200)})
    with pytest.raises(KeyError, match=r"'layer_117/kernal'; did you mean 'layer_117/kernel'"):
        ckpt["layer_117/kernal"]
    with pytest.raises(KeyError, match=r"has no tensor 'xyz'$"):
        ckpt["xyz"]


def test_check_object_graph_reports_absent_key(tmp_path):
    load_checkpoint(GOLDEN_DIRECTORY / "objects")._check_object_graph()
    graph = np.array(make_keras_tensors()[GRAPH_KEY], object)
    ckpt = load_checkpoint(BundleBuilder().add(GRAPH_KEY.encode(), graph, "string").save(tmp_path))
    with pytest.raises(DecodeError, match=r"model\.index: .* have no tensor.*'save_counter/"):
        ckpt._check_object_graph()


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([{"a": 1}], r"node 0: expected node ids in \[0, 1\), got 1"),
        ([{"a": -1}], r"node 0: expected node ids in \[0, 1\), got -1"),
        ([{"a" * 999: index + 1} for index in range(999)] + [{}], "mean path length"),
    ],
)
def test_get_weights_rejects_invalid_graph(save_and_load, nodes, message):
    with pytest.raises(DecodeError, match=rf"tensor '{GRAPH_KEY}': .*{message}"):
        save_and_load(make_object_tensors(nodes)).get_weights()
