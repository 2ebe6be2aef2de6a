"""Chooses a writer's compression, and checks that records appended to a file will be readable."""

import collections
import sys

from tfcore._codec.frames import HEADER_SIZE, is_header
from tfcore._io import File
from tfcore._io.outputs import Output
from tfcore.errors import DecodeError, InvalidArgumentError, TruncatedError
from tfcore.records._compression import PREFIX_SIZE, detect_compression
from tfcore.records._reader import read_records

__all__ = ["select_compression"]


def select_compression(output: Output, requested: str | None) -> str:
    """Return the compression to write: `requested`, that of the existing records, or by name.

    Raises:
        InvalidArgumentError: The new records could not be read after the existing content.
        TruncatedError: The existing content is uncompressed, and ends inside a record.
    """
    if requested == "zlib" and output.has_content():
        raise InvalidArgumentError(
            f"cannot append to {output.name} with compression='zlib': TensorFlow reads only the "
            "first zlib stream of a file; use 'gzip' or no compression"
        )
    if output.existing_content:
        existing = _detect_existing_compression(output.existing_content, output.is_append_mode)
        if existing is not None:
            if requested not in (None, existing) or existing not in ("", "gzip"):
                raise InvalidArgumentError(
                    f"cannot append with compression={requested!r} to {output.name}, which holds "
                    f"{existing or 'uncompressed'} records: the new records would be unreadable"
                )
            if not existing:
                _check_last_record(output.existing_content)
            return existing
    if requested is None:
        return "gzip" if output.is_verbatim and output.name.lower().endswith(".gz") else ""
    return requested


def _detect_existing_compression(content: File, is_append_mode: bool) -> str | None:
    """Return the compression of a record file, or None if `content` is not a record file."""
    with content.open() as file:
        prefix = file.read_at(0, PREFIX_SIZE)
    if is_header(prefix):
        return ""
    compression = detect_compression(prefix)
    if not is_append_mode:  # The caller may have written a header of its own.
        return compression if compression == "gzip" else None
    return compression or ("" if len(prefix) < HEADER_SIZE else None)


def _check_last_record(content: File) -> None:
    """Raise if the file ends inside a record. Only a scan from the start can determine that."""

    def raise_if_truncated(error: DecodeError) -> None:
        if isinstance(error, TruncatedError):
            raise TruncatedError(
                f"cannot append to a file that ends inside a record: {error.reason}; to repair it, "
                "rewrite it from read_records(path, on_damage=...)",
                error.offset,
            )

    records = read_records(content, on_damage=raise_if_truncated, max_bytes=sys.maxsize)
    collections.deque(records, maxlen=0)
