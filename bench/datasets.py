"""Seeded random record files that resemble training data."""

import gzip
import io
import shutil
from dataclasses import dataclass

import numpy as np

from bench.workloads import make_generator, make_random_strings
from tfcore import StringList
from tfcore.records import FixedLenFeature, RecordWriter, serialize_examples


def make_clicks(count):
    """Return 13 floats, 26 strings of 8 bytes, and a label."""
    random = make_generator()
    words = np.array([b"%08x" % word for word in random.integers(0, 2**32, 100_000)])
    return {
        "label": random.integers(0, 2, count),
        **{f"I{i}": random.poisson(3 * i, count).astype(np.float32) for i in range(1, 14)},
        **{f"C{i}": words[random.zipf(1.2, count) * i % len(words)] for i in range(1, 27)},
    }


def make_tokens(count):
    """Return three lists of 128 integers, as for BERT, and 20 floats."""
    random = make_generator()
    positions, length = np.arange(128), random.integers(32, 129, (count, 1))
    ids = (random.zipf(1.1, (count, 128)) + 100) % 30_522
    return {
        "input_ids": ids * (positions < length),
        "input_mask": (positions < length).astype(np.int64),
        "segment_ids": ((positions < length) & (positions > length // 2)).astype(np.int64),
        "weights": random.random((count, 20), np.float32),
    }


def make_images(count):
    """Return a JPEG of about 100 kB, and four small features."""
    from PIL import Image

    def encode_jpeg():
        coarse = Image.fromarray(random.integers(0, 256, (24, 32, 3), np.uint8))
        pixels = np.asarray(coarse.resize((500, random.integers(300, 450)), Image.BICUBIC))
        noisy = np.clip(pixels + random.normal(0, 18, pixels.shape), 0, 255).astype(np.uint8)
        file = io.BytesIO()
        Image.fromarray(noisy).save(file, "JPEG", quality=90)
        return file.getvalue()

    random = make_generator()
    images = [encode_jpeg() for _ in range(16)]  # repeats are beyond gzip's 32 kB window
    return {
        "image/encoded": StringList(images[i % 16] for i in range(count)),
        "image/filename": make_random_strings(count, 15, 30),
        "image/box": random.random((count, 4), np.float32),
        "image/label": random.integers(0, 1000, count),
        "image/width": random.integers(200, 800, count),
    }


@dataclass(frozen=True)
class Workload:
    columns: object
    count: int
    batch_size: int


WORKLOADS = {
    "clicks": Workload(make_clicks, 120_000, 1024),
    "tokens": Workload(make_tokens, 120_000, 256),
    "images": Workload(make_images, 2000, 64),
}


def make_spec(columns):
    """Return a feature of a fixed shape for each column."""
    return {
        name: FixedLenFeature(column.shape[1:], column.dtype)
        if isinstance(column, np.ndarray) and column.dtype.kind != "S"
        else FixedLenFeature((), "string")
        for name, column in columns.items()
    }


def serialize_with_shuffled_keys(columns):
    """Return Examples that each have their keys in a different random order."""
    random, names = make_generator(), list(columns)
    # An Example of one feature is a header and that feature's entry.
    single_feature_records = [serialize_examples({name: columns[name]}) for name in names]
    entries = [
        [record[1 + _get_length_size(record) :] for record in column]
        for column in single_feature_records
    ]
    records = serialize_examples(columns)
    orders = random.permuted(np.tile(np.arange(len(names)), (len(records), 1)), axis=1).tolist()
    return [
        b"".join([record[: 1 + _get_length_size(record)], *[row[index] for index in order]])
        for record, row, order in zip(records, zip(*entries, strict=True), orders, strict=True)
    ]


def _get_length_size(record):
    return 1 if record[1] < 0x80 else 2 if record[2] < 0x80 else 3


def write_files(directory, records, file_count):
    """Write the records in order to `file_count` files, and return their paths."""
    directory.mkdir(parents=True, exist_ok=True)
    paths = [str(directory / f"data-{index:05}-of-{file_count:05}") for index in range(file_count)]
    for index, path in enumerate(paths):
        with RecordWriter(path, fsync=False) as writer:
            writer.write_all(
                records[
                    len(records) * index // file_count : len(records) * (index + 1) // file_count
                ]
            )
    return paths


def write_gzip_copy(path):
    """Compress a file with zlib itself at its default level, as TensorFlow's writer does."""
    with open(path, "rb") as source, gzip.open(f"{path}.gz", "wb", compresslevel=6) as target:
        shutil.copyfileobj(source, target)
    return f"{path}.gz"
