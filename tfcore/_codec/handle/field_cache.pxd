# A direct-mapped cache that lets the handles of one list share decoded values, such as `device`.

cimport cython
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcmp

from tfcore._codec.wire cimport Reader, Span, get_remaining, unaligned_uint64


cdef enum:
    MIN_CACHED_HANDLE_COUNT = 64
    SLOT_BITS = 8
    CACHE_SLOT_COUNT = 256

cdef struct CacheKey:  # an encoded field, including its tag, inside the list's buffer
    const uint8_t* data
    Py_ssize_t size


@cython.final
cdef class FieldCache:
    cdef Span source
    cdef CacheKey[CACHE_SLOT_COUNT] keys
    cdef list values


cdef FieldCache make_field_cache(Span source)


cdef inline Py_ssize_t compute_cache_slot(const Reader* field) noexcept:
    """Hash a field's size and up to its last 24 bytes, which is where device names differ."""
    cdef uint64_t mixed = get_remaining(field) << 8 | (field.end - 1)[0]
    cdef uint64_t multiplier = 0x9E3779B97F4A7C15ULL
    cdef Py_ssize_t word
    for word in range(1, min(get_remaining(field) // 8, 3) + 1):
        mixed = (mixed ^ mixed >> 32) * multiplier
        mixed += (<const unaligned_uint64*>(field.end - 8 * word))[0]
    return (mixed ^ mixed >> 32) * multiplier >> (64 - SLOT_BITS)


cdef inline bint is_cached(FieldCache cache, Py_ssize_t slot, const Reader* field) noexcept:
    cdef CacheKey key = cache.keys[slot]
    return key.size == get_remaining(field) and memcmp(key.data, field.pos, key.size) == 0
