"""A record file under its final name is complete, however its writer ends."""

import errno
import itertools
import os
import resource
import signal
import stat
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import fsspec
import pytest

from tests.io.system_calls import (
    collect_killed_states,
    iter_failed_runs,
    log_durability_calls,
    read_files,
)
from tests.records.forks import call_in_fork, fork
from tests.records.support import (
    RECORDS,
    encode_records,
    make_random_bytes,
    parametrize_compression,
    read_until_error,
)
from tfcore import TruncatedError
from tfcore.records import RecordWriter, read_records

OLD = encode_records([b"old"])
PREVIOUS_FILES = {"new path": {}, "empty file": {"file": b""}, "existing file": {"file": OLD}}


@pytest.fixture
def old_path(tmp_path):
    (tmp_path / "file").write_bytes(OLD)
    return tmp_path / "file"


@pytest.fixture(params=PREVIOUS_FILES.values(), ids=PREVIOUS_FILES)
def directory(request, tmp_path):
    (tmp_path / "run").mkdir()
    for name, content in request.param.items():
        (tmp_path / "run" / name).write_bytes(content)
    return tmp_path / "run"


def write_file(path, records=RECORDS, compression=None, **options):
    with RecordWriter(path, compression, **options) as writer:
        writer.write_all(records)


def yield_then_raise(error):
    yield from RECORDS
    raise error


def read_visible_files(directory):
    return read_files(directory, include_hidden=False)


def get_named_staging_path(message):
    return Path(str(message).rpartition(" are in ")[2])


def run_python(program, directory):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    (directory / "program.py").write_text(f"if True:\n{program}")
    command = [sys.executable, "program.py"]
    return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)


@parametrize_compression
@pytest.mark.parametrize("error_type", [KeyError, KeyboardInterrupt])
def test_exception_leaves_destination_and_names_staging_file(directory, compression, error_type):
    previous = read_files(directory)
    with pytest.raises(error_type) as caught:
        write_file(directory / "file", yield_then_raise(error_type), compression)
    assert read_visible_files(directory) == previous
    assert read_until_error(get_named_staging_path(*caught.value.__notes__)) == (RECORDS, None)


def test_exception_before_first_record_leaves_no_staging_file(directory):
    previous = read_files(directory)
    with pytest.raises(TypeError):
        write_file(directory / "file", ["text"])
    assert read_files(directory) == previous


@pytest.mark.parametrize("error_type", [SystemExit, GeneratorExit])
def test_silent_exception_warns_with_staging_file(directory, error_type):
    previous = read_files(directory)
    with pytest.warns(RuntimeWarning, match="is unchanged") as caught, pytest.raises(error_type):
        write_file(directory / "file", yield_then_raise(error_type))
    assert read_visible_files(directory) == previous
    assert read_until_error(get_named_staging_path(caught[0].message)) == (RECORDS, None)


def test_exception_removes_staging_file_of_url(tmp_path):
    write_file(f"memory://{tmp_path}/file", [b"old"])
    for name in "file", "new":
        with pytest.raises(KeyError, match="was aborted"):
            write_file(f"memory://{tmp_path}/{name}", yield_then_raise(KeyError))
    assert fsspec.filesystem("memory").cat(f"{tmp_path}/*") == {f"{tmp_path}/file": OLD}


@pytest.mark.filterwarnings("ignore:.*syncing its directory failed:RuntimeWarning")
def test_failure_of_each_system_call_raises_only_if_destination_is_unchanged(directory):
    previous, outcomes = read_files(directory), set()
    for copy, error in iter_failed_runs(directory, lambda copy: write_file(copy / "file")):
        assert read_visible_files(copy) == (
            previous if error else {"file": encode_records(RECORDS)}
        )
        for staging_path in copy.glob(".*"):
            assert staging_path == get_named_staging_path(*error.__notes__)
            assert staging_path.read_bytes() == encode_records(RECORDS)
        outcomes.add(error is None)
    assert outcomes == {False, True}


def test_kill_at_each_system_call_leaves_old_or_new_file(directory):
    records = [make_random_bytes(2**18), b"last"]
    states = collect_killed_states(directory, lambda copy: write_file(copy / "file", records))
    visible = [files for files, _ in itertools.groupby(map(read_visible_files, states))]
    assert visible == [read_files(directory), {"file": encode_records(records)}]


def test_sigkill_leaves_records_in_staging_file(directory):
    previous = read_files(directory)
    if not (pid := fork()):
        try:
            writer = RecordWriter(directory / "file")
            writer.write(make_random_bytes(2**18))
        finally:
            signal.raise_signal(signal.SIGKILL)
    os.waitpid(pid, 0)
    assert read_visible_files(directory) == previous
    assert read_until_error(*directory.glob(".*")) == ([make_random_bytes(2**18)], None)


@parametrize_compression
@pytest.mark.parametrize("record_size", [100, 50_000])
@pytest.mark.parametrize("size_limit", [60_000, 300_001])
def test_full_disk_keeps_complete_records(old_path, compression, record_size, size_limit):
    def write_with_size_limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit))
        write_file(old_path, records, compression)

    data = make_random_bytes(400_000)
    records = [data[start : start + record_size] for start in range(0, len(data), record_size)]
    error = call_in_fork(write_with_size_limit)
    assert (error.errno, old_path.read_bytes()) == (errno.EFBIG, OLD)
    staged_records, read_error = read_until_error(get_named_staging_path(*error.__notes__))
    assert staged_records == records[: len(staged_records)]
    if compression:
        assert (type(read_error), bool(staged_records)) == (TruncatedError, True)
    else:
        assert (read_error, len(staged_records)) == (None, size_limit // (record_size + 16))


def test_close_syncs_file_before_rename_and_directory_after(directory):
    expected = ["sync file", "rename file", "sync directory"]
    assert log_durability_calls(lambda: write_file(directory / "file")) == expected
    calls = log_durability_calls(lambda: write_file(directory / "file", fsync=False))
    assert calls == ["rename file"]


def test_flush_never_replaces_content_and_warns_once(old_path):
    def filter_in_place():
        with RecordWriter(old_path) as writer:
            for record in RECORDS:
                writer.write(record)
                writer.flush()
            raise KeyError

    with pytest.warns(RuntimeWarning, match="cannot publish") as caught, pytest.raises(KeyError):
        filter_in_place()
    assert (len(caught), old_path.read_bytes()) == (1, OLD)


def test_flush_does_not_replace_file_created_after_opening(tmp_path):
    with RecordWriter(tmp_path / "file") as writer:
        write_file(tmp_path / "file", [b"old"])
        with pytest.warns(RuntimeWarning, match="cannot publish"):
            writer.flush()
        assert (tmp_path / "file").read_bytes() == OLD


@pytest.mark.parametrize("is_created", [False, True])
def test_flush_publishes_path_without_content(tmp_path, is_created):
    def write_log():
        with RecordWriter(tmp_path / "file") as writer:
            writer.write(b"first")
            writer.flush()
            assert read_files(tmp_path) == {"file": encode_records([b"first"])}
            writer.write(b"second")
            raise KeyError

    if is_created:
        (tmp_path / "file").touch()
    with pytest.raises(KeyError):
        write_log()
    assert read_files(tmp_path) == {"file": encode_records([b"first", b"second"])}


@pytest.mark.parametrize("protocol", ["", "memory://"])
@pytest.mark.parametrize("name", ["file", "a=[1,2]"])
def test_writer_filters_file_in_place(tmp_path, protocol, name):
    path, records = (
        f"{protocol}{tmp_path}/{name}",
        [make_random_bytes(size) for size in range(2000)],
    )
    write_file(path, records)
    write_file(path, (record for record in read_records(path) if len(record) % 2))
    assert read_until_error(path) == (records[1::2], None)


@pytest.mark.parametrize("protocol", ["", "memory://"])
@pytest.mark.parametrize("pattern", ["", "*"])
def test_writer_merges_files_into_their_directory(tmp_path, protocol, pattern):
    records, url = (
        [make_random_bytes(50_000 + index) for index in range(20)],
        f"{protocol}{tmp_path}",
    )
    write_file(f"{url}/a", records)
    with RecordWriter(f"{url}/merged") as writer:
        writer.write_all(itertools.islice(read_records(f"{url}/{pattern}"), 99))
    assert read_until_error(f"{url}/merged") == (records, None)


def test_reader_stops_at_snapshot_of_published_file(tmp_path):
    records = [make_random_bytes(50_000 + index) for index in range(20)]
    with RecordWriter(tmp_path / "file") as writer:
        writer.write_all(records)
        writer.flush()
        writer.write_all(itertools.islice(read_records(tmp_path / "file"), 99))
    assert read_until_error(tmp_path / "file") == (records * 2, None)


def test_writer_preserves_mode_and_symbolic_link(old_path):
    old_path.chmod(0o640)
    (link := old_path.parent / ("n" * 255)).symlink_to("file")
    write_file(link)
    assert (link.is_symlink(), stat.S_IMODE(old_path.stat().st_mode)) == (True, 0o640)
    assert read_until_error(old_path) == (RECORDS, None)


def test_writer_accepts_name_of_maximum_length(tmp_path):
    write_file(tmp_path / ("\N{ROCKET}" * 63))
    assert list(read_files(tmp_path).values()) == [encode_records(RECORDS)]


def test_writer_rejects_invalid_path_when_opened(old_path):
    old_path.chmod(0o444)
    for path, error_type in [
        (old_path, PermissionError),
        (old_path.parent, IsADirectoryError),
        (old_path.parent / "missing" / "file", FileNotFoundError),
        (f"{old_path.parent}/missing/", FileNotFoundError),
    ]:
        with pytest.raises(error_type):
            RecordWriter(path)
    assert read_files(old_path.parent) == {"file": OLD}


def test_open_temporary_file_receives_records():
    with tempfile.NamedTemporaryFile() as file:
        for path in file.name, f"/dev/fd/{file.fileno()}":  # first empty, then by its descriptor
            write_file(path, [path.encode()])
            assert os.pread(file.fileno(), 999, 0) == encode_records([path.encode()])


def test_writer_adds_member_to_zip_archive(tmp_path):
    archive = fsspec.filesystem("zip", fo=str(tmp_path / "data.zip"), mode="w")
    write_file(fsspec.core.OpenFile(archive, "file", "wb"))
    archive.close()
    with zipfile.ZipFile(tmp_path / "data.zip") as file:
        assert (file.namelist(), file.read("file")) == (["file"], encode_records(RECORDS))


def test_last_writer_to_close_determines_content(tmp_path):
    with RecordWriter(tmp_path / "file") as last, RecordWriter(tmp_path / "file") as first:
        last.write(b"last")
        first.write(bytes(999))
    assert read_files(tmp_path) == {"file": encode_records([b"last"])}


def test_close_raises_if_caller_closed_file_first(tmp_path):
    with open(tmp_path / "file", "wb") as file:
        writer = RecordWriter(file)
        writer.write(b"buffered")
    with pytest.raises(ValueError, match="closed file"):
        writer.close()
    assert writer.closed


def test_dropped_writer_commits_new_path(tmp_path):
    writer = RecordWriter(tmp_path / "file", "gzip")
    writer.write_all(RECORDS)
    with pytest.warns(ResourceWarning, match="file was never closed"):
        del writer
    assert read_until_error(tmp_path / "file") == (RECORDS, None)


def test_dropped_writer_keeps_existing_file_and_names_staging_file(old_path):
    writer = RecordWriter(old_path, "gzip")
    writer.write_all(RECORDS)
    with pytest.warns(RuntimeWarning, match="never closed") as caught:
        del writer
    assert old_path.read_bytes() == OLD
    assert read_until_error(get_named_staging_path(caught[0].message)) == (RECORDS, None)


def test_writers_open_at_exit_are_finalized(old_path):
    program = """
        import atexit, threading
        atexit.register(lambda: closed_late.close())  # This runs after tfcore's hook.
        from tfcore.records import RecordWriter
        held_by_thread, closed_late = RecordWriter("new.gz"), RecordWriter("file")
        for writer in held_by_thread, closed_late:
            writer.write(bytes(2**20))
        wait = lambda writer: threading.Event().wait()
        threading.Thread(target=wait, args=[held_by_thread], daemon=True).start()
    """
    assert run_python(program, old_path.parent).returncode == 0
    assert (
        read_until_error(old_path)
        == read_until_error(old_path.parent / "new.gz")
        == ([bytes(2**20)], None)
    )


def test_uncaught_exception_prevents_finalizing_open_writers(tmp_path):
    program = """
        from tfcore.records import RecordWriter

        def generate_records():
            yield b"kept"
            raise KeyError

        writer, log = RecordWriter("named"), RecordWriter("log")
        log.flush()
        for each in writer, log:
            each.write(b"kept")
        RecordWriter("unnamed").write_all(generate_records())
    """
    result = run_python(program, tmp_path)
    assert set(read_visible_files(tmp_path)) == {"log", "program.py"}
    paths = [path for path in tmp_path.glob(".*") if str(path) in result.stderr]
    assert [read_until_error(path) for path in [*paths, tmp_path / "log"]] == [
        ([b"kept"], None)
    ] * 3


def test_uncaught_exception_in_multiprocessing_worker_prevents_finalizing(tmp_path):
    program = """
        import multiprocessing
        from tfcore.records import RecordWriter

        def write_then_raise():
            global global_writer
            global_writer, local_writer = RecordWriter("global"), RecordWriter("local")
            for writer in global_writer, local_writer:
                writer.write(b"kept")
            raise KeyError

        multiprocessing.get_context("fork").Process(target=write_then_raise).start()
    """
    result = run_python(program, tmp_path)
    assert set(read_visible_files(tmp_path)) == {"program.py"}
    paths = [path for path in tmp_path.glob(".*") if str(path) in result.stderr]
    assert list(map(read_until_error, paths)) == [([b"kept"], None)] * 2


@pytest.mark.parametrize("start_method", ["fork", "forkserver", "spawn"])
def test_writers_open_at_end_of_multiprocessing_worker_are_finalized(tmp_path, start_method):
    program = f"""
        import concurrent.futures, multiprocessing, threading
        from tfcore.records import RecordWriter

        def leave_writers_open():
            def write_after_main_thread():
                threading.main_thread().join()
                writers[1].write(b"kept")

            global writers, pool
            writers = [RecordWriter(f"{{index}}.gz") for index in range(3)]
            writers[0].write(b"kept")
            threading.Thread(target=write_after_main_thread).start()
            pool = concurrent.futures.ThreadPoolExecutor()
            pool.submit(writers[2].write, b"kept")

        if __name__ == "__main__":
            multiprocessing.get_context({start_method!r}).Process(target=leave_writers_open).start()
    """
    assert not run_python(program, tmp_path).stderr
    assert [read_until_error(path) for path in tmp_path.glob("*.gz")] == [([b"kept"], None)] * 3
