# Polls for signals in long loops, so that Ctrl-C interrupts them.

cdef enum:
    SIGNAL_POLL_INTERVAL = 1 << 25  # in bytes; an object or a record counts as about 64

cdef int check_signals() except -1 nogil


cdef inline int poll_signals(Py_ssize_t* work, Py_ssize_t amount) except -1 nogil:
    """Add `amount` to the counter `work`, and run signal handlers at each polling interval.

    A handler can run arbitrary code, so the caller must hold no pointer that Python code could
    invalidate.
    """
    work[0] += amount
    if unlikely(work[0] >= SIGNAL_POLL_INTERVAL):
        work[0] = 0
        check_signals()
    return 0
