cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from libc.stdint cimport uint8_t


cdef enum:
    RELEASE_GIL_MIN_BYTES = 1 << 18  # an operation on this many bytes releases the GIL
    ALIGNMENT = 64  # of the memory that `allocate_span` returns


@cython.final
cdef class Span:
    cdef const uint8_t* data
    cdef Py_ssize_t size
    cdef bint is_immutable  # whether the bytes are guaranteed not to change
    cdef object owner
    cdef void* allocation

    cdef Span make_slice(self, const uint8_t* data, Py_ssize_t size)
    cdef Span view_or_copy(self, object copy)
    cdef object to_pickle_buffer(self, int protocol)


@cython.final
cdef class GrowableBuffer:
    cdef uint8_t* data
    cdef Py_ssize_t size
    cdef Py_ssize_t capacity

    cdef uint8_t* reserve(self, Py_ssize_t extra_size) except NULL
    cdef Writer extend(self, Py_ssize_t extra_size) except *


cdef Span make_span(object owner, const void* data, Py_ssize_t size, bint immutable)
cdef bint is_scalar_string(object value) except -1
cdef Span as_span(object source)
cdef Span allocate_span(Py_ssize_t size, bint zeroed=*)
cdef bint is_immutable(object source) except -1
cdef bint can_view(bint immutable, object copy) except -1
cdef int copy_block(void* destination, const void* source, Py_ssize_t size) except -1
cdef void release_reference(void* reference) noexcept nogil
cdef object make_array(
    object owner, const void* data, object dtype, tuple shape, bint writable=*
)


cdef inline Reader make_span_reader(Span span) noexcept:
    return make_reader(span.data, span.size)


cdef inline Writer make_span_writer(Span new_span) noexcept:
    return make_writer(<void*>new_span.data, new_span.size)


cdef inline bytes allocate_bytes(Py_ssize_t size, Writer* w):
    """Return an uninitialized bytes object, and set `w` to a writer for it."""
    cdef bytes result = PyBytes_FromStringAndSize(NULL, size)
    advise_huge_pages(PyBytes_AS_STRING(result), size)
    w[0] = make_writer(PyBytes_AS_STRING(result), PyBytes_GET_SIZE(result))
    return result


cdef inline bytes copy_to_bytes(const Reader* r):
    return PyBytes_FromStringAndSize(<const char*>r.pos, r.end - r.pos)
