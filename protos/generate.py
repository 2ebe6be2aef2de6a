"""Compile the .proto files into tfcore's descriptor set, and write the stub for its classes.

Run it with `make protos`. With --check it changes nothing, and fails if either file is stale.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field

PROTO_DIRECTORY = Path(__file__).resolve().parent
OUTPUT_DIRECTORY = PROTO_DIRECTORY.parent / "tfcore" / "protos"

# Any other scalar is an integer or an enum.
SCALAR_TYPES = {
    Field.TYPE_BOOL: "bool",
    Field.TYPE_BYTES: "bytes",
    Field.TYPE_DOUBLE: "float",
    Field.TYPE_FLOAT: "float",
    Field.TYPE_STRING: "str",
}

STUB_HEADER = """\
# Written by protos/generate.py. Do not edit.
import builtins
from collections.abc import Iterable, Mapping

from google.protobuf.internal import containers
from google.protobuf.message import Message
"""


def compile_descriptors() -> bytes:
    """Return the descriptor set of all .proto files, in dependency order."""
    names = sorted(path.name for path in PROTO_DIRECTORY.glob("*.proto"))
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, "descriptors.pb")
        protoc = [
            sys.executable,
            "-m",
            "grpc_tools.protoc",
            f"-I{PROTO_DIRECTORY}",
            "--include_imports",
        ]
        subprocess.run([*protoc, f"--descriptor_set_out={output}", *names], check=True)
        return output.read_bytes()


def format_element_type(field: Field) -> str:
    """Return the annotation for one value of a field."""
    if field.type == Field.TYPE_MESSAGE:
        return re.sub(r"^[.a-z]+", "", field.type_name)  # strip the package
    return f"builtins.{SCALAR_TYPES.get(field.type, 'int')}"


def format_field_types(message: DescriptorProto, field: Field) -> tuple[str, str]:
    """Return a field's annotations as an attribute and as a constructor argument."""
    element = format_element_type(field)
    for nested in message.nested_type:
        if nested.options.map_entry and element.endswith(f".{nested.name}"):
            pair = ", ".join(map(format_element_type, nested.field))
            kind = "Message" if nested.field[1].type == Field.TYPE_MESSAGE else "Scalar"
            return f"containers.{kind}Map[{pair}]", f"Mapping[{pair}]"
    argument = f"{element} | builtins.str" if field.type == Field.TYPE_ENUM else element
    if field.type == Field.TYPE_MESSAGE:
        argument += " | Mapping[builtins.str, builtins.object]"
    if field.label != Field.LABEL_REPEATED:
        return element, argument
    kind = "Composite" if field.type == Field.TYPE_MESSAGE else "Scalar"
    return f"containers.Repeated{kind}FieldContainer[{element}]", f"Iterable[{argument}]"


def format_class_stub(message: DescriptorProto) -> list[str]:
    """Return the lines that declare a message class."""
    body = []
    for nested in message.nested_type:
        if not nested.options.map_entry:
            body += format_class_stub(nested)
    types = {field.name: format_field_types(message, field) for field in message.field}
    body += [f"{name}: {attribute}" for name, (attribute, _) in types.items()]
    body += ["def __init__(", "    self,", *["    *,"] * bool(types)]
    body += [f"    {name}: {argument} | None = ...," for name, (_, argument) in types.items()]
    body += [") -> None: ..."]
    return [f"class {message.name}(Message):", *(f"    {line}" for line in body)]


def format_stub(descriptors: bytes) -> bytes:
    """Return the type stub for every class in a descriptor set."""
    files = FileDescriptorSet.FromString(descriptors).file
    classes = [
        "\n".join(format_class_stub(message)) for file in files for message in file.message_type
    ]
    return (STUB_HEADER + "\n" + "\n\n".join(classes) + "\n").encode()


def main() -> None:
    """Write or check the generated files."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    descriptors = compile_descriptors()
    for name, content in {
        "descriptors.pb": descriptors,
        "__init__.pyi": format_stub(descriptors),
    }.items():
        if not check:
            (OUTPUT_DIRECTORY / name).write_bytes(content)
        elif (OUTPUT_DIRECTORY / name).read_bytes() != content:
            sys.exit(f"{OUTPUT_DIRECTORY / name} is stale: run `make protos`")


if __name__ == "__main__":
    main()
