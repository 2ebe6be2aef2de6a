"""Device names."""

import itertools

import tfcore
from tests.fuzz.targets.support import register_target
from tfcore import InvalidArgumentError


def make_device_name_seeds():
    devices = "/device:GPU:0", "/cpu:*", "/device:*:0", ""
    parts = ("", "/job:a", "/job:*"), ("", "/replica:1/task:20"), devices
    names = map("".join, itertools.product(*parts))
    return [name.encode() for name in (*names, "gpu:1", "/physical_device:CPU:0")]


@register_target(make_device_name_seeds)
def fuzz_device_name(data):
    decoded = False
    for parse in tfcore.DeviceName.parse, tfcore.DeviceName.coerce:
        try:
            name = parse(data.decode(errors="surrogateescape"))
        except InvalidArgumentError:
            continue
        # As in TensorFlow, str() omits the id if the type is unset.
        assert tfcore.DeviceName.parse(str(name)) == (name if name.type else name.replace(id=None))
        decoded = True
    return decoded
