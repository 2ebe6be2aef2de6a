"""Models and graphs that TensorFlow wrote, and files of other formats."""

import pickle
import re
import shutil

import pytest
from fsspec.core import OpenFile

from tests.assertions import assert_raises_exactly
from tests.checkpoint.test_resolve import UnlistableFileSystem
from tests.mutations import call_or_none
from tests.oracle import encode_bytes_field, encode_message_field
from tests.saved_model import support
from tests.saved_model.support import DIRECTORY, GRAPHS, MODELS
from tfcore import DataType, DecodeError, NotFoundError, parse_tensor, protos
from tfcore.saved_model import load, read_graph

EXPECTED = support.load_expected()
RANKER, TWO_GRAPHS = DIRECTORY / "ranker", DIRECTORY / "two_graphs"


def write_model(directory, **fields):
    """Write a model with one graph that has these fields."""
    model = protos.SavedModel(meta_graphs=[protos.MetaGraphDef(**fields)])
    (directory / "saved_model.pb").write_bytes(model.SerializeToString())
    return directory


@pytest.mark.parametrize("name", MODELS)
def test_load_matches_tensorflow(name):
    for graph in EXPECTED[name]:
        assert support.describe_model(DIRECTORY / name, graph["tags"]) == graph


@pytest.mark.parametrize("name", GRAPHS)
def test_read_graph_detects_format_from_content(name, tmp_path):
    shutil.copy(DIRECTORY / name, tmp_path / "graph")
    graph = read_graph(tmp_path / "graph")
    assert support.describe_graph(graph) == EXPECTED["graph"]
    assert set(graph.ops) == ({"Const", "Mul", "Placeholder"} if "meta" in name else set())


def test_variant_values_match_tensorflow():
    for data, value in EXPECTED["variants"]:
        assert support.to_builtin_value(parse_tensor(data).numpy().item().value()) == value


def test_read_graph_accepts_model_directory_or_file():
    assert read_graph(RANKER).nodes == load(RANKER / "saved_model.pb").graph.nodes
    assert [node.name for node in read_graph(TWO_GRAPHS, tags="eval").nodes] == ["words"]


def test_signature_str_shows_each_tensor_kind():
    assert str(load(TWO_GRAPHS, ["cpu", "serve"]).signatures["mixed"]) == (
        "mixed(anything: int32<unknown>, ragged: ragged string[?,?,?], sparse: sparse float32[?,5])"
        " -> (filled: int64[20,30], optional: composite(variant[]))"
    )


def test_tensor_spec_lists_sparse_and_ragged_components():
    inputs = load(TWO_GRAPHS, ["cpu", "serve"]).signatures["mixed"].inputs
    assert list(map(str, inputs["sparse"].components)) == ["int64[?,2]", "float32[?]", "int64[2]"]
    assert list(map(str, inputs["ragged"].components)) == ["string[?]", "int64[?]", "int64[?]"]


def test_load_requires_exact_tags():
    file, choices = TWO_GRAPHS / "saved_model.pb", "['cpu', 'serve'], ['eval']"
    with assert_raises_exactly(f"{file} has 2 graphs, so tags must be one of {choices}"):
        load(TWO_GRAPHS)
    with assert_raises_exactly(
        f"{file}: tags must be one of {choices}, got ['serve']", NotFoundError
    ):
        load(TWO_GRAPHS, "serve")
    with assert_raises_exactly("tags must be strings, got [b'eval']", TypeError):
        load(TWO_GRAPHS, [b"eval"])


@pytest.mark.parametrize(
    "name",
    ["../saved_model.pb", "a/../../b", "/absolute", "", ".", "a\0", "%2e%2E/b", "..\\b", ".\t./b"],
)
@pytest.mark.parametrize("in_collection", [False, True])
def test_load_rejects_asset_outside_directory(name, in_collection, tmp_path):
    asset = protos.AssetFileDef(filename=name)
    packed = {"any_list": {"value": [{"value": asset.SerializeToString()}]}}
    fields = {"collection_def": {"saved_model_assets": protos.CollectionDef(**packed)}}
    write_model(tmp_path, **(fields if in_collection else {"asset_file_def": [asset]}))
    with pytest.raises(
        DecodeError, match=rf"saved_model\.pb: the asset name {re.escape(repr(name))}"
    ):
        load(tmp_path)


def test_saved_model_and_graph_pickle():
    model = load(RANKER)
    restored_model, graph = pickle.loads(pickle.dumps((model, model.graph)))
    assert (restored_model.signatures, restored_model.assets) == (model.signatures, model.assets)
    assert graph.functions == model.graph.functions
    assert pickle.loads(pickle.dumps(model.signatures)) == model.signatures


def test_load_rejects_serving_base_directory(tmp_path):
    for name in "1", "2", "logs":
        (tmp_path / name).mkdir()
    text = (
        "contains no saved_model.pb or saved_model.pbtxt; pass one of its version directories: 1, 2"
    )
    with assert_raises_exactly(f"{tmp_path} {text}", NotFoundError):
        load(tmp_path)
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "absent")


def test_load_reports_chunked_format(tmp_path):
    (tmp_path / "saved_model.cpb").touch()
    with pytest.raises(NotFoundError, match=r"chunked format saved_model\.cpb is not supported"):
        load(tmp_path)


@pytest.mark.parametrize("read", [load, read_graph])
@pytest.mark.parametrize(
    "data",
    [b"version https://git-lfs.github.com/spec/v1\n", b"<!DOCTYPE html>", bytes(9), b"\x48\1"],
)
def test_load_reports_unsupported_format(read, data, tmp_path):
    (tmp_path / "saved_model.pb").write_bytes(data)
    with pytest.raises(DecodeError) as caught:
        read(tmp_path)
    for part in str(tmp_path / "saved_model.pb"), "SavedModel", repr(data[:40]):
        assert part in str(caught.value)
    assert ("Git LFS" in str(caught.value)) == (b"git-lfs" in data)


@pytest.mark.parametrize("name", GRAPHS)
def test_load_rejects_bare_graph(name):
    with pytest.raises(DecodeError, match="a SavedModel"):
        load(DIRECTORY / name)


def test_load_rejects_truncated_file(tmp_path):
    data, file = (RANKER / "saved_model.pb").read_bytes(), tmp_path / "saved_model.pb"
    for end in [*range(8), *range(8, len(data), 499)]:
        file.write_bytes(data[:end])
        assert (
            call_or_none(DecodeError, load, file)
            is call_or_none(DecodeError, read_graph, file)
            is None
        )


def test_load_rejects_2_gib_file_without_reading(tmp_path):
    with open(tmp_path / "saved_model.pb", "wb") as file:
        file.truncate(2**31)
    with pytest.raises(DecodeError, match="exceeds protobuf's maximum of 2147483647"):
        load(tmp_path)


@pytest.mark.parametrize(
    "text", ['node { name: "a"', "node { name: 5 }", "node {" + " attr { value { func {" * 999]
)
def test_read_graph_rejects_malformed_text(text, tmp_path):
    (tmp_path / "graph").write_text(text)
    with pytest.raises(DecodeError, match=r"graph: .* not a GraphDef: its text is malformed"):
        read_graph(tmp_path / "graph")


def test_load_accepts_comments_and_unknown_types_in_text(tmp_path):
    (tmp_path / "saved_model.pbtxt").write_text(
        """\ufeff# A comment.
        meta_graphs {
          saver_def { version: V2 }
          collection_def { key: "own" value { any_list { value {
            [type.googleapis.com/own.Boundaries] { edges: [1, 2] }
          } } } }
          graph_def { node { name: "a" op: "NoOp" experimental_type { type_id: TFT_ANY } } }
        }""",
        "utf-8",
    )
    assert list(load(tmp_path).graph.nodes) == [protos.NodeDef(name="a", op="NoOp")]


@pytest.mark.parametrize(
    "field", ["input", "attr", "tensor", "float_val", "tensor_shape", "dim", "size", "versions"]
)
def test_read_graph_rejects_misspelled_field(field, tmp_path):
    text = """node { name: "a" op: "Const" input: "^b" attr { key: "value" value {
        tensor { dtype: DT_FLOAT float_val: 1 tensor_shape { dim { size: 2 } } }
    } } } version: 1 versions { producer: 1 }"""
    (tmp_path / "graph").write_text(text)
    assert next(read_graph(tmp_path / "graph").constants())[2].numpy().tolist() == [1, 1]
    (tmp_path / "graph").write_text(re.sub(rf"\b{field}\b", f"{field}x", text))
    with pytest.raises(DecodeError, match=f'has no field named "{field}x"'):
        read_graph(tmp_path / "graph")


@pytest.mark.parametrize(
    ("read", "wrap"),
    [
        (read_graph, lambda nodes: nodes + b"\xff"),
        (load, lambda nodes: encode_message_field(2, encode_message_field(2, nodes))),
    ],
)
def test_load_rejects_node_amplification_before_parsing(read, wrap, tmp_path):
    (tmp_path / "graph").write_bytes(wrap(encode_message_field(1) * 11_000_000))
    with pytest.raises(DecodeError, match=r"graph: the parsed nodes .* max_bytes=2147483648$"):
        read(tmp_path / "graph")


@pytest.mark.parametrize("name", GRAPHS)
def test_read_graph_enforces_max_bytes(name):
    assert read_graph(DIRECTORY / name, max_bytes=100_000).nodes
    with pytest.raises(DecodeError, match=r"would exceed max_bytes=1000$"):
        read_graph(DIRECTORY / name, max_bytes=1000)


def test_load_needs_no_directory_listing():
    model = load(OpenFile(UnlistableFileSystem(str(DIRECTORY)), "ranker"))
    assert model.variables == load(RANKER).variables is not None


@pytest.mark.parametrize(
    ("info", "reason"),
    [
        ({"dtype": 77}, "dtype 77 is not a valid DataType"),
        ({"tensor_shape": {"dim": [{"size": 2**62}] * 2}}, "the size of shape .* overflows"),
        ({"composite_tensor": {"type_spec": {"type_spec_class": 3}}}, "type_state of a ragged"),
    ],
)
def test_load_rejects_malformed_signature(info, reason, tmp_path):
    signature = protos.SignatureDef(outputs={"y": protos.TensorInfo(**info)})
    with pytest.raises(DecodeError, match=f"pb: signature 's': output 'y': {reason}"):
        load(write_model(tmp_path, signature_def={"s": signature}))


def test_constants_enforces_max_bytes_and_names_invalid_node(tmp_path):
    graph = load(TWO_GRAPHS, ["serve", "cpu"]).graph
    with pytest.raises(DecodeError, match=r"pb: node 'Const_1': .* 4800 bytes, over max_bytes"):
        list(graph.constants(max_bytes=4799))
    placeholder_node = protos.NodeDef(
        name="given", op="Const", attr={"value": protos.AttrValue(placeholder="v")}
    )
    body = [placeholder_node, protos.NodeDef(name="bare", op="Const")]
    library = {"function": [{"signature": {"name": "f"}, "node_def": body}]}
    with pytest.raises(
        DecodeError, match="function 'f': node 'bare': a Const node must have a tensor"
    ):
        next(load(write_model(tmp_path, graph_def={"library": library})).graph.constants())


def test_read_graph_preserves_unknown_fields(tmp_path):
    node = (
        encode_bytes_field(1, "a")
        + encode_bytes_field(2, "NoOp")
        + encode_message_field(6, encode_bytes_field(1, "original"))
    )
    (tmp_path / "graph").write_bytes(encode_bytes_field(1, node))
    assert read_graph(tmp_path / "graph").nodes[0].SerializeToString() == node


def test_graph_ops_include_attr_defaults():
    attrs = {attr.name: attr for attr in load(RANKER).graph.ops["Sum"].attr}
    assert attrs["Tidx"].default_value.type == DataType.INT32
    assert not attrs["T"].HasField("default_value")
