"""Test files, and helpers that run the command in this process."""

import contextlib
import io
import json
from pathlib import Path
from typing import NamedTuple

import pytest

from tfcore import protos
from tfcore._cli import main
from tfcore.checkpoint import save_checkpoint
from tfcore.records import RecordWriter, serialize_example, serialize_sequence_example

DATA = Path(__file__).parents[1] / "data"
LOGS, MODELS, CHECKPOINTS = DATA / "events", DATA / "saved_models", DATA / "checkpoints"
EXAMPLES = [
    {"id": 1, "xy": [0.1, 2.0], "words": ["a", "b"], "rare": b"\xff"},
    {"id": 2, "xy": [3.0, 4.0], "words": ["é"]},
    {"id": 3, "xy": [5.0, 6.0], "words": ["c"]},
]
SEQUENCE_EXAMPLES = [
    serialize_sequence_example({"id": 1}, {"ids": [[1], [2, 3]], "xy": [[0.5, 1.0]]}),
    serialize_sequence_example({"id": 2}, {"xy": [[1.5, 2.0]]}),
]


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str


def run_command(*arguments):
    stdout, stderr = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as exit:
            status = exit.code
    return CommandResult(status, stdout.getvalue(), stderr.getvalue())


def get_output(*arguments):
    """Return the standard output of a command that must succeed."""
    result = run_command(*arguments)
    assert (result.status, result.stderr) == (0, "")
    return result.stdout


def get_error(*arguments):
    """Return the message of a command that must fail with exactly one error."""
    result = run_command(*arguments)
    assert (result.status, result.stderr.count("\n")) == (1, 1), result
    return result.stderr.removeprefix("tfcore: ").rstrip()


def get_document(*arguments):
    """Return the --json document, after checking it against the exit status and standard error."""
    result = run_command(*arguments, "--json")
    document = json.loads(result.stdout, parse_constant=pytest.fail)
    assert result.status == (not document["ok"]) == bool(document["errors"])
    assert result.stderr.splitlines() == [f"tfcore: {error}" for error in document["errors"]]
    return document


def write_records(path, records=EXAMPLES, compression=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with RecordWriter(path, compression=compression, fsync=False) as writer:
        for record in records:
            writer.write(record if isinstance(record, bytes) else serialize_example(record))
    return path


def write_tfds_dataset(directory, shard_lengths_by_split, file_format="tfrecord"):
    splits = []
    for split, lengths in shard_lengths_by_split.items():
        splits.append({"name": split, "shardLengths": list(map(str, lengths))})
        for index, length in enumerate(lengths):
            name = f"toy-{split}.{file_format}-{index:05}-of-{len(lengths):05}"
            write_records(f"{directory}/{name}", [{"split": split}] * length)
    info = {"name": "toy", "version": "1.0.0", "fileFormat": file_format, "splits": splits}
    Path(directory, "dataset_info.json").write_text(json.dumps(info))
    return directory


def save_named_variables(prefix, **names_by_path):
    """Save a checkpoint in which each variable's value is its index."""
    graph, tensors = protos.TrackableObjectGraph(nodes=[{}]), {}
    for index, (path, name) in enumerate(names_by_path.items()):
        key = f"{path}/.ATTRIBUTES/VARIABLE_VALUE"
        graph.nodes[0].children.add(node_id=index + 1, local_name=path)
        graph.nodes.add().attributes.add(name="VARIABLE_VALUE", full_name=name, checkpoint_key=key)
        tensors[key] = index
    save_checkpoint(prefix, tensors | {"_CHECKPOINTABLE_OBJECT_GRAPH": graph.SerializeToString()})
    return prefix


def flip_bit(path, offset):
    data = bytearray(Path(path).read_bytes())
    data[offset] ^= 1
    Path(path).write_bytes(data)


def truncate_file(path, size):
    Path(path).write_bytes(Path(path).read_bytes()[:size])
