"""Whatever fails, and wherever a saver is killed, the old or the new checkpoint is complete."""

import contextlib
import errno
import functools
import itertools
import os
import resource
import signal
import threading
import warnings

import numpy as np
import pytest

from tests.io.object_stores import Failure
from tests.io.system_calls import (
    collect_killed_states,
    intercept_system_calls,
    iter_failed_runs,
    log_durability_calls,
    read_files,
)
from tests.records.forks import call_in_fork, fork
from tests.threads import run_concurrently
from tfcore import DecodeError
from tfcore.checkpoint import load_checkpoint, save_checkpoint

DATA, INDEX, PENDING = "model.data-00000-of-00001", "model.index", ".model.index.pending"
OLD = {"kernel": [1, 2, 3], "step": 1}
NEW = {"kernel": [4, 5, 6], "step": 2}
NEWEST = {"bias": [7], "kernel": [8, 9, 0], "step": 3}

ignore_cleanup_warnings = pytest.mark.filterwarnings("ignore:.*cleanup failed:RuntimeWarning")


@pytest.fixture
def directory(tmp_path):
    save_model(tmp_path / "run", OLD)
    return tmp_path / "run"


def save_model(directory, tensors=NEW, fsync=False):
    save_checkpoint(f"{directory}/model", tensors, fsync=fsync)


def load_model(directory):
    with load_checkpoint(f"{directory}/model") as checkpoint:
        return {name: array.tolist() for name, array in checkpoint.to_numpy().items()}


def call_after_data_rename(function):
    """Return a context in which `function` is called between the data's and the index's renames."""

    def check_call(name, path):
        if name == "replace" and os.path.basename(path).startswith(f".{INDEX}."):
            function()

    return intercept_system_calls(check_call)


def raise_io_error():
    raise OSError(errno.EIO, "injected")


@ignore_cleanup_warnings
def test_failure_of_each_system_call_leaves_one_checkpoint(directory):
    outcomes = []
    for copy, error in iter_failed_runs(directory, lambda copy: save_model(copy, fsync=True)):
        outcomes.append((error is None, load_model(copy) == NEW))
        assert load_model(copy) in (OLD, NEW)
        assert set(os.listdir(copy)) <= {DATA, INDEX, PENDING}
        save_model(copy, NEWEST)
        assert (load_model(copy), sorted(os.listdir(copy))) == (NEWEST, [DATA, INDEX])
    assert set(outcomes) == {(False, False), (False, True), (True, True)}


def test_kill_at_each_system_call_of_two_saves_leaves_one_checkpoint(directory):
    states = collect_killed_states(directory, save_model)
    loaded = [load_model(state) for state in states]
    assert [tensors for tensors, _ in itertools.groupby(loaded)] == [OLD, NEW]
    for state, previous in zip(states, loaded, strict=True):
        later_states = collect_killed_states(state, lambda copy: save_model(copy, NEWEST))
        groups = itertools.groupby(map(load_model, later_states))
        assert [tensors for tensors, _ in groups] == [previous, NEWEST]
        assert sorted(os.listdir(later_states[-1])) == [DATA, INDEX]


def test_kill_during_first_save_leaves_no_index_or_complete_checkpoint(tmp_path):
    (tmp_path / "run").mkdir()
    for state in collect_killed_states(tmp_path / "run", save_model):
        if (state / INDEX).exists():
            assert load_model(state) == NEW
        else:
            with pytest.raises(FileNotFoundError):
                load_model(state)


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
def test_reader_recovers_from_kill_between_renames_without_writing(directory, signal_number):
    if not (pid := fork()):
        kill = functools.partial(signal.raise_signal, signal_number)
        with contextlib.suppress(BaseException), call_after_data_rename(kill):
            save_model(directory)
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal_number
    files = read_files(directory)
    assert (PENDING in files, load_model(directory), read_files(directory)) == (True, NEW, files)
    save_model(directory, NEWEST)  # The lock was released.
    assert sorted(os.listdir(directory)) == [DATA, INDEX]


def test_keyboard_interrupt_between_renames_completes_commit(directory):
    with (
        pytest.raises(KeyboardInterrupt),
        call_after_data_rename(lambda: os.kill(os.getpid(), signal.SIGINT)),
    ):
        save_model(directory)
    assert (load_model(directory), sorted(os.listdir(directory))) == (NEW, [DATA, INDEX])


def test_signal_handler_can_save_during_commit(directory):
    def save_with_handler():
        signal.signal(signal.SIGTERM, lambda *_: save_checkpoint(directory / "other", NEWEST))
        with call_after_data_rename(lambda: os.kill(os.getpid(), signal.SIGTERM)):
            save_model(directory)

    assert call_in_fork(save_with_handler) is None
    assert (load_model(directory), len(load_checkpoint(directory / "other"))) == (NEW, 3)


def test_reader_ignores_pending_index_that_matches_nothing(directory, tmp_path):
    save_model(tmp_path, NEWEST)
    for content in (tmp_path / INDEX).read_bytes(), b"not an index", b"":
        (directory / PENDING).write_bytes(content)
        assert load_model(directory) == OLD
    (directory / DATA).write_bytes(bytes(16))
    with pytest.raises(DecodeError, match="checksum"):
        load_model(directory)


def test_save_syncs_each_step_in_order(directory):
    assert log_durability_calls(lambda: save_checkpoint(directory / "model", NEW)) == [
        *("sync file", f"rename {PENDING}", "sync directory", f"rename {DATA}", "sync directory"),
        *("sync file", f"rename {INDEX}", "sync directory"),
    ]
    renames = [f"rename {name}" for name in (PENDING, DATA, INDEX)]
    assert log_durability_calls(lambda: save_model(directory, fsync=False)) == renames


def test_concurrent_savers_of_one_prefix_are_serialized(directory):
    def save_repeatedly(index):
        with warnings.catch_warnings(action="error"):
            for step in range(20):
                save_model(directory, {"kernel": [index] * (index + 1), "step": step})

    pids = []
    for index in range(3):
        if not (pid := fork()):
            with contextlib.suppress(BaseException):
                save_repeatedly(index)
                os._exit(0)
            os._exit(1)
        pids.append(pid)
    assert [os.waitpid(pid, 0)[1] for pid in pids] == [0, 0, 0]
    assert (load_model(directory)["step"], sorted(os.listdir(directory))) == (19, [DATA, INDEX])


def test_second_saver_waits_for_running_commit(directory):
    """A second save starts between the first one's renames, and must not interleave with it."""
    threads = []

    def start_second_save():
        if not threads:
            threads.append(thread := threading.Thread(target=save_model, args=(directory, NEWEST)))
            thread.start()
            thread.join(0.2)

    with call_after_data_rename(start_second_save):
        save_model(directory)
        threads[0].join()
    assert load_model(directory) == NEWEST


def test_cleanup_keeps_staging_file_of_running_saver(directory):
    class NestedSave(dict):
        def items(self):
            save_model(directory, NEWEST)
            return super().items()

    save_model(directory, NestedSave(NEW))
    assert (load_model(directory), sorted(os.listdir(directory))) == (NEW, [DATA, INDEX])


@pytest.mark.parametrize("size", [1000, 2**20])
def test_checksum_covers_written_bytes_of_changing_array(tmp_path, size):
    array = np.zeros(size, np.int32)
    with run_concurrently(lambda _: np.add(array, 1, out=array)):
        for _ in range(5):
            save_model(tmp_path, {"array": array})
            assert load_checkpoint(tmp_path / "model").get_tensor("array").shape == (size,)


def test_save_replaces_symbolic_links(directory):
    for name in DATA, INDEX:
        (directory / name.replace("model", "best")).symlink_to(name)
    save_checkpoint(directory / "best", NEW)
    assert not any(path.is_symlink() for path in directory.iterdir())
    assert load_model(directory) == OLD
    assert load_checkpoint(directory / "best").get_tensor("step") == 2


def test_save_removes_only_obsolete_shards_of_its_prefix(directory):
    others = ["model2.data-00000-of-00009", "model.data-00000-of-00009.bak", ".x.0123456789ab.tmp"]
    for name in [f"model.data-{index:05}-of-00009" for index in range(9)] + others:
        (directory / name).write_bytes(b"shard")
    save_model(directory)
    assert sorted(os.listdir(directory)) == sorted([DATA, INDEX, *others])


def test_failed_cleanup_only_warns(directory):
    with (
        pytest.warns(RuntimeWarning, match="was saved, but the cleanup failed"),
        intercept_system_calls(lambda name, _: name == "unlink" and raise_io_error()),
    ):
        save_model(directory)
    assert load_model(directory) == NEW


@pytest.mark.parametrize("name", [DATA, INDEX])
def test_read_only_file_prevents_replacing_both(directory, name):
    files = read_files(directory)
    (directory / name).chmod(0o444)
    with pytest.raises(PermissionError):
        save_model(directory)
    assert read_files(directory) == files


@pytest.mark.parametrize(
    "tensors", [{"a": np.ones(2**17)}, {"a": np.ones(2**19)}, {"a" * 200_000: 1}], ids=list("abc")
)
def test_full_disk_leaves_files_unchanged(directory, tensors):
    def save_with_size_limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        save_model(directory, tensors)

    files = read_files(directory)
    assert call_in_fork(save_with_size_limit).errno == errno.EFBIG
    assert read_files(directory) == files


@ignore_cleanup_warnings
@pytest.mark.parametrize("fault", ["request fails", "reply is lost", "process is killed"])
def test_fault_at_each_request_leaves_one_checkpoint(object_store, tmp_path, fault):
    save_model(tmp_path, OLD)
    outcomes = set()
    for failing_index in itertools.count():
        object_store.reset()
        for name, data in read_files(tmp_path).items():
            object_store.put(name, data)

        def inject(request, failing_index=failing_index):
            # After a kill, the server receives no further requests.
            is_after_kill = fault == "process is killed" and request.index > failing_index
            if request.index == failing_index or is_after_kill:
                return Failure(400, is_applied=fault == "reply is lost")
            return None

        object_store.inject, has_raised = inject, False
        try:
            save_model(object_store.url)
        except OSError:
            has_raised = True
        object_store.inject, request_count = None, len(object_store.requests)
        tensors = load_model(object_store.url)
        assert tensors in (OLD, NEW)
        outcomes.add((has_raised, tensors == NEW))
        if request_count <= failing_index:
            break
    assert outcomes == {(True, False), (True, True), (False, True)}
    assert (list(object_store.get_objects()), object_store.count_uploads()) == ([DATA, INDEX], 0)


def test_save_completes_interrupted_remote_commit_first(s3, directory):
    with pytest.raises(OSError, match="injected"), call_after_data_rename(raise_io_error):
        save_model(directory)
    for name, data in read_files(directory).items():
        s3.put(name, data)

    def fail_multipart_commit(request):
        return request.method == "POST" and "uploadId" in request.query and Failure()

    s3.inject = fail_multipart_commit
    with pytest.raises(OSError, match="injected"):
        save_model(s3.url, NEWEST)
    assert load_model(s3.url) == NEW


@pytest.mark.parametrize("name", ["layers=[64,32]", "a*", "a?"])
def test_remote_prefix_is_literal(object_store, name):
    object_store.put("ab/model.index", b"other")
    for tensors in OLD, NEW:
        save_model(f"{object_store.url}/{name}", tensors)
    assert set(object_store.get_objects()) == {
        "ab/model.index",
        f"{name}/{DATA}",
        f"{name}/{INDEX}",
    }
    assert load_model(f"{object_store.url}/{name}") == NEW


def test_memory_prefix_is_literal(tmp_path):
    for tensors in OLD, NEW:
        save_model(f"memory://{tmp_path}/layers=[64,32]", tensors)
    assert load_model(f"memory://{tmp_path}/layers=[64,32]") == NEW


def test_missing_bucket_is_not_created(object_store):
    with pytest.raises(FileNotFoundError):
        save_model(f"{object_store.protocol}://misspelled/run")
    assert "misspelled" not in object_store.get_bucket_names()


@pytest.mark.parametrize("can_list", [True, False])
def test_role_restricted_to_prefix_can_save_and_load(object_store, can_list):
    def apply_policy(request):
        if object_store.is_listing(request):
            is_allowed = can_list and request.query.get("prefix", "").startswith("team/")
        elif request.method in ("GET", "HEAD") and not can_list:  # S3 hides that a key is missing.
            is_allowed = any(map(request.path.endswith, object_store.get_objects()))
        else:
            is_allowed = "/team/" in request.path or request.path.startswith("/upload/")
        return None if is_allowed else Failure(403)

    object_store.inject = apply_policy
    with warnings.catch_warnings(record=True, action="always", category=RuntimeWarning) as caught:
        for tensors in OLD, NEW:
            save_model(f"{object_store.url}/team/run", tensors)
    assert load_model(f"{object_store.url}/team/run") == NEW
    assert list(object_store.get_objects()) == [f"team/run/{DATA}", f"team/run/{INDEX}"]
    assert any("cleanup failed" in str(warning.message) for warning in caught) != can_list
