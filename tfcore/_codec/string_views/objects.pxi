"""Strings that are Python objects in a list, a tuple or a one-dimensional object array."""

cimport numpy as cnp
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_GET_SIZE
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_GET_SIZE
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from cpython.object cimport PyObject
from cpython.ref cimport Py_XDECREF, Py_XINCREF
from cpython.sequence cimport PySequence_Fast_GET_SIZE, PySequence_Fast_ITEMS
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_GetLength

from tfcore._codec.wire cimport (
    RELEASE_GIL_MIN_BYTES, Span, as_span, get_remaining_capacity, likely, poll_signals,
    raise_input_changed,
)

import numpy as np

from tfcore.errors import make_element_error
from tfcore.protos._interop import is_message

cnp.import_array()

cdef extern from "Python.h":
    bint PyUnicode_IS_COMPACT_ASCII(object text)
    int PyUnicode_KIND(object text)


cdef class ObjectStrings(Strings):
    """Holds no reference to any item, so it rereads the container for each batch."""

    cdef ObjectSlots get_slots(self, Py_ssize_t start) except *:
        """Return the item pointers from index `start`; they are valid until Python code runs."""
        cdef ObjectSlots slots = ObjectSlots(NULL, 1, self.length - start)
        if cnp.PyArray_Check(self.container):  # a private view, whose size cannot change
            slots.first = <PyObject**>cnp.PyArray_DATA(self.container)
            slots.step = cnp.PyArray_STRIDE(self.container, 0) // <Py_ssize_t>sizeof(PyObject*)
        elif PySequence_Fast_GET_SIZE(self.container) == self.start_index + self.length:
            slots.first = PySequence_Fast_ITEMS(self.container)
        else:
            raise_input_changed()
        if slots.count:
            slots.first += (self.start_index + start) * slots.step
        return slots

    cdef ObjectStrings skip_first(self, Py_ssize_t count):
        """Return all but the first `count` strings."""
        cdef ObjectStrings rest = wrap_object_strings(self.container)
        rest.start_index, rest.first = self.start_index + count, self.first + count
        rest.length = self.length - count
        return rest

    cdef Py_ssize_t fetch(self, StringBatch* batch) except -1 nogil:
        with gil:
            return fetch_objects(self, batch)

    cdef int measure(self, EncodedSize* extent) except -1 nogil:
        with gil:
            return measure_objects(self, extent)

    cdef int write(self, Writer* lengths, Writer* payload, int field) except -1 nogil:
        if field != AS_LIST:
            return Strings.write(self, lengths, payload, field)
        with gil:
            return (
                raise_input_changed()
                if self.write_until_full(lengths, payload) < self.length
                else 0
            )

    cdef Py_ssize_t write_until_full(self, Writer* lengths, Writer* payload) except -1:
        """Write strings AS_LIST until the next batch does not fit; return the count written."""
        cdef Py_ssize_t processed_count = 0, work = 0, count
        cdef StringBlock block = make_default_block()
        cdef EncodedSize extent
        cdef StringBatch batch
        while processed_count < self.length:
            put_block(&block, self.get_slots(processed_count), lengths, payload)
            processed_count += block.count
            extent, count = EncodedSize(0, 0), 0
            if block.count < MAX_BLOCK_LENGTH and processed_count < self.length:
                count = fetch_after_block(self, &batch, processed_count, block.count, &extent)
                if (
                    extent.lengths > get_remaining_capacity(lengths)
                    or extent.payload > get_remaining_capacity(payload)
                ):
                    break
                self.put(&batch, count, lengths, payload, AS_LIST)
                processed_count += count
            poll_signals(
                &work, estimate_work(block.count + count, block.extent.payload + extent.payload)
            )
        return processed_count

    cdef int put(
        self, StringBatch* batch, Py_ssize_t count, Writer* lengths, Writer* payload, int field
    ) except -1 nogil:
        cdef Py_ssize_t mean_size = get_remaining_capacity(payload) // (self.length - batch.start)
        if mean_size * count < RELEASE_GIL_MIN_BYTES:
            return Strings.put(self, batch, count, lengths, payload, field)
        with gil:
            return put_large_batch(self, batch, count, lengths, payload, field)

    cdef int view_value(self, StringView* item, object value, Py_ssize_t index) except -1:
        """Set `item` to a view of a value of any accepted type. This may run Python code."""
        if try_view_builtin(self, item, value, index):
            return 0
        if is_message(value):
            value = value.SerializeToString()
        elif is_null(value):
            self.raise_invalid_string(index, f"is null ({value!r})".encode())
        item_span = try_as_span(value)
        if item_span is None:
            detail = f"must be bytes-like or str, got {type(value).__name__}"
            raise make_element_error(TypeError, self.first + index, detail, "string")
        self.item_span = item_span
        set_bytes(item, self.item_span.data, self.item_span.size)
        return 0


cdef ObjectStrings wrap_object_strings(object container):
    cdef ObjectStrings strings = ObjectStrings.__new__(ObjectStrings)
    strings.container, strings.length, strings.needs_gil = container, len(container), True
    return strings


cdef Span try_as_span(object value):
    """Return the bytes of `value`, or None if it is not a single string, such as a number."""
    if isinstance(value, cnp.generic) and not isinstance(value, cnp.flexible):
        return None
    if cnp.PyArray_Check(value) and (value.ndim == 0 or value.dtype.kind in "OSU"):
        return None
    try:
        return as_span(value)
    except TypeError:
        return None


cpdef bint is_null(object value) except -1:
    """Return whether `value` is None, a null Arrow scalar, or a scalar unequal to itself.

    This includes NaN, so callers that accept floats must not pass them.
    """
    if value is None or getattr(value, "is_valid", None) is False:
        return True
    if hasattr(value, "__len__") and getattr(value, "ndim", 1):
        return False
    try:
        differs = value != value
    except ArithmeticError:  # a signalling NaN
        return True
    if isinstance(differs, (bool, np.bool)):
        return differs
    return differs is value  # pandas.NA returns itself from comparisons


cdef bint try_view_builtin(
    Strings strings, StringView* item, object value, Py_ssize_t index
) except -1:
    """Set `item` to a view of `value` if that needs no Python code; return whether it did."""
    cdef Py_buffer view
    cdef Py_ssize_t count
    if isinstance(value, bytes):
        set_bytes(item, PyBytes_AS_STRING(value), PyBytes_GET_SIZE(value))
    elif isinstance(value, str):
        count = PyUnicode_GetLength(value)
        if PyUnicode_IS_COMPACT_ASCII(value):
            set_bytes(item, PyUnicode_DATA(value), count)
        else:
            strings.set_text_view(item, index, PyUnicode_DATA(value), count, PyUnicode_KIND(value))
    elif type(value) is bytearray:
        set_bytes(item, PyByteArray_AS_STRING(value), PyByteArray_GET_SIZE(value))
    elif type(value) is memoryview and is_contiguous_bytes(PyMemoryView_GET_BUFFER(value)):
        PyObject_GetBuffer(value, &view, PyBUF_SIMPLE)  # raises for a released memoryview
        set_bytes(item, view.buf, view.len)
        PyBuffer_Release(&view)
    else:
        return False
    return True


cdef inline bint is_contiguous_bytes(const Py_buffer* view) noexcept:
    return view.ndim == 1 and view.itemsize == 1 and view.strides[0] == 1 and not view.suboffsets


cdef int measure_objects(ObjectStrings strings, EncodedSize* extent) except -1:
    cdef Py_ssize_t processed_count = 0, work = 0, start, previous_size
    cdef StringBatch batch
    cdef StringBlock block
    while processed_count < strings.length:
        start, previous_size = processed_count, extent.payload
        block = measure_block(strings.get_slots(processed_count))
        extent[0] = EncodedSize(
            extent.lengths + block.extent.lengths, previous_size + block.extent.payload
        )
        processed_count += block.count
        if block.count < MAX_BLOCK_LENGTH and processed_count < strings.length:
            processed_count += fetch_after_block(
                strings, &batch, processed_count, block.count, extent
            )
        poll_signals(&work, estimate_work(processed_count - start, extent.payload - previous_size))
    return 0


cdef Py_ssize_t fetch_after_block(
    ObjectStrings strings, StringBatch* batch, Py_ssize_t start, Py_ssize_t block_count,
    EncodedSize* extent,
) except -1:
    """Fetch the item that ended a block, or a full batch if the block was short.

    This adds the sizes of the fetched items to `extent`, and returns their count.
    """
    init_batch(batch, start, start + 1 if block_count >= 8 else strings.length)
    cdef Py_ssize_t count = fetch_objects(strings, batch)
    add_sizes(strings, extent, batch, count)
    return count


cdef Py_ssize_t fetch_objects(ObjectStrings strings, StringBatch* batch) except -1:
    cdef ObjectSlots slots = strings.get_slots(batch.start)
    cdef Py_ssize_t count = get_batch_size(batch), i
    cdef PyObject* value
    for i in range(count):
        value = slots.first[i * slots.step]
        if i + PREFETCH_DISTANCE < slots.count:
            prefetch_object(slots.first[(i + PREFETCH_DISTANCE) * slots.step])
        if likely(try_view_exact_string(&batch.items[i], value)):
            continue
        if not value:  # an uninitialized slot of an object array
            value = <PyObject*>None
        if not try_view_builtin(strings, &batch.items[i], <object>value, batch.start + i):
            # Python code could free the earlier items, so this item is fetched in its own batch.
            if i == 0:
                retained = <object>value
                strings.view_value(&batch.items[0], retained, batch.start)
            return max(i, 1)
    return count


cdef int put_large_batch(
    ObjectStrings strings, StringBatch* batch, Py_ssize_t count,
    Writer* lengths, Writer* payload, int field,
) except -1:
    """Write a batch, releasing the GIL if all its items are immutable."""
    cdef PyObject* retained[STRING_BATCH_SIZE]
    cdef ObjectSlots slots = strings.get_slots(batch.start)
    cdef Py_ssize_t i
    for i in range(count):
        retained[i] = slots.first[i * slots.step]
        if not retained[i] or not isinstance(<object>retained[i], (bytes, str)):
            return Strings.put(strings, batch, count, lengths, payload, field)
    for i in range(count):
        Py_XINCREF(retained[i])
    try:
        with nogil:
            Strings.put(strings, batch, count, lengths, payload, field)
    finally:
        for i in range(count):
            Py_XDECREF(retained[i])
    return 0
