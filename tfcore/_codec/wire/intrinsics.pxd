from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t


cdef extern from "intrinsics.h" nogil:
    ctypedef int16_t unaligned_int16
    ctypedef int32_t unaligned_int32
    ctypedef int64_t unaligned_int64
    ctypedef uint16_t unaligned_uint16
    ctypedef uint32_t unaligned_uint32
    ctypedef uint64_t unaligned_uint64

    uint64_t load_top_bits16(const uint8_t* p)
    uint8_t or_reduce_bytes(const uint8_t* p, size_t size)
    void copy_item(uint8_t* to, const uint8_t* source, size_t size)
    void advise_huge_pages(void* start, size_t size)

    int count_trailing_zeros "__builtin_ctzll" (uint64_t nonzero)
    int count_leading_zeros "__builtin_clzll" (uint64_t nonzero)
    bint multiply_overflows "__builtin_mul_overflow" (int64_t a, int64_t b, int64_t* product)
    void prefetch "__builtin_prefetch" (const void* address)
    bint likely(bint condition)
    bint unlikely(bint condition)
