"""Tracks the files that this process writes in place, so that readers can stop before new data.

Without a size snapshot, appending a file's records to the same file would never terminate.
"""

import contextlib
import os
import weakref
from typing import Any

__all__ = ["OPEN_OUTPUTS", "get_open_output_sizes"]

OPEN_OUTPUTS: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def get_open_output_sizes() -> dict[tuple[int, int], int]:
    """Return the current size of each local file open for writing, by device and inode."""
    sizes = {}
    for reference in OPEN_OUTPUTS.valuerefs():  # a list, which other threads cannot modify
        with contextlib.suppress(AttributeError, OSError, ValueError):  # no descriptor, or closed
            if (output := reference()) and output.is_verbatim:
                status = os.fstat(output.file.fileno())
                sizes[status.st_dev, status.st_ino] = status.st_size
    return sizes
