"""Docstrings for the message classes, which protobuf creates without one."""

from typing import Any

__all__ = ["format_docstring"]

# For each class that `tfcore` exports: the example's code after the class name, and its output.
_EXAMPLES = {
    "AttrValue": ("(list={'i': [1, 2]}).WhichOneof('value')", "'list'"),
    "DeviceAttributes": ("(device_type='GPU', locality={'bus_id': 1}).locality.bus_id", "1"),
    "DeviceLocality": ("(numa_node=1).SerializeToString().hex()", "'1001'"),
    "KernelDef": ("(op='Add', constraint=[{'name': 'T'}]).constraint[0].name", "'T'"),
    "KernelList": ("(kernel=[{'op': 'Add', 'device_type': 'CPU'}]).kernel[0].op", "'Add'"),
    "ResourceHandleProto": ("(container='localhost', name='weights').name", "'weights'"),
    "TensorProto": (".FromString(bytes.fromhex('0803 1200 3a0107')).int_val[:]", "[7]"),
    "TensorShapeProto": ("(dim=[{'size': -1}, {'size': 3}]).dim[1].size", "3"),
    "VariantTensorDataProto": ("(type_name='Pair', metadata=b'v1').metadata", "b'v1'"),
}


def format_docstring(descriptor: Any) -> str:
    """Return the docstring of a message's class."""
    fields = ", ".join(field.name for field in descriptor.fields)
    text = f"The protobuf message {descriptor.full_name}. Fields: {fields}."
    if descriptor.name in _EXAMPLES:
        call, result = _EXAMPLES[descriptor.name]
        text += f"\n\n>>> {descriptor.name}{call}\n{result}\n"
    return text
