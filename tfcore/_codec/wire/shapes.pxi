"""TensorShapeProto: dim 2, repeated, each {size 1, name 2}; unknown_rank 3.

Dimension names are discarded. The shape is field 2 of each enclosing message, and is written even
if empty.
"""

from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport uint32_t, uint64_t

from tfcore.errors import DecodeError, InvalidArgumentError


cdef int read_shape(Reader* r, Shape* shape) except -1:
    """Read a shape field's value, merging it into `shape` as protobuf does."""
    cdef Reader message, dim
    cdef uint64_t value
    cdef uint32_t tag
    read_message(r, &message)
    while tag := read_tag(&message):
        if tag == 2 << 3 | DELIMITED:
            read_message(&message, &dim)
            read_dim(&dim, &value)
            if shape.rank < MAX_RANK:
                shape.dims[shape.rank] = <int64_t>value
            shape.rank += 1
        elif tag == 3 << 3 | VARINT:
            read_varint(&message, &value)
            shape.unknown_rank = value != 0
        else:
            skip_field(&message, tag)
    return 0


cdef inline int read_dim(Reader* dim, uint64_t* size) except -1:
    cdef Reader name
    cdef uint32_t tag
    size[0] = 0
    while tag := read_tag(dim):
        if tag == 1 << 3 | VARINT:
            read_varint(dim, size)
        elif tag == 2 << 3 | DELIMITED:
            read_delimited(dim, &name)
            check_text(&name, "a dimension's name")
        else:
            skip_field(dim, tag)
    return 0


cdef int64_t count_elements(const Shape* shape, int64_t min_size, Py_ssize_t offset) except -1:
    """Return the product of the dimension sizes, each clamped to at least `min_size`."""
    cdef int64_t count = 1
    cdef Py_ssize_t axis
    if shape.rank > MAX_RANK:
        raise_decode_error(offset, "rank {} exceeds the maximum of {}", shape.rank, MAX_RANK)
    for axis in range(shape.rank):
        if multiply_overflows(count, max(shape.dims[axis], min_size), &count):
            raise DecodeError(f"the size of shape {list(get_dims(shape))} overflows int64", offset)
    return count


cdef int64_t check_full_shape(const Shape* shape, Py_ssize_t offset) except -1:
    """Return the number of elements in a tensor's shape, which ignores `unknown_rank`."""
    cdef Py_ssize_t axis
    for axis in range(min(shape.rank, <Py_ssize_t>MAX_RANK)):
        if shape.dims[axis] < 0:
            raise_decode_error(
                offset, "dimension {} has the negative size {}", axis, shape.dims[axis]
            )
    return count_elements(shape, 0, offset)


cdef int check_partial_shape(Shape* shape, Py_ssize_t offset) except -1:
    """Validate a partial shape, and normalize it to the canonical form."""
    cdef Py_ssize_t axis
    if shape.unknown_rank:
        shape.rank = 0
    count_elements(shape, 1, offset)
    for axis in range(shape.rank):
        shape.dims[axis] = max(shape.dims[axis], -1)
    return 0


cdef Py_ssize_t get_shape_content_size(const Shape* shape) noexcept:
    cdef Py_ssize_t size = get_number_size(shape.unknown_rank), axis
    for axis in range(shape.rank):
        size += 2 + get_number_size(shape.dims[axis])
    return size


cdef Py_ssize_t get_shape_size(const Shape* shape) noexcept:
    return get_delimited_size(get_shape_content_size(shape))


cdef int put_shape(Writer* w, const Shape* shape) except -1:
    cdef Py_ssize_t axis
    put_header(w, 2, get_shape_content_size(shape))
    for axis in range(shape.rank):
        put_header(w, 2, get_number_size(shape.dims[axis]))
        put_number(w, 1, shape.dims[axis])
    return put_number(w, 3, shape.unknown_rank)


cdef tuple get_dims(const Shape* shape, bint partial=False):
    """Return the sizes. In a `partial` shape, a negative one is None."""
    cdef tuple dims = PyTuple_New(shape.rank)
    cdef Py_ssize_t axis
    for axis in range(shape.rank):
        size = None if partial and shape.dims[axis] < 0 else <object>shape.dims[axis]
        Py_INCREF(size)
        PyTuple_SET_ITEM(dims, axis, size)
    return dims


cdef int set_dims(Shape* shape, tuple dims) except -1:
    """Set a shape from sizes, in which None is unknown, or from None for an unknown rank."""
    cdef Py_ssize_t axis
    shape.unknown_rank = dims is None
    shape.rank = 0 if dims is None else len(dims)
    if shape.rank > MAX_RANK:
        raise InvalidArgumentError(f"rank {shape.rank} exceeds the maximum of {MAX_RANK}")
    for axis in range(shape.rank):
        shape.dims[axis] = -1 if dims[axis] is None else dims[axis]
    return 0
