"""A seeded permutation that is computed from the position and needs no table.

Saved Dataset states depend on this order, so it must never change.
"""

cimport cython
from libc.stdint cimport int64_t, uint64_t

from tfcore._codec.wire cimport Reader, make_reader, read_fixed64

import numpy as np

cdef enum:
    FEISTEL_ROUNDS = 8
    MIN_DOMAIN_BITS = 8  # a Feistel network on fewer bits is measurably biased


cdef inline uint64_t mix_bits(uint64_t value) noexcept nogil:
    """Return the SplitMix64 finalizer of `value`."""
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9ULL
    value = (value ^ value >> 27) * 0x94D049BB133111EBULL
    return value ^ value >> 31


@cython.final
cdef class Permutation:
    """A bijection on `range(size)`, selected by a 64-byte `key`.

    It is a Feistel network over the next power of two, reapplied until the result is below `size`
    (cycle walking).
    """

    cdef uint64_t[FEISTEL_ROUNDS] round_keys
    cdef uint64_t size, low_mask, high_mask
    cdef int low_bits

    def __cinit__(self, size, bytes key not None):
        cdef Reader r = make_reader(key, len(key))
        cdef int bits = max((size - 1).bit_length(), MIN_DOMAIN_BITS), i
        for i in range(FEISTEL_ROUNDS):
            read_fixed64(&r, &self.round_keys[i])
        self.size, self.low_bits = size, bits // 2
        self.low_mask = (1ULL << self.low_bits) - 1
        self.high_mask = (1ULL << (bits - self.low_bits)) - 1

    def apply(self, list ranges not None):
        """Return the images of the positions in `ranges`, which have step 1, as one array."""
        result = np.empty(sum(map(len, ranges)), np.int64)
        cdef int64_t[::1] values = result
        cdef int64_t start, stop, position
        cdef Py_ssize_t i = 0
        for positions in ranges:
            start, stop = positions.start, positions.stop
            if start < 0 or stop > <int64_t>self.size or positions.step != 1:
                raise IndexError(f"{positions} is not a contiguous part of range({self.size})")
            for position in range(start, stop):
                values[i] = position
                i += 1
        with nogil:
            for i in range(values.shape[0]):
                values[i] = self.permute(values[i])
        return result

    cdef inline uint64_t permute(self, uint64_t value) noexcept nogil:
        cdef uint64_t low = value & self.low_mask, high = value >> self.low_bits
        cdef int i
        while True:
            for i in range(0, FEISTEL_ROUNDS, 2):
                high = (high + mix_bits(low + self.round_keys[i])) & self.high_mask
                low = (low + mix_bits(high + self.round_keys[i + 1])) & self.low_mask
            value = high << self.low_bits | low
            if value < self.size:
                return value
