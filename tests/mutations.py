"""Mutates valid input, for property-based tests."""

from hypothesis import strategies as st

# Bytes that terminate, continue or pad a varint, plus arbitrary bytes.
_PATCHES = st.sampled_from([b"", b"\0", b"\x01", b"\x7f", b"\x80", b"\xff"]) | st.binary(max_size=2)


@st.composite
def mutated_bytes(draw, data):
    """Draw `data` with a few bytes changed, added or removed."""
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        data = data[:start] + draw(_PATCHES) + data[start + draw(st.integers(0, 1)) :]
    return data


def iter_single_mutations(data):
    """Yield `data` truncated at each offset, without each byte, and with each bit flipped."""
    for offset, byte in enumerate(data):
        prefix, suffix = data[:offset], data[offset + 1 :]
        yield prefix
        yield prefix + suffix
        for bit in range(8):
            yield prefix + bytes([byte ^ 1 << bit]) + suffix


def call_or_none(error, function, *args):
    """Return `function(*args)`, or None if it raises `error`."""
    try:
        return function(*args)
    except error:
        return None
