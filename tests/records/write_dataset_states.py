"""Writes tests/data/dataset_states/VERSION.json with the installed release of tfcore.

    python -P tests/records/write_dataset_states.py

Every later release must resume these states exactly. A state of 0.2.0 identifies files by their
absolute paths, so the files are in fsspec's in-memory file system.
"""

import itertools
import json
from pathlib import Path

import tfcore
from tfcore.records import Dataset, FixedLenFeature, RecordWriter, serialize_example

DIRECTORY = Path(__file__).parents[1] / "data" / "dataset_states"
RECORD_COUNTS = [9, 14, 0, 5, 21, 8, 1, 12, 7, 10, 6]
SPEC = {"id": FixedLenFeature([], "int64")}
OPTIONS = [
    {"batch_size": 8},
    {"batch_size": 5, "shard": [2, 3]},
    {"batch_size": 7, "shuffle": 20, "seed": 3},
    {"batch_size": 9, "shuffle": 1000, "drop_remainder": True},
    {"batch_size": 3, "shuffle": 5, "seed": 2**40, "shard": [3, 4]},
]
OPTIONS_AFTER_0_2_0 = [
    {"batch_size": 4, "shuffle": True, "seed": 5, "shard": [1, 3]},
    {"batch_size": 4, "shuffle": 12, "shard": [1, 2], "balance_shards": True},
]


def write_memory_files():
    """Write one file for each of RECORD_COUNTS, and return the URLs."""
    urls, ids = [], itertools.count()
    for index, count in enumerate(RECORD_COUNTS):
        urls.append(f"memory://dataset-states/part-{index:02}")
        with RecordWriter(urls[-1]) as writer:
            writer.write_all([serialize_example({"id": next(ids)}) for _ in range(count)])
    return urls


def record_case(urls, options):
    dataset = Dataset(urls, SPEC, **options)
    dataset.set_epoch(2)
    states, batches = [dataset.state_dict()], []
    for batch in dataset:
        batches.append(batch["id"].tolist())
        states.append(dataset.state_dict())
    return {"options": options, "batches": batches, "states": states}


if __name__ == "__main__":
    urls = write_memory_files()
    is_first_release = not hasattr(Dataset, "count_records")
    cases = [record_case(urls, x) for x in OPTIONS + OPTIONS_AFTER_0_2_0 * (not is_first_release)]
    DIRECTORY.mkdir(exist_ok=True)
    (DIRECTORY / f"{tfcore.__version__}.json").write_text(json.dumps(cases) + "\n")
