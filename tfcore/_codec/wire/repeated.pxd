from libc.stdint cimport uint8_t, uint32_t


cdef struct NumericEncoding:  # a repeated numeric field and its in-memory representation
    uint32_t field
    uint32_t wire  # of one number
    int wire_bits  # 1 for bool, 32 or 64
    int width  # in memory, in bytes
    int bits  # the number of significant bits
    bint is_signed

cdef Py_ssize_t count_numbers(Reader* r, uint32_t tag, uint32_t wire) except -1 nogil
cdef int read_numbers(Reader fields, const NumericEncoding* encoding, Writer* out) except -1 nogil
cdef Py_ssize_t get_packed_size(
    const uint8_t* data, Py_ssize_t count, const NumericEncoding* encoding
) noexcept nogil
cdef int put_packed(
    Writer* w, const uint8_t* data, Py_ssize_t count, const NumericEncoding* encoding
) except -1 nogil
