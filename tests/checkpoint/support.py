"""A reference encoder of SSTables and bundles, for files that TensorFlow does not write."""

import struct
from pathlib import Path

import cramjam
import google_crc32c
import numpy as np

from tests.checkpoint.cases import DATA_SUFFIX, GRAPH_KEY, VALUE_SUFFIX
from tfcore import as_dtype, protos

MAGIC = bytes.fromhex("57fb808b247547db")


def compute_masked_crc(data):
    crc = google_crc32c.value(bytes(data))
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


def encode_varint(value):
    value %= 2**64
    return (
        bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + encode_varint(value >> 7)
    )


def encode_varint_field(field, value):
    return encode_varint(field << 3) + encode_varint(value)


def encode_bytes_field(field, data):
    return encode_varint(field << 3 | 2) + encode_varint(len(data)) + data


def encode_block(pairs):
    """Return a block without prefix compression."""
    entries = [
        b"\0" + encode_varint(len(key)) + encode_varint(len(value)) + key + value
        for key, value in pairs
    ]
    return b"".join(entries) + struct.pack("<II", 0, 1)


def encode_raw_sstable(blocks):
    """Encode (index key, stored block, compression type) triples, with valid checksums."""
    file = bytearray()

    def add_block(data, compression=0):
        handle = encode_varint(len(file)) + encode_varint(len(data))
        file.extend(
            data
            + bytes([compression])
            + struct.pack("<I", compute_masked_crc(data + bytes([compression])))
        )
        return handle

    index = [(key, add_block(data, compression)) for key, data, compression in blocks]
    handles = add_block(encode_block([])) + add_block(encode_block(index))
    return bytes(file) + handles.ljust(40, b"\0") + MAGIC


def compress_snappy(data):
    return bytes(cramjam.snappy.compress_raw(data))


def encode_sstable(values, entries_per_block=1000, is_compressed=lambda block_index: False):
    pairs = sorted(values.items())
    parts = [
        pairs[start : start + entries_per_block]
        for start in range(0, len(pairs), entries_per_block)
    ]
    return encode_raw_sstable(
        (part[-1][0], compress_snappy(encode_block(part)), 1)
        if is_compressed(n)
        else (part[-1][0], encode_block(part), 0)
        for n, part in enumerate(parts)
    )


def encode_header(shards=1, endianness=0, version=b"\x08\x01"):
    return (
        encode_varint_field(1, shards)
        + encode_varint_field(2, endianness)
        + encode_bytes_field(3, version)
    )


def encode_shape_field(shape):
    return encode_bytes_field(
        2, b"".join(encode_bytes_field(2, encode_varint_field(1, size)) for size in shape)
    )


def encode_slice(extents):
    """`extents` has a (start, length) for each axis, or None for a full axis."""
    return b"".join(
        encode_bytes_field(
            1, encode_varint_field(1, s[0]) + encode_varint_field(2, s[1]) if s else b""
        )
        for s in extents
    )


def encode_entry(dtype, shape, size=0, crc=0, offset=0, shard=0, slices=()):
    dtype = dtype if isinstance(dtype, int) else as_dtype(dtype)
    fields = (
        encode_varint_field(1, dtype)
        + encode_shape_field(shape)
        + encode_varint_field(3, shard)
        + encode_varint_field(4, offset)
    )
    fields += encode_varint_field(5, size) + b"\x35" + struct.pack("<I", crc)
    return fields + b"".join(encode_bytes_field(7, encode_slice(extents)) for extents in slices)


def encode_slice_key(name, extents):
    """Return a slice key. `name` must need no escaping, and extents must be below 8,192."""
    numbers = [n for extent in extents for n in extent or (0, -1)]
    codes = [bytes([0x80 + n]) if n < 64 else struct.pack(">H", 0xC000 + n) for n in numbers]
    return (
        b"\0" + name + b"\0\1" + (bytes([1, len(extents)]) if extents else b"\0") + b"".join(codes)
    )


def encode_tensor_data(array, order="<"):
    """Return an array's bytes in a data file, and their CRC."""
    if array.dtype.hasobject:
        strings = array.ravel().tolist()
        lengths = struct.pack(f"{order}{len(strings)}I", *map(len, strings))
        payload = struct.pack(f"{order}I", compute_masked_crc(lengths)) + b"".join(strings)
        return b"".join(
            encode_varint(len(string)) for string in strings
        ) + payload, compute_masked_crc(lengths + payload)
    width = array.itemsize // (2 if array.dtype.kind == "c" else 1)
    data = np.frombuffer(array.tobytes(), f"<u{width}").astype(f"{order}u{width}").tobytes()
    return data, compute_masked_crc(data)


class BundleBuilder:
    """Builds a single-shard bundle. Tests may modify `values` and `data` before `save`."""

    def __init__(self, order="<"):
        self.values, self.data, self.order = {b"": encode_header(1, order == ">")}, b"", order

    def add(self, key, array, dtype=None):
        array = np.asarray(array)
        data, crc = encode_tensor_data(array, self.order)
        self.values[key] = encode_entry(
            dtype or array.dtype, array.shape, len(data), crc, len(self.data)
        )
        self.data += data
        return self

    def add_slices(self, name, array, all_extents):
        self.values[name] = encode_entry(array.dtype, array.shape, slices=all_extents)
        for extents in all_extents:
            index = tuple(
                slice(extent[0], sum(extent)) if extent else slice(None) for extent in extents
            )
            self.add(encode_slice_key(name, extents), array[index])
        return self

    def save(self, directory, **options):
        return write_bundle_files(directory, encode_sstable(self.values, **options), self.data)


def write_bundle_files(directory, index, data=b""):
    Path(directory, "model.index").write_bytes(index)
    Path(directory, "model" + DATA_SUFFIX).write_bytes(data)
    return str(Path(directory, "model"))


def encode_v1_file(name, dtype, shape, slices):
    """Encode one tensor, from the (extents, serialized TensorProto or None) of each slice."""
    all_extents = b"".join(encode_bytes_field(4, encode_slice(extents)) for extents, _ in slices)
    meta = (
        encode_bytes_field(1, name)
        + encode_shape_field(shape)
        + encode_varint_field(3, dtype)
        + all_extents
    )
    values = {
        encode_slice_key(name, extents): encode_bytes_field(2, encode_bytes_field(3, data))
        for extents, data in slices
        if data
    }
    return encode_sstable({b"": encode_bytes_field(1, encode_bytes_field(1, meta)), **values})


def make_object_tensors(nodes, slots=()):
    """Return the tensors and the object graph of a TensorFlow 2 checkpoint.

    Each of `nodes` is a dict of child node ids, or a variable's (key path, name). A variable's
    value is its node id. Each of `slots` is (optimizer id, variable id, slot name, slot id).
    """
    graph, tensors = protos.TrackableObjectGraph(), {}
    for node_id, description in enumerate(nodes):
        node = graph.nodes.add()
        if isinstance(description, dict):
            for name, child_id in description.items():
                node.children.add(node_id=child_id, local_name=name)
        else:
            key = description[0] + VALUE_SUFFIX
            node.attributes.add(name="VARIABLE_VALUE", full_name=description[1], checkpoint_key=key)
            tensors[key] = np.float32([node_id])
    for optimizer_id, variable_id, slot_name, slot_id in slots:
        graph.nodes[optimizer_id].slot_variables.add(
            original_variable_node_id=variable_id,
            slot_name=slot_name,
            slot_variable_node_id=slot_id,
        )
    return tensors | {GRAPH_KEY: graph.SerializeToString()}


def make_keras_tensors():
    """Return a checkpoint with the structure of a compiled Keras 3 model that has one weight."""
    return make_object_tensors(
        [
            {"model": 1, "save_counter": 2},
            {"_functional": 3, "optimizer": 4},
            ("save_counter", "save_counter"),
            {"_operations": 5},
            {"_trainable_variables": 6, "_iterations": 7},
            {"1": 8},
            {"0": 9},
            ("model/optimizer/_iterations", "adam/iteration"),
            {"_kernel": 9},
            ("model/optimizer/_trainable_variables/0", "sequential/dense/kernel"),
        ]
    )


def assert_arrays_equal(actual, expected):
    """Compare arrays, or dicts of them, bit for bit."""
    if isinstance(expected, dict):
        assert sorted(actual) == sorted(expected)
        for name in expected:
            assert_arrays_equal(actual[name], expected[name])
        return
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.hasobject:
        assert actual.tolist() == expected.tolist()
    else:
        assert actual.tobytes() == expected.tobytes()


def read_files(directory):
    paths = sorted(path for path in Path(directory).rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}
