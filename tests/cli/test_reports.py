"""The command's text and JSON reports for each artifact type."""

import base64
import json
import math
import shutil
import uuid
from pathlib import Path

import numpy as np
import pytest

import tfcore
from tests.cli.support import (
    CHECKPOINTS,
    EXAMPLES,
    LOGS,
    MODELS,
    SEQUENCE_EXAMPLES,
    flip_bit,
    get_document,
    get_error,
    get_output,
    run_command,
    write_records,
    write_tfds_dataset,
)
from tests.events.support import (
    encode_event,
    encode_plugin,
    encode_simple_value,
    encode_tensor_value,
    encode_value,
)
from tests.oracle import encode_bytes_field, encode_message_field, encode_shape, encode_varint_field
from tfcore._cli.formatting import format_size
from tfcore.checkpoint import save_checkpoint
from tfcore.records import (
    parse_examples,
    parse_sequence_examples,
    read_records,
)

CONTROL_TEXT = "a\x1b]0;x\x07\x9b\r\n\u202e\x7f\"'\\é"


def execute_spec_code(text):
    namespace = {}
    exec(text[text.index("from tfcore.records import") :], namespace)
    return namespace


def get_json_lines(*arguments):
    return [
        json.loads(line, parse_constant=pytest.fail) for line in get_output(*arguments).splitlines()
    ]


def test_records_report_lists_features_and_spec():
    assert (
        get_output(write_records("a"))
        == """\
a: TFRecord, uncompressed, 1 file, 220 B
3 records (Example), 57 B on average

  feature  dtype    shape   missing
  id       int64    []           0%
  rare     string   []        66.7%
  words    string   [1..2]       0%
  xy       float32  [2]          0%

from tfcore.records import FixedLenFeature, OptionalFeature, VarLenFeature

features = {
    "id": FixedLenFeature([], "int64"),
    "rare": OptionalFeature("string"),
    "words": VarLenFeature("string"),
    "xy": FixedLenFeature([2], "float32"),
}
"""
    )


@pytest.mark.parametrize("options", [[], ["--verify"]])
def test_records_report_ends_with_executable_spec(options):
    path = write_records(
        "a", [example | {CONTROL_TEXT: 7, "\"'\\名": 8} for example in EXAMPLES], "gzip"
    )
    text = get_output(path, *options)
    assert text.startswith("a: TFRecord, gzip, ")
    columns = parse_examples(read_records(path), execute_spec_code(text)["features"])
    assert set(columns) == {*EXAMPLES[0], CONTROL_TEXT, "\"'\\名"}
    assert (columns[CONTROL_TEXT].tolist(), columns["rare"].tolist()) == (
        [7] * 3,
        [[b"\xff"], [], []],
    )


def test_records_report_describes_sequence_examples():
    text = get_output(write_records("a", SEQUENCE_EXAMPLES))
    assert "2 records (SequenceExample)" in text
    assert "  ids           int64    [2, 1..2]      50%\n" in text
    namespace = execute_spec_code(text)
    context, lists, _ = parse_sequence_examples(
        SEQUENCE_EXAMPLES, namespace["features"], namespace["sequence_features"]
    )
    assert (context["id"].tolist(), lists["ids"].tolist()) == ([1, 2], [[[1], [2, 3]], []])
    assert lists["xy"].tolist() == [[[0.5, 1.0]], [[1.5, 2.0]]]


def test_records_report_has_no_spec_for_conflicting_kinds():
    text = get_output(write_records("a", [{"x": 1}, {"x": 0.5}]))
    assert "float32 or int64" in text
    assert "Cannot infer a feature spec: a: record 1" in text.splitlines()[-1]


def test_records_report_counts_unknown_messages():
    text = get_output(write_records("a", [EXAMPLES[0], b"\xff" * 1000, *[bytes(1000)] * 2000]))
    assert "2,002 records (unknown)" in text
    assert "Not Examples: a: record 1" in text


def test_records_report_sums_files_and_names_first_corrupt_one():
    paths = [
        write_records(f"d/{index:02}", EXAMPLES * 10, "gzip" * (index % 2)) for index in range(12)
    ]
    total_size = format_size(sum(Path(path).stat().st_size for path in paths))
    assert f"gzip and uncompressed, 12 files, {total_size}\n360 records" in get_output("d")
    flip_bit("d/04", -1)
    flip_bit("d/05", 30)
    assert get_error("d").startswith("d/04: record 29: ")


def test_records_report_handles_empty_files():
    assert get_output(write_records("a", [])) == "a: TFRecord, 1 file, 0 B\n0 records\n"
    assert get_output(write_records("b", [b""])).endswith("1 record (Example), 0 B on average\n")
    assert get_output("a", "--head", 5) == ""


def test_head_prints_examples():
    assert get_json_lines(write_records("a"), "--head", 2) == [
        {"id": [1], "rare": [{"base64": "/w=="}], "words": ["a", "b"], "xy": [0.1, 2.0]},
        {"id": [2], "words": ["é"], "xy": [3.0, 4.0]},
    ]
    assert [len(get_json_lines("a", "a", "--head", n)) for n in (0, 4, 10**30)] == [0, 4, 6]


def test_head_prints_non_finite_floats_and_other_messages():
    floats = np.array([math.nan, math.inf, -math.inf, 1e-45, 3.4e38], np.float32)
    write_records("a", [{"x": floats}, b"\xff\0", SEQUENCE_EXAMPLES[0]])
    assert get_json_lines("a", "--head", 3) == [
        {"x": ["NaN", "Infinity", "-Infinity", 1e-45, 3.4e38]},
        {"base64": base64.b64encode(b"\xff\0").decode()},
        {"context": {"id": [1]}, "feature_lists": {"ids": [[1], [2, 3]], "xy": [[0.5, 1.0]]}},
    ]


def test_head_reads_remaining_records_only_with_verify():
    flip_bit(write_records("a"), -1)
    assert len(get_json_lines("a", "--head", 2)) == 2
    result = run_command("a", "--head", 2, "--verify")
    assert (result.status, result.stdout.count("\n")) == (1, 2)
    assert result.stderr.startswith("tfcore: a: record 2: ")


@pytest.mark.parametrize("compression", ["", "gzip"])
def test_corrupt_or_truncated_record_file_fails(compression):
    data = Path(write_records("a", compression=compression)).read_bytes()
    for offset in range(10, len(data), 7):  # gzip's CRC does not cover its 10-byte header.
        Path("a").write_bytes(data)
        flip_bit("a", offset)
        assert get_error("a").startswith("a")
    Path("a").write_bytes(data[:-3])
    assert "truncated" in get_error("a")


def test_logs_report_lists_tags():
    assert get_output(LOGS).startswith(f"{LOGS}: TensorBoard logs, 6 runs, 7 files, ")
    assert """
run torch
  tag                kind       count  last step  last value
  loss               scalar         5          2  9
  new                scalar         1          1  0.5
  note/text_summary  text           1          1  'née'
""" in get_output(LOGS)
    for expected_text in (
        "4 values in [1, 5]",
        "2 images",
        "1 clip",
        "int32[2]",
        "layers=3, optimizer",
    ):
        assert expected_text in get_output(LOGS / "v2")


def test_head_prints_summaries():
    lines = get_json_lines(LOGS / "v2", "--head", 100)
    assert (
        lines[0] | {"wall_time": 0}
        == tfcore.events.Summary(".", "loss", 0, 0, "scalar", 4)._asdict()
    )
    values = {line["tag"]: line["value"] for line in lines}
    assert (values["weights"], values["raw"]) == ([[1, 3, 2], [3, 5, 2]], [1, 2])
    assert base64.b64decode(values["pictures"][1]["base64"]).startswith(b"\x89PNG")


def test_logs_report_formats_non_finite_and_empty_values():
    nan = encode_tensor_value("h", [[math.nan] * 3], "histograms")
    write_records(
        "a",
        [
            encode_event(
                1,
                encode_simple_value("s", math.inf),
                nan,
                encode_tensor_value("c", 1j),
                encode_value("e", encode_message_field(5)),
            )
        ],
    )
    assert [line.split("  ")[-1] for line in get_output("a").splitlines()[4:]] == [
        "complex128[]",
        "empty",
        "nan values in [nan, nan]",
        "inf",
    ]
    values = [line["value"] for line in get_json_lines("a", "--head", 9)]
    assert values == ["Infinity", [["NaN"] * 3], "1j", []]


@pytest.mark.parametrize("dims", [[2**40, 0], [2_000_000], [1] * 65, [0, 2**62, 2**62]])
@pytest.mark.parametrize("name", ["text", None])
def test_head_replaces_oversized_array_with_shape(dims, name):
    write_records(
        "a",
        [
            encode_event(
                1,
                encode_tensor_value(
                    "t",
                    encode_varint_field(1, 7) + encode_message_field(2, encode_shape(dims)),
                    name,
                ),
            )
        ],
    )
    assert get_json_lines("a", "--head", 1)[0]["value"] == {"shape": dims}
    assert "string[" in get_output("a")


def test_logs_report_counts_tags_across_chunks_and_files():
    points = [
        encode_event(step, encode_simple_value("a", step), encode_simple_value("b", 1))
        for step in range(1000)
    ]
    write_records("tfevents.0", points * 30)
    write_records(
        "tfevents.1",
        [encode_event(7, encode_simple_value("a", 0.5), encode_tensor_value("a", "x", "text"))],
    )
    assert [line.split() for line in get_output(".").splitlines()[4:]] == [
        ["a", "scalar", "30,001", "7", "0.5"],
        ["a", "text", "1", "7", "'x'"],
        ["b", "scalar", "30,000", "999", "1"],
    ]


def test_truncated_log_succeeds_but_corrupt_log_fails():
    data = (LOGS / "v2" / "events.out.tfevents.0").read_bytes()
    Path("tfevents").write_bytes(data[:-1])
    assert "tfevents ends inside a record" in get_output(".", "--verify")
    flip_bit("tfevents", 150)
    assert get_error(".").startswith("tfevents: record 2: ")


def test_checkpoint_report_lists_tensors():
    save_checkpoint("job/m", {"kernel": np.zeros((30, 40), np.float16), "step": np.int64(7)})
    assert (
        get_output("job", "--verify")
        == """\
job/m: checkpoint, 2 tensors, 1,201 numbers, 2.41 kB

  dtype    shape       size  name
  float16  [30, 40]  2.4 kB  kernel
  int64    []           8 B  step

Verified 2 tensors: every checksum matches.
"""
    )
    assert get_error("job", "--head", 1) == "--head requires records or logs, but job has neither"


def test_checkpoint_data_is_read_only_with_verify():
    save_checkpoint("m", {"a": [1.0], "b": [2.0]})
    flip_bit("m.data-00000-of-00001", -1)
    assert "2 tensors" in get_output("m")
    assert "tensor 'b'" in get_error("m", "--verify")
    Path("m.data-00000-of-00001").unlink()
    assert "m.data-00000-of-00001" in get_error("m", "--verify")
    Path("m.index").write_bytes(Path("m.index").read_bytes()[:-1])
    assert "m.index" in get_error("m.index")
    assert "m.index" in get_error(".")


def test_corrupt_checkpoint_does_not_hide_sibling_logs():
    shutil.copytree(LOGS / "v2", "job")
    save_checkpoint("job/m", {"a": 1})
    flip_bit("job/m.index", 5)
    result = run_command("job")
    assert (result.status, result.stderr.count("\n")) == (1, 1)
    assert result.stdout.startswith("job: TensorBoard logs")


def test_model_report_lists_signatures():
    text = get_output(MODELS / "ranker")
    assert "SavedModel, from TensorFlow 2." in text
    assert "\nassets: vocabulary.txt\n" in text
    assert "\nsignature lookup\n  input   words  string[?]\n  output  ids    int64[?]\n" in text
    text = get_output(MODELS / "two_graphs")
    assert "tags ['cpu', 'serve']" in text
    assert "tags ['eval']" in text


def test_corrupt_saved_model_fails():
    shutil.copytree(MODELS / "ranker", "m")
    assert "every checksum matches" in get_output("m", "--verify")
    flip_bit("m/variables/variables.data-00000-of-00001", 0)
    assert "checksum" in get_error("m", "--verify")
    Path("m/saved_model.pb").write_bytes(Path("m/saved_model.pb").read_bytes()[:500])
    assert get_error("m").startswith("m/saved_model.pb")


def test_model_report_shows_missing_variables():
    shutil.copy(MODELS / "ranker" / "saved_model.pb", ".")
    assert "\nvariables: missing; " in get_output(".")
    assert "variables.index: the graph restores" in run_command(".", "--verify").stderr


@pytest.mark.parametrize("name", ["a.pb", "saved_model.pb", "a.index"])
def test_empty_file_is_classified_by_name(name):
    Path(name).touch()
    assert get_error(name).startswith(name)


def test_graph_report_lists_placeholders():
    assert "graph, 3 nodes\nplaceholders: x\n" in get_output(MODELS / "frozen.pb")
    assert "it has no checksums" in get_output(MODELS / "frozen.pb", "--verify")


def test_command_accepts_url():
    file_system, root = pytest.importorskip("fsspec").filesystem("memory"), f"/{uuid.uuid4()}"
    file_system.pipe(f"{root}/a", Path(write_records("a")).read_bytes())
    assert "3 records (Example)" in get_output(f"memory://{root}")
    file_system.rm(root, recursive=True)
    assert get_error("no-such-protocol://a") == "ValueError: Protocol not known: no-such-protocol"


def test_output_escapes_control_characters():
    hparams = encode_message_field(
        3,
        encode_message_field(
            1,
            encode_bytes_field(1, CONTROL_TEXT),
            encode_message_field(2, encode_bytes_field(3, CONTROL_TEXT)),
        ),
    )
    values = (
        encode_simple_value(CONTROL_TEXT, 1),
        encode_tensor_value("t", CONTROL_TEXT, "text"),
        encode_value("h", encode_plugin("hparams", hparams)),
    )
    write_records(f"logs/{CONTROL_TEXT}/tfevents", [encode_event(1, *values)])
    write_records(f"good{CONTROL_TEXT}\udcff", [{CONTROL_TEXT: CONTROL_TEXT}])
    flip_bit(write_records(f"bad{CONTROL_TEXT}"), -1)
    save_checkpoint("m", {CONTROL_TEXT: 1})
    commands = [[path, *options] for path in ("logs", "good*") for options in ([], ["--head", 9])]
    for arguments in *commands, ["m"], ["bad*"], [CONTROL_TEXT], ["m", f"-{CONTROL_TEXT}"]:
        result = run_command(*arguments)
        text = result.stdout + result.stderr
        assert "\\x1b" in text or "\\u001b" in text
        assert text.replace("\n", "").isprintable()
    assert get_json_lines("good*", "--head", 1) == [{CONTROL_TEXT: [CONTROL_TEXT]}]
    assert get_error("bad*")  # Asserts that the error is one line.


def test_version_and_usage_errors():
    assert get_output("--version") == f"tfcore {tfcore.__version__}\n"
    assert [run_command(*arguments).status for arguments in ([], ["a", "--head", "-1"])] == [2, 2]
    assert get_error("missing").endswith("missing: No such file or directory")


def test_reports_show_variables_by_name_and_path():
    (report,) = get_document(MODELS / "ranker")["artifacts"]
    tensors = [tensor for tensor in report["variables"]["tensors"] if tensor["name"]]
    assert tensors
    for path in MODELS / "ranker", MODELS / "ranker" / "variables":
        rows = [line.split() for line in get_output(path).splitlines()]
        assert ["dtype", "shape", "size", "name", "path"] in rows
        for tensor in tensors:
            assert [tensor["name"], tensor["path"]] in [row[-2:] for row in rows]
            assert tensor["key"] == f"{tensor['path']}/.ATTRIBUTES/VARIABLE_VALUE"


def test_checkpoint_report_falls_back_to_keys_without_data_file():
    shutil.copy(CHECKPOINTS / "objects" / "ckpt-1.index", ".")
    assert "layer/kernel/.ATTRIBUTES/VARIABLE_VALUE" in get_output("ckpt-1")


def test_tfds_report_covers_each_split():
    write_tfds_dataset("toy", {"train": [2, 3], "test": [1], "val": [4]})
    Path("toy/toy-val.tfrecord-00000-of-00001").unlink()
    text = get_output("toy")
    assert text.startswith("toy (split train): TFDS toy:1.0.0, TFRecord, uncompressed, 2 files")
    assert (
        "\n  toy (split test): TFDS toy:1.0.0, TFRecord, uncompressed, 1 file, 37 B, 1 record\n"
        in text
    )
    assert "\n  toy (split val)  no shard of this split exists\n" in text
    assert [line["split"] for line in get_json_lines("toy", "--head", 9)] == [["train"]] * 5 + [
        ["test"]
    ]


def test_json_report_of_records():
    assert get_document(write_records("a", [{"x": 1}, {"x": [2, 3], "y": "z"}])) == {
        "ok": True,
        "artifacts": [
            {
                "type": "records",
                "path": "a",
                "verified": False,
                "compressions": ["none"],
                "file_count": 1,
                "size_bytes": 73,
                "record_count": 2,
                "record_bytes": 41,
                "message": "Example",
                "features": {
                    "x": {
                        "dtypes": ["int64"],
                        "missing_count": 0,
                        "min_values": 1,
                        "max_values": 2,
                        "spec": 'VarLenFeature("int64")',
                    },
                    "y": {
                        "dtypes": ["string"],
                        "missing_count": 1,
                        "min_values": 1,
                        "max_values": 1,
                        "spec": 'OptionalFeature("string")',
                    },
                },
                "feature_lists": {},
            }
        ],
        "unchecked": [],
        "errors": [],
    }


def test_json_is_one_document_for_all_artifacts_and_errors():
    save_checkpoint("m", {"kernel": np.zeros((30, 40), np.float16)})
    write_records("tfevents", [encode_event(7, encode_simple_value("loss", math.nan))])
    document = get_document("m", "tfevents", MODELS / "ranker", MODELS / "frozen.pb", "missing")
    checkpoint, logs, model, graph = document["artifacts"]
    assert (checkpoint["element_count"], checkpoint["tensors"][0]["shape"]) == (1200, [30, 40])
    assert logs["runs"] == {
        ".": [{"tag": "loss", "kind": "scalar", "count": 1, "last_step": 7, "last_value": "NaN"}]
    }
    words = model["graphs"][0]["signatures"]["lookup"]["inputs"]["words"]
    assert (words["dtype"], words["shape"]) == ("string", [None])
    assert (graph["node_count"], graph["placeholders"]) == (3, ["x"])
    assert len(document["errors"]) == 1


def test_json_wraps_head_in_one_document():
    records = get_document(write_records("a"), "--head", 2)["records"]
    assert records == get_json_lines("a", "--head", 2)


def test_missing_checkpoint_prefix_suggests_nearest():
    save_checkpoint("bert/model.ckpt-3", {"a": 1})
    assert "did you mean 'model.ckpt-3'?" in get_error("bert/model.ckpt")
