/* The CRC32C instruction. Inline assembly needs no target flag, so the build runs on any
 * processor; callers check has_crc_instruction first. */
#ifndef TFCORE_CRC32C_H
#define TFCORE_CRC32C_H

#include <stdint.h>

#if defined(__x86_64__) && defined(__SSE2__)
#define has_crc_instruction() (__builtin_cpu_supports("sse4.2") != 0)
#define CRC_WORD "crc32q %1, %q0"
#define CRC_BYTE "crc32b %b1, %k0"
#elif defined(__aarch64__)
#ifdef __linux__
#include <sys/auxv.h>
#define has_crc_instruction() ((getauxval(AT_HWCAP) & HWCAP_CRC32) != 0)
#else
#define has_crc_instruction() 1
#endif
#define CRC_WORD ".arch_extension crc\n crc32cx %w0, %w0, %x1"
#define CRC_BYTE ".arch_extension crc\n crc32cb %w0, %w0, %w1"
#else
#define has_crc_instruction() 0
#define CRC_WORD ""
#define CRC_BYTE ""
#endif

static inline uint64_t update_crc_word(uint64_t crc, uint64_t word) {
    __asm__ volatile(CRC_WORD : "+r"(crc) : "r"(word));
    return crc;
}

static inline uint64_t update_crc_byte(uint64_t crc, uint64_t byte) {
    __asm__ volatile(CRC_BYTE : "+r"(crc) : "r"(byte));
    return crc;
}

#endif
