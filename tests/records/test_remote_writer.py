"""`RecordWriter` on object stores: an object is the old one or the complete new one."""

import gzip
import io
import itertools
import subprocess
import sys

import fsspec
import pytest

from tests.io.http_server import serve
from tests.io.object_stores import Failure
from tests.records.support import encode_records, make_random_bytes
from tfcore import TruncatedError
from tfcore.checkpoint import save_checkpoint
from tfcore.records import RecordWriter, write_examples

OLD, NEW = encode_records([b"old"]), encode_records([b"new"])
BLOCK_BYTES = 5 * 2**20  # S3's minimum part size


def write_file(destination, records=(b"new",), **options):
    with RecordWriter(destination, **options) as writer:
        writer.write_all(records)


def open_with_small_blocks(store, key, mode="wb"):
    option = "default_block_size" if store.protocol == "s3" else "block_size"
    filesystem = fsspec.filesystem(store.protocol, **{option: BLOCK_BYTES})
    return fsspec.core.OpenFile(filesystem, f"{store.bucket}/{key}", mode)


@pytest.mark.parametrize("records", [[], [b"new"]])
def test_close_uploads_to_final_key_only(object_store, records):
    object_store.put("file", OLD)
    write_file(f"{object_store.url}/file", records)
    assert object_store.get_objects() == {"file": encode_records(records)}
    assert len(object_store.requests) == {"s3": 1, "gs": 2}[object_store.protocol]


@pytest.mark.parametrize("is_applied", [False, True])
@pytest.mark.parametrize("record_count", [1, 2])
def test_failure_of_each_request_leaves_old_or_new_object(object_store, record_count, is_applied):
    records = [b"new"] if record_count == 1 else [bytes(BLOCK_BYTES), b"new"]
    for failing_index in itertools.count():
        object_store.reset().put("file", OLD)
        object_store.inject = lambda request, index=failing_index: (
            request.index == index and Failure(403, is_applied)
        )
        try:
            write_file(open_with_small_blocks(object_store, "file"), records)
            break
        except OSError as error:
            notes = error.__notes__
        assert notes == [f"the incomplete upload to {object_store.url}/file was aborted"]
        allowed = [{"file": OLD}] + is_applied * [{"file": encode_records(records)}]
        assert object_store.get_objects() in allowed
        # If the reply that names an upload is lost, the client cannot abort that upload.
        assert object_store.count_uploads() <= (is_applied and failing_index == 0)
    assert failing_index == len(object_store.requests) > 0
    assert object_store.get_objects() == {"file": encode_records(records)}


@pytest.mark.parametrize("key", ["file", "new"])
def test_exception_aborts_upload(object_store, key):
    def generate_records():
        yield bytes(BLOCK_BYTES)
        assert (object_store.count_uploads(), object_store.get_objects()) == (1, {"file": OLD})
        raise KeyError

    object_store.put("file", OLD)
    with pytest.raises(KeyError, match="was aborted"):
        write_file(open_with_small_blocks(object_store, key), generate_records())
    assert (object_store.count_uploads(), object_store.get_objects()) == (0, {"file": OLD})


def test_flush_warns_once_and_publishes_nothing(object_store):
    with RecordWriter(f"{object_store.url}/file") as writer:
        writer.write(b"new")
        with pytest.warns(RuntimeWarning, match="cannot publish") as caught:  # noqa: PT031
            writer.flush()
            writer.flush()
        assert (len(caught), object_store.get_objects()) == (1, {})
    assert object_store.get_objects() == {"file": NEW}


@pytest.mark.parametrize("key", ["layers=[64,32]/file", "a*", "a?"])
def test_destination_is_literal(object_store, key):
    others = {"ab": OLD, "layers=6/file": OLD}
    for name, data in (others | {key: OLD}).items():
        object_store.put(name, data)
    write_file(f"{object_store.url}/{key}")
    assert object_store.get_objects() == others | {key: NEW}


def test_missing_bucket_is_not_created(object_store):
    with pytest.raises(FileNotFoundError):
        write_file(f"{object_store.protocol}://misspelled/file")
    assert "misspelled" not in object_store.get_bucket_names()


def test_fsspec_compression_is_applied_once(object_store):
    write_file(fsspec.open(f"{object_store.url}/file.gz", "wb", compression="gzip"))
    assert gzip.decompress(object_store.get_objects()["file.gz"]) == NEW


def test_append_on_gcs_is_rejected(gcs):
    write_file(fsspec.open(f"{gcs.url}/file", "ab"), [b"old"])
    with pytest.raises(io.UnsupportedOperation, match="cannot append to"):
        write_file(fsspec.open(f"{gcs.url}/file", "ab"))
    assert gcs.get_objects() == {"file": OLD}


def test_append_on_s3_detects_object_created_after_listing(s3):
    s3.put("other", OLD)
    fsspec.filesystem("s3").ls(s3.bucket)
    s3.put("file", OLD)
    write_file(fsspec.open(f"{s3.url}/file", "ab"))
    assert s3.get_objects()["file"] == OLD + NEW


def test_append_on_s3_rejects_truncated_object(s3):
    s3.put("file", truncated := encode_records([make_random_bytes(100)])[:-1])
    with pytest.raises(TruncatedError):
        write_file(fsspec.open(f"{s3.url}/file", "ab"))
    assert s3.get_objects() == {"file": truncated}


def test_exclusive_mode_rejects_existing_object(object_store):
    write_file(fsspec.open(f"{object_store.url}/file", "xb"), [b"old"])
    with pytest.raises(FileExistsError):
        write_file(fsspec.open(f"{object_store.url}/file", "xb"))
    assert object_store.get_objects() == {"file": OLD}


@pytest.mark.parametrize(
    ("key", "status", "new_objects"), [("new", 0, {"new": NEW}), ("file", 1, {})]
)
def test_writer_open_at_exit_stores_records_or_fails(gcs, key, status, new_objects):
    gcs.put("file", OLD)
    program = (
        "import sys; from tfcore.records import RecordWriter\n"
        "writer = RecordWriter(sys.argv[1]); writer.write(b'new')"
    )
    command = [sys.executable, "-c", program, f"{gcs.url}/{key}"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, gcs.get_objects()) == (status, {"file": OLD} | new_objects)
    assert ("was never closed" in result.stderr) == bool(status)


def test_unclosed_writer_warns_if_destination_lookup_fails(s3):
    writer = RecordWriter(f"{s3.url}/file")
    writer.write(b"new")
    s3.inject = lambda request: Failure(401) if request.method == "HEAD" else None
    with pytest.warns(RuntimeWarning, match="never closed, and could not be finalized.*aborted"):
        del writer
    assert s3.get_objects() == {}


@pytest.mark.parametrize(
    "write",
    [
        write_file,
        lambda url: write_examples({"x": [1]}, url),
        lambda url: save_checkpoint(url, {"x": 1.0}),
    ],
)
def test_writers_reject_read_only_file_system(tmp_path, write):
    with (
        serve(tmp_path) as server,
        pytest.raises(io.UnsupportedOperation, match=r"cannot write to http.*/file.*HTTPFile"),
    ):
        write(f"{server.url}/file")
