cimport cython
from libc.stdint cimport uint64_t

from .buffers cimport Growing
from .reader cimport Reader
from .writer cimport Writer


@cython.final
cdef class HandleShapes:
    cdef bytes wire
    cdef tuple pairs


cdef class ResourceHandle:
    cdef str _device, _container, _name, _maybe_type_name
    cdef uint64_t _hash_code
    cdef HandleShapes shapes

    cdef ResourceHandle copied(self)


cdef enum:
    RECENT = 64  # how many strings a reader remembers


@cython.final
cdef class HandleReader:
    cdef list recent
    cdef HandleShapes shapes
    cdef Growing scratch

    cdef ResourceHandle read(self, Reader* r, type cls=*)
    cdef str shared_text(self, const Reader* r, str field)


cdef Py_ssize_t handle_size(ResourceHandle handle) except -1
cdef int put_handle(Writer* w, ResourceHandle handle) except -1
