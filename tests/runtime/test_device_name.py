import re
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.runtime.support import load_vectors
from tfcore.errors import InvalidArgumentError
from tfcore.runtime import DeviceName

FIELDS = ("job", "replica", "task", "type", "id")
FULL_NAME = "/job:w/replica:0/task:1/device:GPU:2"


def get_fields(name):
    return [getattr(name, field) for field in FIELDS]


def has_out_of_range_index(text):
    return any(int(digits) >= 2**31 for digits in re.findall(":([0-9]+)", text))


@pytest.mark.parametrize("row", load_vectors("device_names"), ids=lambda row: ascii(row["name"]))
def test_parse_matches_tensorflow(row):
    if row["ok"] and not has_out_of_range_index(row["name"]):
        name = DeviceName.parse(row["name"])
        assert get_fields(name) == [row[field] for field in FIELDS]
        assert str(name) == row["canonical"]
    else:
        with pytest.raises(InvalidArgumentError, match=re.escape(repr(row["name"]))):
            DeviceName.parse(row["name"])


@pytest.mark.parametrize("row", load_vectors("device_pairs"))
def test_comparisons_and_merge_match_tensorflow(row):
    a, b = DeviceName.parse(row["a"]), DeviceName.parse(row["b"])
    assert a.is_specification_of(b) == row["is_specification"]
    assert a.is_compatible_with(b) == row["compatible"]
    assert a.is_same_address_space(b) == row["same_address_space"]
    for allow_soft, expected in (False, row["merge"]), (True, row["soft_merge"]):
        if isinstance(expected, dict):
            with pytest.raises(InvalidArgumentError, match=f"values for {expected['conflict']},"):
                a.merge(b, allow_soft_placement=allow_soft)
        else:
            assert get_fields(a.merge(b, allow_soft_placement=allow_soft)) == expected
    assert a == DeviceName.parse(row["a"])


def test_coerce_matches_device_spec():
    rows = [row for row in load_vectors("device_names") if row["python"]]
    rows = [row for row in rows if row["ok"] and "*" not in row["python"]]
    rows = [row for row in rows if not has_out_of_range_index(row["name"])]
    assert len(rows) > 20
    for row in rows:
        assert get_fields(DeviceName.coerce(row["name"])) == row["python"][:5]


identifiers = st.sampled_from(["a", "cpu", "device", "X_9", None])
indices = st.sampled_from([0, 7, 10**9, 2**31 - 1, None])
segments = st.one_of(
    identifiers.map(lambda job: (f"/job:{job or '*'}", {"job": job})),
    identifiers.map(lambda name: (f"/device:{name or '*'}", {"type": name, "id": None})),
    st.builds(
        lambda variant, index, zero_count: (
            f"/{variant[0]}:{'*' if index is None else '0' * zero_count + str(index)}",
            {**variant[2], variant[1]: index},
        ),
        st.sampled_from(
            [
                ("replica", "replica", {}),
                ("task", "task", {}),
                ("gpu", "id", {"type": "GPU"}),
                ("CPU", "id", {"type": "CPU"}),
                ("device:gpu", "id", {"type": "gpu"}),
                ("device:*", "id", {"type": None}),
            ]
        ),
        indices,
        st.sampled_from([0, 0, 1, 12]),
    ),
)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(segments, max_size=7))
def test_parse_uses_last_segment_for_each_field(parts):
    expected = {key: value for _, assignments in parts for key, value in assignments.items()}
    assert DeviceName.parse("".join(text for text, _ in parts)) == DeviceName(**expected)


@pytest.mark.parametrize("template", ["/task:{}", "/gpu:{}", "/task:{}/task:1", "/device:X:0{}"])
@pytest.mark.parametrize("digits", [str(2**31), str(2**32), "9" * 5000], ids=len)
def test_parse_rejects_index_out_of_int32_range(template, digits):
    with pytest.raises(InvalidArgumentError, match="exceeds the maximum of 2147483647"):
        DeviceName.parse(template.format(digits))


def test_parse_handles_long_names():
    assert DeviceName.parse("/task:" + "0" * 5000 + "3").task == 3
    with pytest.raises(InvalidArgumentError, match="got 'oops'"):
        DeviceName.parse("/task:000/job:abc" * 5000 + "/oops")


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("gpu:0", "/device:GPU:0"),
        ("/Cpu:1", "/device:CPU:1"),
        ("TPU", "/device:TPU:*"),
        ("GPU:*", "/device:GPU:*"),
        ("/device:gpu:0", "/device:GPU:0"),
        ("/device:npu:0", "/device:npu:0"),
        ("XLA_CPU:3", "/device:XLA_CPU:3"),
        ("task:2", "/task:2"),
        ("/physical_device:CPU:0", "/device:CPU:0"),
        (" job:a//tpu:1/\n", "/job:a/device:TPU:1"),
        ("", ""),
        (SimpleNamespace(to_string=lambda: FULL_NAME), FULL_NAME),
        (SimpleNamespace(name="/physical_device:GPU:1"), "/device:GPU:1"),
    ],
)
def test_coerce_accepts_aliases(value, text):
    assert str(DeviceName.coerce(value)) == text


@pytest.mark.parametrize("text", ["/tsak:1", "job:1", "device:0", "gpu:-1", "gpu:0:1", "gpu 0"])
def test_coerce_rejects_invalid_name(text):
    with pytest.raises(InvalidArgumentError, match=re.escape(repr(text))):
        DeviceName.coerce(text)


@pytest.mark.parametrize(
    "parse_name", [DeviceName.parse, DeviceName.parse_local, DeviceName.coerce]
)
@pytest.mark.parametrize("value", [None, 0, b"/cpu:0"])
def test_parsers_reject_non_strings(parse_name, value):
    with pytest.raises(TypeError, match=re.escape(repr(value))):
        parse_name(value)


def test_parse_local_preserves_case():
    assert DeviceName.parse_local("cpu:01") == DeviceName(type="cpu", id=1)
    for text in "CPU", "CPU:*", "/CPU:0", "CPU:4294967298":
        with pytest.raises(InvalidArgumentError, match="invalid device name"):
            DeviceName.parse_local(text)


def test_canonicalize_fills_unset_fields_from_base():
    assert DeviceName.canonicalize("cpu:0", FULL_NAME) == "/job:w/replica:0/task:1/device:cpu:0"
    assert (
        DeviceName.canonicalize("/task:0/cpu:0", FULL_NAME)
        == "/job:w/replica:0/task:0/device:CPU:0"
    )
    assert DeviceName.canonicalize("", FULL_NAME) == FULL_NAME
    with pytest.raises(InvalidArgumentError, match="all five"):
        DeviceName.canonicalize("CPU:0", "/job:w")


def test_partial_address_space_is_neither_same_nor_different():
    name = DeviceName.parse(FULL_NAME)
    assert not name.is_same_address_space("/job:w")
    assert not name.is_different_address_space("/job:w/cpu:0")
    assert name.is_different_address_space("/task:0")


def test_ordering_is_by_field_with_unset_first():
    texts = ["", "/device:*:0", "/cpu:*", "/cpu:2", "/cpu:10", "/task:0", "/replica:0", "/job:a"]
    names = [DeviceName.parse(text) for text in texts]
    for i, a in enumerate(names):
        for j, b in enumerate(names):
            assert (a < b, a <= b, a == b, a >= b, a > b) == (i < j, i <= j, i == j, i >= j, i > j)
    with pytest.raises(TypeError):
        sorted([names[0], ""])


def test_device_name_is_immutable_and_hashable():
    name = DeviceName.parse(FULL_NAME)
    assert {name: 1}[DeviceName("w", 0, np.int64(1), "GPU", 2)] == 1
    assert name != FULL_NAME
    assert repr(name.replace(job=None, task=None)) == "DeviceName(replica=0, type='GPU', id=2)"
    assert name.is_fully_defined()
    assert not name.replace(id=None).is_fully_defined()
    with pytest.raises(AttributeError):
        name.job = "other"


@pytest.mark.parametrize(
    ("field", "value", "error"),
    [
        ("job", "a/task:1", InvalidArgumentError),
        ("type", "", InvalidArgumentError),
        ("task", -1, InvalidArgumentError),
        ("id", 2**31, InvalidArgumentError),
        ("id", True, TypeError),
        ("replica", "0", TypeError),
        ("job", 5, TypeError),
    ],
)
def test_constructor_validates_each_field(field, value, error):
    with pytest.raises(error, match=f"{field} .* got {value!r}"):
        DeviceName(**{field: value})
