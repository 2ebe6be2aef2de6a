"""Decodes images to the pixels that `tf.io.decode_image` returns."""

import functools
import importlib
import io
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfcore._codec.string_list import StringList
from tfcore.errors import DecodeError
from tfcore.records._column_builder import ColumnBuilder, MemoryBudget, Shape
from tfcore.records._png import PNG_SIGNATURE, decode_png, read_png

__all__ = ["decode_images"]

_JPEG_SIGNATURE = b"\xff\xd8\xff"
_JPEG_MARKER = re.compile(rb"\xff[^\x00\xff]")
# An APPn, COM, DHT, DQT or DRI marker, and its segment's length
_JPEG_TABLE_SEGMENT = re.compile(rb"\xff[\xe0-\xef\xfe\xc4\xdb\xdd](?!\0[\0\1])(..)", re.DOTALL)
# An 8-bit frame's height and width, then one component, or three in 4:4:4, 4:2:2 or 4:2:0
_JPEG_COMMON_FRAME = re.compile(
    rb"\xff[\xc0-\xc2]..\x08(..)(..)(?:(\x01.\x11)|\x03.[\x11\x21\x22]..\x11..\x11)", re.DOTALL
)
_JPEG_START_OF_SCAN, _JPEG_END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"
_JPEG_ADOBE_MARKER = b"\xff\xee\x00\x0eAdobe"
_JPEG_COLORSPACES = {1: "GRAY", 3: "RGB", 4: "RGBA"}  # by channel count
# libjpeg reports these as warnings, and no pixel is lost. Public datasets contain such files.
_HARMLESS_JPEG_WARNINGS = ("extraneous bytes", "Invalid SOS parameters")

_PILLOW_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "WEBP")
_PILLOW_GRAY_MODES = ("1", "L", "LA", "I;16")
_GRAY_WEIGHTS = np.array([9797, 19234, 3737], np.uint32)  # libpng's, in units of 2**-15


def decode_images(
    strings: StringList, shape: Shape, dtype: np.dtype[Any], budget: MemoryBudget
) -> NDArray[Any]:
    """Return an array `[len(strings), *shape]`, or an object array if `shape` is partial."""
    builder = ColumnBuilder(shape, dtype, len(strings), budget, allow_ragged=False)
    decode_row = _decode_float_image if dtype.kind == "f" else _decode_image
    return builder.build(strings, decode_row)  # type: ignore[no-any-return]


@functools.cache
def _import_decoder(module_name: str) -> Any:
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"decoding this image requires {error.name}; run `pip install 'tfcore[images]'`",
            name=error.name,
        ) from None


def _decode_image(data: bytes, builder: ColumnBuilder) -> None:
    if data.startswith(_JPEG_SIGNATURE):
        _decode_jpeg(data, builder)
    elif data.startswith(PNG_SIGNATURE):
        _decode_png(data, builder)
    else:
        _decode_with_pillow(data, builder)


def _allocate_image(
    builder: ColumnBuilder, height: int, width: int, channel_count: int, sample_bytes: int = 1
) -> NDArray[Any]:
    """Return the destination for an image whose file has this size and these samples."""
    # A conversion first decodes the file's own samples, which may be larger than the result.
    if (source_bytes := height * width * channel_count * sample_bytes) > builder.budget.max_bytes:
        builder.budget.consume(source_bytes, builder.row_index)  # raises
    return builder.allocate_row((height, width, builder.shape[2] or channel_count))


def _decode_jpeg(data: bytes, builder: ColumnBuilder) -> None:
    try:
        height, width, colorspace = _read_jpeg_header(data)
    except ValueError, KeyError:  # corrupt, or a chroma subsampling that simplejpeg rejects
        _decode_with_pillow(data, builder)
        return
    destination = _allocate_image(builder, height, width, 1 if colorspace == "Gray" else 3)
    channel_count = destination.shape[2]
    if colorspace in ("CMYK", "YCCK"):
        inks = _decompress_jpeg(data, "CMYK", None).astype(np.uint16)
        if _JPEG_ADOBE_MARKER not in data:  # only Adobe's files store inverted values
            inks = 255 - inks
        pixels = (inks[..., :3] * inks[..., 3:] // 255).astype(np.uint8)
    elif channel_count != 2 and destination.itemsize == 1:
        _decompress_jpeg(data, _JPEG_COLORSPACES[channel_count], destination)
        return
    else:
        pixels = _decompress_jpeg(data, "GRAY" if channel_count < 3 else "RGB", None)
    _convert_pixels(pixels, destination, is_png=False)


def _read_jpeg_header(data: bytes) -> tuple[int, int, str]:
    """Return the height, the width and simplejpeg's name of the colorspace.

    Common headers are read here, because simplejpeg releases the GIL to read one, and under
    contention that costs a quarter of a small image's time.
    """
    offset = 2
    while segment := _JPEG_TABLE_SEGMENT.match(data, offset):
        offset += 2 + int.from_bytes(segment[1])
    if frame := _JPEG_COMMON_FRAME.match(data, offset):
        return int.from_bytes(frame[1]), int.from_bytes(frame[2]), "Gray" if frame[3] else "YCbCr"
    header = _import_decoder("simplejpeg").decode_jpeg_header(data, strict=False)
    return header[0], header[1], header[2]


def _decompress_jpeg(
    data: bytes, colorspace: str, destination: NDArray[np.uint8] | None, *, strict: bool = True
) -> NDArray[np.uint8]:
    try:
        # TensorFlow's default is the fast DCT.
        return _import_decoder("simplejpeg").decode_jpeg(  # type: ignore[no-any-return]
            data, colorspace, fastdct=True, buffer=destination, strict=strict
        )
    except ValueError as error:
        reason = str(error)
    if (repaired := _repair_jpeg_header(data)) != data:
        return _decompress_jpeg(repaired, colorspace, destination)
    # libjpeg reports only the first warning, so check separately that the file is complete.
    is_complete = data.rfind(_JPEG_END_OF_IMAGE) > data.rfind(_JPEG_START_OF_SCAN)
    if strict and is_complete and any(warning in reason for warning in _HARMLESS_JPEG_WARNINGS):
        return _decompress_jpeg(data, colorspace, destination, strict=False)
    raise DecodeError(f"{'corrupt' if is_complete else 'truncated'} JPEG: {reason}")


def _repair_jpeg_header(data: bytes) -> bytes:
    """Remove bytes between header segments, and reset the JFIF major version to 1.

    TensorFlow ignores both defects, but simplejpeg rejects them even if `strict` is false.
    """
    segments, offset = [data[:2]], 2
    while (marker := _JPEG_MARKER.search(data, offset)) and marker[0] != _JPEG_START_OF_SCAN:
        offset = marker.end() + max(int.from_bytes(data[marker.end() : marker.end() + 2]), 2)
        segment = data[marker.start() : offset]
        is_jfif = segment.startswith(b"JFIF\0", 4) and len(segment) > 9
        segments.append(segment[:9] + b"\1" + segment[10:] if is_jfif else segment)
    return b"".join([*segments, data[marker.start() :]]) if marker else data


def _decode_png(data: bytes, builder: ColumnBuilder) -> None:
    image = read_png(data)
    if image.channel_count is None:
        _decode_with_pillow(data, builder)
        return
    shape = image.height, image.width, image.channel_count
    destination = _allocate_image(builder, *shape, image.bit_depth // 8)
    if destination.shape == shape and destination.itemsize * 8 == image.bit_depth:
        decode_png(image, destination)
        return
    pixels = np.empty(shape, f"u{image.bit_depth // 8}")
    decode_png(image, pixels)
    if image.channel_count in (1, 3) and len(image.transparent_color) == 2 * image.channel_count:
        is_opaque = (pixels != np.frombuffer(image.transparent_color, ">u2")).any(axis=2)
        pixels = np.dstack([pixels, is_opaque * pixels.dtype.type(np.iinfo(pixels.dtype).max)])
    _convert_pixels(pixels, destination, is_png=True)


def _decode_float_image(data: bytes, builder: ColumnBuilder) -> None:
    image = read_png(data) if data.startswith(PNG_SIGNATURE) else None
    if image is None or (image.channel_count, image.bit_depth) != (4, 8):
        raise DecodeError(
            "a float32 image must be a non-interlaced 8-bit RGBA PNG, "
            f"got a file that starts with {data[:26]!r}"
        )
    decode_png(image, builder.allocate_row((image.height, image.width, 1)).view(np.uint8))


def _decode_with_pillow(data: bytes, builder: ColumnBuilder) -> None:
    pillow = _import_decoder("PIL.Image")
    try:
        with pillow.open(io.BytesIO(data), formats=_PILLOW_FORMATS) as image:
            mode = "L" if image.mode in _PILLOW_GRAY_MODES else "RGB"
            mode += "A" * image.has_transparency_data
            destination = _allocate_image(builder, image.height, image.width, len(mode))
            pixels = np.asarray(image if image.mode == "I;16" else image.convert(mode))
    except DecodeError:
        raise
    except pillow.UnidentifiedImageError:
        raise DecodeError(
            "expected a JPEG, PNG, GIF, BMP or WebP image with an intact header, "
            f"got {len(data)} bytes that start with {data[:16]!r}"
        ) from None
    except (pillow.DecompressionBombError, pillow.DecompressionBombWarning) as error:
        raise DecodeError(f"the image exceeds PIL.Image.MAX_IMAGE_PIXELS: {error}") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise DecodeError(f"corrupt or truncated image: {error}") from None
    _convert_pixels(np.atleast_3d(pixels), destination, is_png=data.startswith(PNG_SIGNATURE))


def _convert_pixels(pixels: NDArray[Any], destination: NDArray[Any], *, is_png: bool) -> None:
    """Copy `pixels`, converting the channel count and the sample size as TensorFlow does."""
    color_count = 3 if destination.shape[2] >= 3 else 1
    color = pixels[..., : 3 if pixels.shape[2] >= 3 else 1]
    if color.shape[2] > color_count:
        rounding = 1 << 14 if pixels.itemsize == 2 else 0
        color = ((color @ _GRAY_WEIGHTS + rounding) >> 15)[..., None]
    parts = [(destination[..., :color_count], color)]
    if destination.shape[2] > color_count:
        has_alpha = pixels.shape[2] in (2, 4)
        opaque = np.array(np.iinfo(pixels.dtype).max, pixels.dtype)
        parts.append((destination[..., color_count:], pixels[..., -1:] if has_alpha else opaque))
    for channels, values in parts:
        channels[...] = values >> 8 if pixels.itemsize > destination.itemsize else values
    if pixels.itemsize < destination.itemsize:
        destination *= 257 if is_png else 256
