"""Image files of every supported kind, and the golden file of TensorFlow's pixels for them.

python -m tests.records.image_cases    # rewrites tests/data/golden/images.txt; needs TensorFlow
"""

import hashlib
import io
import itertools
import struct
import zlib

import numpy as np
from PIL import Image

from tests import golden

HEIGHT, WIDTH = 9, 11
CONVERSIONS = list(itertools.product([None, 1, 3, 4], ["uint8", "uint16"]))
ADAM7_PASSES = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
ADAM7_PASSES.append((1, 0, 2, 1))  # first row, first column, row step, column step


def make_pixels(channel_count, dtype="uint8", height=HEIGHT, width=WIDTH):
    generator = np.random.RandomState(channel_count)
    shape = height, width, channel_count
    return generator.randint(0, np.iinfo(dtype).max + 1, shape).astype(dtype)


def encode_chunk(chunk_type, data):
    crc = zlib.crc32(chunk_type + data)
    return struct.pack(">I", len(data)) + chunk_type + data + struct.pack(">I", crc)


def filter_scanlines(pixels):
    """Return the scanlines of an image, cycling through the five filter types."""
    rows = pixels.astype(pixels.dtype.newbyteorder(">")).view(np.uint8).astype(int)
    padded = np.pad(rows, [(1, 0), (1, 0), (0, 0)])
    left, above, corner = padded[1:, :-1], padded[:-1, 1:], padded[:-1, :-1]
    neighbors = np.stack([left, above, corner])
    paeth = np.choose(abs(left + above - corner - neighbors).argmin(axis=0), neighbors)
    predictions = [0 * left, left, above, (left + above) // 2, paeth]
    return b"".join(
        bytes([y % 5]) + (rows[y] - predictions[y % 5][y]).astype(np.uint8).tobytes()
        for y in range(len(rows))
    )


def encode_png(pixels, *, extra_chunks=b"", is_interlaced=False, scanlines=None, size=None):
    """Return a PNG file whose pixels are split over two IDAT chunks."""
    height, width = size or pixels.shape[:2]
    color_type = {1: 0, 2: 4, 3: 2, 4: 6}[pixels.shape[2]]
    header = struct.pack(
        ">IIBBHB", width, height, 8 * pixels.itemsize, color_type, 0, is_interlaced
    )
    passes = ADAM7_PASSES if is_interlaced else [(0, 0, 1, 1)]
    if scanlines is None:
        scanlines = b"".join(filter_scanlines(pixels[y::dy, x::dx]) for y, x, dy, dx in passes)
    stream = zlib.compress(scanlines)
    chunks = (b"IDAT", stream[:5]), (b"IDAT", stream[5:]), (b"IEND", b"")
    body = b"".join(itertools.starmap(encode_chunk, chunks))
    return b"\x89PNG\r\n\x1a\n" + encode_chunk(b"IHDR", header) + extra_chunks + body


def encode_with_pillow(pixels, file_format, mode=None, **options):
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    (image.convert(mode) if mode else image).save(file := io.BytesIO(), file_format, **options)
    return file.getvalue()


def make_files():
    gray, rgb, rgba = make_pixels(1), make_pixels(3), make_pixels(4)
    jpeg = encode_with_pillow(rgb, "JPEG")
    cmyk = Image.frombytes("CMYK", (WIDTH, HEIGHT), rgba.tobytes())
    cmyk.save(cmyk_file := io.BytesIO(), "JPEG")
    transparent_color = encode_chunk(b"tRNS", rgb[0, 0].astype(">u2").tobytes())
    return {
        **{
            f"png, {count} channels, {dtype}": encode_png(make_pixels(count, dtype))
            for count, dtype in itertools.product([1, 2, 3, 4], ["uint8", "uint16"])
        },
        "png, transparent color": encode_png(rgb, extra_chunks=transparent_color),
        "png, interlaced": encode_png(rgb, is_interlaced=True),
        "png, interlaced gray uint16": encode_png(make_pixels(1, "uint16"), is_interlaced=True),
        "png, 1 bit": encode_with_pillow(gray, "PNG", "1"),
        "png, palette": encode_with_pillow(rgb, "PNG", "P"),
        "png, palette with alpha": encode_with_pillow(rgba, "PNG", "P"),
        "jpeg": jpeg,
        "jpeg, gray": encode_with_pillow(gray, "JPEG"),
        "jpeg, 4:4:4": encode_with_pillow(rgb, "JPEG", subsampling=0),
        "jpeg, progressive": encode_with_pillow(rgb, "JPEG", progressive=True),
        "jpeg, cmyk": cmyk_file.getvalue(),
        "jpeg, extraneous bytes": jpeg.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
        "jpeg, extraneous bytes at the end": jpeg[:-2] + b"\1" * 20 + jpeg[-2:],
        "jpeg, unknown JFIF version": jpeg.replace(b"JFIF\0\1", b"JFIF\0\2"),
        "gif": encode_with_pillow(rgb, "GIF"),
        "bmp": encode_with_pillow(rgb, "BMP"),
        "webp": encode_with_pillow(rgb, "WEBP", lossless=True),
    }


def compute_digest(pixels):
    return pixels.shape, hashlib.sha256(pixels.tobytes()).hexdigest()[:12]


def compute_tensorflow_digests(tf, data):
    """Return the digest of each conversion that TensorFlow supports for a file."""
    digests = {}
    for channel_count, dtype in CONVERSIONS:
        try:
            pixels = tf.io.decode_image(data, channel_count, dtype, expand_animations=False)
        except tf.errors.InvalidArgumentError:
            continue
        digests[channel_count, dtype] = compute_digest(pixels.numpy())
    return digests


if __name__ == "__main__":
    import tensorflow

    rows = (
        {"name": name, "content": data, "digests": compute_tensorflow_digests(tensorflow, data)}
        for name, data in make_files().items()
    )
    (golden.DIRECTORY / "images.txt").write_text("".join(f"{row!a}\n" for row in rows), "ascii")
