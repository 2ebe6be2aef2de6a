"""The values in the golden checkpoints. This imports neither tfcore nor TensorFlow."""

import random
from pathlib import Path

import ml_dtypes
import numpy as np

GOLDEN_DIRECTORY = Path(__file__).parents[1] / "data" / "checkpoints"
DATA_SUFFIX = ".data-00000-of-00001"
VALUE_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"
GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"

V1_DTYPES = """float16 float32 float64 int8 int16 int32 int64 uint8 uint16 bool complex64 complex128
    qint8 quint8 qint32 string""".split()  # noqa: SIM905
NEWER_DTYPES = """uint32 uint64 qint16 quint16 bfloat16 int4 uint4 int2 uint2 float8_e5m2
    float8_e4m3fn float8_e4m3fnuz float8_e4m3b11fnuz float8_e5m2fnuz float4_e2m1fn"""
DTYPES = V1_DTYPES + NEWER_DTYPES.split()


def get_numpy_dtype(dtype):
    name = "object" if dtype == "string" else dtype.removeprefix("q")
    return np.dtype(getattr(ml_dtypes, name, name))


def make_array(dtype, shape):
    """Return an array whose adjacent elements differ, with negative values for signed dtypes."""
    numbers = np.arange(int(np.prod(shape))).reshape(shape)
    if dtype == "string":
        strings = [bytes([n % 256, 0]) * (n * 23 % 70) for n in numbers.ravel().tolist()]
        return np.array(strings, object).reshape(shape)
    if dtype in ("bool", "int2", "uint2"):
        numbers = numbers % 2 - (dtype == "int2")
    elif dtype.startswith("complex"):
        numbers = numbers - 0.5j * (numbers + 1)
    elif "float" in dtype:
        numbers = (numbers - 3) / 2
    else:
        numbers = numbers - 3 * ("uint" not in dtype)
    return np.asarray(numbers).astype(get_numpy_dtype(dtype))


def make_all_dtype_cases(dtypes=DTYPES):
    """Return name -> (dtype, array), not sorted by name."""
    shapes = {"matrix": (2, 3), "scalar": (), "empty": (0, 2)}
    return {
        f"{dtype}/{shape_name}": (dtype, make_array(dtype, shape))
        for shape_name, shape in shapes.items()
        for dtype in dtypes
    }


# name -> (dtype, shape, slices), where a slice has a (start, length) or None for each axis.
PARTITIONED = {
    "rows": ("float32", (5, 3), [[(3, 2), None], [(0, 3), None]]),
    "columns": ("int64", (2, 70), [[(0, 2), (0, 64)], [(0, 2), (64, 6)]]),
    "boxes": ("float16", (4, 4), [[(0, 1), None], [(1, 3), (0, 3)], [(1, 3), (3, 1)]]),
    "words": ("string", (2, 3), [[None, (0, 1)], [None, (1, 2)]]),
}


def iter_slices(name):
    """Yield each slice's array and its TensorFlow `shape_and_slice` string."""
    dtype, shape, slices = PARTITIONED[name]
    for extents in slices:
        index = tuple(
            slice(None) if extent is None else slice(extent[0], sum(extent)) for extent in extents
        )
        slice_spec = ":".join(
            "-" if extent is None else "{},{}".format(*extent) for extent in extents
        )
        yield make_array(dtype, shape)[index], f"{' '.join(map(str, shape))} {slice_spec}"


def make_large_key_sets():
    """Return lists of keys whose indexes have several blocks. Only their digests are stored."""
    generator = random.Random(0)
    keys = {generator.randbytes(generator.randint(1, 300)) for _ in range(5000)}
    return {
        "many names": [f"tower_{n % 97}/unit_{n}/kernel".encode() for n in range(20_000)],
        "any bytes": [*sorted(keys, key=lambda key: key[::-1]), b"\xff" * 400],
        "a long name": [b"a", b"b" * 600_000, b"b" * 600_001, b"c"],
    }
