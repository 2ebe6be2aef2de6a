"""Formats the rows and the targets as tables, for the terminal or as Markdown."""

import os
import platform
from importlib import metadata

from google.protobuf.internal import api_implementation

from bench import targets
from bench.baselines import tf
from bench.harness import CPP, KINDS, OTHER, TENSORFLOW

MISS = "MISS"
LEGEND = (
    "A ratio is the time of the fastest baseline divided by tfcore's, so under 1x is a slowdown."
    " Times are the best round and include freeing the result. memcpy is one copy into newly"
    " allocated memory. Means are geometric."
)
STATUS_LEGEND = f"* meets its minimum only by being within {targets.PHYSICAL_LIMIT}x of memcpy."
QUICK = "Quick run: every result was checked, but each time is a single cold call."
WORST_ROW_COUNT = 10


def format_number(value):
    """Return a number with about three significant digits, and no exponent."""
    return f"{value:,.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f}"


def _format_with_unit(value, units):
    for unit in units[:-1]:
        if value < 999.5:
            return f"{format_number(value)} {unit}"
        value /= 1000
    return f"{format_number(value)} {units[-1]}"


def _format_baseline_cell(row, kind):
    if kind not in row.baselines:
        return ""
    name = f"{row.baselines[kind][1]} " if kind in (TENSORFLOW, OTHER) else ""
    return f"{name}{format_number(row.get_speedup(kind))}x"


def _format_status(row):
    if not all(target.is_met_by(row) for target in row.scores):
        return MISS
    scores = [(target, score) for target, score in row.scores.items() if score is not None]
    return (
        "" if all(target.is_within_bound(score, target.each) for target, score in scores) else "*"
    )


def _iter_row_table(rows, show_targets):
    yield "operation", "workload", "time", "MB/s", "peak", "/output", *KINDS, "minimum"
    for row in rows:
        yield (
            row.operation,
            row.workload,
            _format_with_unit(row.seconds * 1e9, ("ns", "µs", "ms", "s")),
            format_number(row.size / row.seconds / 1e6) if row.size else "",
            f"{row.peak} B"
            if row.peak < 1000
            else _format_with_unit(row.peak / 1000, ("kB", "MB", "GB")),
            f"{format_number(row.peak / row.output)}x" if row.output >= 1000 else "",
            *(_format_baseline_cell(row, kind) for kind in KINDS),
            _format_status(row) if show_targets else "",
        )


def _format_bounds(target, **bounds):
    sign = "≤" if target.cost else "≥"
    defined = {name: bound for name, bound in bounds.items() if bound is not None}
    return ", ".join(f"{name} {sign} {bound:g}{target.unit}" for name, bound in defined.items())


def _format_verdicts(target, rows):
    """Return a target's minimum and goal, each followed by whether it is met."""
    mean, scored = target.compute_mean(rows), [row for _, row in target.get_scores(rows)]
    met = target.is_within_bound(mean, target.mean) and all(map(target.is_met_by, scored))
    minimum = _format_bounds(target, mean=target.mean, each=target.each)
    goal = _format_bounds(target, mean=target.goal)
    reached = target.is_within_bound(mean, target.goal)
    return (
        minimum,
        minimum and ("met" if met else MISS),
        goal,
        goal and ("met" if reached else "not met"),
    )


def _iter_summary_table(rows, show_targets):
    yield "measure", "against", "rows", "mean", "worst", *("minimum", "", "goal", "") * show_targets
    for target in targets.get_measured_targets(rows):
        yield (
            target.name,
            target.against,
            str(len(target.get_scores(rows))),
            format_number(target.compute_mean(rows)) + target.unit,
            format_number(target.compute_worst(rows)) + target.unit,
            *(_format_verdicts(target, rows) if show_targets else ()),
        )


def _iter_worst_table(rows):
    yield "operation", "workload", "fastest baseline", "ratio"
    for score, row in sorted(targets.EXTENDED.get_scores(rows), key=lambda pair: pair[0])[
        :WORST_ROW_COUNT
    ]:
        kind = next(kind for kind in row.baselines if row.get_speedup(kind) == score)
        name = kind if kind == CPP else row.baselines[kind][1]
        yield row.operation, row.workload, name, f"{format_number(score)}x"


def _format_table(table, markdown):
    """Yield the lines of a table whose first two columns are text, and the rest numbers."""
    columns = [column for column in zip(*table, strict=True) if any(column[1:])]
    table, widths = list(zip(*columns, strict=True)), [max(4, *map(len, c)) for c in columns]
    rule = ["-" * (w - 1) + (":" if markdown and i > 1 else "-") for i, w in enumerate(widths)]
    for cells in table[0], rule, *table[1:]:
        padded = [(c.rjust if i > 1 else c.ljust)(widths[i]) for i, c in enumerate(cells)]
        yield f"| {' | '.join(padded)} |" if markdown else "  ".join(padded).rstrip()


def describe_environment(cpu):
    """Return a description of the machine and the library versions."""
    return (
        f"{cpu}, {os.cpu_count()} cores, {platform.system()} {platform.machine()};"
        f" Python {platform.python_version()}, NumPy {metadata.version('numpy')},"
        f" protobuf {metadata.version('protobuf')} ({api_implementation.Type()}),"
        f" TensorFlow {tf.__version__ if tf else 'not installed'}."
    )


def _group_by_topic(rows):
    """Return each benchmark file's topic with its rows."""
    topics = {}
    for row in rows:
        topics.setdefault(row.topic, []).append(row)
    return sorted(topics.items(), key=lambda topic: targets.get_topic_order(topic[0]))


def render_report(rows, cpu, *, quick, markdown=False):
    """Return the complete report. The Markdown form omits the minimums and goals."""
    show_targets = not markdown
    details = [
        (topic, _iter_row_table(topic_rows, show_targets))
        for topic, topic_rows in _group_by_topic(rows)
    ]
    summary = [
        ("Summary", _iter_summary_table(rows, show_targets)),
        ("Largest slowdowns", _iter_worst_table(rows)),
    ]
    notes = [describe_environment(cpu), LEGEND, *[STATUS_LEGEND] * show_targets, *[QUICK] * quick]
    blocks = []
    # The summary goes first on a page, and last in a terminal.
    for title, cells in summary + details if markdown else details + summary:
        if len(table := list(cells)) > 1:
            blocks += [
                f"## {title}" if markdown else title,
                "\n".join(_format_table(table, markdown)),
            ]
    return "\n\n".join(["# Results", *notes, *blocks] if markdown else [*blocks, *notes]) + "\n"
