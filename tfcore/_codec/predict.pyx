"""TensorFlow Serving's Predict messages.

A request is {model_spec 1, inputs 2, output_filter 3} and a response {outputs 1, model_spec 2},
where the tensors are a map. A ModelSpec is {name 1, version 2, signature_name 3, version_label 4};
the version is a message {value 1}, and is mutually exclusive with the label.
"""

cimport cython
from libc.stdint cimport INT64_MAX, INT64_MIN, int64_t, uint32_t, uint64_t

from tfcore._codec.tensor cimport (
    OBJECT_COST, TENSOR_COST, TensorPlan, TensorReader, check_has_known_field, make_tensor_reader,
    plan_tensor,
)
from tfcore._codec.wire cimport (
    DELIMITED, VARINT, Reader, Span, Writer, allocate_bytes, check_message_size, decode_text,
    encode_text, check_filled, get_delimited_size, get_entry_size, get_number_size,
    get_offset, get_optional_size, get_remaining, make_span_reader, poll_signals, put_bytes,
    put_entry, put_header, put_number, put_optional, read_delimited, read_entry, read_message,
    read_tag, read_varint, skip_field,
)

import operator

from tfcore._codec.wire import raise_mmap_threshold
from tfcore.errors import DecodeError, InvalidArgumentError
from tfcore.protos._interop import add_message_context

cdef enum:
    OUTPUT_FILTER = 3
    TENSOR_DEPTH = 2
    MAX_RETAINED_BYTES = 1 << 16  # a tensor of any size may view a message up to this size


@cython.final
@cython.no_gc
@cython.internal
cdef class ModelSpecPlan:
    cdef bytes name, signature, label
    cdef bint versioned
    cdef int64_t version
    cdef Py_ssize_t size

    cdef int write(self, Writer* w, uint32_t field) except -1:
        put_header(w, field, self.size)
        put_optional(w, 1, <const char*>self.name, len(self.name))
        if self.versioned:
            put_header(w, 2, get_number_size(self.version))
            put_number(w, 1, self.version)
        put_optional(w, 3, <const char*>self.signature, len(self.signature))
        return 0 if self.label is None else put_text(w, 4, self.label)


cdef ModelSpecPlan plan_spec(tuple spec):
    cdef ModelSpecPlan plan = ModelSpecPlan.__new__(ModelSpecPlan)
    name, version, signature, label = spec
    plan.name = encode_text(name, "model name")
    plan.signature = b"" if signature is None else encode_text(signature, "signature_name")
    plan.size = get_optional_size(len(plan.name)) + get_optional_size(len(plan.signature))
    if version is not None:
        version = operator.index(version)
        if label is not None:
            raise InvalidArgumentError(
                f"pass version={version} or version_label={label!r}, not both"
            )
        if not INT64_MIN <= version <= INT64_MAX:
            raise InvalidArgumentError(f"version {version} is out of range for int64")
        plan.versioned, plan.version = True, version
        plan.size += get_delimited_size(get_number_size(plan.version))
    elif label is not None:
        plan.label = encode_text(label, "version_label")
        plan.size += get_delimited_size(len(plan.label))
    return plan


cdef int put_text(Writer* w, uint32_t field, bytes text) except -1:
    put_header(w, field, len(text))
    return put_bytes(w, <const char*>text, len(text))


@cython.no_gc
@cython.freelist(2)
cdef class PredictWriter:
    """Measures the tensors of one message as they are added, and then writes it."""

    def __cinit__(self):
        self.entries = []

    cdef int add(self, bytes name, TensorCore tensor, Layout layout) except -1:
        cdef TensorPlan plan = plan_tensor(tensor, layout, TENSOR_DEPTH)
        self.entries.append(name)
        self.entries.append(plan)
        self.size += get_delimited_size(get_entry_size(name, plan.size))
        return 0

    cdef bytes finish(self, bint request, tuple spec, object output_filter):
        """Return a request or a response. `spec` is None, or a ModelSpec's four fields."""
        cdef ModelSpecPlan spec_plan = None if spec is None else plan_spec(spec)
        cdef Py_ssize_t spec_size = 0 if spec is None else get_delimited_size(spec_plan.size)
        cdef Py_ssize_t size = self.size + spec_size
        cdef Py_ssize_t i
        cdef TensorPlan plan
        cdef Writer w
        output_names = [encode_text(name, "a name in output_filter") for name in output_filter]
        for key in output_names:
            size += get_delimited_size(len(key))
        check_message_size(size)

        result = allocate_bytes(size, &w)
        if request and spec is not None:
            spec_plan.write(&w, 1)
        for i in range(0, len(self.entries), 2):
            plan = <TensorPlan>self.entries[i + 1]
            put_entry(&w, 2 if request else 1, <bytes>self.entries[i], plan.size)
            plan.write(&w)
        if not request and spec is not None:
            spec_plan.write(&w, 2)
        for key in output_names:
            put_text(&w, OUTPUT_FILTER, key)
        check_filled(&w)
        return result


cdef tuple read_predict(
    bint request, object data, ResultClasses classes, object copy, object max_bytes
):
    """Return a message's ModelSpec fields or None, its tensors, and its output filter."""
    cdef TensorReader reader = make_tensor_reader(data, classes, copy, max_bytes)
    try:
        fields = read_fields(request, reader, copy)
    except DecodeError as error:
        raise add_message_context(
            error, "PredictRequest" if request else "PredictResponse"
        ) from None
    reader.finish()
    return fields


cdef tuple read_fields(bint request, TensorReader reader, object copy):
    cdef Span source = reader.source, merged
    cdef Reader r = make_span_reader(source), key, value
    cdef uint32_t tag, spec_field = 1 if request else 2, map_field = 2 if request else 1
    cdef list spec = None, output_names = []
    cdef dict tensors = {}
    cdef bint limits_retention = copy is None and source.size > MAX_RETAINED_BYTES
    check_has_known_field(r, OUTPUT_FILTER if request else 2)
    if limits_retention:
        raise_mmap_threshold()  # or each call faults in new pages for the copies
    while tag := read_tag(&r):
        poll_signals(&reader.work, TENSOR_COST)
        if tag == spec_field << 3 | DELIMITED:
            spec = spec or ["", None, None, None]
            read_spec(&r, spec)
        elif tag == map_field << 3 | DELIMITED:
            merged = read_entry(&r, &key, &value)
            reader.consume_overhead(
                TENSOR_COST + OBJECT_COST + get_remaining(&key), get_offset(&key)
            )
            name = decode_text(&key, "tensor name")
            reader.source = source if merged is None else merged
            if limits_retention:
                # A view retains the entire message, so copy a tensor that is under half of it.
                reader.copy = True if get_remaining(&value) < source.size // 2 else None
            try:
                if merged is not None:
                    reader.consume_overhead(merged.size, get_offset(&key))
                tensors[name] = reader.read(&value)
            except DecodeError as error:
                raise error.add_context(f"{'input' if request else 'output'} {name!r}") from None
        elif request and tag == OUTPUT_FILTER << 3 | DELIMITED:
            read_delimited(&r, &key)
            reader.consume_overhead(OBJECT_COST + get_remaining(&key), get_offset(&key))
            output_names.append(decode_text(&key, "a name in output_filter"))
        else:
            skip_field(&r, tag)
    # Field 1 of a PredictionLog or an Example also parses as a ModelSpec. Its `name` is then a
    # nested message, which starts with the tag of field 1: 0x0A, a line feed.
    if request and not tensors and spec is not None and spec[0].startswith("\n"):
        raise DecodeError("expected inputs or a model name, got a nested message in ModelSpec.name")
    return spec, tensors, tuple(output_names)


cdef int read_spec(Reader* r, list spec) except -1:
    """Merge a ModelSpec into a list of its four fields."""
    cdef Reader message, part
    cdef uint64_t version
    cdef uint32_t tag
    read_message(r, &message)
    while tag := read_tag(&message):
        if tag == 1 << 3 | DELIMITED:
            read_delimited(&message, &part)
            spec[0] = decode_text(&part, "model name")
        elif tag == 2 << 3 | DELIMITED:
            read_message(&message, &part)
            spec[1], spec[3] = spec[1] or 0, None
            while tag := read_tag(&part):
                if tag == 1 << 3 | VARINT:
                    read_varint(&part, &version)
                    spec[1] = <int64_t>version
                elif tag == 2 << 3 | DELIMITED:
                    # Requests and responses use opposite field numbers, so a map entry parses as
                    # a ModelSpec. Detect that by the tensor_shape field of the entry's value.
                    raise DecodeError("expected an integer in ModelSpec.version, got a tensor")
                else:
                    skip_field(&part, tag)
        elif tag == 3 << 3 | DELIMITED:
            read_delimited(&message, &part)
            spec[2] = decode_text(&part, "signature_name") or None
        elif tag == 4 << 3 | DELIMITED:
            read_delimited(&message, &part)
            spec[1], spec[3] = None, decode_text(&part, "version_label")
        else:
            skip_field(&message, tag)
    return 0
