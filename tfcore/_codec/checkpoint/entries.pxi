"""The values in a bundle's index: a header under the empty key, and an entry for each tensor.

    header   num_shards 1; endianness 2 (1 is big); version 3
    version  producer 1; min_consumer 2; bad_consumers 3, repeated
    entry    dtype 1; shape 2; shard_id 3; offset 4; size 5; crc32c 6, fixed; slices 7, repeated
    slice    extent 1, repeated, each {start 1, length 2}; no length means the full axis

An entry with slices has no data; each slice has a separate entry. A key is arbitrary bytes, which
are decoded as UTF-8 with surrogate escapes.
"""

cimport cython
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int32_t, uint64_t

from tfcore._codec.tensor cimport RESOURCE, get_element_type
from tfcore._codec.wire cimport (
    DELIMITED, FIXED32, VARINT, Reader, Shape, Writer, check_filled, check_full_shape,
    check_signals, clear_shape, find_field, get_dims, get_number_size, get_remaining,
    get_shape_size, get_varint_size, make_reader, put_fixed32, put_number, put_shape, put_tag,
    put_varint, read_delimited, read_fixed32, read_message, read_shape, read_tag, read_varint,
    set_dims, skip_field,
)

from tfcore.errors import DecodeError, InvalidArgumentError

cdef enum:
    BUNDLE_VERSION = 1

cdef bytes BUNDLE_HEADER = bytes.fromhex("0801 1a020801")  # 1 shard, little-endian, producer 1


@cython.no_gc
cdef class Entry:
    """One tensor's metadata. A malformed entry has an `error_message` and affects no other."""

    @property
    def dtype(self):
        return None if self.element is None else self.element.dtype

    @property
    def itemsize(self):
        """The size of an element in bytes, or 0 for strings and variants."""
        return 0 if self.element is None else self.element.itemsize


@cython.final
cdef class IndexReader:
    """Parses a bundle's header and entries from the data blocks of its index."""

    cdef BlockReader block_reader
    cdef readonly int64_t shard_count  # 0 until the header is read.
    cdef readonly bint is_big_endian
    cdef readonly dict entries
    cdef readonly list partitioned_entries  # The entries that have slices.

    def __cinit__(self):
        self.block_reader, self.entries, self.partitioned_entries = BlockReader(), {}, []

    def read(self, block):
        """Parse the next data block."""
        cdef BlockReader block_reader = self.block_reader
        cdef Reader value
        cdef Entry entry
        block_reader.open(block)
        while block_reader.advance():
            value = make_reader(block_reader.value.pos, get_remaining(&block_reader.value))
            if not block_reader.key.size:
                try:
                    read_header(self, &value)
                except DecodeError as error:
                    raise error.add_context("invalid BundleHeaderProto") from None
                continue
            entry = Entry.__new__(Entry)
            entry.name = PyUnicode_DecodeUTF8(
                <const char*>block_reader.key.data, block_reader.key.size, "surrogateescape"
            )
            try:
                read_entry(entry, &value, self.shard_count)
            except DecodeError as error:
                entry.error_message = f"invalid BundleEntryProto: {error.reason}"
            self.entries[entry.name] = entry
            if entry.slices is not None:
                self.partitioned_entries.append(entry)


cdef int read_header(IndexReader index, Reader* r) except -1:
    cdef uint64_t shard_count = 0, endianness = 0
    cdef Reader version
    cdef uint32_t tag
    while tag := read_tag(r):
        if tag == 1 << 3 | VARINT:
            read_varint(r, &shard_count)
        elif tag == 2 << 3 | VARINT:
            read_varint(r, &endianness)
        elif tag == 3 << 3 | DELIMITED:
            read_message(r, &version)
            check_version(&version)
        else:
            skip_field(r, tag)
    if <int32_t>shard_count < 1:
        raise DecodeError(f"num_shards must be at least 1, got {<int32_t>shard_count}")
    if endianness > 1:
        raise DecodeError(f"endianness must be 0 (little) or 1 (big), got {endianness}")
    index.shard_count, index.is_big_endian = <int32_t>shard_count, endianness
    return 0


cdef int check_version(Reader* r) except -1:
    cdef uint64_t min_consumer = 0, number
    cdef bint is_bad_consumer = False
    cdef Reader packed
    cdef uint32_t tag
    while tag := read_tag(r):
        if tag == 2 << 3 | VARINT:
            read_varint(r, &min_consumer)
        elif tag == 3 << 3 | VARINT:
            read_varint(r, &number)
            is_bad_consumer |= number == BUNDLE_VERSION
        elif tag == 3 << 3 | DELIMITED:
            read_delimited(r, &packed)
            while get_remaining(&packed):
                read_varint(&packed, &number)
                is_bad_consumer |= number == BUNDLE_VERSION
        else:
            skip_field(r, tag)
    if <int32_t>min_consumer > BUNDLE_VERSION:
        raise DecodeError(
            f"min_consumer must be at most {BUNDLE_VERSION}, got {<int32_t>min_consumer}"
        )
    if is_bad_consumer:
        raise DecodeError(f"bad_consumers includes this reader's version, {BUNDLE_VERSION}")
    return 0


cdef int read_entry(Entry entry, Reader* r, int64_t shard_count) except -1:
    cdef uint64_t dtype = 0
    cdef Shape shape
    cdef Reader slice_message
    cdef uint32_t tag
    clear_shape(&shape)
    while tag := read_tag(r):
        if tag == 1 << 3 | VARINT:
            read_varint(r, &dtype)
        elif tag == 2 << 3 | DELIMITED:
            read_shape(r, &shape)
        elif tag == 3 << 3 | VARINT:
            read_varint(r, <uint64_t*>&entry.shard_index)
        elif tag == 4 << 3 | VARINT:
            read_varint(r, <uint64_t*>&entry.offset)
        elif tag == 5 << 3 | VARINT:
            read_varint(r, <uint64_t*>&entry.size)
        elif tag == 6 << 3 | FIXED32:
            read_fixed32(r, &entry.crc)
        elif tag == 7 << 3 | DELIMITED:
            read_message(r, &slice_message)
            if entry.slices is None:
                entry.slices = []
            entry.slices.append(read_slice_extents(&slice_message))
        else:
            skip_field(r, tag)
    entry.element = get_element_type(<int32_t>dtype)
    if entry.element is None or entry.element.kind == RESOURCE:
        raise DecodeError(f"dtype {<int32_t>dtype} is not valid in a checkpoint")
    if shape.unknown_rank:
        raise DecodeError("expected a fully defined shape, got unknown rank")
    entry.element_count = check_full_shape(&shape, 0)
    entry.shape = get_dims(&shape)
    if entry.slices is None:
        validate_entry_size(entry, shard_count)
    return 0


cdef tuple read_slice_extents(Reader* r):
    cdef uint64_t start, length
    cdef Reader extent
    cdef uint32_t tag
    extents = []
    while find_field(r, 1 << 3 | DELIMITED):
        read_message(r, &extent)
        start, length = 0, <uint64_t>-1
        while tag := read_tag(&extent):
            if tag == 1 << 3 | VARINT:
                read_varint(&extent, &start)
            elif tag == 2 << 3 | VARINT:
                read_varint(&extent, &length)
            else:
                skip_field(&extent, tag)
        extents.append((<int64_t>start, <int64_t>length))
    return tuple(extents)


cdef int validate_entry_size(Entry entry, int64_t shard_count) except -1:
    """Check `size` against the shape, so that the file size also limits the element count."""
    cdef Py_ssize_t itemsize = entry.element.itemsize
    if not 0 <= entry.shard_index < shard_count:
        raise DecodeError(f"shard_id must be in [0, {shard_count}), got {entry.shard_index}")
    if entry.offset < 0 or entry.size < 0:
        raise DecodeError(
            f"offset and size must be non-negative, got offset={entry.offset}, size={entry.size}"
        )
    if itemsize:
        if entry.size % itemsize == 0 and entry.size // itemsize == entry.element_count:
            return 0
        expected_size = f"{<object>entry.element_count * itemsize}"
    elif entry.size >= entry.element_count:
        return 0
    else:
        expected_size = f"at least {entry.element_count}"
    raise DecodeError(
        f"expected {expected_size} bytes for {entry.dtype.proto_name} of shape "
        f"{list(entry.shape)}, got size={entry.size}"
    )


cdef class IndexWriter:
    """Builds the index of a single-shard bundle. Entries may be added in any order."""

    def __cinit__(self):
        self.message_offsets, self.messages = {}, GrowableBuffer()

    cdef int add(
        self, bytes key, TensorCore tensor, int64_t offset, int64_t size, uint32_t crc
    ) except -1:
        cdef Shape shape
        cdef Py_ssize_t previous_count = len(self.message_offsets)
        self.message_offsets[key] = self.messages.size
        if len(self.message_offsets) == previous_count:
            raise InvalidArgumentError("duplicate tensor name")
        set_dims(&shape, tensor.shape)
        cdef Py_ssize_t length = (
            get_number_size(tensor.element.number) + get_shape_size(&shape)
            + get_number_size(offset) + get_number_size(size) + (5 if crc else 0)
        )
        cdef Writer w = self.messages.extend(get_varint_size(length) + length)
        put_varint(&w, length)
        put_number(&w, 1, tensor.element.number)
        put_shape(&w, &shape)
        put_number(&w, 4, offset)
        put_number(&w, 5, size)
        if crc:
            put_tag(&w, 6, FIXED32)
            put_fixed32(&w, crc)
        return check_filled(&w)

    cdef bytes to_bytes(self):
        """Serialize the index file."""
        cdef SSTableWriter table = SSTableWriter()
        cdef Py_ssize_t message_offset
        cdef Reader r, entry
        table.add_raw(b"", <const char*>BUNDLE_HEADER, len(BUNDLE_HEADER))
        for key in sorted(self.message_offsets):
            message_offset = self.message_offsets[key]
            r = make_reader(
                self.messages.data + message_offset, self.messages.size - message_offset
            )
            read_delimited(&r, &entry)
            table.add_raw(key, entry.pos, get_remaining(&entry))
            check_signals()
        return table.finish()
