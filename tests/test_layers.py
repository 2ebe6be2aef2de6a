"""Imports point down the layers, and large libraries are imported lazily."""

import graphlib
import pickle
import re
import subprocess
import sys

import pytest

import tfcore
from tests.module_sources import MODULE_SOURCES

LAYERS = [  # from the bottom up; modules in one row may import each other
    [
        "errors",
        "dtypes",
        "shape",
        "protos",
        "_limits",
        "_public",
        "pickling",
        "_io",
        "_parallel",
        "_progress",
        "_suggestions",
    ],
    ["_codec.wire"],
    ["_codec.string_views"],
    ["_codec.arrow"],
    ["_codec.string_list"],
    ["_codec.handle"],
    ["_codec.tensor"],
    ["_codec"],  # the other formats
    ["ragged", "_arrow_export"],
    ["_convert"],
    ["tensor", "serialization", "_parse_tensor"],
    ["runtime"],
    ["records"],
    ["checkpoint", "events", "tfds"],
    ["saved_model"],
    ["serving"],
    ["__init__", "_cli", "__main__"],
]
LAYER_INDEX = {f"tfcore.{name}": index for index, names in enumerate(LAYERS) for name in names}
LARGE_LIBRARIES = {"google", "grpc", "jax", "ml_dtypes", "pandas", "pyarrow", "tensorflow", "torch"}


SOURCES = {module: text for module, text in MODULE_SOURCES.items() if module != "tfcore"}
MODULES = set(SOURCES)


def iter_imports(module):
    """Yield each module that `module` imports or cimports, at any depth of indentation."""
    text = SOURCES[module]
    yield from re.findall(r"^ *c?import ([\w.]+)", text, re.MULTILINE)
    pattern = r"^ *from ([\w.]+) c?import (\([^)]*\)|.*)"
    for parent, names in re.findall(pattern, text, re.MULTILINE):
        for name in re.findall(r"\w+", names):
            yield f"{parent}.{name}" if f"{parent}.{name}" in MODULES else parent


def build_import_graph():
    return {
        module: {name for name in iter_imports(module) if re.match(r"tfcore\b", name)}
        for module in MODULES
    }


def get_layer_index(module):
    module = "tfcore.__init__" if module == "tfcore" else module
    return (
        LAYER_INDEX[module]
        if module in LAYER_INDEX
        else get_layer_index(module[: module.rindex(".")])
    )


def test_imports_point_down_the_layers():
    graph = build_import_graph()
    assert "tfcore._codec.wire" in graph["tfcore._codec.handle"]
    for module, imported in graph.items():
        for dependency in imported:
            assert get_layer_index(dependency) <= get_layer_index(module), (module, dependency)


def test_imports_are_acyclic():
    assert (
        set(graphlib.TopologicalSorter(build_import_graph()).static_order()) - {"tfcore"} == MODULES
    )


def test_imports_exclude_optional_libraries():
    for module in MODULES:
        large_libraries = {
            name.partition(".")[0] for name in iter_imports(module)
        } & LARGE_LIBRARIES
        large_libraries -= {"torch"} if module == "tfcore.records._torch" else set()
        assert large_libraries <= (set() if "_codec" in module else {"google"}), module


@pytest.mark.parametrize(
    "program",
    [
        "tfcore.parse_tensor(tfcore.serialize_tensor([[1.5]])).numpy()",
        "tfcore.ResourceHandle.parse(tfcore.ResourceHandle(name='v').serialize())",
        "tfcore.serving.encode_predict_request('m', {'x': ['a']})",
        "tfcore.records.parse_example(tfcore.records.serialize_example({'x': 1}))",
        "tfcore.DeviceName.parse('/cpu:0')",
    ],
)
def test_codec_call_loads_no_optional_library(program):
    script = f"import sys; old = set(sys.modules); import tfcore; {program}; "
    script += "print(*set(sys.modules) - old)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "numpy" in loaded
    assert not {name.partition(".")[0] for name in loaded} & LARGE_LIBRARIES


def test_all_exports_exist():
    assert [name for name in tfcore.__all__ if not hasattr(tfcore, name)] == []
    assert set(tfcore.runtime.__all__) <= set(tfcore.__all__) <= set(dir(tfcore))


def run_in_subprocess(program, given=None):
    """Run `program` with `given` unpickled in a new process, and return its output words."""
    script = f"import pickle, sys; given = pickle.load(sys.stdin.buffer); {program}"
    output = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(given))
    return output.decode().split()


def test_dir_lists_lazy_modules():
    names = run_in_subprocess("import tfcore; print(*dir(tfcore), *sys.modules)")
    assert {"records", "runtime", "serving"} <= set(names)
    assert not {"tfcore.records", "tfcore.runtime", "tfcore.serving"} & set(names)


def test_unpickled_parse_tensor_returns_public_classes():
    data = tfcore.serialize_tensor(tfcore.Variant("List", b"", [1]))
    program = "t = given[0](given[1]); v = t.numpy().item(); "
    program += "print(*[type(each).__name__ for each in (t, v, *v.tensors)])"
    assert run_in_subprocess(program, (tfcore.parse_tensor, data)) == [
        "Tensor",
        "Variant",
        "Tensor",
    ]
