"""Record files: sequential and random access, recovery from corruption, and Snappy's framing."""

import gzip
import io
import zlib

from tests.fuzz.targets.support import MAX_BYTES, load_golden_seeds, register_target
from tests.records.support import compress_snappy, encode_checksum, encode_header, encode_records
from tfcore import DecodeError, InvalidArgumentError, records


class ShortReadFile(io.BytesIO):
    """A file that returns at most `step` bytes at a time."""

    step = 1

    def read(self, size):
        return super().read(min(size, self.step))


def read_until_error(data, step, on_damage=None):
    file, actual = ShortReadFile(data), []
    file.step = step
    try:
        actual.extend(records.read_records(file, max_bytes=MAX_BYTES, on_damage=on_damage))
    except DecodeError:
        return actual, False
    return actual, True


@register_target(lambda: [b"\x07" + data for data in load_golden_seeds("record_files")])
def fuzz_record_file(data):
    step, data = 1 + sum(data[:1]), data[1:]
    actual, is_valid = read_until_error(data, step)
    assert read_until_error(data, 1 << 20) == (actual, is_valid)
    file = io.BytesIO()
    with records.RecordWriter(file) as writer:
        writer.write_all(actual)
    written = file.getvalue()
    assert read_until_error(written, step) == (actual, True)
    is_uncompressed = data.startswith(written[:12]) and actual
    if is_uncompressed:  # Compression must not change the result.
        assert data == written if is_valid else data.startswith(written)
        assert read_until_error(zlib.compress(data), step) == (actual, is_valid)
    try:
        assert (records.RecordSequence(io.BytesIO(data), max_bytes=MAX_BYTES)[:], True) == (
            actual,
            is_valid,
        )
    except InvalidArgumentError:
        assert not (is_uncompressed and is_valid)
    # Recovery yields every record that precedes the first error.
    errors = []
    recovered, is_finished = read_until_error(data, step, errors.append)
    assert (recovered[: len(actual)], is_finished and not errors) == (actual, is_valid)
    return is_valid


def build_file_from_script(script):
    """Return the file that a script describes, in which checksums are valid only where specified.

    Each step is a kind, a size and that many bytes: a record, a record of all the steps so far,
    a record with corrupt data, a header without data, or the unframed bytes.
    """
    data, steps = b"", io.BytesIO(script)
    while len(step := steps.read(2)) == 2 and len(data) < MAX_BYTES // 4:
        content = steps.read(step[1] % 32)
        data += {
            1: encode_records([data + content]),
            2: encode_header(len(content)) + content + encode_checksum(content + b"x"),
            3: encode_header(int.from_bytes(content[:2], "little")),
            4: content,
        }.get(step[0] % 8) or encode_records([content])
    return data


def recover_with_oracle(data):
    """Return the records that recovery should find, and the offsets of the corrupt ranges."""
    actual, error_offsets, offset, is_searching, in_corrupt_range = [], [], 0, False, False
    while offset < len(data):
        length = int.from_bytes(data[offset : offset + 8], "little")
        has_header = data[offset : offset + 12] == encode_header(length)
        content, end = data[offset + 12 : offset + 12 + length], offset + 16 + length
        if has_header and data[end - 4 : end] == encode_checksum(content):
            actual.append(content)
            offset, is_searching, in_corrupt_range = end, False, False
            continue
        error_offsets += [] if in_corrupt_range else [offset]
        in_corrupt_range, is_searching = True, is_searching or not has_header
        offset = offset + 1 if is_searching else end
    return actual, error_offsets


@register_target(lambda: [b"\x07\0\3abc\0\0\1\1x\0\2yz"])
def fuzz_corrupt_record_file(data):
    step, data = 1 + sum(data[:1]), encode_records([b""]) + build_file_from_script(data[1:])
    expected = recover_with_oracle(data)
    for stored in data, zlib.compress(data, 1), compress_snappy(data, 8 * step):
        errors = []
        actual, is_finished = read_until_error(stored, step, errors.append)
        assert (actual, [error.offset for error in errors], is_finished) == (*expected, True)
    return not errors


@register_target(lambda: [b"\x07" + data for data in load_golden_seeds("snappy_files")])
def fuzz_snappy_file(data):
    # A valid first block makes the reader treat the rest as Snappy.
    step, data = 1 + sum(data[:1]), compress_snappy(encode_records([b""])) + data[1:]
    actual, is_valid = read_until_error(data, step)
    assert actual[0] == b""
    assert read_until_error(data, 1 << 20) == (actual, is_valid)
    errors = []
    recovered, is_finished = read_until_error(data, step, errors.append)
    assert (recovered[: len(actual)], is_finished and not errors) == (actual, is_valid)
    return is_valid


@register_target(lambda: [b"\x07" + gzip.compress(encode_records([b"first"] * 9), mtime=0)[3:]])
def fuzz_appended_gzip_member(data):
    """An appended member is recovered, regardless of zlib's state after the preceding one."""
    step, appended = 1 + sum(data[:1]), [b"last"] * 9
    stored = b"\x1f\x8b\x08" + data[1:] + gzip.compress(encode_records(appended), mtime=0)
    errors = []
    actual, is_finished = read_until_error(stored, step, errors.append)
    assert read_until_error(stored, 1 << 20, id) == (actual, is_finished)
    assert actual[-9:] == appended or not is_finished
    return not errors
