"""Reads tensors from one data file of a bundle, and verifies their checksums.

Numeric data is stored row-major at its entry's offset, without padding. It is read directly into
the destination array in chunks, and each chunk is checksummed while it is in the CPU cache.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memcpy
from posix.unistd cimport pread

from tfcore._codec.tensor cimport STRING, ResultClasses, TensorCore, new_tensor
from tfcore._codec.wire cimport (
    RELEASE_GIL_MIN_BYTES, Reader, Span, allocate_span, check_signals, extend_crc, make_array,
    make_span, make_span_reader, read_raw_bytes,
)

from operator import attrgetter

from tfcore.errors import DecodeError, InvalidArgumentError, TruncatedError

cnp.import_array()

cdef enum:
    MAX_COALESCED_GAP = 1 << 12  # The most unused bytes between tensors in one read.
    SMALL_TENSOR_BYTES = 1 << 22

cdef object BYTE_DTYPE = cnp.PyArray_DescrFromType(cnp.NPY_UINT8)

PARALLEL_MIN_BYTES = SMALL_TENSOR_BYTES  # Below this, threads cost more than they save.


@cython.final
cdef class ShardReader:
    """A thread-safe reader of one data file. Each error names the file and the tensor.

    `chunk_size` is the maximum size of one read. The reader owns `file`.
    """

    cdef readonly object file
    cdef int descriptor  # -1 unless the file is local
    cdef Py_ssize_t chunk_size
    cdef readonly int64_t size
    cdef bint is_big_endian

    def __cinit__(self, file, Py_ssize_t chunk_size, bint is_big_endian):
        self.file, self.size = file, file.size
        self.chunk_size, self.is_big_endian = chunk_size, is_big_endian
        self.descriptor = -1 if file.descriptor is None else file.descriptor

    cdef object add_entry_context(self, object error, Entry entry):
        """Add the file and tensor names to `error`, and make its offset relative to the file."""
        file_offset = entry.offset + (getattr(error, "offset", None) or 0)
        error_type = type(error) if isinstance(error, DecodeError) else DecodeError
        reason = getattr(error, "reason", error)
        return error_type(f"{self.file.name}: tensor {entry.name!r}: {reason}", file_offset)

    cdef int check_entry(self, Entry entry) except -1:
        """Reject an entry that extends beyond the end of the file. Call this before allocating."""
        if entry is None or entry.error_message is not None or entry.slices is not None:
            raise TypeError("entry must be a valid Entry without slices")
        if entry.size and entry.size > self.size - entry.offset:
            error = TruncatedError(
                f"expected {entry.size} bytes of data, but the file ends at {self.size}"
            )
            raise self.add_entry_context(error, entry)
        return 0

    def get_total_size(self, list entries not None):
        """Check `entries` against the file size, and return the sum of their sizes."""
        total_size = 0
        for entry in entries:
            self.check_entry(entry)
            total_size += (<Entry>entry).size
        return total_size

    cdef uint32_t read_bytes(
        self, Entry entry, int64_t start, object owner, const void* destination, Py_ssize_t size,
        bint compute_crc,
    ) except? 0:
        """Read from offset `start` of an entry into `owner`'s memory. Return the CRC, or 0."""
        cdef Py_ssize_t bytes_done = 0, chunk_size
        cdef uint32_t crc = 0
        cdef char* chunk
        while bytes_done < size:
            chunk_size = min(size - bytes_done, self.chunk_size)
            chunk = <char*>destination + bytes_done
            self.read_chunk(entry, entry.offset + start + bytes_done, owner, chunk, chunk_size)
            if compute_crc and chunk_size < RELEASE_GIL_MIN_BYTES:
                crc = extend_crc(crc, chunk, chunk_size)
            elif compute_crc:
                with nogil:
                    crc = extend_crc(crc, chunk, chunk_size)
            bytes_done += chunk_size
            check_signals()
        return crc

    cdef int read_chunk(
        self, Entry entry, int64_t file_offset, object owner, char* destination, Py_ssize_t size
    ) except -1:
        cdef Py_ssize_t bytes_read = -1
        if self.descriptor >= 0:  # A call through Python would double a small tensor's read time.
            with nogil:
                bytes_read = pread(self.descriptor, destination, size, file_offset)
        if bytes_read != size:  # `readinto_at` continues after a short read, and raises errors.
            buffer = make_array(owner, destination, BYTE_DTYPE, (size,), True)
            bytes_read = self.file.readinto_at(file_offset, buffer)
        if bytes_read != size:
            error = TruncatedError(
                f"the file was truncated from {self.size} to at most "
                f"{file_offset + bytes_read} bytes"
            )
            raise self.add_entry_context(error, entry)
        return 0

    def read_into(self, Entry entry not None, int64_t start, cnp.ndarray array not None):
        """Fill a contiguous `array` from offset `start` of an entry, and return the data's CRC."""
        check_destination(array)
        return self.fill_array(entry, start, array)

    cdef uint32_t fill_array(self, Entry entry, int64_t start, cnp.ndarray array) except? 0:
        crc = self.read_bytes(entry, start, array, array.data, cnp.PyArray_NBYTES(array), True)
        if self.is_big_endian:
            swap_bytes(array, entry)
        return crc

    cpdef verify_checksum(self, Entry entry, uint32_t crc):
        """Compare `crc`, computed over a numeric entry's data, with the index."""
        try:
            check_crc(crc, entry.crc, "the data")
        except DecodeError as error:
            raise self.add_entry_context(error, entry) from None

    cdef cnp.ndarray allocate_array(self, Entry entry):
        """Return an uninitialized array for a numeric entry."""
        self.check_entry(entry)
        if not entry.element.itemsize:
            raise TypeError("entry must have a numeric dtype")
        try:
            return make_array(None, NULL, entry.element.get_numpy_dtype(), entry.shape)
        except InvalidArgumentError as error:
            raise self.add_entry_context(error, entry) from None

    cpdef cnp.ndarray read_array(self, Entry entry):
        """Read a numeric entry into a new array."""
        array = self.allocate_array(entry)
        self.verify_checksum(entry, self.fill_array(entry, 0, array))
        return array

    cdef cnp.ndarray get_destination(self, Entry entry, dict arrays):
        """Return `arrays[entry.name]`, after allocating it if it is None."""
        cdef cnp.ndarray array = arrays[entry.name]
        if array is None:
            arrays[entry.name] = array = self.allocate_array(entry)
        else:
            check_destination(array)
            if cnp.PyArray_NBYTES(array) != entry.size:
                raise TypeError(f"expected an array of {entry.size} bytes, got {array.nbytes}")
        return array

    def read_coalesced(self, list group not None, dict arrays not None):
        """Read one group from `coalesce_reads` with a single read, into `arrays` by name."""
        cdef Entry first = group[0], last = group[len(group) - 1], entry
        cdef cnp.ndarray array
        cdef Reader r, entry_data
        if len(group) == 1:
            array = self.get_destination(first, arrays)
            self.verify_checksum(first, self.fill_array(first, 0, array))
            return
        self.check_entry(last)
        cdef Span data = allocate_span(last.offset + last.size - first.offset)
        self.read_bytes(first, 0, data, data.data, data.size, False)
        for entry in group:
            r, array = make_span_reader(data), self.get_destination(entry, arrays)
            read_raw_bytes(&r, entry.offset - first.offset, &entry_data)
            read_raw_bytes(&r, entry.size, &entry_data)
            self.verify_checksum(entry, extend_crc(0, entry_data.pos, entry.size))
            memcpy(array.data, entry_data.pos, entry.size)
            if self.is_big_endian:
                swap_bytes(array, entry)

    def read_tensor(self, Entry entry not None, ResultClasses classes not None, max_bytes):
        """Read an entry as a tensor. Variants may use `max_bytes` more than their stored size."""
        self.check_entry(entry)
        cdef TensorCore tensor = new_tensor(
            classes.tensor, entry.element, entry.shape, entry.element_count
        )
        if entry.element.itemsize:
            array = self.read_array(entry)
            tensor.data = make_span(array, array.data, entry.size, True)
            return tensor
        cdef Span data = allocate_span(entry.size)
        self.read_bytes(entry, 0, data, data.data, data.size, False)
        try:
            if entry.element.kind == STRING:
                tensor.values = read_strings(data, entry, self.is_big_endian)
            elif self.is_big_endian:
                raise DecodeError("variants are not supported in a big-endian bundle")
            else:
                tensor.values = read_variants(data, entry, classes, entry.size + max_bytes)
        except DecodeError as error:
            raise self.add_entry_context(error, entry) from None
        return tensor


cdef int check_destination(cnp.ndarray array) except -1:
    if not cnp.PyArray_ISCARRAY(array) or array.dtype.hasobject:
        raise TypeError("array must be writable, C-contiguous and numeric")
    return 0


cdef int swap_bytes(cnp.ndarray array, Entry entry) except -1:
    array.reshape(-1).view(f"u{entry.element.encoding.width}").byteswap(True)
    return 0


cpdef bint is_small_numeric(Entry entry) except -1:
    """Return whether an entry is valid, numeric, unsliced and too small to split among threads."""
    if entry is None or entry.error_message is not None or entry.slices is not None:
        return False
    return entry.element.itemsize and entry.size < SMALL_TENSOR_BYTES


def partition_by_size(names, dict entries not None):
    """Return the small numeric entries of `names` by shard index, and a list of the others."""
    cdef dict small_by_shard = {}
    cdef Entry entry
    other_entries = []
    for name in names:
        entry = entries[name]
        if not is_small_numeric(entry):
            other_entries.append(entry)
        elif entry.shard_index in small_by_shard:
            (<list>small_by_shard[entry.shard_index]).append(entry)
        else:
            small_by_shard[entry.shard_index] = [entry]
    return small_by_shard, other_entries


def coalesce_reads(list entries not None, Py_ssize_t max_bytes):
    """Group one shard's adjacent numeric entries into reads of about `max_bytes`.

    A larger entry forms its own group, which is read without an intermediate copy.
    """
    cdef Entry entry
    cdef int64_t start = 0, end = 0
    cdef list groups = [], group = None
    for entry in sorted(entries, key=attrgetter("offset")):
        if not 0 < entry.size <= max_bytes // 8:
            groups.append([entry])
            continue
        is_adjacent = 0 <= entry.offset - end <= MAX_COALESCED_GAP
        if group is None or not is_adjacent or end - start >= max_bytes:
            group, start = [], entry.offset
            groups.append(group)
        group.append(entry)
        end = entry.offset + entry.size
    return groups
