"""Directories on every kind of storage, which tests fill without going through tfcore."""

from typing import NamedTuple

import fsspec
import pytest

from tests.io.http_server import serve
from tests.records.support import encode_records


class Root(NamedTuple):
    url: str
    put: object  # (relative name, bytes) -> None

    def put_records(self, *names):
        """Create files that each hold one record: the file's name."""
        for name in names:
            self.put(name, encode_records([name.encode()]))


def put_local_file(path, data):
    """Create or atomically replace a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    (staging_path := path.with_name(".staging")).write_bytes(data)
    staging_path.replace(path)


@pytest.fixture
def server(tmp_path):
    """A web server for `tmp_path`."""
    with serve(tmp_path) as running_server:
        yield running_server


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr("tfcore._io.requests.INITIAL_BACKOFF_SECONDS", 0)


def make_root(kind, request, tmp_path):
    if kind in ("s3", "gcs"):
        store = request.getfixturevalue(kind)
        return Root(f"{store.url}/root", lambda name, data: store.put(f"root/{name}", data))
    if kind == "memory":
        url, filesystem = f"memory://{tmp_path}", fsspec.filesystem("memory")
        return Root(url, lambda name, data: filesystem.pipe_file(f"{url}/{name}", data))
    base = request.getfixturevalue("server").url if kind == "http" else tmp_path
    return Root(f"{base}/root", lambda name, data: put_local_file(tmp_path / "root" / name, data))


@pytest.fixture(params=["local", "memory", "http", "s3", "gcs"])
def root(request, tmp_path):
    return make_root(request.param, request, tmp_path)


@pytest.fixture(params=["memory", "http", "s3", "gcs"])
def remote_root(request, tmp_path):
    return make_root(request.param, request, tmp_path)


@pytest.fixture(params=["local", "memory"])
def fast_root(request, tmp_path):
    """For rules that depend only on a listing's names."""
    return make_root(request.param, request, tmp_path)
