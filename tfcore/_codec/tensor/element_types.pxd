cimport cython
from libc.stdint cimport uint32_t

from tfcore._codec.wire cimport NumericEncoding


cdef enum Kind:
    NUMBER
    BOOL
    STRING
    RESOURCE
    VARIANT

cdef enum:  # TensorProto field numbers
    CONTENT = 4
    FIRST_TYPED = 5
    STRING_VAL = 8
    HANDLE_VAL = 14
    VARIANT_VAL = 15
    FLOAT8_VAL = 18
    LAST_TYPED = 18


@cython.final
cdef class ElementType:
    cdef object dtype
    cdef int number
    cdef Kind kind
    cdef Py_ssize_t itemsize  # 0 for variable-size types
    cdef int component_count  # 2 for complex types, otherwise 1
    cdef bint content  # whether tf.make_tensor_proto uses tensor_content
    cdef NumericEncoding encoding  # of its typed field
    cdef object cached_numpy_dtype

    cdef object get_numpy_dtype(self)


cdef ElementType get_element_type(long long number)
cdef const NumericEncoding* get_field_encoding(uint32_t field) noexcept
cdef str get_field_name(uint32_t field)
