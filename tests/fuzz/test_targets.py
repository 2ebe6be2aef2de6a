"""Runs each fuzz target without the fuzzer, on its seeds and on seeded mutations of them."""

import random

import pytest

from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_target_accepts_and_rejects_mutated_seeds(name):
    function, make_seeds = TARGETS[name]
    seeds, generator = make_seeds(), random.Random(0)
    assert sum(map(function, seeds)) > len(seeds) * 0.8
    outcomes = set()
    for _ in range(500):
        data = bytearray(generator.choice(seeds))
        start = generator.randint(0, len(data))
        data[start : start + generator.randint(0, 1)] = generator.randbytes(generator.randint(0, 1))
        outcomes.add(function(bytes(data)))
    assert outcomes == {True, False}
