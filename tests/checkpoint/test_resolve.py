"""Resolution of prefixes, files, directories and state files to a checkpoint."""

import errno
import shutil

import pytest
from fsspec.core import OpenFile
from fsspec.implementations.dirfs import DirFileSystem

from tests.checkpoint.cases import DATA_SUFFIX, GOLDEN_DIRECTORY
from tfcore import DecodeError, InvalidArgumentError, NotFoundError
from tfcore._io.paths import Url
from tfcore.checkpoint import latest_checkpoint, load_checkpoint, load_variable, save_checkpoint


def write_state(directory, path):
    (directory / "checkpoint").write_text(f'model_checkpoint_path: "{path}"\n', "utf-8")


@pytest.mark.parametrize(
    "name", ["", "m[1]", "m[1].index", f"m[1]{DATA_SUFFIX}", "m[1].meta", "m*"]
)
def test_load_checkpoint_accepts_prefix_file_directory_or_glob(tmp_path, name):
    save_checkpoint(tmp_path / "m[1]", {"n": 1})
    (tmp_path / "._m[1].index").write_bytes(b"AppleDouble metadata")
    assert load_variable(tmp_path / name, "n") == load_variable(bytes(tmp_path / name), "n") == 1


@pytest.mark.parametrize("name", ["", "variables", "variables/variables", "saved_model.pb"])
def test_load_checkpoint_accepts_saved_model(tmp_path, name):
    save_checkpoint(tmp_path / "variables" / "variables", {"n": 1})
    (tmp_path / "saved_model.pb").touch()
    assert load_variable(tmp_path / name, "n") == 1


class UnlistableFileSystem(DirFileSystem):
    def isdir(self, path):
        return False


@pytest.mark.parametrize("prefix", ["variables/variables", "ckpt-1"])
def test_load_checkpoint_finds_directory_without_listing(tmp_path, prefix):
    save_checkpoint(tmp_path / "run" / prefix, {"n": 1})
    if prefix == "ckpt-1":
        write_state(tmp_path / "run", prefix)
    assert load_variable(OpenFile(UnlistableFileSystem(str(tmp_path)), "run"), "n") == 1


class RangelessFileSystem(UnlistableFileSystem):
    def open(self, *args, **kwargs):
        raise OSError(errno.ESPIPE, "the server cannot send a part of a file")


@pytest.mark.parametrize("server", [UnlistableFileSystem, RangelessFileSystem])
def test_load_checkpoint_rejects_http_directory_listing(tmp_path, server):
    (tmp_path / "run").write_text("<!DOCTYPE html>")
    with pytest.raises(NotFoundError, match=r"or a directory with checkpoint or variables/"):
        load_checkpoint(Url(server(str(tmp_path)), "run", "http://localhost/run"))


def test_load_checkpoint_accepts_prefix_with_trailing_slash(tmp_path):
    save_checkpoint(tmp_path / "weights" / "model", {"n": 1})
    for path in list((tmp_path / "weights").iterdir()):  # Keras 2 writes these names.
        path.rename(path.with_name(path.name.removeprefix("model")))
    assert load_variable(f"{tmp_path}/weights/", "n") == load_variable(tmp_path / "weights", "n")
    write_state(tmp_path / "weights", ".")
    assert load_variable(tmp_path / "weights", "n") == 1


@pytest.mark.parametrize("name", ["-00001-of-00002", "-?????-of-00002", "-*"])
def test_load_checkpoint_accepts_any_v1_shard(name):
    assert {"first", "second"} < set(
        load_checkpoint(GOLDEN_DIRECTORY / "v1_shards" / f"model.ckpt{name}")
    )


def test_load_checkpoint_reports_missing_v1_shard(tmp_path):
    shutil.copy(GOLDEN_DIRECTORY / "v1_shards" / "model.ckpt-00000-of-00002", tmp_path)
    for name in "", "model.ckpt-00000-of-00002", "model.ckpt-*":
        with pytest.raises(NotFoundError, match=r"model\.ckpt-00001-of-00002"):
            load_checkpoint(tmp_path / name)


def test_state_file_selects_among_several_checkpoints(tmp_path):
    for step in 1, 2, 3:
        save_checkpoint(tmp_path / f"é-{step}", {"n": step}, update_state=False)
    assert latest_checkpoint(tmp_path) is None
    with pytest.raises(InvalidArgumentError, match=r"has 3 checkpoints.*é-1.*é-3"):
        load_checkpoint(tmp_path)
    for path in "é-2", r"\303\251-2", tmp_path / "é-2":
        write_state(tmp_path, path)
        assert latest_checkpoint(tmp_path) == str(tmp_path / "é-2")
        assert load_variable(tmp_path, "n") == load_variable(tmp_path / "checkpoint", "n") == 2


@pytest.mark.parametrize(
    "old_directory", ["/gone/run/", "run/", r"C:\\run\\", "memory://elsewhere/"]
)
def test_latest_checkpoint_finds_checkpoint_in_moved_directory(tmp_path, old_directory):
    for step in 1, 2:
        save_checkpoint(tmp_path / f"ckpt-{step}", {"n": step})
    write_state(tmp_path, f"{old_directory}ckpt-1")
    assert latest_checkpoint(tmp_path) == str(tmp_path / "ckpt-1")
    assert load_variable(tmp_path, "n") == 1


def test_latest_checkpoint_returns_usable_archive_url(tmp_path):
    archive = shutil.make_archive(tmp_path / "run", "zip", GOLDEN_DIRECTORY, "objects")
    latest = latest_checkpoint(f"zip://objects::{archive}")
    assert latest == f"zip://objects/ckpt-1::{archive}"
    assert load_checkpoint(latest) == load_checkpoint(GOLDEN_DIRECTORY / "objects")


def test_state_file_with_absolute_path_prefers_own_directory(tmp_path):
    save_checkpoint(tmp_path / "elsewhere" / "ckpt", {"n": 1})
    save_checkpoint(tmp_path / "ckpt", {"n": 2})
    write_state(tmp_path, tmp_path / "elsewhere" / "ckpt")
    assert latest_checkpoint(tmp_path) == str(tmp_path / "ckpt")
    assert load_variable(tmp_path, "n") == 2
    (tmp_path / "ckpt.index").unlink()
    assert load_variable(tmp_path, "n") == 1


def test_load_checkpoint_suggests_nearest_prefix(tmp_path):
    for name in "model.ckpt-3", "unrelated":
        save_checkpoint(tmp_path / name, {"n": 1})
    with pytest.raises(NotFoundError, match=r"did you mean 'model\.ckpt-3'\?"):
        load_checkpoint(tmp_path / "model.ckpt")


def test_latest_checkpoint_accepts_latest_filename(tmp_path):
    for name in "best", "last":
        save_checkpoint(tmp_path / name, {"n": 1})
    write_state(tmp_path, "best")
    (tmp_path / "checkpoint").rename(tmp_path / "checkpoint_best")
    write_state(tmp_path, "last")
    assert latest_checkpoint(tmp_path, "checkpoint_best") == str(tmp_path / "best")
    assert latest_checkpoint(tmp_path, latest_filename=None) == str(tmp_path / "last")
    assert latest_checkpoint(tmp_path, "absent") is None


def test_load_checkpoint_never_substitutes_older_checkpoint(tmp_path):
    save_checkpoint(tmp_path / "ckpt-1", {"n": 1})
    write_state(tmp_path, "ckpt-2")
    assert latest_checkpoint(tmp_path) is None
    with pytest.raises(NotFoundError, match=r"names a checkpoint that is missing.*ckpt-2"):
        load_checkpoint(tmp_path)


@pytest.mark.parametrize("text", [b"<html>", b"\xff\xfe", b'model_checkpoint_path: "\\000"'])
def test_latest_checkpoint_rejects_malformed_state_file(tmp_path, text):
    (tmp_path / "checkpoint").write_bytes(text)
    with pytest.raises(DecodeError, match="checkpoint is not a CheckpointState"):
        latest_checkpoint(tmp_path)


@pytest.mark.parametrize("name", ["", "absent", "absent/model", "absent*", "lone" + DATA_SUFFIX])
def test_load_checkpoint_reports_missing_checkpoint(tmp_path, name):
    (tmp_path / ("lone" + DATA_SUFFIX)).write_bytes(bytes(100))
    with pytest.raises(NotFoundError, match=r"checkpoint (index )?not found") as info:
        load_checkpoint(tmp_path / name)
    assert isinstance(info.value, FileNotFoundError)
    assert info.value.errno == errno.ENOENT
    assert str(info.value).endswith(f": {info.value.filename!r}")
    assert latest_checkpoint(tmp_path / name) is None


def test_read_reports_unsupported_data_format(tmp_path):
    save_checkpoint(tmp_path / "model", {"values": list(range(100))})
    pointer = b"version https://git-lfs.github.com/spec/v1\n"
    (tmp_path / f"model{DATA_SUFFIX}").write_bytes(pointer)
    with pytest.raises(DecodeError, match=r"00001: the file's format is .*Git LFS"):
        load_variable(tmp_path, "values")


@pytest.mark.parametrize("name", ["model.index", "model.h5"])
def test_load_checkpoint_reports_unsupported_format(tmp_path, name):
    (tmp_path / name).write_bytes(b"version https://git-lfs.github.com/spec/v1\n" * 3)
    with pytest.raises(DecodeError, match=rf"{name} is truncated or is not a.*Git LFS"):
        load_checkpoint(tmp_path / name)
