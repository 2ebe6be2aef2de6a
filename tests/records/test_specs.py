"""Feature specs, and parsing with them. tests/interop/test_specs.py compares with TensorFlow."""

import collections
import itertools
import pickle
import random

import ml_dtypes
import numpy as np
import pytest

import tfcore.records
from tests import golden
from tests.assertions import assert_decode_error, assert_raises_exactly
from tests.guard_pages import iter_guarded_buffers
from tests.mutations import call_or_none
from tests.oracle import (
    encode_bytes_field,
    encode_fixed32_field,
    encode_message_field,
    encode_varint_field,
)
from tests.records.spec_cases import (
    iter_example_cases,
    iter_list_cases,
    make_tfcore_spec,
    parse_with_tfcore,
    to_literal_column,
)
from tests.records.support import (
    encode_example,
    encode_floats,
    encode_ints,
    encode_records,
    encode_strings,
)
from tfcore import DecodeError, InvalidArgumentError, StringList
from tfcore.records import (
    Dataset,
    FixedLenFeature,
    FixedLenSequenceFeature,
    OptionalFeature,
    VarLenFeature,
    parse_example,
    parse_examples,
)
from tfcore.records._specs import as_spec

EXPECTED = {row.name: row.result for row in golden.load_rows("specs")}
NARROW_FLOATS = [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]


def parse_column(feature, *stored):
    """Parse one record for each serialized Feature. None is a record without the feature."""
    batch = [b"" if value is None else encode_example(("x", value)) for value in stored]
    return parse_examples(batch, {"x": feature})["x"]


def test_parse_examples_matches_tensorflow_for_each_feature_state():
    for name, spec, batch in iter_example_cases():
        assert parse_with_tfcore(batch, {"x": spec}) == EXPECTED[f"feature: {name}"], name


def test_parse_sequence_examples_matches_tensorflow_for_each_list_state():
    for name, spec, batch in iter_list_cases():
        assert parse_with_tfcore(batch, {}, {"x": spec}) == EXPECTED[f"list: {name}"], name


def test_parse_example_matches_batch_row():
    for name, literal_spec, batch in iter_example_cases():
        spec = make_tfcore_spec({"x": literal_spec})
        for record in batch[1:]:
            if EXPECTED[f"feature: {name}"] is None:
                with pytest.raises(DecodeError, match=r"^feature 'x': expected"):
                    parse_example(record, spec)
                continue
            row = parse_example(record, spec)["x"]
            expected = parse_examples([record], spec)["x"].tolist()[0]
            assert (row if type(row) is bytes else row.tolist()) == expected, name


@pytest.mark.parametrize("rows", [1, 15, 16, 17, 1000])
@pytest.mark.parametrize("is_lazy", [False, True])
def test_parse_examples_mixes_scalars_defaults_and_encodings(rows, is_lazy):
    """These rows repeatedly enter and leave the scalar fast path."""
    sizes = [0, 1, 8, 15, 16, 17, 120, 125, 126, 300, 5000]
    words = [bytes([row % 251]) * sizes[row * row % 23 % 11] for row in range(rows)]
    numbers = [(-1) ** row * 3 ** (row % 39) for row in range(rows)]

    def make_record(row):
        if row % 7 == 5:
            return b""
        unpacked = (
            encode_message_field(2, encode_fixed32_field(1, row)),
            encode_message_field(3, encode_varint_field(1, numbers[row])),
        )
        float_feature, integer_feature = (
            unpacked if row % 5 == 3 else (encode_floats(row), encode_ints(numbers[row]))
        )
        parts = [("s", encode_strings(words[row])), ("f", float_feature), ("i", integer_feature)]
        return encode_example(*((*part, *[b""] * (row % 13 == 9)) for part in parts))

    spec = {
        "s": FixedLenFeature([], "string", "none"),
        "f": FixedLenFeature([], "float32", -1),
        "i": FixedLenFeature([], "int64", -1),
    }
    batch = map(make_record, range(rows))
    parsed = parse_examples(batch if is_lazy else list(batch), spec)
    for name, values, default in ("s", words, b"none"), ("f", range(rows), -1), ("i", numbers, -1):
        expected = [default if row % 7 == 5 else value for row, value in enumerate(values)]
        assert parsed[name].tolist() == expected


@pytest.mark.parametrize(
    "value",
    [
        encode_strings(),
        encode_strings(b""),
        encode_strings(b"abc"),
        encode_floats(1),
        encode_ints(1),
    ],
)
@pytest.mark.parametrize("name", ["", "a", "1234567", "12345678", "a name of many more bytes"])
def test_parse_examples_reads_only_within_records(name, value):
    record = encode_example((name, value))
    expected = to_literal_column(parse_examples([record] * 20)[name])
    for guarded in iter_guarded_buffers(record * 20):
        view = StringList.from_buffers(np.arange(21) * len(record), guarded, copy=False)
        assert to_literal_column(parse_examples(view)[name]) == expected


@pytest.mark.parametrize("dtype", ["int64", "uint64", "int8"])
def test_scalar_fast_path_matches_packed_varint_reader(dtype):
    """The single-varint fast path must accept and reject the same bytes as the general reader."""

    def parse_packed(packed):
        stored = encode_message_field(3, encode_bytes_field(1, packed))
        actual = call_or_none(
            DecodeError, lambda _: parse_column(VarLenFeature(dtype), encode_ints(0), stored), b""
        )
        return actual and actual.tolist()[1]

    for size in range(1, 12):
        for first, middle, last in itertools.product([0x01, 0x80, 0xFF], repeat=3):
            packed = bytes([first, *[middle] * 9])[: size - 1] + bytes([last])
            with_prefix = parse_packed(b"\0" + packed)
            assert parse_packed(packed) == (with_prefix and with_prefix[1:]), packed


def test_parse_examples_handles_length_prefix_boundaries():
    for size in *range(120, 135), *range(16375, 16390):
        record = encode_example(("s", encode_strings(b"s" * size)), ("i", encode_ints(*[1] * size)))
        parsed = parse_examples([record] * 17)
        assert parsed["s"].tolist() == [[b"s" * size]] * 17
        assert parsed["i"].tolist() == [[1] * size] * 17


@pytest.mark.parametrize("is_lazy", [False, True])
def test_parse_examples_returns_object_array_for_mixed_string_sizes(is_lazy):
    for sizes in [125, 126, 127, 128, 0], [300, 0, 5000, 1], [0] * 50 + [200]:
        rows = [[bytes([row]) * size for size in sizes] for row in range(70)]
        batch = [encode_example(("x", encode_strings(*row))) for row in rows]
        spec = {"x": FixedLenFeature([len(sizes)], "string")}
        assert parse_examples(iter(batch) if is_lazy else batch, spec)["x"].tolist() == rows


def test_parse_examples_result_types():
    record = encode_example(("s", encode_strings("a")), ("i", encode_ints(1)))
    spec = {
        "s": FixedLenFeature([], "string"),
        "i": FixedLenFeature([], "int64"),
        "shaped": FixedLenFeature([1], "string", "b\0"),
        "ragged": VarLenFeature("string", value_key="s"),
    }
    batch = parse_examples([record], spec)
    assert list(batch) == list(spec)
    assert type(batch["s"]) is type(batch["ragged"].values) is StringList
    assert (batch["shaped"].dtype, batch["shaped"].tolist()) == (object, [[b"b\0"]])
    assert batch["ragged"].row_splits.dtype == np.int64
    assert parse_example(record, spec)["s"] == b"a"


@pytest.mark.parametrize("rows", [1, 1000])
def test_parse_examples_returns_new_writable_aligned_arrays(rows):
    feature = FixedLenFeature([2], "int64", [1, 2])
    first = parse_column(feature, *[None] * rows)
    assert first.flags.writeable & first.flags.aligned & first.flags.c_contiguous
    first[:] = 0
    assert parse_column(feature, None).tolist() == [[1, 2]]


@pytest.mark.parametrize("count", [1, 2, 2000])
@pytest.mark.parametrize("dtype", ["bool", "i1", "u1", "i2", "u2", "i4", "u4", "u8"])
def test_integer_dtype_accepts_exactly_its_range(dtype, count):
    dtype = np.dtype(dtype)
    minimum, maximum = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    maximum = min(maximum, 2**63 - 1)
    feature = FixedLenFeature([count], dtype)
    parsed = parse_column(feature, encode_ints(*[minimum] * count), encode_ints(*[maximum] * count))
    assert (parsed.dtype, parsed.tolist()) == (dtype, [[minimum] * count, [maximum] * count])
    for invalid_value in {minimum - 1, maximum + 1} - {2**63}:
        with pytest.raises(
            DecodeError, match=f"feature 'x': {invalid_value} is out of range for {dtype},"
        ):
            parse_column(feature, encode_ints(*[1] * (count - 1), invalid_value))


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
def test_narrow_float_dtype_accepts_exactly_its_values(dtype):
    size = np.dtype(dtype).itemsize
    with np.errstate(invalid="ignore"):
        all_values = np.arange(256**size, dtype=f"u{size}").view(dtype).astype(np.float32)
        parsed = parse_column(VarLenFeature(dtype), encode_floats(*all_values.tolist())).values
        assert parsed.dtype == dtype
        np.testing.assert_array_equal(parsed.astype(np.float32), all_values)
    for invalid_value in 0.1, 1 + 2**-11, 1e-45:
        with pytest.raises(DecodeError, match=f"not exactly representable as {np.dtype(dtype)}"):
            parse_column(VarLenFeature(dtype), encode_floats(1, invalid_value))


def test_float64_feature_returns_stored_float32_value():
    parsed = parse_column(FixedLenFeature([], "float64", 0.1), encode_floats(0.1), None)
    assert parsed.tolist() == [float(np.float32(0.1)), 0.1]


@pytest.mark.parametrize(
    ("dtype", "stored", "default"),
    [
        ("uint8", encode_ints(1), 7),
        ("float16", encode_floats(1), 0.5),
        ("string", encode_strings("a"), b"pad"),
    ],
)
def test_scalar_default_fills_shape_and_pads_steps(dtype, stored, default):
    assert parse_column(FixedLenFeature([3, 5], dtype, default), None).tolist() == [
        [[default] * 5] * 3
    ]
    padded = parse_column(
        FixedLenSequenceFeature([2], dtype, True, default), stored * 2, stored * 6
    )
    assert padded[0, 1:].tolist() == [[default] * 2] * 2
    assert padded[0, 0].tolist() == padded[1, 2].tolist() != [default] * 2


def test_optional_feature_parses_one_value_or_none():
    parsed = parse_column(
        OptionalFeature("int8"), encode_ints(1), None, b"", encode_ints(), encode_ints(2)
    )
    assert (parsed.values.dtype, parsed.tolist()) == (np.int8, [[1], [], [], [], [2]])


MISMATCHES = {
    "expected an int64_list, found no such feature, and there is no default_value": (
        FixedLenFeature([], "int64"),
        None,
    ),
    "expected a bytes_list, found a feature with no list, and there is no default_value": (
        FixedLenFeature([], "string"),
        b"",
    ),
    "expected 1 value, found 0": (FixedLenFeature([], "float32", 0), encode_floats()),
    "expected 6 values, found 2": (FixedLenFeature([2, 3], "int64"), encode_ints(1, 2)),
    "expected a multiple of 2 values, found 3": (
        FixedLenSequenceFeature([2], "int64", True),
        encode_ints(1, 2, 3),
    ),
    "expected at most 1 value, found 2": (OptionalFeature("string"), encode_strings("a", "b")),
}


@pytest.mark.parametrize("reason", MISMATCHES)
def test_mismatch_error_has_expected_and_actual_values(reason):
    with assert_decode_error(f"record 0: feature 'x': {reason}, reading an Example", None):
        parse_column(*MISMATCHES[reason])


@pytest.mark.parametrize("index", [0, 15, 16, 9000])
def test_parse_examples_error_names_invalid_record(index):
    stored = [encode_ints(1)] * index + [encode_floats(1), encode_ints(1), encode_strings()]
    reason = "feature 'x': expected an int64_list, found a float_list, reading an Example"
    with assert_decode_error(f"record {index}: {reason}", 9):
        parse_column(FixedLenFeature([], "int64"), *stored)


def test_dataset_error_names_file_and_record_index(tmp_path):
    valid = encode_records([encode_example(("x", encode_ints(1)))] * 3)
    (tmp_path / "a").write_bytes(valid)
    (tmp_path / "b").write_bytes(valid + encode_records([encode_example(("x", encode_ints(1, 2)))]))
    reason = "record 3: feature 'x': expected 1 value, found 2, reading an Example"
    with assert_decode_error(f"{tmp_path / 'b'}: {reason}", len(valid) + 12):
        list(Dataset(tmp_path, {"x": FixedLenFeature([], "int64")}))


SPECS = [
    FixedLenFeature([], "bool", True),
    FixedLenFeature(2, "float32", [0.1, float("inf")]),
    FixedLenFeature([2, 1], "string", ["é", b"\0"]),
    FixedLenSequenceFeature([3], "bfloat16", True, 0.5),
    VarLenFeature("uint8", "key"),
    OptionalFeature("string"),
]


@pytest.mark.parametrize("feature", SPECS, ids=repr)
def test_spec_round_trips_through_repr_and_pickle(feature):
    expected = to_literal_column(parse_column(feature, None))
    for copy in (
        eval(repr(feature), vars(tfcore.records).copy()),
        pickle.loads(pickle.dumps(feature)),
    ):
        assert (copy, hash(copy)) == (feature, hash(feature))
        assert to_literal_column(parse_column(copy, None)) == expected
    with pytest.raises(AttributeError):
        feature.dtype = "int64"


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        (([None], "int64"), InvalidArgumentError, "must be fully defined, got .None."),
        (([2, 0], "int64"), InvalidArgumentError, "each known size in shape must be positive"),
        (
            ([2**16] * 4, "int64"),
            InvalidArgumentError,
            "exceeds the maximum of 2147483647 elements",
        ),
        (([1.5], "int64"), TypeError, "shape must be a sequence of integers"),
        (([], "complex64"), InvalidArgumentError, "float or string type, got complex64"),
        (([], "int4"), InvalidArgumentError, "at least 8 bits"),
        (([], "int64", 1.5), InvalidArgumentError, "^default_value: "),
        (([], "uint8", 256), InvalidArgumentError, "^default_value: "),
        (([], "string", 1), TypeError, "^default_value: "),
        (([3], "int64", [1, 2]), InvalidArgumentError, "default_value has 2 values, expected 3"),
    ],
)
def test_fixed_len_feature_rejects_invalid_arguments(arguments, error, text):
    with pytest.raises(error, match=text):
        FixedLenFeature(*arguments)


def test_parse_examples_rejects_invalid_spec():
    feature = FixedLenFeature([], "int64")
    with assert_raises_exactly("a spec must map names to features, got list", TypeError):
        parse_examples([], ["x"])
    with pytest.raises(TypeError, match=r"feature 'x': expected a feature spec, .* got str"):
        parse_example(b"", {"x": "int64"})
    with pytest.raises(TypeError, match="a feature's name must be a str, got bytes"):
        parse_examples([], {b"x": feature})
    with assert_raises_exactly("features and names are mutually exclusive, got both"):
        parse_examples([], {"x": feature}, names=["x"])
    with pytest.raises(InvalidArgumentError, match=r"feature 'x': .* needs allow_missing=True"):
        parse_examples([], {"x": FixedLenSequenceFeature([], "int64")})


def test_parse_examples_handles_changing_key_order():
    """The parser disables key prediction while it mispredicts, and enables it again later."""
    generator = random.Random(0)
    names = [f"feature/{'long/' * (index % 5)}{index}" for index in range(40)]

    def make_record(row):
        entries = [(name, encode_ints(row * index)) for index, name in enumerate(names)]
        return encode_example(*(generator.sample(entries, 40) if row // 21 % 2 else entries))

    batch = list(map(make_record, range(100)))
    for selected in names, names[::3], None:
        parsed = parse_examples(batch, names=selected)
        assert {name: parse_column.values.tolist() for name, parse_column in parsed.items()} == {
            name: [row * names.index(name) for row in range(100)] for name in selected or names
        }


TensorFlowFixedLenFeature = collections.namedtuple("FixedLenFeature", "shape dtype default_value")


def test_as_spec_caches_tensorflow_feature():
    spec = {"x": TensorFlowFixedLenFeature([2], "int64", [1, 2])}
    assert as_spec(spec)["x"] is as_spec(spec)["x"]


@pytest.mark.parametrize("make_container", [list, np.array, lambda values: [values]])
def test_as_spec_detects_mutated_tensorflow_feature(make_container):
    shape, default = [2], make_container([1, 2])
    spec = {"x": TensorFlowFixedLenFeature(shape, "int64", default)}
    assert parse_example(b"", spec)["x"].tolist() == [1, 2]
    (default[0] if len(default) == 1 else default)[1] = 3
    assert parse_example(b"", spec)["x"].tolist() == [1, 3]
    shape.append(1)
    assert parse_example(b"", spec)["x"].tolist() == [[1], [3]]
