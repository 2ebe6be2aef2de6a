"""The source text of each module of tfcore. An extension's text contains the files it includes."""

import re
from collections import defaultdict
from pathlib import Path

import tfcore

ROOT = Path(tfcore.__file__).parents[1]
INCLUDE = re.compile(r'^include "(.+)"$', re.MULTILINE)


def read_source(path):
    return INCLUDE.sub(lambda match: read_source(path.parent / match[1]), path.read_text("utf-8"))


def read_module_sources():
    sources = defaultdict(str)
    for path in sorted(ROOT.glob("tfcore/**/*")):
        if path.suffix in (".py", ".pyx", ".pxd") and (path.parent / "__init__.py").exists():
            module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
            sources[module.removesuffix(".__init__")] += read_source(path)
    return dict(sources)


MODULE_SOURCES = read_module_sources()
