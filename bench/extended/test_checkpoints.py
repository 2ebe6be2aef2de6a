"""Reading, writing and editing checkpoints and SavedModels."""

import shutil
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from bench.baselines import tf, wrap_tensorflow
from bench.extended.cases import Case, NewDirectory, make_table_test, make_writing_call
from bench.workloads import make_floats, make_object_array, make_random_strings
from tests.checkpoint.support import BundleBuilder, encode_bytes_field, encode_v1_file
from tfcore import DataType, make_tensor_proto, protos, saved_model
from tfcore.checkpoint import load_checkpoint, load_variable, rewrite_checkpoint, save_checkpoint

KEY_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"
OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
PREFIX = "variables/variables"


def make_layers(count, *shape):
    return {f"net/layer_{i}/kernel{KEY_SUFFIX}": make_floats(*shape) + i for i in range(count)}


def make_model(arrays):
    """Write a SavedModel that has `arrays` as its variables, and an empty graph."""
    directory = NewDirectory()
    save_checkpoint(directory / PREFIX, arrays, fsync=False)
    (directory.path / "saved_model.pbtxt").write_text("meta_graphs {}")
    return SimpleNamespace(directory=directory, prefix=directory / PREFIX, arrays=arrays)


def make_partitioned_checkpoint():
    directory, array = NewDirectory(), make_floats(2000, 1000)
    extents = [[(0, 2000), (start, 50)] for start in range(0, 1000, 50)]
    prefix = BundleBuilder().add_slices(b"table", array, extents).save(directory.path)
    return SimpleNamespace(directory=directory, prefix=prefix, arrays={"table": array})


def make_v1_checkpoint():
    directory, array = NewDirectory(), make_floats(1000, 1000)
    slices = [([None, None], encode_bytes_field(5, array.tobytes()))]
    data = encode_v1_file(b"kernel", DataType.FLOAT, array.shape, slices)
    (directory.path / "model").write_bytes(data)
    return SimpleNamespace(
        directory=directory, prefix=directory / "model", arrays={"kernel": array}
    )


def restore_tensors(workload):
    keys, dtypes = list(workload.arrays), [array.dtype for array in workload.arrays.values()]
    tensors = tf.raw_ops.RestoreV2(
        prefix=workload.prefix, tensor_names=keys, shape_and_slices=[""] * len(keys), dtypes=dtypes
    )
    return dict(zip(keys, tensors, strict=True))


def save_tensors(directory, tensors):
    tf.raw_ops.SaveV2(
        prefix=directory / PREFIX,
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=list(map(tf.convert_to_tensor, tensors.values())),
    )


def to_arrays(tensors):
    return {key: np.asarray(tensor) for key, tensor in tensors.items()}


def read_arrays(directory):
    arrays = load_checkpoint(directory / PREFIX).to_numpy()
    return {key: array for key, array in arrays.items() if key != OBJECT_GRAPH_KEY}


def make_read_case(read, workload):
    """`read(checkpoint)` returns arrays by key or by path."""

    def get_tensors():
        reader = tf.train.load_checkpoint(workload.prefix)
        return {key: reader.get_tensor(key) for key in workload.arrays}

    def normalize_keys(arrays):
        return {
            key.removesuffix(KEY_SUFFIX): arrays[key] for key in arrays if key != OBJECT_GRAPH_KEY
        }

    return Case(
        lambda: read(load_checkpoint(workload.prefix)),
        normalize_keys(workload.arrays),
        wrap_tensorflow("RestoreV2", lambda: to_arrays(restore_tensors(workload)))
        + wrap_tensorflow("get_tensor", get_tensors),
        normalize_keys,
    )


def make_load_variable_case(workload):
    prefix, key = workload.prefix, max(workload.arrays)
    baseline = wrap_tensorflow("load_variable", lambda: tf.train.load_variable(prefix, key))
    return Case(partial(load_variable, prefix, key), workload.arrays[key], baseline)


def make_save_case(workload, convert=np.asarray):
    """Unlike the baseline, tfcore derives and writes an object graph."""
    tensors = {key: convert(array) for key, array in workload.arrays.items()}
    return Case(
        make_writing_call(
            lambda directory: save_checkpoint(directory / PREFIX, tensors, fsync=False)
        ),
        workload.arrays,
        wrap_tensorflow(
            "SaveV2",
            make_writing_call(lambda directory: save_tensors(directory, to_arrays(tensors))),
        ),
        read_arrays,
    )


def make_rewrite_case(workload, **options):
    """The baseline restores all tensors and saves them under the new keys, with no object graph."""

    def rename_keys(tensors):
        new_name = options.get("rename", {}).get("net", "net")
        return {key.replace("net", new_name, 1): tensor for key, tensor in tensors.items()}

    def rewrite(directory):
        rewrite_checkpoint(workload.prefix, directory / PREFIX, fsync=False, **options)

    def restore_and_save(directory):
        save_tensors(directory, rename_keys(restore_tensors(workload)))

    baseline = wrap_tensorflow("RestoreV2, SaveV2", make_writing_call(restore_and_save))
    return Case(make_writing_call(rewrite), rename_keys(workload.arrays), baseline, read_arrays)


def make_replace_case(workload):
    key, array = next(iter(workload.arrays.items()))
    new_values = {key: array[::-1].copy()}

    def replace(directory):
        saved_model.replace_variables(workload.directory, directory, new_values, fsync=False)

    def restore_and_save(directory):
        shutil.copy(workload.directory / "saved_model.pbtxt", directory)
        save_tensors(directory, restore_tensors(workload) | new_values)

    baseline = wrap_tensorflow("RestoreV2, SaveV2", make_writing_call(restore_and_save))
    return Case(make_writing_call(replace), workload.arrays | new_values, baseline, read_arrays)


READ_OPERATIONS = {
    "Checkpoint.to_numpy": partial(make_read_case, lambda checkpoint: checkpoint.to_numpy()),
    "load_variable": make_load_variable_case,
}
NUMERIC_MODELS = {
    "4 small tensors": lambda: make_model(make_layers(4, 8, 8)),
    "1,000 small tensors": lambda: make_model(make_layers(1000, 16)),
    "40 tensors of 400 kB": lambda: make_model(make_layers(40, 100, 1000)),
}

test_model = make_table_test(
    READ_OPERATIONS
    | {
        "Checkpoint.get_weights": partial(
            make_read_case, lambda checkpoint: checkpoint.get_weights(by="path")
        ),
        "save_checkpoint": make_save_case,
        "rewrite_checkpoint(rename)": partial(make_rewrite_case, rename={"net": "model"}),
        "rewrite_checkpoint(transform)": partial(make_rewrite_case, transform=lambda _, x: x),
        "replace_variables": make_replace_case,
    },
    NUMERIC_MODELS
    | {
        "100k tokens": lambda: make_model(
            {f"net/words{KEY_SUFFIX}": make_object_array(make_random_strings(100_000, 1, 12))}
        )
    },
)
test_legacy_formats = make_table_test(
    READ_OPERATIONS,
    {"8 MB in 20 column slices": make_partitioned_checkpoint, "4 MB in V1": make_v1_checkpoint},
)


def make_torch_save_case(workload):
    return make_save_case(workload, pytest.importorskip("torch").from_numpy)


test_torch = make_table_test({"save_checkpoint(PyTorch)": make_torch_save_case}, NUMERIC_MODELS)


def make_constants_case(arrays):
    """The baseline only parses the file; it imports no graph."""
    graph, directory = protos.GraphDef(), NewDirectory()
    for name, array in arrays.items():
        graph.node.add(name=name, op="Const").attr["value"].tensor.CopyFrom(
            make_tensor_proto(array)
        )
        graph.node.add(name=f"{name}/read", op="Identity", input=[name])
    (directory.path / "frozen.pb").write_bytes(graph.SerializeToString())

    def read_constants():
        constants = saved_model.read_graph(directory / "frozen.pb").constants()
        return {name: tensor.numpy() for _, name, tensor in constants}

    def parse_graph_def():
        nodes = tf.compat.v1.GraphDef.FromString((directory.path / "frozen.pb").read_bytes()).node
        return {n.name: tf.make_ndarray(n.attr["value"].tensor) for n in nodes if n.op == "Const"}

    return Case(read_constants, arrays, wrap_tensorflow("GraphDef", parse_graph_def))


test_graph = make_table_test(
    {"read_graph, constants": make_constants_case},
    {"3 constants": partial(make_layers, 3, 7), "2,000 constants": partial(make_layers, 2000, 7)},
)
