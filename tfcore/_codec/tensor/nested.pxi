"""Flattens nested lists and tuples, and packs Python numbers into arrays."""

cimport cython
cimport numpy as cnp
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport Py_TYPE, PyObject, PyTypeObject
from cpython.sequence cimport PySequence_Fast_GET_SIZE, PySequence_Fast_ITEMS
from libc.math cimport fabs, isinf
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t

from tfcore._codec.wire cimport MAX_RANK, make_array, poll_signals

from tfcore.errors import InvalidArgumentError

cnp.import_array()

MAX_LEAVES = 2**28  # a list of this length takes 2 GiB

cdef Py_ssize_t LEAF_LIMIT = MAX_LEAVES
cdef frozenset SCALAR_TYPES = frozenset([bool, int, float, complex, bytes, str])

ctypedef fused Number:
    float
    double
    int32_t
    int64_t
    uint8_t  # a bool

cdef enum:
    OBJECT_WORK = 64  # the cost of one object, in the units of poll_signals
    BLOCK_LENGTH = 1 << 16  # items between signal polls; a signal handler may mutate the list


cdef inline PyObject** get_item_array(object items, Py_ssize_t size) except NULL:
    """Return the item array of a list or tuple, checking that its length is still `size` > 0."""
    if PySequence_Fast_GET_SIZE(items) != size:
        raise InvalidArgumentError("the input changed during the call")
    return PySequence_Fast_ITEMS(items)


cdef inline bint is_nested_sequence(object value) except -1:
    """Return whether `value` is a list or tuple, excluding subclasses that export Arrow data."""
    if type(value) is list or type(value) is tuple:
        return True
    return isinstance(value, (list, tuple)) and not hasattr(value, "__arrow_c_array__")


@cython.final
cdef class NestedWalker:
    """Collects the shape, the row-major leaves and the leaf types of nested sequences.

    Iteration advances the traversal, and yields each object of an unsupported type; the caller then
    passes its replacement to `add`. The keys of `leaf_types` are the type of each scalar and the
    dtype of each array. A value is true if an array of that dtype replaced a non-array object.
    """

    cdef readonly dict leaf_types
    cdef readonly Py_ssize_t position  # the number of elements visited
    cdef object collected_leaves
    cdef list stack  # the enclosing sequences, outermost first
    cdef object current
    cdef bint started
    cdef PyTypeObject* last_scalar_type  # kept alive by `leaf_types`
    cdef int known_dim_count
    cdef int rank  # -1 until the first leaf
    cdef int64_t count  # the product of the known dimensions
    cdef Py_ssize_t work
    cdef Py_ssize_t[MAX_RANK] dims
    cdef Py_ssize_t[MAX_RANK] path

    def __cinit__(self, value):
        self.current, self.stack, self.leaf_types, self.rank, self.count = value, [], {}, -1, 1

    @property
    def shape(self):
        """The size of each dimension."""
        return tuple([self.dims[axis] for axis in range(self.known_dim_count)])

    @property
    def leaves(self):
        """The scalars and arrays, in row-major order."""
        return self.collected_leaves or ()

    def __iter__(self):
        return self

    def __next__(self):
        while self.advance():
            value = self.current
            if not (
                cnp.PyArray_ISNUMBER(value) if type(value) is cnp.ndarray
                else is_nested_sequence(value) or self.is_scalar(type(value))
            ):
                return value
            self.add(value)
        raise StopIteration

    cpdef add(self, value):
        """Add a sequence, an array or a scalar. A scalar's type is supported from then on."""
        cdef int depth = len(self.stack), axis
        if isinstance(value, (list, tuple)):
            self.enter_sequence(value, depth)
            return
        if cnp.PyArray_Check(value):
            for axis in range(cnp.PyArray_NDIM(value)):
                self.check_size(depth + axis, cnp.PyArray_DIM(value, axis), depth, INT32_MAX)
            self.check_rank(depth + cnp.PyArray_NDIM(value), depth)
            converted = not cnp.PyArray_Check(self.current)
            self.leaf_types[value.dtype] = self.leaf_types.get(value.dtype) or converted
            self.position += cnp.PyArray_SIZE(value)
        else:
            self.check_rank(depth, depth)
            self.leaf_types[type(value)], self.last_scalar_type = False, Py_TYPE(value)
            self.position += 1
        self.get_leaf_list().append(value)

    cdef bint advance(self) except -1:
        """Move `current` to the next item, and return whether there is one."""
        cdef int depth
        if not self.started:
            self.started = True
            return True
        poll_signals(&self.work, OBJECT_WORK)
        while self.stack:
            depth = len(self.stack) - 1
            self.path[depth] += 1
            if self.path[depth] < self.dims[depth]:
                slots = get_item_array(self.stack[depth], self.dims[depth])
                self.current = <object>slots[self.path[depth]]
                return True
            self.stack.pop()
        return False

    cdef int enter_sequence(self, object items, int depth) except -1:
        cdef Py_ssize_t size = PySequence_Fast_GET_SIZE(items)
        self.check_size(depth, size, depth, LEAF_LIMIT if depth else INT32_MAX)
        if size == 0:
            return self.check_rank(depth + 1, depth)
        if not self.is_scalar_row(items, size):
            self.path[depth] = -1
            self.stack.append(items)
            return 0
        self.path[depth] = 0
        self.check_rank(depth + 1, depth + 1)
        self.position += size
        if depth == 0 and (type(items) is list or type(items) is tuple):
            self.collected_leaves = items
        else:
            self.get_leaf_list().extend(items)
        return 0

    cdef bint is_scalar(self, object item_type) except -1:
        return item_type in SCALAR_TYPES or item_type in self.leaf_types

    cdef bint is_scalar_row(self, object items, Py_ssize_t size) except -1:
        """Return whether all `items` are scalars of supported types, and record those types."""
        cdef PyObject** slots
        cdef Py_ssize_t start = 0, i
        while start < size:
            poll_signals(&self.work, OBJECT_WORK * min(size, <Py_ssize_t>BLOCK_LENGTH))
            slots = get_item_array(items, size)
            for i in range(start, min(start + BLOCK_LENGTH, size)):
                if Py_TYPE(<object>slots[i]) != self.last_scalar_type:
                    item_type = type(<object>slots[i])
                    if type(item_type) is not type or not self.is_scalar(item_type):
                        return False
                    self.leaf_types[item_type] = False
                    self.last_scalar_type = <PyTypeObject*>item_type
            start += BLOCK_LENGTH
        return True

    cdef list get_leaf_list(self):
        if self.collected_leaves is None:
            self.collected_leaves = []
        return self.collected_leaves

    cdef int check_size(self, int axis, Py_ssize_t size, int depth, int64_t limit) except -1:
        if axis < self.known_dim_count:
            if size != self.dims[axis]:
                self.raise_not_rectangular(
                    depth, f"has {size} items where the first has {self.dims[axis]}"
                )
            return 0
        if self.rank >= 0:
            self.raise_not_rectangular(depth, "is nested deeper than the first")
        if axis >= MAX_RANK:
            raise InvalidArgumentError(f"nesting depth exceeds the maximum rank of {MAX_RANK}")
        # Lists that share sublists can expand to far more elements than they store.
        if size > limit // self.count:
            raise InvalidArgumentError(
                f"the lists contain at least {<object>size * self.count} values, "
                f"which exceeds the maximum of {limit}"
            )
        self.dims[axis], self.known_dim_count = size, axis + 1
        self.count *= max(size, 1)
        return 0

    cdef int check_rank(self, int rank, int depth) except -1:
        if rank != self.known_dim_count:
            self.raise_not_rectangular(depth, "is nested less deeply than the first")
        self.rank = rank
        return 0

    cdef int raise_not_rectangular(self, int depth, str reason) except -1:
        index_text = "".join([f"[{self.path[axis]}]" for axis in range(depth)])
        raise InvalidArgumentError(f"the values are not rectangular: item {index_text} {reason}")


cpdef object pack_numbers(object leaves, cnp.dtype dtype, bint exact=False):
    """Return a list or a tuple of Python numbers as float32, float64, int32, int64 or bool.

    Return None for any other `dtype`, or if a leaf is not a built-in number within its range. With
    `exact`, also return None if converting an int to a float `dtype` might round it.
    """
    cdef int number = dtype.type_num
    if not isinstance(leaves, (list, tuple)) or number not in (
        cnp.NPY_FLOAT32, cnp.NPY_FLOAT64, cnp.NPY_INT32, cnp.NPY_INT64, cnp.NPY_BOOL
    ):
        return None
    cdef Py_ssize_t count = PySequence_Fast_GET_SIZE(leaves), start = 0, work = 0
    cdef cnp.ndarray array = make_array(None, NULL, dtype, (count,))
    cdef PyObject** slots
    cdef Py_ssize_t size
    cdef bint in_range
    while start < count:
        slots = get_item_array(leaves, count) + start
        size = min(count - start, <Py_ssize_t>BLOCK_LENGTH)
        if number == cnp.NPY_FLOAT32:
            in_range = pack_block(slots, size, <float*>array.data + start, exact)
        elif number == cnp.NPY_INT32:
            in_range = pack_block(slots, size, <int32_t*>array.data + start, exact)
        elif number == cnp.NPY_FLOAT64:
            in_range = pack_block(slots, size, <double*>array.data + start, exact)
        elif number == cnp.NPY_INT64:
            in_range = pack_block(slots, size, <int64_t*>array.data + start, exact)
        else:
            in_range = pack_block(slots, size, <uint8_t*>array.data + start, exact)
        if not in_range:
            return None
        poll_signals(&work, OBJECT_WORK * BLOCK_LENGTH)
        start += BLOCK_LENGTH
    return array


cdef bint pack_block(PyObject** slots, Py_ssize_t count, Number* out, bint exact) except -1:
    """Store Python numbers in `out`, and return whether all are in range."""
    cdef bint is_float = Number is float or Number is double
    cdef int64_t integer = 0
    cdef double real
    cdef int out_of_range = 0
    cdef Py_ssize_t i
    for i in range(count):
        if is_float and type(<object>slots[i]) is float:
            real = PyFloat_AS_DOUBLE(<object>slots[i])
        elif type(<object>slots[i]) is int or type(<object>slots[i]) is bool:
            integer = PyLong_AsLongLongAndOverflow(<object>slots[i], &out_of_range)
            real = <double>integer
            if exact and is_float:
                out_of_range |= fabs(real) >= 2.0**53 or Number is float and <float>real != real
        else:
            return False
        out[i] = <Number>real if is_float else <Number>integer
        if Number is float:
            out_of_range |= isinf(out[i]) and not isinf(real)
        elif Number is int32_t:
            out_of_range |= out[i] != integer
        elif Number is uint8_t:
            out_of_range |= integer >> 1 != 0
        if out_of_range:
            return False
    return True
