import numpy as np
import pytest

from tests.runtime.support import load_vectors
from tfcore.dtypes import DataType, as_dtype
from tfcore.tensor._format import format_debug_string, format_values


def decode_elements(row):
    if "data_hex" not in row:
        return [text.encode("latin-1") for text in row["values"]]
    return np.frombuffer(bytes.fromhex(row["data_hex"]), as_dtype(row["dtype"]).numpy_dtype).flat


def is_known_difference(row):
    """TensorFlow prints `?` for some dtypes, and passes through bytes that are not UTF-8."""
    text = row["summarize"]["-1"]
    if row["dtype"] != "DT_STRING":
        return "?" in text
    return "\ufffd" in text.encode("latin-1").decode(errors="replace")


@pytest.mark.parametrize(
    "row", [r for r in load_vectors("summarize") if not is_known_difference(r)]
)
def test_format_matches_tensorflow(row):
    tensor = as_dtype(row["dtype"]), tuple(row["shape"]), decode_elements(row)
    assert format_debug_string(*tensor, 3).encode() == row["debug_string"].encode("latin-1")
    for count, text in row["summarize"].items():
        assert format_values(*tensor, int(count)).encode() == text.encode("latin-1")


@pytest.mark.parametrize(
    ("dtype", "values", "text"),
    [
        (DataType.COMPLEX64, [0.1 - 1.5j, 1 / 3], "[(0.1,-1.5)][(0.333333343,0)]"),
        (DataType.COMPLEX128, [0.1j, 1 / 3], "[(0,0.1)][(0.33333333333333331,0)]"),
        (DataType.QINT32, [-(2**31), 5], "[-2147483648][5]"),
        (DataType.FLOAT8_E4M3FNUZ, [0.1, -1.5], "[0.1015625][-1.5]"),
        (DataType.FLOAT8_E5M2FNUZ, [0.1, -1.5], "[0.09375][-1.5]"),
    ],
)
def test_format_values_supports_dtypes_that_tensorflow_omits(dtype, values, text):
    assert format_values(dtype, (2, 1), np.array(values, dtype.numpy_dtype), -1) == text


def test_format_values_escapes_invalid_utf8():
    items = [b"\xff\xd8a", "é".encode() + b"\x80", b"\x00\x7f\r\t"]
    assert format_values(DataType.STRING, (3,), items, -1) == r"\377\330a é\200 \000\177\r\t"


@pytest.mark.parametrize("dtype", [DataType.RESOURCE, DataType.VARIANT])
def test_format_values_uses_debug_string_for_objects(dtype):
    class Item(str):
        def debug_string(self):
            return self.upper()

    assert format_values(dtype, (2, 2), list(map(Item, "abcd")), 3) == "<A> <B> <C>..."


def test_format_values_reads_only_formatted_elements():
    shape = (10**6, 10**6)
    huge = np.broadcast_to(np.int32(7), shape).flat
    assert format_values(DataType.INT32, shape, huge, 2) == "[7 7...]..."


def test_format_values_at_max_rank():
    assert format_values(DataType.INT8, (1,) * 254, [1], 3) == "[" * 253 + "1" + "]" * 253
