"""Writes a Dask DataFrame as TFRecord shards and reads it back, on a local cluster.

python examples/dask_shards.py
"""

import tempfile
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
from distributed import Client

from tfcore.records import Dataset, write_examples


def write_shards(frame: Any, prefix: str) -> None:
    """Write one shard for each partition. A retried task replaces its own shard."""
    write_shard, count = dask.delayed(write_examples), frame.npartitions
    dask.compute(
        write_shard(partition, f"{prefix}-{index:05}-of-{count:05}.gz", overwrite=True)
        for index, partition in enumerate(frame.to_delayed())
    )


def read_shards(source: str, partition_count: int) -> Any:
    """Infer the spec once, so that every partition has the same columns."""
    dataset = Dataset(source)
    features = dataset.features

    def read_partition(index: int) -> Any:
        shard = Dataset(source, features, shard=(index, partition_count), threads=1)
        return pa.table(shard).to_pandas(types_mapper=pd.ArrowDtype)

    meta = pa.schema(dataset).empty_table().to_pandas(types_mapper=pd.ArrowDtype)
    return dd.from_map(read_partition, range(partition_count), meta=meta)


if __name__ == "__main__":
    partitions = [pd.DataFrame({"label": np.arange(10_000) % (index + 1)}) for index in range(3)]
    client = Client(n_workers=2, host="127.0.0.1", dashboard_address=None)
    with tempfile.TemporaryDirectory() as directory, client:
        write_shards(dd.from_pandas(pd.concat(partitions), 3, sort=False), f"{directory}/train")
        frame = read_shards(f"{directory}/train@3.gz", partition_count=8)
        print(np.bincount(frame["label"].compute()))
