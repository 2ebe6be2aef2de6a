"""Specs and records as literals, which can be converted for both tfcore and TensorFlow.

A feature is (class name, *arguments), with its dtype as a name. A result is (dtype name, shape,
nested lists); a ragged result has no shape. tests/records/write_spec_golden.py stores TensorFlow's
result for each case.
"""

import numpy as np

from tests import oracle
from tests.records.support import (
    encode_entry,
    encode_example,
    encode_floats,
    encode_ints,
    encode_strings,
)
from tfcore import DecodeError, Ragged, StringList, records

LIST_ENCODERS = {"int64": encode_ints, "float32": encode_floats, "string": encode_strings}
VALUES = {
    "int64": [1, -2, 300, 2**63 - 1, -(2**63), 0],
    "float32": [0.5, -2.0, 2.0**100, 0.0, 1.25, 3.0],
    "string": [b"a", b"", b"\xff\0", b"x" * 130, b"b\0", b"c"],
}


def encode_steps(*features):
    """Return a FeatureList."""
    return b"".join(oracle.encode_message_field(1, feature) for feature in features)


def encode_feature_lists(*entries):
    return oracle.encode_message_field(2, *(encode_entry(1, *fields) for fields in entries))


def make_feature_states(dtype):
    """Return serialized Features, named by their state relative to a two-value spec of `dtype`."""
    encode_list, values = LIST_ENCODERS[dtype], VALUES[dtype]
    other = "float32" if dtype == "int64" else "int64"
    return {
        "kindless": b"",
        "empty": encode_list(),
        "empty of another kind": LIST_ENCODERS[other](),
        "another kind": LIST_ENCODERS[other](*VALUES[other][:2]),
        **{f"{count} values": encode_list(*values[:count]) for count in (1, 2, 3, 6)},
    }


def iter_example_cases():
    """Yield a name, a spec and records for each feature state under each spec class."""
    for dtype, values in VALUES.items():
        specs = {
            "fixed": ("FixedLenFeature", [2], dtype),
            "scalar": ("FixedLenFeature", [], dtype),
            "default": ("FixedLenFeature", [2, 1], dtype, values[1:3]),
            "sequence": ("FixedLenSequenceFeature", [2], dtype, True),
            "padding": ("FixedLenSequenceFeature", [], dtype, True, values[0]),
            "ragged": ("VarLenFeature", dtype),
        }
        states = {
            state: encode_example(("x", value))
            for state, value in make_feature_states(dtype).items()
        }
        states["missing"] = b""
        states["replaced"] = states["another kind"] + states["2 values"]
        for kind, spec in specs.items():
            first = states["1 values" if kind == "scalar" else "2 values"]
            yield f"{dtype}, {kind}, no records", spec, []
            for state, record in states.items():
                yield f"{dtype}, {kind}, {state}", spec, [first, record]


def iter_list_cases():
    """Yield the same as `iter_example_cases`, for a feature list."""
    for dtype in VALUES:
        features = make_feature_states(dtype)
        pair = features["2 values"]
        specs = {
            "sequence": ("FixedLenSequenceFeature", [2], dtype),
            "allow_missing": ("FixedLenSequenceFeature", [1, 2], dtype, True),
            "ragged": ("VarLenFeature", dtype),
        }
        lists = {
            f"a last step: {state}": encode_steps(pair, step) for state, step in features.items()
        }
        lists["no steps"] = encode_steps()
        lists["uneven steps"] = encode_steps(features["1 values"], features["3 values"])
        states = {state: encode_feature_lists(("x", value)) for state, value in lists.items()}
        states["missing"] = encode_example(("x", pair))
        states["replaced"] = states["a last step: 2 values"] + encode_feature_lists(
            ("x", encode_steps(pair))
        )
        for kind, spec in specs.items():
            for state, record in states.items():
                yield (
                    f"{dtype}, {kind}, {state}",
                    spec,
                    [encode_feature_lists(("x", encode_steps(pair))), record],
                )


def make_tfcore_spec(spec):
    return {name: getattr(records, kind)(*arguments) for name, (kind, *arguments) in spec.items()}


def to_literal_column(column):
    if isinstance(column, Ragged):
        return to_literal_column(column.values)[0], None, column.tolist()
    if isinstance(column, StringList):
        return "string", [len(column)], column.tolist()
    dtype = "string" if column.dtype == object else column.dtype.name
    return dtype, list(column.shape), column.tolist()


def parse_with_tfcore(batch, spec, list_spec=None):
    """Return tfcore's results as literals, or None if it rejects the batch."""
    try:
        if list_spec is None:
            results = [records.parse_examples(batch, make_tfcore_spec(spec))]
        else:
            results = records.parse_sequence_examples(
                batch, make_tfcore_spec(spec), make_tfcore_spec(list_spec)
            )
    except DecodeError:
        return None
    return [{name: to_literal_column(column) for name, column in part.items()} for part in results]


def make_tensorflow_spec(tf, spec):
    def feature(kind, *arguments):
        if kind == "VarLenFeature":
            return tf.io.RaggedFeature(tf.as_dtype(*arguments))
        return getattr(tf.io, kind)(arguments[0], tf.as_dtype(arguments[1]), *arguments[2:])

    return {name: feature(*fields) for name, fields in spec.items()}


def parse_with_tensorflow(tf, batch, spec, list_spec=None):
    """Return TensorFlow's results as literals, or None if it rejects the batch."""

    def to_literal_tensor(tensor):
        if isinstance(tensor, tf.RaggedTensor):
            return tensor.dtype.name, None, tensor.to_list()
        return tensor.dtype.name, tensor.shape.as_list(), tensor.numpy().tolist()

    batch = tf.constant(np.array(batch, object), tf.string)
    try:
        if list_spec is None:
            results = [tf.io.parse_example(batch, make_tensorflow_spec(tf, spec))]
        else:
            specs = make_tensorflow_spec(tf, spec), make_tensorflow_spec(tf, list_spec)
            results = tf.io.parse_sequence_example(batch, *specs)
    except tf.errors.InvalidArgumentError:
        return None
    return [{name: to_literal_tensor(tensor) for name, tensor in part.items()} for part in results]
