"""examples/spark_data_source.py on a local Spark cluster."""

import runpy
import sys
from pathlib import Path

import pytest
from pyspark.sql import SparkSession

from tests.records.table_strategies import make_expected_examples
from tfcore.records import read_records, write_examples

EXAMPLE = Path(__file__).parents[2] / "examples" / "spark_data_source.py"
SCHEMA = "id long, text string, scores array<float>, pair array<int>"
COLUMNS = {
    "id": [2**53 + index for index in range(50)],
    "text": [None if index % 5 == 0 else f"é{index}" for index in range(50)],
    "scores": [[0.5] * (index % 3) for index in range(50)],
    "pair": [[index, -index] for index in range(50)],
}
ROWS = list(zip(*COLUMNS.values(), strict=True))


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    options = {
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.ui.enabled": "false",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("SPARK_LOCAL_HOSTNAME", "localhost")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("PYTHONPATH", str(EXAMPLE.parents[1]), prepend=":")
        with SparkSession.builder.master("local[2]").config(map=options).getOrCreate() as session:
            # Classes from run_path are pickled by value, as those of a user's script are.
            session.dataSource.register(runpy.run_path(EXAMPLE)["TFRecordSource"])
            yield session


def test_spark_writes_one_file_for_each_partition(spark, tmp_path):
    frame = spark.createDataFrame(ROWS, SCHEMA).repartition(3)
    frame.write.format("tfrecord").mode("append").save(str(tmp_path))
    assert len(list(tmp_path.iterdir())) == 3
    assert sorted(read_records(tmp_path)) == sorted(make_expected_examples(COLUMNS))


def test_spark_reads_shards_with_given_and_inferred_schemas(spark, tmp_path):
    write_examples(COLUMNS, tmp_path / "train@2.gz")
    reader = spark.read.format("tfrecord").option("partitions", 3)
    inferred = reader.load(str(tmp_path))
    assert inferred.schema.simpleString() == (
        "struct<id:bigint,pair:array<bigint>,scores:array<float>,text:binary>"
    )
    assert sorted(row.pair for row in inferred.collect()) == COLUMNS["pair"]
    assert sorted(map(tuple, reader.schema(SCHEMA).load(str(tmp_path)).collect())) == ROWS
