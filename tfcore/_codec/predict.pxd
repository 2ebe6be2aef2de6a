cimport cython

from tfcore._codec.tensor cimport Layout, ResultClasses, TensorCore


@cython.final
cdef class PredictWriter:
    cdef list entries  # alternating UTF-8 names and TensorPlan objects
    cdef Py_ssize_t size  # of the entries

    cdef int add(self, bytes name, TensorCore tensor, Layout layout) except -1
    cdef bytes finish(self, bint request, tuple spec, object output_filter)


cdef tuple read_predict(
    bint request, object data, ResultClasses classes, object copy, object max_bytes
)
