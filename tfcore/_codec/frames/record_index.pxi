"""Reads records by position, with one `pread` for each and without the GIL."""

cimport cython
from cpython.exc cimport PyErr_SetFromErrno, PyErr_SetFromErrnoWithFilenameObject
from cpython.mem cimport PyMem_RawMalloc
from cpython.time cimport monotonic_ns
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memset
from posix.fcntl cimport O_CLOEXEC, O_NONBLOCK, O_RDONLY
from posix.fcntl cimport open as open_descriptor
from posix.stat cimport fstat, struct_stat
from posix.uio cimport iovec
from posix.unistd cimport close as close_descriptor

from tfcore._codec.wire cimport (
    Reader, Span, Writer, allocate_span, as_span, get_remaining, make_reader, make_span,
    make_writer, poll_signals, put_bytes,
)

from tfcore.errors import DecodeError

cdef extern from * nogil:
    """
    #ifdef __APPLE__
    #define st_mtim st_mtimespec
    #endif
    #define get_mtime_ns(s) ((uint64_t)(s)->st_mtim.tv_sec * 1000000000 + (s)->st_mtim.tv_nsec)
    """
    uint64_t get_mtime_ns(const struct_stat* status)

cdef enum:
    SYSTEM_CALL_WORK = 1 << 10  # what one read counts toward the interval of `poll_signals`
    RECENT_CHECK_NS = 20_000  # shorter than the minimum duration of a file rewrite

cdef struct FileState:
    const int64_t* ends  # each frame's end offset; its complement for a corrupt range
    const char* path  # NULL unless the file is local
    int descriptor  # -1 unless the file is kept open
    uint64_t inode, size, mtime_ns  # when the file was last known to match `ends`
    int64_t check_time  # the `check_time` argument with which those were last compared

cdef struct IndexRange:  # consecutive records of one file
    int64_t first_position, first_record
    int file_id

cdef struct Extent:  # one frame
    int64_t offset, size, record_index  # `size` is 0 for a corrupt range
    int file_id


@cython.final
@cython.no_gc_clear
cdef class RecordIndex:
    """The concatenation of `segments`, each a `(file_id, start, stop)` range of `files[file_id]`.

    The first `max_open_files` local files to be read stay open. The others are opened for each
    read. `read_ranges([(file_id, offset, size), ...])` returns buffers for non-local files.

    `read_batch` compares a file's metadata unless it was compared at or after `check_time`, and
    calls the `verify` method of its FileIndex if it has changed.
    """

    cdef list files, file_names, owners
    # Not in `owners`: the garbage collector may clear a list before `__dealloc__` reads `states`.
    cdef Span state_memory, segment_memory
    cdef object read_ranges
    cdef FileState* states
    cdef IndexRange* segments
    cdef Py_ssize_t file_count, segment_count, descriptor_budget
    cdef int64_t length
    cdef bint is_local

    def __cinit__(self, files, segments, read_ranges, Py_ssize_t max_open_files):
        self.files, self.file_names = list(files), [file.name for file in files]
        self.read_ranges, self.descriptor_budget, self.is_local = read_ranges, max_open_files, True
        cdef Span states = allocate_span(len(self.files) * sizeof(FileState))
        cdef Span table = allocate_span(len(segments) * sizeof(IndexRange)), ends
        cdef bytes path
        cdef FileState state
        self.state_memory, self.segment_memory, self.owners = states, table, []
        self.states, self.segments = <FileState*>states.data, <IndexRange*>table.data
        record_counts = []
        for file in self.files:
            ends, path = as_span(file.ends), file.local_path
            self.owners += ends, path
            record_counts.append(ends.size // sizeof(int64_t))
            state = FileState(<const int64_t*>ends.data, NULL, -1, 0, 0, 0, 0)
            if path is None:
                self.is_local = False
            else:
                state.path = path
                state.inode, state.size, state.mtime_ns = file.identity
            self.states[self.file_count] = state
            self.file_count += 1
        for file_id, start, stop in segments:
            if file_id < 0 or not 0 <= start <= stop <= record_counts[file_id]:
                raise IndexError(f"segment {(file_id, start, stop)} is out of range")
            if start < stop:
                self.segments[self.segment_count] = IndexRange(self.length, start, file_id)
                self.segment_count += 1
                self.length += stop - start

    def __dealloc__(self):
        cdef Py_ssize_t i
        for i in range(self.file_count):
            if self.states[i].descriptor >= 0:
                close_descriptor(self.states[i].descriptor)

    def __len__(self):
        return self.length

    def read_record(self, position):
        """Return a valid record of an open local file with no copy. Otherwise return None."""
        if not 0 <= position < self.length:
            return None
        cdef Extent extent
        cdef iovec no_bytes = iovec(NULL, 0)
        self.locate(position, &extent)
        cdef int descriptor = self.states[extent.file_id].descriptor
        if descriptor < 0 or not extent.size:
            return None
        cdef int64_t now = monotonic_ns()
        if self.states[extent.file_id].check_time < now - RECENT_CHECK_NS:
            self.check_metadata(extent.file_id, descriptor, now)
        return pread_record(
            descriptor, extent.offset + HEADER, extent.size - HEADER - FOOTER, &no_bytes
        )

    def read_batch(self, const int64_t[::1] positions not None, int64_t check_time):
        """Return the records at `positions`, and the DecodeErrors of the corrupt ones.

        A corrupt record yields a placeholder. So does a corrupt range, which has no error here.
        """
        cdef Py_ssize_t count = positions.shape[0], size = 0, row
        cdef Span extent_memory = allocate_span(count * sizeof(Extent))
        cdef Extent* extents = <Extent*>extent_memory.data
        cdef RawAllocation buffer = RawAllocation.__new__(RawAllocation)
        cdef RecordBatch batch = allocate_batch(count)
        cdef Chunk chunk = batch.add_chunk(None, None, 0)
        cdef list errors = []
        cdef int descriptor = -1
        raise_mmap_threshold()
        try:
            with nogil:
                for row in range(count):
                    self.locate(positions[row], extents + row)
                    size += extents[row].size
                buffer.data = <uint8_t*>PyMem_RawMalloc(size)
                if not buffer.data:
                    with gil:
                        raise MemoryError(f"cannot allocate {size} bytes for {count} records")
                if not self.is_local:
                    with gil:
                        self.read_nonlocal_frames(extents, count, buffer.data)
                self.fill_batch(batch, chunk, errors, extents, buffer.data, check_time, &descriptor)
        finally:
            if descriptor >= 0:
                close_descriptor(descriptor)
        chunk.memory, chunk.file_names = make_span(buffer, buffer.data, size, True), self.file_names
        return batch, errors

    cdef inline int locate(self, int64_t position, Extent* extent) except -1 nogil:
        if not 0 <= position < self.length:
            with gil:
                raise IndexError(f"position {position} is out of range for {self.length} records")
        cdef const IndexRange* segment = self.segments
        cdef Py_ssize_t count = self.segment_count, half
        while count > 1:
            half = count >> 1
            segment += half if segment[half].first_position <= position else 0
            count -= half
        cdef int64_t index = segment.first_record + position - segment.first_position
        cdef const int64_t* ends = self.states[segment.file_id].ends
        cdef int64_t start = ends[index - 1] if index else 0
        start = max(start, ~start)
        cdef int64_t size = ends[index] - start if ends[index] >= 0 else 0
        extent[0] = Extent(start, size if size >= HEADER + FOOTER else 0, index, segment.file_id)
        return 0

    cdef int read_nonlocal_frames(
        self, const Extent* extents, Py_ssize_t count, uint8_t* frames
    ) except -1:
        cdef Py_ssize_t row = 0, size, buffer_offset = 0
        cdef const Extent* first
        cdef Span data
        cdef Writer w
        cdef list ranges = [], destinations = []
        while row < count:
            first = extents + row
            row += count_adjacent_frames(first, count - row, &size)
            if size and not self.states[first.file_id].path:
                ranges.append((first.file_id, first.offset, size))
                destinations.append((buffer_offset, size))
            buffer_offset += size
        results = self.read_ranges(ranges)
        for result, (buffer_offset, size) in zip(results, destinations, strict=True):
            data, w = as_span(result), make_writer(frames + buffer_offset, size)
            put_bytes(&w, data.data, data.size)
            memset(w.pos, 0, w.end - w.pos)
        return 0

    cdef int fill_batch(
        self,
        RecordBatch batch,
        Chunk chunk,
        list errors,
        const Extent* extents,
        uint8_t* frames,
        int64_t check_time,
        int* temporary_descriptor,
    ) except -1 nogil:
        """Read the local frames into `frames`, and check all of them."""
        cdef Py_ssize_t row, unread_row = 0, size, read_size, work = 0
        cdef const Extent* extent
        cdef Reader r, data
        cdef Writer w
        cdef uint64_t length
        cdef int status, descriptor = -1, file_id = -1
        for row in range(batch.length):
            extent = extents + row
            if row == unread_row:
                unread_row += count_adjacent_frames(extent, batch.length - row, &size)
                if self.states[extent.file_id].path:
                    if extent.file_id != file_id:
                        file_id = extent.file_id
                        descriptor = self.open_file(file_id, check_time, temporary_descriptor)
                    read_size = read_fully(descriptor, frames, size, extent.offset)
                    memset(frames + read_size, 0, size - read_size)
                poll_signals(&work, size + SYSTEM_CALL_WORK)
            r = make_reader(frames, extent.size)
            status = scan_frame(&r, &data, &length)
            if status == FRAME_COMPLETE and not get_remaining(&r):
                w = make_writer(frames, HEADER)
                put_record_prefix(&w, extent.offset, extent.file_id)
                batch.records[row] = Record(data.pos, length, extent.record_index, <PyObject*>chunk)
            else:
                batch.records[row] = make_placeholder()
                with gil:
                    if PLACEHOLDER_CHUNK not in batch.chunks:
                        batch.chunks.append(PLACEHOLDER_CHUNK)
                    if extent.size:
                        errors.append(self.make_error(extent, status, length))
            frames += extent.size
        return 0

    cdef object make_error(self, const Extent* extent, int status, uint64_t length):
        if status == FRAME_COMPLETE or status == FRAME_PARTIAL:
            indexed_length = extent.size - HEADER - FOOTER
            reason = f"its length is {length}, but was {indexed_length} when the file was indexed"
        else:
            reason = make_frame_error(status, length, extent.size).reason
        name = self.file_names[extent.file_id]
        return DecodeError(f"{name}: record {extent.record_index}: {reason}", extent.offset)

    cdef int open_file(self, int file_id, int64_t check_time, int* temporary) except -1 nogil:
        """Return a file's descriptor. One that is not kept open replaces `temporary[0]`."""
        cdef FileState* state = self.states + file_id
        cdef int descriptor = state.descriptor
        if descriptor >= 0:
            if state.check_time < check_time:
                self.check_metadata(file_id, descriptor, check_time)
            return descriptor
        if temporary[0] >= 0:
            close_descriptor(temporary[0])
        temporary[0] = descriptor = open_descriptor(state.path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)
        if descriptor < 0:
            with gil:
                PyErr_SetFromErrnoWithFilenameObject(OSError, self.file_names[file_id])
        self.check_metadata(file_id, descriptor, check_time)
        if self.descriptor_budget > 0:
            with gil:  # which serializes the threads that opened this file at the same time
                if state.descriptor < 0 and self.descriptor_budget > 0:
                    state.descriptor, temporary[0] = descriptor, -1
                    self.descriptor_budget -= 1
        return descriptor

    cdef int check_metadata(self, int file_id, int descriptor, int64_t check_time) except -1 nogil:
        cdef FileState* state = self.states + file_id
        cdef struct_stat status
        if fstat(descriptor, &status) < 0:
            with gil:
                PyErr_SetFromErrno(OSError)
        cdef uint64_t inode = status.st_ino, size = status.st_size, mtime_ns = get_mtime_ns(&status)
        if inode != state.inode or size != state.size or mtime_ns != state.mtime_ns:
            with gil:
                self.files[file_id].verify()
                state.inode, state.size, state.mtime_ns = inode, size, mtime_ns
        state.check_time = check_time
        return 0


cdef inline Py_ssize_t count_adjacent_frames(
    const Extent* extents, Py_ssize_t max_count, Py_ssize_t* total_size
) noexcept nogil:
    """Return how many of the first frames are contiguous in one file, and set their size."""
    cdef Py_ssize_t count = 1
    total_size[0] = extents.size
    while (
        count < max_count
        and extents[count].file_id == extents.file_id
        and extents[count].offset == extents.offset + total_size[0]
    ):
        total_size[0] += extents[count].size
        count += 1
    return count
