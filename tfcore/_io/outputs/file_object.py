"""Writes directly to a caller's file object."""

import contextlib
import io
import os
import sys
from typing import Any

from tfcore._io.inputs import get_raw_file
from tfcore._io.outputs.base import Output
from tfcore._io.paths import File, LocalPath, Url, as_file, get_file_object_name

__all__ = ["FileObjectOutput"]


class FileObjectOutput(Output):
    """A caller's binary file object, which needs only `write`, and is left open."""

    def __init__(self, file: Any) -> None:
        super().__init__(file, get_file_object_name(file, "write"))
        unwrapped = getattr(file, "file", file)  # `tempfile` wraps its files.
        is_fsspec_file = hasattr(file, "fs")
        self.is_verbatim = is_fsspec_file or get_raw_file(unwrapped) is not None
        # Any other class may depend on the calling thread, as a database connection does.
        self.allows_any_thread = is_fsspec_file or (
            isinstance(unwrapped, io.IOBase)
            and type(file).__module__.partition(".")[0] in sys.stdlib_module_names
        )
        mode = getattr(file, "mode", None)
        self.is_append_mode = self.is_verbatim and isinstance(mode, str) and "a" in mode
        self.existing_content = self._find_existing_content()

    def has_content(self) -> bool:
        return super().has_content() or self._get_position() > 0

    def _get_position(self) -> int:
        try:
            return int(self.file.tell())
        except AttributeError, OSError:  # a pipe, or an object that only writes
            return 0

    def _find_existing_content(self) -> File | None:
        """Return the file's content, if it is readable and the next write extends it."""
        file, position = self.file, self._get_position()
        if not position and not self.is_append_mode:
            return None
        if type(file) is io.BytesIO:
            content = file.getvalue()
            return as_file(io.BytesIO(content)) if position == len(content) else None
        if self.is_verbatim:
            with contextlib.suppress(AttributeError, OSError):  # no descriptor, or no read access
                file.flush()
                status = os.fstat(file.fileno())
                is_at_end = self.is_append_mode or position == status.st_size
                if is_at_end and status.st_size and os.path.samestat(status, os.stat(self.name)):
                    return LocalPath(self.name) if os.access(self.name, os.R_OK) else None
                return None
            if self.is_append_mode and position and hasattr(file, "fs"):
                url = Url(file.fs, file.path, self.name)
                return url if url.exists() else None
        return None

    def _close_file(self) -> None:
        self.flush()
