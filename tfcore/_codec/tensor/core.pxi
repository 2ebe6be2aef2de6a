"""The compiled base classes of `Tensor` and `Variant`.

An instance of `TensorCore` itself borrows the caller's values for the duration of one call, so that
encoding them takes one copy. `make_owned_tensor` converts it to a tensor that can outlive the call.
"""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject, PyObject_TypeCheck, PyTypeObject
from cpython.sequence cimport PySequence_Fast_GET_SIZE, PySequence_Fast_ITEMS
from libc.stdint cimport uint8_t

from tfcore._codec.handle cimport ResourceHandle
from tfcore._codec.string_views cimport Strings, wrap_object_strings
from tfcore._codec.string_list cimport StringList, as_string_list, as_strings, to_object_array
from tfcore._codec.wire cimport (
    allocate_span, as_span, copy_block, encode_text, is_immutable, make_array, make_span,
    make_span_writer, reserve_bytes,
)

import math

import numpy as np

from tfcore.dtypes import DataType, as_dtype, get_dtype_info
from tfcore.errors import InvalidArgumentError, make_element_error

cnp.import_array()

cdef extern from "Python.h":
    ctypedef struct Constructor "PyTypeObject":
        object (*tp_new)(Constructor* cls, object arguments, PyObject* keywords)

cdef enum:
    TILE_BYTES = 1 << 20

cdef ElementType FLOAT = get_element_type(DataType.FLOAT)
cdef ElementType STRINGS = get_element_type(DataType.STRING)
cdef cnp.dtype FLOAT32 = np.dtype("f4"), INT32 = np.dtype("i4"), INT64 = np.dtype("i8")
cdef Span NO_DATA = allocate_span(0)
cdef str code
cdef list ELEMENT_TYPE_BY_NUMPY_NUMBER = [None] * cnp.NPY_NTYPES_LEGACY
for code in "?bBhHiIlLqQefdFD":
    ELEMENT_TYPE_BY_NUMPY_NUMBER[np.dtype(code).num] = get_element_type(as_dtype(np.dtype(code)))


@cython.no_gc
@cython.freelist(8)
cdef class TensorCore:
    """The storage of a `Tensor`, which the codecs access directly."""

    def __cinit__(self):
        self.element, self.shape, self.data = FLOAT, (0,), NO_DATA

    @property
    def dtype(self):
        """The `DataType` of the elements."""
        return self.element.dtype

    @property
    def strings(self):
        """The elements of a string tensor, in row-major order, as a `StringList`.

        >>> from tfcore import Tensor
        >>> Tensor([["a"], ["b"]]).strings
        StringList([b'a', b'b'])

        Raises:
            TypeError: `dtype` is not string.
        """
        if self.element.kind != STRING:
            raise TypeError(f"strings requires a string tensor, got {self.dtype}")
        if type(self.values) is not StringList:
            self.values = as_string_list(self.values, None)
        return self.values

    def numpy(self):
        """Copy the elements to a NumPy array.

        >>> from tfcore import Tensor
        >>> Tensor([1, 2]).numpy()
        array([1, 2], dtype=int32)

        Returns:
            A new, aligned, writable array: 0-D for a scalar, and of dtype `object` for strings,
            handles and variants.

        Raises:
            InvalidArgumentError: The rank exceeds NumPy's maximum of 64.
        """
        cdef Span data
        if self.element.kind == STRING:
            return to_object_array(self.values, self.shape)
        cdef cnp.ndarray array = make_array(None, NULL, self.element.get_numpy_dtype(), self.shape)
        if self.element.itemsize:
            data = self.get_contiguous_data()
            copy_block(array.data, data.data, self.stored_count * self.element.itemsize)
        elif self.size:
            array.reshape(-1)[:] = np.fromiter(self._get_elements(), object, self.size)
        return array

    def _get_elements(self):
        """Return the row-major elements as a read-only array, a StringList, a list or a tuple."""
        if self.element.itemsize:
            return self._view_as_array((self.size,))
        if self.element.kind == RESOURCE:  # copy the handles, which are mutable
            return [(<ResourceHandle>handle).make_copy() for handle in self.values]
        return self.strings if self.element.kind == STRING else self.values

    def _view_as_array(self, tuple shape):
        """Return a read-only view of the numeric data. `shape` must have `size` elements."""
        cdef Span data = self.get_contiguous_data()
        return make_array(data, data.data, self.element.get_numpy_dtype(), shape)

    cdef int put_elements(self, Writer* w) except -1:
        """Write the numeric elements in the layout of tensor_content."""
        cdef Py_ssize_t size = self.stored_count * self.element.itemsize, i
        cdef uint8_t* out = reserve_bytes(w, size)
        cdef const uint8_t* source = out
        if not size:
            return 0
        if type(self.values) is RelocatableArray:
            (<RelocatableArray>self.values).copy_to(out)
        elif self.data is None:
            dtype = self.element.get_numpy_dtype()
            copy_array(make_array(None, out, dtype, self.values.shape, True), self.values)
        elif self.element.kind == BOOL:
            source = self.data.data
        else:
            copy_block(out, self.data.data, size)
        if self.element.kind == BOOL:  # NumPy treats any nonzero byte as true
            for i in range(size):
                out[i] = source[i] != 0
        return 0

    cdef Span get_contiguous_data(self):
        cdef Span buffer
        cdef Writer w
        if self.data is not None:
            return self.data
        buffer = allocate_span(self.stored_count * self.element.itemsize)
        w = make_span_writer(buffer)
        self.put_elements(&w)
        return buffer


cdef int copy_array(cnp.ndarray target, cnp.ndarray source) except -1:
    """Copy in cache-sized tiles by halving the longest axis, polling for signals in between."""
    if cnp.PyArray_NBYTES(target) <= TILE_BYTES:
        PyErr_CheckSignals()
        return cnp.PyArray_CopyInto(target, source)
    shape = (<object>target).shape
    max_size = max(shape)
    leading_axes = (slice(None),) * shape.index(max_size)
    for half in slice(max_size // 2), slice(max_size // 2, None):
        copy_array(target[(*leading_axes, half)], source[(*leading_axes, half)])
    return 0


cdef class VariantCore:
    """The storage of a `Variant`, which the codecs access directly."""

    def __cinit__(self):
        self.type_name, self.metadata, self.tensors = "", b"", ()


cdef TensorCore new_tensor(type cls, ElementType element, tuple shape, Py_ssize_t size):
    """Allocate a tensor without calling `cls.__new__`. The caller must set its values."""
    cdef TensorCore tensor = <TensorCore>(<Constructor*>TensorCore).tp_new(
        <Constructor*>cls, (), NULL
    )
    tensor.element, tensor.shape, tensor.size, tensor.stored_count = element, shape, size, size
    return tensor


cdef VariantCore new_variant(type cls, str type_name, bytes metadata, tuple tensors):
    cdef VariantCore variant = VariantCore.__new__(cls)
    variant.type_name, variant.metadata, variant.tensors = type_name, metadata, tensors
    return variant


def make_variant(type cls not None, type_name, metadata, tuple tensors not None):
    """Create an instance of `cls`, a subclass of VariantCore."""
    if type(metadata) is not bytes:
        metadata = bytes(as_span(metadata))
    return new_variant(cls, encode_text(type_name, "type_name").decode(), metadata, tensors)


cpdef TensorCore borrow_array(object value):
    """Borrow a tensor or an ndarray of a TensorFlow numeric dtype. Return None for other values."""
    if type(value) is not cnp.ndarray:
        return <TensorCore>value if isinstance(value, TensorCore) else None
    cdef ElementType element = get_numeric_type(<cnp.ndarray>value)
    if element is None:
        return None
    cdef TensorCore tensor = new_tensor(TensorCore, element, value.shape, cnp.PyArray_SIZE(value))
    set_array(tensor, <cnp.ndarray>value, False)
    return tensor


cdef ElementType get_numeric_type(cnp.ndarray array):
    cdef int number = cnp.PyArray_TYPE(array)  # -1 for a dtype that is built on NumPy 2's API
    if 0 <= number < len(ELEMENT_TYPE_BY_NUMPY_NUMBER):
        return <ElementType>ELEMENT_TYPE_BY_NUMPY_NUMBER[number]
    if not cnp.PyArray_ISUSERDEF(array):  # the dtypes of ml_dtypes are user-defined
        return None
    try:
        return get_element_type(as_dtype(array.dtype))
    except InvalidArgumentError:
        return None


cpdef TensorCore borrow_flat(object value):
    """Like `borrow_array`, but also accept a scalar or a flat list of floats, ints or strings."""
    if type(value) is cnp.ndarray:
        return borrow_array(value)
    cdef TensorCore tensor
    cdef bint is_sequence = type(value) is list or type(value) is tuple
    items = value if is_sequence else (value,)
    first_type = type(items[0]) if items else None
    if first_type is float or first_type is int:
        array = pack_numbers(items, FLOAT32 if first_type is float else INT32, True)
        if array is None and first_type is int:
            array = pack_numbers(items, INT64)
        tensor = borrow_array(array)
    elif (first_type is bytes or first_type is str) and has_only_strings(items):
        tensor = new_tensor(TensorCore, STRINGS, (len(items),), len(items))
        tensor.values = wrap_object_strings(items)
    elif not is_sequence and isinstance(value, cnp.number):
        return borrow_array(np.asarray(value))
    else:
        return borrow_array(value)
    if tensor is not None and not is_sequence:
        tensor.shape = ()
    return tensor


cdef bint has_only_strings(object items) except -1:
    cdef PyObject** slots = PySequence_Fast_ITEMS(items)
    cdef Py_ssize_t i
    for i in range(PySequence_Fast_GET_SIZE(items)):
        if type(<object>slots[i]) is not bytes and type(<object>slots[i]) is not str:
            return False
    return True


cdef int set_array(TensorCore tensor, cnp.ndarray array, bint private) except -1:
    if cnp.PyArray_IS_C_CONTIGUOUS(array) and cnp.PyArray_ISNOTSWAPPED(array):
        tensor.data = make_span(array, array.data, cnp.PyArray_NBYTES(array), private)
    else:
        tensor.data, tensor.values = None, array.view()
    return 0


def collapse_broadcast_axes(array):
    """Return a view of `array` in which each zero-stride axis has size 1."""
    array = np.asarray(array)
    return array[(*[slice(None if stride else 1) for stride in array.strides], ...)]


def borrow_values(dtype, tuple shape not None, values, bint private=False):
    """Borrow a numeric array of `dtype`, a container of strings, or handles or variants.

    `private` means that the array has no other references, so an owned tensor need not copy it. A
    `RelocatableArray` is copied lazily, directly to its destination.
    """
    get_dtype_info(dtype)
    cdef TensorCore tensor = new_tensor(
        TensorCore, get_element_type(dtype), shape, math.prod(shape)
    )
    cdef Py_ssize_t count
    if type(values) is RelocatableArray:
        tensor.data, tensor.values, count = None, values, values.size
    elif tensor.element.itemsize:
        set_array(tensor, values, private)
        count = cnp.PyArray_NBYTES(values) // tensor.element.itemsize
    elif tensor.element.kind == STRING:
        tensor.values = as_strings(values)
        count = (<Strings>tensor.values).length
    else:
        tensor.values = tuple(values)
        count = len(tensor.values)
        check_objects(tensor.values, tensor.element.kind == VARIANT)
    if count != tensor.size:
        raise InvalidArgumentError(
            f"expected {tensor.size} values for shape {list(shape)}, got {count}"
        )
    return tensor


cdef int check_objects(tuple values, bint is_variant) except -1:
    cls, name = (VariantCore, "Variant") if is_variant else (ResourceHandle, "ResourceHandle")
    for index, value in enumerate(values):
        if not PyObject_TypeCheck(value, <PyTypeObject*>cls):
            detail = f"must be a {name}, got {type(value).__name__}"
            raise make_element_error(TypeError, index, detail)
    return 0


def reshape_tensor(TensorCore source not None, tuple shape not None):
    """Return `source` with another shape, for encoding only. A single value fills any shape."""
    cdef TensorCore tensor = new_tensor(TensorCore, source.element, shape, math.prod(shape))
    cdef bint is_fill_value = source.size == 1 and (source.element.kind not in (RESOURCE, VARIANT))
    if source.size != tensor.size and not is_fill_value:
        raise InvalidArgumentError(
            f"expected {tensor.size} values for shape {list(shape)}, got {source.size}"
        )
    tensor.data, tensor.values = source.data, source.values
    tensor.stored_count = min(source.size, tensor.size)
    return tensor


def make_owned_tensor(type cls not None, TensorCore source not None, copy):
    """Return an instance of `cls` that views or copies `source`, according to `copy`."""
    if not issubclass(cls, TensorCore):
        raise TypeError(f"cls must be a subclass of TensorCore, got {cls.__name__}")
    cdef TensorCore tensor = new_tensor(cls, source.element, source.shape, source.size)
    cdef Span data = source.data
    if source.element.kind == STRING:
        tensor.values = as_string_list(source.values, copy)
    elif not source.element.itemsize:
        tensor.values = tuple(source._get_elements())
    elif data is None:
        tensor.data = source.get_contiguous_data()
    else:
        data.is_immutable = data.is_immutable or is_immutable(data.owner)
        tensor.data = data.view_or_copy(copy)
    return tensor
