"""CRC32C, against Google's library and the values in RFC 3720."""

import random

import google_crc32c
import pytest

from tfcore._codec.wire import combine_crcs, crc32c, mask_crc32c

DATA = random.Random(0).randbytes(1 << 19)


@pytest.mark.parametrize(
    ("data", "crc"),
    [(bytes(32), 0x8A9136AA), (b"\xff" * 32, 0x62A8AB43), (bytes(range(32)), 0x46DD794E)],
)
def test_crc32c_matches_rfc_3720(data, crc):
    assert crc32c(data) == crc


def test_crc32c_matches_reference_at_each_size_and_alignment():
    for size in *range(1100), *range(16310, 16330), 17293, 24576, len(DATA) - 7:
        start = size % 8
        data = memoryview(DATA)[start : start + size]
        assert crc32c(data) == google_crc32c.value(bytes(data)), size


@pytest.mark.parametrize("split_index", [0, 1, 191, 192, 5000, 300_000])
def test_combine_crcs_matches_concatenation(split_index):
    assert combine_crcs(
        crc32c(DATA[:split_index]), crc32c(DATA[split_index:]), len(DATA) - split_index
    ) == crc32c(DATA)
    assert crc32c(DATA[split_index:], crc32c(DATA[:split_index])) == google_crc32c.value(DATA)


def test_mask_crc32c_matches_tensorflow():
    assert mask_crc32c(crc32c(b"")) == 0xA282EAD8
    assert mask_crc32c(crc32c(bytes(8))).to_bytes(4, "little").hex() == "29039807"
