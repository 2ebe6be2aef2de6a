"""Reads the values of protobuf `double` and `float` fields."""

from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy

from tfcore._codec.wire cimport Reader, read_fixed32, read_fixed64


cdef inline double __fastcall read_double(Reader* r) except? -1:
    cdef uint64_t bits
    cdef double value
    read_fixed64(r, &bits)
    memcpy(&value, &bits, 8)
    return value


cdef inline double __fastcall read_float(Reader* r) except? -1:
    cdef uint32_t bits
    cdef float value
    read_fixed32(r, &bits)
    memcpy(&value, &bits, 4)
    return value
