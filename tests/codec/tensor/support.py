"""Tensors and messages for the tests, with dtype properties defined independently of tfcore."""

import math

import ml_dtypes
import numpy as np
from hypothesis import strategies as st

from tests import golden, oracle
from tfcore import DataType, ResourceHandle, Tensor, Variant

LAYOUTS = ("content", "fields")
CONTENT, FLOAT_VAL, DOUBLE_VAL, INT_VAL, STRING_VAL, SCOMPLEX_VAL, INT64_VAL = range(4, 11)
BOOL_VAL, DCOMPLEX_VAL, HALF_VAL, HANDLE_VAL, VARIANT_VAL, UINT32_VAL, UINT64_VAL = range(11, 18)
FLOAT8_VAL = 18

DTYPES = [DataType(number) for number in range(1, 34)]
NUMBERS = [dtype for dtype in DTYPES if dtype.name not in ("STRING", "RESOURCE", "VARIANT")]
INTEGERS = [dtype for dtype in NUMBERS if "INT" in dtype.name]
COMPLEX = [DataType.COMPLEX64, DataType.COMPLEX128]
FLOATS = [dtype for dtype in NUMBERS if dtype not in (*INTEGERS, *COMPLEX, DataType.BOOL)]

GOLDEN = golden.load_rows("tensors")
HANDLE = ResourceHandle("/device:CPU:0", "c", "n", 7, "Var", [("float32", [2, None])])


def get_name(value):
    return getattr(value, "name", None)


def make_golden_tensor(literal):
    """Build a Tensor from its literal representation in a golden file."""

    def make_element(value):
        if literal[0] == DataType.VARIANT:
            return Variant(*value[:2], map(make_golden_tensor, value[2]))
        return ResourceHandle(*value) if literal[0] == DataType.RESOURCE else value

    return Tensor(golden.make_array(literal, make_element), literal[0])


def encode_tensor(dtype, shape, *fields):
    """Return the bytes of a TensorProto."""
    header = oracle.encode_varint_field(
        1, int(DataType[dtype] if isinstance(dtype, str) else dtype)
    )
    return header + oracle.encode_message_field(2, oracle.encode_shape(shape)) + b"".join(fields)


def encode_variant_tensor(*tensors):
    """Return the bytes of a scalar variant tensor that contains these serialized tensors."""
    fields = [oracle.encode_bytes_field(3, tensor) for tensor in tensors]
    return encode_tensor("VARIANT", [], oracle.encode_message_field(VARIANT_VAL, *fields))


def encode_float_field(field, values, dtype="<f4"):
    return oracle.encode_bytes_field(field, np.array(values, dtype).tobytes())


def get_integer_range(dtype):
    """Return the minimum and maximum values of an integer type."""
    info = ml_dtypes.iinfo(dtype.numpy_dtype)
    return int(info.min), int(info.max)


def assert_same_array(actual, expected):
    """Assert that two arrays have the same dtype, shape, and bits or objects."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.hasobject:
        assert actual.tolist() == expected.tolist()
    else:
        assert actual.tobytes() == expected.tobytes()


def make_sample_tensors():
    """Return a dict with one tensor for each storage representation."""
    return {
        "floats": Tensor([[1.5, -2.0], [0.0, 4.0]]),
        "integers": Tensor([1, -1, 300, 2**40]),
        "bools": Tensor([True, False]),
        "complex": Tensor([1 + 2j], "complex64"),
        "float8": Tensor([1.5, -2], "float8_e4m3fn"),
        "strings": Tensor([b"", b"a\0", "é" * 70]),
        "handles": Tensor([ResourceHandle(), HANDLE]),
        "variants": Tensor([Variant("T", b"m", [[1, 2], "s", Variant("U", b"", [HANDLE])])]),
    }


shapes = st.lists(st.integers(0, 5), max_size=4).map(tuple) | st.tuples(st.integers(60, 600))


@st.composite
def arrays(draw, dtype):
    """Draw an array of strings or of numbers: arbitrary bit patterns and mixed varint sizes."""
    shape = draw(shapes)
    size, generator = math.prod(shape), np.random.default_rng(draw(st.integers(0, 2**32)))
    if dtype is DataType.STRING:
        sizes = generator.integers(0, draw(st.sampled_from([1, 4, 300])), size)
        return np.fromiter(map(generator.bytes, sizes), object, size).reshape(shape)
    if dtype is DataType.BOOL:
        return np.asarray(generator.random(shape) < 0.5)
    if dtype in INTEGERS:
        low, high = get_integer_range(dtype)
        values = generator.integers(low, high, size, "i8" if low else "u8", endpoint=True)
        values >>= generator.integers(0, draw(st.integers(1, high.bit_length() + 1)), size, "u1")
        return values.astype(dtype.numpy_dtype).reshape(shape)
    data = np.frombuffer(generator.bytes(size * dtype.numpy_dtype.itemsize), np.uint8)
    mask = 15 if dtype is DataType.FLOAT4_E2M1FN else 255
    return (data & mask).view(dtype.numpy_dtype).reshape(shape)
