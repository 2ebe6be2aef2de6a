"""Detects file formats that tfcore does not read, so that an error can name them."""

import functools
import re

from tfcore._io.inputs import Input

__all__ = ["FORMAT_PREFIX_SIZE", "describe_unsupported_file", "detect_unsupported_format"]

FORMAT_PREFIX_SIZE = 48

# The name of each format, the regular expression for its first bytes, and how to read it.
_FORMATS = [
    ("ArrayRecord", rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f", "read it with array_record"),
    ("Parquet", rb"PAR1", "read it with pyarrow.parquet"),
    ("Arrow IPC", rb"ARROW1", "read it with pyarrow.ipc"),
    ("Avro", rb"Obj\x01", "read it with fastavro"),
    ("ZIP archive (.keras, .npz or PyTorch)", rb"PK\x03\x04", "load it with its own library"),
    ("HDF5 (.h5)", rb"\x89HDF\r\n\x1a\n", "read it with Keras or h5py"),
    ("safetensors", rb'(?!\x1f\x8b\x08)....\0\0\0\0\{["}]', "read it with safetensors"),
    ("NumPy (.npy)", rb"\x93NUMPY", "read it with numpy.load"),
    ("Git LFS pointer", rb"version https://git-lfs", "download the data with `git lfs pull`"),
    ("HTML", rb"(?i:\s*<(?:!doctype html|html))", "the server may have sent a login or error page"),
    ("Zstandard", rb"\x28\xb5\x2f\xfd", "decompress it first"),
    ("bzip2", rb"BZh[1-9]1AY&SY", "decompress it first"),
    ("xz", rb"\xfd7zXZ\0", "decompress it first"),
]


@functools.cache
def _compile_signatures() -> re.Pattern[bytes]:
    return re.compile(b"|".join(b"(%s)" % regex for _, regex, _ in _FORMATS), re.DOTALL)


def detect_unsupported_format(prefix: bytes) -> str | None:
    """Return the name of the format whose signature starts `prefix`, or None."""
    match = _compile_signatures().match(prefix)
    return _FORMATS[match.lastindex - 1][0] if match and match.lastindex else None


def describe_unsupported_file(file: bytes | Input) -> str:
    """Return a clause that names the format of a prefix or a seekable file, or an empty string."""
    prefix = file if isinstance(file, bytes) else file.read_at(0, FORMAT_PREFIX_SIZE)
    detected = detect_unsupported_format(prefix)
    hints = (hint for name, _, hint in _FORMATS if name == detected)
    return f"the file's format is {detected}; {next(hints)}" if detected else ""
