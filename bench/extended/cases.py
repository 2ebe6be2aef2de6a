"""Generates a test from tables of operations and workloads."""

import functools
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pytest


class Case(NamedTuple):
    """The arguments of `Bench.__call__` for one row."""

    call: Callable
    expected: Any
    baselines: Sequence = ()
    view: Callable = lambda result: result
    stream: bool = False


def make_table_test(operations, workloads):
    """Return a test that times each operation on each workload.

    `operations` maps a name to a function from a workload to a `Case`. `workloads` maps a name to a
    function that creates the workload, which its rows share.
    """

    @functools.lru_cache(maxsize=1)
    def get_workload(name):
        return workloads[name]()

    @pytest.mark.parametrize("operation", operations)
    @pytest.mark.parametrize("workload", workloads)
    def test(bench, workload, operation):
        case = operations[operation](get_workload(workload))
        bench(operation, workload=workload, **case._asdict())

    return test


class NewDirectory(os.PathLike):
    """An empty directory, deleted with this object. `directory / name` is a `str`."""

    def __init__(self):
        self.path = Path(tempfile.mkdtemp())
        weakref.finalize(self, shutil.rmtree, self.path)

    def __fspath__(self):
        return str(self.path)

    def __truediv__(self, name):
        return str(self.path / name)


def make_writing_call(write):
    """Return a function that calls `write(directory)` with a `NewDirectory`, and returns that."""

    def write_to_new_directory():
        write(directory := NewDirectory())
        return directory

    return write_to_new_directory
