"""NumPy arrays, and the columns of pandas, Polars and pyarrow, as input."""

import itertools

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from tests.codec.tensor import support
from tests.codec.tensor.support import assert_same_array, encode_tensor, get_name
from tests.leaks import measure_peak_memory
from tests.oracle import encode_bytes_field
from tfcore import (
    DataType,
    InvalidArgumentError,
    Tensor,
    make_ndarray,
    make_tensor_proto,
    parse_tensor,
    serialize_tensor,
)
from tfcore.dtypes import DTYPE_INFO
from tfcore.records import parse_examples, serialize_example


def make_layout_variants(array):
    """Return the values of a 2-D array in each NumPy memory layout."""
    variants = {
        "Fortran": np.asfortranarray(array),
        "strided": np.repeat(array, 2, 1)[:, ::2],
        "reversed": array[::-1, ::-1].copy()[::-1, ::-1],
        "read-only": np.broadcast_to(array, array.shape),
        "subclass": np.ma.array(array),
    }
    if array.dtype.kind not in "OT":
        data = np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1)
        variants["misaligned"] = data.reshape(array.shape)
        variants["big-endian"] = array.astype(array.dtype.newbyteorder(">"))
    return variants


@pytest.mark.parametrize("dtype", support.NUMBERS, ids=get_name)
def test_serialize_tensor_ignores_numeric_memory_layout(dtype):
    contiguous = np.array([[0, 1, 1], [1, 0, 0]]).astype(dtype.numpy_dtype)
    for name, array in make_layout_variants(contiguous).items():
        assert_same_array(Tensor(array, dtype).numpy(), contiguous)
        assert Tensor(array, "float64") == Tensor([contiguous[0], array[1]], "float64"), name
        for layout in support.LAYOUTS:
            expected = serialize_tensor(contiguous, dtype, layout=layout)
            assert serialize_tensor(array, dtype, layout=layout) == expected, name


@pytest.mark.parametrize("dtype", ["S", "U", "T", "O"])
def test_serialize_tensor_ignores_string_memory_layout(dtype):
    fields = [encode_bytes_field(support.STRING_VAL, item) for item in ("a", "", "b\0c", "def")]
    for name, array in make_layout_variants(np.array([["a", ""], ["b\0c", "def"]], dtype)).items():
        assert serialize_tensor(array) == encode_tensor("STRING", [2, 2], *fields), name


@pytest.mark.parametrize("dtype", [d for d in support.NUMBERS if "Q" not in d.name], ids=get_name)
def test_tensor_preserves_array_dtype(dtype):
    array = np.ones(2, dtype.numpy_dtype)
    for value in (array, array[0], array.astype(array.dtype.newbyteorder(">"))):
        assert Tensor(value).dtype == make_tensor_proto(value).dtype == dtype


def test_serialize_tensor_swaps_big_endian_bytes():
    expected = encode_tensor("FLOAT", [2], encode_bytes_field(support.CONTENT, b"\0\0\x80?" * 2))
    assert serialize_tensor(np.ones(2, ">f4")) == expected


@pytest.mark.parametrize("value", [1.5, np.int8(-3), "ab", support.HANDLE], ids=str)
def test_serialize_tensor_expands_large_broadcast_array(value):
    array = np.broadcast_to(np.array([[value]] * 2), (2, 2**15 + 1))
    assert serialize_tensor(array) == serialize_tensor(array.copy())


@pytest.mark.parametrize("name", ["Fortran", "strided", "big-endian", "read-only"])
def test_serialize_tensor_copies_array_once(name):
    array = make_layout_variants(np.ones((512, 512), np.float32))[name]
    assert measure_peak_memory(lambda: serialize_tensor(array)) < 1.1 * array.nbytes


@pytest.mark.parametrize("layout", support.LAYOUTS)
def test_serialize_tensor_normalizes_nonzero_bool_bytes(layout):
    noncanonical = np.array([0, 2, 255], np.uint8).view(bool)
    expected = serialize_tensor([False, True, True], layout=layout)
    assert serialize_tensor(noncanonical, layout=layout) == expected
    assert serialize_tensor(Tensor(noncanonical), layout=layout) == expected


def test_tensor_ignores_high_bits_of_int4():
    noncanonical = np.array([0xF1, 0xFF], np.uint8).view(ml_dtypes.int4)
    assert Tensor(noncanonical) == Tensor([1, -1], "int4")
    assert make_tensor_proto(noncanonical).int_val == [1, -1]


@pytest.mark.parametrize("layout", support.LAYOUTS)
@pytest.mark.parametrize("value", [bytes(4), [bytes(4)], np.array(bytes(4), object)])
def test_serialize_tensor_preserves_trailing_zero_bytes(value, layout):
    data = serialize_tensor(value, layout=layout)
    for array in (make_ndarray(data), np.asarray(parse_tensor(data))):
        assert (array.dtype, array.item()) == (object, bytes(4))


@pytest.mark.parametrize(
    "array",
    [
        np.array([1, 0, 3, 2], ml_dtypes.bfloat16),
        ml_dtypes.float8_e4m3fn(1.5),
        np.uint32(2**32 - 1),
    ],
)
def test_make_tensor_proto_round_trips_narrow_floats_and_uint32(array):
    assert_same_array(make_ndarray(make_tensor_proto(array)), np.asarray(array))


def test_tensor_unwraps_quantized_structured_array():
    tensor = Tensor(np.array([(1,), (-2,)], [("qint8", "i1")]))
    assert tensor.dtype is DataType.QINT8
    assert_same_array(tensor.numpy(), np.array([1, -2], np.int8))


@pytest.mark.parametrize("dtype", ["M8[s]", "m8[s]", "V3", "i1,i1"])
@pytest.mark.parametrize("requested_dtype", [None, "int64"])
def test_tensor_rejects_unsupported_numpy_dtype(dtype, requested_dtype):
    with pytest.raises(InvalidArgumentError, match="is not a TensorFlow dtype"):
        Tensor(np.zeros(2, dtype), requested_dtype)


UNSUPPORTED_ML_DTYPES = [
    value_type
    for name in sorted(set(ml_dtypes.__all__) - {info.name for info in DTYPE_INFO.values()})
    if isinstance(value_type := getattr(ml_dtypes, name), type)
    and issubclass(value_type, np.generic)
]
each_converter = pytest.mark.parametrize("convert", [Tensor, serialize_tensor, make_tensor_proto])


@each_converter
@pytest.mark.parametrize("value_type", UNSUPPORTED_ML_DTYPES)
@pytest.mark.parametrize("requested_dtype", [None, "int64", "complex128"])
def test_conversion_rejects_unsupported_ml_dtypes_type(convert, value_type, requested_dtype):
    array = np.ones(2, value_type)
    for value in array, [array], list(array):
        with pytest.raises(InvalidArgumentError, match="is not a TensorFlow dtype"):
            convert(value, requested_dtype)


@each_converter
@pytest.mark.parametrize("requested_dtype", [None, "int64"])
def test_conversion_rejects_dtype_without_type_number(convert, requested_dtype):
    """NumPy's scaled-float test dtype represents user dtypes such as numpy_quaddtype's."""
    array = np.ones(2).view(np._core._multiarray_umath._get_sfloat_dtype()(1.0))
    assert array.dtype.num == -1
    with pytest.raises(InvalidArgumentError, match="is not a TensorFlow dtype"):
        convert(array, requested_dtype)


def make_arrow_series(values, value_type):
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values, value_type)))


COLUMN_FACTORIES = {
    "pyarrow": pa.array,
    "sliced": lambda values, value_type: pa.array(values[:1] + values, value_type)[1:],
    "chunked": lambda values, value_type: pa.chunked_array([values[:1], values[1:]], value_type),
    "Polars": lambda values, value_type: pl.Series(pa.array(values, value_type)),
    "pandas": make_arrow_series,
    "pandas array": lambda values, value_type: make_arrow_series(values, value_type).array,
    "pandas index": lambda values, value_type: pd.Index(make_arrow_series(values, value_type)),
}
COLUMN_CASES = {
    "int16": ([1, -2], pa.int16(), "int16"),
    "float64": ([np.nan, 0.1], pa.float64(), "float64"),
    "bool": ([True, False], pa.bool_(), "bool"),
    "text": (["é", "a\0"], pa.string(), "string"),
    "binary": ([b"\xff", bytes(4)], pa.binary(), "string"),
    "lists": ([[1, 2], [3, 2**40]], pa.list_(pa.uint64()), "uint64"),
    "fixed lists": ([[0.1], [0.2]], pa.list_(pa.float64(), 1), "float64"),
    "lists of lists": ([[[1, 2]], [[3, 4]]], pa.list_(pa.list_(pa.uint8())), "uint8"),
    "lists of text": ([["a\0"], ["b"]], pa.list_(pa.string()), "string"),
}


@pytest.mark.parametrize("case_name", COLUMN_CASES)
@pytest.mark.parametrize("container", COLUMN_FACTORIES)
def test_tensor_preserves_column_values_and_dtype(container, case_name):
    values, value_type, dtype = COLUMN_CASES[case_name]
    column, expected = COLUMN_FACTORIES[container](values, value_type), Tensor(values, dtype)
    assert Tensor(column) == parse_tensor(make_tensor_proto(column)) == expected


@pytest.mark.parametrize("case_name", COLUMN_CASES)
@pytest.mark.parametrize("container", COLUMN_FACTORIES)
def test_serialize_tensor_reports_index_of_null_in_column(container, case_name):
    values, value_type, _ = COLUMN_CASES[case_name]
    with pytest.raises(InvalidArgumentError, match=" 2 is null"):
        serialize_tensor(COLUMN_FACTORIES[container]([*values, None], value_type))


@pytest.mark.parametrize("container", COLUMN_FACTORIES)
def test_tensor_rejects_nested_null_and_ragged_column(container):
    with pytest.raises(InvalidArgumentError, match=" 1 is null"):
        Tensor(COLUMN_FACTORIES[container]([[1], [None]], pa.list_(pa.int8())))
    with pytest.raises(InvalidArgumentError, match="not rectangular"):
        Tensor(COLUMN_FACTORIES[container]([[1], [2, 3]], pa.list_(pa.int8())))


@pytest.mark.parametrize(
    "value",
    [
        pd.Series([1, None], dtype="Int64"),
        pd.Series([1, None], dtype="Float32"),
        pd.Series([True, None], dtype="boolean"),
        pd.Series([1, None], dtype="category"),
        pd.Series(["a", None], dtype="category"),
        pd.Series(["a", None], dtype="string[python]"),
        pd.Series(["a", None]),
        pd.array([1, None], dtype="Int8"),
        pd.DataFrame({"a": [0.5], "b": pd.array([None], dtype="Float64")}),
        make_arrow_series([[1], [None]], pa.list_(pa.int8())).to_frame(),
        pl.DataFrame({"a": [1, None]}),
        pa.table({"a": [1, None]}),
        pa.array([1, None]).dictionary_encode(),
        np.ma.array([1, 2], mask=[False, True]),
        np.array(["a", None], object),
        np.array([1, None], object),
        np.array(["a", None], np.dtypes.StringDType(na_object=None)),
    ],
    ids=lambda value: f"{type(value).__name__} {getattr(value, 'dtype', '')}",
)
def test_tensor_rejects_nulls_from_each_library(value):
    with pytest.raises(InvalidArgumentError, match=" 1 is null"):
        Tensor(value)


def test_tensor_treats_nan_in_pandas_float_column_as_value():
    column = pd.Series([1, np.nan])
    assert Tensor(column) == Tensor(column.array) == Tensor([1, np.nan], "float64")


@pytest.mark.parametrize("make_table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_tensor_converts_table_to_matrix(make_table):
    assert Tensor(make_table({"a": [1, 2], "b": [3, 4]})) == Tensor([[1, 3], [2, 4]], "int64")
    assert Tensor(make_table({"a": ["x"], "b": ["y\0"]})) == Tensor([["x", "y\0"]])


def test_tensor_preserves_dtype_of_pandas_array_column():
    assert Tensor(pd.Series([np.ones(2, np.uint8)] * 3)) == Tensor(np.ones((3, 2), np.uint8))


def test_tensor_ignores_unreferenced_dictionary_null():
    values = pa.array([1.5, None])
    assert Tensor(pa.DictionaryArray.from_arrays([0, 0], values)).numpy().tolist() == [1.5, 1.5]
    with pytest.raises(InvalidArgumentError, match="element 1 is null"):
        Tensor(pa.DictionaryArray.from_arrays([0, 1], values))


ENCODINGS = {
    "list view": lambda values: pa.array([[value] for value in values], pa.list_view(pa.int64())),
    "large list view": lambda values: pa.array(
        [[value] for value in values], pa.large_list_view(pa.int64())
    ),
    "short runs": lambda values: pc.run_end_encode(pa.array(values), run_end_type=pa.int16()),
    "long runs": lambda values: pc.run_end_encode(pa.array(values), run_end_type=pa.int64()),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_tensor_ignores_encoded_null_outside_slice(encoding):
    values = [1, 1, None, None, 2, 3, 3, None]
    column = ENCODINGS[encoding](values)
    for start, stop in itertools.combinations(range(len(values) + 1), 2):
        expected = values[start:stop]
        if None in expected:
            with pytest.raises(InvalidArgumentError, match=f" {expected.index(None)} is null"):
                Tensor(column[start:stop], "int64")
        else:
            assert Tensor(column[start:stop], "int64").numpy().ravel().tolist() == expected


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 1)])
def test_tensor_preserves_shape_of_fixed_shape_tensors(axes):
    array = np.arange(18, dtype=np.uint8).reshape(3, 2, 3).transpose(axes)
    column = pa.FixedShapeTensorArray.from_numpy_ndarray(array)
    assert Tensor(column) == Tensor(pa.chunked_array([column[:1], column[1:]])) == Tensor(array)
    assert Tensor(column[1:]) == Tensor(array[1:])


class SingleUseStream:
    """An Arrow string stream that can be read only once, like a query result."""

    def __init__(self, *strings):
        self.remaining = list(strings)

    def __arrow_c_stream__(self, requested_schema=None):
        strings, self.remaining = self.remaining, []
        return pa.chunked_array([strings[:1], strings[1:]], pa.binary()).__arrow_c_stream__()


def test_tensor_reads_string_stream_once():
    assert Tensor(SingleUseStream(b"a", b"bc")) == Tensor([b"a", b"bc"])
    assert Tensor([SingleUseStream(b"a"), SingleUseStream(b"bc")]) == Tensor([[b"a"], [b"bc"]])
    values, splits = parse_examples(SingleUseStream(serialize_example({"n": 7}), b""))["n"]
    assert (values.tolist(), splits.tolist()) == ([7], [0, 1, 1])


def test_parse_examples_rejects_numeric_stream():
    table = pa.table({"a": [1, 2]})
    assert Tensor(table.to_reader()) == Tensor([[1], [2]], "int64")
    with pytest.raises(TypeError):
        parse_examples(table.to_reader())
