"""Feature specs: the expected dtype and shape of each feature of an Example."""

import dataclasses
import functools
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tfcore._codec.example_parser import CompiledSpec
from tfcore.dtypes import DataType, DTypeLike
from tfcore.errors import InvalidArgumentError, add_context
from tfcore.ragged import Ragged
from tfcore.records._column_builder import MemoryBudget
from tfcore.records._encoded_specs import ImageFeature, RawFeature, TensorFeature
from tfcore.records._partitions import partition_rows, reshape_elements
from tfcore.records._spec_base import (
    DecodedFeature,
    FeatureSpec,
    encode_default,
    get_stored_dtype,
    validate_default,
    validate_full_shape,
    validate_list_dtype,
)

__all__ = [
    "Feature",
    "FixedLenFeature",
    "FixedLenSequenceFeature",
    "ImageFeature",
    "OptionalFeature",
    "RawFeature",
    "TensorFeature",
    "VarLenFeature",
    "as_spec",
    "get_stored_dtype",
]


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class FixedLenFeature(FeatureSpec):
    """A feature with the same number of values in every record. It parses to `[batch, *shape]`.

    Args:
        shape: The fully defined shape of each record's values.
        dtype: An integer, bool, float or string type.
        default_value: Used for a record in which the feature is missing: a scalar, or one value
            for each element. If it is `None`, such a record is an error.

    Raises:
        InvalidArgumentError: If a size is unknown or zero, if an Example cannot store `dtype`, or
            if `default_value` does not match `shape` or `dtype`.

    >>> FixedLenFeature([2], "int32", default_value=-1)
    FixedLenFeature([2], "int32", default_value=-1)
    """

    shape: tuple[int, ...]
    dtype: DataType
    default_value: Any = None

    def __init__(self, shape: Any, dtype: DTypeLike, default_value: Any = None) -> None:
        self._set_fields(shape=validate_full_shape(shape), dtype=validate_list_dtype(dtype))
        value_count = math.prod(self.shape)
        self._set_fields(default_value=validate_default(default_value, self.dtype, value_count))

    @functools.cached_property
    def _compiled(self) -> CompiledSpec:
        defaults = encode_default(self.default_value, self.dtype)
        return CompiledSpec("fixed", self.dtype.numpy_dtype, self.shape, not defaults, defaults)


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class FixedLenSequenceFeature(FeatureSpec):
    """A feature with any number of steps of one shape. It parses to `[batch, steps, *shape]`.

    Args:
        shape: The fully defined shape of each step.
        dtype: An integer, bool, float or string type.
        allow_missing: Whether a record in which the feature is missing has zero steps. It must be
            true, except for a feature list of a SequenceExample.
        default_value: The scalar that pads each row to the longest; by default 0 or `b""`.

    Raises:
        InvalidArgumentError: If a size is unknown or zero, if an Example cannot store `dtype`, or
            if `default_value` is not a scalar of `dtype`.

    >>> FixedLenSequenceFeature([], "float32", allow_missing=True)
    FixedLenSequenceFeature([], "float32", allow_missing=True)
    """

    shape: tuple[int, ...]
    dtype: DataType
    allow_missing: bool = False
    default_value: Any = None

    def __init__(
        self, shape: Any, dtype: DTypeLike, allow_missing: bool = False, default_value: Any = None
    ) -> None:
        self._set_fields(shape=validate_full_shape(shape), dtype=validate_list_dtype(dtype))
        self._set_fields(allow_missing=bool(allow_missing))
        self._set_fields(default_value=validate_default(default_value, self.dtype, 1))

    @functools.cached_property
    def _compiled(self) -> CompiledSpec:
        padding = encode_default(self.default_value, self.dtype)
        return CompiledSpec(
            "steps", self.dtype.numpy_dtype, self.shape, not self.allow_missing, padding
        )


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class VarLenFeature(DecodedFeature):
    """A feature with any number of elements. It parses to a `Ragged` of `[count, *shape]`.

    Args:
        dtype: An integer, bool, float or string type.
        value_key: The feature's key in the records, if it differs from its name in the spec.
        shape: The fully defined shape of each element.
        partitions: Adds a level of nested lists for each item, outermost first. An item is the key
            of an int64 feature that has the length of each list, or an integer length for all.

    Raises:
        InvalidArgumentError: If an Example cannot store `dtype`, or a size is unknown or zero.
        TypeError: If `value_key` is not a string, or a partition is not a string or an integer.

    >>> from tfcore.records import parse_examples, serialize_example
    >>> record = serialize_example({"xy": [1, 2, 3, 4, 5, 6], "lengths": [2, 1]})
    >>> feature = VarLenFeature("int64", shape=[2], partitions=["lengths"])
    >>> parse_examples([record], {"xy": feature})["xy"].tolist()
    [[[[1, 2], [3, 4]], [[5, 6]]]]
    """

    dtype: DataType
    value_key: str | None = None
    _: dataclasses.KW_ONLY
    shape: tuple[int, ...] = ()
    partitions: tuple[str | int, ...] = ()

    def __init__(
        self,
        dtype: DTypeLike,
        value_key: str | None = None,
        *,
        shape: Any = (),
        partitions: Iterable[str | int] = (),
    ) -> None:
        if value_key is not None and not isinstance(value_key, str):
            raise TypeError(f"value_key must be a str, got {type(value_key).__name__}")
        if isinstance(partitions, (str, bytes)):
            raise TypeError(f"partitions must be a list of keys and lengths, got {partitions!r}")
        self._set_fields(dtype=validate_list_dtype(dtype), value_key=value_key)
        self._set_fields(shape=validate_full_shape(shape))
        self._set_fields(partitions=tuple(map(_validate_partition, partitions)))

    @functools.cached_property
    def _compiled(self) -> CompiledSpec | None:
        if self.shape or self.partitions:
            return None
        return CompiledSpec("ragged", self.dtype.numpy_dtype, key=self.value_key)

    def _get_inputs(self, name: str) -> Sequence[tuple[str, DataType]]:
        length_inputs = [(key, DataType.INT64) for key in self.partitions if isinstance(key, str)]
        return [(name if self.value_key is None else self.value_key, self.dtype), *length_inputs]

    def _decode_rows(self, inputs: Sequence[Ragged], budget: MemoryBudget) -> Ragged:
        lengths = iter(inputs[1:])
        partitions = [
            (item, next(lengths)) if isinstance(item, str) else item for item in self.partitions
        ]
        return partition_rows(reshape_elements(inputs[0], self.shape, budget), partitions)


def _validate_partition(partition: Any) -> str | int:
    if isinstance(partition, str):
        return partition
    if not hasattr(partition, "__index__"):
        raise TypeError(f"a partition must be a str or an integer, got {type(partition).__name__}")
    if not 0 < (length := operator.index(partition)) < 2**31:
        raise InvalidArgumentError(f"a partition's length must be in [1, 2**31), got {length}")
    return length


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class OptionalFeature(FeatureSpec):
    """A feature with one value or none. It parses to a `Ragged`, or to a nullable Arrow column.

    Args:
        dtype: An integer, bool, float or string type.

    Raises:
        InvalidArgumentError: If an Example cannot store `dtype`.

    >>> OptionalFeature(int)
    OptionalFeature("int64")
    """

    dtype: DataType

    def __init__(self, dtype: DTypeLike) -> None:
        self._set_fields(dtype=validate_list_dtype(dtype))

    @functools.cached_property
    def _compiled(self) -> CompiledSpec:
        return CompiledSpec("optional", self.dtype.numpy_dtype)


type Feature = (
    FixedLenFeature
    | FixedLenSequenceFeature
    | VarLenFeature
    | OptionalFeature
    | RawFeature
    | TensorFeature
    | ImageFeature
)


def _convert_tensorflow_feature(feature: Any) -> Feature:
    """Convert a `tf.io` feature, which is a named tuple and is identified by its fields."""
    fields = getattr(feature, "_fields", ())
    if fields == ("shape", "dtype", "default_value"):
        return FixedLenFeature(*feature)
    if fields == ("shape", "dtype", "allow_missing", "default_value"):
        return FixedLenSequenceFeature(*feature)
    if fields == ("dtype",):
        return VarLenFeature(feature.dtype)
    if "partitions" not in fields:
        raise TypeError(
            "expected a feature spec, such as FixedLenFeature or VarLenFeature, "
            f"got {type(feature).__name__}"
        )
    partitions = [_convert_tensorflow_partition(partition) for partition in feature.partitions]
    shape: list[int] = []
    while partitions and not isinstance(partitions[-1], str):
        shape.insert(0, partitions.pop())
    return VarLenFeature(feature.dtype, feature.value_key, shape=shape, partitions=partitions)


def _convert_tensorflow_partition(partition: Any) -> Any:
    # RowLengths, RowSplits and the others have the same single field, so compare class names.
    class_name = type(partition).__name__
    if class_name not in ("RowLengths", "UniformRowLength"):
        raise InvalidArgumentError(
            f"a RaggedFeature's partitions must be RowLengths or UniformRowLength, got {class_name}"
        )
    return partition[0]


_SCALAR_TYPES = frozenset([type(None), bool, int, float, bytes, str])
_MAX_CACHED_FEATURES = 4096
_MAX_CACHED_FIELD_LENGTH = 64  # items in a shape or a default

# Maps id(feature) to the feature (which keeps the id unique), a copy of its fields, and the result.
_CONVERSION_CACHE: dict[int, tuple[Any, tuple[Any, ...], Feature]] = {}


def _is_cacheable(field: Any) -> bool:
    if type(field) in (list, tuple):
        return len(field) <= _MAX_CACHED_FIELD_LENGTH and _SCALAR_TYPES.issuperset(map(type, field))
    return type(field) in _SCALAR_TYPES


def _convert_with_cache(feature: Any) -> Feature:
    """Convert a `tf.io` feature once, because conversion is far slower than parsing a record.

    Its list fields are mutable, so they are compared on every call. Arrays are not cached.
    """
    if (cached := _CONVERSION_CACHE.get(id(feature))) and cached[1] == feature:
        return cached[2]
    result = _convert_tensorflow_feature(feature)
    if all(field is feature.dtype or _is_cacheable(field) for field in feature):
        if len(_CONVERSION_CACHE) >= _MAX_CACHED_FEATURES:
            _CONVERSION_CACHE.clear()
        fields = tuple(field.copy() if type(field) is list else field for field in feature)
        _CONVERSION_CACHE[id(feature)] = feature, fields, result
    return result


def as_spec(features: Mapping[str, Any]) -> dict[str, Feature]:
    """Return a copy of `features` in which each `tf.io` feature is replaced by tfcore's."""
    if not isinstance(features, Mapping):
        raise TypeError(f"a spec must map names to features, got {type(features).__name__}")
    spec = dict(features)
    for name, feature in spec.items():
        if not isinstance(name, str):
            raise TypeError(f"a feature's name must be a str, got {type(name).__name__}")
        if not isinstance(feature, FeatureSpec):
            try:
                spec[name] = _convert_with_cache(feature)
            except (InvalidArgumentError, TypeError) as error:
                raise add_context(error, f"feature {name!r}") from None
    return spec
