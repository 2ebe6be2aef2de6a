"""Runs a function in a forked process."""

import os
import pickle
import warnings


def fork():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # about NumPy's idle threads
        return os.fork()


def call_in_fork(function):
    """Call a function in a forked child, and return its result or its exception."""
    read_descriptor, write_descriptor = os.pipe()
    if not (child := fork()):
        try:
            os.write(write_descriptor, pickle.dumps(function()))
        except BaseException as error:
            os.write(write_descriptor, pickle.dumps(error))
        finally:
            os._exit(0)
    os.close(write_descriptor)
    with open(read_descriptor, "rb") as file:
        result = pickle.load(file)
    os.waitpid(child, 0)
    return result
