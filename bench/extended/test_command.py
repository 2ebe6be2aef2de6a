"""The command, excluding Python's startup. A baseline only counts or converts, with no report."""

import contextlib
import io
import json
from functools import partial
from operator import itemgetter

import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy

from bench.baselines import tf, wrap_tensorflow
from bench.extended import test_checkpoints, test_datasets, test_events
from bench.extended.cases import Case, make_table_test, make_writing_call
from tfcore._cli import main


def run_command(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main(list(map(str, arguments))) == 0
    return output.getvalue()


def make_verify_case(path, get_count, expected_count, count_with_tensorflow):
    return Case(
        partial(run_command, path, "--verify", "--json"),
        expected_count,
        wrap_tensorflow("count", count_with_tensorflow, int),
        lambda output: sum(map(get_count, json.loads(output)["artifacts"])),
    )


def make_convert_case(path, filename, read, expected, convert_with_tensorflow, *options):
    """`convert_with_tensorflow(destination)` writes a file that `read` also accepts."""
    return Case(
        make_writing_call(
            lambda directory: run_command(path, "--convert", directory / filename, *options)
        ),
        expected,
        wrap_tensorflow(
            "convert",
            make_writing_call(lambda directory: convert_with_tensorflow(directory / filename)),
        ),
        lambda directory: read(directory / filename),
    )


def make_verify_records_case(workload):
    count_records = tf and test_datasets.make_count_case(workload).baselines[0].call
    return make_verify_case(
        workload.directory.path, itemgetter("record_count"), len(workload.records), count_records
    )


def make_convert_records_case(workload):
    pipelines = test_datasets.make_pipelines(workload, batch_size=8192)

    def convert(destination):
        ids, x = test_datasets.sort_rows(pipelines[0].call()).values()
        lists = pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1])
        pq.write_table(pa.table({"id": ids, "x": lists}), destination)

    expected = {name: column.tolist() for name, column in workload.columns.items()}
    return make_convert_case(
        workload.directory.path,
        "records.parquet",
        lambda path: pq.read_table(path).to_pydict(),
        expected,
        convert,
    )


test_records = make_table_test(
    {
        "tfcore --verify": make_verify_records_case,
        "tfcore --convert .parquet": make_convert_records_case,
    },
    dict(list(test_datasets.WORKLOADS.items())[:3]),
)


def make_verify_checkpoint_case(model):
    def count_tensors():
        return len(test_checkpoints.restore_tensors(model))

    def count_variables(report):
        return sum(tensor["key"] in model.arrays for tensor in report["tensors"])

    return make_verify_case(model.prefix, count_variables, len(model.arrays), count_tensors)


def make_convert_checkpoint_case(model):
    def remove_suffixes(arrays):
        return {key.removesuffix(test_checkpoints.KEY_SUFFIX): arrays[key] for key in arrays}

    def convert(destination):
        arrays = test_checkpoints.to_arrays(test_checkpoints.restore_tensors(model))
        safetensors.numpy.save_file(remove_suffixes(arrays), destination)

    read, expected = safetensors.numpy.load_file, remove_suffixes(model.arrays)
    return make_convert_case(model.prefix, "x.safetensors", read, expected, convert, "--by", "path")


test_checkpoint = make_table_test(
    {
        "tfcore --verify": make_verify_checkpoint_case,
        "tfcore --convert .safetensors": make_convert_checkpoint_case,
    },
    test_checkpoints.NUMERIC_MODELS,
)


def make_verify_logs_case(sweep):
    def count_scalars():
        return sum(1 for _ in test_events.iter_sweep_values(sweep, "loss"))

    def sum_loss_counts(report):
        tags = (tag for run_tags in report["runs"].values() for tag in run_tags)
        return sum(tag["count"] for tag in tags if tag["tag"] == "loss")

    expected_count = sweep.run_count * sweep.step_count
    return make_verify_case(sweep.directory.path, sum_loss_counts, expected_count, count_scalars)


test_logs = make_table_test({"tfcore --verify": make_verify_logs_case}, test_events.SWEEPS)
