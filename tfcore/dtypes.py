"""TensorFlow's element types, and the single table of their properties."""

import enum
import functools
import importlib
from typing import Any, NamedTuple, Protocol

import numpy as np

from tfcore.errors import InvalidArgumentError

__all__ = ["DTypeLike", "DataType", "as_dtype"]

_REF_OFFSET = 100


class DataType(enum.IntEnum):
    """An element type, with TensorFlow's enum name and number.

    It prints as its name in TensorFlow's Python API, and compares equal to that name. Like
    `tf.DType`, it hashes as its number. The `_REF` members occur only in kernel definitions.

    >>> print(DataType.FLOAT)
    float32
    >>> DataType.FLOAT == "float32", DataType.FLOAT.value, DataType.FLOAT.numpy_dtype
    (True, 1, dtype('float32'))
    """

    INVALID = 0
    FLOAT, FLOAT_REF = 1, 101
    DOUBLE, DOUBLE_REF = 2, 102
    INT32, INT32_REF = 3, 103
    UINT8, UINT8_REF = 4, 104
    INT16, INT16_REF = 5, 105
    INT8, INT8_REF = 6, 106
    STRING, STRING_REF = 7, 107
    COMPLEX64, COMPLEX64_REF = 8, 108
    INT64, INT64_REF = 9, 109
    BOOL, BOOL_REF = 10, 110
    QINT8, QINT8_REF = 11, 111
    QUINT8, QUINT8_REF = 12, 112
    QINT32, QINT32_REF = 13, 113
    BFLOAT16, BFLOAT16_REF = 14, 114
    QINT16, QINT16_REF = 15, 115
    QUINT16, QUINT16_REF = 16, 116
    UINT16, UINT16_REF = 17, 117
    COMPLEX128, COMPLEX128_REF = 18, 118
    HALF, HALF_REF = 19, 119
    RESOURCE, RESOURCE_REF = 20, 120
    VARIANT, VARIANT_REF = 21, 121
    UINT32, UINT32_REF = 22, 122
    UINT64, UINT64_REF = 23, 123
    FLOAT8_E5M2, FLOAT8_E5M2_REF = 24, 124
    FLOAT8_E4M3FN, FLOAT8_E4M3FN_REF = 25, 125
    FLOAT8_E4M3FNUZ, FLOAT8_E4M3FNUZ_REF = 26, 126
    FLOAT8_E4M3B11FNUZ, FLOAT8_E4M3B11FNUZ_REF = 27, 127
    FLOAT8_E5M2FNUZ, FLOAT8_E5M2FNUZ_REF = 28, 128
    INT4, INT4_REF = 29, 129
    UINT4, UINT4_REF = 30, 130
    INT2, INT2_REF = 31, 131
    UINT2, UINT2_REF = 32, 132
    FLOAT4_E2M1FN, FLOAT4_E2M1FN_REF = 33, 133

    def __str__(self) -> str:
        name = DTYPE_INFO[self.base].name if self.base else "invalid"
        return f"{name}_ref" if self.is_ref else name

    def __format__(self, format_spec: str) -> str:
        is_integer_format = format_spec.endswith(tuple("bdnoxX"))
        return format(self.value if is_integer_format else str(self), format_spec)

    def __eq__(self, other: object) -> bool:
        return (
            _DTYPE_BY_NAME.get(other) is self if isinstance(other, str) else int.__eq__(self, other)
        )

    def __ne__(self, other: object) -> bool:
        return not self.__eq__(other) if isinstance(other, str) else int.__ne__(self, other)

    __hash__ = int.__hash__

    @property
    def proto_name(self) -> str:
        """The name of the protobuf enum value.

        >>> DataType.HALF.proto_name
        'DT_HALF'
        """
        return f"DT_{self.name}"

    @property
    def is_ref(self) -> bool:
        """Whether this is a reference type.

        >>> DataType.FLOAT.is_ref, DataType.FLOAT_REF.is_ref
        (False, True)
        """
        return self > _REF_OFFSET

    @property
    def base(self) -> DataType:
        """The non-reference counterpart of a reference type; otherwise the type itself.

        >>> DataType.FLOAT_REF.base
        <DataType.FLOAT: 1>
        """
        return DataType(self % _REF_OFFSET)

    @property
    def numpy_dtype(self) -> np.dtype[Any]:
        """The NumPy dtype of a tensor's array.

        >>> DataType.QINT8.numpy_dtype
        dtype('int8')

        Raises:
            InvalidArgumentError: This is `INVALID` or a reference type.
        """
        return _load_numpy_dtype(get_dtype_info(self).array)

    @property
    def as_numpy_dtype(self) -> type[Any]:
        """The scalar type of a tensor's array, like `tf.DType.as_numpy_dtype`.

        A reference type maps to its base type's, and a quantized type to its integer type.

        >>> DataType.FLOAT.as_numpy_dtype, DataType.STRING.as_numpy_dtype
        (<class 'numpy.float32'>, <class 'object'>)

        Raises:
            InvalidArgumentError: This is `INVALID`.
        """
        dtype = self.base.numpy_dtype
        return object if dtype.kind == "O" else dtype.type


class _TensorFlowDType(Protocol):
    @property
    def as_datatype_enum(self) -> int: ...


class _PyTorchDType(Protocol):
    @property
    def is_floating_point(self) -> bool: ...


type DTypeLike = DataType | int | str | np.dtype[Any] | type | _TensorFlowDType | _PyTorchDType


class DTypeInfo(NamedTuple):
    """The properties of an element type that the codecs, converters and runtime use."""

    name: str  # in TensorFlow's Python API
    kind: str  # bool, int, uint, float, complex, string, resource or variant
    bits: int  # per element (stored in at least one byte); 0 for variable-size types
    array: str  # import path of the NumPy scalar type
    field: str  # name of the typed TensorProto field
    content: bool  # whether make_tensor_proto uses tensor_content for more than one element
    dlpack: int | None  # DLPack type code
    tfrt: str | None  # TFRT dtype name


# fmt: off
_ROWS = (
    # name                 kind        bits array                           field                  content dlpack tfrt
    ("float32",            "float",    32,  "numpy.float32",                "float_val",           True,  2,    "F32"),
    ("float64",            "float",    64,  "numpy.float64",                "double_val",          True,  2,    "F64"),
    ("int32",              "int",      32,  "numpy.int32",                  "int_val",             True,  0,    "I32"),
    ("uint8",              "uint",     8,   "numpy.uint8",                  "int_val",             True,  1,    "UI8"),
    ("int16",              "int",      16,  "numpy.int16",                  "int_val",             True,  0,    "I16"),
    ("int8",               "int",      8,   "numpy.int8",                   "int_val",             True,  0,    "I8"),
    ("string",             "string",   0,   "numpy.object_",                "string_val",          False, None, "STRING"),
    ("complex64",          "complex",  64,  "numpy.complex64",              "scomplex_val",        False, 5,    "COMPLEX64"),
    ("int64",              "int",      64,  "numpy.int64",                  "int64_val",           True,  0,    "I64"),
    ("bool",               "bool",     8,   "numpy.bool",                   "bool_val",            False, 6,    "I1"),
    ("qint8",              "int",      8,   "numpy.int8",                   "int_val",             True,  0,    "QI8"),
    ("quint8",             "uint",     8,   "numpy.uint8",                  "int_val",             True,  1,    "QUI8"),
    ("qint32",             "int",      32,  "numpy.int32",                  "int_val",             True,  0,    "QI32"),
    ("bfloat16",           "float",    16,  "ml_dtypes.bfloat16",           "half_val",            True,  4,    "BF16"),
    ("qint16",             "int",      16,  "numpy.int16",                  "int_val",             True,  0,    "QI16"),
    ("quint16",            "uint",     16,  "numpy.uint16",                 "int_val",             True,  1,    "QUI16"),
    ("uint16",             "uint",     16,  "numpy.uint16",                 "int_val",             False, 1,    "UI16"),
    ("complex128",         "complex",  128, "numpy.complex128",             "dcomplex_val",        False, 5,    "COMPLEX128"),
    ("float16",            "float",    16,  "numpy.float16",                "half_val",            True,  2,    "F16"),
    ("resource",           "resource", 0,   "numpy.object_",                "resource_handle_val", False, None, "RESOURCE"),
    ("variant",            "variant",  0,   "numpy.object_",                "variant_val",         False, None, "VARIANT"),
    ("uint32",             "uint",     32,  "numpy.uint32",                 "uint32_val",          True,  1,    "UI32"),
    ("uint64",             "uint",     64,  "numpy.uint64",                 "uint64_val",          True,  1,    "UI64"),
    ("float8_e5m2",        "float",    8,   "ml_dtypes.float8_e5m2",        "float8_val",          True,  12,   None),
    ("float8_e4m3fn",      "float",    8,   "ml_dtypes.float8_e4m3fn",      "float8_val",          True,  10,   None),
    ("float8_e4m3fnuz",    "float",    8,   "ml_dtypes.float8_e4m3fnuz",    "float8_val",          True,  11,   None),
    ("float8_e4m3b11fnuz", "float",    8,   "ml_dtypes.float8_e4m3b11fnuz", "float8_val",          True,  9,    None),
    ("float8_e5m2fnuz",    "float",    8,   "ml_dtypes.float8_e5m2fnuz",    "float8_val",          True,  13,   None),
    ("int4",               "int",      4,   "ml_dtypes.int4",               "int_val",             False, None, None),
    ("uint4",              "uint",     4,   "ml_dtypes.uint4",              "int_val",             False, None, None),
    ("int2",               "int",      2,   "ml_dtypes.int2",               "int_val",             False, None, None),
    ("uint2",              "uint",     2,   "ml_dtypes.uint2",              "int_val",             False, None, None),
    ("float4_e2m1fn",      "float",    4,   "ml_dtypes.float4_e2m1fn",      "float8_val",          True,  17,   None),
)
# fmt: on

# _ROWS is sorted by enum number, starting at 1.
DTYPE_INFO = {DataType(number): DTypeInfo(*row) for number, row in enumerate(_ROWS, 1)}

_DTYPE_BY_NAME = {
    **{info.name: dtype for dtype, info in DTYPE_INFO.items()},
    **{f"{info.name}_ref": DataType(dtype + _REF_OFFSET) for dtype, info in DTYPE_INFO.items()},
    **{dtype.name.lower(): dtype for dtype in DataType},
}
# Excludes quantized types, which share the NumPy dtype of an integer type.
_DTYPE_BY_NUMPY_NAME = {
    row.name: dtype for dtype, row in DTYPE_INFO.items() if row.array.endswith(f".{row.name}")
}


def get_dtype_info(dtype: DataType) -> DTypeInfo:
    """Return the properties of `dtype`, which must not be `INVALID` or a reference type."""
    if dtype not in DTYPE_INFO:
        raise InvalidArgumentError(f"no tensor has the dtype {dtype.proto_name}")
    return DTYPE_INFO[dtype]


@functools.cache
def _load_numpy_dtype(path: str) -> np.dtype[Any]:
    module, _, name = path.partition(".")
    dtype: np.dtype[Any] = np.dtype(getattr(importlib.import_module(module), name))
    return dtype


def as_dtype(value: DTypeLike) -> DataType:
    """Convert a value to a `DataType`.

    >>> as_dtype("float32") is as_dtype("DT_FLOAT") is as_dtype(np.float32) is as_dtype(1)
    True

    Args:
        value: An enum number, a name, a Python type, or a NumPy, TensorFlow or PyTorch dtype.

    Returns:
        The corresponding `DataType`.

    Raises:
        InvalidArgumentError: TensorFlow has no such type.
        TypeError: `value` is not a dtype specifier.
    """
    if isinstance(value, DataType):
        return value
    if isinstance(value, str):
        result = _DTYPE_BY_NAME.get(value.lower().removeprefix("dt_"))
    elif value is float:  # float32 in TensorFlow, but float64 in NumPy
        result = DataType.FLOAT
    elif isinstance(value, (np.dtype, type)):
        result = _from_numpy(value)
    elif type(value).__module__ == "torch" and type(value).__name__ == "dtype":
        result = _DTYPE_BY_NAME.get(str(value).removeprefix("torch."))
    else:
        number = getattr(value, "as_datatype_enum", value)
        if isinstance(number, bool) or not isinstance(number, (int, np.integer)):
            raise TypeError(f"expected a dtype, got {value!r}")
        result = DTYPE_BY_NUMBER.get(int(number))
    if result is None:
        raise InvalidArgumentError(f"{value!r} is not a TensorFlow dtype")
    return result


DTYPE_BY_NUMBER = {dtype.value: dtype for dtype in DataType}


@functools.lru_cache(maxsize=256)
def _from_numpy(value: np.dtype[Any] | type) -> DataType | None:
    dtype: np.dtype[Any] = np.dtype(value)
    if dtype.kind == "O" and isinstance(value, type) and value not in (object, np.object_):
        return None  # NumPy maps any class to its object dtype
    if dtype.kind in "OSUT":
        return DataType.STRING
    if dtype.names is None:
        return _DTYPE_BY_NUMPY_NAME.get(dtype.name)
    # TensorFlow represents a quantized type as a structured dtype with one field of that name.
    result = _DTYPE_BY_NAME.get(dtype.names[0]) if len(dtype.names) == 1 else None
    if result in DTYPE_INFO and dtype[0].name == result.numpy_dtype.name:
        return result
    return None
