"""Reads the checkpoints that TensorFlow wrote, and writes the same bytes."""

import hashlib
import json

import numpy as np
import pytest

from tests.checkpoint import cases
from tests.checkpoint.cases import GOLDEN_DIRECTORY, GRAPH_KEY, VALUE_SUFFIX
from tests.checkpoint.support import assert_arrays_equal, read_files
from tfcore import DataType, Tensor, as_dtype, protos
from tfcore.checkpoint import (
    TensorInfo,
    Variable,
    latest_checkpoint,
    list_variables,
    load_checkpoint,
    save_checkpoint,
)


@pytest.mark.parametrize(("name", "dtypes"), [("dtypes", cases.DTYPES), ("v1", cases.V1_DTYPES)])
def test_read_methods_return_every_dtype(name, dtypes):
    expected = cases.make_all_dtype_cases(dtypes)
    with load_checkpoint(GOLDEN_DIRECTORY / name) as ckpt:
        assert list(ckpt) == sorted(expected)
        assert_arrays_equal(ckpt.to_numpy(), {name: array for name, (_, array) in expected.items()})
        for name, (dtype, array) in expected.items():
            assert ckpt[name] == Tensor(array, dtype)
            assert ckpt.info(name)[:2] == (as_dtype(dtype), array.shape)
            assert type(ckpt.get_tensor(name)) is type(array[()])
            assert_arrays_equal(np.asarray(ckpt.get_tensor(name), array.dtype), array)


def test_golden_cases_cover_every_storable_dtype():
    unstorable_dtypes = {DataType.INVALID, DataType.RESOURCE, DataType.VARIANT}
    assert (
        set(map(as_dtype, cases.DTYPES))
        == {d for d in DataType if not d.is_ref} - unstorable_dtypes
    )


@pytest.mark.parametrize("name", ["shards", "v1_shards"])
def test_load_checkpoint_joins_slices_across_shards(name):
    expected = {name: cases.make_array(*row[:2]) for name, row in cases.PARTITIONED.items()}
    expected |= {"first": np.array(1, np.int32), "second": np.array(2, np.int32)}
    ckpt = load_checkpoint(GOLDEN_DIRECTORY / name)
    assert list_variables(GOLDEN_DIRECTORY / name) == sorted(
        (n, list(a.shape)) for n, a in expected.items()
    )
    assert_arrays_equal(ckpt.to_numpy(), expected)
    assert_arrays_equal({name: ckpt[name].numpy() for name in ckpt}, expected)
    assert ckpt.info("rows") == TensorInfo(DataType.FLOAT, (5, 3), 60)


def test_load_checkpoint_reads_variants():
    ckpt = load_checkpoint(GOLDEN_DIRECTORY / "variants")
    assert ckpt.get_tensor("list").value() == [Tensor([1, 2]), Tensor([3, 4])]
    rows = ckpt.to_numpy()["rows"]
    assert [row.type_name for row in rows] == ["RaggedTensorVariant"] * 2
    assert [row.tensors for row in rows] == [(Tensor([0.5, 1.5]),), (Tensor([2.5]),)]
    assert ckpt["rows"] == Tensor(rows)


def test_variables_lists_object_graph():
    assert latest_checkpoint(GOLDEN_DIRECTORY / "objects") == str(
        GOLDEN_DIRECTORY / "objects" / "ckpt-1"
    )
    ckpt = load_checkpoint(GOLDEN_DIRECTORY / "objects")
    slot = "layer/kernel/.OPTIMIZER_SLOT/optimizer/momentum"
    assert sorted(ckpt.variables) == [
        Variable("layer/kernel" + VALUE_SUFFIX, "layer/kernel", "dense/kernel"),
        Variable(slot + VALUE_SUFFIX, slot, "dense/kernel/Momentum"),
        Variable("named/a..b.Sc" + VALUE_SUFFIX, "named/a.b/c", "odd"),
        Variable("stack/0" + VALUE_SUFFIX, "stack/0", "first"),
    ]
    assert ckpt.get_tensor("named/a..b.Sc" + VALUE_SUFFIX) == 6
    assert load_checkpoint(GOLDEN_DIRECTORY / "dtypes").variables == []


def describe_node(graph, node=0):
    """Return the structure below a node of a serialized graph, without node ids."""
    nodes = protos.TrackableObjectGraph.FromString(graph).nodes
    return (
        {child.local_name: describe_node(graph, child.node_id) for child in nodes[node].children},
        {attribute.name: attribute.checkpoint_key for attribute in nodes[node].attributes},
        {
            slot.slot_name: (
                describe_node(graph, slot.original_variable_node_id),
                describe_node(graph, slot.slot_variable_node_id),
            )
            for slot in nodes[node].slot_variables
        },
    )


def test_derived_graph_equals_tensorflow_graph(tmp_path):
    tensors = dict(load_checkpoint(GOLDEN_DIRECTORY / "objects"))
    expected_graph = tensors.pop(GRAPH_KEY).strings[0]
    save_checkpoint(tmp_path / "model", tensors)
    derived_graph = load_checkpoint(tmp_path).get_tensor(GRAPH_KEY)
    assert describe_node(derived_graph) == describe_node(expected_graph)
    assert (tmp_path / f"model{cases.DATA_SUFFIX}").read_bytes().endswith(derived_graph)


def test_save_checkpoint_matches_savev2_for_every_dtype(tmp_path):
    tensors = {
        name: Tensor(array, dtype) for name, (dtype, array) in cases.make_all_dtype_cases().items()
    }
    save_checkpoint(tmp_path / "model", tensors)
    assert read_files(tmp_path) == read_files(GOLDEN_DIRECTORY / "dtypes")


def test_save_checkpoint_matches_savev2_for_variants(tmp_path):
    save_checkpoint(tmp_path / "model", load_checkpoint(GOLDEN_DIRECTORY / "variants"))
    assert read_files(tmp_path) == read_files(GOLDEN_DIRECTORY / "variants")


def test_save_checkpoint_matches_savev2_for_multi_block_index(tmp_path):
    digests = json.loads((GOLDEN_DIRECTORY / "index_digests.json").read_text())
    for name, keys in cases.make_large_key_sets().items():
        save_checkpoint(tmp_path / "model", dict.fromkeys(keys, Tensor(1)))
        assert hashlib.sha256((tmp_path / "model.index").read_bytes()).hexdigest() == digests[name]
        arrays = load_checkpoint(tmp_path).to_numpy()
        assert [name.encode(errors="surrogateescape") for name in arrays] == sorted(keys)
        assert set(map(int, arrays.values())) == {1}
