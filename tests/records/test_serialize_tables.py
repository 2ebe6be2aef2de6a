"""`serialize_examples` on the tables of each library, and on each column layout."""

import subprocess
import sys
from decimal import Decimal

import duckdb
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings

from tests.records.support import encode_example, encode_floats, encode_ints, parametrize_golden
from tests.records.table_strategies import make_expected_examples, tables
from tests.records.table_variants import LARGE_ID, TABLE_CONVERTERS, format_test_id
from tfcore import InvalidArgumentError, Ragged, StringList, Tensor
from tfcore.records import (
    FixedLenFeature,
    OptionalFeature,
    VarLenFeature,
    serialize_example,
    serialize_examples,
)


@parametrize_golden("written_tables")
@pytest.mark.parametrize("library", TABLE_CONVERTERS)
def test_serialize_examples_matches_tensorflow_golden_bytes(row, library):
    table = TABLE_CONVERTERS[library](pa.table(row.columns))
    if library == "Polars":  # Polars renames a column whose name is empty.
        table.columns = list(row.columns)
    records = serialize_examples(table)
    assert (type(records), records) == (StringList, row.records)


@settings(max_examples=60)
@given(tables())
def test_serialize_examples_matches_oracle_for_random_tables(columns):
    table, expected = pa.table(columns), make_expected_examples(columns)
    for name, convert_table in TABLE_CONVERTERS.items():
        if name != "Polars" or "" not in columns:  # Polars renames an empty name.
            assert serialize_examples(convert_table(table)) == expected, name


@pytest.mark.parametrize("library", ["lists", "pyarrow", "Polars"])
def test_serialize_examples_handles_many_blocks_and_long_rows(library):
    rng = np.random.default_rng(0)
    null_masks = rng.random((3, 700)) < 0.3
    columns = {
        "ids": [rng.integers(0, 2 ** (1 + row % 40), row % 300).tolist() for row in range(700)],
        "text": ["é" * (40_000 if row % 50 == 0 else row % 70) for row in range(700)],
        "words": [[b"w" * (i % 19) for i in range(row % 7 * 30)] for row in range(700)],
    }
    for column, null_mask in zip(columns.values(), null_masks, strict=True):
        column[:] = [
            None if is_null else row for is_null, row in zip(null_mask, column, strict=True)
        ]
    assert serialize_examples(
        TABLE_CONVERTERS[library](pa.table(columns))
    ) == make_expected_examples(columns)


def test_serialize_examples_accepts_duckdb_relation():
    query = """select i::tinyint as i, 1.5 as literal, sum(i) over () as total, 'a'::enum('a') as e,
        [i, 2]::int[2] as pair, if(i = 0, null, ['x']) as words from range(2) t(i)"""
    assert serialize_examples(duckdb.sql(query)) == make_expected_examples(
        {"i": [0, 1], "literal": [1.5] * 2, "total": [1.0] * 2, "e": ["a"] * 2}
        | {"pair": [[0, 2], [1, 2]], "words": [None, ["x"]]}
    )


def test_serialize_examples_does_not_require_pyarrow():
    program = """if True:
        import sys; sys.modules["pyarrow"] = None
        import pandas, polars, tfcore.records
        columns = {"i": [1, 2], "s": ["a", None], "l": [None, [0.5]]}
        for table in polars.DataFrame(columns), pandas.DataFrame(columns):
            print(*map(bytes.hex, tfcore.records.serialize_examples(table)))
    """
    expected = make_expected_examples({"i": [1, 2], "s": ["a", None], "l": [None, [0.5]]})
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert list(map(bytes.fromhex, output.split())) == expected * 2


WORDS = ["a", None, "a word of over twelve bytes", "é"]
NUMBERS = [1, None, 0, 100]
LISTS = [[1, 2], None, [], [3]]
PAIRS = [[1, 2], None, [3, 4], [5, 6]]
ARROW_LAYOUTS = [
    *(
        (pa.array(NUMBERS, f"{sign}int{bits}"), NUMBERS)
        for sign in ("", "u")
        for bits in (8, 16, 32, 64)
    ),
    *(
        (pa.array([0.5, None, -2], arrow_type), [0.5, None, -2])
        for arrow_type in ("float16", "float32")
    ),
    (pa.array([True, None, False] * 4), [1, None, 0] * 4),
    *((pa.array(WORDS, arrow_type), WORDS) for arrow_type in (pa.large_string(), pa.binary_view())),
    (pa.array([b"ab", None, b"\0\0"], pa.binary(2)), [b"ab", None, b"\0\0"]),
    (pa.array(WORDS).dictionary_encode(), WORDS),
    (pa.array(NUMBERS).dictionary_encode("encode"), NUMBERS),
    (pa.DictionaryArray.from_arrays([3, None, 1, 0], pa.array(LISTS)), [[3], None, None, [1, 2]]),
    (pa.RunEndEncodedArray.from_arrays([2, 3, 5], ["a", None, "b"]), ["a", "a", None, "b", "b"]),
    *(
        (pa.array(LISTS, arrow_type(pa.int8())), LISTS)
        for arrow_type in (pa.large_list, pa.list_view, pa.large_list_view)
    ),
    (pa.ListViewArray.from_arrays([2, 0, 1], [1, 3, 1], [7, 8, 9]), [[9], [7, 8, 9], [8]]),
    (pa.array(PAIRS, pa.list_(pa.int64(), 2)), PAIRS),
    (pa.array([[[1, 2], [3, 4]], None, [[5, 6]]]), [[1, 2, 3, 4], None, [5, 6]]),
    (
        pa.array([[["a"]], [["b"], ["c"]]], pa.list_(pa.list_(pa.string(), 1))),
        [["a"], ["b", "c"]],
    ),
    *(
        (pa.array([Decimal("1.25"), None, Decimal(-3)], arrow_type(9, 2)), [1.25, None, -3])
        for arrow_type in (pa.decimal32, pa.decimal64, pa.decimal128, pa.decimal256)
    ),
    (pa.array([Decimal("0.1"), Decimal(-2)], pa.decimal128(38, 30)), [0.1, -2]),
    (pa.array([0, None, 5], pa.int8()).cast(pa.bool8()), [0, None, 1]),
]


@pytest.mark.parametrize(("column", "rows"), ARROW_LAYOUTS, ids=format_test_id)
def test_serialize_examples_accepts_each_arrow_layout(column, rows):
    expected = make_expected_examples({"x": rows})
    assert serialize_examples({"x": column}) == expected
    chunked = pa.chunked_array([column[1:], column[:0], column[:1]])
    assert serialize_examples({"x": chunked}) == [*expected[1:], expected[0]]


def mask_first_element(values):
    """Return an array whose first element is null, with its data still in the buffers."""
    buffers = [pa.py_buffer(b"\xfe"), *values.buffers()[1 : values.type.num_buffers]]
    children = [values.values] if pa.types.is_list(values.type) else None
    return pa.Array.from_buffers(values.type, len(values), buffers, children=children)


@pytest.mark.parametrize(
    "values",
    [pa.array([float(LARGE_ID), 1]), pa.array([2**63, 1], "uint64"), pa.array([[None, 5], [1]])],
    ids=format_test_id,
)
def test_serialize_examples_ignores_data_under_nulls(values):
    expected = make_expected_examples({"x": [None, values[1].as_py()]})
    assert serialize_examples({"x": mask_first_element(values)}) == expected


def test_serialize_examples_applies_fixed_shape_permutation():
    physical = np.arange(48).reshape(2, 2, 3, 4)
    arrow_type = pa.fixed_shape_tensor(pa.int64(), [2, 3, 4], permutation=[1, 2, 0])
    rows = [physical[0].ravel(), None, physical[1].ravel()]
    column = pa.ExtensionArray.from_storage(arrow_type, pa.array(rows, arrow_type.storage_type))
    first, last = physical.transpose(0, 2, 3, 1).reshape(2, 24).tolist()
    assert serialize_examples({"x": column}) == make_expected_examples({"x": [first, None, last]})
    list_column = pa.ListArray.from_arrays([0, 2], column.drop_null())
    assert serialize_examples({"x": list_column}) == make_expected_examples({"x": [first + last]})


def make_object_array(*items):
    return np.fromiter(items, object)


SPLITS = np.array([0, 2, 2, 3])
NON_ARROW_COLUMNS = [
    (np.arange(8, dtype=">i2").reshape(2, 2, 2), [[0, 1, 2, 3], [4, 5, 6, 7]]),
    (np.arange(4.0).reshape(2, 2).T, [[0.0, 2], [1, 3]]),
    (np.array([1.5, np.nan]), [1.5, np.nan]),
    (np.array([3], ml_dtypes.bfloat16), [3.0]),
    (np.broadcast_to(np.uint64(7), 3), [7, 7, 7]),
    (np.array([["a", "é"], ["", "b"]]), [["a", "é"], ["", "b"]]),
    (np.array(["a", None], np.dtypes.StringDType(na_object=None)), ["a", None]),
    (np.array([[b"a\0"], [b""]], object), [[b"a\0"], [b""]]),
    (np.ma.array([1, 2], mask=[True, False]), [None, 2]),
    (np.ma.array([1, 2]), [1, 2]),
    (Tensor([[1, 2], [3, 4]], "uint8"), [[1, 2], [3, 4]]),
    (Tensor([b"a\0", b""]), [b"a\0", b""]),
    (StringList(["a", "b", ""])[1:], ["b", ""]),
    (Ragged(np.arange(3), SPLITS), [[0, 1], [], [2]]),
    (Ragged(StringList(["a", "b", "c"]), SPLITS.astype("i4")), [["a", "b"], [], ["c"]]),
    (Ragged(np.arange(6).reshape(3, 2), SPLITS), [[0, 1, 2, 3], [], [4, 5]]),
    (range(2), [0, 1]),
    ((1, 2.5, None), [1.0, 2.5, None]),
    ([True, 2, np.uint64(2**60 + 1), np.int8(-1)], [1, 2, 2**60 + 1, -1]),
    ([np.float32(0.5), np.nan, pd.NA], [0.5, np.nan, None]),
    (["a", np.nan, pd.NA, pd.NaT, bytearray(b"b")], ["a", None, None, None, "b"]),
    ([1, [2, 3], (), np.nan, range(1)], [1, [2, 3], [], None, [0]]),
    ([np.ones(2, "i1"), None, np.arange(4, dtype="i1")[::2]], [[1, 1], None, [0, 2]]),
    ([np.ones(1, "i1"), np.ones(1, "f4") / 2, np.array(3)], [[1.0], [0.5], [3]]),
    ([np.ones((1, 2), "i1"), np.zeros((2, 2), "i1")], [[1, 1], [0] * 4]),
    ([make_object_array("a", "b"), StringList(["c"]), pa.array(["d"])], [["a", "b"], ["c"], ["d"]]),
    ([Decimal("0.5"), None], [0.5, None]),
    (pd.Series([0.5, np.nan]), [0.5, None]),
    (pd.Series([2**60 + 1, None], dtype="UInt64"), [2**60 + 1, None]),
    (pd.Series([True, None], dtype="boolean"), [1, None]),
    (pd.Series(["a", None], dtype="string[python]"), ["a", None]),
    (pd.Series(["a", None, "a"], dtype="category"), ["a", None, "a"]),
    (pd.Series(pd.Categorical.from_codes([-1, 0], [2**60 + 1])), [None, 2**60 + 1]),
    (pd.Series([0, 2**60 + 1], dtype=pd.SparseDtype("uint64", 0)), [0, 2**60 + 1]),
    (pd.Series([None, 3], dtype=pd.SparseDtype("int64", np.nan)), [None, 3]),
    (pd.Series([1, 2, 3], index=[9, 9, 0])[::2], [1, 3]),
    (pd.Index(["a", "b"]), ["a", "b"]),
    (pl.Series(["a", None, "a"], dtype=pl.Categorical), ["a", None, "a"]),
    (pl.Series([0.5, np.nan, None]), [0.5, np.nan, None]),
    (pl.Series([1, None], dtype=pl.Object), [1, None]),
]


@pytest.mark.parametrize(("column", "rows"), NON_ARROW_COLUMNS, ids=format_test_id)
def test_serialize_examples_accepts_each_non_arrow_column(column, rows):
    assert serialize_examples({"x": column}) == make_expected_examples({"x": rows})


def test_serialize_examples_includes_only_named_pandas_index():
    frame = pd.DataFrame({"id": [5, 6, 7], "x": [1, 2, 3]})[1:]
    expected = make_expected_examples({"id": [6, 7], "x": [2, 3]})
    for variant in frame, frame.set_index("id"), frame.set_index("id", drop=False):
        assert serialize_examples(variant) == expected


def test_serialize_examples_accepts_empty_tables():
    assert serialize_examples({}) == serialize_examples({"x": [], "y": np.zeros((0, 2))}) == []
    assert serialize_examples(pa.schema({"x": pa.list_(pa.string())}).empty_table()) == []
    assert serialize_examples(pd.DataFrame(index=range(2))) == [serialize_example({})] * 2
    for nulls in [None], pa.nulls(1), pa.nulls(1, pa.string()), pd.Series([np.nan]):
        assert serialize_examples({"x": nulls}) == [encode_example()]


@pytest.mark.parametrize(
    ("column", "feature"),
    [
        ([[]], b""),
        (pa.array([[]]), b""),
        (np.zeros((1, 0), "i1"), encode_ints()),
        ([np.zeros(0, "f4")], encode_floats()),
        (pa.array([[]], pa.list_(pa.float64())), encode_floats()),
    ],
    ids=format_test_id,
)
def test_serialize_examples_infers_kind_of_empty_lists_from_column_type(column, feature):
    assert serialize_examples({"x": column}) == [encode_example(("x", feature))]
    assert serialize_examples({"x": column}, {"x": VarLenFeature(int)}) == [
        encode_example(("x", encode_ints()))
    ]


def test_serialize_examples_applies_spec_to_float64_ids():
    frame = pd.DataFrame({"id": [1, None, LARGE_ID], "other": 2})
    with pytest.raises(InvalidArgumentError, match=r"^column 'id': row 2: float32 would change 17"):
        serialize_examples(frame)
    with pytest.raises(InvalidArgumentError, match=r"^column 'id': row 2: float32 would change 17"):
        serialize_examples(frame, {"id": OptionalFeature("float64")})
    for dtype, convert in ("int64", int), ("float32", float):
        assert serialize_examples(
            frame, {"id": FixedLenFeature([], dtype)}
        ) == make_expected_examples({"id": [convert(1), None, convert(LARGE_ID)], "other": [2] * 3})


@pytest.mark.parametrize("library", ["lists", "pyarrow"])
def test_serialize_examples_treats_empty_optional_row_as_null(library):
    table = TABLE_CONVERTERS[library](pa.table({"x": [[], None, [5], [], [6]]}))
    spec = {"x": OptionalFeature(int)}
    assert serialize_examples(table, spec) == make_expected_examples(
        {"x": [None, None, 5, None, 6]}
    )
    assert serialize_examples({"x": np.zeros((2, 0), int)}, spec) == [encode_example()] * 2


def test_serialize_examples_stores_feature_under_value_key():
    spec = {"x": VarLenFeature("uint64", value_key="stored")}
    assert serialize_examples({"x": [[1]]}, spec) == [encode_example(("stored", encode_ints(1)))]


@pytest.mark.parametrize("make_row", [list, tuple, lambda values: np.array(values, np.int64)])
@pytest.mark.parametrize("bits", [7, 8, 15, 16, 31, 32, 62])
def test_serialize_examples_preserves_integers_at_width_boundaries(make_row, bits):
    for boundary in 2**bits - 1, 2**bits, -(2**bits), -(2**bits) - 1, 2**63 - 1, -(2**63):
        for rows in [[boundary, 0], [], [-1, 1]], [[0, 1], None, [0, -1], [boundary]]:
            column = [None if values is None else make_row(values) for values in rows]
            assert serialize_examples({"x": column}) == make_expected_examples({"x": rows})


def test_serialize_examples_promotes_integer_lists_with_a_float():
    rows = [[1, 0], [300], [70_000, 0.5]]
    as_floats = [list(map(float, values)) for values in rows]
    assert serialize_examples({"x": rows}) == make_expected_examples({"x": as_floats})
