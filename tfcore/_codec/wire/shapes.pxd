from libc.stdint cimport int64_t


cdef extern from *:
    enum: MAX_RANK "TFCORE_MAX_RANK"  # which setup.py takes from _limits.py

cdef struct Shape:
    Py_ssize_t rank  # may exceed MAX_RANK until it is validated; further sizes are not stored
    bint unknown_rank
    int64_t[MAX_RANK] dims

cdef int read_shape(Reader* r, Shape* shape) except -1
cdef int64_t check_full_shape(const Shape* shape, Py_ssize_t offset) except -1
cdef int check_partial_shape(Shape* shape, Py_ssize_t offset) except -1
cdef Py_ssize_t get_shape_size(const Shape* shape) noexcept
cdef int put_shape(Writer* w, const Shape* shape) except -1
cdef tuple get_dims(const Shape* shape, bint partial=*)
cdef int set_dims(Shape* shape, tuple dims) except -1


cdef inline void clear_shape(Shape* shape) noexcept:
    shape.rank, shape.unknown_rank = 0, False
