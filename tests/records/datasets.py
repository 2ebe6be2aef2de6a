"""Files of records with consecutive ids, for the tests of Dataset."""

import itertools
import json

from tfcore.records import FixedLenFeature, RecordWriter, serialize_example

ID_SPEC = {"id": FixedLenFeature([], "int64")}


def make_records(ids, padding=0):
    return (serialize_example({"id": id_, "padding": bytes(padding)}) for id_ in ids)


def write_records(path, records):
    with RecordWriter(path, fsync=False) as writer:
        writer.write_all(records)
    return path


def write_files(directory, record_counts, padding=0, suffix=""):
    """Write one file for each count, with ids from 0, and return the paths."""
    bounds = itertools.pairwise(itertools.accumulate(record_counts, initial=0))
    return [
        write_records(directory / f"part-{index:04}{suffix}", make_records(range(*ids), padding))
        for index, ids in enumerate(bounds)
    ]


def read_ids(batches):
    return [batch["id"].tolist() for batch in batches]


def flatten(lists):
    return list(itertools.chain.from_iterable(lists))


def read_flat_ids(batches):
    return flatten(read_ids(batches))


def copy_as_json(state):
    return json.loads(json.dumps(state))


def flip_bit(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


def get_frame_offset(path, record_index):
    data, offset = path.read_bytes(), 0
    for _ in range(record_index):
        offset += 16 + int.from_bytes(data[offset : offset + 8], "little")
    return offset


def corrupt_data(path, record_index):
    flip_bit(path, get_frame_offset(path, record_index) + 14)


def corrupt_header(path, record_index):
    flip_bit(path, get_frame_offset(path, record_index) + 1)
