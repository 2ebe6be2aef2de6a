"""A handle list: a string list of serialized ResourceHandleProto messages."""

cimport cython
from cpython.object cimport PyObject
from cpython.sequence cimport PySequence_Fast_GET_SIZE, PySequence_Fast_ITEMS
from libc.stdint cimport int64_t

from tfcore._codec.string_views cimport (
    PREFETCH_DISTANCE, StringBatch, encode_strings, estimate_work, get_batch_size, prefetch_object,
    set_bytes,
)
from tfcore._codec.string_list cimport StringListDecoder, StringListEncoder, as_count, read_offsets
from tfcore._codec.wire cimport (
    Reader, Span, as_span, get_remaining, make_span_reader, poll_signals, prefetch,
    raise_input_changed, read_raw_bytes,
)

from tfcore.protos._interop import add_message_context
from tfcore.errors import DecodeError


def encode_resource_handle_list(handles, encoder=None):
    """Encode handles as a string list of serialized `ResourceHandleProto` messages.

    >>> encode_resource_handle_list([ResourceHandle(name="a"), ResourceHandle()])
    b'\\x03\\x00\\x1a\\x01a'

    Args:
        handles: An iterable of `ResourceHandle`.
        encoder: A `StringListEncoder` to append the handles to and then finalize.

    Returns:
        The encoded list, including any strings that `encoder` already contained.

    Raises:
        TypeError: An item of `handles` is not a `ResourceHandle`.
        InvalidArgumentError: `encoder` is already finalized.
    """
    messages = wrap_handles(handles if type(handles) is list else tuple(handles))
    if encoder is None:
        return encode_strings(messages)
    (<StringListEncoder?>encoder).append_strings(messages)
    return encoder.finalize()


def decode_resource_handle_list(data, count):
    """Decode a string list of serialized `ResourceHandleProto` messages.

    >>> decode_resource_handle_list(b"\\x03\\x00\\x1a\\x01a", 2)
    [ResourceHandle(name='a'), ResourceHandle()]

    Args:
        data: A bytes-like object, or a `StringListDecoder` that has not been read.
        count: The number of handles in `data`.

    Returns:
        A list of `ResourceHandle`.

    Raises:
        DecodeError: `data` is malformed, or does not contain exactly `count` handles.
        InvalidArgumentError: `count` is negative, or the decoder has already been read.
    """
    cdef StringListDecoder decoder
    cdef Span source, offsets
    cdef Reader r
    if isinstance(data, StringListDecoder):
        decoder = data
        offsets = decoder.read_all_offsets(count)
        r = decoder.reader
        try:
            handles = read_handles(decoder.source, &r, offsets)
        except BaseException:
            decoder.has_read_sizes = False
            raise
        decoder.reader = r
        return handles
    source = as_span(data).view_or_copy(None)
    r = make_span_reader(source)
    offsets = read_offsets(&r, as_count(count, source.size))
    return read_handles(source, &r, offsets)


cdef list read_handles(Span source, Reader* payload, Span offsets):
    cdef const int64_t* boundaries = <const int64_t*>offsets.data
    cdef Py_ssize_t count = offsets.size // 8 - 1, i = 0, work = 0
    cdef Reader message
    cdef list handles = []
    owner = make_field_cache(source) if count >= MIN_CACHED_HANDLE_COUNT else source
    try:
        for i in range(count):
            read_raw_bytes(payload, boundaries[i + 1] - boundaries[i], &message)
            handles.append(read_handle(owner, &message, source.is_immutable))
            poll_signals(&work, estimate_work(1, get_remaining(&message)))
    except DecodeError as error:
        raise add_message_context(error, "ResourceHandleProto").add_context(f"handle {i}") from None
    return handles


@cython.final
@cython.internal
cdef class HandleStrings(Strings):
    """The messages of a list or a tuple of handles."""

    cdef object handles

    cdef Py_ssize_t fetch(self, StringBatch* batch) except -1 nogil:
        with gil:
            return fetch_handles(self.handles, self.length, batch)


cdef Strings wrap_handles(object handles):
    cdef HandleStrings strings = HandleStrings.__new__(HandleStrings)
    strings.handles, strings.length, strings.needs_gil = handles, len(handles), True
    return strings


cdef Py_ssize_t fetch_handles(object handles, Py_ssize_t length, StringBatch* batch) except -1:
    if PySequence_Fast_GET_SIZE(handles) != length:
        raise_input_changed()
    cdef PyObject** slots = PySequence_Fast_ITEMS(handles) + batch.start
    cdef Py_ssize_t count = get_batch_size(batch), i
    for i in range(count):
        if batch.start + i + PREFETCH_DISTANCE < length:
            prefetch_object(slots[i + PREFETCH_DISTANCE])
        if not isinstance(<object>slots[i], ResourceHandle):
            raise TypeError(
                f"handle {batch.start + i} must be a ResourceHandle, "
                f"got {type(<object>slots[i]).__name__}"
            )
        set_bytes(&batch.items[i], (<ResourceHandle>slots[i]).wire, (<ResourceHandle>slots[i]).size)
        if not batch.sizes_only:
            prefetch(batch.items[i].data)
            prefetch(batch.items[i].data + batch.items[i].size)
    return count


# Pickles store these public names.
encode_resource_handle_list.__module__ = decode_resource_handle_list.__module__ = "tfcore"
