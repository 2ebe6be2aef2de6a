"""The tensor values in a V1 checkpoint: every SSTable value except the metadata.

Each is a SavedTensorSlices whose field 2 is {name 1, slice 2, data 3}. `data` is a TensorProto with
its values in a typed field, and with neither a dtype nor a shape.
"""

from libc.stdint cimport INT64_MAX, int64_t

from tfcore._codec.tensor cimport (
    ElementType, ResultClasses, TensorScan, decode_tensor, get_element_type, scan_tensor,
)
from tfcore._codec.wire cimport (
    DELIMITED, Reader, Shape, Span, Writer, allocate_span, as_span, copy_block, find_field,
    get_number_size, get_remaining, get_shape_size, make_reader, make_span_reader, make_span_writer,
    put_number, put_shape, read_message, reserve_bytes, set_dims,
)

from tfcore.errors import DecodeError


def read_saved_slice(value, dtype, tuple shape not None, ResultClasses classes not None):
    """Decode the tensor in the SSTable `value`, which must have exactly the elements of `shape`."""
    cdef Span source = as_span(value)
    cdef Reader r = make_span_reader(source), saved_slice, data = make_reader(source.data, 0)
    cdef ElementType element = get_element_type(dtype)
    cdef Shape dims
    cdef TensorScan scan
    if not find_field(&r, 2 << 3 | DELIMITED):
        raise DecodeError("the SavedTensorSlices is missing its 'data' field")
    read_message(&r, &saved_slice)
    if find_field(&saved_slice, 3 << 3 | DELIMITED):
        read_message(&saved_slice, &data)

    set_dims(&dims, shape)
    cdef Span message = allocate_span(
        get_number_size(element.number) + get_shape_size(&dims) + get_remaining(&data)
    )
    cdef Writer w = make_span_writer(message)
    put_number(&w, 1, element.number)
    put_shape(&w, &dims)
    copy_block(reserve_bytes(&w, get_remaining(&data)), data.pos, get_remaining(&data))

    # A TensorProto may omit trailing values, but in a checkpoint that indicates data loss.
    r = make_span_reader(message)
    if scan_tensor(&r, &scan) is not element or scan.shape.rank != dims.rank:
        raise DecodeError("the slice's TensorProto must not set dtype or tensor_shape")
    cdef int64_t count = 0
    if scan.present_mask & 1U << element.encoding.field:
        count = scan.typed_fields[element.encoding.field].count // element.component_count
    if count != scan.size:
        raise DecodeError(f"expected {scan.size} values for shape {list(shape)}, got {count}")
    return decode_tensor(message, classes, None, INT64_MAX)
