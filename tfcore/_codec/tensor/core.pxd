from tfcore._codec.wire cimport Span, Writer


cdef class TensorCore:
    cdef ElementType element
    cdef readonly tuple shape
    cdef readonly Py_ssize_t size
    cdef Py_ssize_t stored_count  # equals `size`, except while a fill value is not expanded
    # Numeric elements are in `data`, row-major and little-endian; if `data` is None, `values` is a
    # borrowed array. For strings `values` is a Strings, and for handles and variants a tuple.
    cdef Span data
    cdef object values

    cdef int put_elements(self, Writer* w) except -1
    cdef Span get_contiguous_data(self)


cdef class VariantCore:
    cdef readonly str type_name
    cdef readonly bytes metadata
    cdef readonly tuple tensors


cdef TensorCore new_tensor(type cls, ElementType element, tuple shape, Py_ssize_t size)
cdef VariantCore new_variant(type cls, str type_name, bytes metadata, tuple tensors)
cpdef TensorCore borrow_array(object value)
cpdef TensorCore borrow_flat(object value)
