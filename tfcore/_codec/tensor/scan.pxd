from libc.stdint cimport int64_t, uint32_t

from tfcore._codec.wire cimport Reader, Shape


cdef struct TypedFieldSpan:  # all occurrences of one typed field
    Reader fields  # from the tag of the first occurrence to the end of the last
    Reader last  # the value of the last occurrence, if it is length-delimited
    Py_ssize_t count  # of values
    Py_ssize_t payload  # total bytes of the strings or messages

cdef struct TensorScan:
    Py_ssize_t offset  # of the message
    int64_t dtype
    int64_t size  # the number of elements
    Shape shape
    Reader content
    uint32_t present_mask  # one bit per typed field; `typed_fields` is valid only for set bits
    TypedFieldSpan[LAST_TYPED + 1] typed_fields

cdef ElementType scan_tensor(Reader* r, TensorScan* scan)
cdef int check_has_known_field(Reader message, uint32_t last) except -1


cdef inline void init_field_span(TypedFieldSpan* span, const Reader* r) noexcept:
    span.fields = span.last = Reader(r.pos, r.pos, r.origin, r.depth)
    span.count = span.payload = 0
