"""Strings in NumPy's own layouts: fixed-width `S` and `U`, and `StringDType`."""

cimport numpy as cnp
from libc.stdint cimport uint8_t

from tfcore._codec.wire cimport (
    GrowableBuffer, copy_item, count_leading_zeros, poll_signals, unaligned_uint64,
)

import numpy as np

from tfcore.errors import InvalidArgumentError, make_element_error

cnp.import_array()

# NumPy's own declarations omit the fields of the StringDType descriptor.
cdef extern from "numpy/arrayobject.h" nogil:
    ctypedef struct npy_string_allocator
    ctypedef struct npy_packed_static_string
    ctypedef struct npy_static_string:
        size_t size
        const char* buf
    ctypedef struct PyArray_StringDTypeObject:
        char has_string_na
        npy_static_string default_string

    npy_string_allocator* NpyString_acquire_allocator(const PyArray_StringDTypeObject* dtype)
    void NpyString_release_allocator(npy_string_allocator* allocator)
    int NpyString_load(npy_string_allocator*, const npy_packed_static_string*, npy_static_string*)
    int NpyString_pack(npy_string_allocator*, npy_packed_static_string*, const char*, size_t)

cdef enum:
    SCRATCH_BYTES = 1 << 14


cdef class ArrayStrings(Strings):
    cdef object array  # a private view, so the fields below stay valid
    cdef const uint8_t* data
    cdef Py_ssize_t stride, itemsize

    def __cinit__(self, cnp.ndarray array not None):
        self.array, self.length, self.itemsize = array, array.shape[0], array.itemsize
        self.data, self.stride = <const uint8_t*>array.data, array.strides[0]


cdef class PaddedStrings(ArrayStrings):
    """`S` or `U` items without their trailing zeros, as NumPy returns them."""

    cdef bint is_text

    def __cinit__(self, array):
        self.is_text = array.dtype.kind == "U"

    cdef Py_ssize_t fetch(self, StringBatch* batch) except -1 nogil:
        cdef Py_ssize_t count = get_batch_size(batch), i, size
        cdef const uint8_t* data
        for i in range(count):
            data = self.data + (batch.start + i) * self.stride
            size = get_unpadded_size(data, self.itemsize)
            if self.is_text:
                self.set_text_view(&batch.items[i], batch.start + i, data, (size + 3) // 4, 4)
            else:
                set_bytes(&batch.items[i], data, size)
        return count


cdef inline Py_ssize_t get_unpadded_size(const uint8_t* data, Py_ssize_t size) noexcept nogil:
    cdef unaligned_uint64 word
    cdef const unaligned_uint64* last
    while size >= 64:
        last = <const unaligned_uint64*>(data + size - 32)
        if last[0] | last[1] | last[2] | last[3]:
            break
        size -= 32
    if size < 8:
        while size and data[size - 1] == 0:
            size -= 1
        return size
    while True:
        word = (<const unaligned_uint64*>(data + size - 8))[0]
        if word:
            return size - (count_leading_zeros(word) >> 3)
        if size == 8:
            return 0
        size = max(size - 8, 8)


cdef class VariableStrings(ArrayStrings):
    """`StringDType` items. Each batch is copied, since they are valid only under NumPy's lock."""

    cdef GrowableBuffer scratch

    def __cinit__(self, array):
        self.scratch, self.needs_gil = GrowableBuffer(), True
        self.scratch.reserve(SCRATCH_BYTES)

    cdef Py_ssize_t fetch(self, StringBatch* batch) except -1 nogil:
        with gil:
            while True:
                count = self.load(batch)
                if count:
                    return count
                if batch.items[0].size < 0:
                    self.raise_invalid_string(batch.start, "is null")
                self.scratch.reserve(batch.items[0].size)

    cdef Py_ssize_t load(self, StringBatch* batch) noexcept:
        """Load items until one is null (its size is then -1) or overflows the scratch memory."""
        cdef PyArray_StringDTypeObject* dtype = get_string_dtype(self.array)
        cdef npy_string_allocator* allocator = NpyString_acquire_allocator(dtype)
        cdef npy_static_string string
        cdef Py_ssize_t count = 0, used_bytes = 0, max_count = get_batch_size(batch)
        cdef const uint8_t* packed = self.data + batch.start * self.stride
        while count < max_count:
            if NpyString_load(allocator, <const npy_packed_static_string*>packed, &string):
                if not dtype.has_string_na:
                    batch.items[count].size = -1
                    break
                string = dtype.default_string
            set_bytes(&batch.items[count], self.scratch.data + used_bytes, string.size)
            if not batch.sizes_only:
                if string.size > <size_t>(self.scratch.capacity - used_bytes):
                    break
                copy_item(self.scratch.data + used_bytes, <const uint8_t*>string.buf, string.size)
                used_bytes += string.size
            count += 1
            packed += self.stride
        NpyString_release_allocator(allocator)
        return count


cdef inline PyArray_StringDTypeObject* get_string_dtype(cnp.ndarray array) noexcept:
    return <PyArray_StringDTypeObject*>cnp.PyArray_DESCR(array)


cdef Strings wrap_numpy_strings(object array):
    """Return an array's strings in row-major order."""
    kind = array.dtype.kind
    if kind not in "OSUT" and array.size:
        raise TypeError(f"expected an array of strings, got dtype {array.dtype}")
    if type(array) is not np.ndarray and np.ma.is_masked(array):
        raise make_element_error(
            InvalidArgumentError, int(np.argmax(array.mask)), "is null (masked)", "string"
        )
    array = np.asarray(array).reshape(-1)
    if not cnp.PyArray_ISBEHAVED_RO(array):
        array = array.astype(array.dtype.newbyteorder("="))
    if kind == "T":
        return VariableStrings(array)
    return wrap_object_strings(array) if kind == "O" else PaddedStrings(array)


cdef object to_string_dtype(Strings strings):
    """Return a `StringDType` array of strings that are known to be UTF-8."""
    cdef cnp.ndarray array = np.empty(strings.length, np.dtypes.StringDType())
    cdef npy_string_allocator* allocator
    cdef char* packed = array.data
    cdef Py_ssize_t count, i, stride = array.itemsize, work = 0, size
    cdef int failed = 0
    cdef StringBatch batch
    init_batch(&batch, 0, strings.length)
    while batch.start < batch.stop:
        count = strings.fetch(&batch)
        size = 64 * count
        allocator = NpyString_acquire_allocator(get_string_dtype(array))
        for i in range(count):
            failed |= NpyString_pack(
                allocator, <npy_packed_static_string*>packed,
                <const char*>batch.items[i].data, batch.items[i].size,
            )
            packed += stride
            size += batch.items[i].size
        NpyString_release_allocator(allocator)
        if failed:
            raise MemoryError(f"cannot allocate a StringDType array of {strings.length} strings")
        batch.start += count
        poll_signals(&work, size)
    return array
