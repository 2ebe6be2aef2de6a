# The structs of Arrow's C data interface and C stream interface. The owner of a struct calls its
# `release` callback once, which sets that member to NULL.

from libc.stdint cimport int8_t, int64_t, uint8_t

from tfcore._codec.wire cimport (
    unaligned_int16, unaligned_int32, unaligned_int64, unaligned_uint16, unaligned_uint32,
)


cdef enum:
    NULLABLE = 2  # ARROW_FLAG_NULLABLE

cdef struct ArrowSchema:
    const char* format
    const char* name
    const char* metadata
    int64_t flags
    int64_t n_children
    ArrowSchema** children
    ArrowSchema* dictionary
    void (*release)(ArrowSchema*) noexcept nogil
    void* private_data

cdef struct ArrowArray:
    int64_t length
    int64_t null_count
    int64_t offset
    int64_t n_buffers
    int64_t n_children
    const void** buffers
    ArrowArray** children
    ArrowArray* dictionary
    void (*release)(ArrowArray*) noexcept nogil
    void* private_data

cdef struct ArrowArrayStream:
    int (*get_schema)(ArrowArrayStream*, ArrowSchema*) noexcept nogil
    int (*get_next)(ArrowArrayStream*, ArrowArray*) noexcept nogil
    const char* (*get_last_error)(ArrowArrayStream*) noexcept nogil
    void (*release)(ArrowArrayStream*) noexcept nogil
    void* private_data


cdef inline int64_t read_integer(const void* indices, char code, Py_ssize_t i) noexcept nogil:
    """Return element `i` of an integer array whose Arrow format is `code`."""
    if code == b"c":
        return (<const int8_t*>indices)[i]
    if code == b"C":
        return (<const uint8_t*>indices)[i]
    if code == b"s":
        return (<const unaligned_int16*>indices)[i]
    if code == b"S":
        return (<const unaligned_uint16*>indices)[i]
    if code == b"i":
        return (<const unaligned_int32*>indices)[i]
    if code == b"I":
        return (<const unaligned_uint32*>indices)[i]
    return (<const unaligned_int64*>indices)[i]
