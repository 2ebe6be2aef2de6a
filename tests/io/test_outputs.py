"""`open_output`, and `OutputGroup`, which must never mix the files of two sets."""

import itertools

import numpy as np
import pytest

from tests.io.object_stores import Failure
from tests.io.system_calls import (
    collect_killed_states,
    iter_failed_runs,
    log_durability_calls,
    read_files,
)
from tfcore._io import locate
from tfcore._io.outputs import OutputGroup, make_directory, open_output

OLD_FILES = {"a": b"old a", "b": b"old b", "obsolete": b"old"}
NEW_FILES = {"a": b"new a", "b": b"new b"}

each_naming = pytest.mark.parametrize("is_name_final", [True, False])
ignore_cleanup_warnings = pytest.mark.filterwarnings(
    "ignore:.*(cleanup failed|could not be removed):RuntimeWarning"
)


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "run").mkdir()
    for name, content in OLD_FILES.items():
        (tmp_path / "run" / name).write_bytes(content)
    return tmp_path / "run"


def write_group(path, is_name_final=True, fsync=True):
    directory = locate(path)
    with OutputGroup(fsync=fsync) as group:
        for name, content in NEW_FILES.items():
            location = directory / (name if is_name_final else "provisional")
            with group.open(location, is_name_final=is_name_final) as output:
                output.write(content)
        locations = None if is_name_final else [directory / name for name in NEW_FILES]
        group.commit(locations, obsolete=[directory / "obsolete"])


@pytest.mark.parametrize("protocol", ["", "memory://"])
def test_open_output_commits_completely_or_leaves_nothing(tmp_path, protocol):
    def write_then_raise():
        with open_output(directory / "file") as output:
            output.write(b"lost")
            raise KeyError

    directory = locate(f"{protocol}{tmp_path}")
    with open_output(directory / "file") as output:
        assert output.write(np.zeros(2, np.int32)) == output.tell() == 8
        output.flush()
        assert not (directory / "file").exists()
    with pytest.raises(KeyError):
        write_then_raise()
    assert (list(directory.list_entries()), (directory / "file").read_bytes()) == (
        ["file"],
        bytes(8),
    )


def test_make_directory_syncs_parents_only_if_it_creates_one(tmp_path):
    def create():
        make_directory(locate(tmp_path / "a" / "b"), fsync=True)

    assert [log_durability_calls(create) for _ in range(2)] == [["sync directory"], []]
    assert (tmp_path / "a" / "b").is_dir()


def test_group_syncs_all_files_before_first_rename(tmp_path):
    expected = ["sync file", "rename a", "rename b", "sync directory"]
    assert log_durability_calls(lambda: write_group(tmp_path)) == expected


@each_naming
@ignore_cleanup_warnings
def test_group_restores_old_files_after_failure_of_each_system_call(directory, is_name_final):
    for copy, error in iter_failed_runs(directory, lambda copy: write_group(copy, is_name_final)):
        assert read_files(copy, include_hidden=False) == (OLD_FILES if error else NEW_FILES)
    assert read_files(copy) == NEW_FILES


def test_group_never_mixes_sets_after_kill(directory):
    for state in collect_killed_states(directory, write_group):
        visible = read_files(state, include_hidden=False).items()
        assert visible <= OLD_FILES.items() or visible <= NEW_FILES.items()
        contents = set(read_files(state).values())
        assert contents >= set(OLD_FILES.values()) or contents >= set(NEW_FILES.values())


@each_naming
@ignore_cleanup_warnings
def test_group_restores_old_objects_after_failure_of_each_write_request(gcs, is_name_final):
    for failing_index in itertools.count():
        gcs.reset()
        for name, content in OLD_FILES.items():
            gcs.put(name, content)
        counter = itertools.count()
        gcs.inject = lambda request, counter=counter, index=failing_index: (
            request.method != "GET" and next(counter) == index and Failure()
        )
        try:
            write_group(gcs.url, is_name_final)
        except OSError:
            assert (gcs.get_objects(), gcs.count_uploads()) == (OLD_FILES, 0)
        else:
            assert {
                key: data for key, data in gcs.get_objects().items() if key[0] != "."
            } == NEW_FILES
        if next(counter) <= failing_index:
            break
    assert gcs.get_objects() == NEW_FILES


@each_naming
def test_group_replaces_objects_at_literal_paths(object_store, is_name_final):
    for name, content in OLD_FILES.items():
        object_store.put(f"k=[1,2]/{name}", content)
    write_group(f"{object_store.url}/k=[1,2]", is_name_final)
    expected = {f"k=[1,2]/{name}": content for name, content in NEW_FILES.items()}
    assert (object_store.get_objects(), object_store.count_uploads()) == (expected, 0)
