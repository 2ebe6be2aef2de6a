"""Loads the golden files, which `python -m tests.write_golden` wrote from real TensorFlow.

Each line of a file is a Python literal: a dict with a `name`, the input values, and the output that
TensorFlow produced for them. Values are represented as follows:

    handle   a tuple of ResourceHandle's arguments; None is an unknown size or rank
    tensor   (dtype number, NumPy dtype name, shape, elements in row-major order); the elements of
             a floating or complex type are one bytes object, to preserve every bit
    variant  (type name, metadata, list of tensors)
"""

import ast
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np

DIRECTORY = Path(__file__).parent / "data" / "golden"


def load_rows(subject):
    """Return the rows of one file, such as "tensors", with their keys as attributes."""
    lines = (DIRECTORY / f"{subject}.txt").read_text("ascii").splitlines()
    return [SimpleNamespace(**ast.literal_eval(line)) for line in lines]


def make_array(tensor, convert=lambda element: element):
    """Return the array of a tensor literal. `convert` maps each element of an object array."""
    _, name, shape, elements = tensor
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    if isinstance(elements, bytes):
        return np.frombuffer(elements, dtype).reshape(shape)
    if dtype.hasobject:
        return np.fromiter(map(convert, elements), object).reshape(shape)
    return np.array(elements, dtype).reshape(shape)
