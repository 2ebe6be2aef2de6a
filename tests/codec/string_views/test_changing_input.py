"""Input that raises or changes during a call, and threads that share the codecs."""

import numpy as np
import pyarrow as pa
import pytest

from tests import oracle
from tests.assertions import assert_raises_exactly
from tests.codec.string_list.support import (
    TEXT_CONTAINERS,
    TEXTS,
    Message,
    make_random_strings,
    raise_key_error,
    yield_then_raise,
)
from tests.mutations import call_or_none
from tests.threads import run_concurrently, run_in_threads
from tfcore import (
    DecodeError,
    InvalidArgumentError,
    StringListDecoder,
    StringListEncoder,
    decode_string_list,
    encode_string_list,
)

INPUT_CHANGED = "the input changed during the call"


def make_message_with_action(call_number, action):
    """Return a message that runs `action` when it is measured (1) or when it is written (2)."""
    calls = []

    def record_call():
        calls.append(None)
        if len(calls) == call_number:
            action()

    return Message(action=record_call)


def test_encode_string_list_propagates_iterator_error():
    with pytest.raises(KeyError, match="caller's code"):
        encode_string_list(yield_then_raise(b"a", b"b"))


@pytest.mark.parametrize("call", [1, 2])
def test_encode_string_list_propagates_item_error(call):
    with pytest.raises(KeyError, match="caller's code"):
        encode_string_list([b"a", make_message_with_action(call, raise_key_error), b"b"])


@pytest.mark.parametrize("call", [1, 2])
@pytest.mark.parametrize(
    "mutate", [list.clear, list.pop, lambda items: items.extend([b"more"] * 10_000)]
)
def test_encode_string_list_rejects_resized_list(call, mutate):
    items = make_random_strings([20] * 300)
    items[150] = make_message_with_action(call, lambda: mutate(items))
    with assert_raises_exactly(INPUT_CHANGED):
        encode_string_list(items)


@pytest.mark.parametrize("container", [list, lambda items: np.array(items, object)])
@pytest.mark.parametrize("replacement", [b"", b"x" * 21, b"x" * 10**6, "é" * 20])
def test_encode_string_list_rejects_replaced_item(container, replacement):
    items = container(make_random_strings([20] * 300))
    items[-1] = make_message_with_action(1, lambda: items.__setitem__(5, replacement))
    with assert_raises_exactly(INPUT_CHANGED):
        encode_string_list(items)


def test_encode_string_list_rejects_resized_bytearray():
    buffer = bytearray(b"a")
    with assert_raises_exactly(INPUT_CHANGED):
        encode_string_list(
            [buffer, make_message_with_action(1, lambda: buffer.extend(bytes(10**6)))]
        )


def test_encode_string_list_rejects_resized_message():
    message = make_message_with_action(2, lambda: setattr(message, "data", b"longer than before"))
    with assert_raises_exactly(INPUT_CHANGED):
        encode_string_list([message])


@pytest.mark.parametrize("size", [20, 300_000])
def test_encode_string_list_survives_items_freed_during_call(size):
    def replace_all():
        items[:] = [b"\xff" * size for _ in items]

    items = make_random_strings([size] * 5)
    items[2] = make_message_with_action(2, replace_all)
    expected = [*make_random_strings([size] * 2), b"message", b"\xff" * size, b"\xff" * size]
    assert encode_string_list(items) == oracle.encode_string_list(expected)


def test_encode_string_list_survives_reshaped_object_array():
    items = np.array([None, b"a", b"b", b"c"], object)
    items[0] = make_message_with_action(1, lambda: items.resize((2, 2), refcheck=False))
    assert encode_string_list(items) == b"\7\1\1\1messageabc"


@pytest.mark.parametrize("container", ["list", "object array", "S array", "StringDType array"])
def test_encode_string_list_survives_concurrent_item_replacement(container):
    items = TEXT_CONTAINERS[container](["a" * 5000] * 200)

    def mutate(generator):
        items[generator.randrange(200)] = "a" * generator.choice([5000, 10, 4000])

    with run_concurrently(mutate):
        for _ in range(20):
            data = call_or_none(InvalidArgumentError, encode_string_list, items)
            # An S item that is read while it is replaced may show some of its padding.
            assert data is None or not bytes(decode_string_list(data, 200).data).strip(b"a\0")


@pytest.mark.parametrize("container", [np.asarray, pa.array])
def test_encode_string_list_survives_concurrent_buffer_writes(container):
    items = container(["aaaaaaaa"] * 40_000)
    if container is np.asarray:
        words = items.view(np.int32)
    else:
        words = np.frombuffer(items.buffers()[1], np.int32).copy()
        items = pa.StringArray.from_buffers(40_000, pa.py_buffer(words), items.buffers()[2])
    expected, original = encode_string_list(items), words.copy()

    def mutate(generator):
        index = generator.randrange(1, 40_000)
        words[index] = generator.choice([-1, 0x800, 0x10000, 2**31 - 1])
        words[index] = original[index]

    with run_concurrently(mutate):
        for _ in range(20):
            data = call_or_none(InvalidArgumentError, encode_string_list, items)
            assert data is None or abs(len(data) - len(expected)) < 100
    assert encode_string_list(items) == expected


def test_decode_string_list_survives_concurrent_length_writes():
    buffer = bytearray(b"\2" * 50_000 + b"ab" * 50_000)

    def mutate(generator):
        index = generator.randrange(50_000)
        buffer[index] = generator.choice([0, 0x7F, 0xFF])
        buffer[index] = 2

    with run_concurrently(mutate):
        for _ in range(20):
            strings = call_or_none(DecodeError, decode_string_list, buffer, 50_000)
            if strings is not None:
                assert np.diff(strings.offsets).min() >= 0
                assert strings.offsets[-1] == len(strings.data) <= 100_000


@pytest.mark.parametrize(
    "container", ["list", "U array", "StringDType array", "StringList", "arrow string_view"]
)
def test_codecs_share_input_across_threads(container):
    texts = [text * 40 for text in TEXTS] * 40
    items, expected = TEXT_CONTAINERS[container](texts), oracle.encode_string_list(texts)
    shared = decode_string_list(expected, len(texts))

    def run_worker(_):
        for _ in range(5):
            assert encode_string_list(items) == expected
            assert shared.to_numpy(text=True).tolist() == texts
            assert pa.array(shared, pa.string()).to_pylist() == texts

    run_in_threads(run_worker)


def test_encoder_calls_are_atomic_across_threads():
    encoder = StringListEncoder()

    def run_worker(thread):
        for _ in range(10):
            encoder.append(b"single")
            encoder.extend([bytes([thread]) * 150_000] * 2)

    run_in_threads(run_worker)
    strings = decode_string_list(encoder.finalize(), 4 * 30)
    assert strings.count(b"single") == 40
    pairs = [item for item in strings if item != b"single"]
    assert pairs[::2] == pairs[1::2]


def test_decoder_read_sizes_succeeds_in_one_thread():
    decoder = StringListDecoder(bytes(200_000))
    results = run_in_threads(
        lambda _: call_or_none(InvalidArgumentError, decoder.read_sizes, 200_000)
    )
    assert results.count(None) == 3
