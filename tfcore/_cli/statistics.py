"""Reads record files and logs to the end, and collects statistics."""

import contextlib
import itertools
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from tfcore._codec.events import EventDecoder, ScalarColumnBuilder
from tfcore._codec.frames import RecordBatch
from tfcore._io import File
from tfcore._io.paths import stat_files
from tfcore._limits import MAX_BYTES
from tfcore._parallel import map_ordered
from tfcore._progress import Progress
from tfcore.errors import DecodeError
from tfcore.events import Summary
from tfcore.events._decoding import FRAME_OVERHEAD, decode_batch
from tfcore.records._infer import FeatureStatsCollector
from tfcore.records._reader import read_batches
from tfcore.tensor import RESULT_CLASSES

__all__ = ["LogStats", "RecordStats", "TagStats", "collect_log_stats", "collect_record_stats"]


@dataclass
class FileStats:
    """The totals of one record file."""

    size_bytes: int = 0  # As stored, before decompression.
    compression: str = ""
    record_count: int = 0
    record_bytes: int = 0

    @property
    def has_trailing_bytes(self) -> bool:
        """Whether an uncompressed file continues after its last complete record."""
        framed_bytes = self.record_bytes + self.record_count * FRAME_OVERHEAD
        return not self.compression and self.size_bytes > framed_bytes


@dataclass
class RecordStats:
    """Statistics of record files. `parse_error` is set if a record is not a (Sequence)Example."""

    files: list[FileStats] = field(default_factory=list)
    collector: FeatureStatsCollector = field(default_factory=FeatureStatsCollector)
    parse_error: DecodeError | None = None


@dataclass
class TagStats:
    """The values of one kind that a tag has in one run."""

    count: int
    last_summary: Summary


@dataclass
class LogStats:
    """Statistics of a log directory."""

    files: list[FileStats] = field(default_factory=list)
    tags_by_run: dict[str, list[TagStats]] = field(default_factory=dict)
    truncated_files: list[str] = field(default_factory=list)


def collect_record_stats(files: Sequence[File], *, report_all_errors: bool = False) -> RecordStats:
    """Read every record, with several files in parallel.

    Raises:
        ExceptionGroup: The error of the first file that is missing or corrupt, or with
            `report_all_errors`, of each one. A record of an unknown message type is no error.
    """
    total, errors, cancelled = RecordStats(), [], threading.Event()
    # Read pipes on the main thread, where Ctrl-C can interrupt a blocking read.
    concurrency = None if len(files) > 1 and all(file.is_rereadable for file in files) else 1
    with _make_progress(files) as progress, contextlib.ExitStack() as stack:
        read_file = partial(_try_collect_file_stats, progress=progress, cancelled=cancelled)
        results = map_ordered(read_file, files, concurrency=concurrency)
        stack.callback(results.close)
        stack.callback(cancelled.set)  # Runs first, because `close` waits for the running calls.
        for result in results:
            if isinstance(result, Exception):
                errors.append(result)
                if not report_all_errors:
                    break
            else:
                total.files += result.files
                total.parse_error = total.parse_error or result.parse_error
                if total.parse_error is None:
                    total.collector.merge(result.collector)
    if errors:
        raise ExceptionGroup("cannot read the record files", errors)
    return total


def collect_log_stats(runs: Mapping[str, list[File]]) -> LogStats:
    """Decode every summary.

    Raises:
        ExceptionGroup: The error of each file that is missing or corrupt. A truncated last record
            is no error.
    """
    stats, errors = LogStats(), []
    with _make_progress(list(itertools.chain(*runs.values()))) as progress:
        for run_name, files in runs.items():
            scalars = ScalarColumnBuilder()
            decoder = EventDecoder(run_name, None, RESULT_CLASSES, MAX_BYTES, scalars)
            tags: dict[tuple[str, str], TagStats] = {}
            for file in files:
                stats.files.append(file_stats := FileStats())
                try:
                    for batch in _read_and_count_batches(file, file_stats, progress, is_log=True):
                        for summary in decode_batch(decoder, batch):
                            _add_summaries(tags, 1, summary)
                        for count, last_summary in _drain_scalars(scalars):
                            _add_summaries(tags, count, last_summary)
                except (DecodeError, OSError) as error:
                    errors.append(error)
                if file_stats.has_trailing_bytes:
                    stats.truncated_files.append(file.name)
            stats.tags_by_run[run_name] = [tags[key] for key in sorted(tags)]
    if errors:
        raise ExceptionGroup("cannot read the event files", errors)
    return stats


def _make_progress(files: Sequence[File]) -> Progress:
    total_bytes = None
    if all(file.is_rereadable for file in files):
        with contextlib.suppress(OSError):  # Reading the file reports the error.
            total_bytes = sum(info.size or 0 for info in stat_files(files))
    return Progress("Reading", total_bytes)


def _read_and_count_batches(
    file: File, stats: FileStats, progress: Progress, *, is_log: bool = False
) -> Iterator[RecordBatch]:
    with contextlib.closing(read_batches(file, is_log=is_log)) as batches:
        try:
            for batch in batches:
                stats.compression = batches.compression
                stats.record_count += len(batch)
                stats.record_bytes += batch.nbytes
                progress.update(batches.consumed - stats.size_bytes)
                stats.size_bytes = batches.consumed
                yield batch
        finally:
            stats.size_bytes = batches.consumed


def _try_collect_file_stats(
    file: File, progress: Progress, cancelled: threading.Event
) -> RecordStats | Exception:
    stats = RecordStats([FileStats()])
    try:
        for batch in _read_and_count_batches(file, stats.files[0], progress):
            if cancelled.is_set():
                break
            if stats.parse_error is None:
                try:
                    stats.collector.add_batch(batch)
                except DecodeError as error:
                    stats.parse_error = error
    except (DecodeError, OSError) as error:
        return error
    return stats


def _add_summaries(
    tags: dict[tuple[str, str], TagStats], count: int, last_summary: Summary
) -> None:
    key = last_summary.tag, last_summary.kind
    tags[key] = TagStats(count + tags[key].count if key in tags else count, last_summary)


def _drain_scalars(scalars: ScalarColumnBuilder) -> Iterator[tuple[int, Summary]]:
    """Remove all points of one run, and yield each tag's point count and last point."""
    runs, tags, steps, wall_times, values = scalars.build_columns().values()
    tag_names = tags.tolist()
    counts = Counter(tag_names)
    for tag, last_row in dict(zip(tag_names, itertools.count())).items():
        step, wall_time = steps.item(last_row), wall_times.item(last_row)
        summary = Summary(runs[last_row], tag, step, wall_time, "scalar", values.item(last_row))
        yield counts[tag], summary
