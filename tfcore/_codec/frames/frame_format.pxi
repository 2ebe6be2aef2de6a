"""The framing of a TFRecord stream.

A record is its length as a uint64, the checksum of those eight bytes, the data, and the checksum of
the data. A checksum is the CRC32C, rotated right by 15 bits, plus 0xA282EAD8.
"""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport uint8_t
from libc.string cimport memchr, memcmp
from posix.uio cimport preadv

from tfcore._codec.wire cimport Writer, allocate_bytes, make_reader

from tfcore.errors import DecodeError, TruncatedError

HEADER_SIZE = HEADER


def is_header(bytes data not None):
    """Return whether `data` starts with a record length and its valid checksum."""
    cdef Reader r = make_reader(data, len(data))
    cdef uint64_t length
    return scan_header(&r, &length) == FRAME_COMPLETE


def find_gzip_magic(data):
    """Return the offset of the first gzip magic number in `data`, or its length if there is none.

    An incomplete one at the end counts. `bytes.find` would be slower than decompression can be.
    """
    cdef Py_buffer view
    PyObject_GetBuffer(data, &view, PyBUF_SIMPLE)
    cdef const uint8_t* start = <const uint8_t*>view.buf
    cdef const uint8_t* end = start + view.len
    cdef const uint8_t* match = start
    with nogil:
        while match != end:
            match = <const uint8_t*>memchr(match, 0x1F, end - match)
            if match == NULL:
                match = end
            elif memcmp(match, b"\x1f\x8b\x08", min(end - match, 3)) == 0:
                break
            else:
                match += 1
    PyBuffer_Release(&view)
    return match - start


cdef Py_ssize_t find_header(Reader r, uint64_t limit, uint64_t* length) except -1 nogil:
    """Return the offset of the first valid header within `limit`, or of the last 11 bytes."""
    cdef Reader candidate, skipped
    cdef Py_ssize_t size = get_remaining(&r)
    while get_remaining(&r) >= HEADER:
        candidate = r
        read_fixed64(&candidate, length)
        candidate = r
        if length[0] <= limit and scan_header(&candidate, length) == FRAME_COMPLETE:
            break
        read_raw_bytes(&r, 1, &skipped)
    return size - get_remaining(&r)


cdef bytes pread_record(int descriptor, int64_t start, Py_ssize_t length, iovec* following):
    """Return a record's data from one system call, and read the next bytes into `following`.

    Return None after a short read or a checksum mismatch, which a scan can then diagnose.
    """
    cdef Writer w
    cdef bytes data = allocate_bytes(length, &w)
    cdef uint32_t checksum = 0
    cdef iovec[3] parts = [iovec(w.pos, length), iovec(&checksum, FOOTER), following[0]]
    cdef Py_ssize_t following_size
    cdef bint is_valid
    with nogil:
        following_size = preadv(descriptor, parts, 3, start) - length - FOOTER
        is_valid = following_size >= 0 and checksum == compute_masked_crc(w.pos, length)
    if not is_valid:
        return None
    following.iov_len = following_size
    return data


cdef object make_frame_error(int status, uint64_t length, Py_ssize_t available):
    """Return the error for a scan's `status`, where the file had `available` bytes left."""
    if status != FRAME_PARTIAL:
        part = "length" if status == FRAME_CORRUPT_LENGTH else "data"
        return DecodeError(f"the {part} does not match its checksum")
    if available < HEADER:
        part, size = "header", <uint64_t>HEADER
    elif <uint64_t>(available - HEADER) < length:
        part, size, available = "data", length, available - HEADER
    else:
        part, size, available = "checksum", <uint64_t>FOOTER, available - HEADER - length
    return TruncatedError(f"truncated: the {part} needs {size} bytes, {available} remain")


cdef object make_length_error(uint64_t length, uint64_t limit):
    """Return the error for a record that is longer than `max_bytes`."""
    return DecodeError(f"the length of {length} bytes exceeds max_bytes={limit}")
