"""Batches of records that point into the buffers they were read into."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.mem cimport PyMem_RawFree, PyMem_RawRealloc
from cpython.slice cimport PySlice_GetIndicesEx
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy

from tfcore._codec.string_views cimport StringBatch, init_batch
from tfcore._codec.wire cimport (
    Reader, Writer, allocate_span, as_span, make_reader, make_span_writer, put_bytes, put_fixed32,
    put_fixed64, read_fixed32, read_fixed64,
)

from tfcore.errors import DecodeError, InvalidArgumentError, add_context
from tfcore.protos._interop import serialize_if_message

cdef enum:
    MAX_COLLECTED_BYTES = 1 << 18  # the approximate memory that one `collect_records` call adds
    OBJECT_OVERHEAD = 40  # the approximate size of a bytes header, and of a Record

cdef int64_t last_visit_id = 0  # protected by the GIL, which `retain_chunks` never releases


@cython.no_gc
cdef class Chunk:
    """A buffer that contains records, and its location in a file."""


# The chunk of placeholders: empty records that reserve the positions of corrupt ones.
cdef Chunk PLACEHOLDER_CHUNK = Chunk.__new__(Chunk)


@cython.no_gc
cdef class RecordBatch:
    """A sequence of records, with no Python object for each. It is immutable once it is shared."""

    def __cinit__(self):
        self.chunks = []

    def __dealloc__(self):
        PyMem_RawFree(self.records)

    def __len__(self):
        return self.length

    def __getitem__(self, key):
        """Return one record as bytes or, for a slice, a batch that shares this one's buffers."""
        cdef Py_ssize_t start, stop, step, count, i
        if not isinstance(key, slice):
            return self.item(range(self.length)[key])
        PySlice_GetIndicesEx(key, self.length, &start, &stop, &step, &count)
        if count == self.length and step == 1:
            return self
        cdef RecordBatch result = allocate_batch(count)
        for i in range(count):
            result.records[i] = self.records[start + i * step]
        return retain_chunks(result)

    def take(self, const int64_t[::1] rows not None):
        """Return the records at `rows`, as a batch that shares this one's buffers."""
        cdef RecordBatch result = allocate_batch(rows.shape[0])
        cdef Py_ssize_t i
        for i in range(result.length):
            result.records[i] = get_record(self, rows[i])[0]
        return retain_chunks(result)

    @staticmethod
    def join(list batches not None):
        """Return the concatenation of `batches`, which shares their buffers."""
        cdef RecordBatch result = allocate_batch(sum(map(len, batches))), batch
        cdef Py_ssize_t start = 0
        for batch in batches:
            if len(batch):
                memcpy(result.records + start, batch.records, batch.length * sizeof(Record))
                start += batch.length
        return retain_chunks(result)

    @staticmethod
    def make_placeholders(Py_ssize_t count):
        """Return `count` placeholders for corrupt records."""
        cdef RecordBatch result = allocate_batch(count)
        cdef Py_ssize_t i
        for i in range(count):
            result.records[i] = make_placeholder()
        return retain_chunks(result)

    def drop_placeholders(self):
        """Return the records that are not placeholders."""
        if PLACEHOLDER_CHUNK not in self.chunks:
            return self
        cdef RecordBatch result = RecordBatch()
        cdef Py_ssize_t i
        for i in range(self.length):
            if self.records[i].chunk != <PyObject*>PLACEHOLDER_CHUNK:
                add_record(result, self.records[i])
        return retain_chunks(result)

    def compact(self):
        """Return records of one file, copied if they occupy less than half of their buffers."""
        cdef Py_ssize_t size = self.nbytes + self.length * HEADER, i
        if self.retained_bytes <= 2 * size or not self.length or PLACEHOLDER_CHUNK in self.chunks:
            return self
        cdef RecordBatch result = allocate_batch(self.length)
        cdef Span memory = allocate_span(size)
        cdef Writer w = make_span_writer(memory)
        cdef Chunk chunk = result.add_chunk(memory, None, 0)
        cdef const Record* record
        chunk.file_names = [get_file_name(self.records)]
        with nogil:
            for i in range(self.length):
                record = self.records + i
                put_record_prefix(&w, get_frame_offset(record), 0)
                result.records[i] = Record(w.pos, record.size, record.index, <PyObject*>chunk)
                put_bytes(&w, record.data, record.size)
        return result

    def shift_indices(self, int64_t shift):
        """Add `shift` to the index of every record. The batch must not be shared yet."""
        cdef Py_ssize_t i
        for i in range(self.length):
            self.records[i].index += shift

    @property
    def nbytes(self):
        """The total size of the records' data."""
        cdef Py_ssize_t total = 0, i
        for i in range(self.length):
            total += self.records[i].size
        return total

    @property
    def retained_bytes(self):
        """The total size of the buffers that the batch keeps alive."""
        cdef Py_ssize_t total = self.capacity * sizeof(Record)
        cdef Chunk chunk
        for chunk in self.chunks:
            total += 0 if chunk.memory is None else chunk.memory.size
        return total

    def get_frame(self, Py_ssize_t row):
        """Return a record's index in its file, and the start and end offsets of its frame.

        Return None for a placeholder.
        """
        cdef const Record* record = get_record(self, row)
        if (<Chunk>record.chunk).memory is None:
            return None
        cdef int64_t offset = get_frame_offset(record)
        return record.index, offset, offset + HEADER + record.size + FOOTER

    cpdef str format_location(self, Py_ssize_t row):
        """Return a record's file, if it has one, and its index, for an error message."""
        cdef const Record* record = get_record(self, row)
        name = get_file_name(record)
        return f"record {record.index}" if name is None else f"{name}: record {record.index}"

    cpdef object add_location(self, Py_ssize_t row, object error):
        """Return a copy of a record's DecodeError that has its location and its file offset."""
        cdef const Record* record = get_record(self, row)
        offset = error.offset
        if get_file_name(record) is not None:
            offset = get_frame_offset(record) + HEADER + (offset or 0)
        return DecodeError(f"{self.format_location(row)}: {error.reason}", offset)

    cdef bytes item(self, Py_ssize_t row):
        cdef const Record* record = get_record(self, row)
        return PyBytes_FromStringAndSize(<const char*>record.data, record.size)

    cdef Chunk add_chunk(self, Span memory, str file, int64_t offset):
        cdef Chunk chunk = Chunk.__new__(Chunk)
        chunk.memory, chunk.file, chunk.offset = memory, file, offset
        self.chunks.append(chunk)
        return chunk

    cdef int reserve(self, Py_ssize_t capacity) except -1 nogil:
        if capacity <= self.capacity:
            return 0
        cdef void* records = NULL
        if <size_t>capacity <= <size_t>-1 // sizeof(Record):
            records = PyMem_RawRealloc(self.records, capacity * sizeof(Record))
        if not records:
            with gil:
                raise MemoryError(f"cannot allocate a batch of {capacity} records")
        self.records, self.capacity = <Record*>records, capacity
        return 0


cdef RecordBatch allocate_batch(Py_ssize_t length):
    """Return a batch of `length` uninitialized records."""
    cdef RecordBatch batch = RecordBatch.__new__(RecordBatch)
    batch.reserve(length)
    batch.length = max(length, 0)
    return batch


cdef inline Record make_placeholder() noexcept nogil:
    return Record(<const uint8_t*>b"", 0, -1, <PyObject*>PLACEHOLDER_CHUNK)


cdef inline const Record* get_record(RecordBatch batch, Py_ssize_t row) except NULL:
    if not 0 <= row < batch.length:
        raise IndexError(f"row {row} is out of range for {batch.length} records")
    return batch.records + row


cdef inline int put_record_prefix(Writer* w, int64_t offset, uint32_t file_id) except -1 nogil:
    """Write the prefix that `Chunk.file_names` describes. It has the size of a frame header."""
    put_fixed64(w, offset)
    return put_fixed32(w, file_id)


cdef inline int64_t get_frame_offset(const Record* record) except -1 nogil:
    """Return the offset of a record's frame. The record must come from a file."""
    cdef Reader prefix
    cdef uint64_t offset
    if (<Chunk>record.chunk).file_names is None:
        offset = (<Chunk>record.chunk).offset + (record.data - (<Chunk>record.chunk).memory.data)
        return offset - HEADER
    prefix = make_reader(record.data - HEADER, HEADER)
    read_fixed64(&prefix, &offset)
    return offset


cdef str get_file_name(const Record* record):
    cdef Chunk chunk = <Chunk>record.chunk
    cdef uint32_t file_id
    if chunk.file_names is None:
        return chunk.file
    cdef Reader prefix = make_reader(record.data - sizeof(file_id), sizeof(file_id))
    read_fixed32(&prefix, &file_id)
    return chunk.file_names[file_id]


cdef RecordBatch retain_chunks(RecordBatch batch):
    """Add to `batch.chunks` exactly the chunks that its records refer to."""
    global last_visit_id
    cdef Py_ssize_t i
    last_visit_id += 1
    for i in range(batch.length):
        if (<Chunk>batch.records[i].chunk).visit_id != last_visit_id:
            (<Chunk>batch.records[i].chunk).visit_id = last_visit_id
            batch.chunks.append(<object>batch.records[i].chunk)
    return batch


cdef object as_record_buffer(object record, str message):
    """Return a caller's record, or message of type `message`, as bytes or an immutable Span."""
    if type(record) is bytes:
        return record
    # Copy mutable buffers, because an iterator may reuse one for all its records.
    return as_span(serialize_if_message(record, message)).view_or_copy(None)


cdef RecordBatch collect_records(object records, int64_t first, bint in_memory, str message):
    """Return the next records of an iterator, indexed from `first`. Empty at its end.

    `in_memory` means that the caller retains all records, so they do not count toward the limit.
    """
    cdef RecordBatch batch = RecordBatch.__new__(RecordBatch)
    cdef Chunk chunk = batch.add_chunk(None, None, 0)
    cdef Record record = Record(NULL, 0, first, <PyObject*>chunk)
    cdef Py_ssize_t collected_bytes = 0
    cdef list owners = []
    chunk.owners = owners
    for item in records:
        try:
            owner = as_record_buffer(item, message)
        except (InvalidArgumentError, TypeError) as error:
            raise add_context(error, f"record {record.index}") from None
        owners.append(owner)
        if type(owner) is bytes:
            record.data = <const uint8_t*>PyBytes_AS_STRING(owner)
            record.size = PyBytes_GET_SIZE(owner)
        else:
            record.data, record.size = (<Span>owner).data, (<Span>owner).size
        add_record(batch, record)
        record.index += 1
        collected_bytes += OBJECT_OVERHEAD
        if not (in_memory and owner is item):
            collected_bytes += OBJECT_OVERHEAD + record.size
        if collected_bytes >= MAX_COLLECTED_BYTES:
            break
    return batch


cdef RecordBatch collect_strings(Strings strings, Py_ssize_t first):
    """Like `collect_records`, for a sequence of immutable strings, starting at index `first`."""
    cdef RecordBatch batch = RecordBatch.__new__(RecordBatch)
    cdef Chunk chunk = batch.add_chunk(None, None, 0)
    cdef StringBatch views
    cdef Record record = Record(NULL, 0, 0, <PyObject*>chunk)
    cdef Py_ssize_t i
    chunk.owners = strings
    init_batch(&views, first, min(strings.length, first + MAX_COLLECTED_BYTES // OBJECT_OVERHEAD))
    while views.start < views.stop:
        for i in range(strings.fetch(&views)):
            record.data, record.size = views.items[i].data, views.items[i].size
            record.index = views.start
            add_record(batch, record)
            views.start += 1
    return batch
