"""Compares the runtime with the kernels, devices and handles of the installed TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.framework import attr_value_pb2, device_attributes_pb2, kernel_def_pb2
from tensorflow.python.client import device_lib
from tensorflow.python.framework import kernels
from tensorflow.python.util import _pywrap_kernel_registry

from tfcore.errors import InvalidArgumentError, NotFoundError
from tfcore.runtime import Device, DeviceName, KernelDefBuilder, KernelRegistry
from tfcore.serialization import parse_tensor


class Var:
    resource_type_name = "N10tensorflow3VarE"


@pytest.fixture(scope="module")
def kernel_list():
    return kernels.get_all_registered_kernels()


@pytest.fixture(scope="module")
def registry(kernel_list):
    return KernelRegistry.from_kernel_list(kernel_list)


def test_kernel_list_round_trips(kernel_list, registry):
    assert len(registry) == len(kernel_list.kernel) > 5000
    assert registry.to_kernel_list().SerializeToString() == kernel_list.SerializeToString()
    assert len(registry.kernels("Add")) == len(kernels.get_registered_kernels_for_op("Add").kernel)


def test_builder_reproduces_every_kernel(kernel_list):
    for kernel in kernel_list.kernel:
        builder = KernelDefBuilder(kernel.op).device(kernel.device_type)
        for constraint in kernel.constraint:
            allowed = constraint.allowed_values.list
            if allowed.type:
                builder.type_constraint(constraint.name, map(tf.as_dtype, allowed.type))
            else:
                builder.attr_constraint(constraint.name, allowed.s or allowed.i or allowed.b)
        for name in kernel.host_memory_arg:
            builder.host_memory(name)
        built = builder.label(kernel.label).priority(kernel.priority).build()
        assert kernel_def_pb2.KernelDef.FromString(built.SerializeToString()) == kernel


def has_kernel(registry, op, attrs):
    try:
        registry.find(op, "CPU", attrs)
    except NotFoundError, InvalidArgumentError:
        return False
    return True


@pytest.mark.parametrize("op", ["MatMul", "AddV2", "Relu", "Identity", "Sqrt", "BitwiseAnd"])
def test_find_succeeds_if_and_only_if_tensorflow_does(registry, op):
    for dtype in tf.float32, tf.bfloat16, tf.int32, tf.uint64, tf.complex64, tf.string, tf.qint8:
        attr = attr_value_pb2.AttrValue(type=dtype.as_datatype_enum)
        node = tf.compat.v1.NodeDef(op=op, device="/device:CPU:0", attr={"T": attr})
        expected = bool(_pywrap_kernel_registry.TryFindKernelClass(node.SerializeToString()))
        assert (
            has_kernel(registry, op, node.attr)
            == has_kernel(registry, op, {"T": dtype})
            == expected
        )


def test_device_accepts_tensorflow_attributes():
    devices = device_lib.list_local_devices()
    assert devices
    for attributes in devices:
        device = Device(attributes)
        assert device.attributes.SerializeToString() == attributes.SerializeToString()
        assert device.parsed_name.type == attributes.device_type


def test_build_device_attributes_matches_tensorflow_except_incarnation():
    expected = device_lib.list_local_devices()[0]
    actual = Device.build_device_attributes(
        expected.name, expected.device_type, expected.memory_limit, locality=expected.locality
    )
    actual.incarnation = expected.incarnation
    assert device_attributes_pb2.DeviceAttributes.FromString(actual.SerializeToString()) == expected


def test_coerce_accepts_tensorflow_device_objects():
    for value in (
        tf.DeviceSpec(device_type="cpu", device_index=0),
        tf.config.list_physical_devices("CPU")[0],
        tf.config.list_logical_devices("CPU")[0],
    ):
        assert DeviceName.coerce(value) == DeviceName(type="CPU", id=0)


def test_lookup_resource_accepts_tensorflow_variable_handle():
    variable = tf.Variable(np.zeros((2, 3), np.float32))
    handle = parse_tensor(tf.io.serialize_tensor(variable.handle).numpy()).numpy().item()
    with Device(Device.build_device_attributes(variable.device, "CPU", 0)) as device:
        actual = device.make_resource_handle(
            Var, handle.name, container=handle.container, dtypes_and_shapes=[(tf.float32, [2, 3])]
        )
        assert actual == handle
        resource = device.lookup_or_create_resource(actual, Var, Var)
        assert device.lookup_resource(handle, Var) is resource
        with pytest.raises(InvalidArgumentError, match="N10tensorflow3VarE"):
            device.lookup_resource(handle, list)
