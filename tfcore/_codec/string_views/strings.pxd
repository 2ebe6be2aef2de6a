from libc.stdint cimport uint8_t, uint32_t

from tfcore._codec.wire cimport (
    Reader, Writer, encode_utf8, likely, prefetch, put_bytes, put_varint, raise_input_changed,
    reserve_bytes,
)


cdef enum:
    STRING_BATCH_SIZE = 128
    PREFETCH_DISTANCE = 48  # in objects
    AS_LIST = 0  # a field number that selects the string list layout: lengths, then bytes

cdef struct StringView:
    const uint8_t* data
    Py_ssize_t size  # in bytes, after encoding
    uint32_t width  # 0 for bytes; otherwise the width of the code points in `data`
    uint32_t units  # the number of code points

cdef struct StringBatch:
    Py_ssize_t start  # the index of the first item
    Py_ssize_t stop  # the exclusive upper bound of the indices to fetch
    bint sizes_only
    Reader cursor  # state that the container keeps between fetches
    StringView[STRING_BATCH_SIZE] items

cdef struct EncodedSize:
    Py_ssize_t lengths  # the size of all the lengths, as varints
    Py_ssize_t payload


cdef class Strings:
    cdef Py_ssize_t length
    cdef Py_ssize_t first  # the index that errors report for item 0
    cdef bint needs_gil

    cdef Py_ssize_t fetch(self, StringBatch* batch) except -1 nogil
    cdef int measure(self, EncodedSize* extent) except -1 nogil
    cdef int write(self, Writer* lengths, Writer* payload, int field) except -1 nogil
    cdef int put(
        self, StringBatch* batch, Py_ssize_t count, Writer* lengths, Writer* payload, int field
    ) except -1 nogil
    cdef int raise_invalid_string(self, Py_ssize_t index, const char* reason) except -1 nogil
    cdef int set_text_view(
        self, StringView* item, Py_ssize_t index, const void* units, Py_ssize_t count, int width
    ) except -1 nogil


cdef int add_sizes(
    Strings strings, EncodedSize* extent, const StringBatch* batch, Py_ssize_t count
) except -1 nogil
cdef EncodedSize measure_strings(Strings strings) except *
cdef int write_strings(Strings strings, EncodedSize extent, Writer* w, int field) except -1
cdef bytes encode_strings(Strings strings)


cdef inline void __fastcall init_batch(
    StringBatch* batch, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    batch.start, batch.stop, batch.sizes_only = start, stop, False


cdef inline Py_ssize_t __fastcall get_batch_size(const StringBatch* batch) noexcept nogil:
    return min(batch.stop - batch.start, <Py_ssize_t>STRING_BATCH_SIZE)


cdef inline Py_ssize_t __fastcall estimate_work(Py_ssize_t count, Py_ssize_t size) noexcept nogil:
    """Return the `poll_signals` amount for `count` strings with `size` bytes in total."""
    return 64 * count + size


cdef inline void __fastcall set_bytes(
    StringView* item, const void* data, Py_ssize_t size
) noexcept nogil:
    item[0] = StringView(<const uint8_t*>data, size, 0, 0)


cdef inline int __fastcall put_item(Writer* w, const StringView* item) except -1 nogil:
    if likely(item.width == 0):
        return put_bytes(w, item.data, item.size)
    if not encode_utf8(reserve_bytes(w, item.size), item.size, item.data, item.units, item.width):
        raise_input_changed()
    return 0


cdef inline void __fastcall prefetch_item(const StringView* item) noexcept nogil:
    """Prefetch the first cache lines of a string."""
    cdef Py_ssize_t line
    for line in range(7):
        prefetch(item.data + min(64 * line, item.size))


cdef inline int __fastcall put_list_items(
    Writer* lengths, Writer* payload, const StringView* items, Py_ssize_t count
) except -1 nogil:
    # Copies, which stay in registers.
    cdef Writer length_writer = lengths[0], payload_writer = payload[0]
    cdef Py_ssize_t i
    cdef bint long_items = count > 16 and items[0].size + items[8].size + items[16].size > 3 * 128
    for i in range(count):
        if long_items:
            prefetch_item(items + min(i + 8, count - 1))
        if <size_t>items[i].size <= 16:  # the copy takes the same branch
            reserve_bytes(&length_writer, 1)[0] = <uint8_t>items[i].size
        else:
            put_varint(&length_writer, items[i].size)
        put_item(&payload_writer, &items[i])
    lengths[0], payload[0] = length_writer, payload_writer
    return 0


cdef inline void __fastcall prefetch_object(const void* address) noexcept nogil:
    """Prefetch the fields that follow an object's header."""
    prefetch(<const char*>address + 16)
