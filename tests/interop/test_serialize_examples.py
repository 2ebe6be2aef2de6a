"""Tables and SequenceExamples serialize to the same bytes as TensorFlow's message classes."""

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.records import write_table_golden
from tests.records.table_strategies import columns, tables
from tfcore.records import serialize_examples, serialize_sequence_example


def test_table_golden_files_are_current():
    for path, text in write_table_golden.render_golden_files(tf.train).items():
        assert path.read_text("ascii") == text


@given(tables())
def test_serialize_examples_matches_tensorflow(table):
    expected = write_table_golden.serialize_table(tf.train, table)
    assert serialize_examples(table) == serialize_examples(pa.table(table)) == expected


@given(st.dictionaries(st.text(max_size=3), st.integers(1, 9).flatmap(columns), max_size=3))
def test_serialize_sequence_example_matches_tensorflow(lists):
    expected = write_table_golden.serialize_sequence(tf.train, {"id": [1]}, lists)
    assert serialize_sequence_example({"id": 1}, lists) == expected


def test_serialize_examples_accepts_tensors_as_columns_and_rows():
    ids, weights = np.arange(6).reshape(3, 2), np.arange(3.0)
    expected = serialize_examples({"ids": ids, "weights": weights})
    for make_tensor in tf.constant, torch.tensor:
        assert (
            serialize_examples({"ids": make_tensor(ids), "weights": make_tensor(weights)})
            == expected
        )
        rows = {"ids": list(make_tensor(ids)), "weights": list(make_tensor(weights))}
        assert serialize_examples(rows) == expected


def test_tensorflow_parses_examples_with_writing_spec():
    spec = {
        "id": tf.io.FixedLenFeature([], tf.int64, -1),
        "box": tf.io.FixedLenFeature([2, 2], tf.float32),
        "tags": tf.io.RaggedFeature(tf.string, value_key="stored"),
    }
    table = {"id": [2.0**40, None], "box": np.arange(8).reshape(2, 2, 2), "tags": [[], ["a"]]}
    parsed = tf.io.parse_example(serialize_examples(table, spec).tolist(), spec)
    assert parsed["id"].numpy().tolist() == [2**40, -1]
    assert parsed["box"].numpy().tolist() == table["box"].tolist()
    assert parsed["tags"].to_list() == [[], [b"a"]]


@pytest.mark.parametrize("rows", [[[1], [], [2, 3]], [["a", "b"], []], [[[0.5], [1.5]], [[2.5]]]])
def test_serialize_examples_accepts_ragged_tensor(rows):
    assert serialize_examples({"x": tf.ragged.constant(rows)}) == serialize_examples({"x": rows})
