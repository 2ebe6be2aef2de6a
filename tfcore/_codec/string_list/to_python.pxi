"""Creates a bytes or str object for each item of a container whose buffers are stable."""

cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.ref cimport Py_XINCREF
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport uint8_t

from tfcore._codec.string_views cimport StringBatch, StringView, estimate_work, init_batch
from tfcore._codec.wire cimport copy_item, is_ascii, make_array, poll_signals, unlikely

import numpy as np

cnp.import_array()

# These return a new reference as a raw pointer, which is stored in a slot without an incref.
cdef extern from "Python.h":
    PyObject* new_bytes_slot "PyBytes_FromStringAndSize" (const char*, Py_ssize_t) except NULL
    PyObject* new_str_slot "PyUnicode_New" (Py_ssize_t size, Py_UCS4 max_char) except NULL
    PyObject* decode_str_slot "PyUnicode_DecodeUTF8" (const char*, Py_ssize_t, char*) except NULL
    char* get_bytes_data "PyBytes_AS_STRING" (PyObject* string)
    void* get_str_data "PyUnicode_DATA" (PyObject* text)
    list PyList_New(Py_ssize_t size)

cdef object OBJECT = np.dtype(object)


cdef list to_list(Strings strings, bint text):
    """Return bytes or str objects. Text must be contiguous, and may raise UnicodeDecodeError."""
    cdef list result = PyList_New(strings.length)
    fill_slots(strings, PySequence_Fast_ITEMS(result), text)
    return result


cdef object to_object_array(Strings strings, tuple shape):
    array = make_array(None, NULL, OBJECT, shape)  # NumPy initializes the slots to NULL
    fill_slots(strings, <PyObject**>cnp.PyArray_DATA(array), False)
    return array


cdef int fill_slots(Strings strings, PyObject** slots, bint text) except -1:
    cdef StringBatch batch
    cdef StringView item, last = StringView(NULL, -1, 0, 0)
    cdef Py_ssize_t count, size, i, work = 0
    init_batch(&batch, 0, strings.length)
    while batch.start < batch.stop:
        count = strings.fetch(&batch)
        if text:
            fill_text(batch.items, count, slots)
        else:
            for i in range(count):
                item = batch.items[i]
                if unlikely(item.data == last.data and item.size == last.size):
                    slots[i] = slots[i - 1]  # a repeated fill value shares one object
                    Py_XINCREF(slots[i])
                elif item.size == 1:  # CPython caches single bytes
                    slots[i] = new_bytes_slot(<const char*>item.data, 1)
                else:
                    slots[i] = new_bytes_slot(NULL, item.size)
                    copy_item(<uint8_t*>get_bytes_data(slots[i]), item.data, item.size)
                last = item
        slots += count
        batch.start += count
        size = 0
        for i in range(count):
            size += batch.items[i].size
        poll_signals(&work, estimate_work(count, size))
    return 0


cdef int fill_text(const StringView* items, Py_ssize_t count, PyObject** slots) except -1:
    cdef const StringView* last = items + count - 1
    cdef bint is_all_ascii = is_ascii(items.data, last.data + last.size - items.data)
    cdef Py_ssize_t i
    for i in range(count):
        if is_all_ascii:
            slots[i] = new_str_slot(items[i].size, 0x7F)
            copy_item(<uint8_t*>get_str_data(slots[i]), items[i].data, items[i].size)
        else:
            slots[i] = decode_str_slot(<const char*>items[i].data, items[i].size, NULL)
    return 0
