import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.assertions import assert_decode_error
from tests.leaks import measure_peak_memory
from tests.records.spec_cases import LIST_ENCODERS, VALUES, encode_feature_lists, encode_steps
from tests.records.support import (
    encode_example,
    encode_floats,
    encode_ints,
    encode_records,
    encode_strings,
    flip_bits,
)
from tfcore import DecodeError, InvalidArgumentError
from tfcore._io import resolve_source
from tfcore.records import (
    Dataset,
    FixedLenFeature,
    FixedLenSequenceFeature,
    OptionalFeature,
    VarLenFeature,
    _infer,
    infer_features,
    infer_sequence_features,
    parse_examples,
    parse_sequence_examples,
)

MISSING, NO_KIND = "missing", "kindless"


def make_file(records):
    return io.BytesIO(encode_records(records))


def encode_feature(dtype, count):
    return b"" if count == NO_KIND else LIST_ENCODERS[dtype](*VALUES[dtype][:count])


def make_examples(dtype, counts):
    return [
        b"" if count == MISSING else encode_example(("x", encode_feature(dtype, count)))
        for count in counts
    ]


@pytest.mark.parametrize("dtype", LIST_ENCODERS)
@pytest.mark.parametrize(
    ("counts", "make_spec"),
    [
        ([1] * 40, lambda dtype: FixedLenFeature([], dtype)),
        ([3, 3], lambda dtype: FixedLenFeature([3], dtype)),
        ([*[1] * 40, MISSING], OptionalFeature),
        ([NO_KIND, 1], OptionalFeature),
        ([*[1] * 40, 2], VarLenFeature),
        ([1, 0], VarLenFeature),
        ([2, 1], VarLenFeature),
        ([2, MISSING], VarLenFeature),
        ([0, 0], VarLenFeature),
    ],
)
def test_infer_features_selects_spec_class(dtype, counts, make_spec):
    assert infer_features(make_file(make_examples(dtype, counts))) == {"x": make_spec(dtype)}


def test_infer_features_omits_feature_without_kind():
    assert infer_features(make_file(make_examples("int64", [NO_KIND, MISSING]))) == {}
    assert infer_features(make_file([])) == {}


@given(
    st.sampled_from(list(LIST_ENCODERS)),
    st.lists(st.sampled_from([MISSING, NO_KIND, 0, 1, 1, 1, 2])),
)
def test_inferred_spec_preserves_every_value(dtype, counts):
    records = make_examples(dtype, counts)
    parsed = parse_examples(records, infer_features(make_file(records)))
    expected = [VALUES[dtype][:count] if type(count) is int else [] for count in counts]
    rows = parsed["x"].tolist() if parsed else [[]] * len(counts)
    assert [row if type(row) is list else [row] for row in rows] == expected


def test_infer_features_reads_all_files_and_sorts_names(tmp_path):
    (tmp_path / "a").write_bytes(
        encode_records([encode_example(("y", encode_ints(1)), ("x", encode_floats(1)))])
    )
    (tmp_path / "b").write_bytes(
        gzip.compress(encode_records([encode_example(("y", encode_ints(2)))]))
    )
    assert list(infer_features(tmp_path).items()) == [
        ("x", OptionalFeature("float32")),
        ("y", FixedLenFeature([], "int64")),
    ]


def test_infer_features_locates_kind_change(tmp_path):
    (tmp_path / "a").write_bytes(encode_records([encode_example(("x", encode_ints(1)))]))
    (tmp_path / "b").write_bytes(encode_records([b"", encode_example(("x", encode_floats(1)))]))
    reason = "expected one kind of list, found a float_list and an int64_list, reading an Example"
    with assert_decode_error(f"{tmp_path / 'b'}: record 1: feature 'x': {reason}", 28):
        infer_features(tmp_path)


def test_infer_features_raises_or_reports_corruption():
    data = flip_bits(encode_records(make_examples("int64", [1, 2, 1])), 45)
    with pytest.raises(DecodeError, match="record 1"):
        infer_features(io.BytesIO(data))
    errors = []
    spec = infer_features(io.BytesIO(data), on_damage=errors.append)
    assert (spec, len(errors)) == ({"x": FixedLenFeature([], "int64")}, 1)


def test_infer_sequence_features_avoids_padding():
    def make_record(count):
        return encode_example(("id", encode_ints(count))) + encode_feature_lists(
            ("even", encode_steps(encode_floats(1, 2), encode_floats(3, 4))),
            ("more steps", encode_steps(*[encode_ints(1)] * count)),
            ("more values", encode_steps(encode_strings(*["a"] * count))),
            ("no kind", encode_steps(b"")),
        )

    records = [make_record(1), make_record(2)]
    specs = infer_sequence_features(make_file(records))
    assert specs == (
        {"id": FixedLenFeature([], "int64")},
        {
            "even": FixedLenSequenceFeature([2], "float32"),
            "more steps": VarLenFeature("int64"),
            "more values": VarLenFeature("string"),
        },
    )
    assert parse_sequence_examples(records, *specs)[1]["even"].shape == (2, 2, 2)
    with pytest.raises(InvalidArgumentError, match="list 'even'; use infer_sequence_features"):
        infer_features(make_file(records))


@pytest.mark.parametrize("threads", [1, 2])
def test_infer_specs_memory_is_bounded_by_prefetching(tmp_path, threads):
    data = encode_records(
        [encode_example(("x", encode_ints(1)), ("s", encode_strings(bytes(100))))]
    )
    (tmp_path / "data").write_bytes(data * 600_000)  # 87 MB
    files = resolve_source(tmp_path)
    assert measure_peak_memory(lambda: _infer.infer_specs(files, threads=threads)) < 32 * 2**20


def test_infer_features_counts_names_toward_max_bytes():
    file = make_file(encode_example((str(row), encode_ints(1))) for row in range(2000))
    with pytest.raises(DecodeError, match="over max_bytes of 100000"):
        infer_features(file, max_bytes=100_000)


def write_files(directory, records_by_file):
    for index, records in enumerate(records_by_file):
        (directory / f"part-{index:02}").write_bytes(encode_records(records))
    return resolve_source(directory)


LARGE_RECORD = encode_example(("x", encode_ints(1)), ("s", encode_strings(bytes(20_000))))


@pytest.mark.parametrize("file_count", [1, 3, 20])
@pytest.mark.parametrize("threads", [1, 2, 7])
def test_infer_specs_is_independent_of_threads(tmp_path, file_count, threads):
    records = [LARGE_RECORD + encode_feature_lists(("l", encode_steps(encode_ints(1))))] * 300
    records[7] += encode_example(("rare", encode_floats(1)))
    records[150] += encode_feature_lists(("l", encode_steps()))
    records[-1] += encode_example(("x", encode_ints(1, 2)))
    files = write_files(tmp_path, [records[start::file_count] for start in range(file_count)])
    assert _infer.infer_specs(files, threads=threads) == (
        {
            "rare": OptionalFeature("float32"),
            "s": FixedLenFeature([], "string"),
            "x": VarLenFeature("int64"),
        },
        {"l": VarLenFeature("int64")},
    )


@pytest.mark.parametrize("invalid", [encode_example(("x", encode_floats(1))), b"\x0a\x05"])
@pytest.mark.parametrize("threads", [1, 4])
def test_infer_specs_raises_first_error_in_file_order(tmp_path, invalid, threads):
    files = write_files(tmp_path, [[LARGE_RECORD] * 200 + [invalid], *[[invalid]] * 5])
    with pytest.raises(DecodeError, match="part-00: record 200: "):
        _infer.infer_specs(files, threads=threads)


@pytest.mark.parametrize("record_counts", [(200, 1, 50, 1), (500,)])
def test_infer_specs_reports_corruption_once_in_file_order(tmp_path, record_counts):
    files = write_files(tmp_path, [[LARGE_RECORD] * count for count in record_counts])
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:-1])
    errors = []
    _infer.infer_specs(files, threads=4, on_damage=errors.append)
    assert [error.reason.partition(":")[0] for error in errors] == [file.name for file in files]


def test_collector_merge_detects_kind_conflict(tmp_path):
    files = write_files(tmp_path, [make_examples(dtype, [1]) for dtype in ("int64", "string")])
    first, second = (_infer._collect_stats([file], [None], 10**6, 1) for file in files)
    first.merge(second)
    with pytest.raises(
        DecodeError, match="feature 'x': expected one kind of list, found string and"
    ):
        first.infer_specs()


def test_dataset_caches_inferred_specs_until_a_file_changes(tmp_path, monkeypatch):
    (data := tmp_path / "data").mkdir()
    lists = encode_feature_lists(("a", encode_steps(encode_ints(1, 2))), ("b", encode_steps()))
    rare = encode_example(("o", encode_ints(1)), ("v", encode_floats(1, 2)))
    write_files(data, [[LARGE_RECORD + lists, LARGE_RECORD + rare + lists]])
    inferred = Dataset(data, index_cache=tmp_path / "cache")
    with monkeypatch.context() as patch:
        patch.delattr(_infer, "_collect_stats")
        cached = Dataset(data, index_cache=tmp_path / "cache")
    assert (len(cached.features), cached.features) == (4, inferred.features)
    assert cached.sequence_features == {"a": FixedLenSequenceFeature([2], "int64")}
    write_files(data, [[LARGE_RECORD]])
    assert list(Dataset(data, index_cache=tmp_path / "cache").features) == ["s", "x"]
