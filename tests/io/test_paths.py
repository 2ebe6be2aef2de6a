"""Locations and inputs, on every kind of storage."""

import io
import pickle
import random

import numpy as np
import pytest

from tests.io.conftest import put_local_file
from tfcore._io import (
    FileReplacedError,
    check_shard_sets,
    glob,
    locate,
    read_ranges,
    resolve_source,
    stat_files,
)


def test_location_operations(root):
    for name in "a", "sub/c.rec", "sub/deep/d":
        root.put(name, name.encode())
    directory = locate(root.url)
    file = directory / "sub" / "c" + ".rec"
    assert (file.exists(), file.is_dir(), file.basename, file.get_size()) == (1, 0, "c.rec", 9)
    assert (file.parent.is_dir(), (directory / "absent").exists()) == (True, False)
    assert file.parent.list_entries() == {"c.rec": False, "deep": True}
    assert [(name, len(files)) for name, _, files in directory.walk()] == [
        (".", 1),
        ("sub", 1),
        ("sub/deep", 1),
    ]
    assert [info.size for info in stat_files([file, directory / "a"])] == [9, 1]
    assert [match.basename for match in glob(directory / "*", include_dirs=True)] == ["a", "sub"]
    assert pickle.loads(pickle.dumps(file)).read_bytes() == b"sub/c.rec"
    assert locate(file.full_name).read_bytes() == b"sub/c.rec"
    with pytest.raises(IsADirectoryError):
        file.parent.open()


def test_input_has_its_own_position(root):
    root.put("file", b"012345678")
    file = locate(f"{root.url}/file")
    with file.open() as first, file.open() as second:
        assert (file.is_rereadable, first.size) == (True, 9)
        assert (first.read(4), second.read(2), first.read_at(6, 99)) == (b"0123", b"01", b"678")
        buffer = np.zeros((2, 3), np.uint16)
        assert (first.readinto_at(1, buffer), buffer.tobytes()[:8]) == (8, b"12345678")
        assert (first.readinto(buffer), buffer.tobytes()[:5], first.read(1)) == (5, b"45678", b"")
        second.seek(7)
        assert (second.read(9), second.read_at(10, 1)) == (b"78", b"")


def test_empty_file_is_readable(root):
    root.put("file", b"")
    file = locate(f"{root.url}/file")
    assert (file.stat()[:2], file.read_bytes()) == ((False, 0), b"")


def test_read_ranges_returns_each_range(root):
    generator = random.Random(0)
    contents = [generator.randbytes(size) for size in (3000, 1 << 21)]
    files = []
    for index, content in enumerate(contents):
        root.put(str(index), content)
        files.append(locate(f"{root.url}/{index}").open())
    ranges = [(0, generator.randrange(3100), generator.randrange(600)) for _ in range(12)]
    ranges += [(1, 5, 1 << 22), (1, 1 << 20, 0), (1, 100, 50)]
    actual = read_ranges([(files[index], start, size) for index, start, size in ranges])
    assert actual == [contents[index][start : start + size] for index, start, size in ranges]


def test_open_rejects_other_version(root):
    root.put("file", b"old")
    file = locate(f"{root.url}/file")
    version = file.stat().version
    with file.open(version) as opened:
        assert opened.version == version
    root.put("file", b"new")
    with pytest.raises(FileReplacedError, match="replaced"):
        file.open(version)


def test_check_version_detects_in_place_write_but_not_rename(tmp_path):
    for name in "ab":
        put_local_file(tmp_path / name, b"old")
    with locate(tmp_path / "a").open() as replaced, locate(tmp_path / "b").open() as modified:
        put_local_file(tmp_path / "a", b"newer")
        (tmp_path / "b").write_bytes(b"newer")
        replaced.check_version()
        assert replaced.read(9) == b"old"
        with pytest.raises(FileReplacedError):
            modified.check_version()


def test_check_shard_sets_groups_by_directory():
    shards = [locate(f"{directory}/x-0000{i}-of-00002") for directory in "ab" for i in range(2)]
    check_shard_sets(shards)
    with pytest.raises(FileNotFoundError, match="a/x-00001-of-00002"):
        check_shard_sets(shards[::3])


def test_file_object_is_read_once():
    [file] = resolve_source(io.BytesIO(b"abc"))
    assert (file.name, file.is_rereadable, file.open().read(9)) == ("<BytesIO>", False, b"abc")


def test_walk_prefers_real_paths_and_stops_at_cycles(tmp_path):
    put_local_file(tmp_path / "logs/run/file", b"")
    put_local_file(tmp_path / "elsewhere/file", b"")
    (tmp_path / "logs/external").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "logs/latest").symlink_to("run")
    (tmp_path / "logs/run/up").symlink_to(tmp_path / "logs")
    assert [name for name, _, _ in locate(tmp_path / "logs").walk()] == [".", "external", "run"]


def test_relative_path_survives_chdir(tmp_path, monkeypatch):
    put_local_file(tmp_path / "x-00000-of-00001", b"data")
    monkeypatch.chdir(tmp_path)
    [file] = resolve_source("x@1")
    monkeypatch.chdir("/")
    assert (file.name, file.read_bytes()) == ("x-00000-of-00001", b"data")


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("http://127.0.0.1:1/a/c?sig=X%2F*", "http://127.0.0.1:1/a/c.index"),
        ("http://user:secret@127.0.0.1:1/a/c?sig=X", "http://user:***@127.0.0.1:1/a/c.index"),
        ("simplecache::http://127.0.0.1:1/a/c?sig=X", "simplecache::http://127.0.0.1:1/a/c.index"),
    ],
)
def test_url_name_is_redacted_and_full_name_is_not(url, name):
    index = locate(url).parent / "c" + ".index"
    assert (index.name, index.basename, index.has_wildcards) == (name, "c.index", False)
    assert (repr(index), index.full_name) == (f"<Url {name}>", url.replace("/c?", "/c.index?"))
