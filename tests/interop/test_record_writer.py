"""TensorFlow reads compressed files whose blocks were deflated in parallel."""

import pytest
import tensorflow as tf

from tests.records.support import make_random_bytes
from tfcore.records import RecordWriter


@pytest.mark.parametrize("compression", ["GZIP", "ZLIB"])
@pytest.mark.parametrize("compression_level", [None, 0, 1, 9])
def test_tensorflow_reads_parallel_compressed_file(tmp_path, compression, compression_level):
    records = [make_random_bytes(index % 50 * 40) for index in range(2000)] + [
        make_random_bytes(1 << 20)
    ]
    path = str(tmp_path / "file")
    with RecordWriter(path, compression, compression_level=compression_level, threads=3) as writer:
        writer.write_all(records[:700])
        writer.flush()
        writer.write_all(records[700:])
    assert list(tf.data.TFRecordDataset(path, compression).as_numpy_iterator()) == records
