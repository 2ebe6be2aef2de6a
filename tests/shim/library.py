"""Builds shim.cc against the installed TensorFlow, and makes calls into it."""

import ctypes
import functools
import hashlib
import itertools
import os
import shlex
import subprocess
import weakref
from pathlib import Path

SOURCE = Path(__file__).with_name("shim.cc")
BUILD = Path(__file__).parents[2] / "build" / "shim"


class RejectedError(Exception):
    """TensorFlow reported that the input is invalid."""


def _build_library():
    import tensorflow as tf  # also registers the kernels and variant types that the shim looks up

    flags = [
        *("-O2", "-DNDEBUG", "-shared", "-fPIC", "-w"),
        *tf.sysconfig.get_compile_flags(),
        *tf.sysconfig.get_link_flags(),
        f"-Wl,-rpath,{tf.sysconfig.get_lib()}",
    ]
    key = hashlib.sha256(SOURCE.read_bytes() + repr((tf.__version__, flags)).encode())
    path = BUILD / f"shim-{key.hexdigest()[:16]}.so"
    if not path.exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.tmp")  # another process may be building too
        compiler = shlex.split(os.environ.get("CXX", "c++"))
        subprocess.run([*compiler, SOURCE, "-o", partial, *flags], check=True)
        partial.replace(path)
    return path


@functools.cache
def load_library():
    """Return the shim, compiled on first use for this source and this TensorFlow."""
    library = ctypes.CDLL(_build_library())
    pointer, number = ctypes.c_void_p, ctypes.c_int64
    for function, result, arguments in (
        (library.shim_prepare, pointer, [ctypes.c_char_p, ctypes.c_char_p, pointer, number]),
        (library.shim_run, number, [pointer, pointer, pointer]),
        (library.shim_time, ctypes.c_double, [pointer, number]),
        (library.shim_free, None, [pointer]),
    ):
        function.restype, function.argtypes = result, arguments
    return library


def _as_word(value):
    if isinstance(value, int):
        return b"%d" % value
    return value.encode() if isinstance(value, str) else bytes(value)


class Call:
    """One call into TensorFlow, with its arguments already converted to TensorFlow's types."""

    def __init__(self, operation, arguments, read):
        words = list(map(_as_word, arguments))
        sizes = (ctypes.c_int64 * len(words))()
        sizes[:] = list(map(len, words))
        self._operation, self._read = operation, read
        self._call = load_library().shim_prepare(
            operation.encode(), b"".join(words), sizes, len(words)
        )
        weakref.finalize(self, load_library().shim_free, self._call)

    def __call__(self):
        """Return the result. Raises `RejectedError` if TensorFlow rejects the input."""
        data, sizes = ctypes.c_void_p(), ctypes.POINTER(ctypes.c_int64)()
        count = load_library().shim_run(self._call, ctypes.byref(data), ctypes.byref(sizes))
        if count < 0:
            raise RejectedError(self._operation)
        offsets = [0, *itertools.accumulate(sizes[:count])]
        joined = ctypes.string_at(data, offsets[-1])
        return self._read([joined[start:end] for start, end in itertools.pairwise(offsets)])

    def time(self, loops):
        """Return the seconds that `loops` calls take inside C++, including deallocation."""
        seconds = load_library().shim_time(self._call, loops)
        if seconds < 0:
            raise RejectedError(self._operation)
        return seconds
