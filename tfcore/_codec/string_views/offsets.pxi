"""Contiguous strings with an array of offsets, as in Arrow and in a StringList.

Their bytes already form the payload of a string list, so only the lengths need encoding.
"""

from libc.stdint cimport UINT32_MAX, uint32_t, uint64_t

from tfcore._codec.wire cimport (
    SIGNAL_POLL_INTERVAL, Writer, get_remaining_capacity, poll_signals, put_bytes, put_varint,
    raise_input_changed, reserve_bytes, unaligned_int32, unaligned_int64, unlikely,
)

ctypedef fused offset_t:
    unaligned_int32
    unaligned_int64

cdef enum:
    OFFSET_BLOCK = 512

cdef const char* INVALID_OFFSETS = "has offsets that are negative or out of order"


cdef class OffsetStrings(Strings):
    """The offsets are untrusted: each pass validates those that it uses."""

    cdef int set_buffers(
        self, object owner, const void* base, const void* offset_data, bint is_large,
        Py_ssize_t length,
    ) except -1:
        self.owner, self.base, self.offset_data = owner, <const uint8_t*>base, offset_data
        self.has_large_offsets, self.length = is_large, length
        self.first_offset, self.last_offset = read_offset(self, 0), read_offset(self, length)
        if not 0 <= self.first_offset <= self.last_offset:
            self.raise_invalid_string(0 if self.first_offset < 0 else length - 1, INVALID_OFFSETS)
        return 0

    cdef Py_ssize_t fetch(self, StringBatch* batch) except -1 nogil:
        cdef Py_ssize_t count = get_batch_size(batch), first = batch.start, i
        cdef int64_t start = read_offset(self, first), stop, last_offset = self.last_offset
        if start < self.first_offset:
            self.raise_invalid_string(first, INVALID_OFFSETS)
        for i in range(count):
            stop = read_offset(self, first + i + 1)
            if unlikely(not start <= stop <= last_offset):
                self.raise_invalid_string(first + i, INVALID_OFFSETS)
            set_bytes(&batch.items[i], self.base + start, stop - start)
            start = stop
        return count

    cdef int measure(self, EncodedSize* extent) except -1 nogil:
        cdef Py_ssize_t size = (
            measure_lengths(<const unaligned_int64*>self.offset_data, self.length)
            if self.has_large_offsets
            else measure_lengths(<const unaligned_int32*>self.offset_data, self.length)
        )
        if size < 0:
            return Strings.measure(self, extent)  # raises with the index of the invalid string
        extent.lengths += size
        extent.payload += self.last_offset - self.first_offset
        return 0

    cdef int write(self, Writer* lengths, Writer* payload, int field) except -1 nogil:
        if field != AS_LIST:
            return Strings.write(self, lengths, payload, field)
        if self.has_large_offsets:
            put_lengths(lengths, <const unaligned_int64*>self.offset_data, self.length)
        else:
            put_lengths(lengths, <const unaligned_int32*>self.offset_data, self.length)
        if (
            read_offset(self, 0) != self.first_offset
            or read_offset(self, self.length) != self.last_offset
        ):
            raise_input_changed()
        cdef Py_ssize_t start = self.first_offset, size, work = 0
        while start < self.last_offset:
            size = min(self.last_offset - start, <int64_t>4 * SIGNAL_POLL_INTERVAL)
            put_bytes(payload, self.base + start, size)
            start += size
            poll_signals(&work, size)
        return 0


cdef inline int64_t read_offset(OffsetStrings strings, Py_ssize_t index) noexcept nogil:
    if strings.has_large_offsets:
        return (<const unaligned_int64*>strings.offset_data)[index]
    return (<const unaligned_int32*>strings.offset_data)[index]


cdef inline uint32_t get_length(const offset_t* offset_data, Py_ssize_t i) noexcept nogil:
    return <uint32_t>offset_data[i + 1] - <uint32_t>offset_data[i]


cdef Py_ssize_t __stdcall measure_lengths(
    const offset_t* offset_data, Py_ssize_t count
) noexcept nogil:
    """Return the size of the lengths as varints, or -1 if an offset or a length is invalid."""
    cdef Py_ssize_t size = count, block, i
    cdef uint64_t wide_bits
    cdef uint32_t bits, extra_bytes, length
    cdef offset_t signs
    while count:
        block = min(count, <Py_ssize_t>OFFSET_BLOCK)
        wide_bits = bits = signs = 0
        for i in range(block):
            signs |= offset_data[i + 1]
            if offset_t is unaligned_int64:
                wide_bits |= <uint64_t>offset_data[i + 1] - <uint64_t>offset_data[i]
            else:
                bits |= get_length(offset_data, i)
        if signs < 0 or wide_bits > UINT32_MAX or bits >> 31:
            return -1
        bits |= wide_bits
        extra_bytes = 0
        length = 0x80
        while length and bits >= length:  # one pass for each further byte that a varint takes
            for i in range(block):
                extra_bytes += get_length(offset_data, i) >= length
            length <<= 7
        size += extra_bytes
        offset_data += block
        count -= block
    return size


cdef int __stdcall put_lengths(
    Writer* out, const offset_t* offset_data, Py_ssize_t count
) except -1 nogil:
    cdef Writer w = out[0]
    cdef Py_ssize_t block, i, work = 0
    cdef uint32_t bits, length
    cdef uint8_t* single_bytes
    while count:
        # Write the block assuming one-byte lengths, and rewrite it if any length is larger.
        block = min(count, <Py_ssize_t>OFFSET_BLOCK)
        if get_remaining_capacity(&w) < block:
            raise_input_changed()
        single_bytes, bits = w.pos, 0
        for i in range(block):
            length = get_length(offset_data, i)
            bits |= length
            single_bytes[i] = <uint8_t>length
        if bits < 0x80:
            reserve_bytes(&w, block)
        else:
            for i in range(block):
                put_varint(&w, get_length(offset_data, i))
        offset_data += block
        count -= block
        poll_signals(&work, block)
    out[0] = w
    return 0
