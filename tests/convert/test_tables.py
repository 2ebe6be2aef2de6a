"""A table converts to a 2-D tensor column by column. Only an explicit dtype rounds integers."""

import datetime
import json
import random
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.assertions import assert_raises_exactly
from tests.codec.tensor.support import assert_same_array
from tests.mutations import call_or_none
from tests.records.table_variants import ArrowStreamOnly
from tfcore import InvalidArgumentError, Tensor, make_ndarray, make_tensor_proto

pytestmark = pytest.mark.filterwarnings("error")

DTYPE_HINT = "specify an integer dtype to preserve it, or a float dtype to round it"


class ArrowArrayOnly:
    def __init__(self, source):
        self.__arrow_c_array__ = source.__arrow_c_array__


def to_numpy_frame(table):
    return pd.DataFrame({name: table[name].to_numpy() for name in table.column_names})


def to_nullable_frame(table):
    return pd.DataFrame(
        {name: pd.array(table[name].to_numpy()) for name in table.column_names}, index=None
    )


def to_sparse_frame(table):
    columns = to_numpy_frame(table).items()
    return pd.DataFrame({name: pd.arrays.SparseArray(column) for name, column in columns})


def split_into_chunks(table):
    return pa.concat_tables([table[:1], pa.concat_tables([table, table])[len(table) + 1 :]])


ARROW_TABLES = {
    "pandas on Arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "Polars": pl.from_arrow,
    "Polars struct": lambda table: pl.from_arrow(table).to_struct(),
    "pyarrow": split_into_chunks,
    "record batch": lambda table: table.combine_chunks().to_batches()[0],
    "stream protocol": lambda table: ArrowStreamOnly(split_into_chunks(table)),
}
TABLES = {
    "pandas": to_numpy_frame,
    "nullable pandas": to_nullable_frame,
    "sparse pandas": to_sparse_frame,
    "categorical pandas": lambda table: to_numpy_frame(table).astype("category"),
    **ARROW_TABLES,
}
each_table = pytest.mark.parametrize("convert_table", TABLES.values(), ids=list(TABLES))
each_arrow_table = pytest.mark.parametrize(
    "convert_table", ARROW_TABLES.values(), ids=list(ARROW_TABLES)
)


@each_table
def test_tensor_preserves_ids_mixed_with_floats_and_bools(convert_table):
    table = pa.table({"id": [1234567891], "t": [1700000001.5], "ok": [True]})
    assert_same_array(
        Tensor(convert_table(table)).numpy(), np.array([[1234567891, 1700000001.5, 1]])
    )
    assert_same_array(
        make_ndarray(make_tensor_proto([convert_table(table)]))[0],
        Tensor(convert_table(table)).numpy(),
    )


@each_table
@pytest.mark.parametrize("dtype", [None, "int64"])
def test_tensor_promotes_uint64_and_int64_to_int64(convert_table, dtype):
    table = pa.table({"u": pa.array([2**60 + 1], pa.uint64()), "i": [-1]})
    assert_same_array(Tensor(convert_table(table), dtype).numpy(), np.array([[2**60 + 1, -1]]))


@each_table
def test_tensor_rounds_table_integer_only_with_explicit_dtype(convert_table):
    table = pa.table({"x": [0.5, 0.5], "id": [1, 2**53 + 1]})
    with assert_raises_exactly(
        f"column 'id': element 1 ({2**53 + 1}) has no exact float64 representation; {DTYPE_HINT}"
    ):
        Tensor(convert_table(table))
    assert Tensor(convert_table(table), "float64").numpy()[1, 1] == 2**53
    assert Tensor([convert_table(table)], "float32").numpy()[0, 1, 1] == 2**53


def make_random_column(rng, dtype, row_count):
    """Return Python values of `dtype`, mostly near the range limits of other dtypes."""
    if dtype.kind == "b":
        return [rng.random() < 0.5 for _ in range(row_count)]
    if dtype.kind == "f":
        choices = [0.0, 1.0, -3.0, 0.1, 2.0**24 + 2, 1700000001.5, 2.0**63, 1e30]
        return np.array(rng.choices(choices, k=row_count), dtype).tolist()
    info = np.iinfo(dtype)
    boundaries = [2**bits + step for bits in (0, 7, 11, 24, 31, 53, 60, 63) for step in (-1, 0, 1)]
    choices = [n for n in (*boundaries, *(-n for n in boundaries)) if info.min <= n <= info.max]
    return rng.choices([*choices, info.min, info.max], k=row_count)


def cast_exactly(value, dtype):
    """Return a Python number cast to `dtype`, or None if it is out of range."""
    if dtype.kind == "f":
        return float(dtype.type(value))
    is_in_range = value == int(value) and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
    return int(value) if is_in_range else None


@each_table
def test_tensor_matches_exact_values_for_random_tables(convert_table):
    rng, results = random.Random(1), set()
    for _ in range(40):
        dtypes = [*map(np.dtype, rng.choices("?bBhHiIqQqQfdd", k=rng.randint(1, 4)))]
        row_count = rng.randint(1, 3)
        columns = [make_random_column(rng, dtype, row_count) for dtype in dtypes]
        table = pa.table({f"c{i}": np.array(columns[i], dtypes[i]) for i in range(len(dtypes))})
        values = [value for row in zip(*columns, strict=True) for value in row]
        promoted = np.result_type(*dtypes)
        if promoted.kind == "f" and all(dtype.kind != "f" for dtype in dtypes):
            promoted = np.dtype(np.int64)
        for requested_dtype in None, "int64", "uint64", "float64":
            dtype = np.dtype(requested_dtype or promoted)
            expected = (
                values if dtype.kind == "b" else [cast_exactly(value, dtype) for value in values]
            )
            is_rejected = None in expected or (requested_dtype is None and expected != values)
            tensor = call_or_none(
                InvalidArgumentError, Tensor, convert_table(table), requested_dtype
            )
            assert (tensor is None) == is_rejected, (table, requested_dtype)
            if tensor is not None:
                assert (tensor.shape, tensor.numpy().dtype) == ((row_count, len(dtypes)), dtype)
                assert tensor.numpy().ravel().tolist() == expected, (table, requested_dtype)
            results.add((requested_dtype, is_rejected))
    assert len(results) >= 7  # An explicit float64 rejects none of these values.


@pytest.mark.parametrize(
    ("column", "dtype"),
    [([1, 2], "int64"), ([2**60 + 1, 2], "int64"), ([0.1, 2], "float64"), ([True, False], "int8")],
)
@pytest.mark.parametrize("library", ["pandas", "Polars"])
def test_tensor_infers_64_bit_dtype_for_object_column(library, column, dtype):
    int8_column = np.ones(2, np.int8)
    if library == "pandas":
        table = pd.DataFrame({"a": pd.Series(column, dtype=object), "b": int8_column})
    else:
        table = pl.DataFrame({"a": pl.Series(column, dtype=pl.Object), "b": int8_column})
    assert Tensor(table) == Tensor([[value, 1] for value in column], dtype)


@each_arrow_table
def test_tensor_converts_decimals_without_rounding_integers(convert_table):
    def make_table(text):
        return convert_table(
            pa.table({"d": pa.array([Decimal(text)], pa.decimal128(30, 2)), "n": [1]})
        )

    assert Tensor(make_table("123456789.25")) == Tensor([[123456789.25, 1]], "float64")
    assert Tensor(make_table(2**60 + 1), "int64") == Tensor([[2**60 + 1, 1]], "int64")
    with pytest.raises(InvalidArgumentError, match=r"column 'd': .* has no exact float64"):
        Tensor(make_table(2**60 + 1))


@each_arrow_table
@pytest.mark.parametrize("dtype", [None, "int64"])
@pytest.mark.parametrize(
    "value",
    [datetime.date(2020, 1, 1), datetime.datetime(2020, 1, 1), datetime.timedelta(1)],
    ids=["date", "timestamp", "duration"],
)
def test_tensor_rejects_dates_and_times(convert_table, value, dtype):
    with pytest.raises(InvalidArgumentError, match=r"column 'when': .*not a TensorFlow dtype"):
        Tensor(convert_table(pa.table({"n": [1], "when": [value]})), dtype)
    with pytest.raises(InvalidArgumentError, match="not a TensorFlow dtype"):
        Tensor(pl.Series([value]), dtype)


@each_arrow_table
def test_tensor_reports_row_and_column_of_null(convert_table):
    with assert_raises_exactly("element 3 is null (row 1 of column 'b')"):
        Tensor(convert_table(pa.table({"a": [1, 2], "b": [0.5, None]})))


@each_arrow_table
def test_tensor_rejects_incompatible_columns(convert_table):
    text = "the columns must have a common dtype, but column 'a' is int64 and column 'b' is string"
    with assert_raises_exactly(text, TypeError):
        Tensor(convert_table(pa.table({"a": [1], "b": ["x"]})))
    with pytest.raises(InvalidArgumentError, match=r"column 'b' has shape \[1, 2\]"):
        Tensor(convert_table(pa.table({"a": [1], "b": [[1, 2]]})))


@each_arrow_table
def test_tensor_adds_dimension_for_list_columns(convert_table):
    table = pa.table({"a": [[1, 2], [3, 4]], "b": [[0.5, 6], [7, 8]]})
    assert Tensor(convert_table(table)) == Tensor([[[1, 2], [0.5, 6]], [[3, 4], [7, 8]]], "float64")


def test_tensor_accepts_table_without_rows_or_columns():
    assert Tensor(pl.DataFrame(schema={"a": pl.Int8, "b": pl.UInt8})).numpy().dtype == np.int16
    assert Tensor(pd.DataFrame(index=range(2)), "int8").shape == (2, 0)


def test_tensor_preserves_dtype_of_empty_list_column():
    assert_same_array(
        Tensor(pa.array([], pa.list_(pa.int8(), 3))).numpy(), np.empty((0, 3), np.int8)
    )
    assert_same_array(Tensor(pl.Series([], dtype=pl.List(pl.Float64))).numpy(), np.empty((0, 0)))


def test_tensor_views_uniform_pandas_frame():
    table = pd.DataFrame({"a": [1.0, 2.0]})
    assert np.shares_memory(np.asarray(Tensor(table, copy=False)), np.asarray(table))


def test_tensor_preserves_sparse_uint64_values():
    column = pd.Series(pd.arrays.SparseArray(np.array([0, 2**60 + 1], np.uint64)))
    assert Tensor(column) == Tensor([0, 2**60 + 1], "uint64")


def test_tensor_rejects_null_in_bool_categorical():
    with assert_raises_exactly("element 1 is null"):
        Tensor(pd.Series([True, None], dtype="category"))


def test_tensor_rejects_polars_int128():
    with pytest.raises(InvalidArgumentError, match="not a TensorFlow dtype"):
        Tensor(pl.Series([2**60 + 1], dtype=pl.Int128), "int64")


PHYSICAL = np.arange(72, dtype=np.int16).reshape(3, 2, 3, 4)
LOGICAL = PHYSICAL.transpose(0, 2, 3, 1)


def make_permuted_tensors():
    arrow_type = pa.fixed_shape_tensor(pa.int16(), [2, 3, 4], permutation=[1, 2, 0])
    storage = pa.FixedSizeListArray.from_arrays(PHYSICAL.ravel(), 24)
    return pa.ExtensionArray.from_storage(arrow_type, storage)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda column: column,
        lambda column: pa.chunked_array([column[:1], column[1:]]),
        lambda column: pd.Series(pd.arrays.ArrowExtensionArray(column)),
        ArrowArrayOnly,
    ],
    ids=["pyarrow", "chunked", "pandas", "array protocol"],
)
def test_tensor_applies_fixed_shape_permutation(wrap):
    assert_same_array(Tensor(wrap(make_permuted_tensors())).numpy(), LOGICAL)
    assert_same_array(Tensor(wrap(make_permuted_tensors()[1:])).numpy(), LOGICAL[1:])


def test_tensor_applies_nested_fixed_shape_permutation():
    column = make_permuted_tensors()
    assert_same_array(Tensor(pa.table({"a": column})).numpy(), LOGICAL[:, None])
    assert_same_array(Tensor(pa.ListArray.from_arrays([0, 3], column)).numpy(), LOGICAL[None])


@pytest.mark.parametrize(
    "layout", [{}, [], {"shape": [5]}, {"shape": [2, 2], "permutation": [0, 0]}, {"shape": "ab"}]
)
def test_tensor_rejects_invalid_fixed_shape_metadata(layout):
    storage = pa.array([[1, 2, 3, 4]], pa.list_(pa.int8(), 4))
    metadata = {
        "ARROW:extension:name": "arrow.fixed_shape_tensor",
        "ARROW:extension:metadata": json.dumps(layout),
    }

    class ExtensionArrayProducer:
        def __arrow_c_array__(self, requested_schema=None):
            field = pa.field("a", storage.type, metadata=metadata)
            return field.__arrow_c_schema__(), storage.__arrow_c_array__()[1]

    with pytest.raises(InvalidArgumentError, match=r"invalid arrow.fixed_shape_tensor metadata"):
        Tensor(ExtensionArrayProducer())
