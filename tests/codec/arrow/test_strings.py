"""Import and export through Arrow's PyCapsule interface, including invalid arrays."""

import gc
import struct

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from tests import oracle
from tests.assertions import assert_decode_error, assert_raises_exactly
from tests.codec.string_list.support import ITEMS, TEXTS
from tfcore import StringList, decode_string_list, encode_string_list

OUT_OF_ORDER = "has offsets that are negative or out of order"


class Exporter:
    """Implements only `__arrow_c_array__`, and returns the same capsules on each call."""

    def __init__(self, capsules):
        self.capsules = capsules

    def __arrow_c_array__(self, requested_schema=None):
        return self.capsules


class StreamExporter:
    def __init__(self, capsule):
        self.capsule = capsule

    def __arrow_c_stream__(self, requested_schema=None):
        return self.capsule


def make_array_on_mutable_buffer(arrow_type, length, mutable_buffer, data):
    """Return an array on `mutable_buffer`, which the caller corrupts after validation."""
    return pa.Array.from_buffers(
        arrow_type, length, [None, pa.py_buffer(mutable_buffer), pa.py_buffer(data)]
    )


def test_import_accepts_fixed_size_binary():
    column = pa.array([b"xx", b"a\0", b"\0\0"], pa.binary(2))
    assert encode_string_list(column[1:]) == b"\2\2a\0\0\0"
    assert encode_string_list(pa.array([b"", b""], pa.binary(0))) == b"\0\0"


@pytest.mark.parametrize("bits", [8, 16, 32, 64])
@pytest.mark.parametrize("sign", ["int", "uint"])
def test_import_accepts_each_dictionary_index_type(sign, bits):
    last = min(np.iinfo(f"{sign}{bits}").max, 40_000)
    values = pa.array(np.arange(last + 1)).cast(pa.string())
    column = pa.DictionaryArray.from_arrays(pa.array([last, 0, 7], f"{sign}{bits}"), values)
    assert encode_string_list(column) == oracle.encode_string_list([str(last), "0", "7"])


def test_import_accepts_views_into_several_buffers():
    texts = [f"{index:040}" for index in range(3000)]
    column = pa.array(texts, pa.string_view())
    assert len(column.buffers()) > 3
    assert encode_string_list(column) == oracle.encode_string_list(texts)


@pytest.mark.parametrize("column", [pa.array([]), pa.chunked_array([], pa.string()), pl.Series([])])
def test_import_accepts_empty_column(column):
    assert encode_string_list(column) == b""


@pytest.mark.parametrize(
    "arrow_type", [pa.string(), pa.large_binary(), pa.binary_view(), pa.binary(1)]
)
def test_import_reports_null_index_across_chunks(arrow_type):
    chunk = pa.array([None, *"abcdefghij", None], arrow_type)
    with assert_raises_exactly("string 13 is null"):
        encode_string_list(pa.chunked_array([chunk[1:4], chunk[1:]]))


def test_import_rejects_null_type():
    with assert_raises_exactly("string 0 is null"):
        encode_string_list(pa.array([None]))


def test_import_rejects_only_referenced_dictionary_null():
    column = pa.DictionaryArray.from_arrays([0, 0, 1], ["a", None])
    assert encode_string_list(column[:2]) == b"\1\1aa"
    with assert_raises_exactly("string 2 is null"):
        encode_string_list(column)


@pytest.mark.parametrize(
    ("column", "code"),
    [
        (pa.array([1]), "l"),
        (pa.array([["a"]]), "+l"),
        (pa.array([1.5]).dictionary_encode(), "i"),
        (pa.table({"a": ["b"]}), "+s"),
        (pl.Series([1.5]), "g"),
    ],
)
def test_import_rejects_non_string_type(column, code):
    with assert_raises_exactly(
        f"expected a column of strings, got the Arrow type {code!r}", TypeError
    ):
        encode_string_list(column)


@pytest.mark.parametrize(("arrow_type", "dtype"), [(pa.binary(), "i4"), (pa.large_binary(), "i8")])
@pytest.mark.parametrize(
    ("position", "value", "index"),
    [(0, -1, 0), (1, -1, 0), (600, 598, 599), (512, 2000, 511), (1000, -5, 999)],
)
def test_import_rejects_unordered_offsets(arrow_type, dtype, position, value, index):
    offsets = np.arange(1001, dtype=dtype)
    capsules = make_array_on_mutable_buffer(
        arrow_type, 1000, offsets, bytes(1000)
    ).__arrow_c_array__()
    offsets[position] = value
    with assert_raises_exactly(f"string {index} {OUT_OF_ORDER}"):
        encode_string_list(Exporter(capsules))


def test_import_rejects_offset_invalid_in_high_bits():
    offsets = np.arange(3)
    column = make_array_on_mutable_buffer(pa.large_binary(), 2, offsets, b"ab")
    offsets[1] += 2**32
    with assert_raises_exactly(f"string 0 {OUT_OF_ORDER}"):
        encode_string_list(column)


@pytest.mark.parametrize(
    "view", [(21, 0, 0), (20, 0, 1), (20, 0, -1), (20, 1, 0), (20, -1, 0), (-1, 0, 0)]
)
def test_import_rejects_out_of_bounds_view(view):
    views = bytearray(32)
    column = make_array_on_mutable_buffer(pa.binary_view(), 2, views, bytes(20))
    views[16:] = struct.pack("<i4xii", *view)
    with assert_raises_exactly("string 1 is a view outside the array's buffers"):
        encode_string_list(column)


def test_import_validates_view_sizes_before_allocating():
    views = np.zeros((200_000, 4), np.int32)
    column = make_array_on_mutable_buffer(pa.binary_view(), len(views), views, bytes(20))
    views[:, 0] = 2**31 - 1  # 400 TB in total
    with assert_raises_exactly("string 0 is a view outside the array's buffers"):
        encode_string_list(column)


@pytest.mark.parametrize("index", [2, -1])
def test_import_rejects_out_of_range_dictionary_index(index):
    column = pa.DictionaryArray.from_arrays(pa.array([0, index]), pa.array(["a", "b"]), safe=False)
    with assert_raises_exactly("string 1 has an index outside its dictionary"):
        encode_string_list(column)


def test_import_rejects_consumed_capsules():
    exporter = Exporter(pa.array(["a"]).__arrow_c_array__())
    assert encode_string_list(exporter) == b"\1a"
    with assert_raises_exactly("the Arrow array was already consumed"):
        encode_string_list(exporter)
    stream_exporter = StreamExporter(pa.chunked_array([["a"]]).__arrow_c_stream__())
    pa.chunked_array(stream_exporter)
    with assert_raises_exactly("the Arrow stream was already consumed"):
        encode_string_list(stream_exporter)


def test_import_rejects_schema_mismatch():
    schema = pa.string().__arrow_c_schema__()
    with assert_raises_exactly("invalid ArrowArray: expected buffer 2, got n_buffers=2"):
        encode_string_list(Exporter((schema, pa.array([1]).__arrow_c_array__()[1])))
    schema = pa.dictionary(pa.int64(), pa.string()).__arrow_c_schema__()
    with assert_raises_exactly(
        "invalid ArrowArray of format 'l': expected strings, or integer indices with a dictionary"
    ):
        encode_string_list(Exporter((schema, pa.array([1]).__arrow_c_array__()[1])))


def test_import_rejects_swapped_capsules():
    with pytest.raises(ValueError, match="incorrect name"):
        encode_string_list(Exporter(pa.array(["a"]).__arrow_c_array__()[::-1]))


def test_import_propagates_stream_error():
    def iter_batches():
        yield pa.record_batch({"a": ["b"]})
        raise OSError("simulated read failure")

    with pytest.raises(OSError, match="simulated read failure"):
        encode_string_list(
            pa.RecordBatchReader.from_batches(pa.schema({"a": "string"}), iter_batches())
        )


@pytest.mark.parametrize("rows", [slice(None), slice(2, 6), slice(3, 3)])
@pytest.mark.parametrize(
    "arrow_type",
    [None, "binary", "large_binary", "binary_view", "string", "large_string", "string_view"],
)
def test_export_supports_each_string_type(arrow_type, rows):
    strings = StringList(TEXTS)[rows]
    column = pa.array(strings, arrow_type and pa.type_for_alias(arrow_type))
    column.validate(full=True)
    assert column.equals(pa.array(TEXTS[rows], arrow_type or "large_binary"))


@pytest.mark.parametrize("arrow_type", [pa.binary(), pa.large_string()])
def test_export_does_not_copy_payload(arrow_type):
    data = b"\2\1abc"
    column = pa.array(decode_string_list(data, 2), arrow_type)
    assert column.buffers()[2].address == pa.py_buffer(data).address + 2


def test_export_supports_views_of_each_length():
    texts = ["abcdefghijklmnopqrstuvwxyz"[:size] for size in range(20)]
    column = pa.array(StringList(["skipped", *texts])[1:], pa.string_view())
    column.validate(full=True)
    assert (column.type, column.to_pylist()) == (pa.string_view(), texts)


def test_export_supports_fixed_size_binary():
    assert pa.array(StringList(["a", "bc", "de"])[1:], pa.binary(2)).to_pylist() == [b"bc", b"de"]
    with assert_raises_exactly("string 1, of 1 bytes, cannot be exported as the Arrow type 'w:2'"):
        pa.array(StringList(["ab", "c"]), pa.binary(2))


def test_export_rejects_unsupported_or_released_schema():
    with assert_raises_exactly("strings cannot be exported as the Arrow type 'l'"):
        pa.array(StringList(["1"]), pa.int64())
    with assert_raises_exactly("strings cannot be exported as an Arrow dictionary"):
        pa.array(StringList(["a"]), pa.dictionary(pa.int8(), pa.string()))
    pa.DataType._import_from_c_capsule(capsule := pa.string().__arrow_c_schema__())
    with assert_raises_exactly("the requested Arrow schema was already released"):
        StringList(["a"]).__arrow_c_array__(capsule)


def test_export_validates_utf8():
    with assert_decode_error("string 2 is not UTF-8", 4):
        pa.array(StringList(ITEMS), pa.string())


def test_export_outlives_source():
    column = pa.array(decode_string_list(bytearray(oracle.encode_string_list(ITEMS)), len(ITEMS)))
    gc.collect()
    assert column.to_pylist() == ITEMS


def test_export_is_accepted_by_polars():
    assert pl.Series(Exporter(StringList(ITEMS)[1:].__arrow_c_array__())).to_list() == ITEMS[1:]
    assert pl.Series(StringList(ITEMS)).to_list() == ITEMS
