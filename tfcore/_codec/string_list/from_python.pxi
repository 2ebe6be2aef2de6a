"""Encodes Python objects as a string list, reading most of them only once.

Loading the object of a short string costs more than copying its bytes, so a separate measuring pass
would double the time. Instead, a sample provides a probable lower bound for the output size, and
strings are written until that is full. Only the remainder is measured, and the output is then
resized exactly.
"""

from cpython.bytes cimport PyBytes_AS_STRING
from cpython.object cimport PyObject
from cpython.ref cimport Py_XDECREF
from cpython.sequence cimport PySequence_Fast_GET_SIZE, PySequence_Fast_ITEMS
from libc.math cimport sqrt
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcpy, memmove

from tfcore._codec.string_views cimport (
    AS_LIST, MAX_BLOCK_LENGTH, EncodedSize, ObjectSlots, StringBlock, StringView, encode_strings,
    make_default_block, measure_strings, put_block, try_view_exact_string,
)
from tfcore._codec.wire cimport (
    Writer, advise_huge_pages, allocate_bytes, check_filled, make_writer, prefetch, reserve_bytes,
)

import os


# A bytes object can be resized only while its reference count is 1.
cdef extern from "Python.h":
    PyObject* new_bytes_reference "PyBytes_FromStringAndSize" (char*, Py_ssize_t size) except NULL
    int _PyBytes_Resize(PyObject** only_reference, Py_ssize_t size) except -1

cdef enum:
    STACK_BUFFER_BYTES = 8192  # for a short list
    MIN_SAMPLED_COUNT = 4096  # a shorter list stays in the cache between two passes
    SAMPLING_INTERVAL = 32  # one string in this many is sampled
    MAX_SAMPLE_SIZE = 1024
    # The smallest size whose varint takes two bytes. Sampled sizes are clamped to it, so that one
    # outlier cannot inflate the estimate.
    TWO_BYTE_LENGTH = 0x80

# Sample indices are random, so that no input order biases the estimate consistently.
cdef uint64_t random_state = int.from_bytes(os.urandom(8), "little")


cdef bytes encode_small_list(object container):
    """Encode a short list or tuple of exact strings. Return None for any other input."""
    cdef Py_ssize_t count = PySequence_Fast_GET_SIZE(container)
    cdef uint8_t[2 * MAX_BLOCK_LENGTH] lengths
    cdef uint8_t[STACK_BUFFER_BYTES] payload
    cdef Writer length_writer = make_writer(lengths, sizeof(lengths)), payload_writer = make_writer(
        payload, STACK_BUFFER_BYTES
    )
    cdef StringBlock block = make_default_block()
    if count > MAX_BLOCK_LENGTH:
        return None
    put_block(
        &block, ObjectSlots(PySequence_Fast_ITEMS(container), 1, count), &length_writer,
        &payload_writer,
    )
    if block.count < count:
        return None
    result = allocate_bytes(block.extent.lengths + block.extent.payload, &payload_writer)
    memcpy(reserve_bytes(&payload_writer, block.extent.lengths), lengths, block.extent.lengths)
    memcpy(payload_writer.pos, payload, block.extent.payload)
    return result


cdef bytes encode_objects(ObjectStrings strings):
    cdef Py_ssize_t payload = (
        estimate_min_payload(strings.get_slots(0)) if strings.length >= MIN_SAMPLED_COUNT else 0
    )
    if not payload:
        return encode_strings(strings)
    cdef PyObject* output = new_bytes_reference(NULL, strings.length + payload)
    try:
        fill_output(&output, strings, EncodedSize(strings.length, payload))
        return <bytes>output
    finally:
        Py_XDECREF(output)


cdef int fill_output(PyObject** output, ObjectStrings strings, EncodedSize estimate) except -1:
    cdef uint8_t* data = resize_output(output, estimate)
    cdef Writer length_writer = make_writer(data, estimate.lengths), payload_writer = make_writer(
        length_writer.end, estimate.payload
    )
    cdef ObjectStrings rest = strings.skip_first(
        strings.write_until_full(&length_writer, &payload_writer)
    )
    cdef EncodedSize written = EncodedSize(
        length_writer.pos - data, payload_writer.pos - length_writer.end
    )
    cdef EncodedSize unwritten = measure_strings(rest)
    cdef EncodedSize exact = EncodedSize(
        written.lengths + unwritten.lengths, written.payload + unwritten.payload
    )
    data = resize_output(output, exact)
    if exact.lengths > estimate.lengths:  # never smaller: the estimate is one byte for each
        memmove(data + exact.lengths, data + estimate.lengths, written.payload)
    length_writer = make_writer(data + written.lengths, unwritten.lengths)
    payload_writer = make_writer(length_writer.end + written.payload, unwritten.payload)
    rest.write(&length_writer, &payload_writer, AS_LIST)
    check_filled(&length_writer)
    return check_filled(&payload_writer)


cdef uint8_t* resize_output(PyObject** output, EncodedSize extent) except NULL:
    """Resize `output` to `extent`, and return its data pointer, which may have changed."""
    cdef Py_ssize_t size = extent.lengths + extent.payload
    _PyBytes_Resize(output, size)
    advise_huge_pages(output[0], size + sizeof(PyObject) * 4)  # including object and malloc headers
    return <uint8_t*>PyBytes_AS_STRING(<object>output[0])


cdef Py_ssize_t estimate_min_payload(ObjectSlots slots) noexcept:
    """Return a probable lower bound of the payload size, or 0 to request a measuring pass."""
    global random_state
    cdef Py_ssize_t count = min(slots.count // SAMPLING_INTERVAL, <Py_ssize_t>MAX_SAMPLE_SIZE)
    cdef Py_ssize_t stratum_size = slots.count // count
    cdef Py_ssize_t total = 0, squares = 0, long_count = 0, size, index, i
    cdef PyObject* sample[MAX_SAMPLE_SIZE]
    cdef StringView item
    for i in range(count):  # stratified sampling
        random_state = random_state * 6364136223846793005ULL + 1
        index = i * stratum_size + <Py_ssize_t>(random_state >> 16) % stratum_size
        sample[i] = slots.first[index * slots.step]
        prefetch(sample[i])
    for i in range(count):
        size = (
            min(item.size, <Py_ssize_t>TWO_BYTE_LENGTH)
            if try_view_exact_string(&item, sample[i])
            else 0
        )
        total += size
        squares += size * size
        long_count += size == TWO_BYTE_LENGTH
    cdef double mean = <double>total / count
    cdef double standard_error = sqrt(max(<double>squares / count - mean * mean, 0.0) / count)
    # The estimate reserves one byte for each length. A longer varint forces a memmove of the
    # payload, which for long strings costs more than a measuring pass.
    if long_count and mean > TWO_BYTE_LENGTH // 2:
        return 0
    return <Py_ssize_t>(max(mean - 2 * standard_error, 0.0) * slots.count)
