"""Encodes string lists: `count` lengths as varints, then the concatenated strings.

The count is not stored, so an empty list is zero bytes. Each string must be smaller than 4 GiB.
"""

cimport numpy as cnp
from cpython.buffer cimport PyObject_CheckBuffer
from cpython.object cimport PyObject, PyTypeObject
from libc.stdint cimport UINT32_MAX, uint8_t
from libc.string cimport memcpy

from tfcore._codec.arrow cimport ArrowColumn, import_column
from tfcore._codec.string_views cimport (
    AS_LIST, EncodedSize, ObjectStrings, StringView, encode_strings, estimate_work, measure_strings,
    put_item, try_view_exact_string, wrap_numpy_strings, wrap_object_strings, write_strings,
)
from tfcore._codec.wire cimport (
    Writer, allocate_bytes, copy_block, get_varint_size, make_writer, poll_signals, put_varint,
    reserve_bytes,
)

from collections.abc import Mapping

import numpy as np

from tfcore.errors import InvalidArgumentError

cnp.import_array()


def encode_string_list(items):
    """Encode strings as TensorFlow's `EncodeStringList` does.

    Args:
        items: An iterable of bytes-like objects or str (written as UTF-8), a NumPy array of
            strings (read in row-major order), a column that implements Arrow's PyCapsule
            interface or `__array__`, or a `StringList`.

    Returns:
        The encoded list. It does not contain the number of strings.

    Raises:
        InvalidArgumentError: An item is null, contains a lone surrogate, or is 4 GiB or larger.
        TypeError: An item has another type.

    >>> encode_string_list([b"ab", "", "c"])
    b'\\x02\\x00\\x01abc'
    """
    if type(items) is list or type(items) is tuple:
        result = encode_small_list(items)
        if result is not None:
            return result
    cdef Strings strings = wrap_strings(items)
    if strings is None:
        return encode_iterable(items).finalize()
    return encode_objects(strings) if type(strings) is ObjectStrings else encode_strings(strings)


cdef Strings wrap_strings(object items):
    """Return a container as `Strings`, or None for a single-pass iterable."""
    if type(items) is list or type(items) is tuple:
        return wrap_object_strings(items)
    if isinstance(items, Strings):
        return items
    if cnp.PyArray_Check(items):
        return wrap_numpy_strings(items)
    if type(items) is ArrowColumn:
        return (<ArrowColumn>items).open()
    if not isinstance(getattr(items, "dtype", None), np.dtype):
        try:
            column = import_column(items)
        except (ImportError, TypeError, ValueError):
            # An Arrow export may need a library that is not installed, or reject mixed types.
            if not hasattr(items, "__array__"):
                raise
            column = None
        if column is not None:
            return column.open()
    if hasattr(items, "__array__") and not isinstance(items, cnp.generic):
        return wrap_numpy_strings(np.asanyarray(items, dtype=object))  # preserves a mask
    if isinstance(items, (str, Mapping)) or PyObject_CheckBuffer(items):
        raise TypeError(f"expected a collection of strings, got a single {type(items).__name__}")
    return None


cdef StringListEncoder encode_iterable(object items):
    """Copy each item immediately, since an iterator may reuse one buffer for all items."""
    cdef StringListEncoder encoder = StringListEncoder()
    cdef Py_ssize_t work = 0, previous_size
    for item in items:
        previous_size = encoder.payload.size
        encoder.append(item)
        poll_signals(&work, estimate_work(1, encoder.payload.size - previous_size))
    return encoder


cdef class StringListEncoder:
    """StringListEncoder()\n--\n
    Encodes a string list incrementally.

    A call that raises leaves the encoder unchanged. After `finalize`, every method raises
    `InvalidArgumentError`.

    >>> encoder = StringListEncoder()
    >>> encoder.append(b"ab")
    >>> encoder.extend(["", "c"])
    >>> encoder.finalize()
    b'\\x02\\x00\\x01abc'
    """

    def __cinit__(self):
        self.lengths, self.payload = GrowableBuffer(), GrowableBuffer()

    def __init__(self):
        pass  # defined so that arguments raise TypeError

    def __len__(self):
        return self.count

    cpdef append(self, item):
        """Append one string.

        Args:
            item: A bytes-like object, a str, or a protobuf message, which is serialized.

        Raises:
            InvalidArgumentError: `item` is null, not encodable, or 4 GiB or larger.
            TypeError: `item` has another type.
        """
        cdef ObjectStrings owner  # owns the buffer of a converted item
        cdef StringView string
        if not try_view_exact_string(&string, <PyObject*>item):
            owner = ObjectStrings.__new__(ObjectStrings)
            owner.view_value(&string, item, self.count)
        self.check_open()  # after the conversion, which can run arbitrary code
        if string.size > UINT32_MAX:
            raise InvalidArgumentError(f"string {self.count} exceeds the maximum size of 4 GiB - 1")
        cdef Py_ssize_t prefix_size = get_varint_size(string.size)
        cdef Writer length_writer = make_writer(self.lengths.reserve(prefix_size), prefix_size)
        cdef Writer payload_writer = make_writer(self.payload.reserve(string.size), string.size)
        put_varint(&length_writer, string.size)
        put_item(&payload_writer, &string)
        self.lengths.size += prefix_size
        self.payload.size += string.size
        self.count += 1

    def extend(self, items):
        """Append all of `items`, or none of them if an error is raised.

        Args:
            items: Any input of `encode_string_list`.

        Raises:
            InvalidArgumentError: An item is null, not encodable, or 4 GiB or larger.
            TypeError: An item has another type.
        """
        self.check_open()
        cdef Strings strings = wrap_strings(items)
        if strings is not None:
            self.append_strings(strings)
            return
        cdef StringListEncoder other = encode_iterable(items)
        self.append_encoded(
            other.lengths.data, other.lengths.size, other.payload.data, other.payload.size,
            other.count,
        )

    cpdef bytes finalize(self):
        """Release the encoder's buffers and return the result.

        Returns:
            The encoded list.

        Raises:
            InvalidArgumentError: The encoder was already finalized.
        """
        cdef Writer w
        self.check_open()
        lengths, payload = self.lengths, self.payload
        result = allocate_bytes(lengths.size + payload.size, &w)
        self.lengths = self.payload = None
        if self.count:
            copy_block(reserve_bytes(&w, lengths.size), lengths.data, lengths.size)
            copy_block(reserve_bytes(&w, payload.size), payload.data, payload.size)
        return result

    cdef int append_strings(self, Strings strings) except -1:
        # Encode into a temporary buffer, since other threads may use the encoder concurrently.
        cdef EncodedSize extent = measure_strings(strings)
        cdef Writer w
        encoded = allocate_bytes(extent.lengths + extent.payload, &w)
        write_strings(strings, extent, &w, AS_LIST)
        cdef const uint8_t* data = encoded
        return self.append_encoded(
            data, extent.lengths, data + extent.lengths, extent.payload, strings.length
        )

    cdef int append_encoded(
        self, const void* lengths, Py_ssize_t lengths_size,
        const void* payload, Py_ssize_t payload_size, Py_ssize_t count,
    ) except -1:
        self.check_open()
        if count:
            memcpy(self.lengths.reserve(lengths_size), lengths, lengths_size)
            memcpy(self.payload.reserve(payload_size), payload, payload_size)
        self.lengths.size += lengths_size
        self.payload.size += payload_size
        self.count += count
        return 0

    cdef int check_open(self) except -1:
        if self.lengths is None:
            raise InvalidArgumentError("the encoder was already finalized")
        return 0


# Pickles store these public names.
(<PyTypeObject*>StringListEncoder).tp_name = "tfcore.StringListEncoder"
encode_string_list.__module__ = "tfcore"
