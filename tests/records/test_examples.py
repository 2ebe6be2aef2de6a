import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from google.protobuf.message import DecodeError as ProtobufError
from google.protobuf.unknown_fields import UnknownFieldSet
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.assertions import assert_decode_error, assert_raises_exactly
from tests.leaks import measure_peak_memory
from tests.mutations import call_or_none, iter_single_mutations, mutated_bytes
from tests.oracle import (
    encode_bytes_field,
    encode_fixed32_field,
    encode_fixed64_field,
    encode_group_field,
    encode_message_field,
    encode_packed_field,
    encode_varint,
    encode_varint_field,
)
from tests.records.support import (
    encode_entry,
    encode_example,
    encode_floats,
    encode_ints,
    encode_strings,
    has_unknown_entries,
    make_golden_tensors,
    parametrize_golden,
    to_literal_example,
    to_literal_features,
    to_literal_values,
)
from tfcore import (
    DecodeError,
    InvalidArgumentError,
    StringList,
    Tensor,
    parse_tensor,
    serialize_tensor,
)
from tfcore.protos import Example, Features
from tfcore.records import parse_example, parse_examples, serialize_example

SAMPLE = encode_example(
    ("f", encode_floats(1.5, -2)),
    ("i", encode_ints(1, -1, 300)),
    ("s", encode_strings(b"a\0", b"")),
)
UNKNOWN = (
    encode_varint_field(9, 1)
    + encode_fixed64_field(9, 1)
    + encode_group_field(9, encode_bytes_field(1, b"x"))
    + encode_bytes_field(9, b"\xff")
)
OVERLONG = encode_message_field(3, encode_bytes_field(1, b"\x80" * 10 + b"\1"))


def assert_example_error(reason, offset):
    return assert_decode_error(f"{reason}, reading an Example", offset)


def as_lists(columns):
    return {name: (values.tolist(), splits.tolist()) for name, (values, splits) in columns.items()}


def assert_matches_protobuf(data):
    expected = call_or_none(ProtobufError, Example.FromString, data)
    actual = call_or_none(DecodeError, parse_example, data)
    if actual is None and expected is not None:  # protobuf parses any message as an Example
        assert len(UnknownFieldSet(expected)) or len(UnknownFieldSet(expected.features))
        return
    assert (actual is None) == (expected is None)
    if expected is not None and not has_unknown_entries(expected.features, 1):
        assert to_literal_features(actual) == to_literal_example(expected)
        columns = parse_examples([data, data])
        assert repeat_values(actual) == {
            name: to_literal_values(columns[name][0]) for name in columns
        }


def repeat_values(features):
    return {
        name: (kind, values * 2) for name, (kind, values) in to_literal_features(features).items()
    }


@parametrize_golden("examples")
def test_parse_example_reads_golden_files(row):
    tensors = make_golden_tensors(row.features)
    assert {name: Tensor(values) for name, values in parse_example(row.data).items()} == tensors


def test_parse_examples_rejects_invalid_names_and_containers():
    with assert_raises_exactly("expected a collection of records, got one bytes", TypeError):
        parse_examples(SAMPLE)
    with assert_raises_exactly("names must be a collection of names, got 'f'", TypeError):
        parse_examples([SAMPLE], names="f")
    with assert_raises_exactly("record 1: expected a bytes-like object, got str", TypeError):
        parse_examples([SAMPLE, "text"])
    with pytest.raises(TypeError, match="Example message, got Features"):
        parse_example(Features())
    with pytest.raises(InvalidArgumentError, match="string 1 is null"):
        parse_examples(pa.array([SAMPLE, None]))


def test_parse_example_rejects_2_gib_message():
    with assert_example_error(f"the message has {2**31} bytes; protobuf's limit is under 2 GiB", 0):
        parse_example(np.frombuffer(bytes(2**31), "u1"))


MERGES = {
    "last entry takes precedence": (
        encode_example(("x", encode_ints(1)), ("x", encode_ints(2))),
        [2],
    ),
    "also with another kind": (
        encode_example(("x", encode_ints(1)), ("x", encode_floats(2))),
        [2.0],
    ),
    "also with no kind": (encode_example(("x", encode_ints(1)), ("x", b"")), None),
    "features merge": (
        encode_example(("x", encode_ints(1)))
        + encode_example()
        + encode_example(("x", encode_ints(2))),
        [2],
    ),
    "lists of a kind join": (
        encode_example(("x", encode_strings("a") + encode_strings() + encode_strings("b"))),
        [b"a", b"b"],
    ),
    "another kind replaces": (
        encode_example(("x", encode_ints(1) + encode_floats(2) + encode_ints(3) + encode_ints(4))),
        [3, 4],
    ),
    "an empty list replaces": (encode_example(("x", encode_ints(1) + encode_strings())), []),
    "an entry's values merge": (encode_example(("x", encode_ints(1), b"", encode_ints(2))), [1, 2]),
    "or replace each other": (
        encode_example(("x", encode_ints(1), encode_strings("a" * 5000))),
        [b"a" * 5000],
    ),
    "last key takes precedence": (
        encode_message_field(
            1,
            encode_message_field(
                1,
                encode_bytes_field(1, "y"),
                encode_message_field(2, encode_ints(1)),
                encode_bytes_field(1, "x"),
            ),
        ),
        [1],
    ),
    "unpacked integers": (
        encode_example(
            (
                "x",
                encode_message_field(
                    3,
                    encode_varint_field(1, -1),
                    encode_packed_field(1, [2]),
                    encode_varint_field(1, 3),
                ),
            )
        ),
        [-1, 2, 3],
    ),
    "unpacked floats": (
        encode_example(
            (
                "x",
                encode_message_field(2, encode_fixed32_field(1, 1), encode_fixed32_field(1, 2))
                + encode_floats(3),
            )
        ),
        [1, 2, 3],
    ),
    "wrong wire types": (
        encode_example(
            (
                "x",
                encode_varint_field(1, 1)
                + encode_message_field(3, encode_fixed32_field(1, 1), encode_varint_field(1, 2)),
            )
        ),
        [2],
    ),
    "unknown fields": (
        UNKNOWN
        + encode_message_field(
            1, UNKNOWN, encode_entry(1, "x", UNKNOWN + encode_ints(1) + UNKNOWN)
        ),
        [1],
    ),
    "no value": (encode_example(("x",)), None),
}


@pytest.mark.parametrize(("data", "values"), MERGES.values(), ids=MERGES)
def test_parse_example_follows_protobuf_merge_rules(data, values):
    parsed = {name: actual.tolist() for name, actual in parse_example(data).items()}
    assert parsed == ({} if values is None else {"x": values})
    assert_matches_protobuf(data)


def test_parse_example_reads_entry_with_missing_key_and_unknown_fields():
    data = encode_message_field(
        1, encode_message_field(1, UNKNOWN, encode_message_field(2, encode_ints(7)))
    )
    assert to_literal_features(parse_example(data)) == {"": ("int64_list", ["7"])}


MALFORMED_EXAMPLES = {
    "a truncated value needs 14 bytes, 13 remain": (
        encode_example(("x", encode_ints(1, 2, 3)))[:-1],
        2,
    ),
    "a feature's name is not UTF-8": (encode_example((b"a\xff", encode_ints(1))), 7),
    "a name is not UTF-8": (
        encode_message_field(
            1, encode_message_field(1, encode_bytes_field(1, b"\xff"), encode_bytes_field(1, "x"))
        ),
        6,
    ),
    "feature 'x': a varint is truncated after 1 bytes": (
        encode_example(("x", encode_message_field(3, encode_bytes_field(1, b"\x80")))),
        13,
    ),
    "feature 'x': a packed field has 3 bytes, which is not a multiple of 4": (
        encode_example(("x", encode_message_field(2, encode_bytes_field(1, b"abc")))),
        13,
    ),
    "feature 'x': a varint is longer than 10 bytes": (encode_example(("x", OVERLONG)), 13),
    "feature 'x': a truncated value needs 2 bytes, 0 remain": (
        encode_example(("x", b"\x1a\2", b"\x08\1")),
        11,
    ),
}


@pytest.mark.parametrize("reason", MALFORMED_EXAMPLES)
def test_parse_example_rejects_malformed_input(reason):
    data, offset = MALFORMED_EXAMPLES[reason]
    with assert_example_error(reason, offset):
        parse_example(data)
    with assert_example_error(f"record 1: {reason}", offset):
        parse_examples([b"", data])


def test_parse_example_validates_overridden_entries_and_lists():
    for data in (
        encode_example(("x", OVERLONG), ("x", encode_ints(1))),
        encode_example(("x", OVERLONG + encode_floats(1))),
    ):
        with assert_example_error("feature 'x': a varint is longer than 10 bytes", 13):
            parse_example(data)


def test_error_offset_in_merged_values_is_within_entry():
    start = encode_example(("before", encode_strings(bytes(100))))
    data = start + encode_example(("x", encode_ints(1), OVERLONG))
    with pytest.raises(DecodeError) as caught:
        parse_example(data)
    assert len(start) < caught.value.offset < len(data)


def test_parse_example_matches_protobuf_for_single_mutations():
    for data in iter_single_mutations(SAMPLE):
        assert_matches_protobuf(data)


@settings(max_examples=200)
@given(st.sampled_from([data for data, _ in MERGES.values()]).flatmap(mutated_bytes))
def test_parse_example_matches_protobuf_for_corrupt_input(data):
    assert_matches_protobuf(data)


@pytest.mark.parametrize("size", [0, 1, 1022, 1024, 100_000])
def test_parse_example_returns_parsable_serialized_tensor(size):
    tensor = Tensor(np.zeros(size, "f4"))
    data = serialize_example({"tensor": serialize_tensor(tensor), "z": 1})
    assert parse_tensor(parse_example(data)["tensor"][0]) == tensor


def test_parse_examples_returns_empty_row_for_missing_feature():
    records = [
        encode_example(("i", encode_ints(5)), ("none", b"")),
        b"",
        SAMPLE,
        encode_example(("f", b"")),
    ]
    assert as_lists(parse_examples(records)) == {
        "i": ([5, 1, -1, 300], [0, 1, 1, 4, 4]),
        "f": ([1.5, -2], [0, 0, 0, 2, 2]),
        "s": ([b"a\0", b""], [0, 0, 0, 2, 2]),
    }
    assert parse_examples([]) == {}


@given(
    st.lists(
        st.lists(st.tuples(st.sampled_from(["", "a", "ab", "b"]), st.lists(st.integers(-9, 999))))
    )
)
def test_parse_examples_accepts_any_key_order(rows):
    columns = parse_examples(
        encode_example(*((name, encode_ints(*v)) for name, v in row)) for row in rows
    )
    assert set(columns) == {name for row in rows for name, _ in row}
    for name, (values, splits) in columns.items():
        actual = [part.tolist() for part in np.split(values, splits[1:-1])]
        assert actual == [dict(row).get(name, []) for row in rows]


def test_parse_examples_reads_large_batch_without_gil():
    row = {"f": [0.5] * 100, "i": list(range(-50, 50)), "s": [b"word"] * 100}
    assert as_lists(parse_examples([serialize_example(row)] * 500)) == {
        name: (values * 500, list(range(0, 50_001, 100))) for name, values in row.items()
    }


def test_names_selects_features_in_order_and_omits_absent_ones():
    columns = parse_examples([SAMPLE], names=iter(["s", "absent", "i", "s"]))
    assert list(as_lists(columns).items()) == [
        ("s", ([b"a\0", b""], [0, 2])),
        ("i", ([1, -1, 300], [0, 3])),
    ]
    assert parse_examples([SAMPLE], names=[]) == {}


def test_parse_examples_rejects_kind_change_in_selected_feature():
    records = [
        b"",
        encode_example(("x", encode_ints())),
        encode_example(("x", encode_floats(1)), ("y", encode_ints(2))),
    ]
    reason = "record 2: feature 'x': expected an int64_list, as in record 1, found a float_list"
    with assert_example_error(reason, 9):
        parse_examples(records)
    assert as_lists(parse_examples(records, names=["y"])) == {"y": ([2], [0, 0, 0, 1])}


@pytest.mark.parametrize(
    "make_container",
    [
        tuple,
        iter,
        StringList,
        Tensor,
        pa.array,
        pd.Series,
        pl.Series,
        lambda records: np.array(records, object),
        lambda records: map(Example.FromString, records),
        lambda records: [memoryview(np.repeat(np.frombuffer(r, "u1"), 2))[::2] for r in records],
    ],
)
def test_parse_examples_accepts_any_collection(make_container):
    assert as_lists(parse_examples(make_container([SAMPLE, b""]), names=["i"])) == {
        "i": ([1, -1, 300], [0, 3, 3])
    }


@pytest.mark.parametrize("size", [1, 5000])
def test_parse_examples_accepts_iterator_that_reuses_buffer(size):
    def iter_records():
        buffer = bytearray()
        for byte in b"abc":
            buffer[:] = encode_example(
                ("i", encode_ints(byte)), ("s", encode_strings(bytes([byte]) * size))
            )
            yield buffer
        buffer.clear()

    assert as_lists(parse_examples(iter_records())) == {
        "i": ([97, 98, 99], [0, 1, 2, 3]),
        "s": ([b"a" * size, b"b" * size, b"c" * size], [0, 1, 2, 3]),
    }


@pytest.mark.parametrize("size", [1, 4095, 4096])
def test_parse_example_copies_mutable_buffer(size):
    buffer = bytearray(encode_example(("s", encode_strings(b"a" * size)), ("i", encode_ints(1))))
    features = parse_example(buffer)
    buffer[:] = bytes(len(buffer))
    buffer.clear()
    assert (features["s"].tolist(), features["i"].tolist()) == ([b"a" * size], [1])
    assert features["i"].flags.writeable


def test_parse_example_views_long_string():
    data = encode_example(("image", encode_strings() + encode_strings(bytes(2**20))))
    assert measure_peak_memory(lambda: parse_example(data)) < 2**14
    assert parse_example(data)["image"] == [bytes(2**20)]


def test_parse_examples_propagates_iterator_error():
    def iter_records():
        yield SAMPLE
        raise DecodeError("from the file", 5)

    with assert_decode_error("from the file", 5):
        parse_examples(iter_records())


def test_max_bytes_covers_all_features():
    data = encode_example(
        *(
            (name, encode_message_field(3, encode_bytes_field(1, encode_varint(1) * 1000)))
            for name in "ab"
        )
    )
    assert len(parse_example(data, max_bytes=18_000)) == 2
    with pytest.raises(DecodeError, match="over max_bytes of 15000"):
        parse_example(data, max_bytes=15_000)


def test_max_bytes_counts_row_splits_before_allocation():
    records = [encode_example((str(row), encode_ints(1))) for row in range(2000)]

    def parse():
        with pytest.raises(DecodeError, match="over max_bytes of 10000000"):
            parse_examples(records, max_bytes=10**7)

    assert measure_peak_memory(parse) < 4 * 10**6


@pytest.mark.parametrize("protocol", [4, 5])
def test_parse_results_are_picklable(protocol):
    data = SAMPLE + encode_example(("image", encode_strings(b"x" * 5000)))
    features, columns = pickle.loads(
        pickle.dumps((parse_example(data), parse_examples([data])), protocol)
    )
    assert to_literal_features(features) == to_literal_example(Example.FromString(data))
    assert as_lists(columns) == as_lists(parse_examples([data]))


def test_parse_examples_rejects_null_arrow_scalar():
    with pytest.raises(InvalidArgumentError, match="record 1: cannot read the BinaryScalar"):
        parse_examples(list(pa.array([b"", None])))
