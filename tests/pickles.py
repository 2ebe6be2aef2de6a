"""Sample values of every picklable class, and the pickles that each release wrote for them.

To add a release's file, run `python tests/pickles.py` with that release installed. Existing files
and their values must not change; add a new entry to `VALUES` for a new class.
"""

import ast
import functools
import pickle
from pathlib import Path

import numpy as np

import tfcore
from tfcore import checkpoint, events, protos, records, saved_model, serving

DIRECTORY = Path(__file__).parent / "data" / "pickles"
PROTOCOLS = 2, 5


def make_handle():
    return tfcore.ResourceHandle("d", "c", "né", 2**63, "T", [("float32", [2, None]), (9, None)])


def make_kernel():
    definition = tfcore.KernelDefBuilder("Abs").device("CPU").type_constraint("T", "int32").build()
    return tfcore.Kernel(definition, abs)


def make_request():
    data = serving.encode_predict_request("m", {"x": [1.5]}, version=3, output_filter=["y"])
    return serving.decode_predict_request(data)


def make_tensor(dtype):
    return tfcore.Tensor(np.ones((2, 1), tfcore.as_dtype(dtype).numpy_dtype), dtype)


def make_message_factory(name, /, **fields):
    return lambda: functools.reduce(getattr, name.split("."), protos)(**fields)


def make_signature():
    shape = tfcore.PartialTensorShape([None])
    part = saved_model.TensorSpec(tfcore.DataType.INT64, shape, name="x:0", has_default=True)
    ragged = saved_model.TensorSpec(tfcore.DataType.INT64, shape, "ragged", (part, part))
    return saved_model.Signature("serve", {"x": part}, {"y": ragged}, "predict")


def make_nested_ragged():
    words = tfcore.Ragged(tfcore.StringList(["a", "b"]), np.array([0, 2, 2]))
    return tfcore.Ragged(words, np.array([0, 2]))


VALUES = {
    "Error": lambda: tfcore.Error("reason"),
    "InvalidArgumentError": lambda: tfcore.InvalidArgumentError("reason"),
    "DecodeError": lambda: tfcore.DecodeError("cut short", 7),
    "NotFoundError": lambda: tfcore.NotFoundError("reason"),
    "AlreadyExistsError": lambda: tfcore.AlreadyExistsError("reason"),
    "DataType": lambda: tfcore.DataType.BFLOAT16,
    "PartialTensorShape": lambda: tfcore.PartialTensorShape([2, None]),
    "PartialTensorShape of unknown rank": tfcore.PartialTensorShape,
    "DtypeAndShape": lambda: make_handle().dtypes_and_shapes[0],
    "StringList": lambda: tfcore.StringList([b"ab", b"", b"\xff"]),
    "StringList, empty": lambda: tfcore.StringList([]),
    "StringList, a slice": lambda: tfcore.StringList([b"ab", b"c\0", b"d"])[1:2],
    "ResourceHandle": make_handle,
    **{
        f"Tensor of {dtype}": functools.partial(make_tensor, dtype)
        for dtype in ("bool", "int16", "uint64", "bfloat16", "int4", "qint8", "complex64")
    },
    "Tensor, a scalar": lambda: tfcore.Tensor(0.5),
    "Tensor, empty": lambda: tfcore.Tensor(np.zeros((0, 3), np.int32)),
    "Tensor of strings": lambda: tfcore.Tensor([[b"a\0"], [b""]]),
    "Tensor of handles": lambda: tfcore.Tensor([make_handle()]),
    "Tensor of variants": lambda: tfcore.Tensor(tfcore.Variant("T", b"m", [make_handle()])),
    "Variant": lambda: tfcore.Variant("T", b"m", [[1, 2], "a"]),
    "TensorInfo": lambda: tfcore.peek_tensor(tfcore.serialize_tensor([[1, 2]])),
    "DeviceName": lambda: tfcore.DeviceName("w", None, 1, "GPU", 2),
    "TensorHandleKind": lambda: tfcore.TensorHandleKind.EAGER,
    "EagerTensorHandle": lambda: tfcore.EagerTensorHandle([1, 2], "gpu:0"),
    "GraphTensorHandle": lambda: tfcore.GraphTensorHandle("int64", [2, None], "x:0"),
    "TfrtDType": lambda: tfcore.TfrtDType.I32,
    "BaseKernelFallbackTensor": lambda: tfcore.BaseKernelFallbackTensor([1, 2]),
    "KernelFallbackTensor": lambda: tfcore.KernelFallbackTensor([b"a"]),
    "Kernel": make_kernel,
    "KernelRegistry": lambda: tfcore.KernelRegistry([make_kernel()]),
    "ModelSpec": lambda: serving.ModelSpec("m", None, "serve", "stable"),
    "PredictRequest": make_request,
    "PredictResponse": lambda: serving.decode_predict_response(
        serving.encode_predict_response({"y": ["a"]}, model_spec=serving.ModelSpec("m", 3))
    ),
    "a parsed Example": lambda: records.parse_example(
        records.serialize_example({"id": [7], "word": ["a"]})
    ),
    "AttrValue": make_message_factory("AttrValue", list={"i": [1, 2]}),
    "DeviceAttributes": make_message_factory("DeviceAttributes", name="d", locality={"bus_id": 1}),
    "DeviceLocality": make_message_factory("DeviceLocality", bus_id=1),
    "Example": lambda: protos.Example.FromString(records.serialize_example({"a": 1})),
    "KernelDef": make_message_factory("KernelDef", op="Abs"),
    "KernelList": make_message_factory("KernelList", kernel=[{"op": "Abs"}]),
    "ResourceHandleProto": make_message_factory("ResourceHandleProto", name="n"),
    "TensorProto": make_message_factory("TensorProto", dtype=1, float_val=[0.5]),
    "TensorShapeProto": make_message_factory("TensorShapeProto", dim=[{"size": 3}]),
    "a nested message": make_message_factory("TensorShapeProto.Dim", size=3),
    "VariantTensorDataProto": make_message_factory("VariantTensorDataProto", type_name="T"),
    # New in 0.2.0.
    "TruncatedError": lambda: tfcore.TruncatedError("cut short", 7),
    "Ragged": lambda: tfcore.Ragged(np.array([0.5, 1.5], np.float32), np.array([0, 0, 2])),
    "Ragged, nested, of strings": make_nested_ragged,
    "FixedLenFeature": lambda: records.FixedLenFeature([2], "int64", [1, 2]),
    "FixedLenFeature of strings": lambda: records.FixedLenFeature([], "string", "a"),
    "FixedLenSequenceFeature": lambda: records.FixedLenSequenceFeature([2], "float32", True, 0.5),
    "VarLenFeature": lambda: records.VarLenFeature("string", "words"),
    "OptionalFeature": lambda: records.OptionalFeature("int64"),
    "TensorSpec": lambda: make_signature().outputs["y"],
    "Signature": make_signature,
    "Summary": lambda: events.Summary("train", "w", 7, 1.7e9, "tensor", tfcore.Tensor([0.5])),
    "a checkpoint's TensorInfo": lambda: checkpoint.TensorInfo(tfcore.DataType.FLOAT, (2, 3), 24),
    "Variable": lambda: checkpoint.Variable("w/.ATTRIBUTES/VARIABLE_VALUE", "w", "dense/kernel"),
    "VersionStatus": lambda: serving.VersionStatus(3, serving.ModelState.END, "out of memory"),
    "NodeDef": make_message_factory("NodeDef", name="x", op="Const"),
    "a function": lambda: records.parse_examples,
    "a compiled function": lambda: tfcore.encode_string_list,
    # New in 0.3.0.
    "RawFeature": lambda: records.RawFeature([None, 2], "float16", "zlib"),
    "TensorFeature": lambda: records.TensorFeature([3], "int32"),
    "ImageFeature": lambda: records.ImageFeature([None, None, 3]),
    "VarLenFeature with partitions": lambda: records.VarLenFeature(
        "int64", "values", shape=[2], partitions=["lengths", 3]
    ),
    "ShardInfo": lambda: records.ShardInfo("train-00000-of-00001", 7),
}


def load_stored_pickles():
    """Return `(release, value_name, protocol, data)` for each stored pickle."""
    return [
        (path.stem, *ast.literal_eval(line))
        for path in sorted(DIRECTORY.glob("*.txt"))
        for line in path.read_text("ascii").splitlines()
    ]


if __name__ == "__main__":
    with open(DIRECTORY / f"{tfcore.__version__}.txt", "x", encoding="ascii") as file:
        for name, make in VALUES.items():
            for protocol in PROTOCOLS:
                print((name, protocol, pickle.dumps(make(), protocol)), file=file)
