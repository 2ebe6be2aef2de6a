"""Lists of resource handles, in each direction."""

import pytest

from bench import baselines, targets, workloads
from tests import shim
from tfcore import ResourceHandle, decode_resource_handle_list, encode_resource_handle_list, protos

HANDLES = {
    "1 handle": (1, False),
    "1k handles": (1000, False),
    "100k handles": (100_000, False),
    "10k with shapes": (10_000, True),
}
pytestmark = pytest.mark.parametrize(("count", "shapes"), HANDLES.values(), ids=HANDLES)


def as_message(handles):
    """Return protobuf's equivalent of a handle list: a repeated field."""
    return protos.TensorProto(resource_handle_val=[handle.to_proto() for handle in handles])


def from_message(message):
    return [ResourceHandle.from_proto(handle) for handle in message.resource_handle_val]


def from_cpp(handles):
    return [ResourceHandle(*handle) for handle in handles]


def read_all_fields(handles):
    return [
        (h.device, h.container, h.name, h.hash_code, h.maybe_type_name, len(h.dtypes_and_shapes))
        for h in handles
    ]


def test_encode(bench, count, shapes):
    handles = workloads.make_handles(count, shapes)
    references = baselines.wrap_protobuf(
        as_message(handles).SerializeToString,
        lambda data: from_message(protos.TensorProto.FromString(data)),
    )
    if not shapes:  # with them, TensorFlow's output and time grow with the square of the count
        references += baselines.wrap_cpp(shim.encode_handle_list, handles)
    bench(
        "encode_resource_handle_list",
        lambda: encode_resource_handle_list(handles),
        handles,
        view=lambda data: decode_resource_handle_list(data, count),
        baselines=references,
        size=len(encode_resource_handle_list(handles)),
        targets=[*targets.ENCODE_HANDLES, targets.ENCODE_MEMORY]
        * (count >= targets.MIN_ITEM_COUNT),
    )


def test_decode(bench, count, shapes):
    handles = workloads.make_handles(count, shapes)
    data, field = encode_resource_handle_list(handles), as_message(handles).SerializeToString()
    parse = protos.TensorProto.FromString
    bench(
        "decode_resource_handle_list",
        lambda: decode_resource_handle_list(data, count),
        handles,
        baselines=baselines.wrap_cpp(shim.decode_handle_list, data, count, view=from_cpp)
        + baselines.wrap_protobuf(lambda: parse(field), from_message),
        size=len(data),
        targets=targets.DECODE_HANDLES * (count >= targets.MIN_ITEM_COUNT),
    )


def test_decode_and_read_every_field(bench, count, shapes):
    """C++ only decodes here, since reading its fields has negligible cost."""
    handles = workloads.make_handles(count, shapes)
    data, field = encode_resource_handle_list(handles), as_message(handles).SerializeToString()
    parse = protos.TensorProto.FromString
    bench(
        "decode, and read every field",
        lambda: read_all_fields(decode_resource_handle_list(data, count)),
        read_all_fields(handles),
        baselines=baselines.wrap_cpp(shim.decode_handle_list, data, count, view=read_all_fields)
        + baselines.wrap_protobuf(lambda: read_all_fields(parse(field).resource_handle_val)),
        size=len(data),
        targets=targets.READ_HANDLES,
    )
