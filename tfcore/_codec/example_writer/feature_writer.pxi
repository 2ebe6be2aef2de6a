"""Borrows the values of a feature, or of a feature column, in the layout that the writers read."""

cimport cython
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject
from cpython.sequence cimport PySequence_Fast_GET_SIZE, PySequence_Fast_ITEMS
from libc.float cimport FLT_MAX
from libc.math cimport fabs, isinf
from libc.string cimport memcmp, memcpy

from tfcore._codec.tensor cimport TensorCore, borrow_flat
from tfcore._codec.wire cimport RELEASE_GIL_MIN_BYTES, allocate_span, check_message_size
from tfcore._codec.example_format cimport get_list_encoding

from tfcore.dtypes import DataType
from tfcore.errors import InvalidArgumentError, make_element_error

cdef double MAX_EXACT_FLOAT32 = 2.0**24  # float32 represents every integer up to this magnitude.
cdef double MIN_INTEGRAL_FLOAT64 = 2.0**52  # Every finite float64 from here on is an integer.
cdef double INT64_LIMIT = 2.0**63

cdef dict KIND_BY_DTYPE = {
    DataType.STRING: BYTES_LIST,
    DataType.FLOAT: FLOAT_LIST,
    DataType.DOUBLE: FLOAT_LIST,
    **dict.fromkeys([DataType.INT8, DataType.INT16, DataType.INT32, DataType.INT64], INT64_LIST),
    **dict.fromkeys([DataType.BOOL, DataType.UINT8, DataType.UINT16, DataType.UINT32], INT64_LIST),
}
WRITABLE_DTYPES = frozenset(KIND_BY_DTYPE)


@cython.no_gc
cdef class FeatureValues:
    """The key and the values of a feature. `kind` is NO_KIND until `try_borrow` succeeds.

    float64 values are rounded to float32. Two attributes let the caller detect integers, such as
    ids, that this corrupts. `has_fraction` is whether any value other than NaN is not an integer.
    If none is, `first_rounded` is the `(index, value)` of the first one in the range of int64 that
    the rounding changed, or None.
    """

    def __lt__(self, FeatureValues other not None):
        """Order keys as Python's protobuf does: bytewise, except that a prefix sorts last."""
        cdef int order = memcmp(
            <const char*>self.key, <const char*>other.key, min(len(self.key), len(other.key))
        )
        return order < 0 if order else len(self.key) > len(other.key)

    cdef bint try_borrow(self, object value, bint is_column) except -1:
        """Borrow `value` and return True, or return False if it needs conversion.

        A tensor with one of the `WRITABLE_DTYPES` needs none. Unless `is_column` is set, `value`
        is a single feature, so its rank must be at most 1 and it must fit in one message.
        """
        cdef int overflow
        cdef double number
        if type(value) is int or type(value) is bool:
            self.scalar_integer = PyLong_AsLongLongAndOverflow(value, &overflow)
            self.kind, self.count, self.encoding = INT64_LIST, 1, get_list_encoding(INT64_LIST)
            self.numbers = <const uint8_t*>&self.scalar_integer
            return not overflow
        if isinstance(value, float):
            number = PyFloat_AS_DOUBLE(value)
            self.kind, self.count = FLOAT_LIST, 1
            round_doubles(self, <const uint8_t*>&number, &self.scalar_float)
            return True
        if (type(value) is list or type(value) is tuple) and value and isinstance(value[0], float):
            return try_copy_floats(self, value)
        cdef TensorCore tensor = borrow_flat(value)
        if tensor is None or len(tensor.shape) > 1 and not is_column:
            return False
        self.kind, self.count = KIND_BY_DTYPE.get(tensor.element.dtype, NO_KIND), tensor.size
        if self.kind == BYTES_LIST:
            self.strings = tensor.values
        elif self.kind != NO_KIND:
            if not is_column:  # Check before get_contiguous_data expands a broadcast array.
                check_message_size(min(self.count, 2LL**60) * (4 if self.kind == FLOAT_LIST else 1))
            self.buffer, self.encoding = tensor.get_contiguous_data(), tensor.element.encoding
            self.numbers = self.buffer.data
            if self.kind == FLOAT_LIST and self.encoding.width == 8:
                floats = allocate_span(4 * self.count)
                round_doubles(self, self.buffer.data, <float*>floats.data)
                self.buffer = floats
        return self.kind != NO_KIND


cdef bint try_copy_floats(FeatureValues values, object items) except -1:
    """Round a list or tuple of floats. Return False if any item needs `round_doubles`' checks."""
    cdef Py_ssize_t count = PySequence_Fast_GET_SIZE(items), i
    cdef PyObject** objects = PySequence_Fast_ITEMS(items)
    cdef double number
    values.buffer = allocate_span(4 * count)  # This runs no Python code, so `objects` stays valid.
    values.kind, values.count, values.numbers = FLOAT_LIST, count, values.buffer.data
    for i in range(count):
        if not isinstance(<object>objects[i], float):
            return False
        number = PyFloat_AS_DOUBLE(<object>objects[i])
        if unlikely(fabs(number) > MAX_EXACT_FLOAT32):
            return False
        (<float*>values.numbers)[i] = <float>number
    return True


cdef int round_doubles(FeatureValues values, const uint8_t* doubles, float* floats) except -1:
    """Round `values.count` doubles into `floats`, and set `has_fraction` and `first_rounded`."""
    cdef Py_ssize_t count = values.count, i
    cdef double number
    cdef bint has_large_value
    values.numbers = <const uint8_t*>floats
    if 8 * count < RELEASE_GIL_MIN_BYTES:
        has_large_value = cast_doubles(doubles, count, floats)
        values.has_fraction = contains_fraction(doubles, count)
    else:
        with nogil:
            has_large_value = cast_doubles(doubles, count, floats)
            values.has_fraction = contains_fraction(doubles, count)
    for i in range(count if has_large_value else 0):
        number = load_double(doubles, i)
        if unlikely(isinf(floats[i])) and not isinf(number):
            raise make_element_error(
                InvalidArgumentError, i,
                "is out of range for float32: "
                f"expected a real number in [{-FLT_MAX:g}, {FLT_MAX:g}], got {number}",
            )
        if not values.has_fraction and values.first_rounded is None:
            if fabs(number) <= INT64_LIMIT and floats[i] != number:
                values.first_rounded = i, number
    return 0


cdef inline double load_double(const uint8_t* doubles, Py_ssize_t index) noexcept nogil:
    cdef double number
    memcpy(&number, doubles + 8 * index, 8)
    return number


cdef bint cast_doubles(const uint8_t* doubles, Py_ssize_t count, float* floats) noexcept nogil:
    """Cast to float32, and return whether any magnitude is at least `MAX_EXACT_FLOAT32`."""
    cdef float threshold = <float>MAX_EXACT_FLOAT32, result
    cdef int has_large_value = 0
    cdef Py_ssize_t i
    for i in range(count):
        floats[i] = result = <float>load_double(doubles, i)
        has_large_value |= (result >= threshold) | (result <= -threshold)
    return has_large_value


cdef bint contains_fraction(const uint8_t* doubles, Py_ssize_t count) noexcept nogil:
    """Return whether any value is not an integer. NaN is ignored, as it marks a missing id."""
    cdef double number
    cdef Py_ssize_t i
    for i in range(count):
        number = load_double(doubles, i)
        if isinf(number) or fabs(number) < MIN_INTEGRAL_FLOAT64 and <int64_t>number != number:
            return True
    return False
