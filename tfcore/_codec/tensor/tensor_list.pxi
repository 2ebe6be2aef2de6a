"""Decodes the metadata of a TensorList variant, which stores tensors only for its set elements.

The metadata is a sequence of varints: the number of unset elements, their indices, the element
dtype and the maximum number of elements. The element shape follows as a TensorShapeProto.
"""

from libc.stdint cimport uint64_t

from tfcore._codec.wire cimport (
    Reader, get_offset, get_remaining, make_reader, raise_decode_error, read_varint,
)


def expand_tensor_list(bytes metadata not None, tuple tensors not None):
    """Return the list's elements: `tensors` in order, with None at each unset index."""
    cdef Reader r = make_reader(metadata, len(metadata))
    cdef uint64_t count, index
    cdef Py_ssize_t offset
    read_varint(&r, &count)
    if count > <uint64_t>get_remaining(&r):
        raise_decode_error(
            0, "expected {} unset indices, but only {} bytes remain", count, get_remaining(&r)
        )
    cdef Py_ssize_t length = len(tensors) + count
    cdef bytearray unset = bytearray(length)
    for _ in range(count):
        offset = get_offset(&r)
        read_varint(&r, &index)
        if index >= <uint64_t>length:
            raise_decode_error(
                offset, "unset index {} is out of range for length {}", index, length
            )
        if unset[index]:
            raise_decode_error(offset, "duplicate unset index {}", index)
        unset[index] = True
    elements = iter(tensors)
    return [None if flag else next(elements) for flag in unset]
