"""Finds and reads the files of every format: local paths, fsspec URLs and file objects."""

from tfcore._io.directories import is_data_file_name
from tfcore._io.formats import describe_unsupported_file, detect_unsupported_format
from tfcore._io.globs import glob
from tfcore._io.inputs import FileInfo, FileReplacedError, Input, SizeSnapshot
from tfcore._io.open_outputs import get_open_output_sizes
from tfcore._io.paths import Destination, File, Location, PathOrUrl, locate, map_files, stat_files
from tfcore._io.patterns import Source, resolve_source
from tfcore._io.prefetch import prefetch_files
from tfcore._io.remote_inputs import read_ranges
from tfcore._io.shards import check_shard_sets

__all__ = [
    "Destination",
    "File",
    "FileInfo",
    "FileReplacedError",
    "Input",
    "Location",
    "PathOrUrl",
    "SizeSnapshot",
    "Source",
    "check_shard_sets",
    "describe_unsupported_file",
    "detect_unsupported_format",
    "get_open_output_sizes",
    "glob",
    "is_data_file_name",
    "locate",
    "map_files",
    "prefetch_files",
    "read_ranges",
    "resolve_source",
    "stat_files",
]
