"""Device names, kernel lookup and resource lookup. Times are per operation."""

import collections
import itertools
import time

import pytest

from bench import baselines, targets
from bench.baselines import tf
from tests import shim
from tfcore import DataType, DeviceName, KernelDefBuilder, KernelRegistry, ResourceMgr

BATCH_SIZE = 200
DTYPES = [DataType(number) for number in range(1, 12)]


class UniqueNameParser:
    """Parses unique names, so that no cache hits. Generating the names is not timed."""

    def __init__(self, parse, template):
        self._parse, self._template, self._tasks = parse, template, itertools.count()

    def _generate_names(self, count):
        return [self._template % task for task in itertools.islice(self._tasks, count)]

    def __call__(self):
        return list(map(self._parse, self._generate_names(BATCH_SIZE)))

    def time(self, loop_count):
        names = self._generate_names(BATCH_SIZE * loop_count)
        start = time.perf_counter()
        collections.deque(map(self._parse, names), maxlen=0)
        return time.perf_counter() - start


@pytest.mark.parametrize(
    "template",
    ["/job:worker/replica:0/task:%d/device:GPU:1", "/job:ps/task:%d/cpu:0"],
    ids=["unique full names", "unique legacy names"],
)
def test_parse_device_name(bench, template):
    bench(
        "DeviceName.parse",
        UniqueNameParser(DeviceName.parse, template),
        [(template % task).replace("/cpu:", "/device:CPU:") for task in range(BATCH_SIZE)],
        view=lambda names: list(map(str, names)),
        baselines=baselines.wrap_tensorflow(
            "DeviceSpec",
            tf and UniqueNameParser(tf.DeviceSpec.from_string, template),
            lambda specs: [spec.to_string() for spec in specs],
        ),
        per=BATCH_SIZE,
        targets=[targets.DEVICE_NAME],
    )


def make_kernel_def(op, device_type, dtype):
    return KernelDefBuilder(op).device(device_type).type_constraint("T", dtype).build()


def make_synthetic_registry(op_count):
    """Return a registry with 22 kernels for each op."""
    registry = KernelRegistry()
    for op, device_type, dtype in itertools.product(range(op_count), ("CPU", "GPU"), DTYPES):
        registry.register(make_kernel_def(f"Op{op}", device_type, dtype))
    return registry


def make_finder(registry, queries):
    find = registry.find
    return lambda: [find(op, device_type, attrs) for op, device_type, attrs in queries]


class UncachedFinder:
    """Finds kernels with a cold cache. An untimed registration invalidates the cache."""

    def __init__(self, registry, queries):
        self._registry, self._find = registry, make_finder(registry, queries)
        self._unrelated = make_kernel_def("Unrelated", "CPU", DataType.FLOAT)

    def __call__(self):
        return self._find()

    def time(self, loop_count):
        seconds = 0
        for _ in range(loop_count):
            self._registry.register(self._unrelated)
            start = time.perf_counter()
            self._find()
            seconds += time.perf_counter() - start
        return seconds


def get_definitions(kernels):
    return [kernel.definition for kernel in kernels]


@pytest.mark.parametrize("op_count", [5, 500], ids=["110 kernels", "11k kernels"])
def test_find_kernel(bench, op_count):
    queries = [(f"Op{op}", "GPU", {"T": dtype}) for op in range(5) for dtype in DTYPES]
    is_large = op_count > 5
    bench(
        "KernelRegistry.find, cached",
        make_finder(make_synthetic_registry(op_count), queries),
        [make_kernel_def(op, device_type, attrs["T"]) for op, device_type, attrs in queries],
        view=get_definitions,
        baselines=baselines.wrap_other(
            "110 kernels", make_finder(make_synthetic_registry(5), queries)
        )
        * is_large,
        per=len(queries),
        targets=[targets.FIND_GROWTH] * is_large,
    )


@pytest.mark.skipif(not tf, reason="needs TensorFlow's kernels")
@pytest.mark.parametrize("attr_format", ["dtypes", "AttrValues"])
@pytest.mark.parametrize("cached", [False, True], ids=["uncached", "cached"])
def test_find_tensorflow_kernel(bench, attr_format, cached):
    """The C++ baseline has no cache, so it does the same work in both variants."""
    from tensorflow.python.framework.kernels import get_all_registered_kernels

    registry = KernelRegistry.from_kernel_list(get_all_registered_kernels())
    nodes = [
        tf.compat.v1.NodeDef(op=op, attr={name: {"type": dtype} for name, dtype in attrs.items()})
        for dtype in (DataType.FLOAT, DataType.DOUBLE, DataType.INT32)
        for op, attrs in {
            "AddV2": {"T": dtype},
            "MatMul": {"T": dtype},
            "Relu": {"T": dtype},
            "Identity": {"T": dtype},
            "Const": {"dtype": dtype},
            "Sum": {"T": dtype, "Tidx": DataType.INT32},
            "GatherV2": {"Tparams": dtype, "Tindices": DataType.INT64},
        }.items()
    ]
    convert = {"dtypes": lambda value: DataType(value.type), "AttrValues": lambda value: value}[
        attr_format
    ]
    queries = [
        (node.op, "CPU", {name: convert(value) for name, value in node.attr.items()})
        for node in nodes
    ]
    serialized = [("CPU", node.SerializeToString()) for node in nodes]
    bench(
        f"KernelRegistry.find, {'cached' if cached else 'uncached'}",
        (make_finder if cached else UncachedFinder)(registry, queries),
        shim.find_kernels(serialized),
        view=get_definitions,
        baselines=baselines.wrap_cpp(shim.find_kernels, serialized, view=list),
        workload=f"TF's {len(registry):,}, {attr_format}",
        per=len(queries),
        targets=[targets.FIND_CACHED] if cached else [targets.FIND_NEW, targets.FIND_NEW_TIME],
    )


@pytest.mark.parametrize("count", [100, 100_000], ids=["100 resources", "100k resources"])
def test_look_up_resource(bench, count):
    names = [f"model/layer_{index}/kernel" for index in range(count)]
    manager = ResourceMgr()
    for name in names:
        manager.create("localhost", name, name)
    lookup = manager.lookup
    bench(
        "ResourceMgr.lookup",
        lambda: [lookup("localhost", name, str) for name in names],
        names,
        baselines=baselines.wrap_cpp(shim.look_up_resources, "localhost", names),
        per=count,
    )
