"""SequenceExamples, and other message types passed as Examples. See also test_specs.py."""

import pytest

from tests.assertions import assert_decode_error, assert_raises_exactly
from tests.oracle import (
    encode_bytes_field,
    encode_fixed64_field,
    encode_handle,
    encode_message_field,
    encode_varint_field,
)
from tests.records.spec_cases import encode_feature_lists, encode_steps
from tests.records.support import encode_example, encode_floats, encode_ints, encode_strings
from tfcore import DecodeError, Ragged, serialize_tensor
from tfcore.records import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    VarLenFeature,
    parse_example,
    parse_examples,
    parse_sequence_examples,
)

ID = {"id": FixedLenFeature([], "int64")}
PAIRS = {"xy": FixedLenSequenceFeature([2], "int64")}
CONTEXT = encode_example(("id", encode_ints(7)))
LISTS = encode_feature_lists(
    ("xy", encode_steps(encode_ints(1, 2), encode_ints(3, 4))),
    ("tags", encode_steps(encode_strings("a"), b"")),
)


def as_lists(results):
    return [{name: column.tolist() for name, column in part.items()} for part in results]


def test_parse_sequence_examples_pads_lists_in_any_field_order():
    batch = [
        CONTEXT + LISTS,
        encode_feature_lists(("xy", encode_steps(encode_ints(5, 6)))) + CONTEXT,
    ]
    assert as_lists(parse_sequence_examples(batch, ID, PAIRS | {"tags": VarLenFeature(bytes)})) == [
        {"id": [7, 7]},
        {"xy": [[[1, 2], [3, 4]], [[5, 6], [0, 0]]], "tags": [[[b"a"], []], []]},
        {"xy": [2, 1]},
    ]


def test_parse_sequence_examples_returns_ragged_without_spec():
    context, lists, lengths = parse_sequence_examples([b"", CONTEXT + LISTS, CONTEXT])
    assert type(lists["xy"]) is type(lists["xy"].values) is Ragged
    assert as_lists([context, lists, lengths]) == [
        {"id": [[], [7], [7]]},
        {"xy": [[], [[1, 2], [3, 4]], []], "tags": [[], [[b"a"], []], []]},
        {},
    ]


def test_parse_sequence_examples_skips_part_without_spec():
    assert as_lists(parse_sequence_examples([CONTEXT + LISTS], ID)) == [{"id": [7]}, {}, {}]
    assert parse_sequence_examples([CONTEXT + LISTS], None, PAIRS)[0] == {}


def test_context_and_lists_have_separate_namespaces():
    record = encode_example(("xy", encode_floats(0.5))) + LISTS
    context, lists, _ = parse_sequence_examples([record], {"xy": VarLenFeature("float32")}, PAIRS)
    assert (context["xy"].tolist(), lists["xy"].shape) == ([[0.5]], (1, 2, 2))


def test_parse_sequence_examples_merges_list_parts():
    record = encode_feature_lists(
        (
            "xy",
            encode_steps(encode_ints(1) + encode_ints(2)),
            encode_varint_field(9, 1) + encode_steps(encode_ints(3, 4)),
        )
    )
    assert parse_sequence_examples([record], None, PAIRS)[1]["xy"].tolist() == [[[1, 2], [3, 4]]]


@pytest.mark.parametrize("width", [1, 31, 32, 40, 5000])
@pytest.mark.parametrize("dtype", ["uint16", "int64", "float32", "float64", "string"])
def test_parse_sequence_examples_pads_with_default(dtype, width):
    def make_value(number):
        return b"%d" % number * width if dtype == "string" else number

    encode_list = {"s": encode_strings, "f": encode_floats}.get(dtype[0], encode_ints)
    size = 1 if dtype == "string" else width
    rows = [[[make_value(row + step)] * size for step in range(row * 7 % 4)] for row in range(18)]
    batch = [
        encode_feature_lists(("x", encode_steps(*(encode_list(*step) for step in row))))
        for row in rows
    ]
    spec = {"x": FixedLenSequenceFeature([size], dtype, default_value=make_value(999))}
    _, lists, lengths = parse_sequence_examples(batch, None, spec)
    assert lists["x"].tolist() == [
        row + [[make_value(999)] * size] * (3 - len(row)) for row in rows
    ]
    assert lengths["x"].tolist() == list(map(len, rows))


@pytest.mark.parametrize(
    ("record", "reason", "offset"),
    [
        (
            CONTEXT,
            "expected an int64_list, found no such feature, and allow_missing is false",
            None,
        ),
        (
            encode_feature_lists(("xy", encode_steps(encode_ints(1, 2), encode_ints(3)))),
            "expected 2 values in step 1, found 1",
            None,
        ),
        (
            encode_feature_lists(("xy", encode_steps(encode_floats(1, 2)))),
            "expected an int64_list, found a float_list",
            12,
        ),
    ],
)
def test_parse_sequence_examples_error_names_record_and_list(record, reason, offset):
    with assert_decode_error(
        f"record 1: feature list 'xy': {reason}, reading a SequenceExample", offset
    ):
        parse_sequence_examples([LISTS, record], None, PAIRS)


def test_parse_sequence_examples_rejects_fixed_len_list_spec():
    with assert_raises_exactly(
        "feature list 'id': expected a FixedLenSequenceFeature or a VarLenFeature, "
        "got a FixedLenFeature"
    ):
        parse_sequence_examples([], None, ID)


@pytest.mark.parametrize(
    "parse",
    [
        parse_example,
        lambda record: parse_example(record, {"xy": VarLenFeature("int64")}),
        lambda record: parse_examples([record]),
        lambda record: parse_examples([record], names=["id", "xy"]),
    ],
)
def test_parse_examples_rejects_requested_feature_list(parse):
    with pytest.raises(DecodeError, match=r"list 'xy' \(which needs parse_sequence_examples"):
        parse(CONTEXT + LISTS)


def test_parse_examples_reads_context_with_spec_or_names():
    assert parse_example(CONTEXT + LISTS, ID) == {"id": 7}
    assert parse_examples([LISTS + CONTEXT], names=["id"])["id"].tolist() == [[7]]


OTHER_MESSAGES = {
    "an Event": encode_fixed64_field(1, 1.5)
    + encode_varint_field(2, 3)
    + encode_bytes_field(3, "brain.Event:2"),
    "a scalar tensor": serialize_tensor(1.5),
    "a matrix": serialize_tensor([[1, 2], [3, 4]]),
    "a tensor of strings": serialize_tensor(["a", "b"]),
    "a handle": encode_handle("/cpu:0", "localhost", "x"),
    "one whose field 1 is another message": encode_message_field(1, encode_varint_field(1, 5)),
    "text": b'{"id": 7}',
}


@pytest.mark.parametrize("record", OTHER_MESSAGES.values(), ids=OTHER_MESSAGES)
@pytest.mark.parametrize("spec", [None, {"id": VarLenFeature("int64")}], ids=["all", "a spec"])
def test_wrong_message_error_names_expected_type(record, spec):
    with pytest.raises(DecodeError, match="reading an Example"):
        parse_example(record, spec)
    with pytest.raises(DecodeError, match=r"^record 1: .*reading a SequenceExample"):
        parse_sequence_examples([LISTS, record], spec)
