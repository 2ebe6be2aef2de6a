/* Operations that Cython cannot express. None accesses memory outside its arguments. SSE2 is
 * part of x86-64; other processors use the portable code. */
#ifndef TFCORE_INTRINSICS_H
#define TFCORE_INTRINSICS_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "tfcore needs a little-endian processor"
#endif

/* Cython has no syntax for function attributes, but it emits a calling convention where one belongs.
 * These macros redefine two conventions that have no meaning outside Windows:
 *
 *   cdef inline int __fastcall f()   is always inlined;
 *   cdef int __stdcall f()           is also compiled for AVX2, and dispatched at load time.
 *
 * GCC does not support the second on a function that a .pxd file declares. */
#undef __fastcall
#define __fastcall __attribute__((always_inline))
#if defined(__x86_64__) && defined(__SSE2__) && defined(__GLIBC__) && !defined(__clang__)
#undef __stdcall
#define __stdcall __attribute__((target_clones("avx2", "default")))
#endif

#define TF_INLINE static inline __attribute__((always_inline))

/* Integer types for unaligned addresses. Compilers load them as they would with memcpy. */
#define TF_UNALIGNED(name, type) typedef type __attribute__((aligned(1), may_alias)) name
TF_UNALIGNED(unaligned_int16, int16_t);
TF_UNALIGNED(unaligned_int32, int32_t);
TF_UNALIGNED(unaligned_int64, int64_t);
TF_UNALIGNED(unaligned_uint16, uint16_t);
TF_UNALIGNED(unaligned_uint32, uint32_t);
TF_UNALIGNED(unaligned_uint64, uint64_t);

/* Bit i of the result is the top bit of p[i], for 16 bytes. */
TF_INLINE uint64_t load_top_bits16(const uint8_t *p) {
#ifdef __SSE2__
    return (uint32_t)_mm_movemask_epi8(_mm_loadu_si128((const __m128i *)p));
#else
    const uint64_t top_bit_mask = 0x8080808080808080, gather = 0x0002040810204081;
    const unaligned_uint64 *words = (const unaligned_uint64 *)p;
    return (words[0] & top_bit_mask) * gather >> 56 | (words[1] & top_bit_mask) * gather >> 56 << 8;
#endif
}

/* The OR of all the bytes. Several accumulators let the loads run in parallel. */
TF_INLINE uint8_t or_reduce_bytes(const uint8_t *p, size_t size) {
    typedef uint8_t lanes __attribute__((vector_size(16), aligned(1), may_alias));
    lanes sums[4] = {{0}};
    uint8_t bits = 0;
    for (; size >= 64; p += 64, size -= 64)
        for (int i = 0; i < 4; i++) sums[i] |= ((const lanes *)p)[i];
    const lanes sum = sums[0] | sums[1] | sums[2] | sums[3];
    for (int i = 0; i < 16; i++) bits |= sum[i];
    for (size_t i = 0; i < size; i++) bits |= p[i];
    return bits;
}

/* memcpy for many short items of varying size. memcpy mispredicts its branches on the size; this
 * uses a fixed number of overlapping moves for sizes 1 to 16 and for 17 to 128. */
TF_INLINE void copy_item(uint8_t *to, const uint8_t *from, size_t size) {
    if (size - 1 < 16) {
        to[0] = from[0];
        to[size >> 1] = from[size >> 1];
        to[size - 1] = from[size - 1];
        /* Below four bytes the copy is complete, and masks redirect the moves to a dummy word. */
        uint32_t dummy = 0;
        const uintptr_t mask = -(uintptr_t)(size >= 4), dummy_address = (uintptr_t)&dummy & ~mask;
        const size_t last = (size - 4) & mask, step = (size_t)(size >= 8) << 2;
        const uint8_t *source = (const uint8_t *)(((uintptr_t)from & mask) | dummy_address);
        uint8_t *target = (uint8_t *)(((uintptr_t)to & mask) | dummy_address);
        const size_t offsets[4] = {0, step, last - step, last};
        uint32_t words[4];
        for (int i = 0; i < 4; i++) memcpy(&words[i], source + offsets[i], 4);
        for (int i = 0; i < 4; i++) memcpy(target + offsets[i], &words[i], 4);
    } else if (size - 1 < 128) {
        const size_t last = size - 16;
        for (size_t next = 0; next < 128; next += 16) {
            const size_t offset = next < last ? next : last;
            memcpy(to + offset, from + offset, 16);
        }
    } else if (size) {
        memcpy(to, from, size);
    }
}

/* Request huge pages for a large new allocation, whose cost is mostly page faults. The range is
 * page-aligned, because a partial range would split the mapping and prevent mremap. */
TF_INLINE void advise_huge_pages(void *start, size_t size) {
#ifdef MADV_HUGEPAGE
    if (size < 1 << 22) return;
    const size_t page_offset = (uintptr_t)start & (sysconf(_SC_PAGESIZE) - 1);
    madvise((void *)((uintptr_t)start - page_offset), page_offset + size, MADV_HUGEPAGE);
#endif
}

#endif
