"""The cold paths of memory_limit.pxd."""

from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.stdint cimport INT64_MAX

from tfcore.errors import DecodeError, InvalidArgumentError


cdef int64_t as_limit(object max_bytes) except -1:
    cdef int overflow
    cdef int64_t limit = PyLong_AsLongLongAndOverflow(max_bytes, &overflow)
    if overflow > 0:
        return INT64_MAX
    if limit < 0:
        raise InvalidArgumentError(f"max_bytes must not be negative, got {max_bytes}")
    return limit


cdef int raise_limit_exceeded(
    Budget budget, int64_t count, int64_t item_size, Py_ssize_t offset
) except -1 nogil:
    with gil:
        required_bytes = <object>count * item_size + (budget.limit - budget.remaining)
        raise DecodeError(
            f"the values need at least {required_bytes} bytes, "
            f"over max_bytes of {budget.limit}",
            offset,
        )
