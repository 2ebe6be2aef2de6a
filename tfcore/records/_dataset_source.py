"""The records of a Dataset: their files, their counts if known, and their index if there is one."""

import hashlib
import os
from collections.abc import Iterable
from typing import Any

from tfcore._io import File, Source, stat_files
from tfcore.errors import InvalidArgumentError
from tfcore.records._file_index import FileIndex, Indexer
from tfcore.records._random_access import RecordSequence, resolve_ranges
from tfcore.records._sampling import Segment

__all__ = ["DatasetSource"]


class DatasetSource:
    """Files, record ranges or a RecordSequence. With `needs_index`, the files are indexed now."""

    def __init__(
        self, source: Source | RecordSequence, indexer: Indexer, needs_index: bool
    ) -> None:
        self.sequence: RecordSequence | None = None
        self._indexer, self._was_read = indexer, False
        self._selection: str | None = None
        if isinstance(source, RecordSequence):
            self._set_sequence(source)
            return
        files, ranges = resolve_ranges(source)
        self._set_files(files)
        if needs_index:
            alternative = (
                "pass a shuffle buffer size instead of shuffle=True, such as shuffle=10_000"
            )
            indexes = indexer.index_files(self.files, alternative)
            self._set_sequence(RecordSequence._from_indexes(indexes, ranges))
        elif ranges is None:
            self.segments = [Segment(file) for file in self.files]
        else:
            self.segments = [Segment(r.file, r.start, r.stop, 1, r.record_count) for r in ranges]
            bounds = [(r.start, r.stop) for r in ranges]
            record_count = sum(stop - start for start, stop in bounds)
            self._selection = f"{record_count} records, digest {_compute_digest(map(repr, bounds))}"

    def _set_files(self, files: list[File]) -> None:
        self.files = files
        self.read_once_file = next((file for file in files if not file.is_rereadable), None)

    def _set_sequence(self, sequence: RecordSequence) -> None:
        self.sequence, self._selection = sequence, sequence._describe_selection()
        self._set_files([index.file for index in sequence._files])
        if (ranges := sequence._get_ranges()) is None or self.read_once_file:
            self.segments = [Segment(sequence, 0, len(sequence), 1, len(sequence))]
        else:
            self.segments = [
                Segment(index.file, start, stop, 1, len(index.ends), index)
                for index, start, stop in ranges
            ]

    @property
    def is_counted(self) -> bool:
        """Whether the number of records is known without reading the files."""
        return all(segment.record_count is not None for segment in self.segments)

    def rewind_files(self, consequence: str) -> None:
        """Prepare for a pass over the files, or raise if the iteration could not follow it."""
        if (file := self.read_once_file) and self.sequence is None:
            raise InvalidArgumentError(f"{file.name} can be read only once, so {consequence}")
        for file in self.files if self.read_once_file else ():
            if not file.is_rereadable:  # The file objects of a sequence can seek.
                file.open().seek(0)

    def begin_read(self) -> bool:
        """Start an iteration, and return whether it reads a pipe or a file object in order."""
        if self.sequence is not None or not (file := self.read_once_file):
            return False
        if self._was_read:
            raise InvalidArgumentError(f"{file.name} can be read only once, and was already read")
        self._was_read = True
        return True

    def count_records(self, keeps_offsets: bool = False) -> int:
        """Return the number of records, and count them on the first call if necessary."""
        if not self.is_counted:
            self.rewind_files("its records cannot be counted first; pass a path")
            results = [
                result if keeps_offsets or isinstance(result, int) else len(result.ends)
                for result in self._indexer.count_files(self.files)
            ]
            self.segments = [
                Segment(file, record_count=len(result.ends), file_index=result)
                if isinstance(result, FileIndex)
                else Segment(file, record_count=result)
                for file, result in zip(self.files, results, strict=True)
            ]
        return sum(segment.count_records() for segment in self.segments)

    def describe(self) -> dict[str, Any]:
        """Return what identifies the records in a state: names and sizes, but no directories."""
        names = [
            getattr(file, "basename", None) or os.path.basename(file.name) for file in self.files
        ]
        if self.sequence is None:
            sizes = [info.size or 0 for info in stat_files(self.files)]
        else:
            sizes = [index.size for index in self.sequence._files]
        return {
            "files": f"{len(names)} starting with {names[:1]}, digest {_compute_digest(names)}",
            "file_sizes": f"{sum(sizes)} bytes, digest {_compute_digest(map(str, sizes))}",
            "selection": self._selection,
        }

    def describe_paths(self) -> str:
        """Return what identifies the files in a state that 0.2.0 saved."""
        paths = [getattr(file, "path", file.name) for file in self.files]
        return f"{len(paths)}-{_compute_digest(paths)}"


def _compute_digest(strings: Iterable[str]) -> str:
    return hashlib.sha256(os.fsencode("\0".join(strings))).hexdigest()[:16]
