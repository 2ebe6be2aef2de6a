"""Reads the values of a TensorProto, and of the variants and tensors nested in it.

A non-empty tensor_content takes precedence over the typed fields and must have the exact size. If a
typed field has too few values, the last is repeated; with none, the tensor is zeros or empty
strings. Missing handles and variants are empty. Values are filled in only after the entire message
has been counted against `max_bytes`.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.string cimport memcpy

from tfcore._codec.handle cimport ResourceHandle, read_handle
from tfcore._codec.string_views cimport FieldStrings, set_bytes
from tfcore._codec.string_list cimport as_string_list, make_string_list, read_offsets
from tfcore._codec.wire cimport (
    DELIMITED, RELEASE_GIL_MIN_BYTES, VARINT, Writer, allocate_span, as_span, check_input_size,
    consume_budget, copy_to_bytes, decode_text, enter_message, find_field, check_filled,
    get_dims, get_offset, get_remaining, init_budget, make_reader, make_span_reader,
    make_span_writer, or_reduce_bytes, poll_signals, raise_decode_error, read_delimited,
    read_message, read_numbers, read_raw_bytes, read_tag, skip_field,
)

from tfcore.protos._interop import add_message_context
from tfcore.dtypes import as_dtype
from tfcore.errors import DecodeError

cdef enum:
    DIMENSION_COST = 40  # a slot in the shape's tuple, and an integer
    # Covers the names and shapes of a typical message, so that only values count toward max_bytes.
    EXEMPT_OVERHEAD_BYTES = 1 << 16


cdef class ResultClasses:
    """The subclasses of TensorCore and VariantCore that a decoder instantiates."""

    def __cinit__(self, type tensor not None, type variant not None):
        if not issubclass(tensor, TensorCore) or not issubclass(variant, VariantCore):
            raise TypeError(f"expected Tensor and Variant classes, got {tensor} and {variant}")
        self.tensor, self.variant = tensor, variant


cpdef TensorCore decode_tensor(
    object data,
    ResultClasses classes,
    object copy,
    object max_bytes,
    object out_type=None,
    object content=None,
):
    """Decode a serialized TensorProto. `content`, if not None, replaces its tensor_content."""
    cdef TensorReader reader = make_tensor_reader(data, classes, copy, max_bytes)
    cdef Reader r = make_span_reader(reader.source)
    try:
        tensor = reader.read(&r, out_type, None if content is None else as_span(content))
    except DecodeError as error:
        raise add_message_context(error, "TensorProto") from None
    reader.finish()
    return tensor


def decode_variant(data, ResultClasses classes, copy, max_bytes):
    """Return the variant in a serialized VariantTensorDataProto."""
    cdef TensorReader reader = make_tensor_reader(data, classes, copy, max_bytes)
    cdef Reader r = make_span_reader(reader.source)
    try:
        variant = reader.read_variant(&r)
        check_has_known_field(make_span_reader(reader.source), 3)
    except DecodeError as error:
        raise add_message_context(error, "VariantTensorDataProto") from None
    reader.finish()
    return variant


cdef TensorReader make_tensor_reader(
    object data, ResultClasses classes, object copy, object max_bytes
):
    """Return a reader for the tensors in a buffer, which share one `max_bytes` limit."""
    if classes is None:
        raise TypeError("classes must be a ResultClasses, got None")
    cdef TensorReader reader = TensorReader.__new__(TensorReader)
    reader.source, reader.classes, reader.copy = as_span(data), classes, copy
    reader.exempt_bytes = EXEMPT_OVERHEAD_BYTES
    init_budget(&reader.budget, max_bytes)
    check_input_size(reader.source.size)
    return reader


@cython.freelist(2)
@cython.no_gc
cdef class TensorReader:
    """Reads the tensors of one message. They are complete only after `check_filled`."""

    cdef TensorCore read(self, Reader* r, object out_type=None, Span content=None):
        cdef TensorScan scan
        cdef ElementType element = scan_tensor(r, &scan)
        if out_type is not None and out_type is not element.dtype:
            check_dtype(element, as_dtype(out_type), scan.offset)
        cdef TensorCore tensor = new_tensor(
            self.classes.tensor, element, get_dims(&scan.shape), scan.size
        )
        self.consume_overhead(scan.shape.rank * DIMENSION_COST, scan.offset)
        consume_budget(&self.budget, scan.size, get_element_cost(element), scan.offset)
        if content is not None:
            self.source, scan.content = content, make_span_reader(content)
        if get_remaining(&scan.content):
            check_unused_fields(self, &scan, scan.present_mask)
            read_content(self, tensor, &scan.content)
        else:
            read_fields(self, tensor, &scan)
        return tensor

    cdef VariantCore read_variant(self, Reader* r):
        cdef Reader part, metadata = make_reader(r.pos, 0)
        cdef uint32_t tag
        type_name, tensors = "", []
        while tag := read_tag(r):
            poll_signals(&self.work, TENSOR_COST)
            if tag == 1 << 3 | DELIMITED:
                read_delimited(r, &part)
                consume_budget(&self.budget, get_remaining(&part), 1, get_offset(&part))
                type_name = decode_text(&part, "type_name")
            elif tag == 2 << 3 | DELIMITED:
                read_delimited(r, &metadata)
                consume_budget(&self.budget, get_remaining(&metadata), 1, get_offset(&metadata))
            elif tag == 3 << 3 | DELIMITED:
                read_message(r, &part)
                consume_budget(&self.budget, 1, TENSOR_COST, get_offset(&part))
                try:
                    tensors.append(self.read(&part))
                except DecodeError as error:
                    raise error.add_context(f"tensor {len(tensors)}") from None
            else:
                skip_field(r, tag)
        return new_variant(
            self.classes.variant, type_name, copy_to_bytes(&metadata), tuple(tensors)
        )

    cdef int consume_overhead(self, int64_t size, Py_ssize_t offset) except -1:
        """Count `size` bytes of metadata against the limit, once `exempt_bytes` is exhausted."""
        self.exempt_bytes -= size
        if self.exempt_bytes < 0:
            consume_budget(&self.budget, -self.exempt_bytes, 1, offset)
            self.exempt_bytes = 0
        return 0

    cdef int finish(self) except -1:
        for tensor in self.unfilled or ():
            poll_signals(&self.work, TENSOR_COST + (<TensorCore>tensor).size)
            fill_tensor(self, tensor)
        return 0


cdef inline int64_t get_element_cost(ElementType element) noexcept:
    return element.itemsize or (STRING_COST if element.kind == STRING else OBJECT_COST)


cdef int check_dtype(ElementType element, object expected, Py_ssize_t offset) except -1:
    if element.dtype is not expected:
        raise DecodeError(f"expected dtype {expected} (out_type), got {element.dtype}", offset)
    return 0


cdef int read_content(TensorReader reader, TensorCore tensor, Reader* content) except -1:
    cdef ElementType element = tensor.element
    cdef Span offsets
    if element.itemsize:
        if get_remaining(content) != tensor.size * element.itemsize:
            raise DecodeError(
                f"tensor_content has {get_remaining(content)} bytes, "
                f"but {element.dtype.proto_name} of shape {list(tensor.shape)} "
                f"requires {tensor.size * element.itemsize}",
                get_offset(content),
            )
        tensor.data = view_or_copy_field(reader, content)
        return check_bools(tensor.data, get_offset(content)) if element.kind == BOOL else 0
    try:
        offsets = read_offsets(content, tensor.size)
    except DecodeError as error:
        raise error.add_context(
            f"tensor_content of {element.dtype.proto_name} is expected to begin with a length "
            "prefix for each element"
        ) from None
    if element.kind == STRING:
        consume_budget(&reader.budget, get_remaining(content), 1, get_offset(content))
        tensor.values = make_string_list(offsets, view_or_copy_field(reader, content))
    else:
        tensor.values = read_objects(reader, content, element.encoding.field, tensor.size, offsets)
    return 0


cdef inline Span view_or_copy_field(TensorReader reader, const Reader* part):
    return reader.source.make_slice(part.pos, get_remaining(part)).view_or_copy(reader.copy)


cdef int check_bools(Span bools, Py_ssize_t offset) except -1:
    cdef const uint8_t* data = bools.data
    cdef Py_ssize_t i
    for i in range(bools.size if or_reduce_bytes(data, bools.size) > 1 else 0):
        if data[i] > 1:
            raise_decode_error(offset + i, "bool element {} must be 0 or 1, got {}", i, data[i])
    return 0


cdef int read_fields(TensorReader reader, TensorCore tensor, TensorScan* scan) except -1:
    cdef ElementType element = tensor.element
    cdef uint32_t field = element.encoding.field
    cdef TypedFieldSpan* span = &scan.typed_fields[field]
    if not scan.present_mask & 1U << field:
        init_field_span(span, &scan.content)
    check_counts(tensor, scan)
    check_unused_fields(reader, scan, scan.present_mask & ~(1U << field))
    tensor.stored_count = span.count // element.component_count
    if element.kind == STRING:
        return read_strings(reader, tensor, span)
    if element.itemsize:
        tensor.data = read_values(reader, element, span)
    else:
        tensor.values = read_objects(reader, &span.fields, field, span.count, None)
    return defer_fill(reader, tensor) if tensor.stored_count < tensor.size else 0


cdef int defer_fill(TensorReader reader, TensorCore tensor) except -1:
    if reader.unfilled is None:
        reader.unfilled = []
    reader.unfilled.append(tensor)
    return 0


cdef int check_counts(TensorCore tensor, const TensorScan* scan) except -1:
    """Reject value counts for which TensorFlow would silently return wrong values."""
    cdef ElementType element = tensor.element
    cdef uint32_t field = element.encoding.field, other
    cdef const TypedFieldSpan* span = &scan.typed_fields[field]
    if span.count % element.component_count:
        raise DecodeError(
            f"{get_field_name(field)} must have an even number of values, got {span.count}",
            get_offset(&span.fields),
        )
    if span.count // element.component_count > tensor.size:
        raise DecodeError(
            f"{get_field_name(field)} has {span.count // element.component_count} values, "
            f"but shape {list(tensor.shape)} allows at most {tensor.size}",
            get_offset(&span.fields),
        )
    for other in range(FIRST_TYPED, 0 if span.count else LAST_TYPED + 1):
        if scan.present_mask & 1U << other and scan.typed_fields[other].count:
            raise DecodeError(
                f"expected {element.dtype.proto_name} values in {get_field_name(field)}, "
                f"got them in {get_field_name(other)}",
                get_offset(&scan.typed_fields[other].fields),
            )
    return 0


cdef int check_unused_fields(TensorReader reader, TensorScan* scan, uint32_t unused) except -1:
    """Validate the typed fields in the mask `unused`, whose values are ignored, like protobuf."""
    cdef uint32_t field
    cdef TypedFieldSpan* span
    for field in range(FIRST_TYPED, LAST_TYPED + 1 if unused else 0):
        if not unused & 1U << field:
            continue
        span = &scan.typed_fields[field]
        if field == HANDLE_VAL or field == VARIANT_VAL:
            consume_budget(&reader.budget, span.count, OBJECT_COST, scan.offset)
            read_objects(reader, &span.fields, field, span.count, None)
        elif get_field_encoding(field).wire == VARINT:
            read_numbers(span.fields, get_field_encoding(field), NULL)
    return 0


cdef Span read_values(TensorReader reader, ElementType element, const TypedFieldSpan* span):
    cdef Py_ssize_t size = span.count * element.encoding.width
    cdef Reader first = span.fields, packed
    if element.encoding.field == FLOAT8_VAL:
        return view_or_copy_field(reader, &span.last)
    if element.encoding.wire != VARINT and read_tag(&first) & 7 == DELIMITED:
        read_delimited(&first, &packed)
        if get_remaining(&packed) == size:  # same layout as tensor_content
            return view_or_copy_field(reader, &packed)
    cdef Span values = allocate_span(size)
    cdef Writer w = make_span_writer(values)
    if size < RELEASE_GIL_MIN_BYTES:
        read_numbers(span.fields, &element.encoding, &w)
    else:
        with nogil:
            read_numbers(span.fields, &element.encoding, &w)
    check_filled(&w)
    return values


cdef int read_strings(TensorReader reader, TensorCore tensor, const TypedFieldSpan* span) except -1:
    cdef FieldStrings strings = FieldStrings.__new__(FieldStrings)
    consume_budget(&reader.budget, span.payload, 1, get_offset(&span.fields))
    consume_budget(
        &reader.budget, tensor.size - span.count, get_remaining(&span.last), get_offset(&span.last)
    )
    strings.source, strings.fields = reader.source, span.fields
    strings.tag = STRING_VAL << 3 | DELIMITED
    strings.value_count, strings.length = span.count, tensor.size
    set_bytes(&strings.last, span.last.pos, get_remaining(&span.last))
    tensor.values, tensor.stored_count = strings, tensor.size
    # Copy from mutable memory even if copy=False: the length prefixes would be read again later.
    return defer_fill(reader, tensor) if reader.copy or not reader.source.is_immutable else 0


cdef tuple read_objects(
    TensorReader reader, Reader* r, uint32_t field, Py_ssize_t count, Span offsets
):
    """Read handles or variants: contiguous at `offsets`, or from their typed field if None."""
    cdef int64_t* boundaries = NULL if offsets is None else <int64_t*>offsets.data
    cdef Reader message
    cdef Py_ssize_t i = 0
    cdef list objects = []
    cdef bint view = reader.source.is_immutable and not reader.copy
    try:
        for i in range(count):
            poll_signals(&reader.work, OBJECT_COST)
            if boundaries:
                read_raw_bytes(r, boundaries[i + 1] - boundaries[i], &message)
                enter_message(&message)
            else:
                find_field(r, field << 3 | DELIMITED)
                read_message(r, &message)
            if field == HANDLE_VAL:
                consume_budget(&reader.budget, get_remaining(&message), 1, get_offset(&message))
                objects.append(read_handle(reader.source, &message, view))
            else:
                objects.append(reader.read_variant(&message))
    except DecodeError as error:
        raise error.add_context(f"{'handle' if field == HANDLE_VAL else 'variant'} {i}") from None
    return tuple(objects)


cdef int fill_tensor(TensorReader reader, TensorCore tensor) except -1:
    """Add the elements that the message omitted. Strings are copied to owned memory."""
    cdef Py_ssize_t missing = tensor.size - tensor.stored_count
    if tensor.element.kind == STRING:
        tensor.values = as_string_list(tensor.values, True)
    elif tensor.element.kind == RESOURCE:
        tensor.values += (ResourceHandle(),) * missing  # shared, as a tensor returns copies
    elif not tensor.element.itemsize:
        tensor.values += (new_variant(reader.classes.variant, "", b"", ()),) * missing
    else:
        tensor.data = repeat_last(tensor.data, tensor.element.itemsize, tensor.size)
    tensor.stored_count = tensor.size
    return 0


cdef Span repeat_last(Span values, Py_ssize_t itemsize, Py_ssize_t count):
    cdef Span expanded = allocate_span(count * itemsize, values.size == 0)
    if values.size == 0:
        return expanded
    cdef uint8_t* last = <uint8_t*>expanded.data + values.size - itemsize
    cdef Py_ssize_t total = expanded.size - values.size + itemsize
    cdef Py_ssize_t filled_size = itemsize, step, work = 0
    memcpy(<void*>expanded.data, values.data, values.size)
    while filled_size < total:
        # The step is a multiple of itemsize, and small enough for its source to stay in the cache.
        step = min(filled_size, total - filled_size, 1 << 14)
        memcpy(last + filled_size, last, step)
        filled_size += step
        poll_signals(&work, step)
    return expanded
