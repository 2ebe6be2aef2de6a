"""encode_string_list, from each kind of container."""

import array
import mmap

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import golden, oracle
from tests.assertions import assert_raises_exactly
from tests.codec.string_list.support import (
    BYTES_CONTAINERS,
    ITEMS,
    TEXT_CONTAINERS,
    TEXTS,
    item_lists,
    make_random_strings,
)
from tests.leaks import measure_peak_memory
from tfcore import Tensor, encode_string_list, protos

NOT_UTF8 = "contains a lone surrogate or an invalid code point"


@pytest.mark.parametrize("container", BYTES_CONTAINERS)
def test_encode_matches_golden_bytes(container):
    for row in golden.load_rows("string_lists"):
        assert encode_string_list(BYTES_CONTAINERS[container](row.items)) == row.data, row.name


@pytest.mark.parametrize("container", TEXT_CONTAINERS)
def test_encode_writes_text_as_utf8(container):
    for texts in ([""], TEXTS, TEXTS * 60):
        data = encode_string_list(TEXT_CONTAINERS[container](texts))
        assert data == oracle.encode_string_list(texts)


@given(item_lists, st.sampled_from(sorted(BYTES_CONTAINERS)))
def test_encode_matches_oracle(items, container):
    data = encode_string_list(BYTES_CONTAINERS[container](items))
    assert data == oracle.encode_string_list(items)


@given(st.lists(st.text() | st.binary() | st.binary().map(bytearray)))
def test_encode_accepts_mixed_types(items):
    assert encode_string_list(items) == oracle.encode_string_list(items)


@pytest.mark.parametrize("container", TEXT_CONTAINERS)
def test_encode_handles_gil_release_threshold(container):
    texts = ["é" * 70_000, "a" * 200_000, "", "名" * 30_000]
    data = encode_string_list(TEXT_CONTAINERS[container](texts))
    assert data == oracle.encode_string_list(texts)


@pytest.mark.parametrize(
    "item",
    [
        memoryview(b"a-b-c-")[::2],
        memoryview(b"abc")[::-1],
        memoryview(b"abcd").cast("B", (2, 2)),
        memoryview(b""),
        array.array("i", [1, 2]),
        np.arange(6, dtype=">u2").reshape(2, 3).T,
        np.ones(2, [("Owner", "u1"), ("width", "<f4")]),
        np.zeros((0, 3)),
        np.void(b"a\0"),
        pa.py_buffer(b"abc"),
    ],
    ids=lambda item: type(item).__name__,
)
def test_encode_accepts_any_buffer_item(item):
    expected = [b"<", memoryview(item).tobytes(), b">"]
    assert encode_string_list([b"<", item, b">"]) == oracle.encode_string_list(expected)


def test_encode_accepts_mmap_item():
    with mmap.mmap(-1, 3) as mapped:
        mapped[:] = b"abc"
        assert encode_string_list([mapped, mapped]) == b"\3\3abcabc"


def test_encode_accepts_message_item():
    assert encode_string_list([protos.KernelDef(op="Add"), b"x"]) == b"\5\1\n\3Addx"


def test_encode_copies_reused_iterator_buffer():
    def iter_reused_buffer(buffer):
        for item in ITEMS:
            buffer[:] = item
            yield buffer

    assert encode_string_list(iter_reused_buffer(bytearray())) == oracle.encode_string_list(ITEMS)


def test_encode_accepts_array_protocol():
    class ArrayProvider:
        def __array__(self, dtype=None, copy=None):
            return np.array([b"a\0", b"bc"], dtype)

    assert encode_string_list(ArrayProvider()) == b"\2\2a\0bc"


def test_encode_accepts_pandas_without_pyarrow():
    class SeriesWithoutArrow(pd.Series):
        def __arrow_c_stream__(self, requested_schema=None):
            raise ImportError("pyarrow")

    assert encode_string_list(SeriesWithoutArrow(["a", "bc"], dtype="string[python]")) == b"\1\2abc"


@pytest.mark.parametrize(
    "container",
    ["list", "object array", "S array", "U array", "StringDType array", "arrow string, chunked"],
)
def test_encode_peak_memory_is_near_output_size(container):
    items = TEXT_CONTAINERS[container](["größe", "a token"] * 20_000)
    assert measure_peak_memory(lambda: encode_string_list(items)) < 1.1 * len(
        encode_string_list(items)
    )


@pytest.mark.parametrize("container", [list, iter])
@pytest.mark.parametrize(
    "item",
    [
        *(1, 1.5, True, [b"a"], object(), np.int64(1), np.float32(1), np.array(1)),
        *(np.array([b"a"]), np.array(["a"]), np.array(["a"], "T"), np.array([b"a"], object)),
        *(np.zeros(1, "M8[s]"), Tensor(1), Tensor([b"a"])),
        *(np.zeros(1, [("a", "u1"), ("b", object)]), memoryview(np.array(["a"]))),
    ],
    ids=lambda item: type(item).__name__,
)
def test_encode_rejects_unsupported_item_type(container, item):
    with assert_raises_exactly(
        f"string 200 must be bytes-like or str, got {type(item).__name__}", TypeError
    ):
        encode_string_list(container([b"a"] * 200 + [item]))


def test_encode_accepts_scalar_string_tensor():
    assert encode_string_list([b"a", Tensor(b"bc")]) == b"\1\2abc"


def test_encode_rejects_released_memoryview():
    view = memoryview(b"abc")
    view.release()
    with pytest.raises(ValueError, match="released"):
        encode_string_list([view])


@pytest.mark.parametrize(
    "items",
    ["abc", b"abc", bytearray(1), memoryview(b"a"), np.bytes_(b"a"), np.str_("a"), {"a": "b"}],
    ids=lambda items: type(items).__name__,
)
def test_encode_rejects_single_string_or_mapping(items):
    with assert_raises_exactly(
        f"expected a collection of strings, got a single {type(items).__name__}", TypeError
    ):
        encode_string_list(items)


def test_encode_rejects_non_iterable():
    with pytest.raises(TypeError, match="not iterable"):
        encode_string_list(None)


@pytest.mark.parametrize("null", [None, float("nan"), pd.NA, pd.NaT, pa.scalar(None, "string")])
def test_encode_rejects_null_item(null):
    with assert_raises_exactly(f"string 1 is null ({null!r})"):
        encode_string_list(["a", null])


@pytest.mark.parametrize(
    "column",
    [
        lambda items: pd.Series(items, dtype=object),
        lambda items: pd.Series(items, dtype="string[python]"),
        lambda items: pd.Series(items, dtype="string[pyarrow]"),
        lambda items: pd.Series(items, dtype="category"),
        lambda items: pl.Series(items),
        lambda items: pl.Series(items, dtype=pl.Categorical),
        lambda items: pl.Series(items, dtype=pl.Object),
    ],
)
def test_encode_rejects_null_in_column(column):
    with pytest.raises(ValueError, match=r"^string 130 is null"):
        encode_string_list(column(["a"] * 130 + [None, "b"]))


@pytest.mark.parametrize(
    "container", ["list", "iterator", "object array", "U array", "pandas python strings"]
)
@pytest.mark.parametrize("text", ["\ud800", "a\udfff", "\U0001f600\udc00"])
def test_encode_rejects_lone_surrogate(container, text):
    with assert_raises_exactly(f"string 1 {NOT_UTF8}"):
        encode_string_list(TEXT_CONTAINERS[container](["a", text]))


def test_encode_rejects_invalid_code_point():
    with assert_raises_exactly(f"string 1 {NOT_UTF8}"):
        encode_string_list(np.array([0x10FFFF, 0x110000], np.uint32).view("U1"))


def test_encode_reports_item_in_mixed_type_column():
    with assert_raises_exactly("string 1 must be bytes-like or str, got int", TypeError):
        encode_string_list(pd.Series(["a", 1], dtype="category"))


@pytest.mark.parametrize("container", [list, iter])
def test_encode_rejects_4_gib_item_without_reading(container):
    with mmap.mmap(-1, 2**32, prot=mmap.PROT_READ, flags=mmap.MAP_PRIVATE) as untouched:
        items = container([b"a", memoryview(untouched)])
        with assert_raises_exactly("string 1 exceeds the maximum size of 4 GiB - 1"):
            encode_string_list(items)
        del items


def test_encode_writes_each_varint_size():
    items = make_random_strings([2**7 - 1, 2**7, 2**14 - 1, 2**14, 2**21 - 1, 2**21])
    lengths = bytes.fromhex("7f 8001 ff7f 808001 ffff7f 80808001")
    for container in ("list", "iterator", "arrow binary", "arrow large_binary"):
        assert encode_string_list(BYTES_CONTAINERS[container](items)) == lengths + b"".join(items)
