"""Reads PNG chunks, and decodes non-interlaced images of 8 or 16 bits without a palette.

These are the images that `tf.io.encode_png` writes. Pillow decodes the others. It is not used for
these because it reduces 16-bit color to 8 bits, and holds the GIL for most of a small image's time.
"""

import struct
import zlib
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tfcore._codec.example_parser import unfilter_png
from tfcore.errors import DecodeError
from tfcore.records._tensors import decompress_zlib

__all__ = ["PNG_SIGNATURE", "PngImage", "decode_png", "read_png"]

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"

_CHANNEL_COUNTS = {0: 1, 2: 3, 4: 2, 6: 4}  # by color type; type 3 uses a palette
_HEADER = struct.Struct(">8xI4sIIBBHBI")  # the signature and the IHDR chunk
_CHUNK_HEADER = struct.Struct(">I4s")
_CHUNK_OVERHEAD_BYTES = 12  # length, type and CRC


class PngImage(NamedTuple):
    """The header and the compressed pixels of a PNG file."""

    height: int
    width: int
    channel_count: int | None  # None if `decode_png` does not support the image
    bit_depth: int
    transparent_color: bytes  # the tRNS chunk, or empty
    compressed_pixels: bytes


def read_png(data: bytes) -> PngImage:
    """Split a PNG file into its chunks. The zlib stream's checksum covers the pixels."""
    if len(data) < _HEADER.size:
        raise DecodeError(f"truncated PNG: the header needs {_HEADER.size} bytes, got {len(data)}")
    size, chunk_type, width, height, bit_depth, color_type, methods, interlace, crc = (
        _HEADER.unpack_from(data)
    )
    if (size, chunk_type, methods, crc) != (13, b"IHDR", 0, zlib.crc32(data[12:29])):
        raise DecodeError("corrupt PNG: the IHDR chunk is invalid or does not match its CRC")
    if not (width and height):
        raise DecodeError(f"corrupt PNG: height and width must be positive, got {height}, {width}")
    offset, pixel_chunks, transparent_color = _HEADER.size, [], b""
    while chunk_type != b"IEND":
        if offset + _CHUNK_OVERHEAD_BYTES > len(data):
            raise DecodeError(f"truncated PNG: no IEND chunk in {len(data)} bytes")
        size, chunk_type = _CHUNK_HEADER.unpack_from(data, offset)
        if chunk_type == b"IDAT":
            pixel_chunks.append(data[offset + 8 : offset + 8 + size])
        elif chunk_type == b"tRNS":
            transparent_color = data[offset + 8 : offset + 8 + size]
        offset += size + _CHUNK_OVERHEAD_BYTES
    if interlace and bit_depth == 16 and color_type != 0:
        raise DecodeError("an interlaced 16-bit PNG must have one channel to be decoded exactly")
    is_supported = not interlace and bit_depth in (8, 16)
    channel_count = _CHANNEL_COUNTS.get(color_type) if is_supported else None
    return PngImage(
        height, width, channel_count, bit_depth, transparent_color, b"".join(pixel_chunks)
    )


def decode_png(image: PngImage, destination: NDArray[Any]) -> None:
    """Write the pixels into `destination`, which has the image's own shape and sample size."""
    expected_size = destination.nbytes + image.height  # each scanline starts with a filter type
    scanlines = decompress_zlib(image.compressed_pixels, expected_size)
    if len(scanlines) > expected_size:
        raise DecodeError(f"corrupt PNG: expected {expected_size} bytes of scanlines, got more")
    unfilter_png(scanlines, destination)
    if image.bit_depth == 16:
        destination.byteswap(inplace=True)
