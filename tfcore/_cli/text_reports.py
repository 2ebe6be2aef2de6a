"""Formats the dicts from `build_report` as lines of text. The console escapes them."""

import json
from collections.abc import Iterator

from tfcore._cli.formatting import format_count, format_percentage, format_size, format_table
from tfcore._cli.reports import Report, format_number

__all__ = ["format_headline", "format_report"]


def format_report(report: Report) -> Iterator[str]:
    """Yield the complete report."""
    match report["type"]:
        case "records" | "tfds_split":
            yield from _format_records(report)
        case "logs":
            yield from _format_logs(report)
        case "checkpoint":
            yield format_headline(report)
            yield from _format_tensors(report)
            yield from _format_verified(report, report["tensor_count"], "tensor")
        case "saved_model":
            yield from _format_model(report)
        case _:
            yield from _format_graph(report)


def format_headline(report: Report) -> str:
    """Return a one-line summary, which starts with the artifact's path."""
    match report["type"]:
        case "records" | "tfds_split":
            parts = [
                *_describe_record_files(report),
                format_count(report["record_count"], "record"),
            ]
        case "logs":
            parts = ["TensorBoard logs", format_count(len(report["runs"]), "run")]
            parts += format_count(report["file_count"], "file"), format_size(report["size_bytes"])
        case "checkpoint":
            parts = ["checkpoint", _format_tensor_totals(report)]
        case "saved_model":
            variables = report["variables"]
            parts = [
                "SavedModel",
                _format_tensor_totals(variables) if variables else "no variables",
            ]
        case _:
            parts = ["graph", _format_node_totals(report)]
    return f"{report['path']}: {', '.join(parts)}"


def _format_verified(report: Report, count: int, noun: str) -> Iterator[str]:
    if report["verified"]:
        yield from ("", f"Verified {format_count(count, noun)}: every checksum matches.")


def _describe_record_files(report: Report) -> list[str]:
    file_format = report.get("file_format", "tfrecord")
    compressions = [name.replace("none", "uncompressed") for name in report.get("compressions", ())]
    parts = [
        f"TFDS {report['dataset']}" if report["type"] == "tfds_split" else "",
        "TFRecord" if file_format == "tfrecord" else file_format,
        " and ".join(compressions),
        format_count(report["file_count"], "file"),
        format_size(report["size_bytes"]),
    ]
    return list(filter(None, parts))


def _format_records(report: Report) -> Iterator[str]:
    yield f"{report['path']}: {', '.join(_describe_record_files(report))}"
    record_count = report["record_count"]
    count_text = format_count(record_count, "record")
    if "message" not in report:
        yield f"{count_text}, according to dataset_info.json"
        return
    if record_count:
        mean_size = format_size(round(report["record_bytes"] / record_count))
        yield f"{count_text} ({report['message']}), {mean_size} on average"
    else:
        yield "0 records"
    if "parse_error" in report:
        yield f"Not Examples: {report['parse_error']}"
    for heading, key in ("feature", "features"), ("feature list", "feature_lists"):
        rows = [
            (
                name,
                " or ".join(feature["dtypes"]) or "none",
                _format_feature_shape(feature),
                format_percentage(feature["missing_count"], record_count),
            )
            for name, feature in report.get(key, {}).items()
        ]
        if rows:
            yield ""
            yield from format_table([(heading, "dtype", "shape", "missing"), *rows], "<<<>")
    yield from _format_verified(report, record_count, "record")
    if "spec_error" in report:
        yield from ("", f"Cannot infer a feature spec: {report['spec_error']}")
    elif "parse_error" not in report:
        yield from _format_specs(report)


def _format_feature_shape(feature: Report) -> str:
    """Format a shape such as [3], or [0..5] if the size varies. A single value has no axis."""
    axes = [(feature["min_steps"], feature["max_steps"])] if "min_steps" in feature else []
    if feature["dtypes"] and (feature["min_values"], feature["max_values"]) != (1, 1):
        axes.append((feature["min_values"], feature["max_values"]))
    return f"[{', '.join(f'{low}' if low == high else f'{low}..{high}' for low, high in axes)}]"


def _format_specs(report: Report) -> Iterator[str]:
    """Yield Python code that defines the `features` and `sequence_features` of a `Dataset`."""
    specs = {
        variable: {name: item["spec"] for name, item in report[key].items() if "spec" in item}
        for variable, key in (("features", "features"), ("sequence_features", "feature_lists"))
    }
    class_names = {code.partition("(")[0] for spec in specs.values() for code in spec.values()}
    if not class_names:
        return
    yield from ("", f"from tfcore.records import {', '.join(sorted(class_names))}")
    for variable, spec in specs.items():
        if spec:
            yield from ("", f"{variable} = {{")
            yield from (f"    {_format_string_literal(name)}: {spec[name]}," for name in spec)
            yield "}"
        elif variable == "features":
            yield from ("", "features = {}")


def _format_string_literal(text: str) -> str:
    """Return a Python string literal, preferring the double quotes that a spec's repr uses."""
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else repr(text)


def _format_logs(report: Report) -> Iterator[str]:
    yield format_headline(report)
    for run_name, tags in report["runs"].items():
        yield from ("", f"run {run_name}" if tags else f"run {run_name}: no summaries")
        rows = [
            (
                tag["tag"],
                tag["kind"],
                f"{tag['count']:,}",
                f"{tag['last_step']:,}",
                format_number(tag["last_value"]) if tag["kind"] == "scalar" else tag["last_value"],
            )
            for tag in tags
        ]
        if rows:
            header = "tag", "kind", "count", "last step", "last value"
            yield from format_table([header, *rows], "<<>><")
    if report["truncated_files"]:
        yield ""
    for name in report["truncated_files"]:
        yield f"{name} ends inside a record: its writer is still running, or was killed"
    yield from _format_verified(report, report["record_count"], "record")


def _format_tensor_totals(checkpoint: Report) -> str:
    tensor_count = format_count(checkpoint["tensor_count"], "tensor")
    element_count = format_count(checkpoint["element_count"], "number")
    return f"{tensor_count}, {element_count}, {format_size(checkpoint['size_bytes'])}"


def _format_tensors(checkpoint: Report) -> Iterator[str]:
    """Yield a table of tensors. Names and paths can be long, so they are the last columns."""
    tensors = checkpoint["tensors"]
    has_names = any(tensor["name"] for tensor in tensors)
    label_fields = ["name", "path"] if has_names else ["path"]
    rows = [
        [tensor["dtype"], str(tensor["shape"]), format_size(tensor["size_bytes"])]
        + [tensor[field] for field in label_fields]
        for tensor in tensors
    ]
    if rows:
        header = ["dtype", "shape", "size", "name", *["path"] * has_names]
        yield ""
        yield from format_table([header, *rows], "<<><" + "<" * has_names)


def _format_model(report: Report) -> Iterator[str]:
    version, variables = report["tensorflow_version"], report["variables"]
    yield f"{report['path']}: SavedModel" + (f", from TensorFlow {version}" if version else "")
    if report["assets"]:
        yield f"assets: {', '.join(report['assets'])}"
    if variables is not None:
        yield f"variables: {_format_tensor_totals(variables)}"
        yield from _format_tensors(variables)
    elif report["is_missing_variables"]:
        yield "variables: missing; the graph restores some, but variables/variables.index is absent"
    else:
        yield "variables: none"
    for graph in report["graphs"]:
        yield from ("", f"graph: {_format_node_totals(graph)}, tags {graph['tags']}")
        if not graph["signatures"]:
            yield from ("", "no signatures")
        for signature_name, signature in graph["signatures"].items():
            yield from ("", f"signature {signature_name}")
            rows = [
                (direction, name, spec["description"], "optional" if spec["has_default"] else "")
                for direction in ("input", "output")
                for name, spec in signature[f"{direction}s"].items()
            ]
            yield from format_table(rows, "<<<<") if rows else ()
    if variables is None:
        yield from _format_graph_verified(report)
    else:
        yield from _format_verified(report, variables["tensor_count"], "tensor")


def _format_graph(report: Report) -> Iterator[str]:
    yield format_headline(report)
    if report["placeholders"]:
        yield f"placeholders: {', '.join(report['placeholders'])}"
    rows = [(f"{count:,}", op) for op, count in report["op_counts"].items()]
    yield ""
    yield from format_table([("nodes", "op"), *rows], "><")
    yield from _format_graph_verified(report)


def _format_graph_verified(report: Report) -> Iterator[str]:
    if report["verified"]:
        yield from ("", "Verified that the graph parses; it has no checksums.")


def _format_node_totals(graph: Report) -> str:
    text, function_count = format_count(graph["node_count"], "node"), graph["function_count"]
    return f"{text}, {format_count(function_count, 'function')}" if function_count else text
