"""Batches of SequenceExamples, parsed to padded or ragged arrays."""

from dataclasses import asdict

import numpy as np
import pytest

from bench import baselines
from bench.baselines import tf
from bench.harness import TENSORFLOW
from bench.targets import Target
from bench.workloads import make_generator, make_object_array, make_random_strings
from tfcore import Ragged
from tfcore.records import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    VarLenFeature,
    parse_sequence_examples,
    serialize_sequence_example,
)

SEQUENCE_EXAMPLES = Target(
    "A batch of SequenceExamples",
    TENSORFLOW,
    lambda row: row.get_speedup(TENSORFLOW),
    each=2,
    goal=4,
)


def make_session(generator, step_count):
    """Return a user's clicks: three numbers in each step."""
    return {
        "item": generator.integers(0, 10**6, step_count),
        "action": generator.integers(0, 8, step_count),
        "seconds": generator.random(step_count, np.float32),
    }


def make_utterance(generator, step_count):
    """Return 80 floats for each frame, and a token for every tenth."""
    return {
        "frames": generator.random((step_count, 80), np.float32),
        "tokens": generator.integers(0, 5000, step_count // 10),
    }


def make_video(generator, step_count):
    """Return quantized embeddings of each second's frame and audio, like YouTube-8M."""
    return {
        "rgb": make_object_array([generator.bytes(1024) for _ in range(step_count)]),
        "audio": make_object_array([generator.bytes(128) for _ in range(step_count)]),
    }


def make_document(generator, step_count):
    """Return sentences of varying length, as words and as token ids."""
    lengths = generator.integers(3, 30, step_count)
    return {
        "ids": [generator.integers(0, 50_000, length) for length in lengths],
        "words": [make_random_strings(length, 1, 12) for length in lengths],
    }


# name: (the function that makes a record's feature lists, record_count, min_steps, max_steps)
WORKLOADS = {
    "512 sessions": (make_session, 512, 5, 100),
    "32 utterances": (make_utterance, 32, 200, 1000),
    "32 videos": (make_video, 32, 120, 300),
    "128 documents, ragged": (make_document, 128, 2, 20),
}


def infer_feature(steps):
    if isinstance(steps, list):
        return VarLenFeature("string" if isinstance(steps[0], list) else steps[0].dtype)
    dtype = "string" if steps.dtype == object else steps.dtype
    return FixedLenSequenceFeature(steps.shape[1:], dtype)


def make_expected_column(rows):
    if isinstance(rows[0], list):
        return [[step if type(step) is list else step.tolist() for step in row] for row in rows]
    padding = b"" if rows[0].dtype == object else 0
    dense = np.full((len(rows), max(map(len, rows)), *rows[0].shape[1:]), padding, rows[0].dtype)
    for padded_row, row in zip(dense, rows, strict=True):
        padded_row[: len(row)] = row
    return dense


def convert_column(column):
    """Convert a ragged column of either library to lists, and a dense one to an array."""
    if hasattr(column, "ragged_rank"):
        return column.to_list()
    return column.tolist() if isinstance(column, Ragged) else np.asarray(column)


def convert_results(results):
    return [{name: convert_column(column) for name, column in part.items()} for part in results]


def convert_spec(spec):
    """Return the equivalent spec of `tf.io` features."""

    def convert_feature(feature):
        dtype = tf.as_dtype(int(feature.dtype))
        if isinstance(feature, VarLenFeature):
            return tf.io.RaggedFeature(dtype, row_splits_dtype=tf.int64)
        return getattr(tf.io, type(feature).__name__)(**asdict(feature) | {"dtype": dtype})

    return {name: convert_feature(feature) for name, feature in spec.items()}


@baselines.require_tensorflow
def make_tensorflow_parsers(records, context_spec, sequence_spec):
    """Start from a tensor and return tensors, except for padded strings.

    Those are converted to `bytes` objects, like tfcore's, which dominates the time of such a row.
    """
    specs = convert_spec(context_spec), convert_spec(sequence_spec)
    parse = tf.function(lambda batch: tf.io.parse_sequence_example(batch, *specs), autograph=False)
    batch = tf.constant(records)
    string_names = [
        name
        for name, feature in specs[1].items()
        if isinstance(feature, tf.io.FixedLenSequenceFeature) and feature.dtype == tf.string
    ]

    def parse_batch():
        results = parse(batch)
        results[1].update({name: np.asarray(results[1][name]) for name in string_names})
        return results

    yield from baselines.wrap_tensorflow("tf.function", parse_batch)


@pytest.mark.parametrize("workload", WORKLOADS.values(), ids=WORKLOADS)
def test_parse_sequence_examples(bench, workload):
    make_lists, record_count, min_steps, max_steps = workload
    generator = make_generator()
    rows = [
        make_lists(generator, step_count)
        for step_count in generator.integers(min_steps, max_steps + 1, record_count)
    ]
    records = [serialize_sequence_example({"id": index}, row) for index, row in enumerate(rows)]
    context_spec = {"id": FixedLenFeature([], "int64")}
    sequence_spec = {name: infer_feature(steps) for name, steps in rows[0].items()}
    padded_names = [
        name for name in sequence_spec if isinstance(sequence_spec[name], FixedLenSequenceFeature)
    ]
    bench(
        "parse_sequence_examples",
        lambda: parse_sequence_examples(records, context_spec, sequence_spec),
        [
            {"id": np.arange(record_count)},
            {name: make_expected_column([row[name] for row in rows]) for name in sequence_spec},
            {name: np.array([len(row[name]) for row in rows]) for name in padded_names},
        ],
        view=convert_results,
        baselines=make_tensorflow_parsers(records, context_spec, sequence_spec),
        size=sum(map(len, records)),
        targets=[SEQUENCE_EXAMPLES],
    )
