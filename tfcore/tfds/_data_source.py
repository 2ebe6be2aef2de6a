"""Random access to the examples of a split."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, SupportsIndex, overload

from tfcore.records._random_access import RecordSequence
from tfcore.tfds._array_record import ArrayRecordSequence
from tfcore.tfds._json import error_context
from tfcore.tfds._parser import NestedParser

__all__ = ["DataSource"]


class DataSource(Sequence[dict[str, Any]]):
    """The examples of a split by index: a map-style dataset for PyTorch, and a Grain source.

    `DatasetBuilder.as_data_source` creates it. It is picklable, and threads and forked processes
    may share it. Indexing raises `DecodeError` for a corrupt record; a slice returns a list.

    >>> from tfcore import tfds
    >>> source = tfds.builder("shapes").as_data_source("train")
    >>> len(source), source[0]["image"].shape
    (20, (8, 8, 3))
    """

    def __init__(
        self, records: RecordSequence | ArrayRecordSequence, parser: NestedParser, description: str
    ) -> None:
        self._records, self._parser, self._description = records, parser, description

    def __len__(self) -> int:
        return len(self._records)

    @overload
    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, index: slice) -> list[dict[str, Any]]: ...
    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        if isinstance(index, slice):
            return self.__getitems__(range(len(self))[index])
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[dict[str, Any]]:
        """Return several examples. PyTorch's `DataLoader` calls this for each batch."""
        positions = [self._normalize_index(index) for index in indices]
        if isinstance(self._records, RecordSequence):
            batch = self._records._read_batch(positions)
            return [self._parser.parse_row(batch, row) for row in range(len(batch))]
        examples = []
        for data, location in map(self._records.read_record, positions):
            with error_context(location):
                examples.append(self._parser.parse_record(data))
        return examples

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        # Grain compares this with the repr in a saved state, so it has no address or directory.
        return f"DataSource({self._description})"

    def _normalize_index(self, index: SupportsIndex) -> int:
        position, length = operator.index(index), len(self)
        if not -length <= position < length:
            raise IndexError(f"index {position} is out of range for {length} examples")
        return position % length
