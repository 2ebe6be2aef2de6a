from libc.stdint cimport uint8_t


cdef int check_range(const ArrowArray* array, Py_ssize_t start, Py_ssize_t stop) except -1
cdef Py_ssize_t find_first_null(
    const ArrowSchema* schema, const ArrowArray* array, Py_ssize_t start, Py_ssize_t stop
) except -1


cdef inline bint is_null(const ArrowArray* array, Py_ssize_t index) noexcept nogil:
    cdef const uint8_t* valid = <const uint8_t*>array.buffers[0]
    index += array.offset
    return array.null_count != 0 and valid != NULL and not valid[index >> 3] >> (index & 7) & 1
