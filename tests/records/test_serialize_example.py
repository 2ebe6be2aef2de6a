"""`serialize_example` and `serialize_sequence_example`."""

import array
from decimal import Decimal

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.assertions import assert_raises_exactly
from tests.leaks import assert_no_leak, measure_peak_memory
from tests.oracle import encode_message_field
from tests.records.support import (
    encode_entry,
    encode_example,
    encode_floats,
    encode_ints,
    encode_strings,
    make_golden_tensors,
    parametrize_golden,
)
from tfcore import InvalidArgumentError, Ragged, StringList, Tensor
from tfcore.records import serialize_example, serialize_sequence_example

LARGE_ID = 17031081700
DTYPE_HINT = "specify the dtype in features: 'int64' preserves it, and 'float32' rounds it"


def get_type_name(value):
    return type(value).__name__


@parametrize_golden("examples")
def test_serialize_example_matches_tensorflow_golden_bytes(row):
    tensors = make_golden_tensors(row.features)
    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    lists = {name: values.tolist() or tensors[name] for name, values in arrays.items()}
    assert list(map(serialize_example, [tensors, arrays, lists])) == [row.data] * 3


@pytest.mark.parametrize(
    ("value", "feature"),
    [
        (-1, encode_ints(-1)),
        (True, encode_ints(1)),
        (np.uint8(200), encode_ints(200)),
        (np.True_, encode_ints(1)),
        ((1, 2**63 - 1), encode_ints(1, 2**63 - 1)),
        ([np.uint64(2**60 + 1), -3], encode_ints(2**60 + 1, -3)),
        (range(3), encode_ints(0, 1, 2)),
        (array.array("h", [-5]), encode_ints(-5)),
        (np.array([-1, 2], "i1"), encode_ints(-1, 2)),
        (np.array([-1, 2], "i4"), encode_ints(-1, 2)),
        (np.array([-1, 0, 2], ">i8")[::2], encode_ints(-1, 2)),
        (np.array([2**16 - 1], "u2"), encode_ints(2**16 - 1)),
        (np.array([2**32 - 1], "u4"), encode_ints(2**32 - 1)),
        (np.array([2**63 - 1], "u8"), encode_ints(2**63 - 1)),
        (np.array([0, 7], "u1").view(bool), encode_ints(0, 1)),
        (np.array([-8], ml_dtypes.int4), encode_ints(-8)),
        (pa.array([4, 5]), encode_ints(4, 5)),
        (np.zeros(0, "i2"), encode_ints()),
        (0.1, encode_floats(0.1)),
        ([1, 2.5], encode_floats(1, 2.5)),
        ([2.5, 1], encode_floats(2.5, 1)),
        ([np.float16(1), 1e5], encode_floats(1, 1e5)),
        (np.array([0.1, np.inf]), encode_floats(0.1, np.inf)),
        (np.array([0.1, -np.inf], ">f8"), encode_floats(0.1, -np.inf)),
        (np.array([3], ml_dtypes.bfloat16), encode_floats(3)),
        (Decimal("0.25"), encode_floats(0.25)),
        (np.zeros(0), encode_floats()),
        (b"\0\0", encode_strings(b"\0\0")),
        ("", encode_strings(b"")),
        (bytearray(b"ab"), encode_strings(b"ab")),
        (memoryview(b"ab"), encode_strings(b"ab")),
        (["é", b"\xff", bytearray(b"c")], encode_strings("é", b"\xff", b"c")),
        (np.array(["a", "bc"]), encode_strings("a", "bc")),
        (pl.Series(["a", "bc"]), encode_strings("a", "bc")),
        (StringList([]), encode_strings()),
        ([], b""),
        (pa.scalar(7), encode_ints(7)),
        (pa.scalar("é"), encode_strings("é")),
        (pa.scalar([1, 2]), encode_ints(1, 2)),
        (pa.scalar([0.5], pa.list_(pa.float32(), 1)), encode_floats(0.5)),
        (pa.scalar(["a", "b"]), encode_strings("a", "b")),
        (pa.scalar([], pa.list_(pa.int8())), encode_ints()),
        (pa.array([], pa.float32()), encode_floats()),
        (pa.chunked_array([], pa.float64()), encode_floats()),
        (pl.Series([], dtype=pl.Float32), encode_floats()),
    ],
    ids=get_type_name,
)
def test_serialize_example_accepts_each_value_type(value, feature):
    assert serialize_example({"x": value}) == encode_example(("x", feature))


def test_serialize_example_reads_iterator_once():
    assert serialize_example({"x": iter([0.5, 1])}) == encode_example(("x", encode_floats(0.5, 1)))


def test_serialize_example_sorts_keys_like_protobuf():
    names = ["abc", "ab", "ac", "a", "z", "é", ""]
    values = {name: range(1, 2) if len(name) == 2 else 1 for name in sorted(names)}
    assert serialize_example(values) == encode_example(*((name, encode_ints(1)) for name in names))


def test_serialize_example_handles_features_above_gil_threshold():
    numbers, words = np.arange(-50, 100_000), StringList([b"word"] * 100_000)
    assert serialize_example({"f": numbers / 2, "i": numbers, "s": words}) == encode_example(
        ("f", encode_floats(*numbers / 2)),
        ("i", encode_ints(*numbers.tolist())),
        ("s", encode_strings(*words)),
    )


@pytest.mark.parametrize(
    ("value", "index"),
    [
        (float(LARGE_ID), 0),
        (np.float64(LARGE_ID), 0),
        ([2.0, float(LARGE_ID)], 1),
        ((1, float(LARGE_ID)), 1),
        ([np.float32(1), float(LARGE_ID)], 1),
        (np.array([np.nan, LARGE_ID]), 1),
        (np.array([2.0, float(LARGE_ID)], object), 1),
        (Tensor([float(LARGE_ID)], "float64"), 0),
        (array.array("d", [LARGE_ID]), 0),
        (pd.Series([None, LARGE_ID]), 1),
        (pl.Series([float(LARGE_ID)]), 0),
        (pa.scalar([float(LARGE_ID)]), 0),
        (pa.scalar(float(LARGE_ID)), 0),
    ],
    ids=get_type_name,
)
def test_serialize_example_rejects_rounded_integral_float64(value, index):
    detail = f"element {index} is integral, and float32 would change {LARGE_ID} to 17031081984"
    with assert_raises_exactly(f"feature 'id': {detail}; {DTYPE_HINT}"):
        serialize_example({"id": value})


def test_serialize_example_rejects_rounded_id_in_pandas_row():
    _, row = next(pd.DataFrame({"id": [LARGE_ID], "fare": [0.5]}).iterrows())
    with pytest.raises(InvalidArgumentError, match=r"feature 'id': .* float32 would change"):
        serialize_example(row)


@pytest.mark.parametrize("value", [Decimal(123456789), [0.5, 16777217], [0.5, 2**60 + 1]], ids=repr)
def test_serialize_example_rejects_rounded_integer(value):
    with pytest.raises(InvalidArgumentError, match=r"^feature 'x': .*float32"):
        serialize_example({"x": value})


@pytest.mark.parametrize("sign", [1, -1])
def test_serialize_example_checks_integral_floats_up_to_int64_range(sign):
    for value in 2.0**24 + 1, 2.0**53 - 1, 2.0**53 + 2, 2.0**63 - 1024:
        with pytest.raises(InvalidArgumentError, match="float32 would change"):
            serialize_example({"x": sign * value})
    for value in (
        2.0**24,
        2.0**24 + 2,
        2.0**24 + 0.5,
        2.0**53,
        2.0**63 + 2048,
        1e30,
        np.float32(LARGE_ID),
    ):
        assert serialize_example({"x": sign * value}) == encode_example(
            ("x", encode_floats(sign * value))
        )


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (2**63, InvalidArgumentError, f"element 0 is out of range for int64: .* got {2**63}"),
        (
            np.array([2**63], "u8"),
            InvalidArgumentError,
            f"element 0 is out of range for int64: .* got {2**63}",
        ),
        ([1.0, 1e300], InvalidArgumentError, r"element 1 is out of range for float32.* 1e\+300"),
        (
            np.array([-1e39]),
            InvalidArgumentError,
            r"element 0 is out of range for float32.* -1e\+39",
        ),
        (None, InvalidArgumentError, ".* is null"),
        (pa.scalar(None, pa.list_(pa.int8())), InvalidArgumentError, ".* is null"),
        (pa.scalar([1, None]), InvalidArgumentError, "element 1 is null"),
        (pd.Series([1, None], dtype="Int64"), InvalidArgumentError, "element 1 is null"),
        (np.zeros((2, 3), "f4"), InvalidArgumentError, r"expected a .* got shape \[2, 3\]"),
        ([[1], [2]], InvalidArgumentError, r"expected a .* got shape \[2, 1\]"),
        ([[]], InvalidArgumentError, r"expected a .* got shape \[1, 0\]"),
        ("\ud800", InvalidArgumentError, ".*surrogate"),
        (1j, TypeError, "expected integers, floats or strings, got complex128"),
        ([b"a", 1], TypeError, "string 1 must be bytes-like or str, got int"),
        ([1, b"a"], TypeError, "element 1 must be a number, got bytes"),
        ({1, 2}, TypeError, ".* set"),
    ],
    ids=get_type_name,
)
def test_serialize_example_rejects_unsupported_value(value, error, message):
    with pytest.raises(error, match=f"^feature 'x': {message}"):
        serialize_example({"valid": 1, "x": value})


def test_serialize_example_rejects_invalid_names_and_containers():
    with assert_raises_exactly("expected a mapping from names to values, got list", TypeError):
        serialize_example([("x", 1)])
    with assert_raises_exactly("a feature's name must be a str, got bytes", TypeError):
        serialize_example({b"x": 1})
    with assert_raises_exactly("feature_lists must map names to steps, got list", TypeError):
        serialize_sequence_example({}, [[1]])


@pytest.mark.parametrize(
    "serialize",
    [serialize_example, lambda features: serialize_sequence_example({}, features)],
    ids=["Example", "SequenceExample"],
)
def test_serialize_rejects_2_gib_message_before_allocating(serialize):
    features = {"x": [bytes(2**20)] * 2**11}

    def assert_rejected():
        with pytest.raises(InvalidArgumentError, match="limit is under 2 GiB"):
            serialize(features)

    assert measure_peak_memory(assert_rejected) < 2**20


@pytest.mark.parametrize(
    ("dtype", "count"), [("f2", 2**29), ("f4", 2**29), ("f8", 2**29), ("i2", 2**40), ("u8", 2**31)]
)
def test_serialize_example_rejects_large_broadcast_before_expanding(dtype, count):
    def serialize():
        with pytest.raises(InvalidArgumentError, match=r"feature 'a': .* under 2 GiB"):
            serialize_example({"a": np.broadcast_to(np.ones((), dtype), count)})

    assert measure_peak_memory(serialize) < 2**20


def test_serialize_example_detects_list_mutation():
    def mutate_words():
        words.append("more")
        yield 1

    words = ["a"]
    with assert_raises_exactly("the input changed during the call"):
        serialize_example({"words": words, "later": mutate_words()})


def encode_sequence_example(context, *lists):
    entries = (
        encode_entry(1, name, b"".join(encode_message_field(1, step) for step in steps))
        for name, steps in lists
    )
    return encode_example(*context) + encode_message_field(2, *entries)


@parametrize_golden("written_sequence_examples")
def test_serialize_sequence_example_matches_tensorflow_golden_bytes(row):
    assert serialize_sequence_example(row.context, row.lists) == row.data


@pytest.mark.parametrize(
    ("steps", "features"),
    [
        ([1, 2], [encode_ints(1), encode_ints(2)]),
        ([[1, 2], [], None, 3], [encode_ints(1, 2), encode_ints(), b"", encode_ints(3)]),
        ([[1], [2.5]], [encode_floats(1), encode_floats(2.5)]),
        (["a", ["b", "c"]], [encode_strings("a"), encode_strings("b", "c")]),
        (np.arange(8.0).reshape(2, 2, 2), [encode_floats(0, 1, 2, 3), encode_floats(4, 5, 6, 7)]),
        (Ragged(StringList(["a"]), np.array([0, 0, 1])), [encode_strings(), encode_strings("a")]),
        (pa.array([[1], None]), [encode_ints(1), b""]),
        ([[], []], [b"", b""]),
        ([], []),
    ],
    ids=get_type_name,
)
def test_serialize_sequence_example_accepts_each_column_type(steps, features):
    assert serialize_sequence_example({"x": range(1)}, {"x": steps}) == encode_sequence_example(
        [("x", encode_ints(0))], ("x", features)
    )


def test_serialize_sequence_example_error_names_list_and_step():
    with assert_raises_exactly(
        "feature list 'x': step 1: a list contains a null; only an entire row may be null"
    ):
        serialize_sequence_example({}, {"x": [[1], [2, None]]})
    with pytest.raises(InvalidArgumentError, match=r"^feature list 'x': step 2: a value is out of"):
        serialize_sequence_example({}, {"x": [[1, 2], None, [2**63]]})
    with assert_raises_exactly(
        "feature list 'x': expected a column of values, got a single str", TypeError
    ):
        serialize_sequence_example({}, {"x": "word"})


def test_serialize_example_does_not_leak():
    words, numbers = ["a", "é"], np.arange(3.0)
    features = {"s": words, "f": numbers, "r": range(2), "l": [0.5], "i": 1}
    watch = [words, words[1], numbers]
    assert_no_leak(lambda: serialize_example(features), watch=watch)
    assert_no_leak(lambda: serialize_sequence_example(features, {"s": [words]}), watch=watch)
    assert_no_leak(
        lambda: serialize_example({**features, "z": [float(LARGE_ID)]}),
        raises=InvalidArgumentError,
        watch=watch,
    )
