"""Decodes the lengths at the start of a string list, and validates them against its payload.

A length is a varint of at most five bytes and 32 bits, and may be non-minimal, as in `81 00`. The
lengths must sum to exactly the remaining bytes.
"""

from cpython.number cimport PyNumber_Index
from cpython.object cimport PyTypeObject
from libc.stdint cimport INT64_MAX, UINT32_MAX, int64_t, uint64_t

from tfcore._codec.wire cimport (
    RELEASE_GIL_MIN_BYTES, allocate_span, as_span, get_offset, get_remaining, make_span_reader,
    poll_signals, raise_decode_error, read_bounded_varint, read_lengths, read_raw_bytes,
)

from tfcore.errors import DecodeError, InvalidArgumentError

cdef enum:
    LENGTHS_PER_POLL = 1 << 20  # lengths decoded between checks for signals and for overflow


cdef Py_ssize_t as_count(object count, Py_ssize_t size) except -1:
    """Validate the `count` argument against an input of `size` bytes, and return it."""
    count = PyNumber_Index(count)
    if count < 0:
        raise InvalidArgumentError(f"count must not be negative, got {count}")
    if count > size:
        raise DecodeError(f"{count} strings need at least {count} bytes, {size} remain", 0)
    return count


cdef Span read_offsets(Reader* r, Py_ssize_t count):
    """Return count + 1 int64 offsets, and advance `r` to the start of the payload."""
    if count > get_remaining(r):
        raise_decode_error(
            get_offset(r), "{0} strings need at least {0} bytes, {1} remain", count,
            get_remaining(r),
        )
    cdef Span result = allocate_span(8 * (count + 1))
    cdef int64_t* offsets = <int64_t*>result.data
    cdef Py_ssize_t decoded_count = 0, i = 0
    try:
        if count < RELEASE_GIL_MIN_BYTES // 8:
            accumulate_lengths(r, offsets, count, &decoded_count)
        else:
            with nogil:
                accumulate_lengths(r, offsets, count, &decoded_count)
    except DecodeError as error:
        raise error.add_context(f"the length of string {decoded_count}") from None
    if offsets[decoded_count] > get_remaining(r):
        while offsets[i + 1] <= get_remaining(r):
            i += 1
        raise DecodeError(
            f"string {i} needs {offsets[i + 1] - offsets[i]} bytes, "
            f"{get_remaining(r) - offsets[i]} remain",
            get_offset(r) + offsets[i],
        )
    if offsets[count] < get_remaining(r):
        raise_decode_error(
            get_offset(r) + offsets[count], "{} trailing bytes follow {} strings",
            get_remaining(r) - offsets[count], count,
        )
    return result


cdef int accumulate_lengths(
    Reader* r, int64_t* offsets, Py_ssize_t count, Py_ssize_t* decoded_count
) except -1 nogil:
    """Convert lengths to offsets, stopping before overflow; `decoded_count` is the progress."""
    cdef uint64_t length
    cdef Py_ssize_t index = 0, read_count, work = 0
    offsets[0] = 0
    while index < count and offsets[index] <= INT64_MAX // 2:
        read_count = read_lengths(
            r, offsets + index, min(count - index, <Py_ssize_t>LENGTHS_PER_POLL)
        )
        if not read_count:
            decoded_count[0] = index
            read_bounded_varint(r, 5, &length)
            if length > UINT32_MAX:
                raise_decode_error(get_offset(r) - 5, "{} exceeds the maximum of 32 bits", length)
            offsets[index + 1] = offsets[index] + length
            read_count = 1
        index += read_count
        poll_signals(&work, 8 * read_count)
    decoded_count[0] = index
    return 0


cdef class StringListDecoder:
    """StringListDecoder(data, copy=None)\n--\n
    Decodes a string list incrementally: first all the sizes, then the bytes.

    A call that raises leaves the decoder unchanged.

    Args:
        data: The encoded list, as a bytes-like object.
        copy: True to copy `data`, False to view it, or None to copy it only if it is mutable.

    Raises:
        TypeError: `data` is not bytes-like.

    >>> decoder = StringListDecoder(b"\\x02\\x01abc")
    >>> [bytes(decoder.data(size)) for size in decoder.read_sizes(2)]
    [b'ab', b'c']
    """

    def __cinit__(self, data, copy=None):
        self.source = as_span(data).view_or_copy(copy)
        self.reader = make_span_reader(self.source)

    def read_sizes(self, count):
        """Read the sizes of all the strings.

        Args:
            count: The number of strings in the list.

        Returns:
            The size of each string, in bytes.

        Raises:
            DecodeError: The sizes do not sum to the size of the payload.
            InvalidArgumentError: `count` is negative, or the sizes were already read.
        """
        cdef Span span = self.read_all_offsets(count)
        cdef const int64_t* offsets = <const int64_t*>span.data
        return [offsets[i + 1] - offsets[i] for i in range(span.size // 8 - 1)]

    def data(self, size):
        """Read the next bytes of the payload.

        Args:
            size: The number of bytes to read.

        Returns:
            A read-only memoryview.

        Raises:
            DecodeError: Fewer than `size` bytes remain.
            InvalidArgumentError: `size` is negative, or `read_sizes` was not called.
        """
        cdef Reader part
        if not self.has_read_sizes:
            raise InvalidArgumentError("read_sizes must be called before data")
        size = PyNumber_Index(size)
        if size < 0:
            raise InvalidArgumentError(f"size must not be negative, got {size}")
        if size > get_remaining(&self.reader):
            raise DecodeError(
                f"{size} bytes were requested, {get_remaining(&self.reader)} remain",
                get_offset(&self.reader),
            )
        read_raw_bytes(&self.reader, size, &part)
        if self.view is None:
            self.view = memoryview(self.source)
        return self.view[get_offset(&part):get_offset(&part) + get_remaining(&part)]

    cdef Span read_all_offsets(self, object count):
        cdef Reader r = make_span_reader(self.source)
        if not self.has_read_sizes:
            offsets = read_offsets(&r, as_count(count, self.source.size))
        if self.has_read_sizes:  # another thread may have set it while the GIL was released
            raise InvalidArgumentError("read_sizes was already called")
        self.reader, self.has_read_sizes = r, True
        return offsets


(<PyTypeObject*>StringListDecoder).tp_name = "tfcore.StringListDecoder"  # the name in pickles
