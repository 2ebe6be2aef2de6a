"""Writes the golden Snappy record files: `python -m tests.records.write_snappy_golden`."""

import tempfile
from pathlib import Path

from tests import golden

CONTENTS = {
    "short": [b"first", b"", bytes(range(256)), b"last"],
    "repeats": [b"abc" * size for size in range(40)],
}


def make_snappy_file(tf, records):
    """Return the bytes that tf.data writes. `tf.io.TFRecordWriter` does not support Snappy."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "records")
        dataset = tf.data.Dataset.from_tensor_slices(tf.constant(records, tf.string))
        tf.data.experimental.TFRecordWriter(str(path), "SNAPPY").write(dataset)
        return path.read_bytes()


def generate_rows(tf):
    for name, records in CONTENTS.items():
        yield {"name": name, "records": records, "data": make_snappy_file(tf, records)}


if __name__ == "__main__":
    import tensorflow

    text = "".join(f"{row!a}\n" for row in generate_rows(tensorflow))
    (golden.DIRECTORY / "snappy_files.txt").write_text(text, "ascii")
