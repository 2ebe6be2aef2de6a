"""A column of long strings views its records, and behaves like any other StringList."""

import pickle

import pyarrow as pa
import pytest

from tests import oracle
from tests.leaks import measure_peak_memory
from tests.records.support import encode_example, encode_strings
from tfcore import DecodeError, StringList, Tensor, encode_string_list, serialize_tensor
from tfcore.records import parse_examples

ITEMS = [b"a" * 9000, b"", "é".encode() * 7000, b"\0" * 5000, b"a" * 9000]
CONTIGUOUS = StringList(ITEMS)


def parse_strings(items=ITEMS, buffer_type=bytes):
    rows = items[:2], [], items[2:]
    values, _ = parse_examples(
        buffer_type(encode_example(("s", encode_strings(*row)))) for row in rows
    )["s"]
    return values


OPERATIONS = {
    "list": list,
    "reversed": lambda values: list(reversed(values)),
    "tolist": lambda values: values.tolist(),
    "text": lambda values: values.tolist(text=True),
    "objects": lambda values: values.to_numpy().tolist(),
    "StringDType": lambda values: values.to_numpy(text=True).tolist(),
    "buffers": lambda values: (values.offsets.tolist(), bytes(values.data)),
    "Arrow": lambda values: pa.array(values).to_pylist(),
    "narrow Arrow": lambda values: pa.array(values, pa.string()).to_pylist(),
    "search": lambda values: (values.count(ITEMS[0]), ITEMS[3] in values, b"x" in values),
    "equality": lambda values: (values == CONTIGUOUS, CONTIGUOUS[1:4] == values, hash(values)),
    "repr": repr,
    "pickle": lambda values: pickle.loads(pickle.dumps(values)).tolist(),
    "copy": lambda values: (StringList(values).tolist(), bytes(StringList(values).data)),
    "encode": encode_string_list,
    "tensor": lambda values: (serialize_tensor(values), Tensor(values).numpy().tolist()),
}


@pytest.mark.parametrize("part", [slice(None), slice(1, 4), slice(1, 2), slice(3, 3)], ids=str)
@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_operations_match_before_and_after_making_contiguous(operation, part):
    values = parse_strings()
    assert operation(values[part]) == operation(CONTIGUOUS[part])
    assert bytes(values.data) == b"".join(ITEMS)
    assert operation(values[part]) == operation(CONTIGUOUS[part])
    assert operation(values) == operation(CONTIGUOUS)


def test_parse_examples_copies_long_strings_from_mutable_buffers():
    assert encode_string_list(parse_strings(buffer_type=bytearray)) == oracle.encode_string_list(
        ITEMS
    )


def test_tolist_validates_utf8_in_long_strings():
    with pytest.raises(DecodeError, match="string 2 is not UTF-8"):
        parse_strings([*ITEMS[:2], b"\xff" * 9000]).tolist(text=True)


def test_parsing_and_slicing_copy_no_long_string():
    records = [encode_example(("s", encode_strings(bytes(2**20))))] * 4
    assert measure_peak_memory(lambda: parse_examples(records)["s"][0][1:3]) < 2**15
