"""The handle list codec."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import golden, oracle
from tests.assertions import assert_decode_error, assert_raises_exactly
from tests.codec.handle.support import ALL_FIELDS, CPU, get_fields, handle_fields
from tests.mutations import call_or_none
from tests.threads import run_concurrently, run_in_threads
from tfcore import (
    DataType,
    DecodeError,
    DtypeAndShape,
    PartialTensorShape,
    ResourceHandle,
    StringListDecoder,
    StringListEncoder,
    decode_resource_handle_list,
    encode_resource_handle_list,
)

parametrize_golden = pytest.mark.parametrize(
    "row", golden.load_rows("handle_lists"), ids=lambda row: row.name
)


def encode_expected_list(rows):
    return oracle.encode_string_list(oracle.encode_handle(*fields) for fields in rows)


def assert_matches_oracle(rows):
    data = encode_expected_list(rows)
    assert encode_resource_handle_list(ResourceHandle(*fields) for fields in rows) == data
    assert list(map(get_fields, decode_resource_handle_list(data, len(rows)))) == rows


@parametrize_golden
@pytest.mark.parametrize("container", [list, tuple, iter, lambda items: np.array(items, object)])
def test_encode_matches_tensorflow_per_handle(row, container):
    handles = container([ResourceHandle(*fields) for fields in row.handles])
    assert encode_resource_handle_list(handles) == row.one_by_one


@parametrize_golden
@pytest.mark.parametrize("source", [bytes, bytearray, memoryview, StringListDecoder])
def test_decode_matches_tensorflow(row, source):
    handles = decode_resource_handle_list(source(row.data), len(row.handles))
    assert list(map(get_fields, handles)) == row.read_back


@given(st.lists(handle_fields, max_size=12))
def test_list_matches_oracle(rows):
    assert_matches_oracle(rows)


def test_field_cache_distinguishes_similar_values():
    devices = [CPU[:index] + char + CPU[index + 1 :] for index in range(len(CPU)) for char in "xé"]
    shapes = [(), ((1, (2,)),), ((1, (2,)),), ((1, (3,)),), (), ((1, (3,)), (1, (3,)))]
    assert_matches_oracle(
        [
            (device, device[:index], "n", index, device[::-1], shapes[index % len(shapes)])
            for index, device in enumerate(devices * 2)
        ]
    )


def test_field_cache_does_not_match_latin1_bytes():
    valid, invalid = (
        oracle.encode_bytes_field(1, "ééé"),
        oracle.encode_bytes_field(1, "ééé".encode("latin-1")),
    )
    with pytest.raises(DecodeError, match="handle 20: device is not UTF-8"):
        decode_resource_handle_list(oracle.encode_string_list([valid] * 20 + [invalid]), 21)


def test_decoded_handles_are_independent():
    first, *others = decode_resource_handle_list(encode_expected_list([ALL_FIELDS] * 20), 20)
    first.device, first.dtypes_and_shapes = "other", [(3, [])]
    assert list(map(get_fields, others)) == [ALL_FIELDS] * 19


@pytest.mark.parametrize("item", [None, b"", ResourceHandle().to_proto()])
def test_encode_rejects_non_handle(item):
    with assert_raises_exactly(
        f"handle 1 must be a ResourceHandle, got {type(item).__name__}", TypeError
    ):
        encode_resource_handle_list([ResourceHandle(), item])


def test_encode_propagates_iterator_error():
    with pytest.raises(ZeroDivisionError):
        encode_resource_handle_list(ResourceHandle(hash_code=1 // n) for n in (1, 0))


def test_decode_rejects_every_truncation():
    data = encode_expected_list([ALL_FIELDS, (), ALL_FIELDS])
    for size in range(len(data)):
        with pytest.raises(DecodeError):
            decode_resource_handle_list(data[:size], 3)


def test_decode_rejects_wrong_count():
    with assert_decode_error(f"{10**12} strings need at least {10**12} bytes, 2 remain", 0):
        decode_resource_handle_list(b"\0\0", 10**12)
    with assert_decode_error("1 trailing bytes follow 1 strings", 1):
        decode_resource_handle_list(b"\0\0", 1)
    with assert_raises_exactly("count must not be negative, got -1"):
        decode_resource_handle_list(b"", -1)


def test_decode_rejects_field_crossing_handle_boundary():
    with assert_decode_error(
        "handle 0: a truncated value needs 2 bytes, 0 remain, reading a ResourceHandleProto", 4
    ):
        decode_resource_handle_list(oracle.encode_string_list([b"\x1a\2", b" \1"]), 2)


def test_encode_appends_to_and_finalizes_encoder():
    encoder = StringListEncoder()
    encoder.append(oracle.encode_handle("first"))
    with pytest.raises(TypeError, match="handle 1"):
        encode_resource_handle_list([ResourceHandle("lost"), None], encoder)
    assert encode_resource_handle_list(
        [ResourceHandle(*ALL_FIELDS)], encoder
    ) == encode_expected_list([["first"], ALL_FIELDS])
    with assert_raises_exactly("the encoder was already finalized"):
        encode_resource_handle_list([], encoder)


def test_encode_rejects_wrong_encoder_type():
    with pytest.raises(TypeError, match="StringListEncoder"):
        encode_resource_handle_list([], bytearray())


def test_decode_consumes_decoder():
    decoder = StringListDecoder(encode_expected_list([ALL_FIELDS]))
    assert decode_resource_handle_list(decoder, 1) == [ResourceHandle(*ALL_FIELDS)]
    with pytest.raises(DecodeError, match="0 remain"):
        decoder.data(1)
    with assert_raises_exactly("read_sizes was already called"):
        decode_resource_handle_list(decoder, 1)


def test_decode_failure_leaves_decoder_unread():
    decoder = StringListDecoder(b"\2\1 \1\0")
    with assert_decode_error(
        "handle 1: expected a field number of at least 1, got 0, reading a ResourceHandleProto", 4
    ):
        decode_resource_handle_list(decoder, 2)
    assert decoder.read_sizes(2) == [2, 1]
    assert decoder.data(3) == b" \1\0"


def test_handles_are_thread_safe():
    rows = [(CPU, "c", f"名前{index}", index, "", ((1, (index,)),)) for index in range(200)]
    data = encode_expected_list(rows)
    shared = decode_resource_handle_list(data, len(rows))

    def round_trip(_):
        assert list(map(get_fields, shared)) == rows
        for _ in range(20):
            assert encode_resource_handle_list(shared) == data
            assert decode_resource_handle_list(data, len(rows)) == shared

    run_in_threads(round_trip)


def test_encode_tolerates_concurrent_assignment():
    handles = [ResourceHandle(name="a") for _ in range(2000)]

    def mutate(generator):
        generator.choice(handles).name = generator.choice(["a", "é" * 300])

    with run_concurrently(mutate):
        for _ in range(20):
            decoded = decode_resource_handle_list(encode_resource_handle_list(handles), 2000)
            assert {handle.name for handle in decoded} <= {"a", "é" * 300}


def test_decode_never_returns_invalid_str_under_concurrent_writes():
    buffer = np.frombuffer(encode_expected_list([("", "", "a" * 100_000)]), np.uint8).copy()

    def mutate(generator):
        buffer[7:] = generator.choice(b"a\xff")  # NumPy fills without the GIL

    with run_concurrently(mutate):
        for _ in range(200):
            handles = call_or_none(DecodeError, decode_resource_handle_list, buffer, 1)
            assert handles is None or handles[0].name == "a" * 100_000


@pytest.mark.large
def test_handle_rejects_2_gib_message():
    half = "a" * 2**30
    size = 2 * (2**30 + 6)
    with assert_raises_exactly(
        f"the message would take at least {size} bytes; protobuf's limit is under 2 GiB"
    ):
        ResourceHandle(half, half).serialize()


def test_field_cache_handles_collisions():
    """There are more values than cache slots, and many differ only in unhashed bytes."""
    texts = ["", "é", "\xc3\xa9", *(f"/job:{n:03}/replica:0/task:0/device:CPU:0" for n in range(9))]
    texts += [f"c{n}" for n in range(300)]
    rows = [
        (a, b, "n", len(b) << 58, a, ((1, (index, None)),) * (len(a) % 3))
        for a in texts[:20]
        for index, b in enumerate(texts)
    ]
    data = oracle.encode_string_list([oracle.encode_handle(*row) for row in rows])
    handles = decode_resource_handle_list(data, len(rows))
    assert list(map(get_fields, handles)) == rows
    handles[0].device = "other"
    assert (handles[0].device, handles[1].device) == ("other", "")


def test_decoded_pairs_equal_constructed_pairs():
    (read,) = ResourceHandle(dtypes_and_shapes=[("int64", [None, 3])]).dtypes_and_shapes
    constructed = DtypeAndShape(DataType.INT64, PartialTensorShape([None, 3]))
    assert (type(read), read, hash(read)) == (DtypeAndShape, constructed, hash(constructed))
