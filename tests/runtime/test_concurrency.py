"""Stress tests in which threads share a device, its resources and a kernel registry."""

import contextlib
import itertools

import numpy as np

from tests.threads import run_concurrently, run_in_threads
from tfcore import (
    Device,
    EagerTensorHandle,
    InvalidArgumentError,
    KernelDefBuilder,
    KernelRegistry,
    NotFoundError,
    Tensor,
    parse_tensor,
    serialize_tensor,
)

DTYPES = ["float32", "int32", "int64"]
THREAD_COUNT, STEP_COUNT, VARIABLE_COUNT = 6, 300, 30


def make_device():
    return Device(Device.build_device_attributes("/job:ps/device:CPU:0", "CPU", 0))


def test_lookups_succeed_during_concurrent_mutations():
    device, registry, created_indices, extra_kernel_ids = (
        make_device(),
        KernelRegistry(),
        [],
        itertools.count(),
    )
    manager = device.resource_manager
    for dtype in DTYPES:
        definition = KernelDefBuilder("Fill").device("CPU").type_constraint("T", dtype).build()
        registry.register(definition, function=lambda x, dtype=dtype: np.full(2, x, dtype))

    def mutate_state(random):
        registry.register(KernelDefBuilder("Other").device(f"D{next(extra_kernel_ids)}").build())
        manager.lookup_or_create("scratch", str(random.randrange(5)), list, list)
        manager.debug_string()
        if random.random() < 0.2:
            manager.cleanup("scratch")

    def serve_request(index):
        def create_variable():
            created_indices.append(index)
            return Tensor(index, DTYPES[index % 3])

        message = serialize_tensor([device.make_resource_handle(Tensor, f"v{index}")])
        value = device.lookup_or_create_resource(
            parse_tensor(message).numpy()[0], Tensor, create_variable
        )
        kernel = registry.find("Fill", device.device_type, {"T": value.dtype})
        with EagerTensorHandle(kernel(value.numpy()), device) as result:
            return result.tensor

    with run_concurrently(mutate_state):
        results = run_in_threads(
            lambda _: [serve_request(step % VARIABLE_COUNT) for step in range(STEP_COUNT)],
            THREAD_COUNT,
        )
    expected = [Tensor([step % VARIABLE_COUNT] * 2, DTYPES[step % 3]) for step in range(STEP_COUNT)]
    assert results == [expected] * THREAD_COUNT
    assert sorted(created_indices) == list(range(VARIABLE_COUNT))
    assert len(registry) == len(DTYPES) + next(extra_kernel_ids)


def test_close_raises_same_error_in_all_threads():
    device = make_device()
    handles = [device.make_resource_handle(list, str(index)) for index in range(3)]

    def use_resources(thread_index):
        try:
            for step, handle in enumerate(itertools.cycle(handles)):
                if (thread_index, step) == (0, STEP_COUNT):
                    device.close()
                device.lookup_or_create_resource(handle, list, list)
                with contextlib.suppress(NotFoundError):
                    device.delete_resource(handle, list)
        except InvalidArgumentError as error:
            return str(error).endswith("is closed")
        finally:
            device.close()  # Stop the other threads if this one fails unexpectedly.

    assert run_in_threads(use_resources, THREAD_COUNT) == [True] * THREAD_COUNT
