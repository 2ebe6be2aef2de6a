"""`StringList`, the decoded form of a string list: its payload and an array of offsets."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.number cimport PyNumber_Index
from cpython.object cimport PyTypeObject
from cpython.slice cimport PySlice_GetIndicesEx
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcmp

from tfcore._codec.arrow cimport export_array, is_text_field, make_string_node, read_requested_field
from tfcore._codec.string_views cimport (
    StringBatch, StringView, encode_strings, measure_strings, to_string_dtype,
)
from tfcore._codec.wire cimport (
    RELEASE_GIL_MIN_BYTES, Writer, allocate_span, as_span, can_view, get_remaining, is_ascii,
    is_utf8, make_array, make_span_reader, make_span_writer, put_bytes,
)

from collections.abc import Sequence

import numpy as np

from tfcore.errors import DecodeError, InvalidArgumentError

cdef object INT64 = np.dtype(np.int64)
cdef Span EMPTY_OFFSETS = as_span(bytes(8)).view_or_copy(True), EMPTY_PAYLOAD = as_span(b"")


def decode_string_list(data, count, *, copy=None):
    """Decode a string list without creating an object for each string.

    Args:
        data: The encoded list, as a bytes-like object.
        count: The number of strings, which the format does not store.
        copy: True to copy `data`, False to view it, or None to copy it only if it is mutable.

    Returns:
        A `StringList`.

    Raises:
        DecodeError: The lengths do not sum to exactly the bytes that follow them.
        InvalidArgumentError: `count` is negative.

    >>> decode_string_list(b"\\x02\\x00\\x01abc", 3)
    StringList([b'ab', b'', b'c'])
    """
    cdef Span source = as_span(data)
    cdef Reader r = make_span_reader(source)
    return read_string_list(source, &r, as_count(count, source.size), copy)


cdef StringList read_string_list(Span source, Reader* r, Py_ssize_t count, object copy):
    cdef Span offsets = read_offsets(r, count)
    return make_string_list(offsets, source.make_slice(r.pos, get_remaining(r)).view_or_copy(copy))


cdef StringList make_string_list(Span offsets, Span payload):
    """`offsets` must be unshared, aligned, non-decreasing and within `payload`."""
    cdef StringList strings = StringList.__new__(StringList)
    strings.payload = payload
    strings.set_buffers(offsets, payload.data, offsets.data, True, offsets.size // 8 - 1)
    return strings


cdef StringList make_noncontiguous_list(Span offsets, Span items, object sources):
    """Return non-contiguous strings in immutable memory that `sources` keeps alive."""
    cdef StringList strings = make_string_list(offsets, EMPTY_PAYLOAD)
    strings.views, strings.sources = items, sources
    return strings


cpdef Strings as_strings(object items):
    """Convert any input of `encode_string_list` to a container that can be read twice."""
    cdef Strings strings = wrap_strings(items)
    if strings is None:
        encoder = encode_iterable(items)
        return decode_string_list(encoder.finalize(), encoder.count)
    return strings


cdef StringList as_string_list(object items, object copy):
    cdef Strings strings = as_strings(items)
    if type(strings) is StringList and can_view((<StringList>strings).payload.is_immutable, copy):
        return strings
    return decode_string_list(encode_strings(strings), strings.length)


@cython.collection_type("sequence")
cdef class StringList(OffsetStrings):
    """StringList(items=())\n--\n
    An immutable sequence of bytes objects, stored as one buffer and an array of offsets.

    A slice with step 1 is a view. A `StringList` equals a list or a tuple of the same bytes, and
    `pyarrow.array` imports it without copying.

    Args:
        items: Any input of `encode_string_list`.

    Raises:
        InvalidArgumentError: An item is null, contains a lone surrogate, or is 4 GiB or larger.
        TypeError: An item has another type.

    >>> strings = StringList(["ab", "c"])
    >>> strings[0], strings.tolist(text=True), strings.offsets.tolist(), bytes(strings.data)
    (b'ab', ['ab', 'c'], [0, 2, 3], b'abc')
    """

    def __cinit__(self, items=()):
        cdef StringList source
        if type(items) is tuple and not items:
            self.payload, self.base = EMPTY_PAYLOAD, EMPTY_PAYLOAD.data
            self.has_large_offsets = True
            self.owner, self.offset_data = EMPTY_OFFSETS, EMPTY_OFFSETS.data
        else:
            source = as_string_list(items, None)
            self.payload, self.views, self.sources = source.payload, source.views, source.sources
            self.set_buffers(source.owner, source.base, source.offset_data, True, source.length)

    @classmethod
    def from_buffers(cls, offsets, data, *, copy=None):
        """Create a `StringList` from offsets and a payload.

        Args:
            offsets: One more integer than there are strings.
            data: The payload, as a bytes-like object.
            copy: True to copy `data`, False to view it, or None to copy it only if it is mutable.

        Returns:
            The strings `data[offsets[i]:offsets[i + 1]]`.

        Raises:
            InvalidArgumentError: The offsets are out of order or outside `data`.

        >>> StringList.from_buffers([0, 2, 3], b"abc")
        StringList([b'ab', b'c'])
        """
        offsets = np.asarray(offsets)
        if offsets.ndim != 1 or not offsets.size or offsets.dtype.kind not in "iu":
            raise InvalidArgumentError(
                "offsets must be a flat sequence of one or more integers, "
                f"got shape {offsets.shape} and dtype {offsets.dtype}"
            )
        cdef Span payload = as_span(data).view_or_copy(copy)
        cdef Span offset_span = as_span(np.ascontiguousarray(offsets, INT64)).view_or_copy(True)
        cdef StringList strings = make_string_list(offset_span, payload)
        if strings.last_offset > payload.size:
            raise InvalidArgumentError(
                f"the last offset is {strings.last_offset}, but the data has {payload.size} bytes"
            )
        measure_strings(strings)  # validates the other offsets
        return strings

    @classmethod
    def _restore(cls, offsets, data):
        # Stored pickles name this method.
        return cls.from_buffers(np.frombuffer(offsets, INT64), data)

    def __reduce_ex__(self, protocol):
        offsets = as_span(self.offsets).to_pickle_buffer(protocol)
        return StringList._restore, (offsets, self.get_payload_span().to_pickle_buffer(protocol))

    @property
    def offsets(self):
        """A read-only int64 array: the start of each string in `data`, then the total size.

        >>> StringList(["ab", "c"]).offsets
        array([0, 2, 3])
        """
        offsets = make_array(self.owner, self.offset_data, INT64, (self.length + 1,))
        if self.first_offset:
            offsets = offsets - self.first_offset
            offsets.flags.writeable = False
        return offsets

    @property
    def data(self):
        """A read-only memoryview of the concatenated strings.

        >>> bytes(StringList(["ab", "c"]).data)
        b'abc'
        """
        return memoryview(self.get_payload_span())

    def tolist(self, *, text=False):
        """Convert the strings to Python objects.

        Args:
            text: Whether to decode them as UTF-8.

        Returns:
            A list of bytes, or of str if `text` is true.

        Raises:
            DecodeError: `text` is true and a string is not UTF-8.

        >>> StringList(["ab", "c"]).tolist(text=True)
        ['ab', 'c']
        """
        if not text:
            return to_list(self, False)
        # so that validated text cannot change
        cdef StringList immutable = as_string_list(self, None)
        try:
            return to_list(immutable, True)
        except UnicodeDecodeError:
            immutable.check_text()  # raises with the index of the string
            raise

    def to_numpy(self, *, text=False):
        """Convert the strings to a NumPy array.

        Args:
            text: Whether to decode them as UTF-8.

        Returns:
            An object array of bytes, or a `StringDType` array if `text` is true.

        Raises:
            DecodeError: `text` is true and a string is not UTF-8.

        >>> StringList(["ab", "é"]).to_numpy(text=True)
        array(['ab', 'é'], dtype=StringDType())
        """
        if not text:
            return to_object_array(self, (self.length,))
        cdef StringList immutable = as_string_list(self, None)
        immutable.check_text()
        return to_string_dtype(immutable)

    def __array__(self, dtype=None, copy=None):
        # Without this NumPy would choose an S dtype, which drops trailing zero bytes.
        if copy is False:
            raise InvalidArgumentError("copy=False is not supported: a StringList needs a copy")
        dtype = np.dtype(object if dtype is None else dtype)
        if dtype.kind == "U":  # NumPy cannot find the width in a cast from StringDType
            return np.array(self.tolist(text=True), dtype)
        return self.to_numpy(text=dtype.kind == "T").astype(dtype, copy=False)

    def __arrow_c_array__(self, requested_schema=None):
        """Export as `large_binary`, or as the requested binary or string type.

        Raises `InvalidArgumentError` for any other type, and `DecodeError` if text is not UTF-8.
        """
        return export_array(self._arrow_node(read_requested_field(requested_schema)))

    def _arrow_node(self, requested):
        self.make_contiguous()
        if is_text_field(requested):
            self.check_text()
        if self.views is None:
            return make_string_node(self, requested)
        # Export only the contiguous copy, so that the array does not retain the source records.
        return make_string_node(make_string_list(self.owner, self.payload), requested)

    def __len__(self):
        return self.length

    def __getitem__(self, key):
        cdef Py_ssize_t start, stop, step, count
        if isinstance(key, slice):
            PySlice_GetIndicesEx(key, self.length, &start, &stop, &step, &count)
            if step != 1:
                return copy_strided(self, start, step, count)
            return self.make_slice(start, count)
        key = PyNumber_Index(key)
        if not -self.length <= key < self.length:
            raise IndexError(f"index {key} is out of range for {self.length} strings")
        start = key
        return self.get_item(start + self.length if start < 0 else start)

    def __iter__(self):
        return StringIterator(self, 0, 1)

    def __reversed__(self):
        return StringIterator(self, self.length - 1, -1)

    def __contains__(self, value):
        return find_string(self, value, 0, self.length) < self.length

    def index(self, value, start=0, stop=None):
        """Find a string.

        Args:
            value: The bytes to search for.
            start: The first index to search.
            stop: The index at which the search ends, or None for the end of the list.

        Returns:
            The index of the first string that equals `value`.

        Raises:
            ValueError: There is no such string.

        >>> StringList(["a", "b", "a"]).index(b"a", 1)
        2
        """
        start, stop, _ = slice(start, stop).indices(self.length)
        cdef Py_ssize_t index = find_string(self, value, start, stop)
        if index >= stop:
            raise ValueError(f"{value!r} is not in the list")
        return index

    def count(self, value):
        """Count the occurrences of a string.

        Args:
            value: The bytes to search for.

        Returns:
            The number of strings that equal `value`.

        >>> StringList(["a", "b", "a"]).count(b"a")
        2
        """
        cdef Py_ssize_t count = 0, index = find_string(self, value, 0, self.length)
        while index < self.length:
            count += 1
            index = find_string(self, value, index + 1, self.length)
        return count

    def __eq__(self, other):
        if isinstance(other, (list, tuple)):
            return len(other) == self.length and self.tolist() == list(other)
        if type(other) is not StringList:
            return NotImplemented
        return are_strings_equal(self, other)

    def __hash__(self):
        return hash(tuple(self.tolist()))

    def __repr__(self):
        item_reprs = [
            repr(bytes(self[i:i + 1].data[:40])) + "..." * (len(self[i:i + 1].data) > 40)
            for i in range(min(self.length, 5))
        ]
        if self.length > len(item_reprs):
            item_reprs.append(f"... {self.length - len(item_reprs)} more")
        return f"StringList([{', '.join(item_reprs)}])"

    cdef Py_ssize_t fetch(self, StringBatch* batch) except -1 nogil:
        if self.views is None:
            return OffsetStrings.fetch(self, batch)
        # Fetch one item, because text conversion assumes that a batch is contiguous.
        batch.items[0] = get_view(self, batch.start)
        return 1

    cdef int write(self, Writer* lengths, Writer* payload, int field) except -1 nogil:
        if self.views is None:
            return OffsetStrings.write(self, lengths, payload, field)
        return Strings.write(self, lengths, payload, field)

    cdef int make_contiguous(self) except -1:
        """Copy non-contiguous strings into one payload."""
        if self.views is None or self.payload is not EMPTY_PAYLOAD:
            return 0
        cdef Span encoded = as_span(encode_strings(self))
        cdef Py_ssize_t size = self.last_offset - self.first_offset
        # another thread may have set it while the GIL was released
        if self.payload is EMPTY_PAYLOAD:
            self.base = encoded.data + encoded.size - size
            self.payload = encoded.make_slice(self.base, size)
        return 0

    cdef StringList make_slice(self, Py_ssize_t start, Py_ssize_t count):
        cdef const int64_t* offset_data = <const int64_t*>self.offset_data + start
        cdef Span offsets = (<Span>self.owner).make_slice(
            <const uint8_t*>offset_data, 8 * (count + 1)
        )
        if self.views is None:
            return make_string_list(offsets, self.payload)
        offsets = as_span(make_array(offsets, offset_data, INT64, (count + 1,)) - offset_data[0])
        cdef const uint8_t* items = self.views.data + start * sizeof(StringView)
        return make_noncontiguous_list(
            offsets.view_or_copy(True),
            self.views.make_slice(items, count * sizeof(StringView)),
            self.sources,
        )

    cdef Span get_payload_span(self):
        self.make_contiguous()
        return self.payload.make_slice(
            self.base + self.first_offset, self.last_offset - self.first_offset
        )

    cdef bytes get_item(self, Py_ssize_t index):
        cdef StringView item = get_view(self, index)
        return PyBytes_FromStringAndSize(<const char*>item.data, item.size)

    cdef int check_text(self) except -1:
        self.make_contiguous()
        cdef const int64_t* offset_data = <const int64_t*>self.offset_data
        cdef Py_ssize_t index
        if self.last_offset - self.first_offset < RELEASE_GIL_MIN_BYTES:
            index = find_invalid_utf8(self.base, offset_data, self.length)
        else:
            with nogil:
                index = find_invalid_utf8(self.base, offset_data, self.length)
        if index < self.length:
            raise DecodeError(
                f"string {index} is not UTF-8", offset_data[index] - self.first_offset
            )
        return 0


Sequence.register(StringList)
# Pickles store these public names.
(<PyTypeObject*>StringList).tp_name = "tfcore.StringList"
decode_string_list.__module__ = "tfcore"


@cython.final
cdef class StringIterator:
    cdef StringList strings
    cdef Py_ssize_t index, step

    def __cinit__(self, StringList strings not None, Py_ssize_t index, Py_ssize_t step):
        self.strings, self.index, self.step = strings, index, step

    def __iter__(self):
        return self

    def __next__(self):
        if not 0 <= self.index < self.strings.length:
            raise StopIteration
        self.index += self.step
        return self.strings.get_item(self.index - self.step)


cdef inline StringView get_view(StringList strings, Py_ssize_t index) noexcept nogil:
    cdef const int64_t* offset_data = <const int64_t*>strings.offset_data + index
    if strings.views is not None:
        return (<const StringView*>strings.views.data)[index]
    return StringView(strings.base + offset_data[0], offset_data[1] - offset_data[0], 0, 0)


cdef StringList copy_strided(
    StringList strings, Py_ssize_t start, Py_ssize_t step, Py_ssize_t count
):
    """Return a copy of every `step`th string."""
    cdef Span offsets = allocate_span(8 * (count + 1))
    cdef int64_t* offset_data = <int64_t*>offsets.data
    cdef Py_ssize_t i
    offset_data[0] = 0
    for i in range(count):
        offset_data[i + 1] = offset_data[i] + get_view(strings, start + i * step).size
    cdef Span payload = allocate_span(offset_data[count])
    cdef Writer w = make_span_writer(payload)
    for i in range(count):
        put_bytes(&w, get_view(strings, start + i * step).data, offset_data[i + 1] - offset_data[i])
    return make_string_list(offsets, payload)


cdef Py_ssize_t find_string(
    StringList strings, object value, Py_ssize_t start, Py_ssize_t stop
) except -1:
    """Return the index of the first match from `start` on, or `stop` if there is none."""
    cdef const int64_t* offset_data = <const int64_t*>strings.offset_data
    cdef Py_ssize_t i
    if not isinstance(value, (bytes, bytearray, memoryview)):
        return stop
    cdef Span needle = as_span(value)
    strings.make_contiguous()
    for i in range(start, stop):
        if offset_data[i + 1] - offset_data[i] == needle.size:
            if memcmp(strings.base + offset_data[i], needle.data, needle.size) == 0:
                return i
    return stop


cdef bint are_strings_equal(StringList a, StringList b) except -1:
    cdef const int64_t* a_offsets = <const int64_t*>a.offset_data
    cdef const int64_t* b_offsets = <const int64_t*>b.offset_data
    cdef int64_t differences = 0, shift = b.first_offset - a.first_offset
    cdef Py_ssize_t i
    if a.length != b.length:
        return False
    a.make_contiguous()
    b.make_contiguous()
    for i in range(a.length + 1):
        differences |= (a_offsets[i] + shift) ^ b_offsets[i]
    return not differences and memcmp(
        a.base + a.first_offset, b.base + b.first_offset, a.last_offset - a.first_offset
    ) == 0


cdef Py_ssize_t find_invalid_utf8(
    const uint8_t* base, const int64_t* offset_data, Py_ssize_t count
) noexcept nogil:
    """Return the index of the first string that is not UTF-8, or `count`."""
    cdef int64_t low = offset_data[0], high = offset_data[count]
    cdef Py_ssize_t i
    cdef bint splits_character = False
    if is_ascii(base + low, high - low):
        return count
    # Every string is valid if the payload is valid and no string starts inside a character.
    for i in range(count):
        splits_character |= offset_data[i] < high and base[offset_data[i]] & 0xC0 == 0x80
    if splits_character or not is_utf8(base + low, high - low):
        for i in range(count):
            if not is_utf8(base + offset_data[i], offset_data[i + 1] - offset_data[i]):
                return i
    return count
