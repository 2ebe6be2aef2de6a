"""`ResourceHandle`, stored as its canonical serialized message.

Decoding therefore allocates one object, encoding is a copy, and equal handles have equal bytes.
Attributes are decoded on access.
"""

cimport cython
from cpython.number cimport PyNumber_Index
from cpython.object cimport PyTypeObject
from libc.stdint cimport UINT64_MAX, int32_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

from tfcore._codec.wire cimport (
    GrowableBuffer, Span, Writer, as_span, check_input_size, check_message_size, decode_text,
    encode_text, get_remaining, make_reader, make_span_reader, put_bytes, raise_input_changed,
    read_delimited, read_tag, read_varint,
)

from tfcore.protos._interop import check_message, parse_message, add_message_context
from tfcore.errors import DecodeError, InvalidArgumentError


@cython.no_gc
cdef class ResourceHandle:
    """ResourceHandle(device='', container='', name='', hash_code=0, maybe_type_name='', \
dtypes_and_shapes=())\n--\n
    Identifies a resource, such as a variable, on a device. Handles compare by value.

    Each argument is also an assignable attribute, validated in the same way. A handle parsed from
    `bytes` retains that buffer until an attribute is assigned; `copy.copy` returns one that does
    not.

    >>> handle = ResourceHandle("/cpu:0", "c", "v", dtypes_and_shapes=[("float32", [2, None])])
    >>> ResourceHandle.parse(handle.serialize()) == handle
    True
    >>> handle.dtypes_and_shapes[0].shape
    PartialTensorShape([2, None])

    Args:
        device: The name of the device that owns the resource.
        container: The name of the resource's container.
        name: The resource's name within its container.
        hash_code: An unsigned 64-bit hash of the resource's type.
        maybe_type_name: The name of the resource's type, for debugging.
        dtypes_and_shapes: A `(dtype, shape)` pair for each of the resource's tensors.

    Raises:
        TypeError: An argument has the wrong type.
        InvalidArgumentError: `hash_code` is out of range, a string cannot be encoded as UTF-8, or
            a dtype or shape is invalid.
    """

    # A placeholder that is replaced by a unique name when a device creates the handle.
    ANONYMOUS_NAME = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"

    def __cinit__(self):
        self.wire = b""  # consistent with the zero-initialized `ends`

    def __init__(
        self, device="", container="", name="", hash_code=0, maybe_type_name="",
        dtypes_and_shapes=(),
    ):
        cdef GrowableBuffer wire = GrowableBuffer.__new__(GrowableBuffer)
        add_field(wire, DEVICE, device)
        add_field(wire, CONTAINER, container)
        add_field(wire, NAME, name)
        add_field(wire, HASH_CODE, hash_code)
        add_field(wire, TYPE_NAME, maybe_type_name)
        add_field(wire, PAIRS, dtypes_and_shapes)
        store_message_copy(self, wire.data, wire.size)

    @property
    def device(self):
        """The name of the device that owns the resource."""
        return get_field(self, DEVICE)

    @device.setter
    def device(self, value):
        set_field(self, DEVICE, value)

    @property
    def container(self):
        """The name of the resource's container."""
        return get_field(self, CONTAINER)

    @container.setter
    def container(self, value):
        set_field(self, CONTAINER, value)

    @property
    def name(self):
        """The resource's name within its container."""
        return get_field(self, NAME)

    @name.setter
    def name(self, value):
        set_field(self, NAME, value)

    @property
    def hash_code(self):
        """An unsigned 64-bit hash of the resource's type."""
        return get_field(self, HASH_CODE)

    @hash_code.setter
    def hash_code(self, value):
        set_field(self, HASH_CODE, value)

    @property
    def maybe_type_name(self):
        """The name of the resource's type, for debugging; it may be empty."""
        return get_field(self, TYPE_NAME)

    @maybe_type_name.setter
    def maybe_type_name(self, value):
        set_field(self, TYPE_NAME, value)

    @property
    def dtypes_and_shapes(self):
        """A `DtypeAndShape` for each of the resource's tensors."""
        return get_field(self, PAIRS)

    @dtypes_and_shapes.setter
    def dtypes_and_shapes(self, value):
        set_field(self, PAIRS, value)

    def serialize(self):
        """Return this handle as a serialized `ResourceHandleProto`.

        >>> ResourceHandle(name="v").serialize()
        b'\\x1a\\x01v'
        """
        return self.wire[:self.size]

    @classmethod
    def parse(cls, data):
        """Decode a serialized `ResourceHandleProto`.

        >>> ResourceHandle.parse(b"\\x1a\\x01v")
        ResourceHandle(name='v')

        Args:
            data: A bytes-like object.

        Returns:
            The handle, as an instance of this class.

        Raises:
            DecodeError: `data` is malformed, or is non-empty and has no known field.
        """
        cdef Span source = as_span(data)
        check_input_size(source.size)
        source = source.view_or_copy(None)
        cdef Reader r = make_span_reader(source)
        try:
            handle = read_handle(source, &r, True)
        except DecodeError as error:
            raise add_message_context(error, "ResourceHandleProto") from None
        if cls is ResourceHandle:
            return handle
        return share_message(handle, ResourceHandle.__new__(cls))

    def to_proto(self):
        """Return this handle as a `ResourceHandleProto` message.

        >>> ResourceHandle(name="v").to_proto().name
        'v'
        """
        return parse_message("ResourceHandleProto", self.serialize())

    @classmethod
    def from_proto(cls, message):
        """Convert a `ResourceHandleProto` message to a handle.

        >>> ResourceHandle.from_proto(ResourceHandle(name="v").to_proto())
        ResourceHandle(name='v')

        Args:
            message: A `ResourceHandleProto` of any library.

        Returns:
            The handle, as an instance of this class.

        Raises:
            TypeError: `message` is not a `ResourceHandleProto`.
            DecodeError: A shape is invalid.
        """
        check_message(message, "ResourceHandleProto")
        return cls.parse(message.SerializeToString())

    def debug_string(self):
        """Return the same text as TensorFlow's `ResourceHandle::DebugString`."""
        pairs = ",".join([
            f"DType enum: {int(dtype)}, Shape: {shape}" for dtype, shape in self.dtypes_and_shapes
        ])
        return (
            f"device: {self.device} container: {self.container} name: {self.name} "
            f"hash_code: 0x{self.hash_code:X} maybe_type_name {self.maybe_type_name}, "
            f"dtype and shapes : [ {pairs} ]"
        )

    def __str__(self):
        return self.debug_string()

    def __repr__(self):
        names = FIELD_NAMES[1:]
        fields = [f"{name}={getattr(self, name)!r}" for name in names if getattr(self, name)]
        return f"{type(self).__name__}({', '.join(fields)})"

    def __eq__(self, other):
        if not isinstance(other, ResourceHandle):
            return NotImplemented
        cdef ResourceHandle right = other
        return self.size == right.size and memcmp(self.wire, right.wire, self.size) == 0

    def __reduce__(self):
        state = None if type(self) is ResourceHandle else self.__getstate__()
        return type(self).parse, (self.serialize(),), state

    cdef ResourceHandle make_copy(self):
        return share_message(self, ResourceHandle.__new__(ResourceHandle))

    cdef bint has_shapes(self) except -1:
        cdef Reader r
        locate_field(self, PAIRS, &r)
        return get_remaining(&r) != 0


(<PyTypeObject*>ResourceHandle).tp_name = "tfcore.ResourceHandle"  # the name that pickles store


cdef ResourceHandle read_handle(object owner, Reader* message, bint view):
    """Decode a handle. With `view`, `message` must be in immutable memory that `owner` retains."""
    cdef ResourceHandle handle = ResourceHandle.__new__(ResourceHandle)
    cdef GrowableBuffer wire
    if not is_canonical(message, handle.ends):
        wire = GrowableBuffer.__new__(GrowableBuffer)
        add_handle(wire, message[0])
        store_message_copy(handle, wire.data, wire.size)
    elif view:
        check_input_size(get_remaining(message))
        set_message_view(handle, message.pos, get_remaining(message), owner)
    else:
        store_message_copy(handle, message.pos, get_remaining(message))
    return handle


cdef ResourceHandle share_message(ResourceHandle handle, ResourceHandle other):
    memcpy(other.ends, handle.ends, sizeof(handle.ends))
    set_message_view(other, handle.wire, handle.size, handle.owner)
    return other


cdef int store_message_copy(ResourceHandle handle, const uint8_t* wire, Py_ssize_t size) except -1:
    """Store a copy of the canonical message `wire` in `handle`."""
    check_message_size(size)
    cdef bytes copy = wire[:size]
    cdef int32_t[5] ends
    cdef Reader r = make_reader(copy, size)
    if not is_canonical(&r, ends):
        raise_input_changed()
    memcpy(handle.ends, ends, sizeof(ends))
    set_message_view(handle, copy, size, copy)
    return 0


cdef inline void set_message_view(
    ResourceHandle handle, const uint8_t* wire, Py_ssize_t size, object owner
) noexcept:
    handle.wire, handle.size = wire, <int32_t>size
    handle.owner = owner  # last, because releasing the previous owner can run arbitrary code


cdef inline int locate_field(ResourceHandle handle, uint32_t field, Reader* r) except -1:
    """Set `r` to the bytes of `field`, including its tag; empty if the field is absent."""
    cdef Py_ssize_t start = 0 if field == DEVICE else handle.ends[field - 2]
    cdef Py_ssize_t end = handle.size if field == PAIRS else handle.ends[field - 1]
    r[0] = make_reader(handle.wire + start, end - start)
    return 0


cdef object get_field(ResourceHandle handle, uint32_t field):
    cdef Reader r
    locate_field(handle, field, &r)
    if not get_remaining(&r):
        return () if field == PAIRS else 0 if field == HASH_CODE else ""
    owner = handle.owner  # retain it: an allocation can run code that mutates `handle`
    if field == NAME or type(owner) is not FieldCache:
        return decode_field(r, field)
    cdef FieldCache cache = <FieldCache>owner
    cdef Py_ssize_t slot = compute_cache_slot(&r)
    if is_cached(cache, slot, &r):
        return cache.values[slot]
    value = decode_field(r, field)
    cache.keys[slot], cache.values[slot] = CacheKey(r.pos, get_remaining(&r)), value
    return value


cdef object decode_field(Reader r, uint32_t field):
    """Decode the canonical field in `r`."""
    cdef uint64_t hash_code
    cdef Reader text
    if field == PAIRS:
        return read_pairs(r)
    read_tag(&r)
    if field == HASH_CODE:
        read_varint(&r, &hash_code)
        return hash_code
    read_delimited(&r, &text)
    return decode_text(&text, get_field_name(field))


cdef int set_field(ResourceHandle handle, uint32_t field, object value) except -1:
    cdef GrowableBuffer encoded = GrowableBuffer.__new__(GrowableBuffer)
    cdef GrowableBuffer wire = GrowableBuffer.__new__(GrowableBuffer)
    add_field(encoded, field, value)  # first, because it can run arbitrary code
    cdef Reader old
    locate_field(handle, field, &old)
    cdef Writer w = wire.extend(handle.size - get_remaining(&old) + encoded.size)
    put_bytes(&w, handle.wire, old.pos - handle.wire)
    put_bytes(&w, encoded.data, encoded.size)
    put_bytes(&w, old.end, handle.wire + handle.size - old.end)
    return store_message_copy(handle, wire.data, wire.size)


cdef int add_field(GrowableBuffer wire, uint32_t field, object value) except -1:
    if field == PAIRS:
        return add_pairs(wire, value)
    if field == HASH_CODE:
        value = PyNumber_Index(value)
        if not 0 <= value <= UINT64_MAX:
            raise InvalidArgumentError(f"hash_code {value} is out of range for uint64")
        return add_hash(wire, value)
    text = encode_text(value, get_field_name(field))
    return add_text(wire, field, <const char*>text, len(text))
