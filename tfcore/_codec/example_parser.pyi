from collections.abc import Hashable, Iterable
from typing import Any, Literal, Self, final

import numpy as np
from numpy.typing import NDArray

from tfcore._codec.frames import RecordBatch
from tfcore._codec.string_list import StringList
from tfcore.errors import DecodeError

@final
class CompiledSpec:
    def __new__(
        cls,
        layout_name: Literal["fixed", "steps", "ragged", "optional"],
        dtype: np.dtype[Any] | None,
        shape: tuple[int, ...] = (),
        is_required: bool = False,
        defaults: tuple[bytes, ...] = (),
        key: str | None = None,
    ) -> Self: ...

def make_float_codes(dtype: np.dtype[Any]) -> bytes: ...

@final
class FeatureCounter:
    def __new__(cls, max_bytes: int) -> Self: ...
    @property
    def record_count(self) -> int: ...
    @property
    def has_seen_lists(self) -> bool: ...
    @property
    def conflict(self) -> DecodeError | None: ...
    def add_batch(self, batch: RecordBatch) -> None: ...
    def merge(self, other: FeatureCounter) -> bool: ...
    def check_feature_count(self) -> None: ...
    def get_stats(self, is_lists: bool) -> dict[str, tuple[list[int], int, int, int, int, int]]: ...

def read_example(
    data: Any, specs: dict[Hashable, CompiledSpec] | None, max_bytes: int
) -> tuple[dict[Any, Any], int]: ...
def read_examples(
    records: RecordBatch | Iterable[Any],
    specs: dict[Hashable, CompiledSpec] | None,
    list_specs: dict[Hashable, CompiledSpec] | None,
    reads_lists: bool,
    is_nullable: bool,
    ragged_class: type,
    max_bytes: int,
) -> tuple[dict[Any, Any], dict[Any, Any], dict[str, NDArray[np.int64]], int]: ...
def concatenate_strings(strings: StringList) -> NDArray[np.uint8]: ...
def unfilter_png(scanlines: bytes, destination: NDArray[Any]) -> None: ...
