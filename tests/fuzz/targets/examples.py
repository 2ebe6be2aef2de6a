"""Examples and SequenceExamples, with and without specs."""

import io

import numpy as np

import tfcore
from tests.fuzz.targets.support import (
    MAX_BYTES,
    REENCODE_MAX_BYTES,
    load_golden_seeds,
    register_target,
    try_decode,
)
from tests.records.spec_cases import iter_example_cases, iter_list_cases
from tests.records.support import encode_records
from tfcore import records
from tfcore.records import FixedLenFeature, FixedLenSequenceFeature, OptionalFeature, VarLenFeature

DTYPES = ["int64", "uint8", "int32", "float32", "float16", "float64", "string"]
FEATURES = [
    feature
    for dtype in DTYPES
    for feature in (
        FixedLenFeature([], dtype),
        FixedLenFeature([2, 1], dtype, "default" if dtype == "string" else 7),
        FixedLenSequenceFeature([2], dtype, True),
        VarLenFeature(dtype),
        OptionalFeature(dtype),
    )
]
LISTS = [
    feature for feature in FEATURES if isinstance(feature, (FixedLenSequenceFeature, VarLenFeature))
]


def as_tensors(features):
    return {name: tfcore.Tensor(values) for name, values in features.items()}


@register_target(lambda: load_golden_seeds("examples"))
def fuzz_example(data):
    features = try_decode(lambda source: as_tensors(records.parse_example(source)), data)
    if features is None:
        return False
    reencoded = records.serialize_example(features)
    assert as_tensors(records.parse_example(reencoded)) == features
    for names in None, list(features)[::2]:
        columns = records.parse_examples([data, b"", reencoded], names=names)
        assert list(columns) == list(features if names is None else names)
        for name, (values, splits) in columns.items():
            size = features[name].size
            assert splits.tolist() == [0, size, size, 2 * size]
            assert tfcore.Tensor(values[:size]) == tfcore.Tensor(values[size:]) == features[name]
    if features:
        assert (
            records.serialize_examples(records.parse_examples([data, reencoded])) == [reencoded] * 2
        )
    return True


def flatten_values(column):
    """Return a column's values in a form that `==` compares for any dtype, including NaN."""
    while isinstance(column, tfcore.Ragged):
        column = column.values
    if isinstance(column, tfcore.StringList) or column.dtype == object:
        return np.asarray(column).ravel().tolist()
    with np.errstate(invalid="ignore"):
        return list(map(repr, column.ravel().tolist()))


def parse_flat(batch, *specs):
    context, lists, _ = records.parse_sequence_examples(batch, *specs, max_bytes=REENCODE_MAX_BYTES)
    return [
        {name: flatten_values(column) for name, column in part.items()} for part in (context, lists)
    ]


def load_spec_seeds():
    batches = [batch for _, _, batch in (*iter_example_cases(), *iter_list_cases())]
    return sorted({record for batch in batches for record in batch})


@register_target(load_spec_seeds)
def fuzz_specs(data):
    """A spec rejects a record or returns its values, and the inferred spec always returns them."""
    batch = [data, data]
    expected = try_decode(lambda source: parse_flat([source, source]), data)
    for part, features in enumerate([FEATURES, LISTS]):
        for feature in features:
            spec = {"x": feature}
            try:
                results = records.parse_sequence_examples(
                    batch, *([None] * part), spec, max_bytes=MAX_BYTES
                )
            except tfcore.DecodeError:
                continue
            if expected is not None and expected[part].get("x"):
                assert flatten_values(results[part]["x"]) == expected[part]["x"]
    try:
        inferred = records.infer_sequence_features(io.BytesIO(encode_records(batch)))
    except tfcore.DecodeError:
        assert expected is None
        return False
    assert parse_flat(batch, *inferred) == expected
    return True
