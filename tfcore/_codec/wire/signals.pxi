"""The cold path of signals.pxd."""

from cpython.exc cimport PyErr_CheckSignals


cdef int check_signals() except -1 nogil:
    with gil:
        return PyErr_CheckSignals()
