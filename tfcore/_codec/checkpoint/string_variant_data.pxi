"""The encoding of string and variant tensors in a bundle's data file.

    strings   each length as a varint; the masked CRC of the lengths; the strings
    variants  for each: its length as a varint; a VariantTensorDataProto; the masked running CRC

Every CRC, including the entry's, covers the preceding bytes with each varint replaced by a
fixed-width integer: a u64 for a variant, and a u32 for a string under 4 GiB. In a big-endian bundle
those integers and the inner CRCs are big-endian.
"""

from libc.stdint cimport UINT32_MAX, int64_t, uint8_t, uint64_t

from tfcore._codec.string_views cimport STRING_BATCH_SIZE, StringBatch, init_batch, put_item
from tfcore._codec.string_list cimport make_string_list
from tfcore._codec.tensor cimport TensorReader, make_tensor_reader
from tfcore._codec.wire cimport (
    Reader, Writer, allocate_span, check_signals, extend_crc, get_offset, get_remaining,
    get_remaining_capacity, get_varint_size, make_span_reader, make_writer, mask_crc, poll_signals,
    put_bytes, put_fixed32, put_fixed64, put_varint, raise_decode_error, raise_input_changed,
    read_fixed32, read_raw_bytes, read_varint,
)

from tfcore._codec.tensor import write_variant
from tfcore.errors import DecodeError

cdef enum:
    MAX_BUFFERED_BYTES = 2 * WRITE_CHUNK_BYTES  # The approximate limit on buffered string data.


cdef extern from *:
    uint32_t byteswap32 "__builtin_bswap32" (uint32_t value) nogil
    uint64_t byteswap64 "__builtin_bswap64" (uint64_t value) nogil


cdef int check_crc(uint32_t actual_crc, uint32_t stored_crc, str subject) except -1:
    """Raise `DecodeError` unless `actual_crc`, once masked, equals `stored_crc`."""
    if mask_crc(actual_crc) != stored_crc:
        raise DecodeError(
            f"checksum mismatch in {subject}: expected {stored_crc:#010x}, got "
            f"{mask_crc(actual_crc):#010x}"
        )
    return 0


cdef uint32_t extend_crc_with_lengths(
    uint32_t crc, const uint64_t* lengths, Py_ssize_t count, bint is_big_endian
) except? 0:
    """Extend `crc` with up to STRING_BATCH_SIZE lengths, encoded as fixed-width integers."""
    cdef uint8_t[8 * STRING_BATCH_SIZE] encoded_lengths
    cdef Writer w = make_writer(encoded_lengths, sizeof(encoded_lengths))
    cdef Py_ssize_t i
    for i in range(count):
        if lengths[i] <= UINT32_MAX:
            put_fixed32(&w, byteswap32(lengths[i]) if is_big_endian else lengths[i])
        else:
            put_fixed64(&w, byteswap64(lengths[i]) if is_big_endian else lengths[i])
    cdef Py_ssize_t size = sizeof(encoded_lengths) - get_remaining_capacity(&w)
    return extend_crc(crc, encoded_lengths, size)


cdef uint32_t extend_crc_with_bytes(uint32_t crc, Reader r) except? 0:
    """Extend `crc` with the remaining bytes of `r`, checking for signals between chunks."""
    cdef Reader chunk
    while get_remaining(&r):
        read_raw_bytes(&r, min(get_remaining(&r), 64 * WRITE_CHUNK_BYTES), &chunk)
        crc = extend_crc(crc, chunk.pos, get_remaining(&chunk))
        check_signals()
    return crc


cdef StringList read_strings(Span data, Entry entry, bint is_big_endian):
    """Verify a string tensor's `data`, and return a view of its strings."""
    cdef Span offsets = allocate_span(8 * (entry.element_count + 1))
    cdef int64_t* string_offsets = <int64_t*>offsets.data
    cdef Reader r = make_span_reader(data)
    cdef uint64_t[STRING_BATCH_SIZE] lengths
    cdef uint32_t crc = 0, stored_crc
    cdef Py_ssize_t position = 0, work_since_poll = 0, count, i
    string_offsets[0] = 0
    while position < entry.element_count:
        count = min(entry.element_count - position, <Py_ssize_t>STRING_BATCH_SIZE)
        for i in range(count):
            read_varint(&r, &lengths[i])
            if lengths[i] > <uint64_t>(data.size - string_offsets[position]):
                raise_decode_error(
                    get_offset(&r), "string {} ends beyond the tensor's {} bytes", position,
                    data.size,
                )
            string_offsets[position + 1] = string_offsets[position] + lengths[i]
            position += 1
        crc = extend_crc_with_lengths(crc, lengths, count, is_big_endian)
        poll_signals(&work_since_poll, 8 * count)
    read_fixed32(&r, &stored_crc)
    check_crc(crc, byteswap32(stored_crc) if is_big_endian else stored_crc, "the string lengths")
    if string_offsets[position] != get_remaining(&r):
        raise_decode_error(
            get_offset(&r), "expected {} bytes of string data, got {}", string_offsets[position],
            get_remaining(&r),
        )
    check_crc(extend_crc_with_bytes(extend_crc(crc, &stored_crc, 4), r), entry.crc, "the data")
    return make_string_list(offsets, data.make_slice(r.pos, get_remaining(&r)))


cdef Py_ssize_t fetch_lengths(
    Strings strings, StringBatch* batch, uint64_t* lengths, uint32_t* crc
) except -1:
    """Fetch the next batch, fill `lengths`, extend `crc` with them, and return their count."""
    cdef Py_ssize_t count = strings.fetch(batch), i
    for i in range(count):
        lengths[i] = batch.items[i].size
    crc[0] = extend_crc_with_lengths(crc[0], lengths, count, False)
    batch.start += count
    return count


cdef uint32_t write_strings(Strings strings, BufferedWriter output) except? 0:
    """Write a string tensor in two passes, lengths then data, in bounded memory. Return its CRC."""
    cdef StringBatch batch
    cdef uint64_t[STRING_BATCH_SIZE] lengths
    cdef uint64_t max_length = 1
    cdef uint32_t first_pass_crc = 0, second_pass_crc = 0, crc
    cdef Py_ssize_t count, size, i
    cdef Reader cursor
    cdef Writer w
    init_batch(&batch, 0, strings.length)
    while batch.start < strings.length:
        count, size = fetch_lengths(strings, &batch, lengths, &first_pass_crc), 0
        for i in range(count):
            size += get_varint_size(lengths[i])
            max_length = max(max_length, lengths[i])
        w = output.buffer.extend(size)
        for i in range(count):
            put_varint(&w, lengths[i])
        output.flush_if_full()
    crc = write_inner_crc(first_pass_crc, output)

    init_batch(&batch, 0, strings.length)
    while batch.start < strings.length:
        count = 1 + <Py_ssize_t>(MAX_BUFFERED_BYTES // max_length)
        batch.stop = min(strings.length, batch.start + count)
        cursor = batch.cursor
        count, size = fetch_lengths(strings, &batch, lengths, &second_pass_crc), 0
        if lengths[0] > MAX_BUFFERED_BYTES and not batch.items[0].width:  # A batch of one string.
            crc = write_long_string(strings, batch.start - 1, cursor, lengths[0], output, crc)
            continue
        for i in range(count):
            size += lengths[i]
        w = output.buffer.extend(size)
        for i in range(count):
            put_item(&w, &batch.items[i])
        crc = extend_crc(crc, w.end - size, size)
        output.flush_if_full()
    if second_pass_crc != first_pass_crc:
        raise_input_changed()
    return crc


cdef uint32_t write_long_string(
    Strings strings, Py_ssize_t index, Reader cursor, Py_ssize_t size, BufferedWriter output,
    uint32_t crc,
) except? 0:
    """Write one string in chunks, fetching it for each, because a write can run Python code."""
    cdef StringBatch batch
    cdef Py_ssize_t position = 0, chunk_size
    cdef Writer w
    init_batch(&batch, index, index + 1)
    while position < size:
        batch.cursor = cursor
        strings.fetch(&batch)
        if batch.items[0].size != size or batch.items[0].width:
            raise_input_changed()
        chunk_size = min(size - position, <Py_ssize_t>MAX_BUFFERED_BYTES)
        w = output.buffer.extend(chunk_size)
        put_bytes(&w, batch.items[0].data + position, chunk_size)
        crc = extend_crc(crc, w.end - chunk_size, chunk_size)
        output.flush_if_full()
        position += chunk_size
    return crc


cdef uint32_t write_inner_crc(uint32_t crc, BufferedWriter output) except? 0:
    """Write the masked `crc`, and return `crc` extended with those four bytes."""
    cdef Writer w = output.buffer.extend(4)
    put_fixed32(&w, mask_crc(crc))
    return extend_crc(crc, w.end - 4, 4)


cdef tuple read_variants(Span data, Entry entry, ResultClasses classes, object max_bytes):
    """Verify a variant tensor's `data`, and return variants that are views of it."""
    cdef TensorReader reader = make_tensor_reader(b"", classes, None, max_bytes)
    cdef Reader r = make_span_reader(data), message
    cdef uint64_t length
    cdef uint32_t crc = 0, stored_crc
    variants = []
    reader.source = data
    try:
        for _ in range(entry.element_count):
            read_varint(&r, &length)
            read_raw_bytes(&r, length, &message)
            read_fixed32(&r, &stored_crc)
            crc = extend_crc_with_bytes(extend_crc(crc, &length, 8), message)
            check_crc(crc, stored_crc, "the message")
            crc = extend_crc(crc, &stored_crc, 4)
            variants.append(reader.read_variant(&message))
    except DecodeError as error:
        raise error.add_context(f"the VariantTensorDataProto of variant {len(variants)}") from None
    if get_remaining(&r):
        raise_decode_error(
            get_offset(&r), "{} trailing bytes after {} variants", get_remaining(&r),
            entry.element_count,
        )
    check_crc(crc, entry.crc, "the data")
    reader.finish()
    return tuple(variants)


cdef uint32_t write_variants(tuple variants, BufferedWriter output) except? 0:
    """Write a variant tensor, serializing one message at a time. Return its CRC."""
    cdef uint32_t crc = 0
    cdef uint64_t length
    cdef bytes message
    cdef Writer w
    for variant in variants:
        message = write_variant(variant)
        length = len(message)
        w = output.buffer.extend(get_varint_size(length))
        put_varint(&w, length)
        crc = output.write(<const uint8_t*>message, length, extend_crc(crc, &length, 8))
        crc = write_inner_crc(crc, output)
    return crc
