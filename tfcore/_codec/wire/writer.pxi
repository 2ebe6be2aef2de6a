"""The cold paths of the writer in writer.pxd."""

from libc.stdint cimport INT32_MAX

from tfcore.errors import InvalidArgumentError


cdef int raise_input_changed() except -1 nogil:
    with gil:
        raise InvalidArgumentError("the input changed during the call")


cdef int check_message_size(Py_ssize_t size) except -1:
    if size > INT32_MAX:
        raise InvalidArgumentError(
            f"the message would take at least {size} bytes; protobuf's limit is under 2 GiB"
        )
    return 0
