"""Reads an artifact, optionally verifies it, and returns its report as a dict.

`--json` prints these dicts, and the text reports are formatted from them.
"""

import collections
import contextlib
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from tfcore import protos
from tfcore._cli.artifacts import (
    Artifact,
    CheckpointArtifact,
    GraphArtifact,
    LogsArtifact,
    RecordsArtifact,
    TfdsSplitArtifact,
)
from tfcore._cli.directory_scan import MODEL_FILENAMES, get_checkpoint_path
from tfcore._cli.formatting import format_count, format_size, truncate_text
from tfcore._cli.statistics import RecordStats, collect_log_stats, collect_record_stats
from tfcore._io import Location
from tfcore._io.paths import stat_files
from tfcore._io.shards import check_shard_names
from tfcore._progress import Progress
from tfcore.checkpoint import Checkpoint, Variable, load_checkpoint
from tfcore.dtypes import DTYPE_INFO
from tfcore.errors import DecodeError, Error
from tfcore.events import Summary
from tfcore.records._infer import FeatureStats
from tfcore.saved_model import Graph, SavedModel, TensorSpec
from tfcore.saved_model._files import read_graph_message, read_saved_model

__all__ = ["Report", "build_report", "format_number", "load_graphs"]

type Report = dict[str, Any]

_MAX_VALUE_LENGTH = 60


def build_report(artifact: Artifact, *, verify: bool) -> Report:
    """Return the report of an artifact. Records and logs are read completely even without `verify`.

    Raises:
        Exception: The artifact is incomplete or corrupt. Several errors form an `ExceptionGroup`.
    """
    match artifact:
        case RecordsArtifact():
            report = _build_records_report(artifact, verify)
        case TfdsSplitArtifact():
            report = _build_split_report(artifact, verify)
        case LogsArtifact():
            report = _build_logs_report(artifact)
        case CheckpointArtifact():
            prefix = get_checkpoint_path(artifact.path)
            with load_checkpoint(prefix) as checkpoint:
                if verify:
                    _verify_checkpoint(checkpoint)
                report = {"type": "checkpoint", "path": prefix.name}
                report |= _summarize_checkpoint(checkpoint)
        case GraphArtifact():
            graphs = load_graphs(artifact)
            if isinstance(graphs, Graph):
                report = _build_graph_report(graphs)
            else:
                # TensorFlow loads variables and assets only for a file with the standard name.
                is_model_directory = artifact.path.basename in MODEL_FILENAMES
                report = _build_model_report(graphs, verify and is_model_directory)
        case _:
            raise TypeError(f"unsupported artifact type {type(artifact).__name__}")
    return {"type": report["type"], "path": artifact.name, "verified": verify} | report


def load_graphs(artifact: GraphArtifact) -> Graph | list[SavedModel]:
    """Return a GraphDef's or MetaGraphDef's graph, or one `SavedModel` for each of its graphs."""
    file = artifact.path
    message = (
        read_saved_model(file) if file.basename in MODEL_FILENAMES else read_graph_message(file)
    )
    if not isinstance(message, protos.SavedModel):
        return Graph(message, file.name)
    try:
        return [SavedModel(meta_graph, file) for meta_graph in message.meta_graphs]
    except DecodeError as error:
        raise error.add_context(file.name) from None


def format_number(value: float) -> str:
    """Format an integral value without an exponent, and any other with six significant digits."""
    return f"{value:.0f}" if value.is_integer() and abs(value) < 1e15 else f"{value:.6g}"


def _build_records_report(records: RecordsArtifact, verify: bool) -> Report:
    errors = []
    if records.directory is not None:  # Other sources were checked when they were resolved.
        names = [file.basename for file in records.files if isinstance(file, Location)]
        errors.append(_get_error(partial(check_shard_names, records.directory, names)))
    try:
        stats = collect_record_stats(records.files, report_all_errors=verify)
    except ExceptionGroup as group:
        errors.append(group)
    if any(errors):
        raise ExceptionGroup("the record files are invalid", list(filter(None, errors)))
    return {"type": "records", **_summarize_records(stats)}


def _summarize_records(stats: RecordStats) -> Report:
    files, collector = stats.files, stats.collector
    report: Report = {
        "compressions": sorted({file.compression or "none" for file in files if file.record_count}),
        "file_count": len(files),
        "size_bytes": sum(file.size_bytes for file in files),
        "record_count": sum(file.record_count for file in files),
        "record_bytes": sum(file.record_bytes for file in files),
    }
    if stats.parse_error:
        return report | {"message": "unknown", "parse_error": str(stats.parse_error)}
    report |= {
        "message": collector.message_name,
        "features": _summarize_features(collector.features, has_steps=False),
        "feature_lists": _summarize_features(collector.feature_lists, has_steps=True),
    }
    try:
        specs = collector.infer_specs()
    except DecodeError as error:
        return report | {"spec_error": str(error)}
    for features, spec in zip((report["features"], report["feature_lists"]), specs, strict=True):
        for name, feature in spec.items():
            features[name]["spec"] = repr(feature)
    return report


def _summarize_features(features: Mapping[str, FeatureStats], *, has_steps: bool) -> Report:
    return {
        name: {
            "dtypes": list(map(str, stats.dtypes)),
            "missing_count": stats.missing_count,
            "min_values": stats.min_values,
            "max_values": stats.max_values,
            **({"min_steps": stats.min_steps, "max_steps": stats.max_steps} if has_steps else {}),
        }
        for name, stats in features.items()
    }


def _build_split_report(split: TfdsSplitArtifact, verify: bool) -> Report:
    report = {
        "type": "tfds_split",
        "dataset": split.dataset,
        "split": split.split,
        "file_format": split.file_format,
    }
    if split.file_format != "tfrecord":
        return report | {
            "verified": False,
            "file_count": len(split.files),
            "size_bytes": sum(info.size or 0 for info in stat_files(split.files)),
            "record_count": sum(split.shard_lengths),
        }
    stats = collect_record_stats(split.files, report_all_errors=verify)
    errors = [
        DecodeError(
            f"{file.name} has {file_stats.record_count} records, expected {expected_count} "
            "according to shardLengths in dataset_info.json"
        )
        for file, file_stats, expected_count in zip(
            split.files, stats.files, split.shard_lengths, strict=True
        )
        if file_stats.record_count != expected_count
    ]
    if errors:
        raise ExceptionGroup("the shards do not match the metadata", errors)
    return report | _summarize_records(stats)


def _build_logs_report(logs: LogsArtifact) -> Report:
    stats = collect_log_stats(logs.runs)
    return {
        "type": "logs",
        "file_count": len(stats.files),
        "size_bytes": sum(file.size_bytes for file in stats.files),
        "record_count": sum(file.record_count for file in stats.files),
        "truncated_files": stats.truncated_files,
        "runs": {
            run_name: [
                {
                    "tag": tag.last_summary.tag,
                    "kind": tag.last_summary.kind,
                    "count": tag.count,
                    "last_step": tag.last_summary.step,
                    "last_value": _summarize_value(tag.last_summary),
                }
                for tag in tags
            ]
            for run_name, tags in stats.tags_by_run.items()
        },
    }


def _summarize_value(summary: Summary) -> float | str:
    """Return a scalar's value, or a short description of any other value."""
    value = summary.value
    match summary.kind:
        case "scalar":
            return float(value)
        case "histogram" if len(value):
            count = sum(value[:, 2].tolist())
            noun = "value" if count == 1 else "values"
            return f"{count:,.0f} {noun} in [{value[0, 0]:.4g}, {value[-1, 1]:.4g}]"
        case "histogram":
            return "empty"
        case "image" | "audio":
            noun = "image" if summary.kind == "image" else "clip"
            return f"{format_count(len(value), noun)}, {format_size(sum(map(len, value)))}"
        case "text" if isinstance(value, str) or value.size == 1:
            text = repr(value if isinstance(value, str) else value.item())
        case "text":
            text = f"string{list(value.shape)}"
        case "hparams":
            text = ", ".join(
                f"{name}={format_number(item) if isinstance(item, float) else repr(item)}"
                for name, item in value.items()
            )
        case _:
            text = f"{value.dtype}{list(value.shape)}"
    return truncate_text(text, _MAX_VALUE_LENGTH)


def _verify_checkpoint(checkpoint: Checkpoint) -> None:
    """Check the checksum of each tensor, one at a time, and then the object graph."""
    sizes = [checkpoint.info(key).nbytes for key in checkpoint]
    with Progress("Verifying", sum(sizes)) as progress:
        tensors = iter(checkpoint.values())
        for size in sizes:
            next(tensors)  # Not bound to a name, so it is freed before the next one is read.
            progress.update(size)
    checkpoint._check_object_graph()


def _summarize_checkpoint(checkpoint: Checkpoint) -> Report:
    variables: dict[str, Variable] = {}
    # The object graph is in a data file, which only --verify requires to be valid.
    with contextlib.suppress(DecodeError, FileNotFoundError):
        variables = {variable.key: variable for variable in checkpoint.variables}
    tensors, element_count = [], 0
    for key in checkpoint:
        dtype, shape, size_bytes = checkpoint.info(key)
        _, path, name = variables.get(key) or (key, key, "")
        element_count += math.prod(shape) if DTYPE_INFO[dtype].bits else 0
        tensors.append(
            {
                "name": name,
                "path": path,
                "key": key,
                "dtype": str(dtype),
                "shape": list(shape),
                "size_bytes": size_bytes,
            }
        )
    return {
        "tensor_count": len(tensors),
        "element_count": element_count,
        "size_bytes": sum(tensor["size_bytes"] for tensor in tensors),
        "tensors": tensors,
    }


def _build_graph_report(graph: Graph) -> Report:
    op_counts = collections.Counter(node.op for _, node in graph.all_nodes())
    return {
        "type": "graph",
        **_count_nodes(graph),
        "placeholders": [node.name for node in graph.nodes if node.op == "Placeholder"],
        "op_counts": dict(op_counts.most_common()),
    }


def _build_model_report(models: list[SavedModel], verify: bool) -> Report:
    variables = models[0].variables
    if verify:
        checks = [
            check for model in models for check in (model._check_variables, model._check_assets)
        ]
        if variables is not None:
            checks.append(partial(_verify_checkpoint, variables))
        if errors := list(filter(None, map(_get_error, checks))):
            raise ExceptionGroup("the SavedModel is invalid", errors)
    return {
        "type": "saved_model",
        "tensorflow_version": models[0].tensorflow_version,
        "is_missing_variables": variables is None and bool(_get_error(models[0]._check_variables)),
        "variables": None if variables is None else _summarize_checkpoint(variables),
        "assets": sorted({asset for model in models for asset in model.assets}),
        "graphs": list(map(_summarize_meta_graph, models)),
    }


def _get_error(check: Callable[[], None]) -> Exception | None:
    try:
        check()
    except (Error, OSError) as error:
        return error
    return None


def _summarize_meta_graph(model: SavedModel) -> Report:
    return {
        "tags": sorted(model.tags),
        **_count_nodes(model.graph),
        "signatures": {
            name: {
                "inputs": _summarize_specs(signature.inputs),
                "outputs": _summarize_specs(signature.outputs),
            }
            for name, signature in model.signatures.items()
        },
    }


def _summarize_specs(specs: Mapping[str, TensorSpec]) -> Report:
    return {
        name: {
            "dtype": str(spec.dtype.base),
            "shape": None if spec.shape.dims is None else list(spec.shape.dims),
            "description": str(spec),
            "has_default": spec.has_default,
        }
        for name, spec in specs.items()
    }


def _count_nodes(graph: Graph) -> Report:
    return {"node_count": sum(1 for _ in graph.all_nodes()), "function_count": len(graph.functions)}
