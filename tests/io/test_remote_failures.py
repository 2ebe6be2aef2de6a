"""Failed requests, signed URLs, limited web servers and forks."""

import errno
import gc
import gzip
import itertools
import logging
import pickle
import subprocess
import sys
import traceback

import fsspec
import numpy as np
import pytest

from tests.events.support import encode_event, encode_simple_value
from tests.io.http_server import DISCONNECT, STALL, TRUNCATE
from tests.io.object_stores import Failure
from tests.records.forks import call_in_fork
from tests.records.support import encode_records, flip_bits, make_random_bytes
from tfcore import DecodeError, protos, saved_model
from tfcore.checkpoint import latest_checkpoint, load_checkpoint, save_checkpoint
from tfcore.events import read_scalars
from tfcore.records import Dataset, RecordSequence, read_records

RECORDS = [make_random_bytes(size) for size in range(1200)]  # 740 kB, which take several requests
SIGNATURE = "X-Expires=60&sig=SECRET%2Fa%3Ab%2B*"


@pytest.fixture
def url(server, tmp_path):
    (tmp_path / "a.rec").write_bytes(encode_records(RECORDS))
    return f"{server.url}/a.rec"


@pytest.fixture
def run_url(server, tmp_path):
    save_checkpoint(tmp_path / "run" / "ckpt-1", {"w": np.arange(9)}, fsync=False)
    (tmp_path / "run" / "checkpoint").write_text('model_checkpoint_path: "ckpt-1"')
    return f"{server.url}/run"


def iter_single_failures(server, failure, operation):
    """Yield the result of `operation` once for each request, with that request failing."""
    for index in itertools.count():
        server.requests.clear()
        server.inject = lambda request, index=index: failure if request.index == index else None
        yield operation()
        if index >= len(server.requests):
            return


@pytest.mark.parametrize("failure", [429, 503, DISCONNECT, TRUNCATE])
def test_transient_failure_of_any_request_is_retried(server, url, run_url, no_backoff, failure):
    def read_everything():
        prefix = latest_checkpoint(run_url)
        return prefix, load_checkpoint(prefix)["w"].tolist(), list(read_records(f"{url}*"))

    results = list(iter_single_failures(server, failure, read_everything))
    assert results == [(f"{run_url}/ckpt-1", list(range(9)), RECORDS)] * len(results)
    assert len(results) > 10


def test_transient_s3_failure_of_any_request_is_retried(s3, no_backoff):
    s3.put("data/a.rec", encode_records(RECORDS[:9]))
    results = list(
        iter_single_failures(s3, Failure(503), lambda: list(read_records(f"{s3.url}/data")))
    )
    assert results == [RECORDS[:9]] * len(results)
    assert len(results) > 4


@pytest.mark.parametrize(("status", "attempt_count"), [(401, 1), (403, 1), (429, 6), (503, 6)])
def test_persistent_failure_is_not_absence(server, run_url, no_backoff, status, attempt_count):
    server.inject = lambda request: status
    with pytest.raises(OSError, match=f"HTTP status {status}") as caught:
        latest_checkpoint(run_url)
    assert caught.value.errno == (errno.EACCES if status < 404 else errno.EIO)
    assert len(server.requests) == attempt_count


def test_saved_model_variables_are_not_absent_after_failure(server, tmp_path, no_backoff):
    model = protos.SavedModel(meta_graphs=[{"meta_info_def": {"tags": ["serve"]}}])
    save_checkpoint(tmp_path / "model" / "variables" / "variables", {"w": 1}, fsync=False)
    (tmp_path / "model" / "saved_model.pb").write_bytes(model.SerializeToString())
    server.inject = lambda request: 503 if "variables" in request.path else None
    with pytest.raises(OSError, match="HTTP status 503"):
        _ = saved_model.load(f"{server.url}/model/saved_model.pb").variables


def test_stalled_request_times_out_and_is_retried(server, url, no_backoff, monkeypatch):
    monkeypatch.setattr("tfcore._io.http.READ_TIMEOUT_SECONDS", 0.5)
    server.inject = lambda request: STALL if request.index == 2 else None
    assert list(read_records(url)) == RECORDS


def test_failed_range_is_raised_after_preceding_records(server, url):
    def fail_after_first_range(request):
        return None if request.headers["Range"].startswith("bytes=0-") else 400

    server.inject, records = fail_after_first_range, []
    with pytest.raises(OSError, match="HTTP status 400"):
        records.extend(read_records(url, on_damage=pytest.fail))
    assert records == RECORDS[: max(len(records), 1)]


def test_signed_url_keeps_its_query(server, url, run_url, tmp_path):
    (tmp_path / "x-00000-of-00001").write_bytes(encode_records([b"x"]))
    server.required_query = SIGNATURE
    assert list(read_records(f"{url}?{SIGNATURE}")) == RECORDS
    assert list(read_records(f"{server.url}/x@1?{SIGNATURE}")) == [b"x"]
    assert pickle.loads(pickle.dumps(RecordSequence(f"{url}?{SIGNATURE}")))[9] == RECORDS[9]
    assert latest_checkpoint(f"{run_url}?{SIGNATURE}") == f"{run_url}/ckpt-1?{SIGNATURE}"
    assert load_checkpoint(f"{run_url}/ckpt-1?{SIGNATURE}")["w"].tolist() == list(range(9))
    assert {request.query for request in server.requests} == {SIGNATURE}


def test_signature_is_not_in_repr_or_state(url, run_url):
    signed_url = f"{url}?{SIGNATURE}"
    dataset = Dataset(signed_url, {})
    objects = RecordSequence(signed_url), load_checkpoint(f"{run_url}?{SIGNATURE}"), dataset
    assert "SECRET" not in repr([*objects, dataset.state_dict()])


@pytest.mark.parametrize("failure", [None, 403, 404, 503, DISCONNECT])
def test_signature_is_not_in_errors_or_logs(server, url, tmp_path, no_backoff, caplog, failure):
    caplog.set_level(logging.INFO)
    (tmp_path / "a.rec").write_bytes(flip_bits(encode_records(RECORDS), 99))
    server.inject = lambda request: failure
    for read in read_records, read_scalars, load_checkpoint:
        with pytest.raises((OSError, DecodeError), match=r"a\.rec") as caught:
            list(read(f"{url}?{SIGNATURE}"))
        assert "SECRET" not in "".join(traceback.format_exception(caught.value)) + caplog.text


def test_signature_is_not_in_errors_of_chained_url(server, url):
    server.inject = lambda request: 401
    with pytest.raises(PermissionError, match="401") as caught:
        read_records(fsspec.open(f"simplecache::{url}?{SIGNATURE}", http={"retries": 0}))
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))


def test_request_options_of_file_system_are_sent(server, url):
    assert len(list(read_records(fsspec.open(url, headers={"X-Token": "t"})))) == len(RECORDS)
    assert {request.headers.get("X-Token") for request in server.requests} == {"t"}


@pytest.mark.parametrize(
    ("supports_ranges", "sends_content_length"), [(True, False), (False, True), (False, False)]
)
def test_limited_server_returns_the_data(
    server, run_url, tmp_path, supports_ranges, sends_content_length
):
    records = [
        encode_event(step, encode_simple_value("a" * 60_000, step)) for step in range(100)
    ]  # over 5 MiB
    (tmp_path / "tfevents").write_bytes(encode_records(records))
    server.supports_ranges, server.sends_content_length = supports_ranges, sends_content_length
    url = f"{server.url}/tfevents"
    assert list(read_records(url)) == records
    assert read_scalars(url)["step"].tolist() == list(range(100))
    assert RecordSequence(url)[::-9] == records[::-9]
    assert load_checkpoint(f"{run_url}/ckpt-1")["w"].tolist() == list(range(9))


def test_interrupted_sequential_read_resumes_at_same_offset(server, url, no_backoff):
    server.supports_ranges = False
    results = list(iter_single_failures(server, TRUNCATE, lambda: list(read_records(url))))
    assert results == [RECORDS] * len(results)


def test_compression_of_open_file_is_decoded_over_http(server, tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(gzip.compress(encode_records(RECORDS), 1), 0))
    assert list(read_records(fsspec.open(f"{server.url}/a.gz", compression="gzip"))) == RECORDS


@pytest.mark.parametrize("supports_ranges", [True, False])
def test_forked_process_continues_remote_read(server, url, supports_ranges):
    server.supports_ranges = supports_ranges
    records = read_records([url, url])
    assert [next(records) for _ in range(800)] == RECORDS[:800]
    expected = RECORDS[800:] + RECORDS
    assert call_in_fork(lambda: (list(records) == expected, gc.collect())[0]) is True
    assert list(records) == expected


FORK_PROGRAM = """
import gc, os, sys, weakref, fsspec
from tfcore.records import RecordSequence

application_filesystem = fsspec.url_to_fs(sys.argv[1])[0]
application_filesystem.cat_file(sys.argv[1])
records = RecordSequence(sys.argv[1])
assert records[0] == b"a"
is_filesystem = lambda value: type(value) is type(application_filesystem)
references = [weakref.ref(value) for value in gc.get_objects() if is_filesystem(value)]
if not (pid := os.fork()):
    is_correct = records[1] == b"b"
    del records, application_filesystem
    gc.collect()
    os._exit(0 if is_correct and all(reference() is not None for reference in references) else 1)
assert os.waitpid(pid, 0)[1] == 0, "the child finalized an inherited file system"
assert records[1] == b"b"
"""


@pytest.mark.parametrize("remote_root", ["http", "s3"], indirect=True)
def test_forked_process_does_not_finalize_parents_connections(remote_root):
    remote_root.put("a.rec", encode_records([b"a", b"b"]))
    command = [sys.executable, "-W", "ignore", "-c", FORK_PROGRAM, f"{remote_root.url}/a.rec"]
    subprocess.run(command, check=True, timeout=120)


def test_exit_during_prefetch_is_silent(server, tmp_path):
    (tmp_path / "a.rec").write_bytes(encode_records([bytes(1 << 19)] * 16))
    program = "import sys, tfcore; next(records := tfcore.records.read_records(sys.argv[1]))"
    command = [sys.executable, "-c", program, f"{server.url}/a.rec"]
    server.inject = lambda request: (
        STALL if int(request.headers["Range"][6:].split("-")[0]) > 1 << 20 else None
    )
    result = subprocess.run(command, capture_output=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, b"")
