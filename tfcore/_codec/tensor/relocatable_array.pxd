cimport cython
from libc.stdint cimport uint8_t


@cython.final
cdef class RelocatableArray:
    cdef readonly tuple shape
    cdef readonly object dtype
    cdef readonly Py_ssize_t size
    cdef readonly Py_ssize_t nbytes
    cdef object layout
    cdef tuple strides  # in bytes
    cdef Py_ssize_t offset  # of the first element, from the start of the storage
    cdef Py_ssize_t end  # one past the last byte that is read
    cdef object get_address, get_size

    cdef int copy_to(self, uint8_t* out) except -1
    cdef int gather(self, uint8_t* out, list axes) except -1
    cdef const uint8_t* get_data_pointer(self) except NULL
