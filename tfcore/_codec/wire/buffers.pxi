"""Owned memory: views of input buffers, and allocations for results."""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyBuffer_FillInfo, PyObject_CheckBuffer
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Malloc, PyMem_Realloc
from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

import re
from pickle import PickleBuffer

import numpy as np

from tfcore.dtypes import DataType
from tfcore.errors import InvalidArgumentError

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    enum: NPY_MAXDIMS
    object PyArray_NewFromDescr(
        PyTypeObject* cls, cnp.dtype dtype, int rank, const cnp.npy_intp* dims,
        const cnp.npy_intp* strides, void* data, int flags, void* parent,
    )

cdef extern from "Python.h" nogil:
    bint Py_IsInitialized()

cdef enum:
    # memcpy bypasses the cache only for copies far larger than the cache
    COPY_CHUNK_BYTES = 1 << 27
    # glibc raises M_MMAP_THRESHOLD only when the freed block is at most 32 MiB.
    MMAP_THRESHOLD_BYTES = 30 << 20

cdef const uint8_t* EMPTY_BYTES = b""
# Buffer format codes of pointers and wide characters, which are not valid as bytes.
cdef str NON_BYTE_FORMATS = "[OPX&zuw]|Z(?![fdg])"
cdef bint is_mmap_threshold_raised = False


@cython.freelist(8)
@cython.no_gc
cdef class Span:
    """A byte range that keeps its owner alive. It exports a read-only buffer."""

    def __cinit__(self):
        self.data = EMPTY_BYTES

    def __dealloc__(self):
        if self.allocation:
            PyMem_Free(self.allocation)

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, <void*>self.data, self.size, True, flags)

    cdef Span make_slice(self, const uint8_t* data, Py_ssize_t size):
        return make_span(self if self.allocation else self.owner, data, size, self.is_immutable)

    cdef Span view_or_copy(self, object copy):
        """Return this span or a copy of it, as selected by the `copy` argument."""
        if can_view(self.is_immutable, copy):
            return self
        cdef Span new_span = allocate_span(self.size)
        copy_block(<void*>new_span.data, self.data, self.size)
        return new_span

    cdef object to_pickle_buffer(self, int protocol):
        return PickleBuffer(self) if protocol >= 5 else self.data[:self.size]


cdef class GrowableBuffer:
    """A buffer for output whose final size cannot be computed in advance."""

    def __dealloc__(self):
        PyMem_Free(self.data)

    cdef uint8_t* reserve(self, Py_ssize_t extra_size) except NULL:
        """Return capacity for `extra_size` bytes after `size`. This may reallocate `data`."""
        cdef Py_ssize_t capacity
        cdef void* reallocated
        if extra_size >= self.capacity - self.size:
            capacity = max(self.size + extra_size + 1, self.capacity + self.capacity // 2, 256)
            reallocated = PyMem_Realloc(self.data, capacity)
            if not reallocated:
                raise MemoryError(f"cannot allocate {capacity} bytes")
            self.data, self.capacity = <uint8_t*>reallocated, capacity
        return self.data + self.size

    cdef Writer extend(self, Py_ssize_t extra_size) except *:
        """Grow by `extra_size` bytes, and return the writer that must fill them."""
        cdef Writer w = make_writer(self.reserve(extra_size), extra_size)
        self.size += extra_size
        return w


cdef Span make_span(object owner, const void* data, Py_ssize_t size, bint immutable):
    cdef Span span = Span.__new__(Span)
    span.owner, span.size, span.is_immutable = owner, size, immutable
    if data:
        span.data = <const uint8_t*>data
    return span


cdef bint is_scalar_string(object value) except -1:
    """Return whether `value` is a rank-0 string `Tensor`."""
    return getattr(value, "dtype", None) is DataType.STRING and getattr(value, "shape", None) == ()


cdef Span as_span(object source):
    """Return the bytes of a buffer or a scalar string tensor. Only a strided buffer is copied."""
    if type(source) is bytes:
        return make_span(source, PyBytes_AS_STRING(source), PyBytes_GET_SIZE(source), True)
    if not PyObject_CheckBuffer(source):
        if is_scalar_string(source):
            return as_span(source.strings.data)
        raise TypeError(f"expected a bytes-like object, got {type(source).__name__}")
    if cnp.PyArray_Check(source) and source.dtype.kind in "TmM":  # which export no buffer
        raise TypeError(f"expected a bytes-like object, got an array of {source.dtype}")
    if cnp.PyArray_Check(source) and not cnp.PyArray_CheckExact(source) and np.ma.is_masked(source):
        raise InvalidArgumentError("expected a bytes-like object, got an array with masked values")
    try:
        view = memoryview(source)
    except ValueError as error:  # such as an Arrow null scalar or a closed mmap
        raise InvalidArgumentError(f"cannot read the {type(source).__name__}: {error}") from None
    return make_span_from_view(source, view)


cdef Span make_span_from_view(object source, object view):
    cdef str format_codes = view.format
    # A scalar string tensor, such as a record from tf.data.
    if format_codes == "O" and view.ndim == 0:
        string = source.numpy() if hasattr(source, "numpy") else source
        string = string.item() if cnp.PyArray_Check(string) else string
        if type(string) is bytes:
            return as_span(string)
    if ":" in format_codes:  # a structured dtype, with field names between colons
        format_codes = "".join(format_codes.split(":")[::2])
    if format_codes != "B" and re.search(NON_BYTE_FORMATS, format_codes):
        raise TypeError("expected a bytes-like object, got an array of objects or text")
    if not view.c_contiguous or not view.nbytes:
        return as_span(view.tobytes())
    view = view.cast("B")
    cdef const uint8_t[::1] data = view
    return make_span(view, &data[0], data.shape[0], is_immutable(view))


cdef Span allocate_span(Py_ssize_t size, bint zeroed=False):
    """Return aligned memory, marked immutable: the caller must fill it before sharing it."""
    cdef Span span = Span.__new__(Span)
    cdef size_t padded_size = <size_t>size + ALIGNMENT
    span.allocation = PyMem_Calloc(padded_size, 1) if zeroed else PyMem_Malloc(padded_size)
    if not span.allocation:
        raise MemoryError(f"cannot allocate {size} bytes")
    span.data = <uint8_t*>span.allocation + (-<uintptr_t>span.allocation & (ALIGNMENT - 1))
    span.size, span.is_immutable = size, True
    advise_huge_pages(<void*>span.data, size)
    return span


def raise_mmap_threshold():
    """Make glibc reuse large freed blocks, as it does in any long-running program.

    It returns free memory to the system beyond twice the largest block freed so far, and faulting
    those pages in again takes far longer than copying into them. This function touches no page.
    """
    global is_mmap_threshold_raised
    cdef volatile uintptr_t block  # Without `volatile`, the compiler removes both calls.
    if not is_mmap_threshold_raised:
        is_mmap_threshold_raised = True
        block = <uintptr_t>malloc(MMAP_THRESHOLD_BYTES)
        free(<void*>block)


cdef bint is_immutable(object source) except -1:
    """Return whether `source` is bytes, or a chain of read-only views of immutable bytes.

    An array whose base is bytes is excluded: NumPy unpickles an array into a bytes object and
    writes to it, and such an array is indistinguishable from a safe one once it is flagged
    read-only.
    """
    while True:
        if type(source) is memoryview and source.readonly:
            source = source.obj
        elif cnp.PyArray_Check(source) and not cnp.PyArray_ISWRITEABLE(source):
            source = source.base
            if isinstance(source, bytes):
                return False
        else:
            return isinstance(source, bytes) or type(source) is Span and (<Span>source).is_immutable


cdef bint can_view(bint immutable, object copy) except -1:
    """Interpret a `copy` argument: by default, only immutable memory is viewed."""
    return immutable if copy is None else not copy


cdef int copy_block(void* destination, const void* source, Py_ssize_t size) except -1:
    """Like memcpy, but a large copy releases the GIL and polls for signals."""
    if size < RELEASE_GIL_MIN_BYTES:
        memcpy(destination, source, size)
        return 0
    while size > COPY_CHUNK_BYTES:
        copy_block(destination, source, COPY_CHUNK_BYTES)
        PyErr_CheckSignals()
        destination = <char*>destination + COPY_CHUNK_BYTES
        source = <const char*>source + COPY_CHUNK_BYTES
        size -= COPY_CHUNK_BYTES
    with nogil:
        memcpy(destination, source, size)
    return 0


cdef void release_reference(void* reference) noexcept nogil:
    """Release a reference from any thread. It does nothing after interpreter shutdown."""
    if Py_IsInitialized():
        decref_with_gil(reference)


cdef void decref_with_gil(void* reference) noexcept with gil:
    Py_DECREF(<object>reference)


cdef object make_array(
    object owner, const void* data, object dtype, tuple shape, bint writable=False
):
    """Return a C-ordered view of `data`, or an uninitialized array if `data` is NULL."""
    cdef cnp.npy_intp[NPY_MAXDIMS] dims
    cdef int axis, flags = cnp.NPY_ARRAY_WRITEABLE if writable and data else 0
    if len(shape) > NPY_MAXDIMS:
        raise InvalidArgumentError(f"rank {len(shape)} exceeds NumPy's maximum of {NPY_MAXDIMS}")
    for axis in range(len(shape)):
        dims[axis] = shape[axis]
    Py_INCREF(dtype)  # which the call steals
    try:
        array = PyArray_NewFromDescr(
            &PyArray_Type, <cnp.dtype>dtype, len(shape), dims, NULL, <void*>data, flags, NULL
        )
    except ValueError:
        raise InvalidArgumentError(f"shape {list(shape)} is too large for NumPy") from None
    if data:
        cnp.set_array_base(array, owner)
    return array
