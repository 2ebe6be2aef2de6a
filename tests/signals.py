"""Checks that a long call polls for signals, so that Ctrl-C interrupts it."""

import gc
import signal

import pytest


def assert_interruptible(call):
    """Raise from the third signal. A call that never polls runs the handler only once."""
    received = []

    def handle_signal(*_):
        received.append(True)
        if len(received) == 3:
            raise KeyboardInterrupt
        signal.setitimer(signal.ITIMER_REAL, 1e-4)

    def call_under_signals():
        signal.setitimer(signal.ITIMER_REAL, 1e-4)
        call()
        signal.setitimer(signal.ITIMER_REAL, 0)

    previous_handler = signal.signal(signal.SIGALRM, handle_signal)
    gc.disable()  # Hypothesis registers a GC callback, in which exceptions are ignored.
    try:
        with pytest.raises(KeyboardInterrupt):
            call_under_signals()
    finally:
        gc.enable()
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)
