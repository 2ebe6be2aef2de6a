"""A TFRecord data source for Spark 4. docs/guide/tables.md shows how to use it."""

# ruff: noqa: D101, D102
# mypy: allow-subclassing-any

import uuid
from typing import Any

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import datasource
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from tfcore.records import Dataset, write_examples


class TFRecordSource(datasource.DataSource):
    @classmethod
    def name(cls) -> str:
        return "tfrecord"

    def schema(self) -> Any:  # Spark calls this only if the user specifies no schema.
        return from_arrow_schema(pa.schema(Dataset(self.options["path"])))

    def reader(self, schema: Any) -> Any:
        return TFRecordReader(self.options["path"], schema, int(self.options.get("partitions", 8)))

    def writer(self, schema: Any, overwrite: bool) -> Any:
        if overwrite:
            raise ValueError("mode must be 'append', got 'overwrite'")
        return TFRecordWriter(f"{self.options['path']}/part-{uuid.uuid4().hex}")


class TFRecordReader(datasource.DataSourceReader):
    def __init__(self, source: str, schema: Any, count: int) -> None:
        features, self.schema = Dataset(source).features, to_arrow_schema(schema)
        self.shards = [Dataset(source, features, shard=(i, count), threads=1) for i in range(count)]

    def partitions(self) -> list[Any]:
        return [datasource.InputPartition(index) for index in range(len(self.shards))]

    def read(self, partition: Any) -> Any:  # The schema selects the columns and their types.
        yield from pa.RecordBatchReader.from_stream(self.shards[partition.value], self.schema)


class TFRecordWriter(datasource.DataSourceArrowWriter):
    def __init__(self, prefix: str) -> None:
        self.prefix = prefix

    def write(self, iterator: Any) -> Any:  # A retried task replaces its own file.
        path = f"{self.prefix}-{TaskContext.get().partitionId():05}.gz"
        write_examples(iterator, path, overwrite=True, threads=1)
        return datasource.WriterCommitMessage()
