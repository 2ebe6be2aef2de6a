"""Reads sequences of varints: packed fields, and the lengths at the start of a string list.

Three decoders are tried in order, each continuing where the previous one stops: the AVX2 code in
varints.h, for varints of up to four bytes; a portable windowed decoder, for longer varints and
other processors; and the scalar reader, which is the only one that raises errors.
"""

from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memset


cdef extern from "varints.h" nogil:
    void prepare_short_varints()
    size_t read_short_varints(
        const uint8_t** position, const uint8_t* end, int64_t* out, size_t capacity, bint as_offsets
    )

cdef enum:
    WINDOW_BYTES = 64  # bytes
    MAX_SCALAR_COUNT = 4  # up to this many bytes or values use the scalar reader

prepare_short_varints()


cdef Py_ssize_t read_int64s(Reader* r, int64_t* out, Py_ssize_t capacity) except -1 nogil:
    """Read varints until the input ends or `out` is full, and return their count.

    This may overwrite unused slots of `out`, and is fastest with 32 slots of padding.
    """
    cdef Py_ssize_t count = 0, read_count = WINDOW_BYTES
    while True:
        if read_count >= WINDOW_BYTES // 4:  # skip after a window of long varints, such as hashes
            count += read_short_varints(&r.pos, r.end, out + count, capacity - count, False)
        if count == capacity or not get_remaining(r):
            return count
        read_count = read_window(r, 10, out + count, capacity - count)
        if not read_count:
            read_varint(r, <uint64_t*>out + count)
            read_count = 1
        count += read_count


cdef Py_ssize_t read_lengths(Reader* r, int64_t* offsets, Py_ssize_t count) noexcept nogil:
    """Read up to `count` lengths as running sums in `offsets`, and return how many were read.

    `offsets` has count + 1 slots, of which the first is initialized. This stops without an error at
    a varint that is truncated or longer than four bytes, and may leave the last few unread.
    """
    cdef Py_ssize_t total_count = 0, read_count = 1, i
    cdef int64_t total
    while read_count:
        total_count += read_short_varints(
            &r.pos, r.end, offsets + total_count, count - total_count, True
        )
        read_count = read_window(r, 4, offsets + total_count + 1, count - total_count)
        total = offsets[total_count]
        for i in range(total_count + 1, total_count + 1 + read_count):
            total += offsets[i]
            offsets[i] = total
        total_count += read_count
    return total_count


cdef inline Py_ssize_t __fastcall read_window(
    Reader* r, int max_size, int64_t* out, Py_ssize_t capacity
) noexcept nogil:
    """Read the varints that end in the next WINDOW_BYTES bytes, and return their count.

    One bit mask locates all of them, so no value depends on the previous one. This stops without an
    error at a varint longer than `max_size` bytes.
    """
    cdef uint8_t[WINDOW_BYTES + 8] padded  # each varint is loaded as eight bytes
    cdef const uint8_t* p = r.pos
    cdef Py_ssize_t count = 0, start = 0, size
    cdef uint64_t word, end_mask
    if min(get_remaining(r), capacity) <= MAX_SCALAR_COUNT:
        return 0
    if <size_t>get_remaining(r) < sizeof(padded):
        # continuation bytes, so that no varint ends in the padding
        memset(padded, 0x80, sizeof(padded))
        copy_item(padded, p, get_remaining(r))
        p = padded
    end_mask = ~(
        load_top_bits16(p) | load_top_bits16(p + 16) << 16
        | load_top_bits16(p + 32) << 32 | load_top_bits16(p + 48) << 48
    )
    if end_mask == ~0ULL and capacity >= WINDOW_BYTES:
        for count in range(WINDOW_BYTES):
            out[count] = p[count]
        r.pos += WINDOW_BYTES
        return WINDOW_BYTES
    while end_mask and count < capacity:
        size = count_trailing_zeros(end_mask) + 1 - start
        if unlikely(size > max_size):
            break
        word = (<const unaligned_uint64*>(p + start))[0]
        if max_size <= 8 or size <= 8:
            word = compact_varint_bits(word & ~0ULL >> (64 - 8 * size))
        else:
            word = compact_varint_bits(word) | <uint64_t>(p[start + 8] & 0x7F) << 56
            word |= <uint64_t>(p[start + size - 1] & (size - 9)) << 63
        out[count] = <int64_t>word
        count += 1
        start += size
        end_mask &= end_mask - 1
    r.pos += start
    return count
