"""Lays out columns as Arrow arrays, in their own type or in the type that a consumer requests.

A column is flat values under levels of lists, outermost first. A level is either the size of
fixed-size lists or the row splits of variable-size lists.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfcore._codec.arrow import NUMBER_FORMATS, ArrayNode, Field, make_export_error
from tfcore._codec.string_list import StringList
from tfcore.errors import InvalidArgumentError

__all__ = ["Level", "add_validity", "make_column_node", "set_field_name"]

type Level = int | NDArray[np.int64]

_FORMAT_BY_DTYPE = {dtype: format_code for format_code, dtype in NUMBER_FORMATS.items()}


def make_column_node(
    values: NDArray[Any] | StringList,
    levels: Sequence[Level],
    row_count: int,
    requested: Field | None,
) -> ArrayNode:
    """Return a column's node. `levels` must be consistent with `row_count` and `values`."""
    if not levels:
        return _make_flat_node(values, requested)
    level = levels[0]
    item_count = row_count * level if isinstance(level, int) else int(level[-1])
    format_code = f"+w:{level}" if isinstance(level, int) else "+L"
    item_field = None
    if requested is not None:
        if requested.format not in (format_code, "+l", "+L") or len(requested.children) != 1:
            subject = f"lists of {level}" if isinstance(level, int) else "lists"
            raise make_export_error(subject, requested)
        if requested.format == "+l" and item_count >= 2**31:
            raise make_export_error(f"lists with {item_count} items in total", requested)
        format_code, item_field = requested.format, requested.children[0]
    child = make_column_node(values, levels[1:], item_count, item_field)
    set_field_name(child, item_field.name if item_field else "item", item_field)
    if format_code.startswith("+w"):
        return ArrayNode(format_code, row_count, (None,), (child,))
    row_splits = np.arange(row_count + 1) * level if isinstance(level, int) else level
    offsets = _as_buffer(row_splits, np.dtype(np.int32 if format_code == "+l" else np.int64))
    return ArrayNode(format_code, row_count, (None, offsets), (child,))


def add_validity(node: ArrayNode, validity: NDArray[np.bool]) -> ArrayNode:
    """Return a copy of `node` whose rows are null where `validity` is false."""
    null_count = node.length - int(np.count_nonzero(validity))
    buffers = (np.packbits(validity, bitorder="little"), *node.buffers[1:])
    return ArrayNode(node.format, node.length, buffers, node.children, null_count)


def set_field_name(node: ArrayNode, name: str, requested: Field | None) -> ArrayNode:
    """Set a child node's name, and mark it non-nullable if `requested` is."""
    if "\0" in name:
        raise InvalidArgumentError(f"an Arrow field name must not contain NUL, got {name!r}")
    node.name, node.nullable = name.encode(), requested is None or requested.nullable
    if node.null_count and not node.nullable:
        raise InvalidArgumentError(
            f"the requested Arrow field is not nullable, but {node.null_count} rows are null"
        )
    return node


def _as_buffer(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return `array` in Arrow's layout, without a copy if it already has that layout."""
    if dtype.kind == "b":
        return np.packbits(array.astype(bool, copy=False), bitorder="little")
    can_view = array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned
    return array if can_view else array.astype(dtype)


def _make_flat_node(values: NDArray[Any] | StringList, requested: Field | None) -> ArrayNode:
    if isinstance(values, StringList):
        return values._arrow_node(requested)
    if values.dtype.kind in "OSUT":
        return StringList(values)._arrow_node(requested)
    # A dtype that Arrow does not have, such as bfloat16, is widened to the narrowest lossless type.
    dtype = values.dtype.newbyteorder("=")
    lossless_formats = (
        code for wider, code in _FORMAT_BY_DTYPE.items() if np.can_cast(dtype, wider)
    )
    format_code = _FORMAT_BY_DTYPE.get(dtype) or next(lossless_formats, None)
    if format_code is None:
        raise TypeError(f"Arrow has no type for {values.dtype} values")
    if requested is not None and (requested.dictionary or requested.format not in NUMBER_FORMATS):
        raise make_export_error(f"{values.dtype} values", requested)
    if requested is not None and requested.format != format_code:
        values = _cast_exactly(values.astype(NUMBER_FORMATS[format_code]), requested)
        format_code = requested.format
    data = _as_buffer(values, NUMBER_FORMATS[format_code])
    return ArrayNode(format_code, len(values), (None, data))


def _cast_exactly(values: NDArray[Any], requested: Field) -> NDArray[Any]:
    """Cast numbers to the requested type, and raise if any value would change."""
    with np.errstate(all="ignore"):
        cast = values.astype(NUMBER_FORMATS[requested.format])
        is_exact = (cast == values) & (cast.astype(values.dtype) == values)
    is_exact |= np.isnan(cast) & np.isnan(values)
    if not is_exact.all():
        raise make_export_error(f"the value {values[np.argmin(is_exact)]}", requested)
    return cast
