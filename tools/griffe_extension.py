"""Adapts objects that are inspected at run time for the generated API reference."""

import contextlib
import inspect
import re
from typing import Any

import griffe

DOCTEST_PARAGRAPH = re.compile(r"^>>> .*?(?=\n\n|\Z)", re.MULTILINE | re.DOTALL)
PARAMETER_KINDS = {kind.name.upper(): kind for kind in griffe.ParameterKind}


def make_constructor(cls: type) -> griffe.Function:
    """Return an `__init__` with the parameters that `inspect.signature` reports for `cls`."""
    parameters = [
        griffe.Parameter(
            parameter.name,
            kind=PARAMETER_KINDS[parameter.kind.name],
            default=None if parameter.default is parameter.empty else repr(parameter.default),
        )
        for parameter in inspect.signature(cls).parameters.values()
    ]
    return griffe.Function("__init__", parameters=griffe.Parameters(*parameters))


class RuntimeObjects(griffe.Extension):
    """Formats doctests as code, and finds the constructors of extension and generated classes."""

    def on_instance(self, *, obj: griffe.Object, **kwargs: Any) -> None:
        """Put each doctest paragraph of the docstring in a code fence."""
        if obj.docstring:
            obj.docstring.value = DOCTEST_PARAGRAPH.sub(
                r"```pycon\n\g<0>\n```", obj.docstring.value
            )

    def on_class_members(self, *, node: Any, cls: griffe.Class, **kwargs: Any) -> None:
        """Replace the inspected constructors, which are often `(*args, **kwargs)`."""
        for name in "__new__", "__init__":
            cls.members.pop(name, None)
        with contextlib.suppress(ValueError):  # exceptions and protobuf messages have no signature
            cls.set_member("__init__", make_constructor(node.obj))
