"""Converts a handle's `dtypes_and_shapes` field to and from Python objects."""

from cpython.object cimport PyObject, PyTypeObject, Py_TYPE
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport INT32_MAX, INT32_MIN, int32_t

from tfcore._codec.wire cimport DELIMITED, Shape, get_dims, read_tag, set_dims, skip_field

from tfcore.dtypes import DTYPE_BY_NUMBER, as_dtype
from tfcore.shape import DtypeAndShape, PartialTensorShape


cdef extern from "Python.h":
    PyTypeObject PyTuple_Type
    object PyType_GenericAlloc(PyTypeObject* cls, Py_ssize_t items)
    bint PyObject_GC_IsTracked(object value)
    void PyObject_GC_UnTrack(void* container)

cdef dict DTYPES = dict(DTYPE_BY_NUMBER)
cdef type PAIR = DtypeAndShape, SHAPE = PartialTensorShape
cdef object DIMS = PartialTensorShape.dims  # the descriptor of its slot


cdef tuple read_pairs(Reader r):
    """Decode consecutive dtypes_and_shapes fields into a tuple of DtypeAndShape."""
    cdef Reader lookahead = r
    cdef Py_ssize_t count = 0, i
    cdef int32_t dtype
    cdef Shape shape
    while read_tag(&lookahead):
        skip_field(&lookahead, DELIMITED)
        count += 1
    pairs = PyTuple_New(count)
    for i in range(count):
        read_tag(&r)
        read_pair(&r, &dtype, &shape)
        pair = new_pair(dtype, &shape)
        Py_INCREF(pair)
        PyTuple_SET_ITEM(pairs, i, pair)
    return untrack_object(pairs)


cdef object new_pair(object dtype, const Shape* shape):
    """Create a DtypeAndShape, bypassing the constructors, which would validate `shape` again."""
    partial = PyType_GenericAlloc(<PyTypeObject*>SHAPE, 0)
    dims = None if shape.unknown_rank else untrack_object(get_dims(shape, True))
    Py_TYPE(DIMS).tp_descr_set(DIMS, partial, dims)
    arguments = ((DTYPES.get(dtype, dtype), untrack_object(partial)),)
    return untrack_object(PyTuple_Type.tp_new(PAIR, <PyObject*>arguments, NULL))


cdef inline object untrack_object(object value):
    """Exclude an immutable `value`, which cannot be part of a cycle, from garbage collection."""
    if PyObject_GC_IsTracked(value):  # false for the empty tuple
        PyObject_GC_UnTrack(<void*>value)
    return value


cdef int add_pairs(GrowableBuffer wire, object pairs) except -1:
    cdef Shape shape
    for pair in pairs:
        if not isinstance(pair, (tuple, list)) or len(pair) != 2:
            raise TypeError(f"dtypes_and_shapes must contain (dtype, shape) pairs, got {pair!r}")
        dtype, dims = pair
        # Preserve an unknown enum number, as protobuf does.
        if type(dtype) is not int or not INT32_MIN <= dtype <= INT32_MAX:
            dtype = as_dtype(dtype)
        set_dims(&shape, PartialTensorShape(dims).dims)
        add_pair(wire, dtype, &shape)
    return 0
