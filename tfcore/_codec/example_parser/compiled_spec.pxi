"""Feature specs, compiled so that the parser can read them without the GIL."""

cimport cython
from libc.stdint cimport INT64_MAX, INT64_MIN

from tfcore._codec.string_views cimport set_bytes
from tfcore._codec.wire cimport allocate_span
from tfcore._codec.example_format cimport BYTES_LIST, FLOAT_LIST, INT64_LIST, NO_KIND

import functools

import numpy as np

cdef dict LAYOUTS = {"fixed": FIXED, "steps": STEPS, "ragged": RAGGED, "optional": OPTIONAL}


@cython.no_gc
cdef class CompiledSpec:
    """One feature's spec, as the parser reads it.

    `layout_name` names a `RowLayout`, and a `dtype` of None accepts any kind. `defaults` is a tuple
    of bytes: one for each string, or one for all the numbers. `key` is the feature's key in the
    records, if it differs from its name in the spec.
    """

    def __cinit__(
        self, str layout_name, dtype, tuple shape=(), bint is_required=False, tuple defaults=(),
        key=None
    ):
        cdef RowLayout layout = LAYOUTS[layout_name]
        cdef SpecFields* fields = &self.fields
        cdef Py_ssize_t i
        cdef bytes default
        self.dtype, self.shape, self.defaults, self.key = dtype, shape, defaults, key
        self.items = allocate_span(len(defaults) * sizeof(StringView))
        fields[0] = SpecFields(
            layout, NO_KIND, np.prod(shape, dtype=int), is_required, 8, INT64_MIN, INT64_MAX, NULL,
            <const StringView*>self.items.data, len(defaults),
        )
        for i, default in enumerate(defaults):
            set_bytes(<StringView*>fields.defaults + i, <const char*>default, len(default))
        if dtype is None:
            return
        if dtype.kind == "O":
            fields.kind, self.is_object_array = BYTES_LIST, layout == STEPS or len(shape) > 0
            return
        fields.kind = INT64_LIST if dtype.kind in "biu" else FLOAT_LIST
        fields.item_size = dtype.itemsize
        fields.default_count = len(defaults[0]) // fields.item_size if defaults else 0
        if dtype.kind == "b":
            fields.min_value, fields.max_value = 0, 1
        elif fields.kind == INT64_LIST:
            fields.min_value = np.iinfo(dtype).min
            fields.max_value = min(np.iinfo(dtype).max, <object>INT64_MAX)
        elif fields.item_size < 4:
            self.codes = make_float_codes(dtype)
            fields.codes = <const int32_t*><const char*>self.codes


@functools.cache
def make_float_codes(dtype):
    """Return an int32 table from a float32's top 19 bits to its exact code in `dtype`, or -1."""
    codes = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}")
    with np.errstate(invalid="ignore"):
        numbers = codes.view(dtype).astype(np.float32)
    numbers[np.isnan(numbers)] = np.nan
    table = np.full(1 << 32 - LOW_MANTISSA_BITS, -1, np.int32)
    table[numbers.view(np.uint32) >> LOW_MANTISSA_BITS] = codes
    return table.tobytes()
