"""Record files and a checkpoint on a loopback web server with the latency of an object store.

The server runs in another process, on the same cores. The baseline only downloads the bytes, with
16 concurrent range requests, and already knows each file's size. tfcore's time includes resolving
the source, verifying checksums and parsing.
"""

import asyncio
import io
import shutil
import time
import zlib
from typing import NamedTuple

import fsspec.asyn
import numpy as np
import pytest

from bench.harness import OTHER, Baseline
from bench.targets import Target
from tests.io.http_server import fetch_statistics, serve_in_subprocess
from tfcore import StringList
from tfcore.checkpoint import load_checkpoint, save_checkpoint
from tfcore.records import (
    Dataset,
    FixedLenFeature,
    RecordSequence,
    RecordWriter,
    serialize_examples,
)

LATENCY_SECONDS, BYTES_PER_SECOND, BASELINE_CONCURRENCY = 0.03, 20e6, 16
RECORD_COUNT, PAYLOAD_BYTES, SHARD_COUNT = 25_600, 10_000, 256
MAX_PREFETCH_BYTES = 128e6
SPEC = {"id": FixedLenFeature([], "int64"), "payload": FixedLenFeature([], "string")}

THROUGHPUT = Target(
    "Remote files and checkpoints",
    "16 concurrent range requests",
    lambda row: row.get_speedup(OTHER),
    each=0.75,
    goal=1.1,
)
FIRST_BATCH = Target(
    "First batch of train@256, remote",
    "the latency",
    lambda row: row.seconds / LATENCY_SECONDS,
    each=35,
    goal=5,
    cost=True,
)
DOWNLOADED = Target("Remote bytes downloaded", "the bytes needed", each=1.1, cost=True)
PREFETCHED = Target(
    "Remote bytes prefetched", "", each=MAX_PREFETCH_BYTES / 1e6, cost=True, unit=" MB"
)


class RemoteWorkload(NamedTuple):
    url: str
    directory: object
    records: object
    tensors: dict


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    directory, generator = tmp_path_factory.mktemp("remote"), np.random.default_rng(0)
    payloads = StringList(generator.bytes(PAYLOAD_BYTES) for _ in range(RECORD_COUNT))
    records = serialize_examples({"id": np.arange(RECORD_COUNT), "payload": payloads})
    with RecordWriter(directory / "single", fsync=False) as writer:
        writer.write_all(records)
    shard_size = RECORD_COUNT // SHARD_COUNT
    for index in range(SHARD_COUNT):
        path = directory / f"train-{index:05}-of-{SHARD_COUNT:05}"
        with RecordWriter(path, fsync=False) as writer:
            writer.write_all(records[index * shard_size : (index + 1) * shard_size])
    sizes = [16_000_000, *[1_000_000, 2_000_000, 1000, 1000] * 16]  # 256 MB of float32
    tensors = {f"w{i:02}": generator.random(size, np.float32) for i, size in enumerate(sizes)}
    save_checkpoint(directory / "model", tensors, object_graph=False, fsync=False)
    with serve_in_subprocess(directory, LATENCY_SECONDS, BYTES_PER_SECOND) as url:
        yield RemoteWorkload(url, directory, records, tensors)
    shutil.rmtree(directory)


def make_download_baseline(store, paths, view):
    """Download the files in the fewest ranges that keep 16 connections equally busy."""
    filesystem, sizes = fsspec.filesystem("http"), [path.stat().st_size for path in paths]
    range_size = -(-sum(sizes) // BASELINE_CONCURRENCY)

    async def download_ranges():
        semaphore = asyncio.Semaphore(BASELINE_CONCURRENCY)

        async def download_range(url, start, end):
            async with semaphore:
                return await filesystem._cat_file(url, start, end)

        return await asyncio.gather(
            *(
                download_range(f"{store.url}/{path.name}", start, min(start + range_size, size))
                for path, size in zip(paths, sizes, strict=True)
                for start in range(0, size, range_size)
            )
        )

    def download():
        return fsspec.asyn.sync(filesystem.loop, download_ranges)

    return Baseline(OTHER, "16 range requests", download, lambda parts: view(b"".join(parts)))


def measure_downloaded_bytes(store, call):
    """Return the bytes that `call` requests, including those still in flight when it returns."""
    before = fetch_statistics(store.url)[1]
    call()
    time.sleep(10 * LATENCY_SECONDS)
    return fetch_statistics(store.url)[1] - before


def compute_row_checksums(batches):
    return sorted(
        (int(row_id), zlib.crc32(payload))
        for batch in batches
        for row_id, payload in zip(batch["id"], batch["payload"], strict=True)
    )


@pytest.mark.parametrize(
    ("source", "shuffle"),
    [("single", 0), ("train@256", 0), ("train@256", 2000)],
    ids=["one file", "256 files", "256 files, shuffled"],
)
def test_dataset(bench, store, source, shuffle):
    paths = sorted(store.directory.glob(source.replace("@256", "-*")))
    size = sum(path.stat().st_size for path in paths)

    def iter_batches():
        return iter(Dataset(f"{store.url}/{source}", SPEC, batch_size=256, shuffle=shuffle))

    def parse_download(data):
        return compute_row_checksums(Dataset(io.BytesIO(data), SPEC))

    row = bench(
        "Dataset, remote",
        iter_batches,
        compute_row_checksums(Dataset(paths, SPEC)),
        view=compute_row_checksums,
        baselines=[make_download_baseline(store, paths, parse_download)],
        stream=True,
        size=size,
        memcpy=False,
        targets=[THROUGHPUT],
    )
    downloaded = measure_downloaded_bytes(store, lambda: sum(1 for _ in iter_batches()))
    row.scores[DOWNLOADED] = downloaded / size


@pytest.mark.parametrize("method", ["to_numpy", "items"])
def test_checkpoint(bench, store, method):
    path = store.directory / "model.data-00000-of-00001"

    def read_tensors():
        with load_checkpoint(f"{store.url}/model") as checkpoint:
            return dict(getattr(checkpoint, method)())

    def compute_checksum(tensors):
        return zlib.crc32(b"".join(np.asarray(tensor).tobytes() for tensor in tensors.values()))

    row = bench(
        "Checkpoint, remote",
        read_tensors,
        compute_checksum(store.tensors),
        view=compute_checksum,
        baselines=[make_download_baseline(store, [path], zlib.crc32)],
        size=path.stat().st_size,
        memcpy=False,
        targets=[THROUGHPUT],
    )
    row.scores[DOWNLOADED] = measure_downloaded_bytes(store, read_tensors) / path.stat().st_size


@pytest.mark.parametrize("shuffle", [0, 2000], ids=["in order", "shuffled"])
def test_first_batch(bench, store, shuffle):
    def read_first_batch(root=store.url):
        return next(iter(Dataset(f"{root}/train@256", SPEC, batch_size=64, shuffle=shuffle)))

    row = bench(
        "First batch, remote",
        read_first_batch,
        read_first_batch(store.directory),
        targets=[FIRST_BATCH],
    )
    needed = max(shuffle, 64) * len(store.records[0])
    row.scores[PREFETCHED] = (measure_downloaded_bytes(store, read_first_batch) - needed) / 1e6


def test_random_access(bench, store):
    records = RecordSequence([f"{store.url}/train-{index:05}-of-00256" for index in range(16)])
    indices = np.random.default_rng(0).permutation(len(records))[:64].tolist()
    expected = [store.records[index] for index in indices]
    row = bench(
        "RecordSequence, remote",
        lambda: records.__getitems__(indices),
        expected,
        workload="64 random records",
    )
    downloaded = measure_downloaded_bytes(store, lambda: records.__getitems__(indices))
    row.scores[DOWNLOADED] = downloaded / sum(map(len, expected))
