"""The cache of decoded handle fields. Its lookup functions are in field_cache.pxd."""

cimport cython


@cython.no_gc
cdef class FieldCache:
    """Owns a handle list's bytes, and the immutable values most recently decoded from them."""


cdef FieldCache make_field_cache(Span source):
    cdef FieldCache cache = FieldCache.__new__(FieldCache)
    cache.source, cache.values = source, [None] * CACHE_SLOT_COUNT
    return cache
