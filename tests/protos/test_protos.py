"""The message classes, on each of protobuf's backends."""

import os
import pickle
import subprocess
import sys

import pytest
from google.protobuf import any_pb2, descriptor_pool

from tests import golden
from tfcore import DecodeError, protos
from tfcore.protos._parsing import parse_text

# TensorShapeProto.Dim(size=3), as pickled by 0.1.0.
STORED_PICKLE = (
    b"ctfcore.protos._pool\nrestore\n(Vtensorflow.TensorShapeProto.Dim\nC\x02\x08\x03tR."
)


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, env=os.environ | environment, text=True).strip()


def test_messages_round_trip_tensorflow_bytes():
    rows = [(protos.ResourceHandleProto, row.data) for row in golden.load_rows("handles")]
    for row in golden.load_rows("tensors"):
        rows += [(protos.TensorProto, data) for data in row.encodings.values()]
    for cls, data in rows:
        message = cls.FromString(data)
        message.DiscardUnknownFields()
        assert message.SerializeToString() == data


def test_type_url_matches_tensorflow():
    container = any_pb2.Any()
    container.Pack(protos.TensorProto())
    assert container.type_url == "type.googleapis.com/tensorflow.TensorProto"


def test_descriptor_pool_is_private():
    assert protos.TensorProto.DESCRIPTOR.file.pool is not descriptor_pool.Default()


@pytest.mark.parametrize("protocol", range(2, 6))
def test_messages_and_nested_messages_pickle(protocol):
    shape = protos.TensorShapeProto(dim=[protos.TensorShapeProto.Dim(size=3)])
    for message in (shape, shape.dim[0]):
        restored = pickle.loads(pickle.dumps(message, protocol))
        assert (type(restored), restored) == (type(message), message)


def test_stored_pickle_loads():
    assert pickle.loads(STORED_PICKLE) == protos.TensorShapeProto.Dim(size=3)


@pytest.mark.parametrize("name", ["NoSuchProto", "lowercase", ""])
def test_unknown_name_raises_attribute_error(name):
    assert not hasattr(protos, name)


def test_pure_python_backend_pickles_nested_message():
    code = (
        "import pickle; from tfcore.protos import TensorShapeProto;"
        "from google.protobuf.internal import api_implementation;"
        "print(api_implementation.Type(), pickle.loads(pickle.dumps(TensorShapeProto.Dim(size=3))))"
    )
    assert run_python(code, PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION="python") == "python size: 3"


def test_list_codecs_import_no_optional_dependency():
    code = (
        "import sys, tfcore;"
        "handle = tfcore.ResourceHandle(dtypes_and_shapes=[('bfloat16', [1])]);"
        "str(tfcore.decode_resource_handle_list(tfcore.encode_resource_handle_list([handle]), 1));"
        "tfcore.StringList(['a']).to_numpy(text=True);"
        "print({'google.protobuf', 'ml_dtypes', 'pyarrow', 'pandas'} & set(sys.modules))"
    )
    assert run_python(code) == "set()"


def test_dir_lists_classes_before_first_access():
    listed = run_python("import tfcore.protos; print(*dir(tfcore.protos))").split()
    assert {"KernelDef", "NodeDef", "TensorProto"} <= set(listed)


@pytest.mark.parametrize(
    "template",
    [
        "node { %s: 'a' }",
        "node: < %s: 'a' >",
        "node: [{ op: 'x' }, { %s: 'a' }]",
        "node # comment: {\n { op: 'b: { \\' # ' %s # >\n : 'a' }",
        'node { op: "}" "c:", experimental_type { args { other: [1, 2] } }; %s: "a" }',
        "debug_info { files: 'f' nested { key: VALUE } } version: -1 node { %s: 'a' }",
        "node { attr { key: 'k' value { list { f: [-inf, 1e-3] type: DT_HALF } } } %s: 'a' }",
    ],
)
def test_parse_text_rejects_only_misspelled_field(template):
    assert parse_text(protos.GraphDef, (template % "name").encode()).node[-1].name == "a"
    for name in "nmae", "x-name":
        with pytest.raises(DecodeError, match=f'NodeDef has no field named "{name}"'):
            parse_text(protos.GraphDef, (template % name).encode())


def test_parse_text_checks_fields_of_expanded_any():
    template = "metadata { value { [type.googleapis.com/%s] { nmae: 'a' } } }"
    parse_text(protos.GetModelMetadataResponse, (template % "example.Custom").encode())
    with pytest.raises(DecodeError, match=r'line 1: tensorflow.NodeDef has no field named "nmae"'):
        parse_text(protos.GetModelMetadataResponse, (template % "tensorflow.NodeDef").encode())
