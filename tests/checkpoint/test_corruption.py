"""Corrupt input raises an error that names the file and tensor; other tensors stay readable."""

import os
import re
import shutil
import struct

import numpy as np
import pytest

from tests.checkpoint.cases import DATA_SUFFIX, GOLDEN_DIRECTORY, GRAPH_KEY
from tests.checkpoint.support import (
    BundleBuilder,
    compress_snappy,
    compute_masked_crc,
    encode_block,
    encode_bytes_field,
    encode_entry,
    encode_header,
    encode_raw_sstable,
    encode_shape_field,
    encode_slice_key,
    encode_sstable,
    encode_v1_file,
    encode_varint,
    encode_varint_field,
    write_bundle_files,
)
from tests.leaks import assert_no_leak, measure_peak_memory
from tfcore import DataType, DecodeError, NotFoundError, TruncatedError
from tfcore.checkpoint import list_variables, load_checkpoint, save_checkpoint

HEADER = (b"", encode_header())
SCALAR = encode_entry("int32", [], 4)
SHARED_PREFIX_ENTRIES = b"".join(encode_varint(9000 + n) + b"\x01\x00a" for n in range(2000))


def encode_single_block(data, compression=0):
    return encode_raw_sstable([(b"z", data, compression)])


def encode_header_only(*arguments):
    return encode_sstable({b"": encode_header(*arguments)})


MALFORMED_INDEXES = {
    "expected an SSTable footer": encode_sstable(dict([HEADER]))[:-1],
    "expected a BundleHeaderProto": encode_raw_sstable([]),
    "num_shards must be at least 1, got 0": encode_header_only(0),
    "endianness must be 0 (little) or 1 (big), got 2": encode_header_only(1, 2),
    "min_consumer must be at most 1, got 2": encode_header_only(1, 0, encode_varint_field(2, 2)),
    "bad_consumers includes this reader's version, 1": encode_header_only(
        1, 0, encode_bytes_field(3, b"\x05\x01")
    ),
    "BundleHeaderProto: a varint is truncated": encode_sstable({b"": b"\x08"}),
    "must be 0 (none) or 1 (Snappy), got 2": encode_single_block(encode_block([HEADER]), 2),
    "uncompressed size 4000000000 exceeds": encode_single_block(
        encode_varint(4 * 10**9) + b"\0a", 1
    ),
    "the Snappy data is malformed": encode_single_block(
        compress_snappy(encode_block([HEADER]))[:-1], 1
    ),
    "9 restart points do not fit in 4 bytes": encode_single_block(struct.pack("<II", 0, 9)),
    "a truncated value needs 9 bytes, 1 remain": encode_single_block(
        b"\0\x01\x09ab" + encode_block([])
    ),
    "prefix of 3 bytes exceeds the previous key's 0 bytes": encode_single_block(
        b"\x03\0\0" + encode_block([])
    ),
    "block 0 of 1: the keys are not in strictly ascending order": encode_single_block(
        encode_block([HEADER, *[(b"a", SCALAR)] * 2])
    ),
    "block 1 of 2: the keys are not in strictly ascending order": encode_raw_sstable(
        [
            (b"b", encode_block([HEADER, (b"b", SCALAR)]), 0),
            (b"c", encode_block([(b"a", SCALAR)]), 0),
        ]
    ),
    "maximum of 64 times the block size": encode_single_block(
        encode_block([HEADER, (b"a" * 9000, b"")])[:-8] + SHARED_PREFIX_ENTRIES + encode_block([])
    ),
    "ends at offset 1099511627781, beyond the footer at 0": (
        (b"\0" + encode_varint(2**40)).ljust(40, b"\0") + encode_raw_sstable([])[-8:]
    ),
}


@pytest.mark.parametrize("message", MALFORMED_INDEXES)
def test_load_checkpoint_rejects_malformed_index(tmp_path, message):
    with pytest.raises(DecodeError, match=rf"model\.index.*{re.escape(message)}"):
        load_checkpoint(write_bundle_files(tmp_path, MALFORMED_INDEXES[message]))


def test_list_variables_detects_corruption_at_every_offset(tmp_path):
    builder = BundleBuilder().add(b"a", 1).add(b"b", 2).add(b"c", 3)
    index = encode_sstable(builder.values, entries_per_block=2, is_compressed=lambda number: number)
    padding = range(len(index) - 44, len(index) - 8)
    for offset in range(len(index)):
        flipped = index[:offset] + bytes([index[offset] ^ 1 << offset % 8]) + index[offset + 1 :]
        for corrupt_index in [index[:offset]] + [flipped] * (offset not in padding):
            with pytest.raises(DecodeError, match=r"model\.index"):
                list_variables(write_bundle_files(tmp_path, corrupt_index))


def assert_only_invalid_tensor_fails(builder, directory, message, **options):
    builder.add(b"good", np.int32([7]))
    ckpt = load_checkpoint(builder.save(directory), **options)
    assert {"bad", "good"} <= set(ckpt)
    for read in ckpt.get_tensor, ckpt.__getitem__, lambda _: ckpt.to_numpy():

        def assert_rejected(read=read):
            with pytest.raises(DecodeError, match=rf"model\..*'bad'.*{re.escape(message)}"):
                read("bad")

        assert measure_peak_memory(assert_rejected) < 1 << 20
    assert ckpt.to_numpy(["good"])["good"].tolist() == [7]


MALFORMED_ENTRIES = {
    "BundleEntryProto: a varint is truncated": b"\x08",
    "dtype 0 is not valid": b"",
    "dtype 20 is not valid": encode_entry(DataType.RESOURCE, [], 4),
    "dtype 77 is not valid": encode_entry(77, [], 4),
    "unknown rank": encode_varint_field(1, 1) + encode_bytes_field(2, encode_varint_field(3, 1)),
    "negative size -1": encode_entry("int32", [-1], 4),
    "overflows int64": encode_entry("int32", [2**40, 2**40], 4),
    "shard_id must be in [0, 1), got 1": encode_entry("int32", [], 4, shard=1),
    "got offset=-4, size=4": encode_entry("int32", [], 4, offset=-4),
    "expected 8 bytes for DT_INT32 of shape [2], got size=4": encode_entry("int32", [2], 4),
    "DT_INT32 of shape [4611686018427387904], got size=0": encode_entry("int32", [2**62]),
    "expected at least 1000000000 bytes for DT_STRING": encode_entry("string", [10**9], 4),
    "1099511627776 bytes of data, but the file ends at 4": encode_entry("int8", [2**40], 2**40),
    "2199023255552 bytes of data, but the file ends at 4": encode_entry("string", [2**40], 2**41),
    "expected 4 bytes of data, but the file ends at 4": encode_entry(
        "int32", [], 4, offset=2**63 - 1
    ),
    "too large for NumPy": encode_entry("int32", [0, 2**62, 2**62]),
    "rank 65 exceeds NumPy's maximum": encode_entry("int32", [1] * 65, 4),
    "checksum mismatch in the data": encode_entry("int32", [], 4, 123),
}


@pytest.mark.parametrize("message", MALFORMED_ENTRIES)
def test_read_rejects_malformed_entry(tmp_path, message):
    builder = BundleBuilder()
    builder.values[b"bad"] = MALFORMED_ENTRIES[message]
    assert_only_invalid_tensor_fails(builder, tmp_path, message)


def make_string_case(lengths, payload):
    fixed32_lengths = struct.pack(f"<{len(lengths)}I", *lengths)
    data = struct.pack("<I", compute_masked_crc(fixed32_lengths)) + payload
    return (
        "string",
        len(lengths),
        b"".join(map(encode_varint, lengths)) + data,
        compute_masked_crc(fixed32_lengths + data),
    )


def make_variant_case(message, trailing=b""):
    covered = struct.pack("<Q", len(message)) + message
    crc = struct.pack("<I", compute_masked_crc(covered))
    return (
        "variant",
        1,
        encode_varint(len(message)) + message + crc + trailing,
        compute_masked_crc(covered + crc),
    )


MALFORMED_ELEMENTS = {
    "expected 3 bytes of string data, got 2": make_string_case([1, 2], b"ab"),
    "expected 1 bytes of string data, got 2": make_string_case([1], b"ab"),
    "string 1 ends beyond the tensor's 11 bytes": make_string_case([1, 2**32 - 1], b"a"),
    "checksum mismatch in the string lengths": ("string", 1, bytes(5), 0),
    "variant 0: checksum mismatch in the message": ("variant", 1, bytes(5), 0),
    "variant 0: a truncated value needs 9 bytes": make_variant_case(b"\x0a\x09"),
    "1 trailing bytes after 1 variants": make_variant_case(b"", b"\0"),
    "over max_bytes": make_variant_case(
        encode_bytes_field(3, encode_varint_field(1, 1) + encode_shape_field([2**30]))
    ),
}


@pytest.mark.parametrize("message", MALFORMED_ELEMENTS)
def test_read_rejects_malformed_strings_and_variants(tmp_path, message):
    builder = BundleBuilder()
    dtype, count, builder.data, crc = MALFORMED_ELEMENTS[message]
    builder.values[b"bad"] = encode_entry(dtype, [count], len(builder.data), crc)
    assert_only_invalid_tensor_fails(builder, tmp_path, message)


MATRIX = np.arange(12, dtype=np.int32).reshape(4, 3)
TOP, BOTTOM = [(0, 2), None], [(2, 2), None]
INVALID_TILINGS = {
    "leave a gap: expected 12 elements for shape [4, 3], got 9": [TOP, [(3, 1), None]],
    "overlap: expected 12 elements for shape [4, 3], got 15": [TOP, [(1, 3), None]],
    "slice [1:3, 0:3] overlaps another": [TOP, [(1, 2), None]],
    "slice [0:2, 0:3] is missing from the index": [TOP, TOP],
    "[(3, 2), (0, -1)] is out of bounds for shape [4, 3]": [TOP, [(3, 2), None]],
    "[(2, 2)] is out of bounds for shape [4, 3]": [TOP, [(2, 2)]],
}


@pytest.mark.parametrize("message", INVALID_TILINGS)
def test_read_rejects_slices_that_do_not_tile_tensor(tmp_path, message):
    assert_only_invalid_tensor_fails(
        BundleBuilder().add_slices(b"bad", MATRIX, INVALID_TILINGS[message]), tmp_path, message
    )


INVALID_SLICE_ENTRIES = {
    "slice [2:4, 0:3]: expected DT_INT32 of shape [2, 3], got DT_FLOAT": encode_entry(
        "float32", [2, 3], 24
    ),
    "got DT_INT32 of shape [3]": encode_entry("int32", [3], 12),
    "slice [2:4, 0:3]: invalid BundleEntryProto": b"\x08",
    "checksum mismatch in the data": encode_entry("int32", [2, 3], 24),
    "expected 24 bytes of data, but the file ends at 52": encode_entry(
        "int32", [2, 3], 24, offset=40
    ),
}


@pytest.mark.parametrize("message", INVALID_SLICE_ENTRIES)
def test_read_rejects_invalid_slice_entry(tmp_path, message):
    builder = BundleBuilder().add_slices(b"bad", MATRIX, [TOP, BOTTOM])
    builder.values[encode_slice_key(b"bad", BOTTOM)] = INVALID_SLICE_ENTRIES[message]
    assert_only_invalid_tensor_fails(builder, tmp_path, message)


def test_to_numpy_limits_overlapping_entries(tmp_path):
    builder = BundleBuilder().add(b"0", np.zeros(1000, np.int8))
    builder.values |= {b"%d" % n: builder.values[b"0"] for n in range(10)}
    assert len(load_checkpoint(builder.save(tmp_path), max_bytes=9000).to_numpy()) == 10
    with pytest.raises(DecodeError, match=r"need 10000 bytes, .* files' 1000 bytes"):
        load_checkpoint(tmp_path, max_bytes=8999).to_numpy()


@pytest.mark.parametrize("name", ["shards", "variants"])
def test_to_numpy_detects_corruption_of_every_data_byte(tmp_path, name):
    shutil.copytree(GOLDEN_DIRECTORY / name, tmp_path, dirs_exist_ok=True)
    path = min(tmp_path.glob("*.data-*"))
    ckpt = load_checkpoint(tmp_path)
    with path.open("r+b", buffering=0) as file:
        for offset, byte in enumerate(path.read_bytes()):
            os.pwrite(file.fileno(), bytes([byte ^ 1 << offset % 8]), offset)
            with pytest.raises(DecodeError, match=rf"{path.name}: tensor '\w+': "):
                ckpt.to_numpy()
            os.pwrite(file.fileno(), bytes([byte]), offset)
    assert ckpt == load_checkpoint(GOLDEN_DIRECTORY / name)


@pytest.mark.parametrize("offset", [0, 3_000_000, 8_999_999])
def test_read_detects_corruption_in_each_range_of_large_tensor(tmp_path, offset):
    save_checkpoint(tmp_path / "model", {"large": np.zeros(9_000_000, np.uint8)})
    with (tmp_path / f"model{DATA_SUFFIX}").open("r+b") as file:
        os.pwrite(file.fileno(), b"\x01", offset)
    with pytest.raises(DecodeError, match="'large': checksum mismatch"):
        load_checkpoint(tmp_path, threads=3)["large"]


def test_read_detects_truncation_before_and_after_open(tmp_path):
    save_checkpoint(tmp_path / "model", {"a": [1, 2], "b": np.zeros(5_000_000, np.uint8)})
    opened_before = load_checkpoint(tmp_path, threads=2)
    opened_before["a"]
    os.truncate(tmp_path / f"model{DATA_SUFFIX}", 100)
    opened_after = load_checkpoint(tmp_path)
    with pytest.raises(TruncatedError, match=r"'b': the file was truncated .* 100 bytes"):
        opened_before.to_numpy()
    with pytest.raises(TruncatedError, match=r"'b': expected 5000000 .* 100 \(at offset 8\)"):
        opened_after.to_numpy()
    assert opened_after.get_tensor("a").tolist() == [1, 2]
    assert_no_leak(opened_after.to_numpy, raises=TruncatedError)


def test_read_reports_missing_shard(tmp_path):
    shutil.copytree(GOLDEN_DIRECTORY / "shards", tmp_path, dirs_exist_ok=True)
    os.remove(tmp_path / "model.data-00001-of-00002")
    ckpt = load_checkpoint(tmp_path)
    for name in "second", "rows":
        with pytest.raises(NotFoundError, match=rf"'{name}' is in shard 1 of 2.*00001-of-00002"):
            ckpt.get(name)  # `get` must not treat the error as a KeyError.
    assert (len(ckpt), ckpt.get_tensor("first")) == (6, 1)


@pytest.mark.parametrize("graph", [b"\xff", encode_varint_field(9, 1), [b"", b""], 5])
def test_variables_rejects_malformed_object_graph(tmp_path, graph):
    save_checkpoint(tmp_path / "model", {GRAPH_KEY: graph})
    with pytest.raises(DecodeError, match=rf"model\.index: tensor '{GRAPH_KEY}'"):
        load_checkpoint(tmp_path).variables  # noqa: B018


TWO_INTS = encode_bytes_field(7, b"\x01\x02")
MALFORMED_V1_FILES = {
    "expected 3 values for shape [3], got 2": (3, [3], [([None], TWO_INTS)]),
    "expected 1 values for shape [1], got 2": (3, [1], [([None], TWO_INTS)]),
    "expected 2 values for shape [2], got 0": (1, [2], [([None], TWO_INTS)]),
    "must not set dtype or tensor_shape": (
        3,
        [2],
        [([None], TWO_INTS + encode_varint_field(1, 1))],
    ),
    "the slice key is missing": (3, [2], [([None], None)]),
    "leave a gap": (3, [3], [([(0, 2)], TWO_INTS)]),
    "overlaps another": (3, [4], [([(0, 2)], TWO_INTS), ([(1, 2)], TWO_INTS)]),
    "shape [1099511627776] is too large": (3, [2**40], [([None], TWO_INTS)]),
    "dtype 77 is not valid": (77, [2], [([None], TWO_INTS)]),
    "negative": (3, [-2], [([None], TWO_INTS)]),
}


@pytest.mark.parametrize("message", MALFORMED_V1_FILES)
def test_read_rejects_malformed_v1_file(tmp_path, message):
    (tmp_path / "old.ckpt").write_bytes(encode_v1_file(b"bad", *MALFORMED_V1_FILES[message]))
    with pytest.raises(DecodeError, match=re.escape(message)) as info:
        load_checkpoint(tmp_path)["bad"]
    assert "old.ckpt" in str(info.value)
    assert "tensor 'bad'" in str(info.value)
