"""Reads an ArrowArrayStream one batch at a time."""

cimport cython
from cpython.pycapsule cimport PyCapsule_GetPointer

from tfcore.errors import InvalidArgumentError


@cython.final
cdef class ArrowStreamReader:
    """An iterator over the capsule from `__arrow_c_stream__`, with an `ArrowColumn` per batch."""

    cdef object capsule  # owns `stream`
    cdef ArrowArrayStream* stream
    cdef ArrowChunk schema_owner

    def __cinit__(self, capsule):
        self.capsule, self.schema_owner = capsule, ArrowChunk()
        self.stream = <ArrowArrayStream*>PyCapsule_GetPointer(capsule, "arrow_array_stream")
        self.check_not_consumed()
        self.check_status(self.stream.get_schema(self.stream, &self.schema_owner.schema))

    def __iter__(self):
        return self

    def __next__(self):
        if (chunk := self.read_chunk()) is None:
            raise StopIteration
        return self.make_column([chunk])

    cdef ArrowColumn read_all(self):
        """Return the remaining batches as the chunks of one column."""
        chunks = []
        while (chunk := self.read_chunk()) is not None:
            chunks.append(chunk)
        return self.make_column(chunks)

    cdef ArrowChunk read_chunk(self):
        """Return the next batch, or None at the end of the stream."""
        cdef ArrowChunk chunk = ArrowChunk()
        cdef int status
        self.check_not_consumed()
        if self.stream.get_next == get_next_stream_array:
            # tfcore exported this stream. Bypassing the C interface preserves its exceptions.
            (<StreamState>self.stream.private_data).fill_next_array(&chunk.array)
        else:
            with nogil:
                status = self.stream.get_next(self.stream, &chunk.array)
            self.check_status(status)
        return chunk if chunk.array.release else None

    cdef ArrowColumn make_column(self, list chunks):
        cdef ArrowColumn column = ArrowColumn.__new__(ArrowColumn)
        column.chunks, column.schema_owner = chunks, self.schema_owner
        column.schema = &self.schema_owner.schema
        return column

    cdef int check_not_consumed(self) except -1:
        if not self.stream.release:
            raise InvalidArgumentError("the Arrow stream was already consumed")
        return 0

    cdef int check_status(self, int status) except -1:
        if status == 0:
            return 0
        cdef const char* message = self.stream.get_last_error(self.stream)
        raise OSError(
            status, message.decode(errors="replace") if message else "the Arrow stream failed"
        )
