"""Scores each row of the extended suite against its fastest baseline."""

import functools

import pytest

from bench import targets


@pytest.fixture
def bench(bench):
    return functools.partial(bench, targets=[targets.EXTENDED])
