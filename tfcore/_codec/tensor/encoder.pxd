cimport cython

from tfcore._codec.string_views cimport EncodedSize, Strings
from tfcore._codec.wire cimport Span, Writer


cdef enum Layout:
    IN_CONTENT
    IN_FIELDS
    AS_SERIALIZED  # the layout that tf.io.serialize_tensor uses
    AS_MADE  # the layout that tf.make_tensor_proto uses


@cython.final
cdef class TensorPlan:
    cdef TensorCore tensor
    cdef Py_ssize_t size  # of the message
    cdef bint content
    cdef Py_ssize_t payload  # size of the encoded values, excluding the field header
    cdef Span integers  # to be written as varints
    cdef Strings strings
    cdef EncodedSize extent

    cdef int write(self, Writer* w) except -1


cdef Layout as_layout(object name, Layout default) except *
cdef TensorPlan plan_tensor(TensorCore tensor, Layout layout, int depth, dict plan_cache=*)
