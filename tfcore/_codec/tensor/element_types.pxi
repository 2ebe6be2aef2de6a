"""DTYPE_INFO as C values, with the encoding of each dtype's typed TensorProto field."""

from tfcore._codec.wire cimport DELIMITED, FIXED32, FIXED64, VARINT

from tfcore.dtypes import DTYPE_INFO

cdef dict FIELDS = {  # name: (field number, wire type of one value, bits of the protobuf type)
    "float_val": (5, FIXED32, 32),
    "double_val": (6, FIXED64, 64),
    "int_val": (7, VARINT, 32),
    "string_val": (STRING_VAL, DELIMITED, 0),
    "scomplex_val": (9, FIXED32, 32),
    "int64_val": (10, VARINT, 64),
    "bool_val": (11, VARINT, 1),
    "dcomplex_val": (12, FIXED64, 64),
    "half_val": (13, VARINT, 32),
    "resource_handle_val": (HANDLE_VAL, DELIMITED, 0),
    "variant_val": (VARIANT_VAL, DELIMITED, 0),
    "uint32_val": (16, VARINT, 32),
    "uint64_val": (17, VARINT, 64),
    "float8_val": (FLOAT8_VAL, DELIMITED, 0),
}
cdef dict KINDS = {"bool": BOOL, "string": STRING, "resource": RESOURCE, "variant": VARIANT}
cdef NumericEncoding[LAST_TYPED + 1] FIELD_ENCODINGS


cdef class ElementType:
    def __cinit__(self, dtype):
        info = DTYPE_INFO[dtype]
        self.dtype, self.number, self.content = dtype, dtype, info.content
        self.kind = KINDS.get(info.kind, NUMBER)
        self.itemsize = (info.bits + 7) // 8
        self.component_count = 2 if info.kind == "complex" else 1
        self.encoding.field, self.encoding.wire, self.encoding.wire_bits = FIELDS[info.field]
        self.encoding.width = self.itemsize // self.component_count
        self.encoding.bits = info.bits // self.component_count
        self.encoding.is_signed = info.kind == "int"
        FIELD_ENCODINGS[self.encoding.field] = self.encoding

    cdef object get_numpy_dtype(self):
        if self.cached_numpy_dtype is None:  # deferred, because it may import ml_dtypes
            self.cached_numpy_dtype = self.dtype.numpy_dtype
        return self.cached_numpy_dtype


cdef tuple TYPES = (None, *map(ElementType, DTYPE_INFO))


cdef ElementType get_element_type(long long number):
    """Return the type with the enum value `number`, or None if it is not a tensor dtype."""
    return <ElementType>TYPES[number] if 0 <= number < len(TYPES) else None


cdef const NumericEncoding* get_field_encoding(uint32_t field) noexcept:
    """Return the encoding of a typed field. Only its wire properties apply to every dtype."""
    return &FIELD_ENCODINGS[field]


cdef str get_field_name(uint32_t field):
    return [name for name in FIELDS if FIELDS[name][0] == field][0]
