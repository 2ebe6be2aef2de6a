"""`inspect` and `typing` work on every public class and function."""

import importlib.machinery
import inspect
import sys
import typing

import pytest

from tests.public import PUBLIC_OBJECTS

IMMUTABLE_TYPE_FLAG = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE, which only compiled classes have


def is_compiled(value):
    if not isinstance(value, type):
        return not inspect.isfunction(inspect.unwrap(value))
    module = sys.modules[value.__module__]
    is_extension = isinstance(module.__loader__, importlib.machinery.ExtensionFileLoader)
    return is_extension or bool(value.__flags__ & IMMUTABLE_TYPE_FLAG)


# protobuf creates the message classes at run time, so they have no source or signature.
OBJECTS = {
    name: value for name, value in PUBLIC_OBJECTS.items() if not hasattr(value, "DESCRIPTOR")
}


@pytest.mark.parametrize("name", [name for name in OBJECTS if not is_compiled(OBJECTS[name])])
def test_getsource_returns_definition(name):
    value = OBJECTS[name]
    keyword = "class" if isinstance(value, type) else "def"
    assert f"{keyword} {value.__name__}" in inspect.getsource(value)


@pytest.mark.parametrize("name", OBJECTS)
def test_get_type_hints_resolves_annotations(name):
    value = OBJECTS[name]
    members = inspect.getmembers(value, inspect.isfunction) if isinstance(value, type) else []
    methods = [method for key, method in members if key == "__init__" or key[0] != "_"]
    for annotated in (value, *methods):
        assert typing.get_type_hints(annotated).keys() >= inspect.get_annotations(annotated).keys()


@pytest.mark.parametrize("name", OBJECTS)
def test_signature_is_available(name):
    value = OBJECTS[name]
    if isinstance(value, type) and issubclass(value, Exception):
        value = value.__init__  # built-in exception classes have no signature
    assert isinstance(inspect.signature(value), inspect.Signature)
