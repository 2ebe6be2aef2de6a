"""The public Dataset class: its arguments, and its interfaces to PyTorch and Arrow."""

import copy
import dataclasses
import difflib
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn, Self

import numpy as np

from tfcore._io import Source
from tfcore._limits import MAX_BYTES
from tfcore.errors import InvalidArgumentError
from tfcore.records._arrow import export_arrow_schema, export_arrow_stream
from tfcore.records._dataset_iterator import DatasetIterator, IteratorTracker
from tfcore.records._dataset_source import DatasetSource
from tfcore.records._dataset_state import validate_integer
from tfcore.records._file_index import Indexer
from tfcore.records._index_cache import CacheDirectory, IndexCache
from tfcore.records._infer import infer_specs
from tfcore.records._parse import BatchParser
from tfcore.records._pipeline import Pipeline, Position, Transform
from tfcore.records._random_access import RecordSequence
from tfcore.records._reader import OnDamage

__all__ = ["Dataset"]

_TO_TORCH_HINT = "for PyTorch, use DataLoader(dataset.to_torch(), batch_size=None)"


class Dataset:
    """The Examples or SequenceExamples of record files, as batches of columns.

    A batch is a dict, as `parse_examples` returns. Batches never depend on `threads`. Arrow
    libraries accept a dataset as a table.

    Args:
        source: A path, glob, directory, `name@N`, URL or file object, a list of them, or a
            `RecordSequence`.
        features: The spec of each feature. If both this and `sequence_features` are None, they are
            inferred from all records.
        batch_size: The number of records in a batch of this shard.
        sequence_features: The spec of each feature list of SequenceExamples.
        drop_remainder: Whether to drop the records that do not fill a batch.
        shuffle: True permutes all records, and needs uncompressed files. A number is a shuffle
            buffer size, which works for any file. 0 keeps the order of the files.
        seed: Determines the order and the generators of `transform`, together with the epoch.
        shard: `(index, count)`, such as `(rank, world_size)`.
        cycle_length: The number of files that a shuffle buffer interleaves; by default up to 64.
        balance_shards: Whether to count the records, so that all shards have the same number of
            batches. `shuffle=True` implies it.
        columns: The names of the features to parse, from the given or inferred spec.
        transform: Called as `transform(batch, rng)` on the worker threads, with a seeded NumPy
            `Generator`. The dataset yields its results.
        index_cache: A local directory that keeps offsets, counts and inferred specs between runs.
        threads: The number of threads; by default one for each CPU. With 1, the calling thread
            does all the work.
        prefetch_bytes: The approximate memory of the batches that are prepared in advance; by
            default 16 MiB for each thread, and at least 64 MiB.
        on_damage: Called with a `DecodeError` for each corrupt byte range, on the calling thread;
            reading then continues.
        max_bytes: The maximum size of one record, and of one parsed batch.

    Raises:
        InvalidArgumentError: An argument is out of range, `shuffle=True` is given compressed files,
            or the shards cannot be balanced.
        DecodeError: A record is corrupt or does not match the spec. Iteration raises it after the
            preceding batches, and it names the file, the record and the feature.

    >>> from tfcore.records import FixedLenFeature, RecordWriter, serialize_examples
    >>> import tempfile
    >>> directory = tempfile.TemporaryDirectory()
    >>> with RecordWriter(f"{directory.name}/train.tfrecord") as writer:
    ...     writer.write_all(serialize_examples({"x": [1, 2, 3]}))
    >>> list(Dataset(directory.name, {"x": FixedLenFeature([], "int32")}, batch_size=2))
    [{'x': array([1, 2], dtype=int32)}, {'x': array([3], dtype=int32)}]
    >>> len(Dataset(directory.name, batch_size=2, shuffle=True))
    2
    >>> directory.cleanup()
    """

    def __init__(
        self,
        source: Source | RecordSequence,
        features: Mapping[str, Any] | None = None,
        *,
        batch_size: int = 1024,
        sequence_features: Mapping[str, Any] | None = None,
        drop_remainder: bool = False,
        shuffle: bool | int = 0,
        seed: int = 0,
        shard: tuple[int, int] = (0, 1),
        cycle_length: int | None = None,
        balance_shards: bool = False,
        columns: Iterable[str] | None = None,
        transform: Transform | None = None,
        index_cache: CacheDirectory = None,
        threads: int | None = None,
        prefetch_bytes: int | None = None,
        on_damage: OnDamage | None = None,
        max_bytes: int = MAX_BYTES,
    ) -> None:
        for name, function in ("on_damage", on_damage), ("transform", transform):
            if function is not None and not callable(function):
                raise TypeError(f"{name} must be callable, got {type(function).__name__}")
        if isinstance(columns, (str, bytes)):
            raise TypeError(f"columns must be a collection of names, got {columns!r}")
        is_flag = isinstance(shuffle, (bool, np.bool))
        is_global_shuffle = is_flag and bool(shuffle)
        options: dict[str, Any] = {
            "batch_size": validate_integer("batch_size", batch_size, 1),
            "window": 0 if is_flag else validate_integer("shuffle", shuffle, 0),
            "seed": validate_integer("seed", seed, 0),
            "shard": _validate_shard(shard),
            "cycle_length": _validate_optional_count("cycle_length", cycle_length),
            "threads": _validate_optional_count("threads", threads),
            "prefetch_bytes": _validate_optional_count("prefetch_bytes", prefetch_bytes),
            "max_bytes": validate_integer("max_bytes", max_bytes, 0),
        }
        indexer = Indexer(
            options["max_bytes"], IndexCache(index_cache), on_damage, options["threads"]
        )
        parser = None
        if isinstance(features, BatchParser):  # from tfcore.tfds, which applies `columns` itself
            parser = features
        elif features is not None or sequence_features is not None:
            parser = _make_parser(features, sequence_features, columns, indexer.max_bytes)
        records = DatasetSource(source, indexer, needs_index=is_global_shuffle)
        self._parser = parser or _make_parser(
            *_infer_specs(records, indexer), columns, indexer.max_bytes
        )
        pipeline = Pipeline(
            source=records,
            parse=self._parser,
            transform=transform,
            drop_remainder=bool(drop_remainder),
            is_global_shuffle=is_global_shuffle,
            is_balanced=is_global_shuffle or bool(balance_shards),
            on_damage=on_damage,
            **options,
        )
        self._tracker = IteratorTracker(pipeline, Position())

    @property
    def features(self) -> dict[str, Any]:
        """The spec of each feature, as given or inferred."""
        return dict(self._parser.features)

    @property
    def sequence_features(self) -> dict[str, Any]:
        """The spec of each feature list of the SequenceExamples, as given or inferred."""
        return dict(self._parser.sequence_features)

    def __iter__(self) -> DatasetIterator:
        """Return an iterator over the epoch, which has its own `state_dict` and `close`."""
        return self._tracker.make_iterator()

    def __len__(self) -> int:
        """Return the number of batches in this shard's entire epoch.

        Raises:
            TypeError: The records have not been counted.
        """
        if not self._tracker.pipeline.source.is_counted:
            raise TypeError(
                "this Dataset has no len(), because its records have not been counted: call "
                "count_records() first, or pass shuffle=True or balance_shards=True; "
                + _TO_TORCH_HINT
            )
        return self._tracker.pipeline.count_batches()

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, key: object) -> NoReturn:
        """Raise, with a hint for `DataLoader(dataset)`, which would index the dataset."""
        raise TypeError(f"a Dataset is iterable and cannot be indexed; {_TO_TORCH_HINT}")

    def count_records(self) -> int:
        """Return the number of records in all shards, and count them if necessary.

        Raises:
            InvalidArgumentError: A file can be read only once.
            DecodeError: A file is corrupt, and there is no `on_damage`.
        """
        return self._tracker.pipeline.record_count

    def set_epoch(self, epoch: int) -> None:
        """Select the order of the next iterations. An unused loaded state of `epoch` is kept.

        Args:
            epoch: A non-negative integer.
        """
        self._tracker.set_epoch(validate_integer("epoch", epoch, 0))

    def state_dict(self) -> dict[str, Any]:
        """Return the position of the unfinished iterator, or else of the last one that ended.

        Returns:
            A small JSON-compatible dict. With `shuffle=True` it is equal on every rank.

        Raises:
            RuntimeError: Two iterators are unfinished. Each has its own `state_dict`.
        """
        return self._tracker.get_state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration yield exactly the records that were still to come.

        Args:
            state: A result of `state_dict`. The files may have moved to another directory. With
                `shuffle=True`, the shard count and the batch size may differ too.

        Raises:
            InvalidArgumentError: The state is from other files or from incompatible arguments.
        """
        self._tracker.load_state(state)

    def to_torch(self) -> Any:
        """Return a PyTorch `IterableDataset` of tensors, for `DataLoader(..., batch_size=None)`.

        Its shards are balanced, so the records are counted if necessary. It starts at this
        dataset's epoch or loaded state, and is independent of this dataset afterwards.

        Returns:
            A dataset with `__len__`, `set_epoch`, `state_dict` and `load_state_dict`.

        Raises:
            InvalidArgumentError: The shards cannot be balanced, or the loaded state is of
                unbalanced shards.
        """
        from tfcore.records._torch import TorchDataset

        tracker = copy.copy(self._tracker)
        tracker.restart_at(tracker.start)
        state = tracker.get_state() if tracker.start.batches else None
        pipeline = dataclasses.replace(tracker.pipeline, is_balanced=True)
        dataset = TorchDataset(pipeline, tracker.start)
        if state is not None:
            dataset.load_state_dict(state)
        return dataset

    def __arrow_c_schema__(self) -> object:
        """Export the Arrow schema without reading any record."""
        self._check_no_transform()
        return export_arrow_schema(self._parser)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Export the entire epoch, one batch at a time. The state is unchanged."""
        self._check_no_transform()
        pipeline = dataclasses.replace(self._tracker.pipeline, parse=self._parser.parse_nullable)
        batches = IteratorTracker(pipeline, self._tracker.make_epoch_start()).make_iterator()
        return export_arrow_stream(self._parser, batches, requested_schema)

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        """Raise, because pandas and NumPy would otherwise make a row of each batch."""
        raise TypeError(
            "a Dataset is not an array; for pandas, use pyarrow.table(dataset).to_pandas() or "
            "pandas.DataFrame.from_arrow(dataset)"
        )

    def __copy__(self) -> Self:
        """Return a dataset that has its own epoch and position."""
        dataset = object.__new__(type(self))
        vars(dataset).update(vars(self), _tracker=copy.copy(self._tracker))
        return dataset

    def __repr__(self) -> str:
        names = ", ".join([*self.features, *self.sequence_features])
        files = self._tracker.pipeline.source.files
        others = f" and {len(files) - 1} more" if len(files) > 1 else ""
        return f"<Dataset of {files[0].name if files else 'no files'}{others}: {names}>"

    def _check_no_transform(self) -> None:
        if self._tracker.pipeline.transform is not None:
            raise InvalidArgumentError(
                "a Dataset with a transform cannot be exported to Arrow, because the schema of its "
                "results is unknown; pass transform=None"
            )


def _infer_specs(source: DatasetSource, indexer: Indexer) -> tuple[dict[str, Any], dict[str, Any]]:
    """Read every shard, so that all ranks agree. Corruption is reported later, by the iteration."""
    source.rewind_files("its features cannot be inferred first; pass features")
    ignore_error = None if indexer.on_damage is None else lambda error: None
    return infer_specs(
        source.files,
        max_bytes=indexer.max_bytes,
        on_damage=ignore_error,
        threads=indexer.threads,
        cache=indexer.cache,
    )


def _make_parser(
    features: Mapping[str, Any] | None,
    sequence_features: Mapping[str, Any] | None,
    columns: Iterable[str] | None,
    max_bytes: int,
) -> BatchParser:
    parser = BatchParser(features, sequence_features, max_bytes)
    if columns is None:
        return parser
    specs, names = (parser.features, parser.sequence_features), list(columns)
    known_names = [name for spec in specs for name in spec]
    for name in names:
        if name not in known_names:
            suggestions = difflib.get_close_matches(str(name), known_names) or known_names[:20]
            raise InvalidArgumentError(
                f"columns has {name!r}, which is not a feature; the features include {suggestions}"
            )
    selected = [{name: spec[name] for name in names if name in spec} for spec in specs]
    return BatchParser(selected[0], selected[1], max_bytes)


def _validate_optional_count(name: str, value: Any) -> int | None:
    return None if value is None else validate_integer(name, value, 1)


def _validate_shard(shard: Any) -> tuple[int, int]:
    if not isinstance(shard, (tuple, list)) or len(shard) != 2:
        raise TypeError(f"shard must be a pair (index, count), got {shard!r}")
    index = validate_integer("the index in shard", shard[0], 0)
    count = validate_integer("the count in shard", shard[1], 1)
    if index >= count:
        raise InvalidArgumentError(f"shard must be (index, count) with index < count, got {shard}")
    return index, count
