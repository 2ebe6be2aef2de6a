"""The progress bar appears only on a terminal, and only for slow operations."""

import io
import sys
import threading

import pytest

from tests.records.datasets import ID_SPEC, write_files
from tfcore import _progress
from tfcore.records import Dataset


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream_type", "delay_seconds", "is_shown"),
    [(Terminal, 0, True), (Terminal, 1000, False), (io.StringIO, 0, False)],
)
def test_progress_is_shown_on_terminal_after_delay(
    tmp_path, monkeypatch, stream_type, delay_seconds, is_shown
):
    paths = write_files(tmp_path, [3, 4])
    monkeypatch.setattr(_progress, "_DELAY_SECONDS", delay_seconds)
    monkeypatch.setattr(sys, "stderr", stream := stream_type())
    threads = set(threading.enumerate())
    Dataset(paths, ID_SPEC, shuffle=True, threads=1)
    Dataset(paths, ID_SPEC, threads=1).count_records()
    for title in "Indexing records", "Counting records":
        assert (title in stream.getvalue()) == is_shown
    assert set(threading.enumerate()) <= threads
