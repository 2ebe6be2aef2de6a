"""Writes the models in tests/data/saved_models, and their expected contents, with TensorFlow.

    python -m tests.saved_model.write_golden

This module does not use tfcore. TensorFlow's output is not deterministic, so
tests/interop/test_saved_models.py applies the same checks to newly written models.
"""

import pprint
import shutil
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.python.saved_model import loader_impl

from tests.saved_model.support import DIRECTORY, MODELS

v1 = tf.compat.v1
NO_BIAS = tf.constant(0, tf.half)  # Only a tensor is saved as a default.


class Ranker(tf.Module):
    def __init__(self, vocabulary):
        self.embedding = tf.Variable(np.arange(6, dtype="f4").reshape(3, 2), name="embedding")
        lines = tf.lookup.TextFileInitializer(vocabulary, tf.string, -2, tf.int64, -1)
        self.table = tf.lookup.StaticHashTable(lines, -1)

    @tf.function(input_signature=[tf.TensorSpec([None, 2], tf.int64), tf.TensorSpec([], tf.half)])
    def score(self, ids, bias=NO_BIAS):
        scores = tf.reduce_sum(tf.gather(self.embedding, ids), [1, 2]) + tf.cast(bias, tf.float32)
        with tf.device("/cpu:0"):
            labels = tf.strings.as_string(scores)
        return {"scores": scores, "labels": labels + "!"}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def lookup(self, words):
        return {"ids": self.table.lookup(words)}


def write_ranker(directory, vocabulary):
    """A TensorFlow 2 model, with functions, a variable, an asset and an input's default."""
    model = Ranker(vocabulary)
    signatures = {"serving_default": model.score, "lookup": model.lookup}
    options = tf.saved_model.SaveOptions(experimental_debug_stripper=True)
    tf.saved_model.save(model, str(directory), signatures, options)
    (directory / "fingerprint.pb").unlink()


def write_two_graphs(directory, vocabulary, as_text):
    """A TensorFlow 1 model, with sparse and composite tensors, and its asset in a collection."""
    info = v1.saved_model.build_tensor_info
    builder = v1.saved_model.Builder(str(directory))
    with tf.Graph().as_default(), v1.Session() as session:
        sparse = v1.sparse_placeholder(tf.float32, [None, 5])
        ragged = v1.ragged.placeholder(tf.string, 2, [])
        unranked = v1.placeholder(tf.int32, None, "anything")
        optional = tf.experimental.Optional.from_value(unranked)
        outputs = {"filled": tf.constant(7, tf.int64, [20, 30]), "optional": optional}
        inputs = {"sparse": sparse, "ragged": ragged, "anything": unranked}
        signature = v1.saved_model.build_signature_def(
            {name: info(value) for name, value in inputs.items()},
            {name: info(value) for name, value in outputs.items()},
            "tensorflow/serving/predict",
        )
        builder.add_meta_graph_and_variables(
            session, ["serve", "cpu"], {"mixed": signature}, [tf.constant(vocabulary)]
        )
    with tf.Graph().as_default():
        tf.constant([b"\xff", b""], name="words")
        builder.add_meta_graph(["eval"])
    builder.save(as_text)


def write_graphs(directory):
    """A frozen graph, and a .meta file, each in both formats."""
    with tf.Graph().as_default() as graph:
        v1.placeholder(tf.float32, [2], "x") * tf.constant([0.5, 2], name="weights")
        for suffix in "", "txt":
            tf.io.write_graph(graph, str(directory), f"frozen.pb{suffix}", as_text=bool(suffix))
            v1.train.export_meta_graph(str(directory / f"model.meta{suffix}"), as_text=bool(suffix))


def describe_spec(info):
    """Return a tensor's kind, dtype and shape, and the names of its dense parts."""
    kind, names, dtype, shape = "dense", [info.name], info.dtype, tf.TensorShape(info.tensor_shape)
    if info.HasField("coo_sparse"):
        parts = "indices", "values", "dense_shape"
        kind, names = "sparse", [getattr(info.coo_sparse, f"{part}_tensor_name") for part in parts]
    elif info.HasField("composite_tensor"):
        kind, names = "composite", [part.name for part in info.composite_tensor.components]
        spec = tf.TypeSpec.experimental_from_proto(info.composite_tensor.type_spec)
        dtype, shape = 0, tf.TensorShape(None)
        if isinstance(spec, tf.RaggedTensorSpec):
            kind, dtype, shape = "ragged", spec.dtype.as_datatype_enum, spec.shape
    return kind, dtype, None if shape.rank is None else tuple(shape), names


def describe_graph(graph):
    """Return each node's function, name, op and inputs, and each constant's dense serialization."""
    bodies = {None: graph.node} | {f.signature.name: f.node_def for f in graph.library.function}
    nodes = [(function, node) for function, body in bodies.items() for node in body]
    constants = [
        (function, node.name, serialize_dense(node.attr["value"].tensor))
        for function, node in nodes
        if node.op == "Const"
    ]
    rows = [(function, node.name, node.op, list(node.input)) for function, node in nodes]
    return {"nodes": rows, "constants": constants}


def serialize_dense(message):
    tensor = tf.io.parse_tensor(message.SerializeToString(), message.dtype)
    return tf.io.serialize_tensor(tensor).numpy()


def describe_model(directory):
    """Return what TensorFlow reads in each graph of a SavedModel."""
    graphs = []
    for graph in loader_impl.parse_saved_model(str(directory)).meta_graphs:
        signatures = {
            name: (
                {key: describe_spec(info) for key, info in sorted(signature.inputs.items())},
                {key: describe_spec(info) for key, info in sorted(signature.outputs.items())},
                signature.method_name,
                sorted(signature.defaults),
            )
            for name, signature in sorted(graph.signature_def.items())
            if name != "__saved_model_init_op"
        }
        paths = loader_impl.get_asset_tensors(str(directory), graph).values()
        assets = sorted({Path(path.decode()).name for path in paths})
        tags = sorted(graph.meta_info_def.tags)
        graphs.append(
            {"tags": tags, "signatures": signatures, "assets": assets}
            | describe_graph(graph.graph_def)
        )
    return graphs


def make_variant_cases():
    """Return serialized variants, each with its source value as built-in types."""
    items = tf.raw_ops.TensorListReserve(element_shape=[2], num_elements=4, element_dtype=tf.int32)
    for index in 2, 0:
        items = tf.raw_ops.TensorListSetItem(input_handle=items, index=index, item=[index, 9])
    nested = tf.ragged.constant([[[b"a"], []], [], [[b"b", b"c"]]], row_splits_dtype=tf.int32)
    pairs = tf.ragged.constant([[[1.0, 2.0]], []], ragged_rank=1)
    variants = [
        (items, [[0, 9], None, [2, 9], None]),
        (nested._to_variant(), nested.to_list()),
        (pairs._to_variant(), pairs.to_list()),
        (pairs._to_variant(batched_input=True)[0], pairs.to_list()[0]),
        (tf.raw_ops.OptionalFromValue(components=[1, [b"s"]]), (1, [b"s"])),
        (tf.raw_ops.OptionalNone(), None),
        (tf.io.serialize_sparse(tf.sparse.from_dense([0, 5]), out_type=tf.variant)[1], [5]),
    ]
    return [(tf.io.serialize_tensor(variant).numpy(), value) for variant, value in variants]


def write_all(directory):
    """Write every model and `expected.txt` into an empty directory."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        vocabulary = Path(temporary_directory, "vocabulary.txt")
        vocabulary.write_text("red\ngreen\nblue\n")
        write_ranker(directory / "ranker", str(vocabulary))
        write_two_graphs(directory / "two_graphs", str(vocabulary), False)
        write_two_graphs(directory / "two_graphs_text", str(vocabulary), True)
    write_graphs(directory)
    expected = {name: describe_model(directory / name) for name in MODELS}
    expected["graph"] = describe_graph(
        v1.GraphDef.FromString((directory / "frozen.pb").read_bytes())
    )
    expected["variants"] = make_variant_cases()
    (directory / "expected.txt").write_text(
        pprint.pformat(expected, width=200, compact=True) + "\n"
    )


if __name__ == "__main__":
    shutil.rmtree(DIRECTORY, ignore_errors=True)
    write_all(DIRECTORY)
