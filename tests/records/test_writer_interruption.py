"""Signals and forks never split, lose or duplicate a record, and handlers are never replaced."""

import ctypes
import faulthandler
import gc
import gzip
import io
import os
import random
import signal
import subprocess
import sys
import threading
import time

import pytest

from tests.records.forks import call_in_fork, fork
from tests.records.support import (
    encode_records,
    make_random_bytes,
    parametrize_compression,
    read_until_error,
)
from tfcore import InvalidArgumentError
from tfcore.checkpoint import save_checkpoint
from tfcore.records import RecordWriter

PADDING = make_random_bytes(50_000)

each_size = pytest.mark.parametrize("size", [100, 50_000])


def make_record(index, size):
    return b"%09d" % index + PADDING[index % 99 : size]


def count_records(source, size):
    """Check a file's records, and return their count with the error that follows them."""
    records, error = read_until_error(source)
    assert records == [make_record(index, size) for index in range(len(records))]
    return len(records), error


def write_until_sigint(destination, compression, size, seed, close_in_handler):
    """Write until SIGINT arrives at a random time. Return how many `write` calls returned."""

    def send_sigint():
        is_writing.acquire()
        time.sleep(random.Random(seed).uniform(0, 0.004))
        os.kill(os.getpid(), signal.SIGINT)

    (is_writing := threading.Lock()).acquire()
    threading.Thread(target=send_sigint).start()
    sys.setswitchinterval(1e-4)
    gc.disable()  # Python ignores a KeyboardInterrupt inside the finalizer of inherited garbage.
    handler = (lambda *_: writer.close()) if close_in_handler else signal.default_int_handler
    signal.signal(signal.SIGINT, handler)
    expected_error = InvalidArgumentError if close_in_handler else KeyboardInterrupt
    try:
        with RecordWriter(destination, compression, fsync=False) as writer:
            writer.write(make_record(0, size))
            accepted_count = 1
            is_writing.release()
            for index in range(1, 2**30 // size):
                writer.write(make_record(index, size))
                accepted_count += 1
            raise AssertionError("SIGINT was lost")
    except expected_error:
        return accepted_count


@each_size
@pytest.mark.parametrize("close_in_handler", [False, True])
@pytest.mark.parametrize("target", ["path", "gzip path", "open file", "gzip.open", "pipe"])
def test_sigint_keeps_every_accepted_record(tmp_path, target, size, close_in_handler):
    def run_trial(seed):
        path, arguments = tmp_path / str(seed), (size, seed, close_in_handler)
        if target.endswith("path"):
            accepted = write_until_sigint(path, "gzip" if "gzip" in target else None, *arguments)
            assert path.exists() == close_in_handler
            path = next(tmp_path.glob(f".{seed}.*"), path)
        elif target == "pipe":
            with path.open("wb") as file, subprocess.Popen("cat", stdin=-1, stdout=file) as cat:
                accepted = write_until_sigint(cat.stdin, None, *arguments)
        else:
            with open(path, "wb") if target == "open file" else gzip.open(path, "wb", 0) as file:
                accepted = write_until_sigint(file, None, *arguments)
        count, error = count_records(path, size)
        return count - accepted, error

    assert set(call_in_fork(lambda: list(map(run_trial, range(4))))) <= {(0, None), (1, None)}


def test_handler_can_close_writer_during_upload_request(gcs):
    def interrupt_request(request):
        if request.index == 1:
            os.kill(os.getpid(), signal.SIGUSR1)

    gcs.inject, record = interrupt_request, bytes(6 * 2**20)
    previous_handler = signal.signal(signal.SIGUSR1, lambda *_: writer.close())
    try:
        writer = RecordWriter(f"{gcs.url}/file")
        writer.write(record)
    finally:
        signal.signal(signal.SIGUSR1, previous_handler)
    assert (writer.closed, gcs.get_objects()) == (True, {"file": encode_records([record])})


def test_second_sigint_interrupts_blocked_write():
    def write_to_blocked_file():
        class BlockedFile(io.RawIOBase):
            fs = None  # As an fsspec file, it is written on a pool thread.

            def write(self, data):
                while True:
                    os.kill(os.getpid(), signal.SIGINT)
                    is_handled.acquire()
                    time.sleep(0.05)

        def raise_interrupt(*_):
            signals.append(True)
            is_handled.release()
            raise KeyboardInterrupt

        signals, is_handled = [], threading.Semaphore(0)
        signal.signal(signal.SIGINT, raise_interrupt)
        writer = RecordWriter(BlockedFile())
        try:
            writer.write(bytes(2**20))
        except KeyboardInterrupt:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
        os._exit(len(signals))

    if not (pid := fork()):
        try:
            write_to_blocked_file()
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) >= 2


def get_native_handlers():
    handlers = []
    for signal_number in signal.SIGINT, signal.SIGTERM:
        action = (ctypes.c_void_p * 32)()  # `struct sigaction` starts with the handler.
        assert ctypes.CDLL(None).sigaction(signal_number, None, action) == 0
        handlers.append(action[0])
    return handlers


def test_writers_leave_native_signal_handlers_unchanged(tmp_path):
    def compare_handlers():
        for signal_number in signal.SIGINT, signal.SIGTERM:
            faulthandler.register(signal_number, sys.__stderr__)
        expected = get_native_handlers()
        with gzip.open(tmp_path / "wrapped", "wb") as file:
            for destination in tmp_path / "file", f"memory://{tmp_path}/file.gz", file:
                with RecordWriter(destination) as writer:
                    writer.write(bytes(2**20))
        save_checkpoint(tmp_path / "model", {"step": 1})
        return get_native_handlers() == expected

    assert call_in_fork(compare_handlers) is True


@pytest.mark.parametrize("child_statement", ["pass", "del writer", "writer.close()"])
def test_forked_process_never_writes_parent_buffers(tmp_path, child_statement):
    program = f"""if True:
        import os, sys, tempfile
        from tfcore.records import RecordWriter
        os.chdir(sys.argv[1])
        open("old", "w").write("content")
        wrapper = tempfile.NamedTemporaryFile(dir=".", delete=False)
        os.rename(wrapper.name, "wrapper")
        for file in "new", "new.gz", "old", open("object", "wb"), wrapper:
            with RecordWriter(file) as writer:
                writer.write_all([bytes(3000)] * 100)
                if not (pid := os.fork()):
                    {child_statement}
                    sys.exit()
                os.waitpid(pid, 0)
    """
    command = [sys.executable, "-Wignore::DeprecationWarning", "-c", program, tmp_path]
    assert not subprocess.check_output(command, stderr=subprocess.STDOUT)
    assert [read_until_error(path) for path in tmp_path.iterdir()] == [
        ([bytes(3000)] * 100, None)
    ] * 5


@each_size
@parametrize_compression
def test_fork_during_write_of_other_thread_changes_nothing(tmp_path, compression, size):
    def write_records():
        for index in range(record_count):
            writer.write(make_record(index, size))
            if index in fork_indices:
                fork_requests.release()

    record_count, fork_requests = 2_000_000 // size, threading.Semaphore(0)
    fork_indices = set(random.Random(size).sample(range(record_count), 4))
    with RecordWriter(path := tmp_path / "file", compression) as writer:
        (thread := threading.Thread(target=write_records)).start()
        for _ in fork_indices:
            assert fork_requests.acquire(timeout=60)
            assert call_in_fork(writer.close) is None
        thread.join()
        assert not path.exists()
    assert (os.listdir(tmp_path), count_records(path, size)) == (["file"], (record_count, None))


def test_forked_process_cannot_write(tmp_path):
    with RecordWriter(tmp_path / "file") as writer:
        writer.write(b"parent")
        for call in lambda: writer.write(b"a"), lambda: writer.write_all([b"a"]), writer.flush:
            assert "a forked process cannot use its parent's" in str(call_in_fork(call))
    assert read_until_error(tmp_path / "file") == ([b"parent"], None)
