"""With a spec, tfcore returns the same values and rejects the same records as TensorFlow."""

import math

import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.oracle import encode_bytes_field, encode_message_field, encode_packed_field
from tests.records import write_spec_golden
from tests.records.spec_cases import (
    LIST_ENCODERS,
    encode_feature_lists,
    encode_steps,
    make_tensorflow_spec,
    make_tfcore_spec,
    parse_with_tensorflow,
    parse_with_tfcore,
    to_literal_column,
)
from tests.records.support import encode_example, encode_floats, encode_ints, encode_strings
from tfcore import InvalidArgumentError, records

ELEMENTS = {
    "int64": st.integers(-(2**63), 2**63 - 1) | st.integers(0, 300),
    "float32": st.floats(width=32, allow_nan=False, allow_subnormal=False),
    "string": st.binary(max_size=20) | st.sampled_from([b"y" * 126, b"z" * 4096]),
}
NAMES = ["a", "ab", "image/id", "image/object/bbox/xmin", "image/abject/bbox/xmin", "é" * 70]
SHAPES = [[], [1], [2], [3, 1], [2, 2]]
INT = ("FixedLenFeature", [], "int64")
INTS = ("VarLenFeature", "int64")
INT_WITH_DEFAULT = ("FixedLenFeature", [], "int64", 7)

dtypes = st.sampled_from(list(ELEMENTS))
rare_bools = st.integers(0, 11).map(lambda number: number == 11)


def make_list_strategy(dtype, count):
    return st.lists(ELEMENTS[dtype], min_size=count, max_size=count)


@st.composite
def specs(draw, kinds):
    spec = {}
    for name in draw(st.lists(st.sampled_from(NAMES), min_size=1, max_size=3, unique=True)):
        kind, dtype, shape = draw(
            st.tuples(st.sampled_from(kinds), dtypes, st.sampled_from(SHAPES))
        )
        if kind == "fixed":
            default = draw(st.none() | make_list_strategy(dtype, math.prod(shape)))
            spec[name] = "FixedLenFeature", shape, dtype, default
        elif kind == "padded":
            spec[name] = "FixedLenSequenceFeature", shape, dtype, True, draw(ELEMENTS[dtype])
        elif kind == "sequence":
            spec[name] = "FixedLenSequenceFeature", shape, dtype, draw(st.booleans())
        else:
            spec[name] = "VarLenFeature", dtype
    return spec


@st.composite
def features(draw, spec, *, may_have_no_kind=True, in_list=False):
    """Draw a Feature that usually matches its spec."""
    if draw(rare_bools):
        if may_have_no_kind and draw(st.booleans()):
            return b""
        dtype, count = draw(dtypes), draw(st.integers(0, 5))
    elif spec[0] == "VarLenFeature":
        dtype, count = spec[1], draw(st.integers(0, 4))
    else:
        repeats = 1 if in_list or spec[0] == "FixedLenFeature" else draw(st.integers(0, 3))
        dtype, count = spec[2], math.prod(spec[1]) * repeats
    return LIST_ENCODERS[dtype](*draw(make_list_strategy(dtype, count)))


@st.composite
def entries(draw, spec, values):
    """Draw map entries in any order: usually the spec's, plus unselected and duplicate keys."""
    drawn_entries = [(name, draw(values(spec[name]))) for name in spec if not draw(rare_bools)]
    drawn_entries += [("unselected", draw(values(INTS)))] * draw(st.integers(0, 2))
    drawn_entries = draw(st.permutations(drawn_entries))
    # If an overriding entry has no kind, TensorFlow differs from protobuf.
    if drawn_entries and drawn_entries[-1][1] and draw(rare_bools):
        drawn_entries.insert(0, (drawn_entries[-1][0], draw(values(INTS))))
    return drawn_entries


def batches(rows):
    """Draw a few records, repeated so that the batch may span several of the parser's tiles."""
    short_lists = st.lists(rows, min_size=1, max_size=3)
    return st.builds(
        lambda items, repeat_count: items * repeat_count, short_lists, st.sampled_from([1, 1, 13])
    )


def test_golden_file_is_current():
    assert write_spec_golden.PATH.read_text("ascii") == write_spec_golden.make_golden_text(tf)


@settings(max_examples=250)
@given(specs(["fixed", "padded", "ragged"]), st.data())
def test_parse_examples_matches_tensorflow(spec, data):
    batch = data.draw(
        batches(entries(spec, features).map(lambda drawn_entries: encode_example(*drawn_entries)))
    )
    assert parse_with_tfcore(batch, spec) == parse_with_tensorflow(tf, batch, spec)


@settings(max_examples=150)
@given(specs(["fixed", "ragged"]), specs(["sequence", "ragged"]), st.data())
def test_parse_sequence_examples_matches_tensorflow(spec, list_spec, data):
    def context_features(feature):
        return features(feature, may_have_no_kind=feature[0] == "VarLenFeature")

    def lists(feature):
        return st.lists(features(feature, in_list=True), max_size=3).map(
            lambda items: encode_steps(*items)
        )

    parts = st.tuples(
        entries(spec, context_features).map(lambda drawn_entries: encode_example(*drawn_entries)),
        entries(list_spec, lists).map(lambda drawn_entries: encode_feature_lists(*drawn_entries)),
    )
    batch = data.draw(batches(parts.flatmap(st.permutations).map(b"".join)))
    assert parse_with_tfcore(batch, spec, list_spec) == parse_with_tensorflow(
        tf, batch, spec, list_spec
    )


def test_parse_examples_accepts_tensorflow_specs():
    spec = {
        "a": ("FixedLenFeature", [2], "float32", [1, 2]),
        "b": ("FixedLenSequenceFeature", [], "string", True, "pad"),
        "c": INTS,
    }
    tensorflow_value = make_tensorflow_spec(tf, spec) | {
        "d": tf.io.VarLenFeature(tf.int64),
        "e": tf.io.RaggedFeature(tf.int64, value_key="c"),
        "f": tf.io.FixedLenFeature(tf.TensorShape([1]), tf.string, tf.constant(["f"])),
        "g": tf.io.FixedLenFeature(2, tf.int64, tf.constant([8, 9], tf.int64)),
    }
    batch = [
        encode_example(("b", encode_strings("x", "y")), ("c", encode_ints(1, 2))),
        encode_example(("d", encode_ints(3))),
    ]
    tfcore_value, expected = (
        records.parse_examples(batch, tensorflow_value),
        tf.io.parse_example(batch, tensorflow_value),
    )
    expected["d"] = tf.RaggedTensor.from_sparse(expected["d"])
    assert {name: column.tolist() for name, column in tfcore_value.items()} == {
        name: column.numpy().tolist() if isinstance(column, tf.Tensor) else column.to_list()
        for name, column in expected.items()
    }
    assert to_literal_column(tfcore_value["a"]) == to_literal_column(
        records.parse_examples(batch, make_tfcore_spec(spec))["a"]
    )


def test_parse_examples_rejects_unsupported_tensorflow_specs():
    rows = tf.io.RaggedFeature(tf.int64, partitions=[tf.io.RaggedFeature.RowSplits("splits")])
    with pytest.raises(
        InvalidArgumentError, match=r"feature 'x': .* or UniformRowLength, got RowSplits"
    ):
        records.parse_examples([], {"x": rows})
    with pytest.raises(TypeError, match=r"feature 'x': expected a .*, got SparseFeature"):
        records.parse_examples([], {"x": tf.io.SparseFeature("i", "v", tf.int64, 9)})


def test_both_ignore_corrupt_unselected_features():
    batch = [
        encode_example(
            (b"\xff", encode_ints(1)),
            ("y", encode_message_field(2, encode_bytes_field(1, b"abc"))),
            ("x", encode_ints(2)),
        )
    ]
    assert (
        parse_with_tfcore(batch, {"x": INT})
        == parse_with_tensorflow(tf, batch, {"x": INT})
        is not None
    )


def test_both_read_sequence_example_context_as_example():
    batch = [
        encode_example(("x", encode_ints(2)))
        + encode_feature_lists(("x", encode_steps(encode_floats(1))), ("y", encode_steps()))
    ]
    assert (
        parse_with_tfcore(batch, {"x": INT})
        == parse_with_tensorflow(tf, batch, {"x": INT})
        is not None
    )


@pytest.mark.parametrize(
    ("record", "spec", "tfcore_value", "tensorflow_value"),
    [
        (
            encode_example(
                (
                    "x",
                    encode_message_field(
                        3, encode_packed_field(1, [1]), encode_packed_field(1, [2])
                    ),
                )
            ),
            INTS,
            [[1, 2]],
            [[1]],
        ),
        (encode_example(("x",)), INTS, [[]], None),
        (encode_example(("x", encode_ints(1)), ("x", b"")), INT_WITH_DEFAULT, [7], [1]),
        (encode_feature_lists(("x", encode_steps(encode_ints(1)))), INTS, None, [[]]),
        (encode_bytes_field(3, "brain.Event:2"), INTS, None, [[]]),
    ],
    ids=[
        "two packed fields",
        "no value",
        "a later entry without a kind",
        "a list's name",
        "an Event",
    ],
)
def test_known_differences_from_tensorflow(record, spec, tfcore_value, tensorflow_value):
    results = (
        parse_with_tfcore([record], {"x": spec}),
        parse_with_tensorflow(tf, [record], {"x": spec}),
    )
    assert [result and result[0]["x"][2] for result in results] == [tfcore_value, tensorflow_value]


def test_context_feature_without_kind_uses_default_unlike_tensorflow():
    batch, spec = [encode_example(("x", b""))], {"x": INT_WITH_DEFAULT}
    assert parse_with_tensorflow(tf, batch, spec, {}) is None
    assert parse_with_tfcore(batch, spec, {})[0]["x"][2] == [7]


def test_scalar_default_fills_shape_unlike_tensorflow():
    spec = {"x": ("FixedLenFeature", [2], "int64", 7)}
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="reshape"):
        tf.io.parse_example([b""], make_tensorflow_spec(tf, spec))
    assert parse_with_tfcore([b""], spec)[0]["x"][2] == [[7, 7]]


def test_feature_list_pads_with_default_unlike_tensorflow():
    batch = [encode_feature_lists(("x", encode_steps(encode_ints(1)))), b""]
    spec = {"x": ("FixedLenSequenceFeature", [], "int64", True, 7)}
    with pytest.raises(ValueError, match="must be None"):
        parse_with_tensorflow(tf, batch, {}, spec)
    assert parse_with_tfcore(batch, {}, spec)[1]["x"][2] == [[1], [7]]
