"""Reads an Arrow column of any layout as flat values under levels of lists.

Each level of the recursion has a column and a selection for each of its chunks: an array of
indices, or None for all. Nulls are removed from the selection before their children are read, since
Arrow allows arbitrary bytes there. Dictionary and run-end encodings only remap the selection.
"""

cimport cython
from libc.stdint cimport int64_t

from tfcore._codec.string_views cimport StringBatch, Strings, get_batch_size, init_batch
from tfcore._codec.wire cimport make_array

from collections import namedtuple

import numpy as np

from tfcore.errors import InvalidArgumentError, add_context

cdef object BYTE = np.dtype(np.uint8), INT32 = np.dtype(np.int32), INT64 = np.dtype(np.int64)
cdef str EXPECTED_TYPES = "expected numbers, strings or lists of them"
cdef dict UNSUPPORTED_TYPES = {"t": "dates and times", "+m": "maps", "+u": "unions"}

FlatColumn = namedtuple("FlatColumn", ["row_count", "values", "levels", "validity"])
FlatColumn.__doc__ = """A column with its nulls removed.

`levels` has an item for each level of lists, outermost first: a fixed size, or row splits.
`validity` has a mask for the rows and one for the items of each level, or None where there are no
nulls. `levels` and `values` cover only the valid entries.
"""


def flatten_arrow_column(ArrowColumn column not None):
    """Return `column` as a `FlatColumn`, which may view its buffers.

    The values are an array, a `Strings`, an empty list for the null type, or for a struct, a dict
    with a `FlatColumn` for each field. Decimals become float64 if that preserves their digits, and
    otherwise a list of `Decimal`.

    Raises `TypeError` for an unsupported type, and `InvalidArgumentError` for a malformed array.
    """
    len(column)  # validates the length and offset of each chunk
    return flatten_selection(column, [None] * len(column.chunks), 0)


cpdef object apply_validity(object flat, object validity):
    """Return a column with the rows of `flat` where `validity` is true, and nulls elsewhere."""
    if validity is None:
        return flat
    merged = validity.copy()
    if flat.validity[0] is not None:
        merged[validity] = flat.validity[0]
    return FlatColumn(len(validity), flat.values, flat.levels, [merged, *flat.validity[1:]])


cdef object flatten_selection(ArrowColumn column, list selections, int depth):
    cdef str format = column.format
    if depth > MAX_NESTING:
        raise InvalidArgumentError(f"Arrow type nesting exceeds the maximum depth of {MAX_NESTING}")
    row_count = sum(
        [count_selected(chunk, selection) for chunk, selection in zip(column.chunks, selections)]
    )
    if format == "n":
        return FlatColumn(row_count, [], [], [np.zeros(row_count, bool) if row_count else None])
    if format == "+r":
        return read_run_end_encoded(column, selections, depth)
    for prefix, type_name in UNSUPPORTED_TYPES.items():
        if format.startswith(prefix):
            raise TypeError(f"{EXPECTED_TYPES}, got {type_name}")
    extension = column.metadata.get(b"ARROW:extension:name") if column.schema.metadata else None
    if extension == b"pandas.period":  # which is stored as a count of days or other units
        raise TypeError(f"{EXPECTED_TYPES}, got {UNSUPPORTED_TYPES['t']}")
    validity = drop_nulls(column, selections)
    if extension == b"arrow.opaque":
        return FlatColumn(row_count, read_opaque_integers(column, selections), [], [validity])
    if format == "+s":
        return FlatColumn(row_count, read_struct_fields(column, selections, depth), [], [validity])
    if column.schema.dictionary:
        return apply_validity(read_dictionary(column, selections, depth), validity)
    if format in ("+l", "+L", "+vl", "+vL") or format.startswith("+w:"):
        level, items = read_lists(column, selections, depth)
        return FlatColumn(
            row_count, items.values, [level, *items.levels], [validity, *items.validity]
        )
    if column.has_string_type:
        return FlatColumn(row_count, SelectedStrings(column, selections), [], [validity])
    if format.startswith("d:"):
        return FlatColumn(row_count, read_decimals(column, selections), [], [validity])
    if format not in NUMBER_FORMATS:
        raise TypeError(f"{EXPECTED_TYPES}, got the Arrow type {format!r}")
    dtype = NUMBER_FORMATS[format]
    parts = [
        select_bits(chunk, 1, selection) if format == "b" else select_elements(
            chunk, 1, dtype, selection
        )
        for chunk, selection in zip(column.chunks, selections)
    ]
    values = concatenate_parts(parts, dtype)
    return FlatColumn(
        row_count, values != 0 if extension == b"arrow.bool8" else values, [], [validity]
    )


cdef Py_ssize_t count_selected(ArrowChunk chunk, object selection) except -1:
    return chunk.array.length if selection is None else len(selection)


cdef object concatenate_parts(list parts, object dtype):
    return parts[0] if len(parts) == 1 else np.concatenate(parts) if parts else np.empty(0, dtype)


cdef object view_buffer(ArrowChunk chunk, int index, object dtype, Py_ssize_t count):
    if index >= chunk.array.n_buffers or not chunk.array.buffers[index]:
        raise make_missing_buffer_error(&chunk.array, index)
    return make_array(chunk, chunk.array.buffers[index], dtype, (count,))


cdef object select_elements(
    ArrowChunk chunk, int index, object dtype, object selection, int shift=0
):
    """Return the selected elements of buffer `index`, with each index increased by `shift`."""
    cdef Py_ssize_t start = chunk.array.offset + shift
    if not count_selected(chunk, selection):
        return np.empty(0, dtype)
    array = view_buffer(chunk, index, dtype, start + chunk.array.length)[start:]
    return array if selection is None else array[selection]


cdef object select_bits(ArrowChunk chunk, int index, object selection):
    cdef Py_ssize_t start = chunk.array.offset, stop = start + chunk.array.length
    if not count_selected(chunk, selection):
        return np.empty(0, bool)
    packed = view_buffer(chunk, index, BYTE, (stop + 7) // 8)
    if selection is not None:
        return (packed[(selection + start) >> 3] >> ((selection + start) & 7) & 1).astype(bool)
    unpacked = np.unpackbits(packed[start // 8:], bitorder="little")
    return unpacked[start % 8:start % 8 + chunk.array.length].view(bool)


cdef object drop_nulls(ArrowColumn column, list selections):
    """Remove nulls from `selections`. Return the validity mask, or None without nulls."""
    cdef ArrowChunk chunk
    masks = {}
    counts = [
        count_selected(chunk, selection) for chunk, selection in zip(column.chunks, selections)
    ]
    for i, chunk in enumerate(column.chunks):
        if chunk.array.null_count and chunk.array.n_buffers and chunk.array.buffers[0]:
            valid = select_bits(chunk, 0, selections[i])
            if not valid.all():
                masks[i] = valid
                selections[i] = (
                    np.flatnonzero(valid) if selections[i] is None else selections[i][valid]
                )
    if not masks:
        return None
    parts = [masks[i] if i in masks else np.ones(count, bool) for i, count in enumerate(counts)]
    return concatenate_parts(parts, bool)


cdef object get_index_dtype(ArrowColumn column):
    if column.format not in tuple("cCsSiIlL"):
        raise InvalidArgumentError(
            f"invalid ArrowSchema: expected an integer index format, got {column.format!r}"
        )
    return NUMBER_FORMATS[column.format]


cdef dict read_struct_fields(ArrowColumn column, list selections, int depth):
    cdef ArrowColumn field
    cdef ArrowChunk chunk
    fields = {}
    for index in range(column.schema.n_children):
        field = column.child(index)
        if field.name in fields:
            raise InvalidArgumentError(f"field names must be unique, got {field.name!r} twice")
        for chunk in column.chunks:
            start = chunk.array.offset
            field.chunks.append(slice_child_chunk(chunk, index, start, start + chunk.array.length))
        try:
            fields[field.name] = flatten_selection(field, list(selections), depth + 1)
        except TypeError as error:
            raise add_context(error, f"field {field.name!r}") from None
    return fields


cdef object read_dictionary(ArrowColumn column, list selections, int depth):
    cdef ArrowColumn values = ArrowColumn.__new__(ArrowColumn)
    cdef ArrowChunk chunk, entries
    values.chunks, values.schema_owner = [], column.schema_owner
    values.schema = column.schema.dictionary
    for i, chunk in enumerate(column.chunks):
        if not chunk.array.dictionary:
            raise InvalidArgumentError(
                "invalid ArrowArray: its schema has a dictionary, but it has none"
            )
        entries = view_array(chunk, chunk.array.dictionary, 0, chunk.array.dictionary.length)
        values.chunks.append(entries)
        selections[i] = indices = select_elements(
            chunk, 1, get_index_dtype(column), selections[i]
        ).astype(INT64)
        if indices.size and not 0 <= indices.min() <= indices.max() < entries.array.length:
            raise InvalidArgumentError(
                f"invalid ArrowArray: dictionary indices must be in [0, {entries.array.length}), "
                f"got {indices.min()} to {indices.max()}"
            )
    return flatten_selection(values, selections, depth + 1)


cdef ArrowChunk get_child_chunk(ArrowChunk chunk, int index):
    length = chunk.array.children[index].length if index < chunk.array.n_children else 0
    return slice_child_chunk(chunk, index, 0, length)


cdef object read_run_end_encoded(ArrowColumn column, list selections, int depth):
    cdef ArrowColumn values = column.child(1)
    cdef ArrowChunk chunk, entries
    for i, chunk in enumerate(column.chunks):
        end_indices = select_elements(
            get_child_chunk(chunk, 0), 1, get_index_dtype(column.child(0)), None
        )
        indices = np.arange(chunk.array.length) if selections[i] is None else selections[i]
        selections[i] = runs = np.searchsorted(end_indices, indices + chunk.array.offset, "right")
        entries = get_child_chunk(chunk, 1)
        if runs.size and runs.max() >= min(len(end_indices), entries.array.length):
            raise InvalidArgumentError(
                f"invalid ArrowArray: the run ends do not cover its length of {chunk.array.length}"
            )
        values.chunks.append(entries)
    return flatten_selection(values, selections, depth + 1)


cdef tuple get_list_ranges(ArrowChunk chunk, str format, object selection):
    """Return the start index in the child array and the size of each selected list."""
    if format.startswith("+w:"):
        size = int(format[3:])
        indices = np.arange(chunk.array.length) if selection is None else selection
        return (indices + chunk.array.offset) * size, np.broadcast_to(size, len(indices))
    dtype = INT32 if format.endswith("l") else INT64
    starts = select_elements(chunk, 1, dtype, selection).astype(INT64)
    if format.startswith("+v"):
        return starts, select_elements(chunk, 2, dtype, selection).astype(INT64)
    return starts, select_elements(chunk, 1, dtype, selection, 1) - starts


cdef tuple read_lists(ArrowColumn column, list selections, int depth):
    """Return the size or row splits of the selected lists, and their flattened items."""
    cdef ArrowColumn items = column.child(0)
    cdef ArrowChunk chunk
    all_sizes = [np.zeros(1, INT64)]
    for i, chunk in enumerate(column.chunks):
        starts, sizes = get_list_ranges(chunk, column.format, selections[i])
        stops = starts + sizes
        low, high = (starts.min(), stops.max()) if len(starts) else (0, 0)
        if len(starts) and (low < 0 or (stops < starts).any()):
            raise InvalidArgumentError(
                "invalid ArrowArray: list offsets are negative or out of order"
            )
        items.chunks.append(slice_child_chunk(chunk, 0, low, high))
        selections[i] = None
        if (starts[1:] != stops[:len(stops) - 1]).any():
            selections[i] = np.repeat(stops - low - np.cumsum(sizes), sizes)
            selections[i] += np.arange(len(selections[i]))
        all_sizes.append(sizes)
    is_fixed_size = column.format.startswith("+w:")
    level = int(column.format[3:]) if is_fixed_size else np.cumsum(np.concatenate(all_sizes))
    return level, flatten_selection(items, selections, depth + 1)


cdef object read_decimals(ArrowColumn column, list selections):
    _, scale, width = [*map(int, column.format[2:].split(",")), 128][:3]
    if width not in (32, 64, 128, 256):
        raise InvalidArgumentError(f"Arrow decimal width must be 32, 64, 128 or 256, got {width}")
    dtype = np.dtype(f"V{width // 8}")
    parts = [
        select_elements(chunk, 1, dtype, selection)
        for chunk, selection in zip(column.chunks, selections)
    ]
    raw = concatenate_parts(parts, dtype)
    words = raw.view(INT32 if width == 32 else INT64).reshape(len(raw), max(width // 64, 1))
    low = words[:, :1].astype(INT64)
    # Both operands are exact in float64, so the quotient is integral only if the decimal is.
    if 0 <= scale <= 22 and (words[:, 1:] == low >> 63).all() and (low >> 50 == low >> 63).all():
        return low.ravel() / float(10**scale)
    from decimal import Decimal
    return [
        Decimal(f"{int.from_bytes(item, 'little', signed=True)}e{-scale}") for item in raw.tolist()
    ]


@cython.final
cdef class SelectedStrings(Strings):
    """The concatenation of the selected strings of a column's chunks."""

    cdef list parts
    cdef object end_indices  # the exclusive end index of each part
    cdef const int64_t* end_data

    def __cinit__(self, ArrowColumn column not None, list selections not None):
        cdef ArrowChunk chunk
        cdef SelectedChunk part
        self.parts, end_indices = [], [0]
        for chunk, selection in zip(column.chunks, selections):
            if count_selected(chunk, selection):
                part = SelectedChunk.__new__(SelectedChunk)
                part.strings = wrap_string_array(chunk, column.schema, &chunk.array, self.length)
                if selection is not None:
                    part.selection, part.indices = selection, get_data_pointer(selection)
                self.parts.append(part)
                self.length += count_selected(chunk, selection)
                end_indices.append(self.length)
        self.end_indices = np.array(end_indices, INT64)
        self.end_data = get_data_pointer(self.end_indices) + 1

    def __len__(self):
        return self.length

    cdef Py_ssize_t fetch(self, StringBatch* batch) except -1 nogil:
        cdef Py_ssize_t start = batch.start, stop = batch.stop, count
        cdef Py_ssize_t low = 0, high = get_list_size(<void*>self.parts) - 1
        while low < high:
            if self.end_data[(low + high) // 2] <= start:
                low = (low + high) // 2 + 1
            else:
                high = (low + high) // 2
        batch.start -= self.end_data[low - 1]
        batch.stop = min(stop, self.end_data[low]) - self.end_data[low - 1]
        count = (<SelectedChunk>get_list_item(<void*>self.parts, low)).fetch(batch)
        batch.start, batch.stop = start, stop
        return count


@cython.final
@cython.internal
cdef class SelectedChunk:
    cdef Strings strings
    cdef object selection
    cdef const int64_t* indices

    cdef Py_ssize_t fetch(self, StringBatch* batch) except -1 nogil:
        if not self.indices:
            return self.strings.fetch(batch)
        cdef Py_ssize_t count = get_batch_size(batch), i
        cdef StringBatch single_item
        for i in range(count):
            init_batch(
                &single_item, self.indices[batch.start + i], self.indices[batch.start + i] + 1
            )
            self.strings.fetch(&single_item)
            batch.items[i] = single_item.items[0]
        return count


cdef const int64_t* get_data_pointer(const int64_t[::1] array) noexcept:
    return &array[0]


cdef extern from "Python.h" nogil:
    void* get_list_item "PyList_GET_ITEM" (void* parts, Py_ssize_t index)
    Py_ssize_t get_list_size "PyList_GET_SIZE" (void* parts)
