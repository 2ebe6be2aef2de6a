"""Registering, listing and loading kernels, and the registry's caches."""

import contextlib
import tracemalloc

import pytest

from tests.runtime.support import DATA_DIRECTORY
from tests.threads import run_in_threads
from tfcore import protos
from tfcore.errors import AlreadyExistsError, DecodeError, NotFoundError
from tfcore.runtime import KernelDefBuilder, KernelRegistry, kernel_registry


def make_definition(op="Op", device_type="CPU", priority=0):
    return KernelDefBuilder(op).device(device_type).priority(priority).build()


@pytest.fixture
def registry():
    return KernelRegistry()


def test_register_stores_function(registry):
    assert registry.register(make_definition(), function=sorted) is sorted
    kernel = registry.find("Op", "CPU")
    assert (kernel.function, kernel.definition) == (sorted, make_definition())
    assert kernel([1, 2], reverse=True) == [2, 1]


def test_register_works_as_stacked_decorators(registry):
    @registry.register(make_definition(device_type="GPU"))
    @registry.register(make_definition())
    def double(x):
        return 2 * x

    assert [kernel.function for kernel in registry] == [double, double]


def test_kernel_without_function_raises_when_called(registry):
    decorator = registry.register(make_definition())
    with pytest.raises(NotFoundError, match="Op on CPU has a definition but no function"):
        registry.find("Op", "CPU")()
    decorator(abs)
    with pytest.raises(AlreadyExistsError, match="has the function"):
        decorator(len)
    assert registry.find("Op", "CPU")(-1) == 1


def test_registry_copies_definitions(registry):
    original = make_definition()
    registry.register(original)
    original.op = registry.find("Op", "CPU").definition.op = "Changed"
    assert registry.to_kernel_list().kernel[0] == make_definition()


def test_failed_register_leaves_registry_unchanged(registry):
    builder = KernelDefBuilder("Op")
    for value in builder, protos.KernelList(), "Op":
        with pytest.raises(TypeError, match="expected a KernelDef"):
            registry.register(value)
    with pytest.raises(TypeError, match="must be callable, got 3"):
        registry.register(builder.build(), function=3)
    with pytest.raises(DecodeError, match="not a KernelDef"):
        registry.register(b"\x0a\x05Op")
    with pytest.raises(TypeError, match="must contain Kernel objects"):
        KernelRegistry([make_definition()])
    assert (len(registry), registry.ops()) == (0, [])


def test_registry_lists_ops_kernels_and_device_types(registry):
    for key in ("Sub", "GPU"), ("Add", "CPU"), ("Sub", "DEFAULT"), ("Sub", "GPU"):
        registry.register(make_definition(*key))
    assert (len(registry), registry.ops()) == (4, ["Add", "Sub"])
    assert [kernel.device_type for kernel in registry.kernels("Sub")] == ["GPU", "DEFAULT", "GPU"]
    assert registry.device_types("Sub") == ["DEFAULT", "GPU"]
    assert registry.kernels("Mul") == registry.device_types("Mul") == []


@pytest.mark.parametrize(
    "convert_bytes", [bytes, bytearray, memoryview, protos.KernelList.FromString]
)
def test_kernel_list_round_trips(convert_bytes):
    data = (DATA_DIRECTORY / "kernel_list.pb").read_bytes()
    assert (
        KernelRegistry.from_kernel_list(convert_bytes(data)).to_kernel_list().SerializeToString()
        == data
    )


@pytest.mark.parametrize(
    "data", [b"\x0a\x05", b"\x0a\x03\x0a\x01\xff"], ids=["truncated", "not UTF-8"]
)
def test_from_kernel_list_rejects_malformed_bytes(data):
    with pytest.raises(DecodeError, match="not a KernelList"):
        KernelRegistry.from_kernel_list(data)


def test_register_invalidates_lookup_cache(registry):
    registry.register(make_definition(device_type="DEFAULT"))
    assert registry.find("Op", "CPU", {"n": 1}).device_type == "DEFAULT"
    registry.register(KernelDefBuilder("Op").device("CPU").attr_constraint("n", 1).build())
    assert registry.find("Op", "CPU", {"n": 1}).device_type == "CPU"
    assert registry.find("Op", "CPU", {"n": 2}).device_type == "DEFAULT"


@pytest.mark.parametrize(
    "make_query", [lambda n: ("Op", "CPU", {"n": n}), lambda n: (f"Op{n}", "CPU", {})]
)
def test_lookup_cache_size_is_bounded(registry, monkeypatch, make_query):
    monkeypatch.setattr(kernel_registry, "_MAX_CACHE_ENTRIES", 100)
    registry.register(KernelDefBuilder("Op").device("CPU").attr_constraint("n", -1).build())
    registry.register(make_definition(priority=-1))
    tracemalloc.start()
    for index in range(5000):
        with contextlib.suppress(NotFoundError):
            registry.find(*make_query(index))
    retained_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert retained_bytes < 150_000


def test_find_observes_prior_concurrent_registrations(registry, monkeypatch):
    monkeypatch.setattr(kernel_registry, "_MAX_CACHE_ENTRIES", 20)
    registry.register(make_definition(priority=-1))

    def register_and_find(thread_index):
        for step in range(60):
            priority = step * 8 + thread_index
            builder = KernelDefBuilder("Op").device("CPU").priority(priority)
            registry.register(builder.attr_constraint("n", range(4)).build())
            for n in range(4):
                assert registry.find("Op", "CPU", {"n": n}).priority >= priority
            assert registry.find("Op", "CPU", {"n": 4}).priority == -1

    run_in_threads(register_and_find, 8)
    assert sorted(kernel.priority for kernel in registry) == list(range(-1, 480))
