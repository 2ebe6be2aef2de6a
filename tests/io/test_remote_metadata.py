"""Remote reads use current metadata, and detect a file that was replaced."""

import gzip

import fsspec
import pyarrow.fs
import pytest
from fsspec.implementations.arrow import ArrowFSWrapper

from tests.events.support import encode_event, encode_simple_value
from tests.io.object_stores import Failure
from tests.records.support import encode_records, make_random_bytes
from tfcore.checkpoint import latest_checkpoint, load_checkpoint, save_checkpoint
from tfcore.events import read_scalars, read_summaries
from tfcore.records import RecordSequence, read_records


def make_log(point_count):
    return encode_records(
        encode_event(step, encode_simple_value("loss", step)) for step in range(point_count)
    )


def put_checkpoint(root, prefix, tensors, tmp_path):
    save_checkpoint(tmp_path / "staging" / "x", tensors, fsync=False)
    for path in (tmp_path / "staging").glob("x.*"):
        root.put(prefix + path.name.removeprefix("x"), path.read_bytes())


def test_read_records_detects_new_and_appended_objects(remote_root):
    remote_root.put("a.rec", encode_records([b"a"]))
    filesystem, path = fsspec.url_to_fs(remote_root.url)
    assert list(read_records(fsspec.core.OpenFile(filesystem, path))) == [b"a"]
    assert list(read_records(remote_root.url)) == [b"a"]
    filesystem.ls(path)  # This fills the listing cache.
    remote_root.put("a.rec", encode_records([b"a", b"b"]))
    remote_root.put("c.rec", encode_records([b"c"]))
    assert list(read_records(fsspec.core.OpenFile(filesystem, path))) == [b"a", b"b", b"c"]
    assert list(read_records(f"{remote_root.url}/*.rec")) == [b"a", b"b", b"c"]


def test_read_scalars_detects_new_runs_and_points(remote_root):
    remote_root.put("a/tfevents", make_log(1))
    assert read_scalars(remote_root.url)["run"].tolist() == ["a"]
    remote_root.put("a/tfevents", make_log(2))
    remote_root.put("b/tfevents", make_log(1))
    assert read_scalars(remote_root.url)["run"].tolist() == ["a", "a", "b"]


@pytest.mark.parametrize("is_same_log", [True, False])
def test_read_summaries_continues_only_in_log_that_grew(remote_root, is_same_log):
    def make_large_log(steps):
        return encode_records(encode_event(i, encode_simple_value("a" * 1000, i)) for i in steps)

    remote_root.put("tfevents", make_large_log(range(600)))
    steps = (summary.step for summary in read_summaries(remote_root.url))
    assert next(steps) == 0
    remote_root.put("tfevents", make_large_log(range(0 if is_same_log else 1, 700)))
    if is_same_log:
        assert list(steps) == list(range(1, 700))
    else:
        with pytest.raises(OSError, match="was replaced"):
            list(steps)


def test_arrow_file_system_wrapper_is_readable(tmp_path):
    (tmp_path / "a.rec").write_bytes(encode_records([b"a", b"b"]))
    (tmp_path / "b.rec").touch()
    filesystem = ArrowFSWrapper(pyarrow.fs.SubTreeFileSystem("/", pyarrow.fs.LocalFileSystem()))
    source = fsspec.core.OpenFile(filesystem, str(tmp_path).lstrip("/"))
    assert list(read_records(source)) == RecordSequence(source)[:] == [b"a", b"b"]


def test_empty_object_does_not_hide_directory(object_store):
    for key in "z", "z/", "z/_SUCCESS", "z/day=1", "z/day=1_$folder$":
        object_store.put(key, b"")
    object_store.put("z/day=1/part-0", encode_records([b"a"]))
    for source in "z", "*/*/part-*":
        assert list(read_records(f"{object_store.url}/{source}")) == [b"a"]


def test_gcs_object_with_content_encoding_is_read_completely(gcs):
    gcs.put("logs/tfevents", gzip.compress(make_log(10_000)), content_encoding="gzip")
    assert read_scalars(f"{gcs.url}/logs")["step"].tolist() == list(range(10_000))
    assert len(RecordSequence(f"{gcs.url}/logs/tfevents")) == 10_000


def test_missing_bucket_is_not_found(object_store):
    for source in "a.rec", "*.rec", "a@2":
        with pytest.raises(FileNotFoundError):
            read_records(f"{object_store.url}-misspelled/{source}")


def test_role_without_list_permission_reads_named_files(object_store):
    names = [f"x-{index:05}-of-00002" for index in range(2)]
    for name in names:
        object_store.put(name, encode_records([name.encode()]))

    def deny_listing(request):
        # Without the permission to list, S3 also returns 403 for a key that does not exist.
        is_missing_key = object_store.protocol == "s3" and not request.path.endswith("00002")
        return Failure(403) if object_store.is_listing(request) or is_missing_key else None

    object_store.inject = deny_listing
    assert list(read_records(f"{object_store.url}/x@2")) == [name.encode() for name in names]
    with pytest.raises(PermissionError):
        read_records(f"{object_store.url}/x-*")


def test_forbidden_state_file_is_not_absent(object_store):
    object_store.put("run/checkpoint", b'model_checkpoint_path: "ckpt-1"')
    object_store.inject = lambda request: Failure(403)
    with pytest.raises(PermissionError):
        latest_checkpoint(f"{object_store.url}/run")


def test_read_records_rejects_object_replaced_while_reading(remote_root):
    remote_root.put("a.rec", encode_records([b"old" * 1000] * 400))
    records = read_records(f"{remote_root.url}/a.rec")
    assert next(records) == b"old" * 1000
    remote_root.put("a.rec", encode_records([b"new" * 1000] * 400))
    with pytest.raises(OSError, match="was replaced"):
        list(records)


def test_read_records_reads_new_version_of_file_not_yet_started(remote_root):
    remote_root.put("a.rec", encode_records(first := [make_random_bytes(1000)] * 400))
    remote_root.put("b.rec", encode_records([b"old"]))
    records = read_records(remote_root.url)
    remote_root.put("b.rec", encode_records([b"new", b"newer"]))
    assert list(records) == [*first, b"new", b"newer"]


@pytest.mark.parametrize("is_read_before", [False, True])
def test_record_sequence_never_returns_records_of_replaced_file(root, is_read_before):
    root.put("a.rec", encode_records([b"old0", b"old1"]))
    records = RecordSequence(f"{root.url}/a.rec")
    if is_read_before:
        assert records[0] == b"old0"
    root.put("a.rec", encode_records([b"new0", b"new1"]))
    assert_old_value_or_replaced_error(lambda: records[1], b"old1")


@pytest.mark.parametrize("is_read_before", [False, True])
def test_checkpoint_never_returns_tensors_of_replaced_file(root, tmp_path, is_read_before):
    put_checkpoint(root, "ckpt", {"a": 1, "b": 2}, tmp_path)
    checkpoint = load_checkpoint(f"{root.url}/ckpt")
    if is_read_before:
        assert checkpoint.get_tensor("a") == 1
    put_checkpoint(root, "ckpt", {"a": 3, "b": 4}, tmp_path)
    assert_old_value_or_replaced_error(lambda: checkpoint.get_tensor("b"), 2)


def assert_old_value_or_replaced_error(read, old_value):
    try:
        actual = read()
    except (OSError, ValueError) as error:
        actual = old_value if "was replaced" in str(error) else error
    assert actual == old_value
