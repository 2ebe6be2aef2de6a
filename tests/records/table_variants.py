"""Converts a pyarrow table to the equivalent table of each supported library."""

import pandas as pd
import polars as pl
import pyarrow as pa

LARGE_ID = 17031081700  # float32 cannot represent this integer.


class ArrowStreamOnly:
    """Exposes a table or a column only through `__arrow_c_stream__`."""

    def __init__(self, source):
        self.__arrow_c_stream__ = source.__arrow_c_stream__


def split_into_chunks(table):
    """Return the table in chunks of two rows, each with a nonzero array offset."""
    doubled = pa.concat_tables([table, table]).combine_chunks()
    return pa.Table.from_batches(doubled.slice(len(table)).to_batches(2), table.schema)


def to_nullable_frame(table):
    """Convert to pandas with nullable integers, which would otherwise become float64."""
    return table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)


TABLE_CONVERTERS = {
    "lists": pa.Table.to_pydict,
    "pyarrow": lambda table: table,
    "chunks": split_into_chunks,
    "stream": lambda table: ArrowStreamOnly(split_into_chunks(table)),
    "pyarrow scalars": lambda table: {name: list(table[name]) for name in table.column_names},
    "Polars": pl.DataFrame,
    "pandas": to_nullable_frame,
    "pandas on Arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "pandas objects": lambda table: pd.DataFrame(table.to_pydict(), dtype=object),
}


def format_test_id(value):
    return str(
        getattr(value, "type", None) or getattr(value, "dtype", None) or type(value).__name__
    )
