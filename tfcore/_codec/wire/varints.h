/* Decodes sequences of short varints with AVX2, where available. On other processors these
 * functions read nothing, and the loops in varints.pxi decode the entire sequence.
 *
 * The input is processed in groups of eight bytes. The continuation bits locate the varints that
 * start in a group, and that pattern selects a shuffle that moves each into a 32-bit lane.
 * Groups are at fixed offsets, so no load depends on earlier values. */
#ifndef TFCORE_VARINTS_H
#define TFCORE_VARINTS_H

#include <stddef.h>
#include <stdint.h>

#include "intrinsics.h"

#if defined(__x86_64__) && defined(__SSE2__)
#include <immintrin.h>

#define TF_AVX2 __attribute__((target("avx2,popcnt")))

static int has_avx2;
static uint8_t shuffles[256][32] __attribute__((aligned(32)));

static void prepare_short_varints(void) {
    has_avx2 = __builtin_cpu_supports("avx2");
    memset(shuffles, 0x80, sizeof(shuffles)); /* a lane with no varint gets zero */
    for (int starts = 0; starts < 256; starts++) {
        uint8_t *lane = shuffles[starts];
        for (int index = 0; index < 8; index++)
            if (starts >> index & 1)
                for (int i = 0; i < 4; i++) *lane++ = index + i;
    }
}

/* The output cursor. With `as_offsets`, it stores the exclusive prefix sum of the values. */
typedef struct {
    int64_t *next;
    int as_offsets;
    __m256i total; /* in each of four lanes */
} VarintOutput;

TF_AVX2 TF_INLINE void store8(VarintOutput *output, __m256i low, __m256i high, int count) {
    _mm256_storeu_si256((__m256i *)output->next, low);
    _mm256_storeu_si256((__m256i *)output->next + 1, high);
    output->next += count;
}

/* Store the eight bytes at `p`, each of which is a complete varint. */
TF_AVX2 TF_INLINE void put_single_bytes(VarintOutput *output, const uint8_t *p) {
    if (!output->as_offsets) {
        store8(output, _mm256_cvtepu8_epi64(_mm_cvtsi32_si128(*(const unaligned_int32 *)p)),
               _mm256_cvtepu8_epi64(_mm_cvtsi32_si128(*(const unaligned_int32 *)(p + 4))), 8);
        return;
    }
    /* Lane i retains the first i bytes, and one instruction sums the bytes of each lane. */
    const __m256i bytes = _mm256_set1_epi64x(*(const unaligned_int64 *)p);
    const __m256i zero = _mm256_setzero_si256();
    const __m256i keep_low = _mm256_setr_epi64x(0, 0xFF, 0xFFFF, 0xFFFFFF);
    const __m256i keep_high =
        _mm256_setr_epi64x(0xFFFFFFFF, 0xFFFFFFFFFF, 0xFFFFFFFFFFFF, 0xFFFFFFFFFFFFFF);
    store8(output, output->total + _mm256_sad_epu8(bytes & keep_low, zero),
           output->total + _mm256_sad_epu8(bytes & keep_high, zero), 8);
    output->total += _mm256_sad_epu8(bytes, zero);
}

/* Store the varints of the group at offset `skip` in the 16 bytes at `p`. Bit i of `starts` is
 * set if a varint starts at byte i of the group; each must be at most four bytes long. */
TF_AVX2 TF_INLINE void put_group(VarintOutput *output, const uint8_t *p, int skip, uint8_t starts) {
    const __m256i bytes = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)p));
    const __m256i shuffle = _mm256_load_si256((const __m256i *)shuffles[starts]);
    __m256i lanes = _mm256_shuffle_epi8(bytes, _mm256_add_epi8(shuffle, _mm256_set1_epi8(skip)));
    /* Concatenate the low seven bits of each byte, up to the first without a continuation bit. */
    const __m256i sevens = _mm256_set1_epi8(0x7F);
    lanes &= sevens & _mm256_add_epi32(_mm256_andnot_si256(lanes, ~sevens), _mm256_set1_epi32(-1));
    lanes = _mm256_maddubs_epi16(_mm256_set1_epi16((int16_t)0x8001), lanes);
    lanes = _mm256_madd_epi16(lanes, _mm256_set1_epi32(0x40000001));
    const int count = __builtin_popcount(starts);
    if (!output->as_offsets) {
        store8(output, _mm256_cvtepu32_epi64(_mm256_castsi256_si128(lanes)),
               _mm256_cvtepu32_epi64(_mm256_extracti128_si256(lanes, 1)), count);
        return;
    }
    __m256i sums = _mm256_add_epi32(lanes, _mm256_slli_si256(lanes, 4));
    sums = _mm256_add_epi32(sums, _mm256_slli_si256(sums, 8)); /* within each half */
    const __m256i before = _mm256_sub_epi32(sums, lanes), last = _mm256_srli_epi64(sums, 32);
    const __m256i middle = output->total + _mm256_permute4x64_epi64(last, 0x55);
    store8(output, output->total + _mm256_cvtepu32_epi64(_mm256_castsi256_si128(before)),
           middle + _mm256_cvtepu32_epi64(_mm256_extracti128_si256(before, 1)), count);
    output->total += _mm256_permute4x64_epi64(last, 0x55) + _mm256_permute4x64_epi64(last, 0xFF);
}

TF_AVX2 TF_INLINE uint64_t load_top_bits32(const uint8_t *p) {
    return (uint32_t)_mm256_movemask_epi8(_mm256_loadu_si256((const __m256i *)p));
}

/* Bit i of the result is set if bytes i to i + 3 all have a top bit, as in a long varint. */
TF_INLINE uint64_t find_long_varints(uint64_t top_bits) {
    top_bits &= top_bits >> 1;
    return top_bits & top_bits >> 2;
}

TF_AVX2 TF_INLINE size_t read_groups(const uint8_t **position, const uint8_t *end, int64_t *out,
                                     size_t capacity, int as_offsets) {
    VarintOutput output = {out, as_offsets, _mm256_set1_epi64x(as_offsets ? out[0] : 0)};
    const int64_t *const out_end = out + capacity;
    const uint8_t *p = *position;
    uint64_t at_start = 1; /* whether a varint starts at p */
    for (; end - p >= 32 && out_end - output.next >= 32; p += 32) {
        uint64_t top_bits = load_top_bits32(p);
        if (!top_bits && at_start) {
            for (int i = 0; i < 32; i += 8) put_single_bytes(&output, p + i);
            continue;
        }
        if (end - p < 40) break;
        top_bits |= load_top_bits32(p + 8) << 8;
        if ((uint32_t)find_long_varints(top_bits)) break;
        const uint64_t starts = ~top_bits << 1 | at_start;
        for (int i = 0; i < 32; i += 8) put_group(&output, p + i, 0, starts >> i);
        at_start = starts >> 32 & 1;
    }
    /* Near the end, load the last 16 bytes and treat missing bytes as an unterminated varint. */
    while (p < end && out_end - output.next >= 8) {
        const int skip = end - p < 16 ? 16 - (end - p) : 0, size = skip > 8 ? 16 - skip : 8;
        const uint64_t top_bits = (load_top_bits16(p - skip) | ~0xFFFFULL) >> skip;
        const uint64_t valid = (1 << size) - 1;
        if (find_long_varints(top_bits) & valid) break;
        const uint64_t starts = ~top_bits << 1 | at_start;
        put_group(&output, p - skip, skip, starts & valid);
        at_start = starts >> size & 1;
        p += size;
    }
    while (!at_start && p < end) at_start = *p++ < 0x80; /* skip the rest of the last varint */
    if (as_offsets) *output.next = _mm256_extract_epi64(output.total, 0);
    *position = p;
    return output.next - out;
}

TF_AVX2 static size_t read_groups_as_values(const uint8_t **position, const uint8_t *end,
                                            int64_t *out, size_t capacity) {
    return read_groups(position, end, out, capacity, 0);
}

TF_AVX2 static size_t read_groups_as_offsets(const uint8_t **position, const uint8_t *end,
                                             int64_t *out, size_t capacity) {
    return read_groups(position, end, out, capacity, 1);
}

/* Read varints of up to four bytes into `out`, advance `position`, and return their count. This
 * stops shortly before a longer varint or the end of `out`, and may overwrite unused slots. With
 * `as_offsets`, `out` has capacity + 1 slots and receives running sums. */
TF_INLINE size_t read_short_varints(const uint8_t **position, const uint8_t *end, int64_t *out,
                                    size_t capacity, int as_offsets) {
    if (!has_avx2 || end - *position < 16 || capacity < 8) return 0;
    return as_offsets ? read_groups_as_offsets(position, end, out, capacity)
                      : read_groups_as_values(position, end, out, capacity);
}

#else
#define prepare_short_varints() ((void)0)
#define read_short_varints(position, end, out, capacity, as_offsets) 0
#endif

#endif
