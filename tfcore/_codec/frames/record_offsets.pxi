"""Finds frame boundaries in uncompressed files, by positional reads without the GIL."""

cimport cython
from cpython.exc cimport PyErr_SetFromErrno
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from libc.errno cimport EINTR, errno
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from posix.unistd cimport pread

from tfcore._codec.wire cimport (
    Reader, Span, Writer, allocate_span, as_limit, as_span, get_offset, get_remaining, make_reader,
    make_span, make_span_reader, make_span_writer, put_fixed64, read_fixed32, read_raw_bytes,
)

cdef enum:
    INDEX_WINDOW_BYTES = 1 << 16
    INDEX_SEEK_MIN_BYTES = 1 << 14  # after a record of this size, read only the next header
    INDEX_STEP_RECORDS = 1 << 15
    INDEX_STEP_BYTES = 1 << 26
    MAX_PREAD_BYTES = 1 << 30
    MAX_SEPARATE_RECORDS = 32


@cython.final
@cython.no_gc
@cython.internal
cdef class RawAllocation:
    """Owns memory that is allocated without the GIL."""

    cdef uint8_t* data

    def __dealloc__(self):
        PyMem_RawFree(self.data)


cdef Py_ssize_t read_fully(
    int descriptor, const uint8_t* buffer, Py_ssize_t size, int64_t offset
) except -1 nogil:
    """Read `size` bytes at `offset`, or fewer at the end of the file. Return their number."""
    cdef Py_ssize_t total = 0, count = 1
    while total < size and count:
        count = pread(
            descriptor, <void*>(buffer + total), min(size - total, MAX_PREAD_BYTES), offset + total
        )
        if count >= 0:
            total += count
        elif errno != EINTR:
            with gil:
                PyErr_SetFromErrno(OSError)
    return total


def scan_headers(source, int64_t offset, int64_t file_size, max_bytes):
    """Follow a bounded number of frames from `offset`, and check only their headers.

    `source` is a file descriptor, or the file's bytes from `max(offset - 4, 0)` on.

    Return the frames' end offsets as int64s; a hash of the data checksums that precede the visited
    boundaries, which is additive over calls; whether the end of the file was reached; and the
    DecodeError of the frame at which the scan stopped, or None.
    """
    cdef int descriptor = source if type(source) is int else -1, status = FRAME_COMPLETE
    cdef Span window = allocate_span(INDEX_WINDOW_BYTES) if descriptor >= 0 else as_span(source)
    cdef Reader r = make_reader(window.data, 0 if descriptor >= 0 else window.size), skipped
    cdef Span ends = allocate_span(8 * max(INDEX_STEP_RECORDS, window.size // (HEADER + FOOTER)))
    cdef Writer w = make_span_writer(ends)
    cdef uint64_t length = 0, limit = as_limit(max_bytes), fingerprint = 0
    cdef int64_t stop = offset + INDEX_STEP_BYTES, available = 0
    cdef Py_ssize_t footer_size, required_size
    cdef uint32_t footer
    cdef bint is_finished = False
    with nogil:
        while w.pos < w.end and offset < stop:
            footer_size, available = FOOTER if offset else 0, file_size - offset
            required_size = footer_size + min(available, HEADER)
            if get_remaining(&r) < required_size:
                if descriptor >= 0:
                    r = make_reader(window.data, read_fully(
                        descriptor,
                        window.data,
                        required_size if length >= INDEX_SEEK_MIN_BYTES else window.size,
                        offset - footer_size,
                    ))
                elif w.pos > ends.data:
                    break
                if get_remaining(&r) < required_size:  # the file is shorter than `file_size`
                    status, length, available = FRAME_PARTIAL, 0, 0
                    break
            if offset:
                read_fixed32(&r, &footer)
                fingerprint += mix_bits(mix_bits(offset) + footer)
            if not available:
                is_finished = True
                break
            status, length = FRAME_PARTIAL, 0
            if available >= HEADER:
                status = scan_header(&r, &length)
            if status != FRAME_COMPLETE or length > limit:
                break
            if length + HEADER + FOOTER > <uint64_t>available:
                status = FRAME_PARTIAL
                break
            read_raw_bytes(&r, min(length, <uint64_t>get_remaining(&r)), &skipped)
            offset += HEADER + length + FOOTER
            put_fixed64(&w, offset)
    error = None
    if length > limit:
        error = make_length_error(length, limit)
    elif status != FRAME_COMPLETE:
        error = make_frame_error(status, length, available)
    return ends.data[:w.pos - ends.data], fingerprint, is_finished, error


def scan_block(
    int descriptor, str name, int64_t start, int64_t stop, Py_ssize_t max_overhang, max_bytes
):
    """Read the consecutive valid records whose frames start in `[start, stop)`.

    The first is the one with the first valid header, so the caller must check that it follows the
    previous block's last record. The last may extend `max_overhang` bytes past `stop`. Records are
    indexed from 0.
    """
    cdef Py_ssize_t block_size = stop - start, missing_size
    if block_size < 0 or max_overhang < 0:
        raise ValueError(f"invalid block: {start=}, {stop=}, {max_overhang=}")
    cdef Span memory = allocate_span(block_size + HEADER + max_overhang)
    cdef RecordBatch batch = RecordBatch()
    cdef Chunk chunk = batch.add_chunk(memory, name, start)
    cdef Record record = Record(NULL, 0, 0, <PyObject*>chunk)
    cdef Reader r = make_span_reader(memory), data
    cdef uint64_t length = 0, limit = as_limit(max_bytes)
    cdef const uint8_t* memory_end = r.end
    cdef int status
    with nogil:
        r.end = r.pos + read_fully(descriptor, r.pos, block_size + HEADER, start)
        read_raw_bytes(&r, find_header(r, limit, &length), &data)
        while get_offset(&r) < block_size:
            status = scan_frame(&r, &data, &length)
            if status == FRAME_PARTIAL and length <= <uint64_t>memory.size:
                missing_size = HEADER + length + FOOTER - get_remaining(&r)
                if missing_size <= memory_end - r.end:
                    r.end += read_fully(
                        descriptor, r.end, missing_size, start + (r.end - memory.data)
                    )
                    status = scan_frame(&r, &data, &length)
            if status != FRAME_COMPLETE or length > limit:
                break
            record.data, record.size, record.index = data.pos, length, batch.length
            add_record(batch, record)
    return batch


def scan_separately(
    int descriptor, str name, int64_t offset, int64_t stop, int64_t file_size, max_bytes
):
    """Read consecutive valid records from `offset` until about `stop`, each into its own buffer.

    Records are indexed from 0.
    """
    cdef uint8_t* buffers[MAX_SEPARATE_RECORDS]
    cdef Py_ssize_t[MAX_SEPARATE_RECORDS] sizes
    cdef uint8_t[HEADER] first_header
    cdef Py_ssize_t count = 0, owned_count = 0, valid_count = 0, size, i
    cdef uint64_t length, limit = as_limit(max_bytes)
    cdef int64_t start = offset
    cdef Reader r, data
    cdef RawAllocation owner
    cdef RecordBatch batch = RecordBatch()
    try:
        with nogil:
            r = make_reader(first_header, read_fully(descriptor, first_header, HEADER, offset))
            while count < MAX_SEPARATE_RECORDS and offset < stop:
                if scan_header(&r, &length) != FRAME_COMPLETE or length > limit:
                    break
                if length + HEADER + FOOTER > <uint64_t>max(file_size - offset, 0):
                    break
                sizes[count] = size = HEADER + length + FOOTER
                buffers[count] = <uint8_t*>PyMem_RawMalloc(size + HEADER)  # with the next header
                if not buffers[count]:
                    break
                count += 1
                r = make_reader(
                    buffers[count - 1],
                    read_fully(descriptor, buffers[count - 1], size + HEADER, offset),
                )
                if scan_frame(&r, &data, &length) != FRAME_COMPLETE or get_offset(&r) != size:
                    break
                valid_count, offset = count, offset + size
        for i in range(valid_count):
            owner = RawAllocation.__new__(RawAllocation)
            owner.data, owned_count = buffers[i], i + 1
            chunk = batch.add_chunk(make_span(owner, owner.data, sizes[i], True), name, start)
            size = sizes[i] - HEADER - FOOTER
            add_record(batch, Record(owner.data + HEADER, size, i, <PyObject*>chunk))
            start += sizes[i]
    finally:
        for i in range(owned_count, count):
            PyMem_RawFree(buffers[i])
    return batch
