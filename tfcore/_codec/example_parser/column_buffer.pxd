# Buffers that grow without the GIL, for values whose count is known only after reading them.

from cpython.mem cimport PyMem_RawFree
from libc.stdint cimport int64_t, uint8_t

from tfcore._codec.wire cimport Budget, Span, unaligned_int64, unlikely


cdef enum:
    BUFFER_PADDING_BYTES = 16  # allocated past a buffer's end; writes may overwrite them
    MAX_ARENA_CAPACITY = 256  # a buffer of at most this capacity is in the arena

cdef struct Arena:  # small allocations that are freed at the end of the call; zero-initialized
    uint8_t* pos
    uint8_t* end
    void* blocks  # linked list: each block starts with the address of the previous one

cdef struct ParseState:  # the memory and the progress of one call
    Arena arena
    Budget budget
    Py_ssize_t work  # for `poll_signals`
    Py_ssize_t row  # index of the current record within the call
    Py_ssize_t expected_rows
    Py_ssize_t prealloc_bytes  # bytes that may still be allocated speculatively

cdef struct ColumnBuffer:  # zero-initialized
    uint8_t* pos
    uint8_t* end
    uint8_t* data
    Py_ssize_t counted_bytes  # already counted against the memory limit

cdef void* reallocate(void* memory, size_t size) except NULL nogil
cdef int add_arena_block(Arena* arena, size_t size) except -1 nogil
cdef void free_arena(Arena* arena) noexcept nogil
cdef int grow_buffer(ColumnBuffer* buffer, Py_ssize_t extra, ParseState* state) except -1 nogil
cdef int shrink_to_fit(ColumnBuffer* buffer, ParseState* state) except -1 nogil
cdef Span detach_span(ColumnBuffer* buffer)
cdef object detach_array(ColumnBuffer* buffer, object dtype, tuple shape)


cdef inline void* __fastcall arena_alloc(Arena* arena, size_t size) except NULL nogil:
    """Return 8-byte-aligned memory that is freed with the arena."""
    size = size + 7 & ~<size_t>7
    if unlikely(size > <size_t>(arena.end - arena.pos)):
        add_arena_block(arena, size)
    arena.pos += size
    return arena.pos - size


cdef inline bint __fastcall owns_memory(const ColumnBuffer* buffer) noexcept nogil:
    return buffer.end - buffer.data > MAX_ARENA_CAPACITY


cdef inline void __fastcall free_buffer(ColumnBuffer* buffer) noexcept nogil:
    if owns_memory(buffer):
        PyMem_RawFree(buffer.data)


cdef inline Py_ssize_t __fastcall get_size(const ColumnBuffer* buffer) noexcept nogil:
    return buffer.pos - buffer.data


cdef inline int __fastcall reserve_capacity(
    ColumnBuffer* buffer, Py_ssize_t extra, ParseState* state
) except -1 nogil:
    """Ensure capacity for `extra` bytes at `pos`, which is then non-NULL. May reallocate."""
    if unlikely(extra > buffer.end - buffer.pos or not buffer.pos):
        grow_buffer(buffer, extra, state)
    return 0


cdef inline uint8_t* __fastcall append_bytes(
    ColumnBuffer* buffer, Py_ssize_t size, ParseState* state
) except? NULL nogil:
    """Append `size` uninitialized bytes, and return their address."""
    reserve_capacity(buffer, size, state)
    buffer.pos += size
    return buffer.pos - size


cdef inline int __fastcall append_int64(
    ColumnBuffer* buffer, int64_t value, ParseState* state
) except -1 nogil:
    reserve_capacity(buffer, 8, state)
    cdef uint8_t* position = buffer.pos
    buffer.pos = position + 8
    (<unaligned_int64*>position)[0] = value
    return 0
