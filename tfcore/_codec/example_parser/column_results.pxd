cdef int finish_column(Column* column, Py_ssize_t row_count, ParseState* state) except -1 nogil
cdef void free_column(Column* column) noexcept nogil
cdef object make_batch_result(Column* column, object sources, object ragged_class)
cdef object make_single_result(Column* column, object sources)
cdef tuple make_nullable_result(Column* column, object sources)
cdef object make_step_counts(const Column* column)
