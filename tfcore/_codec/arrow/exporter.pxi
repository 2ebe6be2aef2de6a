"""Exports arrays and streams through Arrow's PyCapsule interface, without copying.

A consumer may move a child out of its parent and release the two independently, on any thread. Each
struct therefore owns a reference to its buffers.
"""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_New
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.errno cimport EINVAL, EIO, ENOMEM
from libc.stdlib cimport calloc, free

from tfcore._codec.wire cimport Span, allocate_span, release_reference

cnp.import_array()

cdef extern from "Python.h":
    int Py_AddPendingCall(int (*function)(void*) except -1, void* argument)
    bint Py_IsInitialized() nogil


cdef class ArrayNode:
    """An Arrow array and its type, which can be exported any number of times.

    `buffers` are those that Arrow specifies for `format`, starting with the validity bitmap: each a
    contiguous array, a Span or None. The caller must ensure that their sizes are correct.
    """

    def __cinit__(
        self, str format not None, Py_ssize_t length, tuple buffers not None,
        tuple children not None=(), Py_ssize_t null_count=0,
    ):
        self.format, self.length, self.null_count = format, length, null_count
        self.buffers, self.children = buffers, children
        self.name, self.nullable = b"", True


def export_schema(ArrayNode node not None):
    """Return the capsule of a node's type."""
    capsule = make_capsule(sizeof(ArrowSchema), "arrow_schema", destroy_schema_capsule)
    fill_schema(<ArrowSchema*>PyCapsule_GetPointer(capsule, "arrow_schema"), node)
    return capsule


cpdef tuple export_array(ArrayNode node):
    """Return the capsules of a node's type and of its data."""
    capsule = make_capsule(sizeof(ArrowArray), "arrow_array", destroy_array_capsule)
    fill_array(<ArrowArray*>PyCapsule_GetPointer(capsule, "arrow_array"), node)
    return export_schema(node), capsule


def export_stream(ArrayNode schema_node not None, nodes, close):
    """Return the capsule of a stream of `nodes`, which all have the type of `schema_node`.

    `close` is called once: when `nodes` is exhausted or raises, or when the stream is released.
    """
    cdef StreamState state = StreamState.__new__(StreamState)
    state.schema_node, state.close, state.nodes = schema_node, close, iter(nodes)
    capsule = make_capsule(sizeof(ArrowArrayStream), "arrow_array_stream", destroy_stream_capsule)
    Py_INCREF(state)
    (<ArrowArrayStream*>PyCapsule_GetPointer(capsule, "arrow_array_stream"))[0] = ArrowArrayStream(
        get_stream_schema, get_next_stream_array, get_stream_error, release_stream, <void*>state
    )
    return capsule


@cython.final
@cython.internal
@cython.no_gc
cdef class SchemaOwner:
    """Owns the memory of an exported schema, and releases the children that were not moved."""

    cdef bytes format, name
    cdef Span memory
    cdef ArrowSchema* children
    cdef Py_ssize_t count

    def __dealloc__(self):
        cdef Py_ssize_t i
        for i in range(self.count):
            if self.children[i].release:
                self.children[i].release(&self.children[i])


@cython.final
@cython.internal
@cython.no_gc
cdef class ArrayOwner:
    """Owns the memory of an exported array, and releases the children that were not moved."""

    cdef tuple buffers
    cdef Span memory
    cdef ArrowArray* children
    cdef Py_ssize_t count

    def __dealloc__(self):
        cdef Py_ssize_t i
        for i in range(self.count):
            if self.children[i].release:
                self.children[i].release(&self.children[i])


cdef int fill_schema(ArrowSchema* schema, ArrayNode node) except -1:
    cdef SchemaOwner owner = SchemaOwner.__new__(SchemaOwner)
    cdef Py_ssize_t count = len(node.children), i
    owner.format, owner.name = node.format.encode(), node.name
    owner.memory = allocate_span(count * (sizeof(ArrowSchema) + sizeof(void*)), True)
    owner.children, owner.count = <ArrowSchema*>owner.memory.data, count
    cdef ArrowSchema** pointers = <ArrowSchema**>(owner.children + count)
    for i in range(count):
        pointers[i] = &owner.children[i]
        fill_schema(pointers[i], node.children[i])
    schema[0] = ArrowSchema(
        format=owner.format, name=owner.name, metadata=NULL, flags=NULLABLE * node.nullable,
        n_children=count, children=pointers, dictionary=NULL,
        release=release_schema, private_data=<void*>owner,
    )
    Py_INCREF(owner)
    return 0


cdef int fill_array(ArrowArray* array, ArrayNode node) except -1:
    cdef ArrayOwner owner = ArrayOwner.__new__(ArrayOwner)
    cdef Py_ssize_t count = len(node.children), buffer_count = len(node.buffers), i
    owner.buffers = node.buffers
    owner.memory = allocate_span(
        count * sizeof(ArrowArray) + (count + buffer_count) * sizeof(void*), True
    )
    owner.children, owner.count = <ArrowArray*>owner.memory.data, count
    cdef ArrowArray** pointers = <ArrowArray**>(owner.children + count)
    cdef const void** buffers = <const void**>(pointers + count)
    for i, buffer in enumerate(node.buffers):
        if cnp.PyArray_Check(buffer):
            buffers[i] = cnp.PyArray_DATA(buffer)
        elif buffer is not None:
            buffers[i] = (<Span?>buffer).data
    for i in range(count):
        pointers[i] = &owner.children[i]
        fill_array(pointers[i], node.children[i])
    array[0] = ArrowArray(
        length=node.length, null_count=node.null_count, offset=0,
        n_buffers=buffer_count, n_children=count, buffers=buffers, children=pointers,
        dictionary=NULL, release=release_array, private_data=<void*>owner,
    )
    Py_INCREF(owner)
    return 0


@cython.final
@cython.internal
@cython.no_gc
cdef class StreamState:
    """The state of an exported stream. After an error, every call returns that error."""

    cdef ArrayNode schema_node
    cdef object nodes, close
    cdef int error_code  # an errno, or 0
    cdef bytes error_message

    def __dealloc__(self):
        self.close_source()

    cdef int close_source(self) except -1:
        close, self.close = self.close, None
        if close is not None:
            close()
        return 0

    cdef int fill_next_array(self, ArrowArray* array) except -1:
        array.release = NULL  # marks the end of the stream
        try:
            PyErr_CheckSignals()
            node = next(self.nodes, None)
            if node is not None:
                fill_array(array, node)
        finally:
            if not array.release:
                self.close_source()
        return 0

    cdef void record_error(self, object error) noexcept:
        self.error_code = (
            ENOMEM if isinstance(error, MemoryError)
            else EINVAL if isinstance(error, ValueError) else EIO
        )
        error_message = f"{type(error).__name__}: {error}".removesuffix(": ")
        self.error_message = error_message.replace("\0", "\\0").encode(errors="backslashreplace")
        if not isinstance(error, Exception):
            # The consumer reports KeyboardInterrupt as an ordinary error, which the program may
            # catch, so schedule it to be raised again in the main thread.
            Py_INCREF(error)
            if Py_AddPendingCall(reraise_error, <void*>error):
                Py_DECREF(error)


cdef int reraise_error(void* reference) except -1:
    error = <object>reference
    Py_DECREF(error)
    raise error


cdef int get_stream_schema(ArrowArrayStream* stream, ArrowSchema* schema) noexcept nogil:
    return fill_from_stream(stream.private_data, schema, NULL) if Py_IsInitialized() else EIO


cdef int get_next_stream_array(ArrowArrayStream* stream, ArrowArray* array) noexcept nogil:
    return fill_from_stream(stream.private_data, NULL, array) if Py_IsInitialized() else EIO


cdef int fill_from_stream(
    void* private_data, ArrowSchema* schema, ArrowArray* array
) noexcept with gil:
    """Fill `schema` if it is not NULL, and otherwise `array`. Return an errno or 0."""
    cdef StreamState state = <StreamState>private_data
    if state.error_code:
        return state.error_code
    try:
        if schema:
            fill_schema(schema, state.schema_node)
        else:
            state.fill_next_array(array)
    except BaseException as error:
        state.record_error(error)
    return state.error_code


cdef const char* get_stream_error(ArrowArrayStream* stream) noexcept nogil:
    if not Py_IsInitialized():
        return "the Python interpreter has shut down"
    with gil:
        error_message = (<StreamState>stream.private_data).error_message
        if error_message is not None:
            return error_message
    return NULL


cdef object make_capsule(size_t size, const char* name, void (*destructor)(object) noexcept):
    cdef void* memory = calloc(1, size)
    if not memory:
        raise MemoryError
    try:
        return PyCapsule_New(memory, name, destructor)
    except MemoryError:
        free(memory)
        raise


cdef void release_schema(ArrowSchema* schema) noexcept nogil:
    schema.release = NULL
    release_reference(schema.private_data)


cdef void release_array(ArrowArray* array) noexcept nogil:
    array.release = NULL
    release_reference(array.private_data)


cdef void release_stream(ArrowArrayStream* stream) noexcept nogil:
    stream.release = NULL
    release_reference(stream.private_data)


cdef void destroy_schema_capsule(object capsule) noexcept:
    cdef ArrowSchema* schema = <ArrowSchema*>PyCapsule_GetPointer(capsule, "arrow_schema")
    if schema.release:
        schema.release(schema)
    free(schema)


cdef void destroy_array_capsule(object capsule) noexcept:
    cdef ArrowArray* array = <ArrowArray*>PyCapsule_GetPointer(capsule, "arrow_array")
    if array.release:
        array.release(array)
    free(array)


cdef void destroy_stream_capsule(object capsule) noexcept:
    cdef ArrowArrayStream* stream = <ArrowArrayStream*>PyCapsule_GetPointer(
        capsule, "arrow_array_stream"
    )
    if stream.release:
        stream.release(stream)
    free(stream)
