from tfcore._codec.frames cimport Record


cdef int read_tile(
    Column* column, const Record* records, Py_ssize_t first_row, int count, ParseState* state
) except -1 nogil
cdef int add_empty_rows(Column* column, Py_ssize_t row_count, ParseState* state) except -1 nogil
