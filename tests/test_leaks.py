"""`assert_no_leak` must fail on injected leaks."""

import ctypes
import functools
import itertools
import os
import platform

import pytest

from tests.leaks import assert_no_leak, measure_peak_memory


def test_assert_no_leak_accepts_temporary_allocations():
    value = object()
    assert_no_leak(lambda: [value] * 100, watch=[value])


def test_assert_no_leak_accepts_bounded_cache():
    allocate, keys = functools.cache(lambda key: bytes(1000)), itertools.cycle(range(250))
    assert_no_leak(lambda: allocate(next(keys)))


@pytest.mark.parametrize("allocate", [object, lambda: bytes(1000)])
def test_assert_no_leak_detects_retained_objects(allocate):
    retained = []
    with pytest.raises(AssertionError, match="bytes"):
        assert_no_leak(lambda: retained.append(allocate()))


def test_assert_no_leak_detects_growth_of_over_allocated_buffer():
    buffer = bytearray()
    with pytest.raises(AssertionError, match="bytes"):
        assert_no_leak(lambda: buffer.extend(bytes(1000)))


def test_assert_no_leak_detects_pool_that_grows_in_some_rounds():
    blocks, counter = [], itertools.count()
    with pytest.raises(AssertionError, match="bytes"):
        assert_no_leak(lambda: next(counter) % 300 or blocks.append(bytes(300_000)))


@pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc" or "ASAN_OPTIONS" in os.environ, reason="needs glibc's malloc"
)
def test_assert_no_leak_detects_malloc_without_free():
    malloc = ctypes.CDLL(None).malloc
    with pytest.raises(AssertionError, match="malloc"):
        assert_no_leak(lambda: malloc(1000))


def test_assert_no_leak_detects_retained_references():
    value, slots, indices = object(), [None] * 2000, iter(list(range(2000)))
    with pytest.raises(AssertionError, match=r"references to watch\[0\]': \[100, 100"):
        assert_no_leak(lambda: slots.__setitem__(next(indices), value), watch=[value])


def test_assert_no_leak_detects_growing_gauge():
    total = [0]

    def get_total():
        return total[0]

    with pytest.raises(AssertionError, match="get_total"):
        assert_no_leak(lambda: total.__setitem__(0, total[0] + 8), gauges=[get_total])


def test_assert_no_leak_requires_expected_exception():
    with pytest.raises(AssertionError, match="did not raise"):
        assert_no_leak(lambda: None, raises=ValueError)


def test_measure_peak_memory_counts_freed_memory():
    assert 10**6 <= measure_peak_memory(lambda: len(bytearray(10**6))) < 1.1 * 10**6
