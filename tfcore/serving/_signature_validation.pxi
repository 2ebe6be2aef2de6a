"""Validates a request against a model's signature, and casts its inputs to the model's dtypes.

This is compiled because validation in Python would take longer than the encoding.
"""

from tfcore._codec.tensor cimport TensorCore, borrow_flat

from tfcore.errors import InvalidArgumentError, add_context
from tfcore.tensor import borrow_tensor


cdef validate_inputs(signature, inputs):
    """Return `inputs` as tensors with the dtypes and shapes that `signature` specifies."""
    if type(inputs) is not dict and not hasattr(inputs, "items"):
        raise TypeError(f"inputs must map names to values, got {type(inputs).__name__}")
    specs, tensors = signature.inputs, {}
    for name, value in inputs.items():
        if name not in specs:
            raise make_unknown_name_error(signature, "input", name, specs)
        try:
            tensors[name] = validate_input(specs[name], value)
        except (InvalidArgumentError, TypeError) as error:
            raise add_context(error, f"input {name!r}") from None
    if len(tensors) < len(specs):
        missing = [name for name in specs if name not in tensors and not specs[name].has_default]
        if missing:
            descriptions = ", ".join([f"{name!r} ({specs[name]})" for name in missing])
            raise InvalidArgumentError(
                f"missing inputs of signature {signature.name!r}: {descriptions}"
            )
    return tensors


cdef validate_output_filter(signature, names):
    """Return `names` as a list, after checking that each is an output of `signature`."""
    requested = list(names)
    for name in requested:
        if name not in signature.outputs:
            raise make_unknown_name_error(signature, "output", name, signature.outputs)
    return requested


cdef TensorCore validate_input(object spec, object value):
    if spec.kind != "dense":
        raise InvalidArgumentError(f"Predict supports only dense inputs, got {spec}")
    cdef TensorCore tensor = borrow_flat(value)
    if tensor is None or tensor.element.dtype is not spec.dtype:
        tensor = borrow_tensor(value, spec.dtype.base)
    if not is_compatible_shape(tensor.shape, spec.shape.dims):
        raise InvalidArgumentError(f"expected shape {spec.shape}, got {list(tensor.shape)}")
    return tensor


cdef bint is_compatible_shape(tuple shape, tuple dims) except -1:
    if dims is None:
        return True
    if len(shape) != len(dims):
        return False
    for axis in range(len(dims)):
        if dims[axis] is not None and dims[axis] != shape[axis]:
            return False
    return True


cdef object make_unknown_name_error(object signature, str role, object name, object known):
    return InvalidArgumentError(
        f"signature {signature.name!r} has no {role} {name!r}; expected one of {list(known)}"
    )
