"""Draws the speed-ups that the README shows."""

import itertools

from bench import targets
from bench.harness import CPP, TENSORFLOW
from bench.report import format_number

BASELINE_LABELS = {
    CPP: "TensorFlow's C++",
    TENSORFLOW: "TensorFlow",
    targets.CPP_WITHOUT_OBJECTS: "the C++, making no Python objects",
}
GROUPS = {True: ("End-to-end", "#e69f00"), False: ("String lists", "#56b4e9")}  # by `end_to_end`
SLOWDOWN_COLOR, TEXT_COLOR, CAPTION_COLOR = "#999999", "#222222", "#555555"
TICKS = [digit * 10**power for power in range(-2, 4) for digit in (1, 3)]
# Unconverted text and a fixed id salt make the SVG small and reproducible.
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "tfcore", "font.size": 9}


def _format_baseline_label(target, rows):
    """Return the label of a target's baseline, which may differ between workloads."""
    if target.against != targets.FASTEST:
        return BASELINE_LABELS.get(target.against, target.against)
    kinds = {
        kind
        for score, row in target.get_scores(rows)
        for kind in row.baselines
        if row.get_speedup(kind) == score
    }
    return " or ".join(sorted(BASELINE_LABELS.get(kind, kind) for kind in kinds))


def _draw_label(axes, y, points, text, **style):
    """Draw `text` at `y`, offset from the plot by `points`: to the left if negative."""
    position, transform = (int(points > 0), y), axes.get_yaxis_transform()
    axes.annotate(text, position, (points, 0), transform, "offset points", va="center", **style)


def _draw_bar(axes, y, target, rows, color):
    mean, scores = target.compute_mean(rows), [score for score, _ in target.get_scores(rows)]
    axes.barh(y, mean - 1, left=1, height=0.68, color=SLOWDOWN_COLOR if mean < 1 else color)
    axes.plot(scores, [y] * len(scores), "o", color=TEXT_COLOR, markersize=2.5)
    _draw_label(axes, y, -4, target.name, ha="right")
    _draw_label(axes, y, 36, f"{format_number(mean)}x", ha="right", weight="bold")
    _draw_label(axes, y, 42, f"vs {_format_baseline_label(target, rows)}", color=CAPTION_COLOR)


def draw_chart(rows, caption, path):
    """Draw a bar for each target's geometric mean and a dot for each workload, as SVG or PNG."""
    import matplotlib.pyplot as plt  # only a full run needs it

    charted_targets = [target for target in targets.get_measured_targets(rows) if target.charted]
    with plt.rc_context(STYLE):
        chart, axes = plt.subplots(
            figsize=(10.5, 1.6 + 0.24 * len(charted_targets)), layout="constrained"
        )
        y = 0
        for end_to_end, group in itertools.groupby(
            charted_targets, lambda target: target.end_to_end
        ):
            heading, color = GROUPS[end_to_end]
            _draw_label(axes, y + 0.1, -4, heading, ha="right", weight="bold", size=10)
            for target in group:
                y += 1
                _draw_bar(axes, y, target, rows, color)
            y += 1.3
        axes.axvline(1, color=TEXT_COLOR, linewidth=0.8)
        axes.set_xscale("log")
        axes.use_sticky_edges = False
        low, high = axes.get_xlim()
        axes.set_xticks([tick for tick in TICKS if low <= tick <= high])
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.minorticks_off()
        axes.grid(axis="x", color="#e4e4e4")
        axes.set(yticks=[], ylim=(y - 0.6, -0.4), axisbelow=True)
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.set_xlabel("tfcore's speed-up: a bar is the geometric mean, a dot is one workload")
        chart.supxlabel(caption, fontsize=7, color=CAPTION_COLOR)
        path.parent.mkdir(parents=True, exist_ok=True)
        chart.savefig(path, metadata={"Date": None, "Creator": None})
        plt.close(chart)
