"""Converts records and scalars to Parquet, and weights to safetensors.

The output is staged and then committed, so a failed conversion leaves the destination unchanged.
"""

import contextlib
import importlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tfcore._cli.artifacts import Artifact, LogsArtifact, RecordsArtifact, TfdsSplitArtifact
from tfcore._cli.selection import open_weights
from tfcore._cli.statistics import collect_record_stats
from tfcore._io import File, locate, resolve_source
from tfcore._io.outputs import Output, make_directory, open_output
from tfcore._progress import Progress
from tfcore.checkpoint import Checkpoint
from tfcore.errors import InvalidArgumentError
from tfcore.events import read_scalars
from tfcore.records import Dataset

__all__ = ["convert_to_parquet", "convert_to_safetensors"]

# A batch of records becomes one row group, and is limited by both of these.
_ROW_GROUP_BYTES = 32 << 20
_MAX_ROW_GROUP_ROWS = 1 << 16


class _InvalidUtf8Error(Exception):
    """Aborts a Parquet file. The arguments are the features that must be written as binary."""


def convert_to_parquet(artifacts: Sequence[Artifact], destination: str) -> int:
    """Write the records, or the scalars of the logs, and return the row count."""
    _import_pyarrow()  # Fail before reading any data.
    logs = [artifact for artifact in artifacts if isinstance(artifact, LogsArtifact)]
    datasets = [
        artifact
        for artifact in artifacts
        if isinstance(artifact, RecordsArtifact | TfdsSplitArtifact)
    ]
    if logs and not datasets:
        return _write_scalars(logs, destination)
    if len(datasets) == 1 and not logs:
        return _write_records(_get_dataset_files(datasets[0]), destination)
    if not datasets:
        names = ", ".join(artifact.name for artifact in artifacts) or "the path"
        raise InvalidArgumentError(
            f"a .parquet destination requires records or logs, but {names} has neither; "
            "convert weights to .safetensors"
        )
    descriptions = [f"records in {dataset.name}" for dataset in datasets]
    descriptions += [f"logs in {artifact.name}" for artifact in logs]
    example_name = next((file.name for dataset in datasets for file in dataset.files), "train-0")
    raise InvalidArgumentError(
        f"--convert requires one dataset or only logs, found {', '.join(descriptions)}; select "
        f"files with a pattern such as {example_name.partition('-0000')[0] + '*'!r}"
    )


def convert_to_safetensors(
    artifacts: Sequence[Artifact], destination: str, by: str
) -> tuple[int, list[str]]:
    """Write `get_weights(by)`, and return the tensor count and the omitted, non-numeric keys."""
    safetensors = _import_extra("safetensors.numpy", "safetensors")
    checkpoint = open_weights(artifacts, "a .safetensors destination")
    if not isinstance(checkpoint, Checkpoint):
        raise InvalidArgumentError(f"{artifacts[0].name} has no variables to convert")
    with checkpoint:
        try:
            keys = checkpoint._get_weight_keys(by)
        except InvalidArgumentError as error:
            if by == "name":
                with contextlib.suppress(InvalidArgumentError):
                    checkpoint._get_weight_keys("path")
                    error = InvalidArgumentError(f"{error}, or on the command line --by path")
            raise error from None
        omitted = [
            name for name, key in keys.items() if checkpoint.info(key).dtype.numpy_dtype.hasobject
        ]
        for name in omitted:
            del keys[name]
        if not keys:
            raise InvalidArgumentError(f"{artifacts[0].name} has no numeric weights to convert")
        _check_safetensors_dtypes(safetensors, checkpoint, keys)
        arrays = checkpoint.to_numpy(keys.values())
    data = safetensors.save({name: arrays[key] for name, key in keys.items()})
    with _open_destination(destination) as output:
        output.write(data)
    return len(keys), omitted


def _import_extra(module_name: str, extra: str) -> Any:
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise ImportError(
            f"--convert to .{extra} requires {module_name.partition('.')[0]}, which cannot be "
            f"imported ({error}); install it with: pip install 'tfcore[{extra}]'"
        ) from error


def _import_pyarrow() -> tuple[Any, Any]:
    return _import_extra("pyarrow", "parquet"), _import_extra("pyarrow.parquet", "parquet")


def _open_destination(destination: str) -> Output:
    location = locate(destination)
    make_directory(location.parent)
    return open_output(location)


def _check_safetensors_dtypes(
    safetensors: Any, checkpoint: Checkpoint, keys: dict[str, str]
) -> None:
    """Probe each dtype before any weight is read; the supported set depends on the version."""
    for dtype, name in {checkpoint.info(key).dtype: name for name, key in keys.items()}.items():
        try:
            safetensors.save({"probe": np.zeros(1, dtype.numpy_dtype)})
        except Exception as error:  # safetensors.SafetensorError derives directly from Exception.
            raise InvalidArgumentError(
                f"tensor {name!r} has dtype {dtype}, which safetensors does not support"
            ) from error


def _get_dataset_files(dataset: RecordsArtifact | TfdsSplitArtifact) -> list[File]:
    if isinstance(dataset, RecordsArtifact) and dataset.directory is not None:
        return resolve_source(dataset.directory)  # Rejects a directory with several splits.
    return dataset.files


def _write_scalars(logs: Sequence[LogsArtifact], destination: str) -> int:
    pa, pq = _import_pyarrow()
    table = pa.table(read_scalars(logs[0].path if len(logs) == 1 else [log.path for log in logs]))
    with _open_destination(destination) as output:
        pq.write_table(table, output)
    return int(table.num_rows)


def _write_records(files: list[File], destination: str) -> int:
    pa, pq = _import_pyarrow()
    stats = collect_record_stats(files)
    if stats.parse_error:
        raise InvalidArgumentError(
            f"--convert requires Examples or SequenceExamples: {stats.parse_error}"
        )
    stats.collector.check_feature_count()
    features, sequence_features = stats.collector.infer_specs()
    record_count = sum(file.record_count for file in stats.files)
    if not (features or sequence_features):
        raise InvalidArgumentError(f"the {record_count} records have no features to convert")
    record_bytes = sum(file.record_bytes for file in stats.files)
    batch_size = min(max(_ROW_GROUP_BYTES * record_count // record_bytes, 1), _MAX_ROW_GROUP_ROWS)
    dataset = Dataset(
        files, features, sequence_features=sequence_features or None, batch_size=batch_size
    )

    # Assume that every string feature is UTF-8, and start over if one is not. Binary data nearly
    # always fails in the first batch, so this is faster than a separate validation pass.
    binary_features: set[str] = set()
    while True:
        with pa.RecordBatchReader.from_stream(dataset) as batches:
            schema = pa.schema(
                field
                if field.name in binary_features
                else field.with_type(_to_text_type(field.type))
                for field in batches.schema
            )
            try:
                with (
                    _open_destination(destination) as output,
                    pq.ParquetWriter(output, schema) as writer,
                ):
                    for batch in _cast_batches(batches, schema, record_count):
                        writer.write_batch(batch)
            except _InvalidUtf8Error as error:
                binary_features.update(error.args)
            else:
                return record_count


def _cast_batches(batches: Any, schema: Any, record_count: int) -> Iterator[Any]:
    pa, _ = _import_pyarrow()
    with Progress("Converting", record_count, " records") as progress:
        for batch in batches:
            columns, invalid_features = [], []
            for column, field in zip(batch.columns, schema, strict=True):
                try:
                    columns.append(column.cast(field.type))
                except pa.ArrowInvalid:
                    invalid_features.append(field.name)
            if invalid_features:
                raise _InvalidUtf8Error(*invalid_features)
            yield pa.record_batch(columns, schema=schema)
            progress.update(batch.num_rows)


def _to_text_type(arrow_type: Any) -> Any:
    """Replace binary with string, at any depth of nested lists."""
    pa, _ = _import_pyarrow()
    if pa.types.is_fixed_size_list(arrow_type):
        return pa.list_(_to_text_type(arrow_type.value_type), arrow_type.list_size)
    if pa.types.is_large_list(arrow_type):
        return pa.large_list(_to_text_type(arrow_type.value_type))
    if pa.types.is_list(arrow_type):
        return pa.list_(_to_text_type(arrow_type.value_type))
    text_types = {pa.binary(): pa.string(), pa.large_binary(): pa.large_string()}
    return text_types.get(arrow_type, arrow_type)
