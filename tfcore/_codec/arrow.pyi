from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, final

import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

from tfcore._codec.string_views import Strings
from tfcore.errors import InvalidArgumentError

@final
class ArrayNode:
    name: bytes
    nullable: bool
    def __new__(
        cls,
        format: str,
        length: int,
        buffers: tuple[object, ...],
        children: tuple[ArrayNode, ...] = (),
        null_count: int = 0,
    ) -> ArrayNode: ...
    @property
    def format(self) -> str: ...
    @property
    def length(self) -> int: ...
    @property
    def null_count(self) -> int: ...
    @property
    def buffers(self) -> tuple[object, ...]: ...
    @property
    def children(self) -> tuple[ArrayNode, ...]: ...

def export_schema(node: ArrayNode) -> object: ...
def export_array(node: ArrayNode) -> tuple[object, object]: ...
def export_stream(
    sample: ArrayNode, nodes: Iterable[ArrayNode], close: Callable[[], object] | None
) -> object: ...

NUMBER_FORMATS: dict[str, np.dtype[Any]]

class Field(NamedTuple):
    name: str
    format: str
    nullable: bool
    children: tuple[Field, ...]
    dictionary: Field | None

def read_requested_field(capsule: object | None) -> Field | None: ...
def make_export_error(description: str, requested: Field) -> InvalidArgumentError: ...

@disjoint_base
class ArrowChunk: ...

@disjoint_base
class ArrowColumn:
    def __len__(self) -> int: ...
    @property
    def has_string_type(self) -> bool: ...
    @property
    def format(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def metadata(self) -> dict[bytes, bytes]: ...
    def find_first_null(self) -> int | None: ...
    def child(self, index: int) -> ArrowColumn: ...
    def fields(self) -> list[ArrowColumn]: ...
    def check_no_nulls(self, noun: str) -> None: ...

has_class_attribute: Callable[[type, str], bool]

def import_column(source: object) -> ArrowColumn | None: ...

@disjoint_base
class ChunkStrings(Strings): ...

@disjoint_base
class ViewStrings(ChunkStrings): ...

@disjoint_base
class FixedStrings(ChunkStrings): ...

@disjoint_base
class DictionaryStrings(ChunkStrings): ...

@disjoint_base
class ChunkedStrings(Strings): ...

class FlatColumn(NamedTuple):
    row_count: int
    values: Any
    levels: list[int | NDArray[np.int64]]
    validity: list[NDArray[np.bool] | None]

def flatten_arrow_column(column: ArrowColumn) -> FlatColumn: ...
def apply_validity(flat: FlatColumn, validity: NDArray[np.bool] | None) -> FlatColumn: ...

@final
class SelectedStrings(Strings):
    def __len__(self) -> int: ...
