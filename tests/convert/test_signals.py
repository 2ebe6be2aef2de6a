"""A long conversion polls for signals, and detects a handler that mutates its input."""

import ctypes
import signal

import numpy as np
import pytest

from tests.assertions import assert_raises_exactly
from tfcore import Tensor
from tfcore._codec.tensor import NestedWalker, borrow_array, borrow_flat

ELEMENT_COUNT = 2**21
# Unlike signal.raise_signal, this does not run the Python handler before it returns.
RAISE_SIGNAL = ctypes.PyDLL(None)["raise"]


def raise_keyboard_interrupt(*_):
    raise KeyboardInterrupt


def call_with_pending_signal(handler, function, argument, results):
    """Raise a signal and call `function`, with no bytecode in between to run the handler."""
    previous_handler = signal.signal(signal.SIGUSR1, handler)
    try:
        steps = zip(map(RAISE_SIGNAL, [signal.SIGUSR1]), map(function, [argument]), strict=False)
        results.extend(steps)
    finally:
        signal.signal(signal.SIGUSR1, previous_handler)


@pytest.mark.parametrize(
    ("function", "make_input"),
    [
        (borrow_flat, lambda: [0.5] * ELEMENT_COUNT),
        (list, lambda: NestedWalker([0.5] * ELEMENT_COUNT)),
        (list, lambda: NestedWalker([[np.ones(1)] * 2**10] * 2**10)),
        (Tensor.numpy, lambda: borrow_array(np.zeros((2**10, 2**10)).T)),
    ],
    ids=["pack", "a row", "arrays", "a strided copy"],
)
def test_compiled_loop_stops_on_keyboard_interrupt(function, make_input):
    results = []
    with pytest.raises(KeyboardInterrupt):
        call_with_pending_signal(raise_keyboard_interrupt, function, make_input(), results)
    assert not results


@pytest.mark.parametrize("uses_walker", [False, True])
def test_compiled_loop_detects_list_cleared_by_handler(uses_walker):
    values = [0.5] * ELEMENT_COUNT
    function, argument = (list, NestedWalker(values)) if uses_walker else (borrow_flat, values)
    with assert_raises_exactly("the input changed during the call"):
        call_with_pending_signal(lambda *_: values.clear(), function, argument, [])
