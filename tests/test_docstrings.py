"""Every public class and function has a doctest example, and every example runs.

The examples are extracted from the source files, because doctest's finder misses extensions.
"""

import ast
import doctest
import importlib
import re

import pytest

from tests.module_sources import MODULE_SOURCES
from tests.public import PUBLIC_OBJECTS

PROMPT = re.compile(r"^ *>>> ", re.MULTILINE)
SOURCES = {module: text for module, text in MODULE_SOURCES.items() if PROMPT.search(text)}
MESSAGES = {name: value for name, value in PUBLIC_OBJECTS.items() if hasattr(value, "DESCRIPTOR")}
NAMES = {name.rpartition(".")[2]: value for name, value in reversed(PUBLIC_OBJECTS.items())}


def run_doctests(docstrings, module):
    """Return the number of examples that failed and the number that ran."""
    names, runner = NAMES | vars(importlib.import_module(module)), doctest.DocTestRunner()
    for docstring in docstrings:
        runner.run(doctest.DocTestParser().get_doctest(docstring, names, module, module, 0))
    return runner.failures, runner.tries


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_public_object_has_example(name):
    assert PROMPT.search(PUBLIC_OBJECTS[name].__doc__)


def test_sources_include_modules_and_extensions():
    assert {"tfcore.tensor", "tfcore._codec.string_list"} <= SOURCES.keys()


@pytest.mark.parametrize("module", SOURCES)
def test_module_doctests_pass(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    literals = re.findall(r'r?""".*?"""', SOURCES[module], re.DOTALL)
    docstrings = map(ast.literal_eval, filter(PROMPT.search, literals))
    assert run_doctests(docstrings, module) == (0, len(PROMPT.findall(SOURCES[module])))


@pytest.mark.parametrize("name", MESSAGES)
def test_message_class_doctest_passes(name):
    assert run_doctests([MESSAGES[name].__doc__], "tfcore.protos")[0] == 0
