"""Tensor and Variant as values: attributes, indexing, equality, formatting and pickling."""

import copy
import itertools
import pickle

import numpy as np
import pytest

from tests.assertions import assert_raises_exactly
from tests.codec.tensor import support as s
from tfcore import DataType, InvalidArgumentError, Tensor, Variant, parse_tensor, serialize_tensor

# Pickles of STORED_VALUES that earlier releases wrote. Add to these; never change them.
STORED_VALUES = Tensor([[1, -2]], "int16"), Tensor([b"a\0"]), Tensor(Variant("T", b"m", [s.HANDLE]))
STORED_PICKLES = [
    (
        b"\x80\x04\x95o\x01\x00\x00\x00\x00\x00\x00\x8c\x08builtins\x94\x8c\x07getattr\x94\x93\x94"
        b"\x8c\rtfcore.tensor\x94\x8c\x06Tensor\x94\x93\x94\x8c\x08_restore\x94\x86\x94R\x94K\x05K"
        b"\x01K\x02\x86\x94C\x04\x01\x00\xfe\xff\x94\x87\x94R\x94h\x02h\x05h\x06\x86\x94R\x94K\x07K"
        b"\x01\x85\x94h\x02\x8c\x19tfcore._codec.string_list\x94\x8c\nStringList\x94\x93\x94h\x06"
        b"\x86\x94R\x94C\x10\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\x00\x00\x00\x00\x00\x00\x94C"
        b"\x02a\x00\x94\x86\x94R\x94\x87\x94R\x94h\x02h\x05h\x06\x86\x94R\x94K\x15)h\x03\x8c\x07Var"
        b"iant\x94\x93\x94\x8c\x01T\x94C\x01m\x94h\x02h\x05h\x06\x86\x94R\x94K\x14)]\x94h\x02\x8c"
        b"\x14tfcore._codec.handle\x94\x8c\x0eResourceHandle\x94\x93\x94\x8c\x05parse\x94\x86\x94R"
        b"\x94C3\n\r/device:CPU:0\x12\x01c\x1a\x01n \x07*\x03Var2\x15\x08\x01\x12\x11\x12\x02\x08"
        b"\x02\x12\x0b\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x94\x85\x94R\x94a\x87\x94R\x94"
        b"\x85\x94\x87\x94R\x94\x85\x94\x87\x94R\x94\x87\x94."
    ),
    (
        b"\x80\x05\x95o\x01\x00\x00\x00\x00\x00\x00\x8c\x08builtins\x94\x8c\x07getattr\x94\x93\x94"
        b"\x8c\rtfcore.tensor\x94\x8c\x06Tensor\x94\x93\x94\x8c\x08_restore\x94\x86\x94R\x94K\x05K"
        b"\x01K\x02\x86\x94C\x04\x01\x00\xfe\xff\x94\x87\x94R\x94h\x02h\x05h\x06\x86\x94R\x94K\x07K"
        b"\x01\x85\x94h\x02\x8c\x19tfcore._codec.string_list\x94\x8c\nStringList\x94\x93\x94h\x06"
        b"\x86\x94R\x94C\x10\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\x00\x00\x00\x00\x00\x00\x94C"
        b"\x02a\x00\x94\x86\x94R\x94\x87\x94R\x94h\x02h\x05h\x06\x86\x94R\x94K\x15)h\x03\x8c\x07Var"
        b"iant\x94\x93\x94\x8c\x01T\x94C\x01m\x94h\x02h\x05h\x06\x86\x94R\x94K\x14)]\x94h\x02\x8c"
        b"\x14tfcore._codec.handle\x94\x8c\x0eResourceHandle\x94\x93\x94\x8c\x05parse\x94\x86\x94R"
        b"\x94C3\n\r/device:CPU:0\x12\x01c\x1a\x01n \x07*\x03Var2\x15\x08\x01\x12\x11\x12\x02\x08"
        b"\x02\x12\x0b\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x94\x85\x94R\x94a\x87\x94R\x94"
        b"\x85\x94\x87\x94R\x94\x85\x94\x87\x94R\x94\x87\x94."
    ),
]


def test_tensor_attributes():
    tensor = Tensor([[1, 2, 3]], "int16")
    assert (tensor.dtype, tensor.shape) == (DataType.INT16, (1, 3))
    assert (tensor.ndim, tensor.size, tensor.nbytes) == (2, 3, 6)
    assert (Tensor(["ab", "c"]).nbytes, Tensor([1, 2], "int4").nbytes) == (3, 2)
    assert Tensor([["a"], ["b"]]).strings == [b"a", b"b"]
    with assert_raises_exactly("strings requires a string tensor, got int16", TypeError):
        _ = tensor.strings


def test_bool_returns_truth_of_single_element():
    false = [Tensor(False), Tensor([[0]]), Tensor(-0.0, "bfloat16"), Tensor(0, "int4"), Tensor("")]
    true = [Tensor(True), Tensor([2]), Tensor(np.nan), Tensor("0"), Tensor(s.HANDLE)]
    assert [bool(tensor) for tensor in false + true] == [False] * 5 + [True] * 5


@pytest.mark.parametrize("size", [0, 2])
def test_bool_rejects_other_sizes(size):
    with assert_raises_exactly(f"the truth value of a tensor with {size} elements is ambiguous"):
        bool(Tensor(np.ones(size)))


def test_tensor_and_variant_are_immutable():
    tensor, variant = Tensor(1), Variant("T")
    for value, name in [(tensor, "shape"), (tensor, "dtype"), (tensor, "x"), (variant, "tensors")]:
        with pytest.raises(AttributeError):
            setattr(value, name, ())
    tensor.__init__(2)
    assert tensor == Tensor(1)


def test_equality_compares_dtype_shape_and_bits():
    def make_distinct_tensors():
        numbers = [0.0, -0.0, np.nan, 0, [0], [[0]], Tensor(0, "qint32"), [], [[]], 1j, -1j]
        variants = [Variant("a"), Variant("b"), Variant("a", b"m"), Variant("a", b"", [1])]
        return enumerate(
            [*map(Tensor, [*numbers, "a", "b", *variants]), *s.make_sample_tensors().values()]
        )

    for (i, left), (j, right) in itertools.product(
        make_distinct_tensors(), make_distinct_tensors()
    ):
        assert (left == right) is (i == j)
    assert Tensor(1) != 1
    assert Variant("a") != "a"


def test_repr_is_truncated():
    assert (
        repr(Tensor([[1, 2], [3, 4]])) == "Tensor<type: int32 shape: [2,2] values: [1 2][3...]...>"
    )
    assert Tensor([1, 2, 3, 4]).summarize(-1) == "1 2 3 4"
    assert len(repr(Tensor(bytes(10_000)))) == 300
    assert repr(Variant("T", b"ab", [[1]])) == "<Variant 'T': 2 bytes of metadata, [DT_INT32[1]]>"


def test_variant_copies_arguments():
    metadata, array = bytearray(b"m"), np.ones(1)
    variant = Variant("T", metadata, iter([array]))
    metadata[0] = array[0] = 0
    assert (variant.metadata, variant.tensors) == (b"m", (Tensor([1], "float64"),))


@pytest.mark.parametrize(
    "arguments", [(None,), ("T", "text"), ("T", 5), ("T", b"", "abc"), ("T", b"", Tensor([1]))]
)
def test_variant_rejects_wrong_argument_types(arguments):
    with pytest.raises(TypeError):
        Variant(*arguments)


def test_variant_rejects_surrogate_in_type_name():
    with pytest.raises(InvalidArgumentError, match="type_name"):
        Variant("\ud800")


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_pickle_round_trips_golden_tensors(protocol):
    for row in s.GOLDEN:
        tensor = pickle.loads(pickle.dumps(parse_tensor(row.encodings["fields"]), protocol))
        assert serialize_tensor(tensor, layout="content") == row.encodings["content"]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_copy_returns_equal_tensor(duplicate):
    for tensor in s.make_sample_tensors().values():
        assert duplicate(tensor) == tensor


@pytest.mark.parametrize("value", [np.ones(999), [bytes(9999)], Variant("", b"", [np.ones(999)])])
def test_pickle_uses_out_of_band_buffers(value):
    buffers = []
    data = pickle.dumps(Tensor(value), 5, buffer_callback=buffers.append)
    assert len(data) < 500
    received = [bytearray(buffer) for buffer in buffers]
    tensor = pickle.loads(data, buffers=received)
    for buffer in received:
        buffer[:] = b"\xff" * len(buffer)
    assert tensor == Tensor(value)


@pytest.mark.parametrize("data", STORED_PICKLES, ids=["protocol 4", "protocol 5"])
def test_stored_pickles_load(data):
    assert pickle.loads(data) == STORED_VALUES


def test_unpickle_rejects_too_few_values():
    restore, (number, _, values) = Tensor([1, 2]).__reduce_ex__(4)
    with assert_raises_exactly("expected 3 values for shape [3], got 2"):
        restore(number, (3,), values)
