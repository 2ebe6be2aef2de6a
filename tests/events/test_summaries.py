"""read_summaries: the value of summary kind, in its message and tensor encodings."""

import io
import pickle
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.events.support import (
    encode_event,
    encode_plugin,
    encode_simple_value,
    encode_tensor_value,
    encode_value,
    frame_records,
    open_log,
)
from tests.leaks import measure_peak_memory
from tests.oracle import (
    encode_bytes_field,
    encode_fixed64_field,
    encode_message_field,
    encode_shape,
    encode_varint_field,
)
from tfcore import DecodeError, Tensor, protos
from tfcore.events import Summary, read_scalars, read_summaries


def read_single_value(encoded_value):
    (summary,) = read_summaries(open_log(encode_event(1, encoded_value)))
    return summary.kind, summary.value


def encode_histogram(limits, counts):
    message = protos.HistogramProto(min=0.1, max=2.5, bucket_limit=limits, bucket=counts)
    return encode_value("h", encode_bytes_field(5, message.SerializeToString()))


def test_read_summaries_yields_picklable_summary():
    (summary,) = read_summaries(
        open_log(encode_event(3, encode_simple_value("a", 0.5), encode_simple_value("b", 1))),
        tags=["a"],
    )
    assert summary == Summary(".", "a", 3, 1.5, "scalar", 0.5)
    assert (type(summary), type(summary.value)) == (Summary, float)
    assert pickle.loads(pickle.dumps(summary)) == summary


def test_legacy_histogram_uses_min_and_max_as_outer_edges():
    kind, buckets = read_single_value(
        encode_histogram([0, 1, 2, 3, sys.float_info.max], [0, 2**24 + 1, 0, 4, 0])
    )
    assert (kind, buckets.tolist()) == ("histogram", [[0.1, 1, 2**24 + 1], [1, 2, 0], [2, 2.5, 4]])
    assert read_single_value(encode_histogram([9], [3]))[1].tolist() == [[0.1, 2.5, 3]]
    assert (
        read_single_value(encode_histogram([9], [0]))[1].shape
        == read_single_value(encode_histogram([], []))[1].shape
        == (0, 3)
    )


NUMBERS = st.sampled_from([0.0, -0.0, 1.0, 2.5])


@given(st.lists(st.tuples(NUMBERS, NUMBERS, st.booleans()), max_size=6))
def test_legacy_histogram_accepts_packed_and_unpacked_fields(buckets):
    fields = [
        encode_fixed64_field(2, 9.0),
        encode_fixed64_field(3, 1.0),
        encode_varint_field(6, 1),
        encode_fixed64_field(1, -9.0),
    ]
    for limit, count, is_packed in buckets:
        edge = (
            encode_bytes_field(6, np.float64(limit).tobytes())
            if is_packed
            else encode_fixed64_field(6, limit)
        )
        fields += encode_fixed64_field(7, count), edge
    nonempty_indices = [index for index, bucket in enumerate(buckets) if bucket[1]]
    trimmed = buckets[nonempty_indices[0] : nonempty_indices[-1] + 1] if nonempty_indices else []
    edges = [-9.0, *(bucket[0] for bucket in trimmed[:-1]), 9.0]
    expected = [[edges[index], edges[index + 1], bucket[1]] for index, bucket in enumerate(trimmed)]
    assert (
        read_single_value(encode_value("h", encode_message_field(5, *fields)))[1].tolist()
        == expected
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_tensor_histogram_is_writable_float64_array(dtype):
    kind, buckets = read_single_value(encode_tensor_value("h", [[1, 2, 3]], "histograms", dtype))
    assert (kind, buckets.dtype, buckets.tolist()) == ("histogram", np.float64, [[1, 2, 3]])
    assert buckets.flags.writeable


def test_images_and_audio_are_lists_of_encoded_bytes():
    assert read_single_value(encode_tensor_value("i", [b"2", b"3"], "images")) == ("image", [])
    assert read_single_value(encode_tensor_value("i", [b"2", b"3", b"a\0", b"b"], "images")) == (
        "image",
        [b"a\0", b"b"],
    )
    assert read_single_value(encode_tensor_value("s", [[b"a", b"x"], [b"b", b"y"]], "audio")) == (
        "audio",
        [b"a", b"b"],
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("histograms", [1.0, 2.0, 3.0]),
        ("histograms", [["a", "b", "c"]]),
        ("images", ["2"]),
        ("images", [1, 2, 3]),
        ("audio", ["a", "b"]),
        ("text", 1),
        ("text", [b"\xff"]),
        ("scalars", [1.0, 2.0]),
        ("pr_curves", [[0.5]]),
        (None, 1.0),
    ],
)
def test_tensor_with_invalid_shape_or_dtype_has_kind_tensor(name, content):
    assert read_single_value(encode_tensor_value("t", content, name)) == ("tensor", Tensor(content))


def test_hparams_support_every_value_type():
    def encode_entry(name, *fields):
        return encode_message_field(
            1, encode_bytes_field(1, name), encode_message_field(2, *fields)
        )

    items = encode_message_field(
        6,
        encode_message_field(1, encode_fixed64_field(2, 1.5)),
        encode_message_field(1, encode_bytes_field(3, "é")),
    )
    start = (
        encode_entry("b", encode_varint_field(4, 0)),
        encode_entry("n", encode_varint_field(1, 0)),
        encode_entry("s", encode_message_field(5, encode_entry("l", items))),
    )
    kind, hparams = read_single_value(
        encode_value("h", encode_plugin("hparams", encode_message_field(3, *start)))
    )
    assert (kind, hparams) == ("hparams", {"b": False, "n": None, "s": {"l": [1.5, "é"]}})
    assert hparams["b"] is False
    assert read_single_value(
        encode_value("h", encode_plugin("hparams", encode_message_field(3)))
    ) == ("hparams", {})


def test_empty_values_are_skipped():
    values = (
        encode_value("a"),
        encode_value("b", encode_bytes_field(3, b"old")),
        encode_value("c", encode_plugin("hparams", encode_message_field(4))),
    )
    assert (
        list(
            read_summaries(open_log(encode_event(1, *values), b"", encode_bytes_field(4, b"graph")))
        )
        == []
    )


@pytest.mark.parametrize(
    ("encoded_value", "reason"),
    [
        (encode_histogram([1, 2], [3]), "bucket_limit has 2 values, expected 1"),
        (encode_value("h", encode_bytes_field(5, b"\x32\x03abc")), "3 bytes"),
        (encode_value("h", encode_bytes_field(4, b"\xff")), "an Image"),
        (encode_value("h", encode_plugin("hparams", b"\x1a\x05")), "HParamsPluginData"),
        (encode_tensor_value("h", b""), "dtype"),
        (
            encode_tensor_value(
                "h", encode_varint_field(1, 1) + encode_message_field(2, encode_shape([2**40]))
            ),
            "max_bytes",
        ),
    ],
)
def test_malformed_value_is_reported_by_tag_and_skipped(encoded_value, reason):
    events = (
        encode_event(1, encode_simple_value("a", 1)),
        encode_event(2, encoded_value, encode_simple_value("b", 2)),
    )
    summaries = read_summaries(open_log(*events))
    assert next(summaries).tag == "a"
    with pytest.raises(DecodeError, match=f"record 1: tag 'h': .*{reason}"):
        next(summaries)
    errors = []
    assert [
        summary.tag for summary in read_summaries(open_log(*events), on_damage=errors.append)
    ] == [
        "a",
        "b",
    ]
    assert len(errors) == 1


@pytest.mark.parametrize("name", ["text", "images"])
def test_max_bytes_limits_converted_elements(name):
    broadcast_tensor = (
        encode_varint_field(1, 7)
        + encode_message_field(2, encode_shape([50_000]))
        + encode_bytes_field(8, "ab")
    )
    with pytest.raises(DecodeError, match="50000 elements would exceed max_bytes=1000000"):
        next(
            read_summaries(
                open_log(encode_event(1, encode_tensor_value("t", broadcast_tensor, name))),
                max_bytes=10**6,
            )
        )


@pytest.mark.parametrize("read", [read_scalars, read_summaries])
def test_max_bytes_limits_values_per_record(read):
    data = frame_records(encode_event(1, *[encode_simple_value("", 1)] * 100_000))

    def read_over_limit():
        with pytest.raises(DecodeError, match=r"record 0: .* maximum of 3906 values"):
            list(read(io.BytesIO(data), max_bytes=10**6))

    assert measure_peak_memory(read_over_limit) < 3e6
