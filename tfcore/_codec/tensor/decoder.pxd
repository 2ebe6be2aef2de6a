cimport cython
from libc.stdint cimport int64_t

from tfcore._codec.wire cimport Budget, Reader, Span


cdef enum:  # approximate memory overhead per object, in bytes, excluding its payload
    STRING_COST = 8
    OBJECT_COST = 80
    TENSOR_COST = 256


@cython.final
cdef class ResultClasses:
    cdef type tensor, variant


@cython.final
cdef class TensorReader:
    cdef Span source  # the buffer that the Reader arguments point into
    cdef ResultClasses classes
    cdef object copy
    cdef Budget budget
    cdef int64_t exempt_bytes  # remaining overhead that does not count against `budget`
    cdef Py_ssize_t work  # since the last poll for signals
    cdef list unfilled  # tensors that `finish` must expand or copy

    cdef TensorCore read(self, Reader* r, object out_type=*, Span content=*)
    cdef VariantCore read_variant(self, Reader* r)
    cdef int consume_overhead(self, int64_t size, Py_ssize_t offset) except -1
    cdef int finish(self) except -1


cdef TensorReader make_tensor_reader(
    object data, ResultClasses classes, object copy, object max_bytes
)
cpdef TensorCore decode_tensor(
    object data,
    ResultClasses classes,
    object copy,
    object max_bytes,
    object out_type=*,
    object content=*,
)
