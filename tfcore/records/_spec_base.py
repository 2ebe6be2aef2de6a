"""The base class of feature specs, and the validation of their fields."""

import dataclasses
import math
import operator
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from tfcore._codec.example_parser import CompiledSpec
from tfcore.dtypes import DataType, DTypeLike, as_dtype, get_dtype_info
from tfcore.errors import InvalidArgumentError, add_context
from tfcore.ragged import Ragged
from tfcore.records._column_builder import MemoryBudget, Shape
from tfcore.tensor import Tensor

__all__ = [
    "DecodedFeature",
    "FeatureSpec",
    "encode_default",
    "get_stored_dtype",
    "validate_default",
    "validate_full_shape",
    "validate_list_dtype",
    "validate_partial_shape",
]

_STORED_DTYPES = {
    **dict.fromkeys(["bool", "int", "uint"], DataType.INT64),
    "float": DataType.FLOAT,
    "string": DataType.STRING,
}
_MAX_VALUE_COUNT = 2**31 - 1  # a value takes at least one byte, and a message is under 2 GiB
_MAX_RANK = 62  # NumPy's maximum, minus the batch axis and the step axis


class FeatureSpec:
    """Base of the spec dataclasses: a `repr` that is valid Python, and a pickle of the fields."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def _set_fields(self, **fields: Any) -> None:
        self.__dict__.update(fields)

    def __repr__(self) -> str:
        arguments = []
        for name, field in self.__dataclass_fields__.items():
            value = getattr(self, name)
            if field.default is dataclasses.MISSING:
                arguments.append(_format_literal(value))
            elif value is not field.default:
                arguments.append(f"{name}={_format_literal(value)}")
        return f"{type(self).__name__}({', '.join(arguments)})"

    def __reduce__(self) -> tuple[Any, ...]:
        fields = self.__dataclass_fields__.values()
        positional = tuple(getattr(self, field.name) for field in fields if not field.kw_only)
        keywords = {field.name: getattr(self, field.name) for field in fields if field.kw_only}
        return type(self), positional, keywords or None


class DecodedFeature(FeatureSpec):
    """A spec whose column is computed from one or more lists that the Cython parser has read."""

    @property
    def _compiled(self) -> CompiledSpec | None:
        """The compiled spec if the Cython parser produces the column directly, otherwise None."""
        return None

    @property
    def _has_array_rows(self) -> bool:
        """Whether the column contains an object array of arrays."""
        return False

    def _get_inputs(self, name: str) -> Sequence[tuple[str, DataType]]:
        """Return the key and the dtype of each list to read. The values come first."""
        raise NotImplementedError

    def _decode_rows(self, inputs: Sequence[Ragged], budget: MemoryBudget) -> Any:
        """Return a column with one row for each row of `inputs`. Raises `RowError`."""
        raise NotImplementedError


def get_stored_dtype(dtype: DataType) -> DataType:
    """Return the type in which an Example stores values of `dtype`: int64, float32 or string."""
    info = get_dtype_info(dtype)
    if info.kind not in _STORED_DTYPES:
        raise InvalidArgumentError(
            f"dtype must be an integer, bool, float or string type, got {info.name}"
        )
    return _STORED_DTYPES[info.kind]


def validate_list_dtype(value: DTypeLike) -> DataType:
    """Return a dtype into which the values of a Feature's list can be parsed."""
    dtype = as_dtype(value)
    get_stored_dtype(dtype)
    if 0 < (info := get_dtype_info(dtype)).bits < 8:
        raise InvalidArgumentError(f"dtype must have at least 8 bits, got {info.name}")
    return dtype


def validate_partial_shape(shape: Any) -> Shape:
    """Return `shape` as a tuple of positive sizes, with None for each unknown size."""
    try:
        sizes = list(shape) if np.iterable(shape) else [operator.index(shape)]
        dims = tuple(None if size is None else operator.index(size) for size in sizes)
    except TypeError:
        raise TypeError(f"shape must be a sequence of integers, got {shape!r}") from None
    known_dims = [size for size in dims if size is not None]
    if any(size < 1 for size in known_dims):
        raise InvalidArgumentError(f"each known size in shape must be positive, got {list(dims)}")
    if len(dims) > _MAX_RANK:
        raise InvalidArgumentError(f"shape's rank {len(dims)} exceeds the maximum of {_MAX_RANK}")
    if math.prod(known_dims) > _MAX_VALUE_COUNT:
        raise InvalidArgumentError(
            f"shape {list(dims)} exceeds the maximum of {_MAX_VALUE_COUNT} elements"
        )
    return dims


def validate_full_shape(shape: Any) -> tuple[int, ...]:
    """Return `shape` as a tuple of positive sizes."""
    dims = validate_partial_shape([None] if shape is None else shape)
    if None in dims:
        raise InvalidArgumentError(
            f"shape must be fully defined, got {shape!r}; for a variable number of values, "
            "use VarLenFeature or FixedLenSequenceFeature"
        )
    return dims  # type: ignore[return-value]


def validate_default(value: Any, dtype: DataType, value_count: int) -> Any:
    """Return `default_value` as None, a Python scalar, or a flat tuple of `value_count` scalars."""
    if value is None:
        return None
    try:
        array = Tensor(value, dtype).numpy()
    except (InvalidArgumentError, TypeError) as error:
        raise add_context(error, "default_value") from None
    if array.ndim and array.size != value_count:
        raise InvalidArgumentError(f"default_value has {array.size} values, expected {value_count}")
    return array.item() if array.size == 1 else tuple(array.ravel().tolist())


def encode_default(default: Any, dtype: DataType) -> tuple[bytes, ...]:
    """Return a validated default as a compiled spec accepts it."""
    if default is None:
        return ()
    values = default if isinstance(default, tuple) else (default,)
    return values if dtype is DataType.STRING else (np.array(values, dtype.numpy_dtype).tobytes(),)


def _format_literal(value: Any) -> str:
    """Return Python source code for a field of a spec."""
    if isinstance(value, DataType):
        return f'"{get_dtype_info(value).name}"'
    if isinstance(value, tuple):
        return f"[{', '.join(map(_format_literal, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return repr(value)
