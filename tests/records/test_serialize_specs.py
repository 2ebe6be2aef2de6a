"""Serializing with specs and dtypes, nested columns, and the rules for float64 and opaque types."""

import zlib
from decimal import Decimal

import duckdb
import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.assertions import assert_raises_exactly
from tests.records.support import encode_example, encode_floats, encode_ints, encode_strings
from tests.records.table_strategies import make_expected_examples
from tests.records.table_variants import LARGE_ID, TABLE_CONVERTERS
from tfcore import InvalidArgumentError, Ragged, StringList, Tensor, parse_tensor, serialize_tensor
from tfcore.records import (
    FixedLenFeature,
    ImageFeature,
    OptionalFeature,
    RawFeature,
    TensorFeature,
    VarLenFeature,
    parse_example,
    parse_examples,
    serialize_example,
    serialize_examples,
    serialize_sequence_example,
)

each_library = pytest.mark.parametrize("library", TABLE_CONVERTERS)


@each_library
def test_serialize_examples_rounds_measurements_with_an_integral_value(library):
    columns = {"gdp": [21433226000001.0, None, 1.5e9 + 0.25], "time": [0.5, 1700000001.0, None]}
    table = TABLE_CONVERTERS[library](pa.table(columns))
    assert serialize_examples(table) == make_expected_examples(columns)


@pytest.mark.parametrize(
    "values",
    [[float(LARGE_ID), 0.5], np.array([LARGE_ID, np.inf]), [Decimal(LARGE_ID), Decimal("0.5")]],
    ids=["list", "infinity", "decimals"],
)
def test_serialize_example_rounds_feature_with_a_fraction(values):
    assert serialize_example({"x": values}) == encode_example(
        ("x", encode_floats(*map(float, values)))
    )


@each_library
def test_serialize_examples_names_all_rounded_integral_columns(library):
    columns = {"a": [1.0, None, float(LARGE_ID)], "exact": [2.0**40] * 3, "b": [2.0**24 + 1] * 3}
    with assert_raises_exactly(
        "column 'a': row 2: float32 would change 17031081700 to 17031081984; "
        "column 'b': row 0: float32 would change 16777217 to 16777216. "
        "All values are integral, so they may be ids: "
        "pass features={'a': 'int64', 'b': 'int64'} to preserve them, or 'float32' to round them"
    ):
        serialize_examples(TABLE_CONVERTERS[library](pa.table(columns)))


@pytest.mark.parametrize("large_id", [76561197960287930, -(2**62) - 1024, 2**63 - 1024])
def test_serialize_examples_rejects_17_digit_ids_in_float64(large_id):
    frame = pd.DataFrame({"id": [large_id, None]})
    assert frame["id"].dtype == np.float64
    for table in frame, {"id": frame["id"].to_numpy()}:
        with pytest.raises(InvalidArgumentError, match=r"^column 'id': row 0: .* above 2\*\*53"):
            serialize_examples(table)


def test_serialize_sequence_example_applies_rounding_rule_to_each_list():
    serialize_sequence_example({}, {"time": [[float(LARGE_ID)], [0.5]]})
    with pytest.raises(InvalidArgumentError, match=r"^feature list 'id': step 1: float32 would"):
        serialize_sequence_example({}, {"id": [[1.0], [float(LARGE_ID)]]})


@pytest.mark.parametrize("dtype", ["float32", np.float32, np.dtype("f4"), Tensor(0.5).dtype])
def test_serialize_accepts_dtype_as_spec(dtype):
    expected = encode_example(("price", encode_floats(LARGE_ID)))
    assert serialize_examples({"price": [float(LARGE_ID)]}, {"price": dtype}) == [expected]
    assert serialize_example({"price": LARGE_ID}, features={"price": dtype}) == expected


def test_serialize_examples_casts_any_shape_to_dtype_spec():
    columns = {"ids": [[1.0, float(LARGE_ID)], [], None]}
    expected = make_expected_examples({"ids": [[1, LARGE_ID], [], None]})
    assert serialize_examples(columns, {"ids": "int64"}) == expected
    with pytest.raises(InvalidArgumentError, match=r"^feature 'ids': .*complex64"):
        serialize_examples(columns, {"ids": "complex64"})


def test_serialize_example_treats_features_alone_as_values():
    assert serialize_example(features={"x": 1}) == serialize_example({"x": 1})
    with pytest.raises(TypeError, match="expected a mapping from names to values, got NoneType"):
        serialize_example()


def test_serialize_example_applies_specs():
    values = {"box": np.eye(2, dtype=int), "age": None, "raw": [1, 2], "tags": ["a"], "other": 7}
    spec = {
        "box": FixedLenFeature([2, 2], "float32"),
        "age": OptionalFeature("int64"),
        "raw": RawFeature([2], "int16"),
        "tags": VarLenFeature("string", value_key="stored"),
        "absent": OptionalFeature("int64"),
    }
    assert serialize_example(values, features=spec) == encode_example(
        ("box", encode_floats(1, 0, 0, 1)),
        ("other", encode_ints(7)),
        ("raw", encode_strings(b"\1\0\2\0")),
        ("stored", encode_strings("a")),
    )
    with assert_raises_exactly(
        "feature 'box': expected 4 values for FixedLenFeature([2, 2], \"float32\"), got 3"
    ):
        serialize_example({"box": [1, 2, 3]}, features=spec)


NESTED_ROWS = [
    {"id": 1, "user": {"name": "a", "home": {"zip": 7}}, "steps": [{"x": 0.5}, {"x": 1.5}]},
    {"id": 2, "user": None, "steps": []},
    {"id": 3, "user": {"name": None, "home": {"zip": 9}}, "steps": None},
]
NESTED_EXAMPLES = make_expected_examples(
    {
        "id": [1, 2, 3],
        "user/name": ["a", None, None],
        "user/home/zip": [7, None, 9],
        "steps/x": [[0.5, 1.5], [], None],
    }
)


@pytest.mark.parametrize("library", [name for name in TABLE_CONVERTERS if name != "pandas"])
def test_serialize_examples_flattens_structs(library):
    table = TABLE_CONVERTERS[library](pa.Table.from_pylist(NESTED_ROWS))
    assert serialize_examples(table) == NESTED_EXAMPLES


def test_serialize_examples_accepts_row_dicts():
    assert serialize_examples(NESTED_ROWS) == NESTED_EXAMPLES
    sparse_rows = ({"a": 1}, {}, {"b": "x", "a": 2.5})
    expected = make_expected_examples({"a": [1.0, None, 2.5], "b": [None, None, "x"]})
    assert serialize_examples(sparse_rows) == expected
    assert serialize_examples([], {"a": "int64"}) == []


def test_serialize_flattens_nested_dicts_and_specs():
    assert serialize_example(NESTED_ROWS[0]) == NESTED_EXAMPLES[0]
    expected = make_expected_examples({"a/b/c": [1, 2], "a/d": ["x", "y"]})
    columns = {"a": {"b": {"c": np.array([1.0, 2.0])}, "d": ["x", "y"]}}
    for spec in {"a/b/c": "int64"}, {"a": {"b": {"c": "int64"}}}:
        assert serialize_examples(columns, spec) == expected


def test_serialize_examples_ignores_fields_under_null_struct():
    fields = [pa.array([2**63, 5], "uint64")]
    column = pa.StructArray.from_arrays(fields, ["x"], mask=pa.array([True, False]))
    assert serialize_examples({"s": column}) == make_expected_examples({"s/x": [None, 5]})


def test_serialize_examples_applies_permutation_inside_struct():
    arrow_type = pa.fixed_shape_tensor(pa.int64(), [2, 3], permutation=[1, 0])
    storage = pa.array([range(6)], arrow_type.storage_type)
    struct = pa.StructArray.from_arrays(
        [pa.ExtensionArray.from_storage(arrow_type, storage)], ["t"]
    )
    assert serialize_examples({"s": struct}) == [
        encode_example(("s/t", encode_ints(0, 3, 1, 4, 2, 5)))
    ]


def test_serialize_rejects_colliding_nested_names():
    with pytest.raises(InvalidArgumentError, match="must be unique, got 'a/b' twice"):
        serialize_example({"a/b": 1, "a": {"b": 2}})
    with pytest.raises(InvalidArgumentError, match="must be unique, got 'a/b' twice"):
        serialize_examples([{"a/b": 1, "a": {"b": 2}}])


def test_serialize_rejects_cyclic_dict():
    row = {}
    row["self"] = row
    for serialize in serialize_example, serialize_examples, lambda row: serialize_examples([row]):
        with pytest.raises(InvalidArgumentError, match="nesting depth exceeds the maximum of 64"):
            serialize(row)


def test_serialize_examples_error_names_struct_field_and_row():
    with pytest.raises(InvalidArgumentError, match=r"^column 'steps/x': row 1: a list contains"):
        serialize_examples([{"steps": [{"x": 1}]}, {"steps": [{"x": 1}, {"y": 2}]}])


def test_tensor_rejects_list_of_structs():
    with pytest.raises(InvalidArgumentError, match="not a TensorFlow dtype: it has structs"):
        Tensor(pa.array([[{"x": 1}]]))


def query_lossless(query):
    return duckdb.connect(config={"arrow_lossless_conversion": True}).sql(query)


@pytest.mark.parametrize("sql_type", ["bignum", "hugeint", "uhugeint"])
@pytest.mark.parametrize("convert", [lambda relation: relation, pa.table, pl.DataFrame])
def test_serialize_examples_decodes_duckdb_integers(sql_type, convert):
    values = [0, 255, 256, None, 2**63 - 1] + [-1, -256, -(2**63)] * (sql_type != "uhugeint")
    rows = ", ".join("(null)" if value is None else f"('{value}')" for value in values)
    relation = query_lossless(f"select x::{sql_type} as x from (values {rows}) t(x)")
    assert serialize_examples(convert(relation)) == make_expected_examples({"x": values})


@pytest.mark.parametrize("sql_type", ["bignum", "hugeint", "uhugeint"])
def test_serialize_examples_rejects_duckdb_integer_above_int64(sql_type):
    with pytest.raises(InvalidArgumentError, match=f"^column 'x': row 0: .* got {2**70}$"):
        serialize_examples(query_lossless(f"select ['{2**70}'::{sql_type}] as x"))


def test_conversion_never_treats_opaque_type_as_bytes():
    table = pa.table(query_lossless("select 5::bignum as n, '12:00:00+01'::timetz as t"))
    assert serialize_example({"n": table["n"]}) == encode_example(("n", encode_ints(5)))
    with pytest.raises(TypeError, match="expected a column of strings"):
        StringList(table["n"])
    with pytest.raises(TypeError, match=r"^column 't': .* opaque type .*time_tz"):
        serialize_examples(table)


def get_strings(records, name="x"):
    return [parse_example(record).get(name, [None])[0] for record in records]


ARRAY_DTYPES = ["uint8", "int16", "uint64", "float16", "float64", "complex64", "bool", "bfloat16"]


@pytest.mark.parametrize("dtype", ARRAY_DTYPES)
def test_serialize_examples_encodes_dense_arrays(dtype):
    array = np.arange(24).reshape(4, 3, 2).astype(getattr(ml_dtypes, dtype, dtype))
    for column in array, np.asfortranarray(array), list(array), array.reshape(4, 6):
        for feature, encode_row in [
            (RawFeature([3, 2], dtype), np.ndarray.tobytes),
            (TensorFeature([3, 2], dtype), serialize_tensor),
        ]:
            records = serialize_examples({"x": column}, {"x": feature})
            assert get_strings(records) == list(map(encode_row, array))
            assert parse_examples(records, {"x": feature})["x"].tobytes() == array.tobytes()


def test_raw_feature_casts_to_little_endian_and_compresses():
    column = np.array([[1, 2], [3, 4]], ">i4")
    for dtype in "<i4", "<f8":
        records = serialize_examples({"x": column}, {"x": RawFeature([2], np.dtype(dtype), "zlib")})
        decompressed = list(map(zlib.decompress, get_strings(records)))
        assert decompressed == [row.astype(dtype).tobytes() for row in column]


@pytest.mark.parametrize("convert", [list, pa.array, lambda rows: pl.Series(pa.array(rows))])
@pytest.mark.parametrize(
    ("shape", "rows", "shapes"),
    [
        ([], [1, None, 2], [(), None, ()]),
        ([None], [[1], None, [], [2, 3]], [(1,), None, (0,), (2,)]),
        ([None, 2], [[[1, 2]], [], [[3, 4], [5, 6]]], [(1, 2), (0, 2), (2, 2)]),
        ([None, 2], [[], []], [(0, 2), (0, 2)]),
        ([2, None], [[[1], [2]], None, [[3, 4], [5, 6]], [[], []]], [(2, 1), None, (2, 2), (2, 0)]),
        ([2], [None, None], [None, None]),
    ],
)
def test_serialize_examples_encodes_variable_shapes(convert, shape, rows, shapes):
    arrays = [
        None if row is None else np.array(row, "i2").reshape(row_shape)
        for row, row_shape in zip(rows, shapes, strict=True)
    ]
    for spec_class, encode in (RawFeature, np.ndarray.tobytes), (TensorFeature, serialize_tensor):
        records = serialize_examples({"x": convert(rows)}, {"x": spec_class(shape, "int16")})
        assert get_strings(records) == [None if row is None else encode(row) for row in arrays]


def test_tensor_feature_encodes_images_of_several_sizes_and_strings():
    images = [np.full(shape, 7, np.uint8) for shape in [(2, 3, 3), (1, 1, 3), (4, 2, 3)]]
    words = [[b"a\0", b""], [], [b"c"]]
    spec = {"x": TensorFeature([None, None, 3], "uint8"), "w": TensorFeature([None], "string")}
    records = serialize_examples({"x": images, "w": pa.array(words)}, spec)
    assert get_strings(records) == list(map(serialize_tensor, images))
    assert [parse_tensor(data).tolist() for data in get_strings(records, "w")] == words


@pytest.mark.parametrize("spec_class", [RawFeature, TensorFeature])
@pytest.mark.parametrize(
    ("shape", "invalid_row", "message"),
    [
        ([2, 3], np.ones((3, 2)), r"expected shape \[2, 3\] for .* got \[3, 2\]"),
        ([None, 3], np.ones((2, 2)), r"expected shape \[None, 3\] for .* got \[2, 2\]"),
        ([2, 3], [], r"expected shape \[2, 3\] for .* got \[0\]"),
        ([2, None], [[1], [2, 3]], "the values are not rectangular"),
        ([2, 3], np.full((2, 3), 256), "a value is out of range for uint8"),
    ],
)
def test_array_encoding_error_names_row(spec_class, shape, invalid_row, message):
    with pytest.raises(InvalidArgumentError, match=f"^column 'x': row 2: {message}"):
        serialize_examples(
            {"x": [np.ones((2, 3)), None, invalid_row]}, {"x": spec_class(shape, "uint8")}
        )


def test_image_feature_stores_encoded_bytes_and_rejects_pixels():
    spec = {"x": ImageFeature([1, 1, 3])}
    assert serialize_examples({"x": [b"PNG"]}, spec) == [
        encode_example(("x", encode_strings(b"PNG")))
    ]
    with pytest.raises(TypeError, match="an ImageFeature needs encoded images"):
        serialize_examples({"x": np.zeros((1, 1, 1, 3), np.uint8)}, spec)


@pytest.mark.parametrize("convert", [list, pa.array])
def test_serialize_examples_writes_partition_lengths(convert):
    rows = [[[[1, 2], [3, 4]], [], [[5, 6]]], None, []]
    spec = {"x": VarLenFeature("int64", shape=[2], partitions=["lengths"])}
    records = serialize_examples({"x": convert(rows)}, spec)
    assert records == make_expected_examples(
        {"x": [[1, 2, 3, 4, 5, 6], None, []], "lengths": [[2, 0, 1], None, []]}
    )
    parsed = parse_examples(records, spec)
    assert isinstance(parsed["x"], Ragged)
    assert parsed["x"].tolist() == [rows[0], [], []]
    assert serialize_examples(parsed, spec)[0] == records[0]


@pytest.mark.parametrize(
    ("feature", "rows", "message"),
    [
        (VarLenFeature(int, shape=[2]), [[1, 2], [3]], "row 1: expected a multiple of 2 values"),
        (VarLenFeature(int, partitions=[1, "n"]), [[[[1], [2]]]], "row 0: expected inner lists of"),
        (VarLenFeature(int, partitions=["m", "n"]), [[[1]]], "expected 3 levels of lists"),
        (VarLenFeature(int, shape=[2], partitions=["n"]), [[[1]]], "expected elements of 2 values"),
    ],
)
def test_serialize_examples_checks_var_len_shape(feature, rows, message):
    with pytest.raises(InvalidArgumentError, match=f"^column 'x': {message}"):
        serialize_examples({"x": rows}, {"x": feature})
