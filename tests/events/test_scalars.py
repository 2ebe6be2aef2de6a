"""read_scalars: scalar encodings, field order, tags, restarts and limits."""

import gzip
import io
import math
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.events import expected
from tests.events.support import (
    apply_restarts,
    encode_event,
    encode_plugin,
    encode_session_log,
    encode_simple_value,
    encode_tensor_value,
    encode_value,
    frame_records,
    open_log,
    read_rows,
    write_log,
)
from tests.leaks import assert_no_leak, measure_peak_memory
from tests.oracle import (
    encode_bytes_field,
    encode_fixed32_field,
    encode_fixed64_field,
    encode_group_field,
    encode_message_field,
    encode_packed_field,
    encode_shape,
    encode_varint_field,
)
from tfcore import DecodeError, InvalidArgumentError, protos
from tfcore.events import read_scalars, read_summaries


def test_golden_files_have_expected_values():
    expected.check_log_directory(expected.DIRECTORY)


def test_read_scalars_returns_typed_columns():
    columns = read_scalars(
        open_log(encode_event(-(2**63), encode_simple_value("a", 0.5), wall_time=1700000000.125))
    )
    assert {name: (column.dtype.name, column.tolist()) for name, column in columns.items()} == {
        "run": ("object", ["."]),
        "tag": ("object", ["a"]),
        "step": ("int64", [-(2**63)]),
        "wall_time": ("float64", [1700000000.125]),
        "value": ("float64", [0.5]),
    }
    assert all(column.flags.writeable and column.flags.aligned for column in columns.values())


@pytest.mark.parametrize("count", [0, 1, 3])
def test_columns_convert_to_pandas_and_polars(count):
    pandas, polars = pytest.importorskip("pandas"), pytest.importorskip("polars")
    columns = read_scalars(
        open_log(*[encode_event(step, encode_simple_value("é", step)) for step in range(count)])
    )
    frame = polars.DataFrame(columns)
    assert frame.dtypes == [polars.String] * 2 + [polars.Int64] + [polars.Float64] * 2
    assert frame.rows() == [(".", "é", step, 1.5, step) for step in range(count)]
    assert list(pandas.DataFrame(columns).itertuples(index=False)) == frame.rows()


FLOAT, DOUBLE, ONE = encode_varint_field(1, 1), encode_varint_field(1, 2), struct.pack("<f", 1.0)
SCALAR_TENSORS = {
    "content": (FLOAT + encode_message_field(2) + encode_bytes_field(4, ONE), 1.0),
    "float_val and no shape": (FLOAT + encode_bytes_field(5, ONE), 1.0),
    "double_val": (DOUBLE + encode_bytes_field(6, struct.pack("<d", 0.1)), 0.1),
    "not packed": (FLOAT + encode_fixed32_field(5, -1.0), -1.0),
    "dtype last": (encode_bytes_field(4, ONE) + FLOAT, 1.0),
    "dtype twice": (FLOAT + encode_bytes_field(4, b"\7\0\0\0") + encode_varint_field(1, 3), 7.0),
    "no value": (FLOAT, 0.0),
    "shape [1, 1]": (
        FLOAT + encode_message_field(2, encode_shape([1, 1])) + encode_bytes_field(4, ONE),
        1.0,
    ),
    "int64_val": (encode_varint_field(1, 9) + encode_packed_field(10, [-(2**40)]), -(2.0**40)),
}


@pytest.mark.parametrize(("data", "expected_value"), SCALAR_TENSORS.values(), ids=SCALAR_TENSORS)
def test_read_scalars_accepts_each_tensor_encoding(data, expected_value):
    assert read_rows(open_log(encode_event(1, encode_tensor_value("a", data, "scalars")))) == [
        ("a", 1, expected_value)
    ]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e5m2", "uint64", "int8", "bool"])
def test_read_scalars_accepts_any_real_dtype(dtype):
    one = True if dtype == "bool" else 1
    assert read_rows(
        open_log(encode_event(1, encode_tensor_value("a", one, "scalars", dtype)))
    ) == [("a", 1, 1.0)]


@pytest.mark.parametrize("content", [[1.0, 2.0], [], "1", 1j])
def test_read_scalars_skips_non_scalar_tensors(content):
    assert read_rows(open_log(encode_event(1, encode_tensor_value("a", content, "scalars")))) == []


def test_read_scalars_skips_large_tensor_with_one_stored_value():
    broadcast_tensor = (
        FLOAT + encode_message_field(2, encode_shape([2**40])) + encode_bytes_field(5, ONE)
    )
    assert (
        read_rows(open_log(encode_event(1, encode_tensor_value("a", broadcast_tensor, "scalars"))))
        == []
    )


def test_read_scalars_preserves_zero_infinity_and_nan():
    points = [0.0, -1.0, math.inf, math.nan]
    values = [
        value
        for point in points
        for value in (encode_simple_value("a", point), encode_tensor_value("b", point, "scalars"))
    ]
    np.testing.assert_equal(
        read_scalars(open_log(encode_event(0, *values)))["value"], np.repeat(points, 2)
    )


def test_tensor_without_plugin_inherits_first_plugin_of_tag():
    first = encode_event(
        0,
        encode_tensor_value("a", 1.0, "scalars"),
        encode_tensor_value("b", 1.0, "other"),
        encode_tensor_value("c", 1.0),
    )
    explicit = encode_event(
        1, encode_tensor_value("a", 2.0, "other"), encode_tensor_value("b", 2.0, "scalars")
    )
    implicit = encode_event(2, *[encode_tensor_value(tag, 3.0) for tag in "abc"])
    assert read_rows(open_log(first, explicit, implicit)) == [
        ("a", 0, 1.0),
        ("b", 1, 2.0),
        ("a", 2, 3.0),
    ]


def test_node_name_replaces_empty_tag():
    named = encode_bytes_field(7, "node") + encode_fixed32_field(2, 1.0)
    rows = read_rows(
        open_log(
            encode_event(
                0,
                encode_message_field(1, named),
                encode_value("tag", named),
                encode_message_field(1, encode_fixed32_field(2, 1)),
            )
        )
    )
    assert [row[0] for row in rows] == ["node", "tag", ""]


UNKNOWN_FIELDS = [
    encode_varint_field(50, 1),
    encode_group_field(51, encode_varint_field(2, 9)),
    encode_fixed32_field(2047, 1),
    encode_varint_field(5, 1),
]
VALUE_FIELDS = st.sampled_from(
    [
        *[
            encode_bytes_field(1, "a"),
            encode_bytes_field(1, "b"),
            encode_fixed32_field(2, 3.0),
            encode_fixed32_field(2, 4.0),
            encode_message_field(4),
        ],
        *[
            encode_message_field(8, FLOAT),
            encode_message_field(8, FLOAT, encode_bytes_field(4, ONE)),
            *UNKNOWN_FIELDS,
        ],
    ]
)
VALUES = st.lists(VALUE_FIELDS, max_size=5).map(
    lambda fields: encode_message_field(1, *fields, encode_plugin("scalars"))
)
SUMMARIES = st.lists(VALUES | st.sampled_from(UNKNOWN_FIELDS), max_size=3).map(
    lambda fields: encode_message_field(5, *fields)
)
EVENT_FIELDS = [
    encode_fixed64_field(1, 2.5),
    encode_varint_field(2, 7),
    encode_varint_field(2, -1),
    encode_bytes_field(3, "v"),
    encode_message_field(10),
]


@given(st.lists(SUMMARIES | st.sampled_from(EVENT_FIELDS + UNKNOWN_FIELDS), max_size=6))
def test_reordered_and_repeated_fields_match_protobuf(fields):
    record = encode_varint_field(2, 1) + b"".join(fields)
    message, expected_rows = protos.Event.FromString(record), []
    for value in message.summary.value:
        if value.HasField("simple_value") or value.HasField("tensor"):
            scalar = value.simple_value or float(value.tensor.tensor_content == ONE)
            expected_rows.append((value.tag, message.step, message.wall_time, scalar))
    assert read_rows(open_log(record), "tag", "step", "wall_time", "value") == expected_rows


def test_repeated_tensor_fields_are_merged():
    parts = (
        encode_message_field(8, FLOAT),
        encode_message_field(8, encode_message_field(2)),
        encode_message_field(8, encode_bytes_field(4, ONE)),
    )
    split = encode_value("a", *parts, encode_plugin("scalars"))
    assert read_rows(open_log(encode_event(1, split, split))) == [("a", 1, 1.0)] * 2


POINTS = st.lists(st.tuples(st.sampled_from(["", "a", "ab", "b", None]), st.integers(-2, 5)))


@pytest.mark.filterwarnings("ignore:no run has the tag")
@given(POINTS, st.none() | st.sets(st.sampled_from(["", "a", "b", "c"])))
def test_tags_and_restarts_match_reference(points, tags):
    points = [(*point, float(index)) for index, point in enumerate(points)]
    events = [
        encode_session_log(step, 1)
        if tag is None
        else encode_event(step, encode_simple_value(tag, scalar))
        for tag, step, scalar in points
    ]
    selected = [point for point in points if tags is None or point[0] in {*tags, None}]
    assert read_rows(open_log(*events), tags=tags) == [
        point for point in selected if point[0] is not None
    ]
    assert read_rows(open_log(*events), tags=tags, restarts="latest") == apply_restarts(selected)


def test_restart_applies_across_files_of_one_run():
    rows = read_rows(expected.DIRECTORY, "run", "step", "value", tags="loss", restarts="latest")
    assert rows[:3] == [("torch", 0, 4.0), ("torch", 1, 2.0), ("torch", 2, 9.0)]
    assert [run for run, _, _ in rows[3:]] == ["v1"] * 4 + ["v2"] * 4


def test_session_start_purges_all_tags_of_its_run_only(tmp_path):
    events = [encode_event(step, encode_simple_value("eval", 1)) for step in (40, 50, 80)]
    for run in "abc":
        write_log(tmp_path / run / "tfevents.0", *events)
    write_log(tmp_path / "b" / "tfevents.1", encode_session_log(50, 1))
    rows = read_rows(tmp_path, "run", "step", restarts="latest")
    assert rows == [("a", 40), ("a", 50), ("a", 80), ("b", 40), ("c", 40), ("c", 50), ("c", 80)]
    assert len(read_rows(tmp_path)) == 9


@pytest.mark.parametrize("statuses", [[0], [2], [3], [1, 3], [3, 1], [1]], ids=str)
def test_only_session_log_with_last_status_start_purges(statuses):
    events = encode_event(5, encode_simple_value("a", 1)), encode_session_log(0, *statuses)
    assert len(read_rows(open_log(*events), restarts="latest")) == (statuses[-1] != 1)


@pytest.mark.parametrize("read", [read_scalars, read_summaries])
@pytest.mark.parametrize(
    ("tag", "hint"),
    [
        ("epoch_los", "did you mean 'epoch_loss'"),
        ("vs_iter", "did you mean 'evaluation_loss_vs_iterations'"),
        ("xyz", "the tags are 'epoch_learning_rate', 'epoch_loss', "),
    ],
)
def test_unknown_tag_warns_with_closest_tags(read, tag, hint):
    with pytest.warns(UserWarning, match=f"no run has the tag '{tag}'; {hint}") as warnings:
        list(read(expected.DIRECTORY / "keras", tags=[tag, "epoch_learning_rate"]))
    assert [warning.filename for warning in warnings] == [__file__]


@pytest.mark.filterwarnings("error")
def test_log_without_tags_does_not_warn():
    assert read_rows(open_log(), tags="loss") == []


def test_read_scalars_rejects_invalid_arguments():
    with pytest.raises(InvalidArgumentError, match="'keep' or 'latest', got 'last'"):
        read_scalars(open_log(), restarts="last")
    for tags in b"loss", [b"loss"]:
        with pytest.raises(TypeError, match=r"tags must be a str .* b'loss'"):
            read_scalars(open_log(), tags=tags)


def test_read_scalars_corrects_inaccurate_capacity_estimate(tmp_path):
    dense = [encode_event(step, encode_simple_value("a", step)) for step in range(1000)] * 40
    sparse = [
        encode_event(0, encode_simple_value("a", 0), encode_tensor_value("b", [bytes(1 << 20)]))
    ] * 2
    for events in dense + sparse, sparse + dense:
        columns = read_scalars(write_log(tmp_path / "tfevents", *events))
        assert sorted(columns["value"]) == [0, 0, *sorted(list(range(1000)) * 40)]
        assert columns["step"].tolist() == columns["value"].tolist()
        assert all(column.flags.owndata for column in columns.values())


def test_read_scalars_returns_all_points_across_chunks():
    block = frame_records(
        *[encode_event(step, encode_simple_value(f"t{step % 7}", step)) for step in range(1000)]
    )
    columns = read_scalars(io.BytesIO(block * 60))
    assert columns["step"].tolist() == columns["value"].tolist() == list(range(1000)) * 60
    assert columns["tag"].tolist() == [f"t{step % 7}" for step in range(1000)] * 60


@pytest.mark.parametrize("valid_count", [0, 1, 255, 256, 257])
@pytest.mark.parametrize("discarded_count", [1, 256, 2000])
def test_malformed_record_does_not_affect_adjacent_records(valid_count, discarded_count):
    valid = encode_event(1, *[encode_simple_value("a", index) for index in range(valid_count)])
    malformed, errors = (
        encode_event(2, *[encode_simple_value("b", 1)] * discarded_count, b"\xff"),
        [],
    )
    rows = read_rows(open_log(valid, malformed, valid, malformed), "value", on_damage=errors.append)
    assert (rows, len(errors)) == ([(index,) for index in range(valid_count)] * 2, 2)


@pytest.mark.filterwarnings("ignore:no run has the tag")
def test_max_bytes_limits_columns_even_with_on_damage():
    compressed = gzip.compress(
        frame_records(encode_event(1, *[encode_simple_value("a", 1)] * 100)) * 20_000, 1
    )

    def read_over_limit():
        with pytest.raises(DecodeError, match="exceed max_bytes=1000000; increase"):
            read_scalars(io.BytesIO(compressed), max_bytes=10**6, on_damage=pytest.fail)

    assert measure_peak_memory(read_over_limit) < 15e6  # The complete columns would take 80 MB.
    assert read_rows(io.BytesIO(compressed), tags="b", max_bytes=10**6) == []


def test_read_scalars_does_not_leak():
    valid = frame_records(
        encode_event(1, encode_simple_value("a", 1), encode_tensor_value("b", 2, "scalars"))
    )
    assert_no_leak(lambda: read_scalars(io.BytesIO(valid), restarts="latest"), watch=[valid])
    malformed = valid + frame_records(encode_event(2, encode_simple_value("a", 1), b"\xff"))
    assert_no_leak(
        lambda: read_scalars(io.BytesIO(malformed)), raises=DecodeError, watch=[malformed]
    )
