"""The selection rules of `KernelRegistry.find`."""

import itertools
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

from tests.runtime.support import DATA_DIRECTORY, load_vectors
from tfcore import protos
from tfcore.dtypes import DataType
from tfcore.errors import InvalidArgumentError, NotFoundError
from tfcore.runtime import Kernel, KernelDefBuilder, KernelRegistry

EXPECTED_ERRORS = {
    "no_kernel": (NotFoundError, "^no kernel for (?!(?s:.*) violates )"),
    "attr_mismatch": (NotFoundError, " violates "),
    "tie": (InvalidArgumentError, "the same priority"),
    "default_tie": (InvalidArgumentError, "under DEFAULT"),
    "missing_attr": (InvalidArgumentError, "is missing"),
    "wrong_attr_kind": (InvalidArgumentError, "must be an? "),
    "empty_constraint": (InvalidArgumentError, "got 0 kinds"),
    "mixed_constraint": (InvalidArgumentError, "got [2-4] kinds"),
}


def make_registry(*builders):
    return KernelRegistry(Kernel(builder.build()) for builder in builders)


def make_builder(device_type):
    return KernelDefBuilder("Op").device(device_type)


def make_attr_value(fields):
    if "s" in fields:
        return protos.AttrValue(s=fields["s"].encode())
    if "s" in fields.get("list", ()):
        return protos.AttrValue(list={"s": [text.encode() for text in fields["list"]["s"]]})
    return protos.AttrValue(**fields)


def has_lower_priority_tie(registry, row, attrs):
    """Detect a tie below the highest priority, which TensorFlow rejects in some orders only."""
    key = row["device_type"], row["label"] or ""
    kernels = [
        kernel
        for kernel in registry.kernels(row["op"])
        if (kernel.device_type, kernel.label) == key
    ]
    *lower_priorities, max_priority = sorted(
        kernel.priority for kernel in kernels if kernel.matches(attrs)
    )
    return max_priority not in lower_priorities and len(set(lower_priorities)) < len(
        lower_priorities
    )


@pytest.fixture(scope="module")
def recorded_kernels():
    registry = KernelRegistry.from_kernel_list((DATA_DIRECTORY / "kernel_list.pb").read_bytes())
    return registry, list(registry)


@pytest.mark.parametrize("row", load_vectors("kernel_lookups"))
def test_find_matches_tensorflow(recorded_kernels, row):
    registry, kernels = recorded_kernels
    attrs = {name: make_attr_value(fields) for name, fields in row["attrs"].items()}

    def find_kernel():
        return registry.find(row["op"], row["device_type"], attrs, label=row["label"] or "")

    if "index" in row:
        assert find_kernel() is find_kernel() is kernels[row["index"]]
    elif row["reason"] == "tie" and has_lower_priority_tie(registry, row, attrs):
        assert find_kernel().matches(attrs)
    else:
        error, message = EXPECTED_ERRORS[row["reason"]]
        with pytest.raises(error, match=message):
            find_kernel()


@pytest.mark.parametrize("priorities", sorted(set(itertools.permutations([1, 1, 7]))))
def test_find_rejects_tie_only_at_highest_priority(priorities):
    registry = make_registry(*(make_builder("CPU").priority(priority) for priority in priorities))
    assert registry.find("Op", "CPU").priority == 7
    registry.register(make_builder("CPU").priority(7).build())
    with pytest.raises(InvalidArgumentError, match=r"2 kernels .* the same priority, 7"):
        registry.find("Op", "CPU")


def test_find_falls_back_to_default_device_type():
    registry = make_registry(
        make_builder("DEFAULT").priority(9), make_builder("CPU").attr_constraint("n", 1)
    )
    assert registry.find("Op", "CPU", {"n": 1}).device_type == "CPU"
    assert registry.find("Op", "CPU", {"n": 2}).device_type == "DEFAULT"
    with pytest.raises(NotFoundError):
        registry.find("Op", "XLA_CPU_JIT")
    registry.register(make_builder("DEFAULT").build())
    with pytest.raises(InvalidArgumentError, match="under DEFAULT"):
        registry.find("Op", "GPU")


@pytest.mark.parametrize("value", ["fast", b"fast", protos.AttrValue(s=b"fast")])
def test_find_uses_kernel_attr_if_label_is_empty(value):
    registry = make_registry(
        make_builder("CPU"), make_builder("CPU").label("fast"), make_builder("CPU").label("slow")
    )
    assert registry.find("Op", "CPU", {}).label == ""
    assert registry.find("Op", "CPU", {"_kernel": value}).label == "fast"
    assert registry.find("Op", "CPU", {"_kernel": value}, label="slow").label == "slow"


def classify_lookup(registry, value):
    try:
        registry.find("Op", "CPU", {"a": value})
    except NotFoundError:
        return "miss"
    except InvalidArgumentError:
        return "error"
    return "match"


def make_tf_dtype(enum_value):
    return SimpleNamespace(as_datatype_enum=enum_value)


ATTR_CASES = {
    "type": (
        lambda builder: builder.type_constraint("a", ["float32", "bfloat16"]),
        {
            "match": [
                *("float32", "DT_FLOAT", 1, DataType.FLOAT, np.float32, np.dtype(">f4")),
                *(ml_dtypes.bfloat16, np.dtype(ml_dtypes.bfloat16), make_tf_dtype(1), np.int8(1)),
                *([], [1], ("float32", np.float32), [make_tf_dtype(14)]),
                protos.AttrValue(list={"type": [1]}).list.type,
            ],
            "miss": ["int32", "float32_ref", [1, 2], make_tf_dtype(2), np.float64, np.dtype("f8")],
            "error": [
                *(True, 1.0, None, "flaot", b"\x01", 0, 99, object(), {1}, {}),
                *([True], [1.0], [[1]], ["float32_ref"], np.float32(1)),
            ],
        },
    ),
    "int": (
        lambda builder: builder.attr_constraint("a", 1),
        {
            "match": [1, np.uint8(1)],
            "miss": [2, 2**80, np.uint8(2)],
            "error": [True, np.True_, 1.0, DataType.FLOAT, "1", [1], None],
        },
    ),
    "bool": (
        lambda builder: builder.attr_constraint("a", True),
        {"match": [True, np.True_], "miss": [False, np.False_], "error": [1, 1.0, "True", [True]]},
    ),
    "string": (
        lambda builder: builder.attr_constraint("a", ["float32", "é"]),
        {
            "match": ["float32", b"float32", "é", b"\xc3\xa9", np.str_("é")],
            "miss": ["DT_FLOAT", b"\xe9", "\ud800", np.str_("e"), ""],
            "error": [np.dtype("float32"), np.float32, ["float32"], 1],
        },
    ),
}


@pytest.mark.parametrize("kind", ATTR_CASES)
def test_find_interprets_python_values_by_constraint_kind(kind):
    add_constraint, cases = ATTR_CASES[kind]
    registry = make_registry(add_constraint(make_builder("CPU")))
    # Matching values come first, so a false cache hit for an equal value fails the test.
    for expected, values in [*cases.items()] * 2:
        assert [classify_lookup(registry, value) for value in values] == [expected] * len(values)


def test_find_rereads_mutated_attrs():
    registry = make_registry(make_builder("CPU").type_constraint("a", "float32"))
    types, message = ["float32"], protos.AttrValue(type=1)
    assert classify_lookup(registry, types) == classify_lookup(registry, message) == "match"
    types.append("int32")
    message.type = 3
    assert classify_lookup(registry, types) == classify_lookup(registry, message) == "miss"


def test_find_does_not_mutate_protobuf_map():
    registry = make_registry(make_builder("CPU").type_constraint("T", "float32"))
    attrs = protos.NameAttrList().attr
    with pytest.raises(InvalidArgumentError, match="attr 'T' is missing"):
        registry.find("Op", "CPU", attrs)
    assert len(attrs) == 0
    attrs["T"].type = 1
    assert registry.find("Op", "CPU", attrs).op == "Op"


def test_not_found_error_lists_mismatch_reasons():
    registry = make_registry(
        make_builder("GPU").type_constraint("T", "int32"),
        make_builder("CPU").type_constraint("T", ["float32", "float64"]).priority(2),
        make_builder("CPU").label("fast"),
        make_builder("DEFAULT").type_constraint("T", "int32").attr_constraint("format", "NHWC"),
    )
    with pytest.raises(NotFoundError) as exc_info:
        registry.find("Op", "CPU", {"T": "int32", "format": "NCHW"})
    assert str(exc_info.value).splitlines() == [
        "no kernel for op 'Op' on device type 'CPU'. "
        "Registered kernels, and why each does not match:",
        "  Op on CPU, T in [DT_FLOAT, DT_DOUBLE], priority 2: "
        "T=DT_INT32 violates T in [DT_FLOAT, DT_DOUBLE]",
        "  Op on DEFAULT, T in [DT_INT32], format in ['NHWC']: "
        "format='NCHW' violates format in ['NHWC']",
        "  Op on GPU, T in [DT_INT32]: different device type",
        "  Op on CPU, label 'fast': different label",
    ]
    with pytest.raises(NotFoundError, match=r"'Other' .* the op has no kernels"):
        registry.find("Other", "CPU")


@pytest.mark.parametrize(
    ("arguments", "label"),
    [
        ((b"Op", "CPU", {}), ""),
        (("Op", ["CPU"], {}), ""),
        (("Op", "CPU", [("T", 1)]), ""),
        (("Op", "CPU", {"T": protos.KernelDef()}), ""),
        (("Op", "CPU", {}), None),
    ],
)
def test_find_rejects_wrong_argument_types(arguments, label):
    with pytest.raises(TypeError, match="got"):
        make_registry(make_builder("CPU").type_constraint("T", 1)).find(*arguments, label=label)
