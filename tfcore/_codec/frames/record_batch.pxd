cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint8_t

from tfcore._codec.string_views cimport Strings
from tfcore._codec.wire cimport Span, unlikely


cdef struct Record:
    const uint8_t* data
    Py_ssize_t size
    int64_t index  # within its file, or among the caller's records
    PyObject* chunk  # the Chunk that owns `data`


@cython.final
cdef class Chunk:
    cdef Span memory  # immutable
    cdef object owners  # instead of `memory`: the objects that own a caller's records
    cdef str file  # None for records that do not come from a file
    cdef int64_t offset  # of `memory` in the file, after decompression
    # Set instead of `file` and `offset` if the records come from scattered locations. Each record
    # is then preceded by its frame's offset (8 bytes) and an index into this list (4 bytes).
    cdef list file_names
    cdef int64_t visit_id  # the last call of `retain_chunks` that visited this chunk


@cython.final
cdef class RecordBatch:
    cdef Record* records
    cdef Py_ssize_t length, capacity
    cdef list chunks  # owns every chunk that a record refers to

    cdef int reserve(self, Py_ssize_t capacity) except -1 nogil
    cdef Chunk add_chunk(self, Span memory, str file, int64_t offset)
    cdef bytes item(self, Py_ssize_t row)
    cpdef str format_location(self, Py_ssize_t row)
    cpdef object add_location(self, Py_ssize_t row, object error)


cdef object as_record_buffer(object record, str message)
cdef RecordBatch collect_records(object records, int64_t first, bint in_memory, str message)
cdef RecordBatch collect_strings(Strings strings, Py_ssize_t first)


cdef inline int add_record(RecordBatch batch, Record record) except -1 nogil:
    """Append a record whose chunk was returned by this batch's `add_chunk`."""
    if unlikely(batch.length == batch.capacity):
        batch.reserve(2 * batch.capacity + 16)
    batch.records[batch.length] = record
    batch.length += 1
    return 0
