"""Ragged: conversion to lists, dense arrays, Arrow arrays and data frames."""

import gc
import itertools
import pickle

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.assertions import assert_raises_exactly
from tests.leaks import assert_no_leak
from tfcore import Ragged, StringList

SPLITS = np.array([0, 2, 2, 3])
NUMBERS = Ragged(np.array([1, 2, 300]), SPLITS)
WORDS = Ragged(StringList([b"a\0", b"", "é"]), SPLITS)
NESTED = Ragged(NUMBERS, np.array([0, 1, 3]))


def make_ragged(rows):
    values = np.array([*itertools.chain(*rows)], np.int8)
    return Ragged(values, np.cumsum([0, *map(len, rows)]))


def test_ragged_unpacks_after_pickling():
    values, splits = pickle.loads(pickle.dumps(WORDS))
    assert (values, splits.tolist()) == (WORDS.values, [0, 2, 2, 3])


@given(st.lists(st.lists(st.integers(-128, 127), max_size=5), max_size=5))
def test_ragged_conversions_return_the_same_rows(rows):
    ragged, width = make_ragged(rows), max(map(len, rows), default=0)
    assert (ragged.nrows(), ragged.row_lengths().tolist()) == (len(rows), list(map(len, rows)))
    assert ragged.tolist() == pa.array(ragged).to_pylist() == rows
    dense = ragged.to_dense(-1)
    assert (dense.dtype, dense.shape) == (np.int8, (len(rows), width))
    assert dense.tolist() == [row + [-1] * (width - len(row)) for row in rows]


@pytest.mark.parametrize(
    ("ragged", "rows", "dense", "item"),
    [
        (
            WORDS,
            [[b"a\0", b""], [], ["é".encode()]],
            [[b"a\0", b""], [b"", b""], ["é".encode(), b""]],
            pa.large_binary(),
        ),
        (Ragged([b"a\0"], [0, 0, 1]), [[], [b"a\0"]], [[b""], [b"a\0"]], pa.large_binary()),
        (
            NESTED,
            [[[1, 2]], [[], [300]]],
            [[[1, 2], [0, 0]], [[0, 0], [300, 0]]],
            pa.large_list(pa.int64()),
        ),
        (
            Ragged(np.arange(4, dtype=">u2").reshape(2, 2).T, np.array([0, 0, 2], "u1")),
            [[], [[0, 2], [1, 3]]],
            [[[0, 0], [0, 0]], [[0, 2], [1, 3]]],
            pa.list_(pa.uint16(), 2),
        ),
        (Ragged(np.array([True]), [0, 1, 1]), [[True], []], [[True], [False]], pa.bool_()),
        (Ragged(np.ones(1, ml_dtypes.bfloat16), [0, 1]), [[1.0]], [[1.0]], pa.float32()),
    ],
    ids=["strings", "a list", "nested", "rank 2", "bool", "bfloat16"],
)
def test_ragged_supports_each_value_type(ragged, rows, dense, item):
    column = pa.array(ragged)
    column.validate(full=True)
    assert column.type == pa.large_list(item)
    assert ragged.tolist() == column.to_pylist() == rows
    assert ragged.to_dense().tolist() == dense


def test_to_dense_rounds_only_float_padding():
    assert WORDS.to_dense("é")[1].tolist() == ["é".encode()] * 2
    assert Ragged(np.ones(3, "f4"), SPLITS).to_dense(0.1)[1, 0] == np.float32(0.1)
    with assert_raises_exactly("padding must be bytes or str for strings, got 0"):
        WORDS.to_dense(0)
    for dtype, padding in ("u1", -1), ("i8", 0.5), ("i8", np.nan), ("f4", 1e39), ("f4", "1"):
        with assert_raises_exactly(
            f"padding must be representable as {np.dtype(dtype)}, got {padding!r}"
        ):
            Ragged(np.ones(3, dtype), SPLITS).to_dense(padding)


@pytest.mark.parametrize("method", [Ragged.tolist, Ragged.to_dense, Ragged.row_lengths, pa.array])
@pytest.mark.parametrize(
    ("splits", "reason"),
    [
        ([], "must be a non-empty 1-D array of integers, got shape [0] of float64"),
        ([0.0, 3.0], "must be a non-empty 1-D array of integers, got shape [2] of float64"),
        ([1, 3], "must start at 0 and end at 3, the number of values, got 1 and 3"),
        ([0, 4], "must start at 0 and end at 3, the number of values, got 0 and 4"),
        ([0, 2**40, 3], f"must be non-decreasing, but row 1 starts at {2**40} and ends at 3"),
    ],
)
def test_ragged_rejects_invalid_row_splits(method, splits, reason):
    with assert_raises_exactly(f"row_splits {reason}"):
        method(Ragged(np.arange(3), np.array(splits)))


def test_arrow_export_views_values_and_copies_row_splits():
    values, splits = np.arange(3), SPLITS.copy()
    column = pa.array(Ragged(values, splits))
    assert column.values.buffers()[1].address == values.ctypes.data
    splits[1] = 2**40
    del values
    gc.collect()
    assert column.to_pylist() == [[0, 1], [], [2]]


@pytest.mark.parametrize(
    ("ragged", "arrow_type"),
    [
        (NUMBERS, pa.list_(pa.int16())),
        (NUMBERS, pa.large_list(pa.field("element", pa.float32(), nullable=False))),
        (WORDS, pa.list_(pa.string())),
        (WORDS, pa.large_list(pa.binary_view())),
        (NESTED, pa.list_(pa.list_(pa.uint64()))),
    ],
)
def test_arrow_export_returns_requested_type(ragged, arrow_type):
    column = pa.Array._import_from_c_capsule(
        *ragged.__arrow_c_array__(arrow_type.__arrow_c_schema__())
    )
    column.validate(full=True)
    assert column.equals(pa.array(ragged.tolist(), arrow_type))


@pytest.mark.parametrize(
    ("ragged", "arrow_type", "reason"),
    [
        (NUMBERS, pa.int64(), "lists cannot be exported as the Arrow type 'l'"),
        (NUMBERS, pa.list_(pa.int64(), 2), "lists cannot be exported as the Arrow type '+w:2'"),
        (NUMBERS, pa.list_(pa.int8()), "the value 300 cannot be exported as the Arrow type 'c'"),
        (NUMBERS, pa.list_(pa.string()), "int64 values cannot be exported as the Arrow type 'u'"),
        (WORDS, pa.list_(pa.int64()), "strings cannot be exported as the Arrow type 'l'"),
        (
            Ragged(np.array([2**53 + 1]), [0, 1]),
            pa.list_(pa.float64()),
            f"the value {2**53 + 1} cannot be exported as the Arrow type 'g'",
        ),
        (
            Ragged(np.array([-1]), [0, 1]),
            pa.list_(pa.uint64()),
            "the value -1 cannot be exported as the Arrow type 'L'",
        ),
    ],
)
def test_arrow_export_rejects_incompatible_type(ragged, arrow_type, reason):
    with assert_raises_exactly(reason):
        pa.array(ragged, arrow_type)


def test_arrow_export_does_not_leak():
    watch = [NUMBERS.values, WORDS.values]
    assert_no_leak(lambda: (pa.array(NESTED), pa.array(WORDS)), watch=watch)
    assert_no_leak(NESTED.__arrow_c_array__, watch=watch)


@pytest.mark.parametrize(
    ("ragged", "shape", "expected"),
    [
        (NUMBERS, (None, 1), [[1], [-1], [300]]),
        (NUMBERS, (None, 3), [[1, 2, -1], [-1, -1, -1], [300, -1, -1]]),
        (NUMBERS, (1, None), [[1, 2]]),
        (NUMBERS, (4, 1), [[1], [-1], [300], [-1]]),
        (NUMBERS, (None, 0), [[], [], []]),
        (NESTED, (None, 1, 3), [[[1, 2, -1]], [[-1, -1, -1]]]),
        (Ragged(np.array([[1, 2]]), [0, 1]), (None, 2, 1), [[[1], [-1]]]),
        (Ragged(np.array([[1]]), [0, 1]), (None, None, 2), [[[1, -1]]]),
    ],
)
def test_to_dense_truncates_and_pads_to_shape(ragged, shape, expected):
    assert ragged.to_dense(-1, shape=shape).tolist() == expected


def test_to_dense_pads_strings_to_shape():
    assert WORDS.to_dense("-", (2, 3)).tolist() == [[b"a\0", b"", b"-"], [b"-"] * 3]


@pytest.mark.parametrize("shape", [[2], [1, 2, 3], [None, -1]])
def test_to_dense_rejects_invalid_shape(shape):
    with assert_raises_exactly(f"shape must have 2 sizes, each non-negative or None, got {shape}"):
        NUMBERS.to_dense(shape=shape)


def test_equality_returns_bool():
    for ragged in NUMBERS, WORDS, NESTED:
        assert (ragged == pickle.loads(pickle.dumps(ragged))) is True
    for other in WORDS, NESTED, Ragged(NUMBERS.values, [0, 1, 2, 3]), tuple(NUMBERS):
        assert (other == NUMBERS) is False
    assert (Ragged(NUMBERS.values + 1, SPLITS) != NUMBERS) is True


def test_ragged_is_immutable():
    with assert_raises_exactly("Ragged is immutable: cannot set 'values'", AttributeError):
        NUMBERS.values = None


@pytest.mark.parametrize("ragged", [NUMBERS, WORDS, NESTED])
def test_dataframes_read_rows_or_raise(ragged):
    ids = np.arange(ragged.nrows())
    for batch in {"x": ragged}, {"id": ids, "x": ragged}:
        assert pl.DataFrame(batch)["x"].to_list() == ragged.tolist()
        assert len(pa.table(batch).to_pandas()) == ragged.nrows()
        with pytest.raises((TypeError, ValueError), match=r"not an array|same length"):
            pd.DataFrame(batch)
