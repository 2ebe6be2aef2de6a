"""The split grammar: from a string such as `train[:90%]+test` to ranges of records in shards."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tfcore._io import Location
from tfcore.errors import InvalidArgumentError
from tfcore.records._random_access import RecordRange

__all__ = ["Shard", "SplitDict", "SplitInfo"]

_BOUND = r"(-?[0-9][0-9_]*(?:\.[0-9]+)?)(%|shard)?"
_PART = re.compile(
    rf"([\w-]+)(?:\[(?:(?:{_BOUND})?:(?:{_BOUND})?|(-?[0-9][0-9_]*)shard)\])?",
)


class Shard(NamedTuple):
    """One file of a split, and the number of records that `dataset_info.json` declares for it."""

    file: Location
    record_count: int


@dataclasses.dataclass(frozen=True)
class SplitInfo:
    """The size of a split or of a slice, as in `builder.info.splits["train[:90%]"]`.

    Attributes:
        name: The split's name, or the expression that selects the slice.
        num_examples: The number of examples that it selects.
        shard_lengths: The number of examples that it selects from each non-empty range of a file.

    >>> from tfcore import tfds
    >>> tfds.builder("shapes").info.splits["train[:50%]"]
    SplitInfo(name='train[:50%]', num_examples=10)
    """

    name: str
    num_examples: int
    shard_lengths: list[int] = dataclasses.field(repr=False)

    @property
    def num_shards(self) -> int:
        """The number of `shard_lengths`."""
        return len(self.shard_lengths)


class SplitDict(Mapping[str, SplitInfo]):
    """Maps each split's name to its `SplitInfo`. Any split expression is also a valid index."""

    def __init__(self, shards: Mapping[str, Sequence[Shard]]) -> None:
        self._shards = shards

    def __getitem__(self, split: str) -> SplitInfo:
        if split in self._shards:
            lengths = [shard.record_count for shard in self._shards[split]]
        else:
            lengths = [part.stop - part.start for part in self.select_ranges(split)]
        return SplitInfo(split, sum(lengths), lengths)

    def __contains__(self, name: object) -> bool:
        return name in self._shards

    def get(self, name: str, default: Any = None) -> Any:
        """Return the split with exactly this name, or `default`."""
        return self[name] if name in self else default

    def __iter__(self) -> Iterator[str]:
        return iter(self._shards)

    def __len__(self) -> int:
        return len(self._shards)

    def __repr__(self) -> str:
        return repr(dict(self))

    @property
    def total_num_examples(self) -> int:
        """The number of examples in all splits."""
        return sum(split.num_examples for split in self.values())

    def select_ranges(self, split: str) -> list[RecordRange]:
        """Return the non-empty record ranges of a split expression, in order."""
        if not isinstance(split, str):
            raise TypeError(f"split must be a str such as 'train', got {type(split).__name__}")
        parts = [part.strip(" ") for part in split.split("+")]
        try:
            return [record_range for part in parts for record_range in self._select_part(part)]
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"invalid split {split!r}: {error}") from None

    def _select_part(self, part: str) -> Iterator[RecordRange]:
        if part == "all":
            for shards in self._shards.values():
                yield from _slice_shards(shards, 0, 2**126)
            return
        if not (match := _PART.fullmatch(part)) or part.endswith("[:]"):
            raise InvalidArgumentError(
                "expected a name with an optional slice, such as train, train[:100], "
                f"train[10%:20%] or train[2shard], got {part!r}"
            )
        name, *bounds = match.groups()
        if name not in self._shards:
            problem = "all cannot be sliced" if name == "all" else f"there is no split {name!r}"
            raise InvalidArgumentError(f"{problem}; the splits are {list(self._shards)}")
        lengths = [shard.record_count for shard in self._shards[name]]
        yield from _slice_shards(self._shards[name], *_resolve_bounds(lengths, *bounds))


def _resolve_bounds(
    shard_lengths: list[int],
    start_text: str | None,
    start_unit: str | None,
    stop_text: str | None,
    stop_unit: str | None,
    shard_text: str | None,
) -> tuple[int, int]:
    """Return the record indices at which a slice starts and stops, with TFDS's rounding."""
    total = sum(shard_lengths)
    if start_unit and stop_unit and start_unit != stop_unit:
        raise InvalidArgumentError(f"bounds must have one unit, got {start_unit} and {stop_unit}")
    unit = "shard" if shard_text else start_unit or stop_unit
    start, stop = (_parse_number(text, unit) for text in (shard_text or start_text, stop_text))
    if unit == "shard":
        stop = start + 1 if shard_text else stop
        # As in TFDS, a stop of 0 counts from the end, so that [-1shard] is the last shard.
        stop = stop + len(shard_lengths) if stop is not None and stop <= 0 else stop
        return sum(shard_lengths[: start or 0]), sum(shard_lengths[:stop])
    indices = []
    for bound, default in (start, 0), (stop, total):
        maximum = 100 if unit == "%" else total
        if bound is not None and abs(bound) > maximum:
            raise InvalidArgumentError(
                f"a bound must be from -{maximum} to {maximum}, got {bound:.12g}{unit or ''}"
            )
        index = default if bound is None else round(bound * total / 100.0) if unit else bound
        indices.append(index + total if index < 0 else index)
    return indices[0], indices[1]


def _parse_number(text: str | None, unit: str | None) -> Any:
    if text is None:
        return None
    try:
        return float(text) if unit == "%" else int(text[:40])
    except ValueError:
        expected = "a number" if unit == "%" else "an integer, unless it is a percentage"
        raise InvalidArgumentError(f"a bound must be {expected}, got {text}") from None


def _slice_shards(shards: Sequence[Shard], start: int, stop: int) -> Iterator[RecordRange]:
    """Yield the part of each shard that is in records `[start, stop)` of the entire split."""
    for file, record_count in shards:
        if max(start, 0) < min(stop, record_count):
            yield RecordRange(file, max(start, 0), min(stop, record_count), record_count)
        start, stop = start - record_count, stop - record_count
