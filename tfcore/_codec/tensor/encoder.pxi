"""Writes a TensorProto: dtype 1, tensor_shape 2, and the values in one of two layouts.

tensor_content 4 stores numbers in their memory layout, and strings, handles and variants as a
string list. The other layout is the dtype's typed field. An empty tensor has neither. A variant is
{type_name 1, metadata 2, tensors 3}, and its tensors are always in typed fields.
"""

cimport cython
from cpython.buffer cimport PyObject_CheckBuffer
from libc.stdint cimport INT32_MAX, uint8_t

from tfcore._codec.handle cimport ResourceHandle, wrap_handles
from tfcore._codec.string_views cimport AS_LIST, measure_strings, write_strings
from tfcore._codec.wire cimport (
    MAX_DEPTH, RELEASE_GIL_MIN_BYTES, VARINT, NumericEncoding, Shape, allocate_bytes, check_filled,
    check_message_size, copy_block, get_delimited_size, get_number_size, get_optional_size,
    get_packed_size, get_shape_size, get_varint_size, make_writer, put_header, put_number,
    put_optional, put_packed, put_shape, put_varint, reserve_bytes, set_dims,
)

from tfcore.errors import InvalidArgumentError


def write_tensor(value, layout):
    """Return a serialized tensor, or None if `borrow_flat` does not accept `value`."""
    cdef TensorCore tensor = borrow_flat(value)
    if tensor is None:
        return None
    return to_bytes(plan_tensor(tensor, as_layout(layout, AS_SERIALIZED), 0))


def write_variant(VariantCore variant not None):
    """Return a serialized VariantTensorDataProto."""
    cdef VariantPlan plan = plan_variant(variant, 0, {})
    cdef Writer w
    check_message_size(plan.size)
    result = allocate_bytes(plan.size, &w)
    put_variant(&w, plan)
    check_filled(&w)
    return result


def write_as_make_tensor_proto(TensorCore tensor not None):
    """Return a serialized tensor in the layout that `tf.make_tensor_proto` chooses."""
    return to_bytes(plan_tensor(tensor, AS_MADE, 0))


def measure_tensor(TensorCore tensor not None, layout):
    """Return the size of a serialized tensor."""
    return plan_tensor(tensor, as_layout(layout, AS_SERIALIZED), 0).size


def write_tensor_into(buffer, TensorCore tensor not None, layout):
    """Serialize a tensor at the start of a writable buffer, and return its size."""
    view = memoryview(buffer) if PyObject_CheckBuffer(buffer) else None
    if view is None or view.readonly or not view.c_contiguous or "O" in view.format:
        raise TypeError(f"buffer must be writable and contiguous, got {type(buffer).__name__}")
    cdef TensorPlan plan = plan_tensor(tensor, as_layout(layout, AS_SERIALIZED), 0)
    if plan.size > view.nbytes:
        raise InvalidArgumentError(
            f"buffer must have at least {plan.size} bytes, got {view.nbytes}"
        )
    cdef uint8_t[::1] out = view.cast("B")
    cdef Writer w = make_writer(&out[0], plan.size)
    cdef Span data = tensor.data
    if tensor.element.itemsize and data is not None and (
        data.data >= w.end or data.data + data.size <= w.pos
    ):
        plan.write(&w)
    else:  # the tensor's values may overlap `buffer`
        encoded = to_bytes(plan)
        copy_block(reserve_bytes(&w, plan.size), <const char*>encoded, plan.size)
    return plan.size


cdef bytes to_bytes(TensorPlan plan):
    cdef Writer w
    result = allocate_bytes(plan.size, &w)
    plan.write(&w)
    check_filled(&w)
    return result


cdef Layout as_layout(object name, Layout default) except *:
    if name is None:
        return default
    if name not in ("content", "fields"):
        raise InvalidArgumentError(f"layout must be 'content', 'fields' or None, got {name!r}")
    return IN_CONTENT if name == "content" else IN_FIELDS


cdef TensorPlan plan_tensor(TensorCore tensor, Layout layout, int depth, dict plan_cache=None):
    """Measure a tensor at nesting level `depth`. `plan_cache` has the plans of shared objects."""
    cdef TensorPlan plan = TensorPlan.__new__(TensorPlan)
    cdef ElementType element = tensor.element
    cdef Shape shape
    check_depth(depth + 2)  # the depth of TensorShapeProto.Dim
    if tensor.stored_count > INT32_MAX:
        check_message_size(tensor.stored_count)
    if layout == AS_MADE:
        plan.content = element.content and tensor.stored_count > 1
    else:
        plan.content = element.kind != STRING if layout == AS_SERIALIZED else layout == IN_CONTENT
    set_dims(&shape, tensor.shape)
    plan.tensor, plan.size = tensor, get_number_size(element.number) + get_shape_size(&shape)
    if not tensor.stored_count:
        return plan

    if element.itemsize:
        plan.payload = tensor.stored_count * element.itemsize
        if not plan.content and element.encoding.wire == VARINT and element.kind != BOOL:
            # Check the size of a large strided array before making it contiguous.
            if tensor.data is None and tensor.stored_count > INT32_MAX // 10:
                check_message_size(plan.size + measure_broadcast_varints(tensor))
            plan.integers = tensor.get_contiguous_data()
            plan.payload = measure_varints(plan.integers, tensor.stored_count, &element.encoding)
    else:
        plan.strings = wrap_elements_as_strings(tensor, depth, plan_cache)
        plan.extent = measure_strings(plan.strings)
        plan.payload = plan.extent.lengths + plan.extent.payload
    if plan.content or element.itemsize:
        plan.size += get_varint_size(get_value_field(plan) << 3)
        plan.size += get_varint_size(plan.payload) + plan.payload
    else:
        plan.size += tensor.stored_count + plan.payload
    if plan.size > INT32_MAX:
        check_message_size(plan.size)
    return plan


cdef int check_depth(int depth) except -1:
    if depth > MAX_DEPTH:
        raise InvalidArgumentError(f"message nesting exceeds the maximum depth of {MAX_DEPTH}")
    return 0


cdef Py_ssize_t measure_varints(
    Span integers, Py_ssize_t count, const NumericEncoding* encoding
) noexcept:
    if integers.size < RELEASE_GIL_MIN_BYTES:
        return get_packed_size(integers.data, count, encoding)
    with nogil:
        return get_packed_size(integers.data, count, encoding)


cdef Py_ssize_t measure_broadcast_varints(TensorCore tensor) except -1:
    """Return the varint size of a strided array, without expanding its broadcast axes."""
    array = collapse_broadcast_axes(tensor.values)
    cdef TensorCore collapsed = borrow_values(tensor.dtype, array.shape, array)
    return tensor.stored_count // collapsed.size * measure_varints(
        collapsed.get_contiguous_data(), collapsed.size, &collapsed.element.encoding
    )


cdef Strings wrap_elements_as_strings(TensorCore tensor, int depth, dict plan_cache):
    cdef VariantMessages variants
    if tensor.element.kind == STRING:
        return tensor.values
    if tensor.element.kind == RESOURCE:
        if depth + 4 > MAX_DEPTH:
            for handle in tensor.values:
                check_depth(depth + 4 if (<ResourceHandle>handle).has_shapes() else 0)
        return wrap_handles(tensor.values)
    plan_cache = {} if plan_cache is None else plan_cache
    variants = VariantMessages.__new__(VariantMessages)
    variants.plans = [plan_variant(variant, depth + 1, plan_cache) for variant in tensor.values]
    variants.length, variants.needs_gil = len(variants.plans), True
    return variants


cdef inline int get_value_field(TensorPlan plan) noexcept:
    return CONTENT if plan.content else plan.tensor.element.encoding.field


@cython.no_gc
@cython.freelist(8)
cdef class TensorPlan:
    """A tensor with its precomputed encoded size."""

    cdef int write(self, Writer* w) except -1:
        cdef TensorCore tensor = self.tensor
        cdef const NumericEncoding* encoding = &tensor.element.encoding
        cdef Writer body
        cdef Shape shape
        set_dims(&shape, tensor.shape)
        put_number(w, 1, tensor.element.number)
        put_shape(w, &shape)
        if not tensor.stored_count:
            return 0
        if self.strings is not None and not self.content:
            return write_strings(self.strings, self.extent, w, encoding.field)
        put_header(w, get_value_field(self), self.payload)
        if self.strings is not None:
            return write_strings(self.strings, self.extent, w, AS_LIST)
        if self.integers is None:
            return tensor.put_elements(w)
        body = make_writer(reserve_bytes(w, self.payload), self.payload)
        if self.payload < RELEASE_GIL_MIN_BYTES:
            put_packed(&body, self.integers.data, tensor.stored_count, encoding)
        else:
            with nogil:
                put_packed(&body, self.integers.data, tensor.stored_count, encoding)
        return check_filled(&body)


@cython.final
cdef class VariantPlan:
    cdef bytes type_name, metadata
    cdef list tensors
    cdef Py_ssize_t size


cdef VariantPlan plan_variant(VariantCore variant, int depth, dict plan_cache):
    # Shared variants and tensors can expand exponentially, so measure each object only once.
    key = id(variant), depth
    if key in plan_cache:
        return plan_cache[key]
    cdef VariantPlan plan = VariantPlan.__new__(VariantPlan)
    cdef TensorPlan inner
    plan.type_name, plan.metadata, plan.tensors = variant.type_name.encode(), variant.metadata, []
    plan.size = get_optional_size(len(plan.type_name)) + get_optional_size(len(plan.metadata))
    for tensor in variant.tensors:
        inner = plan_cache.get((id(tensor), depth))
        if inner is None:
            inner = plan_tensor(<TensorCore?>tensor, IN_FIELDS, depth + 1, plan_cache)
            plan_cache[id(tensor), depth] = inner
        plan.tensors.append(inner)
        plan.size += get_delimited_size(inner.size)
        check_message_size(plan.size)
    plan_cache[key] = plan
    return plan


@cython.final
cdef class VariantMessages(Strings):
    """Variants as serialized messages, which are written directly to the output."""

    cdef list plans

    cdef int measure(self, EncodedSize* extent) except -1 nogil:
        with gil:
            for plan in self.plans:
                extent.lengths += get_varint_size((<VariantPlan>plan).size)
                extent.payload += (<VariantPlan>plan).size
        return 0

    cdef int write(self, Writer* lengths, Writer* payload, int field) except -1 nogil:
        with gil:
            for plan in self.plans:
                if field == AS_LIST:
                    put_varint(lengths, (<VariantPlan>plan).size)
                else:
                    put_header(payload, field, (<VariantPlan>plan).size)
                put_variant(payload, <VariantPlan>plan)
        return 0


cdef int put_variant(Writer* w, VariantPlan plan) except -1:
    cdef TensorPlan inner
    put_optional(w, 1, <const char*>plan.type_name, len(plan.type_name))
    put_optional(w, 2, <const char*>plan.metadata, len(plan.metadata))
    for inner in plan.tensors:
        put_header(w, 3, inner.size)
        inner.write(w)
    return 0
