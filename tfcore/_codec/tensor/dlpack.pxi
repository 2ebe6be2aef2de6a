"""DLPack export and import, including the dtypes that NumPy's implementation does not support.

This implements DLPack 1.1, the first version with type codes for 8-bit and 4-bit floats. The latter
are packed two per byte, low nibble first, unless the PADDED flag is set.
"""

cimport cython
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t

from tfcore._codec.wire cimport (
    ALIGNMENT, MAX_RANK, Span, Writer, allocate_span, make_array, make_span_writer,
    release_reference,
)

import math

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tfcore.dtypes import DTYPE_INFO
from tfcore.errors import InvalidArgumentError

cdef enum:
    CPU = 1
    PINNED = 3
    READ_ONLY = 1
    IS_COPIED = 2
    PADDED = 4

cdef struct DLTensor:
    void* data
    int32_t device_type, device_id
    int32_t rank
    uint8_t code, bits
    uint16_t lanes
    int64_t* shape
    int64_t* strides  # in elements
    uint64_t byte_offset

cdef struct DLManagedTensor:
    DLTensor tensor
    void* context
    void (*deleter)(DLManagedTensor*) noexcept nogil

cdef struct DLManagedTensorVersioned:
    uint32_t major, minor
    void* context
    void (*deleter)(DLManagedTensorVersioned*) noexcept nogil
    uint64_t flags
    DLTensor tensor

cdef const char* LEGACY_CAPSULE_NAME = "dltensor"
cdef const char* VERSIONED_CAPSULE_NAME = "dltensor_versioned"
cdef dict DTYPE_BY_DLPACK_TYPE = {
    (info.dlpack, info.bits): dtype for dtype, info in reversed(DTYPE_INFO.items())
}


@cython.final
cdef class DLPackExport:
    """Owns the exported structs and data until the consumer calls the deleter."""

    cdef DLManagedTensor legacy
    cdef DLManagedTensorVersioned versioned
    cdef Span data
    cdef int64_t[MAX_RANK] shape, strides


def export_tensor(TensorCore tensor not None, bint versioned, bint view):
    """Return a capsule with the tensor's own memory if `view`, otherwise with an aligned copy."""
    info = DTYPE_INFO[tensor.dtype]
    if info.dlpack is None:
        raise BufferError(f"DLPack does not support the dtype {tensor.dtype}")
    cdef DLPackExport export = DLPackExport()
    cdef Writer w
    cdef int axis, rank = len(tensor.shape)
    cdef uint64_t stride = 1
    if view and tensor.size:
        export.data = tensor.get_contiguous_data()
        if info.bits == 4:
            raise BufferError("copy=False, but DLPack's packed 4-bit layout requires a copy")
        if <uintptr_t>export.data.data % ALIGNMENT:  # a consumer may abort on misaligned data
            raise BufferError(
                f"copy=False, but the tensor's memory is not aligned to {<int>ALIGNMENT} bytes"
            )
    else:
        export.data = allocate_span(tensor.size * tensor.element.itemsize)
        w = make_span_writer(export.data)
        tensor.put_elements(&w)
        if info.bits == 4:
            pack_nibbles(<uint8_t*>export.data.data, tensor.size)
    for axis in reversed(range(rank)):
        export.shape[axis], export.strides[axis] = tensor.shape[axis], stride
        stride *= max(export.shape[axis], 1) if tensor.size else 1
    cdef DLTensor dl_tensor = DLTensor(
        <void*>export.data.data, CPU, 0, rank, info.dlpack, info.bits, 1,
        &export.shape[0], &export.strides[0], 0,
    )
    if not tensor.size:
        dl_tensor.data = NULL
    export.legacy = DLManagedTensor(dl_tensor, <void*>export, delete_legacy)
    export.versioned = DLManagedTensorVersioned(
        1, 1, <void*>export, delete_versioned, READ_ONLY if view else IS_COPIED, dl_tensor
    )
    if versioned:
        capsule = PyCapsule_New(
            &export.versioned, VERSIONED_CAPSULE_NAME, release_unconsumed_capsule
        )
    else:
        capsule = PyCapsule_New(&export.legacy, LEGACY_CAPSULE_NAME, release_unconsumed_capsule)
    Py_INCREF(export)
    return capsule


cdef void pack_nibbles(uint8_t* numbers, Py_ssize_t count) noexcept:
    cdef Py_ssize_t i
    for i in range(count // 2):
        numbers[i] = numbers[2 * i] & 15 | numbers[2 * i + 1] << 4
    if count % 2:
        numbers[count // 2] = numbers[count - 1] & 15


cdef object unpack_nibbles(object pairs, tuple shape):
    numbers = np.stack([pairs & 15, pairs >> 4], -1).reshape(-1)
    return numbers[:math.prod(shape)].reshape(shape)


cdef void delete_legacy(DLManagedTensor* managed) noexcept nogil:
    release_reference(managed.context)


cdef void delete_versioned(DLManagedTensorVersioned* managed) noexcept nogil:
    release_reference(managed.context)


cdef void release_unconsumed_capsule(object capsule) noexcept:
    cdef void* pointer
    # A consumer renames the capsule when it takes ownership.
    if PyCapsule_IsValid(capsule, LEGACY_CAPSULE_NAME):
        pointer = PyCapsule_GetPointer(capsule, LEGACY_CAPSULE_NAME)
        Py_DECREF(<object>(<DLManagedTensor*>pointer).context)
    elif PyCapsule_IsValid(capsule, VERSIONED_CAPSULE_NAME):
        pointer = PyCapsule_GetPointer(capsule, VERSIONED_CAPSULE_NAME)
        Py_DECREF(<object>(<DLManagedTensorVersioned*>pointer).context)


cdef bint is_row_major(const DLTensor* tensor) noexcept:
    cdef int64_t stride = 1
    cdef int axis
    if tensor.strides == NULL:
        return True
    for axis in reversed(range(tensor.rank)):
        if tensor.shape[axis] != 1 and tensor.strides[axis] != stride:
            return False
        stride *= tensor.shape[axis]
    return True


def import_array(capsule):
    """Return a read-only array that views `capsule`'s memory and retains it, unconsumed."""
    cdef DLManagedTensorVersioned* versioned
    cdef DLTensor* tensor
    cdef bint padded = False
    cdef int axis
    if PyCapsule_IsValid(capsule, VERSIONED_CAPSULE_NAME):
        versioned = <DLManagedTensorVersioned*>PyCapsule_GetPointer(capsule, VERSIONED_CAPSULE_NAME)
        if versioned.major != 1:
            raise InvalidArgumentError(f"expected DLPack major version 1, got {versioned.major}")
        tensor, padded = &versioned.tensor, versioned.flags & PADDED
    else:
        tensor = &(<DLManagedTensor*>PyCapsule_GetPointer(capsule, LEGACY_CAPSULE_NAME)).tensor
    if tensor.device_type != CPU and tensor.device_type != PINNED:
        raise InvalidArgumentError(
            f"the tensor is not on the CPU (DLPack device_type={tensor.device_type}); "
            "copy it to the CPU first"
        )
    dtype = DTYPE_BY_DLPACK_TYPE.get((tensor.code, tensor.bits)) if tensor.lanes == 1 else None
    if dtype is None:
        raise InvalidArgumentError(
            "TensorFlow has no dtype for the DLPack type with "
            f"code={tensor.code}, bits={tensor.bits}, lanes={tensor.lanes}"
        )
    shape = tuple([tensor.shape[axis] for axis in range(tensor.rank)])
    if not tensor.data and 0 not in shape:
        raise InvalidArgumentError(f"the DLPack tensor has shape {list(shape)}, but data is NULL")
    cdef const char* data = <const char*>tensor.data + tensor.byte_offset if tensor.data else NULL
    array = make_array(capsule, data, dtype.numpy_dtype, shape)
    if array.size and not is_row_major(tensor):
        strides = [tensor.strides[axis] * array.itemsize for axis in range(tensor.rank)]
        array = as_strided(array.view(f"V{array.itemsize}"), shape, strides).view(array.dtype)
    if tensor.bits != 4 or padded or not array.size:
        return array
    if not array.flags.c_contiguous:
        raise InvalidArgumentError(
            f"a packed 4-bit DLPack tensor must be C-contiguous, got strides {array.strides}"
        )
    pairs = make_array(capsule, data, np.dtype(np.uint8), ((array.size + 1) // 2,))
    return unpack_nibbles(pairs, shape).view(array.dtype)
