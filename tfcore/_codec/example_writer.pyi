from collections.abc import Mapping
from typing import Any, final

import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from tfcore._codec.arrow import FlatColumn
from tfcore._codec.string_list import StringList
from tfcore._codec.tensor import TensorCore
from tfcore.dtypes import DataType

WRITABLE_DTYPES: frozenset[DataType]

@disjoint_base
class FeatureValues:
    @property
    def has_fraction(self) -> bool: ...
    @property
    def first_rounded(self) -> tuple[int, float] | None: ...
    def __lt__(self, other: FeatureValues, /) -> bool: ...
    def __gt__(self, other: FeatureValues, /) -> bool: ...

def flatten_builtin_column(rows: Any, is_nan_null: bool) -> FlatColumn | None: ...

@final
class FeatureColumn(FeatureValues):
    def __new__(
        cls,
        key: str,
        tensor: TensorCore | None,
        level: int | NDArray[np.int64],
        validity: NDArray[np.bool] | None,
        row_count: int,
    ) -> FeatureColumn: ...
    def measure_feature_list(self) -> None: ...

@final
class ExampleBatchWriter:
    def __new__(cls, row_count: int, first_row_index: int = 0) -> ExampleBatchWriter: ...
    def add_column(self, column: FeatureColumn) -> None: ...
    def write_examples(self) -> StringList: ...

@final
class ExampleWriter:
    def __new__(cls, values: Mapping[str, Any]) -> ExampleWriter: ...
    @property
    def unconverted(self) -> list[tuple[str, Any]]: ...
    def add_feature(self, name: str, tensor: TensorCore | None) -> None: ...
    def write_example(self) -> bytes: ...
    def write_sequence_example(self, columns: list[FeatureColumn]) -> bytes: ...
