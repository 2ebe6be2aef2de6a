"""Writes the code blocks of each documentation page as a module, so that mypy can check them.

Usage: python tools/extract_doc_examples.py OUTPUT_DIRECTORY
"""

import doctest
import re
import shutil
import sys
from pathlib import Path

CODE_BLOCK = re.compile(r"^```(python|py|pycon)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def extract_source(page: Path) -> str:
    """Return the page's code, without the doctest examples that are expected to raise."""
    sources = []
    for language, text in CODE_BLOCK.findall(page.read_text()):
        if language == "pycon":
            examples = doctest.DocTestParser().get_examples(text)
            text = "".join(example.source for example in examples if example.exc_msg is None)
        sources.append(text)
    return "\n".join(sources)


if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    shutil.rmtree(output_directory, ignore_errors=True)
    output_directory.mkdir(parents=True)
    for page in Path("README.md"), *Path("docs").rglob("*.md"):
        if source := extract_source(page):
            (output_directory / f"doc_{page.stem.replace('-', '_')}.py").write_text(source)
