"""The fuzz targets and their seeds, which come from the golden files.

A target accepts arbitrary bytes and returns whether they decoded. It catches only tfcore's own
errors. Any value that decodes must survive an encoding round trip.
"""

import importlib
import pkgutil

from tests.fuzz.targets.support import TARGETS

__all__ = ["TARGETS"]

for module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{module.name}")
