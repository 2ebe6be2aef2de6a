"""Specs of features that store an entire array in one string."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

from tfcore._codec.string_list import StringList
from tfcore.dtypes import DataType, DTypeLike, as_dtype, get_dtype_info
from tfcore.errors import InvalidArgumentError
from tfcore.ragged import Ragged
from tfcore.records._column_builder import MemoryBudget, Shape
from tfcore.records._images import decode_images
from tfcore.records._partitions import check_row_lengths
from tfcore.records._spec_base import DecodedFeature, validate_partial_shape
from tfcore.records._tensors import decode_raw, decode_tensors

__all__ = ["EncodedFeature", "ImageFeature", "RawFeature", "TensorFeature"]


class EncodedFeature(DecodedFeature):
    """A feature with exactly one string in each record, which encodes an array."""

    shape: Shape
    dtype: DataType

    @property
    def _has_array_rows(self) -> bool:
        return None in self.shape[1:]

    def _get_inputs(self, name: str) -> Sequence[tuple[str, DataType]]:
        return [(name, DataType.STRING)]

    def _decode_rows(self, inputs: Sequence[Ragged], budget: MemoryBudget) -> Any:
        check_row_lengths(inputs[0], 1, "string")
        return self._decode_strings(inputs[0].values, budget)

    def _decode_strings(self, strings: StringList, budget: MemoryBudget) -> Any:
        """Return a column with one row for each string. Raises `RowError`."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class RawFeature(EncodedFeature):
    """A feature with one string of little-endian elements, as `tf.io.decode_raw` reads.

    A fully defined shape parses to an array `[batch, *shape]`. An unknown first size parses to a
    `Ragged`, and any other unknown size to an object array of arrays.

    Args:
        shape: The shape of each record's array. One size may be `None`.
        dtype: A numeric type of at least 8 bits, or bool.
        compression: `"zlib"` if the string is a zlib stream of the elements.

    Raises:
        InvalidArgumentError: If `shape` has several unknown sizes, or if `dtype` or `compression`
            is not supported.

    >>> from tfcore.records import parse_examples, serialize_example
    >>> record = serialize_example({"xy": bytes([1, 0, 2, 0])})
    >>> parse_examples([record], {"xy": RawFeature([2], "int16")})
    {'xy': array([[1, 2]], dtype=int16)}
    """

    shape: Shape
    dtype: DataType
    compression: Literal["zlib"] | None = None

    def __init__(
        self, shape: Any, dtype: DTypeLike, compression: Literal["zlib"] | None = None
    ) -> None:
        self._set_fields(shape=validate_partial_shape(shape), dtype=as_dtype(dtype))
        self._set_fields(compression=compression)
        if self.shape.count(None) > 1:
            raise InvalidArgumentError(
                f"shape must have at most one unknown size, got {list(self.shape)}; "
                "TensorFeature stores each record's shape"
            )
        if (info := get_dtype_info(self.dtype)).bits < 8:
            raise InvalidArgumentError(
                f"dtype must be bool or a numeric type of at least 8 bits, got {info.name}"
            )
        if compression not in (None, "zlib"):
            raise InvalidArgumentError(f"compression must be None or 'zlib', got {compression!r}")

    def _decode_strings(self, strings: StringList, budget: MemoryBudget) -> Any:
        return decode_raw(strings, self.shape, self.dtype, self.compression is not None, budget)


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class TensorFeature(EncodedFeature):
    """A feature with one serialized `TensorProto`, as `tf.io.parse_tensor` reads.

    A fully defined shape parses to an array `[batch, *shape]`. If only the first size is unknown,
    the result is a `Ragged`; otherwise it is an object array of arrays.

    Args:
        shape: The shape of each record's tensor, with `None` for each size that varies.
        dtype: The dtype of each record's tensor.

    Raises:
        InvalidArgumentError: If `dtype` is resource or variant, or a size is not positive.

    >>> from tfcore import serialize_tensor
    >>> from tfcore.records import parse_examples, serialize_example
    >>> records = [serialize_example({"ids": serialize_tensor(ids)}) for ids in ([1, 2], [3])]
    >>> parse_examples(records, {"ids": TensorFeature([None], "int32")})["ids"].tolist()
    [[1, 2], [3]]
    """

    shape: Shape
    dtype: DataType

    def __init__(self, shape: Any, dtype: DTypeLike) -> None:
        self._set_fields(shape=validate_partial_shape(shape), dtype=as_dtype(dtype))
        if (info := get_dtype_info(self.dtype)).kind in ("resource", "variant"):
            raise InvalidArgumentError(
                f"dtype must be a numeric type, bool or string, got {info.name}"
            )

    def _decode_strings(self, strings: StringList, budget: MemoryBudget) -> Any:
        return decode_tensors(strings, self.shape, self.dtype, budget)


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class ImageFeature(EncodedFeature):
    """A feature with one encoded image: JPEG, PNG, GIF, BMP or WebP. Needs `tfcore[images]`.

    The format is detected from the content, and the pixels are converted to the number of
    channels in `shape`. A fully defined shape parses to an array `[batch, height, width,
    channels]`, and any other to an object array of arrays. Images are never resized.

    Args:
        shape: `[height, width, channels]`, with `None` for each size that varies. `channels` is 1
            (gray), 2 (gray and alpha), 3 (RGB) or 4 (RGBA), or `None` for each image's own count.
        dtype: uint8 or uint16; or float32 for a one-channel image that is stored as in TensorFlow
            Datasets, with the four bytes of each value as the channels of an RGBA PNG.

    Raises:
        InvalidArgumentError: If `shape` or `dtype` is not one of the above.

    >>> import io
    >>> from PIL import Image
    >>> from tfcore.records import parse_examples, serialize_example
    >>> Image.new("RGB", (3, 2), "red").save(file := io.BytesIO(), "PNG")
    >>> record = serialize_example({"image": file.getvalue()})
    >>> parse_examples([record], {"image": ImageFeature([2, 3, 3])})["image"][0, 0, 0]
    array([255,   0,   0], dtype=uint8)
    """

    shape: Shape
    dtype: DataType = DataType.UINT8

    def __init__(self, shape: Any, dtype: DTypeLike = "uint8") -> None:
        self._set_fields(shape=validate_partial_shape(shape), dtype=as_dtype(dtype))
        if len(self.shape) != 3 or self.shape[2] not in (None, 1, 2, 3, 4):
            raise InvalidArgumentError(
                "shape must be [height, width, channels] with 1 to 4 channels, "
                f"got {list(self.shape)}"
            )
        is_depth_image = self.dtype is DataType.FLOAT and self.shape[2] == 1
        if self.dtype not in (DataType.UINT8, DataType.UINT16) and not is_depth_image:
            raise InvalidArgumentError(
                "dtype must be uint8, uint16, or float32 with one channel, "
                f"got {get_dtype_info(self.dtype).name} with shape {list(self.shape)}"
            )

    @property
    def _has_array_rows(self) -> bool:
        return None in self.shape

    def _decode_strings(self, strings: StringList, budget: MemoryBudget) -> Any:
        return decode_images(strings, self.shape, self.dtype.numpy_dtype, budget)
