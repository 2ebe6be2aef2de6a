"""Grows column buffers, and transfers their memory to the results."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_RawRealloc
from libc.string cimport memcpy

from tfcore._codec.wire cimport (
    advise_huge_pages, allocate_span, consume_budget, copy_item, make_array, make_span,
)

cnp.import_array()

cdef enum:
    ARENA_BLOCK_BYTES = 1 << 13


@cython.final
@cython.no_gc
@cython.internal
cdef class HeapBlock:
    """Owns the memory that was detached from a column buffer."""

    cdef void* data

    def __dealloc__(self):
        PyMem_RawFree(self.data)


cdef void* reallocate(void* memory, size_t size) except NULL nogil:
    """Call realloc, and raise MemoryError if it fails."""
    memory = PyMem_RawRealloc(memory, size)
    if not memory:
        raise_memory_error(size)
    return memory


cdef int raise_memory_error(size_t size) except -1 with gil:
    raise MemoryError(f"cannot allocate {size} bytes")


cdef int add_arena_block(Arena* arena, size_t size) except -1 nogil:
    size = max(size, <size_t>ARENA_BLOCK_BYTES)
    cdef void** block = <void**>reallocate(NULL, sizeof(void*) + size)
    block[0], arena.blocks = arena.blocks, block
    arena.pos = <uint8_t*>(block + 1)
    arena.end = arena.pos + size
    return 0


cdef void free_arena(Arena* arena) noexcept nogil:
    cdef void* block
    while arena.blocks:
        block, arena.blocks = arena.blocks, (<void**>arena.blocks)[0]
        PyMem_RawFree(block)


cdef inline int consume_budget_up_to(
    ColumnBuffer* buffer, Py_ssize_t size, ParseState* state
) except -1 nogil:
    if size > buffer.counted_bytes:
        consume_budget(&state.budget, size - buffer.counted_bytes, 1, 0)
        buffer.counted_bytes = size
    return 0


cdef int set_capacity(ColumnBuffer* buffer, Py_ssize_t capacity) except -1 nogil:
    """Move a buffer to a heap allocation of `capacity` bytes."""
    cdef Py_ssize_t size = get_size(buffer)
    capacity = max(capacity, MAX_ARENA_CAPACITY + 1)
    cdef void* data = reallocate(
        buffer.data if owns_memory(buffer) else NULL, capacity + BUFFER_PADDING_BYTES
    )
    if size and not owns_memory(buffer):
        memcpy(data, buffer.data, size)
    buffer.data = <uint8_t*>data
    buffer.pos, buffer.end = buffer.data + size, buffer.data + capacity
    advise_huge_pages(data, capacity)
    return 0


cdef int grow_buffer(ColumnBuffer* buffer, Py_ssize_t extra, ParseState* state) except -1 nogil:
    """Grow a buffer, extrapolating from the rows so far so that most are allocated only once.

    Only the bytes needed now count against the limit. The rest stay untouched until they are used.
    """
    cdef Py_ssize_t required_size = get_size(buffer) + extra, extra_capacity = 0
    cdef double estimate
    consume_budget_up_to(buffer, required_size, state)
    if state.expected_rows > state.row + 1:
        estimate = <double>required_size / (state.row + 1) * (state.expected_rows - state.row - 1)
        if buffer.data:  # the previous estimate was too small
            estimate *= 1.125
        extra_capacity = <Py_ssize_t>min(estimate, <double>state.prealloc_bytes)
        state.prealloc_bytes -= extra_capacity
    if not buffer.data and required_size + extra_capacity <= MAX_ARENA_CAPACITY:
        required_size = max(required_size + extra_capacity, 32)
        buffer.data = buffer.pos = <uint8_t*>arena_alloc(
            &state.arena, required_size + BUFFER_PADDING_BYTES
        )
        buffer.end = buffer.data + required_size
        return 0
    extra_capacity = max(extra_capacity, get_size(buffer) // 4 + min(get_size(buffer), 4096))
    return set_capacity(
        buffer, required_size + min(extra_capacity, <Py_ssize_t>state.budget.remaining)
    )


cdef int shrink_to_fit(ColumnBuffer* buffer, ParseState* state) except -1 nogil:
    """Count a complete buffer against the limit, and release excess capacity."""
    consume_budget_up_to(buffer, get_size(buffer), state)
    if buffer.end - buffer.pos > get_size(buffer) // 2 + MAX_ARENA_CAPACITY:
        set_capacity(buffer, get_size(buffer))
    return 0


cdef HeapBlock detach_block(ColumnBuffer* buffer):
    cdef HeapBlock block = HeapBlock.__new__(HeapBlock)
    block.data = buffer.data
    buffer[0] = ColumnBuffer(NULL, NULL, NULL, 0)
    return block


cdef Span detach_span(ColumnBuffer* buffer):
    """Return a buffer's bytes as an immutable Span. The buffer may be left empty."""
    cdef const uint8_t* data = buffer.data
    cdef Py_ssize_t size = get_size(buffer)
    if owns_memory(buffer):
        return make_span(detach_block(buffer), data, size, True)
    cdef Span copy = allocate_span(size)
    copy_item(<uint8_t*>copy.data, data, size)
    return copy


cdef object detach_array(ColumnBuffer* buffer, object dtype, tuple shape):
    """Return a buffer's bytes as a writable array of `shape`. The buffer may be left empty."""
    cdef const uint8_t* data = buffer.data
    if owns_memory(buffer):
        return make_array(detach_block(buffer), data, dtype, shape, True)
    array = make_array(None, NULL, dtype, shape)
    copy_item(<uint8_t*>cnp.PyArray_DATA(array), data, get_size(buffer))
    return array
