"""Assertions on an exception's exact class, message and offset."""

import contextlib

import pytest

from tfcore import DecodeError, InvalidArgumentError


@contextlib.contextmanager
def assert_raises_exactly(message, error=InvalidArgumentError):
    with pytest.raises(error) as caught:
        yield
    assert (caught.type, str(caught.value)) == (error, message)


@contextlib.contextmanager
def assert_decode_error(reason, offset):
    with pytest.raises(DecodeError) as caught:
        yield
    assert (caught.value.reason, caught.value.offset) == (reason, offset)
