"""SSTables, bundles and V1 checkpoints. Each target repairs its input's checksums."""

import contextlib
import io
import itertools
import struct
import tempfile
from pathlib import Path

import numpy as np

from tests.checkpoint import support
from tests.checkpoint.cases import GOLDEN_DIRECTORY, GRAPH_KEY
from tests.fuzz.targets.support import MAX_BYTES, REENCODE_MAX_BYTES, register_target
from tfcore import DataType, DecodeError, InvalidArgumentError
from tfcore._codec.checkpoint import BlockReader, IndexReader, SSTableWriter, read_handles
from tfcore._io import resolve_source
from tfcore.checkpoint import load_checkpoint, save_checkpoint
from tfcore.checkpoint._edit_rules import EditRules
from tfcore.checkpoint._object_graph import ObjectGraph
from tfcore.checkpoint._sstable import SSTable
from tfcore.checkpoint._variables import iter_variables, list_weights


def read_pairs(data):
    with resolve_source(io.BytesIO(data))[0].open() as file:
        file.measure()
        table, reader, pairs = SSTable(file), BlockReader(), []
        for block_index in range(len(table)):
            with table.open_block(file, block_index) as block:
                reader.open(np.frombuffer(block, np.uint8).copy())  # No trailing NUL byte.
                pairs += reader
    return pairs


def repair_block_checksums(data):
    """Repair the trailer of each block that the footer or an uncompressed index references."""
    data = bytearray(data)

    def repair_trailer(start, size):
        if start + size + 5 <= len(data):
            struct.pack_into(
                "<I", data, start + size + 1, support.compute_masked_crc(data[start:][: size + 1])
            )
        return bytes(data[start : start + size])

    with contextlib.suppress(DecodeError):
        reader = BlockReader()
        reader.open([repair_trailer(*handle) for handle in read_handles(data[-48:], 2)][1])
        for _, value in reader:
            repair_trailer(*read_handles(value, 1)[0])
    return bytes(data)


def make_sstable_seeds():
    seeds = [path.read_bytes() for path in sorted(GOLDEN_DIRECTORY.glob("[osv]*/*.index"))]
    return seeds + [
        support.encode_sstable(dict(read_pairs(seed)), 3, lambda n: n % 2) for seed in seeds
    ]


@register_target(make_sstable_seeds)
def fuzz_sstable(data):
    try:
        pairs = read_pairs(repair_block_checksums(data))
    except DecodeError:
        return False
    assert all(first < second for (first, _), (second, _) in itertools.pairwise(pairs))
    writer = SSTableWriter()
    for pair in pairs:
        writer.add(*pair)
    assert read_pairs(writer.finish()) == pairs
    return True


def check_round_trip(ckpt, directory):
    """Read each tensor as an array and as a `Tensor`, and check a save and load round trip."""
    tensors = {}
    for name in ckpt:
        with contextlib.suppress(DecodeError):
            array, tensor = ckpt.to_numpy([name])[name], ckpt[name]
            assert (tensor.dtype, tensor.shape) == ckpt.info(name)[:2]
            support.assert_arrays_equal(tensor.numpy(), array)
            tensors[name] = tensor
    tensors.pop(GRAPH_KEY, None)  # `save_checkpoint` rejects a graph that references absent keys.
    tensors.pop("", None)  # Only a V1 file can have an empty name.
    save_checkpoint(directory / "again", tensors, object_graph=False, fsync=False)
    assert dict(load_checkpoint(directory / "again", max_bytes=REENCODE_MAX_BYTES)) == tensors
    assert list(ckpt.to_numpy()) == list(ckpt)
    return all(variable.key for variable in ckpt.variables)


def repair_data_checksums(block, data):
    """Return the index's values and the data, with valid CRCs for each well-formed entry."""
    reader, index, data = BlockReader(), IndexReader(), bytearray(data)
    index.read(block)
    reader.open(block)
    values = dict(reader)
    for name, entry in index.entries.items():
        if (
            entry.error_message is None
            and entry.slices is None
            and entry.offset + entry.size <= len(data)
        ):
            with contextlib.suppress(IndexError, ValueError, struct.error):
                tensor_data = memoryview(data)[entry.offset : entry.offset + entry.size]
                crc = support.compute_masked_crc(
                    repair_inner_checksums(tensor_data, entry, ">" if index.is_big_endian else "<")
                )
                values[name.encode(errors="surrogateescape")] += b"\x35" + struct.pack("<I", crc)
    return values, data


def repair_inner_checksums(data, entry, order):
    """Repair the CRCs inside a tensor's data, and return the bytes that its entry's CRC covers."""
    covered, position = bytearray(), 0

    def read_length():
        nonlocal position
        value = 0
        for shift in range(0, 70, 7):
            value, position = value | (data[position] & 0x7F) << shift, position + 1
            if data[position - 1] < 0x80:
                break
        return value

    def add_crc():
        nonlocal position
        data[position : position + 4] = crc = struct.pack(
            f"{order}I", support.compute_masked_crc(covered)
        )
        covered.extend(crc)
        position += 4

    for _ in range(0 if entry.itemsize else int(np.prod(entry.shape, dtype=object))):
        if entry.dtype is DataType.STRING:
            covered += struct.pack(f"{order}I", read_length())
        else:
            size = read_length()
            covered += struct.pack("<Q", size) + data[position : position + size]
            position += size
            add_crc()
    if entry.dtype is DataType.STRING:
        add_crc()
    return covered + data[position:]


def make_bundle_seeds():
    """Return seeds that are a u16 size, a data file of that size, and an index's one block."""
    files = []
    for name in "objects", "variants":
        [index], [data] = (
            GOLDEN_DIRECTORY.glob(f"{name}/*.index"),
            GOLDEN_DIRECTORY.glob(f"{name}/*.data-*"),
        )
        files.append((read_pairs(index.read_bytes()), data.read_bytes()))
    for order, dtype in itertools.product("<>", ["int16", "complex64", object]):
        array = np.array([[b"1", b"22"], [b"333", b"4"]], object).astype(dtype)
        builder = support.BundleBuilder(order).add(b"unsliced", array)
        builder.add_slices(b"sliced", array, [[None, (0, 1)], [(0, 1), (1, 1)], [(1, 1), (1, 1)]])
        files.append((sorted(builder.values.items()), builder.data))
    return [
        struct.pack("<H", len(data)) + data + support.encode_block(pairs) for pairs, data in files
    ]


@register_target(make_bundle_seeds)
def fuzz_bundle(data):
    size = int.from_bytes(data[:2], "little")
    with tempfile.TemporaryDirectory() as directory:
        try:
            values, shard = repair_data_checksums(data[2 + size :], data[2 : 2 + size])
            prefix = support.write_bundle_files(directory, support.encode_sstable(values), shard)
            return check_round_trip(load_checkpoint(prefix, max_bytes=MAX_BYTES), Path(directory))
        except DecodeError:
            return False
        except FileNotFoundError:
            assert values[b""] != support.encode_header()  # The header declares more shards.
            return False


def make_v1_seeds():
    ints, strings = (
        support.encode_bytes_field(7, b"\x01\x02"),
        support.encode_bytes_field(8, b"ab") * 2,
    )
    files = [
        support.encode_v1_file(
            b"v", dtype, [2, 2], [([None, (0, 1)], data), ([None, (1, 1)], data)]
        )
        for dtype, data in [(3, ints), (7, strings), (1, support.encode_bytes_field(5, bytes(8)))]
    ]
    return [support.encode_block(read_pairs(file)) for file in files]


@register_target(make_v1_seeds)
def fuzz_v1_checkpoint(data):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.ckpt")
        path.write_bytes(support.encode_raw_sstable([(b"\xff", data, 0)]))
        try:
            return check_round_trip(load_checkpoint(path), Path(directory))
        except DecodeError:
            return False


@register_target(lambda: [load_checkpoint(GOLDEN_DIRECTORY / "objects").get_tensor(GRAPH_KEY)])
def fuzz_object_graph(data):
    """An edited graph must reference exactly the tensors that the edit retains."""
    try:
        graph = ObjectGraph(data)
        assert set(list_weights(graph)) <= {variable for _, variable in iter_variables(graph)}
        rules = EditRules({"": "model"}, ["optimizer"] if "optimizer" in graph.children[0] else [])
        names = sorted(set(graph.iter_keys()))
        new_names, edited_data = rules.apply_to_graph(graph, names)
    except InvalidArgumentError:  # Includes DecodeError.
        return False
    assert set(ObjectGraph(edited_data).iter_keys()) == set(new_names.values())
    return True
