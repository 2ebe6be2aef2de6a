"""Splitting a table into its columns."""

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.assertions import assert_raises_exactly
from tests.leaks import assert_no_leak
from tfcore import StringList
from tfcore._convert.tables import split_table

COLUMNS = {"a": ["x", "y", "z"], "b": ["1", "22", "333"]}


def make_stream(columns):
    return pa.table(columns).to_reader(max_chunksize=2)


def make_sliced_struct(columns):
    padded = {name: [None, *values] for name, values in columns.items()}
    return pa.record_batch(padded).to_struct_array()[1:]


@pytest.mark.parametrize(
    "make_table",
    [dict, pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch, make_stream, make_sliced_struct],
)
def test_split_table_accepts_each_library(make_table):
    columns, row_count = split_table(make_table(COLUMNS))
    assert {name: StringList(column).tolist(text=True) for name, column in columns} == COLUMNS
    assert row_count == (None if make_table is dict else 3)


@pytest.mark.parametrize("value", [[1], "a", pd.Series([1]), pl.Series([1]), pa.array([1])])
def test_split_table_returns_none_for_other_values(value):
    assert split_table(value) is None


def test_split_table_preserves_field_null_and_rejects_null_row():
    ((_, column),) = split_table(pa.array([{"a": "x"}, {"a": None}])).columns
    assert column.find_first_null() == 1
    with assert_raises_exactly("row 2 is null"):
        split_table(pa.chunked_array([[{"a": "x"}], [{"a": "y"}, None]]))


def test_split_table_does_not_leak_arrow_memory():
    assert_no_leak(lambda: split_table(make_stream(COLUMNS)), gauges=[pa.total_allocated_bytes])
