import copy
import gc
import warnings

import numpy as np
import pytest

from tests.runtime.support import load_vectors
from tfcore.dtypes import DataType
from tfcore.errors import InvalidArgumentError
from tfcore.runtime import KernelDefBuilder

METHODS = {
    "Device": KernelDefBuilder.device,
    "TypeConstraint": KernelDefBuilder.type_constraint,
    "AttrConstraint": lambda builder, name, _, allowed: builder.attr_constraint(name, allowed),
    "HostMemory": KernelDefBuilder.host_memory,
    "Label": KernelDefBuilder.label,
    "Priority": KernelDefBuilder.priority,
}


def apply_calls(builder, calls):
    for method, *arguments in calls:
        assert METHODS[method](builder, *arguments) is builder


@pytest.mark.parametrize("row", load_vectors("kernel_builder"))
def test_build_matches_tensorflow_bytes(row):
    builder = KernelDefBuilder(row["op"])
    if "error" in row:
        with pytest.raises(InvalidArgumentError, match="already has label"):
            apply_calls(builder, row["calls"])
        assert builder.build().label == next(call[1] for call in row["calls"] if call[0] == "Label")
    else:
        apply_calls(builder, row["calls"])
        assert builder.build().SerializeToString().hex() == row["hex"]


def build_allowed_values(method, allowed):
    return method(KernelDefBuilder("Op"), "a", allowed).build().constraint[0].allowed_values.list


@pytest.mark.parametrize(
    ("allowed", "enum_values"),
    [
        (np.float64, [2]),
        (np.dtype("int32"), [3]),
        (DataType.BOOL, [10]),
        ((np.float32, "int64", 7), [1, 9, 7]),
        (iter(["half"]), [19]),
        ({"int32", "float32", "bool"}, [10, 1, 3]),
    ],
)
def test_type_constraint_accepts_dtype_like_values(allowed, enum_values):
    assert build_allowed_values(KernelDefBuilder.type_constraint, allowed).type == enum_values


@pytest.mark.parametrize(
    ("allowed", "field", "values"),
    [
        (np.arange(2), "i", [0, 1]),
        (np.int8(3), "i", [3]),
        (np.True_, "b", [True]),
        ([True, False], "b", [True, False]),
        (b"\xff", "s", [b"\xff"]),
        (["é", b"a"], "s", [b"\xc3\xa9", b"a"]),
    ],
)
def test_attr_constraint_accepts_python_and_numpy_values(allowed, field, values):
    assert getattr(build_allowed_values(KernelDefBuilder.attr_constraint, allowed), field) == values


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (("Device", None), TypeError, "None"),
        (("TypeConstraint", "T", ["float32", "flaot"]), InvalidArgumentError, "flaot"),
        (("TypeConstraint", 3, "float32"), TypeError, "3"),
        (("AttrConstraint", "n", "", [1, "a"]), InvalidArgumentError, "one kind"),
        (("AttrConstraint", "n", "", [1, True]), InvalidArgumentError, "one kind"),
        (("AttrConstraint", "n", "", [1, 2**63]), InvalidArgumentError, str(2**63)),
        (("AttrConstraint", "n", "", 1.5), TypeError, "1.5"),
        (("AttrConstraint", "n", "", DataType.FLOAT), TypeError, "type_constraint"),
        (("HostMemory", b"x"), TypeError, "b'x'"),
        (("Label", "\ud800"), InvalidArgumentError, "ud800"),
        (("Priority", 2**31), InvalidArgumentError, str(2**31)),
        (("Priority", 1.0), TypeError, "1.0"),
    ],
)
def test_failed_call_leaves_builder_unchanged(call, error, message):
    builder = KernelDefBuilder("Op")
    with pytest.raises(error, match=message):
        apply_calls(builder, [call])
    assert builder.build().SerializeToString() == b"\n\x02Op"


def test_builder_rejects_calls_after_build():
    builder = KernelDefBuilder("Op")
    definition = builder.build()
    for operation in builder.build, lambda: builder.device("CPU"):
        with pytest.raises(InvalidArgumentError, match=r"already called .* 'Op'"):
            operation()
    assert definition.device_type == ""


def test_finalizer_warns_if_build_was_not_called():
    with pytest.warns(ResourceWarning, match="'Forgotten' was destroyed before build"):
        KernelDefBuilder("Forgotten").device("CPU")


def test_finalizer_is_silent_after_build_or_failed_init():
    gc.collect()
    with warnings.catch_warnings(record=True) as recorded_warnings:
        warnings.simplefilter("always")
        KernelDefBuilder("Op").build()
        with pytest.raises(TypeError):
            KernelDefBuilder(None)
        gc.collect()
    assert recorded_warnings == []


def test_builder_rejects_copy():
    builder = KernelDefBuilder("Op")
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(builder)
    builder.build()


@pytest.mark.parametrize("buffer", [bytearray, memoryview])
def test_constraints_treat_buffer_as_single_string(buffer):
    allowed = build_allowed_values(KernelDefBuilder.attr_constraint, buffer(b"\x01\x02"))
    assert (list(allowed.s), list(allowed.i)) == ([b"\x01\x02"], [])
    builder = KernelDefBuilder("Op")
    with pytest.raises(TypeError, match="expected a dtype"):
        builder.type_constraint("T", buffer(b"\x01\x02"))
    assert not builder.build().constraint
