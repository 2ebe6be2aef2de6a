"""Exporting a Dataset as an Arrow stream to each library, and writing the result again."""

import contextlib
import os
import time
import tracemalloc

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings

from tests.assertions import assert_raises_exactly
from tests.leaks import assert_no_leak
from tests.records.datasets import ID_SPEC, flip_bit, make_records, write_records
from tests.records.support import encode_example, encode_ints
from tests.records.table_strategies import make_expected_examples, tables
from tests.runtime.support import run_python
from tfcore.records import (
    Dataset,
    FixedLenFeature,
    FixedLenSequenceFeature,
    OptionalFeature,
    VarLenFeature,
    read_records,
    serialize_examples,
    serialize_sequence_example,
)

COLUMNS = {
    "box": [[0.5, 1.0], [2.0, 3.0], [4.0, 5.0], [6.0, 7.0], [8.0, 9.0]],
    "fare": [0.25, None, None, None, -1.5],
    "id": [2**53 + 1, None, None, None, -(2**63)],
    "label": [0, 1, 0, 1, 1],
    "name": [None, b"", b"\xff\0", None, "é".encode()],
    "stops": [[1, 2], [], None, None, [2**62]],
    "words": [None, None, [b"a", b""], [], [b"a word of over twelve bytes"]],
}
SCHEMA = pa.schema(
    {
        "box": pa.list_(pa.float32(), 2),
        "fare": pa.float32(),
        "id": pa.int64(),
        "label": pa.int64(),
        "name": pa.large_binary(),
        "stops": pa.large_list(pa.int64()),
        "words": pa.large_list(pa.large_binary()),
    }
)
READERS = {
    "pyarrow": pa.table,
    "Polars": pl.DataFrame,
    "pandas": lambda dataset: pa.table(dataset).to_pandas(types_mapper=pd.ArrowDtype),
    "DuckDB": lambda dataset: duckdb.connect().sql("select * from dataset").to_arrow_table(),
}
each_reader = pytest.mark.parametrize("reader", READERS)


@pytest.fixture
def path(tmp_path):
    return write_records(tmp_path / "trips", make_expected_examples(COLUMNS))


def read_valid_table(dataset, **options):
    table = pa.table(dataset, **options)
    table.validate(full=True)
    return table


@each_reader
@pytest.mark.parametrize("threads", [1, 3])
def test_each_library_round_trips_nulls_and_lists(path, reader, threads):
    table = READERS[reader](Dataset(path, batch_size=2, threads=threads))
    assert pa.table(table).to_pydict() == COLUMNS
    assert serialize_examples(table) == list(read_records(path))


def test_pandas_constructor_rejects_dataset(path):
    with pytest.raises(TypeError, match="from_arrow"):
        pd.DataFrame(Dataset(path))


@pytest.mark.skipif(not hasattr(pd.DataFrame, "from_arrow"), reason="needs pandas 3")
def test_pandas_from_arrow_converts_nullable_integers_to_floats(path):
    frame = pd.DataFrame.from_arrow(Dataset(path))
    assert (frame["label"].dtype, frame["id"].dtype) == ("int64", "float64")
    assert frame["stops"].isna().tolist() == [False, False, True, True, False]


def test_duckdb_selects_filters_and_scans_twice(path):
    dataset = Dataset(path, batch_size=2)  # noqa: F841
    query = "select count(*), max(a.id) from dataset a join dataset b using (label) where label = 0"
    assert duckdb.connect().sql(query).fetchall() == [(4, 2**53 + 1)]


@settings(max_examples=60)
@given(columns=tables())
def test_random_table_round_trips(tmp_path_factory, columns):
    records = make_expected_examples(columns)
    dataset = Dataset(
        write_records(tmp_path_factory.getbasetemp() / "random", records), batch_size=3
    )
    assert serialize_examples(read_valid_table(dataset)) == serialize_examples(dataset) == records


def test_batches_round_trip_with_their_spec(path):
    dataset = Dataset(path, {"id": OptionalFeature(int), "box": FixedLenFeature([2], "float32")})
    expected = make_expected_examples({name: COLUMNS[name] for name in dataset.features})
    assert serialize_examples(next(iter(dataset)), dataset.features) == expected


def test_arrow_stream_matches_batches_and_preserves_state(path):
    dataset = Dataset(path, batch_size=2, shuffle=5)
    dataset.set_epoch(3)
    state, stream = dataset.state_dict(), pa.RecordBatchReader.from_stream(dataset)
    assert stream.schema == SCHEMA
    boxes = [batch["box"].to_pylist() for batch in stream]
    assert dataset.state_dict() == state
    assert boxes == [batch["box"].tolist() for batch in dataset]


@pytest.mark.parametrize(
    ("feature", "arrow_type", "values"),
    [
        (FixedLenFeature([], bool), pa.bool_(), [True, None, False]),
        (FixedLenFeature([], "int8", -1), pa.int8(), [1, -1, 0]),
        (FixedLenFeature([1, 1], int), pa.list_(pa.list_(pa.int64(), 1), 1), [[[1]], None, [[0]]]),
        (OptionalFeature("uint16"), pa.uint16(), [1, None, 0]),
        (VarLenFeature(bool), pa.large_list(pa.bool_()), [[True], None, [False]]),
        (
            FixedLenSequenceFeature([1], int, allow_missing=True),
            pa.large_list(pa.list_(pa.int64(), 1)),
            [[[1]], None, [[0]]],
        ),
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "null_record", [encode_example(), encode_example(("x", b""))], ids=["missing", "no kind"]
)
def test_arrow_stream_exports_each_spec_class(tmp_path, feature, arrow_type, values, null_record):
    path = write_records(
        tmp_path / "x",
        [encode_example(("x", encode_ints(1))), null_record, encode_example(("x", encode_ints(0)))],
    )
    dataset = Dataset(path, {"x": feature})
    assert read_valid_table(dataset).equals(pa.table({"x": pa.array(values, arrow_type)}))
    assert pl.DataFrame(dataset)["x"].to_list() == values


def test_arrow_stream_does_not_pad_feature_lists(tmp_path):
    lists = {
        "pairs": [[["a", "b"], ["c", "d"]], None, [["e", "f"]]],
        "ids": [[[1], [], [2, 3]], [], None],
    }
    rows = [{n: rows[i] for n, rows in lists.items() if rows[i] is not None} for i in range(3)]
    path = write_records(
        tmp_path / "x", [serialize_sequence_example({"id": 7}, row) for row in rows]
    )
    steps = {"pairs": FixedLenSequenceFeature([2], bytes), "ids": VarLenFeature(int)}
    schema = pa.schema(
        {
            "id": "int8",
            "pairs": pa.list_(pa.list_(pa.string())),
            "ids": pa.list_(pa.list_(pa.int8())),
        }
    )
    table = read_valid_table(Dataset(path, ID_SPEC, sequence_features=steps), schema=schema)
    assert table.to_pydict() == {"id": [7] * 3, **lists}


@each_reader
def test_arrow_stream_of_empty_file_has_columns(tmp_path, reader):
    table = READERS[reader](Dataset(write_records(tmp_path / "empty", []), ID_SPEC))
    assert pa.table(table).to_pydict() == {"id": []}


def test_requested_schema_selects_columns_and_types(path):
    schema = pa.schema(
        [
            ("words", pa.list_(pa.string_view())),
            pa.field("label", pa.uint8(), nullable=False),
            ("box", pa.list_(pa.float64())),
        ]
    )
    table = read_valid_table(Dataset(path, batch_size=2), schema=schema)
    assert table.equals(pa.table({name: COLUMNS[name] for name in schema.names}, schema))


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        (pa.int64(), "a table cannot be exported as the Arrow type 'l'"),
        (
            pa.schema({"nope": "int64"}),
            "the requested Arrow schema has a field 'nope', which is not a feature",
        ),
        (
            pa.schema({"stops": "int64"}),
            "feature 'stops': lists cannot be exported as the Arrow type 'l'",
        ),
    ],
)
def test_arrow_stream_rejects_incompatible_schema_immediately(path, schema, reason):
    with assert_raises_exactly(reason):
        Dataset(path).__arrow_c_stream__(schema.__arrow_c_schema__())


@pytest.mark.parametrize(
    ("field", "reason"),
    [
        (pa.field("id", pa.float64()), f"feature 'id': the value {2**53 + 1} cannot be exported"),
        (
            pa.field("id", pa.int64(), nullable=False),
            "feature 'id': the requested Arrow field is not nullable",
        ),
        (pa.field("name", pa.string()), "feature 'name': string 2 is not UTF-8"),
    ],
)
def test_arrow_stream_rejects_lossy_cast(path, field, reason):
    with pytest.raises(pa.ArrowInvalid, match=reason):
        pa.table(Dataset(path), schema=pa.schema([field]))


@each_reader
def test_each_library_reports_corrupt_record_location(tmp_path, reader):
    flip_bit(path := write_records(tmp_path / "corrupt", make_records(range(10))), -1)
    errors = pa.ArrowInvalid, pl.exceptions.PolarsError, duckdb.Error
    with pytest.raises(errors, match="corrupt: record 9: "):
        READERS[reader](Dataset(path, ID_SPEC, batch_size=2))


def test_closing_arrow_stream_closes_files(tmp_path):
    def count_open_files():
        return len(os.listdir("/dev/fd")) - initial_count

    initial_count = len(os.listdir("/dev/fd"))
    dataset = Dataset(
        write_records(tmp_path / "x", make_records(range(300), 100_000)),
        ID_SPEC,
        batch_size=2,
        threads=3,
    )
    stream = pa.RecordBatchReader.from_stream(dataset)
    assert not count_open_files()
    batch = stream.read_next_batch()
    assert count_open_files()
    stream.close()
    assert (count_open_files(), batch["id"].to_pylist()) == (0, [0, 1])


def test_process_exits_with_partly_read_stream(path):
    program = f"""if True:
        import pyarrow, tfcore.records
        dataset = tfcore.records.Dataset({str(path)!r}, batch_size=1, threads=2)
        stream = pyarrow.RecordBatchReader.from_stream(dataset)
        print(len(stream.read_next_batch()))
    """
    assert run_python("-c", program) == "1\n"


@pytest.mark.parametrize("reader", ["pyarrow", "Polars"])
def test_arrow_stream_propagates_keyboard_interrupt(tmp_path, reader):
    def interrupt(error):
        raise KeyboardInterrupt

    def read_and_ignore_errors():
        with contextlib.suppress(Exception):
            READERS[reader](Dataset(path, ID_SPEC, on_damage=interrupt))
        time.sleep(0)

    flip_bit(path := write_records(tmp_path / "corrupt", make_records(range(10))), -1)
    with pytest.raises(KeyboardInterrupt):
        read_and_ignore_errors()


def test_arrow_stream_does_not_leak(path):
    dataset = Dataset(path, threads=1)
    assert_no_leak(lambda: pa.table(dataset))
    assert_no_leak(dataset.__arrow_c_stream__)


def test_arrow_table_does_not_retain_records(tmp_path):
    images = [bytes([number]) * 100_000 for number in range(100)]
    path = write_records(tmp_path / "images", serialize_examples({"image": images}))
    dataset = Dataset(path, batch_size=16)
    tracemalloc.start()
    try:
        table = pa.table(dataset)
        retained_bytes = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert table["image"].to_pylist() == images
    assert retained_bytes < 1.2 * 100 * 100_000
