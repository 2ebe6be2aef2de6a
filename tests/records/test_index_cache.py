"""`index_cache` is reused when it is valid, and rebuilt otherwise."""

import os

import pytest

from tests.records.datasets import (
    ID_SPEC,
    corrupt_header,
    flip_bit,
    make_records,
    read_flat_ids,
    write_files,
    write_records,
)
from tests.threads import run_in_threads
from tfcore import DecodeError
from tfcore.records import Dataset, RecordSequence, _file_index


@pytest.fixture
def scanned_names(monkeypatch):
    """The names of the files that are indexed or counted."""
    names = []

    def record_calls(function):
        return lambda file, *args, **kwargs: (
            names.append(file.name) or function(file, *args, **kwargs)
        )

    for name in "_scan_file", "read_batches":
        monkeypatch.setattr(_file_index, name, record_calls(getattr(_file_index, name)))
    return names


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_index_cache_rebuilds_only_stale_entries(tmp_path, scanned_names, suffix):
    paths = write_files(tmp_path, [5, 6, 7], suffix=suffix)

    def count_records():
        scanned_names.clear()
        return Dataset(tmp_path, ID_SPEC, index_cache=tmp_path).count_records()

    assert (count_records(), len(scanned_names)) == (18, 3)
    assert (count_records(), scanned_names) == (18, [])
    write_records(paths[1], make_records(range(9)))
    assert (count_records(), scanned_names) == (21, [str(paths[1])])
    assert (count_records(), scanned_names) == (21, [])


def test_index_cache_detects_rewrite_with_same_size_and_mtime(tmp_path):
    path = write_records(tmp_path / "a", [b"x", b"yyy"])
    replacement = write_records(tmp_path / "b", [b"xxx", b"y"]).read_bytes()
    status = path.stat()
    RecordSequence(path, index_cache=tmp_path / "cache")
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        path.write_bytes(replacement)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert list(RecordSequence(path, index_cache=tmp_path / "cache")) == [b"xxx", b"y"]


def test_index_cache_rebuilds_corrupt_entry(tmp_path):
    paths, cache = write_files(tmp_path, [4]), tmp_path / "cache"
    expected = list(RecordSequence(paths, index_cache=cache))
    [entry] = cache.iterdir()
    valid = entry.read_bytes()
    for offset in range(len(valid)):
        flip_bit(entry, offset)
        assert list(RecordSequence(paths, index_cache=cache)) == expected
        entry.write_bytes(valid[:offset])
        assert list(RecordSequence(paths, index_cache=cache)) == expected
        assert entry.read_bytes() == valid


def test_index_cache_omits_index_with_corrupt_header(tmp_path):
    [path], cache, errors = write_files(tmp_path, [9]), tmp_path / "cache", []
    corrupt_header(path, 3)
    for _ in range(2):
        Dataset(path, ID_SPEC, shuffle=True, index_cache=cache, on_damage=errors.append)
    assert len(errors) == 2
    with pytest.raises(DecodeError, match="record 3: "):
        RecordSequence(path, index_cache=cache)


def test_index_cache_respects_max_bytes(tmp_path):
    paths = write_files(tmp_path, [1], padding=100)
    RecordSequence(paths, index_cache=tmp_path)
    with pytest.raises(DecodeError, match="max_bytes=50"):
        RecordSequence(paths, index_cache=tmp_path, max_bytes=50)


def test_index_cache_is_shared_by_concurrent_ranks(tmp_path):
    paths, cache = write_files(tmp_path, [12] * 20), tmp_path / "new" / "cache"

    def read_shard(index):
        return read_flat_ids(
            Dataset(paths, ID_SPEC, shuffle=True, shard=(index, 4), index_cache=cache)
        )

    assert sorted(id_ for ids in run_in_threads(read_shard) for id_ in ids) == list(range(240))
    assert len(list(cache.iterdir())) == 20


def test_index_cache_warns_once_if_not_writable(tmp_path):
    paths = write_files(tmp_path, [2, 3])
    with pytest.warns(RuntimeWarning, match="cannot write to index_cache") as caught:
        assert Dataset(paths, ID_SPEC, threads=1, index_cache=paths[0] / "x").count_records() == 5
    assert len(caught) == 1
