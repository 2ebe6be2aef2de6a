from collections.abc import Container, Mapping
from typing import Any, Self, final

import numpy as np
from numpy.typing import NDArray

from tfcore._codec.frames import RecordBatch
from tfcore._codec.tensor import ResultClasses

@final
class ScalarColumnBuilder:
    def __new__(cls, keep_latest: bool = False) -> Self: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def point_count(self) -> int: ...
    def reserve(self, point_count: int, max_bytes: int) -> None: ...
    def build_columns(self) -> dict[str, NDArray[Any]]: ...

def decode_histogram(data: bytes) -> NDArray[np.float64]: ...

@final
class EventDecoder:
    def __new__(
        cls,
        run_name: str,
        selected_tags: Container[str] | None,
        result_classes: ResultClasses,
        max_bytes: int,
        scalars: ScalarColumnBuilder | None = None,
        scalars_only: bool = False,
    ) -> Self: ...
    @property
    def run_name(self) -> str: ...
    @property
    def row(self) -> int: ...
    def decode(
        self, batch: RecordBatch, start_row: int
    ) -> list[tuple[str, int, float, str, bool, Any]]: ...
    def get_tag_plugins(self) -> dict[str, int]: ...
    def set_tag_plugins(self, plugins: Mapping[str, int]) -> None: ...
