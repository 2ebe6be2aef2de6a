"""RawFeature, TensorFeature, and VarLenFeature with a shape or partitions."""

import pickle
import re
import zlib

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest

import tfcore.records
from tests.assertions import assert_decode_error
from tests.leaks import assert_no_leak, measure_peak_memory
from tests.oracle import encode_message_field, encode_varint_field
from tests.records.image_cases import encode_png
from tfcore import DecodeError, InvalidArgumentError, Ragged, StringList, serialize_tensor
from tfcore.records import (
    Dataset,
    FixedLenFeature,
    ImageFeature,
    RawFeature,
    RecordWriter,
    TensorFeature,
    VarLenFeature,
    parse_example,
    parse_examples,
    parse_sequence_examples,
    serialize_example,
    serialize_sequence_example,
)

CODECS = {
    "raw": (RawFeature, np.ndarray.tobytes),
    "zlib": (
        lambda shape, dtype: RawFeature(shape, dtype, "zlib"),
        lambda array: zlib.compress(array.tobytes()),
    ),
    "tensor": (TensorFeature, serialize_tensor),
}
each_codec = pytest.mark.parametrize(("make_feature", "encode"), CODECS.values(), ids=CODECS)


def make_array(*shape, dtype="int16"):
    return (np.arange(np.prod(shape, dtype=int)) % 7).astype(dtype).reshape(shape)


def parse_column(feature, *values, **options):
    """Parse one record for each value: a dict of features, or the feature "x"."""
    records = [serialize_example(row if isinstance(row, dict) else {"x": row}) for row in values]
    return parse_examples(records, {"x": feature}, **options)["x"]


def write_records(path, records):
    with RecordWriter(path, fsync=False) as writer:
        writer.write_all(records)
    return path


@each_codec
@pytest.mark.parametrize("shape", [(), (2, 3), (3000,)])
@pytest.mark.parametrize("dtype", [bool, "u1", "u8", "f2", "f8", "c8", ml_dtypes.bfloat16])
def test_full_shape_parses_to_one_array(make_feature, encode, shape, dtype):
    expected = make_array(200 if len(shape) == 2 else 3, *shape, dtype=dtype)
    feature = make_feature(shape, np.dtype(dtype))
    batch = parse_column(feature, *(encode(np.array(row)) for row in expected))
    assert batch.flags.writeable & batch.flags.aligned & batch.flags.c_contiguous
    np.testing.assert_array_equal(batch, expected, strict=True)
    assert parse_column(feature).shape == (0, *shape)


@each_codec
def test_unknown_first_size_parses_to_ragged(make_feature, encode):
    rows = [make_array(length, 2) for length in (2, 0, 5000)]
    batch = parse_column(make_feature([None, 2], "int16"), *map(encode, rows))
    assert batch == Ragged(np.concatenate(rows), [0, 2, 2, 5002])
    assert (batch.values.dtype, batch.values.flags.writeable) == (np.int16, True)


@each_codec
@pytest.mark.parametrize("widths", [(3, 0, 1), (2, 2)])
def test_other_unknown_size_parses_to_object_array(make_feature, encode, widths):
    rows = [make_array(2, width) for width in widths]
    batch = parse_column(make_feature([2, None], "int16"), *map(encode, rows))
    assert (batch.dtype, batch.shape) == (object, (len(rows),))
    for actual, expected in zip(batch, rows, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


@each_codec
@pytest.mark.parametrize("shape", [[2, 3], [None, 3], [2, None]])
def test_parse_example_returns_one_array(make_feature, encode, shape):
    record = serialize_example({"x": encode(make_array(2, 3)), "a": 1})
    values = parse_example(record, {"x": make_feature(shape, "int16"), "a": VarLenFeature(int)})
    assert list(values) == ["x", "a"]
    np.testing.assert_array_equal(values["x"], make_array(2, 3), strict=True)


def test_raw_feature_normalizes_bools():
    assert parse_column(RawFeature([3], bool), b"\0\1\7").view("u1").tolist() == [[0, 1, 1]]


def test_tensor_feature_parses_strings():
    scalars = parse_column(TensorFeature([], bytes), serialize_tensor(b"a\0"))
    assert (type(scalars), scalars.tolist()) == (StringList, [b"a\0"])
    data = serialize_tensor([b"a", b""])
    for shape in [2], [None]:
        assert parse_column(TensorFeature(shape, bytes), data).tolist() == [[b"a", b""]]


PAIR, ZLIB_PAIR = RawFeature([2], "int16"), RawFeature([2], "int16", "zlib")
ZLIB_DATA = zlib.compress(bytes(4))
MATRIX, MATRIX_DATA = TensorFeature([None, 2], "int16"), serialize_tensor(make_array(1, 2))
NESTED = VarLenFeature("int64", partitions=["n"])
INVALID_ROWS = {
    "expected 4 bytes for shape [2] of int16, got 3": (PAIR, bytes(4), bytes(3)),
    "expected 1 string, got 2": (PAIR, bytes(4), [bytes(4)] * 2),
    "expected 1 string, got none: the feature is missing or empty": (PAIR, bytes(4), {}),
    "expected a multiple of 2 bytes for shape [None] of int16, got 1": (
        RawFeature([None], "int16"),
        b"",
        b"a",
    ),
    "expected 4 bytes for shape [2] of int16, got 2": (ZLIB_PAIR, ZLIB_DATA, zlib.compress(b"ab")),
    "expected 4 bytes for shape [2] of int16, but the zlib stream contains more": (
        ZLIB_PAIR,
        ZLIB_DATA,
        zlib.compress(bytes(10**6)),
    ),
    "truncated zlib stream: it ends after 9 bytes": (ZLIB_PAIR, ZLIB_DATA, ZLIB_DATA[:9]),
    "expected shape [None, 2], got [2]": (MATRIX, MATRIX_DATA, serialize_tensor(make_array(2))),
    "expected a multiple of 6 values, got 4": (VarLenFeature(int, shape=[2, 3]), {}, [1] * 4),
    "expected a multiple of 2 values, got 3": (VarLenFeature(int, partitions=[2]), {}, [1] * 3),
    "expected the row lengths in 'n' to sum to 2, got 1": (NESTED, {}, {"x": [1, 2], "n": [1]}),
    "row length -1 in 'n' is negative or exceeds the values": (NESTED, {}, {"x": 1, "n": [-1, 2]}),
    f"row length {2**62} in 'n' is negative or exceeds the values": (
        NESTED,
        {},
        {"n": [2**62] * 4},
    ),
}


@pytest.mark.parametrize("reason", INVALID_ROWS)
def test_error_names_record_and_feature(reason):
    feature, valid, invalid = INVALID_ROWS[reason]
    with assert_decode_error(f"record 2: feature 'x': {reason}", None):
        parse_column(feature, valid, valid, invalid, valid)


@pytest.mark.parametrize(
    ("feature", "data", "text"),
    [
        (ZLIB_PAIR, b"not zlib", "corrupt zlib stream"),
        (MATRIX, MATRIX_DATA[:-1], "reading a TensorProto"),
        (MATRIX, serialize_tensor([[1.0, 2.0]]), "int16"),
    ],
)
def test_invalid_encoding_is_rejected(feature, data, text):
    with pytest.raises(DecodeError, match=f"^record 0: feature 'x': .*{text}"):
        parse_column(feature, data)


# A tensor of 10**8 zeros that stores no values
ZEROS = encode_varint_field(1, 4) + encode_message_field(
    2, encode_message_field(2, encode_varint_field(1, 10**8))
)


@pytest.mark.parametrize(
    ("feature", "data"),
    [
        (RawFeature([None], "uint8", "zlib"), zlib.compress(bytes(3 * 10**7), 1)),
        (RawFeature([10**8], "uint8", "zlib"), ZLIB_DATA),
        (TensorFeature([None], "uint8"), ZEROS),
        (TensorFeature([10**8], "uint8"), ZEROS),
    ],
    ids=["zlib", "fixed zlib", "tensor", "fixed tensor"],
)
def test_max_bytes_is_checked_before_allocating(feature, data):
    def parse():
        with pytest.raises(DecodeError, match=r"^record 0: feature 'x': .*max_bytes"):
            parse_column(feature, data, max_bytes=10**6)

    assert measure_peak_memory(parse) < 5 * 10**6


@each_codec
@pytest.mark.parametrize("shape", [[1000], [None]])
def test_max_bytes_covers_all_rows_and_features(make_feature, encode, shape):
    data = encode(make_array(1000, dtype="uint8"))
    records = [serialize_example({"a": data, "b": data})] * 10
    spec = dict.fromkeys("ab", make_feature(shape, "uint8"))
    encoded_bytes = 20 * len(data)
    assert len(parse_examples(records, spec, max_bytes=encoded_bytes + 27_000)) == 2
    with pytest.raises(DecodeError, match=r"^record \d: feature 'b': .*max_bytes"):
        parse_examples(records, spec, max_bytes=encoded_bytes + 19_000)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"shape": [2]}, [[1, 2], [3, 4], [5, 6]]),
        ({"partitions": ["n"]}, [[1], [], [2, 3], [4, 5, 6]]),
        ({"partitions": [2, "n"]}, [[[1], []], [[2, 3], [4, 5, 6]]]),
        ({"partitions": ["m", "n"]}, [[[1], [], [2, 3]], [], [[4, 5, 6]]]),
        ({"partitions": ["k"], "shape": [3]}, [[], [[1, 2, 3], [4, 5, 6]]]),
    ],
)
def test_var_len_feature_nests_values(options, expected):
    row = {"v": [1, 2, 3, 4, 5, 6], "n": [1, 0, 2, 3], "m": [3, 0, 1], "k": [0, 2]}
    feature = VarLenFeature("int8", "v", **options)
    assert parse_column(feature, row, {}, row).tolist() == [expected, [], expected]
    assert parse_example(serialize_example(row), {"x": feature})["x"].tolist() == expected


def test_var_len_feature_reshapes_strings():
    column = parse_column(VarLenFeature(bytes, shape=[2]), [b"a\0", b"b"], {})
    assert (column.values.shape, column.tolist()) == ((1, 2), [[[b"a\0", b"b"]], []])


def test_feature_list_decodes_each_step():
    steps = {"raw": [b"\1\0\2\0", b"\3\0\4\0"], "v": [[1, 2], [3]], "n": [[1, 1], [0, 1]]}
    records = [serialize_sequence_example({}, steps), b""]
    spec = {"raw": PAIR, "v": NESTED}
    lists = parse_sequence_examples(records, None, spec)[1]
    assert lists["raw"].tolist() == [[[1, 2], [3, 4]], []]
    assert lists["v"].tolist() == [[[[1], [2]], [[], [3]]], []]
    for change, text in [
        ({"raw": [bytes(4), b""]}, "'raw': step 1: expected 4 bytes"),
        ({"n": [[1, 1]]}, "'v': expected 2 steps of row lengths, got 1"),
    ]:
        with pytest.raises(DecodeError, match=f"^record 2: feature {text}"):
            parse_sequence_examples(
                [*records, serialize_sequence_example({}, steps | change)], None, spec
            )


ARROW_SPEC = {
    "id": FixedLenFeature([], "int64"),
    "raw": PAIR,
    "tensor": MATRIX,
    "text": TensorFeature([], bytes),
    "image": ImageFeature([1, 2, 1]),
    "pairs": VarLenFeature(bytes, shape=[2], partitions=["n"]),
}
ARROW_RECORD = serialize_example(
    {
        "id": 1,
        "raw": b"\1\0\2\0",
        "tensor": MATRIX_DATA,
        "text": serialize_tensor("a"),
        "image": encode_png(make_array(1, 2, 1, dtype="uint8")),
        "pairs": ["a", "b"],
        "n": [0, 1],
    }
)


def test_arrow_exports_nested_lists_and_nulls(tmp_path):
    path = write_records(tmp_path / "data", [b"", ARROW_RECORD, b"", ARROW_RECORD, ARROW_RECORD])
    dataset = Dataset(path, ARROW_SPEC, batch_size=4)
    table = pa.table(dataset)
    table.validate(full=True)
    row = {"id": 1, "raw": [1, 2], "tensor": [[0, 1]], "text": b"a", "image": [[[0], [1]]]}
    row["pairs"] = [[], [[b"a", b"b"]]]
    assert table.to_pylist() == [dict.fromkeys(row), row, dict.fromkeys(row), row, row]
    assert table.schema.field("tensor").type == pa.large_list(pa.list_(pa.int16(), 2))
    assert pa.schema(dataset) == table.schema


def test_arrow_error_names_record_after_null_rows(tmp_path):
    path = write_records(tmp_path / "data", [b"", b"", serialize_example({"raw": b"abc"})])
    with pytest.raises(Exception, match="record 2: feature 'raw': expected 4 bytes"):
        pa.table(Dataset(path, {"raw": PAIR}))


@pytest.mark.parametrize("feature", [ImageFeature([None, 2, 1]), RawFeature([2, None], "int8")])
@pytest.mark.parametrize("export", [pa.table, pa.schema])
def test_arrow_rejects_object_arrays(tmp_path, feature, export):
    dataset = Dataset(write_records(tmp_path / "data", [ARROW_RECORD]), {"image": feature})
    with pytest.raises(InvalidArgumentError, match=r"feature 'image': .* object array of arrays"):
        export(dataset)


@pytest.mark.parametrize(
    "feature", [*ARROW_SPEC.values(), ZLIB_PAIR, ImageFeature([None, None, 1], "uint16")], ids=repr
)
def test_spec_round_trips_through_repr_and_pickle(feature):
    namespace = vars(tfcore.records).copy()
    for copy in eval(repr(feature), namespace), pickle.loads(pickle.dumps(feature)):
        assert (copy, hash(copy), repr(copy)) == (feature, hash(feature), repr(feature))


@pytest.mark.parametrize(
    ("make_feature", "error", "text"),
    [
        (lambda: RawFeature([None, None], "int8"), InvalidArgumentError, "at most one unknown"),
        (lambda: RawFeature([-1], "int8"), InvalidArgumentError, "must be positive, got [-1]"),
        (lambda: RawFeature([1], "string"), InvalidArgumentError, "8 bits, got string"),
        (lambda: RawFeature([1], "int8", "gzip"), InvalidArgumentError, "or 'zlib', got 'gzip'"),
        (lambda: TensorFeature([1], "variant"), InvalidArgumentError, "or string, got variant"),
        (lambda: TensorFeature(None, "int8"), TypeError, "sequence of integers, got None"),
        (lambda: VarLenFeature(int, shape=[None]), InvalidArgumentError, "fully defined"),
        (lambda: VarLenFeature(int, partitions=[0]), InvalidArgumentError, "got 0"),
        (lambda: VarLenFeature(int, partitions="n"), TypeError, "must be a list"),
    ],
)
def test_invalid_spec_is_rejected(make_feature, error, text):
    with pytest.raises(error, match=re.escape(text)):
        make_feature()


@pytest.mark.parametrize("make_container", [np.array, lambda records: list(np.array(records))])
def test_parse_examples_explains_fixed_width_strings(make_container):
    records = make_container([serialize_example({"x": 0})] * 2)
    with pytest.raises(DecodeError, match=r"dtype S, which strips trailing zero bytes.*batch_fn"):
        parse_examples(records)


def test_decoding_does_not_leak():
    assert_no_leak(lambda: parse_examples([ARROW_RECORD], ARROW_SPEC), watch=[ARROW_RECORD])
    assert_no_leak(
        lambda: parse_examples([ARROW_RECORD, b"\n\0"], {"raw": PAIR}), raises=DecodeError
    )
