"""Models written by the installed TensorFlow, and tfcore's message definitions against its."""

import runpy

import pytest
import tensorflow as tf
from google.protobuf import descriptor_pool
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.framework import kernels, op_def_registry
from tensorflow_serving.apis import (  # noqa: F401 (these add their messages to protobuf's pool)
    get_model_metadata_pb2,
    get_model_status_pb2,
    prediction_log_pb2,
)

from tests import shim
from tests.saved_model import support, write_golden
from tests.saved_model.test_example import EXAMPLE
from tfcore import KernelRegistry, parse_tensor, protos
from tfcore.protos._parsing import OMITTED_FIELDS, PARTIAL_MESSAGES
from tfcore.saved_model import load, read_graph


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    write_golden.write_all(directory)
    return directory


@pytest.mark.parametrize("name", support.MODELS)
def test_load_matches_tensorflow(directory, name):
    for graph in support.load_expected(directory)[name]:
        assert support.describe_model(directory / name, graph["tags"]) == graph


@pytest.mark.parametrize("name", support.GRAPHS)
def test_read_graph_matches_tensorflow(directory, name):
    assert (
        support.describe_graph(read_graph(directory / name))
        == support.load_expected(directory)["graph"]
    )


def test_variant_values_match_tensorflow(directory):
    for data, value in support.load_expected(directory)["variants"]:
        assert support.to_builtin_value(parse_tensor(data).numpy().item().value()) == value


def test_load_reads_keras_export(tmp_path):
    layers = tf.keras.layers
    model = tf.keras.Sequential([layers.Input([None, 3], name="steps"), layers.LSTM(2)])
    model.export(str(tmp_path), verbose=False)
    (graph,) = write_golden.describe_model(tmp_path)
    assert support.describe_model(tmp_path, None) == graph
    assert str(load(tmp_path).signatures["serve"].inputs["steps"]) == "float32[?,?,3]"


def assert_fields_agree(tfcore_item, tf_item):
    for field in tfcore_item.fields:
        tf_field = tf_item.fields_by_number[field.number]
        assert field.name == tf_field.name, field.full_name
        # A message may be declared as bytes, and an enum as int32.
        compatible_types = {field.TYPE_BYTES: field.TYPE_MESSAGE, field.TYPE_INT32: field.TYPE_ENUM}
        assert tf_field.type in (field.type, compatible_types.get(field.type)), field.full_name
        assert field.is_repeated == tf_field.is_repeated, field.full_name
        if field.enum_type:
            values = {(value.name, value.number) for value in tf_field.enum_type.values}
            assert {(value.name, value.number) for value in field.enum_type.values} <= values
        if field.message_type:
            yield field.message_type, tf_field.message_type


def test_message_fields_match_tensorflow():
    roots = ["SavedModel", "SignatureDefMap", "PredictionLog"]
    roots += [f"GetModel{a}{b}" for a in ("Metadata", "Status") for b in ("Request", "Response")]
    find = descriptor_pool.Default().FindMessageTypeByName
    pending = [
        (descriptor := getattr(protos, name).DESCRIPTOR, find(descriptor.full_name))
        for name in roots
    ]
    visited = set()
    while pending:
        tfcore_item, tf_item = pending.pop()
        if tfcore_item.full_name not in visited:
            visited.add(tfcore_item.full_name)
            pending += assert_fields_agree(tfcore_item, tf_item)
    assert "tensorflow.StructuredValue" in visited


def find_missing_kernels_in_tensorflow(graph, device_type):
    """Yield the nodes for which FindKernelDef fails, using TensorFlow's attr defaults."""
    for function, tfcore_item in graph.all_nodes():
        if tfcore_item.op in graph.functions:
            continue
        node = tf.compat.v1.NodeDef.FromString(tfcore_item.SerializeToString())
        for attr in getattr(op_def_registry.get(node.op), "attr", ()):
            if attr.HasField("default_value") and attr.name not in node.attr:
                node.attr[attr.name].CopyFrom(attr.default_value)
        requested_type = tf.DeviceSpec.from_string(node.device).device_type or device_type
        try:
            shim.find_kernels([(requested_type, node.SerializeToString())])
        except shim.RejectedError:
            yield function, node.name


@pytest.mark.parametrize("device_type", ["CPU", "GPU", "TPU"])
def test_missing_kernels_example_matches_tensorflow(directory, device_type):
    missing_kernels = runpy.run_path(str(EXAMPLE))["find_missing_kernels"]
    graph = load(directory / "ranker").graph
    registry = KernelRegistry.from_kernel_list(kernels.get_all_registered_kernels())
    report = [row[:2] for row in missing_kernels(graph, registry, device_type)]
    assert report == list(find_missing_kernels_in_tensorflow(graph, device_type))
    assert bool(report) == (device_type != "CPU")


def test_parse_text_skips_only_omitted_fields():
    pairs = [(protos.SavedModel.DESCRIPTOR, saved_model_pb2.SavedModel.DESCRIPTOR)]
    for tfcore_item, tf_item in pairs:
        absent = set(tf_item.fields_by_name) - set(tfcore_item.fields_by_name)
        assert tfcore_item.name in PARTIAL_MESSAGES or absent == OMITTED_FIELDS.get(
            tfcore_item.name, set()
        )
        for field in tfcore_item.fields:
            pair = field.message_type, tf_item.fields_by_name[field.name].message_type
            if field.message_type and pair not in pairs:
                pairs.append(pair)
    assert {tfcore_item.name for tfcore_item, _ in pairs} >= {"Dim", *OMITTED_FIELDS}
