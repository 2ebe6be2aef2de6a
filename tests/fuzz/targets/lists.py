"""String lists and handle lists."""

import tfcore
from tests import golden, oracle
from tests.fuzz.targets.support import load_golden_seeds, register_target, try_decode
from tfcore import DecodeError


def load_seeds_with_count(subject, items):
    return [bytes([len(getattr(row, items)) % 256]) + row.data for row in golden.load_rows(subject)]


@register_target(lambda: load_seeds_with_count("string_lists", "items"))
def fuzz_string_list(data):
    count, data = sum(data[:1]), data[1:]
    strings = try_decode(lambda source: tfcore.decode_string_list(source, count, copy=False), data)
    try:
        expected = oracle.decode_string_list(data, count)
    except ValueError:
        assert strings is None
        return False
    assert strings.tolist() == list(strings) == strings.to_numpy().tolist() == expected
    assert tfcore.encode_string_list(strings) == oracle.encode_string_list(expected)
    assert tfcore.decode_string_list(tfcore.encode_string_list(expected), count) == strings
    decoder = tfcore.StringListDecoder(data)
    assert [bytes(decoder.data(size)) for size in decoder.read_sizes(count)] == expected
    try:
        text = strings.to_numpy(text=True)
    except DecodeError:
        assert any(item.decode(errors="ignore").encode() != item for item in expected)
    else:
        assert text.tolist() == strings.tolist(text=True) == [item.decode() for item in expected]
        assert tfcore.StringList(text) == tfcore.StringList(text.tolist()) == strings
    return True


@register_target(
    lambda: (
        load_seeds_with_count("handle_lists", "handles")
        + [b"\0" + data for data in load_golden_seeds("handles")]
    )
)
def fuzz_handle_list(data):
    count, data = sum(data[:1]), data[1:]
    if count:
        handles = try_decode(lambda source: tfcore.decode_resource_handle_list(source, count), data)
    else:
        handles = try_decode(lambda source: [tfcore.ResourceHandle.parse(source)], data)
    if handles is None:
        return False
    reencoded = tfcore.encode_resource_handle_list(handles)
    assert tfcore.decode_resource_handle_list(reencoded, len(handles)) == handles
    for handle in handles:
        fields = handle.device, handle.container, handle.name, handle.hash_code
        rebuilt = tfcore.ResourceHandle(*fields, handle.maybe_type_name, handle.dtypes_and_shapes)
        assert rebuilt == handle
    return True
