"""Remote reads are concurrent, download only what they need, and prefetch within a budget."""

import tarfile
import threading
import zipfile

import fsspec
import numpy as np
import pytest
from fsspec.spec import AbstractBufferedFile

from tests.records.support import encode_records, make_random_bytes
from tfcore._io import locate, prefetch_files, read_ranges, resolve_source
from tfcore.checkpoint import load_checkpoint, save_checkpoint
from tfcore.records import (
    Dataset,
    FixedLenFeature,
    RecordSequence,
    read_records,
    serialize_example,
)
from tfcore.records._reader import read_batches

MIB = 1 << 20


class ConcurrencyProbe:
    """An `inject` hook that delays the selected requests until `count` are in flight at once."""

    def __init__(self, count, is_selected):
        self._barrier, self._is_selected = threading.Barrier(count, self._release), is_selected
        self.is_reached = False

    def __call__(self, request):
        if not self.is_reached and not self._barrier.broken and self._is_selected(request):
            try:
                self._barrier.wait(timeout=20)
            except threading.BrokenBarrierError:
                return
            self._barrier.abort()  # Release any request that arrived just too late.

    def _release(self):
        self.is_reached = True


def get_range_start(request):
    return int(request.headers.get("Range", "bytes=0-")[6:].partition("-")[0])


def is_metadata_request(request):
    return request.headers.get("Range", "bytes=0-0") == "bytes=0-0"


def write_shards(directory, shard_count, records):
    data = encode_records(records)
    for index in range(shard_count):
        (directory / f"x-{index:05}-of-{shard_count:05}").write_bytes(data)
    return shard_count * len(data)


def test_one_large_file_is_read_by_concurrent_requests(server, tmp_path):
    size = write_shards(tmp_path, 1, records := [make_random_bytes(100_000)] * 160)
    server.inject = probe = ConcurrencyProbe(16, lambda request: get_range_start(request) > MIB)
    assert list(read_records(f"{server.url}/x@1")) == records
    assert probe.is_reached
    assert size <= server.requested_bytes < size + 9


@pytest.mark.parametrize("stage", ["resolve", "open", "read"])
def test_many_files_are_read_by_concurrent_requests(server, tmp_path, stage):
    write_shards(tmp_path, 40, [b"a" * 20_000])
    is_selected = {
        "resolve": lambda request: "-of-" in request.path,
        "open": lambda request: is_metadata_request(request) and request.index > 40,
        "read": lambda request: not is_metadata_request(request) and request.path > "x-00020",
    }[stage]
    server.inject = probe = ConcurrencyProbe(16, is_selected)
    assert list(read_records(f"{server.url}/x@40")) == [b"a" * 20_000] * 40
    assert probe.is_reached


def test_s3_url_is_not_limited_to_ten_connections(s3):
    for index in range(20):
        s3.put(f"x-{index:05}-of-00020", b"")
    s3.inject = probe = ConcurrencyProbe(16, lambda request: "-of-" in request.path)
    assert list(read_records(f"{s3.url}/x@20")) == []
    assert probe.is_reached


def test_checkpoint_is_read_by_concurrent_requests(server, tmp_path):
    tensors = {f"w{index}": np.full(MIB // 4, index) for index in range(24)}  # 48 MiB
    save_checkpoint(tmp_path / "ckpt", tensors, fsync=False)
    checkpoint = load_checkpoint(f"{server.url}/ckpt")
    server.inject = probe = ConcurrencyProbe(16, lambda request: get_range_start(request) > 0)
    np.testing.assert_equal(checkpoint.to_numpy(tensors), tensors)
    assert probe.is_reached
    assert server.requested_bytes < 49 * MIB


def test_first_record_downloads_one_small_range(server, tmp_path):
    write_shards(tmp_path, 2, [make_random_bytes(1000)] * 2000)
    assert next(read_records(f"{server.url}/x@2")) == make_random_bytes(1000)
    assert server.requested_bytes < MIB / 2


@pytest.mark.parametrize("shard_count", [1, 24])
@pytest.mark.parametrize("cycle_length", [1, 4])
def test_prefetch_is_bounded_in_bytes(server, tmp_path, monkeypatch, shard_count, cycle_length):
    monkeypatch.setattr("tfcore._io.prefetch.PREFETCH_BYTES", budget := 2 * MIB)
    size = write_shards(tmp_path, shard_count, [make_random_bytes(50_000)] * (240 // shard_count))
    consumed_size = max_prefetched_size = 0
    with prefetch_files(resolve_source(f"{server.url}/x@{shard_count}"), cycle_length) as files:
        pending_files = (file.open() for file in files)
        active = [file for _, file in zip(range(cycle_length), pending_files, strict=False)]
        while active:
            if data := active[0].read(30_000):
                active.append(active.pop(0))
            else:
                active.pop(0).close()
                active += filter(None, [next(pending_files, None)])
            consumed_size += len(data)
            max_prefetched_size = max(max_prefetched_size, server.requested_bytes - consumed_size)
    assert consumed_size == size
    assert max_prefetched_size <= budget + 100


def test_prefetch_starts_at_offset_and_allows_seek(server, tmp_path):
    write_shards(tmp_path, 1, records := [make_random_bytes(size) for size in range(1500)])
    file, offset = locate(f"{server.url}/x-00000-of-00001"), len(encode_records(records[:1400]))
    batches = read_batches(file, offset=offset, record_index=1400)
    assert [record for batch in batches for record in batch] == records[1400:]
    assert batches.record_index == 1500
    assert server.requested_bytes == len(encode_records(records[1400:])) + 1
    with prefetch_files([file], offsets=[offset]) as [proxy]:
        for _ in range(2):
            assert [record for batch in read_batches(proxy) for record in batch] == records


def test_first_shuffled_batch_downloads_a_bounded_amount(server, tmp_path):
    record = serialize_example({"x": bytes(100_000)})
    (tmp_path / "shard").write_bytes(encode_records([record] * 100))
    for index in range(64):
        (tmp_path / f"x-{index:05}-of-00064").symlink_to("shard")
    spec = {"x": FixedLenFeature([], "string")}
    batch = next(iter(Dataset(f"{server.url}/x@64", spec, batch_size=8, shuffle=100)))
    assert len(batch["x"]) == 8
    assert server.requested_bytes < 128_000_000 + 1.1 * 200 * len(record)


def test_read_ranges_coalesces_only_nearby_ranges(server, tmp_path):
    (tmp_path / "file").write_bytes(data := make_random_bytes(10_000))
    file = locate(f"{server.url}/file").open()
    server.requests.clear()
    ranges = [(1010, 1000), (5000, 100), (0, 1000), (500, 10)]
    assert read_ranges([(file, *each) for each in ranges]) == [data[a : a + b] for a, b in ranges]
    actual = sorted(request.headers["Range"] for request in server.requests)
    assert actual == ["bytes=0-2009", "bytes=5000-5099"]


class ReadAheadFile(AbstractBufferedFile):
    def _fetch_range(self, start, end):
        with open(self.path, "rb") as file:
            file.seek(start)
            self.fs.fetched_sizes.append(len(data := file.read(end - start)))
        return data


class ReadAheadFileSystem(fsspec.AbstractFileSystem):
    """Local files with the inherited `cat_file`, which reads 5 MiB ahead, as on HfFileSystem."""

    protocol, cachable = "readahead", False

    def __init__(self):
        super().__init__()
        self.fetched_sizes = []

    def info(self, path, **options):
        return fsspec.filesystem("file").info(path)

    def ls(self, path, detail=True, **options):
        return fsspec.filesystem("file").ls(path, detail)

    def _open(self, path, mode="rb", **options):
        return ReadAheadFile(self, path, mode, **options)


def test_random_access_does_not_read_ahead(tmp_path):
    write_shards(tmp_path, 1, [make_random_bytes(1000)] * 6000)
    filesystem = ReadAheadFileSystem()
    records = RecordSequence(fsspec.core.OpenFile(filesystem, f"{tmp_path}/x-00000-of-00001"))
    filesystem.fetched_sizes.clear()
    assert records[7] == make_random_bytes(1000)
    assert sum(filesystem.fetched_sizes) <= 1016


def test_checkpoint_items_download_each_byte_once(tmp_path):
    tensors = {f"w{index:03}": np.full(10_000, index) for index in range(100)}
    save_checkpoint(tmp_path / "ckpt", tensors, fsync=False)
    filesystem = ReadAheadFileSystem()
    checkpoint = load_checkpoint(fsspec.core.OpenFile(filesystem, f"{tmp_path}/ckpt"))
    np.testing.assert_equal({k: v for k, v in checkpoint.items() if k in tensors}, tensors)
    assert sum(filesystem.fetched_sizes) < 1.1 * 8_000_000


@pytest.mark.parametrize("protocol", ["zip", "tar"])
def test_archive_members_are_read_from_several_threads(tmp_path, protocol):
    (tmp_path / "data").mkdir()
    records = [serialize_example({"x": [index] * 100}) for index in range(3000)]
    write_shards(tmp_path / "data", 4, records)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as zip_file:
        for path in (tmp_path / "data").iterdir():
            zip_file.write(path, f"data/{path.name}")
    with tarfile.open(tmp_path / "a.tar", "w") as tar_file:
        tar_file.add(tmp_path / "data", "data")
    url = f"{protocol}://data/x@4::{tmp_path}/a.{protocol}"
    batches = Dataset(url, {"x": FixedLenFeature([100], "int64")}, threads=4)
    assert np.concatenate([batch["x"][:, 0] for batch in batches]).tolist() == [*range(3000)] * 4
    assert RecordSequence(url)[::-999] == (records * 4)[::-999]


def test_cache_wrapper_downloads_once(server, tmp_path):
    write_shards(tmp_path, 1, records := [make_random_bytes(1000)] * 2000)
    options = {"simplecache": {"cache_storage": str(tmp_path / "cache")}}
    file = fsspec.open(f"simplecache::{server.url}/x-00000-of-00001", **options)
    assert list(read_records(file)) == records
    server.requests.clear()
    assert list(read_records(file)) == RecordSequence(file)[:] == records
    assert server.requested_bytes == 0
