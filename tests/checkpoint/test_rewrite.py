"""The rules of `rewrite_checkpoint`. tests/interop checks that TensorFlow restores the results."""

import numpy as np
import pytest

from tests.checkpoint.cases import GOLDEN_DIRECTORY, GRAPH_KEY, VALUE_SUFFIX
from tests.checkpoint.support import make_keras_tensors, make_object_tensors, read_files
from tests.leaks import measure_peak_memory
from tfcore import DataType, protos
from tfcore.checkpoint import load_checkpoint, rewrite_checkpoint, save_checkpoint

SLOT = "/.OPTIMIZER_SLOT/"
MODULE_TENSORS = make_object_tensors(
    [
        {"net": 1, "opt": 2, "step": 3},
        {"w": 4, "b": 5, "tied": 4},
        {"beta": 6},
        ("step", "step"),
        ("net/w", "w"),
        ("net/b", "b"),
        ("opt/beta", "beta"),
        (f"net/w{SLOT}opt/m", "w/Adam"),
        (f"net/b{SLOT}opt/m", "b/Adam"),
    ],
    slots=[(2, 4, "m", 7), (2, 5, "m", 8)],
)
V1_TENSORS = {"dense/w": 1, "dense/w/Adam": 2, "dense_1/w": 3, "step[0]": 4}


@pytest.fixture
def rewrite(tmp_path):
    def rewrite(source, **options):
        if isinstance(source, dict):
            save_checkpoint(tmp_path / "old", source, fsync=False)
            source = tmp_path / "old"
        rewrite_checkpoint(source, tmp_path / "new", fsync=False, **options)
        return load_checkpoint(tmp_path / "new")

    return rewrite


def get_values(ckpt):
    """Return each single-element tensor's value, by key without the variable suffix."""
    ckpt._check_object_graph()
    arrays = ckpt.to_numpy(name for name in ckpt if name != GRAPH_KEY)
    return {key.removesuffix(VALUE_SUFFIX): array.item() for key, array in arrays.items()}


def get_nodes(ckpt):
    return protos.TrackableObjectGraph.FromString(ckpt.get_tensor(GRAPH_KEY)).nodes


def get_children(nodes, node_id=0):
    return {child.local_name: child.node_id for child in nodes[node_id].children}


@pytest.mark.parametrize("name", ["dtypes", "variants", "shards", "objects", "v1", "v1_shards"])
@pytest.mark.parametrize("transform", [None, lambda key, array: array.copy()])
def test_rewrite_checkpoint_preserves_tensors(rewrite, name, transform):
    source = load_checkpoint(GOLDEN_DIRECTORY / name)
    assert rewrite(source, transform=transform) == source


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"drop": ["opt"]}, {"step": 3, "net/w": 4, "net/b": 5}),
        ({"drop": "net"}, {"step": 3, "opt/beta": 6}),
        ({"drop": ["net/tied", "step"]}, {"net/b": 5, "opt/beta": 6, f"net/b{SLOT}opt/m": 8}),
        (
            {"drop": [f"net/b{SLOT}opt/m", "opt/beta", "step" + VALUE_SUFFIX]},
            {"net/w": 4, "net/b": 5, f"net/w{SLOT}opt/m": 7},
        ),
        (
            {"rename": {"net": "a.b/model", "opt": "adam"}, "drop": ["net/b", "step"]},
            {"a..b/model/w": 4, "adam/beta": 6, f"a..b/model/w{SLOT}adam/m": 7},
        ),
        (
            {"rename": {"net/w": "net/kernel", "net/b": "step", "step": "net/b"}, "drop": ["opt"]},
            {"net/kernel": 4, "step": 5, "net/b": 3},
        ),
        (
            {"rename": {"net/w": "model/deep/w", "net": "model"}, "drop": ["opt", "step"]},
            {"model/tied": 4, "model/b": 5},
        ),
        ({"rename": {"net/b": "net"}, "drop": ["net", "opt"]}, {"net": 5, "step": 3}),
        ({"rename": {"net": ""}, "drop": ["opt"]}, {"w": 4, "b": 5, "step": 3}),
        ({"rename": {"": "all"}, "drop": ["opt", "net"]}, {"all/step": 3}),
    ],
)
def test_rewrite_checkpoint_edits_object_graph(rewrite, options, expected):
    assert get_values(rewrite(MODULE_TENSORS, **options)) == expected


def test_rename_preserves_aliases_names_and_slots(rewrite):
    ckpt = rewrite(MODULE_TENSORS, rename={"net": "model"})
    nodes = get_nodes(ckpt)
    model = get_children(nodes, get_children(nodes)["model"])
    assert model["tied"] == model["w"]
    slots = nodes[get_children(nodes)["opt"]].slot_variables
    assert [slot.original_variable_node_id for slot in slots] == [model["w"], model["b"]]
    assert list(ckpt.get_weights()) == ["step", "w", "b"]


def test_drop_optimizer_moves_keras_weights_to_layer_path(rewrite):
    ckpt = rewrite(make_keras_tensors(), drop=["model/optimizer"])
    assert get_values(ckpt) == {"model/_functional/_operations/1/_kernel": 9, "save_counter": 2}


def test_rename_moves_hash_table_and_escaped_names(rewrite):
    rules = {"table": "vocabulary", "named/a.b/c": "named/x..y.Sz" + VALUE_SUFFIX}
    ckpt = rewrite(GOLDEN_DIRECTORY / "objects", rename=rules, drop=["layer", "stack/0"])
    assert get_values(ckpt) == {
        "named/x..y.Sz": 6,
        "vocabulary/.ATTRIBUTES/table-keys": b"word",
        "vocabulary/.ATTRIBUTES/table-values": 1,
    }


def test_rules_apply_to_names_of_tensors_outside_graph(rewrite):
    tensors = {"w" + VALUE_SUFFIX: 1, "epoch": 2, "seed": 3, "other": 4}
    ckpt = rewrite(tensors, rename={"epoch": "step"}, drop=["se*"])
    assert get_values(ckpt) == {"w": 1, "step": 2, "other": 4}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"drop": ["*/Adam", "step[0]"]}, {"dense/w": 1, "dense_1/w": 3}),
        ({"drop": ["dense", "step*"]}, {"dense_1/w": 3}),
        ({"drop": ["dense_?", "dense/w/"]}, {"step[0]": 4}),
        (
            {"rename": {"dense": "fc", "dense/w/Adam": "m", "dense_1": ""}},
            {"fc/w": 1, "m": 2, "w": 3, "step[0]": 4},
        ),
        ({"rename": {"": "bert"}, "drop": ["dense*"]}, {"bert/step[0]": 4}),
    ],
)
def test_rewrite_checkpoint_edits_names_without_graph(rewrite, options, expected):
    ckpt = rewrite(V1_TENSORS, **options)
    assert (get_values(ckpt), GRAPH_KEY in ckpt) == (expected, False)


def test_rewrite_checkpoint_derives_or_omits_graph(rewrite):
    ckpt = rewrite(V1_TENSORS, rename={"dense_1/w": "net/w" + VALUE_SUFFIX})
    assert [variable.path for variable in ckpt.variables] == ["net/w"]
    assert GRAPH_KEY not in rewrite(MODULE_TENSORS, object_graph=False)


def test_transform_receives_source_keys_and_writable_arrays(rewrite):
    keys = []

    def transform(key, array):
        keys.append(key.removesuffix(VALUE_SUFFIX))
        array *= 2
        return array.astype(np.float16)

    ckpt = rewrite(MODULE_TENSORS, rename={"net": "model"}, drop=["opt"], transform=transform)
    assert keys == ["net/b", "net/w", "step"]
    assert get_values(ckpt) == {"model/w": 8, "model/b": 10, "step": 6}
    assert ckpt.info("model/w" + VALUE_SUFFIX).dtype is DataType.HALF


@pytest.mark.parametrize(
    ("tensors", "options", "error", "message"),
    [
        (MODULE_TENSORS, {"drop": ["nett"]}, ValueError, "'nett' matches nothing.*mean 'net'"),
        (MODULE_TENSORS, {"drop": ["w"]}, ValueError, "'w' matches nothing.*mean 'net/w'"),
        (MODULE_TENSORS, {"drop": ["net/*"]}, ValueError, "globs are supported only"),
        (MODULE_TENSORS, {"drop": [GRAPH_KEY]}, ValueError, "matches nothing"),
        (MODULE_TENSORS, {"drop": [""]}, ValueError, "must not contain the root"),
        (MODULE_TENSORS, {"rename": {"ne": "a"}}, ValueError, "rename rule 'ne' matches nothing"),
        (MODULE_TENSORS, {"rename": {"net": "opt"}}, ValueError, "already has an attribute 'opt'"),
        (MODULE_TENSORS, {"rename": {"net": "a", "opt": "a"}}, ValueError, "already has"),
        (MODULE_TENSORS, {"rename": {"net/w": "a"}, "drop": ["net/tied"]}, ValueError, "removes"),
        (V1_TENSORS, {"rename": {"dens": "a"}}, ValueError, "matches nothing.*mean 'dense'"),
        (V1_TENSORS, {"drop": ["*/Momentum"]}, ValueError, "drop rule .* matches nothing"),
        (V1_TENSORS, {"rename": {"dense_1": "dense"}}, ValueError, "both .* to 'dense/w'"),
        (V1_TENSORS, {"rename": [("a", "b")]}, TypeError, "rename must be a mapping"),
        (V1_TENSORS, {"drop": [1]}, TypeError, "each path in drop must be a str, got 1"),
        (V1_TENSORS, {"transform": 1}, TypeError, "transform must be callable"),
        (V1_TENSORS, {"transform": lambda key, array: None}, TypeError, "'dense/w', got None"),
        (V1_TENSORS, {"transform": lambda key, array: 1 / 0}, ZeroDivisionError, "by zero"),
    ],
)
def test_rewrite_checkpoint_failure_changes_nothing(tmp_path, tensors, options, error, message):
    save_checkpoint(tmp_path / "model", tensors, fsync=False)
    old_files = read_files(tmp_path)
    with pytest.raises(error, match=message):
        rewrite_checkpoint(tmp_path / "model", tmp_path / "model", **options)
    assert read_files(tmp_path) == old_files


def test_rewrite_checkpoint_overwrites_source_and_updates_state(tmp_path):
    save_checkpoint(tmp_path / "ckpt-1", MODULE_TENSORS)
    rewrite_checkpoint(tmp_path, tmp_path / "ckpt-1", drop=["opt"])
    rewrite_checkpoint(tmp_path, tmp_path / "ckpt-2", drop=["net"])
    assert get_values(load_checkpoint(tmp_path)) == {"step": 3}


@pytest.mark.parametrize(("transform", "tensor_count"), [(None, 1), (lambda key, a: a + 1, 2)])
def test_rewrite_checkpoint_retains_one_tensor(tmp_path, transform, tensor_count):
    array = np.ones(10_000_000, np.uint8)
    save_checkpoint(tmp_path / "old", dict.fromkeys("abcd", array), fsync=False)

    def rewrite():
        rewrite_checkpoint(tmp_path / "old", tmp_path / "new", transform=transform, fsync=False)

    assert measure_peak_memory(rewrite) < (tensor_count + 0.5) * array.nbytes
