"""Streams bytes to an output through two buffers, and checksums them in those buffers.

A pool thread writes one buffer while the caller fills the other.
"""

from libc.string cimport memcpy

from tfcore._codec.wire cimport RELEASE_GIL_MIN_BYTES, Writer, check_signals, extend_crc, make_span

from tfcore._parallel import Executor, Task, get_default_thread_count


cdef extern from *:
    """
    /* Only a hint: the following write reports any failure. */
    #ifdef __linux__
    #include <fcntl.h>
    #define tf_preallocate(fd, start, size) (void)!fallocate(fd, FALLOC_FL_KEEP_SIZE, start, size)
    #else
    #define tf_preallocate(fd, start, size) (void)0
    #endif
    """
    void tf_preallocate(int descriptor, int64_t start, int64_t size) nogil


cdef class BufferedWriter:
    """Writes a new `Output` from its start."""

    def __cinit__(self, output):
        self.output = output
        self.executor = Executor(1) if get_default_thread_count() > 1 else None
        self.buffer, self.flushed_buffer = GrowableBuffer(), GrowableBuffer()
        self.descriptor = output.file.fileno() if output.has_descriptor else -1

    cdef int64_t get_position(self) noexcept:
        return self.flushed_size + self.buffer.size

    cdef uint32_t write(self, const uint8_t* data, Py_ssize_t size, uint32_t crc) except? 0:
        """Write `size` bytes, and return `crc` extended by them.

        The CRC covers the buffered copy, because another thread may be modifying `data`.
        """
        cdef Py_ssize_t chunk_size
        cdef Writer w
        cdef int64_t position = self.get_position()
        # Small writes never release the GIL, so a pool thread could not run during them.
        cdef bint in_background = size >= RELEASE_GIL_MIN_BYTES
        if self.descriptor >= 0 and size > WRITE_CHUNK_BYTES:
            with nogil:  # Otherwise the file system reserves space block by block.
                tf_preallocate(self.descriptor, position, size)
        while size:
            # Writes that end at multiples of the chunk size are faster.
            chunk_size = min(size, WRITE_CHUNK_BYTES - position % WRITE_CHUNK_BYTES)
            w = self.buffer.extend(chunk_size)
            if chunk_size < RELEASE_GIL_MIN_BYTES:
                crc = extend_crc(crc, <uint8_t*>memcpy(w.pos, data, chunk_size), chunk_size)
            else:
                with nogil:
                    crc = extend_crc(crc, <uint8_t*>memcpy(w.pos, data, chunk_size), chunk_size)
            data, size, position = data + chunk_size, size - chunk_size, position + chunk_size
            if position % WRITE_CHUNK_BYTES == 0:
                self.flush(in_background)
        return crc

    cdef int flush_if_full(self) except -1:
        return self.flush(True) if self.buffer.size >= WRITE_CHUNK_BYTES else 0

    cdef int flush(self, bint in_background=False) except -1:
        if self.write_task is not None:
            self.write_task.result()
        self.buffer, self.flushed_buffer = self.flushed_buffer, self.buffer
        cdef GrowableBuffer full = self.flushed_buffer
        self.buffer.size = 0
        self.flushed_size += full.size
        view = memoryview(make_span(full, full.data, full.size, False)) if full.size else b""
        if in_background and self.executor is not None:
            self.write_task = Task(self.executor, self.output.write, view)
            self.executor.enqueue(self.write_task)
        else:
            self.output.write(view)
        return check_signals()
