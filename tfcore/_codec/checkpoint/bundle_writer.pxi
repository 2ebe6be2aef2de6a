"""Writes a bundle of one shard: the tensors contiguously in the given order, then their index."""

cimport cython
from libc.stdint cimport int64_t, uint32_t

from tfcore._codec.tensor cimport RESOURCE, STRING, VARIANT, TensorCore, borrow_flat
from tfcore._codec.wire cimport Span, mask_crc

from tfcore._codec.tensor import borrow_values
from tfcore._parallel import cancel_and_wait
from tfcore.errors import InvalidArgumentError


@cython.final
cdef class BundleWriter:
    """Streams tensors to a data file. After an exception, the output must be aborted."""

    cdef BufferedWriter data_writer
    cdef IndexWriter index

    def __cinit__(self, output):
        self.data_writer, self.index = BufferedWriter(output), IndexWriter()

    def add(self, str name not None, value):
        """Write a value and return True, or return False if it needs conversion first."""
        cdef TensorCore tensor = borrow_flat(value)
        cdef int64_t size, start = self.data_writer.get_position()
        cdef uint32_t crc = 0
        if tensor is None:
            return False
        key = encode_tensor_name(name)
        if tensor.element.kind == RESOURCE:
            raise InvalidArgumentError("a checkpoint cannot hold resource handles")
        if tensor.element.kind == STRING:
            crc = write_strings(tensor.values, self.data_writer)
        elif tensor.element.kind == VARIANT:
            crc = write_variants(tensor.values, self.data_writer)
        elif tensor.data is not None:
            crc = self.write_span(tensor.data, 0)
        else:  # Strided, byte-swapped or relocatable arrays are packed chunk by chunk.
            for chunk in split_array(tensor.values, WRITE_CHUNK_BYTES):
                packed = <TensorCore>borrow_values(tensor.dtype, chunk.shape, chunk)
                crc = self.write_span(packed.get_contiguous_data(), crc)
        size = self.data_writer.get_position() - start
        self.index.add(key, tensor, start, size, mask_crc(crc))
        return True

    cdef uint32_t write_span(self, Span data, uint32_t crc) except? 0:
        return self.data_writer.write(data.data, data.size, crc)

    def finish(self):
        """Flush the data, and return the index file's bytes."""
        self.data_writer.flush()
        return self.index.to_bytes()

    def close(self):
        """Stop the background write. Call this before closing the output, even after an error."""
        if self.data_writer.write_task is not None:
            cancel_and_wait([self.data_writer.write_task])


cdef bytes encode_tensor_name(str name):
    if not name:
        raise InvalidArgumentError("the name is empty")
    try:
        return name.encode()
    except UnicodeEncodeError:
        pass
    try:
        return name.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        raise InvalidArgumentError("the name contains a lone surrogate") from None
