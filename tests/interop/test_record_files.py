"""Snappy files that TensorFlow writes, and appended files that it reads."""

import pytest
import tensorflow as tf

from tests import golden
from tests.records import write_snappy_golden
from tests.records.support import RECORDS, make_random_bytes, read_until_error
from tfcore import parse_tensor
from tfcore.records import RecordWriter, read_records


def test_snappy_golden_files_are_current():
    assert list(write_snappy_golden.generate_rows(tf)) == list(
        map(vars, golden.load_rows("snappy_files"))
    )


@pytest.mark.parametrize(
    "records",
    [
        [],
        [make_random_bytes(size) for size in range(1500)],
        [b"a", bytes(3 << 20), make_random_bytes(1 << 20), b"z"],
    ],
    ids=["none", "many blocks", "long blocks"],
)
def test_read_records_reads_tensorflow_snappy_file(records):
    assert read_until_error(write_snappy_golden.make_snappy_file(tf, records)) == (records, None)


def test_read_records_reads_saved_dataset(tmp_path):
    tf.data.Dataset.range(1000).save(str(tmp_path), compression="SNAPPY")
    records = read_records(tmp_path / "**" / "*.snapshot")
    assert [parse_tensor(record).numpy() for record in records] == list(range(1000))


def test_tensorflow_reads_appended_file_with_gz_suffix(tmp_path):
    path = tmp_path / "x.tfrecord.gz"
    with RecordWriter(path) as writer:
        writer.write_all(RECORDS)
    with path.open("ab") as file, RecordWriter(file) as writer:
        writer.write(make_random_bytes(3 << 20))
    actual = tf.data.TFRecordDataset(str(path), "GZIP").as_numpy_iterator()
    assert list(actual) == [*RECORDS, make_random_bytes(3 << 20)]
