"""The command as a subprocess: pipes, signals and encodings."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import tfcore
from tests.cli.support import write_records

ROOT = Path(tfcore.__file__).parents[1]


def start_command(*arguments, **environment):
    return subprocess.Popen(
        [sys.executable, "-m", "tfcore", *arguments],
        stdin=PIPE,
        stdout=PIPE,
        stderr=PIPE,
        env=os.environ | {"PYTHONPATH": str(ROOT)} | environment,
        # A background job inherits SIG_IGN for SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def test_stdin_records_print_to_ascii_pipe_without_progress():
    data = Path(write_records("a", [{"é": "😀"}], "gzip")).read_bytes()
    stdout, stderr = start_command("-", PYTHONIOENCODING="ascii").communicate(data)
    assert (stdout.splitlines()[-2], stderr) == (
        rb'    "\xe9": FixedLenFeature([], "string"),',
        b"",
    )
    stdout, stderr = start_command("-", "--head", "1", PYTHONIOENCODING="ascii").communicate(data)
    assert (json.loads(stdout), stderr) == ({"é": ["😀"]}, b"")


def test_closed_stdout_exits_silently():
    with start_command(write_records("a", [{"x": "y" * 1000}] * 1000), "--head", "1000") as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 128 + signal.SIGPIPE)


def test_sigint_exits_silently():
    data = Path(write_records("a", [bytes(1000)] * 1000)).read_bytes()
    with start_command("-") as process:
        process.stdin.write(data)  # Exceeds the pipe's buffer, so the command is reading by now.
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        assert (process.communicate(), process.returncode) == ((b"", b""), 128 + signal.SIGINT)


def test_options_that_read_twice_reject_pipe():
    data = Path(write_records("a")).read_bytes()
    with start_command("-", "--convert", "a.parquet") as process:
        assert b"is a pipe, but --convert needs" in process.communicate(data)[1]
    assert (process.returncode, os.listdir()) == (1, ["a"])
