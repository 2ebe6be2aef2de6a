"""The SSTable (sorted string table): the format of a bundle's index and of a V1 checkpoint.

A file consists of data blocks, an empty metaindex block, an index block, and a footer.

    footer   48 bytes: the handles of the metaindex and of the index, zeros, and MAGIC
    handle   two varints: a block's offset, and its size without the trailer
    trailer  after each block: a byte, 0 for uncompressed or 1 for Snappy; the masked CRC of both
    block    entries; the u32 offset of each restart point, which has a full key; their u32 count
    entry    varints for the sizes of the prefix shared with the previous key, the key suffix and
             the value; then the key suffix and the value

Keys are sorted as unsigned bytes. The index has an entry for each data block, whose value is the
block's handle and whose key is at least the block's last key, and below the next block's first.
"""

from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp

from tfcore._codec.wire cimport (
    Writer, as_span, compute_masked_crc, copy_to_bytes, get_offset, get_remaining,
    get_remaining_capacity, get_varint_size, make_span_reader, make_writer, put_bytes, put_fixed32,
    put_varint, raise_decode_error, read_bounded_varint, read_fixed32, read_raw_bytes, read_varint,
)

from tfcore.errors import DecodeError

cdef enum:
    NO_COMPRESSION = 0
    SNAPPY_COMPRESSION = 1
    # Prefix compression lets a small block expand to very large keys. TensorFlow stores every 16th
    # key in full, so its keys decode to at most 16 times the block size.
    MAX_KEY_EXPANSION = 64
    # These must equal TensorFlow's settings for the output to be byte-identical.
    BLOCK_SIZE = 1 << 18
    RESTART_INTERVAL = 16

FOOTER_SIZE = 48
TRAILER_SIZE = 5
MAGIC = bytes.fromhex("57fb808b247547db")


def read_handles(data, int count):
    """Return the (offset, size) of the first `count` block handles in `data`."""
    cdef Span source = as_span(data)
    cdef Reader r = make_span_reader(source)
    cdef uint64_t start, size
    handles = []
    for _ in range(count):
        read_varint(&r, &start)
        read_varint(&r, &size)
        handles.append((start, size))
    return handles


def verify_block(block_with_trailer):
    """Verify a block's checksum, and return whether the block is Snappy-compressed."""
    cdef Span source = as_span(block_with_trailer)
    cdef Reader r = make_span_reader(source), block, compression
    cdef uint32_t expected_crc, actual_crc
    read_raw_bytes(&r, max(source.size - TRAILER_SIZE, 0), &block)
    read_raw_bytes(&r, 1, &compression)
    read_fixed32(&r, &expected_crc)
    actual_crc = compute_masked_crc(block.pos, get_remaining(&block) + 1)
    if actual_crc != expected_crc:
        raise DecodeError(
            f"checksum mismatch: expected {expected_crc:#010x}, got {actual_crc:#010x}"
        )
    if compression.pos[0] > SNAPPY_COMPRESSION:
        raise DecodeError(
            f"the compression type must be 0 (none) or 1 (Snappy), got {compression.pos[0]}"
        )
    return compression.pos[0] == SNAPPY_COMPRESSION


def read_snappy_size(data):
    """Return the uncompressed size that raw Snappy `data` declares."""
    cdef Span source = as_span(data)
    cdef Reader r = make_span_reader(source)
    cdef uint64_t size
    read_bounded_varint(&r, 5, &size)
    return size


cdef class BlockReader:
    """Parses consecutive blocks, and checks that the keys are sorted across all of them.

    Iteration yields the (key, value) pairs of the current block.
    """

    def __cinit__(self):
        self.key = GrowableBuffer()
        self.key.reserve(0)

    cpdef open(self, block):
        """Start reading `block`, which is decompressed and excludes the trailer."""
        cdef Span source = as_span(block)
        cdef Reader r = make_span_reader(source), body
        cdef uint32_t restarts
        read_raw_bytes(&r, max(source.size - 4, 0), &body)
        read_fixed32(&r, &restarts)
        if restarts > get_remaining(&body) // 4:
            raise_decode_error(
                get_offset(&r) - 4, "{} restart points do not fit in {} bytes", restarts,
                get_remaining(&body),
            )
        read_raw_bytes(&body, get_remaining(&body) - 4 * <Py_ssize_t>restarts, &self.entries)
        self.block, self.remaining_key_bytes = source, MAX_KEY_EXPANSION * source.size

    cdef bint advance(self) except -1:
        """Move `key` and `value` to the block's next entry, and return whether there is one."""
        cdef Reader* r = &self.entries
        cdef Py_ssize_t start = get_offset(r)
        cdef uint64_t shared_size, suffix_size, size
        cdef Reader key_suffix
        if not get_remaining(r):
            return False
        read_bounded_varint(r, 5, &shared_size)
        read_bounded_varint(r, 5, &suffix_size)
        read_bounded_varint(r, 5, &size)
        read_raw_bytes(r, suffix_size, &key_suffix)
        read_raw_bytes(r, size, &self.value)
        if shared_size > <uint64_t>self.key.size:
            raise_decode_error(
                start, "the shared key prefix of {} bytes exceeds the previous key's {} bytes",
                shared_size, self.key.size,
            )
        if self.has_previous_key and not is_greater_key(
            &key_suffix, self.key.data + shared_size, self.key.size - shared_size
        ):
            raise_decode_error(start, "the keys are not in strictly ascending order")
        self.remaining_key_bytes -= shared_size + suffix_size
        if self.remaining_key_bytes < 0:
            raise_decode_error(
                start, "the decoded keys exceed the maximum of {} times the block size",
                MAX_KEY_EXPANSION,
            )
        self.has_previous_key, self.key.size = True, shared_size
        append_bytes(self.key, key_suffix.pos, suffix_size)
        return True

    def __iter__(self):
        return self

    def __next__(self):
        if not self.advance():
            raise StopIteration
        return self.key.data[:self.key.size], copy_to_bytes(&self.value)


cdef inline bint is_greater_key(const Reader* key, const uint8_t* other, Py_ssize_t size) noexcept:
    cdef int order = memcmp(key.pos, other, min(get_remaining(key), size))
    return order > 0 if order else get_remaining(key) > size


cdef inline int append_bytes(GrowableBuffer buffer, const void* data, Py_ssize_t size) except -1:
    cdef Writer w = buffer.extend(size)
    return put_bytes(&w, data, size)


cdef inline int append_fixed32(GrowableBuffer buffer, uint32_t value) except -1:
    cdef Writer w = buffer.extend(4)
    return put_fixed32(&w, value)


cdef Py_ssize_t get_common_prefix_size(bytes first, bytes second) noexcept:
    cdef const char* a = first
    cdef const char* b = second
    cdef Py_ssize_t size = 0, max_size = min(len(first), len(second))
    while size < max_size and a[size] == b[size]:
        size += 1
    return size


cdef class BlockWriter:
    """Builds consecutive blocks. Every `restart_interval`th key is stored in full."""

    def __cinit__(self, Py_ssize_t restart_interval):
        self.entries, self.restarts = GrowableBuffer(), GrowableBuffer()
        self.restart_interval = restart_interval

    cdef int add(self, bytes key, const void* value, Py_ssize_t size) except -1:
        cdef Py_ssize_t shared_size = 0
        if self.count % self.restart_interval:
            shared_size = get_common_prefix_size(self.last_key, key)
        else:
            append_fixed32(self.restarts, self.entries.size)
        cdef Py_ssize_t suffix_size = len(key) - shared_size
        cdef Writer w = self.entries.extend(
            get_varint_size(shared_size) + get_varint_size(suffix_size) + get_varint_size(size)
            + suffix_size + size
        )
        put_varint(&w, shared_size)
        put_varint(&w, suffix_size)
        put_varint(&w, size)
        put_bytes(&w, <const char*>key + shared_size, suffix_size)
        put_bytes(&w, value, size)
        self.count, self.last_key = self.count + 1, key
        return 0

    cdef bytes flush_to(self, GrowableBuffer file):
        """Append the block and its trailer to `file`, reset the writer, and return the handle."""
        cdef Py_ssize_t start = file.size
        cdef uint8_t compression = NO_COMPRESSION
        cdef uint8_t[20] handle
        cdef Writer w = make_writer(handle, sizeof(handle))
        if self.count:
            append_bytes(file, self.entries.data, self.entries.size)
        else:
            append_fixed32(self.restarts, 0)
        append_bytes(file, self.restarts.data, self.restarts.size)
        append_fixed32(file, self.restarts.size // 4)
        put_varint(&w, start)
        put_varint(&w, file.size - start)
        append_bytes(file, &compression, 1)
        append_fixed32(file, compute_masked_crc(file.data + start, file.size - start))
        self.entries.size = self.restarts.size = self.count = 0
        return handle[:sizeof(handle) - get_remaining_capacity(&w)]


cdef class SSTableWriter:
    """Builds an SSTable of uncompressed blocks, as TensorFlow does, from sorted keys."""

    def __cinit__(self):
        self.file = GrowableBuffer()
        self.block, self.index = BlockWriter(RESTART_INTERVAL), BlockWriter(1)

    def add(self, bytes key not None, bytes value not None):
        """Add an entry. `key` must be greater than every previous key."""
        self.add_raw(key, <const char*>value, len(value))

    cdef int add_raw(self, bytes key, const void* value, Py_ssize_t size) except -1:
        cdef BlockWriter block = self.block
        if block.count and len(key) + size >= 2 * BLOCK_SIZE:
            self.pending_handle = block.flush_to(self.file)
        if self.pending_handle is not None:
            add_index_entry(self, find_shortest_separator(block.last_key, key))
        block.add(key, value, size)
        if block.entries.size + block.restarts.size + 4 >= BLOCK_SIZE:
            self.pending_handle = block.flush_to(self.file)
        return 0

    def finish(self):
        """Return the serialized SSTable."""
        if self.block.count:
            self.pending_handle = self.block.flush_to(self.file)
        if self.pending_handle is not None:
            add_index_entry(self, find_short_successor(self.block.last_key))
        handles = self.block.flush_to(self.file)  # The empty metaindex block.
        handles += self.index.flush_to(self.file)
        footer = handles.ljust(FOOTER_SIZE - len(MAGIC), b"\0") + MAGIC
        append_bytes(self.file, <const char*>footer, len(footer))
        return self.file.data[:self.file.size]


cdef int add_index_entry(SSTableWriter table, bytes key) except -1:
    table.index.add(key, <const char*>table.pending_handle, len(table.pending_handle))
    table.pending_handle = None
    return 0


cdef bytes find_shortest_separator(bytes last_key, bytes next_key):
    """Return a short key that is at least `last_key` and less than `next_key`."""
    cdef Py_ssize_t size = get_common_prefix_size(last_key, next_key)
    if size < min(len(last_key), len(next_key)) and last_key[size] + 1 < next_key[size]:
        return last_key[:size] + bytes([last_key[size] + 1])
    return last_key


cdef bytes find_short_successor(bytes last_key):
    """Return a short key that is at least `last_key`."""
    cdef Py_ssize_t size = len(last_key) - len(last_key.lstrip(b"\xff"))
    return last_key[:size] + bytes([last_key[size] + 1]) if size < len(last_key) else last_key
