"""Reads a stream of TFRecord frames in chunks, and resynchronizes after corruption."""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t
from posix.uio cimport iovec

from tfcore._codec.wire cimport (
    RELEASE_GIL_MIN_BYTES, Reader, Span, allocate_span, as_limit, as_span, copy_block,
    copy_to_bytes, get_offset, get_remaining, likely, make_reader, make_span_reader, poll_signals,
    read_raw_bytes,
)

from tfcore._codec.wire import raise_mmap_threshold
from tfcore.errors import DecodeError

cdef enum:
    INITIAL_CHUNK_BYTES = 1 << 16  # Chunks grow from this, so a short stream uses little memory.
    DIRECT_READ_MIN_BYTES = 1 << 15  # Such a record is read directly into its bytes object.
    MAX_READ_BYTES = 1 << 26  # Bounds the time between signal checks within a huge record.
    # A search may checksum this many bytes of false records, plus a multiple of the bytes that it
    # skips. This keeps its time linear; only a file made of false headers exhausts the budget.
    INITIAL_CHECKSUM_BUDGET = 1 << 26
    CHECKSUM_BUDGET_PER_BYTE = 64
    UNBUDGETED_RECORD_MAX_BYTES = 1 << 12


@cython.final
cdef class WritableView:
    """The unfilled part of a chunk, as a writable buffer."""

    cdef Span span

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, <void*>self.span.data, self.span.size, False, flags)


@cython.final
cdef class Scanner:
    """An iterator over the verified records in `prefix`, followed by those of `stream.readinto`.

    `offset` and `record_index` locate the start of `prefix`, and afterwards the next record; after
    a DecodeError that is the invalid one. The stream may raise DecodeError at a gap, and continue
    after it. Unless it has a `size`, memory for a declared length is allocated as bytes arrive.
    """

    cdef object stream
    cdef str name
    cdef Span chunk  # filled up to the end of `unread`
    cdef Reader unread
    cdef int64_t chunk_offset, stream_size, checksum_budget
    cdef Py_ssize_t chunk_size, work
    cdef uint64_t limit
    cdef bint is_at_end  # whether no contiguous bytes follow `unread`
    cdef object gap_error  # the stream's error, if `is_at_end` is due to a gap
    cdef readonly int64_t record_index

    def __cinit__(
        self,
        stream,
        bytes prefix not None,
        str name,
        max_bytes,
        Py_ssize_t chunk_size,
        int64_t offset=0,
        int64_t record_index=0,
    ):
        self.stream, self.name, self.stream_size = stream, name, stream.size or 0
        self.limit, self.chunk_size = as_limit(max_bytes), chunk_size
        self.checksum_budget = INITIAL_CHECKSUM_BUDGET
        self.chunk, self.chunk_offset, self.record_index = as_span(prefix), offset, record_index
        self.unread = make_span_reader(self.chunk)

    @property
    def offset(self):
        return self.chunk_offset + get_offset(&self.unread)

    def peek_bytes(self, Py_ssize_t size):
        """Return up to `size` of the buffered bytes at `offset`."""
        return self.unread.pos[:min(size, get_remaining(&self.unread))]

    def __iter__(self):
        return self

    def __next__(self):
        cdef Reader data = self.unread, after = self.unread
        cdef uint64_t length
        cdef int status = scan_frame(&after, &data, &length)
        if likely(status == FRAME_COMPLETE and length <= self.limit):
            self.unread = after
        elif status == FRAME_PARTIAL and (record := self.try_read_directly(length)) is not None:
            return record
        elif not self.read_record(&data):
            raise StopIteration
        self.record_index += 1
        return copy_to_bytes(&data)

    cdef bytes try_read_directly(self, uint64_t length):
        """Read a long record of a local file without a copy, or change nothing and return None."""
        cdef int64_t start = self.chunk_offset + get_offset(&self.unread) + HEADER
        cdef uint64_t available = max(self.stream_size - start, 0)
        if not DIRECT_READ_MIN_BYTES <= length <= min(self.limit, available):
            return None
        if self.stream.descriptor is None:
            return None
        cdef Span header = allocate_span(HEADER)
        cdef iovec following = iovec(<void*>header.data, HEADER)
        record = pread_record(self.stream.descriptor, start, length, &following)
        if record is not None:
            header.size = following.iov_len
            self.chunk, self.unread = header, make_span_reader(header)
            self.chunk_offset = start + length + FOOTER
            self.stream.position = self.chunk_offset + header.size
            self.record_index += 1
            poll_signals(&self.work, length)
        return record

    def read_batch(self):
        """Return the next record and all buffered ones after it, or None at end of stream."""
        cdef Reader data = self.unread, unread
        cdef uint64_t length
        raise_mmap_threshold()
        if not self.read_record(&data):
            return None
        cdef RecordBatch batch = RecordBatch()
        cdef Chunk chunk = batch.add_chunk(self.chunk, self.name, self.chunk_offset)
        cdef Record record = Record(
            data.pos, get_remaining(&data), self.record_index, <PyObject*>chunk
        )
        unread = self.unread
        with nogil:
            add_record(batch, record)
            while scan_frame(&unread, &data, &length) == FRAME_COMPLETE and length <= self.limit:
                record.data, record.size, record.index = data.pos, length, record.index + 1
                add_record(batch, record)
        self.unread.pos, self.record_index = record.data + record.size + FOOTER, record.index + 1
        return batch

    cdef int read_record(self, Reader* data) except -1:
        """Set `data` to the next record, and advance past it. Return 0 at end of stream."""
        cdef Reader after
        cdef uint64_t length
        cdef int status = self.peek_frame(&after, data, &length)
        if status == FRAME_COMPLETE:
            self.unread = after
            return 1
        if length > self.limit:
            raise make_length_error(length, self.limit)
        if status == FRAME_PARTIAL and self.gap_error is not None:
            raise self.gap_error
        if get_remaining(&self.unread):
            raise make_frame_error(status, length, get_remaining(&self.unread))
        return 0

    cdef int peek_frame(self, Reader* after, Reader* data, uint64_t* length) except -1:
        """Scan the next frame, reading as required. One that exceeds the limit is FRAME_PARTIAL."""
        cdef int status
        after[0] = self.unread
        status = scan_frame(after, data, length)
        while status == FRAME_PARTIAL and length[0] <= self.limit and self.refill(length[0]):
            after[0] = self.unread
            if length[0] < RELEASE_GIL_MIN_BYTES:
                status = scan_frame(after, data, length)
            else:
                with nogil:
                    status = scan_frame(after, data, length)
        return FRAME_PARTIAL if length[0] > self.limit else status

    cdef int refill(self, uint64_t length) except -1:
        """Read from the stream once, for a record of this `length`. Return 0 if nothing follows."""
        if self.is_at_end:
            return 0
        if self.unread.end == self.chunk.data + self.chunk.size:
            self.allocate_chunk(length + HEADER + FOOTER)
        cdef Py_ssize_t capacity = self.chunk.data + self.chunk.size - self.unread.end
        cdef Py_ssize_t byte_count = 0
        cdef WritableView view = WritableView.__new__(WritableView)
        view.span = self.chunk.make_slice(self.unread.end, min(capacity, MAX_READ_BYTES))
        try:
            byte_count = self.stream.readinto(view)
        except DecodeError as error:
            self.gap_error = error
        if not 0 <= byte_count <= capacity:
            raise ValueError(f"readinto returned {byte_count} for a buffer of {capacity} bytes")
        self.unread.end += byte_count
        self.is_at_end = not byte_count
        poll_signals(&self.work, byte_count)
        return byte_count > 0

    cdef int allocate_chunk(self, uint64_t frame_size) except -1:
        """Replace the full chunk, which its records still own, and copy the unread bytes over."""
        cdef int64_t unread_size = get_remaining(&self.unread), start = self.offset
        cdef int64_t remaining = self.stream_size - start
        cdef int64_t expected_size = (
            remaining + 1 if remaining >= unread_size else INITIAL_CHUNK_BYTES + 4 * start
        )
        cdef int64_t plausible_size = min(
            frame_size + HEADER, <uint64_t>max(remaining, 2 * unread_size)
        )
        # Geometric growth keeps the copying linear, even if a search needs more at every step.
        cdef int64_t min_size = unread_size + unread_size // 8 + 1
        cdef Span chunk = allocate_span(
            max(min(self.chunk_size, expected_size), plausible_size, min_size)
        )
        copy_block(<void*>chunk.data, self.unread.pos, unread_size)
        self.chunk, self.chunk_offset = chunk, start
        self.unread = make_reader(chunk.data, unread_size)
        return 0

    def skip_corrupt_range(self, bint trust_lengths):
        """After a DecodeError, advance to the next valid record, or to the end of the stream.

        With `trust_lengths`, the data of a record with a valid header is skipped, since it may
        contain nested records. Without, it is searched, since a writer may have appended records
        to a truncated one. Return False, without advancing, if the record only exceeds the limit.
        """
        cdef Reader after, data
        cdef uint64_t length
        cdef int64_t first_index = self.record_index
        cdef int status = self.peek_frame(&after, &data, &length)
        if length > self.limit and not 0 < self.stream_size < <object>length + self.offset:
            return False
        while trust_lengths and status == FRAME_CORRUPT_DATA:
            self.record_index += 1
            self.skip_bytes(HEADER + length + FOOTER)
            status = self.peek_frame(&after, &data, &length)
        if status != FRAME_COMPLETE:
            if get_remaining(&self.unread) or self.record_index == first_index:
                self.record_index += 1
            if trust_lengths and status == FRAME_PARTIAL and length <= self.limit:
                self.skip_bytes(get_remaining(&self.unread))
            self.find_valid_record()
        return True

    cdef int find_valid_record(self) except -1:
        """Advance to the next offset at which both checksums of a record match."""
        cdef Reader after, data
        cdef uint64_t length
        cdef Py_ssize_t header_offset
        cdef int status
        while True:
            with nogil:
                header_offset = find_header(self.unread, self.limit, &length)
            self.skip_bytes(header_offset)
            if get_remaining(&self.unread) >= HEADER:
                if self.checksum_budget > 0 or length <= UNBUDGETED_RECORD_MAX_BYTES:
                    status = self.peek_frame(&after, &data, &length)
                    if status == FRAME_COMPLETE:
                        return 0
                    if status == FRAME_CORRUPT_DATA:
                        self.checksum_budget -= length
                        poll_signals(&self.work, length)
                self.skip_bytes(1)
            elif not self.refill(0):
                self.skip_bytes(get_remaining(&self.unread))
                if self.gap_error is None:
                    return 0
                self.gap_error, self.is_at_end = None, False

    cdef int skip_bytes(self, Py_ssize_t size) except -1:
        cdef Reader skipped
        read_raw_bytes(&self.unread, size, &skipped)
        self.checksum_budget += CHECKSUM_BUDGET_PER_BYTE * size
        return poll_signals(&self.work, 4 * size)
