"""Computes the row structure of a `FlatColumn`: row indices, value offsets and shapes."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tfcore._codec.arrow import FlatColumn, apply_validity
from tfcore.errors import InvalidArgumentError

__all__ = [
    "Level",
    "check_no_inner_nulls",
    "compose_row_splits",
    "compute_row_shapes",
    "count_valid_rows",
    "find_row_index",
    "find_value_row",
    "get_inner_size",
    "iter_leaf_columns",
    "make_row_error",
    "nullify_empty_rows",
]

type Level = int | NDArray[np.int64]  # The common length of a level's lists, or their row splits.


def make_row_error(
    row_index: int, message: str, error_type: type[Exception] = InvalidArgumentError
) -> Exception:
    """Return an error with a `row_index` attribute. The caller adds the row to the message."""
    error = error_type(message)
    vars(error)["row_index"] = row_index
    return error


def count_valid_rows(flat: FlatColumn) -> int:
    """Return the number of rows that are not null."""
    return flat.row_count if flat.validity[0] is None else int(np.count_nonzero(flat.validity[0]))


def find_row_index(flat: FlatColumn, depth: int, valid_index: int) -> int:
    """Return the row that contains an item at nesting `depth`. `valid_index` skips nulls."""
    is_valid = flat.validity[depth]
    index = valid_index if is_valid is None else int(np.flatnonzero(is_valid)[valid_index])
    return _find_parent_row(flat, depth, index)


def find_value_row(flat: FlatColumn, value_index: int) -> int:
    """Return the row that contains `flat.values[value_index]`."""
    return find_row_index(flat, len(flat.levels), value_index)


def _find_parent_row(flat: FlatColumn, depth: int, index: int) -> int:
    """Return the row that contains an item at nesting `depth`. `index` counts nulls too."""
    if not depth:
        return index
    level = flat.levels[depth - 1]
    parent = index // level if isinstance(level, int) else level.searchsorted(index, "right") - 1
    return find_row_index(flat, depth - 1, int(parent))


def iter_leaf_columns(name: str, flat: FlatColumn) -> Iterator[tuple[str, FlatColumn]]:
    """Yield `(name, flat)`, or for a struct column, each leaf field as `("name/field", column)`.

    A null struct makes all of its fields null, and a list of structs yields a list for each field.
    """
    if not isinstance(flat.values, dict):
        yield name, flat
        return
    for field_name, field in flat.values.items():
        field = apply_validity(field, flat.validity[-1])
        levels, validity = flat.levels + field.levels, flat.validity[:-1] + field.validity
        leaf = FlatColumn(flat.row_count, field.values, levels, validity)
        yield from iter_leaf_columns(f"{name}/{field_name}", leaf)


def nullify_empty_rows(flat: FlatColumn) -> FlatColumn:
    """Return `flat` with each row that is an empty list replaced by a null."""
    if not flat.levels:
        return flat
    level = flat.levels[0]
    has_items = np.diff(compose_row_splits([level], count_valid_rows(flat))) > 0
    level = level if isinstance(level, int) else np.append(0, level[1:][has_items])
    levels, validity = [level, *flat.levels[1:]], [has_items, *flat.validity[1:]]
    non_null = FlatColumn(len(has_items), flat.values, levels, validity)
    return apply_validity(non_null, flat.validity[0])


def check_no_inner_nulls(flat: FlatColumn) -> None:
    """Reject a null inside a list, which a feature cannot represent."""
    for depth, is_valid in enumerate(flat.validity):
        if depth and is_valid is not None:
            row_index = _find_parent_row(flat, depth, int(np.argmin(is_valid)))
            raise make_row_error(
                row_index, "a list contains a null; only an entire row may be null"
            )


def get_inner_size(flat: FlatColumn, start_depth: int = 1) -> int:
    """Return the number of values in each item at `start_depth`. All must have one shape."""
    inner_size = 1
    for depth, level in enumerate(flat.levels[start_depth:], start_depth):
        lengths = np.array([level]) if isinstance(level, int) else np.diff(level)
        if (mismatches := lengths != lengths[:1]).any():
            index = int(np.argmax(mismatches))
            raise make_row_error(
                find_row_index(flat, depth, index),
                f"an inner list has length {lengths[index]}, expected {lengths[0]}; for variable "
                "shapes, use a TensorFeature or serialize_sequence_example",
            )
        inner_size *= int(lengths[0]) if lengths.size else 0
    return inner_size


def compose_row_splits(levels: Sequence[Level], valid_count: int) -> NDArray[np.int64]:
    """Return the row splits of `valid_count` rows into the items below all of `levels`."""
    row_splits = np.arange(valid_count + 1)
    for level in levels:
        row_splits = row_splits * level if isinstance(level, int) else level[row_splits]
    return row_splits


def compute_row_shapes(flat: FlatColumn) -> NDArray[np.int64]:
    """Return the shape of each valid row, with -1 for a size that an empty list leaves unknown.

    Raises if a row is not rectangular.
    """
    valid_count = count_valid_rows(flat)
    shapes = np.full((valid_count, len(flat.levels)), -1)
    for depth, level in enumerate(flat.levels):
        if isinstance(level, int):
            shapes[:, depth] = level
            continue
        row_splits = compose_row_splits(flat.levels[:depth], valid_count)
        lengths, list_counts = np.diff(level), np.diff(row_splits)
        shapes[list_counts > 0, depth] = lengths[row_splits[:-1][list_counts > 0]]
        expected = np.repeat(shapes[:, depth], list_counts)
        if (mismatches := lengths != expected).any():
            index = int(np.argmax(mismatches))
            raise make_row_error(
                find_row_index(flat, depth, index),
                "the values are not rectangular: "
                f"an inner list has length {lengths[index]}, expected {expected[index]}",
            )
    return shapes
