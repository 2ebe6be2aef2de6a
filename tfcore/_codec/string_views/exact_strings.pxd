# The fast path for exact strings: objects whose type is exactly bytes, or exactly str with ASCII
# content.
#
# These loops process a block of such strings directly from the item pointers of a container. They
# stop at the first item of another type or of at least LONG_STRING_BYTES, which objects.pxi
# handles.

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_GET_SIZE
from cpython.object cimport PyObject
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_GET_LENGTH
from libc.stdint cimport uint8_t
from libc.string cimport memcpy

from tfcore._codec.wire cimport (
    Writer, get_remaining_capacity, likely, prefetch, put_bytes, put_varint, unaligned_uint64,
    unlikely,
)


cdef extern from "Python.h":
    bint PyUnicode_IS_COMPACT_ASCII(object text)

cdef enum:
    CHUNK_BYTES = 16  # the header of a Python object is at least this large
    MAX_BLOCK_LENGTH = 256  # the maximum number of strings in a block
    LONG_STRING_BYTES = 4096  # a batch of such strings is copied without the GIL

cdef struct ObjectSlots:  # the item pointers of a list or an array, from a given index
    PyObject** first
    Py_ssize_t step
    Py_ssize_t count

cdef struct StringBlock:
    Py_ssize_t count
    EncodedSize extent
    Py_ssize_t size_bits  # the bitwise OR of all the sizes


cdef inline bint __fastcall try_view_exact_string(StringView* item, PyObject* value) noexcept:
    """Set `item` to a view of `value` if it is an exact string; return whether it is."""
    if unlikely(not value):  # an uninitialized slot of an object array
        return False
    if likely(type(<object>value) is bytes):
        set_bytes(item, PyBytes_AS_STRING(<object>value), PyBytes_GET_SIZE(<object>value))
    elif type(<object>value) is str and PyUnicode_IS_COMPACT_ASCII(<object>value):
        set_bytes(item, PyUnicode_DATA(<object>value), PyUnicode_GET_LENGTH(<object>value))
    else:
        return False
    return True


cdef inline Py_ssize_t __fastcall get_prefetch_stride(ObjectSlots slots) noexcept:
    """Return the distance to a slot that is safe to prefetch from any slot of a block."""
    return (
        slots.step * PREFETCH_DISTANCE if slots.count >= MAX_BLOCK_LENGTH + PREFETCH_DISTANCE else 0
    )


cdef inline StringBlock __fastcall measure_block(ObjectSlots slots) noexcept:
    cdef Py_ssize_t max_count = min(slots.count, <Py_ssize_t>MAX_BLOCK_LENGTH)
    cdef Py_ssize_t prefetch_stride = get_prefetch_stride(slots)
    cdef StringBlock block = StringBlock(0, EncodedSize(0, 0), 0)
    cdef PyObject** slot = slots.first
    cdef StringView item
    while (
        block.count < max_count
        and try_view_exact_string(&item, slot[0])
        and likely(item.size < LONG_STRING_BYTES)
    ):
        prefetch_object(slot[prefetch_stride])
        block.extent.lengths += 1 + (item.size >= 0x80)
        block.extent.payload += item.size
        block.size_bits |= item.size
        block.count += 1
        slot += slots.step
    return block


cdef inline int __fastcall put_block(
    StringBlock* block, ObjectSlots slots, Writer* lengths, Writer* payload
) except -1:
    """Write a block, or as much of it as fits.

    On entry `block` holds the statistics of a similar block, which select the copy size. On return
    it holds those of the written block.
    """
    if is_within_size(block, CHUNK_BYTES):
        return put_strings(block, slots, lengths, payload, CHUNK_BYTES)
    if is_within_size(block, 2 * CHUNK_BYTES):
        return put_strings(block, slots, lengths, payload, 2 * CHUNK_BYTES)
    if is_within_size(block, 4 * CHUNK_BYTES):
        return put_strings(block, slots, lengths, payload, 4 * CHUNK_BYTES)
    return put_strings(block, slots, lengths, payload, 8 * CHUNK_BYTES)


cdef inline StringBlock __fastcall make_default_block() noexcept:
    """Return the statistics to pass to `put_block` for the first block."""
    return StringBlock(1, EncodedSize(1, CHUNK_BYTES), CHUNK_BYTES)


cdef inline bint __fastcall is_within_size(const StringBlock* block, Py_ssize_t max_size) noexcept:
    """Return whether all or most strings in `block` are shorter than `max_size`."""
    return block.size_bits < max_size or 3 * block.extent.payload <= max_size * block.count


cdef inline int __fastcall put_strings(
    StringBlock* block, ObjectSlots slots, Writer* lengths, Writer* payload, Py_ssize_t max_size
) except -1:
    cdef Py_ssize_t max_count = min(slots.count, <Py_ssize_t>MAX_BLOCK_LENGTH)
    cdef Py_ssize_t prefetch_stride = get_prefetch_stride(slots)
    cdef Py_ssize_t count = 0, size_bits = 0, line
    # Copies, which stay in registers.
    cdef Writer length_writer = lengths[0], payload_writer = payload[0]
    cdef PyObject** slot = slots.first
    cdef StringView item
    while count < max_count and try_view_exact_string(&item, slot[0]):
        for line in range(1 if max_size == CHUNK_BYTES else 2 if max_size < 128 else 4):
            prefetch(<const char*>slot[prefetch_stride] + 8 + 64 * line)
        if likely(
            item.size < max_size
            and get_remaining_capacity(&payload_writer) >= max_size
            and get_remaining_capacity(&length_writer) > 0
        ):
            copy_chunks(payload_writer.pos, item.data, item.size, max_size)
            length_writer.pos[0] = <uint8_t>item.size
            length_writer.pos += 1
            payload_writer.pos += item.size
        elif (
            item.size < LONG_STRING_BYTES
            and item.size <= get_remaining_capacity(&payload_writer)
            and get_remaining_capacity(&length_writer) > (item.size >= 0x80)
        ):
            put_varint(&length_writer, item.size)
            put_bytes(&payload_writer, item.data, item.size)
        else:
            break
        size_bits |= item.size
        count += 1
        slot += slots.step
    block[0] = StringBlock(
        count, EncodedSize(length_writer.pos - lengths.pos, payload_writer.pos - payload.pos),
        size_bits,
    )
    lengths[0], payload[0] = length_writer, payload_writer
    return 0


cdef inline void __fastcall copy_chunks(
    uint8_t* out, const uint8_t* data, Py_ssize_t size, Py_ssize_t max_size
) noexcept:
    """Copy an exact string shorter than `max_size` without branching on its size.

    No load extends past the end of the string, so a load wider than the string starts inside the
    object header. Later stores overwrite those header bytes, and the last store shifts them out. Up
    to CHUNK_BYTES are written even for a shorter string.
    """
    cdef Py_ssize_t underhang = clamp_to_nonpositive(size - CHUNK_BYTES), start, i
    for i in range(1, max_size // CHUNK_BYTES):
        start = min(i * CHUNK_BYTES, size - CHUNK_BYTES)
        memcpy(out + (start - underhang), data + start, CHUNK_BYTES)
    start = underhang + 8 if max_size > CHUNK_BYTES else size - 8
    underhang = clamp_to_nonpositive(size - 8)
    memcpy(out + (start - underhang), data + start, 8)
    cdef unaligned_uint64 first_word = (<const unaligned_uint64*>(data + underhang))[0]
    (<unaligned_uint64*>out)[0] = first_word >> (-8 * underhang & 63)


cdef inline Py_ssize_t __fastcall clamp_to_nonpositive(Py_ssize_t number) noexcept:
    """Return min(number, 0), in a form that compilers do not turn into a branch."""
    return number & number >> 63
