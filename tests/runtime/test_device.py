import multiprocessing
import os
import random
import re
import weakref

import numpy as np
import pytest

from tests.runtime.support import run_python
from tests.threads import run_in_threads
from tfcore import (
    ResourceHandle,
    decode_resource_handle_list,
    encode_resource_handle_list,
    protos,
)
from tfcore.errors import AlreadyExistsError, DecodeError, InvalidArgumentError, NotFoundError
from tfcore.runtime import Device, DeviceName

DEVICE_NAME = "/job:ps/replica:0/task:1/device:CPU:0"


class Var:
    resource_type_name = "N10tensorflow3VarE"


class Counter(Var):
    pass


def make_device(name=DEVICE_NAME):
    return Device(Device.build_device_attributes(name, "CPU", 1024))


def generate_incarnation():
    return make_device().attributes.incarnation


@pytest.fixture
def device():
    with make_device() as device:
        yield device


def test_build_device_attributes_serializes_expected_bytes():
    attributes = Device.build_device_attributes("/cpu:0", "X", 300, physical_device_desc="d")
    attributes.incarnation = 1
    assert attributes.SerializeToString() == (
        b"\x0a\x06/cpu:0\x12\x01X\x20\xac\x02\x2a\x00\x31\x01\0\0\0\0\0\0\0\x3a\x01d"
        b"\x40\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"
    )


def test_build_device_attributes_accepts_parsed_name_and_locality():
    locality = protos.DeviceLocality(bus_id=2, links={"link": [{"device_id": 1, "type": "X"}]})
    attributes = Device.build_device_attributes(
        DeviceName.parse(DEVICE_NAME), "CPU", np.int64(5), locality=locality
    )
    assert (attributes.name, attributes.memory_limit, attributes.locality) == (
        DEVICE_NAME,
        5,
        locality,
    )


@pytest.mark.parametrize(
    ("overrides", "error", "message"),
    [
        ({"name": None}, TypeError, "None"),
        ({"device_type": 1}, TypeError, "got 1"),
        ({"memory_limit": 1e9}, TypeError, "1000000000.0"),
        ({"memory_limit": 2**63}, InvalidArgumentError, str(2**63)),
        ({"locality": protos.KernelDef()}, TypeError, "KernelDef"),
    ],
)
def test_build_device_attributes_rejects_invalid_arguments(overrides, error, message):
    arguments = {"name": DEVICE_NAME, "device_type": "CPU", "memory_limit": 0} | overrides
    with pytest.raises(error, match=message):
        Device.build_device_attributes(**arguments)


def test_build_device_attributes_retries_zero_incarnation(monkeypatch):
    random_bytes = [b"\x07" + bytes(7), bytes(8), bytes(8)]
    monkeypatch.setattr(os, "urandom", lambda _: random_bytes.pop())
    assert generate_incarnation() == 7


def test_incarnation_is_independent_of_random_state():
    state = random.getstate()
    first = generate_incarnation()
    random.setstate(state)
    assert generate_incarnation() != first


@pytest.mark.filterwarnings("ignore:.*fork")
def test_incarnation_differs_between_forked_processes():
    context = multiprocessing.get_context("fork")
    queue = context.SimpleQueue()
    incarnations = {generate_incarnation()}
    for _ in range(4):
        child = context.Process(target=lambda: queue.put(generate_incarnation()))
        child.start()
        child.join()
        assert child.exitcode == 0
        incarnations.add(queue.get())
    assert len((incarnations | {generate_incarnation()}) - {0}) == 6


@pytest.mark.parametrize(("name", "job"), [(DEVICE_NAME, "ps"), ("/gpu:00", ""), ("", "")])
def test_device_preserves_name_and_uses_job_as_default_container(name, job):
    device = make_device(name)
    assert (device.name, device.device_type) == (name, "CPU")
    assert device.parsed_name == DeviceName.parse(name)
    assert device.resource_manager.default_container == job


@pytest.mark.parametrize("name", ["CPU:0", "/job:ps/", "/task:4294967296"])
def test_device_rejects_invalid_name(name):
    with pytest.raises(InvalidArgumentError, match=f"invalid device name {name!r}"):
        Device(protos.DeviceAttributes(name=name))


def test_device_copies_attributes():
    attributes = Device.build_device_attributes(DEVICE_NAME, "CPU", 1)
    device = Device(attributes)
    assert device.attributes == Device(attributes.SerializeToString()).attributes == attributes
    attributes.device_type = device.attributes.device_type = "GPU"
    assert device.device_type == "CPU"


def test_device_rejects_invalid_attributes():
    with pytest.raises(TypeError, match="expected a DeviceAttributes message"):
        Device(DEVICE_NAME)
    with pytest.raises(DecodeError, match="not a DeviceAttributes"):
        Device(b"\x0a\x7f")


def test_context_manager_releases_resources():
    with make_device() as device:
        manager = device.resource_manager
        weak_reference = weakref.ref(manager.lookup_or_create("c", "v", Var, Var))
        assert weak_reference() is not None
    assert (weak_reference(), device.closed, manager.closed) == (None, True, True)
    device.close()
    assert device.name == device.attributes.name == DEVICE_NAME


def test_garbage_collection_releases_resources():
    device = make_device()
    weak_reference = weakref.ref(device.resource_manager.lookup_or_create("c", "v", Var, Var))
    del device
    assert weak_reference() is None


HANDLE_OPERATIONS = [
    lambda device, handle, cls: device.create_resource(handle, cls()),
    lambda device, handle, cls: device.lookup_resource(handle, cls),
    lambda device, handle, cls: device.lookup_or_create_resource(handle, cls, cls),
    lambda device, handle, cls: device.delete_resource(handle, cls),
]


@pytest.mark.parametrize(
    "operation",
    [
        *HANDLE_OPERATIONS,
        lambda device, *_: device.resource_manager,
        lambda device, *_: device.make_resource_handle(Var, "v"),
        lambda device, *_: device.__enter__(),
    ],
)
def test_closed_device_rejects_operations(device, operation):
    handle = device.make_resource_handle(Var, "v")
    device.close()
    with pytest.raises(InvalidArgumentError, match=f"the device {DEVICE_NAME!r} is closed"):
        operation(device, handle, Var)


def test_make_resource_handle_uses_resource_type_name(device):
    assert device.make_resource_handle(Var, "v") == ResourceHandle(
        DEVICE_NAME, "ps", "v", 17454915466513971685, "N10tensorflow3VarE"
    )


def test_resource_type_name_is_not_inherited(device):
    handle = device.make_resource_handle(Counter, "v", container="c")
    assert (handle.container, handle.maybe_type_name) == ("c", f"{__name__}.Counter")


def test_type_hash_is_equal_in_spawned_process(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import multiprocessing\n"
        "from tfcore.runtime import Device\n"
        "class Table: pass\n"
        "def hash_code():\n"
        "    return Device(b'').make_resource_handle(Table, 't').hash_code\n"
        "if __name__ == '__main__':\n"
        "    with multiprocessing.get_context('spawn').Pool(1) as pool:\n"
        "        print(hash_code(), pool.apply(hash_code))\n"
    )
    local_handle = make_device().make_resource_handle(
        type("Table", (), {"__module__": "__main__"}), "t"
    )
    assert run_python(script).split() == [str(local_handle.hash_code)] * 2


def test_anonymous_names_are_unique_across_threads_and_devices():
    def make_anonymous_names(_):
        device = make_device()
        anonymous = ResourceHandle.ANONYMOUS_NAME
        return [device.make_resource_handle(Var, anonymous).name for _ in range(200)]

    names = {name for names in run_in_threads(make_anonymous_names, 8) for name in names}
    assert len(names) == 1600
    assert all(re.fullmatch("_AnonymousVar[0-9]+", name) for name in names)


def test_create_lookup_and_delete_resource_by_handle(device):
    handle, var = device.make_resource_handle(Var, "v"), Counter()
    device.create_resource(handle, var, type=Var)
    with pytest.raises(AlreadyExistsError):
        device.create_resource(handle, Var())
    assert device.resource_manager.lookup("ps", "v", Var) is var
    assert device.lookup_or_create_resource(handle, Var, pytest.fail) is var
    device.delete_resource(handle, Var)
    with pytest.raises(NotFoundError, match="'v'"):
        device.lookup_resource(handle, Var)


def test_lookup_resource_accepts_decoded_handles(device):
    shapes = [("float32", [2, None])]
    handles = [device.make_resource_handle(Var, n, dtypes_and_shapes=shapes) for n in ("a", "é")]
    resources = [device.lookup_or_create_resource(handle, Var, Var) for handle in handles]
    decoded = decode_resource_handle_list(encode_resource_handle_list(handles), 2)
    assert [device.lookup_resource(handle, Var) for handle in decoded] == resources
    assert decoded[1].dtypes_and_shapes[0].shape == [2, None]


@pytest.mark.parametrize("operation", HANDLE_OPERATIONS)
def test_handle_validation_checks_device_before_type(device, operation):
    legacy_handle = make_device(DEVICE_NAME.replace("device:CPU", "cpu")).make_resource_handle(
        Var, "v"
    )
    with pytest.raises(
        InvalidArgumentError, match=f"has device '.*/cpu:0', expected {DEVICE_NAME!r}"
    ):
        operation(device, legacy_handle, Counter)
    with pytest.raises(
        InvalidArgumentError, match=r"type 'N10tensorflow3VarE'.* expected .*Counter"
    ):
        operation(device, device.make_resource_handle(Var, "v"), Counter)
    with pytest.raises(TypeError, match="handle must be a ResourceHandle, got 'v'"):
        operation(device, "v", Var)
    assert device.resource_manager.debug_string() == ""


def test_handle_validation_ignores_maybe_type_name(device):
    handle = device.make_resource_handle(int, "n")
    handle.maybe_type_name = ""
    assert device.lookup_or_create_resource(handle, int, lambda: 3) == 3


def test_device_name_and_resource_mgr_do_not_import_protobuf():
    code = (
        "import sys; from tfcore.runtime import DeviceName, ResourceMgr;"
        "ResourceMgr().create('c', 'n', DeviceName.coerce('gpu:0'));"
        "print('google.protobuf' in sys.modules)"
    )
    assert run_python("-c", code) == "False\n"
