"""Detects the type of one file from its content, or from its name if the content is corrupt."""

import contextlib
import enum
import re
import zlib

from tfcore import protos
from tfcore._codec.frames import HEADER_SIZE, is_header
from tfcore._io import Location
from tfcore._io.directories import is_data_file_name
from tfcore._io.formats import detect_unsupported_format
from tfcore.checkpoint._resolve import is_sstable
from tfcore.errors import DecodeError
from tfcore.events._runs import is_event_name
from tfcore.protos._parsing import parse_binary
from tfcore.records._reader import read_batches
from tfcore.saved_model._files import read_graph_message

__all__ = ["FileType", "detect_file_type", "has_records_name", "read_file_prefix"]

_PREFIX_SIZE = 4096
_GZIP_MAGIC = b"\x1f\x8b\x08"
# The first entry of an uncompressed index or V1 file has an empty key.
_SSTABLE_PREFIX = b"\0\0"
# These formats replace the expected content when a download fails.
_PLACEHOLDER_FORMATS = "Git LFS pointer", "HTML"

_CHECKPOINT_NAME = re.compile(r"checkpoint|.*\.(index|data-\d+-of-\d+)", re.DOTALL)
_SSTABLE_NAME = re.compile(r".*\.(index|ckpt(-\d+)?)", re.DOTALL)
_GRAPH_NAME = re.compile(r".*\.(pb|pbtxt|meta)", re.DOTALL)
_RECORDS_NAME = re.compile(r".*\.(tfrecords?|tfrec|tfr)([-_.]?\d+(-of-\d+)?)?(\.gz)?", re.DOTALL)
_SHARD_NAME = re.compile(r".*\d-of-\d+(\.gz)?", re.DOTALL)
_TEXT_PREFIX = re.compile(rb"[^\0-\x08\x0e-\x1f]{%d}" % HEADER_SIZE)
# Any first field of a SavedModel, a MetaGraphDef or a GraphDef, in binary or text format.
_POSSIBLE_GRAPH_PREFIX = re.compile(rb"[\x08\x0a\x12\x22]|(\xef\xbb\xbf)?\s*(#|\w+\s*[:{])")
# The start of those messages as TensorFlow writes them, which identifies a truncated one.
_GRAPH_SIGNATURE = re.compile(
    rb"""\x08\x01\x12                                      # schema version 1, then a MetaGraphDef
    | \x0a[\x80-\xff]{0,4}[\0-\x7f]\x0a.[\w./-]+\x12.[A-Z_]  # a NodeDef's name and op
    | \s*(node|meta_graphs|meta_info_def|saved_model_schema_version)\s*[:{]""",
    re.DOTALL | re.VERBOSE,
)


class FileType(enum.Enum):
    """The file types that the command can read."""

    RECORDS = enum.auto()
    EVENTS = enum.auto()
    CHECKPOINT = enum.auto()
    GRAPH = enum.auto()


def detect_file_type(file: Location, *, is_explicit: bool) -> FileType | None:
    """Return the type of a regular file, or None if it is unknown.

    A corrupt file keeps its type where possible, so that reading it reports the corruption.
    `is_explicit` means that the user named the file, which makes its name sufficient evidence.
    """
    with contextlib.suppress(DecodeError), contextlib.closing(read_batches(file)) as batches:
        for batch in batches:
            return FileType.EVENTS if _is_event(batch[0]) else FileType.RECORDS
    name, prefix = file.basename, read_file_prefix(file)
    if is_sstable(file) or (_SSTABLE_NAME.fullmatch(name) and prefix.startswith(_SSTABLE_PREFIX)):
        return FileType.CHECKPOINT
    if is_event_name(name):
        return FileType.EVENTS
    if _starts_with_record_header(prefix):
        return FileType.RECORDS
    if is_explicit and _CHECKPOINT_NAME.fullmatch(name):
        return FileType.CHECKPOINT
    if _is_graph(file, prefix, is_explicit):
        return FileType.GRAPH
    if has_records_name(name, prefix) or (is_explicit and not _decompress_header(prefix)):
        return FileType.RECORDS
    return None


def read_file_prefix(file: Location) -> bytes:
    """Return enough of the start of `file` to detect its format."""
    with file.open() as opened:
        return opened.read(_PREFIX_SIZE)


def _decompress_header(prefix: bytes) -> bytes | None:
    """Return the bytes where the first record header would be, or None for corrupt gzip data."""
    if not prefix.startswith(_GZIP_MAGIC):
        return prefix[:HEADER_SIZE]
    decompressor = zlib.decompressobj(wbits=31)
    try:
        header = decompressor.decompress(prefix, HEADER_SIZE)
    except zlib.error:
        return None
    return header if len(header) == HEADER_SIZE or decompressor.eof else None


def _starts_with_record_header(prefix: bytes) -> bool:
    header = _decompress_header(prefix)
    return header is None or is_header(header)  # Corrupt gzip is an error whatever it contained.


def has_records_name(name: str, prefix: bytes) -> bool:
    """Return whether `name` implies TFRecord, given that the file starts with `prefix`."""
    if not is_data_file_name(name):
        return False
    if _RECORDS_NAME.fullmatch(name):
        return True
    if not _SHARD_NAME.fullmatch(name):
        return False
    # Beam and TFDS also use shard names for text, Parquet and ArrayRecord files.
    if format_name := detect_unsupported_format(prefix):
        return format_name in _PLACEHOLDER_FORMATS
    return not _TEXT_PREFIX.match(_decompress_header(prefix) or b"")


def _is_graph(file: Location, prefix: bytes, is_explicit: bool) -> bool:
    has_graph_name = bool(_GRAPH_NAME.fullmatch(file.basename))
    if has_graph_name and (is_explicit or _GRAPH_SIGNATURE.match(prefix)):
        return True
    if (has_graph_name or is_explicit) and _POSSIBLE_GRAPH_PREFIX.match(prefix):
        with contextlib.suppress(DecodeError):
            read_graph_message(file)
            return True
    return False


def _is_event(record: bytes) -> bool:
    """Return whether `record` is an Event. protobuf parses most other messages as one too."""
    try:
        event = parse_binary(protos.Event, record)
    except DecodeError:
        return False
    return bool(
        event.file_version.startswith("brain.Event")
        or (event.wall_time and event.WhichOneof("what"))
        or any(value.tag and value.WhichOneof("value") for value in event.summary.value)
    )
