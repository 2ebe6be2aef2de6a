"""Run discovery, and event files that are truncated or corrupt."""

import io
import uuid

import pytest

from tests.events.support import (
    encode_event,
    encode_simple_value,
    encode_tensor_value,
    frame_record,
    frame_records,
    open_log,
    read_rows,
    write_log,
)
from tests.oracle import (
    encode_bytes_field,
    encode_fixed32_field,
    encode_message_field,
    encode_varint_field,
)
from tfcore import DecodeError, TruncatedError
from tfcore.events import read_scalars, read_summaries
from tfcore.records import serialize_example

EVENTS = [encode_event(step, encode_simple_value("a", step)) for step in range(3)]
FRAME_SIZE = len(frame_record(EVENTS[0]))


def read_scalar_steps(path, **options):
    return read_scalars(path, **options)["step"].tolist()


def read_summary_steps(path, **options):
    return [summary.step for summary in read_summaries(path, **options)]


for_each_reader = pytest.mark.parametrize("read_steps", [read_scalar_steps, read_summary_steps])


def test_runs_and_files_are_sorted_by_name(tmp_path):
    names = ["tfevents", "a/events.out.tfevents.10", "a/events.out.tfevents.9", "a/b/c/x.tfevents"]
    for step, name in enumerate([*names, "b[0]/tfevents"]):
        write_log(tmp_path / name, encode_event(step, encode_simple_value("a", 1)))
    for name in "notes.txt", "tfevents.profile-empty", "._events.out.tfevents.9", "tfevents/x":
        write_log(tmp_path / "a" / name, b"not an event")
    assert read_rows(tmp_path, "run", "step") == [
        (".", 0),
        ("a", 1),
        ("a", 2),
        ("a/b/c", 3),
        ("b[0]", 4),
    ]
    assert read_rows(f"{tmp_path}/b[0]/", "run", "step") == [(".", 4)]


def test_single_file_may_have_any_name(tmp_path):
    assert read_rows(write_log(tmp_path / "*@2.json", EVENTS[1]), "run", "step") == [(".", 1)]


def test_symlink_cycle_is_visited_once(tmp_path):
    write_log(tmp_path / "elsewhere" / "tfevents", EVENTS[1])
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / "run").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere" / "back").symlink_to(tmp_path / "logs")
    assert read_rows(tmp_path / "logs", "run", "step") == [("run", 1)]


def test_plugin_name_is_scoped_to_run(tmp_path):
    write_log(
        tmp_path / "a" / "tfevents.0", encode_event(0, encode_tensor_value("x", 1.0, "scalars"))
    )
    for path in "a/tfevents.1", "b/tfevents.0":
        write_log(tmp_path / path, encode_event(1, encode_tensor_value("x", 1.0)))
    assert read_rows(tmp_path, "run", "step") == [("a", 0), ("a", 1)]


@for_each_reader
def test_readers_accept_urls(read_steps):
    file_system, root = pytest.importorskip("fsspec").filesystem("memory"), f"/{uuid.uuid4()}"
    file_system.pipe(
        {
            f"{root}/b/tfevents": frame_record(EVENTS[1]),
            f"{root}/a/c/tfevents": frame_record(EVENTS[0]),
        }
    )
    assert read_steps(f"memory://{root}") == [0, 1]
    assert read_steps(f"memory://{root}/b/tfevents") == [1]
    assert read_rows(f"memory://{root}", "run") == [("a/c",), ("b",)]
    file_system.rm(root, recursive=True)


@pytest.mark.parametrize("read", [read_scalars, read_summaries])
def test_readers_raise_eagerly_if_no_event_file_exists(tmp_path, read):
    with pytest.raises(FileNotFoundError, match="missing"):
        read(tmp_path / "missing")
    with pytest.raises(FileNotFoundError, match="tfevents"):
        read(tmp_path)


@for_each_reader
@pytest.mark.parametrize("on_damage", [None, pytest.fail])
def test_truncated_file_yields_complete_records_and_next_file(tmp_path, read_steps, on_damage):
    data = frame_records(*EVENTS[:2])
    write_log(tmp_path / "tfevents.1", EVENTS[2])
    for size in range(len(data) + 1):
        (tmp_path / "tfevents.0").write_bytes(data[:size])
        assert read_steps(tmp_path, on_damage=on_damage) == [*range(size // FRAME_SIZE), 2]


@for_each_reader
def test_any_modified_byte_is_reported_as_corruption(tmp_path, read_steps):
    path = tmp_path / "tfevents"
    for offset in range(FRAME_SIZE, 2 * FRAME_SIZE):
        data, errors = bytearray(frame_records(*EVENTS)), []
        data[offset] ^= 0x40
        path.write_bytes(data)
        with pytest.raises(DecodeError, match=f"{path}: record 1"):
            read_steps(tmp_path)
        assert (read_steps(tmp_path, on_damage=errors.append), len(errors)) == ([0, 2], 1)


@for_each_reader
@pytest.mark.parametrize("zero_count", [12, 4096])
def test_trailing_zeros_are_reported_as_corruption(read_steps, zero_count):
    data, errors = frame_records(*EVENTS) + bytes(zero_count), []
    with pytest.raises(DecodeError, match="record 3") as exc_info:
        read_steps(io.BytesIO(data))
    assert not isinstance(exc_info.value, TruncatedError)
    assert (read_steps(io.BytesIO(data), on_damage=errors.append), len(errors)) == ([0, 1, 2], 1)


MALFORMED_EVENTS = {
    "the record has no known field": serialize_example({"a": 1}),
    "a truncated value needs 9 bytes": encode_event(7, encode_simple_value("a", 1), b"\x0a\x09"),
    "UTF-8": encode_event(
        7,
        encode_simple_value("a", 1),
        encode_message_field(1, encode_bytes_field(1, b"\xff"), encode_fixed32_field(2, 1)),
    ),
    "tensor_content has 3 bytes": encode_event(
        7, encode_tensor_value("b", encode_varint_field(1, 1) + b"\x22\3abc", "scalars")
    ),
}


@for_each_reader
@pytest.mark.parametrize(("reason", "record"), MALFORMED_EVENTS.items(), ids=MALFORMED_EVENTS)
def test_malformed_event_is_reported_and_yields_no_values(read_steps, reason, record):
    records, errors = [EVENTS[0], record, record, EVENTS[1]], []
    with pytest.raises(DecodeError, match=f"record 1: .*{reason}.*, reading an Event") as exc_info:
        read_steps(open_log(*records))
    assert FRAME_SIZE <= exc_info.value.offset <= FRAME_SIZE + len(frame_record(record))
    assert (read_steps(open_log(*records), on_damage=errors.append), len(errors)) == ([0, 1], 2)


@for_each_reader
def test_exception_from_on_damage_propagates(read_steps):
    def raise_key_error(error):
        raise KeyError(error)

    for data in frame_records(b"\xff"), bytes(50):
        with pytest.raises(KeyError):
            read_steps(io.BytesIO(frame_records(*EVENTS) + data), on_damage=raise_key_error)


def write_runs(root, *run_names):
    for step, run_name in enumerate(run_names):
        write_log(root / run_name / "events.out.tfevents.0", EVENTS[step])


def test_glob_and_list_name_runs_from_common_parent(tmp_path):
    write_runs(tmp_path / "logs", "lr=1/train", "lr=2/train", "baseline/train")
    expected = [("lr=1/train", 0), ("lr=2/train", 1)]
    directories = [tmp_path / "logs" / "lr=2", tmp_path / "logs" / "lr=1"]
    files = sorted(tmp_path.glob("logs/lr=*/train/*"))
    for source in f"{tmp_path}/logs/lr=*", f"{tmp_path}/logs/lr=*/*/*tfevents*", directories, files:
        assert read_rows(source, "run", "step") == expected
        assert [(summary.run, summary.step) for summary in read_summaries(source)] == expected


@for_each_reader
@pytest.mark.parametrize("on_damage", [None, pytest.fail])
@pytest.mark.parametrize("buffering", [0, -1])
def test_second_read_of_growing_file_continues_at_partial_record(
    tmp_path, read_steps, on_damage, buffering
):
    path, data = tmp_path / "tfevents", frame_records(*EVENTS)
    for size in range(len(data) + 1):
        path.write_bytes(data[:size])
        with path.open("rb", buffering) as file, path.open("ab", 0) as output:
            first_steps = read_steps(file, on_damage=on_damage)
            assert first_steps == list(range(size // FRAME_SIZE))
            assert read_steps(file, on_damage=on_damage) == []
            output.write(data[size:])
            assert first_steps + read_steps(file, on_damage=on_damage) == [0, 1, 2]


@pytest.mark.filterwarnings("error")
def test_second_read_of_open_file_retains_plugins_and_tags(tmp_path):
    first_values = encode_tensor_value("x", 1.0, "scalars"), encode_simple_value("y", 1)
    path = write_log(tmp_path / "tfevents", encode_event(0, *first_values))
    with path.open("rb") as file, path.open("ab", 0) as output:
        assert len(read_rows(file, tags=["x", "y"])) == 2
        output.write(frame_record(encode_event(1, encode_tensor_value("x", 2.0))))
        assert read_rows(file, tags=["x", "y"]) == [("x", 1, 2.0)]
