"""RecordSequence: indexing, selection, and files that change."""

import gc
import io
import os
import pickle
import resource
import zipfile
from collections.abc import Sequence

import fsspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.assertions import assert_decode_error, assert_raises_exactly
from tests.io.http_server import serve
from tests.leaks import assert_no_leak
from tests.records.forks import call_in_fork
from tests.records.support import (
    COMPRESS,
    RECORDS,
    ShortIoFile,
    compress_snappy,
    encode_header,
    encode_records,
    flip_bits,
    make_random_bytes,
    parametrize_golden,
    read_until_error,
)
from tests.threads import run_in_threads
from tfcore import DecodeError, InvalidArgumentError
from tfcore.records import RecordSequence, _file_index

FRAMED_RECORDS = encode_records(RECORDS)
VARIED_RECORDS = [make_random_bytes(size) for size in [*range(400), 2**14, 2**17, 0, 2**14 - 1, 5]]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "file").write_bytes(encode_records(VARIED_RECORDS))
    return tmp_path / "file"


@parametrize_golden("record_files")
def test_record_sequence_reads_tensorflow_files(row):
    if row.compression:
        with pytest.raises(
            InvalidArgumentError, match=rf"is compressed \({row.compression}\), but"
        ):
            RecordSequence(io.BytesIO(row.data))
    else:
        assert list(RecordSequence(io.BytesIO(row.data))) == row.records


def test_getitem_matches_list_across_files(path):
    records = RecordSequence([io.BytesIO(), path, io.BytesIO(), io.BytesIO(FRAMED_RECORDS), path])
    expected = VARIED_RECORDS + RECORDS + VARIED_RECORDS
    assert isinstance(records, Sequence)
    assert (len(records), list(records)) == (len(expected), expected)
    assert list(reversed(records)) == expected[::-1]
    for key in 0, -1, -len(expected), np.int32(406), slice(400, 412), slice(None, -999, -7):
        assert records[key] == expected[key]
    assert (records.index(b"last"), b"absent" in records) == (408, False)
    for key in len(expected), -len(expected) - 1, 2**70:
        with pytest.raises(IndexError):
            records[key]
    with pytest.raises(TypeError):
        records[1.0]


def test_record_sequence_accepts_seekable_sources(path):
    with fsspec.open(f"memory://{path}", "wb") as file:
        file.write(path.read_bytes())
    with zipfile.ZipFile(path.parent / "a.zip", "w") as archive:
        archive.writestr("file", b"skip" + path.read_bytes())
    with path.open("rb") as file, zipfile.ZipFile(path.parent / "a.zip").open("file") as member:
        member.read(4)
        for source in f"memory://{path}", file, member:
            assert RecordSequence(source)[::-9] == VARIED_RECORDS[::-9]


def test_record_sequence_rejects_streams_and_compressed_files():
    with assert_raises_exactly(
        "<ShortIoFile> is a stream, but random access needs uncompressed, seekable files; use "
        "read_records or Dataset, or write an uncompressed copy"
    ):
        RecordSequence(ShortIoFile(9, FRAMED_RECORDS))
    for data in COMPRESS["gzip"](FRAMED_RECORDS), compress_snappy(FRAMED_RECORDS):
        with pytest.raises(InvalidArgumentError, match="needs uncompressed"):
            RecordSequence(io.BytesIO(data))


@pytest.mark.parametrize(
    "data",
    [
        *(FRAMED_RECORDS[:size] for size in (5, 26, 34, 55)),
        flip_bits(FRAMED_RECORDS, 21),
        FRAMED_RECORDS + encode_header(2**64 - 1),
        b"<html>" * 20,
    ],
    ids=len,
)
def test_index_errors_equal_those_of_read_records(data):
    expected = read_until_error(data)[1]
    with assert_raises_exactly(str(expected), type(expected)):
        RecordSequence(io.BytesIO(data))


def test_getitem_raises_only_for_corrupt_record(path):
    path.write_bytes(flip_bits(FRAMED_RECORDS, 50))
    records = RecordSequence(path)
    with assert_decode_error(f"{path}: record 2: the data does not match its checksum", 37):
        records[2]
    assert records[::3] == RECORDS[::3]


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("is_renamed", [False, True])
@pytest.mark.parametrize("new_records", [[b"a", b"X", b"c"], [b"other"], [b"x", b"y", b"z", b"w"]])
def test_getitem_never_returns_records_of_replaced_file(path, is_open, is_renamed, new_records):
    path.write_bytes(encode_records([b"a", b"b", b"c"]))
    os.utime(path, (0, 0))
    records = RecordSequence(path)
    if is_open:
        assert records[0] == b"a"
    target = path.with_name("new") if is_renamed else path
    target.write_bytes(encode_records(new_records))
    target.replace(path)
    for read in lambda: [records[1]], lambda: records.__getitems__([1]):
        if is_open and is_renamed:
            assert read() == [b"b"]
        else:
            with pytest.raises(OSError, match="was replaced"):
                read()


def test_getitem_accepts_touched_or_appended_file(path):
    records = RecordSequence(path)
    os.utime(path, (0, 0))
    assert records[-1] == VARIED_RECORDS[-1]
    with path.open("ab") as file:
        file.write(FRAMED_RECORDS)
    assert list(records) == VARIED_RECORDS


def test_getitems_reads_remote_records_and_detects_replacement(path):
    with serve(path.parent) as server:
        records, unopened = (RecordSequence(f"{server.url}/file") for _ in range(2))
        server.requests.clear()
        indices = [400, 3, 4, 5, 3, 0]
        assert records.__getitems__(indices) == [VARIED_RECORDS[i] for i in indices]
        assert server.requested_bytes < 2**14 + 1000
        path.write_bytes(encode_records([*VARIED_RECORDS[::-1], b""]))
        for sequence in records, unopened:
            with pytest.raises(OSError, match="was replaced"):
                sequence[7]


def test_remote_index_equals_local_index_for_any_block_size(path, monkeypatch):
    monkeypatch.setattr(_file_index, "_BLOCK_BYTES", 1000)
    assert list(RecordSequence(io.BytesIO(path.read_bytes()))) == VARIED_RECORDS


INDICES = st.lists(st.integers(-(10**6), 10**6))


@given(st.lists(st.slices(500) | INDICES, max_size=3))
def test_select_composes_like_list_indexing(keys):
    records = RecordSequence(
        [io.BytesIO(encode_records(VARIED_RECORDS[i : i + 100])) for i in (0, 100)]
    )
    expected = VARIED_RECORDS[:200]
    for key in keys:
        if isinstance(key, slice):
            records, expected = records.select(key), expected[key]
        elif length := len(expected):
            indices = [index % (2 * length) - length for index in key]
            assert records.__getitems__(np.array(indices)) == [expected[i] for i in indices]
            records, expected = records.select(indices), [expected[i] for i in indices]
    assert list(records) == [records[i] for i in range(len(records))] == expected


@pytest.mark.parametrize("method", ["select", "__getitems__"])
def test_select_and_getitems_reject_invalid_indices(path, method):
    function = getattr(RecordSequence(path), method)
    for indices in [405], [0, -406], [2**70], np.array([2**64 - 1], np.uint64):
        with pytest.raises(IndexError, match="out of range for 405 records"):
            function(indices)
    for indices in [1.0], [True], [[1]], ["1"], [None], 3:
        with pytest.raises(TypeError):
            function(indices)


def test_select_copies_indices_and_has_distinct_repr(path):
    records, indices = RecordSequence(path), np.array([5, 1])
    selected = records.select(indices)
    indices[0] = 0
    restored = pickle.loads(pickle.dumps(selected))
    assert (list(restored), repr(restored)) == ([records[5], records[1]], repr(selected))
    assert len({repr(x) for x in (records, selected, records.select([1, 5]))}) == 3


def test_getitems_applies_getitem_of_subclass(path):
    class RecordLengths(RecordSequence):
        def __getitem__(self, index):
            return len(super().__getitem__(index))

    assert RecordLengths(path).__getitems__([7, 3]) == [7, 3]


def test_record_sequence_pickles_with_its_index(path, monkeypatch):
    records = RecordSequence(path)
    records.label = records[3]
    monkeypatch.delattr(_file_index, "_scan_file")
    restored = pickle.loads(pickle.dumps(records))
    assert (restored[:], restored.label) == (VARIED_RECORDS, VARIED_RECORDS[3])
    assert repr(restored) == repr(records)
    monkeypatch.undo()
    with pytest.raises(TypeError, match="the open file <BytesIO> cannot be pickled"):
        pickle.dumps(RecordSequence(io.BytesIO(FRAMED_RECORDS)))


def test_threads_and_forks_share_bounded_open_files(tmp_path):
    expected = [b"%d" % number for number in range(300)]
    for record in expected:
        (tmp_path / record.decode().zfill(3)).write_bytes(encode_records([record]))
    gc.collect()
    before = len(os.listdir("/dev/fd"))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        records = RecordSequence(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert run_in_threads(lambda _: records[:]) == [expected] * 4
    assert call_in_fork(lambda: records[::-1]) == expected[::-1]
    assert 1 < len(os.listdir("/dev/fd")) - before <= 256 // 8
    records = None
    assert len(os.listdir("/dev/fd")) == before


def test_record_sequence_in_reference_cycle_closes_its_files(path):
    gc.collect()
    open_count = len(os.listdir("/dev/fd"))
    records = RecordSequence(path)
    records.cycle = records
    assert records[1] == VARIED_RECORDS[1]
    del records
    gc.collect()
    assert len(os.listdir("/dev/fd")) == open_count


def test_record_sequence_does_not_leak():
    assert_no_leak(lambda: RecordSequence(io.BytesIO(FRAMED_RECORDS))[:], watch=[FRAMED_RECORDS])
    assert_no_leak(lambda: RecordSequence(io.BytesIO(FRAMED_RECORDS[:-1])), raises=DecodeError)
    assert_no_leak(
        lambda: RecordSequence(io.BytesIO(flip_bits(FRAMED_RECORDS, 50)))[2], raises=DecodeError
    )
