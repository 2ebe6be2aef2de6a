"""The values of a repeated bytes field, viewed in their serialized message."""

cimport cython

from tfcore._codec.wire cimport (
    find_field, get_remaining, raise_input_changed, read_delimited, unlikely,
)


@cython.no_gc
cdef class FieldStrings(Strings):
    """Supports only sequential fetches, starting at index 0."""

    cdef Py_ssize_t fetch(self, StringBatch* batch) except -1 nogil:
        cdef Reader r = self.fields if batch.start == 0 else batch.cursor
        cdef Reader value
        cdef Py_ssize_t count = get_batch_size(batch), i
        cdef Py_ssize_t stored_count = max(0, min(count, self.value_count - batch.start))
        cdef uint32_t tag = self.tag
        for i in range(stored_count):
            if unlikely(not find_field(&r, tag)):
                raise_input_changed()
            read_delimited(&r, &value)
            set_bytes(&batch.items[i], value.pos, get_remaining(&value))
        for i in range(stored_count, count):
            batch.items[i] = self.last
        batch.cursor = r
        return count
