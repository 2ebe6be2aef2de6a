"""Errors from `serialize_examples`, and its memory, signal and thread behavior."""

import datetime
import threading
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.assertions import assert_raises_exactly
from tests.leaks import assert_no_leak, measure_peak_memory
from tests.records.support import encode_example, encode_ints
from tests.records.table_strategies import make_expected_examples
from tests.records.table_variants import LARGE_ID, TABLE_CONVERTERS, format_test_id
from tests.signals import assert_interruptible
from tfcore import InvalidArgumentError, Ragged
from tfcore.records import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    OptionalFeature,
    VarLenFeature,
    serialize_examples,
    serialize_sequence_example,
)


@pytest.mark.parametrize("library", ["lists", "chunks", "Polars"])
@pytest.mark.parametrize(
    ("rows", "feature", "message"),
    [
        (
            [[1], None, [], [2, None]],
            None,
            "a list contains a null; only an entire row may be null",
        ),
        ([["a"], None, [], [None]], None, "a list contains a null; only an entire row may be null"),
        (
            [[[1]], None, [], [[2], [None]]],
            None,
            "a list contains a null; only an entire row may be null",
        ),
        ([[[1]], None, [], [None]], None, "a list contains a null; only an entire row may be null"),
        (
            [[[1]], None, [], [[2], [3, 4]]],
            None,
            "an inner list has length 2, expected 1; "
            "for variable shapes, use a TensorFeature or serialize_sequence_example",
        ),
        (
            [[0.5, 1], None, [], [2, 1e300]],
            None,
            "a value is out of range for float32: "
            "expected a real number in [-3.40282e+38, 3.40282e+38], got 1e+300",
        ),
        (
            [1.0, None, 2.0, 2.5],
            OptionalFeature(int),
            "a value is out of range for int64: "
            f"expected an integer in [{-(2**63)}, {2**63 - 1}], got 2.5",
        ),
        (
            [[1, 2], None, [], [256]],
            VarLenFeature("uint8"),
            "a value is out of range for uint8: expected an integer in [0, 255], got 256",
        ),
        (
            [[1, 2], None, [3, 4], []],
            FixedLenFeature([2], int),
            'expected 2 values for FixedLenFeature([2], "int64"), got 0',
        ),
        (
            [[1, 2], None, [], [3]],
            FixedLenSequenceFeature([2], int),
            'expected a multiple of 2 values for FixedLenSequenceFeature([2], "int64"), got 1',
        ),
        (
            [[1], None, [], [2, 3]],
            OptionalFeature(int),
            'expected at most 1 values for OptionalFeature("int64"), got 2',
        ),
    ],
)
def test_serialize_examples_error_names_column_and_row(library, rows, feature, message):
    with assert_raises_exactly(f"column 'x': row 3: {message}"):
        serialize_examples(
            TABLE_CONVERTERS[library](pa.table({"x": rows})), feature and {"x": feature}
        )


def make_cyclic_list():
    items = []
    items.append(items)
    return items


TYPE_ERROR_PREFIX = "expected numbers, strings or lists of them, got"


@pytest.mark.parametrize(
    ("column", "error", "message"),
    [
        ([1, 2, 3], InvalidArgumentError, "expected 2 rows, got 3"),
        ([None, 2**63], InvalidArgumentError, f"row 1: .* int64: .* got {2**63}$"),
        ([0.5, 2**60 + 1], InvalidArgumentError, "row 1: .*float32"),
        (pa.array([None, Decimal(LARGE_ID)]), InvalidArgumentError, "row 1: .*float32"),
        (pa.array([None, Decimal(2**70 + 1)]), InvalidArgumentError, "row 1: .*float32"),
        (
            [["a"], ["b", "\ud800"]],
            InvalidArgumentError,
            "row 1: a value contains a lone surrogate",
        ),
        (np.ma.array([[1], [2]], mask=[[0], [1]]), InvalidArgumentError, "row 1: a list contains"),
        ([[1], pa.array([None, 1])], InvalidArgumentError, "row 1: a list contains a null"),
        (
            Ragged(np.arange(2), [0, 3, 2]),
            InvalidArgumentError,
            "row_splits must be non-decreasing",
        ),
        (make_cyclic_list(), InvalidArgumentError, "the nesting depth exceeds the maximum of 64"),
        (range(2**70), InvalidArgumentError, f"object count {2**70} exceeds"),
        (["a", 1], TypeError, "row 1: a value must be bytes-like or str, got int"),
        ([1, "a"], TypeError, "row 1: a value must be a number, got str"),
        ([{"a": 1}, 1], TypeError, ".*dict"),
        ([{1: 1}] * 2, TypeError, "a field's name must be a str, got int 1"),
        (np.ones(2, complex), TypeError, "expected integers, floats or strings, got complex128"),
        ("ab", TypeError, "expected a column of values, got a single str"),
        (1, TypeError, "expected a column of values, got a single int"),
        (np.array(1), TypeError, "expected a column of values, got a single int64 value"),
        (pa.array([datetime.date.min] * 2), TypeError, f"{TYPE_ERROR_PREFIX} dates and times"),
        (
            pa.array(pd.period_range("2020", periods=2)),
            TypeError,
            f"{TYPE_ERROR_PREFIX} dates and times",
        ),
        (
            pa.array([{"a": datetime.date.min}] * 2),
            TypeError,
            f"field 'a': {TYPE_ERROR_PREFIX} dates",
        ),
        (
            pa.array([[("a", 1)]] * 2, pa.map_(pa.string(), pa.int8())),
            TypeError,
            f"{TYPE_ERROR_PREFIX} maps",
        ),
        (pd.Series(pd.to_datetime([0, None])), TypeError, f"{TYPE_ERROR_PREFIX} dates and times"),
        (np.ones(2, "m8[s]"), TypeError, f"{TYPE_ERROR_PREFIX} dates and times"),
    ],
    ids=format_test_id,
)
def test_serialize_examples_rejects_unsupported_column(column, error, message):
    with pytest.raises(error, match=f"^column 'x': {message}"):
        serialize_examples({"valid": [1, 2], "x": column})


def test_serialize_examples_rejects_invalid_table_or_spec():
    with assert_raises_exactly(
        "table must be an Arrow, Polars or pandas table, a dict of columns or a list of row dicts, "
        "got int",
        TypeError,
    ):
        serialize_examples(1)
    with assert_raises_exactly("row 1 must be a dict, got list", TypeError):
        serialize_examples([{"x": 1}, [1]])
    with assert_raises_exactly("column 0: a feature's name must be a str, got int", TypeError):
        serialize_examples(pd.DataFrame([[1]]))
    with assert_raises_exactly("column 'x': feature names must be unique, got 'x' twice"):
        serialize_examples(pa.table([[1], [2]], ["x", "x"]))
    with assert_raises_exactly("features must name existing columns, got ['y']"):
        serialize_examples({"x": [1]}, {"y": OptionalFeature(int)})
    with assert_raises_exactly("column 'x': expected int64 values, got strings", TypeError):
        serialize_examples(pa.table({"x": ["a"]}), {"x": OptionalFeature(int)})


@given(st.integers(0, 3), st.integers(-(2**31), 2**31 - 1) | st.integers(-2, 8))
def test_serialize_examples_validates_arrow_list_offsets(offset_index, value):
    offsets, items = np.array([0, 2, 2, 5], "i4"), list(range(5))
    buffers = [None, pa.py_buffer(offsets)]
    column = pa.Array.from_buffers(pa.list_(pa.int64()), 3, buffers, children=[pa.array(items)])
    capsules = column.__arrow_c_array__()
    offsets[offset_index] = value
    table = {"x": type("Exporter", (), {"__arrow_c_array__": lambda self: capsules})()}
    if 0 <= offsets[0] <= offsets[1] <= offsets[2] <= offsets[3] <= 5:
        rows = [items[offsets[i] : offsets[i + 1]] for i in range(3)]
        assert serialize_examples(table) == [
            encode_example(("x", encode_ints(*row))) for row in rows
        ]
    else:
        with pytest.raises(InvalidArgumentError, match=r"^column 'x': invalid ArrowArray"):
            serialize_examples(table)


def test_serialize_examples_rejects_out_of_range_dictionary_index():
    column = pa.DictionaryArray.from_arrays(pa.array([0, 2]), pa.array([5, 6]), safe=False)
    with assert_raises_exactly(
        "column 'x': invalid ArrowArray: dictionary indices must be in [0, 2), got 0 to 2"
    ):
        serialize_examples({"x": column})


def test_serialize_examples_rejects_2_gib_row_before_allocating():
    table = {"x": [[b""], [bytes(2**20)] * 2**11]}

    def assert_rejected():
        with pytest.raises(InvalidArgumentError, match=r"^row 1: .* limit is under 2 GiB"):
            serialize_examples(table)

    assert measure_peak_memory(assert_rejected) < 2**20


def test_serialize_examples_peak_memory_is_near_output_size():
    table = pa.table({f"{kind}{i}": [kind()] * 20_000 for i in range(5) for kind in (int, bytes)})
    size = len(serialize_examples(table).data)
    assert measure_peak_memory(lambda: serialize_examples(table)) < 1.1 * size + 16 * len(table)


@pytest.mark.parametrize(
    "serialize",
    [serialize_examples, lambda lists: serialize_sequence_example({}, lists)],
    ids=["table", "steps"],
)
def test_serialize_examples_stops_on_keyboard_interrupt(serialize):
    columns = {"x": np.zeros(4_000_000, np.int8)}
    assert_interruptible(lambda: serialize(columns))


def test_serialize_examples_is_thread_safe():
    table = pa.table({"ids": [list(range(row % 50)) for row in range(5000)], "s": ["a"] * 5000})
    results = []
    threads = [
        threading.Thread(target=lambda: results.append(serialize_examples(table))) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [make_expected_examples(table.to_pydict())] * 4


def test_serialize_examples_does_not_leak():
    word, numbers = "é" * 3, np.arange(2.0)
    builtin_table = {"s": [word, None], "l": [[word], []], "f": numbers, "r": [numbers, None]}

    def serialize_arrow_table(last_row):
        return serialize_examples(pa.table({"s": ["a", None], "l": [[1], last_row]}))

    watch, gauges = [word, numbers], [pa.total_allocated_bytes]
    assert_no_leak(lambda: serialize_examples(builtin_table), watch=watch)
    assert_no_leak(lambda: serialize_examples({"s": [word, 1]}), raises=TypeError, watch=watch)
    assert_no_leak(lambda: serialize_arrow_table([2]), gauges=gauges)
    assert_no_leak(
        lambda: serialize_arrow_table([None]), raises=InvalidArgumentError, gauges=gauges
    )
