"""Finds and runs the code blocks of the documentation.

`python` blocks run as code and `pycon` blocks as doctests. `py` blocks need TensorFlow, PyTorch or
a server, and run in tests/interop.
"""

import doctest
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


def parametrize_pages(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def find_code_blocks(page, *languages):
    """Return the language and the text of each block in one of `languages`."""
    pattern = rf"^```({'|'.join(languages)})\n(.*?)^```"
    return re.findall(pattern, page.read_text(), re.MULTILINE | re.DOTALL)


def run_code_blocks(page, *languages, namespace=()):
    """Run the blocks of `page` in order, in one namespace and in the working directory."""
    if page.name == "README.md":  # it reads files that only TensorFlow writes
        Path("tensorflow_datasets").symlink_to(ROOT / "tests" / "data" / "tfds")
        Path("logs").symlink_to(ROOT / "tests" / "data" / "events")
    namespace = {"__name__": "__main__", **dict(namespace)}
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for language, text in find_code_blocks(page, *languages):
        if language == "pycon":
            session = doctest.DocTestParser().get_doctest(text, namespace, page.name, page.name, 0)
            assert runner.run(session, clear_globs=False).failed == 0
            namespace = session.globs
        else:
            exec(compile(text, page.name, "exec"), namespace)
