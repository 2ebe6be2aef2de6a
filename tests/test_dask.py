"""The codecs inside a real Dask cluster of local processes."""

import os

import numpy as np
import pytest
from distributed import Client

import tfcore


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": None}
    with Client(n_workers=2, threads_per_worker=1, processes=True, **options) as client:
        yield client


def test_workers_are_separate_processes(client):
    assert len(set(client.run(os.getpid).values()) - {os.getpid()}) == 2


def test_tensors_round_trip_through_workers(client):
    tensors = [tfcore.Tensor(np.arange(100_000.0) + shift) for shift in range(4)]
    tensors.append(tfcore.Tensor([[b"a\0", b""]]))
    tensors.append(tfcore.Tensor(tfcore.ResourceHandle(name="v")))
    tensors.append(tfcore.Tensor(tfcore.Variant("List", b"m", tensors)))
    serialized = client.map(tfcore.serialize_tensor, client.scatter(tensors))
    assert client.gather(serialized) == list(map(tfcore.serialize_tensor, tensors))
    assert client.gather(client.map(tfcore.parse_tensor, serialized)) == tensors


def test_string_list_round_trips_through_workers(client):
    items = [b"%d\0" % number for number in range(10_000)]
    data = client.submit(tfcore.encode_string_list, tfcore.StringList(items))
    strings = client.submit(tfcore.decode_string_list, data, len(items)).result()
    assert type(strings) is tfcore.StringList
    assert strings == items


def test_decode_error_from_worker_keeps_offset(client):
    with pytest.raises(tfcore.DecodeError, match="string 0 needs 5 bytes") as caught:
        client.submit(tfcore.decode_string_list, b"\x05ab", 1).result()
    assert caught.value.offset == 1
