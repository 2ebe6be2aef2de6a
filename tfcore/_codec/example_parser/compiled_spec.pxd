cimport cython
from libc.stdint cimport int32_t, int64_t

from tfcore._codec.string_views cimport StringView
from tfcore._codec.wire cimport Span


cdef enum:
    LOW_MANTISSA_BITS = 13  # mantissa bits of a float32 that no narrower float type has

cdef enum RowLayout:
    FIXED  # each row has `value_count` values
    STEPS  # each row has any number of steps of `value_count` values
    RAGGED  # each row or, in a feature list, each step has any number of values
    OPTIONAL  # each row has one value or none

cdef struct SpecFields:  # the part of a spec that is read without the GIL
    RowLayout layout
    int kind
    Py_ssize_t value_count
    bint is_required  # whether a missing feature is an error
    int item_size  # bytes for each number in the result
    int64_t min_value, max_value  # the range of the result's integer type
    const int32_t* codes  # for floats narrower than 32 bits; see `make_float_codes`
    const StringView* defaults  # one view for each string, or one for all the numbers
    Py_ssize_t default_count  # in values; 0 if there is no default


@cython.final
cdef class CompiledSpec:
    cdef SpecFields fields
    cdef object dtype
    cdef tuple shape
    cdef bint is_object_array  # whether the result is an object array of strings
    cdef object key
    cdef tuple defaults
    cdef Span items
    cdef bytes codes
