"""Reads the scalars or the summaries of event files and log directories."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from numpy.typing import NDArray

from tfcore._codec.events import EventDecoder, ScalarColumnBuilder
from tfcore._io import File, Source
from tfcore._io.paths import LocalPath
from tfcore._io.shards import format_names
from tfcore._limits import MAX_BYTES
from tfcore._suggestions import format_suggestions
from tfcore.errors import DecodeError, InvalidArgumentError
from tfcore.events._decoding import FRAME_OVERHEAD, decode_batch, read_run_batches
from tfcore.events._runs import find_runs
from tfcore.events._values import Summary
from tfcore.records._reader import OnDamage
from tfcore.tensor import RESULT_CLASSES

__all__ = ["read_run_summaries", "read_scalars", "read_summaries"]

_SAMPLE_BYTES = 1 << 20
_CAPACITY_MARGIN = 1.1
_PACKAGE_PREFIX = os.path.dirname(__file__) + os.sep


def read_scalars(
    path: Source,
    *,
    tags: str | Iterable[str] | None = None,
    restarts: Literal["keep", "latest"] = "keep",
    on_damage: OnDamage | None = None,
    max_bytes: int = MAX_BYTES,
) -> dict[str, NDArray[Any]]:
    """Read every scalar in TensorBoard logs, as columns for pandas or Polars.

    A file that ends inside a record is assumed to be still being written, and contributes its
    complete records. A second call on the same seekable file object continues at that record.

    >>> import io
    >>> from tfcore import protos, records
    >>> file = io.BytesIO()
    >>> with records.RecordWriter(file) as writer:
    ...     loss = {"tag": "loss", "simple_value": 0.5}
    ...     writer.write(protos.Event(step=7, summary={"value": [loss]}).SerializeToString())
    >>> columns = read_scalars(io.BytesIO(file.getvalue()))
    >>> {name: column.tolist() for name, column in columns.items()}
    {'run': ['.'], 'tag': ['loss'], 'step': [7], 'wall_time': [0.0], 'value': [0.5]}

    Args:
        path: A log directory, an event file, a glob, a binary file object, or a list of these.
            Paths may be fsspec URLs. For a glob or a list, runs are named relative to the common
            parent directory.
        tags: The exact tags to read. Defaults to all. A tag that no run has causes a
            `UserWarning` with the closest matches.
        restarts: With `"latest"`, a point replaces the earlier points of its run and tag at the
            same or a higher step, and a `SessionLog.START` event does so for all tags of its run.
            With `"keep"`, every point is returned.
        on_damage: Called with a `DecodeError` for each corrupt record or byte range; reading then
            continues. By default the error is raised.
        max_bytes: The maximum size of the columns, at 40 bytes per point, and of one record.

    Returns:
        The NumPy columns `run`, `tag`, `step`, `wall_time` and `value`, ordered by run name, then
        file name, then record.

    Raises:
        FileNotFoundError: `path` contains no event file.
        DecodeError: A record is corrupt and `on_damage` is `None`, or `max_bytes` is exceeded.
        InvalidArgumentError: `restarts` is neither `"keep"` nor `"latest"`.
    """
    if restarts not in ("keep", "latest"):
        raise InvalidArgumentError(f"restarts must be 'keep' or 'latest', got {restarts!r}")
    selected_tags = _normalize_tags(tags)
    scalars, existing_tags = ScalarColumnBuilder(restarts == "latest"), set[str]()
    runs, sampled_bytes = find_runs(path), 0
    for run_name, files in runs.items():
        decoder = EventDecoder(
            run_name, selected_tags, RESULT_CLASSES, max_bytes, scalars, scalars_only=True
        )
        for batch in read_run_batches(decoder, files, on_damage, max_bytes):
            list(decode_batch(decoder, batch, on_damage))  # Yields nothing, but fills `scalars`.
            if scalars.nbytes > max_bytes:
                raise DecodeError(
                    f"{batch.format_location(decoder.row)}: the scalar columns exceed "
                    f"max_bytes={max_bytes}; increase max_bytes, or select fewer tags with tags="
                )
            # Extrapolate the point count from the first records, to avoid reallocations.
            if sampled_bytes < _SAMPLE_BYTES:
                sampled_bytes += batch.nbytes + len(batch) * FRAME_OVERHEAD
                if sampled_bytes >= _SAMPLE_BYTES:
                    scale = _CAPACITY_MARGIN * _get_local_size(runs) / sampled_bytes
                    scalars.reserve(int(scale * scalars.point_count), max_bytes)
        if selected_tags:
            existing_tags.update(decoder.get_tag_plugins())
    _warn_about_missing_tags(selected_tags, existing_tags)
    columns = scalars.build_columns()
    if not len(columns["tag"]):  # Polars cannot infer a string type from an empty object array.
        columns |= {name: columns[name].astype("U1") for name in ("run", "tag")}
    return columns


def read_summaries(
    path: Source,
    *,
    tags: str | Iterable[str] | None = None,
    on_damage: OnDamage | None = None,
    max_bytes: int = MAX_BYTES,
) -> Iterator[Summary]:
    """Iterate over the values of every kind in TensorBoard logs.

    >>> import io
    >>> from tfcore import protos, records
    >>> file = io.BytesIO()
    >>> with records.RecordWriter(file) as writer:
    ...     photo = {"tag": "photo", "image": {"encoded_image_string": b"PNG"}}
    ...     writer.write(protos.Event(step=7, summary={"value": [photo]}).SerializeToString())
    >>> next(read_summaries(io.BytesIO(file.getvalue())))
    Summary(run='.', tag='photo', step=7, wall_time=0.0, kind='image', value=[b'PNG'])

    Args:
        path: The logs, as for `read_scalars`.
        tags: The exact tags to read, as for `read_scalars`.
        on_damage: Called with a `DecodeError` for each corrupt record, value or byte range; reading
            then continues. By default the error is raised.
        max_bytes: The maximum size of one record or one decoded value.

    Returns:
        An iterator of `Summary`, ordered by run name, then file name, then record.

    Raises:
        FileNotFoundError: `path` contains no event file.
        DecodeError: During iteration, a record is corrupt or exceeds `max_bytes`.
    """
    return read_run_summaries(find_runs(path), _normalize_tags(tags), on_damage, max_bytes)


def read_run_summaries(
    runs: Mapping[str, list[File]],
    selected_tags: frozenset[str] | None = None,
    on_damage: OnDamage | None = None,
    max_bytes: int = MAX_BYTES,
) -> Iterator[Summary]:
    """Implement `read_summaries` for runs that are already resolved."""
    existing_tags = set[str]()
    for run_name, files in runs.items():
        decoder = EventDecoder(run_name, selected_tags, RESULT_CLASSES, max_bytes)
        for batch in read_run_batches(decoder, files, on_damage, max_bytes):
            yield from decode_batch(decoder, batch, on_damage, max_bytes)
        if selected_tags:
            existing_tags.update(decoder.get_tag_plugins())
    _warn_about_missing_tags(selected_tags, existing_tags)


def _get_local_size(runs: Mapping[str, list[File]]) -> int:
    """Return the total size of the local files. Remote files are too slow to need an estimate."""
    files = [file for files in runs.values() for file in files if isinstance(file, LocalPath)]
    return sum(info.size or 0 for file in files if (info := file.try_stat()))


def _normalize_tags(tags: str | Iterable[str] | None) -> frozenset[str] | None:
    if tags is None:
        return None
    tag_names = [tags] if isinstance(tags, str | bytes) else list(tags)
    for tag in tag_names:
        if not isinstance(tag, str):
            raise TypeError(f"tags must be a str or an iterable of str, got the element {tag!r}")
    return frozenset(tag_names)


def _warn_about_missing_tags(selected_tags: frozenset[str] | None, existing_tags: set[str]) -> None:
    # A warning, not an error: a run in progress may not have logged the tag yet.
    if not selected_tags or not existing_tags:
        return
    candidates = sorted(existing_tags)
    for tag in sorted(selected_tags - existing_tags):
        hint = (
            format_suggestions(tag, candidates)
            or f"; the tags are {format_names(map(repr, candidates))}"
        )
        warnings.warn(f"no run has the tag {tag!r}{hint}", skip_file_prefixes=(_PACKAGE_PREFIX,))
