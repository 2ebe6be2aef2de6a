"""The exception classes."""

import pickle

import pytest

from tfcore import AlreadyExistsError, DecodeError, Error, InvalidArgumentError, NotFoundError


@pytest.mark.parametrize(
    ("error", "bases"),
    [
        (Error, [Exception]),
        (InvalidArgumentError, [Error, ValueError]),
        (DecodeError, [InvalidArgumentError]),
        (NotFoundError, [Error, LookupError]),
        (AlreadyExistsError, [Error]),
    ],
)
def test_error_has_expected_bases_and_pickles(error, bases):
    assert all(issubclass(error, base) for base in bases)
    restored = pickle.loads(pickle.dumps(error("reason")))
    assert (type(restored), str(restored)) == (error, str(error("reason")))


def test_decode_error_pickle_preserves_offset():
    error = pickle.loads(pickle.dumps(DecodeError("truncated", 7)))
    assert (error.reason, error.offset, str(error)) == ("truncated", 7, "truncated (at offset 7)")


def test_decode_error_offset_defaults_to_none():
    """DataLoader re-raises a worker's exception by calling its class with the message."""
    error = DecodeError(str(DecodeError("truncated", 7)))
    assert (str(error), error.offset) == ("truncated (at offset 7)", None)


def test_add_context_lists_outermost_first():
    inner = DecodeError("truncated", 7)
    outer = inner.add_context("handle 3").add_context("input 'x'")
    assert str(outer) == "input 'x': handle 3: truncated (at offset 7)"
    assert inner.reason == "truncated"
