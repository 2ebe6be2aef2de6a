from tfcore._codec.string_views cimport Strings


cdef class ArrowChunk:
    cdef ArrowArray array
    cdef ArrowSchema schema
    cdef ArrowChunk parent  # set if `array` is a child of the parent's array, which releases it


cdef class ArrowColumn:
    cdef list chunks
    cdef object schema_owner
    cdef const ArrowSchema* schema

    cdef Strings open(self)
    cpdef ArrowColumn child(self, Py_ssize_t index)


cpdef ArrowColumn import_column(object source)
cdef ArrowChunk slice_child_chunk(
    ArrowChunk parent, Py_ssize_t index, Py_ssize_t start, Py_ssize_t stop
)
cdef Strings wrap_string_array(
    ArrowChunk owner, const ArrowSchema* schema, const ArrowArray* array, Py_ssize_t first
)
