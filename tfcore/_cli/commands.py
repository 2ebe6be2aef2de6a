"""Runs the action that the options select: a report, --head, --tensor or --convert."""

import argparse
import itertools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tfcore._cli.artifacts import Artifact, LogsArtifact, RecordsArtifact, TfdsSplitArtifact
from tfcore._cli.console import Console, format_json
from tfcore._cli.convert import convert_to_parquet, convert_to_safetensors
from tfcore._cli.discovery import discover_artifacts
from tfcore._cli.formatting import format_count, format_table
from tfcore._cli.json_values import read_records_as_json, summary_to_json, to_json_value
from tfcore._cli.reports import build_report
from tfcore._cli.selection import find_tensor
from tfcore._cli.text_reports import format_headline, format_report
from tfcore.errors import InvalidArgumentError
from tfcore.events._reader import read_run_summaries

__all__ = ["run_command"]

_MAX_LISTED_UNCHECKED = 100
_MAX_TERMINAL_ELEMENTS = 1000


def run_command(options: argparse.Namespace, console: Console) -> None:
    """Run the command. An error that does not end it is passed to `console`."""
    if options.head is None and options.tensor is None and options.convert is None:
        _print_reports(options.paths, console, verify=options.verify)
        return
    inventory = discover_artifacts(options.paths)
    if inventory.errors:
        raise ExceptionGroup("cannot resolve the paths", inventory.errors)
    artifacts = inventory.artifacts
    if options.verify or options.convert:
        _check_no_pipes(artifacts, "--verify" if options.verify else "--convert")
    if options.head is not None:
        _print_head(artifacts, options.head, console)
    if options.verify:
        _print_reports(options.paths, console, verify=True, errors_only=True)
    if console.errors:
        return
    if options.tensor is not None:
        _print_tensor(artifacts, options.tensor, console)
    elif options.convert is not None:
        _convert_artifacts(artifacts, options.convert, options.by or "name", console)


def _print_reports(
    paths: Sequence[str], console: Console, *, verify: bool, errors_only: bool = False
) -> None:
    inventory = discover_artifacts(paths, recursive=verify)
    for error in inventory.errors:
        console.report_error(error)
    reports, verified_count, has_headlines = [], 0, False
    for artifact in inventory.artifacts:
        try:
            report = build_report(artifact, verify=verify)
        except Exception as error:  # One corrupt artifact must not hide the others.
            console.report_error(error)
            continue
        verified_count += report["verified"]
        if errors_only:
            continue
        if console.use_json:
            reports.append(to_json_value(report))
        elif artifact.is_primary or len(inventory.artifacts) == 1:
            console.print_section(format_report(report))
        else:
            if not has_headlines:
                console.print_section(["Verified:" if verify else "Contents:"])
            has_headlines = True
            suffix = " (not read)" if verify and not report["verified"] else ""
            console.print_lines([f"  {format_headline(report)}{suffix}"])
    if errors_only:
        return
    unchecked = [{"path": path, "reason": reason} for path, reason in inventory.unchecked.items()]
    console.document |= {"artifacts": reports, "unchecked": unchecked}
    if unchecked:
        rows = list(inventory.unchecked.items())[:_MAX_LISTED_UNCHECKED]
        console.print_section(["Not checked:", *format_table(rows, "<<")])
        if omitted_count := len(unchecked) - len(rows):
            console.print_lines([f"  and {omitted_count:,} more, which --json lists"])
    # A single artifact's report or error is its own summary.
    if verify and len(inventory.artifacts) + len(inventory.errors) + len(unchecked) > 1:
        verdict = (
            f"FAILED with {format_count(len(console.errors), 'error')}" if console.errors else "OK"
        )
        verified_text = format_count(verified_count, "artifact")
        unchecked_text = format_count(len(unchecked), "path")
        console.print_section(
            [f"{verdict}: {verified_text} verified, {unchecked_text} not checked"]
        )


def _check_no_pipes(artifacts: Sequence[Artifact], option: str) -> None:
    for artifact in artifacts:
        for file in artifact.files if isinstance(artifact, RecordsArtifact) else ():
            if not file.is_rereadable:
                raise InvalidArgumentError(
                    f"{file.name} is a pipe, but {option} needs to read it a second time"
                )


def _print_head(artifacts: Sequence[Artifact], count: int, console: Console) -> None:
    iterators: list[Iterator[Any]] = []
    for artifact in artifacts:
        if isinstance(artifact, LogsArtifact):
            iterators.append(map(summary_to_json, read_run_summaries(artifact.runs)))
        elif isinstance(artifact, RecordsArtifact | TfdsSplitArtifact):
            iterators.append(read_records_as_json(artifact.files))
    if not iterators:
        names = ", ".join(artifact.name for artifact in artifacts) or "the path"
        raise InvalidArgumentError(f"--head requires records or logs, but {names} has neither")
    values = itertools.islice(itertools.chain(*iterators), min(count, sys.maxsize))
    if console.use_json:
        console.document["records"] = list(values)
    else:
        console.print_lines(map(format_json, values))


def _print_tensor(artifacts: Sequence[Artifact], name: str, console: Console) -> None:
    tensor = find_tensor(artifacts, name)
    dtype, shape = str(tensor.dtype), list(tensor.shape)
    if console.use_json:
        values = to_json_value(tensor)
        console.document |= {"name": name, "dtype": dtype, "shape": shape, "values": values}
        return
    is_abbreviated = sys.stdout.isatty() and tensor.size > _MAX_TERMINAL_ELEMENTS
    threshold = _MAX_TERMINAL_ELEMENTS if is_abbreviated else sys.maxsize
    text = np.array2string(tensor.numpy(), 100, threshold=threshold, floatmode="unique")
    console.print_lines([f"{name}: {dtype}{shape}", *text.split("\n")])
    if is_abbreviated:
        console.print_section(["Redirect the output, or pass --json, to get all values."])


def _convert_artifacts(
    artifacts: Sequence[Artifact], destination: str, by: str, console: Console
) -> None:
    if destination.endswith(".safetensors"):
        tensor_count, omitted = convert_to_safetensors(artifacts, destination, by)
        console.document |= {"path": destination, "tensor_count": tensor_count, "omitted": omitted}
        console.print_lines([f"Wrote {format_count(tensor_count, 'tensor')} to {destination}"])
        if omitted:
            console.print_section(["Omitted, because they are not numeric:"])
            console.print_lines(f"  {name}" for name in omitted)
    else:
        row_count = convert_to_parquet(artifacts, destination)
        console.document |= {"path": destination, "row_count": row_count}
        console.print_lines([f"Wrote {format_count(row_count, 'row')} to {destination}"])
