"""The commit protocol: stage, sync, commit. A file under its final name is complete.

| Destination                | Staged in                   | Committed by                      |
|----------------------------|-----------------------------|-----------------------------------|
| A local path               | A hidden sibling file       | fsync, rename, fsync of directory |
| S3, GCS                    | An incomplete upload        | Completing the upload             |
| Another fsspec URL         | A hidden sibling file       | A rename, or a copy and a delete  |
| Pipe, device, file object  | Not staged                  | A flush                           |
"""

from tfcore._io.outputs.base import Output
from tfcore._io.outputs.factory import open_output
from tfcore._io.outputs.group import OutputGroup
from tfcore._io.outputs.operations import (
    call_with_directory_lock,
    make_directory,
    remove_file,
    sync_directory,
    warn_on_failure,
)

__all__ = [
    "Output",
    "OutputGroup",
    "call_with_directory_lock",
    "make_directory",
    "open_output",
    "remove_file",
    "sync_directory",
    "warn_on_failure",
]
