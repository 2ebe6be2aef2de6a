"""Shapes whose rank or sizes may be unknown."""

import math
import operator
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple, SupportsIndex

from tfcore._limits import MAX_RANK
from tfcore.dtypes import DataType
from tfcore.errors import InvalidArgumentError

__all__ = ["DtypeAndShape", "PartialTensorShape", "ShapeLike"]

MAX_ELEMENTS = 2**63 - 1

type ShapeLike = Iterable[SupportsIndex | None] | None


def _normalize_dims(sizes: Iterable[SupportsIndex | None]) -> tuple[int | None, ...]:
    if isinstance(sizes, (str, bytes)) or not isinstance(sizes, Iterable):
        raise TypeError(f"shape must be a sequence of integers or None, got {sizes!r}")
    numbers = [-1 if size is None else operator.index(size) for size in islice(sizes, MAX_RANK + 1)]
    if len(numbers) > MAX_RANK:
        raise InvalidArgumentError(f"the rank of shape exceeds the maximum of {MAX_RANK}")
    return tuple([None if size < 0 else size for size in numbers])


def validate_shape(sizes: ShapeLike) -> tuple[int, ...]:
    """Return `sizes` as a tuple, rejecting unknown sizes and a running product beyond int64."""
    if sizes is None:
        raise InvalidArgumentError("a tensor's shape must have a known rank, got None")
    dims = _normalize_dims(sizes)
    count = 1
    for axis, size in enumerate(dims):
        if size is None:
            raise InvalidArgumentError(
                f"dimension {axis} of shape {sizes!r} is negative or unknown"
            )
        count *= size
        if max(count, size) > MAX_ELEMENTS:
            raise InvalidArgumentError(f"the size of shape {list(dims)} overflows int64")
    return dims  # type: ignore[return-value]


class PartialTensorShape:
    """An immutable shape whose rank or dimension sizes may be unknown.

    >>> shape = PartialTensorShape([2, None])
    >>> str(shape), shape.rank, shape.is_compatible_with([2, 5])
    ('[2,?]', 2, True)

    Args:
        dims: The dimension sizes, where `None` or a negative value is an unknown size; or `None`
            for an unknown rank.

    Raises:
        InvalidArgumentError: The rank exceeds 254, or the product of the known sizes overflows
            int64.
        TypeError: `dims` is not a sequence of integers.
    """

    __slots__ = {"dims": "The sizes, with `None` for an unknown one; `None` for an unknown rank."}
    dims: tuple[int | None, ...] | None

    def __init__(self, dims: ShapeLike = None) -> None:
        # A PartialTensorShape or tf.TensorShape of unknown rank is not iterable.
        sizes = None if dims is None or getattr(dims, "rank", 0) is None else _normalize_dims(dims)
        object.__setattr__(self, "dims", sizes)
        if sizes and math.prod(filter(None, sizes)) > MAX_ELEMENTS:
            raise InvalidArgumentError(f"the size of shape {self} overflows int64")

    def __setattr__(self, name: str, value: object) -> None:
        if name == "dims":
            raise AttributeError("cannot assign to dims: PartialTensorShape is immutable")
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if name == "dims":
            raise AttributeError("cannot delete dims: PartialTensorShape is immutable")
        super().__delattr__(name)

    @property
    def rank(self) -> int | None:
        """The number of dimensions, if it is known."""
        return None if self.dims is None else len(self.dims)

    @property
    def num_elements(self) -> int | None:
        """The product of the sizes, if all are known."""
        if self.dims is None or None in self.dims:
            return None
        return math.prod(self.dims)  # type: ignore[arg-type]

    def is_fully_defined(self) -> bool:
        """Return whether the rank and every size are known."""
        return self.num_elements is not None

    def is_compatible_with(self, other: ShapeLike) -> bool:
        """Return whether a tensor could match both shapes.

        Args:
            other: A shape, in any form that the constructor accepts.

        Returns:
            `False` if the ranks or the sizes of a dimension are both known and differ.
        """
        other_dims = PartialTensorShape(other).dims
        if self.dims is None or other_dims is None:
            return True
        return len(self.dims) == len(other_dims) and all(
            a is None or b is None or a == b for a, b in zip(self.dims, other_dims, strict=True)
        )

    def as_list(self) -> list[int | None]:
        """Return the dimension sizes, with `None` for each unknown size.

        Raises:
            InvalidArgumentError: The rank is unknown.
        """
        if self.dims is None:
            raise InvalidArgumentError("expected a shape of known rank, got <unknown>")
        return list(self.dims)

    def __iter__(self) -> Iterator[int | None]:
        return iter(self.as_list())

    def __len__(self) -> int:
        return len(self.as_list())

    def __bool__(self) -> bool:
        return self.dims is not None

    def __getitem__(self, axis: int) -> int | None:
        return self.as_list()[axis]

    def __eq__(self, other: object) -> bool:
        if isinstance(other, PartialTensorShape):
            return self.dims == other.dims
        if isinstance(other, (tuple, list)):
            return self.dims == tuple(other)
        return NotImplemented

    def __hash__(self) -> int:
        return hash(self.dims)

    def __reduce__(self) -> tuple[object, ...]:
        return PartialTensorShape, (self.dims,)

    def __str__(self) -> str:
        if self.dims is None:
            return "<unknown>"
        return f"[{','.join('?' if size is None else str(size) for size in self.dims)}]"

    def __repr__(self) -> str:
        return f"PartialTensorShape({None if self.dims is None else list(self.dims)})"


class DtypeAndShape(NamedTuple):
    """The dtype and shape of a tensor.

    >>> dtype, shape = DtypeAndShape(DataType.FLOAT, PartialTensorShape([None, 3]))
    >>> dtype.name, shape.dims
    ('FLOAT', (None, 3))

    Args:
        dtype: The element type; an `int` if tfcore does not recognize the enum number.
        shape: The shape, which may be partially unknown.
    """

    dtype: DataType | int
    shape: PartialTensorShape
