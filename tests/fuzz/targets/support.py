"""The fuzz target registry and shared helpers."""

import numpy as np

from tests import golden
from tfcore import DecodeError

MAX_BYTES = 1 << 18  # Filling a larger tensor would slow the fuzzer.
REENCODE_MAX_BYTES = 1 << 28  # a filled tensor is larger once every element is encoded
TARGETS = {}


def register_target(seeds):
    def register(function):
        TARGETS[function.__name__.removeprefix("fuzz_")] = function, seeds
        return function

    return register


def try_decode(decode, data):
    """Return `decode(data)`, or None on DecodeError. The buffer's type must not matter."""
    results = []
    # A bytes object has a trailing NUL, which would hide a one-byte over-read.
    for source in data, np.frombuffer(data, np.uint8).copy():
        try:
            results.append((decode(source), None))
        except DecodeError as error:
            results.append((None, str(error)))
    assert results[0] == results[1]
    return results[0][0]


def load_golden_seeds(*subjects):
    return [row.data for subject in subjects for row in golden.load_rows(subject)]
