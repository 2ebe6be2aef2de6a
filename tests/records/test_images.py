"""ImageFeature: TensorFlow's pixels, the layout of a batch, and invalid files."""

import re
import sys

import numpy as np
import pytest
import simplejpeg

from tests import golden
from tests.assertions import assert_decode_error
from tests.leaks import assert_no_leak, measure_peak_memory
from tests.mutations import call_or_none
from tests.records.image_cases import (
    compute_digest,
    encode_png,
    encode_with_pillow,
    make_pixels,
)
from tfcore import DecodeError, InvalidArgumentError
from tfcore.records import (
    Dataset,
    ImageFeature,
    RecordWriter,
    _images,
    parse_examples,
    serialize_example,
)

ROWS = {row.name: row for row in golden.load_rows("images")}
PIXELS = make_pixels(3)
PNG, JPEG = encode_png(PIXELS), ROWS["jpeg"].content
ANY_SIZE = ImageFeature([None, None, 3])


def parse_images(feature, *files, **options):
    records = [serialize_example({"image": file}) for file in files]
    return parse_examples(records, {"image": feature}, **options)["image"]


@pytest.mark.parametrize("name", ROWS)
def test_image_feature_matches_tensorflow(name):
    content = ROWS[name].content
    for (channel_count, dtype), digest in ROWS[name].digests.items():
        if (name, channel_count) == ("png, 1 bit", 4):
            continue  # TensorFlow sets alpha to 1 instead of 255
        for shape in [None, None, channel_count], digest[0]:
            pixels = parse_images(ImageFeature(shape, dtype), content, content)[1]
            assert (pixels.dtype, compute_digest(pixels)) == (dtype, digest), (shape, dtype)


@pytest.mark.parametrize("name", ["png, 1 bit", "jpeg", "jpeg, cmyk", "gif"])
@pytest.mark.parametrize("channel_count", [2, 4])
def test_image_feature_adds_opaque_alpha(name, channel_count):
    content = ROWS[name].content
    pixels = parse_images(ImageFeature([9, 11, channel_count]), content)
    assert (pixels[..., -1] == 255).all()
    color = parse_images(ImageFeature([9, 11, channel_count - 1]), content)
    np.testing.assert_array_equal(pixels[..., :-1], color)


@pytest.mark.parametrize("size", [(1, 1), (7, 1), (100, 90)])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_image_feature_reverses_every_png_filter(size, dtype):
    pixels = make_pixels(3, dtype, *size)
    batch = parse_images(ImageFeature([*size, 3], dtype), encode_png(pixels))
    assert batch.flags.writeable & batch.flags.c_contiguous
    np.testing.assert_array_equal(batch, pixels[None], strict=True)


@pytest.mark.parametrize("shape", [[None, 11, 3], [9, None, 3], [9, 11, None]])
def test_image_feature_returns_object_array_for_partial_shape(shape):
    batch = parse_images(ImageFeature(shape), PNG, JPEG)
    assert (batch.dtype, batch.shape, batch[1].shape) == (object, (2,), (9, 11, 3))
    np.testing.assert_array_equal(batch[0], PIXELS)


def test_image_feature_decodes_float32_from_rgba_bytes():
    depth = np.linspace(-1, 1, 6, dtype="f4").reshape(2, 3, 1)
    feature = ImageFeature([2, 3, 1], "float32")
    np.testing.assert_array_equal(parse_images(feature, encode_png(depth.view("u1")))[0], depth)
    with pytest.raises(DecodeError, match="must be a non-interlaced 8-bit RGBA PNG"):
        parse_images(feature, PNG)


@pytest.mark.parametrize("name", ["jpeg", "png, 3 channels, uint8", "gif"])
def test_image_feature_rejects_wrong_size(name):
    valid = encode_png(make_pixels(3, height=11, width=9))
    reason = "record 1: feature 'image': expected shape [11, 9, 3], got [9, 11, 3]"
    with assert_decode_error(reason, None):
        parse_images(ImageFeature([11, 9, 3]), valid, ROWS[name].content)


@pytest.mark.parametrize("name", [name for name in ROWS if name.startswith(("png", "jpeg"))])
def test_image_feature_rejects_every_truncation(name):
    content = ROWS[name].content
    for size in *range(0, len(content), 7), len(content) - 1:
        with pytest.raises(DecodeError, match=r"^record 0: feature 'image': "):
            parse_images(ANY_SIZE, content[:size])


@pytest.mark.parametrize("name", ["gif", "bmp", "webp"])
def test_image_feature_rejects_truncated_pillow_formats(name):
    content = ROWS[name].content
    with pytest.raises(DecodeError, match=r"^record 0: feature 'image': "):
        parse_images(ANY_SIZE, content[:-40])


def test_image_feature_never_returns_changed_png_pixels():
    for index in range(len(PNG)):
        corrupt = PNG[:index] + bytes([PNG[index] ^ 4]) + PNG[index + 1 :]
        batch = call_or_none(DecodeError, lambda file: parse_images(ANY_SIZE, file), corrupt)
        assert batch is None or np.array_equal(batch[0], PIXELS)


INVALID_FILES = {
    "expected a JPEG, PNG, GIF, BMP or WebP image": encode_with_pillow(PIXELS, "TIFF"),
    "corrupt JPEG: Corrupt JPEG data: premature end": JPEG[:-30] + JPEG[-2:],
    "truncated JPEG": JPEG[:-2],
    "filter type from 0 to 4 in scanline 0, got 5": encode_png(PIXELS, scanlines=b"\5" * 306),
    "expected 306 bytes of scanlines, got 305": encode_png(PIXELS, scanlines=bytes(305)),
    "expected 306 bytes of scanlines, got more": encode_png(PIXELS, scanlines=bytes(10**6)),
    "height and width must be positive": encode_png(PIXELS, size=(0, 1)),
    "interlaced 16-bit PNG": encode_png(make_pixels(3, "uint16"), is_interlaced=True),
}


@pytest.mark.parametrize("reason", INVALID_FILES)
def test_image_feature_rejects_invalid_file(reason):
    with pytest.raises(DecodeError, match=reason):
        parse_images(ANY_SIZE, INVALID_FILES[reason])


@pytest.mark.parametrize(
    ("feature", "file"),
    [
        (ANY_SIZE, encode_png(PIXELS, size=(2**31 - 1, 2**31 - 1))),
        (ANY_SIZE, encode_png(PIXELS, size=(5000, 5000), is_interlaced=True)),
        (ANY_SIZE, JPEG.replace(b"\x08\0\x09\0\x0b", b"\x08\xf0\0\xf0\0")),
        (ImageFeature([None, None, 1]), encode_png(make_pixels(4, "uint16"), size=(3000, 3000))),
        (ImageFeature([5000, 5000, 3]), PNG),
    ],
    ids=["png", "pillow", "jpeg", "conversion", "fixed shape"],
)
def test_image_feature_checks_max_bytes_before_allocating(feature, file):
    def parse():
        with pytest.raises(DecodeError, match=r"^record 0: .* exceeds max_bytes of 10000000"):
            parse_images(feature, file, max_bytes=10**7)

    parse()  # imports the decoders
    assert measure_peak_memory(parse) < 10**6


def test_dataset_error_names_file_record_and_feature(tmp_path):
    with RecordWriter(path := tmp_path / "images") as writer:
        writer.write_all(serialize_example({"image": file}) for file in [PNG] * 5 + [JPEG[:-9]])
    batches = iter(Dataset(path, {"image": ImageFeature([9, 11, 3])}, batch_size=4))
    np.testing.assert_array_equal(next(batches)["image"], [PIXELS] * 4)
    prefix = re.escape(f"{path}: record 5: feature 'image': truncated JPEG")
    with pytest.raises(DecodeError, match=prefix):
        next(batches)


def test_image_feature_names_the_extra_if_a_decoder_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "simplejpeg", None)
    _images._import_decoder.cache_clear()
    with pytest.raises(ModuleNotFoundError, match=r"requires simplejpeg; .*tfcore\[images\]"):
        parse_images(ANY_SIZE, JPEG)


@pytest.mark.parametrize(
    ("shape", "dtype"), [([9, 11], "uint8"), ([9, 11, 5], "uint8"), ([9, 11, 3], "float32")]
)
def test_image_feature_rejects_unsupported_spec(shape, dtype):
    with pytest.raises(InvalidArgumentError, match=re.escape(str(shape))):
        ImageFeature(shape, dtype)


def test_image_feature_does_not_leak():
    assert_no_leak(lambda: parse_images(ANY_SIZE, PNG, JPEG), watch=[PNG, JPEG])
    invalid = INVALID_FILES["filter type from 0 to 4 in scanline 0, got 5"]
    assert_no_leak(lambda: parse_images(ANY_SIZE, PNG, invalid), raises=DecodeError)


@pytest.mark.parametrize("name", [name for name in ROWS if name.startswith("jpeg")])
def test_read_jpeg_header_matches_simplejpeg(name):
    expected = simplejpeg.decode_jpeg_header(ROWS[name].content, strict=False)
    assert _images._read_jpeg_header(ROWS[name].content) == expected[:3]
