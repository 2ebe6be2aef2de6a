"""Resource limits of parsing: memory, references to the input, and signal latency."""

import gzip
import io
import sys

import pytest

from tests.leaks import assert_no_leak, measure_peak_memory
from tests.oracle import encode_bytes_field, encode_message_field, encode_varint_field
from tests.records.spec_cases import encode_feature_lists, encode_steps
from tests.records.support import (
    encode_entry,
    encode_example,
    encode_floats,
    encode_ints,
    encode_records,
    encode_strings,
)
from tests.signals import assert_interruptible
from tfcore import DecodeError, InvalidArgumentError
from tfcore.records import (
    Dataset,
    FixedLenFeature,
    FixedLenSequenceFeature,
    VarLenFeature,
    infer_features,
    infer_sequence_features,
    parse_example,
    parse_examples,
    parse_sequence_examples,
    read_records,
)

MIB = 2**20
SMALL = encode_example(("id", encode_ints(1)), ("word", encode_strings("abcdefgh")))
ID = {"id": FixedLenFeature([], "int64")}


def measure_peak_of_error(call, text):
    def run():
        with pytest.raises(DecodeError, match=text):
            call()

    return measure_peak_memory(run)


def test_parse_examples_stops_stream_near_max_bytes():
    data = gzip.compress(encode_records([SMALL]) * 100_000, 1) * 10

    def parse():
        parse_examples(read_records(io.BytesIO(data)), max_bytes=MIB)

    reader_peak = measure_peak_memory(lambda: next(read_records(io.BytesIO(data))))
    assert measure_peak_of_error(parse, f"over max_bytes of {MIB}") < reader_peak + 3 * MIB


@pytest.mark.parametrize("size", [1, 5000])
def test_parse_examples_does_not_retain_unselected_features(size):
    def iter_records():
        for _ in range(200):
            yield encode_example(
                ("s", encode_strings(bytes(size))), ("unselected", encode_strings(bytes(100_000)))
            )

    assert measure_peak_memory(lambda: parse_examples(iter_records(), names=["s"])) < 3 * MIB
    record = next(iter_records())
    references = sys.getrefcount(record)
    column = parse_examples([record], names=["s"])["s"]
    assert (sys.getrefcount(record), column.tolist()) == (references, [[bytes(size)]])


def test_parse_examples_validates_utf8_names_only_without_spec():
    record = encode_example((b"\xff", encode_ints(1)), ("id", encode_ints(2)))
    assert parse_examples([record], ID)["id"].tolist() == [2]
    assert parse_examples([record], names=["id"])["id"].tolist() == [[2]]
    with pytest.raises(DecodeError, match="a feature's name is not UTF-8"):
        parse_examples([record])


def test_parse_examples_rejects_excessive_feature_names_early(tmp_path):
    records = [encode_example((str(row), encode_ints(1))) for row in range(16_000)]
    text = r"\d+ feature names in \d+ records .* \(select the features with names="
    assert measure_peak_of_error(lambda: parse_examples(records), text) < 8 * MIB
    assert parse_examples(records, names=["15999"])["15999"].values.tolist() == [1]
    (tmp_path / "names").write_bytes(encode_records(records))
    assert measure_peak_of_error(lambda: Dataset(tmp_path), text) < 32 * MIB


@pytest.mark.parametrize(
    ("dtype", "value"), [("float32", encode_floats(1)), ("string", encode_strings("a"))]
)
@pytest.mark.parametrize("as_list", [False, True])
def test_max_bytes_counts_padding_before_allocation(dtype, value, as_list):
    spec = {"x": FixedLenSequenceFeature([], dtype, allow_missing=True)}
    long_record = (
        encode_feature_lists(("x", encode_steps(value) * 30_000))
        if as_list
        else encode_example(("x", value * 30_000))
    )
    records = [b""] * 20_000 + [long_record] + [b""] * 10_000

    def parse():
        parse_sequence_examples(records, None, spec) if as_list else parse_examples(records, spec)

    text = r"^record 20000: feature( list)? 'x': .* over max_bytes of 2147483648"
    assert measure_peak_of_error(parse, text) < 8 * MIB


@pytest.mark.parametrize(("dtype", "default"), [("int64", 1), ("string", "a")])
def test_max_bytes_counts_defaults_before_allocation(dtype, default):
    spec = {"x": FixedLenFeature([2**30], dtype, default)}
    assert measure_peak_of_error(lambda: parse_examples([b""], spec), "over max_bytes") < MIB


def test_max_bytes_excludes_unused_capacity():
    records = [encode_example(("x", encode_floats(*range(100))))] * 1000
    spec = {"x": FixedLenFeature([100], "float32")}
    for source in records, iter(records):
        assert parse_examples(source, spec, max_bytes=402_000)["x"].nbytes == 400_000
    with pytest.raises(DecodeError, match="over max_bytes of 399000"):
        parse_examples(records, spec, max_bytes=399_000)


LARGE_COUNT = 2**22
LONG_CALLS = {
    "records": (parse_examples, lambda: [SMALL] * LARGE_COUNT),
    "empty records": (lambda records: parse_examples(records, {}), lambda: [b""] * 2 * LARGE_COUNT),
    "unselected entries": (
        lambda record: parse_example(record, {}),
        lambda: encode_message_field(1, encode_entry(1, "name", encode_ints(1)) * 3 * LARGE_COUNT),
    ),
    "unknown fields": (parse_example, lambda: SMALL + encode_varint_field(9, 1) * 2 * LARGE_COUNT),
    "strings": (
        parse_example,
        lambda: encode_example(
            ("x", encode_message_field(1, encode_bytes_field(1, "") * 3 * LARGE_COUNT))
        ),
    ),
    "integers": (
        parse_example,
        lambda: encode_example(
            ("x", encode_message_field(3, encode_bytes_field(1, bytes(6 * LARGE_COUNT))))
        ),
    ),
    "steps": (
        parse_sequence_examples,
        lambda: [encode_feature_lists(("x", encode_steps(encode_ints(1)) * 3 * LARGE_COUNT))],
    ),
}


@pytest.mark.parametrize(("parse", "make_input"), LONG_CALLS.values(), ids=LONG_CALLS)
def test_signal_interrupts_long_parse(parse, make_input):
    data = make_input()
    assert_interruptible(lambda: parse(data))


RECORD = SMALL + encode_example(
    ("image", encode_strings(bytes(5000))), ("xy", encode_floats(*range(100)))
)
SEQUENCE = RECORD + encode_feature_lists(
    ("steps", encode_steps(encode_strings("a"), encode_strings("b" * 300)))
)
SPEC = ID | {
    "image": FixedLenFeature([], "string"),
    "word": FixedLenFeature([1], "string"),
    "xy": FixedLenSequenceFeature([2], "float16", allow_missing=True),
    "absent": VarLenFeature("int8"),
}
STEPS = {"steps": FixedLenSequenceFeature([], "string"), "again": VarLenFeature(bytes, "steps")}
FILE, MIXED = (
    encode_records([SEQUENCE]),
    encode_records([SMALL, encode_example(("id", encode_floats()))]),
)
CALLS = {
    "a spec": (lambda: parse_examples([RECORD] * 2, SPEC), ()),
    "one record": (lambda: parse_example(RECORD, SPEC), ()),
    "a mismatch": (lambda: parse_examples([RECORD] * 20 + [SMALL], SPEC), DecodeError),
    "an invalid spec": (lambda: parse_examples([RECORD], STEPS), InvalidArgumentError),
    "sequences": (lambda: parse_sequence_examples([SEQUENCE] * 2, SPEC, STEPS), ()),
    "sequences, no spec": (lambda: parse_sequence_examples([SEQUENCE, b""]), ()),
    "a missing list": (lambda: parse_sequence_examples([SEQUENCE, b""], None, STEPS), DecodeError),
    "infer": (lambda: infer_sequence_features(io.BytesIO(FILE)), ()),
    "infer, two kinds": (lambda: infer_features(io.BytesIO(MIXED)), DecodeError),
}


@pytest.mark.parametrize(("call", "raises"), CALLS.values(), ids=CALLS)
def test_parser_does_not_leak(call, raises):
    assert_no_leak(call, raises=raises, watch=[RECORD, SEQUENCE, *SPEC.values(), *STEPS.values()])
