"""Collects statistics of the features in a source's records, and infers a spec from them."""

import contextlib
import itertools
import json
import threading
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

from tfcore._codec.example_parser import FeatureCounter
from tfcore._codec.frames import RecordBatch
from tfcore._io import (
    File,
    Location,
    Source,
    get_open_output_sizes,
    prefetch_files,
    resolve_source,
    stat_files,
)
from tfcore._limits import MAX_BYTES
from tfcore._parallel import Executor, get_default_thread_count, run_all
from tfcore._progress import Progress
from tfcore.dtypes import DataType
from tfcore.errors import DecodeError, InvalidArgumentError
from tfcore.records._compression import PREFIX_SIZE, detect_compression
from tfcore.records._index_cache import IndexCache
from tfcore.records._reader import OnDamage, read_batches
from tfcore.records._sampling import Segment
from tfcore.records._segment_reader import ReadOptions, SegmentCursor, SegmentReader
from tfcore.records._specs import (
    Feature,
    FixedLenFeature,
    FixedLenSequenceFeature,
    OptionalFeature,
    VarLenFeature,
)

__all__ = [
    "FeatureStats",
    "FeatureStatsCollector",
    "infer_features",
    "infer_sequence_features",
    "infer_specs",
]

type Specs = tuple[dict[str, Feature], dict[str, Feature]]

_DTYPE_BY_KIND = {1: DataType.STRING, 2: DataType.FLOAT, 3: DataType.INT64}  # a Feature's fields
_CHUNK_BYTES = 1 << 20
_FRAME_OVERHEAD_BYTES = 16
_CACHE_KIND = "specs-1"
_INFERRED_CLASSES: dict[str, Any] = {
    cls.__name__: cls
    for cls in (FixedLenFeature, FixedLenSequenceFeature, OptionalFeature, VarLenFeature)
}


class FeatureStats(NamedTuple):
    """Statistics of one feature or feature list."""

    dtypes: tuple[DataType, ...]  # empty if it never has a kind; several if its kind changes
    missing_count: int  # records in which it is missing, or is a feature without a kind
    min_values: int  # in a record or, for a list, in a step
    max_values: int
    min_steps: int  # 0 for a feature
    max_steps: int


class FeatureStatsCollector:
    """Statistics of the features in batches of Examples or SequenceExamples. Not thread-safe.

    Its memory grows only with the number of distinct names, up to `max_bytes`.
    """

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self._counter = FeatureCounter(max_bytes)
        self._merged_conflict: DecodeError | None = None

    def add_batch(self, batch: RecordBatch) -> None:
        """Count a batch. Raises `DecodeError` for a record that is neither message type."""
        self._counter.add_batch(batch)

    def merge(self, other: FeatureStatsCollector) -> None:
        """Add the statistics of `other`."""
        if not self._counter.merge(other._counter) and self.conflict is None:
            name, stats = next(
                item
                for item in (*self.features.items(), *self.feature_lists.items())
                if len(item[1].dtypes) > 1
            )
            dtypes = " and ".join(map(str, stats.dtypes))
            error = DecodeError(f"feature {name!r}: expected one kind of list, found {dtypes}")
            self._merged_conflict = other.conflict or error

    @property
    def conflict(self) -> DecodeError | None:
        """An error for the first feature whose kind changed, or None."""
        return self._merged_conflict or self._counter.conflict

    @property
    def record_count(self) -> int:
        """The number of records counted."""
        return self._counter.record_count

    @property
    def message_name(self) -> str:
        """The records' message type: `"Example"` or `"SequenceExample"`."""
        return "SequenceExample" if self._counter.has_seen_lists else "Example"

    @property
    def features(self) -> dict[str, FeatureStats]:
        """The features of the Examples or of the contexts, sorted by name."""
        return self._get_stats(is_lists=False)

    @property
    def feature_lists(self) -> dict[str, FeatureStats]:
        """The feature lists, sorted by name."""
        return self._get_stats(is_lists=True)

    def check_feature_count(self) -> None:
        """Raise `DecodeError` if a column for each feature would be far larger than the input."""
        self._counter.check_feature_count()

    def infer_specs(self) -> Specs:
        """Return specs for the features and the lists. Raises `DecodeError` if a kind changes."""
        if self.conflict is not None:
            raise self.conflict
        features, lists = self.features.items(), self.feature_lists.items()
        return (
            {name: _infer_feature(stats) for name, stats in features if stats.dtypes},
            {name: _infer_feature_list(stats) for name, stats in lists if stats.dtypes},
        )

    def _get_stats(self, is_lists: bool) -> dict[str, FeatureStats]:
        return {
            name: FeatureStats(
                tuple(_DTYPE_BY_KIND[kind] for kind in kinds), self.record_count - count, *bounds
            )
            for name, (kinds, count, *bounds) in sorted(self._counter.get_stats(is_lists).items())
        }


def _get_fixed_shape(stats: FeatureStats) -> list[int] | None:
    """Return the shape of the values, if it is constant and not empty."""
    if stats.min_values != stats.max_values or not stats.max_values:
        return None
    return [] if stats.max_values == 1 else [stats.max_values]


def _infer_feature(stats: FeatureStats) -> Feature:
    shape = _get_fixed_shape(stats)
    if shape is not None and not stats.missing_count:
        return FixedLenFeature(shape, stats.dtypes[0])
    return (OptionalFeature if shape == [] else VarLenFeature)(stats.dtypes[0])


def _infer_feature_list(stats: FeatureStats) -> Feature:
    # Padding is indistinguishable from values in a batch, so a list is dense only if it needs none.
    shape = _get_fixed_shape(stats)
    if shape is not None and not stats.missing_count and stats.min_steps == stats.max_steps:
        return FixedLenSequenceFeature(shape, stats.dtypes[0])
    return VarLenFeature(stats.dtypes[0])


class _SharedReader:
    """The batches of one file, which any number of threads may read."""

    def __init__(self, batches: Generator[RecordBatch]) -> None:
        self._batches, self._lock = batches, threading.Lock()

    def read_batch(self) -> RecordBatch | None:
        with self._lock:
            return next(self._batches, None)


def _iter_batches(
    file: File, on_damage: OnDamage | None, options: ReadOptions, progress: Progress
) -> Generator[RecordBatch]:
    """Yield a file's batches, and report the stored bytes that have been read."""
    if options.concurrency > 1 and _is_local_and_uncompressed(file):
        reader = SegmentReader(Segment(file), SegmentCursor(), None, options)
        with contextlib.closing(reader.chunks) as chunks:
            for chunk in chunks:
                if isinstance(chunk, RecordBatch):
                    progress.update(chunk.nbytes + _FRAME_OVERHEAD_BYTES * len(chunk))
                    yield chunk
                elif on_damage is not None:
                    on_damage(chunk)
        return
    reported_bytes = 0
    batches = read_batches(file, options.max_bytes, on_damage, options.size_snapshot)
    with contextlib.closing(batches):
        for batch in batches:
            progress.update(batches.consumed - reported_bytes)
            reported_bytes = batches.consumed
            yield batch


def _is_local_and_uncompressed(file: File) -> bool:
    if file.is_remote:
        return False
    with file.open() as opened:
        return not detect_compression(opened.read_at(0, PREFIX_SIZE))


def _collect_stats(
    files: Sequence[File], callbacks: Sequence[OnDamage | None], max_bytes: int, thread_count: int
) -> FeatureStatsCollector:
    """Count every record. `callbacks` has the `on_damage` of each file.

    Each thread reads entire files until all are opened, then shares those that remain open.
    """
    options = ReadOptions(
        max_bytes,
        skips_corruption=any(callback is not None for callback in callbacks),
        size_snapshot=get_open_output_sizes(),
        chunk_size=_CHUNK_BYTES,
        executor=Executor(thread_count),
        concurrency=thread_count // max(len(files), 1),
    )
    total_bytes = None
    if all(isinstance(file, Location) and not file.is_remote for file in files):
        total_bytes = sum(info.size or 0 for info in stat_files(files)) or None
    with contextlib.ExitStack() as stack:
        progress = stack.enter_context(Progress("Inferring features", total_bytes))
        prefetched = stack.enter_context(prefetch_files(files, thread_count))
        readers = []
        for file, on_damage in zip(prefetched, callbacks, strict=True):
            batches = _iter_batches(file, on_damage, options, progress)
            readers.append(_SharedReader(stack.enter_context(contextlib.closing(batches))))
        unopened, is_stopped = iter(readers), False

        def count_batches() -> FeatureStatsCollector:
            nonlocal is_stopped
            collector = FeatureStatsCollector(max_bytes)
            try:
                for reader in itertools.chain(unopened, readers):
                    while not is_stopped and (batch := reader.read_batch()) is not None:
                        collector.add_batch(batch)
            except BaseException:
                is_stopped = True
                raise
            return collector

        total, *others = run_all([count_batches] * thread_count, thread_count)
    for other in others:
        total.merge(other)
    return total


def _try_collect_in_parallel(
    files: Sequence[File], on_damage: OnDamage | None, max_bytes: int, threads: int | None
) -> FeatureStatsCollector | None:
    """Return None if the data is invalid, or if it could not be read again in that case."""
    thread_count = threads or get_default_thread_count()
    if thread_count == 1 or not all(isinstance(f, Location) and f.is_rereadable for f in files):
        return None
    errors: list[list[DecodeError]] = [[] for _ in files]
    callbacks = [None if on_damage is None else file_errors.append for file_errors in errors]
    try:
        collector = _collect_stats(files, callbacks, max_bytes, thread_count)
    except DecodeError:
        return None
    if collector.conflict is not None:
        return None
    if on_damage is not None:
        for error in itertools.chain(*errors):
            on_damage(error)
    return collector


def infer_specs(
    files: Sequence[File],
    *,
    max_bytes: int = MAX_BYTES,
    on_damage: OnDamage | None = None,
    threads: int | None = None,
    cache: IndexCache | None = None,
) -> Specs:
    """Return the specs of the features and of the feature lists of every record in `files`.

    The result, the error, and the calls of `on_damage` do not depend on `threads`.
    """
    if on_damage is not None and not callable(on_damage):
        raise TypeError(f"on_damage must be callable, got {type(on_damage).__name__}")
    if cache is not None and (cached := cache.load(_CACHE_KIND, files)) is not None:
        return _deserialize_specs(cached)
    collector = _try_collect_in_parallel(files, on_damage, max_bytes, threads)
    if collector is None:  # one thread finds the first invalid record in file order
        collector = _collect_stats(files, [on_damage] * len(files), max_bytes, 1)
    collector.check_feature_count()
    specs = collector.infer_specs()
    if cache is not None:
        cache.store(_CACHE_KIND, files, _serialize_specs(specs))
    return specs


def _serialize_specs(specs: Specs) -> bytes:
    def to_row(feature: Feature) -> list[Any]:
        has_shape = isinstance(feature, (FixedLenFeature, FixedLenSequenceFeature))
        shape = [getattr(feature, "shape", None)] * has_shape
        return [type(feature).__name__, *shape, int(feature.dtype)]

    rows = [{name: to_row(feature) for name, feature in spec.items()} for spec in specs]
    return json.dumps(rows).encode()


def _deserialize_specs(data: bytes) -> Specs:
    features, lists = (
        {name: _INFERRED_CLASSES[row[0]](*row[1:]) for name, row in rows.items()}
        for rows in json.loads(data)
    )
    return features, lists


def infer_sequence_features(
    source: Source, *, max_bytes: int = MAX_BYTES, on_damage: OnDamage | None = None
) -> Specs:
    """Infer the two specs that parse every SequenceExample of a source.

    Args:
        source: As for `read_records`. Every record is read, in parallel.
        max_bytes: The maximum size of one record, and of the table of feature names.
        on_damage: As for `read_records`.

    Returns:
        `(context_features, sequence_features)`. The context's spec is as from `infer_features`. A
        list gets a `FixedLenSequenceFeature` if it has the same shape in every record, so that
        nothing is padded, and otherwise a `VarLenFeature`.

    Raises:
        DecodeError: If a record is corrupt or is another message type, if a feature's kind changes,
            or if the number of distinct names is out of proportion to the input's size.

    >>> import io
    >>> from tfcore.records import RecordWriter, serialize_sequence_example
    >>> with RecordWriter(file := io.BytesIO()) as writer:
    ...     writer.write(serialize_sequence_example({"id": 7}, {"words": [["a"], ["b", "c"]]}))
    >>> infer_sequence_features(io.BytesIO(file.getvalue()))
    ({'id': FixedLenFeature([], "int64")}, {'words': VarLenFeature("string")})
    """
    return infer_specs(resolve_source(source), max_bytes=max_bytes, on_damage=on_damage)


def infer_features(
    source: Source, *, max_bytes: int = MAX_BYTES, on_damage: OnDamage | None = None
) -> dict[str, Feature]:
    """Infer a spec that parses every Example of a source.

    Args:
        source: As for `read_records`. Every record is read, in parallel.
        max_bytes: The maximum size of one record, and of the table of feature names.
        on_damage: As for `read_records`.

    Returns:
        A `FixedLenFeature` for a feature with the same number of values in every record, an
        `OptionalFeature` for one that has one value or is missing, and otherwise a `VarLenFeature`.
        A feature that never has a kind is omitted.

    Raises:
        DecodeError: As for `infer_sequence_features`.
        InvalidArgumentError: If the records have feature lists.

    >>> import io
    >>> from tfcore.records import RecordWriter, serialize_example
    >>> with RecordWriter(file := io.BytesIO()) as writer:
    ...     writer.write(serialize_example({"xy": [1.0, 2.0], "label": 3}))
    ...     writer.write(serialize_example({"xy": [0.5, 0.5]}))
    >>> infer_features(io.BytesIO(file.getvalue()))
    {'label': OptionalFeature("int64"), 'xy': FixedLenFeature([2], "float32")}
    """
    features, lists = infer_sequence_features(source, max_bytes=max_bytes, on_damage=on_damage)
    if lists:
        raise InvalidArgumentError(
            f"expected Examples, got SequenceExamples with the feature list {next(iter(lists))!r}; "
            "use infer_sequence_features"
        )
    return features
