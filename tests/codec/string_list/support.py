"""Sample strings, and factories for each supported container."""

import collections
import random

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from hypothesis import strategies as st

from tfcore import StringList

TEXTS = ["", "a", "twelve bytes", "thirteen byte", "größe", "名前", "\U0001f600", "n\0l", "x" * 200]
ITEMS = [b"\0\0\0\0", b"", b"\xff\xfe", b"a", b"a\0", b"y" * 128, b"thirteen byte"]

sizes = st.integers(0, 20) | st.sampled_from([127, 128, 129, 300])
item_lists = st.lists(sizes, max_size=150).map(lambda lengths: make_random_strings(lengths))


def make_random_strings(lengths):
    """Return random strings of the given `lengths`, so that reordering is detected."""
    generator = random.Random(0)
    return [generator.randbytes(length) for length in lengths]


def _make_chunked_array(items, arrow_type):
    half = len(items) // 2
    return pa.chunked_array([[], items[:half], [], items[half:]], arrow_type)


def _make_arrow_containers(*arrow_types):
    containers = {}
    for arrow_type in arrow_types:
        containers |= {
            f"arrow {arrow_type}": lambda items, arrow_type=arrow_type: pa.array(items, arrow_type),
            f"arrow {arrow_type}, sliced": lambda items, arrow_type=arrow_type: pa.array(
                [None, "before the slice", *items, None], arrow_type
            )[2:-1],
            f"arrow {arrow_type}, chunked": lambda items, arrow_type=arrow_type: (
                _make_chunked_array(items, arrow_type)
            ),
            f"arrow {arrow_type}, dictionary": lambda items, arrow_type=arrow_type: (
                pa.DictionaryArray.from_arrays(
                    pa.array(range(len(items), -1, -1), pa.int32()),
                    pa.array([None, *reversed(items), "unused"], arrow_type)[1:],
                )[1:]
            ),
        }
    return containers


_COMMON_CONTAINERS = {
    "list": list,
    "tuple": tuple,
    "iterator": iter,
    "deque": collections.deque,
    "list subclass": type("Items", (list,), {}),
    "object array": lambda items: np.array(items, object),
    "StringList": StringList,
    "StringList slice": lambda items: StringList(["before", *items, "after"])[1:-1],
    "pandas object": lambda items: pd.Series(items, dtype=object),
    "pandas category": lambda items: pd.Series(items, dtype="category"),
    "polars Object": lambda items: pl.Series(items, dtype=pl.Object),
}
BYTES_CONTAINERS = {
    **_COMMON_CONTAINERS,
    **_make_arrow_containers(pa.binary(), pa.large_binary(), pa.binary_view()),
    "bytearrays": lambda items: list(map(bytearray, items)),
    "memoryviews": lambda items: list(map(memoryview, items)),
    "uint8 arrays": lambda items: [np.frombuffer(item, np.uint8) for item in items],
    "bytes subclass": lambda items: list(map(np.bytes_, items)),
    "pandas arrow": lambda items: pd.Series(items, dtype=pd.ArrowDtype(pa.binary())),
    "polars Binary": lambda items: pl.Series(items, dtype=pl.Binary),
}
TEXT_CONTAINERS = {
    **_COMMON_CONTAINERS,
    **_make_arrow_containers(pa.string(), pa.large_string(), pa.string_view()),
    "str subclass": lambda items: list(map(np.str_, items)),
    "S array": lambda items: np.array([item.encode() for item in items], "S"),
    "U array": lambda items: np.array(items, "U"),
    "StringDType array": lambda items: np.array(items, "T"),
    "pandas python strings": lambda items: pd.Series(items, dtype="string[python]"),
    "pandas arrow strings": lambda items: pd.Series(items, dtype="string[pyarrow]"),
    "pandas index": pd.Index,
    "polars String": lambda items: pl.Series(items, dtype=pl.String),
    "polars Categorical": lambda items: pl.Series(items, dtype=pl.Categorical),
    "polars Enum": lambda items: pl.Series(items, dtype=pl.Enum(sorted(set(items)))),
    "polars chunks": lambda items: pl.concat(
        [pl.Series(part, dtype=pl.String) for part in (items[:2], items[2:])], rechunk=False
    ),
}


class Message:
    """A fake protobuf message that calls `action` each time it is serialized."""

    def __init__(self, data=b"message", action=lambda: None):
        self.data, self.action = data, action

    def SerializeToString(self):  # noqa: N802
        self.action()
        return self.data


def raise_key_error():
    raise KeyError("from the caller's code")


def yield_then_raise(*items):
    yield from items
    raise_key_error()
