"""Converts repeated numeric fields to and from arrays.

The input may be packed, unpacked, or any mix of the two. The output is always packed. A negative
integer takes ten bytes regardless of its width.
"""

from libc.stdint cimport int8_t, int32_t, int64_t, uint64_t, uintptr_t


cdef enum:
    WRITE_BLOCK = 256  # the number of integers widened at a time
    READ_BLOCK = 1024  # the number of integers narrowed at a time
    DIRECT_READ_BLOCK = 1 << 16  # the number of int64 values read between polls for signals
    SHORT_VARINT_LIMIT = 1 << 28  # a smaller number has a short varint: at most four bytes
    MIN_VECTOR_COUNT = 8  # shorter blocks use the scalar loop


cdef Py_ssize_t count_numbers(Reader* r, uint32_t tag, uint32_t wire) except -1 nogil:
    """Skip the value that follows `tag`, and return the number of elements in it."""
    cdef Py_ssize_t width = 4 if wire == FIXED32 else 8
    cdef Reader packed
    if tag & 7 == wire and wire != VARINT:
        read_raw_bytes(r, width, &packed)
        return 1
    if tag & 7 != DELIMITED:
        skip_field(r, tag)
        return tag & 7 == wire
    read_delimited(r, &packed)
    if wire == VARINT:
        return count_varints(&packed)
    if get_remaining(&packed) & (width - 1):
        raise_decode_error(
            get_offset(&packed), "a packed field has {} bytes, which is not a multiple of {}",
            get_remaining(&packed), width,
        )
    return get_remaining(&packed) // width


cdef int read_numbers(Reader fields, const NumericEncoding* encoding, Writer* out) except -1 nogil:
    """Decode every occurrence of the field into `out`. If `out` is NULL, only validate."""
    cdef Reader part
    cdef uint64_t number
    cdef uint32_t tag
    cdef Py_ssize_t work = 0
    while tag := read_tag(&fields):
        poll_signals(&work, 16)
        if tag == encoding.field << 3 | DELIMITED:
            read_delimited(&fields, &part)
        elif tag != encoding.field << 3 | encoding.wire:
            skip_field(&fields, tag)
            continue
        elif encoding.wire == VARINT:
            part = fields
            read_varint(&fields, &number)
            part.end = fields.pos
        else:
            read_raw_bytes(&fields, encoding.width, &part)
        if encoding.wire == VARINT:
            read_packed(part, encoding, out, &work)
        elif out:
            put_bytes(out, part.pos, get_remaining(&part))
    return 0


cdef int __stdcall read_packed(
    Reader r, const NumericEncoding* encoding, Writer* out, Py_ssize_t* work
) except -1 nogil:
    cdef uint64_t[READ_BLOCK] block
    cdef Py_ssize_t count
    cdef Reader start
    while get_remaining(&r):
        if out and encoding.width == 8 and <uintptr_t>out.pos % 8 == 0:
            count = read_int64s(
                &r, <int64_t*>out.pos,
                min(get_remaining_capacity(out) // 8, <Py_ssize_t>DIRECT_READ_BLOCK),
            )
            if not count:
                raise_input_changed()
            reserve_bytes(out, 8 * count)
        else:
            start = r
            count = read_int64s(&r, <int64_t*>block, READ_BLOCK)
            if out:
                if (
                    encoding.wire_bits == 32
                    and unlikely(not is_in_range(block, count, encoding.bits))
                ):
                    raise_out_of_range(start, block, encoding.bits)
                narrow_integers(reserve_bytes(out, count * encoding.width), block, count, encoding)
        poll_signals(work, 8 * count)
    return 0


cdef inline bint is_in_range(const uint64_t* numbers, Py_ssize_t count, int bits) noexcept nogil:
    """Return whether every value is in the signed or the unsigned range of `bits` bits."""
    cdef uint32_t excess = 0, low, high, half = 1U << bits - 1
    cdef Py_ssize_t i
    for i in range(count):  # 32-bit halves vectorize where 64-bit comparisons do not
        low, high = <uint32_t>numbers[i], <uint32_t>(numbers[i] >> 32)
        excess |= (high != 0) & (high != <uint32_t>(<int32_t>low >> 31))
        excess |= (bits < 32) & (low + half >= 3 * half)
    return excess == 0


cdef int raise_out_of_range(Reader r, const uint64_t* numbers, int bits) except -1 nogil:
    cdef uint64_t skipped
    while is_in_range(numbers, 1, bits):
        read_varint(&r, &skipped)
        numbers += 1
    return raise_decode_error(
        get_offset(&r), "the value {} does not fit in {} bits", numbers[0], bits
    )


cdef inline void __fastcall narrow_integers(
    uint8_t* out, const uint64_t* numbers, Py_ssize_t count, const NumericEncoding* encoding
) noexcept nogil:
    cdef uint8_t mask = (1 << min(encoding.bits, 8)) - 1
    cdef Py_ssize_t i
    if encoding.width == 8:
        for i in range(count):
            (<unaligned_uint64*>out)[i] = numbers[i]
    elif encoding.width == 4:
        for i in range(count):
            (<unaligned_uint32*>out)[i] = <uint32_t>numbers[i]
    elif encoding.width == 2:
        for i in range(count):
            (<unaligned_uint16*>out)[i] = <unaligned_uint16>numbers[i]
    elif encoding.wire_bits == 1:
        for i in range(count):
            out[i] = <uint32_t>(numbers[i] | numbers[i] >> 32) != 0
    else:
        for i in range(count):
            out[i] = numbers[i] & mask


cdef inline uint64_t __fastcall widen_integers(
    uint64_t* out, const uint8_t* data, Py_ssize_t count, const NumericEncoding* encoding
) noexcept nogil:
    """Extend integers to 64 bits as varints require, and return their bitwise OR."""
    cdef int unused = 8 - encoding.bits
    cdef bint is_signed = encoding.is_signed
    cdef uint64_t bits = 0
    cdef Py_ssize_t i
    if encoding.width == 8:
        for i in range(count):
            out[i] = (<const unaligned_uint64*>data)[i]
            bits |= out[i]
        return bits
    if encoding.width == 4 and is_signed:
        for i in range(count):
            out[i] = <int64_t>(<const unaligned_int32*>data)[i]
    elif encoding.width == 4:
        for i in range(count):
            out[i] = (<const unaligned_uint32*>data)[i]
    elif encoding.width == 2 and is_signed:
        for i in range(count):
            out[i] = <int64_t>(<const unaligned_int16*>data)[i]
    elif encoding.width == 2:
        for i in range(count):
            out[i] = (<const unaligned_uint16*>data)[i]
    elif encoding.wire_bits == 1:
        for i in range(count):
            out[i] = data[i] != 0
    elif is_signed:
        for i in range(count):
            out[i] = <int8_t>(data[i] << unused) >> unused
    else:
        for i in range(count):
            out[i] = data[i] & 0xFF >> unused
    for i in range(count):
        bits |= out[i]
    return bits


cdef inline int32_t get_short_varint_size(int32_t value) noexcept nogil:
    """Return the size of a short varint, in a form that vectorizes."""
    return 1 + (value >= 1 << 7) + (value >= 1 << 14) + (value >= 1 << 21)


cdef inline int __fastcall put_short_varints(
    Writer* w, const uint64_t* numbers, Py_ssize_t count
) except -1 nogil:
    """Encode a block of short varints with vector instructions, then store them contiguously."""
    cdef uint32_t[WRITE_BLOCK] words
    cdef int32_t[WRITE_BLOCK] sizes
    cdef int32_t value, word
    cdef Py_ssize_t total = 0, i
    for i in range(count):
        value = <int32_t>numbers[i]
        word = value & 0x3FFF | (value & 0xFFFC000) << 2
        word = word & 0x7F007F | (word & 0x3F803F80) << 1
        word |= -(value >= 1 << 7) & 0x80 | -(value >= 1 << 14) & 0x8000
        words[i], sizes[i] = word | -(value >= 1 << 21) & 0x800000, get_short_varint_size(value)
    cdef Py_ssize_t padded_count = max(count - 3, 0)  # these are followed by at least three bytes
    cdef int32_t total_size = 0
    for i in range(count):
        total_size += sizes[i]
    cdef uint8_t* out = reserve_bytes(w, total_size)
    for i in range(padded_count):
        (<unaligned_uint32*>(out + total))[0] = words[i]
        total += sizes[i]
    w.pos = out + total
    for i in range(padded_count, count):
        put_wide_varint(w, numbers[i])
    return 0


cdef Py_ssize_t get_packed_size(
    const uint8_t* data, Py_ssize_t count, const NumericEncoding* encoding
) noexcept nogil:
    if encoding.wire != VARINT or encoding.wire_bits == 1:
        return count * encoding.width
    return measure_varints(data, count, encoding)


cdef Py_ssize_t __stdcall measure_varints(
    const uint8_t* data, Py_ssize_t count, const NumericEncoding* encoding
) noexcept nogil:
    cdef uint64_t[WRITE_BLOCK] block
    cdef Py_ssize_t size = 0, block_count, i
    cdef uint64_t bits
    cdef int32_t block_size
    while count:
        block_count = min(count, <Py_ssize_t>WRITE_BLOCK)
        bits = widen_integers(block, data, block_count, encoding)
        if bits < 0x80:
            size += block_count
        elif bits < SHORT_VARINT_LIMIT and block_count >= MIN_VECTOR_COUNT:
            block_size = 0
            for i in range(block_count):
                block_size += get_short_varint_size(<int32_t>block[i])
            size += block_size
        else:
            for i in range(block_count):
                size += get_varint_size(block[i])
        data += block_count * encoding.width
        count -= block_count
    return size


cdef int put_packed(
    Writer* out, const uint8_t* data, Py_ssize_t count, const NumericEncoding* encoding
) except -1 nogil:
    if encoding.wire != VARINT:
        return put_bytes(out, data, count * encoding.width)
    return put_varints(out, data, count, encoding)


cdef int __stdcall put_varints(
    Writer* out, const uint8_t* data, Py_ssize_t count, const NumericEncoding* encoding
) except -1 nogil:
    cdef uint64_t[WRITE_BLOCK] block
    cdef Writer w = out[0]
    cdef Py_ssize_t block_count, i, work = 0
    cdef uint64_t bits
    cdef uint8_t* single_bytes
    while count:
        block_count = min(count, <Py_ssize_t>WRITE_BLOCK)
        bits = widen_integers(block, data, block_count, encoding)
        if bits < 0x80:
            single_bytes = reserve_bytes(&w, block_count)
            for i in range(block_count):
                single_bytes[i] = <uint8_t>block[i]
        elif bits < SHORT_VARINT_LIMIT and block_count >= MIN_VECTOR_COUNT:
            put_short_varints(&w, block, block_count)
        else:
            for i in range(block_count):
                put_wide_varint(&w, block[i])
        data += block_count * encoding.width
        count -= block_count
        poll_signals(&work, 8 * block_count)
    out[0] = w
    return 0
