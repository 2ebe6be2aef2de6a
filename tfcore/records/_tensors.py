"""Decodes strings that contain tensors: raw elements, optionally compressed, or a TensorProto."""

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfcore._codec.example_parser import concatenate_strings
from tfcore._codec.string_list import StringList
from tfcore.dtypes import DataType
from tfcore.errors import DecodeError
from tfcore.ragged import Ragged
from tfcore.records._column_builder import ColumnBuilder, MemoryBudget, RowError, Shape
from tfcore.serialization import parse_tensor

__all__ = ["decode_raw", "decode_tensors", "decompress_zlib"]

# A TensorProto's strings cost more than the 8 bytes that each occupies in the result's array.
_STRING_OVERHEAD_BYTES = 48


def decompress_zlib(data: bytes, max_size: int) -> bytes:
    """Return the content of a zlib stream, or its first `max_size + 1` bytes if it is larger."""
    from zlib_ng import zlib_ng

    decompressor = zlib_ng.decompressobj()
    try:
        content = decompressor.decompress(data, min(max_size + 1, sys.maxsize))
    except zlib_ng.error as error:  # type: ignore[misc]
        raise DecodeError(f"corrupt zlib stream: {error}") from None
    if len(content) <= max_size and not decompressor.eof:
        raise DecodeError(f"truncated zlib stream: it ends after {len(data)} bytes")
    return content


def decode_raw(
    strings: StringList,
    shape: Shape,
    dtype: DataType,
    is_compressed: bool,
    budget: MemoryBudget,
    row_shapes: NDArray[np.int64] | None = None,
) -> Any:
    """Return a column with the little-endian elements in each string.

    `row_shapes` has the shape of each row. It is required if `shape` has several unknown sizes.
    """
    numpy_dtype = dtype.numpy_dtype
    if not is_compressed and None not in shape[1:]:
        return _decode_contiguous_rows(strings, shape, numpy_dtype, budget)

    def decode_row(data: bytes, builder: ColumnBuilder) -> None:
        if is_compressed:
            data = _decompress_row(data, builder)
        declared = shape if row_shapes is None else tuple(row_shapes[builder.row_index].tolist())
        row = builder.allocate_row(_resolve_shape(declared, numpy_dtype, len(data)))
        row[...] = _view_elements(np.frombuffer(data, np.uint8), numpy_dtype).reshape(row.shape)

    return ColumnBuilder(shape, numpy_dtype, len(strings), budget).build(strings, decode_row)


def _decompress_row(data: bytes, builder: ColumnBuilder) -> bytes:
    content = decompress_zlib(data, max_size := builder.max_row_bytes)
    if len(content) > max_size:
        if None in builder.shape:
            builder.budget.consume(len(content), builder.row_index)  # raises
        raise DecodeError(
            f"expected {max_size} bytes for shape {list(builder.shape)} of {builder.dtype}, "
            "but the zlib stream contains more"
        )
    return content


def _decode_contiguous_rows(
    strings: StringList, shape: Shape, dtype: np.dtype[Any], budget: MemoryBudget
) -> Any:
    """Decode all rows with one copy, which is possible if only the first size can be unknown."""
    is_ragged = None in shape
    element_shape: tuple[int, ...] = shape[is_ragged:]  # type: ignore[assignment]
    element_bytes = math.prod(element_shape) * dtype.itemsize
    offsets = strings.offsets
    sizes = offsets[1:] - offsets[:-1]
    if (is_invalid := sizes % element_bytes != 0 if is_ragged else sizes != element_bytes).any():
        row = is_invalid.argmax()
        raise RowError(row, _format_size_mismatch(shape, dtype, sizes[row]))
    last_row = np.searchsorted(offsets[1:], min(budget.remaining_bytes, offsets[-1]), "right")
    budget.consume(int(offsets[-1]), int(last_row))
    data = concatenate_strings(strings)
    values = _view_elements(data, dtype).reshape(len(data) // element_bytes, *element_shape)
    return Ragged(values, offsets // element_bytes) if is_ragged else values


def _view_elements(data: NDArray[np.uint8], dtype: np.dtype[Any]) -> NDArray[Any]:
    # A NumPy bool whose byte is neither 0 nor 1 has undefined behavior.
    return data != 0 if dtype.kind == "b" else data.view(dtype)


def _resolve_shape(shape: Shape, dtype: np.dtype[Any], byte_count: int) -> tuple[int, ...]:
    """Return `shape` with its unknown size, if it has one, computed from `byte_count`."""
    known_sizes = [size for size in shape if size is not None]
    known_bytes = math.prod(known_sizes) * dtype.itemsize
    is_valid = byte_count % known_bytes == 0 if None in shape else byte_count == known_bytes
    if not is_valid or min(known_sizes, default=0) < 0:
        raise DecodeError(_format_size_mismatch(shape, dtype, byte_count))
    return tuple(byte_count // known_bytes if size is None else size for size in shape)


def _format_size_mismatch(shape: Shape, dtype: np.dtype[Any], byte_count: int) -> str:
    known_bytes = math.prod(size for size in shape if size is not None) * dtype.itemsize
    return (
        f"expected {'a multiple of ' * (None in shape)}{known_bytes} bytes "
        f"for shape {list(shape)} of {dtype}, got {byte_count}"
    )


def decode_tensors(strings: StringList, shape: Shape, dtype: DataType, budget: MemoryBudget) -> Any:
    """Return a column with the tensor in each serialized TensorProto."""

    def decode_row(data: bytes, builder: ColumnBuilder) -> None:
        # A fixed-shape row has been counted already, so its bytes are available again here.
        max_bytes = budget.remaining_bytes + (0 if None in shape else builder.max_row_bytes)
        tensor = parse_tensor(data, dtype, max_bytes=max_bytes)
        row = builder.allocate_row(tuple(tensor.shape))
        row[...] = tensor.numpy()
        if dtype is DataType.STRING:
            byte_count = sum(map(len, row.flat)) + _STRING_OVERHEAD_BYTES * row.size
            budget.consume(byte_count, builder.row_index)

    column = ColumnBuilder(shape, dtype.numpy_dtype, len(strings), budget).build(
        strings, decode_row
    )
    if dtype is DataType.STRING and shape == ():
        return StringList(column)
    if dtype is DataType.STRING and shape == (None,):
        return Ragged(StringList(column.values), column.row_splits)
    return column
