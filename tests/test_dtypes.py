"""DataType, as_dtype and the DTYPE_INFO table."""

import itertools
import pickle
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

from tests import golden
from tests.assertions import assert_raises_exactly
from tfcore import DataType, as_dtype, protos
from tfcore.dtypes import DTYPE_INFO

# One golden vector for each dtype, keyed by TensorFlow's name for the dtype.
GOLDEN_VECTORS = {
    row.name.split()[0]: row for row in golden.load_rows("tensors") if row.name.endswith(" vector")
}


def test_dtype_info_covers_all_tensorflow_types():
    assert [info.name for info in DTYPE_INFO.values()] == list(GOLDEN_VECTORS)


@pytest.mark.parametrize("name", GOLDEN_VECTORS)
def test_dtype_info_matches_tensorflow(name):
    row = GOLDEN_VECTORS[name]
    dtype = as_dtype(name)
    assert (dtype, dtype.numpy_dtype.name) == row.tensor[:2]
    fields = protos.TensorProto.FromString(row.encodings["fields"]).ListFields()
    assert [field.name for field, _ in fields] == ["dtype", "tensor_shape", DTYPE_INFO[dtype].field]
    if "make_tensor_proto" in row.encodings:
        message = protos.TensorProto.FromString(row.encodings["make_tensor_proto"])
        assert bool(message.tensor_content) == DTYPE_INFO[dtype].content
    if not dtype.numpy_dtype.hasobject:
        assert max(DTYPE_INFO[dtype].bits // 8, 1) == dtype.numpy_dtype.itemsize


def test_data_type_matches_proto_enum():
    values = protos.TensorProto.DESCRIPTOR.fields_by_name["dtype"].enum_type.values
    assert {dtype.proto_name: dtype for dtype in DataType} == {v.name: v.number for v in values}


def test_as_dtype_accepts_numbers_and_names():
    for dtype in DataType:
        for value in (dtype, dtype.value, np.uint8(dtype), dtype.name, dtype.proto_name):
            assert as_dtype(value) is dtype
        assert pickle.loads(pickle.dumps(dtype)) is dtype


def test_data_type_has_reference_counterpart():
    for dtype, info in DTYPE_INFO.items():
        reference = as_dtype(f"{info.name}_ref")
        assert (reference.name, reference) == (f"{dtype.name}_REF", dtype + 100)
        assert (reference.is_ref, dtype.is_ref) == (True, False)
        assert reference.base is dtype.base is dtype


def test_data_type_prints_as_name():
    for dtype, info in DTYPE_INFO.items():
        assert str(dtype) == f"{dtype}" == info.name
        assert str(DataType(dtype + 100)) == f"{info.name}_ref"
    assert str(DataType.INVALID) == "invalid"
    assert f"{DataType.HALF:>8}|{DataType.HALF:d}" == " float16|19"


def test_data_type_equals_name_and_number():
    for dtype, other in itertools.product(DataType, repeat=2):
        expected = (dtype is other, dtype is not other)
        for operand in (str(other), other.value, other):
            assert (dtype == operand, operand != dtype) == expected
    assert DataType.FLOAT not in ("", "float128", None, b"float32")
    assert {1: "value"}[DataType.FLOAT] == "value"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("half", DataType.HALF),
        ("double", DataType.DOUBLE),
        (float, DataType.FLOAT),
        (int, DataType.INT64),
        (bool, DataType.BOOL),
        (complex, DataType.COMPLEX128),
        *((kind, DataType.STRING) for kind in (bytes, str, object, np.object_)),
        *((np.dtype(code), DataType.STRING) for code in ("O", "S3", ">U3", "T")),
        (np.float64, DataType.DOUBLE),
        (np.dtype(float), DataType.DOUBLE),
        (np.dtype(">f4"), DataType.FLOAT),
        (np.int8, DataType.INT8),
        (np.longlong, DataType.INT64),
        (ml_dtypes.bfloat16, DataType.BFLOAT16),
        (np.dtype(ml_dtypes.uint4), DataType.UINT4),
        (np.dtype([("qint8", "i1")]), DataType.QINT8),
        (SimpleNamespace(as_datatype_enum=9), DataType.INT64),
    ],
)
def test_as_dtype_accepts_python_and_numpy_types(value, expected):
    assert as_dtype(value) is expected


@pytest.mark.parametrize(
    "value",
    [
        *("", "float128", -1, 34, 100, 2**70, list, np.datetime64),
        *map(
            np.dtype, ("V4", [], [("qint8", "i2")], [("qint8", "i1"), ("b", "i1")], [("a", "i1")])
        ),
    ],
    ids=repr,
)
def test_as_dtype_rejects_unsupported_type(value):
    with assert_raises_exactly(f"{value!r} is not a TensorFlow dtype"):
        as_dtype(value)


@pytest.mark.parametrize("value", [None, True, 1.0, b"float32", [1]])
def test_as_dtype_rejects_non_dtype(value):
    with assert_raises_exactly(f"expected a dtype, got {value!r}", TypeError):
        as_dtype(value)


@pytest.mark.parametrize("dtype", [DataType.INVALID, DataType.FLOAT_REF])
def test_numpy_dtype_rejects_invalid_and_reference_types(dtype):
    with assert_raises_exactly(f"no tensor has the dtype {dtype.proto_name}"):
        _ = dtype.numpy_dtype


@pytest.mark.parametrize("name", ["int8", "uint8", "int16", "uint16", "int32"])
def test_as_dtype_maps_integer_dtype_to_unquantized_type(name):
    assert as_dtype(np.dtype(name)) is DataType[name.upper()]
