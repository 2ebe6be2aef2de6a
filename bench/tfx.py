"""Baselines from tfx-bsl, whose C++ coders convert between Arrow and Examples.

tfx-bsl has no wheel for Python 3.14, so it runs in a subprocess and times itself there.
TFX_BSL_PYTHON names the interpreter of an environment that has tfx-bsl, pyarrow and NumPy.
"""

import os
import pickle
import subprocess
import timeit
import weakref
from pathlib import Path

import pyarrow as pa
import pytest

from bench.harness import CPP, Baseline
from tests.oracle import encode_bytes_field, encode_varint_field
from tfcore import protos
from tfcore.records import read_records

PYTHON = os.environ.get("TFX_BSL_PYTHON")
requires_tfx_bsl = pytest.mark.skipif(not PYTHON, reason="TFX_BSL_PYTHON is not set")

_TFMD_FEATURE_TYPES = {"bytes_list": 1, "int64_list": 2, "float_list": 3}


class SubprocessJob:
    """A self-timing call to a job of tfx_worker.py. The time of `prepare` is added to the job's."""

    def __init__(self, job_name, *arguments, prepare=None):
        self._prepare = prepare
        self._process = subprocess.Popen(
            [PYTHON, "-I", Path(__file__).with_name("tfx_worker.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        weakref.finalize(self, self._process.communicate)  # The worker exits when stdin closes.
        pickle.dump((job_name, arguments), self._process.stdin)

    def _send_request(self, request):
        pickle.dump(request, self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def __call__(self):
        return self._send_request(None)

    def time(self, loop_count):
        prepare_seconds = timeit.timeit(self._prepare, number=loop_count) if self._prepare else 0
        return prepare_seconds + self._send_request(loop_count)


def _to_list_column(column):
    """Return a column as the encoder requires it: a list of int64, float32 or binary per row."""
    if not pa.types.is_nested(column.type):
        offsets = pa.array(range(len(column) + 1), pa.int32())
        column = pa.ListArray.from_arrays(offsets, column, mask=column.is_null())
    value_type = column.type.value_type
    if pa.types.is_integer(value_type):
        return column.cast(pa.large_list(pa.int64()))
    is_float = pa.types.is_floating(value_type)
    return column.cast(pa.large_list(pa.float32() if is_float else pa.large_binary()), safe=False)


def _canonicalize_examples(records):
    """Sort each record's features, and drop the features without a kind that encode nulls."""
    canonical_records = []
    for example in map(protos.Example.FromString, records):
        features = example.features.feature
        for name in [name for name in features if not features[name].WhichOneof("kind")]:
            del features[name]
        canonical_records.append(example.SerializeToString(deterministic=True))
    return canonical_records


def make_encoder_baseline(table, to_arrow=None):
    """Return RecordBatchToExamplesEncoder as a baseline for serializing a pyarrow table.

    `to_arrow` converts the benchmark's input to Arrow, and is timed. Casting the columns to the
    encoder's list types is not timed, which favors the baseline.
    """
    columns = {name: _to_list_column(table[name].combine_chunks()) for name in table.column_names}
    job = SubprocessJob("encode", pa.record_batch(columns), prepare=to_arrow)
    return Baseline(CPP, "tfx-bsl", job, _canonicalize_examples)


def _infer_tfmd_schema(record):
    """Return a serialized tensorflow.metadata.v0.Schema with the features of one Example."""
    return b"".join(
        encode_bytes_field(
            1,
            encode_bytes_field(1, name)
            + encode_varint_field(6, _TFMD_FEATURE_TYPES[feature.WhichOneof("kind")]),
        )
        for name, feature in protos.Example.FromString(record).features.feature.items()
    )


def make_decoder_baseline(paths, batch_size):
    """Return ExamplesToRecordBatchDecoder, on every core, as a baseline for files to a table.

    It starts from records in memory: reading and checksums are not timed, which favors it.
    """
    records = list(read_records(paths))
    batches = [records[start : start + batch_size] for start in range(0, len(records), batch_size)]
    job = SubprocessJob("decode", batches, _infer_tfmd_schema(records[0]), os.process_cpu_count())
    return Baseline(CPP, "tfx-bsl, records in memory", job)
