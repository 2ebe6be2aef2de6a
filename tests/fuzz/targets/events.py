"""Event files. The input is split into records, which the target frames with valid checksums."""

import io

import numpy as np

from tests.events.expected import DIRECTORY
from tests.fuzz.targets.support import MAX_BYTES, register_target
from tfcore import events, records
from tfcore._cli.console import format_json
from tfcore._cli.json_values import summary_to_json

RECORD_SEPARATOR = b"\xff\xfe\xfd"


def make_event_seeds():
    files = [list(records.read_records(path)) for path in sorted(DIRECTORY.rglob("*tfevents*"))]
    small_records = [[record for record in file if len(record) < 1000] for file in files]
    return [
        RECORD_SEPARATOR.join(file[start : start + 3])
        for file in small_records
        for start in range(len(file))
    ]


@register_target(make_event_seeds)
def fuzz_event_file(data):
    if len(data) > MAX_BYTES // 100:  # Below this size, the columns cannot exceed max_bytes.
        return False
    file = io.BytesIO()
    with records.RecordWriter(file) as writer:
        for record in data.split(RECORD_SEPARATOR):
            writer.write(record)

    def read_with(function, errors, **options):
        source = io.BytesIO(file.getvalue())
        return function(source, on_damage=errors.append, max_bytes=MAX_BYTES, **options)

    scalar_errors, errors = [], []
    columns = read_with(events.read_scalars, scalar_errors)
    summaries = list(read_with(events.read_summaries, errors))
    for summary in summaries:
        assert format_json(summary_to_json(summary)).isprintable()
    scalars = [summary for summary in summaries if summary.kind == "scalar"]
    for name, column in columns.items():
        expected = np.array([getattr(summary, name) for summary in scalars], column.dtype)
        np.testing.assert_array_equal(column, expected)
    assert set(map(str, scalar_errors)) <= set(map(str, errors))
    latest = read_with(events.read_scalars, [], restarts="latest")
    assert set(latest["tag"]) == set(columns["tag"])
    for tag in set(latest["tag"]):
        steps = [
            step
            for step, row_tag in zip(latest["step"], latest["tag"], strict=True)
            if row_tag == tag
        ]
        assert steps == sorted(set(steps))
    read_with(events.read_hparams, [])
    return not errors
