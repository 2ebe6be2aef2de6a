"""The options, the `bench` fixture, and the report at the end of a run."""

import argparse
from pathlib import Path

import pytest
from pytest_benchmark.plugin import get_cpu_info

from bench import chart, report, workloads
from bench.baselines import tf
from bench.harness import Bench

BENCH_DIRECTORY = Path(__file__).parent
ROWS = pytest.StashKey[list]()
ROW_SECONDS, EXTENDED_ROW_SECONDS = 0.8, 0.2


def _parse_lines_option(name):
    try:
        return Path(name).name, workloads.read_lines(name)
    except (OSError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"{name}: {error}") from None


def pytest_addoption(parser):
    add = parser.getgroup("tfcore").addoption
    add("--quick", action="store_true", help="check every row and time it once")
    add(
        "--extended",
        action="store_true",
        help="time each input type and format instead of the headline rows",
    )
    add(
        "--lines", metavar="FILE", type=_parse_lines_option, help="add a file's lines as a workload"
    )
    add("--stream", metavar="GB", type=float, help="add a record file of this size on disk")
    add("--markdown", metavar="FILE", type=Path, help="also write the measurements to this page")
    add(
        "--chart",
        metavar="FILE",
        type=Path,
        default=BENCH_DIRECTORY.parent / "docs" / "reference" / "benchmarks.svg",
        help="where a full run with TensorFlow draws the chart (default: %(default)s)",
    )


def pytest_configure(config):
    config.stash[ROWS] = []
    config.option.benchmark_quiet = True  # the report replaces its table
    config.option.benchmark_disable |= config.option.quick
    # glibc raises M_MMAP_THRESHOLD to the largest freed block, up to 32 MiB. Raise it now, as a
    # long-running process would, so that no row depends on the earlier rows.
    bytes(32 * 2**20 - 2**16)


def pytest_ignore_collect(collection_path, config):
    other_suite = (
        BENCH_DIRECTORY.glob("test_*.py")
        if config.option.extended
        else [BENCH_DIRECTORY / "extended"]
    )
    return True if collection_path in other_suite else None


def pytest_generate_tests(metafunc):
    if "strings" in metafunc.fixturenames:
        names = list(workloads.STRINGS)
        if metafunc.config.option.lines:
            names.append(f"lines of {metafunc.config.option.lines[0]}")
        metafunc.parametrize("strings", names, indirect=True)


@pytest.fixture
def strings(request):
    """One of the string workloads, or the user's lines."""
    if request.param in workloads.STRINGS:
        return workloads.StringWorkload(workloads.STRINGS[request.param]())
    return workloads.StringWorkload(request.config.option.lines[1], scored=False)


@pytest.fixture
def bench(request, benchmark):
    """Measures one row, whose workload is named by the test's parameters."""
    workload = request.node.callspec.id if hasattr(request.node, "callspec") else ""
    budget = EXTENDED_ROW_SECONDS if request.path.parent.name == "extended" else ROW_SECONDS
    topic = request.path.stem.removeprefix("test_").replace("_", " ").capitalize()
    return Bench(benchmark, topic, workload, budget, request.config.stash[ROWS])


def _is_full_run(config, stats):
    selects_all = [Path(argument).resolve() for argument in config.args] == [
        BENCH_DIRECTORY.resolve()
    ]
    is_partial = (
        config.option.extended or config.option.benchmark_disable or stats.get("deselected")
    )
    return selects_all and not is_partial


def pytest_terminal_summary(terminalreporter, exitstatus, config):
    rows, quick = config.stash[ROWS], config.option.benchmark_disable
    if not rows:
        return
    cpu = get_cpu_info().get("brand_raw", "unknown processor")
    terminalreporter.write("\n" + report.render_report(rows, cpu, quick=quick))
    if path := config.option.markdown:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(report.render_report(rows, cpu, quick=quick, markdown=True), "utf-8")
    if tf and exitstatus == pytest.ExitCode.OK and _is_full_run(config, terminalreporter.stats):
        chart.draw_chart(rows, report.describe_environment(cpu), config.option.chart)
        terminalreporter.write_line(f"Drew {config.option.chart}")
