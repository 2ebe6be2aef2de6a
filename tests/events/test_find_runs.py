"""Run discovery in directories, patterns and lists; event files that were appended to."""

import io
import itertools
import os

import fsspec
import pytest

from tests.events.support import encode_event, encode_simple_value
from tests.records.support import encode_records, make_random_bytes
from tfcore import DecodeError, TruncatedError
from tfcore.events import read_scalars


def make_log(steps):
    return encode_records(encode_event(step, encode_simple_value("loss", step)) for step in steps)


def write_runs(root, *names):
    for name in names:
        with fsspec.open(f"{root}/{name}/tfevents", "wb") as file:
            file.write(make_log([0]))


def read_run_names(source):
    return read_scalars(source)["run"].tolist()


@pytest.fixture(params=["", "memory://"])
def root(request, tmp_path):
    return f"{request.param}{tmp_path}"


def test_directory_includes_runs_that_start_with_underscore(root):
    write_runs(root, "_debug", "a/train")
    assert read_run_names(root) == ["_debug", "a/train"]


def test_pattern_and_list_name_runs_from_common_parent(root):
    write_runs(root, "x/exp_1/train", "x/exp_1/eval", "x/exp_2/train", "y/other")
    assert read_run_names(f"{root}/x/exp_*") == ["exp_1/eval", "exp_1/train", "exp_2/train"]
    assert read_run_names(f"{root}/x/*/train") == ["exp_1/train", "exp_2/train"]
    assert read_run_names(f"{root}/x/*/train/*") == ["exp_1/train", "exp_2/train"]
    assert read_run_names([f"{root}/y", f"{root}/x/exp_2"]) == ["x/exp_2/train", "y/other"]
    with pytest.raises(FileNotFoundError, match="absent"):
        read_scalars([f"{root}/y", f"{root}/absent*"])


def test_overlapping_sources_yield_each_file_once(root):
    write_runs(root, "x/a", "x/a/b")
    assert read_run_names(f"{root}/x/**") == ["a", "a/b"]
    assert read_run_names([f"{root}/x/a", f"{root}/x/a/b/tfevents"]) == ["a", "a/b"]


def test_equal_paths_on_two_file_systems_are_distinct_runs(tmp_path):
    roots = [str(tmp_path), f"memory://{tmp_path}"]
    for root in roots:
        write_runs(root, "a")
    assert len(set(read_run_names(roots))) == 2


def test_runs_that_link_to_each_other_are_read_once(tmp_path):
    write_runs(tmp_path, *"abcdefg")
    for source, target in itertools.permutations("abcdefg", 2):
        (tmp_path / source / f"to_{target}").symlink_to(tmp_path / target)
    assert read_run_names(tmp_path) == list("abcdefg")


def test_vanished_looping_and_unreadable_directories_are_skipped(tmp_path, monkeypatch):
    write_runs(tmp_path, "a", "lost+found", "vanished")
    (tmp_path / "loop").symlink_to("loop")
    scandir = os.scandir

    def scandir_with_failures(path):  # The superuser ignores permission bits.
        if code := {"lost+found": 13, "vanished": 2}.get(os.path.basename(path)):
            raise OSError(code, os.strerror(code), path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scandir_with_failures)
    with pytest.warns(RuntimeWarning, match=r"cannot be listed.*lost\+found") as caught:
        assert read_run_names(tmp_path) == ["a"]
    assert len(caught) == 1
    with pytest.raises(PermissionError):
        read_scalars(tmp_path / "lost+found")


@pytest.mark.parametrize("record_size", [200_000, 2000, 100])
@pytest.mark.parametrize("has_partial_tail", [False, True])
def test_events_appended_to_truncated_record_are_corruption(record_size, has_partial_tail):
    tail = make_log([0])[:20] * has_partial_tail
    for kept_size in 5, 12, 50, record_size // 2:
        truncated = encode_records([make_random_bytes(record_size)])[:kept_size]
        data, errors = make_log([0]) + truncated + make_log(range(1, 1001)) + tail, []
        with pytest.raises(DecodeError, match="record 1") as caught:
            read_scalars(io.BytesIO(data))
        assert not isinstance(caught.value, TruncatedError)
        steps = read_scalars(io.BytesIO(data), on_damage=errors.append)["step"]
        assert (steps.tolist(), list(map(type, errors))) == (list(range(1001)), [DecodeError])
