cimport cython


@cython.final
cdef class ArrayNode:
    cdef readonly str format
    cdef readonly Py_ssize_t length, null_count
    cdef readonly tuple buffers, children
    cdef public bytes name
    cdef public bint nullable


cpdef tuple export_array(ArrayNode node)
