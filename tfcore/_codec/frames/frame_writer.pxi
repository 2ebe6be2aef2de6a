"""Frames records and writes them to an output, so that no signal can split or lose a record.

Python runs signal handlers between bytecodes on the main thread, and this module has no bytecode.
So with a descriptor or a `BytesIO`, a handler runs only where `_drain` polls for signals. There
every byte is either in the file or in a queue, and any later call continues from that point.
Steps that do run bytecode, for a compressor or another file object, move to a pool thread.
"""

cimport cython
from cpython.buffer cimport PyObject_CheckBuffer
from cpython.exc cimport PyErr_CheckSignals
from cpython.pylifecycle cimport Py_AtExit
from cpython.ref cimport Py_INCREF
from libc.errno cimport EINTR, EIO, errno
from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.stdlib cimport EXIT_FAILURE, exit as exit_process
from posix.uio cimport iovec, writev

from tfcore._codec.wire cimport (
    RELEASE_GIL_MIN_BYTES, GrowableBuffer, Reader, Span, Writer, as_span, compute_masked_crc,
    copy_to_bytes, make_span_reader, put_bytes, put_fixed32, put_fixed64,
)

import contextlib
import functools
import io
import os
import threading
from collections import deque

from tfcore._io.signals import call_uninterrupted
from tfcore.protos._interop import is_message
from tfcore.errors import InvalidArgumentError, add_context

cdef enum:
    DRAIN_THRESHOLD_BYTES = 1 << 18
    ZERO_COPY_MIN_BYTES = 1 << 15  # A record of this size is written from its own buffer.
    MAX_COMPRESS_STEP_BYTES = 1 << 20  # Bounds the buffered output of a very large record.
    MAX_WRITE_BYTES = 1 << 26  # Signals are polled between writes.
    MAX_WRITE_VECTORS = 32

cdef enum WriterState:
    WRITER_CLOSED = 0
    WRITER_OPEN
    WRITER_FAILED
    WRITER_INHERITED  # by a forked process


cdef bytes copy_record(object data):
    """Return a copy as bytes, so that the checksum matches what is written."""
    if is_message(data):
        data = data.SerializeToString()
    if type(data) is bytes:
        return data
    cdef Span span = as_span(data)
    cdef Reader r = make_span_reader(span)
    view = memoryview(data if PyObject_CheckBuffer(data) else span)
    if view.itemsize != 1 and view.format != "O":  # "O" is a scalar string tensor.
        raise TypeError(
            f"a record must have an item size of 1, got {type(data).__name__} with an item size "
            f"of {view.itemsize}; write serialize_tensor(data), or data.tobytes() for raw bytes"
        )
    return copy_to_bytes(&r)


cdef class FrameWriter:
    """Frames records for the output that is passed to `_start`. Threads may share it."""

    cdef object lock, output, compressor
    cdef GrowableBuffer frame_buffer  # the newest frames
    cdef object input_queue  # older frames as bytes, and compressor flushes as `is_final` bools
    cdef object output_queue  # the oldest data, as it will be stored
    cdef Py_ssize_t queued_size  # bytes queued since the last drain
    cdef int64_t written_size
    cdef int64_t record_boundary  # the last offset at which `output_queue` was empty
    cdef WriterState state
    cdef bint is_in_step  # No other call may enter a step.
    cdef bint is_native_output  # Writing to it runs no bytecode.
    cdef bint drain_defers_signals  # `drain` runs bytecode, and may do so on a pool thread.
    cdef readonly bint _has_records

    def __cinit__(self):
        self.frame_buffer, self.input_queue, self.output_queue = GrowableBuffer(), deque(), deque()
        self.lock = threading.RLock()

    def _start(self, output, compressor):
        self.output, self.compressor, self.state = output, compressor, WRITER_OPEN
        self.is_native_output = output.has_descriptor or type(output.file) is io.BytesIO
        self.drain_defers_signals = output.allows_any_thread and (
            compressor is not None or not self.is_native_output
        )

    def write(self, data):
        """Add one record.

        Args:
            data: A bytes-like object, or a protobuf message of any library.

        Raises:
            TypeError: `data` has another type, such as `str` or an array of multi-byte numbers.
            InvalidArgumentError: The writer is closed, or was opened by another process.
            OSError: This write or an earlier one failed.
        """
        self.append_record(data if type(data) is bytes else copy_record(data))

    def _write_all(self, records):
        cdef Py_ssize_t index = 0
        for data in records:
            if type(data) is not bytes:
                try:
                    data = copy_record(data)
                except (TypeError, InvalidArgumentError) as error:
                    raise add_context(error, f"record {index}") from None
            self.append_record(data)
            index += 1

    @cython.final
    cdef inline int append_record(self, bytes data) except -1:
        cdef const uint8_t* start = data
        cdef Py_ssize_t size = len(data)
        cdef uint32_t checksum
        if size < RELEASE_GIL_MIN_BYTES:
            checksum = compute_masked_crc(start, size)
        else:
            with nogil:
                checksum = compute_masked_crc(start, size)
        # No other thread runs between this check and the record's last byte.
        if self.state != WRITER_OPEN:
            raise self.make_state_error()
        cdef Writer w = self.frame_buffer.extend(
            HEADER + (size + FOOTER if size < ZERO_COPY_MIN_BYTES else 0)
        )
        put_fixed64(&w, size)
        put_fixed32(&w, compute_masked_crc(w.pos - 8, 8))
        if size < ZERO_COPY_MIN_BYTES:
            put_bytes(&w, start, size)
        else:
            self.queue_frames()
            self.input_queue.append(data)
            self.queued_size += size
            w = self.frame_buffer.extend(FOOTER)
        put_fixed32(&w, checksum)
        self._has_records = True
        if self.queued_size + self.frame_buffer.size >= DRAIN_THRESHOLD_BYTES:
            self.call_locked(self._drain, self.drain_defers_signals)
        return 0

    cdef object make_state_error(self):
        if self.state == WRITER_FAILED or self.state == WRITER_OPEN:
            return OSError(EIO, "an earlier write did not finish", self.output.name)
        if self.state == WRITER_INHERITED:
            return InvalidArgumentError(
                "a forked process cannot use its parent's record writer; open one in each process"
            )
        return InvalidArgumentError("the record writer is closed")

    cdef object call_locked(self, function, bint defer_signals):
        """Return `function()` with the lock held, optionally where no signal handler runs."""
        # A handler that interrupted the lock's owner must not wait for another thread to take it.
        if defer_signals and not self.lock._is_owned():
            return call_uninterrupted(functools.partial(call_with_lock, self.lock, function))
        with self.lock:
            return function()

    def _call_exclusively(self, function):
        """Return `function()`, called when no write is in progress, and uninterrupted if needed."""
        self.check_not_reentered()
        return self.call_locked(function, self.drain_defers_signals or self.output.is_staged)

    cdef int check_not_reentered(self) except -1:
        """Reject a call from inside the file object's own `write`."""
        if self.is_in_step and self.lock._is_owned():
            raise OSError(EIO, "an earlier write did not finish", self.output.name)
        return 0

    def _flush(self):
        """Write every record so far, and flush the compressor."""
        self.check_not_reentered()
        self.call_locked(self._flush_locked, self.drain_defers_signals)

    def _flush_locked(self):
        if self.state != WRITER_OPEN:
            raise self.make_state_error()
        self.queue_flush(False)
        self._drain()

    def _finish(self):
        """With the lock held, stop accepting records and write the rest. It may be repeated."""
        if self.state == WRITER_OPEN:
            self.state = WRITER_CLOSED
            self.queue_flush(True)
        self._drain()

    @property
    def _has_failed(self):
        return self.state == WRITER_FAILED

    def _discard_buffers(self):
        """With the lock held, stop accepting records and drop those that are not written."""
        self.reset(WRITER_CLOSED)

    def _invalidate_after_fork(self):
        """In a forked process, ensure that none of the parent's data is ever written."""
        self.lock = threading.RLock()
        self.reset(WRITER_INHERITED)
        if not self.output.has_descriptor:
            Py_INCREF(self.output)  # A file object's finalizer may write its buffer.

    cdef int reset(self, WriterState state) except -1:
        self.state, self.frame_buffer.size, self.compressor = state, 0, None
        self.input_queue.clear()
        self.output_queue.clear()
        return 0

    cdef int queue_frames(self) except -1:
        if self.frame_buffer.size:
            self.input_queue.append(self.frame_buffer.data[:self.frame_buffer.size])
            self.queued_size += self.frame_buffer.size
            self.frame_buffer.size = 0
        return 0

    cdef int queue_flush(self, bint is_final) except -1:
        self.queue_frames()
        if self.compressor is not None:
            self.input_queue.append(is_final)
        return 0

    def _drain(self):
        """With the lock held, write the queues."""
        if self.state == WRITER_FAILED:
            raise self.make_state_error()
        if self.is_in_step:  # A call from inside the file object's `write`.
            return
        self.queue_frames()
        self.queued_size = 0
        while self.output_queue or self.input_queue:
            self.is_in_step = True
            try:
                self.run_step()
            except BaseException:
                can_truncate = self.compressor is None and self.output.is_truncatable
                self.reset(WRITER_FAILED)
                if can_truncate:
                    self.truncate_partial_record()
                raise
            finally:
                self.is_in_step = False
            PyErr_CheckSignals()

    cdef int run_step(self) except -1:
        if self.output_queue:
            self.write_queued_output()
            if not self.output_queue:
                self.record_boundary = self.written_size
        elif self.compressor is None:
            self.queue_frames()  # Another thread may have added a record whose footer is there.
            self.output_queue, self.input_queue = self.input_queue, self.output_queue
        else:
            chunk = self.input_queue.popleft()
            if type(chunk) is bool:
                chunk = self.compressor.flush(chunk)
            else:
                if len(chunk) > MAX_COMPRESS_STEP_BYTES:
                    chunk = memoryview(chunk)
                    self.input_queue.appendleft(chunk[MAX_COMPRESS_STEP_BYTES:])
                chunk = self.compressor.compress(chunk[:MAX_COMPRESS_STEP_BYTES])
            if chunk:
                self.output_queue.append(chunk)
        return 0

    cdef int write_queued_output(self) except -1:
        cdef Py_ssize_t size
        if self.output.has_descriptor:
            size = write_vectored(self.output.file, self.output_queue, self.output.name)
        elif self.is_native_output:
            size = self.output.file.write(self.output_queue[0])
        else:
            size = sum([self.output.write(chunk) for chunk in self.output_queue])
            self.output.flush()  # Otherwise a forked process would inherit buffered bytes.
        self.written_size += size
        while size:
            chunk = self.output_queue.popleft()
            if size < len(chunk):
                self.output_queue.appendleft(memoryview(chunk)[size:])
                break
            size -= len(chunk)
        return 0

    cdef int truncate_partial_record(self) except -1:
        """After a failed write, truncate the file after its last complete record, if possible."""
        cdef int64_t end = self.record_boundary, next_end
        with contextlib.suppress(OSError, ValueError):
            descriptor = self.output.file.fileno()
            while end < self.written_size:
                length = int.from_bytes(os.pread(descriptor, 8, end), "little")
                next_end = end + HEADER + length + FOOTER
                if next_end > self.written_size:
                    break
                end = next_end
            os.ftruncate(descriptor, end)
        return 0


def call_with_lock(lock, function):
    with lock:
        return function()


cdef Py_ssize_t write_vectored(object file, object chunks, str name) except -1:
    """Make one `writev` call, and return the number of bytes written: 0 if it was interrupted.

    `os.writev` would run the signal's handler, which may write these same chunks, and then retry.
    """
    cdef iovec[MAX_WRITE_VECTORS] vectors
    cdef int vector_count = 0, descriptor, error_number
    cdef Py_ssize_t size
    cdef Span span
    file.flush()
    descriptor = file.fileno()
    for chunk in chunks:
        span = as_span(chunk)
        vectors[vector_count] = iovec(<void*>span.data, min(span.size, MAX_WRITE_BYTES))
        vector_count += 1
        if vector_count == MAX_WRITE_VECTORS or span.size > MAX_WRITE_BYTES:
            break
    with nogil:
        size = writev(descriptor, vectors, vector_count)
        error_number = errno
    if size < 0 and error_number != EINTR:
        raise OSError(error_number, os.strerror(error_number), name)
    return max(size, 0)


cdef void exit_with_failure() noexcept nogil:
    exit_process(EXIT_FAILURE)


def set_failure_exit_status():
    """Exit with status 1 once Python has been finalized. An `atexit` hook cannot set a status."""
    Py_AtExit(exit_with_failure)
