"""Runs a call that may abort the process in a forked child."""

import faulthandler
import multiprocessing
import os
import resource

from tests.shim.library import load_library


class AbortedError(Exception):
    """TensorFlow aborted the process."""


def _run_child(pipe, function, args):
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    try:
        pipe.send((function(*args), None))
    except Exception as error:
        pipe.send((None, error))


def run_in_child(function, *args):
    """Return `function(*args)` or raise its exception; raise `AbortedError` if the child aborts.

    The child has none of TensorFlow's threads, so it may call the shim but not run ops.
    """
    load_library()
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_run_child, args=(sender, function, args))
    child.start()
    sender.close()
    with receiver:
        try:
            result, error = receiver.recv()
        except EOFError:
            child.join()
            raise AbortedError(f"the child exited with status {child.exitcode}") from None
    child.join()
    if error is not None:
        raise error
    return result
