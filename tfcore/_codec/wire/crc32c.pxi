"""CRC32C, the checksum of record files and checkpoints. It runs without the GIL.

It uses the CRC instruction where available, and lookup tables otherwise. Each step depends on the
previous one, so a long input is processed as three interleaved lanes whose CRCs are then combined.
"""

from libc.stdint cimport uint8_t, uint64_t


cdef extern from "crc32c.h" nogil:
    bint has_crc_instruction()
    uint64_t update_crc_word(uint64_t crc, uint64_t word)
    uint64_t update_crc_byte(uint64_t crc, uint64_t byte)

cdef enum:
    POLYNOMIAL = 0x82F63B78
    LANE_SIZE_COUNT = 3

cdef struct Lane:
    Py_ssize_t size
    uint32_t[4][256] shift  # for each byte of a CRC, its value after `size` zero bytes

cdef uint32_t[8][256] TABLE  # the CRC of a byte followed by 0 to 7 zero bytes
cdef Lane[LANE_SIZE_COUNT] LANES
cdef bint HAS_CRC_INSTRUCTION = has_crc_instruction()


def crc32c(data, uint32_t crc=0):
    """Return the CRC of a buffer, continuing from the `crc` of the bytes before it.

    >>> hex(crc32c(b"56789", crc32c(b"1234")))
    '0xe3069283'
    """
    cdef Span span = as_span(data)
    if span.size < RELEASE_GIL_MIN_BYTES:
        return extend_crc(crc, span.data, span.size)
    with nogil:
        crc = extend_crc(crc, span.data, span.size)
    return crc


def combine_crcs(uint32_t first, uint32_t second, uint64_t second_size):
    """Return the CRC of the concatenation of two byte ranges, from the CRC of each."""
    return multiply_polynomials(first, compute_shift_factor(second_size)) ^ second


def mask_crc32c(uint32_t crc):
    """Return the masked form of `crc`, which files store."""
    return mask_crc(crc)


cdef uint32_t extend_crc(uint32_t crc, const void* data, Py_ssize_t size) noexcept nogil:
    """Return the CRC of these bytes, continuing from the `crc` of those before them, or from 0."""
    if HAS_CRC_INSTRUCTION:
        return ~update_crc(~crc, <const uint8_t*>data, size, True)
    return ~update_crc(~crc, <const uint8_t*>data, size, False)


cdef inline uint32_t __fastcall update_crc(
    uint64_t crc, const uint8_t* data, Py_ssize_t size, bint hardware
) noexcept nogil:
    cdef const unaligned_uint64* words = <const unaligned_uint64*>data
    cdef const Lane* lane = LANES
    cdef uint64_t second, third
    cdef Py_ssize_t count, i
    cdef bint has_next_block
    while size >= 3 * LANES[LANE_SIZE_COUNT - 1].size:
        while size < 3 * lane.size:
            lane += 1
        count, second, third = lane.size >> 3, 0, 0
        has_next_block = size >= 6 * lane.size
        for i in range(count):
            if has_next_block and not i & 1:  # the hardware prefetcher misses lane boundaries
                prefetch(words + 3 * (count + i))
            crc = add_word(crc, words[i], hardware)
            second = add_word(second, words[count + i], hardware)
            third = add_word(third, words[2 * count + i], hardware)
        crc = shift_crc(lane, shift_crc(lane, crc) ^ second) ^ third
        words += 3 * count
        size -= 3 * lane.size
    for i in range(size >> 3):
        crc = add_word(crc, words[i], hardware)
    for i in range(size & ~7, size):
        crc = add_byte(crc, (<const uint8_t*>words)[i], hardware)
    return <uint32_t>crc


cdef inline uint64_t add_byte(uint64_t crc, uint8_t byte, bint hardware) noexcept nogil:
    return update_crc_byte(crc, byte) if hardware else TABLE[0][(crc ^ byte) & 0xFF] ^ crc >> 8


cdef inline uint64_t add_word(uint64_t crc, uint64_t word, bint hardware) noexcept nogil:
    cdef uint64_t result = 0
    cdef int i
    if hardware:
        return update_crc_word(crc, word)
    for i in range(8):
        result ^= TABLE[7 - i][(word ^ crc) >> 8 * i & 0xFF]
    return result


cdef inline uint64_t shift_crc(const Lane* lane, uint64_t crc) noexcept nogil:
    """Return `crc` after `lane.size` zero bytes."""
    return (
        lane.shift[0][crc & 0xFF] ^ lane.shift[1][crc >> 8 & 0xFF]
        ^ lane.shift[2][crc >> 16 & 0xFF] ^ lane.shift[3][crc >> 24]
    )


cdef inline uint32_t multiply_by_x(uint32_t polynomial) noexcept:
    """A CRC is a polynomial whose top bit is the constant term. This appends one zero bit."""
    return polynomial >> 1 ^ <uint32_t>POLYNOMIAL * (polynomial & 1)


cdef uint32_t multiply_polynomials(uint32_t a, uint32_t b) noexcept:
    cdef uint32_t result = 0
    while a:
        result ^= b * (a >> 31)
        a, b = a << 1, multiply_by_x(b)
    return result


cdef uint32_t compute_shift_factor(uint64_t size) noexcept:
    """Return the polynomial by which `size` zero bytes multiply a CRC."""
    cdef uint32_t result = 1U << 31, power = 1U << 23  # 1, and x to the eighth
    while size:
        if size & 1:
            result = multiply_polynomials(result, power)
        size, power = size >> 1, multiply_polynomials(power, power)
    return result


cdef void fill_table_row(uint32_t* row, uint32_t factor, int shift) noexcept:
    """Set `row[b]` to `(b << shift) * factor`, using linearity to multiply once for each bit."""
    cdef uint32_t value
    cdef int bit, lower
    for bit in range(8):
        value = multiply_polynomials(1U << shift + bit, factor)
        for lower in range(1 << bit):
            row[1 << bit | lower] = value ^ row[lower]


cdef void fill_tables() noexcept:
    cdef int i, byte
    for i in range(8):
        fill_table_row(TABLE[i], compute_shift_factor(i + 1), 0)
    # The largest size is not a multiple of the page size, to avoid cache set conflicts between
    # lanes.
    LANES[0].size, LANES[1].size, LANES[2].size = 5440, 256, 64
    for i in range(LANE_SIZE_COUNT):
        for byte in range(4):
            fill_table_row(LANES[i].shift[byte], compute_shift_factor(LANES[i].size), 8 * byte)


fill_tables()
