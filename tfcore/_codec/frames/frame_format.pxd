from libc.stdint cimport int64_t, uint32_t, uint64_t
from posix.uio cimport iovec

from tfcore._codec.wire cimport (
    Reader, compute_masked_crc, get_remaining, read_fixed32, read_fixed64, read_raw_bytes,
)


cdef enum:
    HEADER = 12  # bytes: the length and its checksum
    FOOTER = 4  # bytes: the data's checksum

cdef enum FrameStatus:
    FRAME_COMPLETE = 0
    FRAME_PARTIAL  # The input ends inside the record.
    FRAME_CORRUPT_LENGTH
    FRAME_CORRUPT_DATA

cdef Py_ssize_t find_header(Reader r, uint64_t limit, uint64_t* length) except -1 nogil
cdef bytes pread_record(int descriptor, int64_t start, Py_ssize_t length, iovec* following)
cdef object make_frame_error(int status, uint64_t length, Py_ssize_t available)


cdef inline int __fastcall scan_header(Reader* r, uint64_t* length) except -1 nogil:
    """Verify a header and advance past it. Set `length` to the verified length, or to 0."""
    cdef Reader header = r[0]
    cdef uint64_t declared_length
    cdef uint32_t checksum
    length[0] = 0
    if get_remaining(r) < HEADER:
        return FRAME_PARTIAL
    read_fixed64(r, &declared_length)
    read_fixed32(r, &checksum)
    if checksum != compute_masked_crc(header.pos, 8):
        return FRAME_CORRUPT_LENGTH
    length[0] = declared_length
    return FRAME_COMPLETE


cdef inline int __fastcall scan_frame(Reader* r, Reader* data, uint64_t* length) except -1 nogil:
    """Verify the next record, and advance past it only if the status is FRAME_COMPLETE.

    `length` is set as by `scan_header`. `data` is set for FRAME_COMPLETE and FRAME_CORRUPT_DATA.
    """
    cdef Reader rest = r[0]
    cdef uint32_t checksum
    cdef int status = scan_header(&rest, length)
    if status != FRAME_COMPLETE:
        return status
    if get_remaining(&rest) < FOOTER or length[0] > <uint64_t>(get_remaining(&rest) - FOOTER):
        return FRAME_PARTIAL
    read_raw_bytes(&rest, length[0], data)
    read_fixed32(&rest, &checksum)
    if checksum != compute_masked_crc(data.pos, length[0]):
        return FRAME_CORRUPT_DATA
    r[0] = rest
    return FRAME_COMPLETE
