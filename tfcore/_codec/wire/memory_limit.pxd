# Counts the memory that one call allocates against its `max_bytes` argument.

from libc.stdint cimport int64_t


cdef struct Budget:
    int64_t limit
    int64_t remaining

cdef int64_t as_limit(object max_bytes) except -1
cdef int raise_limit_exceeded(
    Budget budget, int64_t count, int64_t item_size, Py_ssize_t offset
) except -1 nogil


cdef inline int init_budget(Budget* budget, object max_bytes) except -1:
    budget.remaining = budget.limit = as_limit(max_bytes)
    return 0


cdef inline int consume_budget(
    Budget* budget, int64_t count, int64_t item_size, Py_ssize_t offset
) except -1 nogil:
    cdef int64_t cost
    if unlikely(multiply_overflows(count, item_size, &cost) or cost > budget.remaining):
        return raise_limit_exceeded(budget[0], count, item_size, offset)
    budget.remaining -= cost
    return 0
