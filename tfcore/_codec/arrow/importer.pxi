"""Imports a column from any object that implements Arrow's PyCapsule interface.

The interface does not provide buffer sizes, so the last offset must be trusted. The other offsets,
views, dictionary indices and nulls are validated.
"""

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport strchr

from tfcore._codec.string_views cimport (
    EncodedSize, OffsetStrings, StringBatch, get_batch_size, init_batch, set_bytes,
)
from tfcore._codec.wire cimport Writer, unaligned_int32, unaligned_int64, unlikely

import functools

from tfcore.errors import InvalidArgumentError, make_element_error

cdef int64_t NO_OFFSETS = 0

# Cached, because a failed attribute lookup takes microseconds on some classes.
has_class_attribute = functools.lru_cache(maxsize=256)(hasattr)


cdef class ArrowChunk:
    """Owns an array, and for a stream its schema too."""

    def __dealloc__(self):
        if self.array.release:
            self.array.release(&self.array)
        if self.schema.release:
            self.schema.release(&self.schema)


cdef class ArrowColumn:
    """A schema and its arrays. It replaces its source, which may be a single-use stream."""

    def __len__(self):
        cdef ArrowChunk chunk
        for chunk in self.chunks:
            check_range(&chunk.array, 0, chunk.array.length)
        return sum([chunk.array.length for chunk in self.chunks])

    @property
    def format(self):
        """The type, as a format string of the C data interface."""
        return self.schema.format.decode()

    @property
    def name(self):
        """The name of the field, which may be empty."""
        return self.schema.name.decode() if self.schema.name else ""

    @property
    def metadata(self):
        """The field's metadata, which names an extension type, as a dict of bytes."""
        # A count of pairs, then each key and each value after its size. All numbers are int32.
        cdef const char* position = self.schema.metadata
        cdef Py_ssize_t size
        if not position:
            return {}
        parts = []
        count = (<const unaligned_int32*>position)[0]
        position += 4
        for _ in range(2 * count):
            size = (<const unaligned_int32*>position)[0]
            if size < 0:
                raise InvalidArgumentError(f"invalid ArrowSchema: negative metadata size {size}")
            parts.append(position[4:4 + size])
            position += 4 + size
        return dict(zip(parts[::2], parts[1::2]))

    @property
    def has_string_type(self):
        """Whether the type is binary or string, or a dictionary of one, and is not opaque."""
        cdef const ArrowSchema* schema = self.schema
        if schema.metadata and self.metadata.get(b"ARROW:extension:name") == b"arrow.opaque":
            return False
        return is_string_format(schema.dictionary.format if schema.dictionary else schema.format)

    def slice_rows(self, Py_ssize_t start, Py_ssize_t stop):
        """Return a view of the rows from `start` to `stop`, which are clamped to the column."""
        cdef ArrowColumn result = ArrowColumn.__new__(ArrowColumn)
        cdef ArrowChunk chunk
        result.chunks, result.schema_owner, result.schema = [], self.schema_owner, self.schema
        for chunk in self.chunks:
            if max(start, 0) < min(stop, chunk.array.length):
                result.chunks.append(
                    view_array(chunk, &chunk.array, max(start, 0), min(stop, chunk.array.length))
                )
            start, stop = start - chunk.array.length, stop - chunk.array.length
        return result

    def find_first_null(self):
        """Return the index of the first element that is or contains a null, or None."""
        cdef Py_ssize_t start = 0, index
        cdef ArrowChunk chunk
        for chunk in self.chunks:
            index = find_first_null(self.schema, &chunk.array, 0, chunk.array.length)
            if index < chunk.array.length:
                return start + index
            start += chunk.array.length
        return None

    def check_no_nulls(self, noun):
        """Raise InvalidArgumentError, with the index, if an element is or contains a null."""
        if (index := self.find_first_null()) is not None:
            raise make_element_error(InvalidArgumentError, index, "is null", noun)

    def fields(self):
        """Return the fields of a struct, with their nulls. Raises if a row itself is null."""
        cdef Py_ssize_t first = 0, row, index
        cdef ArrowColumn field
        cdef ArrowChunk chunk
        fields = [self.child(index) for index in range(self.schema.n_children)]
        for chunk in self.chunks:
            check_range(&chunk.array, 0, chunk.array.length)
            for row in range(chunk.array.length if chunk.array.null_count else 0):
                if is_null(&chunk.array, row):
                    raise InvalidArgumentError(f"row {first + row} is null")
            start, first = chunk.array.offset, first + chunk.array.length
            for index, field in enumerate(fields):
                field.chunks.append(
                    slice_child_chunk(chunk, index, start, start + chunk.array.length)
                )
        return fields

    cpdef ArrowColumn child(self, Py_ssize_t index):
        """Return a column of a child's type, with no chunks yet."""
        cdef ArrowColumn child = ArrowColumn.__new__(ArrowColumn)
        if not 0 <= index < self.schema.n_children:
            raise InvalidArgumentError(
                f"invalid ArrowSchema of format {self.format!r}: expected at least {index + 1} "
                f"children, got n_children={self.schema.n_children}"
            )
        child.chunks, child.schema_owner = [], self.schema_owner
        child.schema = self.schema.children[index]
        return child

    cdef Strings open(self):
        cdef const ArrowSchema* schema = self.schema
        cdef ChunkedStrings concatenated = ChunkedStrings.__new__(ChunkedStrings)
        cdef ArrowChunk chunk
        # An empty column of any type is accepted, since its producer had no values to infer from.
        if not (self.has_string_type or len(self) == 0 or schema.format == b"n"):
            raise TypeError(
                f"expected a column of strings, got the Arrow type {schema.format.decode()!r}"
            )
        self.check_no_nulls("string")
        parts = []
        for chunk in self.chunks:
            if chunk.array.length:
                parts.append(wrap_string_array(chunk, schema, &chunk.array, concatenated.length))
                concatenated.length += chunk.array.length
        if len(parts) == 1:
            return parts[0]
        concatenated.parts, concatenated.count = tuple(parts), len(parts)
        return concatenated


cdef bint is_string_format(bytes format) except -1:
    return format in (b"z", b"u", b"Z", b"U", b"vz", b"vu") or format.startswith(b"w:")


cdef object make_missing_buffer_error(const ArrowArray* array, int index):
    actual = "NULL" if index < array.n_buffers else f"n_buffers={array.n_buffers}"
    return InvalidArgumentError(f"invalid ArrowArray: expected buffer {index}, got {actual}")


cdef ArrowChunk slice_child_chunk(
    ArrowChunk parent, Py_ssize_t index, Py_ssize_t start, Py_ssize_t stop
):
    """Return a range of one of an array's children."""
    if index >= parent.array.n_children:
        raise InvalidArgumentError(
            f"invalid ArrowArray: expected at least {index + 1} children, "
            f"got n_children={parent.array.n_children}"
        )
    return view_array(parent, parent.array.children[index], start, stop)


cdef ArrowChunk view_array(
    ArrowChunk owner, const ArrowArray* array, Py_ssize_t start, Py_ssize_t stop
):
    """Return a range of an array that `owner` releases."""
    cdef ArrowChunk chunk = ArrowChunk()
    check_range(array, start, stop)
    chunk.parent, chunk.array = owner, array[0]
    chunk.array.release = NULL
    chunk.array.offset += start
    chunk.array.length = stop - start
    if chunk.array.null_count:
        chunk.array.null_count = -1  # unknown
    return chunk


cpdef ArrowColumn import_column(object source):
    """Return the Arrow data of `source`, or None if it has none.

    Besides the PyCapsule interface, this supports `__arrow_array__` on `source` or `source.array`.
    """
    cdef ArrowColumn column = ArrowColumn.__new__(ArrowColumn)
    cdef ArrowArray* array
    cdef ArrowChunk chunk
    column.chunks = []
    if type(source) is ArrowColumn:
        return source
    if str(getattr(source, "dtype", "")).lower() == "object":
        return None  # Arrow has no object type, so an export could contain pointers
    values = source.array if has_class_attribute(type(source), "array") else source
    if has_class_attribute(type(values), "__arrow_array__"):
        source = values.__arrow_array__()
    if hasattr(source, "__arrow_c_stream__"):
        return ArrowStreamReader(source.__arrow_c_stream__()).read_all()
    if hasattr(source, "__arrow_c_array__"):
        column.schema_owner, capsule = source.__arrow_c_array__()
        column.schema = <ArrowSchema*>PyCapsule_GetPointer(column.schema_owner, "arrow_schema")
        array = <ArrowArray*>PyCapsule_GetPointer(capsule, "arrow_array")
        if not array.release or not column.schema.release:
            raise InvalidArgumentError("the Arrow array was already consumed")
        chunk = ArrowChunk()
        chunk.array, array.release = array[0], NULL
        column.chunks.append(chunk)
    else:
        return None
    return column


cdef Strings wrap_string_array(
    ArrowChunk owner, const ArrowSchema* schema, const ArrowArray* array, Py_ssize_t first
):
    cdef char code = schema.format[0]
    cdef bint is_large = code in b"ZU"
    cdef OffsetStrings offsets
    cdef ChunkStrings strings
    cdef bint needs_bytes = array.length and <bytes>schema.format != b"w:0"
    cdef int min_buffer_count = 3 if code in b"zuZUv" else 2
    if array.n_buffers < min_buffer_count:
        raise make_missing_buffer_error(array, min_buffer_count - 1)
    if needs_bytes and not array.buffers[1]:
        raise make_missing_buffer_error(array, 1)
    if code in b"zuZU":
        offsets = OffsetStrings.__new__(OffsetStrings)
        offsets.first = first
        offsets.set_buffers(
            owner, array.buffers[2] if array.buffers[2] else &NO_OFFSETS,
            <const char*>array.buffers[1] + array.offset * (8 if is_large else 4)
            if array.length else <const char*>&NO_OFFSETS,
            is_large, array.length,
        )
        if offsets.last_offset and not array.buffers[2]:
            raise make_missing_buffer_error(array, 2)
        return offsets
    if code == b"v":
        strings = ViewStrings()
        (<ViewStrings>strings).find_max_buffer_size(array)
    elif code == b"w":
        strings = FixedStrings(int(schema.format[2:]))
    elif schema.dictionary and array.dictionary and strchr("cCsSiIlL", code):
        check_range(array.dictionary, 0, array.dictionary.length)
        values = wrap_string_array(owner, schema.dictionary, array.dictionary, 0)
        strings = DictionaryStrings(values, code)
    else:
        raise InvalidArgumentError(
            f"invalid ArrowArray of format {schema.format.decode()!r}: "
            "expected strings, or integer indices with a dictionary"
        )
    strings.owner, strings.array, strings.length, strings.first = owner, array, array.length, first
    return strings


cdef class ChunkStrings(Strings):
    cdef ArrowChunk owner
    cdef const ArrowArray* array


cdef class ViewStrings(ChunkStrings):
    """Each view is four int32: the size, then up to 12 bytes, or a prefix, buffer and offset."""

    cdef uint64_t max_buffer_size  # sizes up to this are measured without a bounds check

    cdef int find_max_buffer_size(self, const ArrowArray* array) except -1:
        cdef const unaligned_int64* sizes = (
            <const unaligned_int64*>array.buffers[array.n_buffers - 1]
        )
        cdef int64_t max_buffer_size = 12
        cdef Py_ssize_t buffer_index
        if array.n_buffers > 3 and not sizes:
            raise make_missing_buffer_error(array, array.n_buffers - 1)
        for buffer_index in range(array.n_buffers - 3):
            max_buffer_size = max(max_buffer_size, sizes[buffer_index])
        self.max_buffer_size = max_buffer_size
        return 0

    cdef Py_ssize_t fetch(self, StringBatch* batch) except -1 nogil:
        cdef const void** buffers = self.array.buffers + 2
        cdef uint64_t buffer_count = self.array.n_buffers - 3
        cdef const unaligned_int64* sizes = <const unaligned_int64*>buffers[buffer_count]
        cdef const unaligned_int32* view = <const unaligned_int32*>self.array.buffers[1]
        cdef Py_ssize_t count = get_batch_size(batch), i
        cdef uint64_t max_unchecked_size = self.max_buffer_size if batch.sizes_only else 12
        cdef int64_t size, buffer_index, start
        view += 4 * (self.array.offset + batch.start)
        for i in range(count):
            size = view[0]
            if <uint64_t>size <= max_unchecked_size:
                set_bytes(&batch.items[i], view + 1, size)
            else:
                buffer_index, start = view[2], view[3]
                if unlikely(
                    (size | start) < 0
                    or <uint64_t>buffer_index >= buffer_count
                    or start + size > sizes[buffer_index]
                ):
                    self.raise_invalid_string(
                        batch.start + i, "is a view outside the array's buffers"
                    )
                set_bytes(&batch.items[i], <const char*>buffers[buffer_index] + start, size)
            view += 4
        return count


cdef class FixedStrings(ChunkStrings):
    cdef size_t width

    def __cinit__(self, size_t width):
        self.width = width

    cdef Py_ssize_t fetch(self, StringBatch* batch) except -1 nogil:
        cdef const char* data = <const char*>self.array.buffers[1]
        cdef Py_ssize_t count = get_batch_size(batch), start = self.array.offset + batch.start, i
        if not data:  # strings of width 0 need no buffer
            data = <const char*>&NO_OFFSETS
        for i in range(count):
            set_bytes(&batch.items[i], data + (start + i) * self.width, self.width)
        return count


cdef class DictionaryStrings(ChunkStrings):
    cdef Strings values
    cdef char code  # the type of the indices

    def __cinit__(self, Strings values not None, char code):
        self.values, self.code = values, code

    cdef Py_ssize_t fetch(self, StringBatch* batch) except -1 nogil:
        cdef Py_ssize_t count = get_batch_size(batch), i
        cdef int64_t index
        cdef StringBatch single_item
        for i in range(count):
            index = read_integer(
                self.array.buffers[1], self.code, self.array.offset + batch.start + i
            )
            if not 0 <= index < self.values.length:
                self.raise_invalid_string(batch.start + i, "has an index outside its dictionary")
            init_batch(&single_item, index, index + 1)
            self.values.fetch(&single_item)
            batch.items[i] = single_item.items[0]
        return count


cdef class ChunkedStrings(Strings):
    cdef tuple parts
    cdef Py_ssize_t count

    cdef Py_ssize_t fetch(self, StringBatch* batch) except -1 nogil:
        cdef Py_ssize_t start = batch.start, stop = batch.stop, low = 0, high = self.count, count
        while high - low > 1:
            if (<Strings>get_tuple_item(<void*>self.parts, (low + high) // 2)).first <= start:
                low = (low + high) // 2
            else:
                high = (low + high) // 2
        cdef void* part = get_tuple_item(<void*>self.parts, low)
        batch.start -= (<Strings>part).first
        batch.stop = min(stop - (<Strings>part).first, (<Strings>part).length)
        count = (<Strings>part).fetch(batch)
        batch.start, batch.stop = start, stop
        return count

    cdef int measure(self, EncodedSize* extent) except -1 nogil:
        cdef Py_ssize_t i
        for i in range(self.count):
            (<Strings>get_tuple_item(<void*>self.parts, i)).measure(extent)
        return 0

    cdef int write(self, Writer* lengths, Writer* payload, int field) except -1 nogil:
        cdef Py_ssize_t i
        for i in range(self.count):
            (<Strings>get_tuple_item(<void*>self.parts, i)).write(lengths, payload, field)
        return 0


cdef extern from "Python.h" nogil:
    void* get_tuple_item "PyTuple_GET_ITEM" (void* parts, Py_ssize_t index)
