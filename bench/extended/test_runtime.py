"""Handles, device names, resources and kernels. TensorFlow has few of these calls outside C++."""

from functools import partial

from bench import workloads
from bench.baselines import tf, wrap_cpp, wrap_protobuf, wrap_tensorflow
from bench.extended.cases import Case, make_table_test
from bench.test_runtime import make_synthetic_registry
from tests import shim
from tfcore import (
    Device,
    DeviceName,
    KernelRegistry,
    ResourceHandle,
    decode_resource_handle_list,
    encode_resource_handle_list,
    protos,
)

DEVICE_NAME = "/job:worker/replica:0/task:17/device:CPU:0"


def make_distinct_handles(count):
    """Return handles that share no field, so that the decoder's field cache always misses."""
    words = map(bytes.decode, workloads.make_random_strings(count, 3, 60))
    return [
        ResourceHandle(f"/job:{word}/task:{index}", word[::-1], f"{word}/größe", index**4, word)
        for index, word in enumerate(words)
    ]


def make_encode_handles_case(count):
    handles = make_distinct_handles(count)
    return Case(
        partial(encode_resource_handle_list, handles),
        handles,
        wrap_cpp(shim.encode_handle_list, handles),
        lambda data: decode_resource_handle_list(data, count),
    )


def make_decode_handles_case(count):
    data = encode_resource_handle_list(handles := make_distinct_handles(count))
    baseline = wrap_cpp(
        shim.decode_handle_list, data, count, view=lambda rows: [ResourceHandle(*r) for r in rows]
    )
    return Case(partial(decode_resource_handle_list, data, count), handles, baseline)


def make_lookup_case(count):
    device = Device(Device.build_device_attributes(DEVICE_NAME, "CPU", 2**30))
    for index in range(count):
        device.resource_manager.create("worker", f"größe/{index}", f"größe/{index}")
    handle = device.make_resource_handle(str, "größe/1", container="worker")
    baseline = wrap_cpp(shim.look_up_resources, "worker", ["größe/1"], view="".join)
    return Case(partial(device.lookup_resource, handle, str), "größe/1", baseline)


def make_load_kernels_case(count):
    message = make_synthetic_registry(1 + count // 22).to_kernel_list()
    data = message.SerializeToString()
    baseline = wrap_protobuf(
        lambda: list(protos.KernelList.FromString(data).kernel),
        lambda kernels: protos.KernelList(kernel=kernels),
    )
    call = partial(KernelRegistry.from_kernel_list, data)
    return Case(call, message, baseline, KernelRegistry.to_kernel_list)


test_collections = make_table_test(
    {
        "encode_resource_handle_list(distinct)": make_encode_handles_case,
        "decode_resource_handle_list(distinct)": make_decode_handles_case,
        "Device.lookup_resource": make_lookup_case,
        "KernelRegistry.from_kernel_list": make_load_kernels_case,
    },
    {"3 items": lambda: 3, "3,000 items": lambda: 3000},
)


def make_parse_name_case(text):
    """`tf.DeviceSpec` caches the result for a repeated name."""
    baseline = wrap_tensorflow(
        "DeviceSpec", lambda: tf.DeviceSpec.from_string(text), lambda spec: spec.to_string()
    )
    return Case(partial(DeviceName.parse, text), DEVICE_NAME, baseline, str)


test_device_name = make_table_test(
    {"DeviceName.parse(repeated)": make_parse_name_case},
    {"canonical": lambda: DEVICE_NAME, "legacy": lambda: "/cpu:0/task:17/replica:0/job:worker"},
)
