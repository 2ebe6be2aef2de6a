"""Converts the `requested_schema` of an Arrow export into Python objects."""

from cpython.pycapsule cimport PyCapsule_GetPointer

from collections import namedtuple

import numpy as np

from tfcore.errors import InvalidArgumentError

cdef enum:
    MAX_NESTING = 64

# Arrow's format code for each type of number, narrowest first. It packs bools into bits.
NUMBER_FORMATS = {code: np.dtype(dtype) for code, dtype in zip("bcCsSiIlLefg", "?bBhHiIqQefd")}

Field = namedtuple("Field", ["name", "format", "nullable", "children", "dictionary"])


cpdef object read_requested_field(object capsule):
    """Return the `requested_schema` of an export as a Field, or None if there is none."""
    if capsule is None:
        return None
    cdef const ArrowSchema* schema = <ArrowSchema*>PyCapsule_GetPointer(capsule, "arrow_schema")
    if not schema.release:
        raise InvalidArgumentError("the requested Arrow schema was already released")
    return read_field(schema, 0)


cdef object read_field(const ArrowSchema* schema, int depth):
    if depth > MAX_NESTING:
        raise InvalidArgumentError(f"Arrow type nesting exceeds the maximum depth of {MAX_NESTING}")
    return Field(
        schema.name.decode() if schema.name else "",
        schema.format.decode(),
        bool(schema.flags & NULLABLE),
        tuple([read_field(schema.children[i], depth + 1) for i in range(schema.n_children)]),
        read_field(schema.dictionary, depth + 1) if schema.dictionary else None,
    )


cpdef object make_export_error(str description, object requested):
    """Return the error for data that cannot be exported as the `requested` field."""
    name = "an Arrow dictionary" if requested.dictionary else f"the Arrow type {requested.format!r}"
    return InvalidArgumentError(f"{description} cannot be exported as {name}")
